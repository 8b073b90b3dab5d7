"""GPU compiles from a compilation database: compile_commands.json, as CMake, Meson, Bear and Ninja write it."""

import json
import os
import shlex
from pathlib import Path

import msgspec
from msgspec import Struct

from unstick.errors import UsageError
from unstick.toolchains import launch
from unstick.toolchains.base import Command

NAME = "compile_commands.json"
_DEVICE_SUFFIXES = (".cu", ".hip", ".cl", ".ptx")
_DEVICE_LANGUAGES = ("cu", "cuda", "hip", "cl")
_BUILD_FOLDERS = ("", "build*/", "build*/*/", "cmake-build-*/", "out/build/*/")

File = str | os.PathLike[str]


class _Row(Struct):
    directory: str
    file: str
    arguments: list[str] | None = None
    command: str = ""


class Entry(Struct, frozen=True):
    source: str  # its real path
    command: Command


def read(path: File) -> list[Command]:
    """The GPU compiles of a database, in its order. `path` is the file or its folder."""
    return [entry.command for entry in entries(path) if _is_for_gpu(entry)]


def for_source(path: File, source: File) -> list[Command]:
    """The compiles of one file. There are several where it is built for several targets."""
    wanted = os.path.realpath(source)
    return [entry.command for entry in entries(path) if entry.source == wanted]


def entries(path: File) -> list[Entry]:
    database = Path(path, NAME) if os.path.isdir(path) else Path(path)
    try:
        # CMake writes the bytes of a path as they are, in whatever encoding.
        rows = msgspec.convert(json.loads(database.read_text("utf-8-sig", "surrogateescape")), list[_Row])
        return [_entry(row, database.parent) for row in rows if row.arguments or row.command.strip()]
    except OSError as error:
        raise UsageError(f"cannot read {database}: {error.strerror}") from error
    except (ValueError, msgspec.ValidationError) as error:
        raise UsageError(f"{database} is not a compilation database: {error}") from error


def nearby(source: File) -> list[Path]:
    """The databases here and above the source, or in the usual build folders of those."""
    folders = dict.fromkeys([Path.cwd(), *Path(source).resolve().parents])
    found = (path for folder in folders for inside in _BUILD_FOLDERS for path in folder.glob(inside + NAME))
    # Someone else's file, in /tmp for one, must not choose what this user runs.
    return list(dict.fromkeys(path for path in found if path.exists() and path.stat().st_uid in (0, os.getuid())))


def _entry(row: _Row, beside: Path) -> Entry:
    directory = os.path.join(beside, row.directory)
    command = Command.here(row.arguments or shlex.split(row.command), directory)
    return Entry(os.path.realpath(os.path.join(directory, row.file)), command)


def _is_for_gpu(entry: Entry) -> bool:
    """By the file or its language, since nvcc and clang also compile plain C++. hipcc takes any source for HIP."""
    argv = list(entry.command.argv)
    languages = {launch.option_value(argv, "-x", "--x"), *(word[2:] for word in argv if word.startswith("-x"))}
    by_hipcc = "hipcc" in map(os.path.basename, argv[:2]) and "-c" in argv
    return entry.source.endswith(_DEVICE_SUFFIXES) or not languages.isdisjoint(_DEVICE_LANGUAGES) or by_hipcc
