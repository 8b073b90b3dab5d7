"""A variation of a compile, and how it went."""

from enum import StrEnum

from msgspec import Struct, field

from unstick.source.edits import Edit
from unstick.toolchains.base import Products, Request
from unstick.toolchains.launch import DEVICE_STAGES
from unstick.units import UNLIMITED


class Change(Struct, frozen=True):
    """What differs from the user's compile."""

    edits: tuple[Edit, ...] = ()
    flags: tuple[str, ...] = ()
    remove_flags: tuple[str, ...] = ()
    compiler: str | None = None  # the path of another toolkit's driver


class Allowance(Struct, frozen=True):
    cpu: float  # seconds, for all stages together
    memory: float = UNLIMITED
    patience: float = 0  # a stage may also run this many times as long as the costliest before it
    wall: float = UNLIMITED


class Trial(Struct, frozen=True):
    request: Request
    allowance: Allowance
    change: Change = Change()
    fresh: bool = False  # measure, whatever the cache holds


class Ending(StrEnum):
    FINISHED = "finished"
    REJECTED = "rejected"
    CRASHED = "crashed"
    OUT_OF_TIME = "out_of_time"
    OUT_OF_MEMORY = "out_of_memory"
    CANCELLED = "cancelled"


class StageCost(Struct, frozen=True):
    stage: str
    cpu: float
    memory: int
    finished: bool = True  # if not, the figures are lower bounds
    trace: tuple[tuple[float, int], ...] = ()  # its memory at some points of its CPU time


class Outcome(Struct, frozen=True):
    ending: Ending
    stages: tuple[StageCost, ...] = ()
    cpu: float = 0
    wall: float = 0
    memory: int = 0  # the tree's peak
    message: str = ""  # the compiler's, where it failed
    products: Products = field(default_factory=Products)

    @property
    def finished(self) -> bool:
        return self.ending == Ending.FINISHED

    @property
    def cut_off(self) -> bool:
        return self.ending in (Ending.OUT_OF_TIME, Ending.OUT_OF_MEMORY)

    @property
    def stopped_in(self) -> str | None:
        """The stage that did not end."""
        return next((cost.stage for cost in self.stages if not cost.finished), None)

    @property
    def device_stages(self) -> list[StageCost]:
        return [cost for cost in self.stages if cost.stage in DEVICE_STAGES]

    @property
    def device_cpu(self) -> float:
        return sum(cost.cpu for cost in self.device_stages)

    @property
    def device_memory(self) -> int:
        return max((cost.memory for cost in self.device_stages), default=0)

    def cpu_of(self, stage: str) -> float:
        return sum(cost.cpu for cost in self.stages if cost.stage == stage)

    def memory_of(self, stage: str) -> int:
        return max((cost.memory for cost in self.stages if cost.stage == stage), default=0)
