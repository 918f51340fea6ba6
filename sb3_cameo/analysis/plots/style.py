"""The look that the plots share. No global Matplotlib setting is changed."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke
from matplotlib.transforms import offset_copy

from sb3_cameo.archive.records import Record, Records

# Okabe and Ito's colours, which stay apart under colour blindness, a purple in place of their yellow, and two more.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#7B5EA7", "#222222", "#A6B82E", "#8C564B")
INK, MUTED, FAINT = "#30343B", "#8A93A3", "#E6E8EC"


def colour(index: int) -> str:
    """The colour of the policy at this position, the same in every plot."""
    return PALETTE[index % len(PALETTE)]


def dashes(index: int) -> str:
    """The line style that tells apart two policies of one colour."""
    return ("-", "--")[index // len(PALETTE) % 2]


def plain(text: str) -> str:
    """A user's name, which Matplotlib must not read as a formula."""
    return text.replace("$", r"\$")


def axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4.0), grid: bool = True) -> Axes:
    """The given axes, or those of a new figure of this size, with a light frame."""
    if ax is None:
        ax = plt.subplots(figsize=size, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(MUTED)
    ax.tick_params(color=MUTED, labelcolor=INK)
    ax.set_axisbelow(True)
    if grid:
        ax.grid(color=FAINT, linewidth=0.8)
    return ax


def colour_bar(ax: Axes, mappable: Any, label: str, **options: Any) -> None:
    """A slim colour bar, as tall as the axes."""
    bar = ax.figure.colorbar(mappable, cax=ax.inset_axes((1.03, 0, 0.03, 1)), label=label, **options)
    bar.outline.set_visible(False)  # type: ignore[operator]


def legend_above(ax: Axes) -> None:
    """A legend in one row above the axes, where it hides nothing."""
    ax.legend(frameon=False, ncols=3, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0, handletextpad=0.3)


def legend_below(ax: Axes, entries: Sequence[tuple[Any, str]]) -> None:
    """A legend of these artists and labels, beneath the axes and no wider, where it meets no neighbour."""
    artists, labels = zip(*entries, strict=True)
    points = ax.get_position(original=True).width * ax.figure.bbox.width * 72 / ax.figure.dpi
    columns = int(np.clip(points // (5.4 * max(map(len, labels)) + 30), 1, len(labels)))
    ax.legend(
        artists,
        map(plain, labels),
        frameon=False,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=offset_copy(ax.transAxes, ax.get_figure(root=True), y=-30 * ax.axison, units="points"),
        ncols=columns,
        fontsize=9,
        columnspacing=1.0,
        handlelength=1.6,
        handletextpad=0.5,
    )


def as_records(records: Sequence[Record]) -> Records:
    """Refuse anything but one or more records."""
    if not isinstance(records, Sequence) or not records or not all(isinstance(item, Record) for item in records):
        raise ValueError("This plot takes one or more records: pass model.records() or profile(policies, env).")
    return Records(records)


def label_points(ax: Axes, points: np.ndarray, labels: Sequence[str]) -> None:
    """Write each label beside its point, in the first corner that is free. Earlier labels go first."""
    ax.autoscale_view()
    per_point = 72 / ax.figure.dpi
    taken = [(x, y, 3.0) for x, y in ax.transData.transform(points.reshape(-1, 2)) * per_point]
    for point, label in zip(points, labels, strict=True):
        x, y = ax.transData.transform(point) * per_point
        half = 3 * len(label)
        for right, up in ((1, 1), (-1, 1), (1, -1), (-1, -1)):
            dx, dy = right * (half + 5), up * 9
            inside = ax.bbox.x0 * per_point < x + dx - half and x + dx + half < ax.bbox.x1 * per_point
            if inside and all(abs(x + dx - u) > half + w or abs(y + dy - v) > 10 for u, v, w in taken):
                taken.append((x + dx, y + dy, half))
                text = ax.annotate(plain(label), point, (dx, dy), textcoords="offset points", ha="center", va="center")
                text.set(size=9, path_effects=[withStroke(linewidth=3, foreground="white")])
                break
