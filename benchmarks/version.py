"""Tells which source a cached result came from."""

import hashlib
from pathlib import Path

import sb3_cameo


def digest(*parts: bytes) -> str:
    """Return a short hash."""
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


#: The package as it was imported. A later edit does not change what this process runs.
SOURCE = digest(*(path.read_bytes() for path in sorted(Path(sb3_cameo.__file__).parent.rglob("*.py"))))
