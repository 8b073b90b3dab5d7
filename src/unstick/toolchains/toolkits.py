"""The CUDA toolkits on this machine: those that unstick installed, and those that it finds."""

import contextlib
import glob
import os
import re
import shutil
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from unstick import storage
from unstick.errors import MissingCompilerError, UsageError
from unstick.process.run import run
from unstick.process.supervise import Limits
from unstick.toolchains import launch, nvcc_options
from unstick.toolchains.base import Command

PROGRAMS = ("nvcc", "ptxas")
VERSION = re.compile(r"\d+(?:\.\d+){0,2}")

# Where the programs are in a toolkit, in a conda environment and in NVIDIA's wheels.
_PROGRAM_FOLDERS = ("bin", "nvidia/cu13/bin", "nvidia/cuda_nvcc/bin")
_USUAL_HOMES = ("/usr/local/cuda*", "/opt/cuda*", "/opt/nvidia/hpc_sdk/Linux_*/*/cuda/*")
_RUNTIME = "libcudart_static.a"
_HOME_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")


class Toolkit(Struct, frozen=True):
    version: str  # the compiler's, such as 12.9.86
    nvcc: str | None  # None where only ptxas is there
    ptxas: str
    installed_as: str | None = None  # set where `unstick toolkit install` put it there

    @property
    def release(self) -> str:
        return ".".join(self.version.split(".")[:2])

    def is_called(self, version: str) -> bool:
        return version == self.installed_as or f"{self.version}.".startswith(f"{version}.")


def numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def store() -> str:
    """The folder that holds the toolkits that unstick installed, one folder each."""
    return os.path.abspath(os.environ.get("UNSTICK_TOOLKITS") or storage.state_directory("toolkits"))


def installed() -> list[Toolkit]:
    """Oldest first."""
    found: dict[str, Toolkit] = {}
    for folder, name in _places():
        if (toolkit := _in_folder(folder, name)) and (real := os.path.realpath(toolkit.ptxas)) not in found:
            found[real] = toolkit
    return sorted(found.values(), key=lambda toolkit: numbers(toolkit.version))


def resolve(version_or_path: str) -> Toolkit:
    """A version such as `12.9`, or the path of nvcc, of ptxas or of a toolkit's folder."""
    if not VERSION.fullmatch(version_or_path):
        return at_path(version_or_path)
    known = installed()
    named = [toolkit for toolkit in known if toolkit.is_called(version_or_path)]
    if not named:
        others = ", ".join(dict.fromkeys(toolkit.release for toolkit in known)) or "none"
        raise MissingCompilerError(
            f"CUDA {version_or_path} is not on this machine (found: {others}). "
            f"Install it with: unstick toolkit install {version_or_path}"
        )
    return max(named, key=lambda toolkit: (bool(toolkit.nvcc), numbers(toolkit.version)))


def at_path(path: str) -> Toolkit:
    path = os.path.abspath(os.path.expanduser(path))
    if not os.path.exists(path):
        raise UsageError(f"{path} is neither a version, such as 12.9, nor the path of a compiler")
    if os.path.isdir(path):
        folders = [path, *(os.path.join(path, inner) for inner in _PROGRAM_FOLDERS)]
        toolkit = next(filter(None, map(_in_folder, folders)), None)
    elif "ptxas" in os.path.basename(path):
        toolkit = Toolkit(version, None, path) if (version := _version_of(path)) else None
    else:
        toolkit = _of_driver(path)
    if not toolkit:
        raise UsageError(f"{path} holds no nvcc or ptxas that runs")
    return toolkit


def with_compiler(command: Command, version_or_path: str) -> Command:
    """For a compiler that is no part of a CUDA toolkit, such as clang, a path names another one like it."""
    if program_of(command.argv)[1] not in PROGRAMS and os.path.isfile(version_or_path):
        at = program_of(command.argv)[0]
        return replace(command, argv=(*command.argv[:at], os.path.abspath(version_or_path), *command.argv[at + 1 :]))
    return replace(command, argv=tuple(switched(command.argv, resolve(version_or_path))))


def program_of(argv: Sequence[str]) -> tuple[int, str]:
    """Where the compiler is in a command, behind any cache, and its name: `nvcc` for `nvcc-12` too."""
    names = [os.path.basename(word) for word in argv]
    at, name = next(((at, name) for at, name in enumerate(names) if name not in (*launch.CACHES, "unstick")), (0, ""))
    return at, next((known for known in PROGRAMS if known in name), name)


def switched(argv: Sequence[str], toolkit: Toolkit) -> list[str]:
    """The same command with this toolkit's compiler."""
    at, name = program_of(argv)
    if name == "ptxas":
        return [*argv[:at], toolkit.ptxas, *argv[at + 1 :]]
    if name != "nvcc":
        raise UsageError(f"--toolkit chooses the release of nvcc or ptxas, and the command runs {name or 'nothing'}")
    if not toolkit.nvcc:
        raise UsageError(
            f"of CUDA {toolkit.release} only ptxas is here. It can stand in for a ptxas command, "
            "and `unstick compare` runs it behind your own nvcc"
        )
    home = Path(toolkit.ptxas).resolve().parents[1]
    words: list[str] = []
    # Another toolkit's folders must still give cuBLAS and its like, so they go behind the compiler's own.
    for option in nvcc_options.parse(argv[at + 1 :]):
        if option.name in ("-I", "-isystem") and _holds_cuda_headers(option.value):
            folders = [*map(str, home.glob("include/cccl")), option.value]
            words += [word for folder in folders for word in ("-isystem", folder)]
        elif option.name == "-L" and os.path.exists(os.path.join(option.value, _RUNTIME)):
            words += [*(f"-L{library.parent}" for library in home.glob(f"lib*/{_RUNTIME}")), *option.words]
        else:
            words += option.words
    return [*argv[:at], toolkit.nvcc, *words]


def find_tool(name: str, beside: str) -> str | None:
    """A program such as nvdisasm, from the toolkit of the compiler `beside`, or else from the one most like it."""
    if own := shutil.which(name, path=os.path.dirname(os.path.realpath(beside))):
        return own
    major = numbers(_version_of(beside) or "")[:1] if os.path.exists(beside) else ()
    others = sorted(installed(), key=lambda toolkit: numbers(toolkit.version)[:1] == major)[::-1]
    folders = [*(os.path.dirname(toolkit.ptxas) for toolkit in others), *(folder for folder, _ in _places())]
    return shutil.which(name, path=":".join(folders))


def _holds_cuda_headers(folder: str) -> bool:
    return any(os.path.exists(os.path.join(folder, name)) for name in ("crt/host_config.h", "../crt/host_config.h"))


def _places() -> list[tuple[str, str | None]]:
    """Folders that may hold ptxas, each with the name under which unstick installed it."""
    homes: list[tuple[str, str | None]] = []
    with contextlib.suppress(OSError):  # a read-only home holds none
        homes += [(entry.path, entry.name) for entry in os.scandir(store()) if VERSION.fullmatch(entry.name)]
    others = [os.environ.get(variable, "") for variable in _HOME_VARIABLES]
    others += [home for pattern in _USUAL_HOMES for home in sorted(glob.glob(pattern))]
    homes += [(home, None) for home in (*others, *sys.path) if home]
    places = [(os.path.join(home, inner), name) for home, name in homes for inner in _PROGRAM_FOLDERS]
    return places + [(os.path.abspath(folder), None) for folder in os.environ.get("PATH", "").split(":") if folder]


def _in_folder(folder: str, installed_as: str | None = None) -> Toolkit | None:
    nvcc, ptxas = (shutil.which(name, path=folder) for name in PROGRAMS)
    version = ptxas and _version_of(ptxas)
    return Toolkit(version, nvcc, ptxas, installed_as) if ptxas and version else None


def _of_driver(nvcc: str) -> Toolkit | None:
    """nvcc may be a script or a link, so it is asked where its programs are."""
    version = _version_of(nvcc)
    plan = run([nvcc, "--dryrun", "-E", "-x", "cu", os.devnull], limits=Limits(wall=30)).text if version else ""
    search_path = re.search(r"^#\$ PATH=(.*)", plan, re.MULTILINE)
    if not version or not search_path:
        return None
    return Toolkit(version, nvcc, launch.find_program("ptxas", search_path=search_path[1]))


def _version_of(program: str) -> str | None:
    return _banner_version(program, os.stat(program).st_mtime_ns)


@cache
def _banner_version(program: str, changed: int) -> str | None:
    try:
        found = re.search(r"\bV(\d[\d.]+)", run([program, "--version"], limits=Limits(wall=30)).text)
    except OSError:  # built for another processor, or no program at all
        return None
    return found[1] if found else None
