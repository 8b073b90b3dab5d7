"""`reduce`: what was made, how much of the original is in it, and why it was withheld if it was."""

import shlex

from unstick.reduction.records import Kind, ReduceReport, Status, Symptom
from unstick.reports.terminal import Page, shown_path
from unstick.units import duration, size

STRUCTURE_REMAINS = (
    "Names, strings, comments and distinctive constants are replaced or gone, but the structure of the code remains."
)
_LISTED = 12


def render_reduce(page: Page, report: ReduceReport) -> None:
    if not report.symptom or not report.best_file:
        page.line(report.reason, "bold")
        return
    made = f"{report.size:,} bytes in which {symptom_text(report.symptom)}"
    if report.status == Status.WRITTEN:
        page.line(f"Wrote {report.output}: {report.file_name}, repro.sh and REPORT.md.", "bold")
        runs = len(report.evidence.runs) if report.evidence else 0
        page.line(f"The reproducer is {made}. It did so in {runs} of {runs} final runs.")
    else:
        page.line(f"Nothing was written. The best file has {made}.", "bold")
    page.line(f"It has {report.surviving:.1%} as many tokens as your {report.original_size:,} bytes of code.")
    page.line()
    if report.status == Status.WRITTEN:
        page.line(f"{STRUCTURE_REMAINS} Read it before you share it.")
        if report.kept:
            page.line(f"As you allowed, it holds: {', '.join(report.kept)}")
        page.line(f"The real names are in {shown_path(report.names_file or '')}. Keep that to yourself.")
    else:
        _render_withheld(page, report)
        page.line(f"The file is kept privately in {shown_path(report.best_file)}.")
    if not report.exhausted:
        page.line("The budget ended the search. The same command goes on from here.")


def symptom_text(symptom: Symptom) -> str:
    """To follow "in which"."""
    threshold, other = symptom.threshold, symptom.other_version
    if symptom.gap:
        what = "registers" if symptom.kind == Kind.REGISTERS else "bytes of spills"
        return f"a kernel needs at least {symptom.gap:,} more {what} than with CUDA {other}"
    text = {
        Kind.TIME: f"{symptom.stage} needs over {duration(threshold)} of CPU",
        Kind.MEMORY: f"{symptom.stage} needs over {size(threshold)}",
        Kind.CRASH: f"{symptom.stage or 'the compiler'} crashes",
        Kind.REGISTERS: f"a kernel needs at least {threshold:,.0f} registers",
        Kind.SPILLS: f"a kernel spills at least {threshold:,.0f} bytes",
        Kind.SCRIPT: "a test script finds a problem",
    }[symptom.kind]
    return text + f", unlike with CUDA {other}" * bool(other)


def _render_withheld(page: Page, report: ReduceReport) -> None:
    if report.status == Status.TOO_LARGE:
        page.line("That is much of your code, and a renamed algorithm is still the algorithm.")
        page.line("To write the folder all the same, run the command again with --allow-large.", "bold")
    elif report.status == Status.NEEDS_PRIVATE:
        page.line("No file without these parts of your code was seen to show the problem:")
        for part in report.needed[:_LISTED]:
            page.line(f"  {part.kind}  {part.keep[:200]}", "cyan")
        if report.needed[_LISTED:]:
            page.line(f"  and {len(report.needed) - _LISTED:,} more, which --json lists")
        allowing = shlex.join(f"--keep={part.keep}" for part in report.needed[:_LISTED])
        page.line(f"To allow them, run the command again with {allowing}", "bold")
    else:
        page.line(report.reason)
