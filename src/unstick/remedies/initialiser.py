"""Turns a large initialiser, which the front end writes out store by store, into a loop or a table.

- A struct gets a constructor. Members without a default are zeroed in it, as `{}` did. It stops being an aggregate,
  so no code in the project may initialise it from a list.
- A local array moves into such a struct, and its name becomes a reference to it.
- A constexpr table, or a const list of literals, becomes static.
- An array or a struct with a few values in front is zeroed, and those are copied or assigned to it.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tree_sitter import Node

from unstick.blame.initialisers import large_initialisers
from unstick.blame.records import Cause
from unstick.blame.suspect import Suspect
from unstick.remedies.candidate import Candidate
from unstick.remedies.patch import tree_root
from unstick.source.aggregates import Aggregates, Initialised
from unstick.source.edits import Edit
from unstick.source.lexing import NAME
from unstick.source.member_stores import assignments
from unstick.source.syntax import Project, Source, declared
from unstick.source.type_names import Record
from unstick.trials.capture import Capture
from unstick.trials.records import Change

_SOURCES = (".cu", ".cuh", ".h", ".hh", ".hpp", ".hxx", ".c", ".cc", ".cpp", ".cxx", ".inl", ".hip")
_MOST_FILES = 20_000
_MUTABLE_MEMBER = re.compile(rb"\bmutable\s+\w")


class Braces(NamedTuple):
    removal: tuple[Edit, ...] = ()
    were_zeroing: bool = False  # and so the constructor must


def propose(suspect: Suspect, project: Project, capture: Capture) -> Iterator[Candidate]:
    if suspect.finding.cause != Cause.LARGE_INITIALISER or project.dialect.is_opencl:
        return
    aggregates, large = large_initialisers(project, capture.command.argv)
    for found in large:
        source = found.function.source
        place = source.path, source.line_of(found.statement.start_byte)
        if place != (suspect.finding.file, suspect.finding.line) or suspect.variable not in (None, found.name):
            continue
        if found.is_temporary:  # a lambda that fills it is folded back into the list, and a variable doubles the stack
            continue
        yield from _static_table(found, project)
        yield from _zeroed_and_filled(found, aggregates)
        if found.layout.is_array:
            yield from _array_in_holder(found, aggregates)
        elif found.layout.record:
            yield from _constructor(found.layout.record, aggregates, capture)


def _constructor(record: Record, aggregates: Aggregates, capture: Capture) -> Iterator[Candidate]:
    source = record.source
    if record.has_constructor or not record.fields:
        return
    braces = {field: _costly_braces(source, field, aggregates) for field in record.fields}
    zeroed = [
        source.written(declared(member)) + b"()"
        for field in record.fields
        if not field.child_by_field_name("default_value") or braces[field].were_zeroing
        for member in field.children_by_field_name("declarator")
    ]
    in_header = source.path not in {unit.source for unit in capture.survey.units}
    constructor = b"%s()%s {}" % (record.name, b" : " * bool(zeroed) + b", ".join(zeroed))
    indent = source.indent_at(record.fields[-1].start_byte)
    lines = indent + b"__host__ __device__ " + constructor
    if in_header and b"__device__" not in source.text:
        lines = b"#ifdef %s\n%s__host__ __device__\n#endif\n%s%s" % (
            source.macros.dialect.compiler_macro,
            indent,
            indent,
            constructor,
        )
    if re.search(rb"\b(?:private|protected)\s*:", source.of(record.body)):
        lines = b"public:\n" + lines
    risk = None
    if record.has_base:
        risk = "its base class would no longer be zeroed"
    elif user := _needs_an_aggregate(record, capture, in_header):
        risk = f"{record.name.decode()} stops being an aggregate, which {user} may rely on"
    edits = (
        *(edit for it in braces.values() for edit in it.removal),
        source.insert_lines(record.body.end_byte - 1, lines),
    )
    yield Candidate(f"a constructor for {record.name.decode()}", "initialiser", Change(edits), risk=risk)


def _needs_an_aggregate(record: Record, capture: Capture, in_header: bool) -> str | None:
    """A file that may give the type a list of values, or need it to be constant or trivial."""
    name = re.escape(record.name)
    doubtful = re.compile(
        rb"(?<!struct )(?<!class )\b%s\b(?:<[^;{}]*>)?[\s\w\[\]]*=?\s*\{\s*[^\s}]" % name
        + rb"|(?:constexpr|__constant__|__shared__|__managed__|static|is_\w+<)[\w\s]*\b%s\b[\w\s\[\]]*[;=>{]" % name
    )
    files = {record.source.path: record.source.text}
    if in_header:
        walked = (Path(folder, file) for folder, _, names in os.walk(tree_root(capture, files)) for file in names)
        for count, path in enumerate(walked):
            if count > _MOST_FILES:
                return "a file that was not searched"
            if path.suffix in _SOURCES and path.is_file() and record.name in (text := path.read_bytes()):
                files[str(path)] = text
    return next((os.path.basename(path) for path, text in files.items() if doubtful.search(text)), None)


def _static_table(found: Initialised, project: Project) -> Iterator[Candidate]:
    source = found.function.source
    is_literal = found.listed and not re.search(rb"(?<![\w.])[A-Za-z_]", source.of(found.value))
    if not (found.is_constexpr or (_is_const(found) and is_literal)):
        return
    may_have_members = found.layout.record or found.layout.is_guess
    if not (may_have_members and any(_MUTABLE_MEMBER.search(it.code) for it in project.own_sources)):
        yield Candidate("the table made static", "initialiser", Change(found.made_static))


def _is_const(found: Initialised) -> bool:
    """The array itself, and not what its elements point to."""
    source = found.function.source
    is_qualified = any(source.of(word) in (b"const", b"constexpr") for word in found.statement.children)
    return is_qualified and b"*" not in source.of(found.declarator).partition(b"[")[0]


def _zeroed_and_filled(found: Initialised, aggregates: Aggregates) -> Iterator[Candidate]:
    source, statement, value = found.function.source, found.statement, found.value
    in_block = statement.parent and statement.parent.type in ("compound_statement", "case_statement")
    if not (value and found.is_padded and in_block) or _is_const(found):
        return
    declarators = statement.children_by_field_name("declarator")
    kind = source.text[source.lead_in(statement) : declarators[0].start_byte]
    is_plain_array = b"[" in source.code[found.declarator.start_byte : value.start_byte]
    if stores := _copy(found, kind, value) if is_plain_array else assignments(found, aggregates):
        # The variables that follow are declared anew, so that they see this one filled.
        later = declarators[declarators.index(found.declarator) + 1 :]
        lines = [b"{};", *stores, *[kind] * bool(later)]
        zeroed = (b"\n" + source.indent_at(statement.start_byte)).join(lines)
        edits = (source.edit(value.start_byte, later[0].start_byte if later else statement.end_byte, zeroed),)
        yield Candidate(f"{found.name.decode()} zeroed, and its first values copied in", "initialiser", Change(edits))


def _copy(found: Initialised, kind: bytes, value: Node) -> list[bytes]:
    source, record, name = found.function.source, found.layout.record, found.name
    has_methods = record and b"(" in record.source.of(record.body)  # its bytes may not be free to move
    head, start = source.text[found.declarator.start_byte : value.start_byte], name + b"_start"
    outermost = re.search(rb"(?<!\w)%s\s*\[[^][]+\]" % re.escape(name), head)
    if has_methods or not outermost or start in source.written(found.statement):
        return []
    values = b"%s%s%s[]%s" % (kind, head[: outermost.start()], start, head[outermost.end() :])
    return [b"{ %s%s; memcpy(%s, %s, sizeof %s); }" % (values, source.written(value), name, start, start)]


def _array_in_holder(found: Initialised, aggregates: Aggregates) -> Iterator[Candidate]:
    source, statement = found.function.source, found.statement
    name, masked = found.name, source.of(declared(found.declarator))
    copied = rb"decltype\s*\(\s*%s\b|\[\s*=|[\[,]\s*%s\s*[,\]]" % (masked, masked)
    value = b"".join(source.of(found.declarator.child_by_field_name("value")).split())
    if len(statement.children_by_field_name("declarator")) > 1 or value not in (b"", b"{}"):
        return
    if re.search(copied, source.of(found.function.body)):
        return
    indent, holder = source.indent_at(statement.start_byte), name + b"_holder"
    kind = holder.title().replace(b"_", b"")
    space = b"__host__ " * found.function.on_host + b"__device__"
    braces = _costly_braces(source, statement, aggregates)
    constructor = b"%s %s()%s {}" % (space, kind, b" : %s()" % name * braces.were_zeroing)
    closing = b" %s } %s;\n%sauto& %s = %s.%s;" % (constructor, holder, indent, name, holder, name)
    edits = (
        source.edit(statement.start_byte, statement.start_byte, b"struct %s { " % kind),
        *braces.removal,
        source.edit(statement.end_byte, statement.end_byte, closing),
    )
    yield Candidate(f"{name.decode()} initialised by a constructor", "initialiser", Change(edits))


def _costly_braces(source: Source, declaration: Node, aggregates: Aggregates) -> Braces:
    """Even in a constructor, `= {}` on `std::array` is written out.

    On a plain array it is a copy from a table, at twice the cost of running each element's defaults.
    """
    declarators = declaration.children_by_field_name("declarator")
    if len(declarators) != 1:
        return Braces()
    value = declaration.child_by_field_name("default_value") or declarators[0].child_by_field_name("value")
    if not value or b"".join(source.of(value).split()) != b"{}":
        return Braces()
    layout = aggregates.layout(source, declaration, declarators[0], {})
    # An alias or a template's parameter may stand for another type elsewhere, so only the record's own name counts.
    spelled = NAME.findall(source.of(declaration.child_by_field_name("type")))
    were_zeroing = not (layout.record and layout.record.name in spelled and _is_all_defaults(layout.record))
    before = source.code[declaration.start_byte : value.start_byte].rstrip(b"= \t\r\n")
    if not layout.is_array or (were_zeroing and before.endswith(b"]")):
        return Braces()
    return Braces((source.edit(declaration.start_byte + len(before), value.end_byte, b""),), were_zeroing)


def _is_all_defaults(record: Record) -> bool:
    fields = [(field, field.children_by_field_name("declarator")) for field in record.fields]
    complete = all(len(field.children_by_field_name("default_value")) == len(names) > 0 for field, names in fields)
    return complete and not record.has_base and not record.has_constructor
