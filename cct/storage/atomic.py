"""Writes files atomically, so that a crash never leaves one half written."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

LONGEST_NAME = 120
"""The longest file name before suffixes are added. Most file systems allow 255 bytes in all."""


def safe_name(text: str) -> str:
    """Turn any text into a portable file name. Different texts get different names."""
    safe = re.sub(r"[^a-z0-9=,._+-]", "_", text.lower())[:LONGEST_NAME].strip(".")
    return safe if safe == text else f"{safe}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def scratch_beside(path: Path) -> Path:
    # TensorBoard would read any file with "tfevents" in its name.
    return path.with_name(f".{path.name.replace('tfevents', '')}.{uuid.uuid4().hex}.partial")


def is_scratch(name: str) -> bool:
    return re.fullmatch(r"\..*\.[0-9a-f]{32}\.partial", name) is not None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which is flushed to disk and renamed to `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = scratch_beside(path)
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def json_bytes(value: object, indent: int | None = 2) -> bytes:
    return (json.dumps(value, indent=indent, ensure_ascii=False, allow_nan=False) + "\n").encode()
