"""Learn once, then pick the policy that suits a changed env. Saves changed_dynamics.png."""

import gymnasium as gym
import matplotlib.pyplot as plt

from sb3_cameo import CAMEO
from sb3_cameo.analysis import profile, rank
from sb3_cameo.analysis.plots import plot_behaviours, plot_returns, plot_similarity, plot_trajectories


def long_pole():
    env = gym.make("CartPole-v1")
    env.unwrapped.length *= 3
    env.unwrapped.polemass_length *= 3
    return env


def main(total_timesteps=None, n_episodes=50):
    model = CAMEO("MlpPolicy", "CartPole-v1", seed=0).learn(total_timesteps)
    # A candidate that was not verified here may still be the best there.
    policies = model.sample_policies(verified=False)[:32]

    ranking = rank(policies, long_pole(), total_episodes=3 * len(policies), seed=0)
    print(ranking)

    chosen = {"picked": ranking.best, "model.policy": model.policy, "ranked last": ranking.policies[-1]}
    records = profile(chosen, long_pole(), n_episodes, seed=1)
    print("On fresh episodes with the long pole:", records, sep="\n")

    known = [record for record in model.records(verified=False) if record.n_episodes]
    figure, axes = plt.subplots(2, 2, figsize=(12, 8), layout="constrained")
    plot_behaviours(known, ax=axes[0, 0]).set_title("The candidates, on the original env", loc="left")
    plot_similarity(known, ax=axes[0, 1]).set_title("How alike they are", loc="left")
    plot_returns(records, ax=axes[1, 0]).set_title("With the long pole", loc="left")
    plot_trajectories(chosen, long_pole(), ax=axes[1, 1], seed=2).set_ylabel("position of the cart")
    figure.savefig("changed_dynamics.png", dpi=100)


if __name__ == "__main__":
    main()
