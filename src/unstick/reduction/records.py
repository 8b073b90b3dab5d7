"""What `reduce` works on, and what it finds."""

from enum import StrEnum

from msgspec import Struct

from unstick.trials.records import Ending

Flag = tuple[str, ...]  # an option with its value


class Program(Struct, frozen=True):
    """One file, and those of the user's flags that may yet be dropped."""

    text: bytes
    flags: tuple[Flag, ...] = ()


class Kind(StrEnum):
    TIME = "time"
    MEMORY = "memory"
    CRASH = "crash"
    REGISTERS = "registers"
    SPILLS = "spills"
    SCRIPT = "script"


class Symptom(Struct, frozen=True):
    """What a file must still show."""

    kind: Kind
    stage: str | None = None
    threshold: float = 0  # seconds, bytes or registers
    margin: float = 1  # the search asks for this many times the threshold
    signature: str = ""  # of a crash
    other_version: str | None = None  # a toolkit that must not show it
    gap: int = 0  # with another toolkit: how many registers or bytes of spills fewer it must need
    gradual: bool = False  # the cost grows with the amount of code that the compiler makes


class Measurement(Struct, frozen=True):
    """One compile of the reproducer. Where it was cut off, its figures are lower bounds."""

    shows: bool
    ending: Ending
    seconds: float = 0  # of the symptom's stage, as is `memory`
    memory: int = 0
    registers: int | None = None
    spills: int | None = None
    message: str = ""


class ToolkitResult(Struct, frozen=True):
    version: str
    measurement: Measurement


class Evidence(Struct, frozen=True, kw_only=True):
    """All of it comes from compiles of the anonymous file."""

    runs: tuple[Measurement, ...]
    machine: str = ""
    causes: tuple[str, ...] = ()
    growth: str = ""
    workaround: str = ""
    workaround_patch: str = ""
    toolkits: tuple[ToolkitResult, ...] = ()
    notes: tuple[str, ...] = ()


class Status(StrEnum):
    WRITTEN = "written"
    NOT_REPRODUCED = "not_reproduced"  # there was nothing to reduce
    UNCONFIRMED = "unconfirmed"  # the budget ended first, or the final runs disagreed
    NEEDS_PRIVATE = "needs_private"
    TOO_LARGE = "too_large"


class Needed(Struct, frozen=True):
    """A part of the original that could not be replaced."""

    kind: str
    keep: str  # what to give to --keep


class Milestone(Struct, frozen=True):
    seconds: float
    size: int


class ReduceReport(Struct, frozen=True, kw_only=True):
    """It is for the user alone: it names their folders, and what was withheld."""

    schema: int = 1
    status: Status
    reason: str = ""
    symptom: Symptom | None = None
    compiler_version: str
    command: tuple[str, ...] = ()  # compiles the reproducer
    output: str | None = None  # the folder to share, where one was written
    file_name: str = ""
    size: int = 0
    original_size: int = 0  # of the user's code with its headers folded in, and without comments
    surviving: float = 0  # the reproducer's tokens, as a share of that code's
    best_file: str | None = None  # private, like `names_file`
    names_file: str | None = None
    needed: tuple[Needed, ...] = ()
    kept: tuple[str, ...] = ()  # what --keep let through
    evidence: Evidence | None = None
    resumed: bool = False
    exhausted: bool = False  # no pass can take more away
    history: tuple[Milestone, ...] = ()
    trials: int = 0
    search_seconds: float = 0
