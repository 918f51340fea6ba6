"""Which policies are kept, and which are tested next."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sb3_cameo.archive.behaviour import RADIUS, Behaviours, squared_distances
from sb3_cameo.archive.evidence import Evidence
from sb3_cameo.archive.standings import ENTER, Entry, Standard, Standings
from sb3_cameo.utility import MeanReturn

MAX_EPISODES = 16_384
# Most entries that wait for a verdict, and most of those that are there only because they may beat the leader.
MAX_WAITING, MAX_CONTENDERS = 24, 2
# The weight of the entries dropped before, each time another is dropped.
FALLEN_MEMORY = 0.9


class Archive:
    """
    Holds the members of the set and the nominees that wait for a verdict.

    Call ``settle`` after any change. Readers use ``standings``, which is replaced in one step.

    :param standard: What near-optimal means
    :param utility: What is tested
    :param behaviours: The behaviour descriptor
    :param capacity: Most members
    """

    def __init__(self, standard: Standard, utility: MeanReturn, behaviours: Behaviours, capacity: int):
        self.standard, self.utility, self.behaviours, self.capacity = standard, utility, behaviours, capacity
        self.entries: dict[int, Entry] = {}
        self.admitted: frozenset[int] = frozenset()
        self.standings: Standings | None = None
        # See `Standings`.
        self.fallen = np.zeros(3)
        self.behaviour_variance = np.zeros(1)
        self.audits = 0
        #: Set when an entry proves that the env is not the one it was verified on. The owner clears it.
        self.env_changed = False

    def offer(self, nominees: Sequence[tuple[Evidence, float]], max_waiting: int = MAX_WAITING) -> list[int]:
        """
        Queue for testing the policies that look near-optimal and new, or better than the leader.

        :param nominees: Each policy's evidence from the search, and its score
        :return: The tickets of those taken for being new
        """
        nominees = sorted((item for item in nominees if item[0].ticket not in self.entries), key=lambda item: -item[1])
        now = self.standings
        if now is None:
            for evidence, score in nominees[:1]:
                self.entries[evidence.ticket] = Entry(evidence.emptied(), self.utility, score)
            return []
        to_beat = now.best_mean + now.rounding
        nominees = [item for item in nominees if item[1] >= now.low_level or item[1] > to_beat]
        if not nominees:
            return []
        positions = np.array([evidence.behaviour for evidence, _ in nominees]) / now.scale
        separation = now.separation(positions)
        counts = np.array([len(evidence.outcomes) for evidence, _ in nominees])
        # Only an entry that may be near-optimal itself keeps a similar policy out.
        is_new = (separation[:, now.mean + 2 * now.error >= now.low_level] > 1).all(1)
        alike = squared_distances(positions, positions) <= RADIUS**2
        # Under noise, a high score by a policy that acts exactly like an entry is luck.
        is_copy = (separation.min(1) < 1e-3) & (now.pooled > 0)
        n_waiting = len(now.entries) - len(now.members)
        room = min(max_waiting - n_waiting, self.capacity - len(now.entries)) if math.isfinite(now.level) else 0
        luck = np.sqrt(now.pooled / counts) * (len(now.members) > 1)
        contenders = int(((now.mean > to_beat) & ~now.member).sum())
        taken = []
        for index, (evidence, score) in enumerate(nominees):
            if score >= now.low_level and is_new[index] and len(taken) < room:
                taken.append(evidence.ticket)
            elif score - luck[index] > to_beat and contenders < MAX_CONTENDERS and not is_copy[index]:
                contenders += 1
            else:
                continue
            is_new &= ~alike[index]
            is_copy |= alike[index]
            self.entries[evidence.ticket] = Entry(evidence.emptied(), self.utility, score)
        return taken

    def add_episodes(self, ticket: int, outcomes: np.ndarray, behaviours: np.ndarray) -> Evidence | None:
        """Add fresh episodes to an entry, if it is still here, and return all its evidence."""
        if (entry := self.entries.get(ticket)) is None:
            return None
        # Only members show how much the behaviour of a good policy varies.
        if len(outcomes) > 1 and ticket in self.admitted:
            rate = 0.05 if self.behaviour_variance.any() else 0.5
            variance = behaviours.var(0, ddof=1, dtype=np.float64)
            self.behaviour_variance = (1 - rate) * self.behaviour_variance + rate * variance
        entry = replace(entry, evidence=entry.evidence.extended(outcomes, behaviours))
        self.entries[ticket] = entry
        if entry.inherited:
            self._compare_with_inheritance(entry)
        return self.entries[ticket].evidence

    def settle(self, worth: float | None = None) -> None:
        """
        Judge every entry on the evidence so far.

        :param worth: If given, drop the entries that look as if passing would take them more env steps than this
        """
        if not self.entries:
            return
        now = self._stand()
        if worth is not None and (hopeless := self._hopeless(now, worth)):
            for index in hopeless:
                entry = self.entries.pop(now.entries[index].evidence.ticket)
                if now.count[index] > 1:
                    near_miss = now.count[index] >= 3 * now.minimum[index] and -now.error[index] < now.margin[index] < 0
                    latest = (entry.summary[2], now.count[index] - 1, near_miss)
                    self.fallen = self.fallen * (FALLEN_MEMORY, FALLEN_MEMORY, 1) + latest
            now = self._stand()
        self.standings, self.admitted = now, now.admitted

    def tests_due(self) -> list[tuple[Entry, int]]:
        """Entries that await a verdict, the most urgent first, each with how many episodes to run next."""
        if (now := self.standings) is None:
            return []
        due = (~now.member & (now.count < MAX_EPISODES)) | now.inherited
        if now.leader is not None and now.margin[now.leader] < 0 and not now.inherited[now.leader]:
            due[now.leader] = False
        # What could raise the level comes first, since it may spare testing the rest.
        urgent = now.inherited | (now.mean - now.error > now.best_mean + now.slack / 2)
        needed = now.needed(now.margin)
        effort = np.where(now.tested, np.minimum(needed, MAX_EPISODES), now.minimum)
        order = np.lexsort((-now.mean, np.where(urgent, -1, effort)))
        # At most doubling keeps both the number of looks and the overshoot small.
        sizes = np.where(now.inherited, 1, np.clip(np.ceil(needed), 2, np.maximum(2, now.count)))
        sizes = np.where(now.count > 3 * now.minimum, np.minimum(sizes, now.count // 2), sizes)
        return [(now.entries[index], int(sizes[index])) for index in order[due[order]]]

    def next_audit(self) -> tuple[Entry, int] | None:
        """A member to test further: in turn the least tested, the best, the leader, and the two that may be safest."""
        now = self.standings
        if now is None or now.leader is None:
            return None
        eligible = now.member.copy()
        eligible[now.leader] = True
        eligible &= now.count < MAX_EPISODES
        if not eligible.any():
            return None
        orders = [-now.count, now.mean, -now.count, now.mean - ENTER * now.error, now.safety(ENTER), now.safety(-ENTER)]
        self.audits += 1
        index = int(np.argmax(np.where(eligible, orders[self.audits % len(orders)], -np.inf)))
        return now.entries[index], int(max(2, now.minimum[index] // 4))

    def doubt(self) -> None:
        """The env was replaced. Members stay, but each must show that it does as before."""
        self.entries = {
            ticket: replace(entry, inherited=len(entry.evidence.outcomes)) for ticket, entry in self.entries.items()
        }

    def retest(self, only_inherited: bool = False) -> None:
        """Forget the entries' episodes, so that each has to pass the test again."""
        self.entries = {
            ticket: Entry(entry.evidence.emptied(), self.utility, float(entry.summary[1]))
            if entry.inherited or not only_inherited
            else entry
            for ticket, entry in self.entries.items()
        }

    def _stand(self) -> Standings:
        entries = list(self.entries.values())
        return Standings(
            entries, self.standard, self.admitted, self.fallen, self.behaviours, self.behaviour_variance
        )

    def _hopeless(self, now: Standings, worth: float) -> list[int]:
        if now.leader is None:
            return []
        # Hope lasts longer where episodes are cheap, or where the set does not show that better can be had.
        patience = np.clip(20 / np.maximum(now.length, 1), 0.5 if len(now.members) > 1 else 1, 2.5)
        hope = now.mean + patience * now.error
        contends = (now.mean > now.best_mean + now.rounding) & (now.count < 4 * now.minimum)
        contends |= now.mean - now.error > now.best_mean + now.rounding
        # A steady entry below a lucky leader's level may yet take the lead.
        needed = now.needed(hope - np.where(now.steady, now.low_level, now.level))
        costly = (needed > now.minimum) & (needed * now.length > worth)
        hopeless = np.where(now.tested, costly | (now.count >= MAX_EPISODES), hope < now.low_level)
        waiting = np.flatnonzero(~now.member & now.tested)
        if len(waiting) and len(now.members):
            hopeless[waiting] |= (now.separation(now.positions[waiting])[:, now.members] <= 1).any(1)
        hopeless &= ~now.member & ~contends & ~now.inherited
        if (excess := len(now.members) - self.capacity) > 0:
            hopeless[now.members[np.argsort(now.mean[now.members])[:excess]]] = True
        hopeless[now.leader] = False
        return np.flatnonzero(hopeless | self._redundant(now)).tolist()

    def _redundant(self, now: Standings) -> np.ndarray:
        """Of a new member and an older one that is its twin, the new one, unless it is clearly the better."""
        redundant = np.zeros(len(now.entries), bool)
        settled = np.array([entry.evidence.ticket in self.admitted for entry in now.entries]) & now.member
        for index in np.flatnonzero(now.member & ~settled):
            twins = settled & (now.separation(now.positions[[index]])[0] <= 1 / 4)
            if (now.mean[index] - ENTER * now.error[index] > now.mean[twins] + now.rounding).all():
                redundant |= twins
                settled = settled & ~twins
                settled[index] = True
            else:
                redundant[index] = True
        return redundant

    def _compare_with_inheritance(self, entry: Entry) -> None:
        returns = entry.evidence.net_returns(self.utility.cost_weight)
        old, new = returns[: entry.inherited], returns[entry.inherited :]
        variance = max(old.var(), new.var(), self.standings.pooled / len(old) if self.standings else 0)
        gap = max(abs(new.mean() - old.mean()) - 1e-6 * np.abs(old).max(), 0)
        error = math.sqrt(variance * (1 / len(old) + 1 / len(new)))
        if (gap > 5 * error and len(new) >= 6) or (gap > 3 * error and len(new) >= 16):
            self.retest(only_inherited=True)
            self.env_changed = True
        elif gap <= error or len(new) >= 16:
            self.entries[entry.evidence.ticket] = replace(entry, inherited=0)
