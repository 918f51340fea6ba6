"""A number that is read from the info of each step."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sb3_cameo.rollouts.infos import VectorInfos, total_of


class Signal:
    """
    Reads a step's number from its info. An array counts as its sum.

    :param source: A key of ``info``, or a function of it
    :param name: What an error calls it
    :param default: The number of a step that lacks the key
    """

    def __init__(self, source: str | Callable[[dict[str, Any]], float], name: str, default: float = 0.0):
        self._source, self._name, self._default = source, name, default
        #: The source if it is a key, and whether any info has held that.
        self.key, self.seen = source if isinstance(source, str) else None, False

    def __call__(self, info: dict[str, Any]) -> float:
        if not isinstance(self._source, str):
            return total_of(self._source(info), self._name)
        if (value := info.get(self._source)) is None:
            return self._default
        self.seen = True
        return total_of(value, self._name)

    def of_each(self, infos: Any) -> Any:
        """The number of a vector step, in each env."""
        if self.key is not None and isinstance(infos, VectorInfos) and not isinstance(infos.raw, list):
            self.seen |= infos.may_hold(self.key)
            return np.where(infos.resting, self._default, infos.column(self.key, self._default, total_of))
        return [self._default if "cameo.reset" in info else self(info) for info in infos]
