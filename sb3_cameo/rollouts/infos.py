"""What a step's infos say: SB3's list of dicts, or a Gymnasium vector env's dict of arrays."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

NONE: np.ndarray = np.zeros(0, int)


def stack(observations: Sequence[Any], like: Any) -> Any:
    """A new batch of these observations, with the types and shapes of another batch."""
    if isinstance(like, dict):
        return {key: stack([row[key] for row in observations], part) for key, part in like.items()}
    return np.array(observations, like.dtype).reshape(len(observations), *like.shape[1:])


def take(batch: Any, rows: Any) -> Any:
    """A copy of one row of a batch, or of several."""
    return {key: take(part, rows) for key, part in batch.items()} if isinstance(batch, dict) else batch.take(rows, 0)


def put(batch: Any, rows: Any, values: Any) -> None:
    """Write into one row of a batch, or into several."""
    if isinstance(batch, dict):
        for key, part in batch.items():
            part[rows] = values[key]
    else:
        batch[rows] = values


def total_of(value: Any, name: str) -> float:
    """A number of any type, or the sum of an array of them, as a float."""
    if isinstance(value, int | float):
        return float(value)
    try:
        if value is None:
            raise TypeError
        return float(np.asarray(value, np.float64).sum())
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a number or an array of numbers; got {value!r}") from error


def mean_of(value: Any, name: str) -> float:
    """As ``total_of``, with the mean of an array."""
    return total_of(value, name) / max(math.prod(np.shape(value)), 1)


def success_of(info: dict[str, Any]) -> float:
    """One env's ``is_success``, or NaN."""
    return math.nan if (success := info.get("is_success")) is None else mean_of(success, "info['is_success']")


class VectorInfos(Sequence):
    """
    A vector env's infos as SB3's list. An env's dict is made only when it is asked for.

    :param raw: The vector env's own infos
    :param truncated: For each env, whether it was truncated and not terminated
    :param resting: For each env, whether this step only reset it
    """

    def __init__(self, raw: dict[str, Any] | list[dict[str, Any]], truncated: np.ndarray, resting: np.ndarray):
        self.raw, self.truncated, self.resting = raw, truncated, resting
        #: The envs whose episodes ended, in order. For each: whether CAMEO cut it, its return, its length and its last
        #: observation.
        self.ended = self.cut = self.returns = self.lengths = NONE
        self.last: Any = None
        self.time = 0.0
        #: If envs were reset after the step: that reset's infos, those envs, and their rows in the infos.
        self.reset: tuple[Any, np.ndarray, np.ndarray] = ({}, NONE, NONE)
        self._dicts: dict[int, dict[str, Any]] = {}

    def __len__(self) -> int:
        return len(self.truncated)

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]
        if isinstance(index, range):
            return [self[row] for row in index]
        if index not in self._dicts:
            self._dicts[index] = self._make(index)
        return self._dicts[index]

    def own(self, index: int) -> dict[str, Any]:
        """The info of the step itself, which a reset in the same step has moved to ``final_info``."""
        info = dict(self.raw[index]) if isinstance(self.raw, list) else _row(self.raw, index)
        return dict(info.get("final_info", info))

    def may_hold(self, key: str) -> bool:
        """False if no env gave ``key``."""
        return isinstance(self.raw, list) or key in self.raw or key in self.raw.get("final_info", ())

    def column(self, key: str, default: float, number: Callable[[Any, str], float]) -> np.ndarray:
        """Each env's number under ``key``. ``number`` makes one of any other value."""
        if (
            not isinstance(self.raw, list)
            and _is_plain(self.raw, key)
            and _is_plain(self.raw.get("final_info", {}), key)
        ):
            column = _column(self.raw, key, np.full(len(self), default, float))
            if "final_info" in self.raw:
                final = _column(self.raw["final_info"], key, np.full(len(self), default, float))
                column = np.where(self.raw["_final_info"], final, column)
            return column
        values = (self.own(index).get(key) for index in range(len(self)))
        return np.array([default if value is None else number(value, f"info[{key!r}]") for value in values], float)

    def upcoming(self, key: str) -> Any:
        """Each env's value of ``key`` that goes with the observation returned, which may be a reset's; or None."""
        raw, (reset, envs, places) = self.raw, self.reset
        rows = dict(zip(envs.tolist(), places.tolist(), strict=True))
        if not (rows or isinstance(raw, list)) and key in raw and np.all(raw.get(f"_{key}", True)):
            return raw[key]
        return [_value(reset, key, rows[i]) if i in rows else _value(raw, key, i) for i in range(len(self))]

    def _make(self, index: int) -> dict[str, Any]:
        info = self.own(index) | {"TimeLimit.truncated": bool(self.truncated[index])}
        if self.resting[index]:
            info["cameo.reset"] = True
        if (place := self.ended.searchsorted(index)) < len(self.ended) and self.ended[place] == index:
            info.setdefault("episode", {"r": self.returns.item(place), "l": self.lengths.item(place), "t": self.time})
            info["terminal_observation"] = take(self.last, place)
            if self.cut[place]:
                info["cameo.cut"] = True
        return info


def _row(infos: dict[str, Any], index: int) -> dict[str, Any]:
    """One env's part of a dict of arrays, in which ``_key`` says which envs gave ``key``."""
    row = {}
    for key, value in infos.items():
        is_mask = str(key).startswith("_") and key[1:] in infos
        if not is_mask and ((mask := infos.get(f"_{key}")) is None or mask[index]):
            if isinstance(value, dict):
                row[key] = _row(value, index)
            else:
                row[key] = value[index] if np.ndim(value) else value
    return row


def _value(infos: Any, key: str, index: int) -> Any:
    if isinstance(infos, list):
        return infos[index].get(key)
    return _row({name: infos[name] for name in (key, f"_{key}") if name in infos}, index).get(key)


def _is_plain(infos: dict[str, Any], key: str) -> bool:
    """Whether there is at most one number for each env."""
    values = np.asarray(infos.get(key, 0))
    return values.ndim <= 1 and values.dtype.kind in "biuf"


def _column(infos: dict[str, Any], key: str, out: np.ndarray) -> np.ndarray:
    if key in infos:
        np.copyto(out, infos[key], "unsafe", infos.get(f"_{key}", True))
    return out
