"""After a compile is stopped: clears away what it half wrote, and says where it was and how to go on."""

import contextlib
import os
import shlex
import stat

from unstick.errors import UnstickError
from unstick.guarding.call import Call, from_compiler
from unstick.guarding.likely import likely_kernels
from unstick.guarding.live import doing, printable
from unstick.process.policy import Pool
from unstick.process.supervise import Limits, Stop, Usage
from unstick.toolchains import launch, ptxas, registry
from unstick.toolchains.base import Command
from unstick.trials import saved
from unstick.units import duration, size

_LONGEST_SHOWN_COMMAND = 160
_CLOCK_STEP = 0.02  # file times lag the clock by up to a tick


def remove_partial_outputs(call: Call, began: float) -> None:
    """make would trust them. An older output, which this compile never touched, stays."""
    if not call.is_compile:
        return
    argv = from_compiler(call.argv)
    with contextlib.suppress(UnstickError):
        for path in registry.load(registry.known_by_name(argv[0]) or "nvcc").outputs(argv):
            with contextlib.suppress(OSError):
                status = os.lstat(path)
                if stat.S_ISREG(status.st_mode) and status.st_mtime >= began - _CLOCK_STEP:
                    os.unlink(path)


def reason(stop: Stop | None, limits: Limits, short_in: Pool | None) -> str:
    return {
        Stop.TIME: f"at the time limit of {duration(limits.wall)}",
        Stop.MEMORY: f"at the memory limit of {size(short_in.capacity if short_in else limits.memory)}",
        Stop.HOST_MEMORY: "before the machine ran out of memory",
    }.get(stop or Stop.CANCELLED, "on request")


def explain(call: Call, usage: Usage, limits: Limits, short_in: Pool | None, next_command: str) -> str:
    why = reason(usage.stop, limits, short_in)
    what = "compile" if call.is_compile else "command"
    lines = [f"unstick: stopped the {what} {why}, after {duration(usage.wall)} and {size(usage.peak_memory)}."]
    if call.source:
        alone = ", which does not fit even with no other compile running" * bool(short_in and call.repeatable)
        lines.append(f"  File: {printable(call.source)}{alone}")
    if stage := usage.busiest:
        lines.append(f"  Stuck in {doing(usage)}: {duration(stage.cpu)} of CPU, {size(stage.peak_memory)}.")
        if kernels := likely_kernels(stage):
            lines.append(f"  Likeliest kernel{'s' * (len(kernels) > 1)}: {printable('; '.join(kernels))}")
    if next_command:
        lines.append(f"  Next: {next_command}")
    return "\n".join(lines)


def next_command(call: Call, in_build: bool) -> str:
    """Saves the compile, and gives the command that takes it up. A build's compiles run in folders of their own."""
    if not call.searchable:
        return ""
    argv, verb = from_compiler(call.argv), "why" if in_build else "fix"
    passing = ptxas.input_of(argv, ".") if registry.known_by_name(argv[0]) == "ptxas" else None
    shown = f"unstick {verb} -- {shlex.join([as_typed(argv[0]), *argv[1:]])}"
    try:
        name, _ = saved.save(Command.here(argv), passing)
    except OSError, UnicodeError:
        return shown
    return f"unstick {verb} --saved {name}" if in_build or passing or len(shown) > _LONGEST_SHOWN_COMMAND else shown


def as_typed(program: str) -> str:
    """Its bare name, where that finds the same program."""
    with contextlib.suppress(UnstickError):
        if launch.find_program(os.path.basename(program)) == program:
            return os.path.basename(program)
    return program
