"""Makes loop bounds, array sizes and template arguments smaller, so that the reproducer ends in reasonable time."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from unstick.reduction.passes.step import Pass, Step, labelled
from unstick.reduction.records import Program
from unstick.reduction.tokens import edit, edited
from unstick.source.edits import Edit

_SIZE = re.compile(
    rb"(?:(?<=\w<)|(?<=, ))(?P<argument>\d+)(?=(?:, [\w:]+)*>)"
    rb"|(?:; \w+ ?<=? ?|\b(?:constexpr|const) (?:int|unsigned|size_t) \w+ = |(?<=\d), \w+ = |\w \w+\[)"
    rb"(?P<other>\d+)(?=[uU]?[;,\]])"
)
_RECURSION = re.compile(rb"(\w+)<(?:[\w:]+, )*\(?\w+ ?- ?[12]\b")
_MINIATURE, _DEEPEST = 4, 32
_SIZES_GROWN = 2


class Size(NamedTuple):
    value: int
    start: int
    end: int
    is_template_argument: bool
    is_depth: bool  # of a recursion that branches, so that one more is at least twice the code

    def times(self, factor: float) -> Edit:
        """The edit that multiplies the code by about this much."""
        value = self.value + round(math.log2(factor)) if self.is_depth else int(self.value * factor)
        return edit(self.start, self.end, b"%d" % value)


def sizes(text: bytes) -> list[Size]:
    branches = max(Counter(_RECURSION.findall(text)).values(), default=0) > 1
    found = []
    for match in _SIZE.finditer(text):
        group = "argument" if match["argument"] else "other"
        value = int(match[group])
        found.append(Size(value, *match.span(group), group == "argument", branches and value < _DEEPEST))
    return [size for size in found if size.value > 1]


def smallest(text: bytes) -> bytes:
    """The same program at a size that compiles at once. Sizes that differed still do."""
    large = [size for size in sizes(text) if size.value > 2 * _MINIATURE]
    ranks = {value: _MINIATURE + at for at, value in enumerate(sorted({size.value for size in large}))}
    return edited(text, (edit(size.start, size.end, b"%d" % min(size.value, ranks[size.value])) for size in large))


def grown(program: Program, factors: Sequence[float]) -> Iterator[Program]:
    """With one of its likeliest sizes multiplied."""
    found = sizes(program.text)
    ranked = sorted(found, key=lambda size: (not size.is_template_argument, -size.value))
    for value in list(dict.fromkeys(size.value for size in ranked))[:_SIZES_GROWN]:
        for factor in factors:
            edits = (size.times(factor) for size in found if size.value == value)
            yield replace(program, text=edited(program.text, edits))


def _steps(program: Program) -> list[Step]:
    alike: dict[int, list[Size]] = defaultdict(list)
    for size in sizes(program.text):
        alike[size.value].append(size)
    return labelled(program.text, ([size.times(0.5) for size in alike[value]] for value in sorted(alike, reverse=True)))


BOUNDS = Pass("sizes", _steps, scales=True, patience=0.5)
