"""Reads IR that no pass has touched, with line tables, into an outline."""

import re
from collections import Counter
from collections.abc import Callable
from functools import cache

from msgspec.structs import replace

from unstick.llvm.module import CALL, DEBUG, KERNEL_BODY, Module
from unstick.llvm.values import Frame, Values
from unstick.outline import NO_LOOP, Call, Loop, Outline, Place, Routine, Work

# These vanish when the code is optimised.
_FREE = set(
    b"alloca addrspacecast bitcast getelementptr phi ret extractvalue insertvalue unreachable sext zext".split()
)
_EXPANSIONS = {b"fdiv": 10, b"frem": 20, **dict.fromkeys((b"sdiv", b"udiv", b"srem", b"urem"), 25)}
_BY_A_CONSTANT = 4
# About where the inliner stops, in instructions. It goes much further to keep a caller's array out of memory.
_INLINED, _INLINED_WITH_ARRAYS = 1500, 15_000
_POINTER = re.compile(rb"[( ]ptr |\* ")
# What a function that is only declared will become, once the driver has linked its own library.
_BUILT_INS = (
    (re.compile(r"llvm\.(?:lifetime|dbg|assume)"), 0),
    (re.compile(r"(?:_Z\d+|__ocml_|__nv_)(?:sin|cos|tan|pow|[lt]gamma|fmod|remainder|erf)"), 150),
    (re.compile(r"(?:_Z\d+|__ocml_|__nv_)(?:a(?:sin|cos|tan)|exp|log|cbrt|hypot)"), 30),
    (re.compile(r".*sqrt|llvm\.mem"), 10),
)
_INSTRUCTION = re.compile(rb"  (?:%\S+ = )?(?:\w*tail )?([a-z]\w*)(?: [a-z ]*<(\d+) x)?")
_ADDRESS = re.compile(rb"(%[\w.]+), align")
_CONSTANT_DIVISOR = re.compile(rb", -?\d+(?:,|$)")
_LATCH = re.compile(rb"  br .*?label %([\w.]+).*!llvm\.loop !(\d+)")
_NODE = re.compile(rb"!(\d+)")


def read_outline(
    text: bytes, original: Callable[[str], str] = str, inlines_all: bool = True, is_relocatable: bool = False
) -> Outline:
    """Of what will be compiled: a library of helpers can be far larger than that.

    Without `inlines_all`, LLVM's inliner decides by its costs for a GPU.
    """
    module = Module(text, original)
    frames: dict[str, Frame] = {}
    waiting = module.roots(is_relocatable)
    for symbol in waiting:
        function = module.functions.get(KERNEL_BODY + symbol) or module.functions.get(symbol)
        if function and symbol not in frames:
            frames[symbol] = Frame(module, function)
            waiting += {_callee(name): None for name in CALL.findall(text, function.start, function.end)}
    values, kernels = Values(frames), set(module.kernels)
    outline = {symbol: _routine(module, symbol, symbol in kernels, frames, values) for symbol in frames}
    uses = Counter(call.callee for routine in outline.values() for call in routine.calls)
    for symbol, frame in frames.items():
        if not inlines_all and uses[symbol] > 1 and not module.is_always_inlined(frame.function):
            takes_pointer = _POINTER.search(frame.function.header)
            outline[symbol] = replace(
                outline[symbol], inlined_up_to=_INLINED_WITH_ARRAYS if takes_pointer else _INLINED
            )
    return outline


def _callee(name: bytes) -> str:
    return name.decode().removeprefix(KERNEL_BODY)


def _routine(module: Module, symbol: str, is_kernel: bool, frames: dict[str, Frame], values: Values) -> Routine:
    frame = frames[symbol]
    subprogram = DEBUG.search(frame.function.header)
    here = place = module.place(subprogram[1]) if subprogram else None
    latches = _latches(frame.lines) if place else {}
    weights: Counter[tuple[Place | None, int]] = Counter()
    calls: list[Call] = []
    loops: list[Loop] = []
    open_loops = [(NO_LOOP, len(frame.lines))]
    for at, line in enumerate(frame.lines):
        while at > open_loops[-1][1]:
            open_loops.pop()
        loop = open_loops[-1][0]
        if at in latches:
            last, node = latches[at]
            loops.append(_loop(module, node, values.trips(frame, at, last), loop))
            open_loops.append((len(loops) - 1, min(last, open_loops[-1][1])))
        instruction = _INSTRUCTION.match(line)
        if not instruction or instruction[1] in _FREE or not (weight := _weight(frame, instruction[1], line)):
            continue
        location = DEBUG.search(line)
        here = (module.place(location[1]) if location else None) or here
        called = CALL.search(line) if instruction[1] in (b"call", b"invoke") else None
        if called and _callee(called[1]) in frames:
            calls.append(Call(here, loop, _callee(called[1])))
        else:
            weights[here, loop] += (_built_in(called[1]) if called else weight) * int(instruction[2] or 1)
    work = [Work(where, loop, weight) for (where, loop), weight in weights.items() if weight]
    return Routine(symbol, is_kernel, place, work, calls, loops)


def _weight(frame: Frame, operation: bytes, line: bytes) -> int:
    if operation in (b"load", b"store"):
        address = _ADDRESS.search(line)
        return not (address and frame.is_variable(address[1]))
    if operation in _EXPANSIONS:
        return _BY_A_CONSTANT if _CONSTANT_DIVISOR.search(line) else _EXPANSIONS[operation]
    return not line.startswith(b"  br label")


@cache
def _built_in(name: bytes) -> int:
    return next((weight for form, weight in _BUILT_INS if form.match(name.decode())), 1)


def _latches(lines: list[bytes]) -> dict[int, tuple[int, bytes]]:
    """From each loop's first line, to its last and its metadata. clang lays a loop's blocks out in order."""
    labels = {line.partition(b":")[0]: at for at, line in enumerate(lines) if line[:1] != b" "}
    jumps = ((at, _LATCH.match(line)) for at, line in enumerate(lines) if b"!llvm.loop" in line)
    return {labels[jump[1]]: (at, jump[2]) for at, jump in jumps if jump and labels.get(jump[1], at) < at}


def _loop(module: Module, node: bytes, trips: int | None, parent: int) -> Loop:
    """Its metadata lists itself, where it starts, where it ends, and its hints."""
    _, *listed = _NODE.findall(module.metadata.get(node, b"!0"))
    start = listed[0] if listed else b""
    rolled = any(b"unroll.disable" in module.metadata.get(hint, b"") for hint in listed)
    return Loop(module.place(start), int(module.fields(start).get(b"column", 0)), trips, parent, rolled)
