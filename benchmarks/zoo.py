"""
SB3 baselines with RL Zoo's tuned hyperparameters, cached under ``benchmarks/cache``.

    python -m benchmarks.zoo train ppo CartPole-v1 --seeds 0 1 2
    python -m benchmarks.zoo solve ppo Pendulum-v1 --seeds 0 1 2
"""

import argparse
import json
import time
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict, dataclass
from functools import partial
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
import yaml  # type: ignore[import-untyped]
from gymnasium.envs.registration import parse_env_id
from gymnasium.wrappers import DtypeObservation
from sb3_contrib import ARS, QRDQN, TQC, TRPO
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from benchmarks import adapters
from benchmarks.scoring import score
from benchmarks.tasks import TASKS, Task

CACHE = Path(__file__).parent / "cache"
ALGOS: dict[str, Any] = {cls.__name__.lower(): cls for cls in (A2C, ARS, DQN, PPO, QRDQN, SAC, TQC, TRPO)}
N_CHECKPOINTS, MAX_INTERVAL = 100, 4096  # a model is scored so often within the Zoo's budget, or after so many steps
#: PPO's settings in highway-env's own example, ``scripts/sb3_highway_ppo.py``. The Zoo has none.
HIGHWAY_PPO = {
    "policy": "MlpPolicy",
    "policy_kwargs": {"net_arch": [256, 256]},
    "n_timesteps": 20_000,
    "n_envs": 6,
    "n_steps": 128,
    "batch_size": 64,
    "learning_rate": 5e-4,
    "gamma": 0.8,
}


@dataclass(frozen=True)
class Trained:
    """
    A trained model and what it cost.

    :param model: The model, loaded without an env
    :param vec_normalize: The frozen statistics of its observations, if it was trained with any
    :param steps: Env steps taken
    :param cpu_seconds: CPU time of ``learn()``
    """

    model: BaseAlgorithm
    vec_normalize: VecNormalize | None
    steps: int
    cpu_seconds: float


@dataclass(frozen=True)
class TimeToSolve:
    """
    The cost of training up to the first checkpoint that solves a task.

    :param solved: Whether any did; if not, the cost is that of the Zoo's whole budget
    :param steps: Env steps of training
    :param cpu_seconds: CPU time of training, without that of scoring
    :param mean_return: The scorer's mean at the last checkpoint
    """

    solved: bool
    steps: int
    cpu_seconds: float
    mean_return: float


def _entry(entries: dict[str, Any], algo: str, env_id: str) -> dict[str, Any]:
    """Choose among the Zoo's entries for an algorithm."""
    namespace = parse_env_id(env_id)[0]
    if algo == "ppo" and env_id == adapters.HIGHWAY:
        return HIGHWAY_PPO
    if algo == "ppo" and namespace in (adapters.FLAT, adapters.IMAGE):
        # The Zoo's MiniGrid entries share these settings. Our envs bring their own wrappers.
        entry = {key: value for key, value in entries["MiniGrid-DoorKey-5x5-v0"].items() if key != "env_wrapper"}
        return entry if namespace == adapters.FLAT else entry | adapters.CNN | {"normalize": False}
    versions = [key for key in entries if parse_env_id(key)[:2] == parse_env_id(env_id)[:2]]
    return entries[env_id if env_id in entries else max(versions, default="default")]


def hyperparameters(algo: str, env_id: str) -> dict[str, Any]:
    """
    Read RL Zoo's entry for an env, or else for another version of it, or else the Zoo's default.

    PPO has settings of its own on the envs of ``benchmarks.adapters``.

    :param algo: A key of ``ALGOS``
    :param env_id: A Gymnasium id
    :return: The entry, with its schedules and Python expressions evaluated
    """
    if algo not in ALGOS:
        raise ValueError(f"Unknown algorithm {algo!r}: choose from {sorted(ALGOS)}")
    # Importing rl_zoo3 would replace Gymnasium's TimeLimit in the whole process, so only its files are read.
    path = distribution("rl_zoo3").locate_file(f"rl_zoo3/hyperparams/{algo}.yml")
    params = deepcopy(_entry(yaml.safe_load(path.read_text()), algo, env_id))
    if unsupported := params.keys() & {"env_wrapper", "vec_env_wrapper", "frame_stack", "noise_type", "callback"}:
        raise ValueError(f"RL Zoo's entry for {algo} on {env_id} needs {sorted(unsupported)}, which is not supported")
    for key, value in params.items():
        if isinstance(value, str) and value.startswith("lin_"):
            params[key] = LinearSchedule(float(value.removeprefix("lin_")), 0.0, 1.0)
        elif isinstance(value, str) and key in ("policy_kwargs", "normalize"):
            params[key] = eval(value, {"nn": th.nn})  # the Zoo writes these as Python
        elif isinstance(value, list) and key == "train_freq":
            params[key] = tuple(value)
    return params


def build(algo: str, env_id: str, seed: int, task: Task | None = None) -> tuple[BaseAlgorithm, int]:
    """Return an untrained model on one torch thread, and the Zoo's budget for it."""
    th.set_num_threads(1)
    params = hyperparameters(algo, env_id)
    budget, n_envs = int(params.pop("n_timesteps")), params.pop("n_envs", 1)
    env_kwargs = params.pop("env_kwargs", {})
    make = partial(gym.make, env_id, **env_kwargs) if task is None else task.make
    # SB3's buffers keep the space's dtype, and would store a normalised view as bytes.
    as_float = partial(DtypeObservation, dtype=np.float32) if parse_env_id(env_id)[0] == adapters.FLAT else None
    # For ARS the Zoo's n_envs counts worker processes; the model itself takes one env.
    env: VecEnv = make_vec_env(make, 1 if algo == "ars" else n_envs, seed, wrapper_class=as_float)
    if normalize := params.pop("normalize", False):
        env = VecNormalize(env, gamma=params.get("gamma", 0.99), **({} if normalize is True else normalize))
    return ALGOS[algo](env=env, seed=seed, device="cpu", **params), budget


def write_record(path: Path, record: dict[str, Any]) -> None:
    """Write a record atomically, since its presence marks a cache entry as complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".partial")
    draft.write_text(json.dumps(record))
    draft.replace(path)


def cost_file(algo: str, env_id: str, seed: int, budget: int, task: Task | None = None) -> Path:
    """Return the file that exists once ``train`` has cached this model, which lies beside it."""
    options = "".join(f"_{key}={value}" for key, value in task.env_kwargs.items()) if task else ""
    return CACHE / f"{algo}_{env_id.replace('/', '-')}{options}_{budget}_seed{seed}" / "cost.json"


def train(algo: str, env_id: str, seed: int, total_timesteps: int | None = None, task: Task | None = None) -> Trained:
    """
    Train a model with RL Zoo's hyperparameters, or fetch it from the cache.

    :param algo: A key of ``ALGOS``, such as ``"ppo"``
    :param env_id: A Gymnasium id
    :param seed: Seed of the model and its envs
    :param total_timesteps: Budget in env steps; the Zoo's by default
    :param task: A task on this env, whose ``env_kwargs`` are to be used
    :return: The final model and its cost
    """
    budget = total_timesteps or int(hyperparameters(algo, env_id)["n_timesteps"])
    cost = cost_file(algo, env_id, seed, budget, task)
    folder, statistics = cost.parent, cost.with_name("vecnormalize.pkl")
    if not cost.exists():
        model, _ = build(algo, env_id, seed, task)
        start = time.process_time()
        model.learn(budget)
        cpu_seconds = time.process_time() - start
        folder.mkdir(parents=True, exist_ok=True)
        model.save(folder / "model.zip")
        if (normalizer := model.get_vec_normalize_env()) is not None:
            normalizer.save(str(statistics))
        write_record(cost, {"steps": int(model.num_timesteps), "cpu_seconds": cpu_seconds})
    vec_normalize = None
    if statistics.exists():
        vec_normalize = VecNormalize.load(str(statistics), make_vec_env(env_id, seed=seed))
        vec_normalize.training = vec_normalize.norm_reward = False
    return Trained(ALGOS[algo].load(folder / "model.zip", device="cpu"), vec_normalize, **json.loads(cost.read_text()))


class _Solved(Exception):
    """Ends training at once, which a callback's return value cannot do between rollouts."""


class _Checkpoints(BaseCallback):
    """Scores the model after an update, at most once in ``interval`` steps, and stops the clock meanwhile."""

    def __init__(self, task: Task, interval: int):
        super().__init__()
        self.task, self.interval = task, interval
        self.latest = TimeToSolve(False, 0, 0.0, float("nan"))

    def _on_training_start(self) -> None:
        self.resumed = time.process_time()

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps >= self.latest.steps + self.interval:
            self._check()

    def _on_training_end(self) -> None:
        self._check()

    def _check(self) -> None:
        cpu_seconds = self.latest.cpu_seconds + time.process_time() - self.resumed
        result = score([self.model], self.task, self.model.get_vec_normalize_env())
        self.latest = TimeToSolve(result.solves[0], int(self.model.num_timesteps), cpu_seconds, result.means[0])
        if self.latest.solved:
            raise _Solved
        self.resumed = time.process_time()


def time_to_solve(algo: str, task: Task | str, seed: int) -> TimeToSolve:
    """
    Train with RL Zoo's hyperparameters and schedules until a checkpoint solves a task, or fetch the cached cost.

    :param algo: A key of ``ALGOS``, such as ``"ppo"``
    :param task: A task, or its name
    :param seed: Seed of the model and its envs
    :return: The cost of training
    """
    if isinstance(task, str):
        if task not in TASKS:
            raise ValueError(f"Unknown task {task!r}: choose from {list(TASKS)}")
        task = TASKS[task]
    path = CACHE / f"solve_{algo}_{task.name}_{task.threshold}_seed{seed}.json"
    if not path.exists():
        model, budget = build(algo, task.env_id, seed, task)
        checkpoints = _Checkpoints(task, min(budget // N_CHECKPOINTS, MAX_INTERVAL))
        with suppress(_Solved):
            model.learn(budget, checkpoints)
        write_record(path, asdict(checkpoints.latest))
    return TimeToSolve(**json.loads(path.read_text()))


def main() -> None:
    """Fill the cache from the command line."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=["train", "solve"])
    parser.add_argument("algo", choices=sorted(ALGOS))
    parser.add_argument("env", help="a Gymnasium id to train on, or the name of a task to solve")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--steps", type=int, help="budget of a train job (default: the Zoo's)")
    args = parser.parse_args()
    for seed in args.seeds:
        cost = (
            train(args.algo, args.env, seed, args.steps)
            if args.job == "train"
            else time_to_solve(args.algo, args.env, seed)
        )
        note = "" if getattr(cost, "solved", True) else ", not solved"
        print(f"{args.algo} {args.env} seed {seed}: {cost.steps} steps, {cost.cpu_seconds:.1f} CPU s{note}", flush=True)


if __name__ == "__main__":
    main()
