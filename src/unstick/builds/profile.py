"""Turns what a build's launchers recorded into its report."""

import bisect
import marshal
import os
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable

import msgspec

from unstick.builds.records import BuildReport, Compile, Record, Span, StageCost, Total
from unstick.builds.run import Ran
from unstick.guarding import stopped
from unstick.guarding.compile import STATUS
from unstick.process.supervise import Limits, Stop
from unstick.toolchains.base import Command, is_relevant
from unstick.trials import saved
from unstick.units import UNLIMITED, duration, size

_RANKED = 10
_UNSEEN = "other"
_CLOCK_SLACK = 0.005


def profile(argv: list[str], directory: str, limits: Limits, ran: Ran) -> BuildReport:
    """It also keeps each file's command, for `unstick why FILE`."""
    records = sorted(map(_read, ran.records), key=lambda record: record.queued)
    _remember(records)
    compiles = [_compile(record, ran.began) for record in records]
    cpu = sum(compile.cpu_seconds for compile in compiles)
    stages = [stage for compile in compiles for stage in compile.stages]
    # The drivers, the assembler and the linker, and whatever ended between two samples.
    unseen = max(cpu - sum(stage.cpu_seconds for stage in stages), 0)
    peak = max([*(memory for _, memory in ran.memory), *(compile.memory for compile in compiles)], default=0)
    return BuildReport(
        command=list(map(_valid, argv)),
        directory=_valid(directory),
        status=_status(ran, compiles),
        stop=ran.stop,
        explanation=_explanation(ran, limits),
        seconds=ran.seconds,
        peak_memory=peak,
        max_memory=None if limits.memory == UNLIMITED else int(limits.memory),
        cpu_seconds=cpu,
        lost_seconds=sum(lost for record in records for _, _, lost in record.abandoned),
        compiles=compiles,
        slowest=_ranked(compiles, lambda compile: compile.seconds),
        largest=_ranked(compiles, lambda compile: compile.memory),
        critical_path=critical_path(compiles),
        stages=_totals([*((stage.name, stage.cpu_seconds) for stage in stages), (_UNSEEN, unseen)], cpu),
        architectures=_totals(((stage.arch, stage.cpu_seconds) for stage in stages if stage.arch), cpu),
        memory_over_time=[(round(at, 3), memory) for at, memory in ran.memory],
    )


def critical_path(compiles: list[Compile]) -> list[int]:
    """Back from the last to end, each time to the one that ended just before it could start, and so let it."""
    by_end = sorted(range(len(compiles)), key=lambda index: compiles[index].end)
    ends = [compiles[index].end for index in by_end]
    path, place = [], len(by_end) - 1
    while place >= 0:
        path.append(by_end[place])
        place = min(bisect.bisect_right(ends, compiles[path[-1]].start + _CLOCK_SLACK), place) - 1
    return path[::-1]


def _read(packed: bytes) -> Record:
    fields = marshal.loads(zlib.decompress(packed))
    if environment := fields["environment"]:
        fields["environment"] = {name: value for name, value in environment.items() if is_relevant(name)}
    return msgspec.convert(fields, Record)


def _remember(records: list[Record]) -> None:
    """Of several compiles of one file, the costliest counts."""
    commands = {
        os.path.join(record.directory, record.source): Command(tuple(record.argv), record.directory, record.environment)
        for record in sorted(records, key=lambda record: record.cpu)
        if record.environment is not None
    }
    for source, command in commands.items():
        if os.path.isfile(source):
            saved.save_built(source, command)


def _compile(record: Record, began: float) -> Compile:
    def path(name: str) -> str:
        return _valid(name and os.path.normpath(os.path.join(record.directory, name)))

    start = record.started - began
    stages = [
        StageCost(it.name, it.arch.replace("compute_", "sm_"), start + it.start, start + it.end, it.cpu, it.memory)
        for it in record.stages
    ]
    return Compile(
        file=path(record.source or record.output) or _valid(os.path.basename(record.argv[0])),
        output=path(record.output),
        command=list(map(_valid, record.argv)),
        directory=_valid(record.directory),
        status=record.status,
        queued=record.queued - began,
        start=start,
        end=record.ended - began,
        cpu_seconds=record.cpu,
        memory=record.peak_memory,
        stages=stages,
        abandoned=[Span(first - began, last - began) for first, last, _ in record.abandoned],
        searchable=record.environment is not None and os.path.isfile(os.path.join(record.directory, record.source)),
        stop=record.stop,
        stage=record.stuck_in,
        explanation=_valid(record.explanation),
        next_command=_valid(record.next_command),
    )


def _status(ran: Ran, compiles: list[Compile]) -> int:
    """A build that failed because a compile met a limit ends with that limit's status, and not with make's 2."""
    limits = [STATUS[compile.stop] for compile in compiles if compile.stop and compile.stop in STATUS]
    return limits[0] if limits and ran.status and not ran.stop else ran.status


def _explanation(ran: Ran, limits: Limits) -> str:
    if not ran.stop:
        return ""
    text = f"stopped the build {stopped.reason(ran.stop, limits, ran.short_in)}, after {duration(ran.seconds)}."
    if ran.largest and ran.stop in (Stop.MEMORY, Stop.HOST_MEMORY):
        text += f" {_valid(ran.largest.name)} held {size(ran.largest.memory)}, outside any compiler."
    return text


def _ranked(compiles: list[Compile], cost: Callable[[Compile], float]) -> list[int]:
    return sorted(range(len(compiles)), key=lambda index: -cost(compiles[index]))[:_RANKED]


def _totals(costs: Iterable[tuple[str, float]], whole: float) -> list[Total]:
    sums: dict[str, float] = defaultdict(float)
    for name, seconds in costs:
        sums[name] += seconds
    totals = [Total(name, seconds, seconds / max(whole, seconds)) for name, seconds in sums.items() if seconds]
    return sorted(totals, key=lambda total: -total.cpu_seconds)


def _valid(text: str) -> str:
    """JSON cannot hold the bytes of a path that is not UTF-8."""
    return os.fsencode(text).decode(errors="replace")
