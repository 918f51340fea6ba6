"""Shares the env steps between the emitters and the tests. It keeps the only account of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from sb3_cameo.emitters import Emitter
from sb3_cameo.rollouts import Ending
from sb3_cameo.search.status import Status
from sb3_cameo.search.summaries import Summary
from sb3_cameo.search.tester import Plan

TESTS, PILOTS, AUDITS, BASELINE, PROBES = "tests", "pilots", "audits", "baseline", "probes"
# Shares are divided by their sum, so none is zero.
NEGLIGIBLE = 1e-9


@dataclass(frozen=True)
class Shares:
    """
    Steps for each purpose, for one step of search. What cannot be used goes to the others.

    :param tests_while_climbing: Few, since margin makes tests cheap
    :param tests_when_due: Once the first policies are cheap, or the best return has stopped rising
    :param tests_put_off: Then, if more search would still save more steps of testing than it takes
    :param tests_after: Once there are ``n_policies``
    :param pilots: For each step of tests, or of search while the best candidate has too few episodes to lead
    :param least_pilots: Otherwise, at least this for one of search
    :param audits: For one step of any other kind. They notice a change in the env, and sharpen the records.
    :param probes: Likewise: draws of the generator, before and after there are ``n_policies``
    :param baseline: Random policies, while it is unclear whether the leader beats them
    :param idle: An emitter that is not paying keeps this much of its weight, in case that changes
    :param exploring: The same once the task is solved, when any of them may yet come upon another way
    """

    tests_while_climbing: float = 0.1
    tests_when_due: float = 9.0
    tests_put_off: float = 0.25
    tests_after: float = 1.0
    pilots: float = 0.25
    least_pilots: float = 0.06
    audits: float = 0.04
    probes: tuple[float, float] = (0.01, 0.15)
    baseline: float = 0.1
    idle: float = 0.07
    exploring: float = 0.25


@dataclass
class Account:
    """
    :param credit: Steps that it is owed
    :param spent: Steps that it has had
    :param length: The mean length of its recent episodes
    :param usual: Their mean return
    :param scores: Rows of the steps spent, the worth of its best candidate by then, and ``usual``
    :param found: The squared distance from the others at which its recent nominees lay, summed
    :param recent: The steps behind them
    """

    credit: float = 0.0
    spent: float = 0.0
    length: float = 0.0
    usual: float = 0.0
    scores: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))
    found: float = 0.0
    recent: float = 0.0

    def rise(self) -> float:
        """What it gained with the last half of its steps."""
        earlier = self.scores[self.scores[:, 0] <= self.spent / 2, 1:]
        # Its best candidate is measured seldom, so a rise in all its episodes counts too.
        return float(max(*(self.scores[-1, 1:] - earlier[-3:].max(0)), 0)) if len(earlier) else np.inf

    def projection(self, foresight: float) -> float:
        """Its best worth, plus a multiple of that rise."""
        return np.inf if (rise := self.rise()) == np.inf else float(self.scores[-1, 1] + foresight * rise)


class Scheduler:
    """
    Deficit round robin over accounts.

    While the task is unsolved it is a rising bandit: an emitter pays if it is on course to reach the level, or to catch
    up with the best. After that it pays by how far its nominees lie from the others, for its steps.

    :param emitters: By name
    """

    shares = Shares()

    def __init__(self, emitters: Mapping[str, Emitter]):
        self.emitters = emitters
        self.accounts = {name: Account() for name in (*emitters, TESTS, PILOTS, AUDITS, BASELINE, PROBES)}
        self._weights = dict.fromkeys(self.accounts, 1.0)
        self._idle = set(self.accounts)
        self._credited: frozenset[int] | None = None

    def order(self) -> list[str]:
        """The accounts in the order in which to offer them a turn. Any that had no use for its last comes early."""
        credits = {name: account.credit for name, account in self.accounts.items()}
        return sorted(credits, key=lambda name: (name not in self._idle or credits[name] < 0, -credits[name]))

    def skip(self, name: str) -> None:
        """An account has nothing to run, so it saves nothing up."""
        self._idle.add(name)
        self.accounts[name].credit = min(self.accounts[name].credit, 0)

    def charge(self, name: str, steps: float) -> None:
        """Move credit for these steps from one account to all that are in use. Charge a guess first, then the rest."""
        self._idle.discard(name)
        earning = [other for other, account in self.accounts.items() if other not in self._idle or account.credit < 0]
        total = sum(self._weights[other] for other in earning)
        for other in earning:
            self.accounts[other].credit += steps * self._weights[other] / total
        account = self.accounts[name]
        account.credit, account.spent, account.recent = (
            account.credit - steps,
            account.spent + steps,
            account.recent + steps,
        )

    def note(self, name: str, episodes: Sequence[Summary]) -> None:
        """Learn how long an account's episodes are, and how good."""
        account, n = self.accounts[name], len(episodes)
        length, gained = np.mean([(episode.length, episode.total_reward) for episode in episodes], 0).tolist()
        if not account.length:
            account.length, account.usual = length, gained
        account.length += (length - account.length) * n / (n + 8)
        # An episode that was abandoned has not shown all of its loss.
        if not any(episode.ending == Ending.ABANDONED for episode in episodes):
            account.usual += (gained - account.usual) * n / (n + 32)

    def update(self, status: Status, plan: Plan | None, n_steps: int) -> None:
        """Set the shares, after ``n_steps`` more steps."""
        shares, tests = self.shares, self.shares.tests_while_climbing
        if plan is not None:
            self._measure(status, n_steps)
            steps, missing = status.progress.steps, plan.n_policies - len(plan.now.members)
            cost = plan.next_members[2] if len(plan.next_members[0]) else plan.usual_cost
            if missing <= 0:
                tests = shares.tests_after if status.spreading_share else tests
            elif cost * missing <= steps / 2 * bool(status.spreading_share) or (
                status.progress.settled() and cost <= 4 * steps
            ):
                tests = shares.tests_when_due if status.goal_met is not False or status.spreading_share > 0.3 else 1
                tests = shares.tests_put_off if self._margin_pays(status, cost * missing) else tests
        weights = {name: self._weight(name, status) / self._cpu_price(name, status) for name in self.emitters}
        total, pilots = sum(weights.values()), max(shares.pilots * tests, shares.least_pilots)
        if plan is not None and plan.overdue:
            pilots = max(pilots, shares.pilots)
        # Tests that are due often cannot use their share, so it does not all count here.
        others = 1 + min(tests + pilots, 2)
        self._weights = {name: weight / total for name, weight in weights.items()} | {
            TESTS: tests,
            PILOTS: pilots,
            AUDITS: shares.audits * others / (1 if status.spreading_share else 3),
            PROBES: shares.probes[plan is not None and len(plan.now.members) >= plan.n_policies] * others,
            BASELINE: shares.baseline,
        }

    def _margin_pays(self, status: Status, cost: float) -> bool:
        """Whether half as much search again may widen the leader's margin by enough to pay for itself in tests."""
        now = status.now
        if now is None or (leader := now.estimates.leader) is None or status.archive.target is None:
            return False
        if (account := self.accounts.get(now.candidates[leader].source)) is None or not account.spent:
            return False
        searched = sum(self.accounts[name].spent for name in self.emitters)
        gain = min(account.rise() / 2, now.verifier.ceiling - now.estimates.best_mean) * account.spent / searched
        return bool(gain * cost > (gain + max(now.margin[leader], 0)) * searched / 2)

    def _measure(self, status: Status, n_steps: int) -> None:
        now, fading = status.now, 0.5 ** (4 * n_steps / max(status.progress.steps, 1))
        assert now is not None
        estimates = now.estimates
        for name in self.emitters:
            account = self.accounts[name]
            account.found, account.recent = fading * account.found, fading * account.recent
            if (leader := estimates.leaders.get(name)) is not None:
                score = (account.spent, estimates.mean[leader] - estimates.error[leader], account.usual)
                scores = account.scores
                # The last row is the present one, and the others are a tenth apart.
                keep = len(scores) < 2 or scores[-1, 0] > 1.1 * scores[-2, 0]
                account.scores = np.vstack([scores if keep else scores[:-1], score])
        distinct = status.archive.distinct
        new = np.flatnonzero(np.isin(estimates.uids, list(distinct - (self._credited or distinct))))
        for row in new.tolist():
            others = np.flatnonzero(now.distinct & (np.arange(len(now.distinct)) != row))
            if (source := now.candidates[row].source) in self.emitters and len(others):
                self.accounts[source].found += max(now.positions.squared(np.array([row]), others).min(), 0)
        self._credited = distinct

    def _cpu_price(self, name: str, status: Status) -> float:
        """What divides a costly emitter's share where steps are cheap, unless the search depends on it."""
        if not self.emitters[name].costly:
            return 1
        if (now := status.now) is None:
            return status.work_divisor
        means = {source: now.estimates.mean[row] for source, row in now.estimates.leaders.items() if row is not None}
        own, others = means.pop(name, -np.inf), max(means.values(), default=-np.inf)
        if status.at_ease and others >= status.enough:
            return status.work_divisor**2
        return 1 if own > others else status.work_divisor

    def _weight(self, name: str, status: Status) -> float:
        weight, foresight = self.emitters[name].weight, self.emitters[name].foresight
        account, now = self.accounts[name], status.now
        if self.emitters[name].retired:
            return NEGLIGIBLE
        if now is None:
            return weight
        if status.at_ease and status.spreading_share > 0.5 and status.progress.settled():
            # Each is presumed to have found a little, so one that has had few steps gets more.
            accounts = {other: self.accounts[other] for other in self.emitters}
            found, steps = (
                sum(column) for column in zip(*((a.found, a.recent) for a in accounts.values()), strict=True)
            )
            rates = {other: (a.found + found / 16) / (a.recent + steps / 32 + 1) for other, a in accounts.items()}
            if most := max(rates.values()):
                return max(rates[name] / most, self.shares.exploring * weight)
        goal = min(now.level, now.estimates.best_mean)
        return weight * (1 if account.projection(foresight) >= goal else self.shares.idle)
