"""Safe against fast on a slippery cliff. Saves safe_or_fast.png and safe_or_fast.gif."""

import gymnasium as gym
import matplotlib.pyplot as plt

from sb3_cameo import CAMEO
from sb3_cameo.analysis import TabularOracle, profile
from sb3_cameo.analysis.plots import animate, plot_returns, plot_risk_return, plot_visitation


def main(total_timesteps=600_000, n_episodes=1000, layout=("." * 12,) * 3 + ("SXXXXXXXXXXG",)):
    # One move in fifty goes sideways. The edge is then still the best on average, but one walk in ten ends in a fall.
    env = gym.make("sb3_cameo/Cliff-v0", layout=layout, slip=0.02, render_mode="rgb_array")
    model = CAMEO("MlpPolicy", env, target_return=-7, seed=0).learn(total_timesteps)
    chosen = {select: model.sample_policies(1, select)[0] for select in ("best", "safest")}

    # Fresh episodes, since the ones that chose a policy flatter it.
    records = profile(chosen, env, n_episodes, seed=1)
    print(records)
    for name, policy in chosen.items():
        exact = TabularOracle(env).evaluate(policy)
        print(f"{name}: exact mean {exact.mean:.2f}, exact chance of failure {exact.failure_probability:.2%}")

    figure, axes = plt.subplot_mosaic(
        [["set", "returns"], ["best", "safest"]], figsize=(12, 6.2), height_ratios=(2, 1), layout="constrained"
    )
    plot_risk_return(model.records(), "cvar", ax=axes["set"]).set_title("Every policy in the set", loc="left")
    plot_returns(records, ax=axes["returns"]).set_title("The two picks", loc="left")
    for name, policy in chosen.items():
        plot_visitation(policy, env, n_episodes, ax=axes[name], seed=2).set_title(f'select="{name}"', loc="left")
    figure.savefig("safe_or_fast.png", dpi=100)
    animate(chosen, env, "safe_or_fast.gif")


if __name__ == "__main__":
    main()
