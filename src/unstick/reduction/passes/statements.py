"""Drops runs of statements. Later code that used a dropped variable is given one that it was computed from."""

import bisect
import re

from unstick.reduction.passes.step import Pass, Step, labelled, parsed
from unstick.reduction.records import Program
from unstick.reduction.tokens import WORD, edit
from unstick.source.edits import Edit
from unstick.source.scalars import declared_scalar
from unstick.source.syntax import descendants

_NAME = re.compile(rb"(?<![\w.])(?<!->)(?<!::)[A-Za-z_]\w*")


def _steps(program: Program) -> list[Step]:
    source = parsed(program.text)
    blocks = descendants(source.root, "compound_statement", "case_statement")
    nodes = [
        node for block in blocks for node in block.named_children if node.type.endswith(("statement", "declaration"))
    ]
    only_returns = {node.id for node in nodes if node.type == "return_statement" and not node.next_named_sibling}
    kept = sorted((node for node in nodes if node.id not in only_returns), key=lambda node: node.start_byte)
    return labelled(program.text, ([edit(source.gap_before(node), node.end_byte, b" ")] for node in kept))


def _rebound(text: bytes, dropped: list[Edit]) -> list[Edit]:
    source = parsed(text)
    starts = [change.start for change in dropped]

    def is_dropped(offset: int) -> bool:
        at = bisect.bisect_right(starts, offset)
        return bool(at) and offset < dropped[at - 1].end

    edits = []
    for function in (function for function in source.functions if not function.is_lambda):
        header = source.code[function.node.start_byte : function.body.start_byte]
        kinds = {name: kind for kind, name in re.findall(rb"(\w+) (\w+)[,)]", header)}
        heirs: dict[bytes, bytes] = {}
        for statement in descendants(function.body, "declaration", stop=("declaration", "expression_statement")):
            if scalar := declared_scalar(source, statement):
                if is_dropped(statement.start_byte):
                    operands = (
                        name for name in WORD.findall(source.of(scalar.value)) if kinds.get(name) == scalar.type
                    )
                    heirs[scalar.name] = next((heirs.get(name, name) for name in operands), b"1")
                kinds[scalar.name] = scalar.type
        for use in _NAME.finditer(source.code, function.body.start_byte, function.body.end_byte) if heirs else ():
            if use[0] in heirs and not is_dropped(use.start()):
                edits.append(edit(*use.span(), heirs[use[0]]))
    return edits


STATEMENTS = Pass("statements", _steps, together=True, patience=2, mend=_rebound)
