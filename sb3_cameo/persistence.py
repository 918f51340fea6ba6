"""What a saved model holds beyond SB3's attributes, and what becomes of it when ``load`` changes a setting."""

from typing import Any

import numpy as np

from sb3_cameo.rollouts.horizon import Horizon
from sb3_cameo.rollouts.normalization import Snapshot
from sb3_cameo.search import state
from sb3_cameo.search.migration import migrate
from sb3_cameo.search.search import Search


def dump(search: Search, horizon: Horizon, statistics: Snapshot) -> dict[str, Any]:
    """Nested dicts of arrays."""
    return state.dump(search) | {"horizon": np.array([horizon.longest, horizon.settled]), "normalization": statistics}


def restore(saved: dict[str, Any], blank: Search) -> tuple[Search, Horizon, Snapshot]:
    """The inverse of ``dump``, for any format, with the settings and the kind of policy of ``blank``."""
    longest, settled = saved["horizon"].tolist()
    search = state.restore(blank, saved if "layouts" in saved else migrate(saved, blank))
    return search, Horizon(longest=longest, settled=settled), statistics_of(saved)


def statistics_of(saved: dict[str, Any]) -> Snapshot:
    """The saved statistics of a ``VecNormalize``."""
    return saved.get("normalization", {})


def discard_replaced(saved: dict[str, Any], changed: set[str], kwargs: dict[str, Any]) -> None:
    """Remove the state of a part that the arguments of ``load`` replace, or refuse if the set depends on it."""
    if "behaviour" in changed and "archive" in saved:
        raise ValueError(
            "behaviour cannot be changed on loading: the saved set was described by the old one. "
            "If it is the same function, pass it in custom_objects."
        )
    if "curiosity" in changed or not isinstance(kwargs.get("curiosity"), str | None):
        # Formats 1 and 2 keep it with the chains.
        saved.get("chains", saved).pop("curiosity", None)


def apply_changes(search: Search, changed: set[str], seed: int | None, has_env: bool) -> None:
    """Bring a restored search in line with the settings that ``load`` has changed, and with a new env."""
    if "seed" in changed:
        entropy = None if seed is None else [seed, int(search.rng.integers(2**63))]
        search.rng.bit_generator.state = np.random.default_rng(entropy).bit_generator.state
    if changed & {"cost", "max_episode_steps"}:
        search.forget_episodes()
    elif has_env:
        search.doubt_scores()
