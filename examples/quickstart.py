"""One run, many routes past a cliff. Prints a table of the policies and saves cliff_routes.png."""

from sb3_cameo import CAMEO
from sb3_cameo.analysis.plots import plot_routes

ENV = "sb3_cameo/Cliff-v0"


def main(total_timesteps=None):
    # The shortest route returns -2, and the route along the top -6.
    model = CAMEO("MlpPolicy", ENV, target_return=-6, seed=0).learn(total_timesteps)
    policies = model.sample_policies()

    print(f"{len(policies)} verified policies from {model.num_timesteps:,} steps. The most different come first:")
    print(model.records()[:10])

    ax = plot_routes(policies, ENV)
    ax.set_title(f"One run of CAMEO: {len(policies)} verified routes past the cliff", loc="left", weight="bold")
    ax.figure.savefig("cliff_routes.png", dpi=130)
    print("Saved cliff_routes.png")


if __name__ == "__main__":
    main()
