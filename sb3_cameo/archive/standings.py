"""The sequential test: which entries are near-optimal on the evidence so far."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from sb3_cameo.archive.behaviour import CROWD, Behaviours, crowding, distances_to
from sb3_cameo.archive.evidence import COST, GROSS, LENGTH, Evidence
from sb3_cameo.utility import CVaR, MeanReturn

# Standard errors by which a policy must clear the level to enter the set, and to stay in it.
ENTER, STAY = 2.2, 1.2
# More are asked for as near misses outnumber members, since each near miss was a chance of a false pass.
MULTIPLICITY = 0.3
# And up to this many more while the error is above this share of the gap, where a high mean is most likely luck.
VAGUE, RESOLUTION = 2.0, 0.04
# An entry's variance is pulled up towards the median one, as if by this many episodes.
TYPICAL_WEIGHT = 30
# Every member has had this many steps of fresh episodes, within these bounds on their number.
MIN_STEPS, MIN_EPISODES, MIN_EPISODES_IF_SHORT = 600, 8, 200
# This many episodes will do if none fell short of the level, provided that such starts have been followed up and found
# to hold. The share of them that may be overturned: for a policy to enter the set in this way, and to stay in it.
SHORT_TEST, OVERTURNED_ENTER, OVERTURNED_STAY = 4, 0.1, 0.12
# A level that is the highest possible return cannot be cleared. This many times the minimum, none short of it, will do.
FLAWLESS = 6
# However large a catastrophe, this many episodes will do, as they do for the policy that sets the level.
MANY_EPISODES = 4096
# Until one of them is struck, the members bear at most this many imaginary catastrophes between them.
MANY_MEMBERS = 8
# Standard errors by which the leader's mean may be luck.
LEADER_LUCK = 1.5
# A look holds its episodes in memory until all have ended.
MAX_LOOK_STEPS = 200_000
# The gap to random policies counts for at most this many times the best policy's gross reward.
GAP_LIMIT = 6
# The ticket of the trained policy that `from_model` starts from.
ANCHOR = 0


@dataclass(frozen=True, eq=False)
class Entry:
    """
    A nominated policy.

    :param evidence: Its fresh episodes only. With none yet, the behaviour is the one seen in the search.
    :param promise: Its score in the search, which plays no part in its passing
    :param inherited: How many of its episodes come from before the env was last replaced and are not yet confirmed
    :param favour: How many times the usual cost its test may take. Above 1, its promise is a forecast to be believed.
    """

    evidence: Evidence
    utility: MeanReturn
    promise: float
    inherited: int = 0
    favour: float = 1.0

    @cached_property
    def values(self) -> np.ndarray:
        """The utility's value of each episode."""
        return self.evidence.values(self.utility)

    @property
    def mean(self) -> float:
        """Mean value of its episodes, or its promise before the first."""
        return float(self.summary[1])

    @property
    def length(self) -> float:
        """Mean episode length, or zero before the first episode."""
        return float(self.summary[4])

    @property
    def worst(self) -> float:
        """The lowest value of an episode, or minus infinity before the first."""
        return float(self.summary[3])

    @cached_property
    def summary(self) -> np.ndarray:
        """The columns of ``Standings``."""
        outcomes = self.evidence.outcomes
        if not len(outcomes):
            return np.array([0, self.promise, 0, -np.inf, 0, 0, 0, 0, 0, 0, 0, self.promise, self.favour])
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
                self.promise,
                self.favour,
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


@dataclass
class Lessons:
    """
    What the tests so far have shown of the env, beyond the entries that remain.

    :param squares: Squared deviations of the returns of the entries dropped lately
    :param degrees: Their degrees of freedom
    :param near_misses: Entries dropped after a long test that ended just short of the level
    :param catastrophe: The largest rare loss seen that dwarfs the gap between the best and random policies
    :param followed: Entries that began with ``SHORT_TEST`` episodes above the level, and were tested further
    :param overturned: Those of them whose further episodes were below it on average
    :param behaviour_variance: Variance of each behaviour coordinate between episodes of one policy
    """

    squares: float = 0.0
    degrees: float = 0.0
    near_misses: int = 0
    catastrophe: float = 0.0
    followed: int = 0
    overturned: int = 0
    behaviour_variance: np.ndarray = field(default_factory=lambda: np.zeros(1))

    def follow_up(self, values: np.ndarray, n_before: int, level: float) -> None:
        """
        Count a flawless start, once: when it has been followed to the full minimum, or has fallen short on the way.

        :param values: An entry's episodes, of which ``n_before`` had been run at the last call
        """
        if n_before >= MIN_EPISODES or not values[:SHORT_TEST].min() >= level > -np.inf:
            return

        def overturned(n: int) -> bool | None:
            # The episodes still to come are taken to go as the first did.
            later = values[SHORT_TEST : min(n, MIN_EPISODES)]
            hoped = (MIN_EPISODES - SHORT_TEST - len(later)) * (values[:SHORT_TEST].mean() - level)
            short = len(later) > 0 and (later - level).sum() + hoped < 0
            return bool(short) if short or n >= MIN_EPISODES else None

        if overturned(n_before) is None and (verdict := overturned(len(values))) is not None:
            self.followed, self.overturned = self.followed + 1, self.overturned + verdict


class Standings:
    """
    A snapshot of the archive, with one array element for each entry.

    An entry's variance is its own plus one imaginary episode of the ``pooled`` variance, or of the worst catastrophe.
    So a policy that has been lucky needs more episodes once any other has shown how badly one can go.

    :param entries: The entries, at least one
    :param standard: What near-optimal means
    :param admitted: Tickets of the members so far
    """

    def __init__(
        self,
        entries: Sequence[Entry],
        standard: Standard,
        admitted: frozenset[int],
        lessons: Lessons,
        behaviours: Behaviours,
    ):
        self.entries = entries
        tickets = [entry.evidence.ticket for entry in entries]
        self.was_member, self.anchor = np.array([ticket in admitted for ticket in tickets]), np.equal(tickets, ANCHOR)
        columns = np.concatenate([entry.summary for entry in entries]).reshape(len(entries), -1).T.copy()
        self.count, self.mean, self.squares, self.worst, self.length, self._gross = columns[:6]
        self._tail, self._cost, self._n_inherited = columns[6:8], columns[8:10], columns[10]
        self.promise, self.favour = columns[11:]
        self.tested, self.steady, self.inherited = self.count > 0, self.squares == 0, self._n_inherited > 0
        self.divisor = np.maximum(self.count, 1)
        self.minimum = np.clip(np.ceil(MIN_STEPS / np.maximum(self.length, 1)), MIN_EPISODES, MIN_EPISODES_IF_SHORT)
        plain_error = self._measure_errors(lessons)
        self._set_level(standard, lessons)
        if not lessons.catastrophe:
            self._shorten_tests(lessons, plain_error)

        self._resolution = RESOLUTION * self.gap + 1e-100
        vagueness = np.clip(self.error / self._resolution - 1, 0, 1)
        self._least_enter = ENTER + MULTIPLICITY * np.log1p(lessons.near_misses / (1 + len(admitted)))
        self.enter = self._least_enter + VAGUE * vagueness
        self.margin = self.mean - self.level
        cleared = self.margin >= np.where(self.was_member, STAY, self.enter) * self.error
        flawless = (self.worst >= self.level) & (self.count >= self._flawless_count)
        self.passed = (self.count >= self.minimum) & (cleared | flawless)
        self.member = self.passed.copy()
        # A policy that sets the level meets it, unless its mean may be hiding a catastrophe or is lost in the noise.
        if (index := self.reference) is not None and self.leader is not None:
            stands_out = self.anchor[index] or self.mean[index] - standard.baseline >= np.sqrt(self.pooled)
            credible = not lessons.catastrophe and (stands_out or self.error[index] <= self.slack)
            self.member[index] |= credible or self.count[index] >= MANY_EPISODES
        self.members = np.flatnonzero(self.member)
        self.admitted = frozenset(tickets[index] for index in self.members.tolist())
        #: The member with the highest mean or, with no members, the leader.
        self.best = _argmax(self.mean, self.member) if len(self.members) else self.leader

        raw = np.concatenate([entry.evidence.behaviour for entry in entries]).reshape(len(entries), -1)
        self.scale, self.radius = behaviours.scale(raw), behaviours.radius
        self.positions = raw / self.scale
        self.blur = float((lessons.behaviour_variance / np.square(self.scale)).sum())

    def _measure_errors(self, lessons: Lessons) -> np.ndarray:
        """Set ``error``, and return what it would be without the imaginary episode."""
        own = self.squares.sum() / max((self.divisor - 1).sum(), 1)
        self.pooled = max(own, lessons.squares / max(lessons.degrees, 1))
        self._imagined = max(self.pooled, lessons.catastrophe**2)
        measured = self.count >= MIN_EPISODES
        typical = np.median(self.squares[measured] / (self.count[measured] - 1)) if measured.any() else 0
        shrunk = (self.squares + TYPICAL_WEIGHT * typical) / (self.divisor - 1 + TYPICAL_WEIGHT)
        # A policy that has never varied in many episodes is not of the typical kind.
        shrunk[self.steady & (self.count > TYPICAL_WEIGHT)] = 0
        # Many members, none of them struck, show together that a catastrophe is rare among the policies that pass.
        struck = (self.was_member & (self.worst < self.mean - lessons.catastrophe / 2)).any()
        share = 1 if struck else MANY_MEMBERS / max(self.was_member.sum(), MANY_MEMBERS)
        imagined = np.where(self.was_member, max(self.pooled, (share * lessons.catastrophe) ** 2), self._imagined)
        self.error = np.sqrt(np.maximum((self.squares + imagined) / self.divisor, shrunk) / self.divisor)
        return np.sqrt(np.maximum(self.squares / np.maximum(self.count - 1, 1), shrunk) / self.divisor)

    def _set_level(self, standard: Standard, lessons: Lessons) -> None:
        enough = self.count >= self.minimum
        #: The entry with the highest lower bound, or None until one, and any anchor, has enough episodes.
        self.leader = _argmax(self.mean - ENTER * self.error, enough) if enough[self.anchor].all() else None
        #: Without a target, the entry to which the level is relative.
        self.reference = None if standard.target is not None else _argmax(self.mean, self.anchor)
        if standard.target is None and self.reference is None:
            self.reference = self.leader
        self.best_mean, self.gap, self.rounding, level = -np.inf, 0.0, 0.0, -np.inf
        if self.leader is not None:
            self.best_mean = float(self.mean[self.leader])
            index = self.leader if self.reference is None else self.reference
            gap = max(self.mean[index] - standard.baseline, np.sqrt(self.pooled))
            self.gap = float(min(gap, GAP_LIMIT * self._gross[index]))
            # VecEnvs round rewards to float32.
            self.rounding = 2e-7 * float(self._gross[index])
            # The best of many noisy means is too high, and would turn members out until further tests corrected it.
            luck = (
                0
                if self.steady[index] or self.anchor[index]
                else min(self.error[index], standard.tolerance * self.gap / 4)
            )
            level = self.mean[index] - luck - standard.tolerance * self.gap
        self.slack = standard.tolerance * self.gap
        self.level = float(level if standard.target is None else standard.target) - self.rounding
        #: The lowest that the level may turn out to be, since the reference can be lucky.
        self.low_level = self.level
        if self.reference is not None and (lessons.catastrophe or not self.steady[self.reference]):
            self.low_level -= LEADER_LUCK * self.error[self.reference]
        # Enough episodes to have met a catastrophe that is frequent enough to cost a twentieth of the gap.
        exposure = 60 * lessons.catastrophe / self.gap if self.gap else 0
        self._flawless_count = np.maximum(FLAWLESS * self.minimum, min(exposure, MANY_EPISODES))

    def _shorten_tests(self, lessons: Lessons, plain_error: np.ndarray) -> None:
        """Ask less of entries that have never fallen short, if the follow-ups show that such a start holds."""
        # One imaginary overturn keeps a few lucky follow-ups from being enough.
        may_enter = lessons.overturned + 1 < OVERTURNED_ENTER * lessons.followed
        may_stay = lessons.overturned < OVERTURNED_STAY * lessons.followed
        for_steps = np.ceil(MIN_STEPS / np.maximum(self.length, 1))
        short = (self.worst >= self.level) & (for_steps < MIN_EPISODES) & np.where(self.was_member, may_stay, may_enter)
        self.minimum = np.where(short, np.maximum(for_steps, SHORT_TEST), self.minimum)
        self.error = np.where(short, plain_error, self.error)

    def evidence(self, indices: np.ndarray) -> list[Evidence]:
        """The evidence of these entries."""
        return [self.entries[index].evidence for index in indices.tolist()]

    def look_sizes(self, first_look: int = 2) -> np.ndarray:
        """The episodes to run next for each entry. At most doubling keeps both the looks and the overshoot few."""
        first_look = min(first_look, SHORT_TEST) if len(self.members) else first_look
        sizes = np.clip(np.ceil(self.needed(self.margin)), 2, np.maximum(first_look, self.count))
        sizes = np.where(self.count > 3 * self.minimum, np.minimum(sizes, self.count // 2), sizes)
        if not len(self.members) and self.level > -np.inf:
            # Looks follow one another, so a flawless start goes straight to the minimum while the set is empty.
            sizes = np.maximum(sizes, (self.minimum - self.count) * (self.worst >= self.level))
        sizes = np.minimum(sizes, 2 + MAX_LOOK_STEPS // np.maximum(self.length, 1))
        # On a new env, one episode confirms an entry, unless it comes as a surprise.
        return np.where(self.inherited, np.where(self.count > self._n_inherited, 5, 1), sizes).astype(int)

    def needed(self, margin: np.ndarray) -> np.ndarray:
        """About how many more episodes each entry needs to pass, if this is its true margin."""
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            vague, sharp = self.enter / margin, np.maximum(self._least_enter / margin, 1 / self._resolution)
            ratio = np.where(margin > 0, np.minimum(vague, sharp) * self.error, np.inf)
            # The error of an entry that never varies is all borrowed, and falls faster.
            needed = self.divisor * np.where(self.steady, ratio, np.square(ratio))
        needed = np.where(self.worst >= self.level, np.minimum(needed, self._flawless_count), needed)
        return np.maximum(needed, self.minimum) - self.count

    @cached_property
    def _distances(self) -> Callable[[np.ndarray], np.ndarray]:
        return distances_to(self.positions)

    def separation(self, positions: np.ndarray) -> np.ndarray:
        """Squared distances from these scaled behaviours to every entry. Above 1 is different."""
        return self._distances(positions) / self.radius**2

    def distinctness(self, evidence: Evidence) -> float:
        """How far a member is from the nearest other, in units of ``CROWD``, from a third to 2."""
        distances = self._distances(evidence.behaviour[None] / self.scale)[0, self.members]
        return float(np.clip(np.sqrt(np.partition(distances, 1)[1]) / CROWD, 1 / 3, 2)) if len(distances) > 1 else 1.0

    def crowding(self, positions: np.ndarray) -> np.ndarray:
        """How many entries are near each scaled behaviour."""
        return crowding(self._distances(positions))

    def safety(self, errors: float) -> np.ndarray:
        """Each entry's CVaR or, where a cost has been seen, minus its cost, moved by this many standard errors."""
        if self._cost.any():
            pooled = self._cost[1].sum() / self.divisor.sum()
            return errors * np.sqrt(self._cost[1] + pooled) / self.divisor - self._cost[0]
        return self.tail(errors)

    def tail(self, errors: float) -> np.ndarray:
        """Each entry's CVaR, moved by this many standard errors."""
        return self._tail[0] + errors * np.sqrt(self._tail[1] + self._imagined / CVaR().alpha ** 2) / self.divisor


def _mean_and_squares(values: np.ndarray) -> tuple[float, float]:
    deviations = values - values[0]
    shift = deviations.sum() / len(values)
    deviations -= shift
    return values[0] + shift, deviations @ deviations


def _argmax(values: np.ndarray, among: np.ndarray) -> int | None:
    return int(np.argmax(np.where(among, values, -np.inf))) if among.any() else None
