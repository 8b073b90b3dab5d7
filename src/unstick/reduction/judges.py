"""Decides whether a file still shows the symptom, and guesses it cheaply first."""

import os
import tempfile
from enum import Enum, auto
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from unstick.process.run import run
from unstick.process.supervise import Limits, Stop
from unstick.reduction.bench import Bench
from unstick.reduction.records import Kind, Measurement, Program, Symptom
from unstick.reduction.symptoms import signature, usage
from unstick.toolchains.base import Request, Scope
from unstick.toolchains.launch import HOST_FRONT_END
from unstick.trials.records import Allowance, Ending, Outcome
from unstick.units import UNLIMITED

_RESOURCES = (Kind.REGISTERS, Kind.SPILLS)
_SAME_WEIGHT, _MOST_GROWTH = 0.93, 3
_SAME_MINIATURE, _HOLLOW_MINIATURE = 0.97, 0.1
_SPARE = 1.25  # times vary by this much, and a file at the very bar would fail harmless edits by chance
_GLIMPSE = 0.25  # of the time that a test takes
_OTHER_STAGES = 2  # what the stages before the guilty one may cost, in thresholds
_CURED = 0.5  # the share of the threshold that the other toolkit must stay under


class Hunch(Enum):
    NO = auto()
    DOUBTFUL = auto()  # there is less code than is known to be enough
    UNSURE = auto()
    LIKELY = auto()  # good enough to build on, until a test has time to decide


class Judge(Protocol):
    symptom: Symptom
    test_seconds: float  # what the latest test that passed cost, even if the lab remembered it; or 0

    def presume(self, start: Program) -> bool:
        """Whether its edits can be judged while its own test still runs."""

    def glance(self, program: Program, base: Program, scaled: bool) -> Hunch:
        """`program` is an edit of `base`. `scaled` tells that it is one that changes how much code there is."""

    def test(self, program: Program, with_spare: bool = False) -> bool:
        """`with_spare` is for an edit that gives some of the cost away."""

    def confirm(self, program: Program) -> Measurement:
        """Afresh."""

    def forget(self) -> None:
        """Drops what failures have taught, since the file has changed."""


class CompileJudge:
    def __init__(self, bench: Bench, symptom: Symptom, other_compiler: str | None) -> None:
        self.symptom = symptom
        self._bench, self._other = bench, other_compiler
        self.test_seconds = 0.0
        self._last_front: Outcome | None = None
        self._passing_weight = UNLIMITED  # of the lightest code that passed
        self._failing_weight = 0.0  # code that is no heavier will not pass
        self._weighs_miniatures = True  # until one proves too slow, or has no weight

    def stages_from(self, stage: str | None) -> list[str | None]:
        """This stage, and those after it."""
        names = [cost.stage for cost in self._bench.stages(Scope.DEVICE)]
        return [stage, *(names[names.index(stage) + 1 :] if stage in names else names)]

    def stuck_earlier(self, program: Program) -> str | None:
        """A stage before the symptom's that is too slow to get past, and so is the problem itself."""
        front = None if self._in_front else self._front(program, self._patience)
        return front.stages[-1].stage if front and front.cut_off and front.device_stages else None

    def presume(self, start: Program) -> bool:
        if self.symptom.kind != Kind.TIME:  # nothing would bound the time of an edit's trial
            return False
        if self._in_front:
            return not self._bench.rejects(start)
        if (front := self._front(start, self._patience)).finished:
            self._last_front, self._passing_weight = front, _weight(front)
        return front.finished

    def glance(self, program: Program, base: Program, scaled: bool) -> Hunch:
        if self.symptom.kind not in (Kind.TIME, Kind.MEMORY):
            return Hunch.LIKELY if self.test(program) else Hunch.NO
        if self._in_front or not self._passing_weight:  # not every toolchain weighs code
            return self._in_miniature(program, base, scaled) or self._glimpse(program, scaled)
        front = self._front(program, self._patience)
        if not front.finished:
            return Hunch.NO
        weight = _weight(front)
        if weight >= _SAME_WEIGHT * self._passing_weight:
            return Hunch.LIKELY if weight <= _MOST_GROWTH * self._passing_weight else Hunch.NO
        if weight >= _weight(self._front(base, self._patience)) > 0:
            return Hunch.LIKELY
        return Hunch.NO if weight <= self._failing_weight else Hunch.DOUBTFUL

    def test(self, program: Program, with_spare: bool = False) -> bool:
        margin = self._spare_margin if with_spare else self.symptom.margin
        return self._differs(program, self.measure(program, margin), fresh=False)

    def confirm(self, program: Program) -> Measurement:
        """With half the margin, as it runs alone."""
        measurement = self.measure(program, (1 + self.symptom.margin) / 2, fresh=True)
        return replace(measurement, shows=self._differs(program, measurement, fresh=True))

    def forget(self) -> None:
        self._failing_weight = 0

    def measure(self, program: Program, margin: float, compiler: str | None = None, fresh: bool = False) -> Measurement:
        symptom = self.symptom
        bar = symptom.threshold * margin
        if symptom.kind in (Kind.TIME, Kind.MEMORY):
            outcome = self._costed(program, bar, compiler, fresh)
        else:
            cpu = 3 * symptom.threshold + 5 if symptom.kind == Kind.CRASH else self._longest_test
            request = Request(Scope.DEVICE, host_front_end=self._host)
            outcome = self._bench.run(program, request, Allowance(cpu), compiler, fresh)
        kernels, stage = outcome.products.kernels, symptom.stage or ""
        registers, spills = (max((usage(it, kind) for it in kernels), default=None) for kind in _RESOURCES)
        seconds, memory = outcome.cpu_of(stage), outcome.memory_of(stage)
        if symptom.kind == Kind.CRASH:
            shows = outcome.ending == Ending.CRASHED and signature(outcome.message) == symptom.signature
        else:
            figures = {Kind.TIME: seconds, Kind.MEMORY: memory, Kind.REGISTERS: registers, Kind.SPILLS: spills}
            shows = (outcome.finished or outcome.cut_off) and (figures[symptom.kind] or 0) >= bar
        if shows and margin == symptom.margin and not compiler:
            self.test_seconds = max(outcome.wall, outcome.cpu)
        return Measurement(shows, outcome.ending, seconds, memory, registers, spills, outcome.message)

    @property
    def _spare_margin(self) -> float:
        return self.symptom.margin * (_SPARE if self.symptom.kind == Kind.TIME else 1)

    @property
    def _host(self) -> bool:
        return self.symptom.stage == HOST_FRONT_END

    @property
    def _in_front(self) -> bool:
        return self._host or any(cost.stage == self.symptom.stage for cost in self._bench.stages(Scope.FRONT))

    @property
    def _patience(self) -> float:
        """For the stages before the guilty one. An edit that makes them far slower has made another case."""
        if self._last_front:
            return 3 + _MOST_GROWTH * self._last_front.cpu
        return 10 + _OTHER_STAGES * self._bench.lab.options.slow_time

    @property
    def _longest_test(self) -> float:
        """Where the symptom is not time, an edit that makes the compile hang must not take the whole budget."""
        return 10 + _MOST_GROWTH * self.test_seconds if self.test_seconds else UNLIMITED

    def _front(self, program: Program, cpu: float, compiler: str | None = None) -> Outcome:
        return self._bench.run(program, Request(Scope.FRONT, host_front_end=self._host), Allowance(cpu), compiler)

    def _costed(self, program: Program, bar: float, compiler: str | None, fresh: bool) -> Outcome:
        """Runs until the stage has passed the bar, and no longer."""
        is_time = self.symptom.kind == Kind.TIME
        if self._in_front:
            before = self._bench.parse(program)
        elif fresh and self._last_front:  # a fresh run repeats the earlier stages anyway
            before = self._last_front
        else:
            before = self._front(program, self._patience, compiler)
        # A compiler of one stage may be cut off before it has seen an error.
        if (self._in_front or not before.stages) and self._bench.rejects(program):
            return self._bench.parse(program)
        if not before.finished and not self._in_front:
            return replace(before, stages=())
        lead = sum(cost.cpu for cost in before.stages if cost.stage != self.symptom.stage)
        request = Request(Scope.FRONT if self._in_front else Scope.DEVICE, host_front_end=self._host)
        allowance = Allowance(1.02 * bar + 1.2 * lead + 0.1) if is_time else Allowance(self._longest_test, 1.02 * bar)
        outcome = self._bench.run(program, request, allowance, compiler, fresh)
        short = bar - outcome.cpu_of(self.symptom.stage or "")
        had_its_turn = any(cost.stage == self.symptom.stage and cost.finished for cost in outcome.stages)
        if is_time and outcome.ending == Ending.OUT_OF_TIME and short > 0 and not had_its_turn:
            outcome = self._bench.run(program, request, Allowance(outcome.cpu + short + lead + 0.5), compiler, fresh)
        if not self._in_front and not compiler and not fresh and bar >= self.symptom.threshold:
            self._last_front = before if outcome.cut_off else self._last_front
            self._learn(_weight(before), outcome, bar)
        return outcome

    def _learn(self, weight: int, outcome: Outcome, bar: float) -> None:
        stage = self.symptom.stage or ""
        cost = outcome.cpu_of(stage) if self.symptom.kind == Kind.TIME else outcome.memory_of(stage)
        if cost >= bar:
            if self._passing_weight == UNLIMITED or bar >= self.symptom.threshold * self._spare_margin:
                self._passing_weight = min(self._passing_weight, weight)
        elif outcome.finished and self.symptom.gradual and weight < _SAME_WEIGHT * self._passing_weight < UNLIMITED:
            # Twice the code seldom costs more than four times as much.
            self._failing_weight = max(self._failing_weight, weight * min(2, (bar / max(cost, 0.01)) ** 0.5))

    def _in_miniature(self, program: Program, base: Program, scaled: bool) -> Hunch | None:
        """Where the stage that makes the code is the slow one, what an edit takes away shows at small sizes too."""
        if not (self._weighs_miniatures and self.symptom.gradual and self._in_front):
            return None
        cpu = 1 + _GLIMPSE * self._bench.lab.options.slow_time
        before = self._bench.miniature(base, cpu)
        if not (before.finished and _weight(before)):
            self._weighs_miniatures = before.ending in (Ending.CANCELLED, Ending.REJECTED)
            return None
        after = self._bench.miniature(program, cpu)
        if not after.finished:
            return Hunch.NO if after.ending == Ending.REJECTED else None
        share = _weight(after) / _weight(before)
        if share >= _SAME_MINIATURE:
            return Hunch.UNSURE if scaled else Hunch.LIKELY
        return Hunch.NO if share < _HOLLOW_MINIATURE else Hunch.DOUBTFUL

    def _glimpse(self, program: Program, scaled: bool) -> Hunch:
        """Most edits that spoil a case make it compile at once, so a case that is still running is likely whole."""
        if self._bench.rejects(program):
            return Hunch.NO
        parsed = self._bench.parse(program)
        bar = self.symptom.threshold * self.symptom.margin
        glimpse = _GLIMPSE * bar + 1.5 * parsed.cpu_of(self.symptom.stage or "") * parsed.finished
        if scaled or self.symptom.kind == Kind.MEMORY or glimpse > 0.7 * bar:
            return Hunch.UNSURE
        return Hunch.LIKELY if self.measure(program, glimpse / self.symptom.threshold).shows else Hunch.NO

    def _differs(self, program: Program, own: Measurement, fresh: bool) -> bool:
        if not own.shows or not self._other:
            return own.shows
        other = self.measure(program, _CURED, self._other, fresh)
        if self.symptom.kind in _RESOURCES:
            mine, theirs = ((it.registers if self.symptom.kind == Kind.REGISTERS else it.spills) for it in (own, other))
            return mine is not None and theirs is not None and mine - theirs >= self.symptom.gap
        return other.ending == Ending.FINISHED and not other.shows


class ScriptJudge:
    """The user's test. It may be noisy, so one pass is only a hint."""

    def __init__(self, bench: Bench, script: str, file_name: str, must_compile: bool) -> None:
        self.symptom, self.test_seconds = Symptom(Kind.SCRIPT), 0.0
        self._bench, self._script, self._file_name, self._must_compile = bench, script, file_name, must_compile

    def presume(self, start: Program) -> bool:
        return False

    def glance(self, program: Program, base: Program, scaled: bool) -> Hunch:
        return Hunch.LIKELY if self.confirm(program).shows and self._compiles(program) else Hunch.NO

    def test(self, program: Program, with_spare: bool = False) -> bool:
        return all(self.confirm(program).shows for _ in range(2)) and self._compiles(program)

    def confirm(self, program: Program) -> Measurement:
        lab = self._bench.branch()
        with tempfile.TemporaryDirectory(prefix="unstick-") as folder:
            path = os.path.join(folder, self._file_name)
            Path(path).write_bytes(program.text)
            limits = Limits(wall=lab.options.max_time, memory=lab.options.max_memory)
            finished = run(
                [self._script, path], folder, None, limits, watch=lambda _: Stop.CANCELLED if lab.over else None
            )
        return Measurement(finished.ok, Ending.CANCELLED if finished.usage.stop == Stop.CANCELLED else Ending.FINISHED)

    def forget(self) -> None:
        pass

    def _compiles(self, program: Program) -> bool:
        return not self._must_compile or self._bench.parse(program).ending not in (Ending.REJECTED, Ending.CANCELLED)


def _weight(front: Outcome) -> int:
    return sum(front.products.weights.values())
