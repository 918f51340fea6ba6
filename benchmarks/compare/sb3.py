"""
SB3's algorithms with RL Zoo's hyperparameters, restarted over seeds. Their solving checkpoints are the set.

The scorer picks those checkpoints at no cost to the peer, in steps or in time, so its precision is always 1.
"""

from contextlib import suppress
from itertools import count

from stable_baselines3.common.callbacks import BaseCallback

from benchmarks import zoo
from benchmarks.compare.recorder import Recorder
from benchmarks.scoring import Verdict, judge

ALGOS = ("ppo", "dqn", "a2c", "ars")
# A checkpoint is scored after an update, at most once in this many steps.
INTERVAL = 2000
# A model is replaced at the end of the Zoo's budget, or sooner at this multiple of the steps that it took to solve.
PATIENCE = 4


class _Restart(Exception):
    """Ends one model's training at once, which a callback's return value cannot do for ARS."""


class _Collector(BaseCallback):
    """Adds one model's solving checkpoints to ``solving``. Earlier models took ``spent`` steps."""

    def __init__(self, recorder: Recorder, solving: list[Verdict], spent: int):
        super().__init__()
        self.recorder, self.solving, self.spent = recorder, solving, spent
        self.checked_at, self.solved_at = 0, float("inf")

    def _on_step(self) -> bool:
        self.recorder.advance(self.spent + int(self.model.num_timesteps))
        return True

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps >= self.checked_at + INTERVAL:
            self._check()
            if self.checked_at >= PATIENCE * self.solved_at:
                raise _Restart

    def _on_training_end(self) -> None:
        self._check()

    def _check(self) -> None:
        self.checked_at = int(self.model.num_timesteps)
        with self.recorder.paused():
            verdict = judge(self.model, self.recorder.task, self.model.get_vec_normalize_env(), give_up=True)
        if verdict.solves:
            self.solving.append(verdict)
            self.solved_at = min(self.solved_at, self.checked_at)
            self.recorder.advance(self.spent + self.checked_at, changed=True)


def run(algo: str, seed: int, recorder: Recorder) -> None:
    """Train one model after another. Building them is not charged."""
    solving: list[Verdict] = []
    spent = 0
    recorder.start(solving.copy)
    for restart in count():
        with recorder.paused():
            model, budget = zoo.build(algo, recorder.task.env_id, 1000 * seed + restart, recorder.task)
        with suppress(_Restart):
            model.learn(budget, _Collector(recorder, solving, spent))
        spent += int(model.num_timesteps)
