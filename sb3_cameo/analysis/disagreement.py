"""Where two policies would act differently, given the same observations."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_cameo.archive.records import number
from sb3_cameo.describing.glossary import Glossary
from sb3_cameo.describing.traits import mean_traits, visit_traits
from sb3_cameo.describing.words import Difference, differences
from sb3_cameo.policies.spaces import squashing

# Continuous actions differ from this share of their range or, where that is unbounded, of four standard deviations.
APART = 0.1
# A place is sought among this many steps, and among these quantiles of at most this many coordinates.
N_STEPS, QUANTILES, MAX_COLUMNS = 8000, (0.1, 0.25, 0.5, 0.75, 0.9), 256
MIN_SEEDS = 8


class Steps(NamedTuple):
    """The steps of two policies from one seed: what was observed, and the flattened action of each policy there."""

    observations: np.ndarray
    first: np.ndarray
    second: np.ndarray


class Place(NamedTuple):
    """
    Where two policies disagree more than elsewhere.

    :param condition: In words
    :param share: Of the steps there, those in which they disagree; likewise ``elsewhere``
    :param action: How the first acts there, against the second, if there is a clear direction
    """

    condition: str
    share: float
    elsewhere: float
    action: Difference | None


def disagree(seeds: Sequence[Steps], glossary: Glossary) -> list[np.ndarray]:
    """For each seed, whether the two actions differ at each step."""
    scales = _action_scales(seeds, glossary)
    return [(np.abs(steps.first - steps.second) > APART * scales).any(1) for steps in seeds]


def worst_place(seeds: Sequence[Steps], glossary: Glossary) -> Place | None:
    """The best decision stump on half of the seeds, if it holds on the other half, with its figures there."""
    if len(seeds) < MIN_SEEDS or len(glossary.observations) > MAX_COLUMNS:
        return None
    owners = np.arange(len(seeds)).repeat([len(steps.first) for steps in seeds])
    kept = np.random.default_rng(0).permutation(len(owners))[:N_STEPS]
    observations, first, second = (np.concatenate(part)[kept] for part in zip(*seeds, strict=True))
    apart, owners = np.concatenate(disagree(seeds, glossary))[kept], owners[kept]
    fit, test = owners % 2 == 0, owners % 2 == 1
    residuals = apart[fit] - apart[fit].mean()

    def correlation(stump: tuple[str, np.ndarray]) -> float:
        size = (inside := stump[1][fit]).mean()
        return float(residuals[inside].sum() / np.sqrt(size * (1 - size))) if 0 < size < 1 else -np.inf

    condition, inside = max(_stumps(glossary.raw(observations), fit, glossary), key=correlation)
    there, elsewhere = inside & test, ~inside & test
    if min(n_seeds := len(np.unique(owners[there])), len(np.unique(owners[elsewhere]))) < MIN_SEEDS // 2:
        return None
    (share, error), (other, other_error) = (_mean(apart[rows, None], owners[rows]) for rows in (there, elsewhere))
    if share[0] - other[0] < max(3 * (error + other_error)[0], APART):
        return None
    errors, scales = _mean((first - second)[there], owners[there])[1], _action_scales(seeds, glossary)
    means = first[there].mean(0), second[there].mean(0)
    found = differences(mean_traits(glossary.actions), *means, errors, n_seeds - 1, scales)
    return Place(condition, float(share[0]), float(other[0]), found[0] if found else None)


def _mean(values: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean, and its standard error where steps from one seed go together."""
    mean, n = values.mean(0), len(np.unique(owners))
    sums = np.array([np.bincount(owners, column) for column in (values - mean).T])
    return mean, np.sqrt(np.square(sums).sum(1) * n / (n - 1)) / len(values)


def _stumps(observations: np.ndarray, fit: np.ndarray, glossary: Glossary) -> Iterator[tuple[str, np.ndarray]]:
    """Simple conditions, each with the steps that meet it."""
    if glossary.tabular:
        traits, places = visit_traits(glossary.observations)
        for trait, inside in zip(traits, places[observations[:, 0].astype(int)].T > 0, strict=True):
            yield f"at {trait.subject}", inside
        return
    for column, values in zip(glossary.observations, observations.T, strict=True):
        if column.flag:
            yield from ((f"with {column.name}", values > 0), (f"without {column.name}", values == 0))
            continue
        for cut in np.unique(np.quantile(values[fit], QUANTILES)).tolist():
            shown = number(cut, 3)
            yield f"where {column.name} is above {shown}", values > float(shown)
            yield f"where {column.name} is at most {shown}", values <= float(shown)


def _action_scales(seeds: Sequence[Steps], glossary: Glossary) -> np.ndarray:
    if not isinstance(glossary.action_space, spaces.Box):
        return np.ones(len(glossary.actions))
    bounded, _, half_width = squashing(glossary.action_space, True)
    spread = np.concatenate([actions for steps in seeds for actions in steps[1:]]).std(0)
    scales = np.where(bounded, 2 * half_width, 4 * spread)
    return np.where(scales > 0, scales, np.inf)
