"""Pictures of a grid, drawn with NumPy alone."""

from collections.abc import Sequence
from functools import cache

import numpy as np

TILE = 64  # pixels
BACKGROUND, WHITE, AGENT = (250, 249, 246), (255, 255, 255), (37, 99, 235)
COLORS = {".": (232, 229, 221), "S": (200, 220, 248), "G": (46, 160, 103), "X": (226, 110, 92), "#": (84, 92, 108)}


@cache
def _tile(cell: str, has_agent: bool) -> np.ndarray:
    """Draw one cell. Each shape is a signed distance, negative inside, which gives smooth edges."""
    axis = (np.arange(TILE) + 0.5) / TILE - 0.5
    x, y = np.meshgrid(axis, axis)

    def box(x0: float, y0: float, half_width: float, half_height: float, radius: float) -> np.ndarray:
        dx, dy = np.abs(x - x0) - half_width + radius, np.abs(y - y0) - half_height + radius
        return np.hypot(dx.clip(0), dy.clip(0)) + np.maximum(dx, dy).clip(None, 0) - radius

    distance = np.hypot(x, y)
    shapes = [(box(0, 0, 0.47, 0.47, 0.1), COLORS[cell])]
    if cell == "S":
        shapes += [(np.abs(distance - 0.17) - 0.025, AGENT)]
    elif cell == "X":
        shapes += [(distance - 0.35, (165, 66, 60)), (distance - 0.28, (104, 40, 44)), (distance - 0.2, (48, 22, 30))]
    elif cell == "G":
        pennant = np.maximum(-0.16 - x, 0.9 * np.abs(y + 0.11) + 0.38 * (x - 0.27))
        shapes += [(pennant, (255, 221, 110)), (box(-0.16, 0, 0.028, 0.31, 0.028), WHITE)]
    elif cell == "#":
        bricks = ((-0.2, -0.27, 0.18), (0.2, -0.27, 0.18), (0, 0, 0.24), (-0.2, 0.27, 0.18), (0.2, 0.27, 0.18))
        shapes += [(box(x0, y0, half_width, 0.11, 0.03), (116, 125, 142)) for x0, y0, half_width in bricks]
    if has_agent:
        eyes = np.hypot(np.abs(x) - 0.09, y + 0.04) - 0.05
        shapes += [(distance - 0.31, WHITE), (distance - 0.27, AGENT), (eyes, WHITE)]
    tile = np.full((TILE, TILE, 3), BACKGROUND, dtype=float)
    for shape, color in shapes:
        tile += (0.5 - TILE * shape).clip(0, 1)[..., None] * (color - tile)
    return tile.round().astype(np.uint8)


def draw_image(rows: Sequence[str], agent: tuple[int, int]) -> np.ndarray:
    """
    Draw a grid as an image.

    :param rows: The layout
    :param agent: Row and column of the agent
    :return: RGB pixels, ``TILE`` of them along each side of a cell
    """
    return np.vstack(
        [np.hstack([_tile(cell, (i, j) == agent) for j, cell in enumerate(row)]) for i, row in enumerate(rows)]
    )


def draw_text(rows: Sequence[str], agent: tuple[int, int]) -> str:
    """
    Draw a grid as text.

    :param rows: The layout
    :param agent: Row and column of the agent, shown as ``@``
    :return: One line for each row
    """
    return "".join(
        " ".join("@" if (i, j) == agent else cell for j, cell in enumerate(row)) + "\n" for i, row in enumerate(rows)
    )
