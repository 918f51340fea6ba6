"""Spares the tests of nominees that were only lucky, where a table of transitions can tell."""

import numpy as np

from sb3_cameo.archive.evidence import Evidence
from sb3_cameo.archive.standings import ENTER, Standings
from sb3_cameo.guidance.table_critic import TableCritic
from sb3_cameo.search.chains import Chains

# The table is wrong where observations hide part of the state, so this share of nominees goes through regardless.
UNSCREENED = 1 / 16
# With more distinct transitions than this, a forecast takes longer than the episodes that it would spare.
MAX_EDGES = 2**13


def plausible(nominees: list[Evidence], chains: Chains, now: Standings | None, worth: float) -> list[Evidence]:
    """
    The nominees whose forecast return could be verified, or is as good as the leader's.

    All are kept unless returns are noisy and the table's forecast for the leader agrees with its episodes.

    :param worth: The env steps that a test may take
    """
    critic, actor = chains.critic, chains.basis.actor
    if not isinstance(critic, TableCritic) or now is None or now.leader is None or not now.pooled:
        return nominees
    if not critic.ready or critic.n_edges > MAX_EDGES:
        return nominees
    lowest = min(now.low_level, now.best_mean)
    if not (nominees := [nominee for nominee in nominees if nominee.values(chains.settings.utility).mean() >= lowest]):
        return []
    weights = np.array([evidence.weights for evidence in (now.entries[now.leader].evidence, *nominees)])
    outputs = actor.outputs(weights, np.tile(np.arange(actor.n_inputs), (len(weights), 1)))
    leader, *forecasts = critic.returns(outputs.argmax(2))
    if abs(leader - now.best_mean) > 4 * now.error[now.leader] + now.slack:
        return nominees
    bar = min(now.level + ENTER * np.sqrt(now.pooled * now.length[now.leader] / worth), leader - now.slack / 2)
    kept = np.greater_equal(forecasts, bar) | (chains.rng.random(len(nominees)) < UNSCREENED)
    return [nominee for nominee, keep in zip(nominees, kept, strict=True) if keep]
