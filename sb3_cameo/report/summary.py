"""What a report says from the model alone: its verdict, its ways, and the policies to show."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from sb3_cameo.archive.records import Records, number
from sb3_cameo.choosing import Choice, measured_keys, ranked, records_of
from sb3_cameo.describing.glossary import Glossary
from sb3_cameo.describing.members import traits_of, ways_of
from sb3_cameo.describing.words import sentence
from sb3_cameo.search.search import Search
from sb3_cameo.search.shortfall import shortfall
from sb3_cameo.utility import ExpReturn, MeanReturn


class Verdict(NamedTuple):
    """
    :param solved: None if there is nothing to judge that by
    :param worth: What was tested against the ``level``
    """

    solved: bool | None
    headline: str
    detail: str
    worth: str
    level: str


class Way(NamedTuple):
    """A way of the whole set, with the positions of those of its policies that are shown."""

    name: str
    size: int
    description: str
    shown: list[int]


@dataclass(frozen=True)
class Summary:
    """
    :param chosen: The policies to show, which are candidates if none is verified
    :param best: A position among them; likewise ``safest``, which is None if nothing sets one apart
    """

    verdict: Verdict
    n_verified: int
    chosen: list[Choice]
    records: Records
    ways: list[Way]
    best: int
    safest: int | None


def summarise(search: Search, n: int, glossary: Glossary, missing: Collection[str | None]) -> Summary:
    """The best, the safest, one of each way and then the most different, up to ``n``. The others as ``records_of``."""
    now, archive = search.verdicts, search.archive
    candidates = [choice for choice in ranked(search, None, "diverse", False) if len(choice.outcomes)]
    if now is None or archive is None or not candidates:
        raise ValueError("This model has tested no policy yet, so there is nothing to report: call learn() first.")
    if not len(now.members):
        chosen = candidates[:n]
        records = records_of(search, chosen, glossary, missing)
        return Summary(_verdict(search, records), 0, chosen, records, [], 0, None)

    members = {choice.row: choice for choice in candidates if choice.verified}
    best, safest = (ranked(search, 1, select, True)[0].row for select in ("best", "safest"))
    names = ways_of(now, archive.behaviours)
    way_of = dict(zip(now.members.tolist(), names, strict=True))
    firsts = {way_of[row]: row for row in [*reversed(members), safest, best] if row is not None}
    order = sorted(firsts, key=lambda name: (len(name), name))
    rows = list(dict.fromkeys([best, safest, *map(firsts.__getitem__, order), *members]))[:n]
    chosen = [members[row] for row in rows]
    records = records_of(search, chosen, glossary, missing)

    groups = [[place for place, own in enumerate(names) if own == name] for name in order]
    contrasts = traits_of(now, archive.behaviours, glossary, measured_keys(search)).contrasts(groups)
    ways = [
        Way(name, len(group), sentence(found), [index for index, record in enumerate(records) if record.way == name])
        for name, group, found in zip(order, groups, contrasts, strict=True)
    ]
    varied = any(record.std_return > 0 or record.mean_cost > 0 for record in records)
    safe = rows.index(safest) if varied and safest in rows else None
    return Summary(_verdict(search, records), len(members), chosen, records, ways, 0, safe)


def _verdict(search: Search, records: Records) -> Verdict:
    assert search.verdicts is not None
    target, utility, n = search.settings.target_return, search.settings.utility, search.n_members
    plain = type(utility) in (MeanReturn, ExpReturn) and not utility.cost_weight
    worth = "mean return" if plain else f"worth under {utility!r}"
    level, why = number(search.verdicts.level if target is None else target, 6), shortfall(search.status)
    if not n:
        detail = (
            f"{'' if why is None else why.text} The policies below are the best candidates, and carry no guarantee."
        )
        return Verdict(False, "No policy is verified.", detail, worth, level)
    passed = f"{'One policy has' if n == 1 else f'{n:,} policies have'} passed a test for a {worth} of at least {level}"
    if why is not None:
        return Verdict(False, "The task is not solved.", f"{passed}. {why.text}", worth, level)
    if target is not None:
        return Verdict(True, "The task is solved.", f"{passed}, which is the target.", worth, level)
    if search.threshold is not None and plain and search.verdicts.level >= search.threshold:
        detail = f"{passed}, and the env counts as solved from {number(search.threshold)}."
        return Verdict(True, "The task is solved.", detail, worth, level)
    detail = f"{passed}. No target was set, so that level is relative to the best policy found, and better may exist."
    if search.threshold is not None:
        best = number(records[0].mean_return)
        detail += f" The env counts as solved from {number(search.threshold)}, and the best averaged {best}."
    return Verdict(None, "These policies are near the best one found.", detail, worth, level)
