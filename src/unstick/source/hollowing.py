"""Edits that take code away for an experiment. The rest still compiles, on the same lines, and is not optimised out."""

import re
from collections.abc import Iterable

from tree_sitter import Node

from unstick.source.edits import Edit
from unstick.source.lexing import NAME, blank
from unstick.source.scalars import EXPRESSIONS, declared_scalar
from unstick.source.syntax import Function, Source, descendants

_LITERALS = ("number_literal", "identifier", "true", "false", "null", "string_literal", "lambda_expression")
_AGGREGATES = ("initializer_list", "argument_list")
_COMPILE_TIME = re.compile(rb"\b(?:constexpr|static|__shared__|__constant|constant)\b")
_SCALAR_LOAD = re.compile(rb"^\(\*\(([\w ]+?)(?: __global)?\*\)\d+\)")
_RUN_TIME = re.compile(rb"[(\[.]|->")


def removed(source: Source, start: int, end: int) -> Edit:
    return Edit(source.path, start, end, _lines_of(source.text[start:end]))


def emptied(function: Function) -> Edit:
    return removed(function.source, function.body.start_byte + 1, function.body.end_byte - 1)


def stubbed(function: Function) -> Edit:
    """Emptied, but with a result that the compiler cannot know, so that its callers stay."""
    source, edit = function.source, emptied(function)
    kind = source.of(function.node.child_by_field_name("type"))
    if kind == b"void" or not function.declarator or function.declarator.parent != function.node:
        return edit
    return Edit(edit.path, edit.start, edit.end, b" return *(volatile %s)4096;" % _pointer(source, kind) + edit.text)


def statements(function: Function) -> list[Node]:
    """Its simple statements and conditions, in order. A lambda's belong to the lambda."""
    kinds = ("declaration", "expression_statement", "return_statement", "condition_clause")
    return list(descendants(function.body, *kinds, stop=(*EXPRESSIONS, *kinds)))


def hollowed(source: Source, nodes: Iterable[Node]) -> list[Edit]:
    """Each value that these compute becomes a load from an address of its own, which the compiler cannot fold."""
    edits = []
    for node in nodes:
        scalar = declared_scalar(source, node)
        for value in _values(source, node):
            text = source.written(value)
            if b"\n#" in text.replace(b" ", b"") or next(descendants(value, "lambda_expression"), None):
                continue
            if value.parent == node and node.type == "expression_statement":
                edits.append(removed(source, value.start_byte, value.end_byte))
                continue
            # In OpenCL C the comma takes the address space off the type.
            typed = b"((void)0, %s)" % text if source.macros.dialect.is_opencl else text
            kind = scalar.type if scalar else b"__typeof__(%s)" % typed
            load = b"(*(%s)%d)" % (_pointer(source, kind), 4096 + 64 * value.start_byte) + _lines_of(text) * bool(
                scalar
            )
            edits.append(Edit(source.path, value.start_byte, value.end_byte, load))
    return edits


def shortened(function: Function, nodes: list[Node], fraction: float) -> tuple[Edit, ...]:
    """Keeps the first part of a long function alive, and lets the compiler drop the rest at once.

    Its values are stored where the part ends, as the rest would have needed them there.
    """
    source, kept = function.source, int(len(nodes) * fraction)
    tests = {node: test for node in nodes[kept:] if (test := _test_of_an_if(source, node))}
    edits = hollowed(source, (node for node in nodes[kept:] if node not in tests))
    edits += [source.replace(it, b"0" + _lines_of(source.written(it))) for it in tests.values()]
    constants = [Edit(e.path, e.start, e.end, _SCALAR_LOAD.sub(rb"((\1)1)", e.text)) for e in edits]
    scalars = [
        scalar for node in nodes[:kept] if node.parent == function.body and (scalar := declared_scalar(source, node))
    ]
    if not scalars:
        return tuple(constants)
    end = scalars[-1].statement.end_byte
    needed = set(NAME.findall(source.code[end : function.body.end_byte]))
    stores = (
        b" *(volatile %s)4096 = %s;" % (_pointer(source, it.type), it.name) for it in scalars if it.name in needed
    )
    return (Edit(source.path, end, end, b"".join(stores)), *constants)


def _follows(source: Source, node: Node, word: bytes) -> bool:
    return source.code.endswith(word, 0, source.gap_before(node))


def _test_of_an_if(source: Source, node: Node) -> Node | None:
    value = node.child_by_field_name("value") if node.type == "condition_clause" else None
    return value if value and value.type != "declaration" and _follows(source, node, b"if") else None


def _pointer(source: Source, kind: bytes) -> bytes:
    return kind + b" __global" * source.macros.dialect.is_opencl + b"*"


def _values(source: Source, node: Node) -> list[Node]:
    text = source.of(node)
    if node.type == "declaration":
        is_index = re.match(rb"const\s+(?:int|unsigned|size_t|long|bool|auto)\b", text) and not _RUN_TIME.search(text)
        if is_index or _COMPILE_TIME.search(source.text[source.lead_in(node) : node.end_byte]):
            return []
        values = [child.child_by_field_name("value") for child in node.children_by_field_name("declarator")]
    elif node.type == "condition_clause":
        is_constexpr = _follows(source, node, b"constexpr")
        values = [] if is_constexpr or b"(" not in text[1:] else [node.child_by_field_name("value")]
    elif node.named_children and node.named_children[0].type == "assignment_expression":
        values = [node.named_children[0].child_by_field_name("right")]
    else:
        values = [*node.named_children[:1]]
    return [value for value in values if value and value.type not in (*_LITERALS, *_AGGREGATES, "declaration")]


def _lines_of(text: bytes) -> bytes:
    """Its line ends, and its directives, which may close an `#if` or define what later code uses."""
    return b"\n".join(
        line if line.lstrip().startswith(b"#") and not line.rstrip().endswith(b"\\") else blank(line).strip(b" ")
        for line in text.split(b"\n")
    )
