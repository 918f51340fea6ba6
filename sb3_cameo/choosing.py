"""The policies that a model hands out, in order, with their records."""

import warnings
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from stable_baselines3.common.policies import BasePolicy

from sb3_cameo.archive.candidate import Inherited
from sb3_cameo.archive.records import MIN_FOR_TAIL, Record, Records
from sb3_cameo.archive.selection import NAMES, Select, apply_key, order_members
from sb3_cameo.archive.verdicts import MIN_PILOT, Verdicts
from sb3_cameo.archive.verifier import FLAWLESS_GROWTH, bar
from sb3_cameo.describing.glossary import Glossary
from sb3_cameo.describing.members import traits_of, ways_of
from sb3_cameo.describing.words import sentence
from sb3_cameo.identity import attach, id_of
from sb3_cameo.policies.actor import Actor
from sb3_cameo.policies.batch import Player
from sb3_cameo.search.search import Search
from sb3_cameo.search.shortfall import shortfall


class Choice(NamedTuple):
    """
    A policy, with what ``Record.from_outcomes`` needs. Records are made only when they are asked for.

    :param row: A member's index in the verdicts
    """

    player: Player
    outcomes: np.ndarray
    behaviour: np.ndarray
    ranges: np.ndarray | None
    verified: bool
    row: int | None = None

    def record(self, measured: Sequence[str] = ()) -> Record:
        """What its own episodes show."""
        record = Record.from_outcomes(self.outcomes, self.behaviour, "", self.ranges, self.verified, measured)
        return replace(record, id=id_of(self.player.weights))


def choose(
    search: Search,
    n: int | None,
    select: Select,
    verified: bool,
    glossary: Glossary | None = None,
    missing: Collection[str | None] = (),
) -> list[Choice]:
    """The first four arguments are those of ``CAMEO.sample_policies``, and the others those of ``records_of``."""
    n_excluded = 0
    if select == "chain":
        chosen = _draws(search, n)
    elif isinstance(select, str):
        chosen = ranked(search, n, select, verified)
    else:
        chosen = ranked(search, None, "best", verified)
        keys = apply_key(select, records_of(search, chosen, glossary, missing))
        n_excluded = int((keys == -np.inf).sum())
        chosen = [chosen[index] for index in np.argsort(-keys, kind="stable")[: len(keys) - n_excluded][:n]]
    if len(chosen) < (n or 1):
        why = None if select == "chain" else shortfall(search.status)
        advice = "Learning for longer may give more." if why is None else why.text
        if n_excluded:
            advice = f"The select function excluded {n_excluded}. {advice}"
        elif not chosen and verified and select != "chain":
            advice += " sample_policies(verified=False) gives the best candidates so far."
            if (target := search.settings.target_return) is not None:
                raise ValueError(f"No policy is verified to reach target_return={target:g}. {advice}")
            if search.settings.limits:
                raise ValueError(f"No policy is verified to keep cost_limit={search.settings.cost_limit}. {advice}")
        found = "draws after burn-in" if select == "chain" else "verified policies" if verified else "candidates"
        asked = "" if n is None else f", fewer than the {n} asked for"
        warnings.warn(f"There are {len(chosen)} {found}{asked}. {advice}", stacklevel=3)
    return chosen


def by_id(search: Search, id_: str) -> Choice:
    """The member or candidate that has this id."""
    if (now := search.verdicts) is not None:
        for row, candidate in enumerate(now.candidates):
            if id_of(candidate.evidence.weights) == id_:
                return _choice(search, now, row, row in _inherited(search, now))
    raise KeyError(f"This model has no policy with the id {id_!r}. Further learning can drop a policy from the set.")


def measured_keys(search: Search) -> list[str]:
    """The keys of the user's measures, in the order of their columns."""
    return [key for key, _ in search.settings.measured]


def records_of(
    search: Search, chosen: Sequence[Choice], glossary: Glossary | None = None, missing: Collection[str | None] = ()
) -> Records:
    """
    Their records. A member's way and description are relative to the whole set, whichever members are chosen.

    :param glossary: The names for descriptions, if the user gave any
    :param missing: The keys of measures that no info has held, and None if the cost is such a key
    """
    measured, now = measured_keys(search), search.verdicts
    records = [choice.record(measured) for choice in chosen]
    if members := {index: choice.row for index, choice in enumerate(chosen) if choice.row is not None}:
        assert now is not None and search.archive is not None
        behaviours, places = search.archive.behaviours, now.members.searchsorted(list(members.values())).tolist()
        table = traits_of(now, behaviours, glossary or Glossary.of(search.actor.policy), measured)
        ways, contrasts = ways_of(now, behaviours), table.contrasts([[place] for place in places])
        for index, place, found in zip(members, places, contrasts, strict=True):
            records[index] = replace(records[index], way=ways[place], description=sentence(found))
    return Records(record.without(missing) if missing else record for record in records)


def ranked(search: Search, n: int | None, select: str, verified: bool) -> list[Choice]:
    """The members, then those of an earlier release that await the present test, then perhaps the other candidates."""
    if (now := search.verdicts) is None:
        return []
    n = n or len(now.candidates)
    rows = order_members(now, select, n).tolist()
    waiting = {row: old.places[NAMES.index(select)] for row, old in _inherited(search, now).items()}
    rows += sorted(waiting, key=waiting.__getitem__)
    if not verified:
        estimates = now.estimates
        others = np.lexsort((estimates.error - estimates.mean, estimates.count == 0)).tolist()
        rows = list(dict.fromkeys([*rows, now.best, *others]))
    return [_choice(search, now, row, row in waiting) for row in rows[:n]]


def _inherited(search: Search, now: Verdicts) -> dict[int, Inherited]:
    """By index. One leaves as soon as it is known to be below the level, or to behave as a member does."""
    rows = np.flatnonzero(now.estimates.ex_member & ~now.member)
    rows = rows[(now.estimates.count[rows] < MIN_PILOT) | ~now.like_a_member(rows)]
    if search.settings.target_return is not None or np.isfinite(now.level):
        rows = rows[now.margin[rows] + 2 * now.estimates.error[rows] * (now.estimates.count[rows] > 0) >= 0]
    return {row: old for row in rows.tolist() if (old := now.candidates[row].inherited) is not None}


def _choice(search: Search, now: Verdicts, row: int, inherited: bool) -> Choice:
    candidate = now.candidates[row]
    evidence, player = candidate.evidence, Player(candidate.actor, candidate.evidence.weights)
    if inherited and (old := candidate.inherited) is not None:
        return Choice(player, old.outcomes, old.behaviour, _ranges(search), False)
    behaviour = now.positions.behaviours[row] if search.settings.behaviour is None else evidence.behaviour
    member = bool(now.member[row])
    outcomes = evidence.outcomes[_first_unselected(now, row) :] if member else evidence.outcomes
    return Choice(player, outcomes, behaviour, _ranges(search), member, row if member else None)


def _first_unselected(now: Verdicts, row: int) -> int:
    """Where a member's record starts: after its pilot and, if enough are left, what won it a first place."""
    candidate = now.candidates[row]
    returns, start = candidate.returns, candidate.n_pilot or 0
    if now.verifier.deterministic or not now.sure_of(1)[row]:
        return start
    ends = range(start, len(returns) - MIN_FOR_TAIL, max(len(returns) // 32, 1))
    return next((end for end in ends if now.verifier.evidence(returns[:end], start) >= bar(0, 1)), start)


def _ranges(search: Search) -> np.ndarray | None:
    """What the intervals allow for: all that the run has seen, unless the env has proved to be deterministic."""
    assert search.archive is not None
    seen = search.archive.experience
    return None if not seen.varied and seen.n_repeats * FLAWLESS_GROWTH >= bar(0, 1) else seen.ranges


def _draws(search: Search, n: int | None) -> list[Choice]:
    if search.chains is None or (now := search.verdicts) is None:
        return []
    scale = now.positions.scale if search.settings.behaviour is None else 1
    return [
        Choice(Player(search.actor, draw.weights), draw.outcomes, draw.behaviour / scale, _ranges(search), False)
        for draw in search.chains.sample(n)
    ]


def export(players: Sequence[Player], records: Sequence[Record] | None = None) -> list[BasePolicy]:
    """An independent policy for each, which carries its record. By default that holds only its id."""
    if records is None:
        blank = Record.from_outcomes(np.zeros(0), np.zeros(0))
        records = [replace(blank, id=id_of(player.weights)) for player in players]
    groups: dict[Actor, list[np.ndarray]] = defaultdict(list)
    for player in players:
        groups[player.actor].append(player.weights)
    policies = {actor: iter(actor.export_all(weights)) for actor, weights in groups.items()}
    return [attach(next(policies[player.actor]), record) for player, record in zip(players, records, strict=True)]
