"""What `why` finds."""

from enum import StrEnum
from typing import Literal

from msgspec import Struct

from unstick.trials.records import Ending, StageCost

MOST_COUNTED = (1 << 63) - 1  # readers of JSON expect no more


class Cause(StrEnum):
    INLINING = "inlining"
    UNROLLING = "unrolling"
    TEMPLATE_INSTANTIATION = "template_instantiation"
    LARGE_INITIALISER = "large_initialiser"
    CONST_CHAIN = "const_chain"
    HUGE_FUNCTION = "huge_function"
    MANY_KERNELS = "many_kernels"
    LARGE_KERNEL = "large_kernel"
    CONSTRUCT = "construct"  # the compiler spins on one statement or declaration
    CRASH = "crash"


class Link(Struct, frozen=True):
    """One step from a kernel to the guilty line, and how many times it multiplies the code."""

    kind: Literal["call", "loop"]
    name: str
    count: int
    file: str | None
    line: int | None


class Growth(Struct, frozen=True):
    """An estimate for the whole compile, from trials at smaller sizes."""

    stage: str  # the costliest
    doubling: float  # what twice the size multiplies that stage's time by
    seconds: float
    memory: int


class Finding(Struct, frozen=True, kw_only=True):
    cause: Cause
    summary: str
    kernel: str | None = None
    function: str | None = None
    file: str | None = None
    line: int | None = None
    end_line: int | None = None
    code: str = ""  # the text of that line
    multiplier: int | None = None  # copies, instances, elements or statements
    chain: tuple[Link, ...] = ()
    confirmed: bool = False
    evidence: str = ""  # the trial that confirmed it
    growth: Growth | None = None
    source: str = ""  # the compiled file and architecture that showed it
    arch: str = ""


class KernelCost(Struct, frozen=True):
    """A kernel, or all the instances of one kernel template."""

    name: str
    instances: int
    costliest: str
    share: float  # of the compile's work, estimated from the size of the code
    seconds: float | None = None  # of the costliest instance in the last stage, where measured
    memory: int | None = None
    finished: bool = True


class Frame(Struct, frozen=True):
    """A function at one place in the tree of inlined calls."""

    name: str
    copies: int
    size: int  # estimated instructions of all the copies, with what is inlined into them
    own: bool  # the user's, not a library's
    inside: tuple[Frame, ...]


class LineCost(Struct, frozen=True):
    file: str
    line: int
    text: str
    share: float  # of the estimated size of all the kernels


class WhyReport(Struct, frozen=True, kw_only=True):
    schema: int = 1
    command: tuple[str, ...]
    directory: str
    compiler_version: str
    verdict: Literal["healthy", "slow"]
    stage: str | None  # the costliest; an estimate where it is not `stopped_in`
    ending: Ending
    stopped_in: str | None  # the stage that was running when the compile was cut off or crashed
    llvm_pass: str | None = None  # and the pass, where the compiler is clang
    seconds: float  # CPU time of the device stages; it and `memory` are lower bounds unless the compile finished
    memory: int
    stages: tuple[StageCost, ...]
    findings: tuple[Finding, ...]
    kernels: tuple[KernelCost, ...]
    inlined: tuple[Frame, ...] = ()
    lines: tuple[LineCost, ...] = ()
    message: str = ""  # the compiler's, if it crashed
    notes: tuple[str, ...] = ()
    search_seconds: float = 0
