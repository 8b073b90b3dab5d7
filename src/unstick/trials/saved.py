"""Compiles that were stopped, or seen in a build, kept so that a search can take them up."""

import contextlib
import hashlib
import os
import shutil
from pathlib import Path

import msgspec
from msgspec import Struct

from unstick import storage
from unstick.errors import UsageError
from unstick.toolchains.base import Command

LAST = "last"
_SCHEMA = 1
_KEPT = 200
_SLOW_TO_COPY = 64 << 20


class Saved(Struct, frozen=True):
    schema: int
    command: Command


def save(command: Command, passing_input: str | None = None) -> tuple[str, Command]:
    """Returns its name. `passing_input` is an argument whose file will not last, such as a JIT's; it is copied."""
    name = hashlib.sha256(ascii((command.argv, command.directory)).encode()).hexdigest()[:8]
    folder = Path(storage.state_directory("saved"), name)
    folder.mkdir(mode=0o700, exist_ok=True)
    if passing_input:
        kept = _keep(Path(command.directory, passing_input), folder)
        argv = tuple(str(kept) if word == passing_input else word for word in command.argv)
        command = Command(argv, command.directory, command.environment)
    storage.write_atomically(str(folder / "compile.json"), msgspec.json.encode(Saved(_SCHEMA, command)))
    for stale in _records()[:-_KEPT]:
        shutil.rmtree(stale.parent, ignore_errors=True)
    return name, command


def load(name: str) -> Command:
    records = _records()
    named = [record for record in records if name in (LAST, record.parent.name)]
    if not named:
        known = ", ".join(record.parent.name for record in records[-5:]) or "none"
        raise UsageError(f"no saved compile is called {name!r} (the latest are: {known})")
    return _decode(named[-1])


def save_built(source: str, command: Command) -> None:
    """How the last build compiled a file. The build itself is no worse where this cannot be kept."""
    with contextlib.suppress(OSError, UnicodeError):
        storage.write_atomically(str(_built_path(source)), msgspec.json.encode(Saved(_SCHEMA, command)))


def load_built(source: str) -> tuple[float, Command] | None:
    """With the time of that build. Nothing where its folder has gone."""
    path = _built_path(source)
    if path.exists() and os.path.isdir((command := _decode(path)).directory):
        return path.stat().st_mtime, command
    return None


def _built_path(source: str) -> Path:
    name = hashlib.sha256(os.fsencode(os.path.realpath(source))).hexdigest()[:24]
    return Path(storage.state_directory("built"), f"{name}.json")


def _decode(path: Path) -> Command:
    try:
        saved = msgspec.json.decode(path.read_bytes(), type=Saved)
    except msgspec.MsgspecError as error:
        raise UsageError(f"{path} is damaged, or from a newer unstick: {error}") from error
    if saved.schema > _SCHEMA:
        raise UsageError(f"{path} is from a newer unstick; upgrade to open it")
    return saved.command


def _records() -> list[Path]:
    """Oldest first."""
    return sorted(Path(storage.state_directory("saved")).glob("*/compile.json"), key=os.path.getmtime)


def _keep(original: Path, folder: Path) -> Path:
    kept = folder / original.name
    if os.path.realpath(original) == os.path.realpath(kept):
        return kept
    kept.unlink(missing_ok=True)
    if original.stat().st_size > _SLOW_TO_COPY:
        with contextlib.suppress(OSError):  # another file system
            kept.hardlink_to(original.resolve())
            return kept
    return Path(shutil.copyfile(original, kept))
