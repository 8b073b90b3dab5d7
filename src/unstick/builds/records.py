"""What a build reports. Times are in seconds and sizes in bytes."""

from msgspec import Struct

from unstick.process.supervise import Stop

SCHEMA = 1


class StageRun(Struct, frozen=True, array_like=True):
    name: str
    arch: str
    start: float  # into its compile
    end: float
    cpu: float
    memory: int


class Record(Struct, frozen=True):
    """What a launcher leaves for its build. Its moments are on the monotonic clock."""

    argv: list[str]
    directory: str
    environment: dict[str, str] | None  # only where a search can take the compile
    source: str
    output: str
    queued: float
    abandoned: list[tuple[float, float, float]]  # start, end and CPU time of each run that gave way
    started: float
    ended: float
    cpu: float
    peak_memory: int
    stages: list[StageRun]
    status: int
    stop: Stop | None
    stuck_in: str | None
    explanation: str
    next_command: str


class Span(Struct, frozen=True):
    """Since the build began."""

    start: float
    end: float


class StageCost(Struct, frozen=True):
    name: str
    arch: str
    start: float
    end: float
    cpu_seconds: float
    memory: int


class Compile(Struct, frozen=True):
    file: str  # the source, or the output of a link
    output: str
    command: list[str]
    directory: str
    status: int
    queued: float
    start: float  # of the run that counted
    end: float
    cpu_seconds: float
    memory: int
    stages: list[StageCost]
    abandoned: list[Span]  # runs that gave way to older compiles
    searchable: bool  # `unstick why FILE` can take it
    stop: Stop | None = None
    stage: str | None = None  # where it was stopped
    explanation: str = ""
    next_command: str = ""

    @property
    def seconds(self) -> float:
        return self.end - self.start

    @property
    def held_back(self) -> float:
        return self.start - self.queued


class Total(Struct, frozen=True):
    name: str
    cpu_seconds: float
    share: float


class BuildReport(Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    command: list[str]
    directory: str
    status: int  # the command's own, negative for a signal; 124 at a time limit and 137 at a memory limit
    stop: Stop | None  # why the whole build was stopped
    explanation: str
    seconds: float
    peak_memory: int  # of the whole tree, unstick included
    max_memory: int | None  # None for what the machine can give
    cpu_seconds: float  # of the compiles
    lost_seconds: float  # CPU time of the runs that gave way
    compiles: list[Compile]  # in the order that they came
    slowest: list[int]  # these three are indices into `compiles`
    largest: list[int]
    critical_path: list[int]  # estimated from when each began and ended
    stages: list[Total]
    architectures: list[Total]
    memory_over_time: list[tuple[float, int]]
