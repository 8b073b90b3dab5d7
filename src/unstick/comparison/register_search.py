"""`fix --max-registers`: tries changes that save registers, and recommends the one that costs least."""

import contextlib
import itertools
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from unstick.blame.baseline import checked
from unstick.blame.model import Model
from unstick.comparison import bench, differences, register_remedies
from unstick.comparison.records import Launch, Resources
from unstick.comparison.register_goal import Goal
from unstick.comparison.register_records import Choice, RegisterReport
from unstick.errors import UnstickError, UsageError
from unstick.remedies import patch, speed
from unstick.remedies.candidate import Candidate, combined
from unstick.remedies.contest import failure
from unstick.remedies.records import Attempt, Reference
from unstick.remedies.running import Runner, difference, execute
from unstick.remedies.search import figures
from unstick.source.edits import ConflictError, Edit, unified_diff
from unstick.source.syntax import Project
from unstick.toolchains.base import Request, Scope, Unit
from unstick.trials.lab import Lab
from unstick.trials.records import Allowance, Change, Outcome, Trial
from unstick.units import UNLIMITED

_LISTED = 9
_COMBINED = 3
_ARRAY_IN_MEMORY, _SMALL_ARRAY = 1.5, 32
_FEWEST_INSTRUCTIONS = 50
_INSTRUCTION_BYTES, _WORD = 16, 4
# What a change must gain to be more than noise. A program's wall time varies more than a time that it prints.
_FASTER_PRINTED, _FASTER_WALL = 0.98, 0.9


@dataclass(eq=False)
class _Entry:
    candidate: Candidate
    outcome: Outcome
    kernels: list[Resources]  # in the order of the targets
    excess: int  # registers over the target, in the worst kernel
    slowdown: float  # estimated, and without what occupancy gives back
    identity: tuple[object, ...]
    whole: Outcome | None = None
    kernel_time: float | None = None

    @property
    def rank(self) -> tuple[bool, bool, float]:
        change = self.candidate.change
        reach = 0.02 * bool(change.flags) + 0.005 * min(len(change.edits), 4) + 0.01 * (self.candidate.remedy != "cap")
        return self.excess > 0, bool(self.candidate.risk), self.excess + self.slowdown + reach


class RegisterSearch:
    def __init__(self, lab: Lab, goal: Goal, launch: Launch, runner: Runner | None) -> None:
        self._lab, self._goal, self._launch, self._runner = lab, goal, launch, runner
        self._units = list(lab.capture.survey.units)
        self._entries: list[_Entry] = []
        self._tried: list[Attempt] = []
        self._reference: Reference | None = None
        lab.options.progress("compiling the original")
        self._original, self._kernels = self._compile(Change(), UNLIMITED)
        if not checked(self._original).finished:
            raise UnstickError(f"the compile itself must end first ({failure(self._original)}); see `unstick fix`")
        if not self._kernels:
            raise UsageError("the command makes no machine code for any kernel, so there are no registers to count")
        self._targets = goal.targets(self._kernels)

    def run(self) -> tuple[RegisterReport, tuple[Edit, ...]]:
        lab = self._lab
        if self._targets:
            self._search()
        entries = self._distinct()
        best = (self._fastest(entries, self._runner) if self._runner else self._confirmed(entries)) if entries else None
        edits = best.candidate.change.edits if best else ()
        root = patch.tree_root(lab.capture, {edit.path for entry in entries for edit in entry.candidate.change.edits})
        report = RegisterReport(
            verdict="over" if self._targets else "healthy",
            best=self._choice(best, root) if best else None,
            patch_root=root,
            alternatives=tuple(self._choice(entry, root) for entry in entries if entry is not best),
            tried=tuple(self._tried),
            target=self._goal.text,
            before=figures(self._original),
            kernels=tuple(self._targets or self._kernels),
            like=self._goal.like,
            reference=self._reference,
            notes=tuple(lab.notes),
            search_seconds=time.monotonic() - lab.started,
            patch=unified_diff(lab.capture.files, edits, root),
        )
        return report, edits

    def _search(self) -> None:
        lab, capture = self._lab, self._lab.capture
        project = Project(capture.files, capture.editable)
        worst = max(self._targets, key=lambda kernel: kernel.registers - self._targets[kernel])
        unit = next((it for it in self._units if (it.source, it.arch) == (worst.source, worst.arch)), self._units[0])
        outline = lab.submit(Trial(Request(Scope.OUTLINE, unit), Allowance(self._patience())))
        caps = list(register_remedies.caps(self._targets, project, capture, self._launch.block_size))
        self._enter(caps[: lab.slots])
        # Nothing can beat a cap that costs no spill, unless the programs are timed.
        if not self._runner and any(it.rank < (False, False, 1.01) for it in self._entries):
            return
        rewrites = register_remedies.rewrites(self._targets, Model(outline.result().products.outline, project))
        self._enter([*caps[lab.slots :], *rewrites, *register_remedies.levels(capture)])
        self._enter(self._pairs(0.8 * (worst.registers - self._targets[worst])))

    def _pairs(self, most_excess: float) -> Iterator[Candidate]:
        """What saves some registers, but too few, may make a cap cheaper, or be enough with another such change."""
        safe = sorted((entry for entry in self._entries if not entry.candidate.risk), key=lambda entry: entry.rank)
        caps = [entry for entry in safe if entry.candidate.remedy == "cap"][:1]
        helpful = [it for it in safe if it.candidate.remedy != "cap" and 0 < it.excess <= most_excess][:_COMBINED]
        for pair in (*itertools.product(helpful, caps), *itertools.product(helpful[:1], helpful[1:])):
            with contextlib.suppress(ConflictError):
                yield combined(entry.candidate for entry in pair)

    def _patience(self) -> float:
        return 4 * self._original.cpu + self._lab.options.slow_time

    def _compile(self, change: Change, cpu: float) -> tuple[Outcome, list[Resources]]:
        """The units' costs are summed. A change is tried on all of them, since it may harm a kernel that was well."""
        lab = self._lab
        outcomes: dict[Unit, Outcome] = dict(
            zip(
                self._units,
                lab.run_all(Trial(Request(Scope.DEVICE, unit), Allowance(cpu), change) for unit in self._units),
                strict=True,
            )
        )
        built = [(unit, kernel) for unit, outcome in outcomes.items() for kernel in outcome.products.kernels]
        worst = min(outcomes.values(), key=lambda outcome: outcome.finished)
        total = replace(
            worst,
            stages=tuple(cost for outcome in outcomes.values() for cost in outcome.stages),
            products=replace(worst.products, kernels=[kernel for _, kernel in built]),
        )
        return total, [bench.resources(kernel, unit.source, self._launch) for unit, kernel in built]

    def _enter(self, candidates: Iterable[Candidate]) -> None:
        def attempt(candidate: Candidate) -> _Entry | Attempt:
            self._lab.options.progress(f"trying {candidate.title}")
            outcome, kernels = self._compile(candidate.change, self._patience())
            pairs = {before: after for before, after in differences.matched(self._kernels, kernels) if before and after}
            if not outcome.finished or len(pairs) < len(self._kernels):
                return Attempt(candidate.title, "a kernel is lost" if outcome.finished else failure(outcome))
            if all(pairs[kernel].registers >= kernel.registers for kernel in self._targets):
                return Attempt(candidate.title, "saves no register")
            return _Entry(
                candidate,
                outcome,
                [pairs[kernel] for kernel in self._targets],
                max(0, *(after.registers - self._goal.limit(before, self._targets) for before, after in pairs.items())),
                candidate.slowdown * max(_memory_cost(before, after) for before, after in pairs.items()),
                tuple(kernel.code_digest or candidate.title for kernel in kernels),
            )

        for result in self._lab.map(attempt, candidates):
            if isinstance(result, Attempt):
                self._tried.append(result)
            else:
                self._entries.append(result)

    def _distinct(self) -> list[_Entry]:
        """Ranked, with one entry for each machine code."""
        kept: dict[tuple[object, ...], _Entry] = {}
        for entry in sorted(self._entries, key=lambda entry: entry.rank):
            if (first := kept.setdefault(entry.identity, entry)) is not entry:
                self._tried.append(Attempt(entry.candidate.title, f"the same machine code as {first.candidate.title}"))
        return list(kept.values())[:_LISTED]

    def _whole(self, change: Change) -> Outcome:
        cpu = len(self._units) * self._patience() + 12 * self._lab.options.slow_time
        return self._lab.run(Trial(Request(Scope.WHOLE, keep=bool(self._runner)), Allowance(cpu), change, fresh=True))

    def _reject(self, entry: _Entry, entries: list[_Entry], why: str) -> None:
        entries.remove(entry)
        self._tried.append(Attempt(entry.candidate.title, why))

    def _confirmed(self, entries: list[_Entry]) -> _Entry | None:
        for entry in [it for it in entries if it.rank[:2] == (False, False)]:
            self._lab.options.progress(f"confirming {entry.candidate.title}")
            if self._lab.over:
                return entry
            if (whole := self._whole(entry.candidate.change)).finished:
                entry.whole = whole
                return entry
            self._reject(entry, entries, failure(whole))
        return None

    def _fastest(self, entries: list[_Entry], runner: Runner) -> _Entry | None:
        lab, directory = self._lab, self._lab.capture.command.directory
        lab.options.progress("building the programs")
        original, *wholes = lab.map(self._whole, [Change(), *(entry.candidate.change for entry in entries)])
        if not checked(original).finished:
            raise UnstickError(f"the original could not be built for --run: {failure(original)}")
        expected = execute(runner, original.products, directory, max(lab.time_left, 10))
        if expected.failure:
            raise UsageError(f"--run failed on the original: {expected.failure}")
        self._reference = Reference("the original", True, expected.time, runner.tolerance)
        for entry, whole in zip(list(entries), wholes, strict=True):
            lab.options.progress(f"running {entry.candidate.title}")
            ran = execute(runner, whole.products, directory, max(lab.time_left, 10)) if whole.finished else None
            if not ran or ran.failure:
                self._reject(entry, entries, (ran and ran.failure) or failure(whole))
            elif problem := difference(expected.results, ran.results, runner.tolerance):
                self._reject(entry, entries, f"its results differ: {problem}")
            else:
                entry.whole, entry.kernel_time = whole, ran.time
        entries.sort(key=lambda entry: entry.kernel_time or 0)
        enough = expected.time * (_FASTER_PRINTED if runner.time_pattern else _FASTER_WALL)
        faster = [it for it in entries if it.rank[:2] == (False, False) and (it.kernel_time or 0) < enough]
        # Of those that are as fast as the fastest, the least change.
        tied = [it for it in faster if (it.kernel_time or 0) * _FASTER_PRINTED <= (faster[0].kernel_time or 0)]
        return min(tied, key=lambda entry: entry.rank, default=None)

    def _choice(self, entry: _Entry, root: str) -> Choice:
        candidate, change = entry.candidate, entry.candidate.change
        reference = self._reference and self._reference.kernel_time
        return Choice(
            title=candidate.title,
            remedy=candidate.remedy,
            patch=unified_diff(self._lab.capture.files, change.edits, root).decode(errors="replace"),
            flags=change.flags,
            remove_flags=change.remove_flags,
            after=figures(entry.whole or entry.outcome, is_whole=bool(entry.whole)),
            confirmed=bool(entry.whole),
            estimated_slowdown=round(entry.slowdown, 2),
            kernel_time=entry.kernel_time,
            measured_slowdown=entry.kernel_time / reference if entry.kernel_time and reference else None,
            same_results=True if entry.kernel_time is not None else None,
            risk=candidate.risk,
            notes=candidate.notes,
            meets_target=not entry.excess,
            kernels=tuple(entry.kernels),
        )


def _memory_cost(before: Resources, after: Resources) -> float:
    """New spills, and arrays that left the registers, beside the kernel's instructions, as if each ran once."""

    def factor(traffic: int, code_size: float) -> float:
        return 1 + traffic / _WORD * speed.MEMORY_ACCESS / max(code_size / _INSTRUCTION_BYTES, _FEWEST_INSTRUCTIONS)

    spilled = max(0, after.spills - before.spills)
    cost = factor(spilled, (after.code_size or 0) - spilled / _WORD * _INSTRUCTION_BYTES)
    # Each element is written and read at least once.
    if (arrays := after.stack - before.stack - after.spill_stores) > _SMALL_ARRAY:
        cost *= max(_ARRAY_IN_MEMORY, factor(2 * arrays, before.code_size or 0))
    return cost
