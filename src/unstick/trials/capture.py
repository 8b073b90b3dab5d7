"""Freezes a compile: its command, and the content of every input that does not come with the compiler."""

import hashlib
import os
import re
import tempfile
from itertools import accumulate, pairwise
from pathlib import Path

from msgspec import Struct

from unstick.errors import UsageError
from unstick.process import host
from unstick.source.lexing import COMMENT, QUOTED
from unstick.toolchains import launch, registry
from unstick.toolchains.base import Command, Survey
from unstick.units import GB, MB, size

LARGEST_SOURCE, LARGEST_PTX = 256 * MB, 2 * GB
DEEPEST_NESTING = 2000

_STEPS = bytes.maketrans(b"([{)]}", b"\x01\x01\x01\xff\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"([{)]}"))
_NOT_CODE = re.compile(COMMENT + b"|" + QUOTED, re.DOTALL)
_OBJECTS, _OUTPUT = (".o", ".obj"), ("-o", "--output-file")
_SYSTEM_FOLDERS = ("/usr/include", "/usr/lib", "/usr/lib64")
_INSTALLED = {"site-packages", "dist-packages", "_deps", ".conan", ".conan2", "vcpkg_installed"}
_PREFIXES = ("/usr", "/opt", "/nix")


class Capture(Struct, frozen=True):
    toolchain: str
    survey: Survey
    files: dict[str, bytes]  # by real path
    editable: frozenset[str]  # the user's own files
    folders: frozenset[str]  # every folder that the compiler passes through to reach them
    links: dict[str, str]  # and every symbolic link, with its real target
    digest: str  # equal only for the same command, inputs, toolchain and machine

    @property
    def command(self) -> Command:
        return self.survey.command

    def foreign_to(self, source: str) -> set[str]:
        """The files that only the command's other sources read."""
        real = self.command.real_path
        own: set[str] = set()
        others: set[str] = set()
        for reader, paths in self.survey.reads_by_source:
            (own if real(reader) == source else others).update(paths)
        if not others:
            return set()
        return set(map(real, others - own)) - set(map(real, own))

    def changed_files(self) -> list[str]:
        """The user's files that are no longer as they were captured."""
        paths = map(Path, sorted(self.editable))
        return [str(path) for path in paths if not path.is_file() or path.read_bytes() != self.files[str(path)]]


def capture(command: Command) -> Capture:
    if not os.path.isdir(command.directory):
        raise UsageError(f"the compile's directory {command.directory} does not exist")
    search_path = command.environment.get("PATH", os.defpath)
    argv = launch.without_caches(list(command.argv), command.directory, search_path)
    toolchain = registry.recognise(argv[0])
    for word in argv[1:]:
        if word.endswith((".cu", ".cl", ".hip", ".ptx")) and os.path.isfile(
            path := os.path.join(command.directory, word)
        ):
            _check_size(path)  # before the preprocessor reads it
    with tempfile.TemporaryDirectory(prefix="unstick-") as scratch:
        environment = command.environment | {"CCACHE_DISABLE": "1"}
        survey = registry.load(toolchain).survey(Command(tuple(argv), command.directory, environment), scratch)
    real = command.real_path
    sources = [unit.source for unit in survey.units]
    provided = _apart_from(sources, (*_SYSTEM_FOLDERS, *map(real, survey.toolkit_folders)))
    files: dict[str, bytes] = {}
    folders: set[str] = set()
    links: dict[str, str] = {}
    stamped = {os.path.realpath(program) for program in survey.programs}
    _trace(command.directory, folders, links)
    # Objects that the command links travel too, so that a worker can run the whole of it.
    linked = [
        word
        for before, word in pairwise(survey.command.argv)
        if word.endswith(_OBJECTS) and before not in _OUTPUT and os.path.isfile(real(word))
    ]
    for spelled in (*survey.reads, *linked):
        path = real(spelled)
        if path.startswith(provided):
            stamped.add(path)
        else:
            _check_size(path)
            files[path] = Path(path).read_bytes()
            _trace(os.path.join(command.directory, spelled), folders, links)
    libraries = _apart_from(sources, tuple(map(real, survey.library_folders)))
    included = (path for path in files if not path.endswith(_OBJECTS))
    editable = frozenset(path for path in included if not path.startswith(libraries) and not _installed(path, sources))
    for path in editable:
        _check_nesting(path, files[path])
    stamps = [(path, (status := os.stat(path)).st_size, status.st_mtime_ns) for path in sorted(stamped)]
    contents = [(path, hashlib.sha256(files[path]).digest()) for path in sorted(files)]
    identity = (survey.command, contents, links, stamps, host.machine(), os.uname().nodename)
    digest = hashlib.sha256(ascii(identity).encode()).hexdigest()
    return Capture(toolchain, survey, files, editable, frozenset(folders), links, digest)


def _check_size(path: str) -> None:
    limit = LARGEST_PTX if path.endswith((".ptx", *_OBJECTS)) else LARGEST_SOURCE
    if os.path.getsize(path) > limit:
        raise UsageError(f"{path} is larger than {size(limit)}, which is the most that a search takes")


def _check_nesting(path: str, text: bytes) -> None:
    def depth(code: bytes) -> int:
        return max(accumulate(memoryview(code.translate(_STEPS, _NOT_BRACKETS)).cast("b")), default=0)

    # Comments and strings need be skipped only where they could make the difference.
    if not path.endswith(".ptx") and depth(text) > DEEPEST_NESTING < depth(_NOT_CODE.sub(b"", text)):
        raise UsageError(f"{path} nests brackets more than {DEEPEST_NESTING:,} deep, the most that a search takes")


def _apart_from(sources: list[str], folders: tuple[str, ...]) -> tuple[str, ...]:
    """A folder that holds the user's source is theirs, whatever else it is."""
    return tuple(f"{folder}/" for folder in folders if not any(path.startswith(f"{folder}/") for path in sources))


def _installed(path: str, sources: list[str]) -> bool:
    """Whether a package manager put the file there."""
    parts = Path(path).parts
    packages = [os.path.join(*parts[: index + 2]) for index, part in enumerate(parts) if part in _INSTALLED]
    packages += [os.path.join(*parts[:3])] * path.startswith(tuple(f"{prefix}/" for prefix in _PREFIXES))
    return path not in sources and bool(_apart_from(sources, tuple(packages)))


def _trace(path: str, folders: set[str], links: dict[str, str]) -> None:
    at = "/"
    for part in Path(path).parts[1:]:
        step = os.path.normpath(os.path.join(at, part))
        at = step if step in folders else os.path.realpath(step)
        if at != step:
            links[step] = at
        if at in folders or os.path.isdir(at):
            folders.add(at)
