"""Reads PTX with line information into an outline."""

import re
from collections import Counter
from collections.abc import Callable
from functools import cache

from unstick.outline import NO_LOOP, Call, Loop, Outline, Place, Routine, Work
from unstick.ptx import module
from unstick.ptx.values import Values

# Copies and the calling convention vanish when the code is optimised.
_FREE = (b"mov.", b"ld.param", b"st.param", b"cvta.", b"ret", b"bra.uni", b"not.pred", b"call")
_DIVISION_BY_A_CONSTANT = 4
_LABEL = re.compile(rb"^[ \t]*([\w$]+):", re.MULTILINE)
_BRANCH = re.compile(rb"bra(?:\.uni)?\s+([\w$]+);")
_LOCATION = re.compile(rb"\.loc\s+(\d+)\s+(\d{1,9})\s+(\d{1,9})")


def read_outline(text: module.Text, original: Callable[[str], str] = str) -> Outline:
    """`original` turns a path as the compiler saw it into the user's."""
    files = {number: original(path) for number, path in module.source_files(text).items()}
    functions = module.functions(text)
    values = Values(text, functions)

    @cache
    def place(file: bytes, line: bytes) -> Place | None:
        return Place(files[file], int(line)) if file in files else None

    return {function.symbol: _routine(text, function, values, place) for function in functions}


def _routine(
    text: module.Text, function: module.Function, values: Values, place: Callable[[bytes, bytes], Place | None]
) -> Routine:
    body = text[function.body : function.end]
    ends = _loop_ends(body)
    weights: Counter[tuple[Place | None, int]] = Counter()
    calls: list[Call] = []
    loops: list[Loop] = []
    open_loops = [(NO_LOOP, len(body) + 1)]
    first: Place | None = None
    here: Place | None = None
    column = end = 0
    for raw in body.split(b"\n"):
        at, end = end, end + len(raw) + 1
        while at >= open_loops[-1][1]:
            open_loops.pop()
        loop, line = open_loops[-1][0], raw.lstrip()
        if at in ends:
            header = body[at : ends[at]]
            # A `do` jumps back on a condition, and its own line is the one before its label.
            tests_last = not header.rpartition(b"bra")[2].startswith(b".uni")
            location = _LOCATION.search(header[:200].split(b";")[0])
            if location and location[2] != b"0" and not tests_last:
                here, column = place(location[1], location[2]), int(location[3])
            trips = values.trips(function, function.body + at, function.body + ends[at], tests_last)
            loops.append(Loop(here, column, trips, loop, rolled=b"nounroll" in header.split(b"bra")[0]))
            open_loops.append((len(loops) - 1, min(ends[at], open_loops[-1][1])))
        elif line.startswith(b".loc"):
            if (location := _LOCATION.match(line)) and location[2] != b"0":
                here, column = place(location[1], location[2]), int(location[3])
                first = first or here
        elif line.startswith(b"call") and (call := module.CALL.search(body, at)):
            calls.append(Call(here, loop, call[1].decode()))
        elif b";" in line and line[:1] not in b".)/" and not line.startswith(_FREE):
            weight = _weight(line[:11])
            if weight > 1 and ends:
                constant = [values.is_constant(function, operand) for operand in line.split(b";")[0].split(b",")[1:]]
                by_a_constant = constant[-1:] == [True] and b".rn." not in line
                weight = 0 if all(constant) else _DIVISION_BY_A_CONSTANT if by_a_constant else weight
            weights[here, loop] += weight
    work = [Work(where, loop, weight) for (where, loop), weight in weights.items()]
    # The maths library keeps its slow paths out of line.
    never_inlined = function.symbol.startswith("__internal_")
    return Routine(function.symbol, function.is_kernel, first, work, calls, loops, never_inlined)


@cache
def _weight(start: bytes) -> int:
    return next((weight for name, weight in module.EXPANSIONS.items() if start.startswith(name)), 1)


def _loop_ends(body: bytes) -> dict[int, int]:
    """From each label that is jumped back to, to the last such jump."""
    labels = {match[1]: match.start() for match in _LABEL.finditer(body)}
    jumps = ((labels.get(match[1], len(body)), match.end()) for match in _BRANCH.finditer(body))
    return {start: end for start, end in jumps if start < end}
