"""Surveys a folded file of CUDA, HIP or OpenCL."""

import re

import tree_sitter
import tree_sitter_cuda

from unstick.reduction.outline import declarations, flattened
from unstick.reduction.privacy.assembly import add_inline
from unstick.reduction.privacy.survey import Literal, Survey, Use
from unstick.reduction.privacy.vocabulary import BUILT_IN_VECTORS, DIRECTIVE_WORDS, KEYWORDS, LIBRARY_NAMESPACES
from unstick.reduction.tokens import STRING, WORD, Piece, partners, pieces
from unstick.source.lexing import Macros, blank
from unstick.source.syntax import Source

_INCLUDE = re.compile(rb"^#include[^\n]*", re.MULTILINE)
_DIRECTIVE = re.compile(rb"^#pragma[^\n]*|^#\w+", re.MULTILINE)
_DEFINE = re.compile(rb"^#define (\w+(?:\([^)]*\))?)", re.MULTILINE)
_CONSTRAINT = re.compile(rb'"(?:[=+&%]*[a-zA-Z]?|\d|memory|cc)"')
_LOOKED_UP = re.compile(rb"(?<![\w:.>])(?:%s)::(\w+)" % b"|".join(LIBRARY_NAMESPACES))
_NAMESPACE = re.compile(rb"\bnamespace ([\w: ]+)[{=]")
_ASM = (b"asm", b"__asm", b"__asm__")
_BEFORE_A_TYPE = {b"struct", b"class", b"union", b"enum", b"typename", b"using", b"namespace"}
_DECLARERS = tree_sitter.Query(
    tree_sitter.Language(tree_sitter_cuda.language()),
    """
    (_ declarator: [(identifier) (type_identifier)] @name)
    (_ declarator: (field_identifier) @member)
    (reference_declarator (identifier) @name)
    (variadic_declarator (identifier) @name)
    (structured_binding_declarator (identifier) @name)
    (type_parameter_declaration (type_identifier) @name)
    (variadic_type_parameter_declaration (type_identifier) @name)
    (optional_type_parameter_declaration name: (_) @name)
    (labeled_statement label: (_) @name)
    (enumerator name: (_) @member)
    (alias_declaration name: (_) @member)
    (_ name: (type_identifier) @member body: (_))
    """,
)


def survey_code(text: bytes) -> Survey:
    survey = Survey(headers=[Literal(match[0], *match.span()) for match in _INCLUDE.finditer(text)])
    listed = pieces(_INCLUDE.sub(lambda match: blank(match[0]), text))
    closes = partners(listed)
    in_directives = {at for line in _DIRECTIVE.finditer(text) for at in range(*line.span())}
    templates, operands = _asm_strings(listed, closes)
    for at, piece in enumerate(listed):
        literal = Literal(piece.text, piece.start, piece.end)
        if piece.is_word:
            if piece.text not in KEYWORDS and not (piece.start in in_directives and piece.text in DIRECTIVE_WORDS):
                survey.names.append(_use(listed, at))
        elif piece.is_number:
            survey.numbers.append(literal)
        elif at in templates:
            add_inline(survey, piece.text[1:-1], piece.start + 1)
        elif piece.text.endswith(b'"'):
            is_linkage = listed[at - 1].text == b"extern" and piece.text in (b'"C"', b'"C++"')
            survey.strings += [literal] * (
                not is_linkage and not (at in operands and _CONSTRAINT.fullmatch(piece.text))
            )
        elif piece.text.endswith(b"'"):
            survey.characters.append(literal)
    survey.tables = _tables(listed, closes)
    _add_declared(survey, text)
    # The compiler looks these up at once, even in a template. It may never see those in a macro.
    if LIBRARY_NAMESPACES.isdisjoint(survey.declared):
        survey.looked_up = set(_LOOKED_UP.findall(re.sub(rb"(?m)^#.*|%s" % STRING, b"", text)))
    return survey


def _use(listed: list[Piece], at: int) -> Use:
    piece = listed[at]
    owner, before = (listed[at - back].text if at >= back else b"" for back in (2, 1))
    called = at + 1 < len(listed) and listed[at + 1].text == b"("
    role = "type" if before in _BEFORE_A_TYPE else "function" if called else "value"
    qualified = before in (b".", b"->", b"::")
    in_library = qualified and owner in BUILT_IN_VECTORS | LIBRARY_NAMESPACES
    return Use(piece.text, piece.start, piece.end, role, qualified, in_library)


def _asm_strings(listed: list[Piece], closes: dict[int, int]) -> tuple[set[int], set[int]]:
    """The indices of the strings that are assembly, and of the tokens after them."""
    templates: set[int] = set()
    operands: set[int] = set()
    for at, piece in enumerate(listed):
        opening = next((index for index in range(at + 1, at + 4) if index in closes), 0) if piece.text in _ASM else 0
        if opening:
            inside = range(opening + 1, closes[opening])
            end = next((index for index in inside if not listed[index].text.startswith(b'"')), inside.stop)
            templates.update(range(inside.start, end))
            operands.update(range(end, inside.stop))
    return templates, operands


def _tables(listed: list[Piece], closes: dict[int, int]) -> list[list[Literal]]:
    """The plain values of each outermost list in braces, with their signs."""
    tables = []
    end = 0
    for opening in sorted(index for index in closes if listed[index].text == b"{"):
        inside = range(opening + 1, closes[opening])
        if opening < end or any(listed[at].text == b";" for at in inside):
            continue
        end = inside.stop
        values = []
        for at in inside:
            first = at - (listed[at - 1].text == b"-")
            if listed[at].is_number and listed[first - 1].text in b"{,()" and listed[at + 1].text in b",})":
                values.append(Literal(listed[at].text, listed[first].start, listed[at].end))
        tables.append(values)
    return tables


def _add_declared(survey: Survey, text: bytes) -> None:
    """A guess, which trials correct in both directions."""
    source = Source("", text, Macros([]))
    declarers = tree_sitter.QueryCursor(_DECLARERS).captures(source.root)
    survey.members = set(map(source.of, declarers.get("member", [])))
    survey.members.update(*(declaration.names for declaration in flattened(declarations(text), into_classes=True)))
    survey.members.update(WORD.findall(b" ".join(_NAMESPACE.findall(text))))
    survey.declared |= survey.members | set(map(source.of, declarers.get("name", [])))
    survey.declared.update(WORD.findall(b" ".join(_DEFINE.findall(text))))
