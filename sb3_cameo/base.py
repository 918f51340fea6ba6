"""What CAMEO does for SB3 around the search: envs, the episodes under way, and logs."""

import sys
import time
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ProgressBarCallback
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import check_for_correct_spaces, safe_mean
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_cameo.choosing import Choice, ranked
from sb3_cameo.metrics import search_metrics
from sb3_cameo.policies.layouts import become
from sb3_cameo.rollouts import normalization
from sb3_cameo.rollouts.engine import runner_for
from sb3_cameo.rollouts.envs import AnyEnv, as_vec_env, resynchronize, reward_threshold, time_limit
from sb3_cameo.rollouts.horizon import Horizon
from sb3_cameo.rollouts.runner import Runner
from sb3_cameo.rollouts.workers import Team
from sb3_cameo.search.search import Search


class BaseCAMEO(BaseAlgorithm):
    """
    Holds the env and the runner of its episodes.

    :param policy: As in ``CAMEO``; likewise ``env``, ``verbose`` and ``device``
    :param kwargs: SB3's other arguments
    """

    _search: Search
    n_workers: int

    def __init__(self, policy: Any, env: AnyEnv | None, verbose: int, device: th.device | str, **kwargs: Any):
        # The env is attached below, because the base class refuses unbounded action spaces.
        # It is kept quiet, since it would print a device that is not chosen yet.
        super().__init__(policy, None, learning_rate=0.0, verbose=0, device=device, **kwargs)
        self.verbose, self._requested_device = verbose, device
        self._horizon = Horizon()
        self._frozen_statistics: normalization.Snapshot = {}
        # Whether the search is around a trained model, and whether the cost is a key that no info has held.
        self._from_trained = self._cost_missing = False
        self._runner: Runner | None = None
        # The policy that `self.policy` holds, whether that needs a warning, and the last shortfall warned of.
        self._shown: Choice | None = None
        self._warned_unverified, self._warned_of = False, ""
        if env is not None:
            self.env = self._wrap_env(env, self.verbose)
            self.observation_space, self.action_space = self.env.observation_space, self.env.action_space
            self.n_envs, self._vec_normalize_env = self.env.num_envs, unwrap_vec_normalize(self.env)

    @staticmethod
    def _wrap_env(env: AnyEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        return as_vec_env(env, verbose, monitor_wrapper)

    def set_env(self, env: AnyEnv, force_reset: bool = True) -> None:
        """Replace the env. The set is kept, and the next ``learn()`` first checks it on the new env."""
        env = normalization.supply(self._wrap_env(env, self.verbose), self._frozen_statistics)
        check_for_correct_spaces(env, self.observation_space, self.action_space)
        if self._statistics_are_fixed:
            normalization.freeze(env, self._frozen_statistics)
        self._drop_runner()
        self.n_envs = env.num_envs
        super().set_env(env, force_reset)
        self._search.doubt_scores()

    def close(self) -> None:
        """End any workers that are waiting for another ``learn()``. The model and its env stay usable."""
        self._drop_runner()

    def _drop_runner(self, gently: bool = True) -> None:
        if (runner := self._runner) is not None:
            runner.close(gently)
            self._runner = None
            self.num_timesteps += runner.count()

    def _drop_episodes(self) -> None:
        """Forget the episodes under way, and make the env ready for a reset."""
        env = self.env
        assert env is not None
        self._drop_runner()
        self._last_obs = None
        self._search.forget_jobs()
        self.policy.set_training_mode(False)
        resynchronize(env)
        if self.seed is not None:
            # A new seed each time, so that a resumed run does not replay its episodes.
            env.seed(int(self._search.rng.integers(2**31)))
        self._horizon.limited, self._search.threshold = time_limit(env) is not None, reward_threshold(env)

    def _new_runner(self) -> Runner:
        """A runner with no episode under way. It follows ``_drop_episodes``."""
        assert self.env is not None
        actor, cost = self._search.actor, self._search.settings.cost
        if self.n_workers:
            return Team(self.env, actor, self._horizon, cost, self.n_workers, int(self._search.rng.integers(2**31)))
        if self._last_obs is None:
            self._last_obs = self.env.reset()  # type: ignore[assignment]
        return runner_for(self.env, self._last_obs, actor, self._horizon, cost)

    @property
    def _statistics_are_fixed(self) -> bool:
        return self._search.archive is not None or (self._from_trained and bool(self._frozen_statistics))

    def _freeze_statistics(self) -> None:
        """After warm-up, hold VecNormalize still."""
        if self.env is not None and self._statistics_are_fixed:
            normalization.freeze(self.env, self._frozen_statistics)

    def _show_best(self) -> None:
        """Make ``self.policy`` the best verified policy or, while there is none, the best candidate."""
        search, old = self._search, self._shown
        if search.adopted is None and (chosen := ranked(search, 1, "best", verified=False)):
            if old is None or old.player.weights is not chosen[0].player.weights:
                self._shown = None
                become(self.policy, chosen[0].player)
            self._shown = chosen[0]

    def _init_callback(self, callback: MaybeCallback, progress_bar: bool = False) -> BaseCallback:
        callback = super()._init_callback(callback)
        if progress_bar:
            (bar := _ProgressBar()).init_callback(self)
            callback = CallbackList([callback, bar])
            callback.model = self
        return callback

    def dump_logs(self) -> None:
        """Write the metrics to the logger."""
        elapsed = max((time.time_ns() - self.start_time) / 1e9, sys.float_info.epsilon)
        record = self.logger.record
        record("time/iterations", self._n_updates, exclude="tensorboard")
        record("time/episodes", self._episode_num, exclude="tensorboard")
        record("time/fps", int((self.num_timesteps - self._num_timesteps_at_start) / elapsed))
        record("time/time_elapsed", int(elapsed), exclude="tensorboard")
        record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        metrics = {
            "rollout/ep_rew_mean": safe_mean([info["r"] for info in self.ep_info_buffer or []]),
            "rollout/ep_len_mean": safe_mean([info["l"] for info in self.ep_info_buffer or []]),
            "rollout/success_rate": safe_mean(list(self.ep_success_buffer or [])),
        }
        for key, value in (metrics | search_metrics(self._search)).items():
            if np.isfinite(value):
                record(key, value)
        self.logger.dump(step=self.num_timesteps)


class _ProgressBar(ProgressBarCallback):
    """SB3's bar assumes that each call stands for one step of every env."""

    def _on_step(self) -> bool:
        self.pbar.update(self.num_timesteps - self.model._num_timesteps_at_start - self.pbar.n)
        return True
