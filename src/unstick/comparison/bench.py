"""Builds variants side by side. Each has its own capture, since another compiler or flag may read other headers."""

import re
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from unstick.comparison.records import Build, Launch, Resources
from unstick.comparison.variants import Variant
from unstick.errors import CompileError
from unstick.process import host
from unstick.remedies.contest import failure
from unstick.toolchains.base import Kernel, Request, Scope, Unit
from unstick.toolchains.occupancy import occupancy
from unstick.trials.capture import capture
from unstick.trials.lab import Lab
from unstick.trials.options import Options
from unstick.trials.records import Allowance, Change, Ending, Outcome, Trial
from unstick.units import GB, UNLIMITED

# With no --max-time, a build hangs once it has run this many times as long as the slowest that ended,
_HANG_FACTOR = 20
_HANG_FLOOR = 3  # and this many times the time that counts as slow.
_AT_ONCE_ON_A_CLUSTER = 16
_FEW = 32
_UNSTABLE_SYMBOL = re.compile("_GLOBAL__N_|_INTERNAL|__nv_static_")


class Bench:
    def __init__(self, options: Options, launch: Launch) -> None:
        self.options, self.launch = options, launch
        self.started = time.monotonic()
        here = max(1, min(host.cores(), host.memory().spare // GB))
        self.slots = options.jobs or (_AT_ONCE_ON_A_CLUSTER if options.scheduler else here)
        self.machine = "a cluster" if options.scheduler else host.machine()
        self._labs: dict[Variant, Lab] = {}
        self._turns = threading.Semaphore(self.slots)
        self._longest_finished = 0.0
        self._closing = False

    def __enter__(self) -> Bench:
        return self

    def __exit__(self, *_: object) -> None:
        for variant in list(self._labs):
            self.release(variant)

    @property
    def time_left(self) -> float:
        return self.started + self.options.budget - time.monotonic()

    @property
    def notes(self) -> list[str]:
        return [note for lab in self._labs.values() for note in lab.notes]

    def lab(self, variant: Variant) -> Lab:
        """Raises CompileError where the compiler refuses the command or cannot find a header."""
        if variant not in self._labs:
            with self._turns:
                frozen = capture(variant.command)
            self._labs[variant] = Lab(frozen, replace(self.options, budget=self.time_left))
        return self._labs[variant]

    def release(self, variant: Variant) -> None:
        """Frees its scratch files, for a caller with many variants."""
        if lab := self._labs.pop(variant, None):
            lab.__exit__()

    def map[Item, Result](self, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        with ThreadPoolExecutor(self.slots) as pool:
            try:
                return list(pool.map(work, items))
            except BaseException:
                self._closing = True
                raise

    def build_all(self, variants: Sequence[Variant]) -> list[Build]:
        # Builds that wait for a core must get their share of the budget, whatever those before them do.
        share = 0.8 * self.time_left / -(-len(variants) // self.slots)
        return self.map(lambda variant: self.build(variant, Allowance(UNLIMITED, wall=share)), variants)

    def build(self, variant: Variant, allowance: Allowance, fresh: bool = False) -> Build:
        self.options.progress(f"building {variant.label}")
        try:
            survey = self.lab(variant).capture.survey
        except CompileError as error:
            return summary(variant, "", {Unit("", ""): Outcome(Ending.REJECTED, message=str(error))}, self.launch)

        swaps = not fresh and self.lab(variant).capture.toolchain == "nvcc"

        def compile_unit(unit: Unit) -> Outcome:
            # Run apart, the front end's output is kept for the builds that swap the last stage.
            if swaps and not (front := self.run(variant, Trial(Request(Scope.FRONT, unit), allowance))).finished:
                return front
            request = Request(Scope.DEVICE, unit, last_stage=variant.last_stage)
            return self.run(variant, Trial(request, allowance, fresh=fresh))

        outcomes = dict(zip(survey.units, self.map(compile_unit, survey.units), strict=True))
        build = summary(variant, variant.toolkit.version if variant.toolkit else survey.version, outcomes, self.launch)
        return replace(build, machine=self.machine)

    def trial(self, variant: Variant, request: Request, change: Change = Change()) -> Outcome:  # noqa: B008 - immutable
        """A further compile of a variant that has been built."""
        return self.run(variant, Trial(request, Allowance(UNLIMITED), change))

    def run(self, variant: Variant, trial: Trial) -> Outcome:
        lab = self.lab(variant)
        with self._turns:
            started = time.monotonic()

            def hangs() -> bool:
                return trial.allowance.cpu == UNLIMITED and time.monotonic() - started > self._patience()

            outcome = lab.branch(until=lambda: self._closing or hangs()).run(trial)
        if outcome.finished:
            self._longest_finished = max(self._longest_finished, outcome.wall)
        is_hung = outcome.ending == Ending.CANCELLED and hangs()
        return replace(outcome, ending=Ending.OUT_OF_TIME) if is_hung else outcome

    def _patience(self) -> float:
        # On a cluster a build may only be waiting for a worker.
        if self.options.max_time < UNLIMITED or self.options.scheduler or not self._longest_finished:
            return UNLIMITED
        return max(_HANG_FACTOR * self._longest_finished, _HANG_FLOOR * self.options.slow_time)


def summary(variant: Variant, version: str, outcomes: dict[Unit, Outcome], launch: Launch) -> Build:
    failed = next((outcome for outcome in outcomes.values() if not outcome.finished), None)
    failed = failed and replace(failed, message=failed.message.replace(variant.root, ""))
    where = f" in {failed.stopped_in}" if failed and failed.cut_off and failed.stopped_in else ""
    return Build(
        label=variant.label,
        command=tuple(word.replace(variant.root, "") for word in variant.command.argv),
        compiler_version=version,
        ending=failed.ending if failed else Ending.FINISHED,
        failure=failure(failed) + where if failed else None,
        message=failed.message if failed else "",
        seconds=sum(outcome.device_cpu for outcome in outcomes.values()),
        memory=max(outcome.device_memory for outcome in outcomes.values()),
        stages=tuple(cost for outcome in outcomes.values() for cost in outcome.stages),
        kernels=tuple(
            resources(kernel, unit.source.removeprefix(variant.root), launch)
            for unit, outcome in outcomes.items()
            for kernel in sorted(outcome.products.kernels, key=lambda kernel: kernel.name)
        ),
    )


def resources(kernel: Kernel, source: str, launch: Launch) -> Resources:
    return Resources(
        name=kernel.name,
        symbol=kernel.symbol,
        source=source,
        arch=kernel.arch,
        registers=kernel.registers,
        scalar_registers=kernel.scalar_registers,
        spill_stores=kernel.spill_stores,
        spill_loads=kernel.spill_loads,
        callee_spills=kernel.callee_spills,
        stack=kernel.stack,
        shared=kernel.shared,
        barriers=kernel.barriers,
        max_threads=kernel.max_threads,
        code_size=kernel.code_size,
        code_digest=kernel.code_digest,
        occupancy=occupancy(kernel, launch.block_size, launch.dynamic_shared),
        waves=kernel.occupancy,
    )


def symbols_to_compile(kernels: Sequence[Resources]) -> tuple[str, ...]:
    """A few kernels can be compiled without the others, unless a symbol is made anew by each compile."""
    symbols = tuple(kernel.symbol for kernel in kernels)
    return symbols if len(symbols) <= _FEW and not any(map(_UNSTABLE_SYMBOL.search, symbols)) else ()
