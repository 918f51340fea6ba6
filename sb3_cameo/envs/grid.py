"""A grid with a goal, pits and walls."""

from collections.abc import Sequence
from operator import index
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_cameo.envs.drawing import draw_image, draw_text

GRIDWORLD = (
    "S..X",
    ".X..",
    "....",
    "X..G",
)
CLIFF = (
    "............",
    "............",
    "............",
    "SXXXXXXXXXXG",
)

MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))  # up, right, down, left
MOVE_REWARD, GOAL_REWARD, PIT_REWARD = -1.0, 10.0, -10.0
FINAL_REWARDS = {"G": GOAL_REWARD, "X": PIT_REWARD}


def _parse(layout: str | Sequence[str]) -> list[str]:
    """Return the rows of a layout, or say what is wrong with it."""
    rows = layout.split() if isinstance(layout, str) else ["".join(row) for row in layout]
    cells = "".join(rows)
    if len({len(row) for row in rows}) != 1:
        raise ValueError(f"layout must have one or more rows of equal length, got {rows}")
    if unknown := set(cells) - set("SGX#."):
        raise ValueError(f"layout has unknown cells {sorted(unknown)}: use S (start), G (goal), X (pit), # (wall) or .")
    if cells.count("S") != 1 or "G" not in cells:
        raise ValueError(f"layout must have exactly one S and at least one G, got {rows}")
    return rows


class GridEnv(gym.Env[int, int]):
    """
    Walk from the start to a goal without falling into a pit.

    The observation is ``row * n_columns + column``. The actions are 0 up, 1 right, 2 down and 3 left.
    A step gives -1, or +10 if it enters a goal, or -10 if it enters a pit; both of those end the episode.
    A move into a wall or off the edge leaves the agent in place. ``info["is_success"]`` tells whether the goal
    was reached; every step has it, so that a time-out counts against SB3's success rate.

    As in Gymnasium's toy-text envs, ``P[state][action]`` lists ``(probability, next_state, reward, terminated)``,
    and there are ``initial_state_distrib``, ``shape`` and ``desc``.

    :param layout: Rows of ``S`` (start), ``G`` (goal), ``X`` (pit), ``#`` (wall) and ``.`` (floor),
        as a sequence or as one string with whitespace between the rows
    :param slip: Chance that a move goes sideways, shared equally between the two perpendicular directions
    :param render_mode: ``"rgb_array"``, ``"ansi"`` or ``None``
    """

    metadata = {"render_modes": ["rgb_array", "ansi"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, layout: str | Sequence[str] = GRIDWORLD, slip: float = 0.0, render_mode: str | None = None):
        if not 0 <= slip <= 1:
            raise ValueError(f"slip is a probability and must be in [0, 1], got {slip}")
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise ValueError(f"render_mode must be None or one of {self.metadata['render_modes']}, got {render_mode!r}")
        self._rows = _parse(layout)
        self._cells = "".join(self._rows)
        self.slip = slip
        self.render_mode = render_mode
        self.desc = np.asarray([list(row) for row in self._rows], dtype="S1")
        self.shape = (len(self._rows), len(self._rows[0]))
        self.observation_space = spaces.Discrete(len(self._cells))  # type: ignore[assignment]
        self.action_space = spaces.Discrete(len(MOVES))  # type: ignore[assignment]
        self.s = self._start = self._cells.index("S")
        self.initial_state_distrib = np.zeros(len(self._cells))
        self.initial_state_distrib[self._start] = 1.0
        self.P = {s: {a: self._outcomes(s, a) for a in range(len(MOVES))} for s in range(len(self._cells))}

    def _outcomes(self, state: int, action: int) -> list[tuple[float, int, float, bool]]:
        """List what an action can lead to. Cells on which the agent cannot act are absorbing."""
        if self._cells[state] not in "S.":
            return [(1.0, state, 0.0, True)]
        height, width = self.shape
        outcomes = []
        for turn, probability in ((0, 1.0 - self.slip), (-1, self.slip / 2), (1, self.slip / 2)):
            down, right = MOVES[(action + turn) % len(MOVES)]
            row, column = state // width + down, state % width + right
            is_open = 0 <= row < height and 0 <= column < width and self._rows[row][column] != "#"
            target = row * width + column if is_open else state
            cell = self._cells[target]
            if probability > 0:
                outcomes.append((probability, target, FINAL_REWARDS.get(cell, MOVE_REWARD), cell in FINAL_REWARDS))
        return outcomes

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.s = self._start
        return self.s, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        try:
            outcomes = self.P[self.s][index(action)]
        except KeyError, TypeError:
            raise ValueError(f"action must be 0 (up), 1 (right), 2 (down) or 3 (left), got {action!r}") from None
        outcome = outcomes[0]
        if self.slip:
            draw = self.np_random.random()
            for outcome in outcomes:
                draw -= outcome[0]
                if draw < 0:
                    break
        _, self.s, reward, terminated = outcome
        return self.s, reward, terminated, False, {"is_success": reward == GOAL_REWARD}

    def render(self) -> Any:
        if self.render_mode is None:
            gym.logger.warn("render() needs a render_mode, as in gym.make(..., render_mode='rgb_array')")
            return None
        draw = draw_text if self.render_mode == "ansi" else draw_image
        return draw(self._rows, divmod(self.s, self.shape[1]))
