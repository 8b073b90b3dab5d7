"""Finds the smallest slice that shows the symptom, anonymous from the first if it can be."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from unstick.reduction.judges import CompileJudge, Judge
from unstick.reduction.passes import bounds
from unstick.reduction.privacy.disguise import Disguise
from unstick.reduction.records import Flag, Kind, Program, Symptom
from unstick.trials.records import Ending

_NEAR = 0.3  # of the threshold: the cause is there, at too small a size
_SAFETY = 0.9


class _Miss(NamedTuple):
    cost: float
    symptom: Symptom
    program: Program


def find_start(judge: Judge, disguise: Disguise, texts: Iterable[bytes], flags: tuple[Flag, ...]) -> Program | None:
    """It may leave the judge with another stage, margin or threshold: those that the file does show."""
    slices = ([Program(variant, flags) for variant in dict.fromkeys((disguise.hidden(text), text))] for text in texts)
    if not isinstance(judge, CompileJudge) or judge.symptom.kind not in (Kind.TIME, Kind.MEMORY):
        return next((program for variants in slices for program in variants if judge.test(program)), None)
    asked = judge.symptom
    near: list[_Miss] = []
    for variants in slices:
        for program in variants:
            misses = []
            judge.symptom = asked
            asked = replace(asked, stage=judge.stuck_earlier(program) or asked.stage)
            # `why` stops in the stage that crosses the threshold, and the guilty kernel's cost may lie in a later one.
            for stage in judge.stages_from(asked.stage):
                judge.symptom = replace(asked, stage=stage)
                if judge.test(program):
                    return program
                measured = judge.measure(program, asked.margin)  # the lab remembers it
                if measured.ending not in (Ending.FINISHED, Ending.OUT_OF_TIME):
                    break
                misses.append(
                    _Miss(measured.seconds if asked.kind == Kind.TIME else measured.memory, judge.symptom, program)
                )
            miss = max(misses, key=lambda miss: miss.cost, default=None)
            if miss and miss.cost >= _NEAR * asked.threshold:
                if found := _strengthened(judge, miss):
                    return found
                near.append(miss)
                break
    # The compile is slow as a whole, but no one stage of it is.
    for miss in near[:1]:
        judge.symptom = replace(miss.symptom, threshold=float(f"{_SAFETY * miss.cost / asked.margin:.2g}"))
        if judge.test(miss.program):
            return miss.program
    return None


def _strengthened(judge: CompileJudge, miss: _Miss) -> Program | None:
    """The case at a larger size, or else the test with a smaller margin."""
    judge.symptom = miss.symptom
    if larger := next(filter(judge.test, bounds.grown(miss.program, (2, 4))), None):
        return larger
    judge.symptom = replace(miss.symptom, margin=_SAFETY * miss.cost / miss.symptom.threshold)
    return miss.program if judge.symptom.margin > 1 and judge.test(miss.program) else None
