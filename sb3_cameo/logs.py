"""What a run shows of its progress: the logger's table, and the progress bar."""

import sys
import time

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ProgressBarCallback
from stable_baselines3.common.utils import safe_mean


def write_logs(model: BaseAlgorithm, metrics: dict[str, float]) -> None:
    """Write SB3's usual metrics to the model's logger, and those of ``metrics`` that have a value."""
    elapsed = max((time.time_ns() - model.start_time) / 1e9, sys.float_info.epsilon)
    record = model.logger.record
    record("time/iterations", model._n_updates, exclude="tensorboard")
    record("time/episodes", model._episode_num, exclude="tensorboard")
    record("time/fps", int((model.num_timesteps - model._num_timesteps_at_start) / elapsed))
    record("time/time_elapsed", int(elapsed), exclude="tensorboard")
    record("time/total_timesteps", model.num_timesteps, exclude="tensorboard")
    recent = {
        "rollout/ep_rew_mean": safe_mean([info["r"] for info in model.ep_info_buffer or []]),
        "rollout/ep_len_mean": safe_mean([info["l"] for info in model.ep_info_buffer or []]),
        "rollout/success_rate": safe_mean(list(model.ep_success_buffer or [])),
    }
    for key, value in (recent | metrics).items():
        if np.isfinite(value):
            record(key, value)
    model.logger.dump(step=model.num_timesteps)


def with_progress_bar(callback: BaseCallback) -> BaseCallback:
    """An initialised callback, followed by a progress bar."""
    (bar := _ProgressBar()).init_callback(callback.model)
    both = CallbackList([callback, bar])
    both.model = callback.model
    return both


class _ProgressBar(ProgressBarCallback):
    """SB3's bar assumes that each call stands for one step of every env."""

    def _on_step(self) -> bool:
        self.pbar.update(self.num_timesteps - self.model._num_timesteps_at_start - self.pbar.n)
        return True
