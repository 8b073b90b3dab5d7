"""Results that were measured before, for the same inputs, flags, toolchain and machine."""

import contextlib
import hashlib
import os
import zlib
from functools import cache
from pathlib import Path

import msgspec

from unstick import storage
from unstick.units import parse_bytes

_DEFAULT_SIZE = "256M"
_LEAST_SIZE = 16 << 10  # counted for each entry, which keeps the folder quick to list


def key(*parts: object) -> str:
    return hashlib.sha256(code_stamp() + ascii(parts).encode()).hexdigest()


def load[T](name: str, kind: type[T]) -> T | None:
    """An entry that is missing or damaged is measured again."""
    with contextlib.suppress(OSError, zlib.error, msgspec.MsgspecError):
        path = Path(storage.cache_directory("trials"), name)
        value = msgspec.msgpack.decode(zlib.decompress(path.read_bytes()), type=kind)
        path.touch()
        return value
    return None


def store(name: str, value: object) -> None:
    """A cache that cannot be written only costs time. zlib's checksum shows any damage."""
    with contextlib.suppress(OSError, UnicodeError, OverflowError):
        content = zlib.compress(msgspec.msgpack.encode(value), level=1)
        storage.write_atomically(os.path.join(storage.cache_directory("trials"), name), content)


def trim() -> None:
    """Removes the entries that were used longest ago, down to the size limit."""
    room = parse_bytes(os.environ.get("UNSTICK_CACHE_SIZE") or _DEFAULT_SIZE)
    with contextlib.suppress(OSError):  # another search may be trimming too
        entries = [(entry.stat(), entry.path) for entry in os.scandir(storage.cache_directory("trials"))]
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            room -= max(status.st_size, _LEAST_SIZE)
            if room < 0:
                os.unlink(path)


@cache
def code_stamp() -> bytes:
    """Another version of unstick may run or read a trial in another way."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()
