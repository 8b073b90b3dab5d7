"""`--run`: builds each variant with the real command, and runs the programs one at a time."""

from collections.abc import Sequence

from msgspec.structs import replace

from unstick.comparison.bench import Bench
from unstick.comparison.records import Build
from unstick.comparison.variants import Variant
from unstick.remedies.contest import failure
from unstick.remedies.running import Runner, difference, execute
from unstick.toolchains.base import Request, Scope


class Timer:
    """Results are compared with those of the first program that runs."""

    def __init__(self, bench: Bench, runner: Runner, directory: str) -> None:
        self._bench, self._runner, self._directory = bench, runner, directory
        self._expected: str | None = None

    def timed(self, variants: Sequence[Variant], builds: Sequence[Build]) -> list[Build]:
        bench = self._bench
        runnable = [
            it for it, build in zip(variants, builds, strict=True) if build.finished and not it.borrows_front_end
        ]
        bench.options.progress("building the programs")
        outcomes = bench.map(lambda variant: bench.trial(variant, Request(Scope.WHOLE, keep=True)), runnable)
        done = dict(zip(variants, builds, strict=True))
        for variant, outcome in zip(runnable, outcomes, strict=True):
            if not outcome.finished:
                done[variant] = replace(done[variant], run_problem=f"the whole command: {failure(outcome)}")
                continue
            bench.options.progress(f"running {variant.label}")
            ran = execute(self._runner, outcome.products, self._directory, max(bench.time_left, 10))
            if ran.failure:
                done[variant] = replace(done[variant], run_problem=ran.failure)
                continue
            self._expected = ran.results if self._expected is None else self._expected
            differs = difference(self._expected, ran.results, self._runner.tolerance)
            problem = differs and f"its results differ: {differs}"
            done[variant] = replace(done[variant], kernel_time=ran.time, run_problem=problem)
        return list(done.values())
