"""A model of the env, learned from the steps that were taken."""

import numpy as np

from sb3_cameo.policies.basis import input_statistics
from sb3_cameo.rehearsal.regressor import N_MEASURED, Regressor, Units
from sb3_cameo.rehearsal.replay import Replay, Steps
from sb3_cameo.rollouts.features import Features

MOTION_ARCH, OUTCOME_ARCH = (48, 48), (24, 24)
# The networks' units are chosen again once the observations are spread this many times wider or narrower.
DRIFT = 1.6
# The model is believed this far beyond the range of the observations seen, as a share of that range.
LEEWAY = 0.15
#: Most episodes that ``move`` takes at once.
MAX_COLUMNS = 1024


class Dynamics:
    """
    Two networks: one predicts the next observation, and the other the reward and whether the episode ends there.

    :param features: The shared view of actions
    :param rng: The only source of randomness
    """

    def __init__(self, features: Features, rng: np.random.Generator):
        self.features, self.rng, self.replay = features, rng, Replay(features, rng)
        self._width = width = len(features.mean)
        self._motion = Regressor(rng, [width + features.action_width, *MOTION_ARCH, width])
        self._outcome = Regressor(rng, [2 * width + features.action_width, *OUTCOME_ARCH, 3])
        self._mean = self._scale = self._reach = np.zeros(width, np.float32)
        #: How often it has been trained.
        self.version = 0

    def train(self, n_updates: int) -> None:
        """Fit both networks further."""
        self._survey(steps := self.replay.all())
        width, n_actions = self._width, self.features.action_width
        mean, scale = np.pad(self._mean, (0, n_actions)), np.pad(self._scale, (0, n_actions), constant_values=1)
        changes = steps.following - steps.observations
        self._motion.fit(steps.inputs, changes / self._reach, np.subtract, Units(mean, scale, self._reach), n_updates)
        # What the network cannot predict is taken to be noise. The median leaves out rare jumps.
        steps = self.replay.draw(MAX_COLUMNS)
        misses = (np.median(self.misses(steps.inputs, steps.following), 0) * self._reach)[:, None]
        self._noise = 1.5 * misses * self.rng.standard_normal((width, 4 * MAX_COLUMNS), np.float32)

        steps = self.replay.draw(2 * N_MEASURED, with_endings=True)
        centres, spreads = self._reward_units[:, steps.ended.astype(int)]
        targets = np.column_stack([(steps.rewards - centres) / np.where(spreads > 0, spreads, 1), steps.ended])
        units = Units(np.append(self._mean, mean), np.append(self._scale, scale), np.append(self._reward_units[1], 1))
        self._outcome.fit(np.hstack([steps.following, steps.inputs]), targets, _outcome_slopes, units, n_updates // 2)
        self.version += 1

    def misses(self, inputs: np.ndarray, following: np.ndarray) -> np.ndarray:
        """How far off each prediction is, for rows as in ``Steps``, in units of the changes' size."""
        changes = self._motion(np.pad(inputs.T, ((0, 1), (0, 0)), constant_values=1)).T
        return np.abs(inputs[:, : self._width] + changes - following) / self._reach

    def move(self, inputs: np.ndarray, out: np.ndarray) -> None:
        """
        Write the next observations.

        :param inputs: A column for each episode: its observation, its action's features, and a one
        """
        following, start = self._motion(inputs), self.rng.integers(3 * MAX_COLUMNS)
        following += self._noise[:, start : start + out.shape[1]]
        following += inputs[: self._width]
        if len(self._switches):
            low, high = self._clamps[:, self._switches]
            following[self._switches] = np.where(2 * following[self._switches] > low + high, high, low)
        np.minimum(np.maximum(following, self._clamps[0], out=following), self._clamps[1], out=out)

    def judge(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """
        Each step's reward, whether it ends the episode, and whether it has gone where the model knows nothing.

        :param inputs: A column for each step: the observation that it reached, and then what ``move`` was given
        """
        (going, ending, logits), reached = self._outcome(inputs), inputs[: self._width]
        ended, strayed = (((reached < low) | (reached > high)).any(0) for low, high in (self._walls, self._fence))
        if self._terminates:
            ended |= logits > 0
        rewards = np.where(ended, ending + self._reward_units[0, 1], going + self._reward_units[0, 0])
        return np.clip(rewards, *self._reward_range), ended, strayed

    def _survey(self, steps: Steps) -> None:
        """Choose the units, and find the bounds."""
        mean, scale = np.array(input_statistics(steps.following), np.float32)
        if (np.maximum(scale, self._scale) > DRIFT * np.minimum(scale, self._scale)).any():
            changes = (steps.following - steps.observations) / scale
            self._reach = scale * np.maximum(np.sqrt(np.square(changes).mean(0)), 1e-6)
            self._mean, self._scale = mean, scale
        # Last steps often pay on another scale. A constant reward has a spread of zero, and so is exact.
        kinds = [steps.rewards[steps.ended == kind].astype(np.float64) for kind in (False, True)]
        self._reward_units = np.array([(k.mean(), k.std()) if len(k) else (0, 0) for k in kinds], np.float32).T
        self._reward_range, self._terminates = (steps.rewards.min(), steps.rewards.max()), steps.ended.any()
        self._clamps, self._walls, self._fence = _bounds(steps)
        low, high = self._clamps[..., 0]
        # Coordinates that are only ever on or off.
        self._switches = np.flatnonzero(((steps.observations == low) | (steps.observations == high)).all(0))


def _bounds(steps: Steps) -> np.ndarray:
    """
    For each end of the range in which episodes go on: where it clamps, where it ends them, and where belief ends.

    A search soon finds any place where a network lets a policy through a limit, so limits are read off the data.

    :return: An array of shape (3, 2, observations, 1)
    """
    going, last = np.vstack([steps.observations, steps.following[~steps.ended]]), steps.following[steps.ended]
    low, high = going.min(0), going.max(0)
    bounds = []
    for edge, side in ((low, -1), (high, 1)):
        leeway = side * LEEWAY * (high - low)
        wall = (side * (last - edge) > 0).sum(0) >= 2
        clamped = ((going == edge).sum(0) >= 8) & ~wall
        bounds.append([np.where(clamped, edge, edge + 2 * leeway), np.where(wall, edge, side * np.inf), edge + leeway])
    return np.array(bounds, np.float32).swapaxes(0, 1)[..., None]


def _outcome_slopes(outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Of the squared error of the reward of the step's own kind, and the cross-entropy of its ending."""
    slopes, ended = outputs - targets[:, :1], targets[:, 1]
    slopes[:, 0] *= 1 - ended
    slopes[:, 1] *= ended
    slopes[:, 2] = (1 + np.tanh(outputs[:, 2] / 2)) / 2 - ended
    return slopes
