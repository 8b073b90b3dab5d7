"""Reads the stack dump that LLVM prints when it crashes, or is told to abort."""

import re

_NAMED = re.compile(r"""Running pass (["'])(.+?)\1 on (\w+) ["']@?([^"'\n]*)""")
# Before LLVM 19 the optimiser names no pass, but the backtrace has its `run` method.
_RUN_METHOD = re.compile(r"_ZN4llvm\d+([A-Za-z]+Pass)3run|llvm::(\w+Pass)::run\(")
_CONTAINER = re.compile(
    r"Pass Manager|^(?:function|cgscc|devirt|loop|loop-mssa|module)\b(?:<[^(]*>)?\(|^inliner-wrapper"
)


def running_pass(printed: str) -> str | None:
    """The innermost pass that was at work."""
    named = [found[2] for found in _NAMED.finditer(printed) if not _CONTAINER.search(found[2])]
    if named:
        return named[-1].partition("<")[0]
    method = _RUN_METHOD.search(printed)
    return (method[1] or method[2]) if method else None
