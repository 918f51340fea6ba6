"""Stored steps, for the networks that learn off-policy."""

import numpy as np


class ReplayBuffer:
    """Rows of a table. Once it is full, a new row replaces a random one, so that old ones fade slowly."""

    def __init__(self, capacity: int, width: int, rng: np.random.Generator):
        self._rows, self._size, self._rng = np.empty((capacity, width), np.float32), 0, rng

    def __len__(self) -> int:
        return self._size

    @property
    def rows(self) -> np.ndarray:
        """The rows held."""
        return self._rows[: self._size]

    def add(self, rows: np.ndarray) -> None:
        """Store these rows."""
        places = self._size + np.arange(len(rows))
        beyond = places >= len(self._rows)
        places[beyond] = self._rng.integers(len(self._rows), size=int(beyond.sum()))
        self._rows[places] = rows
        self._size = min(self._size + len(rows), len(self._rows))

    def draw(self, n: int) -> np.ndarray:
        """Random rows."""
        return self._rows.take(self._rng.integers(self._size, size=n), 0)
