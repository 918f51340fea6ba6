"""Episodes played on the learned model, many at a time."""

from typing import NamedTuple

import numpy as np

from sb3_cameo.policies.actor import Actor
from sb3_cameo.policies.dense import DenseBatch
from sb3_cameo.rehearsal.dynamics import Dynamics

# Steps between looks at which episodes have ended. They are left out once less than this share goes on.
CHUNK, REPACK = 8, 0.75
# The calls of one step take as long as this many episodes do.
CALL_COST = 100


class Imagined(NamedTuple):
    """
    One row for each episode.

    :param means: Mean of each observation feature, and then of each action feature
    :param spreads: Their standard deviations
    :param work: Steps computed in all, with an allowance for the calls
    """

    returns: np.ndarray
    lengths: np.ndarray
    means: np.ndarray
    spreads: np.ndarray
    work: int


def imagine(model: Dynamics, actor: Actor, weights: np.ndarray, starts: np.ndarray, floors: np.ndarray) -> Imagined:
    """
    Play one episode for each row of the arguments.

    An episode is given up if its return falls below its floor, or if it goes where the model knows nothing. It then
    gains no more, and if it was losing it goes on doing so, down to one and a half times the floor.
    """
    features, horizon, (n, width) = model.features, model.replay.horizon, starts.shape
    n_features = width + features.action_width
    returns, lengths, sums = np.zeros(n), np.zeros(n), np.zeros((2, n_features, n))
    rows, alive, given_up, observations, work = np.arange(n), np.ones(n, bool), np.zeros(n, bool), starts.T, 0
    for begun in range(0, horizon, CHUNK):
        if not begun or alive.mean() < REPACK:
            rows, observations, alive = rows[alive], observations[:, alive], alive[alive]
            policies, path = DenseBatch(actor, len(rows)), np.ones((n_features + 1, CHUNK + 1, len(rows)), np.float32)
            policies.set(slice(None), weights[rows])
        path[:width, 0] = observations
        for step in range(size := min(CHUNK, horizon - begun)):
            path[width:-1, step] = features.actions(actor.decode(policies.outputs(path[:width, step].T))).T
            model.move(path[:, step], path[:width, step + 1])
        judged = model.judge(np.vstack([path[:width, 1 : size + 1], path[:, :size]]).reshape(-1, size * len(rows)))
        rewards, ended, strayed = (each.reshape(size, -1) for each in judged)
        counted, stops = np.empty(ended.shape, np.float32), ended | strayed
        for step in range(size):
            counted[step], alive = alive, alive > stops[step]

        values, observations = path[:-1, :size], path[:width, size]
        values[:width] -= features.mean[:, None, None]
        values[:width] /= features.scale[:, None, None]
        values *= counted
        sums[:, :, rows] += [values.sum(1), np.einsum("ftn,ftn->fn", values, values)]
        returns[rows] += (rewards * counted).sum(0)
        lengths[rows] += counted.sum(0)
        work += size * (len(rows) + CALL_COST)
        lost = alive & (returns[rows] < floors[rows])
        given_up[rows] |= lost | (counted * (strayed > ended)).any(0)
        if not (alive := alive > lost).any():
            break
    losing = given_up & (returns < 0)
    returns[losing] = np.maximum(returns * horizon / lengths, np.minimum(1.5 * floors, returns))[losing]
    means, squares = (sums / lengths).mT
    return Imagined(returns, lengths, means, np.sqrt(np.maximum(squares - np.square(means), 0)), work)
