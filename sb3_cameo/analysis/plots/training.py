"""Training curves, from the CSV files of SB3's logger."""

import csv
from collections.abc import Mapping
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from sb3_cameo.analysis.plots.style import axes, colour

STEPS = "time/total_timesteps"


def plot_training(
    logs: str | Path | Mapping[str, str | Path], key: str = "rollout/ep_rew_mean", ax: Axes | None = None
) -> Axes:
    """
    Draw a logged metric against env steps, for any SB3 algorithm.

    :param logs: The folder given to ``configure(folder, ["csv"])``, or its CSV file; or a dict of these by name
    :param key: The metric
    :param ax: Where to draw
    """
    named = logs if isinstance(logs, Mapping) else {"": logs}
    curves = {name: _read(Path(path), key) for name, path in named.items()}
    ax = axes(ax)
    for index, (name, points) in enumerate(curves.items()):
        ax.plot(*zip(*points, strict=True), "o-", color=colour(index), lw=2, ms=4, markevery=[-1], label=name)
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    ax.set(xlabel="env steps", ylabel=key)
    if any(curves):
        ax.legend(frameon=False)
    return ax


def _read(path: Path, key: str) -> list[tuple[float, float]]:
    with (path / "progress.csv" if path.is_dir() else path).open(newline="") as file:
        reader = csv.DictReader(file)
        points = [(float(row[STEPS]), float(row[key])) for row in reader if row.get(STEPS) and row.get(key)]
        if not points:
            raise ValueError(f"{path} has no values of {key!r} against {STEPS!r}. Its keys: {reader.fieldnames or []}")
    return points
