"""Results that were measured before, for the same inputs, flags, toolchain and machine."""

import contextlib
import hashlib
import os
from functools import cache
from pathlib import Path
from typing import TypeVar

import msgspec

from unstick import storage

T = TypeVar("T")


def key(*parts: object) -> str:
    return hashlib.sha256(_code_stamp() + ascii(parts).encode()).hexdigest()


def load(name: str, kind: type[T]) -> T | None:
    """An entry that is missing or damaged is measured again."""
    try:
        return msgspec.msgpack.decode(Path(storage.cache_directory("trials"), name).read_bytes(), type=kind)
    except (OSError, msgspec.MsgspecError):
        return None


def store(name: str, value: object) -> None:
    """A cache that cannot be written only costs time."""
    with contextlib.suppress(OSError, UnicodeError):
        storage.write_atomically(os.path.join(storage.cache_directory("trials"), name), msgspec.msgpack.encode(value))


@cache
def _code_stamp() -> bytes:
    """Another version of unstick may run or read a trial in another way."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()
