"""Trade with a battery, under a limit on its wear and with masks for what it cannot do. Saves battery.png."""

import gymnasium as gym
import numpy as np

from sb3_cameo import CAMEO
from sb3_cameo.analysis.plots import plot_risk_return

CAPACITY, WEAR_LIMIT = 3, 4.5
#: The usual price in each two hours of a day.
PRICES = np.array([3, 2, 2, 5, 7, 5, 3, 3, 6, 9, 7, 4])
WAIT, BUY, SELL = range(3)


class Battery(gym.Env):
    """Each unit that is sold wears it by 1. It cannot buy when full, or sell when empty."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,))
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.period = self.charge = 0
        return self.observe(), {}

    def observe(self):
        self.price = PRICES[self.period % len(PRICES)] + self.np_random.normal(0, 0.3)
        return np.array([self.period, self.charge, self.price], np.float32)

    def action_masks(self):
        return np.array([True, self.charge < CAPACITY, self.charge > 0])

    def step(self, action):
        bought = int(action == BUY) - int(action == SELL)
        profit = -bought * self.price
        self.period, self.charge = self.period + 1, self.charge + bought
        return self.observe(), profit, self.period == len(PRICES), False, {"wear": action == SELL}


def main(total_timesteps=150_000, target_return=15):
    model = CAMEO(
        "MlpPolicy",
        Battery(),
        target_return=target_return,
        cost="wear",
        cost_limit=WEAR_LIMIT,
        observation_names=["time", "charge", "price"],
        seed=0,
    ).learn(total_timesteps)
    print(records := model.records(10))
    plot_risk_return(records, "cost", limit=WEAR_LIMIT).figure.savefig("battery.png", dpi=110, bbox_inches="tight")


if __name__ == "__main__":
    main()
