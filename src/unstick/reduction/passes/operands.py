"""Drops the constant operands of arithmetic, and the index arithmetic of threads. Few faults need either."""

import re

from unstick.reduction.passes.step import Pass, Step, labelled, parsed
from unstick.reduction.records import Program
from unstick.reduction.tokens import edit
from unstick.source.syntax import descendants

_THREAD_INDEX = re.compile(rb"(?:blockIdx\.\w \* blockDim\.\w|blockDim\.\w \* blockIdx\.\w) ?\+ ?(?=threadIdx)")
_FLOAT = re.compile(rb"\d*\.\d*(?:e[-+]?\d+)?f?")


def _steps(program: Program) -> list[Step]:
    source = parsed(program.text)
    groups = [[edit(*match.span())] for match in _THREAD_INDEX.finditer(program.text)]
    for node in descendants(source.root, "binary_expression"):
        left, right = node.child_by_field_name("left"), node.child_by_field_name("right")
        if left and right and node.children[1].type in ("+", "-", "*"):
            if _FLOAT.fullmatch(source.of(left)):
                groups.append([edit(left.start_byte, right.start_byte)])
            elif _FLOAT.fullmatch(source.of(right)):
                groups.append([edit(left.end_byte, right.end_byte)])
    return labelled(program.text, groups)


OPERANDS = Pass("constant operands", _steps, together=True, patience=0.5)
