"""nvcc. A trial asks it for its plan and runs only the steps that it needs."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from unstick.errors import UsageError
from unstick.toolchains import edg, gnu, launch, nvcc_options, ptxas
from unstick.toolchains.base import Command, FlagChange, Job, Scope, Survey, Unit
from unstick.toolchains.nvcc_plan import Plan, Step, read_plan

_ALWAYS_INLINE = re.compile(rb"always_inline")


def plan_of(command: Command, scratch: str) -> Plan:
    argv = nvcc_options.dry_run([command.argv[0], *nvcc_options.harmless(command.argv[1:])])
    return read_plan(gnu.query(argv, command, {"TMPDIR": scratch}))


def survey(command: Command, scratch: str) -> Survey:
    command = nvcc_options.spelled_out(command)
    plan = plan_of(command, scratch)
    if missing := next((chain[0] for chain in plan.chains() if not _source(chain[0], command.directory)), None):
        raise UsageError(f"cannot find the source file {missing.operands[-1]} in {command.directory}")
    units = {_unit(chain, command.directory): None for chain in plan.chains()}
    if not units:
        raise UsageError("this nvcc command compiles no device code")
    readers = [
        step
        for step in plan.steps
        if step.stage in (launch.PREPROCESSOR, launch.HOST_COMPILER)
        and (source := _source(step, command.directory))
        and not source.endswith("link.stub")
    ]

    def files_read(index: int) -> tuple[str, tuple[str, ...]]:
        paths = gnu.files_read(readers[index].argv, command, plan.environment, f"{scratch}/{index}.d")
        return _source(readers[index], command.directory) or "", tuple(paths)

    with ThreadPoolExecutor() as pool:
        reads_by_source = tuple(pool.map(files_read, range(len(readers))))
    reads = {path for _, paths in reads_by_source for path in paths}
    sources = {_source(chain[0], command.directory) or "" for chain in plan.chains()}
    search_path = plan.environment.get("PATH")
    programs = {step.argv[0] for chain in plan.chains() for step in chain}
    return Survey(
        command,
        tuple(units),
        tuple(sorted(reads | sources)),
        toolkit_folders=tuple(re.findall(r'"-I([^"]+)"', plan.environment.get("INCLUDES", ""))),
        library_folders=tuple({folder: None for step in readers for folder in gnu.system_folders(step.argv)}),
        programs=(command.argv[0], *(launch.find_program(name, command.directory, search_path) for name in programs)),
        version=ptxas.version(command),
        flushes_denormals=any("-ftz=1" in step.argv for step in plan.steps),
        reads_by_source=reads_by_source,
    )


def build(job: Job) -> None:
    argv = [job.command.argv[0], *nvcc_options.relocated(job.command.argv[1:], job)]
    if job.request.scope == Scope.WHOLE:
        _build_whole(job, argv)
        return
    plan = _plan(job, argv)
    chain = _chain_for(job, plan)
    ptx = job.recall() if job.request.scope == Scope.DEVICE else None
    ptx = ptx or _front(job, plan, [step for step in chain if step.stage != "ptxas"] or chain)
    if ptx and job.request.scope == Scope.DEVICE:
        _assemble(job, plan, chain, ptx)


def flag_changes(survey: Survey) -> list[FlagChange]:
    given = {option.name: option for option in nvcc_options.parse(survey.command.argv[1:])}
    release = tuple(map(int, re.findall(r"\d+", survey.version)[:2]))
    changes = ptxas.levels(prefix=("-Xptxas",))
    changes += [FlagChange(("-Xcicc", "-O1"), slowdown=1.3, for_faults=True)]
    if "-G" in given:
        note = "Profilers keep their line numbers, but cuda-gdb can no longer show most variables."
        changes.append(FlagChange(("-lineinfo",), given["-G"].words, note=note))
    if "-Ofc" not in given and release >= (12, 9):
        changes.append(FlagChange(("-Ofc", "max"), slowdown=6))
    if "-Ofc" not in given and release >= (13, 0):
        changes.append(FlagChange(("-Ofc", "min"), slowdown=1.5))
    if "-t" not in given and len(survey.units) > len({unit.source for unit in survey.units}):
        changes.append(FlagChange(("--threads", "0"), note="Each thread needs its own memory.", parallel=True))
    if "-split-compile" not in given and release >= (12, 1):
        note = "The machine code should be the same, but the object's bytes can differ from run to run."
        changes.append(FlagChange(("--split-compile", "0"), note=note, parallel=True))
    if not survey.flushes_denormals:
        changes.append(FlagChange(("--use_fast_math",), risk="changes results: maths is approximate"))
    if not any(name in given for name in ("-gencode", "-code")):
        other = "sm_86" if survey.units[0].arch != "sm_86" else "sm_80"
        remove = given["-arch"].words if "-arch" in given else ()
        risk = "targets another GPU; the driver may meet the same fault when it compiles the PTX"
        changes.append(FlagChange((f"-arch={other}",), remove, risk=risk, for_faults=True))
    return changes


def outputs(argv: list[str]) -> list[str]:
    return nvcc_options.outputs(nvcc_options.spelled_out(Command.here(argv)).argv[1:])


def _plan(job: Job, argv: list[str]) -> Plan:
    return read_plan(job.ask(nvcc_options.dry_run(argv)).text)


def _assemble(job: Job, plan: Plan, chain: list[Step], ptx: str) -> None:
    """With the command's own ptxas, with that of another nvcc command, or with a ptxas that is named alone."""
    program, *arguments = job.request.last_stage or ("",)
    if arguments:
        plan = _plan(job, [program, *nvcc_options.relocated(arguments, job)])
        chain, program = _chain_for(job, plan), ""
    last = chain[-1]
    if last.stage == "ptxas":
        planned = chain[-2].output if chain[:-1] else _source(last, job.directory)
        ptxas.assemble(job, [program or last.argv[0], *last.argv[1:]], planned or "", ptx, plan.environment)


def _build_whole(job: Job, argv: list[str]) -> None:
    reader = next((step.argv for step in _plan(job, argv).steps if step.stage == launch.PREPROCESSOR), [])
    mirrored = _with_mirrored_includes(job, reader)
    # Only this variable gets in front of the script's own folders.
    in_front = " ".join(f'-I"{word[2:]}"' for word in mirrored if word.startswith("-I") and mirrored != reader)
    finished = job.run([*argv, "-Xptxas", "-v"], None, {"NVCC_PREPEND_FLAGS": in_front})
    job.products.kernels = ptxas.read_kernels(finished.text)
    built = Path(job.directory, nvcc_options.outputs(argv[1:])[0])
    if job.request.keep and built.exists():
        job.products.artifact, job.products.artifact_name = built.read_bytes(), built.name


def _front(job: Job, plan: Plan, steps: list[Step]) -> str | None:
    """Runs the stages before ptxas, and returns the PTX if there is any."""
    *preprocessors, cicc = steps
    scope = job.request.scope
    if cicc.stage != "cicc":  # the input is PTX
        ptx = os.path.join(job.directory, _source(cicc, job.directory) or "")
        ptxas.read_ptx(job, ptx)
        return ptx
    host_side = plan.host_front_end(cicc) if job.request.host_front_end else []
    for step in (*host_side, *preprocessors):
        argv = _with_mirrored_includes(job, step.argv)
        job.run(argv + ["--gen_module_id_file"] * _lacks_module_id(step), step.stage, plan.environment)
    argv = cicc.argv + ["--gen_module_id_file"] * _lacks_module_id(cicc)
    if scope == Scope.TEMPLATES:
        listing = job.output_path("references")
        try:
            job.run([*argv, "-O0", "--xref", listing], "cicc", plan.environment)
        finally:
            job.products.templates = edg.read_instances(listing, job.original_path)
        return None
    if scope == Scope.OUTLINE:
        for step in preprocessors:
            preprocessed = Path(step.output or "")
            preprocessed.write_bytes(_ALWAYS_INLINE.sub(b"unused", preprocessed.read_bytes()))
        argv = [word for word in argv if not re.fullmatch(r"-O\d|-g|-generate-line-info", word)]
        argv += ["-O0", "-generate-line-info", "-w"]
    job.run(argv, "cicc", plan.environment)
    ptx = os.path.join(job.directory, cicc.output or "")
    if not ptx.endswith(".ptx"):  # link-time IR
        return None
    ptxas.read_ptx(job, ptx)
    if scope == Scope.FRONT:
        job.remember(ptx)
    return ptx


def _with_mirrored_includes(job: Job, step: list[str]) -> list[str]:
    """A script around nvcc can add include folders that the user's command does not show."""
    return ["-I" + job.input_path(word[2:]) if word.startswith("-I/") else word for word in step]


def _lacks_module_id(step: Step) -> bool:
    """Whichever front end runs first must make this file, and a trial may skip the one that was to."""
    path = launch.option_value(step.argv, "--module_id_file_name")
    return bool(path) and "--gen_module_id_file" not in step.argv and not os.path.exists(path or "")


def _chain_for(job: Job, plan: Plan) -> list[Step]:
    """A trial's flags may have changed the architecture; then the source alone decides."""
    wanted = job.request.unit
    chains = {_unit(chain, job.directory): chain for chain in plan.chains()}
    same_source = [unit for unit in chains if not wanted or job.original_path(unit.source) == wanted.source]
    return chains[max(same_source, key=lambda unit: wanted is not None and unit.arch == wanted.arch)]


def _unit(chain: list[Step], directory: str) -> Unit:
    source = os.path.realpath(os.path.join(directory, _source(chain[0], directory) or ""))
    return Unit(source, launch.architecture_of(chain[-1].argv) or "")


def _source(step: Step, directory: str) -> str | None:
    return next((word for word in reversed(step.operands) if os.path.isfile(os.path.join(directory, word))), None)
