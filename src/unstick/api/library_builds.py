"""OpenCL and NVRTC builds for Python programs. They run in a child process, so one that hangs takes nothing with it."""

import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Unpack

lazy import pyopencl

from unstick.errors import CompileError, UnstickError, UsageError
from unstick.guarding.stopped import reason
from unstick.process.run import Finished, run
from unstick.process.supervise import Limits, Stop
from unstick.toolchains.base import Command
from unstick.toolchains.launch import LIBRARY_STAGES
from unstick.toolchains.library_call import REJECTED, WRONG_CALL, split_options
from unstick.trials import saved
from unstick.trials.sources import LibraryBuild
from unstick.units import UNLIMITED, duration, size
lazy from unstick.api.common import SearchOptions
lazy from unstick.api.why import why
lazy from unstick.blame.records import WhyReport
lazy from unstick.trials.options import Options

Text = str | bytes


class BuildStoppedError(UnstickError):
    """A build met its limit, or its compiler crashed. Its source is saved, and `diagnosis` says what is to blame."""

    def __init__(self, message: str, stop: Stop | None, seconds: float, memory: int, command: Command) -> None:
        super().__init__(message, stop, seconds, memory, command)
        self.stop = stop  # None for a crash
        self.seconds, self.memory = seconds, memory
        self.command = command  # what `unstick.why` and `unstick.fix` take

    def __str__(self) -> str:
        return str(self.args[0])

    @cached_property
    def diagnosis(self) -> WhyReport:
        """The search runs when this is first read, so that the error itself comes at the limit."""
        return self.diagnose()

    def diagnose(self, **options: Unpack[SearchOptions]) -> WhyReport:
        """What was too much for the build's limit counts as slow."""
        if self.stop == Stop.TIME:
            options.setdefault("slow_time", min(max(self.seconds, 1), Options().slow_time))
        elif self.stop:
            options.setdefault("slow_memory", min(0.9 * self.memory, Options().slow_memory))
        return why(self.command, **options)


class NvrtcBuild(NamedTuple):
    binary: bytes  # a cubin with -arch=sm_XX, and otherwise PTX
    lowered_names: dict[str, str]  # the symbol of each name expression
    log: str


def build_opencl(
    source: Text,
    options: str | Sequence[str] = (),
    *,
    device: "str | pyopencl.Device | None" = None,  # noqa: UP037 - reading the signature must not need the extra
    max_time: float = UNLIMITED,
    max_memory: float = UNLIMITED,
) -> bytes:
    """The binary, for `pyopencl.Program(context, [device], [binary]).build()`.

    Raises CompileError with the driver's log, or BuildStoppedError.
    `device` may also be `cpu`, `gpu` or a part of a name.
    """
    words = split_options(options if isinstance(options, str) else " ".join(map(_whole, options)))
    if device is not None:
        words.append(f"--device={device if isinstance(device, str) else device.name.strip()}")
    return _build(LibraryBuild("opencl", _encoded(source), words), Limits(wall=max_time, memory=max_memory)).binary


def compile_nvrtc(
    source: Text,
    options: Sequence[str] = (),
    *,
    name: str = "",
    headers: Mapping[str, Text] | None = None,
    name_expressions: Sequence[str] = (),
    library: str | None = None,
    max_time: float = UNLIMITED,
    max_memory: float = UNLIMITED,
) -> NvrtcBuild:
    """Raises CompileError with NVRTC's log, or BuildStoppedError. `library` is the path of a libnvrtc."""
    if isinstance(options, str) or isinstance(name_expressions, str):
        raise UsageError("give the options and the name expressions as lists, not as one string")
    words = [*options, *(f"--name-expression={expression}" for expression in name_expressions)]
    words += [f"--library={library}"] * bool(library)
    texts = {header: _encoded(text) for header, text in (headers or {}).items()}
    return _build(LibraryBuild("nvrtc", _encoded(source), words, texts, name), Limits(wall=max_time, memory=max_memory))


def _build(build: LibraryBuild, limits: Limits) -> NvrtcBuild:
    with tempfile.TemporaryDirectory(prefix="unstick-") as scratch:
        binary, names = Path(scratch, "built"), Path(scratch, "names")
        argv = [*build.write(scratch), "--driver-cache", f"-o={binary}", f"--lowered-names={names}"]
        finished = run(argv, None, os.environ | {"TMPDIR": scratch}, limits)
        log = finished.stderr.replace(f"{scratch}/", "")
        if finished.ok:
            return NvrtcBuild(binary.read_bytes(), json.loads(names.read_bytes()) if names.exists() else {}, log)
    if not finished.usage.stop and finished.status in (REJECTED, WRONG_CALL):
        raise (CompileError if finished.status == REJECTED else UsageError)(log.strip())
    raise _stopped(build, finished, limits)


def _stopped(build: LibraryBuild, finished: Finished, limits: Limits) -> BuildStoppedError:
    usage = finished.usage
    name, command = saved.save(Command.here(build.keep()))
    what = f"was stopped {reason(usage.stop, limits, None)}" if usage.stop else "crashed"
    message = (
        f"the {LIBRARY_STAGES[build.compiler]} build {what}, after {duration(usage.wall)} "
        f"and {size(usage.peak_memory)}. Its source is in {command.argv[1]}. "
        f"Read this error's `diagnosis`, or run: unstick why --saved {name}"
    )
    return BuildStoppedError(message, usage.stop, usage.wall, usage.peak_memory, command)


def _encoded(text: Text) -> bytes:
    return text.encode(errors="surrogateescape") if isinstance(text, str) else text


def _whole(option: str) -> str:
    """As in PyOpenCL, one item may hold several options; but a folder's name with a space is one."""
    folder = option.removeprefix("-I").strip()
    return option.replace(folder, f'"{folder}"') if " " in folder and os.path.isdir(folder) else option
