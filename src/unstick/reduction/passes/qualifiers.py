"""Drops qualifiers, attributes and pragmas, each spelling everywhere at once."""

import re
from collections import defaultdict

from unstick.reduction.passes.step import Pass, Step, labelled
from unstick.reduction.records import Program
from unstick.reduction.tokens import edit
from unstick.source.edits import Edit

_QUALIFIER = re.compile(
    rb"\b(?:const|volatile|inline|noexcept|explicit|__restrict__|__restrict|restrict|__forceinline__|__noinline__"
    rb"|__host__|__grid_constant__)\b ?|\b(?:__launch_bounds__|__align__|alignas|__attribute__) ?\((?:[^()]|\((?:[^()]"
    rb'|\([^()]*\))*\))*\) ?|^static |\b(?:public|private|protected) ?:(?!:)|extern "C" (?!\{)|^#pragma[^\n]*',
    re.MULTILINE,
)


def _steps(program: Program) -> list[Step]:
    spellings: dict[bytes, list[Edit]] = defaultdict(list)
    for match in _QUALIFIER.finditer(program.text):
        spellings[match[0].strip()].append(edit(*match.span()))
    return labelled(program.text, spellings.values(), largest_first=True)


QUALIFIERS = Pass("qualifiers", _steps, scales=True)
