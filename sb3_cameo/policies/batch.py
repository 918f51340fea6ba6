"""The step path: a different policy in each row, of any layout, and one action from each."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_cameo.policies.dense import dense_batch
from sb3_cameo.policies.masks import apply_masks
from sb3_cameo.policies.network import Network

# Random numbers drawn at a time.
NOISE_BLOCK = 4096


class Player[Layout: Network](NamedTuple):
    """
    A policy to run.

    :param noise: The scale of the noise on each of its outputs: Gaussian for a Box, and otherwise that which makes
        them the logits of the action. None for a deterministic policy.
    :param seed: Seeds that noise, if it is the first that the batch needs
    """

    actor: Layout
    weights: np.ndarray
    noise: np.ndarray | None = None
    seed: int = 0


class PolicyBatch:
    """
    Holds ``width`` policies, which take the same inputs. Those of one layout share a forward pass.

    :param actor: The layout of a policy that is given as bare weights. All rows start as such, with weights of zero.
    """

    def __init__(self, actor: Network, width: int):
        self._actor, self._width = actor, width
        self._groups = {actor: (group := _Group(actor))}
        self._group_of = [group] * width
        for row in range(width):
            group.put(row, Player(actor, np.zeros(actor.n_weights, np.float32)))
        self._outputs = np.zeros((width, actor.layers[-1].shape[1]), np.float32)
        self._scales, self._noisy = np.zeros_like(self._outputs), set[int]()
        self._noise: Iterator[np.ndarray] | None = None

    def set(self, row: int, player: Player | np.ndarray) -> None:
        """Put a policy in a row."""
        player = player if isinstance(player, Player) else Player(self._actor, player)
        if (group := self._group_of[row]).actor is not player.actor:
            group.remove(row)
            if not group.players:
                del self._groups[group.actor]
            if player.actor not in self._groups:
                self._groups[player.actor] = _Group(player.actor)
            self._group_of[row] = group = self._groups[player.actor]
        group.put(row, player)
        if player.noise is not None:
            self._scales[row] = player.noise
            self._noisy.add(row)
            self._noise = self._noise or _noise(self._actor.policy.action_space, self._scales.shape, player.seed)
        elif row in self._noisy:
            self._scales[row] = 0
            self._noisy.remove(row)

    def act(self, inputs: np.ndarray, masks: np.ndarray | None = None) -> np.ndarray:
        """
        A new array of each policy's action, given its row of inputs. A batch of one may be given its row alone.

        :param masks: A row for each policy, laid out as in ``Episode.masks``. No noise overrides them.
        """
        if self._width == 1:
            group = self._group_of[0]
            if group.actor.has_trunk:
                inputs = np.reshape(inputs, 1 if group.actor.indexed else (1, -1))
            outputs = group.dense.outputs(inputs)
        else:
            outputs = self._outputs
            for group in self._groups.values():
                n = len(group.players)
                outputs[group.rows[:n]] = group.dense.outputs(inputs.take(group.rows, 0))[:n]
        if self._noisy and self._noise:
            outputs = outputs + self._scales * next(self._noise)
        return self._actor.decode(outputs if masks is None else apply_masks(outputs, masks))


class _Group:
    """The rows whose policies have one layout. They fill the first slots of a batch that grows and shrinks."""

    def __init__(self, actor: Network):
        self.actor = actor
        self.players: list[Player] = []
        self._slots: dict[int, int] = {}
        #: The row behind each slot.
        self.rows = np.zeros(0, np.intp)
        self._resize(1)

    def put(self, row: int, player: Player) -> None:
        if (slot := self._slots.get(row)) is None:
            if (slot := len(self.players)) == len(self.rows):
                self._resize(2 * slot)
            self.players.append(player)
            self._slots[row], self.rows[slot] = slot, row
        self.players[slot] = player
        self.dense.set(slot, player.weights)

    def remove(self, row: int) -> None:
        slot, last = self._slots.pop(row), self.players.pop()
        if slot < (n := len(self.players)):
            moved = int(self.rows[n])
            self._slots[moved], self.rows[slot] = slot, moved
            self.put(moved, last)
        if 0 < 4 * n <= len(self.rows):
            self._resize(2 * n)

    def _resize(self, size: int) -> None:
        self.dense = dense_batch(self.actor, size)
        self.rows = np.resize(self.rows, size)
        for slot, player in enumerate(self.players):
            self.dense.set(slot, player.weights)


def _noise(space: spaces.Space, shape: tuple[int, ...], seed: int) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(seed)
    draw = {spaces.Box: rng.normal, spaces.MultiBinary: rng.logistic}
    sample = next((function for kind, function in draw.items() if isinstance(space, kind)), rng.gumbel)
    while True:
        yield from sample(size=(1 + NOISE_BLOCK // (shape[0] * shape[1]), *shape)).astype(np.float32)
