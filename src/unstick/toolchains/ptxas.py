"""ptxas, called by the user or as nvcc's last stage."""

import itertools
import os
import re
from collections.abc import Mapping
from pathlib import Path

from unstick import names
from unstick.errors import UsageError
from unstick.ptx import module
from unstick.ptx.outline import read_outline
from unstick.toolchains import gnu, launch
from unstick.toolchains.base import Command, FlagChange, Job, Kernel, Scope, Survey, Unit

_OUTPUT = ("-o", "--output-file")
_FIGURES = {
    "registers": r"Used (\d+) registers",
    "spill_stores": r"(\d+) bytes spill stores",
    "spill_loads": r"(\d+) bytes spill loads",
    "stack": r"(\d+) bytes stack frame",
    "shared": r"(\d+) bytes smem",
}


def survey(command: Command, scratch: str) -> Survey:
    argv = list(command.argv)
    source = input_of(argv, command.directory)
    if not source:
        raise UsageError("the ptxas command names no PTX file that exists")
    unit = Unit(os.path.realpath(os.path.join(command.directory, source)), launch.architecture_of(argv) or "")
    return Survey(command, (unit,), (source,), (), (), (argv[0],), version(command))


def build(job: Job) -> None:
    source = input_of(list(job.command.argv), job.command.directory)
    ptx = os.path.join(job.directory, job.input_path(source or ""))
    argv = gnu.relocate(job.command.argv[1:], job)
    if job.request.scope in (Scope.WHOLE, Scope.DEVICE):
        assemble(job, [job.command.argv[0], *argv], job.input_path(source or ""), ptx)
    else:
        read_ptx(job, ptx)


def flag_changes(survey: Survey) -> list[FlagChange]:
    return levels(prefix=())


def outputs(argv: list[str]) -> list[str]:
    return [launch.option_value(argv, *_OUTPUT) or "elf.o"]


def levels(prefix: tuple[str, ...]) -> list[FlagChange]:
    return [
        FlagChange((*prefix, "-O2"), slowdown=1.03, for_faults=True),
        FlagChange((*prefix, "-O1"), slowdown=1.3),
        FlagChange((*prefix, "-O0"), slowdown=5, for_faults=True),
    ]


def input_of(argv: list[str], directory: str) -> str | None:
    words = [word for before, word in itertools.pairwise(argv) if before not in _OUTPUT]
    return next((word for word in reversed(words) if os.path.isfile(os.path.join(directory, word))), None)


def version(command: Command) -> str:
    found = re.search(r"\bV(\d[\d.]+)", gnu.query([command.argv[0], "--version"], command, {}))
    return found[1] if found else "unknown"


def read_ptx(job: Job, ptx: str) -> None:
    with module.mapped(ptx) as text:
        if job.request.scope == Scope.OUTLINE:
            job.products.outline = read_outline(text, job.original_path)
        else:
            job.products.weights = module.kernel_weights(text)
    if job.request.keep:
        job.products.artifact = Path(ptx).read_bytes()


def assemble(job: Job, argv: list[str], planned: str, ptx: str, environment: Mapping[str, str] | None = None) -> None:
    """Runs ptxas on `ptx` in place of the `planned` input."""
    if job.request.kernels:
        sliced = job.output_path("kernels.ptx")
        with module.mapped(ptx) as text, open(sliced, "wb") as file:
            file.writelines(module.only_kernels(text, job.request.kernels))
        # Naming entries is refused for relocatable code.
        relocatable = "--compile-only" in argv or "-c" in argv
        argv, ptx = argv + ["-e", ",".join(job.request.kernels)] * (not relocatable), sliced
    cubin = launch.option_value(argv, *_OUTPUT)
    if not cubin:
        argv = [*argv, "-o", cubin := job.output_path("device.cubin")]
    finished = job.run([*(ptx if word == planned else word for word in argv), "-v"], "ptxas", environment)
    job.products.kernels = read_kernels(finished.text)
    if job.request.keep and os.path.exists(cubin):
        job.products.artifact, job.products.artifact_name = Path(cubin).read_bytes(), os.path.basename(cubin)


def read_kernels(printed: str) -> list[Kernel]:
    """From `ptxas -v`. The functions that a kernel calls are listed after it."""
    kernels = []
    pieces = re.split(r"Compiling entry function '([^']+)' for '([^']+)'", printed)
    for symbol, arch, text in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        own, *called = re.split(rf"Function properties for (?!{re.escape(symbol)}\s)", text)
        figures = {name: int(found[1]) if (found := re.search(form, own)) else 0 for name, form in _FIGURES.items()}
        callee_spills = sum(map(int, re.findall(r"(\d+) bytes spill", "".join(called))))
        time = re.search(r"Compile time = ([\d.]+) ms", own)
        seconds = float(time[1]) / 1000 if time else None
        kernels.append(
            Kernel(symbol, names.readable(symbol), arch, **figures, callee_spills=callee_spills, seconds=seconds)
        )
    return kernels
