"""One run, many routes past a slippery cliff. Prints a table, and saves cliff_routes.png and policies.html."""

import gymnasium as gym

from sb3_cameo import CAMEO
from sb3_cameo.analysis.plots import plot_routes

# A name for each cell, for the sentences. Cells that share a name are counted together.
ROWS = ["the top row"] * 12 + ["the middle row"] * 12 + ["the edge"] * 12
CELLS = [*ROWS, "the start", *["the pit"] * 10, "the goal"]


def main(total_timesteps=None):
    # One move in fifty goes sideways, so the short route along the edge sometimes ends in the pit.
    env = gym.make("sb3_cameo/Cliff-v0", slip=0.02)
    names = {"observation_names": CELLS, "action_names": ["moves up", "moves right", "moves down", "moves left"]}
    model = CAMEO("MlpPolicy", env, target_return=-8, seed=0, **names).learn(total_timesteps)
    policies = model.sample_policies()

    print(f"{len(policies)} verified policies from {model.num_timesteps:,} steps. The most different come first:")
    print(model.records()[:4])

    ax = plot_routes(policies, "sb3_cameo/Cliff-v0")
    ax.set_title(f"The routes of {len(policies)} verified policies, when they do not slip", loc="left", weight="bold")
    ax.figure.savefig("cliff_routes.png", dpi=130)
    model.report("policies.html", n=4)
    print("Saved cliff_routes.png and policies.html")


if __name__ == "__main__":
    main()
