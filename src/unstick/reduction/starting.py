"""The slices that may show the symptom, the smallest first, and anonymous from the first if they can be."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from unstick.reduction.judges import CompileJudge, Judge
from unstick.reduction.passes import bounds
from unstick.reduction.privacy.disguise import Disguise
from unstick.reduction.records import Flag, Kind, Program, Symptom
from unstick.trials.records import Ending

_NEAR = 0.3  # of the threshold: the cause is there, at too small a size
_SAFETY = 0.9


class Start(NamedTuple):
    program: Program
    symptom: Symptom  # its stage, margin or threshold may be other than was asked: those that the file does show


class _Miss(NamedTuple):
    cost: float
    symptom: Symptom
    program: Program


def starts(judge: Judge, disguise: Disguise, texts: Iterable[bytes], flags: tuple[Flag, ...]) -> Iterator[Start]:
    """Ask for one only when the one before has failed the test. `judge` is used up."""
    slices = ([Program(variant, flags) for variant in dict.fromkeys((disguise.hidden(text), text))] for text in texts)
    asked = judge.symptom
    if not isinstance(judge, CompileJudge) or asked.kind not in (Kind.TIME, Kind.MEMORY):
        yield from (Start(program, asked) for variants in slices for program in variants)
        return
    near: list[_Miss] = []
    for variants in slices:
        for program in variants:
            misses = []
            judge.symptom = asked
            asked = replace(asked, stage=judge.stuck_earlier(program) or asked.stage)
            # `why` stops in the stage that crosses the threshold, and the guilty kernel's cost may lie in a later one.
            for stage in judge.stages_from(asked.stage):
                judge.symptom = replace(asked, stage=stage)
                yield Start(program, judge.symptom)
                measured = judge.measure(program, asked.margin)  # the lab remembers it
                if measured.ending not in (Ending.FINISHED, Ending.OUT_OF_TIME):
                    break
                misses.append(
                    _Miss(measured.seconds if asked.kind == Kind.TIME else measured.memory, judge.symptom, program)
                )
            miss = max(misses, key=lambda miss: miss.cost, default=None)
            if miss and miss.cost >= _NEAR * asked.threshold:
                yield from _strengthened(miss)
                near.append(miss)
                break
    # The compile is slow as a whole, but no one stage of it is.
    for miss in near[:1]:
        yield Start(miss.program, replace(miss.symptom, threshold=float(f"{_SAFETY * miss.cost / asked.margin:.2g}")))


def _strengthened(miss: _Miss) -> Iterator[Start]:
    """The case at a larger size, or else the test with a smaller margin."""
    yield from (Start(larger, miss.symptom) for larger in bounds.grown(miss.program, (2, 4)))
    if (margin := _SAFETY * miss.cost / miss.symptom.threshold) > 1:
        yield Start(miss.program, replace(miss.symptom, margin=margin))
