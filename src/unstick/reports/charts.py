"""Lays a report's charts out as boxes, points and lines for the page to draw."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from unstick import names
from unstick.blame.records import Frame, WhyReport
from unstick.builds.records import BuildReport
from unstick.comparison.records import CompareReport
from unstick.remedies.records import FixReport
from unstick.reports.terminal import shown_path
from unstick.trials.records import StageCost
from unstick.units import duration, size


class Size(NamedTuple):
    width: int = 960
    left: int = 70  # room for the scale
    height: int = 220
    row: int = 22


SIZE = Size()
_PLOT_WIDTH = SIZE.width - SIZE.left - 20
_COLOURS = ("#4c78a8", "#e1812c", "#3a923a", "#c03d3e", "#9372b2", "#17a2b8", "#845b53", "#7f7f7f")
_CHARACTER = 7  # its width in a label
_MOST_ROWS = 150


class Box(NamedTuple):
    x: float
    y: float
    width: float
    colour: str
    title: str

    @property
    def label(self) -> str:
        return self.title[: int(self.width / _CHARACTER)] if self.width > 4 * _CHARACTER else ""


class Area(NamedTuple):
    points: str
    colour: str
    title: str


class Point(NamedTuple):
    x: float
    y: float
    colour: str
    title: str


@dataclass
class Chart:
    title: str
    height: float = SIZE.height + 30
    boxes: list[Box] = field(default_factory=list)
    areas: list[Area] = field(default_factory=list)
    points: list[Point] = field(default_factory=list)
    x_ticks: list[tuple[float, str]] = field(default_factory=list)
    y_ticks: list[tuple[float, str]] = field(default_factory=list)
    legend: dict[str, str] = field(default_factory=dict)
    listing: list[tuple[str, str, float, str]] = field(default_factory=list)  # place, share, heat and source text

    def colour(self, name: str) -> str:
        return self.legend.setdefault(name, _COLOURS[len(self.legend) % len(_COLOURS)])

    def x_axis(self, top: float, show: Callable[[float], str]) -> Callable[[float], float]:
        self.x_ticks = [(SIZE.left + _PLOT_WIDTH * step / 4, show(top * step / 4)) for step in range(5)]
        return lambda value: SIZE.left + _PLOT_WIDTH * value / (top or 1)

    def y_axis(self, top: float, show: Callable[[float], str]) -> Callable[[float], float]:
        def y(value: float) -> float:
            return SIZE.height - (SIZE.height - 12) * value / (top or 1)

        self.y_ticks = [(y(top * step / 4), show(top * step / 4)) for step in range(5)]
        return y


def charts_of(report: object) -> list[Chart]:
    match report:
        case WhyReport():
            charts = [_flame(report.inlined), _listing(report), _memory("Memory over CPU time", report.stages)]
        case FixReport():
            charts = [_trade(report), *charts_of(report.why)]
        case CompareReport():
            charts = [_memory(f"Memory over CPU time: {build.label}", build.stages) for build in report.builds]
            timed = [(it.label, it.seconds, it.kernel_time) for it in report.builds if it.kernel_time is not None]
            charts.insert(0, _scatter("Kernel time against compile time", timed, lambda time: f"{time:.3g}"))
        case BuildReport():
            charts = [_timeline(report), _build_memory(report)]
        case _:
            charts = []
    return [chart for chart in charts if chart.boxes or chart.areas or chart.points or chart.listing]


def _flame(frames: Sequence[Frame]) -> Chart:
    total = sum(frame.size for frame in frames) or 1

    def boxes(frames: Sequence[Frame], x: float, depth: int) -> Iterator[Box]:
        for frame in frames:
            width = SIZE.width * frame.size / total
            title = names.brief(frame.name) + f" x{frame.copies:,}" * (frame.copies > 1)
            colour = _COLOURS[1] if frame.own else _COLOURS[0]
            yield Box(x, depth * SIZE.row, width, colour, f"{title}: {frame.size:,} instructions")
            yield from boxes(frame.inside, x, depth + 1)
            x += width

    chart = Chart("Inlined code, by estimated size", boxes=list(boxes(frames, 0, 0)))
    chart.height = max((box.y for box in chart.boxes), default=0) + SIZE.row
    chart.legend = {"your code": _COLOURS[1], "libraries": _COLOURS[0]}
    return chart


def _listing(report: WhyReport) -> Chart:
    hottest = max((line.share for line in report.lines), default=0) or 1
    rows = [
        (
            f"{shown_path(it.file)}:{it.line}",
            f"{it.share:.1%}" if it.share else "",
            math.sqrt(it.share / hottest),
            it.text,
        )
        for it in report.lines
    ]
    return Chart("Source, by its share of that code", listing=rows)


def _memory(title: str, stages: Sequence[StageCost]) -> Chart:
    chart = Chart(title)
    x = chart.x_axis(sum(cost.cpu for cost in stages), duration)
    y = chart.y_axis(max((cost.memory for cost in stages), default=0), size)
    start = 0.0
    for cost in stages:
        trace = cost.trace or ((0.0, cost.memory),)
        curve = [(0, 0), *trace, (cost.cpu, trace[-1][1]), (cost.cpu, 0)]
        points = " ".join(f"{x(start + at):.1f},{y(memory):.1f}" for at, memory in curve)
        figures = f"{'over ' * (not cost.finished)}{duration(cost.cpu)}, {size(cost.memory)}"
        chart.areas.append(Area(points, chart.colour(cost.stage), f"{cost.stage}: {figures}"))
        start += cost.cpu
    return chart


def _trade(report: FixReport) -> Chart:
    fixes = [fix for fix in (report.best, *report.alternatives) if fix]
    rows = [
        (
            fix.title + " (estimated)" * (not fix.measured_slowdown),
            fix.after.seconds,
            fix.measured_slowdown or fix.estimated_slowdown,
        )
        for fix in fixes
    ]
    original = (
        "the original" + " (its compile time is a lower bound)" * (not report.before.finished),
        report.before.seconds,
        1.0,
    )
    return _scatter(
        "Kernel time against compile time", [*rows, original] if rows else [], lambda ratio: f"{ratio:.2f}x"
    )


def _scatter(title: str, rows: Sequence[tuple[str, float, float]], show: Callable[[float], str]) -> Chart:
    chart = Chart(title)
    x = chart.x_axis(1.05 * max((row[1] for row in rows), default=0), duration)
    y = chart.y_axis(1.1 * max((row[2] for row in rows), default=0), show)
    for name, seconds, time in rows:
        chart.points.append(
            Point(x(seconds), y(time), chart.colour(name), f"{name}: {duration(seconds)}, {show(time)}")
        )
    chart.points.reverse()  # the first is drawn on top
    return chart


def _timeline(report: BuildReport) -> Chart:
    longest = sorted(report.compiles, key=lambda it: -it.seconds)[:_MOST_ROWS]
    chart = Chart("The longest compiles, by stage", height=len(longest) * SIZE.row + 30)
    x = chart.x_axis(report.seconds, duration)
    for row, it in enumerate(sorted(longest, key=lambda it: it.queued)):
        spans = [("held back", it.queued, it.start), *((stage.name, stage.start, stage.end) for stage in it.stages)]
        for name, start, end in spans:
            if x(end) - x(start) > 0.5:
                title = f"{shown_path(it.file)}: {name}, {duration(end - start)}"
                chart.boxes.append(Box(x(start), row * SIZE.row, x(end) - x(start), chart.colour(name), title))
    return chart


def _build_memory(report: BuildReport) -> Chart:
    chart = Chart("Memory of the whole build")
    x, y = chart.x_axis(report.seconds, duration), chart.y_axis(max(report.peak_memory, report.max_memory or 0), size)
    curve = [(0, 0), *report.memory_over_time, (report.seconds, 0)]
    points = " ".join(f"{x(at):.1f},{y(memory):.1f}" for at, memory in curve)
    chart.areas.append(Area(points, _COLOURS[0], f"peak: {size(report.peak_memory)}"))
    return chart
