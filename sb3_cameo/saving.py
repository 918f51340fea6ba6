"""The saved file: SB3's zip archive, with one more entry for the state of the search."""

import io
import os
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.save_util import open_path

FORMAT_VERSION = 3
ENTRY = "cameo.npz"
SAMPLE_BYTES = 2**15


def write(path: str | Path | io.BufferedIOBase, archive: io.BytesIO, state: dict[str, Any]) -> None:
    """
    Add ``state`` to an SB3 archive and write that out. A file is replaced in one step, or not at all.

    :param state: Nested dicts of arrays
    """
    with zipfile.ZipFile(archive, "a") as zipped:
        zipped.writestr(ENTRY, _to_npz({"format_version": FORMAT_VERSION} | state).getbuffer())
    if not isinstance(path, str | os.PathLike):
        open_path(path, "w").write(archive.getbuffer())
        return
    target = Path(path)
    target = (target if target.suffix else target.with_name(f"{target.name}.zip")).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            file.write(archive.getbuffer())
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def read(path: str | Path | io.BufferedIOBase) -> tuple[io.BytesIO, dict[str, Any]]:
    """Return the archive, for SB3 to load, and the state that ``write`` added."""
    if isinstance(path, str | os.PathLike):
        archive = io.BytesIO(Path(path if Path(path).is_file() else _with_suffix(path)).read_bytes())
    else:
        open_path(path, "r").seek(0)
        archive = io.BytesIO(path.read())
    try:
        with zipfile.ZipFile(archive) as zipped:
            # A file that was cut short can pass for one of the archives inside it.
            if "data" not in zipped.namelist():
                raise zipfile.BadZipFile("it has no data entry")
            if ENTRY not in zipped.namelist():
                raise ValueError(f"{path} is not a saved CAMEO model. Load it with the class that saved it.")
            arrays = dict(np.load(io.BytesIO(zipped.read(ENTRY))))
    except (zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is damaged, or is not a saved model: {error}") from error
    if (version := int(arrays["format_version"])) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this sb3_cameo reads up to {FORMAT_VERSION}. Upgrade sb3_cameo."
        )
    return archive, _nest(arrays)


def as_arrays(state: dict[str, Any]) -> dict[str, Any]:
    """A copy of ``state``, as ``read`` would give it after ``write``."""
    return _nest({name: np.array(value) for name, value in _flatten(state)})


def _with_suffix(path: str | Path) -> str:
    return str(path) if str(path).endswith(".zip") else f"{path}.zip"


def _to_npz(state: dict[str, Any]) -> io.BytesIO:
    """As ``np.savez``, but an array is compressed if its start compresses well. Weights do not, and are most of it."""
    with zipfile.ZipFile(npz := io.BytesIO(), "w") as zipped:
        for name, value in _flatten(state):
            np.save(file := io.BytesIO(), value, allow_pickle=False)
            sample = file.getbuffer()[:SAMPLE_BYTES]
            method = zipfile.ZIP_DEFLATED if len(zlib.compress(sample, 1)) < 0.7 * len(sample) else zipfile.ZIP_STORED
            zipped.writestr(f"{name}.npy", file.getbuffer(), method, compresslevel=1)
    return npz


def _flatten(state: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in state.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}\t")
        else:
            yield f"{prefix}{name}", value


def _nest(arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    state: dict[str, Any] = {}
    for name, array in arrays.items():
        *folders, leaf = name.split("\t")
        node = state
        for folder in folders:
            node = node.setdefault(folder, {})
        node[leaf] = array
    return state
