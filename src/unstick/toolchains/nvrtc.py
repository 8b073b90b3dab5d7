"""NVRTC, through the `nvrtc` program. Its front end, optimiser and assembler are one call, and so one stage."""

import os
from pathlib import Path

from unstick.source.includes import included
from unstick.toolchains import launch, ptxas
from unstick.toolchains.base import Command, FlagChange, Job, Scope, Survey, Unit
from unstick.toolchains.library_call import LibraryCall, read_call
from unstick.toolchains.opencl import described, outputs, relocated

__all__ = ["build", "flag_changes", "outputs", "survey"]

_STAGE = launch.LIBRARY_STAGES["nvrtc"]
_ARCHITECTURE = ("-arch=", "--gpu-architecture=")
_WRITES_FILES = ("-pch", "--pch", "-create-pch", "--create-pch", "-fdevice-time", "--fdevice-time", "-time", "--time")
_NOT_FOR_AN_OUTLINE = ("-G", "--device-debug", "-Ofc", "--Ofast-compile", "-dlto", "--dlink-time", "-optix", "--optix")
_UNFORCED = """#undef __forceinline__
#define __forceinline__ inline
#define always_inline unused
#define __always_inline__ unused
"""
_TOOLKIT_HEADERS = ("cuda_runtime.h", "cuda/std/version", "cub/version.cuh")


def survey(command: Command, scratch: str) -> Survey:
    call = read_call(command.argv, command.directory)
    version, library = described(command, call.own_words("--library"), scratch)
    folders = call.options.values("-I")
    toolkit = [it for it in folders if any(Path(command.directory, it, name).exists() for name in _TOOLKIT_HEADERS)]
    own = [folder for folder in folders if folder not in toolkit]
    named = call.options.values("-include=") + call.options.values("--pre-include=")
    candidates = (os.path.join(folder, name) for name in named for folder in ("", *own))
    first = [path for path in candidates if os.path.isfile(os.path.join(command.directory, path))]
    return Survey(
        command,
        (Unit(command.real_path(call.source), _architecture(call) or "compute_75"),),
        tuple(included([call.source, *first], own, command.directory, call.options.defines)),
        toolkit_folders=tuple(toolkit),
        library_folders=(),
        programs=(command.argv[0], *[library] * os.path.isabs(library)),
        version=version,
        flushes_denormals=any(word.endswith(("ftz=true", "use_fast_math")) for word in call.options.words),
    )


def build(job: Job) -> None:
    call = relocated(job)
    output = Path(job.output_path(call.value("-o") or "device.cubin"))
    options = [word for word in call.options.words if not word.startswith(_WRITES_FILES)]
    argv = [job.command.argv[0], call.source, *call.own_words("--library", "--name-expression"), f"-o={output}"]
    arch = _architecture(call)
    if job.request.scope == Scope.OUTLINE:
        prelude = Path(job.output_path("unforced.h"))
        prelude.write_text(_UNFORCED)
        options = [word for word in options if not word.startswith(_NOT_FOR_AN_OUTLINE + _ARCHITECTURE)]
        options += [f"-arch={arch.replace('sm_', 'compute_')}"] if arch else []
        job.run([*argv, f"--pre-include={prelude}", *options, "-Xnvvm=-opt=0", "-lineinfo", "-w"], _STAGE)
        ptxas.read_ptx(job, str(output))
    elif job.request.scope in (Scope.DEVICE, Scope.WHOLE):
        # Of an option that is given twice NVRTC takes neither; a comparison means the last.
        options = [word for word in options if not word.startswith(_ARCHITECTURE)] + ([f"-arch={arch}"] if arch else [])
        printed = job.run([*argv, *options, "--ptxas-options=-v"], _STAGE).text
        image = output.read_bytes()
        job.products.kernels = ptxas.read_kernels(printed, image if image.startswith(b"\x7fELF") else b"")
        if job.request.keep:
            job.products.artifact, job.products.artifact_name = image, output.name


def flag_changes(survey: Survey) -> list[FlagChange]:
    changes = [
        FlagChange((f"--ptxas-options={level.add[0]}",), slowdown=level.slowdown, for_faults=level.for_faults)
        for level in ptxas.levels(prefix=())
    ]
    release = tuple(map(int, survey.version.split(".")))
    if release >= (12, 9) and not any(word.startswith(("-Ofc", "--Ofast-compile")) for word in survey.command.argv):
        changes.append(FlagChange(("-Ofc=max",), slowdown=6))
    if not survey.flushes_denormals:
        changes.append(FlagChange(("--use_fast_math",), risk="changes results: maths is approximate"))
    return changes


def _architecture(call: LibraryCall) -> str | None:
    return launch.option_value(call.options.words, "-arch", "--gpu-architecture")
