"""Verifying the generator's draws."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from sb3_cameo.archive.standings import MAX_EPISODES, MIN_PILOT, Standings
from sb3_cameo.archive.verifier import TEN, bar, loss, passing
from sb3_cameo.policies.batch import Player
from sb3_cameo.rollouts import Episode, Job

# Draws allowed for each policy asked for.
MAX_DRAWS = 5
# A draw is given up once it has had this many times the episodes that a typical member's evidence would take.
PATIENCE = 4


def verified_draws(
    now: Standings, draw: Callable[[int], list[Player]], run: Callable[[Sequence[Job]], Iterable[Episode]], n: int
) -> list[Player]:
    """
    Up to ``n`` draws that pass the set's own test at its present level, the surest first. The set does not change.

    :param draw: Gives so many new policies
    :param run: Gives the episodes of some jobs
    """
    verifier, utility = now.verifier, now.verifier.utility
    usual = float(np.median((now.price / now.estimates.length)[now.members]))
    players: list[Player] = []
    returns: list[np.ndarray] = []
    alive: list[int] = []
    while True:
        evidence = np.array([verifier.evidence(row, MIN_PILOT) for row in returns])
        losses = sum(map(loss, evidence))
        worth = np.array([utility.values(row).mean() for row in returns])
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
        for player in draw(n_new) if (n_new := min(n - len(alive), MAX_DRAWS * n - len(players))) > 0 else ():
            sizes[len(players)] = MIN_PILOT
            alive, players, returns = [*alive, len(players)], [*players, player], [*returns, np.zeros(0)]
        if not sizes:
            return [players[row] for row, passed in zip(alive, passing(evidence[alive], losses), strict=True) if passed]
        for episode in run([Job(row, players[row]) for row, size in sizes.items() for _ in range(size)]):
            net = episode.total_reward - utility.cost_weight * episode.cost
            returns[episode.ticket] = row = np.append(returns[episode.ticket], net)
            verifier = replace(
                verifier,
                floor=min(verifier.floor, net),
                ceiling=max(verifier.ceiling, net),
                deterministic=verifier.deterministic and bool(np.isclose(net, row[0], rtol=1e-9, atol=0)),
            )
