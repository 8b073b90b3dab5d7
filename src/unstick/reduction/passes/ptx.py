"""Drops the functions, instructions and declarations of PTX. Any instruction can go: registers are declared apart."""

import re
from collections import Counter

from unstick.ptx import module
from unstick.reduction.passes.step import Pass, Step, labelled
from unstick.reduction.records import Program
from unstick.reduction.tokens import STRING, edit, edited

_COMMENT = re.compile(rb"(%s)|//[^\n]*|/\*.*?\*/" % STRING, re.DOTALL)
_SECTION = re.compile(rb"\.section\s+\.\w+\s*\{[^}]*\}|@@DWARF[^\n]*|(?<=\w),\s*debug\b")
_LINE_INFO = re.compile(rb"^[ \t]*\.(?:loc|file)\s[^\n]*", re.MULTILINE)
_LINE_DETAILS = re.compile(rb"^([ \t]*\.(?:loc[ \t\d]+|file\s+\d+\s+%s)),[^\n]*" % STRING, re.MULTILINE)
_NAME = re.compile(rb"[%$\w]+")
_INSTRUCTION = re.compile(rb"^  (?:@!?\S+ )?[a-z][^;\n]*;\n|^  \.(?:loc|pragma) [^\n]*\n", re.MULTILINE)
_LABEL = re.compile(rb"^ *([$\w]+):\n", re.MULTILINE)
_DATA = re.compile(
    rb"^ *(?:\.(?:visible|weak|extern|common) )*\.(?:global|const|shared|local|func)\b"
    rb"(?: \.\w+| \d+| ?\([^)]*\))* ?([%$\w]+)[^;{]*(?:= \{[^;]*)?;\n",
    re.MULTILINE,
)
_REGISTERS = re.compile(rb"^  \.reg \.\w+ (%\w+)<\d+>;\n", re.MULTILINE)


def stripped(text: bytes, keep_lines: bool = False) -> bytes:
    """Without comments and debugging data. Line numbers can stay, for a fault that needs them."""
    text = _SECTION.sub(b"", _COMMENT.sub(lambda match: match[1] or b" ", text.replace(b"\r\n", b"\n")))
    text = _LINE_DETAILS.sub(rb"\1", text) if keep_lines else _LINE_INFO.sub(b"", text)
    text = re.sub(rb"\bcall\b[^;]*;", lambda call: b" ".join(call[0].split()), text.removeprefix(b"\xef\xbb\xbf"))
    lines, depth = [], 0
    for line in filter(None, (b" ".join(line.split()) for line in text.split(b"\n"))):
        opened = line.count(b"{") - line.count(b"}")
        lines.append(b"  " * (min(depth, depth + opened) > 0 and not line.endswith(b":")) + line + b"\n")
        depth += opened
    return b"".join(lines)


def only_kernel(text: bytes, symbol: str) -> bytes:
    others = (it for it in module.functions(text) if it.is_kernel and it.symbol != symbol)
    return without_unused(edited(text, (edit(it.start, it.end + 2) for it in others)))


def without_unused(text: bytes) -> bytes:
    """Without the functions, data, labels and registers that nothing names."""
    while True:
        counts = Counter(_NAME.findall(text))
        functions = [it for it in module.functions(text) if not it.is_kernel]
        unused = [edit(it.start, it.end + 2) for it in functions if counts[it.symbol.encode()] == 1]
        if not unused:
            named = (match for pattern in (_LABEL, _DATA) for match in pattern.finditer(text))
            unused = [edit(*match.span()) for match in named if counts[match[1]] == 1]
            families = {name.rstrip(b"0123456789") for name in counts if name[-1:].isdigit()}
            unused += [edit(*match.span()) for match in _REGISTERS.finditer(text) if match[1] not in families]
        if not unused:
            return text
        text = edited(text, unused)


def _functions(program: Program) -> list[Step]:
    """A kernel goes whole. A function is emptied, since its callers stay."""
    found = module.functions(program.text)
    return labelled(
        program.text, ([edit(it.start, it.end + 2) if it.is_kernel else edit(it.body, it.end, b"\n")] for it in found)
    )


def _instructions(program: Program) -> list[Step]:
    """A store stays for last, or all that leads to it would be dead code."""
    matches = sorted(_INSTRUCTION.finditer(program.text), key=lambda match: match[0].startswith((b"  st.", b"  ret")))
    return labelled(program.text, ([edit(*match.span())] for match in matches))


FUNCTIONS = Pass("functions", _functions, together=True, scales=True, tidy=without_unused)
INSTRUCTIONS = Pass("instructions", _instructions, together=True, scales=True, patience=4, tidy=without_unused)
