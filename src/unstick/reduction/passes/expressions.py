"""Replaces an expression with a part of itself."""

from collections.abc import Iterator

from tree_sitter import Node

from unstick.reduction.passes.step import Pass, Step, labelled, parsed, swap
from unstick.reduction.records import Program
from unstick.reduction.tokens import edit
from unstick.source.edits import Edit
from unstick.source.syntax import Source, descendants

_OPERANDS = {
    "binary_expression": ("left", "right"),
    "conditional_expression": ("consequence", "alternative"),
    "cast_expression": ("value",),
    "unary_expression": ("argument",),
}
_KINDS = (*_OPERANDS, "call_expression", "parenthesized_expression", "subscript_argument_list", "initializer_list")
_MOST_CONSIDERED = 4000  # generated code has more than any budget could try


def _steps(program: Program) -> list[Step]:
    source = parsed(program.text)
    nodes = sorted(descendants(source.root, *_KINDS), key=lambda node: node.start_byte - node.end_byte)
    groups = (group for node in nodes[:_MOST_CONSIDERED] for group in _simpler(source, node))
    return labelled(program.text, groups, largest_first=True)


def _simpler(source: Source, node: Node) -> Iterator[list[Edit]]:
    if node.type == "subscript_argument_list":
        yield [swap(node, b"[0]")]
    elif node.type == "initializer_list":
        yield [swap(node, b"{}")]
    else:
        for part in _parts(source, node):
            yield [edit(node.start_byte, part.start_byte), edit(part.end_byte, node.end_byte)]


def _parts(source: Source, node: Node) -> list[Node]:
    if node.type == "parenthesized_expression":
        return node.named_children[:1]
    if node.type == "call_expression":
        arguments = node.child_by_field_name("arguments")
        return arguments.named_children[:2] if arguments else []
    parts = [part for name in _OPERANDS[node.type] if (part := node.child_by_field_name(name))]
    # A product is seldom as slow to compile as its constant factor.
    return [part for part in parts if part.type != "number_literal" or len(source.written(node)) > 40] or parts[:1]


EXPRESSIONS = Pass("expressions", _steps, patience=3)
