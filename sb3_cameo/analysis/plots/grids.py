"""Plots on a grid whose observation is ``row * n_columns + column``, or of positions read off any env."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from matplotlib import colormaps, patheffects
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.patches import FancyBboxPatch
from matplotlib.ticker import PercentFormatter

from sb3_cameo.analysis.lineup import Policies
from sb3_cameo.analysis.plots.style import INK, axes, colour, colour_bar, legend_below
from sb3_cameo.analysis.profiles import Profiler, first_seed
from sb3_cameo.analysis.watching import Position, trace
from sb3_cameo.checks import check_integer
from sb3_cameo.rollouts import Episode
from sb3_cameo.rollouts.envs import AnyEnv, attribute

FLOOR = "#F1F0EB"
# The colour of each kind of cell, its mark, and the mark's colour. FrozenLake's holes are "H".
PIT = ("#E9B8AE", "\N{MULTIPLICATION SIGN}", "#A5423C")
CELLS = {"S": ("#CFE0F7", "S", INK), "G": ("#BFE5CF", "G", INK), "#": ("#545C6C", "", INK), "X": PIT, "H": PIT}
HEAT = LinearSegmentedColormap.from_list("heat", [FLOOR, *colormaps["Blues"](np.linspace(0.25, 0.95, 6))])


class Route(NamedTuple):
    """An episode's positions, as (x, y) or on a grid as (column, row), and its return."""

    points: np.ndarray
    total: float

    @classmethod
    def on_grid(cls, episode: Episode, cells: np.ndarray) -> Route:
        """That of an episode whose observations are cells."""
        return cls(np.c_[np.divmod(episode.observations, cells.shape[1])][:, ::-1], episode.total_reward)


def plot_routes(
    policies: Policies,
    env: AnyEnv,
    n_episodes: int = 1,
    ax: Axes | None = None,
    n_bold: int = 4,
    layout: Sequence[str] | None = None,
    position: Position | None = None,
    **options: Any,
) -> Axes:
    """
    Run policies and draw their routes.

    :param policies: As for ``profile``
    :param env: One of this package's grids, FrozenLake or CliffWalking; any grid, with ``layout``; or any env, with
        ``position``
    :param n_episodes: Episodes for each policy
    :param ax: Where to draw
    :param n_bold: How many of the first policies get a colour and a line in the legend. The rest are thin and grey.
    :param layout: Rows of ``S`` (start), ``G`` (goal), ``X`` (pit), ``#`` (wall) and ``.``; by default the env's own
    :param position: A function from the unwrapped env to (x, y), or on a grid to (column, row)
    :param options: ``seed`` and ``max_episode_steps``, as for ``profile``
    """
    n_bold, profiler = check_integer("n_bold", n_bold, 0), Profiler(policies, env, **options)
    cells = cells_of(profiler.env, layout, position is not None)
    runs = routes_of(profiler, cells, n_episodes, position, options.get("seed"))
    return draw_routes(ax, cells, dict(enumerate(runs)), profiler.labels(), n_bold)


def draw_routes(
    ax: Axes | None, cells: np.ndarray | None, runs: Mapping[int, Sequence[Route]], labels: Sequence[str], n_bold: int
) -> Axes:
    """Draw routes that have been run, on a grid if there is one. A key of ``runs`` picks the label and the colour."""
    n_bold, entries, others = min(n_bold, len(runs)), list[tuple[Any, str]](), []
    ax = axes(ax) if cells is None else _draw(cells, ax)
    # Between whole positions each route keeps to its own lane, as on a metro map.
    lanes = np.r_[
        (np.arange(n_bold) - (n_bold - 1) / 2) * min(0.15, 0.7 / max(n_bold, 1)),
        np.linspace(-0.36, 0.36, len(runs) - n_bold + 2)[1:-1],
    ] * all((route.points % 1 == 0).all() for routes in runs.values() for route in routes)
    for place, (index, routes) in enumerate(runs.items()):
        if place >= n_bold:
            others += [route.points + lanes[place] for route in routes]
            continue
        outline = [patheffects.withStroke(linewidth=5.5, foreground="white")] if len(routes) == 1 else []
        style: dict[str, Any] = {"lw": 3.2 if outline else 1.8, "alpha": 1 if outline else 0.6, "markevery": [-1]}
        for route in routes:
            (line,) = ax.plot(*(route.points + lanes[place]).T, "o-", color=colour(index), zorder=3, **style)
            line.set(path_effects=outline, solid_capstyle="round")
        mean = np.mean([route.total for route in routes])
        entries.append((line, f"{labels[index]}: {'return' if outline else 'mean'} {mean:.3g}"))
    if others:
        alpha = float(np.clip(2.6 / np.sqrt(len(others)), 0.1, 0.6))
        ax.add_collection(lines := LineCollection(others, colors="#6B7689", lw=0.6, alpha=alpha, zorder=2))
        entries.append((lines, f"{len(runs) - n_bold} more"))
    if cells is None:
        ax.set(xlabel="x", ylabel="y")
    legend_below(ax, entries)
    return ax


def plot_visitation(
    policies: Policies,
    env: AnyEnv,
    n_episodes: int = 1,
    ax: Axes | None = None,
    layout: Sequence[str] | None = None,
    position: Position | None = None,
    **options: Any,
) -> Axes:
    """Run policies on a grid and shade each cell by the share of episodes that enter it. See ``plot_routes``."""
    profiler = Profiler(policies, env, **options)
    if (cells := cells_of(profiler.env, layout, position is not None)) is None:
        raise ValueError("plot_visitation needs a grid: pass layout= beside position=, or use plot_routes.")
    routes = [route for own in routes_of(profiler, cells, n_episodes, position, options.get("seed")) for route in own]
    entered = [np.unique(route.points.round().astype(int) @ (1, cells.shape[1])) for route in routes]
    visits = np.bincount(np.concatenate(entered), minlength=cells.size)
    ax = _draw(cells, ax, visits.reshape(cells.shape) / len(routes))
    colour_bar(ax, ScalarMappable(Normalize(0, 1), HEAT), "episodes that visit", format=PercentFormatter(1))
    return ax


def routes_of(
    profiler: Profiler, cells: np.ndarray | None, n_episodes: int, position: Position | None, seed: int | None
) -> list[list[Route]]:
    """Run each policy, and follow its ``position`` or else its cell."""
    if position is None:
        assert cells is not None
        return [[Route.on_grid(episode, cells) for episode in own] for own in profiler.keep(n_episodes)]
    seeds = range(seed := first_seed(seed), seed + check_integer("n_episodes", n_episodes))
    runs = [[Route(*trace(profiler, index, each, position)) for each in seeds] for index in range(len(profiler.ids))]
    points = np.concatenate([route.points for own in runs for route in own]).round()
    if cells is not None and len(outside := points[((points < 0) | (points >= cells.shape[::-1])).any(1)]):
        raise ValueError(f"position gave {outside[0]}, which is no (column, row) of a grid of {cells.shape[::-1]}.")
    return runs


def cells_of(env: Any, layout: Sequence[str] | None = None, positioned: bool = False) -> np.ndarray | None:
    """One character for each cell. Where the user gives positions, there need be no grid."""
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
    if positioned:
        return cells if cells.ndim == 2 else None
    space = env.observation_space
    if not isinstance(space, spaces.Discrete) or cells.ndim != 2 or cells.size != space.n:
        raise ValueError(
            f"This plot needs a grid with one Discrete observation for each cell, and the env has {space}. "
            "Pass layout= for a grid of your own or position= for any env, or use plot_trajectories."
        )
    return cells


def _draw(cells: np.ndarray, ax: Axes | None, shares: np.ndarray | None = None) -> Axes:
    height, width = cells.shape
    inches = min(0.9, 8.4 / width, 6 / height)
    ax = axes(ax, (width * inches + (0.2 if shares is None else 1.3), height * inches + 0.9), grid=False)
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
