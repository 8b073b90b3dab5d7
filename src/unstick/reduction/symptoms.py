"""Writes the test: what a smaller file must still show, from what `why` found or the user asked for."""

import re
from dataclasses import dataclass

from msgspec import Struct

from unstick import names
from unstick.blame.baseline import checked
from unstick.blame.diagnose import diagnose
from unstick.blame.records import Cause
from unstick.errors import UsageError
from unstick.reduction.records import Kind, Symptom
from unstick.toolchains import toolkits
from unstick.toolchains.base import Kernel, Request, Scope, Unit
from unstick.trials.lab import Lab
from unstick.trials.records import Allowance, Change, Ending, Outcome, Trial
from unstick.units import cpu_and_memory

# The same compile has taken 1.7 times as much CPU time beside a busy core as beside an idle one.
TIME_MARGIN, MEMORY_MARGIN = 1.6, 1.1
_SUDDEN = (Cause.CONSTRUCT, Cause.CRASH)
_TELLING_LINE = re.compile(r"error|assert|fault|signal|fatal", re.IGNORECASE)
_PARTICULARS = re.compile(r"\S*/\S*|\b_Z\w+|\S+\.(?:cu|cuh|ptx|cl|hip|h|hpp)\b\S*|0x\w+|(?<!signal )\b\d+")


class Wish(Struct, frozen=True, kw_only=True):
    """What the user said about the test."""

    script: str | None = None
    registers: int | None = None
    spills: int | None = None
    against: str | None = None
    kernel: str | None = None
    as_ptx: bool = False
    prefers_memory: bool = False


class Target(Struct, frozen=True):
    symptom: Symptom
    unit: Unit
    kernel: str | None = None  # as `names.readable` gives it
    function: str | None = None


@dataclass
class NothingToReduceError(Exception):
    reason: str


def find_target(lab: Lab, wish: Wish) -> Target:
    units = lab.capture.survey.units
    if wish.script:
        if len({unit.source for unit in units}) > 1:
            raise UsageError("with --test, give a command that compiles one source file")
        return Target(Symptom(Kind.SCRIPT), units[0], wish.kernel)
    if wish.registers or wish.spills:
        return _resource_target(lab, wish)
    diagnosis = diagnose(lab)
    report, options = diagnosis.report, lab.options
    if not diagnosis.cases and wish.against:
        return _resource_target(lab, wish)
    if not diagnosis.cases:
        figures = cpu_and_memory(report.seconds, report.memory)
        advice = "Lower --slow-time or --slow-memory, or give --registers, --spills, --against or --test."
        raise NothingToReduceError(f"This compile is healthy: its device code takes {figures}. {advice}")
    case = diagnosis.cases[0]
    worst = case.kernels[0] if case.kernels else None
    findings = [suspect.finding for suspect in case.suspects]
    in_worst = (it for it in findings if worst and it.kernel and names.template(it.kernel) == worst.name)
    finding = next(in_worst, findings[0] if findings else None)
    baseline, other = case.baseline, other_version(wish)
    gradual = bool(finding and finding.cause not in _SUDDEN and not any(it.in_front_end for it in case.suspects))
    largest = max(baseline.device_stages, key=lambda cost: cost.memory, default=None)
    too_large = largest and (largest.memory > options.slow_memory or baseline.ending == Ending.OUT_OF_MEMORY)
    if baseline.ending == Ending.CRASHED:
        symptom = Symptom(Kind.CRASH, report.stage, baseline.cpu, 1, signature(baseline.message), other)
    elif largest and too_large and (wish.prefers_memory or baseline.device_cpu < options.slow_time):
        threshold = min(options.slow_memory, largest.memory / MEMORY_MARGIN)
        symptom = Symptom(Kind.MEMORY, largest.stage, threshold, MEMORY_MARGIN, "", other, gradual=gradual)
    else:
        symptom = Symptom(Kind.TIME, report.stage, options.slow_time, TIME_MARGIN, "", other, gradual=gradual)
    kernel = finding.kernel if finding and finding.cause != Cause.MANY_KERNELS else None
    kernel = kernel or (worst.costliest if worst and not finding else None)
    return Target(symptom, case.unit, wish.kernel or kernel, finding.function if finding else None)


def other_version(wish: Wish) -> str | None:
    return toolkits.resolve(wish.against).version if wish.against else None


def other_compiler(wish: Wish, argv: tuple[str, ...]) -> str | None:
    return toolkits.switched(argv[:1], toolkits.resolve(wish.against))[0] if wish.against else None


def signature(message: str) -> str:
    """What two reports of one crash share."""
    lines = [line for line in message.splitlines() if _TELLING_LINE.search(line) and "warning" not in line]
    return " ".join(_PARTICULARS.sub("", (lines or [message])[0]).split())


def usage(kernel: Kernel, kind: Kind) -> int:
    return kernel.registers if kind == Kind.REGISTERS else kernel.spill_stores + kernel.spill_loads


def _resource_target(lab: Lab, wish: Wish) -> Target:
    """The kernel that uses most or, with another toolkit, the one that differs most."""
    kind = Kind.SPILLS if wish.spills else Kind.REGISTERS
    least = wish.spills or wish.registers or 1
    compiler = other_compiler(wish, lab.capture.command.argv)

    def compiled(unit: Unit, compiler: str | None) -> Outcome:
        return checked(lab.run(Trial(Request(Scope.DEVICE, unit), Allowance(lab.time_left), Change(compiler=compiler))))

    rivals = []
    for unit in lab.capture.survey.units:
        others = {it.name: usage(it, kind) for it in compiled(unit, compiler).products.kernels} if compiler else {}
        for kernel in compiled(unit, None).products.kernels:
            used = usage(kernel, kind)
            if not wish.kernel or wish.kernel in (names.instance(kernel.symbol), names.template(kernel.symbol)):
                rivals.append((used >= least, used - others.get(kernel.name, used), used, kernel.name, unit))
    if not rivals:
        raise NothingToReduceError(f"No kernel {wish.kernel + ' ' if wish.kernel else ''}was compiled in the budget.")
    enough, gap, used, name, unit = max(rivals, key=lambda rival: rival[:3])
    what = "registers" if kind == Kind.REGISTERS else "bytes of spills"
    if not enough:
        raise NothingToReduceError(f"No kernel has {least:,} {what}; the most is {max(it[2] for it in rivals):,}.")
    if compiler and gap <= 0:
        advice = "Compile with the worse toolkit, and name the better one with --against."
        raise NothingToReduceError(f"No kernel has more {what} than with CUDA {other_version(wish)}. {advice}")
    return Target(Symptom(kind, None, least, other_version=other_version(wish), gap=gap), unit, name)
