"""clang and hipcc, for OpenCL C, HIP and CUDA. A trial runs the device compile of their plan, in three parts."""

import glob
import os
import re
import shlex
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec.structs import replace

from unstick.errors import CompileError, UsageError
from unstick.llvm.outline import read_outline
from unstick.outline import Place
from unstick.toolchains import amd, gnu, launch, ptxas
from unstick.toolchains.base import Command, FlagChange, Instances, Job, Kernel, Scope, Survey
from unstick.toolchains.clang_plan import Compile, on_device, read_plan

FRONT_END, OPTIMISER, CODE_GENERATOR = launch.CLANG_STAGES
# IR as the front end wrote it, with its values numbered.
OUTLINE_OPTIONS = ("-emit-llvm", "-disable-llvm-passes", "-debug-info-kind=line-tables-only", "-discard-value-names")

# Keeping the order of uses makes the three parts give the code that one process would.
_BITCODE = ("-emit-llvm-bc", "-emit-llvm-uselists")
_QUICK_DUMP = {"LLVM_DISABLE_SYMBOLIZATION": "1"}
_NEVER_IN_A_TRIAL = ("-save-temps", "--save-temps", "-###", "-ftime-trace", "-fcrash-diagnostics", "-gen-reproducer")
_PATH_MAPS = ("-fdebug-prefix-map", "-ffile-prefix-map", "-fdebug-compilation-dir", "-ffile-compilation-dir")
_SOURCES = (".cl", ".clcpp", ".hip", ".cu", ".cpp", ".cc", ".cxx", ".c")
_INSTANTIATION = re.compile(rb"name: +'?(.*?)'?\nkind: +TemplateInstantiation\nevent: +Begin\norig: +'(.*):(\d+):\d+'")
_TEMPLATES_KEPT = 20


def survey(command: Command, scratch: str) -> Survey:
    command = Command((command.argv[0], *_spelled_out(command)), command.directory, command.environment)
    printed = gnu.query([command.argv[0], *_harmless(command.argv[1:]), "-###"], command, {"TMPDIR": scratch})
    plan = read_plan(printed)
    compiles = on_device(plan)
    if errors := re.findall(r"(?m)^\S+: error: .*", printed):  # an old clang prints them and succeeds
        raise CompileError("\n".join(errors))
    if not compiles:
        hint = " For an AMD GPU, set HIP_PLATFORM=amd." * ("hipcc" in command.argv[0])
        raise UsageError(f"this {os.path.basename(command.argv[0])} command compiles no device code.{hint}")
    readers = [job for job in plan if os.path.isfile(os.path.join(command.directory, job.source))]

    def files_read(index: int) -> tuple[str, tuple[str, ...]]:
        listing = f"{scratch}/{index}.d"
        options = ("-Eonly", "-w", "-sys-header-deps", "-MT", "target", "-dependency-file", listing)
        gnu.query(readers[index].of_source(*options), command, {})
        return readers[index].source, tuple(gnu.listed_files(listing))

    with ThreadPoolExecutor() as pool:
        reads_by_source = tuple(pool.map(files_read, range(len(readers))))
    reads = {path for _, paths in reads_by_source for path in paths}
    tools = {path for job in compiles for path in (job.argv[0], *job.libraries, *(job.assembler or ())[:1])}
    version = re.search(r"clang version (\S+)", printed)
    return Survey(
        command,
        tuple({job.unit(command.directory): None for job in compiles}),
        tuple(sorted(reads)),
        toolkit_folders=tuple({folder: None for job in readers for folder in job.own_headers}),
        library_folders=tuple({folder: None for job in readers for folder in gnu.system_folders(job.argv)}),
        programs=(command.argv[0], *(os.path.join(command.directory, path) for path in sorted(tools))),
        version=version[1] if version else "unknown",
        flushes_denormals=any("-fdenormal-fp-math-f32=preserve-sign" in word for word in compiles[0].argv),
        dialect=compiles[0].dialect,
        reads_by_source=reads_by_source,
    )


def build(job: Job) -> None:
    arguments = [word for word in _harmless(job.command.argv[1:]) if not word.startswith(_PATH_MAPS)]
    argv = [job.command.argv[0], *gnu.relocate(arguments, job)]
    compiles = on_device(read_plan(job.ask([*argv, "-###"]).text))
    if job.request.scope == Scope.WHOLE:
        _build_whole(job, argv, compiles)
        return
    # A trial's flags may have changed the architecture; then the source alone decides.
    wanted = job.request.unit
    same_source = (it for it in compiles if not wanted or job.original_path(it.source) == wanted.source)
    device = max(same_source, key=lambda it: wanted is not None and it.arch == wanted.arch)
    if job.request.scope == Scope.OUTLINE:
        outline(job, device.of_source(*OUTLINE_OPTIONS), device.inlines_all)
    elif job.request.scope == Scope.TEMPLATES:
        _list_templates(job, device)
    else:
        prepared = (job.recall() if job.request.scope == Scope.DEVICE else None) or _front(job, device)
        if job.request.scope == Scope.FRONT:
            job.remember(prepared)
        else:
            _last_stage(job, device, prepared)


def outline(job: Job, argv: Sequence[str], inlines_all: bool = True) -> None:
    """`argv` is a `clang -cc1` command with OUTLINE_OPTIONS."""
    job.run([*argv, "-w", "-o", ir := job.output_path("outline.ll")], FRONT_END)
    job.products.outline = read_outline(Path(ir).read_bytes(), job.original_path, inlines_all, "-fgpu-rdc" in argv)


def flag_changes(survey: Survey) -> list[FlagChange]:
    given, dialect = survey.command.argv[1:], survey.dialect
    changes = [
        FlagChange(("-O2",), slowdown=1.03, for_faults=True),
        FlagChange(("-O1",), slowdown=1.3),
        FlagChange(("-fno-slp-vectorize",), slowdown=1.05),
        FlagChange(("-fno-unroll-loops",), slowdown=1.4),
    ]
    if dialect.has_calls:
        changes += [FlagChange(("-fno-inline-functions",), slowdown=1.5), FlagChange(("-O0",), (), 6, for_faults=True)]
    if "-g" in given:
        note = "Profilers keep their line numbers, but a debugger can no longer show variables."
        changes.append(FlagChange(("-gline-tables-only",), ("-g",), note=note))
    fast = "-cl-fast-relaxed-math" if dialect.is_opencl else "-ffast-math"
    return changes + [FlagChange((fast,), risk="changes results: maths is approximate")] * (fast not in given)


def outputs(argv: list[str]) -> list[str]:
    """With the temporary file beside each, which clang renames when it has finished."""
    named = _named_outputs(argv)
    forms = (f"{glob.escape(stem)}-{'[0-9a-f]' * 8}{suffix}.tmp" for stem, suffix in map(os.path.splitext, named))
    return named + [path for form in forms for path in glob.glob(form)]


def _named_outputs(argv: list[str]) -> list[str]:
    if named := launch.option_value(argv, "-o"):
        return [named]
    suffixes = (".s", ".ll") if "-S" in argv else (".o", ".bc") if "-c" in argv else ()
    suffix = suffixes["-emit-llvm" in argv] if suffixes else None
    return [Path(word).stem + suffix for word in argv[1:] if word.endswith(_SOURCES)] if suffix else ["a.out"]


def _spelled_out(command: Command) -> list[str]:
    """With the words of its response files."""
    words: list[str] = []
    for word in command.argv[1:]:
        listed = Path(command.directory, word[1:])
        try:
            is_file = word.startswith("@") and listed.is_file()
            words += shlex.split(listed.read_text("utf-8-sig", "surrogateescape")) if is_file else [word]
        except ValueError as error:
            raise UsageError(f"cannot read the options file {word[1:]}: {error}") from error
    return words


def _harmless(arguments: Sequence[str]) -> list[str]:
    return [word for word in arguments if not word.startswith(_NEVER_IN_A_TRIAL)]


def _build_whole(job: Job, argv: list[str], compiles: list[Compile]) -> None:
    is_nvidia = any(it.assembler for it in compiles)
    reporting = ["-Xcuda-ptxas", "-v"] if is_nvidia else [amd.REMARKS]
    printed = job.run([*argv, *reporting, "-fno-crash-diagnostics"], None, _QUICK_DUMP).text
    built = Path(job.directory, next(iter(_named_outputs(argv)), ""))
    image = built.read_bytes() if built.is_file() else b""
    if is_nvidia:
        job.products.kernels = ptxas.read_kernels(printed)
    elif compiles:
        job.products.kernels = _by_architecture(amd.read_kernels(printed, "", image), compiles)
    if job.request.keep and image:
        job.products.artifact, job.products.artifact_name = image, built.name


def _by_architecture(kernels: list[Kernel], compiles: list[Compile]) -> list[Kernel]:
    """Remarks do not name it, but they come in the order of the plan."""
    architectures = list({it.arch: None for it in compiles})
    seen: Counter[str] = Counter()
    named = []
    for kernel in kernels:
        named.append(replace(kernel, arch=architectures[seen[kernel.symbol] % len(architectures)]))
        seen[kernel.symbol] += 1
    return named


def _front(job: Job, device: Compile) -> str:
    """Runs all but the last stage, and returns what that reads."""
    plain, optimised, ptx = map(job.output_path, ("plain.bc", "optimised.bc", "device.ptx"))
    job.run(device.of_source(*_BITCODE, "-disable-llvm-passes", "-o", plain), FRONT_END, _QUICK_DUMP)
    if not device.makes_code:
        return plain
    job.run(device.of_ir(plain, *_BITCODE, "-o", optimised), OPTIMISER, _QUICK_DUMP)
    if not device.assembler:
        return optimised
    job.run(device.of_ir(optimised, "-S", "-disable-llvm-passes", "-o", ptx), CODE_GENERATOR, _QUICK_DUMP)
    ptxas.read_ptx(job, ptx)
    return ptx


def _last_stage(job: Job, device: Compile, prepared: str) -> None:
    if device.assembler:
        argv = [device.assembler[0], *gnu.relocate(device.assembler[1:], job)]
        ptxas.assemble(job, argv, launch.option_value(device.argv, "-o") or "", prepared)
        return
    output = job.output_path("device.o")
    if device.makes_code:
        action = "-emit-obj" if device.triple.startswith(("amdgcn", "r600")) else device.action
        argv = device.of_ir(prepared, action, "-disable-llvm-passes", amd.REMARKS, "-o", output)
        printed = job.run(argv, CODE_GENERATOR, _QUICK_DUMP).text
        job.products.kernels = amd.read_kernels(printed, device.arch, Path(output).read_bytes())
    else:
        job.run(device.of_ir(prepared, "-emit-llvm-bc", "-o", output), OPTIMISER, _QUICK_DUMP)
    if job.request.keep:
        job.products.artifact, job.products.artifact_name = Path(output).read_bytes(), os.path.basename(output)


def _list_templates(job: Job, device: Compile) -> None:
    """The listing goes to stdout as the front end works, so one that is cut off still shows what it was doing."""
    listing = Path(job.output_path("templates.yaml"))
    listing.touch()
    try:
        job.run(["/bin/sh", "-c", 'exec "$@" >"$0"', str(listing), *device.of_source("-templight-dump")], FRONT_END)
    finally:
        found = _INSTANTIATION.findall(listing.read_bytes())
        first = {(file, line): os.fsdecode(name) for name, file, line in reversed(found)}
        job.products.templates = [
            Instances(
                first[file, line].partition("<")[0],
                Place(job.original_path(os.fsdecode(file)), int(line)),
                count,
                first[file, line][:400],
            )
            for (file, line), count in Counter((file, line) for _, file, line in found).most_common(_TEMPLATES_KEPT)
        ]
