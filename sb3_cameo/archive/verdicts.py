"""The archive as last judged: who is a member, and who waits."""

from functools import cached_property
from itertools import islice

import numpy as np

from sb3_cameo.archive.distance import BEYOND_NOISE, Positions
from sb3_cameo.archive.estimates import CLEAR, MIN_EPISODES, Estimates
from sb3_cameo.archive.farthest import greedy_picks
from sb3_cameo.archive.verifier import TEN, Verifier, bar, passing
from sb3_cameo.policies.actor import Actor

# A pilot is this share of the test that would follow it, within these bounds. Where episodes are short, the upper
# one is as many as ``PILOT_STEPS`` allow, up to the last number.
PILOT_SHARE, MIN_PILOT, MAX_PILOT, MAX_SHORT_PILOT = 0.15, 2, 32, 128
# A pilot goes on until noise adds this much to a squared distance, for at most this many steps.
PILOT_BLUR, PILOT_STEPS = 0.05, 1000
# A nominee has until it has twice the evidence that it needs, or this many steps, to show that it differs.
STEPS_TO_DIFFER = 8000
# Most candidates in each queue, and most of one source that are there only because they may beat its leader.
QUEUE, CONTENDERS = 24, 2
# Losses that others like it have had raise a candidate's price by at most this factor.
MAX_DISTRUST = 16
# A former member is tested before any newcomer that is not this many times as worthwhile.
EX_MEMBERS_FIRST = 16
# A test is given up after this many episodes.
MAX_EPISODES = 2**15


class Verdicts:
    """
    A snapshot, with one array element for each candidate.

    :param distinct: The uids of the nominees that are winning, and have been shown to differ from each other
    :param lost: What the nominees that are gone have lost
    :param open_: Whether there may be members at all
    """

    def __init__(
        self,
        estimates: Estimates,
        positions: Positions,
        verifier: Verifier,
        distinct: frozenset[int],
        lost: float,
        open_: bool,
    ):
        self.estimates, self.positions, self.verifier, self.open = estimates, positions, verifier, open_
        self.candidates, self.level = estimates.candidates, verifier.level
        verdicts = np.array([candidate.verdict(verifier, estimates.limits) for candidate in self.candidates])
        self.evidence, self.lost, self._spans = verdicts.T
        self.losses = lost + float(self.lost.sum())
        self.margin = estimates.mean - self.level
        self.winning = (self.evidence > 0) & (self.margin >= 0)
        self.distinct = self.winning & np.array([uid in distinct for uid in estimates.uids.tolist()])
        self.member = self.distinct & passing(np.where(self.distinct & open_, self.evidence, 0), self.losses)
        self.members = np.flatnonzero(self.member)

    @cached_property
    def policies(self) -> list[tuple[Actor, np.ndarray]]:
        """Each candidate's layout and weights."""
        return [(each.actor, each.evidence.weights) for each in self.candidates]

    @cached_property
    def good(self) -> np.ndarray:
        """The candidates whose fresh episodes are at the level, verified or not."""
        return np.flatnonzero((self.margin >= 0) & (self.estimates.count > 0))

    @cached_property
    def best(self) -> int:
        """The member with the highest mean that has the evidence to come first, or else the best candidate so far."""
        estimates, sure = self.estimates, self.members[self.sure_of(1)[self.members]]
        if len(sure):
            return int(sure[np.lexsort((-self.evidence[sure], -estimates.mean[sure]))[0]])
        if estimates.leader is None and estimates.anchor is not None:
            return estimates.anchor
        if estimates.limits and estimates.leader is not None:
            return estimates.leader
        # The episodes that found a policy flatter it.
        doubt = CLEAR * estimates.error * np.where(estimates.count > 0, 1, 1.5)
        return int(np.lexsort((-estimates.count, doubt - estimates.mean))[0])

    def sure_of(self, n: int) -> np.ndarray:
        """Which candidates have the evidence to be among the first ``n``."""
        return self.evidence >= bar(self.losses, n)

    @cached_property
    def price(self) -> np.ndarray:
        """About how many env steps a unit of evidence costs for each. Only a pilot has the benefit of the doubt."""
        estimates = self.estimates
        # Nobody is taken to be better than the leader on a few episodes.
        most = np.where(estimates.count < MIN_EPISODES, max(estimates.best_mean, self.level), np.inf)
        hoped = np.minimum(estimates.mean + np.where(estimates.nominated, -0.5, 0.5) * estimates.error, most)
        if np.isinf(self.level):
            return np.full(len(hoped), np.inf)
        # A loss that is half the usual one means that half of those like it are sound.
        usual = np.quantile(estimates.hidden_losses, 0.8)
        growth = self.verifier.growth(hoped - self.level, estimates.variance, self._spans, estimates.worst)
        if limits := estimates.limits:
            costs = estimates.costs + np.where(estimates.nominated, 0.5, -0.5)[:, None] * estimates.cost_errors
            rates = limits.growth(costs, estimates.cost_variances, estimates.highest_costs)
            growth = np.where(estimates.count > 0, np.minimum(growth, rates), growth)
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            prices = np.where(estimates.count < MAX_EPISODES, estimates.length / np.maximum(growth, 0.0), np.inf)
            return prices / np.fmax(
                1 - estimates.hidden_losses / np.maximum(hoped - self.level, usual), 1 / MAX_DISTRUST
            )

    @cached_property
    def pilot(self) -> np.ndarray:
        """The episodes that each should have before its test."""
        if self.verifier.deterministic:
            return np.full(len(self.price), MIN_PILOT)
        episodes = bar(self.losses, TEN) * self.price / self.estimates.length
        most = np.clip(PILOT_STEPS / self.estimates.length, MAX_PILOT, MAX_SHORT_PILOT)
        # Each nominee that fails raises the bar for all.
        longer = np.clip(self.losses / 2, 1, 2)
        # Where episodes are short and their behaviour is noisy, it also takes a first look at how far off they lie.
        blur = np.minimum(
            self.positions.noise * self.estimates.divisor / PILOT_BLUR, PILOT_STEPS / self.estimates.length
        )
        return np.maximum(
            np.clip(np.ceil(PILOT_SHARE * episodes), MIN_PILOT, most) * longer, blur * bool(len(self.members))
        )

    @cached_property
    def _ready(self) -> np.ndarray:
        return self.estimates.nominated | (self.estimates.count >= self.pilot)

    @cached_property
    def contenders(self) -> np.ndarray:
        """The leader of each source's best rivals, the most promising first."""
        estimates, rows = self.estimates, list[int]()
        for source, leader in estimates.leaders.items():
            to_beat = -np.inf if leader is None else estimates.mean[leader] + 1e-6 * estimates.gross[leader]
            hope = estimates.mean - (CLEAR - 1) * estimates.error * (estimates.count >= MIN_EPISODES)
            rivals = np.flatnonzero((estimates.sources == source) & (hope > to_beat) & ~estimates.nominated)
            # One that has had episodes keeps its place. The newest has one too, or lucky ones would take them all.
            rivals = rivals[np.lexsort((-hope[rivals], estimates.count[rivals] == 0))]
            rows += {*rivals[:CONTENDERS].tolist(), *rivals[estimates.uids[rivals].argsort()[-1:]].tolist()}
        return np.array(sorted(rows, key=lambda row: -estimates.mean[row]), int)

    @cached_property
    def queues(self) -> tuple[np.ndarray, np.ndarray]:
        """The candidates that are worth testing, and those that are worth a pilot: the most worthwhile first."""
        ready, hopeful = self._ready, np.isfinite(self.price) & ~self.member
        tests = self._by_worth(np.flatnonzero(hopeful & ready), self.members, piloted=True)
        known = np.union1d(np.flatnonzero(self.distinct), tests)
        return tests, self._by_worth(np.flatnonzero(hopeful & ~ready), known, piloted=False)

    def like_a_member(self, rows: np.ndarray) -> np.ndarray:
        """Which of these candidates are too like some member for either queue to take them."""
        positions, ready = self.positions, self._ready[rows, None]
        gaps = positions.squared(rows, self.members) - positions.radius**2
        return (np.where(ready, gaps, positions.guess(rows, self.members)) <= 0).any(1)

    def _by_worth(self, rows: np.ndarray, known: np.ndarray, piloted: bool) -> np.ndarray:
        """Each in turn is the furthest from the known ones and those before it, for the cost of its test."""
        estimates, positions, aim = self.estimates, self.positions, bar(self.losses, TEN)
        costs = self.price * np.maximum((aim if len(self.members) else bar(self.losses, 1)) - self.evidence, aim / 8)
        rows = rows[np.argsort(costs[rows], kind="stable")[: 8 * QUEUE]]
        others = np.concatenate([known, rows])
        if piloted:
            late = (self.evidence >= 2 * aim) & (estimates.count * estimates.length >= STEPS_TO_DIFFER)
            gaps = positions.surplus(rows, others, BEYOND_NOISE * late[rows, None])
        else:
            gaps = positions.guess(rows, others)
        among, gaps = gaps[:, len(known) :], gaps[:, : len(known)].min(1, initial=np.inf)
        # The leader is tested however like another it is, and so is one that has been shown to differ.
        wanted = (rows == estimates.leader) & ~self.sure_of(1)[rows] | (rows == estimates.anchor) | self.distinct[rows]
        costs[estimates.ex_member] /= EX_MEMBERS_FIRST
        least, costs = np.where(wanted, positions.radius**2, 0), costs[rows]
        picks = greedy_picks(gaps, among.T.__getitem__, lambda gaps: np.clip(gaps, least, 1e6) / costs)
        return rows[list(islice(picks, QUEUE))]
