"""Many copies of one policy."""

import copy
import io
import pickle
from collections.abc import Callable
from types import FunctionType
from typing import Any
from weakref import ref

import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy

# What copies have in common. SB3's policies share their spaces with the env in any case.
SHARED = (type, FunctionType, ref, spaces.Space)


def copier(policy: BasePolicy) -> Callable[[], BasePolicy]:
    """
    A function that makes a deep copy of the policy, with the values that its tensors have by then.

    ``copy.deepcopy`` spends nearly all its time on each module's empty tables of hooks. Here that skeleton is pickled
    once and rebuilt at C speed, around whatever is shared or knows how to copy itself.
    """
    writer = _Writer(file := io.BytesIO())
    writer.dump(policy)
    return lambda: _Reader(file.getvalue(), writer.parts).load()


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO):
        super().__init__(file)
        self.parts: dict[int, Any] = {}

    def persistent_id(self, item: Any) -> int | None:
        if not isinstance(item, SHARED) and not hasattr(type(item), "__deepcopy__"):
            return None
        self.parts[id(item)] = item
        return id(item)


class _Reader(pickle.Unpickler):
    def __init__(self, skeleton: bytes, parts: dict[int, Any]):
        super().__init__(io.BytesIO(skeleton))
        self._parts, self._copies = parts, dict[int, Any]()

    def persistent_load(self, key: int) -> Any:
        if isinstance(item := self._parts[key], SHARED):
            return item
        # ActorCriticPolicy can hold tensors that are part of a graph, which deepcopy refuses.
        in_graph = isinstance(item, th.Tensor) and not item.is_leaf
        return copy.deepcopy(item.detach() if in_graph else item, self._copies)
