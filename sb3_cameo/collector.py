"""A model's episodes under way: their runner, the count of their steps, and what SB3's callbacks see of them."""

import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback

from sb3_cameo.rollouts import Ending, Episode, Job
from sb3_cameo.rollouts.engine import runner_for
from sb3_cameo.rollouts.envs import resynchronize, reward_threshold, time_limit
from sb3_cameo.rollouts.horizon import Horizon
from sb3_cameo.rollouts.runner import Runner
from sb3_cameo.rollouts.watch import Watcher
from sb3_cameo.rollouts.workers import WorkerPool
from sb3_cameo.search.search import Search


class Collector:
    """
    Does for CAMEO what ``collect_rollouts`` does for PPO, and keeps the same attributes of the model up to date.

    :param model: The model, whose env is run
    """

    def __init__(self, model: BaseAlgorithm):
        self._model = model
        self.horizon = Horizon()
        self.runner: Runner | None = None
        self._watcher: Watcher | None = None

    def stop(self, gently: bool = True) -> None:
        """Close the runner, if there is one."""
        if (runner := self.runner) is not None:
            runner.close(gently)
            self.runner = None
            self._count(runner)

    def reset(self, search: Search) -> None:
        """Forget the episodes under way, and make the env ready for a reset."""
        model, env = self._model, self._model.env
        assert env is not None
        self.stop()
        model._last_obs = None
        search.forget_jobs()
        model.policy.set_training_mode(False)
        resynchronize(env)
        if model.seed is not None:
            # A new seed each time, so that a resumed run does not replay its episodes.
            env.seed(int(search.rng.integers(2**31)))
        self.horizon.fixed, self.horizon.limited = search.settings.max_episode_steps, time_limit(env) is not None
        search.threshold = reward_threshold(env)

    def start(self, search: Search, n_workers: int) -> Runner:
        """Make a runner with no episode under way. It follows ``reset``."""
        model, actor, cost = self._model, search.actor, search.settings.cost
        measured = search.settings.measured
        assert model.env is not None
        if n_workers:
            seed = int(search.rng.integers(2**31))
            self.runner = WorkerPool(model.env, actor, self.horizon, cost, measured, n_workers, seed)
        else:
            if model._last_obs is None:
                model._last_obs = model.env.reset()  # type: ignore[assignment]
            self.runner = runner_for(model.env, model._last_obs, actor, self.horizon, cost, measured)
        self.watch(self._watcher is not None)
        return self.runner

    def resume(self) -> bool:
        """Whether the episodes that were under way at the end of the last ``learn()`` can go on."""
        return self.runner is not None and self.runner.resume()

    def watch(self, has_callbacks: bool) -> None:
        """Say whether callbacks will see each step. They can spoil the episodes, unless those are run by workers."""
        env = None if isinstance(self.runner, WorkerPool) else self._model.env
        self._watcher = Watcher(env) if has_callbacks else None

    def intact_runner(self, warn: bool = True) -> Runner | None:
        """The runner, or None if a callback has used or replaced the env."""
        if self._watcher is not None and self._watcher.disturbed():
            if warn:
                warnings.warn(
                    "A callback used the training env, so the episodes under way are lost. Give it an env of its own.",
                    stacklevel=4,
                )
            self.stop()
        return self.runner

    def roll_out(self, runner: Runner, callback: BaseCallback) -> bool:
        """Step until an env needs a job or the budget is spent. Returns False if a callback asks to stop."""
        runner.limit = runner.n_steps + self._model._total_timesteps - self._model.num_timesteps
        try:
            if (watcher := self._watcher) is None:
                runner.advance()
                return True
            while runner.ready:
                self._show_observations(runner)
                step = runner.step()
                self._count(runner)
                watcher.mark()
                callback.update_locals(step)
                if not callback.on_step():
                    return False
                if watcher.disturbed() or self.runner is None:
                    break
            return True
        finally:
            self._count(runner)
            if runner is self.runner:
                self._show_observations(runner)

    def collect(self, runner: Runner) -> list[Any]:
        """The episodes that have ended since the last call. They are added to the model's counts and buffers."""
        model, episodes = self._model, runner.collect()
        assert model.ep_info_buffer is not None and model.ep_success_buffer is not None
        self._count(runner)
        model.ep_info_buffer.extend(filter(None, runner.episode_infos))
        complete = [episode for episode in episodes if episode.ending != Ending.ABANDONED]
        model.ep_success_buffer.extend(episode.success for episode in complete if not math.isnan(episode.success))
        model._episode_num += len(episodes)
        if model._total_timesteps:
            model._update_current_progress_remaining(model.num_timesteps, model._total_timesteps)
        return episodes

    def play(self, jobs: Sequence[Job]) -> Iterator[Episode]:
        """Run just these jobs to their ends, with no callback."""
        runner = self.runner
        assert runner is not None
        for episodes in runner.run(jobs):
            self._count(runner)
            yield from episodes

    def _count(self, runner: Runner) -> None:
        self._model.num_timesteps += runner.count()

    def _show_observations(self, runner: Runner) -> None:
        """As in PPO, a callback finds here the observations for which the step's actions were chosen."""
        if (present := runner.present()) is not None:
            self._model._last_obs, self._model._last_episode_starts = present
