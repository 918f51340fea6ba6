"""Numbers that describe an episode, each with the words for having less or more of it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sb3_cameo.archive.evidence import LENGTH
from sb3_cameo.archive.records import bounded_columns
from sb3_cameo.describing.glossary import Column, Glossary
from sb3_cameo.rollouts import Episode

# Wider observations are images or tables, of which a single coordinate tells little.
MAX_COLUMNS = 1024


class Trait(NamedTuple):
    """
    :param subject: What it is about. A description mentions each subject once.
    :param less: The words for a lower value; likewise ``more``
    :param kind: ``"share"``, from 0 to 1; ``"mean"`` of a coordinate, which its ``"spread"`` follows; or ``"amount"``
    :param unit: What follows its figures
    """

    subject: str
    less: str
    more: str
    kind: str
    unit: str = ""


def _quantity(name: str, kind: str) -> Trait:
    return Trait(name, f"{name} lower", f"{name} higher", kind)


def descriptor_traits(width: int) -> list[Trait]:
    """Those of the user's own behaviour descriptor."""
    return [_quantity(f"behaviour[{index}]", "amount") for index in range(width)]


def outcome_traits(measured: Sequence[str] = ()) -> list[Trait]:
    """Those of ``outcome_values``."""
    length = Trait("episode length", "shorter episodes", "longer episodes", "amount", " steps")
    return [length, *(_quantity(name, "amount") for name in ("cost", *measured))]


def outcome_values(outcomes: np.ndarray, n_measures: int = 0) -> np.ndarray:
    """The columns of ``Evidence.outcomes`` that are traits. The return is not: it says how well, and not how."""
    return outcomes[:, [LENGTH, *bounded_columns(n_measures)[1:]]]


def mean_traits(columns: Sequence[Column]) -> list[Trait]:
    """The mean of each column."""
    return [
        Trait(name, f"{name} less often", f"{name} more often", "share") if flag else _quantity(name, "mean")
        for name, flag, *_ in columns
    ]


def moment_traits(columns: Sequence[Column]) -> list[Trait]:
    """Those of ``moment_values``."""
    traits = []
    for trait in mean_traits(columns):
        spread = Trait(trait.subject, f"{trait.subject} varies less", f"{trait.subject} varies more", "spread")
        traits += [trait, spread] if trait.kind == "mean" else [trait]
    return traits


def moment_values(columns: Sequence[Column], means: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    """Each column's mean over an episode and, unless it is a flag, its standard deviation."""
    kept = [wanted for column in columns for wanted in (True, not column.flag)]
    return np.stack([means, spreads], -1).reshape(*means.shape[:-1], -1)[..., kept]


def visit_traits(states: Sequence[Column]) -> tuple[list[Trait], np.ndarray]:
    """One trait for all the states that share a name, and the matrix that sums their visits."""
    names = np.array([state.name for state in states])
    traits, places = [], list(dict.fromkeys(names.tolist()))
    members = names[:, None] == np.array(places)
    for name, size in zip(places, members.sum(0).tolist(), strict=True):
        if size == 1:
            traits.append(Trait(name, f"visits {name} less often", f"visits {name} more often", "share"))
        else:
            traits.append(Trait(name, f"visits less of {name}", f"visits more of {name}", "amount", " states"))
    return traits, members.astype(np.float64)


class EpisodeTraits:
    """
    Reads traits off whole episodes: their outcomes, observations and actions.

    :param measured: The keys of the user's measures
    """

    def __init__(self, glossary: Glossary, measured: Sequence[str] = ()):
        self._glossary, self._n_measures = glossary, len(measured)
        self._columns = glossary.observations if len(glossary.observations) <= MAX_COLUMNS else []
        self._places: np.ndarray | None
        seen, self._places = visit_traits(self._columns) if glossary.tabular else (moment_traits(self._columns), None)
        self.traits = [*outcome_traits(measured), *moment_traits(glossary.actions), *seen]

    def values(self, episodes: Sequence[Episode], outcomes: np.ndarray) -> np.ndarray:
        """One row for each episode, and one column for each trait."""
        return np.hstack([outcome_values(outcomes, self._n_measures), [self._of_steps(each) for each in episodes]])

    def _of_steps(self, episode: Episode) -> np.ndarray:
        glossary, reached = self._glossary, episode.observations[1:]
        actions = glossary.flat_actions(episode.actions)
        done = moment_values(glossary.actions, actions.mean(0), actions.std(0))
        if not self._columns:
            return done
        if self._places is not None:
            return np.r_[done, self._places[np.unique(reached)].sum(0)]
        rows = glossary.raw(reached)
        return np.r_[done, moment_values(self._columns, rows.mean(0), rows.std(0))]
