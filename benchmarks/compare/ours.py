"""CAMEO's default, the paper's preset, and the control."""

import warnings
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import torch as th
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv

from benchmarks.compare.recorder import Recorder
from benchmarks.scoring import Verdict
from benchmarks.tasks import Task
from sb3_cameo import CAMEO, CrankNicolson, presets
from sb3_cameo.emitters import AdaptiveChains

SETTINGS: dict[str, Callable[[], dict[str, Any]]] = {
    "cameo": dict,
    "paper": presets.algorithm_2,
    # A step of 1 forgets the chain's state, so each candidate is an independent draw from the prior.
    # The rest is CAMEO's, including the few steps that it spends on draws of its generator, which never join the set.
    "prior": lambda: {"moves": [CrankNicolson((1.0,))], "curiosity": None, "emitters": [AdaptiveChains]},
}
#: Each kind of env object, and its default width.
WIDTHS = {"plain": 8, "native": 256, "envpool": 64}


def has_env(task: Task, kind: str) -> bool:
    """Whether the task exists as this kind of env object."""
    if kind == "envpool":
        import envpool

        return not task.env_kwargs and task.env_id in envpool.list_all_envs()
    return kind == "plain" or gym.spec(task.env_id).vector_entry_point is not None


def make_envs(task: Task, kind: str, width: int, seed: int) -> Any:
    """Make ``width`` envs as one object of a kind in ``WIDTHS``. Only EnvPool must be seeded when it is made."""
    if kind == "envpool":
        import envpool

        return envpool.make_gymnasium(task.env_id, num_envs=width, num_threads=1, seed=seed * width)
    if kind == "native":
        return gym.make_vec(task.env_id, width, "vector_entry_point", **task.env_kwargs)
    return DummyVecEnv([task.make] * width)


def run(method: str, envs: Any, seed: int, recorder: Recorder) -> None:
    """Learn in pieces, which end where the recorder looks at the set."""

    def verdicts() -> list[Verdict]:
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "There are 0 verified")
                policies = model.sample_policies()
        except ValueError as error:
            if "No policy is verified" not in str(error):
                raise
            return []
        weights = (b"".join(array.numpy().tobytes() for array in each.state_dict().values()) for each in policies)
        return list(map(recorder.judge, policies, weights, strict=True))

    th.optim.Adam([th.zeros(1)])  # torch's first optimiser sets off imports, which no method is charged for
    recorder.start(verdicts)
    model = CAMEO("MlpPolicy", envs, target_return=recorder.task.threshold, seed=seed, **SETTINGS[method]())
    model.set_logger(Logger(None, []))
    while True:
        model.learn(recorder.next_look - model.num_timesteps, log_interval=None, reset_num_timesteps=False)
        recorder.advance(model.num_timesteps)
