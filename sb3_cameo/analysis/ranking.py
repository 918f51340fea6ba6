"""Choosing among policies on a changed env, with few episodes."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from sb3_cameo.analysis.lineup import Policies
from sb3_cameo.analysis.profiles import Profiler
from sb3_cameo.archive.records import Records
from sb3_cameo.archive.selection import Select, apply_key
from sb3_cameo.checks import check_integer
from sb3_cameo.rollouts.envs import AnyEnv


@dataclass(frozen=True, repr=False)
class Ranking:
    """
    Policies from best to worst. Those that lasted more rounds come first.

    :param order: Their positions in the list given
    :param policies: The policies
    :param records: Their records on the ranking's episodes. The leaders' are flattered by having been selected.
    :param n_episodes: Episodes used in all
    :param n_steps: Env steps used in all
    """

    order: list[int]
    policies: list[Any]
    records: Records
    n_episodes: int
    n_steps: int

    @property
    def best(self) -> Any:
        """The winner."""
        return self.policies[0]

    def __repr__(self) -> str:
        title = f"{len(self.order)} policies ranked in {self.n_episodes:,} episodes ({self.n_steps:,} steps)"
        return f"{title}\n{self.records[:10]}" + ("\n..." if len(self.order) > 10 else "")


def rank(
    policies: Policies, env: AnyEnv, total_episodes: int | None = None, select: Select = "best", **options: Any
) -> Ranking:
    """
    Rank policies by successive halving: each round has an equal share of the episodes, and drops the worse half.

    :param policies: As for ``profile``
    :param env: As for ``profile``
    :param total_episodes: The most episodes to use, at least about two for each policy. By default, enough to give
        each policy one in the first round and to double that in each later round.
    :param select: ``"best"`` (mean return), ``"safest"`` (lowest cost, then CVaR), or a function of a ``Record``
        (highest first; None or minus infinity leaves the policy out). Ties go to the higher mean return, then to the
        earlier policy.
    :param options: The other arguments of ``profile``
    :return: The ranking, with what it cost
    """
    if not callable(select) and select not in ("best", "safest"):
        raise ValueError(f"select must be 'best', 'safest' or a function of a policy's record; got {select!r}")
    profiler = Profiler(policies, env, **options)
    order = list(range(len(profiler.policies)))
    sizes = [len(order)]
    while sizes[-1] > 2:
        sizes.append((sizes[-1] + 1) // 2)
    left = len(order) * len(sizes)
    if total_episodes is not None:
        left = check_integer(f"total_episodes, for {len(order)} policies,", total_episodes, sum(sizes))
    for done, size in enumerate(sizes):
        each = max(1, left // (size * (len(sizes) - done)))
        left -= each * size
        profiler.run(order[:size], each)
        keys = _keys(profiler.records(order[:size]), select)
        order[:size] = [order[place] for place in np.lexsort([order[:size], *keys[::-1]])]
    records = profiler.records(order)
    n_episodes = sum(record.n_episodes for record in records)
    kept = apply_key(select, records) > -np.inf if callable(select) else np.ones(len(order), bool)
    if not kept.any():
        raise ValueError(f"The select function excluded all {len(order)} policies:\n{records[:10]}")
    order = list(compress(order, kept))
    pairs = zip(order, compress(records, kept), strict=True)
    named = Records(replace(record, name=record.name or ("" if record.id else str(i))) for i, record in pairs)
    return Ranking(order, [profiler.policies[index] for index in order], named, n_episodes, profiler.n_steps)


def _keys(records: Records, select: Select) -> list[Any]:
    """What to sort by, the most important first. Lower is better."""
    means = [-record.mean_return for record in records]
    if callable(select):
        return [-apply_key(select, records), means]
    if select == "safest":
        return [[record.mean_cost for record in records], [-record.cvar for record in records], means]
    return [means]
