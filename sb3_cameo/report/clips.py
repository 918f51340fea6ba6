"""One episode of each policy in the env's own pictures, as a sheet of frames that the page plays."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from PIL import Image

from sb3_cameo.analysis.comparison import PairedRuns
from sb3_cameo.analysis.watching import Sight, first_env, watch
from sb3_cameo.archive.records import number
from sb3_cameo.report.figures import data_url

# The most frames of a clip, the frames in a row of its sheet, and the most pixels along a side of one.
N_FRAMES, COLUMNS, PIXELS = 80, 9, 320
# A sheet loses quality until it takes no more than this.
MAX_BYTES, QUALITIES = 500_000, (75, 40, 10)


class Clip(NamedTuple):
    """
    :param url: Its sheet, which has this many ``columns`` and ``rows`` of frames of this ``width`` and ``height``
    :param captions: One for each frame
    """

    url: str
    columns: int
    rows: int
    width: int
    height: int
    captions: list[str]


def film(runs: PairedRuns) -> list[Clip]:
    """Each policy's episode from the first seed, all at one pace. There are none if the env does not render."""
    env = first_env(runs.profiler.env)
    if (
        env is None
        or "rgb_array" not in env.metadata.get("render_modes", ())
        or env.render_mode not in (None, "rgb_array")
    ):
        return []
    stride = -(-max(len(own[0].rewards) for own in runs.episodes) // N_FRAMES)
    with _rendering(env.unwrapped):
        try:
            _frame(env)
        except Exception as error:
            warnings.warn(f"The report has no clips, because the env could not render: {error!r}", stacklevel=2)
            return []
        return [_clip(watch(runs.profiler, index, runs.seed, _frame, stride)) for index in range(len(runs.episodes))]


@contextmanager
def _rendering(env: Any) -> Iterator[None]:
    """Turn rendering on for a while. What that adds to the env is removed again, since a canvas cannot be pickled."""
    before = dict(vars(env))
    env.render_mode = "rgb_array"
    try:
        yield
    finally:
        for name in vars(env).keys() - before.keys():
            delattr(env, name)
        vars(env).update({name: None for name, value in before.items() if value is None})


def _frame(env: gym.Env) -> Image.Image:
    image = Image.fromarray(np.asarray(env.render(), np.uint8)).convert("RGB")
    return image.reduce(-(-max(image.size) // PIXELS))


def _clip(sights: list[Sight]) -> Clip:
    (width, height), rows = sights[0].seen.size, -(-len(sights) // COLUMNS)
    sheet = Image.new("RGB", (COLUMNS * width, rows * height), "white")
    for index, sight in enumerate(sights):
        sheet.paste(sight.seen, (index % COLUMNS * width, index // COLUMNS * height))
    for quality in QUALITIES:
        sheet.save(file := io.BytesIO(), "webp", quality=quality, method=1)
        if file.tell() <= MAX_BYTES:
            break
    captions = [f"step {sight.step}, return {number(sight.total)}" for sight in sights]
    return Clip(data_url("webp", file.getvalue()), COLUMNS, rows, width, height, captions)
