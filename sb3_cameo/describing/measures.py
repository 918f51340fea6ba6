"""The keys of ``info`` that a user wants in the records."""

import warnings
from collections.abc import Collection, Mapping, Sequence

from sb3_cameo.rollouts.measures import Measures

#: Keys to sum over each episode, or a dict from each key to ``"sum"``, ``"mean"``, ``"last"`` or ``"max"``.
Wanted = Sequence[str] | Mapping[str, str] | None


def as_measured(measures: Wanted) -> tuple[tuple[str, str], ...]:
    """Check the user's argument, and pair each key with how to reduce it."""
    if isinstance(measures, list | tuple) and all(isinstance(key, str) for key in measures):
        measures = dict.fromkeys(measures, "sum")
    if not isinstance(measures, Mapping | None):
        raise ValueError(f"measures must be a list of keys of info, or a dict such as {{key: 'max'}}; got {measures!r}")
    Measures(measured := tuple((measures or {}).items()))
    return measured


def warn_of_missing_measures(keys: Collection[str]) -> None:
    """A key may be given only now and then, so one that is never seen cannot be refused."""
    if keys:
        warnings.warn(f"No step's info has held {sorted(keys)}, so those measures are NaN. Check them.", stacklevel=4)
