"""`compare`: builds the variants, and explains each one's difference from the first."""

import fnmatch
import shlex
import time
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from unstick import names
from unstick.comparison import differences, pressure, stages
from unstick.comparison.bench import Bench
from unstick.comparison.bisecting import Bisector
from unstick.comparison.records import Axis, Build, CompareReport, Difference, Pressure, Resources
from unstick.comparison.timing import Timer
from unstick.comparison.variants import Variant
from unstick.errors import CompileError, UnstickError, UsageError
from unstick.remedies.running import Runner
from unstick.toolchains.base import Command
from unstick.trials.records import Ending

_NOTABLE_SHIFT = 4  # registers
_LARGE_CODE = 400_000  # nvdisasm takes some seconds over this many bytes
_SEPARATE_COMPILATION = {"-dc", "--device-c", "-rdc=true", "--relocatable-device-code=true", "-dlto", "-rdc"}


class Question(Struct, frozen=True):
    command: Command
    axis: Axis
    kernel: str | None = None  # a name or a pattern
    lines: bool | None = None  # by default only for the kernel whose registers moved most
    bisect: bool = False
    install: bool = False
    runner: Runner | None = None


def compare(bench: Bench, variants: Sequence[Variant], question: Question) -> CompareReport:
    timer = question.runner and Timer(bench, question.runner, question.command.directory)

    def build(chosen: Sequence[Variant]) -> list[Build]:
        builds = [_only(build, question.kernel) for build in bench.build_all(chosen)]
        return timer.timed(chosen, builds) if timer else builds

    as_asked = build(variants)
    _refuse_if_empty(as_asked, question)
    # The reference goes first. One that failed would hide how the others differ.
    finished = [at for at, it in enumerate(as_asked) if it.finished]
    order = sorted(range(len(variants)), key=lambda at: at != (finished[0] if finished[1:] else 0))
    variants, builds = [variants[at] for at in order], [as_asked[at] for at in order]
    compared = [differences.difference(builds[0], other) for other in builds[1:]]
    notes = _notes(variants, builds, question)

    def explained(at: int) -> Difference:
        if question.axis == "revision" or not (builds[0].finished and builds[at + 1].finished):
            return compared[at]
        return stages.attributed(bench, variants[0], variants[at + 1], compared[at])

    compared = bench.map(explained, range(len(compared)))
    bisection = None
    if question.bisect:
        bisector = Bisector(question.command, build, min(bench.slots, 8), question.install)
        if not (bisection := bisector.between(list(zip(variants, builds, strict=True)))):
            notes.append(
                "The oldest and the newest release do not differ in any figure, so there is nothing to bisect."
            )

    def lines_of(chosen: tuple[Variant, list[Resources]]) -> list[Pressure]:
        try:
            return pressure.pressure_of(bench, *chosen) if pressure.is_possible(bench, chosen[0]) else []
        except UnstickError as error:
            notes.append(f"Registers by line are not shown: {error}.")
            return []

    bench.options.progress("reading the machine code")
    to_read = _to_read(variants, builds, compared, question.lines)
    if not question.lines and to_read and _is_costly(to_read, builds, bench.options.slow_time):
        name = shlex.quote(names.template(to_read[0][1][0].name))
        notes.append(f"For where the registers go, which takes another compile, add: --lines --kernel {name}")
        to_read = []
    pressures = bench.map(lines_of, to_read)
    return CompareReport(
        axis=question.axis,
        builds=tuple(as_asked),
        reference=builds[0].label,
        matters=any(difference.matters for difference in compared),
        differences=tuple(compared),
        bisect=bisection,
        pressure=tuple(found for group in pressures for found in group),
        notes=tuple(dict.fromkeys(notes + bench.notes)),
        search_seconds=time.monotonic() - bench.started,
    )


def is_named(name: str, pattern: str) -> bool:
    """In full, without its parameters, or without its template arguments too."""
    spellings = (name, names.instance(name), names.template(name), names.template(name).rpartition("::")[2])
    return any(spelling == pattern or fnmatch.fnmatchcase(spelling, pattern) for spelling in spellings)


def _only(build: Build, pattern: str | None) -> Build:
    return replace(build, kernels=tuple(it for it in build.kernels if not pattern or is_named(it.name, pattern)))


def _refuse_if_empty(builds: list[Build], question: Question) -> None:
    if all(build.ending == Ending.REJECTED for build in builds):
        raise CompileError(builds[0].message)
    if question.kernel and all(build.finished and not build.kernels for build in builds):
        raise UsageError(f"no kernel is called {question.kernel!r}; leave out --kernel to see them all")


def _to_read(
    variants: Sequence[Variant], builds: list[Build], compared: list[Difference], lines: bool | None
) -> list[tuple[Variant, list[Resources]]]:
    if lines is not None:
        return [
            (it, list(build.kernels)) for it, build in zip(variants, builds, strict=True) if lines and build.kernels
        ]
    if not compared:
        heaviest = max(builds[0].kernels, key=lambda kernel: (kernel.spills, kernel.registers), default=None)
        return [(variants[0], [heaviest])] if heaviest else []
    for variant, difference in zip(variants[1:], compared, strict=True):
        for change in difference.changed:
            before, after = change.before, change.after
            shift = abs(after.registers - before.registers) if before and after else 0
            if before and after and (shift >= _NOTABLE_SHIFT or (change.effects and (shift or after.spills))):
                return [(variants[0], [before]), (variant, [after])]
    return []


def _is_costly(to_read: list[tuple[Variant, list[Resources]]], builds: list[Build], slow_time: float) -> bool:
    is_large = any((kernel.code_size or 0) > _LARGE_CODE for _, kernels in to_read for kernel in kernels)
    return is_large or any(build.seconds > slow_time for build in builds if build.finished)


def _notes(variants: Sequence[Variant], builds: list[Build], question: Question) -> list[str]:
    notes = []
    if any(_SEPARATE_COMPILATION.intersection(build.command) for build in builds):
        notes.append("With separate compilation the device linker can still raise a kernel's registers and stack.")
    if any(variant.borrows_front_end for variant in variants):
        notes.append("A release that has only ptxas is given the PTX of your own nvcc, and is not run.")
    if any(build.ending == Ending.OUT_OF_TIME for build in builds):
        notes.append("To wait longer for a build that did not end, give --max-time and --budget.")
    if any(build.finished and not build.kernels for build in builds) and not question.kernel:
        notes.append("A build with no kernels may make only PTX, which has no registers yet; name an sm_ architecture.")
    if question.runner and not question.runner.time_pattern:
        notes.append("Run time is the whole program's. --time-pattern reads the time that it prints itself.")
    return notes
