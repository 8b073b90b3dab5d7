"""Blanks out what tree-sitter stumbles on: directives, qualifiers, and macros that stand for qualifiers."""

import itertools
import re

from unstick.source.lexing import COMMENT, DIRECTIVE, NAME, QUOTED, Macros, blank, closing

_QUALIFIERS = set(
    b"__device__ __host__ __global__ __forceinline__ __noinline__ __inline__ __inline __restrict__ __restrict "
    b"__shared__ __constant__ __managed__ __grid_constant__ __inline_hint__ __forceinline "
    b"__kernel __global __local __constant __private __read_only __write_only".split()
)
# Reserved in OpenCL C, and ordinary names in CUDA.
_ADDRESS_SPACES = {
    prefix + name for name in b"global local constant private generic".split() for prefix in (b"", b"__")
}
_OPENCL_QUALIFIERS = _ADDRESS_SPACES | set(b"kernel restrict read_only write_only read_write __read_write".split())
_OPENCL_KERNEL = re.compile(rb"\b(?:__)?kernel\s+void\b")
_WITH_ARGUMENTS = set(
    b"__launch_bounds__ __align__ __maxnreg__ __cluster_dims__ __attribute__ __declspec _Pragma __pragma".split()
)
_SPECIFIERS = {b"static", b"inline", b"constexpr", b"extern", b"noexcept"}
# Libraries that come with the compiler are not read, but their qualifier macros are named alike.
_LIKELY_QUALIFIER = re.compile(rb"_?[A-Z][A-Z0-9]*_[A-Z_]*(?:DEVICE|HOST|INLINE|UNROLL(?:_FULL)?)_*")
_SKIPPED = re.compile(b"(?P<directive>" + DIRECTIVE + b")|" + COMMENT + b"|" + QUOTED, re.DOTALL | re.MULTILINE)
_CONDITIONAL = re.compile(rb"#\s*(if|elif|else|endif)\w*(\s+0\s*$)?")
_OPENING = re.compile(rb"\s*\(")
_ASCII = bytes(code if code < 128 else ord("_") for code in range(256))


def mask(text: bytes, macros: Macros) -> bytes:
    """The same length as `text`, with the same lines. Comments are blank too."""
    masked = bytearray(text)
    conditionals = []
    for match in _SKIPPED.finditer(text):
        if match["directive"] or match[0].startswith(b"/"):
            masked[match.start() : match.end()] = blank(match[0])
        if match["directive"] and (conditional := _CONDITIONAL.search(match[0][:200])):
            conditionals.append((conditional[1], bool(conditional[2]), match.start()))
    if text.startswith(b"\xef\xbb\xbf"):
        masked[:3] = b"   "
    _blank_rival_branches(masked, conditionals)
    code = bytes(masked)
    words = _QUALIFIERS | _OPENCL_QUALIFIERS if macros.dialect.is_opencl or _OPENCL_KERNEL.search(code) else _QUALIFIERS
    names = [name for name in set(NAME.findall(code)) if _only_qualifies(name, macros, words, ())]
    for match in re.finditer(rb"\b(?:%s)\b" % b"|".join(names), code) if names else ():
        end = match.end()
        called = match[0] in _WITH_ARGUMENTS or any(m.takes_arguments for m in macros.definitions.get(match[0], ()))
        if (called or b"UNROLL" in match[0]) and (opening := _OPENING.match(code, end)):
            end = closing(code, opening.end() - 1)
        masked[match.start() : end] = blank(code[match.start() : end])
    return bytes(masked).translate(_ASCII)


def _only_qualifies(name: bytes, macros: Macros, words: set[bytes], within: tuple[bytes, ...]) -> bool:
    if name in words or name in _WITH_ARGUMENTS or (within and name in _SPECIFIERS):
        return True
    if name not in macros.definitions:
        return bool(_LIKELY_QUALIFIER.fullmatch(name))
    if name in within or len(within) > 16:
        return False
    bodies = [macro.body for macro in macros.definitions[name]]
    if _ADDRESS_SPACES.intersection(bodies, words):  # its other definitions are the same thing in other languages
        return True
    for body in bodies:
        while (opening := body.find(b"(")) > 0:
            body = body[:opening] + b" " + body[closing(body, opening) :]
        if not all(_only_qualifies(word, macros, words, (*within, name)) for word in body.replace(b'"C"', b"").split()):
            return False
    return True


def _blank_rival_branches(masked: bytearray, conditionals: list[tuple[bytes, bool, int]]) -> None:
    """All branches are kept where each stands alone. Where each opens the same brace, only the first is."""
    groups: list[list[tuple[bool, int]]] = []
    for word, never, at in conditionals:
        if word == b"if":
            groups.append([])
        if not groups:
            continue
        groups[-1].append((never, at))
        if word == b"endif":
            marks, kept = groups.pop(), False
            for (never, start), (_, end) in itertools.pairwise(marks):
                branch = bytes(masked[start:end])
                whole = branch.count(b"{") == branch.count(b"}") and branch.rstrip()[-1:] in (b"", b";", b"}")
                if never or (kept and not whole):
                    masked[start:end] = blank(branch)
                kept = kept or not never
