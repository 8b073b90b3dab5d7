"""Finds large arrays and structs that are initialised in device code."""

import ast
import operator
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tree_sitter import Node

from unstick.source.lexing import NAME
from unstick.source.scalars import EXPRESSIONS
from unstick.source.syntax import Function, Project, Source, descendants

_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: a // (b or 1),
    ast.LShift: lambda a, b: a << min(abs(b), 62),
}
_ZEROS = re.compile(rb'(?:[\s{},".]|0[0.uUlLfF]*+|false|nullptr|NULL)*+')


class Record(NamedTuple):
    """A struct or class."""

    source: Source
    node: Node
    name: bytes
    body: Node

    @property
    def fields(self) -> list[Node]:
        members = (node for node in self.body.named_children if node.type == "field_declaration")
        return [node for node in members if not _is_function(node) and not self.source.of(node).startswith(b"static")]


class Initialised(NamedTuple):
    """A local variable whose initialiser stands for many elements."""

    function: Function
    statement: Node
    declarator: Node
    record: Record | None  # its type, or its elements'
    elements: int
    bound: tuple[Source, Node] | None  # the size of its largest array
    listed: int  # about how many values are written, where they are not all zero

    @property
    def is_padded(self) -> bool:
        """As in `= {-1}`, where the zeros that follow are written out too."""
        return 0 < 4 * self.listed < self.elements


class Aggregates:
    def __init__(self, project: Project, defines: dict[bytes, bytes]) -> None:
        self._project, self._defines = project, defines
        self.records: dict[bytes, Record] = {}
        for source in project.own_sources:
            for node in descendants(source.root, "struct_specifier", "class_specifier", stop=EXPRESSIONS[1:]):
                name, body = node.child_by_field_name("name"), node.child_by_field_name("body")
                if name and body:
                    self.records[source.of(name)] = Record(source, node, source.of(name), body)

    def initialised(self) -> Iterator[Initialised]:
        for function in self._project.device_functions:
            source = function.source
            for statement in descendants(function.body, "declaration", stop=EXPRESSIONS):
                if re.search(
                    rb"\b(?:static|__shared__|extern)\b",
                    source.text[source.lead_in(statement) : statement.start_byte + 20],
                ):
                    continue
                record = self.record_of(source, statement)
                for declarator in statement.children_by_field_name("declarator"):
                    listed = _listed(source, declarator.child_by_field_name("value"))
                    elements, bound = self._elements(source, declarator, record, 0) if record or listed else (0, None)
                    if not record and not (bound and self.evaluate(source.of(bound[1]))):
                        elements, bound = 0, None  # most lists for an array of unknown length fill it
                    yield Initialised(function, statement, declarator, record, max(elements, listed), bound, listed)

    def record_of(self, source: Source, declaration: Node) -> Record | None:
        kind = source.of(declaration.child_by_field_name("type"))
        if kind == b"auto":
            kind = source.of(declaration).partition(b"=")[2].partition(b"{")[0].partition(b"(")[0]
        words = NAME.findall(kind.partition(b"<")[0])
        return self.records.get(words[-1]) if words else None

    def _elements(
        self, source: Source, declarator: Node, record: Record | None, depth: int
    ) -> tuple[int, tuple[Source, Node] | None]:
        """How many scalars it holds, and the bound that counts most."""
        count, bound, largest = 1, None, 0
        inner: Node | None = declarator
        while inner and inner.type in ("init_declarator", "array_declarator"):
            if size := inner.child_by_field_name("size"):
                # A template's parameter has no one value. A guess makes it a suspect, and a trial decides.
                length = self.evaluate(source.of(size)) or 2048
                count *= length
                bound, largest = ((source, size), length) if length > largest else (bound, largest)
            inner = inner.child_by_field_name("declarator")
        if not record or depth > 6 or (inner and inner.type in ("pointer_declarator", "reference_declarator")):
            return count, bound
        members = [
            self._elements(record.source, member, self.record_of(record.source, field), depth + 1)
            for field in record.fields
            for member in field.children_by_field_name("declarator")
        ]
        heaviest = max(members, key=lambda member: member[0], default=(0, None))
        return count * sum(member[0] for member in members), heaviest[1] if heaviest[0] > largest else bound

    def evaluate(self, text: bytes, depth: int = 0) -> int | None:
        """An integer expression of literals, macros and constants."""
        try:
            return self._value(ast.parse(re.sub(rb"(?<=\d)[uUlL]+\b|'", b"", text).strip(), mode="eval").body, depth)
        except (SyntaxError, ValueError, RecursionError):
            return None

    def _value(self, node: ast.expr, depth: int) -> int | None:
        match node:
            case ast.Constant(value=int(value)):
                return value
            case ast.BinOp(left, operation, right) if type(operation) in _OPERATORS:
                a, b = self._value(left, depth), self._value(right, depth)
                return None if a is None or b is None else _OPERATORS[type(operation)](a, b)
            case ast.Name(id=name) if depth < 8:
                return self.evaluate(self._meaning(name.encode()), depth + 1)
        return None

    def _meaning(self, name: bytes) -> bytes:
        if name in self._defines:
            return self._defines[name]
        if macros := self._project.macros.definitions.get(name):
            return macros[0].body
        constant = re.compile(rb"\b(?:const|constexpr|enum)\b[^;()]*?\b%s\s*=([^;,}]+)" % name)
        found = (constant.search(source.code) for source in self._project.own_sources if name in source.text)
        return next((match[1] for match in found if match), b"")


def _listed(source: Source, value: Node | None) -> int:
    if not value or value.type not in ("initializer_list", "string_literal") or _ZEROS.fullmatch(source.of(value)):
        return 0
    return len(source.of(value)) if value.type == "string_literal" else source.of(value).count(b",") + 1


def _is_function(member: Node) -> bool:
    return next(descendants(member, "function_declarator", stop=("initializer_list",)), None) is not None
