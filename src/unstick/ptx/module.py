"""Finds the functions of a PTX file and weighs them, without visiting each line."""

import contextlib
import mmap
import os
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

Text = bytes | mmap.mmap

# ptxas expands these into long sequences with a slow path, which the size of the PTX does not show.
EXPANSIONS = {
    b"div.rn.f64": 40,
    b"sqrt.rn.f64": 40,
    b"rcp.rn.f64": 30,
    b"div.rn.f": 22,
    b"sqrt.rn.f": 22,
    b"rcp.rn.f": 18,
    b"div.s64": 60,
    b"div.u64": 60,
    b"rem.s64": 60,
    b"rem.u64": 60,
    b"div.s32": 20,
    b"div.u32": 20,
    b"rem.s32": 20,
    b"rem.u32": 20,
}

_HEADER = re.compile(
    rb"[ \t]*(?:\.(?:visible|weak|extern)\s+)*\.(entry|func)\s*"
    rb"(?:\.attribute\s*\([^{;]*?\)\s*\)\s*)?(?:\([^)]*\)\s*)?([\w$%]+)[^{;]*\{"
)
_EXPANDED = re.compile(b"|".join(map(re.escape, EXPANSIONS)))
_FILE = re.compile(rb'\.file\s+(\d+)\s+"([^"\n]*)"')
CALL = re.compile(rb"call(?:\.uni)?\s+(?:\([^)]*\)\s*,\s*)?([\w$%]+)")


class Function(NamedTuple):
    symbol: str
    is_kernel: bool
    start: int
    body: int  # just past the opening brace
    end: int  # at the closing brace


@contextlib.contextmanager
def mapped(path: str) -> Iterator[Text]:
    """Mapped, not read: PTX files reach hundreds of megabytes."""
    if not os.path.getsize(path):
        yield b""
        return
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        yield text


def functions(text: Text) -> list[Function]:
    """The definitions, in order. One that the end of the file cuts off is left out."""
    starts = sorted({text.rfind(b"\n", 0, at) + 1 for word in (b".entry", b".func") for at in _find_all(text, word)})
    headers = [match for start in starts if (match := _HEADER.match(text, start))]
    found = []
    for header, following in zip(headers, [*(match.start() for match in headers[1:]), len(text)], strict=False):
        section = text.find(b".section", header.end(), following)
        end = text.rfind(b"}", header.end(), following if section < 0 else section)
        while end >= 0 and text[end + 1 : end + 2] == b";":  # a global's initialiser, after the function
            end = text.rfind(b"}", header.end(), end)
        if end >= 0:
            found.append(Function(header[2].decode(), header[1] == b"entry", header.start(), header.end(), end))
    return found


def source_files(text: Text) -> dict[bytes, str]:
    matches = (_FILE.match(text, at) for at in _find_all(text, b".file"))
    # The compiler writes bytes outside ASCII as octal escapes.
    return {
        match[1]: os.fsdecode(re.sub(rb"\\([0-3][0-7]{2})", lambda code: bytes([int(code[1], 8)]), match[2]))
        for match in matches
        if match
    }


def kernel_weights(text: Text) -> dict[str, int]:
    """Roughly the machine instructions of each kernel and of what it calls, heaviest first."""
    own: dict[str, int] = {}
    calls: dict[str, set[str]] = {}
    found = functions(text)
    for function in found:
        body = text[function.body : function.end]
        own[function.symbol] = body.count(b";") + sum(EXPANSIONS[name] for name in _EXPANDED.findall(body))
        calls[function.symbol] = {name.decode() for name in set(CALL.findall(body))}
    weights = {}
    for kernel in (function.symbol for function in found if function.is_kernel):
        reached, frontier = {kernel}, {kernel}
        while frontier := {callee for caller in frontier for callee in calls.get(caller, ())} - reached:
            reached |= frontier
        weights[kernel] = sum(own.get(symbol, 0) for symbol in reached)
    return dict(sorted(weights.items(), key=lambda item: -item[1]))


def only_kernels(text: Text, kept: Collection[str]) -> Iterator[bytes]:
    """The module with the other kernels emptied, so that ptxas need not even parse them."""
    at = 0
    if text.find(b".debug_info") < 0:  # debug sections refer to labels in every body
        for function in functions(text):
            if function.is_kernel and function.symbol not in kept:
                yield text[at : function.body] + b"\n\tret;\n"
                at = function.end
    yield text[at:]


def _find_all(text: Text, word: bytes) -> Iterator[int]:
    at = text.find(word, 0)
    while at >= 0:
        yield at
        at = text.find(word, at + 1)
