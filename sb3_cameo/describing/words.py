"""Which differences between policies are real and large, and how to say them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from sb3_cameo.archive.records import number, share
from sb3_cameo.describing.traits import Trait

# The chance that noise alone gives a policy any difference to be described by.
FALSE_ALARMS = 0.01
# A difference is worth a mention from this share of its trait's scale.
NOTICEABLE = 0.1
N_PHRASES = 2


class Difference(NamedTuple):
    """A trait's mean for one policy, and for what that is compared with."""

    trait: Trait
    value: float
    other: float

    def __str__(self) -> str:
        trait, pair = self.trait, (self.value, self.other)
        value, other = (share(min(max(x, 0), 1)) if trait.kind == "share" else _rounded(x, pair) for x in pair)
        return f"{trait.more if self.value > self.other else trait.less} ({value} against {other}{trait.unit})"


@dataclass(frozen=True)
class TraitTable:
    """
    One row for each policy, and one column for each trait.

    :param means: Over a policy's episodes
    :param squares: The summed squared deviations from them
    :param counts: Each policy's episodes
    """

    traits: Sequence[Trait]
    means: np.ndarray
    squares: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, traits: Sequence[Trait], values: Sequence[np.ndarray]) -> TraitTable:
        """From each policy's values, which have one row for each episode."""
        means, squares = np.array([rows.mean(0) for rows in values]), [len(rows) * rows.var(0) for rows in values]
        return cls(traits, means, np.array(squares), np.array([len(rows) for rows in values]))

    def __add__(self, other: TraitTable) -> TraitTable:
        means, squares = np.hstack([self.means, other.means]), np.hstack([self.squares, other.squares])
        return TraitTable([*self.traits, *other.traits], means, squares, self.counts)

    def scales(self) -> np.ndarray:
        """For each trait, a difference that anyone would call large."""
        kinds, sizes = np.array([trait.kind for trait in self.traits]), np.abs(self.means).max(0)
        scales, means = np.where(kinds == "share", 1, sizes), np.flatnonzero(kinds == "mean")
        # About the range of a coordinate over all steps, so that its origin does not matter.
        spread = np.sqrt(self.means[:, means].var(0) + np.square(self.means[:, means + 1]).mean(0))
        scales[means] = scales[means + 1] = np.maximum(2 * spread, 1e-4 * sizes[means])
        return np.where(scales > 0, scales, np.inf)  # also where a measure is unknown

    def contrasts(self, groups: Sequence[Sequence[int]]) -> list[list[Difference]]:
        """What sets each group of rows apart from the mean of all other rows."""
        n, degrees = len(self.counts), self.counts - 1
        if n in map(len, groups) or not degrees.all():
            return [[] for _ in groups]
        # Unless nothing varies at all, a trait that has never varied is not taken to be exact.
        pooled = (self.squares.sum(0) + self.squares.any() * self.means.var(0)) / degrees.sum()
        # A policy that looks steadier than the rest may only have missed a rare event.
        variances = np.maximum(self.squares / degrees[:, None], pooled)
        noise, scales, found = variances / self.counts[:, None], self.scales(), []
        all_means, all_noise = self.means.sum(0), noise.sum(0)
        for rows in map(list, groups):
            size, total, own = len(rows), self.means[rows].sum(0), noise[rows].sum(0)
            errors = np.sqrt(own / size**2 + np.maximum(all_noise - own, 0) / (n - size) ** 2)
            others = (all_means - total) / (n - size)
            found.append(differences(self.traits, total / size, others, errors, degrees[rows].min(), scales))
        return found


def differences(
    traits: Sequence[Trait],
    values: np.ndarray,
    others: np.ndarray,
    errors: np.ndarray,
    degrees: int,
    scales: np.ndarray,
) -> list[Difference]:
    """
    The noticeable differences that pass a t-test with Bonferroni's correction: one for each subject, the largest first.

    :param errors: The standard error of each, which has these ``degrees`` of freedom
    """
    z = NormalDist().inv_cdf(1 - FALSE_ALARMS / 2 / len(traits))
    # Wallace's approximation to Student's quantile.
    t = np.sqrt(degrees * np.expm1((z * (8 * degrees + 3) / (8 * degrees + 1)) ** 2 / degrees))
    gaps = np.abs(values - others)
    real = np.flatnonzero((gaps > t * errors) & (gaps >= NOTICEABLE * scales))
    # Of two that are as large, to have something says more than to lack it.
    order = real[np.lexsort((values[real] < others[real], ((errors - gaps) / scales)[real].round(6)))]
    found: dict[str, Difference] = {}
    for index in order.tolist():
        found.setdefault(traits[index].subject, Difference(traits[index], float(values[index]), float(others[index])))
    return list(found.values())


def sentence(found: Sequence[Difference]) -> str:
    """The first few differences, or nothing if there is none."""
    return "; ".join(map(str, found[:N_PHRASES]))


def headline(description: str) -> str:
    """A description's first phrase, without its figures."""
    return re.split(r" \([^()]* against [^()]*\)", description)[0]


def _rounded(value: float, pair: tuple[float, float]) -> str:
    """To two digits of the difference, or else to a whole number."""
    return number(round(value, max(1 - int(np.floor(np.log10(abs(pair[0] - pair[1])))), 0)) + 0.0, 7)
