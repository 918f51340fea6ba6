"""The sequential test: which entries are near-optimal on the evidence so far."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sb3_cameo.archive.behaviour import RADIUS, Behaviours, squared_distances
from sb3_cameo.archive.evidence import COST, GROSS, LENGTH, Evidence
from sb3_cameo.utility import CVaR, MeanReturn

# Standard errors by which a policy must clear the level to enter the set, and to stay in it.
ENTER, STAY = 2.2, 1.2
# More are asked for as near misses outnumber members, since each near miss was a chance of a false pass.
MULTIPLICITY = 0.3
# An entry's variance is pulled up towards the median one, as if by this many episodes.
TYPICAL_WEIGHT = 30
# Every member has had this many steps of fresh episodes, within these bounds on their number.
MIN_STEPS, MIN_EPISODES, MIN_EPISODES_IF_SHORT = 600, 8, 200
# A level that is the highest possible return cannot be cleared. This many times the minimum, none short of it, will do.
FLAWLESS = 6
# Standard errors by which the leader's mean may be luck.
LEADER_LUCK = 1.5
# The gap to random policies counts for at most this many times the best policy's gross reward.
GAP_LIMIT = 6


@dataclass(frozen=True, eq=False)
class Entry:
    """
    A nominated policy.

    :param evidence: Its fresh episodes only. With none yet, the behaviour is the one seen in the search.
    :param promise: Its score in the search, which only orders the queue
    :param inherited: How many of its episodes come from before the env was last replaced and are not yet confirmed
    """

    evidence: Evidence
    utility: MeanReturn
    promise: float
    inherited: int = 0

    @cached_property
    def values(self) -> np.ndarray:
        """The utility's value of each episode."""
        return self.utility.values(self.evidence.net_returns(self.utility.cost_weight))

    @property
    def length(self) -> float:
        """Mean episode length, or zero before the first episode."""
        return float(self.summary[4])

    @cached_property
    def summary(self) -> np.ndarray:
        """The columns of ``Standings``."""
        outcomes = self.evidence.outcomes
        if not len(outcomes):
            return np.array([0, self.promise, 0, -np.inf, 0, 0, 0, 0, 0, 0, 0])
        means = outcomes.sum(0) / len(outcomes)
        tail = CVaR().values(self.evidence.net_returns(0))
        return np.array(
            [
                len(outcomes),
                *_mean_and_squares(self.values),
                self.values.min(),
                *means[[LENGTH, GROSS]],
                *_mean_and_squares(tail),
                *_mean_and_squares(outcomes[:, COST]),
                self.inherited,
            ]
        )


@dataclass(frozen=True)
class Standard:
    """
    What near-optimal means.

    :param target: The user's ``target_return``
    :param tolerance: Without a target, the share of the gap between the best and random policies that may be given up
    :param baseline: The return of a poor random policy
    """

    target: float | None
    tolerance: float
    baseline: float = -np.inf

    def slack(self, best: float, gross: float, noise: float) -> float:
        """How far below the best a near-optimal policy may be."""
        return self.tolerance * min(max(best - self.baseline, noise), GAP_LIMIT * gross)


class Standings:
    """
    A snapshot of the archive, with one array element for each entry.

    An entry's variance is its own plus one imaginary episode of the ``pooled`` variance. So a policy that has been
    lucky in a few episodes needs more of them once any other has shown how badly an episode can go.

    :param entries: The entries, at least one
    :param standard: What near-optimal means
    :param admitted: Tickets of the members so far
    :param fallen: Of the entries dropped lately: squared deviations and degrees of freedom; then how many passed for
        near-optimal through the minimum of episodes before they were dropped
    :param behaviour_variance: Variance of each behaviour coordinate between episodes of one policy
    """

    def __init__(
        self,
        entries: Sequence[Entry],
        standard: Standard,
        admitted: frozenset[int],
        fallen: np.ndarray,
        behaviours: Behaviours,
        behaviour_variance: np.ndarray,
    ):
        self.entries = entries
        columns = np.array([entry.summary for entry in entries]).T
        self.count, self.mean, squares, self.worst, self.length, gross = columns[:6]
        self._tail, self._cost, self.inherited = columns[6:8], columns[8:10], columns[10] > 0
        self.steady = squares == 0
        self.tested = self.count > 0
        self.divisor = np.maximum(self.count, 1)
        self.pooled = max(squares.sum() / max((self.divisor - 1).sum(), 1), fallen[0] / max(fallen[1], 1))
        measured = self.count >= MIN_EPISODES
        typical = np.median(squares[measured] / (self.count[measured] - 1)) if measured.any() else 0
        shrunk = (squares + TYPICAL_WEIGHT * typical) / (self.divisor - 1 + TYPICAL_WEIGHT)
        # A policy that has never varied in many episodes is not of the typical kind.
        shrunk[(squares == 0) & (self.count > TYPICAL_WEIGHT)] = 0
        self.error = np.sqrt(np.maximum((squares + self.pooled) / self.divisor, shrunk) / self.divisor)
        self.enter = ENTER + MULTIPLICITY * np.log1p(fallen[2] / (1 + len(admitted)))
        self.minimum = np.clip(np.ceil(MIN_STEPS / np.maximum(self.length, 1)), MIN_EPISODES, MIN_EPISODES_IF_SHORT)
        enough = self.count >= self.minimum

        #: The entry with the highest lower bound, or None until one has enough episodes.
        self.leader = _argmax(self.mean - ENTER * self.error, enough)
        self.best_mean = -np.inf if self.leader is None else float(self.mean[self.leader])
        best_gross = 0.0 if self.leader is None else float(gross[self.leader])
        self.slack = standard.slack(self.best_mean, best_gross, np.sqrt(self.pooled)) if best_gross else 0.0
        # VecEnvs round rewards to float32.
        self.rounding = 2e-7 * best_gross
        level = self.best_mean - self.slack if standard.target is None else standard.target
        self.level = level - self.rounding

        #: The lowest that the level may turn out to be, since a leader can be lucky.
        self.low_level = self.level
        if standard.target is None and self.leader is not None:
            self.low_level -= LEADER_LUCK * self.error[self.leader] * (squares[self.leader] > 0)

        self.margin = self.mean - self.level
        was_member = np.array([entry.evidence.ticket in admitted for entry in entries])
        flawless = (self.worst >= self.level) & (self.count >= FLAWLESS * self.minimum)
        self.member = enough & ((self.margin >= np.where(was_member, STAY, self.enter) * self.error) | flawless)
        if standard.target is None and self.leader is not None:
            self.member[self.leader] = True
        self.members = np.flatnonzero(self.member)
        self.admitted = frozenset(entries[index].evidence.ticket for index in self.members)
        #: The member with the highest mean or, with no members, the leader.
        self.best = _argmax(self.mean, self.member) if len(self.members) else self.leader

        raw = np.array([entry.evidence.behaviour for entry in entries])
        self.scale = behaviours.scale(raw)
        self.positions = raw / self.scale
        self.blur = float((behaviour_variance / np.square(self.scale)).sum())

    def needed(self, margin: np.ndarray) -> np.ndarray:
        """About how many more episodes each entry needs to pass, if this is its true margin."""
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            ratio = np.where(margin > 0, self.enter * self.error / margin, np.inf)
            # The error of an entry that never varies is all borrowed, and falls faster.
            needed = self.divisor * np.where(self.steady, ratio, np.square(ratio))
        needed = np.where(self.worst >= self.level, np.minimum(needed, FLAWLESS * self.minimum), needed)
        return np.maximum(needed, self.minimum) - self.count

    def separation(self, positions: np.ndarray) -> np.ndarray:
        """Squared distances from these scaled behaviours to every entry. Above 1 is different."""
        return squared_distances(positions, self.positions) / RADIUS**2

    def distinctness(self, evidence: Evidence) -> float:
        """How far a member is from the nearest other, net of noise: 1 at the radius, and at most 4."""
        distances = self.separation(evidence.behaviour[None] / self.scale)[0, self.members]
        distances -= 0.5 * self.blur / RADIUS**2 * (1 / len(evidence.outcomes) + 1 / self.count[self.members])
        return float(np.clip(np.partition(distances, 1)[1], 0.05, 4)) if len(distances) > 1 else 1.0

    def crowding(self, behaviours: np.ndarray) -> np.ndarray:
        """How many entries are near each behaviour. Far ones count a little, so that it falls all the way outward."""
        return (1 / (1 + self.separation(behaviours / self.scale) / 4)).sum(1)

    def safety(self, errors: float) -> np.ndarray:
        """Each entry's CVaR or, where a cost has been seen, minus its cost, moved by this many standard errors."""
        if self._cost.any():
            pooled = self._cost[1].sum() / self.divisor.sum()
            return errors * np.sqrt(self._cost[1] + pooled) / self.divisor - self._cost[0]
        return self.tail(errors)

    def tail(self, errors: float) -> np.ndarray:
        """Each entry's CVaR, moved by this many standard errors."""
        return self._tail[0] + errors * np.sqrt(self._tail[1] + self.pooled / CVaR().alpha ** 2) / self.divisor


def _mean_and_squares(values: np.ndarray) -> tuple[float, float]:
    deviations = values - values[0]
    shift = deviations.sum() / len(values)
    deviations -= shift
    return values[0] + shift, deviations @ deviations


def _argmax(values: np.ndarray, among: np.ndarray) -> int | None:
    return int(np.argmax(np.where(among, values, -np.inf))) if among.any() else None
