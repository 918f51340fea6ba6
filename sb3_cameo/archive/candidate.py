"""A policy in the archive."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from sb3_cameo.archive import drift
from sb3_cameo.archive.evidence import COST, GROSS, LENGTH, Evidence
from sb3_cameo.archive.limits import Limits
from sb3_cameo.archive.verifier import Verifier, loss
from sb3_cameo.policies.actor import Actor
from sb3_cameo.policies.masks import apply_masks
from sb3_cameo.rollouts import Episode
from sb3_cameo.utility import CVaR, MeanReturn

#: The uid of the trained policy that ``from_model`` starts from.
ANCHOR = 0


@dataclass(frozen=True)
class Inherited:
    """
    What a release before the present test recorded of a member.

    :param places: Its places in that release's ``"diverse"``, ``"best"`` and ``"safest"`` orders
    """

    outcomes: np.ndarray
    behaviour: np.ndarray
    places: np.ndarray


@dataclass(frozen=True, eq=False)
class Candidate:
    """
    Never changed in place, so an interrupt cannot tear it.

    Its first episodes are a *pilot*, which shows whether a test is worth starting. It is then a *nominee*, and all its
    further episodes are its test.

    :param evidence: Its episodes, without those that found it. Until there is one, the behaviour is theirs.
    :param source: The name of the emitter that found it
    :param fitness: The worth that it showed then; likewise ``length``
    :param scatter: The summed squared deviations of each coordinate of its behaviour
    :param n_pilot: The episodes before its test, or None if that has not begun
    :param level: The level when its test began
    :param ex_member: Whether it was a member, and is owed a new verdict
    :param limited: The columns of its outcomes that have a limit
    """

    evidence: Evidence
    actor: Actor
    utility: MeanReturn
    source: str
    fitness: float
    length: float
    scatter: np.ndarray | float = 0.0
    n_pilot: int | None = None
    level: float = np.inf
    ex_member: bool = False
    inherited: Inherited | None = None
    limited: Sequence[int] = ()
    _verdicts: dict[Hashable, tuple[float, float, float]] = field(default_factory=dict, init=False)

    @property
    def uid(self) -> int:
        """Identifies the policy."""
        return self.evidence.uid

    @cached_property
    def returns(self) -> np.ndarray:
        """Each episode's return, less its weighted cost."""
        return self.evidence.net_returns(self.utility.cost_weight)

    @property
    def tested(self) -> list[np.ndarray]:
        """What its verdict rests on: its returns, and each limited cost."""
        return [self.returns, *(self.evidence.outcomes[:, column] for column in self.limited)]

    @cached_property
    def costs(self) -> np.ndarray:
        """Rows of the mean, the summed squared deviations and the highest, of each limited cost."""
        if not len(self.returns):
            return np.zeros((3, len(self.limited)))
        return np.array([(*_mean_and_squares(values), values.max()) for values in self.tested[1:]]).T

    @cached_property
    def streak(self) -> int:
        """How many of its last episodes were unlike all those before."""
        return max(map(drift.streak, self.tested))

    @cached_property
    def summary(self) -> np.ndarray:
        """The columns of ``Estimates``."""
        outcomes, flags = self.evidence.outcomes, (self.n_pilot is not None, self.ex_member)
        if not len(outcomes):
            return np.array([0, self.fitness, 0, self.fitness, self.length, *np.zeros(7), self.fitness, 0, *flags])
        return np.array(
            [
                len(outcomes),
                *_mean_and_squares(self.utility.values(self.returns)),
                self.returns.min(),
                *outcomes[:, [LENGTH, GROSS]].sum(0) / len(outcomes),
                *_mean_and_squares(CVaR().values(self.evidence.net_returns(0))),
                *_mean_and_squares(outcomes[:, COST]),
                _mean_and_squares(self.returns)[1],
                self.streak,
                median := np.partition(self.returns, len(outcomes) // 2)[len(outcomes) // 2],
                (median - self.returns).sum(),
                *flags,
            ]
        )

    def verdict(self, verifier: Verifier, limits: Limits) -> tuple[float, float, float]:
        """Its evidence, what it has lost, and the verifier's ``span`` for it."""
        if (known := self._verdicts.get(key := (verifier, limits.verifiers))) is None:
            evidence = lost = 0.0
            if self.n_pilot is not None:
                evidence = lost = verifier.evidence(self.returns, self.n_pilot)
                if evidence <= 0 and self.level < verifier.level:
                    # It is not to blame for a level that has risen.
                    lost = replace(verifier, level=self.level).evidence(self.returns, self.n_pilot)
                kept = limits.evidence(self.evidence.outcomes, self.n_pilot)
                evidence, lost = min(evidence, kept), min(lost, kept)
            span = verifier.span(self.returns if len(self.returns) else np.array([self.fitness]))
            self._verdicts.clear()
            self._verdicts[key] = known = evidence, loss(lost), span
        return known

    def would_play(self, episode: Episode) -> bool:
        """Whether it takes every action of this episode."""
        outputs = self.actor.outputs(self.evidence.weights[None], episode.observations[None, :-1])[0]
        actions = self.actor.decode(outputs if episode.masks is None else apply_masks(outputs, episode.masks))
        return np.array_equal(actions, episode.actions)

    def extended(self, outcomes: np.ndarray, behaviours: np.ndarray) -> Candidate:
        """This candidate with more episodes."""
        evidence, old = self.evidence.extended(outcomes, behaviours), self.evidence
        scatter = np.square(behaviours - evidence.behaviour).sum(0)
        scatter += self.scatter + len(old.outcomes) * np.square(old.behaviour - evidence.behaviour)
        return replace(self, evidence=evidence, scatter=scatter)

    def reset(self, ex_member: bool) -> Candidate:
        """The same policy with its episodes forgotten."""
        fitness, ex_member = float(self.summary[1]), ex_member or self.ex_member
        found = (self.evidence.emptied(), self.actor, self.utility, self.source, fitness, self.length)
        return Candidate(*found, ex_member=ex_member, limited=self.limited)


def _mean_and_squares(values: np.ndarray) -> tuple[float, float]:
    deviations = values - values[0]
    shift = deviations.sum() / len(values)
    deviations -= shift
    return values[0] + shift, deviations @ deviations
