"""
Redraw the figures of the authors' talk, and print the tables of docs/paper.md.

    python -m benchmarks.paper

Each run is cached in benchmarks/cache/paper. Delete a file to repeat its run.
"""

import argparse
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from benchmarks.scoring import score
from benchmarks.tasks import TASKS, Task
from sb3_cameo import CAMEO, presets
from sb3_cameo.analysis import diagnostics

CACHE = Path(__file__).parent / "cache" / "paper"
IMAGES = Path(__file__).parents[1] / "docs" / "images"
SEEDS = range(5)
CONTROL, GRIDS = ("CartPole-v1", "Acrobot-v1"), ("Gridworld", "Cliff")
#: Iterations, and episodes for each estimate. The grids are deterministic, so one episode is exact.
SIZES = {"CartPole-v1": (150, 2), "Acrobot-v1": (200, 1), "Gridworld": (1000, 1), "Cliff": (1000, 1)}
DEFAULT_STEPS = 150_000
#: The additions that each variant has.
VARIANTS = {
    "Algorithm 1": (),
    "+ prior": ("prior",),
    "+ bootstrap": ("bootstrap",),
    "+ curiosity": ("curiosity",),
    "+ prior, curiosity": ("prior", "curiosity"),
    "Algorithm 2": ("prior", "bootstrap", "curiosity"),
}
PUBLISHED = ("Algorithm 1", "Algorithm 2")
Run = dict[str, np.ndarray]


class StopAfter(BaseCallback):
    """Ends ``learn()`` once every chain has made ``n_iterations``."""

    def __init__(self, n_iterations: int):
        super().__init__()
        self.n_iterations = n_iterations

    def _on_step(self) -> bool:
        chains = self.model._search.chains  # type: ignore[attr-defined]
        return chains is None or min(chains.trace.iterations) < self.n_iterations


def cached(path: Path, compute: Callable[[], dict[str, Any]]) -> Run:
    """The arrays saved at ``path``, computed first if they are not there."""
    if not path.exists():
        arrays = compute()
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(partial := path.with_suffix(".part.npz"), **arrays)
        partial.replace(path)
    with np.load(path) as saved:
        return dict(saved)


def run(task_name: str, variant: str, seed: int) -> Run:
    """One run of a key of ``VARIANTS``, or of ``"Default"``."""
    task, (n_iterations, n_episodes) = TASKS[task_name], SIZES[task_name]
    if variant == "Default":
        return cached(CACHE / f"{task_name}_default_{DEFAULT_STEPS}_seed{seed}.npz", lambda: _run_default(task, seed))
    parts = VARIANTS[variant]
    path = CACHE / f"{task_name}_{'-'.join(parts) or 'plain'}_{n_iterations}x{n_episodes}_seed{seed}.npz"
    return cached(path, lambda: run_preset(task, parts, n_iterations, n_episodes, seed))


def run_preset(task: Task, parts: Iterable[str], n_iterations: int, n_episodes: int, seed: int) -> dict[str, Any]:
    """Run Algorithm 1 with these additions, and return its trace and the score of its draws."""
    switches = {part: part in parts for part in VARIANTS["Algorithm 2"]}
    model = CAMEO("MlpPolicy", task.make(), seed=seed, **presets.algorithm_2(**switches, n_episodes=n_episodes))
    model.learn(10**9, StopAfter(n_iterations), log_interval=None)
    trace = diagnostics.trace(model, include_burn_in=True)
    accepted = trace.positions[0, np.diff(trace.accepted[0], prepend=0) > 0]
    directions = accepted / np.linalg.norm(accepted, axis=1, keepdims=True)
    return _assess(model, task, "chain") | {
        "returns": trace.returns[0],
        "accepted": trace.accepted[0],
        "error": trace.novelty[0],
        "cosine": (directions @ directions.T).astype(np.float16),
        "weight_size": np.sqrt(np.square(trace.positions[0, -1]).mean()),
    }


def _run_default(task: Task, seed: int) -> dict[str, Any]:
    # On Cliff, a step into the pit returns the threshold itself.
    target = -9 if task.name == "Cliff" else task.threshold
    model = CAMEO("MlpPolicy", task.make(), target_return=target, seed=seed).learn(DEFAULT_STEPS, log_interval=None)
    return _assess(model, task, "diverse")


def _assess(model: CAMEO, task: Task, select: str) -> dict[str, Any]:
    """Score up to 100 policies on a grid, and up to 10 elsewhere."""
    policies = []
    with warnings.catch_warnings(), suppress(ValueError):  # the model has few policies, or none that meets its target
        warnings.simplefilter("ignore")
        policies = model.sample_policies(100 if task.routes else 10, select)
    result = score(policies, task)
    figures = {"steps": model.num_timesteps, "solving": result.solving, "distinct": result.distinct}
    if not task.routes:
        return figures
    routes, visits = [routes[0] for routes in result.behaviours], np.zeros(task.make().get_wrapper_attr("shape"))
    for route in routes:
        visits.flat[list(set(route))] += 1
    n_actions = [len(set(policy.predict(np.array(r[:-1]))[0])) for policy, r in zip(policies, routes, strict=True)]
    return figures | {"visits": visits, "routes": len(set(routes)), "one_action": n_actions.count(1)}


def spread(values: Iterable[Any], digits: int = 0) -> str:
    """The median, and the range if there is one."""
    low, median, high = (f"{value:,.{digits}f}" for value in np.percentile(np.array(list(values), float), [0, 50, 100]))
    return median if low == high else f"{median} ({low} to {high})"


def print_table(rows: list[dict[str, str]]) -> None:
    """Print rows as Markdown."""
    columns = list(dict.fromkeys(name for row in rows for name in row))
    for cells in (columns, ["---"] * len(columns), *([row.get(name, "") for name in columns] for row in rows)):
        print(f"| {' | '.join(cells)} |")
    print(flush=True)


def _variants(task_name: str) -> Iterable[str]:
    return VARIANTS if task_name in GRIDS else PUBLISHED


def _outcome_row(task_name: str, variant: str) -> dict[str, str]:
    runs = [run(task_name, variant, seed) for seed in SEEDS]
    row = {
        "Task": task_name,
        "Sampler": variant,
        "Seeds solved": str(sum(bool(item["solving"]) for item in runs)),
        "Policies that solve": spread(item["solving"] for item in runs),
        "Distinct": spread(item["distinct"] for item in runs),
    }
    if task_name in GRIDS:
        row["Any paths"] = spread(item["routes"] for item in runs)
        row["One action"] = spread(item["one_action"] for item in runs)
    if variant != "Default":
        row["Best return held"] = spread(item["returns"].max() for item in runs)
    return row | {"Steps (1,000s)": spread(item["steps"] / 1000 for item in runs)}


def _weights_row(task_name: str, variant: str) -> dict[str, str]:
    runs = [run(task_name, variant, seed) for seed in SEEDS]
    cosines = [item["cosine"].astype(float) for item in runs if len(item["cosine"]) > 1]
    return {
        "Task": task_name,
        "Sampler": variant,
        "Accepted": spread(item["accepted"][-1] for item in runs),
        "Cosine, successive": spread((np.diagonal(cosine, 1).mean() for cosine in cosines), 3),
        "Cosine, all pairs": spread((cosine[np.triu_indices(len(cosine), 1)].mean() for cosine in cosines), 2),
        "Final weight size": spread((item["weight_size"] for item in runs), 1),
    }


def _panels(name: str, n_rows: int, n_columns: int, height: float, draw: Callable[[Any, int, int], None]) -> None:
    from matplotlib.figure import Figure
    from PIL import Image

    figure = Figure((9, height), dpi=90, layout="constrained")
    for (row, column), axes in np.ndenumerate(figure.subplots(n_rows, n_columns, squeeze=False)):
        draw(axes, row, column)
        axes.title.set_fontsize(10)
    IMAGES.mkdir(parents=True, exist_ok=True)
    figure.savefig(path := IMAGES / f"paper_{name}.png")
    Image.open(path).convert("RGB").quantize(128).save(path, optimize=True)


def _curves(name: str, task_names: tuple[str, ...], variant: str, quantities: dict[str, str]) -> None:
    def draw(axes: Any, row: int, column: int) -> None:
        key, label = list(quantities.items())[column]
        for seed in SEEDS:
            axes.plot(run(task_names[row], variant, seed)[key], linewidth=0.8, alpha=0.8)
        axes.set(title=f"{task_names[row]}, {variant}", xlabel="iteration", ylabel=label)
        if key == "error":
            axes.set(yscale="log", ylim=(1e-6, 10))

    _panels(name, len(task_names), len(quantities), 4.6, draw)


def _draw_cosine(axes: Any, row: int, column: int) -> None:
    task_name, variant = list(SIZES)[column], PUBLISHED[row]
    image = axes.imshow(run(task_name, variant, SEEDS[0])["cosine"].astype(float), vmin=0, vmax=1)
    axes.set(title=f"{task_name}, {variant}", xlabel="accepted weights")
    if column == len(SIZES) - 1:
        axes.figure.colorbar(image, label="cosine similarity")


def _draw_visits(axes: Any, row: int, column: int, variants: tuple[str, ...]) -> None:
    visits = np.sum([run(GRIDS[row], variants[column], seed)["visits"] for seed in SEEDS], 0)
    # Every policy visits the start, so the largest count is the number of policies.
    image = axes.imshow(100 * visits / max(visits.max(), 1), vmin=0, vmax=100, cmap="Blues")
    for (y, x), cell in np.ndenumerate(TASKS[GRIDS[row]].make().get_wrapper_attr("desc")):
        axes.text(x, y, cell.decode().strip("."), ha="center", va="center", color="tab:orange", weight="bold")
    axes.set(title=f"{GRIDS[row]}, {variants[column]}", xticks=[], yticks=[])
    if (row, column) == (0, len(variants) - 1):
        axes.figure.colorbar(image, label="% of policies")


def main() -> None:
    """Run what is not cached, print the tables and save the figures."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--no-default", action="store_true", help="leave out the runs of the default search")
    default = () if parser.parse_args().no_default else ("Default",)
    for task_names in (GRIDS, CONTROL):
        print_table([_outcome_row(name, variant) for name in task_names for variant in (*_variants(name), *default)])
    print_table([_weights_row(name, variant) for name in SIZES for variant in _variants(name)])
    returns, accepted = {"returns": "return"}, {"accepted": "accepted"}
    _curves("control", CONTROL, "Algorithm 1", returns | accepted)
    _curves("grids", GRIDS, "Algorithm 2", returns | {"error": "prediction error"} | accepted)
    _panels("cosine", len(PUBLISHED), len(SIZES), 4.6, _draw_cosine)
    variants = (*PUBLISHED, *default)
    _panels("visits", len(GRIDS), len(variants), 3.6, lambda *where: _draw_visits(*where, variants))


if __name__ == "__main__":
    main()
