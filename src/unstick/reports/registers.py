"""`fix --max-registers`: the change that saves the registers, what it costs, and the other choices."""

from collections.abc import Sequence

from unstick import names
from unstick.comparison import differences
from unstick.comparison.records import Resources
from unstick.comparison.register_records import Choice, RegisterReport
from unstick.reports.compare_kernels import occupancy_cell
from unstick.reports.fix import kernel_time, render_best, render_how_to_apply
from unstick.reports.terminal import Page

_COLUMNS = ("registers", "spill st/ld", "stack", "occupancy", "kernel time", "")


def render_registers(page: Page, report: RegisterReport, words: Sequence[str], patch_file: str | None) -> None:
    at, worst = max(enumerate(report.kernels), key=lambda item: item[1].registers)
    name = names.brief(worst.name)
    if report.verdict == "healthy":
        page.line(f"No kernel needs more than {report.target}: the most is {worst.registers}, in {name}.", "bold")
        page.line("There is nothing to fix.")
        return
    others = f" {len(report.kernels) - 1:,} more are over it; the table is of this one." * bool(report.kernels[1:])
    page.line(f"{name} uses {worst.registers} registers; the target is {report.target}.{others}", "bold")
    page.line()
    if report.best:
        render_best(page, report.best)
    elif report.reference and any(choice.meets_target and not choice.risk for choice in report.alternatives):
        page.line("Nothing that meets the target runs faster than the original, so keep the code as it is.", "bold")
    else:
        page.line("Nothing that was tried meets the target safely.", "bold")
    page.line()
    page.table(_COLUMNS, _rows(report, at))
    for attempt in report.tried:
        page.line(f"  Tried {attempt.title}: {attempt.result}.", "dim")
    page.line()
    for note in (*_cautions(report), *(report.best.notes if report.best else ()), *report.notes):
        page.line(note)
    if report.best:
        render_how_to_apply(page, report.best, report.patch_root, report.applied, words, patch_file)


def _rows(report: RegisterReport, at: int) -> list[tuple[str, ...]]:
    measured = f"{report.reference.kernel_time:.4g} (1.00x)" if report.reference else ""
    rows = [(*_cells(report.kernels[at]), measured, "the original")]
    if like := report.like:
        pairs = differences.matched(like.kernels, [report.kernels[at]])
        reference = report.reference and report.reference.kernel_time
        time = f"{like.kernel_time:.4g} ({like.kernel_time / reference:.2f}x)" if like.kernel_time and reference else ""
        rows += [(*_cells(good), time, f"the original with {like.label}") for good, now in pairs if good and now]
    for choice in filter(None, (report.best, *report.alternatives)):
        rows.append((*_cells(choice.kernels[at]), kernel_time(choice), "* " * (choice is report.best) + _label(choice)))
    return rows


def _label(choice: Choice) -> str:
    return choice.title + " (misses the target)" * (not choice.meets_target) + f" ({choice.risk})" * bool(choice.risk)


def _cells(kernel: Resources) -> tuple[str, ...]:
    spills = f"{kernel.spill_stores:,}/{kernel.spill_loads:,}" + f" +{kernel.callee_spills:,}" * bool(
        kernel.callee_spills
    )
    return str(kernel.registers), spills, f"{kernel.stack:,}", occupancy_cell(kernel)


def _cautions(report: RegisterReport) -> list[str]:
    if report.reference:
        return [f"Results were compared with the original's, to a relative {report.reference.tolerance:g}."]
    notes = []
    if report.best:
        pairs = list(zip(report.kernels, report.best.kernels, strict=True))
        if spilled := sum(max(0, after.spills - before.spills) for before, after in pairs):
            notes.append(f"This adds {spilled:,} bytes of spills, and may well make the kernel slower.")
        elif moved := sum(max(0, after.stack - before.stack) for before, after in pairs):
            notes.append(f"This moves {moved:,} bytes from registers to the stack, which may make the kernel slower.")
        if all(occupancy_cell(before) == occupancy_cell(after) for before, after in pairs):
            notes.append("Occupancy stays as it was, so expect no gain in speed.")
    return [
        *notes,
        "Kernel time is estimated, and leaves out what occupancy gives back. "
        "To measure it, add --run '{output}' on a machine with a GPU.",
    ]
