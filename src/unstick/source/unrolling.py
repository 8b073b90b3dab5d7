"""Reads and rewrites the unroll pragma of a loop, however it is spelled."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from unstick.outline import Place
from unstick.source.edits import Edit
from unstick.source.lexing import NAME, tokens
from unstick.source.syntax import Project, Source

FULLY = 0

_DEEPEST_MACRO = 3
_LOOP_WORDS = (b"for", b"while", b"do")
_HINT = re.compile(
    rb"(?:(?P<pragma>#[ \t]*pragma[ \t]+(?:clang[ \t]+loop[ \t]+|no)?unroll(?:_count)?\b)(?P<rest>[^\r\n/]*)(?://[^\n]*|/\*.*?\*/)?"
    rb"|(?P<other>_Pragma\s*\([^()]*(?:\([^()]*\)[^()]*)?\)|__attribute__\s*\(\(opencl_unroll_hint.*\)\)|\b\w+(?:\([^()]*\))?))"
    rb"(?:\s|\\\r?\n|//[^\n]*\n|/\*.*?\*/|#[ \t]*endif[^\n]*\n)*\Z"
)


class LoopSite(NamedTuple):
    source: Source
    start: int  # of `for`, `while` or `do`
    in_macro: bool
    factor: int | None  # what its pragma asks for: FULLY or a number; None where it has none
    hint: tuple[int, int] | None  # the bytes of that pragma


def find_loop(project: Project, place: Place, index: int) -> LoopSite | None:
    """The line's `index`-th loop, which may be written in a macro. None for one that the compiler made."""
    source = project.source(place.file)
    sites = list(_loops_in(project, source, source.line_span(place.line), ()))
    return sites[min(index, len(sites) - 1)] if sites else None


def _loops_in(project: Project, source: Source, span: tuple[int, int], macros: tuple[bytes, ...]) -> Iterator[LoopSite]:
    """Through macros that use other macros. In a macro, `do ... while (0)` is no loop."""
    for token in tokens(source.text, *span):
        if token.text in (_LOOP_WORDS[:1] if macros else _LOOP_WORDS):
            yield _site(source, token.start, in_macro=bool(macros))
        elif token.text not in macros and len(macros) < _DEEPEST_MACRO:
            for macro in project.macros.definitions.get(token.text, ())[:1]:
                yield from _loops_in(
                    project, project.source(macro.path), (macro.start, macro.end), (*macros, token.text)
                )


def _site(source: Source, start: int, in_macro: bool) -> LoopSite:
    hint = _HINT.search(source.text, max(0, start - 300), start)
    words = source.macros.reach(hint["pragma"] + hint["rest"] if hint["pragma"] else hint["other"]) if hint else b""
    if not hint or b"unroll" not in words.lower():
        return LoopSite(source, start, in_macro, None, None)
    span = (hint.start(), hint.start("rest") + len(hint["rest"].rstrip())) if hint["pragma"] else hint.span("other")
    number = re.search(rb"(?i)unroll\w*[ (]+(\d+)[ )\"]*(?: |$)", words)
    if hint["pragma"] and NAME.search(hint["rest"]):  # a macro's value, where it has one
        number = re.fullmatch(rb"\s*\(?\s*\w+\s*\)?\s+(\d+)", source.macros.reach(hint["rest"]))
    factor = int(number[1]) if number else 1 if re.search(rb"(?i)no_?unroll|unroll ?\(disable", words) else FULLY
    return LoopSite(source, start, in_macro, factor, span)


def limit_unrolling(site: LoopSite, factor: int) -> Edit:
    source = site.source
    operator = b'_Pragma("unroll %d")' % factor
    pragma = b"#pragma unroll %d" % factor
    if site.hint:
        start, end = site.hint
        alone = source.starts_line(start) and b"\n" in source.text[end : site.start] and not site.in_macro
        return source.edit(start, end, pragma if alone and source.text[start] != ord("_") else operator)
    if site.in_macro or not source.starts_line(site.start):
        return source.edit(site.start, site.start, operator + b" ")
    indented = re.search(rb"(?m)^[ \t]+#\s*pragma", source.text)
    return source.insert_lines(site.start, source.indent_at(site.start) * bool(indented) + pragma)
