"""`why`, as an expert would reply: the answer, the evidence, and what to do."""

import itertools
import math
from collections.abc import Sequence

from unstick import names
from unstick.blame.records import Cause, Finding, Link, WhyReport
from unstick.reports.terminal import Page, shown_path
from unstick.trials.records import Ending, Outcome
from unstick.units import cpu_and_memory, duration, size

_KERNELS_SHOWN = 6


def render_why(page: Page, report: WhyReport, compile_words: Sequence[str]) -> None:
    render_diagnosis(page, report)
    if report.verdict == "slow" or report.findings:
        page.line()
        page.next_command(["unstick", "fix" if report.findings else "reduce", *compile_words])


def render_diagnosis(page: Page, report: WhyReport) -> None:
    page.line(headline(report), "bold")
    if report.llvm_pass:
        page.line(f"The LLVM pass that was running: {report.llvm_pass}.")
    if report.stopped_in and report.stopped_in != report.stage:
        page.line(f"Over the whole compile {report.stage} will cost most, going by trials at smaller sizes.")
    if report.message:
        page.line("  " + "\n  ".join(report.message.strip().splitlines()[-6:]), "dim")
    for rank, finding in enumerate(report.findings):
        page.line()
        _render_finding(page, finding, "Also: " * (rank > 0))
    if report.verdict == "slow" and not report.findings:
        page.line("No edit of the source that was tried explains it.")
    if report.verdict == "slow" and sum(kernel.instances for kernel in report.kernels) > 1:
        page.line()
        rows = [
            (
                f"{kernel.share:.0%}",
                "" if kernel.seconds is None else ">" * (not kernel.finished) + duration(kernel.seconds),
                "" if kernel.memory is None else ">" * (not kernel.finished) + size(kernel.memory),
                names.brief(kernel.costliest)
                + f", the costliest of {kernel.instances:,} instances" * (kernel.instances > 1),
            )
            for kernel in report.kernels[:_KERNELS_SHOWN]
        ]
        page.table(("est. share", "alone", "memory", "kernel"), rows)
    for note in report.notes:
        page.line(note)


def headline(report: WhyReport) -> str:
    figures = cpu_and_memory(report.seconds, report.memory)
    if report.verdict == "healthy":
        avoidable = " Most of that can be avoided." * bool(report.findings)
        return f"This compile is healthy: its device code takes {figures}.{avoidable}"
    kernel = next((finding.kernel for finding in report.findings[:1] if finding.cause != Cause.MANY_KERNELS), None)
    subject = f" on {names.brief(kernel)}" if kernel else ""
    if report.ending == Ending.CRASHED:
        return f"{report.stage} crashes{subject}."
    if report.ending == Ending.FINISHED:
        return f"{report.stage} is slow{subject}: the device code takes {figures}."
    # The stages after the one that was stopped are other sources' or architectures'.
    count = next((at + 1 for at, cost in enumerate(report.stages) if not cost.finished), None)
    stuck = Outcome(report.ending, report.stages[:count])
    figures = cpu_and_memory(stuck.device_cpu, stuck.device_memory)
    return f"{report.stopped_in or report.stage} is stuck{subject}: no end after {figures}."


def chain_text(finding: Finding) -> str:
    """`integrate -> advance x8 -> cell x4`, with a recursion as one step."""
    steps = [names.brief(names.template(finding.kernel or ""), 40)]

    def label(link: Link) -> str:
        return f"loop at line {link.line}" if link.kind == "loop" else names.brief(names.template(link.name), 40)

    for name, links in itertools.groupby(finding.chain, key=label):
        counts = [link.count for link in links]
        steps.append(
            name + f" x{math.prod(counts):,}" * (math.prod(counts) > 1) + f" ({len(counts)} deep)" * (len(counts) > 1)
        )
    return " -> ".join(steps)


def _render_finding(page: Page, finding: Finding, lead: str) -> None:
    page.line(lead + finding.summary)
    if finding.file:
        lines = f"{finding.line}" + f"-{finding.end_line}" * (finding.end_line not in (None, finding.line))
        page.line(f"  {shown_path(finding.file)}:{lines}   {finding.code}", "cyan")
    if finding.chain:
        page.line(f"  {chain_text(finding)}")
    page.line(f"Confirmed: {finding.evidence}." if finding.confirmed else "This is an estimate; no trial confirmed it.")
    if growth := finding.growth:
        page.line(
            f"Estimate: the whole compile would take about {duration(growth.seconds)} and {size(growth.memory)}; "
            f"twice the code costs {growth.stage} {growth.doubling:g} times as much."
        )
