"""Plots on a grid whose observation is ``row * n_columns + column``."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from matplotlib import colormaps, patheffects
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.patches import FancyBboxPatch
from matplotlib.ticker import PercentFormatter

from sb3_cameo.analysis.lineup import Policies, name_policies
from sb3_cameo.analysis.plots.style import INK, axes, colour, colour_bar
from sb3_cameo.analysis.profiles import record_episodes
from sb3_cameo.checks import check_integer
from sb3_cameo.rollouts.envs import AnyEnv, as_vec_env, attribute

FLOOR = "#F1F0EB"
# The colour of each kind of cell, its mark, and the mark's colour. FrozenLake's holes are "H".
PIT = ("#E9B8AE", "\N{MULTIPLICATION SIGN}", "#A5423C")
CELLS = {"S": ("#CFE0F7", "S", INK), "G": ("#BFE5CF", "G", INK), "#": ("#545C6C", "", INK), "X": PIT, "H": PIT}
HEAT = LinearSegmentedColormap.from_list("heat", [FLOOR, *colormaps["Blues"](np.linspace(0.25, 0.95, 6))])


def plot_routes(
    policies: Policies,
    env: AnyEnv,
    n_episodes: int = 1,
    ax: Axes | None = None,
    n_bold: int = 4,
    layout: Sequence[str] | None = None,
    **options: Any,
) -> Axes:
    """
    Run policies on a grid and draw their routes.

    :param policies: As for ``profile``
    :param env: One of this package's grids, FrozenLake or CliffWalking; or any grid, with ``layout``
    :param n_episodes: Episodes for each policy
    :param ax: Where to draw
    :param n_bold: How many of the first policies get a colour and a line in the legend. The rest are thin and grey.
    :param layout: Rows of ``S`` (start), ``G`` (goal), ``X`` (pit), ``#`` (wall) and ``.``; by default the env's own
    :param options: ``seed`` and ``max_episode_steps``, as for ``profile``
    """
    cells, names = _cells(env := as_vec_env(env, monitor=False), layout), name_policies(policies)[1]
    n_bold = min(check_integer("n_bold", n_bold, 0), len(names))
    runs = record_episodes(policies, env, n_episodes, **options)
    ax = _draw(cells, ax)
    # Each route keeps to its own lane, as on a metro map.
    lanes = np.r_[
        (np.arange(n_bold) - (n_bold - 1) / 2) * min(0.15, 0.7 / max(n_bold, 1)),
        np.linspace(-0.36, 0.36, len(runs) - n_bold + 2)[1:-1],
    ]
    routes = [
        [np.c_[np.divmod(episode.observations, cells.shape[1])][:, ::-1] + lane for episode in episodes]
        for episodes, lane in zip(runs, lanes, strict=True)
    ]
    outline = [patheffects.withStroke(linewidth=5.5, foreground="white")] if n_episodes == 1 else []
    for index in range(n_bold):
        mean = np.mean([episode.total_reward for episode in runs[index]])
        label = f"{names[index] or f'policy {index}'}: {'return' if n_episodes == 1 else 'mean'} {mean:.3g}"
        style: dict[str, Any] = {"lw": 3.2 if outline else 1.8, "alpha": 1 if outline else 0.6, "markevery": [-1]}
        for number, route in enumerate(routes[index]):
            (line,) = ax.plot(*route.T, "o-", color=colour(index), solid_capstyle="round", zorder=3, **style)
            line.set(path_effects=outline, label="_" if number else label)
    if others := [route for own in routes[n_bold:] for route in own]:
        alpha, label = float(np.clip(2.6 / np.sqrt(len(others)), 0.1, 0.6)), f"{len(runs) - n_bold} more"
        ax.add_collection(LineCollection(others, colors="#6B7689", lw=0.6, alpha=alpha, zorder=2, label=label))
    columns = 2 if cells.shape[1] < 8 else 5 if n_bold <= 4 and max(map(len, names)) < 9 else 3
    ax.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=columns, fontsize=9, columnspacing=1.2)
    return ax


def plot_visitation(
    policies: Policies,
    env: AnyEnv,
    n_episodes: int = 1,
    ax: Axes | None = None,
    layout: Sequence[str] | None = None,
    **options: Any,
) -> Axes:
    """Run policies on a grid and shade each cell by the share of episodes that enter it. See ``plot_routes``."""
    cells = _cells(env := as_vec_env(env, monitor=False), layout)
    episodes = [episode for own in record_episodes(policies, env, n_episodes, **options) for episode in own]
    visits = np.bincount(np.concatenate([np.unique(e.observations) for e in episodes]), minlength=cells.size)
    ax = _draw(cells, ax, visits.reshape(cells.shape) / len(episodes))
    colour_bar(ax, ScalarMappable(Normalize(0, 1), HEAT), "episodes that visit", format=PercentFormatter(1))
    return ax


def _cells(env: Any, layout: Sequence[str] | None) -> np.ndarray:
    """One character for each cell."""
    if layout is not None:
        rows = layout.split() if isinstance(layout, str) else layout
        if len({len(row) for row in rows}) != 1:
            raise ValueError(f"layout must have one or more rows of equal length; got {layout!r}")
        cells = np.array([list(row) for row in rows])
    elif (cliff := attribute(env, "_cliff")) is not None:
        cells = np.where(cliff, "X", ".")
        cells[-1, [0, -1]] = "S", "G"
    else:
        cells = np.asarray(attribute(env, "desc")).astype(str)
    space = env.observation_space
    if not isinstance(space, spaces.Discrete) or cells.ndim != 2 or cells.size != space.n:
        raise ValueError(
            f"This plot needs a grid with one Discrete observation for each cell, and the env has {space}. "
            "Pass layout= for a grid of your own, or use plot_trajectories."
        )
    return cells


def _draw(cells: np.ndarray, ax: Axes | None, shares: np.ndarray | None = None) -> Axes:
    height, width = cells.shape
    inches = min(0.9, 8.4 / width, 6 / height)
    ax = axes(ax, (width * inches + (0.2 if shares is None else 1.3), height * inches + 0.6), grid=False)
    for (row, column), cell in np.ndenumerate(cells):
        fill, mark, ink = CELLS.get(cell, (FLOOR, "", INK))
        share = 0 if shares is None else shares[row, column]
        if share and not mark:
            fill, ink = HEAT(share), "white" if share > 0.55 else INK  # type: ignore[assignment]
        ax.add_patch(FancyBboxPatch((column - 0.37, row - 0.37), 0.74, 0.74, "round,pad=0.1", fc=fill, lw=0))
        if mark:
            # Routes begin and end in the middle of S and G, so those letters keep to a corner.
            shift = 0.31 * (mark.isalpha() or share > 0)
            size = 9 if shift else 15
            ax.text(column - shift, row + shift, mark, color=ink, size=size, weight="bold", ha="center", va="center")
        if share and cells.size <= 144:
            text = f"{share:.0%}" if share >= 0.01 else "<1%"
            ax.text(column, row - 0.1 * bool(mark), text, color=ink, size=8, ha="center", va="center")
    ax.set(xlim=(-0.5, width - 0.5), ylim=(height - 0.5, -0.5), aspect="equal")
    ax.set_axis_off()
    return ax
