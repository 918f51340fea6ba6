"""Policies side by side, in the env's own pictures."""

from pathlib import Path
from typing import Any

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.animation import FuncAnimation

from sb3_cameo.analysis.lineup import Policies
from sb3_cameo.analysis.plots.style import INK, plain
from sb3_cameo.analysis.profiles import Profiler, first_seed
from sb3_cameo.analysis.watching import watch
from sb3_cameo.checks import check_integer, check_number

# Larger frames are thinned to at most this many pixels a side.
MAX_PIXELS = 800


def _frame(env: gym.Env) -> np.ndarray:
    frame = np.asarray(env.render())
    thin = -(-max(frame.shape[:2]) // MAX_PIXELS)
    return frame[::thin, ::thin].copy()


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
    env = gym.make(env, render_mode="rgb_array") if isinstance(env, str) else env
    if not isinstance(env, gym.Env) or env.render_mode != "rgb_array":
        raise ValueError("animate needs an env id, or a single Gymnasium env made with render_mode='rgb_array'.")
    stride = check_integer("stride", stride)
    fps = check_number("fps", env.metadata.get("render_fps", 30) / stride if fps is None else fps, 0, above=True)
    profiler = Profiler(policies, env, max_episode_steps=max_episode_steps)
    labels = profiler.labels()
    films = [watch(profiler, index, first_seed(seed), _frame, stride) for index in range(len(labels))]

    height, width = films[0][0].seen.shape[:2]
    columns = min(len(films), 2 if width > 2 * height else 3 if len(films) != 4 else 2)
    rows, inches = -(-len(films) // columns), 4.4 if width > 2 * height else 3.0
    size = (columns * inches, rows * (inches * height / width + 0.4))
    figure, grid = plt.subplots(rows, columns, figsize=size, squeeze=False, layout="constrained")
    panels = []
    for index, ax in enumerate(grid.flat):
        ax.set_axis_off()
        if index < len(films):
            ax.set_title(plain(labels[index]), loc="left", size=10, weight="bold", color=INK)
            panels.append((ax.imshow(films[index][0].seen), ax.set_title(" ", loc="right", size=9, color=INK)))
    figure.draw_without_rendering()
    figure.set_layout_engine("none")

    def show(time: int) -> list[Any]:
        for (image, caption), film in zip(panels, films, strict=True):
            frame, step, total = film[min(time, len(film) - 1)]
            image.set_data(frame)
            caption.set_text(f"step {step}, return {total:.4g}")
        return []

    # The last frame is held for a second.
    animation = FuncAnimation(figure, show, max(map(len, films)) + round(fps), interval=1000 / fps)
    if path is not None:
        animation.save(path, "pillow" if Path(path).suffix.lower() == ".gif" else None)
    plt.close(figure)
    return animation
