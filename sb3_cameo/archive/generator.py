"""A generative model of the near-optimal policies."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from stable_baselines3.common.policies import BasePolicy

from sb3_cameo.archive.farthest import farthest_first
from sb3_cameo.archive.intervals import interval
from sb3_cameo.archive.spans import span_around
from sb3_cameo.archive.verdicts import Verdicts
from sb3_cameo.policies.actor import Actor
from sb3_cameo.policies.batch import Player


@dataclass(frozen=True)
class GeneratorSettings:
    """
    :param capacity: The most unverified centres, and the most weights that they hold
    :param proven: A candidate with this many fresh episodes, a standard error above the level, counts as a member here
    :param rank: A draw moves towards this many neighbours
    :param jitter: Noise on every weight, relative to its size and to the spread, so that no draw is a copy
    :param spread: The least and the most of the way to its neighbours that a draw may go
    :param fails_one_in: The spread settles where one probe in this many clearly fails
    :param allowed: If more episodes from unverified centres miss the level, their draws fall as the square of that
    :param episodes: Those of one probe
    :param n_probes: A new fit takes the place of the old once it has had this many, or as many as the old one
    :param refit_growth: It is fitted again once the steps have grown by this factor
    :param steering: The share of probes that only give an unverified centre one episode. The rate leaves them out.
    """

    capacity: tuple[int, int] = (1024, 2**20)
    proven: int = 8
    rank: int = 4
    jitter: float = 0.02
    spread: tuple[float, float] = (0.1, 0.4)
    fails_one_in: int = 32
    allowed: float = 0.06
    episodes: int = 4
    n_probes: int = 16
    refit_growth: float = 1.3
    steering: float = 0.7


class Generated(list[BasePolicy]):
    """
    A list of policies, with the ``success_rate`` of the generator that drew them and its 95% ``success_interval``.

    The rate is NaN if no draw has been tried since the generator was last fitted.
    """

    success_rate: float
    success_interval: tuple[float, float]


class Centre(NamedTuple):
    """A policy that is verified, or that has looked good in a few real or imagined episodes."""

    actor: Actor
    weights: np.ndarray
    behaviour: np.ndarray


@dataclass(eq=False)
class Fit:
    """
    A mixture with a component at each centre: the convex hull of it and its nearest neighbours. Only probes are added.

    :param centres: The members first
    :param share: The chance that a draw comes from one of the others
    :param level: That for which it was fitted; likewise the ``steps``
    :param successes: Whether each probe's mean reached the level
    """

    centres: Sequence[Centre]
    n_members: int
    scale: np.ndarray
    share: float
    spread: float
    level: float
    steps: int
    successes: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))

    def __post_init__(self) -> None:
        self._points = np.array([centre.behaviour for centre in self.centres]) / self.scale
        self._policies = [centre[:2] for centre in self.centres]

    @property
    def success_rate(self) -> float:
        """The share of probes that succeeded."""
        return float(self.successes.mean()) if len(self.successes) else np.nan

    @property
    def success_interval(self) -> tuple[float, float]:
        """Its 95% interval."""
        return interval(self.successes.astype(float), 0, 1) if len(self.successes) else (0.0, 1.0)

    def choose(self, rng: np.random.Generator, n: int, share: float | None = None) -> np.ndarray:
        """The centres of ``n`` draws. Each is used once before any other of its kind is used twice."""
        n_others = rng.binomial(n, self.share if share is None else share)
        members, others = np.split(np.arange(len(self.centres)), [self.n_members])
        rows = [np.resize(rng.permutation(members), n - n_others), np.resize(rng.permutation(others), n_others)]
        return rng.permutation(np.concatenate(rows))

    def draw_from(self, rng: np.random.Generator, row: int) -> Player:
        """A new policy from one component. A member mixes only with members."""
        settings, (actor, weights, _) = Generator.settings, self.centres[row]
        among = np.arange(self.n_members if row < self.n_members else len(self.centres))
        steps = span_around(self._policies, self._points, row, among, settings.rank)
        offset = settings.jitter * np.abs(weights) * rng.standard_normal(len(weights))
        if len(steps):
            offset += rng.random() * rng.dirichlet(np.full(len(steps), 0.5)) @ steps
        return Player(actor, (weights + self.spread * offset).astype(np.float32))

    def draw(self, rng: np.random.Generator, n: int) -> list[Player]:
        """``n`` new policies."""
        return [self.draw_from(rng, row) for row in self.choose(rng, n).tolist()]


class Probe(NamedTuple):
    """A draw to try, its number of episodes, and the fit whose rate it counts for unless it only steers."""

    player: Player
    size: int
    fit: Fit | None


@dataclass
class Generator:
    """
    Collects good policies, fits a mixture to them now and then, and learns from probes how far to trust it.

    :param tally: The steering probes that missed the level, and all of them. Both fade.
    :param fit: The one that users draw from
    """

    settings = GeneratorSettings()

    spread: float = 0.3
    tally: np.ndarray = field(default_factory=lambda: np.zeros(2))
    fit: Fit | None = None

    def __post_init__(self) -> None:
        self._next: Fit | None = None
        self._pool: dict[bytes, Centre] = {}
        self._level = -np.inf if self.fit is None else self.fit.level
        if self.fit is not None:
            self._pool = _by_behaviour(self.fit.centres[self.fit.n_members :])

    def offer(self, centres: Iterable[Centre], now: Verdicts) -> None:
        """Add policies that have looked good. An extractor of its own would make each too large to keep."""
        self._follow(now)
        self._pool |= _by_behaviour(centre for centre in centres if not centre.actor.embeds)
        most, most_weights = self.settings.capacity
        size = len(next(reversed(self._pool.values())).weights) if self._pool else 0
        if len(self._pool) > 2 * min(most, most_weights // max(size, 1)):
            self._thin(now, _members(now))

    def current(self, now: Verdicts, steps: int) -> Fit:
        """The fit to draw from. There must be a member, or one that awaits a new verdict."""
        self._follow(now)
        return self.fit or self._fitted(now, steps)

    def probes(self, rng: np.random.Generator, now: Verdicts, steps: int, n: int) -> list[Probe]:
        """Draws to try, from a new fit if that is due."""
        self.fit = fit = self.current(now, steps)
        if self._next is None and steps >= self.settings.refit_growth * fit.steps:
            self._next = self._fitted(now, steps)
        fit = self._next or fit
        n_steering = rng.binomial(n, self.settings.steering * (len(fit.centres) > fit.n_members))
        steering = [Probe(fit.draw_from(rng, row), 1, None) for row in fit.choose(rng, n_steering, 1).tolist()]
        return steering + [Probe(player, self.settings.episodes, fit) for player in fit.draw(rng, n - n_steering)]

    def observe(self, probe: Probe, values: np.ndarray, level: float) -> None:
        """Learn from the episodes of one probe."""
        settings, success = self.settings, bool(values.mean() >= level)
        if probe.fit is None:
            self.tally = self.tally * (1 - 1 / (16 * settings.n_probes)) + (not success, 1)
            return
        plausible = values.mean() + values.std(ddof=1) / np.sqrt(len(values)) >= level
        self.spread = float(
            np.clip(self.spread * 0.7 ** (-1 / settings.fails_one_in if plausible else 1), *settings.spread)
        )
        probe.fit.successes = np.append(probe.fit.successes, success)
        if self._next and self.fit and len(self._next.successes) >= min(settings.n_probes, len(self.fit.successes)):
            self.fit, self._next = self._next, None

    def most_different(self, now: Verdicts, n: int) -> list[Centre]:
        """The unverified policies that lie furthest from the members and from each other."""
        return self._thin(now, _members(now))[:n]

    def _follow(self, now: Verdicts) -> None:
        """What looked good at a lower level says nothing of this one."""
        if now.level > self._level + 1e-5 * abs(now.level):
            self.fit, self._next, self._pool, self._level = None, None, {}, now.level

    def _thin(self, now: Verdicts, members: list[Centre]) -> list[Centre]:
        known = _by_behaviour(members)
        if not (pool := [centre for key, centre in self._pool.items() if key not in known]):
            return []
        most, most_weights = self.settings.capacity
        points = np.array([centre.behaviour for centre in (*members, *pool)]) / now.positions.scale
        order = farthest_first(points, range(len(members) or 1), len(members) + most)[len(members) :]
        kept = [pool[row - len(members)] for row in order.tolist()]
        kept = kept[: np.cumsum([len(centre.weights) for centre in kept]).searchsorted(most_weights)]
        self._pool = _by_behaviour(kept)
        return kept

    def _fitted(self, now: Verdicts, steps: int) -> Fit:
        others = self._thin(now, members := _members(now))
        failing = (self.tally[0] + 0.5) / (self.tally[1] + 1)
        # A user has the members already, so each counts for less.
        share = min((self.settings.allowed / failing) ** 2, len(others) / (len(others) + len(members) / 4))
        return Fit([*members, *others], len(members), now.positions.scale, share, self.spread, now.level, steps)


def _members(now: Verdicts) -> list[Centre]:
    proven = (now.estimates.count >= Generator.settings.proven) & (now.margin >= now.estimates.error)
    rows = np.flatnonzero(now.member | proven if len(now.members) else now.estimates.ex_member)
    candidates = [now.candidates[row] for row in rows.tolist()]
    return [Centre(each.actor, each.evidence.weights, each.evidence.behaviour) for each in candidates]


def _by_behaviour(centres: Iterable[Centre]) -> dict[bytes, Centre]:
    return {centre.behaviour.tobytes(): centre for centre in centres}
