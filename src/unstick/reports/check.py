"""`check`: for a terminal, as Markdown for a job's summary, and as SARIF for code scanning."""

import json
import os
import re
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from urllib.parse import quote

from unstick import names
from unstick.comparison.checking import CheckReport, Finding, KernelPair
from unstick.comparison.records import Resources
from unstick.comparison.rules import RULES
from unstick.reports.compare_kernels import occupancy_cell
from unstick.reports.terminal import Page, plain, shown_path

_LISTED = 50
_FIGURES: dict[str, Callable[[Resources], str]] = {
    "registers": lambda it: str(it.registers),
    "spills": lambda it: f"{it.spills:,}",
    "stack": lambda it: f"{it.stack:,}",
    "shared": lambda it: f"{it.shared:,}",
    "occupancy": occupancy_cell,
}


def render_check(page: Page, report: CheckReport) -> None:
    page.line(_headline(report), "bold")
    shown = _shown(report)
    for finding in shown:
        where = f"{shown_path(finding.file)}:{finding.line}"
        page.line(f"{where}: {finding.level}: {_message(finding)}", "dim" if finding.level == "note" else "")
    if hidden := len(report.findings) - len(shown):
        page.line(f"... and {hidden:,} more notes", "dim")
    if report.changed:
        page.line()
        page.table((*_FIGURES, ""), map(_cells, report.changed[:_LISTED]))
    if not report.passed and not report.updated and report.baseline:
        page.line()
        page.line("To see which line holds the registers, run `unstick compare --rev REV` on the failing compile.")
        page.line("If the change is meant, run this again with --update, and commit the baseline.", "bold")


def as_markdown(report: CheckReport) -> str:
    lines = [f"### unstick check: {'passed' if report.passed else 'failed'}", "", _escaped(_headline(report)), ""]
    for finding in _shown(report):
        level = "**error**" if finding.level == "error" else "note"
        lines.append(f"- {level} " + _escaped(f"{shown_path(finding.file)}:{finding.line}: {_message(finding)}"))
    if report.changed:
        rows = [map(_escaped, _cells(pair)) for pair in report.changed[:_LISTED]]
        table = [(*_FIGURES, "kernel"), ["---:"] * len(_FIGURES) + ["---"], *rows]
        lines += ["", *(f"| {' | '.join(row)} |" for row in table)]
    return "\n".join(lines).rstrip() + "\n"


def as_sarif(report: CheckReport) -> str:
    here = Path.cwd()
    root = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)

    def location(finding: Finding) -> object:
        path = Path(finding.file)
        uri = quote(os.fsencode(path.relative_to(root))) if path.is_relative_to(root) else path.as_uri()
        return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": finding.line}}}

    rules = [{"id": rule, "shortDescription": {"text": text}} for rule, text in RULES.items()]
    results = [
        {
            "ruleId": finding.rule,
            "level": finding.level,
            # In SARIF's plain text, brackets start a link.
            "message": {"text": re.sub(r"[][]", r"\\\g<0>", _message(finding))},
            "locations": [location(finding)],
        }
        for finding in report.findings
    ]
    driver = {"name": "unstick", "version": version("unstick"), "rules": rules}
    return json.dumps({"version": "2.1.0", "runs": [{"tool": {"driver": driver}, "results": results}]}, indent=2) + "\n"


def _headline(report: CheckReport) -> str:
    kernels = _counted(sum(len(build.kernels) for build in report.builds), "kernel")
    subject = f"{kernels} in {_counted(len(report.builds), 'compile')}"
    problems = _counted(sum(finding.level == "error" for finding in report.findings), "problem")
    if report.updated:
        return (
            f"Wrote {shown_path(report.baseline or '')}: {subject}" + f", with {problems}" * (not report.passed) + "."
        )
    against = shown_path(report.baseline) if report.baseline else "the limits"
    return f"Passed: {subject} hold to {against}." if report.passed else f"Failed: {problems} against {against}."


def _shown(report: CheckReport) -> list[Finding]:
    return [it for at, it in enumerate(report.findings) if it.level == "error" or at < _LISTED]


def _message(finding: Finding) -> str:
    return plain(f"{names.brief(finding.kernel)} on {finding.arch}: {finding.text}" if finding.kernel else finding.text)


def _cells(pair: KernelPair) -> list[str]:
    values = [
        dict.fromkeys(show(kernel) for kernel in (pair.before, pair.after) if kernel) for show in _FIGURES.values()
    ]
    return [*(" -> ".join(value) for value in values), f"{names.brief(pair.after.name)} on {pair.after.arch}"]


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~#@$!]", r"\\\g<0>", plain(text)).replace("\n", " ")
