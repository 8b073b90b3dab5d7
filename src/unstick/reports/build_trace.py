"""A build in the Trace Event format, which Perfetto and chrome://tracing open."""

import os

import msgspec

from unstick.builds.records import BuildReport
from unstick.units import MB

_STAGE_TRACKS = 100  # each slot's tracks: the compile, then its stages, several at once under --threads


def chrome_trace(report: BuildReport) -> bytes:
    events: list[dict[str, object]] = [{"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "build"}}]
    tracks: set[int] = set()

    def add(name: str, kind: str, track: int, start: float, end: float, **details: object) -> None:
        times = {"ts": round(start * 1e6), "dur": round(end * 1e6) - round(start * 1e6)}
        events.append({"ph": "X", "pid": 1, "tid": track, "name": name, "cat": kind, **times, "args": details})
        tracks.add(track)

    slots: list[float] = []
    critical = set(report.critical_path)
    for index, compile in enumerate(report.compiles):
        name, track = os.path.basename(compile.file), _free_lane(slots, compile.queued, compile.end) * _STAGE_TRACKS
        add(f"{name} waits", "waiting", track, compile.queued, compile.start)
        for run in compile.abandoned:
            add(f"{name} gives way", "abandoned", track, run.start, run.end)
        details = {"file": compile.file, "memory_mb": compile.memory // MB, "status": compile.status}
        add(name, "compile", track, compile.start, compile.end, **details, critical=index in critical)
        lanes: list[float] = []
        for stage in compile.stages:
            lane = min(_free_lane(lanes, stage.start, stage.end), _STAGE_TRACKS - 1)
            title = f"{stage.name} {stage.arch}".strip()
            add(title, "stage", track + lane, stage.start, stage.end, memory_mb=stage.memory // MB)
    for track in sorted(tracks):
        title = f"slot {track // _STAGE_TRACKS + 1}"
        events.append({"ph": "M", "pid": 1, "tid": track, "name": "thread_name", "args": {"name": title}})
    for at, memory in report.memory_over_time:
        events.append({"ph": "C", "pid": 1, "name": "memory", "ts": round(at * 1e6), "args": {"MB": memory // MB}})
    return msgspec.json.encode({"traceEvents": events, "displayTimeUnit": "ms"})


def _free_lane(ends: list[float], start: float, end: float) -> int:
    lane = next((lane for lane, busy_until in enumerate(ends) if busy_until <= start), len(ends))
    ends[lane : lane + 1] = [end]
    return lane
