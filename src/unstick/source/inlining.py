"""Edits that keep a function out of line."""

import re

from unstick.source.edits import Edit
from unstick.source.hollowing import stubbed
from unstick.source.lexing import NAME
from unstick.source.syntax import Function, Project, Source, ancestors, declared

NOINLINE = b"__attribute__((noinline))"

_FORCED = re.compile(rb"\b__forceinline__\b|__attribute__\s*\(\(\s*_*always_inline_*\s*\)\)")
_MAY_FORCE = re.compile(rb"forceinline|always_inline|FORCE_?INLINE|ALWAYS_INLINE|CUTLASS_\w*DEVICE|CUTE_\w*DEVICE")
_KEPT_OUT = re.compile(rb"noinline|NO_?INLINE")


def is_out_of_line(function: Function) -> bool:
    return bool(_KEPT_OUT.search(function.qualifiers))


def keep_out_of_line(function: Function, project: Project) -> list[Edit]:
    """For every instance. The function keeps its linkage, and the host compiler still takes the file.

    On a target with no calls the body is taken out instead, which serves an experiment and is no remedy.
    """
    source = function.source
    if not project.dialect.has_calls:
        return [stubbed(function)]
    if function.is_lambda:
        parameters = function.declarator and function.declarator.child_by_field_name("parameters")
        at = (parameters or function.node.children[0]).end_byte
        return [source.edit(at, at, (b" " if parameters else b"() ") + NOINLINE)]
    name_start = (function.declarator or function.body).start_byte
    edits = [_respell(function, source, function.start, name_start)]
    if project.dialect.is_opencl:
        return _given_a_definition(function, project) + edits
    if _MAY_FORCE.search(function.qualifiers) or function.name.encode() in source.code[: function.start]:
        edits += _unforce_declarations(function, project)
    return edits


def _respell(function: Function, source: Source, start: int, end: int) -> Edit:
    header = source.text[start:end]
    dialect = source.macros.dialect
    # `__noinline__` is a CUDA word. A host compiler does not know it, and some HIP releases define it as nothing.
    is_known = dialect.language == "cuda" and b"__device__" in header and not function.on_host
    spelling = b"__noinline__" if is_known else NOINLINE
    if forced := _FORCED.search(header):
        if forced[0] == b"__forceinline__" and not re.search(rb"\binline\b", header) and _needs_inline(function):
            spelling = b"inline " + spelling
        return source.edit(start + forced.start(), start + forced.end(), spelling)
    if function.on_host and _MAY_FORCE.search(function.qualifiers):
        # The device compiler lets noinline win over a macro that forces inlining; a host compiler warns.
        return source.insert_lines(
            start, b"#ifdef %s\n%s%s\n#endif" % (dialect.device_macro, source.indent_at(start), NOINLINE)
        )
    after = header.find(b"__device__") + len(b"__device__ ") if b"__device__ " in header else 0
    after = after or (len(linkage[0]) if (linkage := re.match(rb'extern\s*"C"\s*', header)) else 0)
    return source.edit(start + after, start + after, spelling + b" ")


def _given_a_definition(function: Function, project: Project) -> list[Edit]:
    """In C, a function that is only `inline` has no definition to call, which shows only when the program is linked."""
    words = set(NAME.findall(function.qualifiers))
    if not words & {b"inline", b"__inline", b"__inline__"} or words & {b"static", b"extern"}:
        return []
    is_declared = any(
        node.type == "declaration" and function.name.encode() in NAME.findall(source.of(node))
        for source in project.own_sources
        for node in source.root.named_children
    )
    return [function.source.edit(function.start, function.start, b"extern " if is_declared else b"static ")]


def _needs_inline(function: Function) -> bool:
    """`__forceinline__` implies `inline`. Without it, a file that is included twice would define the name twice."""
    parent = function.node.parent
    if parent and parent.type == "template_declaration":
        return not any(parameters.named_children for parameters in parent.children_by_field_name("parameters"))
    return not (parent and parent.type == "field_declaration_list")


def _unforce_declarations(function: Function, project: Project) -> list[Edit]:
    """A declaration that forces inlining would contradict the definition."""
    name, edits = function.name.encode(), []
    signature = _parameter_count(function.source.of(function.declarator))
    declaration = re.compile(rb"__forceinline__(?=[^;{}()]*\b%s\s*(\([^;{}]*\))[\w\s]*;)" % re.escape(name))
    for source in (project.source(path) for path in sorted(project.editable)):
        if name in source.text:
            matches = (m for m in declaration.finditer(source.text) if _parameter_count(m[1]) == signature)
            edits += [source.edit(*match.span(), b"inline") for match in matches]
    return edits


def _parameter_count(declarator: bytes) -> int:
    return declarator.count(b",")


def template_parameters(function: Function) -> list[str]:
    """Of the classes around it and then its own, in the order of a demangled name. Empty for a specialisation."""
    names: list[str] = []
    for outer in reversed(list(ancestors(function.node))):
        if outer.type == "template_declaration":
            declared = outer.named_children[-1].child_by_field_name("name")
            if declared and declared.type == "template_type":
                return []
            listed = outer.child_by_field_name("parameters")
            for parameter in listed.named_children if listed else ():
                words = NAME.findall(function.source.of(parameter).partition(b"=")[0])
                names.append(words[-1].decode() if len(words) > 1 else "")
    return names


def keep_instance_out_of_line(function: Function, condition: str) -> list[Edit]:
    """Only where a condition on the template's parameters holds: the body becomes a lambda, called either way.

    Empty where that could change the meaning: a deduced or reference result, a constructor, or a constexpr function.
    """
    source, body = function.source, function.body
    result = function.node.child_by_field_name("type")
    listed = function.declarator and function.declarator.child_by_field_name("parameters")
    plain = function.declarator and function.declarator.parent == function.node
    if not result or not listed or not plain or re.search(rb"\b(?:auto|constexpr)\b", function.qualifiers):
        return []
    if re.search(
        rb"\b(?:__func__|__FUNCTION__|__PRETTY_FUNCTION__|__shared__)\b|\.\.\.",
        source.text[listed.start_byte : body.end_byte],
    ):
        return []
    names = [source.of(name) for parameter in listed.named_children if (name := declared(parameter))]
    # Parameters are passed on, not captured, so that they stay in registers.
    arguments = b", ".join(b"static_cast<decltype(%s)&&>(%s)" % (name, name) for name in names)
    if b"&&" not in source.of(listed):
        arguments = b", ".join(names)
    if len(names) != len(listed.named_children) or b"=" in source.of(listed):
        return []
    outer = source.indent_at(function.start)
    inner = source.indent_at(body.named_children[0].start_byte) if body.named_children else outer
    inner = inner if len(inner) > len(outer) else outer + b"    "
    parameters = b" ".join(source.written(listed).split())
    returns = source.of(result)
    opening = b"\n%sauto inline_body = [&]%s __attribute__((always_inline)) -> %s {" % (inner, parameters, returns)
    closing = (
        b"%s};\n" % inner,
        b"%sauto call_body = [=]%s %s { return inline_body(%s); };\n" % (inner, parameters, NOINLINE, arguments),
        b"%sreturn %s ? call_body(%s) : inline_body(%s);" % (inner, condition.encode(), arguments, arguments),
    )
    return [
        source.edit(body.start_byte + 1, body.start_byte + 1, opening),
        source.insert_lines(body.end_byte - 1, b"".join(closing)),
    ]
