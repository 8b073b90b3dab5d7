"""Rewrites the list that initialises a struct or a `std::array` as assignments to one that began as `{}`."""

import re
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from tree_sitter import Node

from unstick.source.aggregates import Aggregates, Initialised, Layout
from unstick.source.lexing import NAME
from unstick.source.syntax import Source, declared, descendants
from unstick.source.type_names import Record

_CONDITIONAL = re.compile(rb"#\s*(?:if|include)")


class _UnclearError(Exception):
    """Which value goes to which member cannot be told, or assigning it could differ from initialising with it."""


class _Part(NamedTuple):
    """The variable, or a member of it."""

    name: bytes
    layout: Layout
    is_library_array: bool
    has_default: bool = False


def assignments(found: Initialised, aggregates: Aggregates) -> list[bytes]:
    """Empty where they might not give the same value."""
    source = found.function.source
    if not found.value:
        return []
    try:
        _check_no_hidden_items(source, found.value)
        variable = _Part(found.name, found.layout, is_library_array=found.layout.is_array)
        return list(_Stores(source, aggregates).into(variable, found.value))
    except _UnclearError:
        return []


class _Stores(NamedTuple):
    source: Source
    aggregates: Aggregates

    def into(self, part: _Part, value: Node) -> Iterator[bytes]:
        """A mismatch of types, as where braces are left out around an inner struct, is left to the compiler."""
        is_list, items = value.type == "initializer_list", value.named_children
        if is_list and part.layout.is_array:
            if part.is_library_array and items and items[0].type == "initializer_list":
                items = items[0].named_children
            yield from self._into_elements(part, items)
        elif is_list and part.layout.record:
            yield from self._into_members(part, part.layout.record, deque(items))
        else:
            yield b"%s = %s;" % (part.name, self.source.written(value))

    def _into_elements(self, array: _Part, items: list[Node]) -> Iterator[bytes]:
        if array.has_default:
            raise _UnclearError
        if array.layout.record:
            _check_plain(array.layout.record)
        for index, item in enumerate(items):
            yield b"%s[%d] = %s;" % (array.name, index, self.source.written(item))

    def _into_members(self, struct: _Part, record: Record, items: deque[Node]) -> Iterator[bytes]:
        if struct.has_default:
            raise _UnclearError
        _check_plain(record)
        members = deque(self._members(struct, record))
        while items:
            value = items.popleft()
            if value.type == "initializer_pair":
                *designators, value = value.named_children
                name = struct.name + b"".join(map(self.source.written, designators))
                while members and members[0].name != name:
                    members.popleft()
            if not members:
                raise _UnclearError
            member = members.popleft()
            if member.layout.is_array and value.type != "initializer_list":  # its braces are left out
                if members and (member.layout.is_guess or len(items) >= member.layout.longest):
                    raise _UnclearError
                yield from self._into_elements(member, [value, *items])
                return
            yield from self.into(member, value)

    def _members(self, struct: _Part, record: Record) -> Iterator[_Part]:
        source = record.source
        for field in record.fields:
            has_default = any(it.named_children for it in field.children_by_field_name("default_value"))
            for declarator in field.children_by_field_name("declarator"):
                layout = self.aggregates.layout(source, field, declarator, record.bindings)
                name = b"%s.%s" % (struct.name, source.written(declared(declarator)))
                yield _Part(name, layout, declarator.type == "field_identifier", has_default)


def _check_plain(record: Record) -> None:
    """Its members are the fields that are seen, no code runs to set them, and none is made from another."""
    source = record.source
    has_assignment = re.search(rb"\boperator\s*=[^=]", source.of(record.body))
    if record.has_base or record.has_constructor or has_assignment or _CONDITIONAL.search(source.written(record.body)):
        raise _UnclearError
    for member in record.body.named_children:
        if member.type in ("function_definition", "template_declaration"):
            continue
        _check_no_hidden_items(source, member)
        kind = member.child_by_field_name("type") or member
        is_anonymous = kind.type in ("union_specifier", "struct_specifier") and not kind.child_by_field_name("name")
        if is_anonymous or member.type == "declaration" or any(descendants(member, "parenthesized_declarator")):
            raise _UnclearError
    own = {b"this", *map(source.of, descendants(record.body, "field_identifier"))}
    defaults = (source.of(it) for field in record.fields for it in field.children_by_field_name("default_value"))
    if own.intersection(NAME.findall(source.macros.reach(b" ".join(defaults)))):
        raise _UnclearError


def _check_no_hidden_items(source: Source, node: Node) -> None:
    """A macro or an `#if` can stand for any number of values or members."""
    code = source.of(node)
    expansions = source.macros.reach(code)[len(code) :]
    if node.has_error or re.search(rb"[,;]", expansions) or _CONDITIONAL.search(source.written(node)):
        raise _UnclearError
