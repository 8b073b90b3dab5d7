"""After a compile is stopped: clears away what it half wrote, and says where it was and how to go on."""

import contextlib
import os
import shlex
import stat

from unstick.errors import UnstickError
from unstick.guarding.likely import likely_kernels
from unstick.process.supervise import Limits, Stop, Usage
from unstick.toolchains import launch, ptxas, registry
from unstick.toolchains.base import Command
from unstick.trials import saved
from unstick.units import duration, size

_LONGEST_SHOWN_COMMAND = 160
_CLOCK_STEP = 0.02  # file times lag the clock by up to a tick


def remove_partial_outputs(argv: list[str], began: float) -> None:
    """make would trust them. An older output, which this compile never touched, stays."""
    argv = _from_compiler(argv)
    with contextlib.suppress(UnstickError):
        for path in registry.load(registry.known_by_name(argv[0]) or "nvcc").outputs(argv):
            with contextlib.suppress(OSError):
                status = os.lstat(path)
                if stat.S_ISREG(status.st_mode) and status.st_mtime >= began - _CLOCK_STEP:
                    os.unlink(path)


def explain(argv: list[str], usage: Usage, limits: Limits) -> str:
    stage = usage.busiest
    reason = {
        Stop.TIME: f"at the time limit of {duration(limits.wall)}",
        Stop.MEMORY: f"at the memory limit of {size(limits.memory)}",
        Stop.HOST_MEMORY: "before the machine ran out of memory",
    }.get(usage.stop or Stop.CANCELLED, "on request")
    lines = [f"unstick: stopped the compile {reason}, after {duration(usage.wall)} and {size(usage.peak_memory)}."]
    if stage:
        arch = launch.architecture_of(stage.argv)
        figures = f"{duration(stage.cpu)} of CPU, {size(stage.peak_memory)}"
        lines.append(f"  Stuck in {stage.name}{f' for {arch}' * bool(arch)}: {figures}.")
        if kernels := likely_kernels(stage):
            lines.append(f"  Likeliest kernel{'s' * (len(kernels) > 1)}: {'; '.join(kernels)}")
    lines.append(f"  Next: {next_command(argv)}")
    return "\n".join(lines)


def next_command(argv: list[str], verb: str = "fix") -> str:
    """Saves the compile, and gives the command that takes it up."""
    argv = _from_compiler(argv)
    passing = ptxas.input_of(argv, ".") if registry.known_by_name(argv[0]) == "ptxas" else None
    shown = f"unstick {verb} -- {shlex.join([as_typed(argv[0]), *argv[1:]])}"
    try:
        name, _ = saved.save(Command.here(argv), passing)
    except (OSError, UnicodeError):
        return shown
    return f"unstick {verb} --saved {name}" if passing or len(shown) > _LONGEST_SHOWN_COMMAND else shown


def as_typed(program: str) -> str:
    """Its bare name, where that finds the same program."""
    with contextlib.suppress(UnstickError):
        if launch.find_program(os.path.basename(program)) == program:
            return os.path.basename(program)
    return program


def _from_compiler(argv: list[str]) -> list[str]:
    return argv[1:] if os.path.basename(argv[0]) in launch.CACHES and argv[1:] else argv
