"""A program before inlining and unrolling: what each function holds, calls and repeats.

It stays small however large the optimised code would be, so the size of that code can be worked out, not compiled.
"""

from msgspec import Struct

NO_LOOP = -1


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
