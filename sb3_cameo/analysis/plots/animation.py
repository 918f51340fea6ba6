"""Policies side by side, in the env's own pictures."""

from pathlib import Path
from typing import Any

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.animation import FuncAnimation

from sb3_cameo.analysis.lineup import Policies, name_policies
from sb3_cameo.analysis.plots.style import INK
from sb3_cameo.analysis.profiles import record_episodes
from sb3_cameo.checks import check_integer, check_number

# Larger frames are thinned to at most this many pixels a side.
MAX_PIXELS = 800


class _Camera(gym.Wrapper):
    """Films the first episode. A VecEnv would reset the env before the last frame could be taken."""

    def __init__(self, env: gym.Env, stride: int):
        super().__init__(env)
        self.stride, self.steps, self.total, self.over = stride, 0, 0.0, False
        self.shots: list[tuple[np.ndarray, str]] = []

    def reset(self, **kwargs: Any) -> Any:
        result = self.env.reset(**kwargs)
        self.over = bool(self.shots)
        if not self.over:
            self._shoot()
        return result

    def step(self, action: Any) -> Any:
        result = _, reward, terminated, truncated, _ = self.env.step(action)
        if not self.over:
            self.steps, self.total = self.steps + 1, self.total + float(reward)
            if terminated or truncated or self.steps % self.stride == 0:
                self._shoot()
        return result

    def _shoot(self) -> None:
        frame = np.asarray(self.env.render())
        thin = -(-max(frame.shape[:2]) // MAX_PIXELS)
        self.shots.append((frame[::thin, ::thin].copy(), f"step {self.steps}, return {self.total:.4g}"))


def animate(
    policies: Policies,
    env: gym.Env | str,
    path: str | Path | None = None,
    *,
    seed: int = 0,
    max_episode_steps: int = 500,
    stride: int = 1,
    fps: float | None = None,
) -> FuncAnimation:
    """
    Play one episode of each policy side by side, all from the same reset seed.

    :param policies: As for ``profile``
    :param env: A single env made with ``render_mode="rgb_array"``, or an id
    :param path: Where to save it: a ``.gif``, or a video if ffmpeg is installed
    :param seed: The reset seed
    :param max_episode_steps: The most steps to show
    :param stride: Steps between frames. All frames are held in memory.
    :param fps: Frames a second; by default the env's own pace
    :return: The animation. In a notebook, show it with ``IPython.display.HTML(animation.to_jshtml())``.
    """
    items, names = name_policies(policies)
    env = gym.make(env, render_mode="rgb_array") if isinstance(env, str) else env
    if not isinstance(env, gym.Env) or env.render_mode != "rgb_array":
        raise ValueError("animate needs an env id, or a single Gymnasium env made with render_mode='rgb_array'.")
    stride = check_integer("stride", stride)
    fps = check_number("fps", env.metadata.get("render_fps", 30) / stride if fps is None else fps, 0, above=True)
    films = []
    for item in items:
        camera = _Camera(env, stride)
        record_episodes([item], camera, seed=seed, max_episode_steps=max_episode_steps)
        films.append(camera.shots)

    height, width = films[0][0][0].shape[:2]
    columns = min(len(films), 2 if width > 2 * height else 3 if len(films) != 4 else 2)
    rows, inches = -(-len(films) // columns), 4.4 if width > 2 * height else 3.0
    size = (columns * inches, rows * (inches * height / width + 0.4))
    figure, grid = plt.subplots(rows, columns, figsize=size, squeeze=False, layout="constrained")
    panels = []
    for index, ax in enumerate(grid.flat):
        ax.set_axis_off()
        if index < len(films):
            ax.set_title(names[index] or f"policy {index}", loc="left", size=10, weight="bold", color=INK)
            panels.append((ax.imshow(films[index][0][0]), ax.set_title(" ", loc="right", size=9, color=INK)))
    figure.draw_without_rendering()
    figure.set_layout_engine("none")

    def show(time: int) -> list[Any]:
        for (image, caption), film in zip(panels, films, strict=True):
            frame, text = film[min(time, len(film) - 1)]
            image.set_data(frame)
            caption.set_text(text)
        return []

    # The last frame is held for a second.
    animation = FuncAnimation(figure, show, max(map(len, films)) + round(fps), interval=1000 / fps)
    if path is not None:
        animation.save(path, "pillow" if Path(path).suffix.lower() == ".gif" else None)
    plt.close(figure)
    return animation
