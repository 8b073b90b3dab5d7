"""Finds large arrays and structs that are initialised in device code."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from tree_sitter import Node

from unstick.source.constants import Constants
from unstick.source.edits import Edit
from unstick.source.scalars import EXPRESSIONS
from unstick.source.syntax import Function, Project, Source, declared, descendants
from unstick.source.type_names import LibraryArray, Record, Spelled, TypeNames

_ZEROS = re.compile(rb'(?:[\s{},".]|0[0.uUlLfF]*+|false|nullptr|NULL)*+')
_GUESSED_LENGTH = 2048  # makes it a suspect, and a trial decides
_DEEPEST = 8
_NOT_ON_THE_STACK = re.compile(rb"\b(?:static|__shared__|extern)\b")
_INDEXED = re.compile(rb"\b(\w+)(?:\.\w+)*\s*\[")
_LITERAL = "compound_literal_expression"
_MAY_BE_TEMPORARY = re.compile(rb"[\w>]\s*\{")


class Layout(NamedTuple):
    """What a declarator holds."""

    elements: int = 1  # scalars
    record: Record | None = None  # its type, or its elements'
    is_array: bool = False
    bound: Spelled | None = None  # the length of its largest array
    longest: int = 0  # and that length's value
    is_guess: bool = False  # a function template's parameter has no one value
    is_preset: bool = False  # `{}` may leave something in it that is not zero


class Initialised(NamedTuple):
    """A local variable or a temporary whose initialiser stands for many elements."""

    function: Function
    statement: Node  # of a temporary, the expression or the `return`
    declarator: Node  # of a temporary, its type
    layout: Layout
    value: Node | None  # of `auto x = T{1}`, the list
    listed: int  # about how many values are written, where they are not all zero

    @property
    def name(self) -> bytes:
        return self.function.source.written(declared(self.declarator))

    @property
    def is_temporary(self) -> bool:
        return self.statement.type != "declaration"

    @property
    def is_constexpr(self) -> bool:
        return _is_constexpr(self.function, self.statement)

    @property
    def made_static(self) -> tuple[Edit, ...]:
        return (self.function.source.edit(self.statement.start_byte, self.statement.start_byte, b"static "),)

    @property
    def elements(self) -> int:
        return max(self.layout.elements, self.listed)

    @property
    def is_padded(self) -> bool:
        """As in `= {-1}`, where the zeros that follow are written out too."""
        return 0 < 4 * self.listed < self.elements


class Aggregates:
    def __init__(self, project: Project, defines: dict[bytes, bytes]) -> None:
        self._project, self._constants, self._types = project, Constants(project, defines), TypeNames(project)
        self._of_records: dict[tuple[bytes, ...], Layout] = {}

    def initialised(self) -> list[Initialised]:
        functions = self._project.device_functions
        variables = [found for function in functions for found in self._variables(function)]
        own = {found.value for found in variables}
        temporaries = (found for function in functions for found in self._temporaries(function))
        return [*variables, *(found for found in temporaries if found.value not in own)]

    def _temporaries(self, function: Function) -> Iterator[Initialised]:
        """`T{1}` and `return {1}`."""
        source = function.source
        if not _MAY_BE_TEMPORARY.search(source.code, function.body.start_byte, function.body.end_byte):
            return  # generated code takes long to walk
        for node in descendants(function.body, _LITERAL, "return_statement", stop=("lambda_expression",)):
            value = next(reversed(node.named_children), None)
            typed = node if node.type == _LITERAL else function.node
            if (kind := typed.child_by_field_name("type")) and (listed := _listed(source, value)):
                layout = self.layout(source, typed, kind, {})
                if not layout.is_guess:  # small vectors of a template's length are made everywhere
                    yield Initialised(function, node, kind, layout, value, listed)

    def _variables(self, function: Function) -> Iterator[Initialised]:
        source = function.source
        indexed = cache(lambda: set(_INDEXED.findall(source.of(function.body))))
        for statement in descendants(function.body, "declaration", stop=EXPRESSIONS):
            if _NOT_ON_THE_STACK.search(source.text[source.lead_in(statement) : statement.start_byte + 20]):
                continue
            is_compound, is_constexpr = self._types.of(source, statement, {}), _is_constexpr(function, statement)
            is_deduced = source.of(statement.child_by_field_name("type")) == b"auto"
            for declarator in statement.children_by_field_name("declarator"):
                value = _value_of(source, statement, declarator)
                listed = _listed(source, value)
                is_table = is_constexpr and not listed and source.of(declared(declarator)) in indexed()
                if not (listed or is_compound or is_table):  # a length can take a search of the whole source
                    continue
                layout = self.layout(source, statement, declarator, {})
                if is_table and is_deduced and not is_compound:
                    layout = Layout(_GUESSED_LENGTH, is_array=True, is_guess=True)
                elif listed and layout.is_guess and not layout.record:  # most lists for an unknown length fill it
                    layout = Layout(is_array=True)
                if layout.record or listed or is_table:
                    yield Initialised(function, statement, declarator, layout, value, listed)

    def layout(
        self, source: Source, declaration: Node, declarator: Node, bindings: dict[bytes, Spelled], depth: int = 0
    ) -> Layout:
        lengths: list[Spelled | None] = []
        inner: Node | None = declarator
        while inner and inner.type in ("init_declarator", "array_declarator"):
            if inner.type == "array_declarator":
                size = inner.child_by_field_name("size")
                lengths.append(Spelled(source, size, bindings) if size else None)
            inner = inner.child_by_field_name("declarator")
        if inner and inner.type in ("pointer_declarator", "reference_declarator"):
            return Layout(is_array=b"[" in source.of(inner))
        kind = self._types.of(source, declaration, bindings)
        while isinstance(kind, LibraryArray) and len(lengths) < _DEEPEST:
            lengths.append(kind.length)
            kind = self._types.meaning(kind.element)
        layout = self._of_record(kind, depth) if isinstance(kind, Record) and depth < _DEEPEST else Layout()
        for length in filter(None, lengths):
            value = self._constants.evaluate(length.text)
            count = value or _GUESSED_LENGTH
            layout = layout._replace(elements=layout.elements * count, is_guess=layout.is_guess or not value)
            if count >= layout.longest:
                layout = layout._replace(bound=length, longest=count)
        return layout._replace(is_array=bool(lengths))

    def _of_record(self, record: Record, depth: int) -> Layout:
        instance = (record.name, *(argument.text for argument in record.bindings.values()))
        if instance not in self._of_records:
            members = [
                self.layout(record.source, field, member, record.bindings, depth + 1)
                for field in record.fields
                for member in field.children_by_field_name("declarator")
            ]
            heaviest = max(members, key=lambda member: member.elements, default=Layout())
            self._of_records[instance] = heaviest._replace(
                elements=sum(it.elements for it in members),
                record=record,
                is_preset=_sets_values(record) or any(it.is_preset for it in members),
            )
        return self._of_records[instance]


def _is_constexpr(function: Function, declaration: Node) -> bool:
    """And may be static, which nothing in a constexpr function may."""
    words = map(function.source.of, declaration.children)
    return b"constexpr" in words and not re.search(rb"\bconst(?:expr|eval)\b", function.qualifiers)


def _sets_values(record: Record) -> bool:
    defaults = (it for field in record.fields for it in field.children_by_field_name("default_value"))
    return record.has_base or record.has_constructor or not all(map(_ZEROS.fullmatch, map(record.source.of, defaults)))


def _value_of(source: Source, declaration: Node, declarator: Node) -> Node | None:
    """`auto x = T{1}` and `T x = T{1}` make no temporary."""
    value = declarator.child_by_field_name("value")
    if not value or value.type != _LITERAL:
        return value
    kind, made = (source.of(it.child_by_field_name("type")) for it in (declaration, value))
    return value.child_by_field_name("value") if kind in (b"auto", made) else value


def _listed(source: Source, value: Node | None) -> int:
    if not value or value.type not in ("initializer_list", "string_literal") or _ZEROS.fullmatch(source.of(value)):
        return 0
    return len(source.of(value)) if value.type == "string_literal" else source.of(value).count(b",") + 1
