"""`check`: measures compiles afresh, and holds them to a baseline and to limits."""

import difflib
import os
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from unstick import names
from unstick.comparison import baseline, differences, rules
from unstick.comparison.baseline import StoredCompile
from unstick.comparison.bench import Bench
from unstick.comparison.limits import Limits
from unstick.comparison.records import Build, Launch, Resources
from unstick.comparison.variants import Variant
from unstick.errors import CompileError, UnstickError
from unstick.source.syntax import Project
from unstick.toolchains.base import Command
from unstick.trials.records import Allowance, Ending
from unstick.units import UNLIMITED

_RERUNS = 2
_CLOSE_CALL = 2  # a compile within this many times what is allowed is measured again, alone
_HEADROOM = 3  # and one is stopped at this many times, so that its kernels are still seen where that is cheap


class Finding(Struct, frozen=True, kw_only=True):
    rule: str
    level: Literal["error", "note"]
    text: str
    kernel: str | None = None
    arch: str | None = None
    file: str
    line: int = 1


class KernelPair(Struct, frozen=True):
    before: Resources | None
    after: Resources


class CheckReport(Struct, frozen=True, kw_only=True):
    schema: int = 1
    passed: bool
    baseline: str | None
    updated: bool = False
    findings: tuple[Finding, ...] = ()  # errors first
    changed: tuple[KernelPair, ...] = ()  # kernels whose figures are not the baseline's
    builds: tuple[Build, ...] = ()
    search_seconds: float = 0


@dataclass
class _Subject:
    variant: Variant
    sources: list[str]
    build: Build
    stored: StoredCompile | None
    findings: list[Finding] = field(default_factory=list)
    changed: list[KernelPair] = field(default_factory=list)


class Checker:
    def __init__(self, bench: Bench, limits: Limits, path: str | None, update: bool) -> None:
        self._bench, self._limits, self._path, self._update = bench, limits, path, update
        self._folder = os.path.dirname(os.path.realpath(path)) if path else os.getcwd()
        self._stored = baseline.read(path) if path and os.path.exists(path) else []
        self._unclaimed = list(self._stored)
        self._claiming = threading.Lock()

    def check(self, commands: Sequence[Command], is_whole_project: bool) -> CheckReport:
        """An update drops what the baseline holds of other sources only where these are the whole project's."""
        bench = self._bench
        subjects = bench.map(self._measured, commands)
        for subject in subjects:
            self._settle_close_call(subject)
            for verdict in rules.of_cost(subject.build, None if self._update else subject.stored, self._limits):
                subject.findings.append(Finding(**verdict._asdict(), file=subject.sources[0]))
        if self._stored and not self._update and not any(subject.stored for subject in subjects):
            raise UnstickError(f"{self._path} holds nothing about {subjects[0].build.label}; add it with --update")
        findings = [finding for subject in subjects for finding in subject.findings]
        findings += [
            Finding(rule="baseline", level="note", text="it is no longer compiled", file=f"{self._folder}/{it.source}")
            for it in (self._unclaimed if is_whole_project else ())
        ]
        updated = self._update and all(subject.build.finished for subject in subjects)
        if updated and self._path:
            baseline.write(
                self._path, [*map(self._as_stored, subjects), *(() if is_whole_project else self._unclaimed)]
            )
        return CheckReport(
            passed=all(finding.level == "note" for finding in findings),
            baseline=self._path,
            updated=updated,
            findings=tuple(sorted(findings, key=lambda finding: finding.level)),
            changed=tuple(pair for subject in subjects for pair in subject.changed),
            builds=tuple(subject.build for subject in subjects),
            search_seconds=time.monotonic() - bench.started,
        )

    def _measured(self, command: Command) -> _Subject:
        variant = Variant("", command)
        capture = self._bench.lab(variant).capture
        sources = list(dict.fromkeys(unit.source for unit in capture.survey.units))
        stored = self._claim(
            sources, baseline.portable_flags(capture.command.argv, sources, command.directory, self._folder)
        )
        build = replace(
            self._build(variant, stored), label=" ".join(map(os.path.relpath, sources)), command=capture.command.argv
        )
        subject = _Subject(variant, sources, build, stored)
        if build.finished:
            self._judge_kernels(subject, Project(capture.files, capture.editable))
        subject.findings += self._context(subject)
        return subject

    def _build(self, variant: Variant, stored: StoredCompile | None) -> Build:
        seconds, memory = rules.allowed_cost(None if self._update else stored, self._limits, self._bench.machine)
        options = self._bench.options
        allowance = Allowance(
            min(_HEADROOM * max(seconds, options.slow_time), options.budget * self._bench.slots),
            _HEADROOM * max(memory, options.slow_memory) if memory < UNLIMITED else UNLIMITED,
        )
        build = self._bench.build(variant, allowance, fresh=True)
        self._bench.release(variant)
        if build.ending == Ending.REJECTED:
            raise CompileError(build.message)
        if build.ending == Ending.CANCELLED:
            raise UnstickError("the budget ran out before every compile was measured; give a larger --budget")
        return build

    def _claim(self, sources: list[str], flags: str) -> StoredCompile | None:
        """The entry for these sources; of several, the one with the likest flags. A file may have moved."""
        name = " ".join(os.path.relpath(source, self._folder) for source in sources)

        def has_moved_here(stored: StoredCompile) -> bool:
            is_gone = not os.path.exists(os.path.join(self._folder, stored.source))
            return is_gone and os.path.basename(stored.source) == os.path.basename(name)

        with self._claiming:
            entries = [it for it in self._unclaimed if it.source == name] or list(
                filter(has_moved_here, self._unclaimed)
            )
            found = max(
                entries,
                key=lambda it: difflib.SequenceMatcher(None, it.flags.split(), flags.split()).ratio(),
                default=None,
            )
            if found:
                self._unclaimed.remove(found)
        return found

    def _settle_close_call(self, subject: _Subject) -> None:
        seconds, memory = rules.allowed_cost(
            None if self._update else subject.stored, self._limits, subject.build.machine
        )
        for _ in range(_RERUNS):
            build = subject.build
            if not build.finished or not 1 < max(build.seconds / seconds, build.memory / memory) < _CLOSE_CALL:
                return
            if (again := self._build(subject.variant, subject.stored)).finished:
                subject.build = replace(
                    build, seconds=min(build.seconds, again.seconds), memory=min(build.memory, again.memory)
                )

    def _launch(self, stored: StoredCompile | None) -> Launch:
        """What the baseline was made with holds until something else is said."""
        given = self._bench.launch
        if not stored:
            return given
        return Launch(given.block_size or stored.block_size, given.dynamic_shared or stored.dynamic_shared)

    def _judge_kernels(self, subject: _Subject, project: Project) -> None:
        launch, stored = self._launch(subject.stored), subject.stored

        def launched(kernel: Resources) -> Resources:
            return rules.launched(kernel, self._limits.for_kernel(kernel.name), launch)

        subject.build = replace(subject.build, kernels=tuple(map(launched, subject.build.kernels)))
        known = [baseline.restored(it, subject.sources[0], self._folder) for it in (stored.kernels if stored else ())]
        for before, after in differences.matched(list(map(launched, known)), subject.build.kernels):
            if not (kernel := after or before):
                continue
            verdicts = [rules.Verdict("baseline", "note", f"it is {'new' if after else 'gone'}")] * bool(
                stored and not (before and after)
            )
            if after:
                # With nothing to compare, or on an update, only the limits can fail.
                reference = before if stored and not self._update else after
                verdicts += rules.of_kernel(reference, after, self._limits.for_kernel(after.name), launch)
                if stored and (not before or differences.figures(before) != differences.figures(after)):
                    subject.changed.append(KernelPair(before, after))
            file, line = _place(project, kernel) if verdicts else ("", 0)
            subject.findings += [
                Finding(**it._asdict(), kernel=kernel.name, arch=kernel.arch, file=file, line=line) for it in verdicts
            ]

    def _context(self, subject: _Subject) -> Iterator[Finding]:
        """What else differs from the baseline, and may explain a failure."""
        stored, now = subject.stored, self._as_stored(subject)
        texts = ["it is not in the baseline"] * bool(self._stored and not stored and not self._update)
        texts += ["it makes no machine code, so only its compile is checked"] * (
            subject.build.finished and not now.kernels
        )
        if stored:
            old, new = stored.flags.split(), now.flags.split()
            moves = (("added", [it for it in new if it not in old]), ("removed", [it for it in old if it not in new]))
            texts += [f"flags {verb}: {' '.join(words)}" for verb, words in moves if words]
            texts += [f"the compiler was {stored.compiler}, and is {now.compiler}"] * (stored.compiler != now.compiler)
            if stored.machine != now.machine and not self._update:
                texts.append("the baseline is from another processor, so twice the usual compile time is allowed")
        return (Finding(rule="baseline", level="note", text=text, file=subject.sources[0]) for text in texts)

    def _as_stored(self, subject: _Subject) -> StoredCompile:
        directory = subject.variant.command.directory
        return baseline.stored(subject.build, subject.sources, directory, self._folder, self._launch(subject.stored))


def _place(project: Project, kernel: Resources) -> tuple[str, int]:
    name = names.template(kernel.name).rpartition("::")[2]
    holders = (source for source in project.own_sources if name.encode() in source.text)
    defined = (it.place for source in holders for it in source.functions if it.name == name and it.is_kernel)
    return next(((place.file, place.line) for place in defined), (kernel.source, 1))
