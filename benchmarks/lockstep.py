"""Steps the scorer's envs together, where Gymnasium has no vector env of its own."""

from typing import Any

import gymnasium as gym
import numpy as np

Step = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]


class Lockstep:
    """Envs stepped together like a vector env, except that a finished one rests and costs nothing."""

    def __init__(self, envs: list[gym.Env]):
        self.envs = envs

    def reset(self, seed: int) -> tuple[np.ndarray, dict[str, Any]]:
        self.obs = np.array([env.reset(seed=seed + i)[0] for i, env in enumerate(self.envs)])
        self.terminated, self.truncated, self.successes = np.zeros((3, len(self.envs)), dtype=bool)
        return self.obs.copy(), {}

    def step(self, actions: np.ndarray) -> Step:
        rewards = np.zeros(len(self.envs))
        for i in np.flatnonzero(~(self.terminated | self.truncated)).tolist():
            self.obs[i], rewards[i], self.terminated[i], self.truncated[i], info = self.envs[i].step(actions[i])
            self.successes[i] = info.get("is_success", False)
        return self.obs.copy(), rewards, self.terminated, self.truncated, {"is_success": self.successes}


class Acrobots(Lockstep):
    """The same episodes several times faster: Acrobot's own equations of motion are applied to all states at once."""

    def reset(self, seed: int) -> tuple[np.ndarray, dict[str, Any]]:
        first = super().reset(seed)
        cores: list[Any] = [env.unwrapped for env in self.envs]
        self.core, self.states = cores[0], np.array([core.state for core in cores], dtype=float).T
        self.steps_left = self.envs[0].get_wrapper_attr("_max_episode_steps")
        return first

    def step(self, actions: np.ndarray) -> Step:
        core, start, torques = self.core, self.states, np.take(self.core.AVAIL_TORQUE, actions)

        def slope(states: np.ndarray) -> np.ndarray:
            return np.array(core._dsdt([*states, torques])[:4])

        k1 = slope(start)
        k2 = slope(start + core.dt / 2 * k1)
        k3 = slope(start + core.dt / 2 * k2)
        k4 = slope(start + core.dt * k3)
        self.states = start + core.dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        angles, speeds, limits = self.states[:2], self.states[2:], np.array([[core.MAX_VEL_1], [core.MAX_VEL_2]])
        angles -= 2 * np.pi * np.round(angles / (2 * np.pi))
        speeds[:] = speeds.clip(-limits, limits)
        cos, sin = np.cos(angles), np.sin(angles)
        obs = np.stack([cos[0], sin[0], cos[1], sin[1], *speeds], axis=1).astype(np.float32)
        terminated = -cos[0] - np.cos(angles[0] + angles[1]) > 1
        self.steps_left -= 1
        return obs, terminated - 1.0, terminated, np.full(len(obs), self.steps_left <= 0), {}
