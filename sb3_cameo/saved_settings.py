"""The settings in a saved file: those that cannot be read, and those that a call of ``load`` changes."""

import base64
import io
import json
import pickle
import re
import sys
import warnings
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NoReturn

import numpy as np

# The set can be sampled without these, though not added to.
FUNCTIONS = ("cost", "behaviour")


@dataclass(frozen=True)
class Lost:
    """Stands in for a setting that could not be read, so that nothing goes on without it."""

    name: str
    reason: str

    def __str__(self) -> str:
        return (
            f"The model's {self.name} could not be loaded: {self.reason}. "
            f"Supply it with CAMEO.load(..., custom_objects={{{self.name!r}: ...}})."
        )

    def __call__(self, *arguments: Any) -> NoReturn:
        raise ValueError(str(self))


def reconcile(
    archive: io.BytesIO, names: Iterable[str], custom_objects: dict[str, Any], kwargs: dict[str, Any]
) -> tuple[dict[str, Any], set[str]]:
    """
    Compare the saved settings with the arguments of ``load``.

    :return: The ``custom_objects`` for SB3, which then unpickles none of the settings, and the names of those changed
    """
    with zipfile.ZipFile(archive) as zipped:
        data, system = json.loads(zipped.read("data")), zipped.read("system_info.txt").decode()
    same_python = re.search(rf"Python: {sys.version_info.major}\.{sys.version_info.minor}\b", system) is not None
    given, settings, changed = custom_objects | kwargs, {}, set()
    for name in names:
        if name not in data:
            changed |= {name} & kwargs.keys()
            continue
        saved = _read(name, data[name], same_python)
        settings[name] = given.get(name, saved)
        if name in given:
            vouched_for = name not in kwargs and (isinstance(saved, Lost) or name == "behaviour")
            if not vouched_for and not _same(given[name], saved, set()):
                changed.add(name)
        elif isinstance(saved, Lost):
            if name not in FUNCTIONS:
                saved()
            warnings.warn(f"{saved} Until then the model cannot learn.", stacklevel=3)
    return custom_objects | settings, changed


def _read(name: str, item: Any, same_python: bool) -> Any:
    if not isinstance(item, dict) or ":serialized:" not in item:
        return item
    pickled = base64.b64decode(item[":serialized:"])
    # cloudpickle holds a lambda or a script's function as bytecode, which can crash another version of Python.
    if not same_python and b"CodeType" in pickled:
        return Lost(name, "it holds code for another version of Python")
    try:
        return pickle.loads(pickled)
    except Exception as error:
        return Lost(name, repr(error))


def _same(first: Any, second: Any, seen: set[tuple[int, int]]) -> bool:
    """Whether two values are equal, and two functions have the same code and work on equal values."""
    if first is second or (id(first), id(second)) in seen:
        return True
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(_same(*pair, seen) for pair in zip(first, second, strict=True))
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_same(first[key], second[key], seen) for key in first)
    if (parts := _parts(first)) is not None and (others := _parts(second)) is not None:
        return _same(parts, others, seen | {(id(first), id(second))})
    try:
        return np.array_equal(first, second) or pickle.dumps(first) == pickle.dumps(second)
    except Exception:
        return False


def _parts(value: Any) -> tuple[Any, ...] | None:
    """What decides the behaviour of a function or an object. Its place in the source does not."""
    if isinstance(value, CodeType):
        return value.co_code, value.co_consts, value.co_names
    if isinstance(value, FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        used = {name: value.__globals__.get(name) for name in _names(value.__code__)}
        return value.__code__, value.__defaults__, value.__kwdefaults__, cells, used
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    # Any other class may keep its state elsewhere than in its attributes.
    if (
        hasattr(value, "__dict__")
        and not isinstance(value, type | ModuleType)
        and type(value).__new__ is object.__new__
    ):
        return type(value).__qualname__, type(value).__call__ if callable(value) else None, value.__getstate__()
    return None


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))
