"""A generative model of the set."""

from dataclasses import dataclass, field

import numpy as np
from stable_baselines3.common.policies import BasePolicy

from sb3_cameo.archive.behaviour import distances_to
from sb3_cameo.archive.standings import Standings
from sb3_cameo.policies.basis import Basis

RANK = 4
# Draws whose distances to the members are held at once.
BLOCK = 256
# Members further from a centre than this share of its length come from other chains, whose units do not line up.
REACH = 0.6
# Noise in every direction, relative to the reach of the low-rank part.
JITTER = 0.02
MIN_SPREAD, MAX_SPREAD = 0.15, 1.0
# The spread settles where one draw in this many fails.
FAILS_ONE_IN = 16
# Draws behind the success rate, and the episodes of each.
N_PROBES, PROBE_EPISODES = 64, 6


class Generated(list[BasePolicy]):
    """A list of policies, and the ``success_rate`` of the generator that drew them: NaN if it was never tried."""

    success_rate: float


@dataclass
class Generator:
    """
    A mixture of low-rank Gaussians, one at each member, spanned by the directions to its nearest members.

    Its one free parameter, ``spread``, is fitted while learning, by running a few draws.

    :param successes: Whether each of the latest draws was near-optimal
    """

    spread: float = 0.3
    successes: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))

    @property
    def success_rate(self) -> float:
        """The share of recent draws whose mean return was within a standard error of the level, or above it."""
        return float(self.successes.mean()) if len(self.successes) else np.nan

    def draw(self, rng: np.random.Generator, now: Standings, basis: Basis, n: int) -> np.ndarray:
        """The weights of ``n`` new policies. There must be a member."""
        # Every member is used once before any is used twice.
        chosen = np.resize(rng.permutation(len(now.members)), n)
        members = basis.to_positions(np.array([member.weights for member in now.evidence(now.members)]))
        centres, measure, rank = members[chosen], distances_to(members), min(RANK, len(members) - 1)
        blocks = (measure(centres[start : start + BLOCK]) for start in range(0, n, BLOCK))
        nearest = np.concatenate([block.argpartition(range(rank + 1), 1)[:, 1 : rank + 1].copy() for block in blocks])
        steps = members[nearest] - centres[:, None]
        reach = REACH**2 * np.maximum(np.square(centres).sum(1, keepdims=True), centres.shape[1])
        loadings = (np.square(steps).sum(2) <= reach) * rng.normal(0.5, 1, nearest.shape) / RANK**0.5
        offsets = np.einsum("nk,nkd->nd", loadings, steps)
        return basis.to_weights(centres + self.spread * (offsets + JITTER * rng.standard_normal(centres.shape)))

    def observe(self, values: np.ndarray, level: float) -> None:
        """Learn from the episodes of one draw."""
        success = values.mean() + values.std(ddof=1) / np.sqrt(len(values)) >= level
        self.successes = np.append(self.successes, success)[-N_PROBES:]
        self.spread = float(np.clip(self.spread * 0.7 ** (-1 / FAILS_ONE_IN if success else 1), MIN_SPREAD, MAX_SPREAD))
