"""Holds the candidates and the members with their episodes. It spends no steps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from sb3_cameo.archive import drift
from sb3_cameo.archive.behaviour import Behaviours
from sb3_cameo.archive.candidate import Candidate
from sb3_cameo.archive.distance import STILL_BEYOND_NOISE, Positions
from sb3_cameo.archive.estimates import CLEAR, MIN_EPISODES, Estimates, RandomPlay
from sb3_cameo.archive.limits import Limits
from sb3_cameo.archive.starts import StartEffect
from sb3_cameo.archive.verdicts import MIN_PILOT, Verdicts
from sb3_cameo.archive.verifier import Verifier
from sb3_cameo.utility import MeanReturn

# Without a target, the level follows the best policy in steps of this share of the tolerance.
LEVEL_STEP = 0.05
# The covariance of behaviours is averaged over about this many episodes.
COVARIANCE_MEMORY = 200
# Candidates that are remembered after they have gone.
HISTORY = 256


@dataclass
class Experience:
    """
    What the run has shown of the env, beyond the candidates that remain.

    :param floor: The worst return of any episode, less its weighted cost; likewise ``ceiling``
    :param ranges: The lowest and the highest raw return, and the same of the cost and of each measure
    :param lost: What the nominees that are gone have lost
    :param n_repeats: Episodes that repeated their policy's first return exactly
    :param varied: Whether any did not
    :param variance: That of one policy's returns
    :param covariance: That of one good policy's behaviours
    :param n_compared: The episodes behind it
    :param history: As in ``Estimates``
    """

    floor: float = math.inf
    ceiling: float = -math.inf
    ranges: np.ndarray = field(default_factory=lambda: np.array([[np.inf, -np.inf]] * 2))
    lost: float = 0.0
    n_repeats: int = 0
    varied: bool = False
    variance: float = 0.0
    covariance: np.ndarray = field(default_factory=lambda: np.zeros((1, 1)))
    n_compared: int = 0
    history: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))


class Archive:
    """
    Call ``settle`` after any change. Readers use ``verdicts``, which is replaced in one step.

    :param target: The user's ``target_return``; likewise ``tolerance`` and ``utility``
    :param behaviours: The behaviour descriptor
    :param capacity: Most members
    :param limits: The user's limits on costs
    """

    def __init__(
        self,
        target: float | None,
        tolerance: float,
        utility: MeanReturn,
        behaviours: Behaviours,
        capacity: int,
        limits: Limits | None = None,
    ):
        self.target, self.tolerance, self.utility = target, tolerance, utility
        self.behaviours, self.capacity, self._limits = behaviours, capacity, limits or Limits()
        #: The columns of an outcome that have a limit.
        self.limited = self._limits.columns
        self.start_effect = StartEffect(behaviours.features)
        self.candidates: dict[int, Candidate] = {}
        #: The uids of the winning nominees that have been shown to differ from each other.
        self.distinct: frozenset[int] = frozenset()
        self.experience, self.random = Experience(), RandomPlay()
        self.verdicts: Verdicts | None = None
        #: The level where there is no target, and the distance from the best policy down to random ones.
        self.level, self.gap = math.inf, 0.0
        self._unplaced: set[int] = set()

    @property
    def limits(self) -> Limits:
        """The limits, with what the run has seen."""
        limits = self._limits.after(self.experience.ranges, not self.experience.varied)
        # Keeping an equal object keeps what it has worked out.
        self._limits = self._limits if limits == self._limits else limits
        return self._limits

    def witness(self, returns: np.ndarray, costs: np.ndarray, *measures: np.ndarray) -> None:
        """Note the returns and costs of any episodes, since the test allows for a loss as large as the worst."""
        seen, net = self.experience, returns - self.utility.cost_weight * costs
        seen.floor, seen.ceiling = min(seen.floor, float(net.min())), max(seen.ceiling, float(net.max()))
        values = np.array([returns, costs, *measures])
        old = np.vstack([seen.ranges, np.tile([np.inf, -np.inf], (len(values) - len(seen.ranges), 1))])
        low, high = np.fmin.reduce(values, 1), np.fmax.reduce(values, 1)
        seen.ranges = np.column_stack([np.fmin(old[:, 0], low), np.fmax(old[:, 1], high)])

    def offer(self, candidates: Sequence[Candidate]) -> None:
        """The one way in. Those that are neither near the level nor the best of their source are turned away."""
        now = self.verdicts
        for candidate in candidates:
            if (known := self.candidates.get(candidate.uid)) is not None and len(known.returns):
                continue
            leader = None if now is None else now.estimates.leaders.get(candidate.source)
            if now is None or leader is None or candidate.fitness >= min(now.level, now.estimates.mean[leader]):
                self.candidates[candidate.uid] = candidate
            else:
                self.candidates.pop(candidate.uid, None)

    def nominate(self, uid: int) -> None:
        """Begin a candidate's test, unless it has begun."""
        if (candidate := self.candidates[uid]).n_pilot is None and self.verdicts is not None:
            self.candidates[uid] = replace(candidate, n_pilot=len(candidate.returns), level=self.verdicts.level)

    def add_episodes(
        self, uid: int, outcomes: np.ndarray, behaviours: np.ndarray, starts: np.ndarray | None = None
    ) -> bool:
        """Add fresh episodes to a candidate, if it is still here. Returns whether they show that the env changed."""
        if (old := self.candidates.get(uid)) is None:
            return False
        if starts is not None and self.behaviours.descriptor is None:
            known = len(old.returns) >= 2 * MIN_EPISODES
            behaviours = self.start_effect.remove(starts, behaviours, old.evidence.behaviour if known else None)
        self.candidates[uid] = new = old.extended(outcomes, behaviours)
        self._unplaced.add(uid)
        seen, returns = self.experience, new.returns
        seen.varied |= any(np.ptp(values) > 1e-9 * np.abs(values).max() for values in new.tested)
        seen.n_repeats += 0 if seen.varied else min(len(outcomes), len(returns) - 1)
        # Only a good policy shows how much the behaviour of a good policy varies.
        if (n := len(returns)) > 1 and (not seen.n_compared or self.verdicts is None or self._is_good(new)):
            deviations = (behaviours - new.evidence.behaviour).astype(np.float64)
            deviations[np.abs(deviations) <= 1e-6 * np.abs(behaviours)] = 0
            seen.n_compared += len(outcomes)
            rate = len(outcomes) / min(seen.n_compared, COVARIANCE_MEMORY + len(outcomes))
            covariance = deviations.T @ deviations * n / (n - 1) / len(outcomes) if deviations.any() else 0
            seen.covariance = (1 - rate) * seen.covariance + rate * covariance
        return any(map(drift.has_changed, new.tested))

    def _is_good(self, candidate: Candidate) -> bool:
        return self.verdicts is not None and candidate.summary[1] >= self.verdicts.level

    def forget_episodes(self) -> None:
        """No episode so far holds any more, so every candidate starts again. The floor stays, to be safe."""
        members = set() if self.verdicts is None else set(self.verdicts.estimates.uids[self.verdicts.members])
        self.candidates = {uid: each.reset(uid in members) for uid, each in self.candidates.items()}
        self.experience = Experience(self.experience.floor, ranges=self.experience.ranges)
        self.distinct, self.level = frozenset(), math.inf
        self.settle()

    def settle(self, prune: bool = False) -> None:
        """
        Judge every candidate on the evidence so far.

        :param prune: Whether to drop those that are no longer of use
        """
        if not self.candidates:
            return
        now = self._stand()
        if self._place(now):
            now = self._stand()
        if prune and len(dropped := np.flatnonzero(~self._useful(now))):
            self.experience.lost += float(now.lost[dropped].sum())
            for index in dropped.tolist():
                del self.candidates[now.candidates[index].uid]
            gone = now.estimates.history[dropped[now.estimates.count[dropped] >= MIN_EPISODES]]
            self.experience.history = np.vstack([gone, self.experience.history])[:HISTORY]
            now = self._stand()
        for index in now.members[now.estimates.ex_member[now.members]].tolist():
            member = now.candidates[index]
            self.candidates[member.uid] = replace(member, ex_member=False, inherited=None)
        self.verdicts = now

    def verifier(self, estimates: Estimates) -> Verifier:
        """The test as it now stands."""
        seen, level = self.experience, self.level if self.target is None else self.target
        # VecEnvs round rewards to float32. A power of two seldom changes, so verdicts can be kept.
        rounding = 0.0 if estimates.leader is None else 2e-7 * float(estimates.gross[estimates.leader])
        level -= 2.0 ** math.ceil(math.log2(rounding)) if rounding else 0
        return Verifier(level, seen.floor, seen.ceiling, not seen.varied, self.utility)

    def _stand(self) -> Verdicts:
        seen = self.experience
        estimates = Estimates(list(self.candidates.values()), seen.variance, seen.history, self.limits)
        seen.variance, self.gap = estimates.pooled, estimates.gap(self.random)
        level = estimates.level(self.tolerance, self.random)
        if not abs(level - self.level) <= LEVEL_STEP * self.tolerance * self.gap * seen.varied:
            self.level = level
        positions = Positions(estimates, self.behaviours, seen.covariance, self.gap)
        open_ = (self.target is not None or estimates.beats(self.random)) and estimates.any_feasible
        return Verdicts(estimates, positions, self.verifier(estimates), self.distinct, seen.lost, open_)

    def _place(self, now: Verdicts) -> bool:
        """Decide which winning nominees with new episodes are distinct, and return whether that changed anything."""
        estimates, distinct = now.estimates, now.distinct.copy()
        unplaced = np.isin(estimates.uids, list(self._unplaced)) & now.winning
        for index in np.flatnonzero(unplaced).tolist():
            was, distinct[index] = distinct[index], False
            twins = now.positions.twins(index, np.flatnonzero(distinct))
            if was:
                # Where two that have their places turn out to be one, the better claim stays.
                twins = now.positions.twins(index, twins, STILL_BEYOND_NOISE)
                if (now.evidence[twins] < now.evidence[index]).all() and estimates.anchor not in twins:
                    distinct[twins], twins = False, twins[:0]
            elif self._replaces(now, index, twins):
                distinct[twins], twins = False, twins[:0]
            distinct[index] = not len(twins) or index == estimates.anchor
        if (excess := distinct.sum() - self.capacity) > 0:
            # A member gives way only to one that will pass in its place.
            rows, proven = np.flatnonzero(distinct), now.member | now.sure_of(1)
            distinct[rows[np.lexsort((-rows, estimates.mean[rows], proven[rows]))[:excess]]] = False
        self.distinct = frozenset(estimates.uids[distinct].tolist())
        # One that the level has overtaken is placed again if that comes down.
        self._unplaced = set(estimates.uids[estimates.nominated & ~now.winning].tolist())
        return bool((distinct != now.distinct).any())

    @staticmethod
    def _replaces(now: Verdicts, index: int, twins: np.ndarray) -> bool:
        """Whether a nominee takes the place of its twins: it is as sure as they need to be, and clearly better."""
        estimates = now.estimates
        if estimates.anchor in twins or (
            now.evidence[index] < now.evidence[twins].max(initial=0) and (not now.sure_of(1)[index])
        ):
            return False
        better = estimates.mean[index] - CLEAR * estimates.error[index] > estimates.mean[twins]
        return bool(index == estimates.anchor or (better | ~now.member[twins]).all())

    @staticmethod
    def _useful(now: Verdicts) -> np.ndarray:
        estimates = now.estimates
        hopeful = estimates.mean + estimates.error >= now.level
        useful = now.distinct | (estimates.streak > 0) & estimates.nominated
        # A former member waits for its verdict, however long the queue.
        waiting = np.flatnonzero(estimates.ex_member & hopeful & ~now.sure_of(1))
        useful[waiting[~now.like_a_member(waiting)]] = True
        useful |= estimates.ex_member & (estimates.count < MIN_PILOT)
        if (reference := estimates.reference) is not None:
            # A level that rests on fewer episodes than a nominee has may well come down again.
            overtaken = estimates.mean >= [candidate.level for candidate in now.candidates]
            useful |= overtaken & (now.margin < 0) & (estimates.count > estimates.count[reference])
            useful[reference] = True
        useful[[index for index in (estimates.anchor, *estimates.leaders.values()) if index is not None]] = True
        useful[np.concatenate([*now.queues, now.contenders])] = True
        return useful
