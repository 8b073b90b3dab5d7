"""ocloc, Intel's offline OpenCL compiler."""

import os
import re
from pathlib import Path

from msgspec.structs import replace

from unstick.errors import CompileError, UsageError
from unstick.toolchains import closed_opencl, gnu, launch
from unstick.toolchains.base import Command, FlagChange, Job, Kernel, Scope, Survey
from unstick.toolchains.library_call import Options, joined_options, split_options

_REPLACED = ("-file", "-options", "-out_dir", "-output", "-o", "-cache_dir")
# The metadata of a binary in the zebin format is YAML.
_KERNEL = re.compile(rb"\n  - name: +(\w+)\n((?:    .*\n)+)")
_FIGURES = {
    "registers": rb"grf_count: +(\d+)",
    "shared": rb"slm_size: +(\d+)",
    "stack": rb"type: +scratch\n.*\n +size: +(\d+)",
    "spill_stores": rb"spill_size: +(\d+)",
}


def survey(command: Command, scratch: str) -> Survey:
    argv = list(command.argv)
    source = launch.option_value(argv, "-file")
    if not source or not os.path.isfile(os.path.join(command.directory, source)):
        raise UsageError("the ocloc command names no -file that exists")
    if "-spirv_input" in argv or "-llvm_input" in argv:
        raise UsageError("this ocloc command reads IR, which has no lines to blame; give it the OpenCL C source")
    device = launch.option_value(argv, "-device") or ""
    return closed_opencl.survey(command, source, _options(argv), device, _version(command, scratch))


def build(job: Job) -> None:
    argv = list(job.command.argv)
    source = job.input_path(launch.option_value(argv, "-file") or "")
    options = Options(gnu.relocate(_options(argv).words, job))
    if job.request.scope == Scope.OUTLINE:
        closed_opencl.outline(job, source, options)
    elif job.request.scope in (Scope.DEVICE, Scope.WHOLE):
        folder = Path(job.output_path("built")).parent
        pairs = zip(["", *argv], argv, strict=False)
        kept = [
            word for before, word in pairs if word not in (*_REPLACED, "-allow_caching") and before not in _REPLACED
        ]
        given = ["-options", joined_options(options.words)] * bool(options.words)
        job.run([*kept, "-file", source, *given, "-out_dir", str(folder)], "ocloc")
        binaries = [path for path in sorted(folder.iterdir()) if path.suffix != ".spv"] or sorted(folder.iterdir())
        image = binaries[0].read_bytes() if binaries else b""
        job.products.kernels = _kernels(image, launch.option_value(argv, "-device") or "")
        if job.request.keep and image:
            job.products.artifact, job.products.artifact_name = image, binaries[0].name


def flag_changes(survey: Survey) -> list[FlagChange]:
    """A second `-options` would replace the first."""
    given = launch.option_value(list(survey.command.argv), "-options")
    return [
        replace(
            change,
            add=("-options", f"{given or ''} {change.add[0]}".strip()),
            remove=("-options", given) if given else (),
        )
        for change in closed_opencl.FLAG_CHANGES
        if change.add[0] not in (given or "")
    ]


def outputs(argv: list[str]) -> list[str]:
    """Their names depend on the device, and all are written after the compile."""
    return []


def _options(argv: list[str]) -> Options:
    return Options(split_options(launch.option_value(argv, "-options") or ""))


def _version(command: Command, scratch: str) -> str:
    """It answers in a file, in its working directory."""
    try:
        gnu.query([command.argv[0], "query", "OCL_DRIVER_VERSION"], replace(command, directory=scratch), {})
        return Path(scratch, "OCL_DRIVER_VERSION").read_text().strip("\0\n ")
    except CompileError, OSError:
        return "unknown"


def _kernels(image: bytes, device: str) -> list[Kernel]:
    kernels = []
    for name, text in _KERNEL.findall(image.replace(b"\n  - name:", b"\n\n  - name:")):
        figures = {key: int(found[1]) if (found := re.search(form, text)) else 0 for key, form in _FIGURES.items()}
        if figures["registers"]:
            kernels.append(Kernel(name.decode(), name.decode(), device, **figures))  # type: ignore[arg-type]
    return kernels
