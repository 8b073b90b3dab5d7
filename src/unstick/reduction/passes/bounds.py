"""Makes loop bounds, array sizes and template arguments smaller, so that the reproducer ends in reasonable time."""

import re
from collections import defaultdict
from typing import NamedTuple

from unstick.reduction.passes.step import Pass, Step, labelled
from unstick.reduction.records import Program
from unstick.reduction.tokens import edit, edited

_SIZE = re.compile(
    rb"(?:(?<=\w<)|(?<=, ))(?P<argument>\d+)(?=(?:, [\w:]+)*>)"
    rb"|(?:; \w+ ?<=? ?|\b(?:constexpr|const) (?:int|unsigned|size_t) \w+ = |(?<=\d), \w+ = |\w \w+\[)(?P<other>\d+)(?=[uU]?[;,\]])"
)
_MINIATURE = 4


class Size(NamedTuple):
    value: int
    start: int
    end: int
    is_template_argument: bool


def sizes(text: bytes) -> list[Size]:
    matches = [(match, "argument" if match["argument"] else "other") for match in _SIZE.finditer(text)]
    found = [Size(int(match[group]), *match.span(group), group == "argument") for match, group in matches]
    return [size for size in found if size.value > 1]


def smallest(text: bytes) -> bytes:
    """The same program at a size that compiles at once. Sizes that differed still do."""
    large = [size for size in sizes(text) if size.value > 2 * _MINIATURE]
    ranks = {value: _MINIATURE + at for at, value in enumerate(sorted({size.value for size in large}))}
    return edited(text, (edit(size.start, size.end, b"%d" % min(size.value, ranks[size.value])) for size in large))


def _steps(program: Program) -> list[Step]:
    alike: dict[int, list[Size]] = defaultdict(list)
    for size in sizes(program.text):
        alike[size.value].append(size)
    groups = (
        [edit(size.start, size.end, b"%d" % smaller) for size in alike[value]]
        for value in sorted(alike, reverse=True)
        # A small template argument is often a depth, and one level less is half the code.
        for smaller in (value // 2, *[value - 1] * (alike[value][0].is_template_argument and 2 < value < 25))
    )
    return labelled(program.text, groups)


BOUNDS = Pass("sizes", _steps, scales=True, patience=0.5)
