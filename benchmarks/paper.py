"""
Redraw the figures of the authors' talk, and print the tables of docs/paper.md.

    python -m benchmarks.paper
    python -m benchmarks.paper --only Cliff --seeds 0 1   # just fill the cache

Each run is cached in benchmarks/cache/paper. Delete a file to repeat its run.
"""

import argparse
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch as th

from benchmarks.scoring import score
from benchmarks.tasks import TASKS, Task
from sb3_cameo import CAMEO, Bootstrap, presets
from sb3_cameo.analysis import diagnostics

CACHE = Path(__file__).parent / "cache" / "paper"
IMAGES = Path(__file__).parents[1] / "docs" / "images"
CONTROL, GRIDS = ("CartPole-v1", "Acrobot-v1"), ("Gridworld", "Cliff")
#: Iterations, and episodes for each estimate: fewer where they are long.
SIZES = {"CartPole-v1": (200, 4), "Acrobot-v1": (300, 2), "Gridworld": (1000, 20), "Cliff": (3000, 20)}
#: Iterations that fail at once are nearly free, so a chain goes on until it has had this many steps too.
LEAST_STEPS = {"CartPole-v1": 1_000_000}
#: Each sampler's arguments, given ``n_episodes``.
VARIANTS: dict[str, Callable[..., dict[str, Any]]] = {
    "Algorithm 1": presets.algorithm_1,
    "Algorithm 2": presets.algorithm_2,
    "No curiosity": partial(presets.algorithm_2, curiosity=False),
    "Incumbent run again": partial(presets.algorithm_2, bootstrap=False),
    "Printed estimate as a screen": lambda **size: presets.algorithm_2(**size) | {"bootstrap": Bootstrap()},
    "Printed estimate alone": lambda **size: presets.algorithm_2(**size) | {"bootstrap": Bootstrap(decides=True)},
}
PUBLISHED = ("Algorithm 1", "Algorithm 2")
#: The number of seeds of each task and sampler.
ROWS = {(name, "Algorithm 1"): 10 if name in CONTROL else 3 for name in SIZES}
ROWS |= {(name, "Algorithm 2"): 10 for name in GRIDS}
ROWS |= {("Cliff", variant): 2 for variant in VARIANTS if variant not in PUBLISHED}
Run = dict[str, np.ndarray]


def iterate(model: CAMEO, n_iterations: int, n_steps: int, chunk: int = 5000) -> None:
    """Learn until every chain has made at least ``n_iterations``, and there have been ``n_steps``."""
    with warnings.catch_warnings(action="ignore"):
        while (
            (chains := model._search.chains) is None
            or min(chains.trace.iterations) < n_iterations
            or model.num_timesteps < n_steps
        ):
            model.learn(chunk, log_interval=None, reset_num_timesteps=False)


def cached(path: Path, compute: Callable[[], dict[str, Any]]) -> Run:
    """The arrays saved at ``path``, computed first if they are not there."""
    if not path.exists():
        arrays = compute()
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(unfinished := path.with_suffix(".part.npz"), **arrays)
        unfinished.replace(path)
    with np.load(path) as saved:
        return dict(saved)


def run(task_name: str, variant: str, seed: int) -> Run:
    """One run of a key of ``VARIANTS``."""
    n_iterations, n_episodes = SIZES[task_name]
    path = CACHE / f"{task_name}_{variant.replace(' ', '-')}_{n_iterations}x{n_episodes}_seed{seed}.npz"
    arguments = VARIANTS[variant](n_episodes=n_episodes)
    return cached(path, lambda: run_preset(TASKS[task_name], arguments, n_iterations, seed))


def runs(task_name: str, variant: str) -> list[Run]:
    """All the seeds of a row."""
    return [run(task_name, variant, seed) for seed in range(ROWS[task_name, variant])]


def run_preset(task: Task, arguments: dict[str, Any], n_iterations: int, seed: int) -> dict[str, Any]:
    """Run a sampler, and return its trace and the score of its draws."""
    model = CAMEO("MlpPolicy", task.make(disable_env_checker=True), seed=seed, **arguments)
    iterate(model, n_iterations, LEAST_STEPS.get(task.name, 0))
    trace = diagnostics.trace(model, include_burn_in=True)
    accepted = trace.positions[0, np.diff(trace.accepted[0], prepend=0) > 0]
    directions = accepted / np.linalg.norm(accepted, axis=1, keepdims=True)
    return _assess(model, task) | {
        "returns": trace.returns[0],
        "accepted": trace.accepted[0],
        "error": trace.novelty[0],
        "cosine": (directions @ directions.T).astype(np.float16),
    }


def _assess(model: CAMEO, task: Task) -> dict[str, Any]:
    """Score up to 100 draws."""
    with warnings.catch_warnings(action="ignore"):  # a short run has fewer
        policies = model.sample_policies(100, "chain")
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


def _row(task_name: str, variant: str) -> dict[str, str]:
    seeds = runs(task_name, variant)
    cosines = [item["cosine"].astype(float) for item in seeds if len(item["cosine"]) > 1]
    return {
        "Task": task_name,
        "Sampler": variant,
        "Seeds solved": f"{sum(bool(item['solving']) for item in seeds)} of {len(seeds)}",
        "Draws that solve": spread(item["solving"] for item in seeds),
        "Distinct": spread(item["distinct"] for item in seeds),
        "One action": spread(item["one_action"] for item in seeds) if task_name in GRIDS else "",
        "Cosine": spread((cosine[np.triu_indices(len(cosine), 1)].mean() for cosine in cosines), 2),
        "Steps (1,000s)": spread(item["steps"] / 1000 for item in seeds),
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
        for item in runs(task_names[row], variant)[:5]:
            window = len(item[key]) // 20
            axes.plot(np.convolve(item[key], np.ones(window) / window, "valid"), linewidth=0.9, alpha=0.8)
        axes.set(title=f"{task_names[row]}, {variant}", xlabel="iteration", ylabel=label)
        if key == "error":
            axes.set(yscale="log", ylim=(1e-3, 3))

    _panels(name, len(task_names), len(quantities), 4.6, draw)


def _draw_cosine(axes: Any, row: int, column: int) -> None:
    task_name, variant = GRIDS[column // 2], PUBLISHED[column % 2]
    image = axes.imshow(run(task_name, variant, 0)["cosine"].astype(float), vmin=0, vmax=1)
    axes.set(title=f"{task_name}, {variant}", xlabel="accepted weights")
    if column == 3:
        axes.figure.colorbar(image, label="cosine similarity")


def _draw_visits(axes: Any, row: int, column: int) -> None:
    visits = np.sum([item["visits"] for item in runs(GRIDS[row], PUBLISHED[column])], 0)
    # Every policy visits the start, so the largest count is the number of policies.
    image = axes.imshow(100 * visits / max(visits.max(), 1), vmin=0, vmax=100, cmap="Blues")
    for (y, x), cell in np.ndenumerate(TASKS[GRIDS[row]].make().get_wrapper_attr("desc")):
        axes.text(x, y, cell.decode().strip("."), ha="center", va="center", color="tab:orange", weight="bold")
    axes.set(title=f"{GRIDS[row]}, {PUBLISHED[column]}", xticks=[], yticks=[])
    if (row, column) == (0, 1):
        axes.figure.colorbar(image, label="% of policies")


def main() -> None:
    """Run what is not cached, print the tables and save the figures."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", help="run the rows whose 'task, sampler' holds this, and draw nothing")
    parser.add_argument("--seeds", type=int, nargs="+")
    options = parser.parse_args()
    th.set_num_threads(1)
    if options.only or options.seeds:
        for (name, variant), n_seeds in ROWS.items():
            for seed in (options.seeds or range(n_seeds)) if options.only in f"{name}, {variant}" else ():
                item = run(name, variant, seed)
                print(f"{name}, {variant}, seed {seed}: {item['solving']} draws solve, {item['distinct']} distinct")
        return
    print_table([_row(*row) for row in ROWS])
    returns, accepted = {"returns": "return"}, {"accepted": "accepted"}
    _curves("control", CONTROL, "Algorithm 1", returns | accepted)
    _curves("grids", GRIDS, "Algorithm 2", returns | {"error": "prediction error"} | accepted)
    _panels("cosine", 1, 4, 2.6, _draw_cosine)
    _panels("visits", len(GRIDS), len(PUBLISHED), 3.6, _draw_visits)


if __name__ == "__main__":
    main()
