"""Edits that end a basic block at each copy that a pack or a macro makes. They keep the meaning and the lines.

With no optimisation, NVIDIA's instruction selection takes time quadratic in the length of a block.
"""

import re
from collections.abc import Iterator

from tree_sitter import Node

from unstick.source.edits import Edit, merge
from unstick.source.lexing import tokens
from unstick.source.syntax import Function, Project, Source, ancestors, descendants

# The front end folds a condition that it knows, even a constexpr call, but not a variable.
_VARIABLE = b" bool unstick_go = true;"
_BEFORE_OPERAND = b"((void)(unstick_go && unstick_go), "
_AFTER_STATEMENT = b" do {} while (0);"
_NOT_RUN_HERE = (
    "lambda_expression",
    "template_argument_list",
    "static_assert_declaration",
    "condition_clause",
    "decltype",
    "sizeof_expression",
)
_CONSTANT = re.compile(rb"\b(?:constexpr|static)\b")


def block_breaks(project: Project) -> tuple[Edit, ...]:
    """The compiler may refuse them, as where such a value turns out to be needed as a constant."""
    functions, definitions = project.device_functions, project.macros.definitions
    used = {name for function in functions for name in function.names} & definitions.keys()
    macros = (macro for name in used for macro in definitions[name] if macro.path in project.editable)
    return merge(
        *map(_in_packs, functions),
        *(_in_macros(it.source, it.body.start_byte, it.body.end_byte, False) for it in functions if it.names & used),
        *(_in_macros(project.source(macro.path), macro.start, macro.end, True) for macro in macros),
    )


def _in_packs(function: Function) -> Iterator[Edit]:
    source, opened = function.source, function.body.start_byte + 1
    for pack in descendants(function.body, "fold_expression", "parameter_pack_expansion", stop=_NOT_RUN_HERE):
        for operand in pack.named_children if _is_run(source, pack) else ():
            if operand.type == "call_expression" or any(descendants(operand, "call_expression")):
                yield source.edit(opened, opened, _VARIABLE)
                yield source.edit(operand.start_byte, operand.start_byte, _BEFORE_OPERAND)
                yield source.edit(operand.end_byte, operand.end_byte, b")")


def _is_run(source: Source, pack: Node) -> bool:
    declarations = (up for up in ancestors(pack) if up.type == "declaration")
    return not any(_CONSTANT.search(source.code, up.start_byte, pack.start_byte) for up in declarations)


def _in_macros(source: Source, start: int, end: int, is_definition: bool) -> Iterator[Edit]:
    """After each statement of a macro's definition, or of the arguments that a macro is given."""
    words = [token for token in tokens(source.text, start, end) if token.text != b"\\"]
    texts = [b"", *(token.text for token in words), b""]
    repeated = [is_definition]  # for each open parenthesis
    for token, before, after in zip(words, texts, texts[2:], strict=False):
        if token.text == b"(":
            repeated.append(before in source.macros.definitions)
        elif token.text == b")" and repeated[1:]:
            repeated.pop()
        elif token.text == b";" and repeated[-1] and after not in (b"else", b"while"):
            yield source.edit(token.end, token.end, _AFTER_STATEMENT)
