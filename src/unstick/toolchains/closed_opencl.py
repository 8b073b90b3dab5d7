"""What the closed OpenCL compilers share. They show nothing of their work, so clang reads the outline for them."""

import contextlib
import glob
import os
import re

from unstick.errors import UnstickError
from unstick.source.dialect import Dialect
from unstick.source.includes import included
from unstick.toolchains import clang, gnu, launch
from unstick.toolchains.base import Command, FlagChange, Job, Survey, Unit
from unstick.toolchains.library_call import Options

FLAG_CHANGES = [
    FlagChange(("-cl-opt-disable",), slowdown=5),
    FlagChange(("-cl-fast-relaxed-math",), risk="changes results: maths is approximate"),
]

# The survey leaves the path of a clang that can read this source here.
_READER = "UNSTICK_OUTLINE_CLANG"
_SHAPES_THE_CODE = ("-I", "-D", "-U", "-cl-std=", "-cl-fast-relaxed-math", "-cl-single-precision-constant")
_PORTABLE = ("-cc1", "-triple", "spir64", "-O2", "-finclude-default-header", "-fdeclare-opencl-builtins", "-w", "-I.")
# The Radeon HD 2000 to 6000, as Mesa and AMD's own driver name them.
_WITHOUT_CALLS = re.compile(
    r"(?i)\b(?:cayman|aruba|barts|turks|caicos|cypress|hemlock|juniper|redwood|cedar|palm|sumo2?|r[sv][678]\d0)\b"
)


def survey(command: Command, source: str, options: Options, device: str, version: str) -> Survey:
    reader = _clang(command)
    try:
        if reader:
            gnu.query([reader, *_reading(source, options), "-fsyntax-only"], command, {})
    except UnstickError:  # it may use an extension of the driver's own
        reader = ""
    return Survey(
        Command(command.argv, command.directory, command.environment | {_READER: reader}),
        (Unit(command.real_path(source), device),),
        tuple(included([source], [*options.values("-I"), "."], command.directory, options.defines)),
        toolkit_folders=(),
        library_folders=(),
        programs=(command.argv[0], *[reader] * bool(reader)),
        version=version,
        flushes_denormals="-cl-denorms-are-zero" in options.words,
        dialect=Dialect("opencl", has_calls=not _WITHOUT_CALLS.search(device)),
    )


def outline(job: Job, source: str, options: Options) -> None:
    """Without clang there is none, and blame cuts the source down."""
    if reader := job.command.environment.get(_READER):
        clang.outline(job, [reader, *_reading(source, options), *clang.OUTLINE_OPTIONS])


def _reading(source: str, options: Options) -> list[str]:
    return [*_PORTABLE, *(word for word in options.words if word.startswith(_SHAPES_THE_CODE)), "-x", "cl", source]


def _clang(command: Command) -> str:
    """The newest on PATH."""
    search_path = command.environment.get("PATH", os.defpath)
    paths = (path for folder in search_path.split(":") for path in glob.glob(glob.escape(folder) + "/clang-[1-9][0-9]"))
    with contextlib.suppress(UnstickError):
        return max(paths, key=os.path.basename, default="") or launch.find_program("clang", ".", search_path)
    return ""
