"""What `compare` finds."""

from typing import Literal

from msgspec import Struct

from unstick.toolchains.occupancy import Occupancy
from unstick.trials.records import Ending, StageCost

Axis = Literal["toolkit", "flags", "revision", "none"]
Stage = Literal["front end", "ptxas", "both"]


class Launch(Struct, frozen=True):
    """What occupancy depends on, and a compile does not tell."""

    block_size: int | None = None  # by default the kernel's launch bounds, else 256
    dynamic_shared: int = 0


class Resources(Struct, frozen=True, kw_only=True):
    """One kernel of one build. Sizes are in bytes."""

    name: str
    symbol: str
    source: str
    arch: str
    registers: int
    scalar_registers: int | None = None
    spill_stores: int = 0
    spill_loads: int = 0
    callee_spills: int = 0
    stack: int = 0
    shared: int = 0
    barriers: int = 0
    max_threads: int | None = None
    code_size: int | None = None
    code_digest: str | None = None
    occupancy: Occupancy | None = None
    waves: int | None = None  # for each SIMD: the occupancy that an AMD compiler reports

    @property
    def spills(self) -> int:
        return self.spill_stores + self.spill_loads + self.callee_spills


class Build(Struct, frozen=True, kw_only=True):
    """Where it did not finish, time and memory are lower bounds."""

    label: str
    command: tuple[str, ...]
    compiler_version: str = ""
    machine: str = ""  # equal where times can be compared
    ending: Ending
    failure: str | None = None  # in a few words
    message: str = ""  # the compiler's
    seconds: float = 0  # CPU time of the device stages
    memory: int = 0
    stages: tuple[StageCost, ...] = ()
    kernels: tuple[Resources, ...] = ()
    kernel_time: float | None = None  # with --run: what the program printed, or else its wall time in seconds
    run_problem: str | None = None  # it failed, or its results differ from the reference's

    @property
    def finished(self) -> bool:
        return self.ending == Ending.FINISHED


class Effect(Struct, frozen=True):
    """A change that matters."""

    kind: Literal["launch", "occupancy", "spills", "stack", "compile", "compile_time", "compile_memory", "run"]
    worse: bool
    text: str


class KernelChange(Struct, frozen=True, kw_only=True):
    name: str
    before: Resources | None  # None where the kernel is new
    after: Resources | None
    same_code: bool | None = None  # None where the machine code cannot be read
    effects: tuple[Effect, ...] = ()
    made_by: Stage | None = None
    evidence: str | None = None  # the builds with one stage swapped


class Difference(Struct, frozen=True, kw_only=True):
    """One build against the reference."""

    label: str
    matters: bool
    effects: tuple[Effect, ...] = ()  # of the build as a whole
    changed: tuple[KernelChange, ...] = ()  # the gravest first
    unchanged: int = 0


class Probe(Struct, frozen=True):
    label: str
    value: str
    changed: bool | None  # None where it tells nothing, as when the release does not know the architecture


class Bisection(Struct, frozen=True, kw_only=True):
    subject: str
    last_unchanged: str
    first_changed: str
    worse: bool  # if not, it is the first release that is good again
    untested: tuple[str, ...] = ()  # releases between the two
    probes: tuple[Probe, ...] = ()


class LineUse(Struct, frozen=True):
    file: str
    line: int
    function: str | None
    text: str
    held: int  # registers that it wrote and that are live at the kernel's peak
    most_live: int  # while it runs
    local_accesses: int  # instructions that load or store spills and local arrays


class FunctionUse(Struct, frozen=True):
    """With all that is inlined into it."""

    name: str
    held: int
    most_live: int


class Pressure(Struct, frozen=True, kw_only=True):
    """Where one kernel's registers go."""

    label: str
    kernel: str
    registers: int
    peak: int  # live at once
    peak_path: tuple[str, ...]  # the kernel, and the inlined calls down to the peak
    lines: tuple[LineUse, ...]
    functions: tuple[FunctionUse, ...]
    exact: bool  # line information left the machine code as it was


class CompareReport(Struct, frozen=True, kw_only=True):
    schema: int = 1
    axis: Axis
    builds: tuple[Build, ...]
    reference: str  # the label of the build that the others are compared with
    matters: bool
    differences: tuple[Difference, ...] = ()
    bisect: Bisection | None = None
    pressure: tuple[Pressure, ...] = ()
    notes: tuple[str, ...] = ()
    search_seconds: float = 0
