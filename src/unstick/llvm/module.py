"""The functions and the line tables of an LLVM module in text form."""

import os
import re
from collections.abc import Callable
from functools import cache, cached_property
from typing import NamedTuple

from unstick.outline import Place

SYMBOL = rb'@"?([\w.$]+)"?'
CALL = re.compile(rb"\b(?:call|invoke) [^@]*" + SYMBOL + rb"\(")
DEBUG = re.compile(rb"!dbg !(\d+)")

# Since clang 21 an OpenCL kernel only calls a function of this prefix, which has its body.
KERNEL_BODY = "__clang_ocl_kern_imp_"

_DEFINITION = re.compile(rb"\ndefine [^@\n]*" + SYMBOL + rb"\([^\n]*")
_ADDRESS = re.compile(SYMBOL + rb"[,)\]} \n]")
_PRIVATE = re.compile(rb"define (?:linkonce|internal|private|available_externally)")
_KERNEL = re.compile(rb" (?:amdgpu|ptx|spir)_kernel |!kernel_arg_addr_space")
_ANNOTATED_KERNEL = re.compile(SYMBOL + rb', !"kernel", i32 1')
_METADATA = re.compile(rb"\n!(\d+) = ([^\n]*)")
_FIELD = re.compile(rb'(\w+): !?("[^"]*"|\d+)')
_ESCAPE = re.compile(rb"\\([0-9A-F]{2}|\\)")


class Function(NamedTuple):
    symbol: str
    header: bytes
    start: int  # of its body
    end: int


class Module:
    def __init__(self, text: bytes, original: Callable[[str], str]) -> None:
        """`original` turns a path as the compiler saw it into the user's."""
        self.text, self._original = text, original
        self.functions: dict[str, Function] = {}
        at = 0
        while found := _DEFINITION.search(text, at):
            at = max(text.find(b"\n}", found.end()), found.end())
            self.functions[found[1].decode()] = Function(found[1].decode(), found[0], found.end(), at)
        self._tail = at
        self.metadata: dict[bytes, bytes] = dict(_METADATA.findall(text, at))
        self.place = cache(self._place)
        self._file = cache(self._file_of)

    @cached_property
    def kernels(self) -> list[str]:
        annotated = {name.decode() for name in _ANNOTATED_KERNEL.findall(self.text, self._tail)}
        marked = (it.symbol for it in self.functions.values() if it.symbol in annotated or _KERNEL.search(it.header))
        return [symbol for symbol in marked if not symbol.startswith(KERNEL_BODY)]

    def roots(self, is_relocatable: bool) -> list[str]:
        """What is compiled even though nothing here calls it."""
        addressed = {name.decode() for name in _ADDRESS.findall(self.text)}
        return self.kernels + [
            it.symbol
            for it in self.functions.values()
            if it.symbol in addressed or (is_relocatable and not _PRIVATE.search(it.header))
        ]

    def is_always_inlined(self, function: Function) -> bool:
        """Its attributes are repeated in a comment on the line before it."""
        header = function.start - len(function.header)
        return b"alwaysinline" in self.text[self.text.rfind(b"\n", 0, header) : header]

    def lines(self, function: Function) -> list[bytes]:
        return self.text[function.start : function.end].split(b"\n")

    def fields(self, node: bytes) -> dict[bytes, bytes]:
        return dict(_FIELD.findall(self.metadata.get(node, b"")))

    def _place(self, node: bytes) -> Place | None:
        """Of a location or a subprogram."""
        fields = self.fields(node)
        line, scope = int(fields.get(b"line", 0)), fields.get(b"scope", b"")
        file = self._file(fields.get(b"file") or self.fields(scope).get(b"file", b""))
        return Place(file, line) if file and line else None

    def _file_of(self, node: bytes) -> str | None:
        fields = self.fields(node)
        folder, name = (_unquoted(fields.get(key, b"")) for key in (b"directory", b"filename"))
        return self._original(os.path.join(folder, name)) if name else None


def _unquoted(text: bytes) -> str:
    return os.fsdecode(_ESCAPE.sub(lambda it: it[1] if it[1] == b"\\" else bytes([int(it[1], 16)]), text[1:-1]))
