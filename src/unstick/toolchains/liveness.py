"""Which registers are live at each machine instruction, and which source line it came from, by nvdisasm."""

import os
import re
import tempfile
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from unstick.errors import MissingCompilerError, UnstickError
from unstick.outline import Place
from unstick.process import host
from unstick.process.run import run
from unstick.process.supervise import Limits
from unstick.toolchains import cubin, toolkits

_SECTION = re.compile(r"^\s*\.section\s+\.text\.([^,\s]+)", re.MULTILINE)
# The first box after an instruction has the count of general registers, and then one character for each.
_LIVE = re.compile(r"^\s*/\*([0-9a-f]+)\*/\s*(?:[{ ]*@\S+\s+)?[{ ]*(\w+)[^\n]*?// \| *(\d*) ([^|\n]*)\|", re.MULTILINE)
_LOCATED = re.compile(r'^\s*(?://## File "([^"\n]*)", line (\d+)|/\*([0-9a-f]+)\*/)', re.MULTILINE)


class Instruction(NamedTuple):
    operation: str
    stack: tuple[Place, ...]  # innermost first, through every inlined call
    live: int
    marks: str  # for each register: ^ written, v read, x both, : held, space free


def read_instructions(
    image: bytes, symbols: Collection[str], compiler: str, seconds: float
) -> dict[str, list[Instruction]]:
    """For these kernels of a cubin that has line information."""
    program = toolkits.find_tool("nvdisasm", beside=compiler)
    if not program:
        raise MissingCompilerError("it needs nvdisasm: pip install nvidia-cuda-nvdisasm")
    code = cubin.read_functions(image)
    indices = [str(code[symbol].symbol_index) for symbol in symbols if symbol in code]
    shares = [share for start in range(host.cores()) if (share := indices[start :: host.cores()])]
    with tempfile.TemporaryDirectory(prefix="unstick-") as scratch, ThreadPoolExecutor(host.cores()) as pool:
        path = os.path.join(scratch, "kernels.cubin")
        Path(path).write_bytes(image)
        # nvdisasm prints life ranges or lines, but not both at once.
        listings = [
            [pool.submit(_listing, program, path, share, seconds, *options) for share in shares]
            for options in (("--life-range-mode", "narrow"), ("--print-line-info-inline",))
        ]
        live, located = ({name: text for it in futures for name, text in it.result().items()} for futures in listings)
    return {symbol: list(_instructions(text, located.get(symbol, ""))) for symbol, text in live.items()}


def _listing(program: str, path: str, indices: list[str], seconds: float, *options: str) -> dict[str, str]:
    """Through a file, since a listing can be far larger than what is kept of a program's output."""
    with tempfile.NamedTemporaryFile(dir=os.path.dirname(path)) as listing:
        argv = [program, "--print-code", *options, "--cuda-function-index", ",".join(indices), path]
        finished = run(["/bin/sh", "-c", 'exec "$@" >"$0"', listing.name, *argv], limits=Limits(wall=seconds))
        if not finished.ok:
            raise UnstickError("nvdisasm ran out of time" if finished.usage.stop else _reason(finished.text))
        pieces = _SECTION.split(os.fsdecode(listing.read()))
    return dict(zip(pieces[1::2], pieces[2::2], strict=True))


def _reason(printed: str) -> str:
    if "Old format" in printed:
        return "code from CUDA 12 or before needs the nvdisasm of CUDA 12, which `unstick toolkit install 12.9` brings"
    return printed.strip().rpartition("\n")[2]


def _instructions(live: str, located: str) -> Iterator[Instruction]:
    stacks: dict[str, tuple[Place, ...]] = {}
    stack: tuple[Place, ...] = ()
    pending: list[Place] = []
    for file, line, offset in _LOCATED.findall(located):
        if not offset:
            pending.append(Place(file, int(line)))
            continue
        if pending:
            stack, pending = tuple(pending), []
        stacks[offset] = stack
    for offset, operation, count, marks in _LIVE.findall(live):
        yield Instruction(operation, stacks.get(offset, ()), int(count or 0), marks)
