"""Estimates of a kernel's speed from evidence, for when it cannot be run. docs/benchmarks.md has the calibration."""

import itertools
import re
from collections.abc import Iterable
from functools import cache

from unstick.remedies.candidate import Candidate
from unstick.source.lexing import Token
from unstick.source.scalars import MATHS, Scalars
from unstick.trials.records import Outcome

SAME_SPEED = 1.06
REGISTER_BYTES = 800  # what a thread can keep in registers
MEMORY_ACCESS = 6  # a load or store of local memory, in arithmetic instructions
_ARRAYS_LEFT_REGISTERS = 0.4
_SPILL_BYTES_TO_DOUBLE = 40_000

# Instructions that run, in single precision. Double precision takes about twice as long.
_WORK = (
    (re.compile(rb"powf?|[lt]gammaf?"), 80),
    (re.compile(rb"a?(?:sin|cos|tan)\w*|erfc?f?|log\w*|cbrtf?"), 25),
    (re.compile(rb"exp\w*|r?sqrtf?|hypotf?|fmodf?|/|__[fd](?:div|sqrt|rcp)_r\w"), 12),
    (re.compile(rb"[-+*?%^&|<>]|[-+*]=|<<"), 0.7),
)
_UNKNOWN_CALL = 20


def work_of(tokens: Iterable[Token]) -> float:
    """About how many instructions these tokens run."""
    words = [token.text for token in tokens]
    called = [before for before, word in itertools.pairwise(words) if word == b"(" and before[:1].isalpha()]
    unknown = sum(not MATHS.fullmatch(name) for name in called)
    return max(sum(map(weight_of, words)) + unknown * _UNKNOWN_CALL, 1)


@cache
def weight_of(word: bytes) -> float:
    is_double = word[:1].isalpha() and not word.endswith(b"f")
    return next((weight * (1 + is_double) for form, weight in _WORK if form.fullmatch(word)), 0)


def live_bytes(scalars: Scalars) -> int:
    """The most that the function's scalars hold at once, in the order written."""
    steps = []
    for name, scalar in scalars.declared.items():
        if uses := scalars.uses.get(name):
            width = 8 if scalar.type in (b"double", b"long", b"size_t") else 4
            steps += [(scalar.statement.end_byte, width), (uses[-1].start, -width)]
    live = most = 0
    for _, change in sorted(steps):
        most = max(most, live := live + change)
    return most


def slowdown(candidate: Candidate, outcome: Outcome, rivals: list[Outcome]) -> float:
    """The remedy's own estimate, and what the compiled kernels show beside those of the other builds."""
    estimate = candidate.slowdown
    for kernel in outcome.products.kernels:
        others = [it for rival in rivals for it in rival.products.kernels if it.name == kernel.name] or [kernel]
        spills = [it.spill_stores + it.spill_loads + it.callee_spills for it in (kernel, *others)]
        factor = 1 + min(0.5, (spills[0] - min(spills)) / _SPILL_BYTES_TO_DOUBLE)
        arrays = [max(0, it.stack - it.spill_stores) for it in (kernel, *others)]
        if 32 < (moved := arrays[0] - min(arrays)) <= REGISTER_BYTES:
            factor *= 1 + _ARRAYS_LEFT_REGISTERS * moved / arrays[0]
        estimate = max(estimate, candidate.slowdown * factor)
    return estimate
