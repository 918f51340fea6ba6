"""The tasks on which ten policies are scored, and each method's budget. All were fixed before any tuning."""

from dataclasses import dataclass, field, replace
from typing import Any

from benchmarks import adapters
from benchmarks.holdout import HOLDOUT, SLALOM, SPARE
from benchmarks.tasks import TASKS, Task

TEN = 10
#: The spread takes its scale from the baseline, so a task that serves only here keeps its own units.
UNSCALED = (1.0,)


@dataclass(frozen=True)
class Case:
    """
    A task, and what is spent on it.

    :param task: The task. Without a threshold, only the model's own ``predict`` is scored.
    :param budget: CAMEO's env steps, verification included
    :param ppo_budget: Env steps of one seed of PPO
    :param policy: CAMEO's ``policy`` and any ``policy_kwargs``
    """

    task: Task
    budget: int
    ppo_budget: int
    policy: dict[str, Any] = field(default_factory=lambda: {"policy": "MlpPolicy"})


def _mujoco(env_id: str, threshold: float, n_episodes: int = 40) -> Task:
    return Task(env_id, env_id, threshold, UNSCALED, n_episodes)


def _minigrid(name: str, threshold: float, limit: int, namespace: str = adapters.FLAT) -> Task:
    """``limit`` is the env's own ``max_steps``, which its spec does not give."""
    return Task(name, adapters.minigrid(namespace, f"MiniGrid-{name}-v0"), threshold, UNSCALED, scoring_limit=limit)


def _by_name(*cases: Case) -> dict[str, Case]:
    return {case.task.name: case for case in cases}


HARD = _by_name(
    Case(_mujoco("HalfCheetah-v5", 5200), 3_000_000, 1_000_000),
    Case(replace(TASKS["Hopper-v5"], threshold=3200), 2_000_000, 1_000_000),
    Case(_mujoco("Walker2d-v5", 3100), 3_000_000, 1_000_000),
    Case(_mujoco("Reacher-v5", -5, n_episodes=100), 1_500_000, 1_000_000),
    Case(_minigrid("DoorKey-5x5", 0.9, 250), 250_000, 100_000),
    Case(_minigrid("LavaGapS6", 0.85, 144), 1_000_000, 500_000),
    Case(_minigrid("DoorKey-6x6", 0.9, 360, adapters.IMAGE), 1_000_000, 300_000, adapters.CNN),
)
SMALL = _by_name(
    Case(TASKS["CartPole-v1"], 500_000, 100_000),
    Case(TASKS["Acrobot-v1"], 500_000, 300_000),
    Case(TASKS["MountainCar-v0"], 500_000, 1_000_000),
    Case(TASKS["Pendulum-v1"], 500_000, 100_000),
    *(
        Case(TASKS[name], 500_000, 200_000)
        for name in ("Gridworld", "Cliff", "CliffWalking-v1-100", "FrozenLake-v1", "FrozenLake8x8-v1")
    ),
)
WAYS = _by_name(
    *(
        Case(task, 1_000_000, 300_000)
        for task in (SPARE["Errands"], HOLDOUT["Doors"], SPARE["Harbours"], HOLDOUT["Lure"], SLALOM)
    )
)
#: Further kinds of task, mostly for the ablations.
OTHER = _by_name(
    *(Case(task, 300_000, 300_000) for name, task in (HOLDOUT | SPARE).items() if name not in WAYS),
)
SLOW = _by_name(Case(Task("highway-fast-v0", adapters.HIGHWAY, None, UNSCALED, scoring_limit=30), 20_000, 20_000))
#: Nothing is tuned on these: they are run once, when the defaults are settled.
SET_ASIDE = _by_name(
    # The threshold in Gymnasium's registry.
    Case(_mujoco("InvertedDoublePendulum-v5", 9100), 1_000_000, 1_000_000),
    # RL Zoo's benchmark gives PPO 0.963 after 100,000 steps. The threshold and budget are then those of DoorKey-5x5.
    Case(_minigrid("Unlock", 0.9, 288), 250_000, 100_000),
)
CASES = HARD | SMALL | WAYS | OTHER | SLOW | SET_ASIDE
GROUPS = {"hard": HARD, "small": SMALL, "ways": WAYS, "other": OTHER, "set-aside": SET_ASIDE}
