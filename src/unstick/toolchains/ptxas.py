"""ptxas, called by the user or as nvcc's last stage."""

import itertools
import os
import re
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from unstick import names
from unstick.errors import UsageError
from unstick.ptx import module
from unstick.ptx.outline import read_outline
from unstick.toolchains import cubin, gnu, launch
from unstick.toolchains.base import Command, FlagChange, Job, Kernel, Scope, Survey, Unit

_OUTPUT = ("-o", "--output-file")
_FIGURES = {
    "registers": r"Used (\d+) registers",
    "spill_stores": r"(\d+) bytes spill stores",
    "spill_loads": r"(\d+) bytes spill loads",
    "stack": r"(\d+) bytes stack frame",
    "shared": r"(\d+) bytes smem",
    "barriers": r"used (\d+) barriers",
}
_SPILLS = re.compile(r"Function properties for (\S+)\s+\d+ bytes stack frame, (\d+) bytes spill stores, (\d+) bytes")


def survey(command: Command, scratch: str) -> Survey:
    argv = list(command.argv)
    source = input_of(argv, command.directory)
    if not source:
        raise UsageError("the ptxas command names no PTX file that exists")
    unit = Unit(command.real_path(source), launch.architecture_of(argv) or "")
    return Survey(command, (unit,), (source,), (), (), (argv[0],), version(command))


def build(job: Job) -> None:
    source = input_of(list(job.command.argv), job.command.directory)
    ptx = os.path.join(job.directory, job.input_path(source or ""))
    argv = gnu.relocate(job.command.argv[1:], job)
    if job.request.scope in (Scope.WHOLE, Scope.DEVICE):
        program, *_ = job.request.last_stage or job.command.argv
        assemble(job, [program, *argv], job.input_path(source or ""), ptx)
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
    if job.request.last_stage:
        ptx = _readable_by(job, argv[0], ptx, environment)
    output = launch.option_value(argv, *_OUTPUT)
    if not output:
        argv = [*argv, "-o", output := job.output_path("device.cubin")]
    finished = job.run([*(ptx if word == planned else word for word in argv), "-v"], "ptxas", environment)
    built = Path(job.directory, output)
    image = built.read_bytes() if built.exists() else b""
    job.products.kernels = read_kernels(finished.text, image)
    if job.request.keep and image:
        job.products.artifact, job.products.artifact_name = image, built.name


def read_kernels(printed: str, image: bytes = b"") -> list[Kernel]:
    """From `ptxas -v`, and from the cubin where there is one."""
    code = cubin.read_functions(image)
    spills = {name: int(stores) + int(loads) for name, stores, loads in _SPILLS.findall(printed)}
    kernels = []
    pieces = re.split(r"Compiling entry function '([^']+)' for '([^']+)'", printed)
    for symbol, arch, text in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        # A kernel's own copies of the functions that it calls are listed after it.
        header, *parts = text.split("Function properties for ")
        own = header + "".join(part for part in parts if part.split(maxsplit=1)[0] == symbol)
        called = [_SPILLS.match(f"Function properties for {part}") for part in parts]
        copies = [found for found in called if found and found[1] != symbol and found[1] not in code]
        figures = {name: int(found[1]) if (found := re.search(form, own)) else 0 for name, form in _FIGURES.items()}
        time = re.search(r"Compile time = ([\d.]+) ms", own)
        kernel = Kernel(
            symbol,
            names.readable(symbol),
            arch,
            **figures,  # type: ignore[arg-type]
            callee_spills=sum(int(found[2]) + int(found[3]) for found in copies),
            seconds=float(time[1]) / 1000 if time else None,
        )
        if found_code := code.get(symbol):
            kernel = replace(
                kernel,
                callee_spills=kernel.callee_spills + sum(spills.get(name, 0) for name in found_code.callees),
                barriers=kernel.barriers or found_code.barriers,
                max_threads=found_code.max_threads,
                code_size=found_code.size,
                code_digest=found_code.digest,
            )
        kernels.append(kernel)
    return kernels


def _readable_by(job: Job, program: str, ptx: str, environment: Mapping[str, str] | None) -> str:
    """An older ptxas refuses a newer `.version` line, though it takes the code unless that uses a newer instruction."""
    release = re.search(r"release (\d+)\.(\d+)", job.ask([program, "--version"], environment).text)
    text = Path(ptx).read_bytes()
    written = re.search(rb"^\.version (\d+)\.(\d+)", text, re.MULTILINE)
    if not release or not written:
        return ptx
    # CUDA 11.7 reads PTX 7.7, and so on; 12.6 and 12.9 are one behind.
    newest = (int(release[1]) - 4, int(release[2]) - (release.groups() in (("12", "6"), ("12", "9"))))
    if (int(written[1]), int(written[2])) <= newest:
        return ptx
    lowered = job.output_path(ptx)
    Path(lowered).write_bytes(text.replace(written[0], b".version %d.%d" % newest, 1))
    return lowered
