"""A program before inlining and unrolling: what each function holds, calls and repeats.

It stays small however large the optimised code would be, so the size of that code can be worked out, not compiled.
"""

import operator
from collections.abc import Callable, Sequence

from msgspec import Struct

NO_LOOP = -1
_MOST_TRIPS = 1 << 20

# By the word that PTX and LLVM share: with the counter on the left, and on the right.
COMPARISONS = {
    b"lt": (operator.lt, operator.gt),
    b"le": (operator.le, operator.ge),
    b"gt": (operator.gt, operator.lt),
    b"ge": (operator.ge, operator.le),
    b"ne": (operator.ne, operator.ne),
    b"eq": (operator.eq, operator.eq),
}


class Place(Struct, frozen=True, order=True, array_like=True):
    file: str
    line: int


class Loop(Struct, frozen=True, array_like=True):
    place: Place | None
    column: int
    trips: int | None  # None where the count is known only at run time
    parent: int  # index in Routine.loops, or NO_LOOP
    rolled: bool  # the compiler was told not to unroll it


class Work(Struct, frozen=True, array_like=True):
    """The instructions of one line, in one loop. `weight` is about the number of machine instructions."""

    place: Place | None
    loop: int
    weight: int


class Call(Struct, frozen=True, array_like=True):
    place: Place | None
    loop: int
    callee: str


class Routine(Struct, frozen=True, array_like=True):
    """A function, or one instance of a template. Built-in functions have no place."""

    symbol: str
    is_kernel: bool
    place: Place | None
    work: list[Work]
    calls: list[Call]
    loops: list[Loop]  # outer loops come before the loops inside them
    never_inlined: bool = False
    inlined_up_to: int | None = None  # the size past which the compiler keeps it out of line by itself


Outline = dict[str, Routine]


def counter_values(
    first: int, step: Callable[[int], int], bound: int, test: Callable[[int, int], bool]
) -> Sequence[int]:
    """Those that it takes until the test's answer changes, since that may be to go on or to break. Empty for never."""
    stride = step(first) - first
    is_even = stride != 0 and step(step(first)) == first + 2 * stride
    skipped = max(0, (bound - first) // stride - 1) if is_even else 0  # long loops would take long to count
    value, values, answer = first + skipped * stride, [], test(first, bound)
    while test(value, bound) == answer:
        values.append(value)
        value = step(value)
        is_nearer = abs(value - bound) < abs(values[-1] - bound)
        if skipped + len(values) >= _MOST_TRIPS or (not is_nearer and test(value, bound) == answer):
            return ()
    return range(first, value, stride) if is_even else values
