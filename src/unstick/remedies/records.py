"""What `fix` finds."""

from typing import Literal

from msgspec import Struct

from unstick.blame.records import WhyReport
from unstick.toolchains.base import Kernel


class Figures(Struct, frozen=True):
    """Where the compile did not finish, time and memory are lower bounds and the kernels are unknown."""

    finished: bool
    seconds: float  # CPU time of the device stages
    memory: int
    kernels: tuple[Kernel, ...] = ()
    command_seconds: float | None = None  # wall time of the real command, where that was run


class Fix(Struct, frozen=True, kw_only=True):
    title: str
    remedy: str
    patch: str = ""  # for reading; `FixReport.patch` has the exact bytes of the best one
    flags: tuple[str, ...] = ()
    remove_flags: tuple[str, ...] = ()
    toolkit: str | None = None
    after: Figures
    confirmed: bool = False  # with the user's real command, on a patched copy
    estimated_slowdown: float = 1.0  # of the kernel, from the evidence; 1 is as fast as before
    kernel_time: float | None = None  # with --run: what the program printed, or else its wall time in seconds
    measured_slowdown: float | None = None  # against the reference
    same_results: bool | None = None
    risk: str | None = None  # why it is only an alternative
    notes: tuple[str, ...] = ()


class Attempt(Struct, frozen=True):
    """Something that was tried and did not help."""

    title: str
    result: str


class Reference(Struct, frozen=True):
    """The build that --run compared with."""

    title: str
    is_original: bool
    kernel_time: float
    tolerance: float


class FixReport(Struct, frozen=True, kw_only=True):
    schema: int = 1
    verdict: Literal["healthy", "slow"]
    best: Fix | None
    patch_root: str
    alternatives: tuple[Fix, ...] = ()
    tried: tuple[Attempt, ...] = ()
    before: Figures
    reference: Reference | None = None
    why: WhyReport
    notes: tuple[str, ...] = ()
    search_seconds: float = 0
    patch: bytes = b""  # base64 in JSON, since source need not be UTF-8
    applied: bool = False
