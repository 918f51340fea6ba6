"""A policy's id, and the record that travels with it."""

import hashlib
import io
import os
from dataclasses import asdict, fields
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.policies import BasePolicy

from sb3_cameo.archive.records import Record

# Without vowels an id is never a word, and without look-alikes it can be copied by eye. It starts with a letter.
LETTERS = "bcdfghjkmnpqrstvwxz"
ALPHABET, ID_LENGTH = LETTERS + "23456789", 7


def id_of(weights: np.ndarray) -> str:
    """A short hash of a policy's weights."""
    code, first = divmod(int.from_bytes(hashlib.sha256(weights.astype("<f4").tobytes()).digest()), len(LETTERS))
    digits = (code // len(ALPHABET) ** place % len(ALPHABET) for place in range(ID_LENGTH - 1))
    return LETTERS[first] + "".join(ALPHABET[digit] for digit in digits)


def attach[Policy: BasePolicy](policy: Policy, record: Record | None) -> Policy:
    """Give a policy of any class its ``record``, and a ``save`` that keeps it."""
    if record is not None:
        vars(policy).update(record=record, save=partial(_save, policy))
    return policy


def record_of(policy: Any) -> Record | None:
    """The record of a policy, or of the policy in a pair with its ``VecNormalize``."""
    record = getattr(policy[0] if isinstance(policy, tuple) else policy, "record", None)
    return record if isinstance(record, Record) else None


def _save(policy: BasePolicy, path: Any) -> None:
    """SB3's own file, with two more entries. The record is plain data, so any SB3 class's ``load`` opens it."""
    type(policy).save(policy, file := io.BytesIO())  # type: ignore[arg-type]
    file.seek(0)
    record: Any = policy.record
    th.save(th.load(file, weights_only=False) | {"class": type(policy), "record": asdict(record)}, path)


def record_in(saved: dict[str, Any]) -> Record | None:
    """The record among the entries of a policy's file."""
    if "record" not in saved:
        return None
    known = {item.name for item in fields(Record)}
    return Record(**{name: value for name, value in saved["record"].items() if name in known})


def load_policy(path: Any, device: th.device | str = "auto") -> BasePolicy:
    """Load a policy of any class that came from ``sample_policies``, with its ``record``."""
    content = Path(path).read_bytes() if isinstance(path, str | os.PathLike) else path.read()
    saved = th.load(io.BytesIO(content), "cpu", weights_only=False)
    if (record := record_in(saved)) is None:
        raise ValueError(f"{path} has no record and does not name its class: open it with that class's own load().")
    return attach(saved["class"].load(io.BytesIO(content), device), record)
