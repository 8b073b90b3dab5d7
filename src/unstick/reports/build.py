"""The end of a build: what it cost and where, then what was stopped, which is last so that it is seen."""

from unstick.builds.records import BuildReport, Compile, Total
from unstick.process.supervise import Stop
from unstick.reports.terminal import Page, shown_path
from unstick.toolchains.launch import DEVICE_STAGES
from unstick.trials.options import Options
from unstick.units import duration, size

_ROWS, _STEPS, _EXPLAINED, _INTERRUPTED_EXPLAINED = 5, 6, 10, 3
_NOTICED_WAIT = 0.25


def render_build(page: Page, report: BuildReport, quiet: bool = False) -> None:
    if not quiet:
        page.line()
        _render_costs(page, report)
    at_limit = [compile for compile in report.compiles if compile.explanation and compile.stop != Stop.CANCELLED]
    interrupted = [compile for compile in report.compiles if compile.explanation and compile.stop == Stop.CANCELLED]
    interrupted = sorted(interrupted, key=lambda compile: -compile.cpu_seconds)[:_INTERRUPTED_EXPLAINED]
    for compile in at_limit[:_EXPLAINED]:
        page.line()
        page.line(compile.explanation)
    if at_limit[_EXPLAINED:]:
        page.line(f"... and {len(at_limit) - _EXPLAINED:,} more were stopped; --json lists them.")
    if report.explanation:
        page.line()
        page.line(f"unstick: {report.explanation}", "bold")
    for compile in interrupted:
        page.line(f"Still running after {duration(compile.seconds)}:")
        page.line(compile.explanation.partition("\n")[2])
    slow = [compile for compile in report.compiles if compile.searchable and _is_slow(compile)]
    if slow and not (quiet or at_limit or interrupted):
        page.line()
        page.next_command(["unstick", "why", shown_path(max(slow, key=lambda compile: compile.seconds).file)])


def _render_costs(page: Page, report: BuildReport) -> None:
    compiles = report.compiles
    limit = f" of {size(report.max_memory)}" if report.max_memory else ""
    counted = f"{len(compiles):,} compile{'s' * (len(compiles) != 1)}"
    page.line(
        f"unstick: {counted} in {duration(report.seconds)}; peak memory {size(report.peak_memory)}{limit}.", "bold"
    )
    if not compiles:
        return
    if held := sum(compile.held_back > _NOTICED_WAIT or bool(compile.abandoned) for compile in compiles):
        again = sum(bool(compile.abandoned) for compile in compiles)
        lost = f"; {again:,} gave way and ran again, at a cost of {duration(report.lost_seconds)} of CPU" * bool(again)
        page.line(f"{held:,} waited for memory{lost}.")
    rankings = {"slowest": report.slowest, "largest": report.largest}
    for title in list(rankings)[: 1 if len(compiles) <= _ROWS else 2]:
        page.line()
        page.table(("time", "memory", "mostly in", title), [_row(compiles[index]) for index in rankings[title][:_ROWS]])
    page.line()
    page.line(f"CPU time by stage: {_shares(report.stages)}")
    if report.architectures:
        page.line(f"By architecture: {_shares(report.architectures)}")
    if len(compiles) > 1:
        _render_critical_path(page, [compiles[index] for index in report.critical_path])


def _render_critical_path(page: Page, path: list[Compile]) -> None:
    longest = sorted(path, key=lambda compile: -compile.seconds)[:_STEPS]
    steps = [f"{it.file.rpartition('/')[2]} {duration(it.seconds)}" for it in sorted(longest, key=lambda it: it.start)]
    more = f", and {len(path) - _STEPS:,} shorter" * (len(path) > _STEPS)
    page.line(f"Critical path (estimate), {duration(sum(it.seconds for it in path))}: {' -> '.join(steps)}{more}")


def _row(compile: Compile) -> tuple[str, ...]:
    cut_off = ">" * bool(compile.stop)
    stage = max(compile.stages, key=lambda stage: stage.cpu_seconds, default=None)
    where = f"{stage.name} {stage.arch}".strip() if stage else ""
    return cut_off + duration(compile.seconds), cut_off + size(compile.memory), where, shown_path(compile.file)


def _shares(totals: list[Total]) -> str:
    return ", ".join(f"{total.name} {duration(total.cpu_seconds)} ({total.share:.0%})" for total in totals)


def _is_slow(compile: Compile) -> bool:
    stages, usual = [stage for stage in compile.stages if stage.name in DEVICE_STAGES], Options()
    too_large = any(stage.memory > usual.slow_memory for stage in stages)
    return too_large or sum(stage.cpu_seconds for stage in stages) > usual.slow_time
