"""Plots of how policies differ."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from sb3_cameo.analysis.lineup import Policies
from sb3_cameo.analysis.plots.style import (
    MUTED,
    PALETTE,
    as_records,
    axes,
    colour,
    colour_bar,
    dashes,
    label_points,
    legend_below,
    plain,
)
from sb3_cameo.analysis.profiles import Profiler
from sb3_cameo.archive.behaviour import squared_distances
from sb3_cameo.archive.records import Record, Records
from sb3_cameo.describing.glossary import Glossary
from sb3_cameo.describing.words import headline
from sb3_cameo.rollouts import Episode
from sb3_cameo.rollouts.envs import AnyEnv

MAX_TICKS = 24
# A similarity matrix with more rows than this would have more than a figure has pixels.
MAX_ROWS = 1000


def plot_trajectories(
    policies: Policies,
    env: AnyEnv,
    coordinates: int | tuple[int, int] = 0,
    n_episodes: int = 1,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """
    Run policies, and draw one coordinate of the flattened observation against time, or two against each other.

    :param policies: As for ``profile``
    :param env: As for ``profile``
    :param coordinates: An index, or those for the horizontal and vertical axes
    :param n_episodes: Episodes for each policy. A dot marks the end of each.
    :param ax: Where to draw
    :param options: ``seed``, ``max_episode_steps`` and ``observation_names``, as for ``profile``
    """
    profiler, chosen = Profiler(policies, env, **options), np.atleast_1d(coordinates)
    width = 1 if profiler.glossary.tabular else len(profiler.glossary.observations)
    if chosen.dtype.kind != "i" or chosen.shape not in ((1,), (2,)) or not ((chosen >= 0) & (chosen < width)).all():
        raise ValueError(f"coordinates must be one or two indices from 0 to {width - 1}; got {coordinates!r}")
    return draw_trajectories(
        ax, dict(enumerate(profiler.keep(n_episodes))), profiler.labels(), profiler.glossary, chosen.tolist()
    )


def draw_trajectories(
    ax: Axes | None, runs: Mapping[int, Sequence[Episode]], labels: Sequence[str], glossary: Glossary, chosen: list[int]
) -> Axes:
    """Draw one or two coordinates of episodes that have been run. A key of ``runs`` picks the label and the colour."""
    ax, entries = axes(ax), []
    for index, episodes in runs.items():
        for episode in episodes:
            seen = glossary.raw(episode.observations)
            x, y = [np.arange(len(seen)), *seen[:, chosen].T][-2:]
            (line,) = ax.plot(x, y, "o", ls=dashes(index), color=colour(index), lw=1.4, ms=4, markevery=[-1], alpha=0.9)
        entries.append((line, labels[index]))
    names = ["state" if glossary.tabular else plain(glossary.observations[index].name) for index in chosen]
    xlabel, ylabel = ["step", *names][-2:]
    ax.set(xlabel=xlabel, ylabel=ylabel)
    if len(runs) <= 2 * len(PALETTE):
        legend_below(ax, entries)
    return ax


def plot_behaviours(records: Sequence[Record], ax: Axes | None = None, n_labels: int = 8) -> Axes:
    """
    A map of behaviours, coloured by mean return. More than two coordinates are shown by their principal components.

    :param records: From one call of ``model.records()`` or ``profile``
    :param ax: Where to draw
    :param n_labels: How many of the first policies to label. Those at the map's edges also get what sets them apart.
    """
    records = as_records(records)
    points, means = _behaviours(records), [record.mean_return for record in records]
    if points.shape[1] > 2:
        points, shares = _components(points)
        names = [f"behaviour component {i + 1} ({share:.0%} of the variance)" for i, share in enumerate(shares)]
    else:
        names = [*(f"behaviour[{index}]" for index in range(points.shape[1])), "mean return"]
        points = np.c_[points, means][:, :2]
    ax = axes(ax)
    dots = ax.scatter(points[:, 0], points[:, 1], 42, means, cmap="YlGnBu", edgecolors=MUTED, linewidths=0.7)
    colour_bar(ax, dots, "mean return")
    ax.margins(0.08)
    # A component has no name, so the policies at its ends say what they do.
    labels, ends = records.labels(), [*points.argmin(0).tolist(), *points.argmax(0).tolist()]
    ends = [index for index in dict.fromkeys(ends) if n_labels and records[index].description]
    texts = {index: f"{labels[index]}: {headline(records[index].description)}" for index in ends}
    texts |= {index: label for index, label in enumerate(labels[:n_labels]) if index not in texts}
    label_points(ax, points[list(texts)], list(texts.values()))
    ax.set(xlabel=names[0], ylabel=names[1])
    return ax


def plot_similarity(records: Sequence[Record], ax: Axes | None = None) -> Axes:
    """
    How alike each two policies behave: 1 for the same, 0 for the pair furthest apart. Similar ones are put together.

    Of more than 1,000 policies, 1,000 are shown, evenly spaced in that order.

    :param records: From one call of ``model.records()`` or ``profile``
    :param ax: Where to draw
    """
    records = as_records(records)
    points = _behaviours(records)
    order = np.argsort(_components(points)[0][:, 0], kind="stable")
    order = order[np.linspace(0, len(order) - 1, min(len(order), MAX_ROWS)).round().astype(int)]
    distances = np.sqrt(squared_distances(points[order], points[order]))
    ax = axes(ax, (5.4, 4.5), grid=False)
    image = ax.imshow(1 - distances / (distances.max() or 1), "YlGnBu", vmin=0, vmax=1)
    colour_bar(ax, image, "similarity of behaviour")
    labels = [plain(label) for label in np.array(records.labels())[order]] if len(records) <= MAX_TICKS else []
    ax.set_xticks(range(len(labels)), labels, rotation=90 if any(len(label) > 3 for label in labels) else 0)
    ax.set_yticks(range(len(labels)), labels)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    ax.set(xlabel="policy", ylabel="policy")
    return ax


def _behaviours(records: Records) -> np.ndarray:
    if len({record.behaviour.shape for record in records}) > 1:
        raise ValueError("These records have different kinds of behaviour descriptor: profile the policies together.")
    return np.array([record.behaviour for record in records], float)


def _components(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first two principal components, and the share of the variance in each."""
    left, sizes, _ = np.linalg.svd(points - points.mean(0), full_matrices=False)
    scores, variances = np.pad(left * sizes, ((0, 0), (0, 1))), np.square(np.r_[sizes, 0])
    return scores[:, :2], variances[:2] / (variances.sum() or 1)
