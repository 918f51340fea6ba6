"""
The pyribs peers' settings for each task.

Each method was tuned on each task of the main table by an evolutionary search of its own, over 47 to 163 settings. It
maximised distinct behaviours from 1M steps at a precision of 95%, on seeds from 100 up, and on compiled copies of the
envs to make that affordable. It tried:

=====================  ===========================================================================
descriptor             5 to 8 for each task, of 2 to 4 axes
archive                25 to 40,000 cells; up to 160,000 on the deterministic grids
hidden units           0, 4, 8; also 16 off the grids
batch                  8 to 60; 30 to 120 on the deterministic grids
episodes a candidate   1 to 2, 4 or 8; 4 to 64 on FrozenLake
re-check               1 to 8 episodes on CartPole, 6 to 48 elsewhere, 100 to 1,200 on FrozenLake;
                       margin 0 to 2; share 0.3 to 0.8; best or most different first
CMA-MAE                sigma 0.3 to 3; 1 to 5 emitters; learning rate 0.003 to 1; four restart
                       rules; full or diagonal covariance (only diagonal on the deterministic grids)
MAP-Elites             sigma 0.03 to 0.8; line sigma 0 to 0.5; 30 to 400 first draws
=====================  ===========================================================================

On the hold-out tasks the descriptor is chosen for the task, and the rest is not tuned.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

METHODS = ("cma-mae", "map-elites")


class Axis(NamedTuple):
    """An axis of the archive: the ``"mean"``, ``"std"`` or ``"last"`` of a coordinate over an episode."""

    statistic: str
    coordinate: int
    low: float
    high: float
    cells: int


@dataclass(frozen=True)
class Settings:
    """
    One method's settings on one task. Inputs are divided by the scorer's own scale, which CAMEO never sees.

    :param axes: The descriptor and the size of the archive
    :param floor: CMA-MAE's ``threshold_min``: about the return of a policy that does nothing useful
    :param centre: Subtracted from the observations
    :param grid: On a grid, the shape into which a state's number unravels to give its coordinates
    :param hidden: Number of tanh units; 0 for a linear policy
    :param sigma: CMA-MAE's first step size, or MAP-Elites' isotropic one
    :param emitters: Number of emitters
    :param batch: Candidates of each emitter in a generation
    :param episodes: Episodes of each candidate
    :param learning_rate: That of CMA-MAE's archive
    :param strategy: CMA-MAE's evolution strategy
    :param restart: CMA-MAE's restart rule
    :param line_sigma: MAP-Elites' step along the line between two elites
    :param n_initial: Standard normal draws with which MAP-Elites starts
    :param recheck: Fresh episodes that an elite must pass; 0 on a deterministic task
    :param margin: Standard errors by which their mean must clear the threshold
    :param share: Most of the steps that re-checks may take. The search gets what they leave.
    :param best_first: Whether the best elites are re-checked first, and not the most different
    """

    axes: tuple[Axis, ...]
    floor: float
    centre: float | tuple[float, ...] = 0.0
    grid: tuple[int, ...] | None = None
    hidden: int = 0
    sigma: float = 1.0
    emitters: int = 1
    batch: int = 30
    episodes: int = 1
    learning_rate: float = 0.01
    strategy: str = "sep_cma_es"
    restart: str | int = "no_improvement"
    line_sigma: float = 0.2
    n_initial: int = 100
    recheck: int = 0
    margin: float = 0.0
    share: float = 0.8
    best_first: bool = False

    def describe(self, path: np.ndarray) -> list[float]:
        """Place an episode's observations in the archive's unit cube."""
        columns = np.unravel_index(path, self.grid) if self.grid else path.T
        point = []
        for statistic, coordinate, low, high, _ in self.axes:
            value = columns[coordinate][-1] if statistic == "last" else getattr(columns[coordinate], statistic)()
            point.append(min(max(float(value - low) / (high - low), 0.0), 1.0))
        return point


def _pair(shared: Settings, cma_mae: dict[str, Any], map_elites: dict[str, Any]) -> dict[str, Settings]:
    return {method: replace(shared, **own) for method, own in zip(METHODS, (cma_mae, map_elites), strict=True)}


def _untuned(floor: float, *axes: Axis, **others: Any) -> dict[str, Settings]:
    shared = replace(Settings(axes, floor, hidden=8, batch=16, recheck=12, margin=1.0, share=0.5), **others)
    return _pair(shared, {"emitters": 2}, {"sigma": 0.4})


def _rows(n_rows: int, cells: int) -> tuple[Axis, Axis]:
    return Axis("mean", 0, 0, n_rows - 1, cells), Axis("std", 0, 0, n_rows / 2, cells)


def _swing(cells: int) -> tuple[Axis, Axis]:
    return Axis("std", 1, 0, 0.04, cells), Axis("last", 1, 0, 0.06, cells)


# fmt: off
TUNED: dict[str, dict[str, Settings]] = {
    "CartPole-v1": _pair(
        Settings((Axis("mean", 0, -2.4, 2.4, 100), Axis("std", 1, 0, 1.5, 100)), 0, batch=8, recheck=1),
        {"sigma": 0.3, "emitters": 2, "learning_rate": 0.5, "strategy": "cma_es", "restart": 10},
        {"sigma": 0.8, "line_sigma": 0.5, "share": 0.3},
    ),
    "Acrobot-v1": _pair(
        Settings((), -501, centre=(0.7, 0, 0.4, 0, 0, 0)),
        {"axes": (Axis("mean", 0, 0.2, 1, 200), Axis("mean", 2, -0.3, 0.8, 200)),
         "learning_rate": 1.0, "restart": 30, "recheck": 6, "margin": 2.0},
        {"axes": (Axis("mean", 0, 0.2, 1, 20), Axis("mean", 5, -1.5, 1.5, 20)),
         "hidden": 4, "batch": 60, "sigma": 0.1, "recheck": 16, "margin": 1.0, "share": 0.3, "best_first": True},
    ),
    "CliffWalking-v1-100": _pair(
        Settings(_rows(4, 50), -101, grid=(4, 12), batch=60),
        {"axes": (*_rows(4, 54), Axis("mean", 1, 0, 11, 54)), "sigma": 3.0, "emitters": 2, "learning_rate": 0.003},
        {"sigma": 0.4, "line_sigma": 0.5, "n_initial": 400},
    ),
    "MountainCar-v0": _pair(
        Settings(_swing(50), -201, centre=(-0.5, 0), hidden=8),
        {"batch": 8, "emitters": 2, "learning_rate": 0.003, "recheck": 24, "margin": 1.0},
        {"axes": _swing(10), "batch": 16, "sigma": 0.8, "n_initial": 30, "recheck": 32, "margin": 0.5},
    ),
    "FrozenLake-v1-exact": _pair(
        Settings(_rows(4, 100), -0.01, grid=(4, 4), margin=0.5, share=0.5),
        {"axes": (Axis("mean", 0, 0, 3, 200), Axis("mean", 1, 0, 3, 200)),
         "batch": 60, "episodes": 16, "restart": 30, "recheck": 1200},
        {"hidden": 4, "batch": 8, "episodes": 4, "sigma": 0.4, "line_sigma": 0.5, "recheck": 200, "best_first": True},
    ),
    "FrozenLake8x8-v1": _pair(
        Settings(_rows(8, 200), -0.01, grid=(8, 8)),
        {"hidden": 8, "sigma": 3.0, "emitters": 2},
        {"axes": _rows(8, 400), "hidden": 4, "batch": 60, "sigma": 0.4, "line_sigma": 0.5, "n_initial": 400},
    ),
    "Doors": _untuned(-0.01, Axis("mean", 0, -1, 1, 50), Axis("mean", 1, -1, 1, 50)),
    "Lure": _untuned(-70, Axis("mean", 0, -1.25, 1.25, 50), Axis("std", 1, 0, 0.05, 50)),
    "Haystack": _untuned(-0.01, Axis("mean", 7, -1, 1, 50), Axis("std", 7, 0, 1, 50), hidden=0, episodes=2),
    "Shop": _untuned(-400, Axis("mean", 0, 0, 15, 50), Axis("std", 1, 0, 4, 50), centre=(5, 3, 0, 0), episodes=2),
    "Arm": _untuned(-160, Axis("mean", 0, -2, 2, 50), Axis("mean", 1, -3, 3, 50), centre=(0, 0, 1, 0), episodes=2),
    "Taxi-v4": _untuned(
        -2001, Axis("mean", 0, 0, 4, 20), Axis("mean", 1, 0, 4, 20), Axis("mean", 2, 0, 4, 20),
        grid=(5, 5, 5, 4), hidden=0, episodes=4, recheck=100,
    ),
    "Crate": _untuned(
        -61, Axis("mean", 0, 0, 4, 20), Axis("mean", 1, 0, 4, 20), grid=(5, 5, 5, 5), hidden=0, episodes=4, recheck=100
    ),
    "Orbit": _untuned(-0.01, Axis("std", 1, 0, 1, 50), Axis("mean", 3, -0.03, 0.03, 50)),
    "Errands": _untuned(-0.01, *(Axis("mean", flag, 0, 1, 14) for flag in (2, 3, 4))),
    "Harbours": _untuned(-0.01, Axis("mean", 0, -1, 1, 50), Axis("mean", 1, -1, 1, 50)),
    "Swap": _untuned(-180, Axis("mean", 1, -0.5, 0.5, 50), Axis("mean", 3, -0.5, 0.5, 50)),
}
# fmt: on
