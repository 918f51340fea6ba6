"""A report's plots, as SVG images."""

import base64
import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sb3_cameo.analysis.comparison import PairedRuns, Parting
from sb3_cameo.analysis.plots.behaviours import draw_trajectories
from sb3_cameo.analysis.plots.grids import Route, cells_of, draw_routes, routes_of
from sb3_cameo.analysis.plots.risk import plot_returns, plot_risk_return
from sb3_cameo.analysis.watching import Position, trace
from sb3_cameo.archive.records import MIN_FOR_SPREAD, MIN_FOR_TAIL, Records
from sb3_cameo.describing.traits import MAX_COLUMNS

# In inches. At this width the text is still legible on a phone.
WIDTH, HEIGHT = 5.0, 3.7
N_COORDINATES, ROUTES_IN_A_PLOT = 2, 4


class Picture(NamedTuple):
    """An image as a data URL, and what it shows."""

    url: str
    caption: str


def data_url(kind: str, content: bytes) -> str:
    """An image that needs no file."""
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _picture(draw: Callable[[Axes], Any], caption: str, height: float = HEIGHT) -> Picture:
    figure, file = Figure((WIDTH, height), layout="constrained"), io.BytesIO()
    style: Any = {"svg.fonttype": "none", "svg.hashsalt": "", "text.usetex": False, "text.parse_math": True}
    with rc_context(style), warnings.catch_warnings():
        # The text is drawn by the browser, in fonts that have these.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        draw(figure.subplots())
        figure.savefig(file, format="svg", metadata={"Date": None})
    return Picture(data_url("svg+xml", file.getvalue()), caption)


def risk_pictures(records: Records, limits: Mapping[str | None, float]) -> list[Picture]:
    """Return against each kind of risk in which the records have something to show."""
    least, plots = min(record.n_episodes for record in records), list[tuple[str, float | None, str]]()
    if varied := least >= MIN_FOR_SPREAD and any(record.std_return > 0 for record in records):
        risk = ("cvar", "the mean of the worst tenth of episodes") if least >= MIN_FOR_TAIL else ("std", "its spread")
        plots.append((risk[0], None, risk[1]))
    if any(record.success_rate < 1 for record in records) and all(record.success_rate >= 0 for record in records):
        plots.append(("failure", None, "the share of episodes that fail"))
    costs = np.array([record.mean_cost for record in records])
    if not np.isnan(costs).any() and (costs.any() or None in limits):
        plots.append(("cost", limits.get(None), "cost"))
    for key, limit in limits.items():
        if key is not None and not np.isnan([record.measures.get(key, np.nan) for record in records]).any():
            plots.append((key, limit, key))
    pictures = [
        _picture(
            partial(plot_risk_return, records, risk, limit=limit), f"Return against {name}. Up and left is better."
        )
        for risk, limit, name in plots
    ]
    if varied:
        caption, height = "The returns of single episodes.", max(HEIGHT, 0.3 * len(records))
        pictures.append(_picture(partial(plot_returns, records), caption, height))
    return pictures


class Trajectories:
    """
    Draws fresh episodes: by the user's ``position``, else on the env's grid, else by coordinates of the observation.

    :param labels: One for each policy
    """

    def __init__(self, runs: PairedRuns, labels: Sequence[str], position: Position | None):
        self.runs, self.labels, self.position = runs, labels, position
        self.glossary, self.cells = runs.profiler.glossary, None
        with suppress(ValueError):
            self.cells = cells_of(runs.profiler.env, positioned=position is not None)
        self.by_coordinates = not self.glossary.tabular and len(self.glossary.observations) <= MAX_COLUMNS

    def of_all(self) -> list[Picture]:
        """Each policy's episode from the first seed."""
        firsts = [own[0] for own in self.runs.episodes]
        if self.position is not None:
            routes = routes_of(self.runs.profiler, self.cells, 1, self.position, self.runs.seed)
        elif self.cells is not None:
            routes = [[Route.on_grid(episode, self.cells)] for episode in firsts]
        elif self.by_coordinates:
            episodes = {index: [episode] for index, episode in enumerate(firsts)}
            return [self._against_time(episodes, coordinate, "") for coordinate in self._telling_coordinates()]
        else:
            return []
        parts = batched(enumerate(routes), ROUTES_IN_A_PLOT, strict=False)
        return [self._routes(dict(part), "Routes. A dot marks the end of each.") for part in parts]

    def of_parting(self, pair: tuple[int, int], parting: Parting) -> Picture | None:
        """The episodes in which these two get furthest apart."""
        episodes, caption = dict(zip(pair, parting.episodes, strict=True)), f"Seed {parting.seed}, where they part most"
        if self.position is not None:
            routes = {i: [Route(*trace(self.runs.profiler, i, parting.seed, self.position))] for i in pair}
            return self._routes(routes, f"{caption}.")
        if self.cells is not None:
            return self._routes({i: [Route.on_grid(each, self.cells)] for i, each in episodes.items()}, f"{caption}.")
        if self.by_coordinates:
            return self._against_time({i: [each] for i, each in episodes.items()}, parting.coordinate, f"{caption}: ")
        return None

    def _telling_coordinates(self) -> list[int]:
        """Those whose variance lies most between the policies."""
        seen = [self.glossary.raw(own[0].observations) for own in self.runs.episodes]
        between = np.var([rows.mean(0) for rows in seen], 0) + np.var([rows.std(0) for rows in seen], 0)
        total = np.concatenate(seen).var(0)
        return np.argsort(-between / np.where(total > 0, total, 1), kind="stable")[:N_COORDINATES].tolist()

    def _against_time(self, episodes: Any, coordinate: int, prefix: str) -> Picture:
        caption = f"{prefix}{self.glossary.observations[coordinate].name}, step by step."
        return _picture(lambda ax: draw_trajectories(ax, episodes, self.labels, self.glossary, [coordinate]), caption)

    def _routes(self, routes: Mapping[int, Sequence[Route]], caption: str) -> Picture:
        cells = self.cells
        height = HEIGHT if cells is None else min(WIDTH * cells.shape[0] / cells.shape[1] + 0.6, HEIGHT)
        return _picture(lambda ax: draw_routes(ax, cells, routes, self.labels, len(routes)), caption, height)
