"""Measures a running tree by stage, and stops it at a limit."""

import contextlib
import time
from collections.abc import Callable
from enum import StrEnum

from unstick.process import policy
from unstick.process.child import Child
from unstick.process.procfs import Process, command_line
from unstick.process.share import LONGEST_PAUSE, Share
from unstick.process.tuples import NamedTuple
from unstick.units import GB, UNLIMITED

_FASTEST_GROWTH = 4 * GB  # per second; it sets how often to look when a limit is near


class Stop(StrEnum):
    """Why unstick ended a command. It is kept apart from the command's exit status."""

    TIME = "time"
    MEMORY = "memory"
    HOST_MEMORY = "host_memory"
    CANCELLED = "cancelled"
    GAVE_WAY = "gave_way"  # to older compiles; it runs again


class Limits(NamedTuple):
    wall: float = UNLIMITED
    cpu: float = UNLIMITED
    memory: float = UNLIMITED


class Stage:
    """One run of one of the compiler's programs, with whatever that started."""

    def __init__(self, name: str, argv: list[str], started: float) -> None:
        self.name = name
        self.argv = argv
        self.started = self.last_seen = started  # seconds into the command
        self.gone_by: float | None = None  # the first sample without it
        self.memory = self.peak_memory = 0
        self.running = True
        self.cpu_by_pid: dict[int, float] = {}

    @property
    def cpu(self) -> float:
        return sum(self.cpu_by_pid.values())


StageNamer = Callable[[list[str]], str | None]


class Usage:
    """What a command has used so far."""

    def __init__(self, name_stage: StageNamer) -> None:
        self.wall = self.cpu = 0.0
        self.memory = self.peak_memory = 0
        self.mapped_at_peak = 0  # by the largest process
        self.stages: list[Stage] = []
        self.stop: Stop | None = None
        self.doing = ""  # for others to show; a watcher may set it
        self._name_stage = name_stage
        self._stage_of: dict[tuple[int, str], Stage | None] = {}
        self._cpu_by_pid: dict[int, float] = {}

    @property
    def busiest(self) -> Stage | None:
        """The running stage that has cost most; the last one seen where none runs."""
        running = [stage for stage in self.stages if stage.running] or self.stages[-1:]
        by_memory = self.stop in (Stop.MEMORY, Stop.HOST_MEMORY)
        return max(running, key=lambda stage: stage.memory if by_memory else stage.cpu, default=None)

    def record(self, processes: list[Process]) -> None:
        for stage in self.stages:
            stage.running, stage.memory = False, 0
        owners: dict[int, Stage | None] = {}
        for process in processes:
            self._cpu_by_pid[process.pid] = process.cpu
            owner = owners[process.pid] = self._stage(process, owners.get(process.parent))
            if owner:
                owner.running, owner.last_seen = True, self.wall
                owner.cpu_by_pid[process.pid] = process.cpu
                owner.memory += process.memory
                owner.peak_memory = max(owner.peak_memory, owner.memory)
        for stage in self.stages:
            stage.gone_by = None if stage.running else stage.gone_by or self.wall
        self.cpu = sum(self._cpu_by_pid.values())
        self.memory = sum(process.memory for process in processes)
        if self.memory > self.peak_memory:
            self.peak_memory = self.memory
            self.mapped_at_peak = max(processes, key=lambda process: process.memory).mapped

    def _stage(self, process: Process, inherited: Stage | None) -> Stage | None:
        key = (process.pid, process.name)  # exec changes the name
        if key not in self._stage_of:
            argv = command_line(process.pid)
            if not argv:
                return inherited
            name = self._name_stage(argv)
            if name and not (inherited and inherited.name == name):
                inherited = Stage(name, argv, self.wall)
                self.stages.append(inherited)
            self._stage_of[key] = inherited
        return self._stage_of[key]


def supervise(
    child: Child,
    limits: Limits,
    name_stage: StageNamer = lambda argv: None,
    watch: Callable[[Usage], Stop | None] = lambda usage: None,
    longest_pause: float = LONGEST_PAUSE,
    share: Share | None = None,
) -> Usage:
    """Waits for the child, or kills it. `watch` sees every sample and may give a reason to stop.

    Without a `share` it is held to the host's memory alone.
    """
    usage = Usage(name_stage)
    with contextlib.nullcontext(share) if share else Share() as share:
        while not child.wait(_pause(usage, limits, min(longest_pause, share.pause))):
            usage.wall = time.monotonic() - child.started
            usage.record(child.processes())
            if usage.memory > limits.memory:
                usage.stop = Stop.MEMORY
            elif usage.wall >= limits.wall or usage.cpu >= limits.cpu:
                usage.stop = Stop.TIME
            else:
                usage.stop = watch(usage) or stop_for(share, usage.memory, usage.cpu, usage.doing)
            if usage.stop:
                child.kill()
                return usage
    usage.wall = time.monotonic() - child.started
    usage.cpu = max(usage.cpu, child.cpu)
    return usage


def _pause(usage: Usage, limits: Limits, longest: float) -> float:
    """Shorter at first, when stages are, and near a limit."""
    to_limit = min((limits.memory - usage.memory) / _FASTEST_GROWTH, limits.wall - usage.wall, limits.cpu - usage.cpu)
    return max(0.01, min(longest, max(usage.wall / 3, longest / 6), to_limit))


def stop_for(share: Share, memory: int, cpu: float = 0, doing: str = "", passing: int = 0) -> Stop | None:
    """Reports a tree's memory, and says why it has to be killed, if it has to."""
    verdict = share.report(memory, cpu, doing, passing)
    if verdict == policy.YIELD:
        return Stop.GAVE_WAY
    return share.short_in and (Stop.MEMORY if share.short_in.spare is None else Stop.HOST_MEMORY)
