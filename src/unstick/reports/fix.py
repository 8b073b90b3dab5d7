"""`fix`: the change, what it was measured to do, and the other choices."""

import os
import shlex
from collections.abc import Sequence

from unstick import names
from unstick.remedies.records import Figures, Fix, FixReport
from unstick.reports.terminal import Page, shown_path
from unstick.reports.why import render_diagnosis
from unstick.toolchains.base import Kernel
from unstick.units import duration, size

_DIFF_LINES = 60
_COLUMNS = ("compile", "memory", "registers", "spills", "kernel time", "")


def render_fix(page: Page, report: FixReport, compile_words: Sequence[str], patch_file: str | None) -> None:
    render_diagnosis(page, report.why)
    best = report.best
    if report.verdict == "healthy" and not best:
        page.line("There is nothing to fix.")
        return
    page.line()
    if best:
        render_best(page, best)
    else:
        page.line("Nothing that was tried makes it compile much faster and keeps the kernel's speed.", "bold")
    page.line()
    rows = [(*_cells(report, report.before), _original_time(report), "the original")]
    for fix in filter(None, (best, *report.alternatives)):
        label = "* " * (fix is best) + fix.title + f" ({fix.risk})" * bool(fix.risk)
        rows.append((*_cells(report, fix.after), kernel_time(fix), label))
    page.table(_COLUMNS, rows)
    for attempt in report.tried:
        page.line(f"  Tried {attempt.title}: {attempt.result}.", "dim")
    page.line()
    for note in (*measurement_notes(report), *(best.notes if best else ()), *report.notes):
        page.line(note)
    _render_next_step(page, report, compile_words, patch_file)


def measurement_notes(report: FixReport) -> list[str]:
    notes = ["Compile is the CPU time of the device stages."]
    if report.best and report.best.after.command_seconds is not None:
        notes[0] += f" Your own command, on a patched copy, succeeded in {duration(report.best.after.command_seconds)}."
    if not (reference := report.reference):
        return [
            *notes,
            "Kernel time is estimated, not measured. To measure it, add --run '{output}' on a machine with a GPU.",
        ]
    notes.append(f"Results were compared with {reference.title}, to a relative {reference.tolerance:g}.")
    if not reference.is_original:
        notes[-1] += " That is the least changed build that compiles; times are relative to the fastest."
    return notes


def kernel_time(fix: Fix) -> str:
    if fix.measured_slowdown is None:
        return f"est. {fix.estimated_slowdown:.2f}x"
    return f"{fix.kernel_time:.4g} ({fix.measured_slowdown:.2f}x)"


def guilty_kernel(report: FixReport, figures: Figures) -> Kernel | None:
    blamed = {names.instance(finding.kernel or "") for finding in report.why.findings[:1]}
    return max(figures.kernels, key=lambda it: (names.instance(it.name) in blamed, it.registers), default=None)


def render_best(page: Page, best: Fix) -> None:
    page.line(f"Fix: {best.title}.", "bold")
    if best.patch:
        page.diff(best.patch, _DIFF_LINES)


def _cells(report: FixReport, figures: Figures) -> tuple[str, ...]:
    bound = ">" * (not figures.finished)
    kernel = guilty_kernel(report, figures)
    spills = f"{kernel.spill_stores + kernel.spill_loads + kernel.callee_spills:,} B" if kernel else "unknown"
    return (
        bound + duration(figures.seconds),
        bound + size(figures.memory),
        str((kernel and kernel.registers) or "unknown"),
        spills,
    )


def _original_time(report: FixReport) -> str:
    return f"{report.reference.kernel_time:.4g} (1.00x)" if report.reference and report.reference.is_original else ""


def _render_next_step(page: Page, report: FixReport, compile_words: Sequence[str], patch_file: str | None) -> None:
    best = report.best
    if not best:
        page.next_command(["unstick", "compare", "--toolkit", "VERSION", *compile_words], "To try another release")
        page.next_command(["unstick", "reduce", *compile_words], "To report it")
        return
    render_how_to_apply(page, best, report.patch_root, report.applied, compile_words, patch_file)


def render_how_to_apply(
    page: Page, best: Fix, root: str, applied: bool, compile_words: Sequence[str], patch_file: str | None
) -> None:
    if best.flags:
        removal = f", and remove {shlex.join(best.remove_flags)}" if best.remove_flags else ""
        page.line(f"Next: add {shlex.join(best.flags)} to your command{removal}", "bold")
    if best.toolkit:
        page.line(f"Next: compile with {best.toolkit}", "bold")
    if applied:
        page.line(f"The patch is applied, in {root}", "bold")
    elif best.patch and patch_file and patch_file != "-":
        page.next_command(["patch", "-p1", "-d", shown_path(root), "-i", os.path.abspath(patch_file)])
    elif best.patch:
        page.next_command(["unstick", "fix", "--apply", *compile_words])
