"""Runs the unchanged compile for just long enough to give a verdict."""

from collections.abc import Callable

from msgspec.structs import replace

from unstick.errors import CompileError
from unstick.toolchains.base import Request, Scope, Unit
from unstick.toolchains.launch import PREPROCESSOR
from unstick.trials.lab import Lab
from unstick.trials.options import Options
from unstick.trials.records import Allowance, Ending, Outcome, Trial

# cicc runs the front end again before its own work, so it must outlast cudafe++ by far to be called the costlier.
_PATIENCE = 3
_MEMORY_MARGIN = 4
_NEARLY = 0.6


def is_slow(outcome: Outcome, options: Options) -> bool:
    over = outcome.device_cpu > options.slow_time or outcome.device_memory > options.slow_memory
    return over or outcome.cut_off or outcome.ending == Ending.CRASHED


def is_worth_a_look(outcome: Outcome, options: Options) -> bool:
    """One that is nearly slow here will be slow on another machine, or after the next edit."""
    return is_slow(outcome, options) or outcome.device_cpu > _NEARLY * options.slow_time


def measure(lab: Lab, unit: Unit, host_front_end: bool = True, patience: float = 0.2) -> Outcome:
    """Cut off once the compile is known to be slow, and the last stage has run `patience` times the costliest."""
    slow_time, memory = lab.options.slow_time, _MEMORY_MARGIN * lab.options.slow_memory
    request = Request(Scope.FRONT, unit, host_front_end=host_front_end)

    def steps(run: Callable[[Trial], Outcome]) -> Outcome:
        front = run(Trial(request, Allowance(1.03 * slow_time, memory, _PATIENCE)))
        if not front.finished:
            return front
        allowance = Allowance(1.02 * slow_time + front.cpu_of(PREPROCESSOR), memory, patience)
        outcome = run(Trial(replace(request, scope=Scope.DEVICE), allowance))
        outcome = front if outcome.ending == Ending.CANCELLED and is_slow(front, lab.options) else outcome
        outcome.products.weights = front.products.weights
        return outcome

    # Everything waits for the verdict, so trials that may never be needed must not hold up its second half.
    return checked(lab.in_one_slot(steps))


def measure_all(lab: Lab) -> dict[Unit, Outcome]:
    """One architecture of each source, and the others only while the source looks healthy."""
    units = lab.capture.survey.units

    def measure_source(source: str) -> dict[Unit, Outcome]:
        outcomes: dict[Unit, Outcome] = {}
        for unit in (unit for unit in units if unit.source == source):
            outcomes[unit] = measure(lab, unit, host_front_end=not outcomes)
            if is_slow(outcomes[unit], lab.options):
                break
        return outcomes

    measured = lab.map(measure_source, {unit.source: None for unit in units})
    return {unit: outcome for outcomes in measured for unit, outcome in outcomes.items()}


def checked(outcome: Outcome) -> Outcome:
    if outcome.ending == Ending.REJECTED:
        raise CompileError(outcome.message)
    return outcome
