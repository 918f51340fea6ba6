"""Which policies are kept, and which are tested next."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sb3_cameo.archive.behaviour import Behaviours, squared_distances
from sb3_cameo.archive.evidence import Evidence
from sb3_cameo.archive.standings import ENTER, MIN_EPISODES, Entry, Lessons, Standard, Standings
from sb3_cameo.policies.actor import Actor
from sb3_cameo.rollouts import Transitions
from sb3_cameo.utility import MeanReturn

MAX_EPISODES = 16_384
# Most entries that wait for a verdict, and most of those that are there only because they may beat the leader.
MAX_WAITING, MAX_CONTENDERS = 24, 2
# The weight of the entries dropped before, each time another is dropped.
FALLEN_MEMORY = 0.9
# A loss counts as a catastrophe if it is this many times the gap between the best and random policies.
CATASTROPHE = 2
# How far from the set a nominee must be when tests are all of the cost.
CHOOSY_RADIUS = 0.15
# The nearest entries whose actions are compared with a newcomer's, and within how many standard errors of it they lie.
# Copies of a member keep coming, so one of them will be far out by luck.
N_LOOKALIKES, LOOKALIKE_ERRORS = 16, 5
# In deciding whether to go on with its test, the forecast of a favoured entry counts as this many episodes.
BACKING = 10


class Archive:
    """
    Holds the members of the set and the nominees that wait for a verdict.

    Call ``settle`` after any change. Readers use ``standings``, which is replaced in one step.

    :param standard: What near-optimal means
    :param utility: What is tested
    :param behaviours: The behaviour descriptor
    :param actor: The policies' layout
    :param capacity: Most members
    """

    def __init__(self, standard: Standard, utility: MeanReturn, behaviours: Behaviours, actor: Actor, capacity: int):
        self.standard, self.utility, self.behaviours = standard, utility, behaviours
        self.actor, self.capacity = actor, capacity
        self.entries: dict[int, Entry] = {}
        self.admitted: frozenset[int] = frozenset()
        self.standings: Standings | None = None
        self.lessons = Lessons()
        self.audits = 0
        #: Set when an entry proves that the env is not the one it was verified on. The owner clears it.
        self.env_changed = False

    def enter(self, evidence: Evidence, promise: float, favour: float = 1.0) -> None:
        """Queue a policy for testing. The episodes that got it here will play no part."""
        self.entries[evidence.ticket] = Entry(evidence.emptied(), self.utility, promise, favour=favour)

    def offer(self, nominees: Sequence[Evidence], price: float, max_waiting: int) -> None:
        """
        Queue for testing the policies that look near-optimal and new, or better than the leader.

        :param price: The env steps that a member costs, search included
        """
        scored = [(e, float(e.values(self.utility).mean())) for e in nominees if e.ticket not in self.entries]
        scored.sort(key=lambda item: -item[1])
        if (now := self.standings) is None:
            for evidence, score in scored[:1]:
                self.enter(evidence, score)
            return
        to_beat = now.best_mean + now.rounding
        if not (scored := [item for item in scored if item[1] >= now.low_level or item[1] > to_beat]):
            return
        positions = np.array([evidence.behaviour for evidence, _ in scored]) / now.scale
        # Only an entry that may be near-optimal itself keeps a similar policy out.
        rivals = now.mean + 2 * now.error >= now.low_level
        # The cheaper nominees are to find, beside the cost of testing them, the newer they have to be.
        cost = (now.count * now.length)[now.members].mean() if len(now.members) else 0
        least = max(now.radius**2, CHOOSY_RADIUS**2 * min(cost / price, 1))
        is_new = now.separation(positions)[:, rivals].min(1, initial=np.inf) > least / now.radius**2
        alike = squared_distances(positions, positions) <= least
        n_waiting = len(now.entries) - len(now.members)
        room = min(max_waiting - n_waiting, self.capacity - len(now.entries)) if math.isfinite(now.level) else 0
        contenders = int(((now.mean > to_beat) & ~now.member).sum())
        for index, (evidence, score) in enumerate(scored):
            as_new = score >= now.low_level and is_new[index] and room > 0
            luck = math.sqrt(now.pooled / len(evidence.outcomes)) * (len(now.members) > 1)
            as_better = score - luck > to_beat and contenders < MAX_CONTENDERS
            if not (as_new or as_better) or ((now.pooled or now.blur) and self._copies(now, evidence, rivals).any()):
                continue
            room, contenders = room - as_new, contenders + (not as_new)
            is_new &= ~alike[index]
            self.enter(evidence, score)

    def add_episodes(
        self, ticket: int, outcomes: np.ndarray, behaviours: np.ndarray, paths: Sequence[Transitions]
    ) -> Evidence | None:
        """Add fresh episodes to an entry, if it is still here, and return all its evidence."""
        if (entry := self.entries.get(ticket)) is None or (now := self.standings) is None:
            return None
        evidence = entry.evidence.extended(outcomes, behaviours)
        if not self.actor.tabular and not len(entry.evidence.outcomes):
            # A rehearsed nominee has had no path of its own.
            evidence = replace(evidence, path=paths[0].copy())
        if self.actor.tabular and now.blur:
            evidence = evidence.widened(paths)
        self.entries[ticket] = entry = replace(entry, evidence=evidence)
        values, lessons = entry.values, self.lessons
        # Only a good policy shows how much the behaviour of a good policy varies.
        if len(outcomes) > 1 and len(values) >= MIN_EPISODES and values.mean() >= now.level:
            rate = 0.05 if lessons.behaviour_variance.any() else 0.5
            variance = behaviours.var(0, ddof=1, dtype=np.float64)
            lessons.behaviour_variance = (1 - rate) * lessons.behaviour_variance + rate * variance
        lessons.follow_up(values, len(values) - len(outcomes), now.level)
        if entry.inherited:
            self._compare_with_inheritance(entry, now)
        elif len(values) >= MIN_EPISODES:
            returns = entry.evidence.net_returns(self.utility.cost_weight)
            # A quantile is slow, and the range rules out most entries.
            if np.ptp(returns) > (large := CATASTROPHE * now.gap) > 0:
                loss = float(np.quantile(returns, 0.1) - returns.min())
                lessons.catastrophe = max(lessons.catastrophe, loss * (loss > large))
        return self.entries[ticket].evidence

    def settle(self, worth: float | None = None) -> None:
        """
        Judge every entry on the evidence so far.

        :param worth: If given, drop the entries that look as if passing would take them more env steps than this
        """
        if not self.entries:
            return
        now = self.stand(list(self.entries.values()), self.standard)
        if worth is not None and len(dropped := np.flatnonzero(self._hopeless(now, worth) | self._redundant(now))):
            lessons = self.lessons
            for index in dropped.tolist():
                del self.entries[now.entries[index].evidence.ticket]
                if now.count[index] > 1:
                    lessons.squares = FALLEN_MEMORY * lessons.squares + now.squares[index]
                    lessons.degrees = FALLEN_MEMORY * lessons.degrees + now.count[index] - 1
                    close = now.count[index] >= 2 * now.minimum[index] and -now.error[index] < now.margin[index] < 0
                    lessons.near_misses += bool(close)
            now = self.stand(list(self.entries.values()), self.standard)
        self.standings, self.admitted = now, now.admitted

    def stand(self, entries: Sequence[Entry], standard: Standard) -> Standings:
        """Judge any entries with what the archive knows of the env."""
        return Standings(entries, standard, self.admitted, self.lessons, self.behaviours)

    def tests_due(self, first_look: int) -> list[tuple[Entry, int]]:
        """Entries that await a verdict, the most urgent first, each with how many episodes to run next."""
        if (now := self.standings) is None:
            return []
        due = ~now.passed & (now.count < MAX_EPISODES)
        if (index := now.reference) is not None and now.count[index] >= now.minimum[index]:
            # The level rests on its mean, so that is worth making sharp, but not at any price.
            affordable = now.count[index] < 4 * now.minimum[index] or now.count[index] < now.count.sum() / 4
            # One that a catastrophe keeps out of the set needs many episodes, so any that looks better goes first.
            unrivalled = now.anchor[index] or now.mean.max() <= now.mean[index] + now.slack
            due[index] &= now.margin[index] > 0 and (affordable if now.member[index] else unrivalled)
        if now.leader is not None and now.margin[now.leader] < 0:
            due[now.leader] = False
        # What could move the level comes first, since it may spare testing the rest.
        urgent = now.inherited | (now.mean - now.error > now.best_mean + now.slack / 2)
        urgent[[] if now.reference is None else now.reference] = True
        effort = np.where(now.tested, np.minimum(now.needed(now.margin), MAX_EPISODES), now.minimum)
        effort = np.where((now.favour > 1) & (now.count < 2 * now.minimum), now.minimum, effort)
        order = np.lexsort((-now.mean, np.where(urgent, -1, effort)))
        sizes = now.look_sizes(first_look)
        return [(now.entries[index], int(sizes[index])) for index in order[(due | now.inherited)[order]]]

    def is_pioneer(self, entry: Entry) -> bool:
        """Whether an entry has so far always met the target, while the set is still empty."""
        target, now = self.standard.target, self.standings
        return target is not None and now is not None and not len(now.members) and entry.worst >= target

    def next_audit(self) -> tuple[Entry, int] | None:
        """A member to test further: by turns the least tested, the least certain, the best and the safest."""
        now = self.standings
        if now is None or now.leader is None:
            return None
        eligible = now.member.copy()
        eligible[now.leader] = True
        eligible &= now.count < MAX_EPISODES
        if not eligible.any():
            return None
        doubt = now.error / np.maximum(now.margin, 1e-100)
        orders = [-now.count, now.mean, doubt, now.safety(0), now.mean - ENTER * now.error, doubt, now.safety(-1)]
        self.audits += 1
        order = orders[self.audits % len(orders)]
        # Following up the newest of the short tests shows whether they still hold.
        if self.audits % 2 and (short := eligible & (now.count < MIN_EPISODES)).any():
            order = np.cumsum(short) * short
        index = int(np.argmax(np.where(eligible, order, -np.inf)))
        return now.entries[index], int(max(2, now.minimum[index] // 4, MIN_EPISODES - now.count[index]))

    def doubt(self) -> None:
        """The env was replaced. Members stay, but each must show that it does as before."""
        self.entries = {
            ticket: replace(entry, inherited=len(entry.evidence.outcomes)) for ticket, entry in self.entries.items()
        }

    def retest(self, only_inherited: bool = False) -> None:
        """Forget the entries' episodes, so that each has to pass the test again, in full."""
        self.lessons.followed = self.lessons.overturned = 0
        self.entries = {
            ticket: Entry(entry.evidence.emptied(), self.utility, entry.mean)
            if entry.inherited or not only_inherited
            else entry
            for ticket, entry in self.entries.items()
        }

    def _hopeless(self, now: Standings, worth: float) -> np.ndarray:
        if now.leader is None:
            return np.zeros(len(now.entries), bool)
        # Hope lasts longer where episodes are cheap, or where the set does not show that better can be had.
        patience = np.clip(20 / np.maximum(now.length, 1), 0.5 if len(now.members) > 1 else 1, 2.5)
        hope = now.mean + patience * now.error
        credible = (now.favour > 1) & (now.promise - now.mean < ENTER * now.error)
        hope += np.where(credible, now.promise - now.mean, 0) * BACKING / (BACKING + now.divisor)
        # A steady entry below a lucky leader's level may yet take the lead.
        needed = now.needed(hope - np.where(now.steady, now.low_level, now.level))
        costly = np.isinf(needed) if not len(now.members) else needed > now.favour * worth / np.maximum(now.length, 1)
        hopeless = np.where(now.tested, (costly & (needed > now.minimum)), hope < now.low_level)
        hopeless |= now.count >= MAX_EPISODES
        waiting = np.flatnonzero(~now.member & now.tested)
        # Those that are behind are tested last, and must not fill the queue meanwhile.
        behind = waiting[now.margin[waiting] < 0]
        hopeless[behind[np.argsort(-hope[behind])[MAX_WAITING // 2 :]]] |= not len(now.members)
        if len(waiting) and len(now.members):
            hopeless[waiting] |= (now.separation(now.positions[waiting])[:, now.members] <= 1).any(1)
        # An entry that has slipped out of the set may only need more episodes, as after a catastrophe elsewhere.
        hopeless &= ~(now.was_member & (now.margin > 0))
        contends = (now.mean > now.best_mean + now.rounding) & (now.count < 4 * now.minimum)
        contends |= now.mean - now.error > now.best_mean + now.rounding
        hopeless &= ~now.member & ~contends & ~now.inherited
        if (excess := len(now.members) - self.capacity) > 0:
            hopeless[now.members[np.argsort(now.mean[now.members])[:excess]]] = True
        hopeless[now.leader] = False
        return hopeless & ~now.anchor

    def _redundant(self, now: Standings) -> np.ndarray:
        """Of a new member and an older one that is its twin, the new one, unless it is clearly the better."""
        redundant = np.zeros(len(now.entries), bool)
        settled = (now.was_member | now.anchor) & now.member
        for index in np.flatnonzero(now.member & ~settled).tolist():
            twins = settled & (now.separation(now.positions[[index]])[0] <= 1 / 4)
            if now.blur:
                twins |= self._copies(now, now.entries[index].evidence, settled)
            if (now.mean[index] - ENTER * now.error[index] > now.mean[twins] + now.rounding).all():
                redundant |= twins & ~now.anchor
                settled &= ~redundant
                settled[index] = True
            else:
                redundant[index] = True
        return redundant

    def _copies(self, now: Standings, evidence: Evidence, among: np.ndarray) -> np.ndarray:
        """The entries that only noise tells from this policy: they take the same actions on its path and their own."""
        distances = now.separation(evidence.behaviour[None] / now.scale)[0]
        noise = now.blur / now.radius**2 * (1 / len(evidence.outcomes) + 1 / now.divisor)
        near = np.flatnonzero(among & (distances <= 1 + LOOKALIKE_ERRORS**2 * noise))
        near = near[np.argsort(distances[near])[:N_LOOKALIKES]]
        copies = np.zeros(len(now.entries), bool)
        others = now.evidence(near)
        for index, other, agrees in zip(near, others, self._repeat(others, evidence), strict=True):
            copies[index] = agrees and self._repeat([evidence], other)[0]
        return copies

    def _repeat(self, policies: Sequence[Evidence], model: Evidence) -> np.ndarray:
        """Whether each policy takes the actions that ``model`` took on its path."""
        if not policies:
            return np.zeros(0, bool)
        features, inputs = self.behaviours.features, model.path.observations
        weights = np.array([policy.weights for policy in policies])
        outputs = self.actor.outputs(weights, np.broadcast_to(inputs, (len(policies), *inputs.shape)))
        actions = features.actions(self.actor.decode(outputs.reshape(-1, outputs.shape[-1])))
        differences = actions.reshape(len(policies), -1) - features.actions(model.path.actions).ravel()
        return np.abs(differences).max(1) <= 1e-3

    def _compare_with_inheritance(self, entry: Entry, now: Standings) -> None:
        returns = entry.evidence.net_returns(self.utility.cost_weight)
        old, new = returns[: entry.inherited], returns[entry.inherited :]
        variance = max(old.var(), new.var(), now.pooled / len(old))
        gap = max(abs(new.mean() - old.mean()) - 1e-6 * np.abs(old).max(), 0)
        error = math.sqrt(variance * (1 / len(old) + 1 / len(new)))
        if (gap > 5 * error and len(new) >= 6) or (gap > 3 * error and len(new) >= 16):
            self.retest(only_inherited=True)
            self.env_changed = True
        elif gap <= error or len(new) >= 16:
            self.entries[entry.evidence.ticket] = replace(entry, inherited=0)
