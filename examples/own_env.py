"""Your own env, with your own cost signal, risk attitude and idea of what is different. Saves own_env.png."""

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np

from sb3_cameo import CAMEO, MeanMinusSpread
from sb3_cameo.analysis.plots import plot_trajectories

REEF_RADIUS, N_STEPS = 0.3, 20


class Ferry(gym.Env):
    """Steer from (-1, 0) to the quay at (1, 0), through gusts. The reward knows nothing of the reef in between."""

    observation_space = gym.spaces.Box(-3, 3, (2,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.steps = np.array([-1, 0], np.float32), 0
        return self.position.copy(), {}

    def step(self, action):
        self.position += (2 / N_STEPS, 0.12 * action[0] + self.np_random.normal(0, 0.015))
        self.steps += 1
        arrived = self.steps == N_STEPS
        reward = 10 * (1 - abs(float(self.position[1]))) if arrived else 0.0
        return self.position.copy(), reward, arrived, False, {"scraped": np.hypot(*self.position) < REEF_RADIUS}


def berth(episode):
    """How far north of the reef the ferry passes."""
    return episode.observations[N_STEPS // 2, 1]


def main(total_timesteps=150_000):
    model = CAMEO(
        "MlpPolicy",
        Ferry(),
        cost="scraped",
        utility=MeanMinusSpread(1.0, cost_weight=1.0),
        behaviour=berth,
        target_return=8,
        seed=0,
    ).learn(total_timesteps)
    print(model.records()[:10])

    chosen = {
        "northernmost": model.sample_policies(1, lambda record: record.behaviour[0])[0],
        "southernmost": model.sample_policies(1, lambda record: -record.behaviour[0])[0],
        "closest to the reef": model.sample_policies(1, lambda record: -abs(record.behaviour[0]))[0],
    }
    ax = plot_trajectories(chosen, Ferry(), coordinates=(0, 1), n_episodes=8, seed=1)
    ax.add_patch(plt.Circle((0, 0), REEF_RADIUS, color="#E9B8AE", zorder=1))
    ax.text(0, 0, "reef", ha="center", va="center")
    ax.set(xlabel="east", ylabel="north", aspect="equal")
    ax.figure.savefig("own_env.png", dpi=110, bbox_inches="tight")


if __name__ == "__main__":
    main()
