"""The steps of the episodes under way in several envs."""

from typing import Any, NamedTuple

import numpy as np

from sb3_cameo.rollouts.episodes import Ending, Episode

ENDINGS = list(Ending)


class Closed(NamedTuple):
    """Episodes that have ended, one row each. ``last`` holds their final inputs."""

    envs: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    last: np.ndarray
    uids: np.ndarray
    returns: np.ndarray
    endings: np.ndarray
    successes: np.ndarray
    costs: np.ndarray


class Logs:
    """
    Time-major logs, from which the episodes that have ended are copied many at a time.

    :param inputs: A batch of inputs, for its shape and type; likewise ``actions``
    :param extras: The same for optional fields of ``Episode``, by name
    """

    def __init__(self, inputs: np.ndarray, actions: np.ndarray, **extras: np.ndarray):
        self.inputs, self.actions = (np.zeros((64, *like.shape), like.dtype) for like in (inputs, actions))
        self.rewards = np.zeros((64, len(inputs)))
        self.extras = {name: np.zeros((64, *like.shape), like.dtype) for name, like in extras.items()}
        #: The episodes that ``extract`` will copy out.
        self.closed: list[Closed] = []

    def keep(self, oldest: int, now: int) -> None:
        """Move rows ``oldest`` to ``now`` to the front of logs with room for as many again."""
        assert not self.closed
        kept = now - oldest

        def moved(old: np.ndarray) -> np.ndarray:
            new = np.empty((2 * kept + 64, *old.shape[1:]), old.dtype)
            new[:kept] = old[oldest:now]
            return new

        self.inputs, self.actions, self.rewards = map(moved, (self.inputs, self.actions, self.rewards))
        self.extras = {name: moved(log) for name, log in self.extras.items()}

    def extract(self) -> list[Episode]:
        """The episodes closed since the last call. They are views of arrays that they share."""
        if not self.closed:
            return []
        closed, self.closed = Closed(*map(np.concatenate, zip(*self.closed, strict=True))), []
        width = self.rewards.shape[1]
        # Each episode gets one row more than it has steps, for its last input.
        ends = (closed.lengths + 1).cumsum()
        firsts = ends - closed.lengths - 1
        cells = ((closed.starts - firsts) * width + closed.envs).repeat(closed.lengths + 1)
        cells += np.arange(0, ends[-1] * width, width)
        inputs, actions, rewards, *extras = (
            log.reshape(-1, *log.shape[2:]).take(cells, 0, mode="clip")
            for log in (self.inputs, self.actions, self.rewards, *self.extras.values())
        )
        inputs[ends - 1] = closed.last
        columns = (firsts, ends - 1, closed.uids, closed.returns, closed.endings, closed.successes, closed.costs)
        episodes = [
            Episode(uid, inputs[a : b + 1], actions[a:b], rewards[a:b], total, ENDINGS[ending], success, cost)
            for a, b, uid, total, ending, success, cost in zip(*(column.tolist() for column in columns), strict=True)
        ]
        for name, log in zip(self.extras, extras, strict=True):
            parts: list[Any] = [log[a:b] for a, b in zip(firsts.tolist(), (ends - 1).tolist(), strict=True)]
            episodes = [episode._replace(**{name: part}) for episode, part in zip(episodes, parts, strict=True)]
        return episodes
