"""One reduction, from the diagnosis to a confirmed file and the verdict on sharing it."""

import os
import tempfile
import time
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import chain, takewhile
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from unstick import names
from unstick.blame.baseline import checked
from unstick.errors import UsageError
from unstick.ptx import module
from unstick.reduction import command, evidence, symptoms
from unstick.reduction.bench import Bench, open_lab
from unstick.reduction.folding import fold
from unstick.reduction.judges import CompileJudge, Judge, ScriptJudge
from unstick.reduction.passes import bounds, ptx
from unstick.reduction.passes.order import at_the_end, in_order
from unstick.reduction.passes.step import Pass, Step
from unstick.reduction.privacy import audit
from unstick.reduction.privacy.disguise import Disguise
from unstick.reduction.privacy.proof import settle_names, time_to_settle
from unstick.reduction.privacy.secret import Aliases
from unstick.reduction.records import (
    Kind,
    Milestone,
    Needed,
    Program,
    ReduceReport,
    Status,
    Symptom,
)
from unstick.reduction.search import Search
from unstick.reduction.slicing import slices
from unstick.reduction.starting import Start, starts
from unstick.reduction.state import State, Store
from unstick.reduction.symptoms import NothingToReduceError, Wish
from unstick.reduction.tokens import pieces
from unstick.toolchains.base import Request, Scope
from unstick.trials.lab import Lab
from unstick.trials.records import Allowance, Ending, Trial

LARGE = 4096  # bytes: above this, too much of an algorithm is left to share without a second thought
_CLOSING_TESTS = 4.5  # the one under way, the last drafts, and the confirmations
_REPORT_SHARE = 0.17
_GROWTH = 1.5
_WRITING_SECONDS = 2


class Result(NamedTuple):
    report: ReduceReport
    text: bytes = b""
    public: Collection[str] = ()  # the words of the text and the command that may be shown


def reduce_compile(lab: Lab, wish: Wish, keep: Collection[str], allow_large: bool, restart: bool) -> Result:
    store = Store(lab, wish)
    try:
        state = (None if restart else store.load()) or _new_state(lab, wish)
        options = replace(lab.options, budget=lab.time_left - _WRITING_SECONDS)
        folder = os.path.join(store.folder, "trials")
        empty = Program(b"", state.recipe.optional)
        with open_lab(state.recipe, empty, folder, lab.capture.command.environment, options) as folded:
            return _Reduction(lab, Bench(folded, empty.flags), store, state, wish, keep).run(allow_large)
    except NothingToReduceError as error:
        version, seconds = lab.capture.survey.version, time.monotonic() - lab.started
        return Result(
            ReduceReport(
                status=Status.NOT_REPRODUCED, reason=error.reason, compiler_version=version, search_seconds=seconds
            )
        )


def _new_state(lab: Lab, wish: Wish) -> State:
    capture = lab.capture
    target = symptoms.find_target(lab, wish)
    if target.unit.source.endswith(".ptx") or not wish.as_ptx:
        recipe = command.recipe_for(capture, target.unit, target.symptom.stage)
        return State(target, recipe, capture.files[target.unit.source] if recipe.is_ptx else b"")
    symptom = target.symptom
    if symptom.kind == Kind.TIME and symptom.stage == "cicc":  # `why` may have stopped there, short of a slower ptxas
        target = replace(target, symptom=replace(symptom, stage="ptxas"))
    elif symptom.stage not in (None, "ptxas"):
        raise UsageError(f"--as ptx cannot show this: it happens in {symptom.stage}, not in ptxas")
    with tempfile.TemporaryDirectory(prefix="unstick-") as scratch:
        recipe = command.ptxas_recipe(capture, target.unit, scratch)
    built = checked(lab.run(Trial(Request(Scope.FRONT, target.unit, keep=True), Allowance(lab.time_left))))
    if not built.products.artifact:
        raise NothingToReduceError("The budget ended before there was PTX; give a larger --budget.")
    return State(target, recipe, built.products.artifact)


class _Reduction:
    def __init__(self, lab: Lab, bench: Bench, store: Store, state: State, wish: Wish, keep: Collection[str]) -> None:
        self._lab, self._bench, self._store, self._state, self._wish = lab, bench, store, state, wish
        self._recipe, self._keep = state.recipe, keep
        self._resumed = bool(state.adopted)
        self._history: list[Milestone] = []
        if not state.original and not self._recipe.is_ptx:
            lab.options.progress("folding in the headers")
            state.original = fold(lab.capture, self._recipe, state.target.unit.source, self._complaint_about)
        if wish.kernel and os.fsencode(names.template(wish.kernel).rpartition("::")[2]) not in state.original:
            raise UsageError(f"{state.target.unit.source} has no kernel called {wish.kernel}")
        store.save(state)
        aliases = Aliases(b"\n".join((state.original, *lab.capture.files.values())), dict(state.aliases))
        self._disguise = Disguise(aliases, self._recipe.is_ptx, keep)
        self._judge = self._new_judge(state.target.symptom)

    def run(self, allow_large: bool) -> Result:
        lab, state = self._bench.lab, self._state
        hiding = Pass("anonymising", self._hiding_steps, together=True, shrinks=False, patience=8, tidy=bytes)
        is_ptx = self._recipe.is_ptx
        search = self._search([[hiding, *in_order(is_ptx, with_flags=not self._wish.script)], at_the_end(is_ptx)])
        self._show("looking for names that are left")
        settle_names(self._bench, self._disguise, search.best)
        search.run([[hiding]], lambda: lab.time_left < 3 * search.test_seconds)
        for program, originals in self._finalists():
            if result := self._verdict(program, allow_large):
                self._store.save_names(originals)
                return result
        reason = "The budget ended before the file was confirmed." if lab.over else "The file fails the test at times."
        return Result(self._report(Status.UNCONFIRMED, state.adopted[-1], reason))

    def _is_closing_time(self, search: Search) -> bool:
        for_report = min(_REPORT_SHARE * self._lab.options.budget, evidence.LONGEST_DIAGNOSIS)
        for_names = time_to_settle(self._bench, self._disguise, search.best)
        needed = _CLOSING_TESTS * search.test_seconds + for_names + for_report * (not self._wish.script)
        return self._bench.lab.time_left < needed

    def _complaint_about(self, text: bytes) -> str:
        outcome = self._bench.complaint(Program(text, self._recipe.optional))
        if outcome.ending == Ending.CANCELLED:
            raise NothingToReduceError("The budget ended before the reduction began; give a larger --budget.")
        return outcome.message

    def _new_judge(self, symptom: Symptom) -> Judge:
        state, wish = self._state, self._wish
        if not wish.script:
            return CompileJudge(self._bench, symptom, symptoms.other_compiler(wish, self._recipe.argv()))
        compiles = self._bench.parse(Program(state.original, self._recipe.optional)).ending != Ending.REJECTED
        name = self._recipe.file_name if wish.as_ptx else Path(state.target.unit.source).name
        return ScriptJudge(self._bench, wish.script, name, compiles)

    def _search(self, phases: Sequence[Sequence[Pass]]) -> Search:
        """From the first start that passes the test."""
        state, search = self._state, None
        self._lab.options.progress("testing the guilty kernel alone")
        saved = [Start(program, state.target.symptom) for program in reversed(state.adopted)]
        for start, symptom in chain(saved, starts(self._judge, self._disguise, self._slices(), self._recipe.optional)):
            self._judge = self._new_judge(symptom)
            drafts = search.drafts if search and search.best == start else ()
            search = Search(self._judge, self._bench.lab, start, self._adopt, self._show, drafts)
            is_done = state.exhausted and state.adopted[-1:] == [start]
            exhausted = search.run([()] if is_done else phases, partial(self._is_closing_time, search))
            if search.has_begun:
                state.exhausted = is_done or exhausted
                self._store.save(state)
                return search
        raise NothingToReduceError(self._why_no_start())

    def _why_no_start(self) -> str:
        if self._bench.lab.over:
            return "The budget ended before the first test did; give a larger --budget."
        if self._wish.script:
            advice = "It gets the file's path as $1, runs in that file's folder, and must exit 0 for the problem."
            return f"The test fails on your code, folded into one file. {advice}"
        if self._wish.as_ptx:
            return "ptxas alone does not show the problem; try without --as ptx."
        return "With its headers folded into one file, the code no longer shows the problem."

    def _slices(self) -> Iterator[bytes]:
        original, target = self._state.original, self._state.target
        if not self._recipe.is_ptx:
            yield from dict.fromkeys((*slices(original, target.kernel, target.function), original))
            return
        kernels = (function.symbol for function in module.functions(original) if function.is_kernel)
        guilty = [symbol for symbol in kernels if target.kernel in (names.readable(symbol), names.instance(symbol))]
        for text in dict.fromkeys(ptx.stripped(original, keep_lines) for keep_lines in (False, True)):
            yield from dict.fromkeys((*(ptx.only_kernel(text, symbol) for symbol in guilty[:1]), text))

    def _hiding_steps(self, program: Program) -> list[Step]:
        return [Step((secret.kind, secret.label), secret.edits) for secret in self._disguise.secrets(program.text)]

    def _adopt(self, program: Program) -> None:
        state = self._state
        if not self._history:  # it is the start, and any file saved after it has failed
            state.target = replace(state.target, symptom=self._judge.symptom)
            state.exhausted &= state.adopted[-1:] == [program]
            state.adopted = list(takewhile(lambda saved: saved != program, state.adopted))
        state.adopted.append(program)
        state.aliases = list(self._disguise.aliases.names.items())
        self._store.save(state)
        self._history.append(Milestone(round(time.monotonic() - self._lab.started, 1), len(program.text)))
        self._show("reducing")

    def _show(self, activity: str) -> None:
        size, trials = len(self._state.adopted[-1].text), len(self._bench.lab.performed)
        self._lab.options.progress(f"{size:,} bytes, {trials:,} trials: {activity}")

    def _finalists(self) -> Iterator[tuple[Program, dict[bytes, bytes]]]:
        """The best with its aliases counted afresh; and should that fail, the same larger, then ever earlier files."""
        adopted, disguise = self._state.adopted, self._disguise
        is_timed = self._state.target.symptom.kind == Kind.TIME
        best, *earlier = dict.fromkeys(adopted[max(-len(adopted), -back)] for back in (1, 2, 4, 8, 16))
        # Busy cores add to CPU time, so a file that passed beside other trials can fall just short alone.
        larger = [replace(it, text=disguise.hidden(it.text)) for it in bounds.grown(best, [_GROWTH] * is_timed)]
        for program in (best, *larger, *earlier):
            if self._bench.lab.over:
                return
            text, originals = disguise.renumbered(program.text)
            yield replace(program, text=text), originals
            if not is_timed:  # a time that falls short is no matter of names
                yield program, {alias: original for original, alias in disguise.aliases.names.items()}

    def _verdict(self, program: Program, allow_large: bool) -> Result | None:
        """None if the file is not confirmed."""
        self._show("confirming")
        settle_names(self._bench, self._disguise, program)
        if self._wish.script:  # it has a command of its own, so ours was never reduced
            program = replace(program, flags=tuple(filter(audit.is_plain, program.flags)))
        exposed = [Needed(secret.kind, os.fsdecode(secret.label)) for secret in self._disguise.exposed(program.text)]
        flags = (*self._recipe.essential, *program.flags)
        exposed += [Needed("flag", " ".join(flag)) for flag in flags if not audit.is_plain(flag)]
        needed = tuple(part for part in exposed if part.keep not in self._keep)
        lab = self._bench.lab
        if needed or (len(program.text) > LARGE and not allow_large):
            if not evidence.confirmations(lab, self._judge, program):
                return None
            return Result(
                replace(self._report(Status.NEEDS_PRIVATE if needed else Status.TOO_LARGE, program), needed=needed)
            )
        folder, environment = os.path.join(self._store.folder, "final"), lab.capture.command.environment
        own_lab = partial(open_lab, self._recipe, program, folder, environment)
        if not (found := evidence.gather(lab, self._judge, program, self._wish.against, own_lab)):
            return None
        kept = tuple(part.keep for part in exposed)
        report = replace(self._report(Status.WRITTEN, program), evidence=found, kept=kept)
        public = [*map(os.fsdecode, self._disguise.vocabulary(program.text)), *report.command, *kept]
        return Result(report, program.text, public)

    def _report(self, status: Status, program: Program, reason: str = "") -> ReduceReport:
        state, recipe = self._state, self._recipe
        original = ptx.stripped(state.original) if recipe.is_ptx else state.original
        driver = audit.driver_name(recipe.compiler) or self._bench.lab.capture.toolchain
        return ReduceReport(
            status=status,
            reason=reason,
            symptom=state.target.symptom,
            compiler_version=self._bench.lab.capture.survey.version,
            command=(driver, *command.words_of((*recipe.essential, *program.flags)), recipe.file_name),
            file_name=recipe.file_name,
            size=len(program.text),
            original_size=len(original),
            surviving=round(min(1, len(pieces(program.text)) / max(1, len(pieces(original)))), 4),
            best_file=self._store.best_file(recipe),
            names_file=None if status == Status.UNCONFIRMED else self._store.names_file,
            resumed=self._resumed,
            exhausted=state.exhausted,
            history=tuple(self._history),
            trials=len(self._lab.performed) + len(self._bench.lab.performed),
            search_seconds=time.monotonic() - self._lab.started,
        )
