"""Verifying the generator's draws."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from sb3_cameo.archive.evidence import COST, RETURN, outcomes_of
from sb3_cameo.archive.generator import Fit
from sb3_cameo.archive.verdicts import MAX_EPISODES, MIN_PILOT, Verdicts
from sb3_cameo.archive.verifier import TEN, bar, loss, passing
from sb3_cameo.policies.batch import Player
from sb3_cameo.rollouts import Episode, Job

# Draws allowed for each policy asked for.
MAX_DRAWS = 5
# A draw is given up once it has had this many times the episodes that a typical member's evidence would take.
PATIENCE = 4


def verified_draws(
    now: Verdicts, fit: Fit, rng: np.random.Generator, run: Callable[[Sequence[Job]], Iterable[Episode]], n: int
) -> list[Player]:
    """
    Up to ``n`` draws that pass the set's own test at its present level, the surest first. The set does not change.

    :param run: Gives the episodes of some jobs
    """
    verifier, utility, limits = now.verifier, now.verifier.utility, now.estimates.limits
    usual = float(np.median((now.price / now.estimates.length)[now.members]))
    players: list[Player] = []
    returns: list[np.ndarray] = []
    outcomes: dict[int, np.ndarray] = {}
    alive: list[int] = []
    while True:
        evidence = np.array([verifier.evidence(row, MIN_PILOT) for row in returns])
        evidence = np.minimum(evidence, [limits.evidence(outcomes[row], MIN_PILOT) for row in range(len(returns))])
        losses = sum(map(loss, evidence))
        worth = [utility.values(each).mean() - limits.penalty_of(outcomes[row]) for row, each in enumerate(returns)]
        alive = [row for row in alive if worth[row] >= verifier.level or len(returns[row]) < 2 * MIN_PILOT]
        alive = [row for row in alive if len(returns[row]) < min(PATIENCE * usual * bar(losses, 1), MAX_EPISODES)]
        alive.sort(key=lambda row: -evidence[row])
        places = np.arange(len(alive))
        aims = bar(losses, np.where(places == 0, 1, np.where(places < TEN, min(TEN, len(alive)), len(alive))))
        sizes = {
            row: int(np.clip(usual * (aim - evidence[row]), 1, max(len(returns[row]), 1)))
            for row, aim in zip(alive, aims, strict=True)
            if evidence[row] < aim
        }
        for player in fit.draw(rng, n_new) if (n_new := min(n - len(alive), MAX_DRAWS * n - len(players))) > 0 else ():
            sizes[len(players)] = MIN_PILOT
            alive, players, returns = [*alive, len(players)], [*players, player], [*returns, np.zeros(0)]
        if not sizes:
            return [players[row] for row, passed in zip(alive, passing(evidence[alive], losses), strict=True) if passed]
        episodes = list(run([Job(row, players[row]) for row, size in sizes.items() for _ in range(size)]))
        # They end in order of length, which tells of their returns. A test's order must not.
        for episode in (episodes[index] for index in rng.permutation(len(episodes))):
            new, old = outcomes_of([episode]), outcomes.get(episode.uid)
            outcomes[episode.uid] = rows = new if old is None else np.vstack([old, new])
            returns[episode.uid] = rows[:, RETURN] - utility.cost_weight * rows[:, COST]
            net, tested = float(returns[episode.uid][-1]), [RETURN, *limits.columns]
            same = verifier.deterministic and np.allclose(rows[-1, tested], rows[0, tested], rtol=1e-9, atol=0)
            floor, ceiling = min(verifier.floor, net), max(verifier.ceiling, net)
            verifier = replace(verifier, floor=floor, ceiling=ceiling, deterministic=same)
            pairs = zip(limits.ranges, rows[-1, limits.columns].tolist(), strict=True)
            ranges = tuple((min(low, cost), max(high, cost)) for (low, high), cost in pairs)
            limits = replace(limits, ranges=ranges, deterministic=same)
