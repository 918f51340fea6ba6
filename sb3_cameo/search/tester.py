"""Which of the archive's policies to run next, and for how long."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from sb3_cameo.archive.estimates import MIN_EPISODES
from sb3_cameo.archive.selection import order_members
from sb3_cameo.archive.verdicts import MAX_EPISODES, MIN_PILOT, QUEUE, Verdicts
from sb3_cameo.archive.verifier import TEN, bar

#: A candidate's index, and a number of episodes.
Look = tuple[int, int]
# A member's evidence is topped up unless that costs this many times the usual price.
MAX_MARKUP = 10
# Once the search has stopped climbing, the share of turns in which a possible leader's pilot goes first.
CONTENDERS_SHARE = 0.1
# A test that costs this share of the steps so far is never too dear.
SMALL_SHARE = 1 / 16
# A look is judged only when all its episodes have ended.
MAX_LOOK_STEPS = 4000


class Plan:
    """
    The looks that one state of the archive calls for, each kind in order of urgency.

    :param n_policies: The number of members to work towards first
    :param width: The number of episodes that run at once. Many leave time for few looks, so each is larger.
    :param steps: The env steps so far
    """

    def __init__(self, now: Verdicts, n_policies: int, width: int, steps: int = 0):
        self.now, self.n_policies, self.width, self.steps = now, n_policies, width, steps

    @cached_property
    def _affordable(self) -> np.ndarray:
        """The queue for tests. The first policies leave out those that cost far more than others that are waiting."""
        now, (ready, piloted) = self.now, self.now.queues
        if len(now.members) >= self.n_policies or len(piloted) < self.n_policies:
            return ready
        left = now.price[ready] * np.clip(1 - now.evidence[ready] / bar(now.losses, TEN), 0, 1)
        return ready[left <= max(2 * np.median(now.price[piloted]), SMALL_SHARE * self.steps / bar(now.losses, TEN))]

    @cached_property
    def next_members(self) -> tuple[np.ndarray, float, float]:
        """The nominees to bring in together, the evidence that each needs, and the steps that each will cost."""
        now, n = self.now, len(self.now.members)
        room = 1 if not n else self.n_policies - n if n < self.n_policies else QUEUE
        if not len(rows := self._affordable[:room]) or not now.open:
            return rows[:0], np.inf, np.inf
        sizes = np.arange(1, len(rows) + 1)
        aims = bar(now.losses, n + sizes if n >= TEN else np.minimum(n + sizes, TEN))
        costs = np.tril(np.maximum(aims[:, None] - now.evidence[rows], 0) * now.price[rows]).sum(1) / sizes
        best = len(costs) - 1 - int(costs[::-1].argmin())
        return rows[: best + 1], float(aims[best]), float(costs[best])

    @property
    def usual_cost(self) -> float:
        """The steps that one of the first ten would cost, if it were like the cheapest that has had a pilot."""
        now = self.now
        return float(now.price[now.estimates.count >= MIN_EPISODES].min(initial=np.inf) * bar(now.losses, TEN))

    def tests(self, patient: bool = True) -> Iterator[Look]:
        """
        Looks that add to a nominee's evidence.

        :param patient: Whether to count on the candidates in their pilots, since many together need less each
        """
        now, (rows, aim, _) = self.now, self.next_members
        n, n_piloted = len(now.members), len(now.queues[1])
        if n >= self.n_policies:
            yield from self._top_ups()
        elif patient and n and n_piloted:
            rows = self._affordable[: self.n_policies - n]
            aim = float(bar(now.losses, min(n + len(rows) + n_piloted, self.n_policies, max(TEN, n + 1))))
        for row in rows.tolist():
            # One that has its evidence may still have to show that it differs.
            if now.evidence[row] < aim:
                yield self._look(row, aim)
            elif not now.distinct[row]:
                yield from self._looks_to_differ(row)
        if n < self.n_policies and not (patient and n_piloted):
            yield from self._top_ups()

    def _looks_to_differ(self, row: int) -> Iterator[Look]:
        """A distance is as noisy as both its ends, so run any twin that has had far fewer episodes too."""
        now, noise = self.now, self.now.positions.noise
        twins = now.positions.twins(row, np.flatnonzero(now.distinct))
        for each in [*twins[noise[twins] > 1.5 * noise[row]].tolist(), row]:
            yield self._look(each, 0, now.estimates.count[each] / 4)

    def _top_ups(self) -> Iterator[Look]:
        """Give each member the evidence for its place, with room for another nominee to fail."""
        now, members = self.now, self.now.members
        if not len(members):
            return
        places = np.full(len(now.price), len(members))
        places[order_members(now, "diverse", TEN, guarded=False)] = min(TEN, len(members))
        places[self.picks] = 1
        aims = bar(now.losses if now.verifier.deterministic else 1 + 1.25 * now.losses, places)
        lacking = now.member & (now.evidence < aims) & (now.price <= MAX_MARKUP * np.median(now.price[members]))
        for row in np.flatnonzero(lacking)[np.argsort(-places[lacking], kind="stable")].tolist():
            yield self._look(row, aims[row])

    @cached_property
    def picks(self) -> np.ndarray:
        """The members that would come first in each order, if they had the evidence."""
        return np.unique([order_members(self.now, name, 1, guarded=False) for name in ("diverse", "best", "safest")])

    def _look(self, row: int, aim: float, least: float = 1) -> Look:
        now = self.now
        length, count = now.estimates.length[row], now.estimates.count[row]
        needed = max((aim - now.evidence[row]) * now.price[row] / length, least, 1)
        # Small looks waste little on a nominee that is about to fail.
        most = max(min(count / 2, MAX_LOOK_STEPS / length), MIN_EPISODES, self.width / 2)
        return row, int(np.ceil(min(needed, most)))

    @cached_property
    def overdue(self) -> bool:
        """Whether the best candidate so far has too few episodes to lead, which holds up all else."""
        estimates, best = self.now.estimates, self.now.best
        if estimates.count[best] >= MIN_EPISODES:
            return False
        return bool(self.now.margin[best] >= 0 or np.isinf(self.now.level))

    def pilots(self, rng: np.random.Generator, climbing: bool, targeted: bool = False) -> Iterator[Look]:
        """
        Looks that show whether a candidate is worth a test, or is better than its source's leader.

        With a target that is met, a better leader changes nothing, so it waits for the first policies.
        """
        now, count = self.now, self.now.estimates.count
        missing = self.n_policies - len(now.members)
        waiting = now.queues[1][: QUEUE * (len(self._affordable) < (missing if missing > 0 else QUEUE))]
        # One at a time, or most would be overtaken half done.
        waiting = waiting[np.argsort(-count[waiting].clip(max=2 * MIN_EPISODES), kind="stable")]
        reference = [] if (anchor := now.estimates.anchor) is None or count[anchor] >= MIN_EPISODES else [anchor]
        contending = climbing or (not (targeted and missing > 0) and rng.random() < CONTENDERS_SHARE)
        contenders = rng.permutation(now.contenders)[: len(count) * contending]
        for row in [*reference, *[now.best] * self.overdue, *contenders, *waiting]:
            yield int(row), int(np.clip(count[row], MIN_PILOT, 16))

    def urgent(self, doubted: set[int]) -> Iterator[Look]:
        """
        Looks that cannot wait: to follow up a surprise, to check a member again, or to judge a former member.

        :param doubted: The uids of members that have had no episode since the env may have changed
        """
        now, estimates = self.now, self.now.estimates
        settled = estimates.nominated & (estimates.count >= 4 * estimates.streak) | now.verifier.deterministic
        for row in np.flatnonzero((estimates.streak > 1) | (estimates.streak > 0) & settled).tolist():
            yield row, int(min(estimates.streak[row], MIN_EPISODES + MAX_LOOK_STEPS / estimates.length[row]))
        due = estimates.ex_member & (estimates.count < 2) | np.isin(estimates.uids, list(doubted))
        for row in np.flatnonzero(due)[np.argsort(-estimates.count[due], kind="stable")].tolist():
            yield row, 1

    def audits(self, rng: np.random.Generator, n_episodes: int) -> Iterator[Look]:
        """Half the time, tests that are put off. Else more of the first policies, any member, or a source's leader."""
        now = self.now
        if rng.random() < 0.5:
            yield from self.tests(patient=False)
        groups = [np.array([row for row in now.estimates.leaders.values() if row is not None], int)]
        if len(now.members):
            groups = [self.picks, np.flatnonzero(now.member & now.sure_of(TEN)), now.members, groups[0]]
        for _ in range(max(self.width, MIN_EPISODES) if len(groups[0]) else 0):
            group = groups[rng.integers(len(groups))]
            if len(group) and now.estimates.count[row := int(rng.choice(group))] < MAX_EPISODES:
                yield row, max(2, n_episodes // MIN_EPISODES)
