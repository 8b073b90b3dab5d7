"""The installed OpenCL driver, through the `opencl` program."""

import json
import re
from pathlib import Path

from msgspec.structs import replace

from unstick.errors import CompileError, UsageError
from unstick.toolchains import closed_opencl, gnu, launch, ptxas
from unstick.toolchains.base import Command, FlagChange, Job, Kernel, Scope, Survey
from unstick.toolchains.library_call import LibraryCall, Options, read_call


def survey(command: Command, scratch: str) -> Survey:
    call = read_call(command.argv, command.directory)
    version, device = described(command, call.own_words("--device"), scratch)
    return closed_opencl.survey(command, call.source, call.options, device, version)


def described(command: Command, choice: list[str], scratch: str) -> tuple[str, str]:
    """The two lines of `--describe`."""
    try:
        printed = gnu.query([command.argv[0], "--describe", *choice], command, {"TMPDIR": scratch}, only_stdout=True)
    except CompileError as error:
        raise UsageError(str(error).strip()) from error
    first, second = printed.splitlines()[-2:]
    return first, second


def build(job: Job) -> None:
    call = relocated(job)
    if job.request.scope == Scope.OUTLINE:
        closed_opencl.outline(job, call.source, call.options)
    elif job.request.scope in (Scope.DEVICE, Scope.WHOLE):
        output = Path(job.output_path(call.value("-o") or "program.bin"))
        argv = [job.command.argv[0], call.source, *call.options.words, *call.own_words("--device"), f"-o={output}"]
        finished = job.run(argv, launch.LIBRARY_STAGES["opencl"])
        job.products.kernels = _kernels(finished.stdout, finished.stderr)
        if job.request.keep:
            job.products.artifact, job.products.artifact_name = output.read_bytes(), output.name


def relocated(job: Job) -> LibraryCall:
    call = read_call(job.command.argv, job.command.directory)
    return LibraryCall(job.input_path(call.source), Options(gnu.relocate(call.options.words, job)), call.own)


def flag_changes(survey: Survey) -> list[FlagChange]:
    return [change for change in closed_opencl.FLAG_CHANGES if change.add[0] not in survey.command.argv]


def outputs(argv: list[str]) -> list[str]:
    return [named] if (named := launch.option_value(argv, "-o")) else []


def _kernels(listing: str, log: str) -> list[Kernel]:
    """OpenCL cannot tell registers, but NVIDIA's log does with -cl-nv-verbose."""
    told = {kernel.symbol: kernel for kernel in ptxas.read_kernels(log)}
    rows = [json.loads(line) for line in re.findall(r'(?m)^\{"kernel".*', listing)]
    return [
        replace(told[name], arch=row["device"])
        if (name := row["kernel"]) in told
        else Kernel(name, name, row["device"], registers=0, stack=row["private"], shared=row["local"])
        for row in rows
    ]
