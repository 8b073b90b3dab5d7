"""Estimates the whole compile from trials of its cause at smaller sizes."""

import math

from unstick.blame.records import MOST_COUNTED, Growth
from unstick.trials.records import Ending, Outcome

_NOISE = 0.05  # seconds
_JITTER = 0.3  # of a stage's time without the cause
_TRUSTED = 0.5  # a slope from times this short counts for half
_SEEN_COUNTS_FOR = 1.3
_USUAL_POWER = 1.3


def estimate(floor: Outcome, samples: list[tuple[float, Outcome]], baseline: Outcome, linear: bool) -> Growth | None:
    """`floor` has none of the cause, and each sample a fraction of it. The baseline's figures are bounds."""
    samples = [(fraction, outcome) for fraction, outcome in samples if outcome.finished or outcome.cut_off]
    if not samples or baseline.finished:
        return None
    known = {cost.stage: cost for cost in baseline.device_stages}
    seconds: dict[str, float] = {}
    powers: dict[str, float] = {}
    memory = float(baseline.device_memory)
    for stage in {*known, *(cost.stage for _, outcome in samples for cost in outcome.device_stages)}:
        ran = [(fraction, outcome) for fraction, outcome in samples if outcome.cpu_of(stage)]
        timed = [(part, it.cpu_of(stage)) for part, it in ran]
        extra, powers[stage] = _at_full_size(timed, floor.cpu_of(stage), 1 if linear else _USUAL_POWER)
        seconds[stage] = floor.cpu_of(stage) + extra
        if stage in known:
            seconds[stage] = known[stage].cpu if known[stage].finished else max(seconds[stage], known[stage].cpu)
        if ran and not (stage in known and known[stage].finished):
            fraction, largest = ran[-1]
            grown = (largest.memory_of(stage) - floor.memory_of(stage)) / fraction
            memory = max(memory, floor.memory_of(stage) + grown)
    fell_short = any(not cost.finished and seconds[stage] <= cost.cpu for stage, cost in known.items())
    unreached_floor = sum(floor.cpu_of(stage) for stage in seconds.keys() - known.keys())
    adds_little = sum(seconds.values()) - unreached_floor < _SEEN_COUNTS_FOR * baseline.device_cpu
    if baseline.ending == Ending.OUT_OF_TIME and fell_short and adds_little:
        return None  # the samples foresee less than has been seen already
    # A stage that was never reached must be clearly the costlier to be named over one that was seen.
    stage = max(seconds, key=lambda name: seconds[name] * (_SEEN_COUNTS_FOR if name in known else 1))
    return Growth(stage, round(2 ** powers[stage], 1), sum(seconds.values()), min(int(memory), MOST_COUNTED))


def _at_full_size(timed: list[tuple[float, float]], floor: float, power: float) -> tuple[float, float]:
    """The time above the floor, by a power law through the last two points, and its exponent."""
    if not timed or timed[-1][1] - floor <= max(_NOISE, _JITTER * floor):
        return 0, 1  # the largest sample shows no growth, and jitter must not be multiplied up
    points = [(fraction, seconds - floor) for fraction, seconds in timed if seconds - floor > _NOISE]
    if len(points) > 1 and points[-1][0] > points[-2][0]:
        measured = math.log(points[-1][1] / points[-2][1]) / math.log(points[-1][0] / points[-2][0])
        trust = points[-2][1] / (points[-2][1] + _TRUSTED)
        power += trust * (min(max(measured, 1), 3) - power)
    return points[-1][1] / points[-1][0] ** power, power
