"""Finds the first release that shows the gravest difference between two toolkits."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from unstick import names
from unstick.comparison import differences, variants
from unstick.comparison.records import Bisection, Build, Probe, Resources
from unstick.comparison.variants import Variant
from unstick.errors import UnstickError
from unstick.toolchains import installing, toolkits
from unstick.toolchains.base import Command
from unstick.trials.records import Ending
from unstick.units import duration, size

Built = tuple[Variant, Build]


class _Measure(NamedTuple):
    subject: str
    read: Callable[[Build], float | None]  # higher is worse; None where the build does not tell
    show: Callable[[Build], str]


class Bisector:
    def __init__(
        self, command: Command, build: Callable[[Sequence[Variant]], list[Build]], width: int, install: bool
    ) -> None:
        """`width` releases are tried at once."""
        self._command, self._build, self._width, self._install = command, build, width, install

    def between(self, known: Sequence[Built]) -> Bisection | None:
        """None where the oldest and the newest of the known builds do not differ."""
        ordered = sorted(known, key=lambda built: _order(built[0]))
        (oldest, first), (newest, last) = ordered[0], ordered[-1]
        if not (measure := _gravest(first, last)):
            return None
        old, new = measure.read(first) or 0, measure.read(last) or 0

        def has_changed(build: Build) -> bool | None:
            value = measure.read(build)
            return None if value is None else abs(value - new) < abs(value - old)

        seen = {_order(variant): build for variant, build in ordered}
        waiting = self._releases(whole_only=not (oldest.last_stage or newest.last_stage))
        while True:
            high = min(version for version, build in seen.items() if has_changed(build))
            low = max(version for version, build in seen.items() if version < high and has_changed(build) is False)
            waiting = [name for name in waiting if low[:2] < toolkits.numbers(name)[:2] < high[:2]]
            if not waiting:
                break
            picks = {waiting[len(waiting) * (at + 1) // (self._width + 1)] for at in range(self._width)}
            waiting = [name for name in waiting if name not in picks]
            probes = list(filter(None, map(self._variant, picks)))
            seen |= dict(zip(map(_order, probes), self._build(probes) if probes else (), strict=True))
        return Bisection(
            subject=measure.subject,
            last_unchanged=seen[low].label,
            first_changed=seen[high].label,
            worse=new > old,
            untested=tuple(name for name in installing.RELEASES if low[:2] < toolkits.numbers(name) < high[:2]),
            probes=tuple(
                Probe(build.label, measure.show(build) if build.finished else build.failure or "", has_changed(build))
                for _, build in sorted(seen.items(), key=lambda item: item[0])
            ),
        )

    def _releases(self, whole_only: bool) -> list[str]:
        """A ptxas alone says nothing about a change that the front end may have made."""
        releases = {toolkit.release for toolkit in toolkits.installed() if toolkit.nvcc or not whole_only}
        releases |= set(installing.RELEASES) if self._install else set()
        return sorted(releases, key=toolkits.numbers)

    def _variant(self, release: str) -> Variant | None:
        if self._install:
            try:
                installing.install_if_missing(release)
            except UnstickError:  # the report lists it as untested
                return None
        return variants.with_toolkit(self._command, release)


def _order(variant: Variant) -> tuple[int, ...]:
    return toolkits.numbers(variant.toolkit.version if variant.toolkit else "")


def _gravest(first: Build, last: Build) -> _Measure | None:
    difference = differences.difference(first, last)
    whole = {effect.kind for effect in difference.effects}
    if "compile" in whole:
        failed = last if first.finished else first

        def fails_alike(build: Build) -> float | None:
            is_refused = build.ending == Ending.REJECTED and failed.ending != Ending.REJECTED
            return None if is_refused or build.ending == Ending.CANCELLED else not build.finished

        return _Measure("whether it compiles", fails_alike, lambda build: f"compiles in {duration(build.seconds)}")
    if bool(first.run_problem) != bool(last.run_problem):
        return _Measure(
            "the program's results",
            lambda build: bool(build.run_problem) if build.finished else None,
            lambda build: build.run_problem or "the same",
        )
    if "run" in whole and first.kernel_time and last.kernel_time:
        return _Measure(
            "the run time",
            lambda build: math.log(build.kernel_time) if build.kernel_time else None,
            lambda build: f"{build.kernel_time or 0:.4g}",
        )
    pairs = [(it.before, it.after, it.effects) for it in difference.changed if it.before and it.after]
    if pairs and pairs[0][2]:
        return _of_kernel(*pairs[0][:2])
    if "compile_time" in whole:
        return _Measure("the compile time", lambda build: _cost(build, build.seconds), lambda it: duration(it.seconds))
    if "compile_memory" in whole:
        return _Measure("the compile's memory", lambda build: _cost(build, build.memory), lambda it: size(it.memory))
    return next(filter(None, (_of_kernel(before, after) for before, after, _ in pairs)), None)


def _cost(build: Build, amount: float) -> float | None:
    is_known = build.ending in (Ending.FINISHED, Ending.OUT_OF_TIME, Ending.OUT_OF_MEMORY)
    return math.log(max(amount, 0.01)) if is_known else None


def _of_kernel(before: Resources, after: Resources) -> _Measure | None:
    readers: dict[str, Callable[[Resources], float]] = {
        "occupancy": lambda it: -(it.occupancy.percent if it.occupancy else it.waves or 0),
        "largest block": lambda it: -(it.occupancy.largest_block if it.occupancy else 0),
        "spills": lambda it: it.spills,
        "registers": lambda it: it.registers,
        "stack": lambda it: it.stack,
        "shared memory": lambda it: it.shared,
    }
    figure = next((name for name, read in readers.items() if read(before) != read(after)), None)
    if not figure:
        return None

    def read(build: Build) -> float | None:
        found = next((new for old, new in differences.matched([before], build.kernels) if old and new), None)
        return readers[figure](found) if found else None

    def show(build: Build) -> str:
        value = read(build)
        return "no such kernel" if value is None else f"{abs(value):g}"

    return _Measure(f"the {figure} of {names.brief(names.instance(after.name))}", read, show)
