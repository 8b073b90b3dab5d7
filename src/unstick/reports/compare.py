"""`compare`: whether the change matters, which stage made it, and the figures of each build."""

import shlex
from collections.abc import Sequence

from unstick import names
from unstick.comparison.differences import figures
from unstick.comparison.records import Bisection, Build, CompareReport, Difference, KernelChange, Resources
from unstick.comparison.revisions import WORKING_TREE
from unstick.reports.compare_kernels import KernelTable, occupancy_sentence, render_pressure, short_name
from unstick.reports.terminal import Page
from unstick.toolchains.occupancy import granted
from unstick.trials.records import Ending
from unstick.units import duration, size

_EXPLAINED, _LISTED = 5, 40
_MADE_BY = {
    "front end": "The front end (cicc) made the change, not ptxas",
    "ptxas": "ptxas made the change, not the front end",
    "both": "The front end and ptxas each have a part in the change",
}


def render_compare(page: Page, report: CompareReport, compile_words: Sequence[str]) -> None:
    for difference in report.differences:
        _render_difference(page, report, difference)
    if report.bisect:
        _render_bisection(page, report.bisect)
    if not report.differences:
        _render_heaviest(page, report.builds[0])
    _render_kernels(page, report)
    _render_builds(page, report.builds)
    for pressure in report.pressure:
        render_pressure(page, pressure, named=len(report.builds) > 1)
    page.line()
    measured = any(build.kernel_time for build in report.builds)
    page.line("Compile is the CPU time of the device stages." + " Kernel speed was not measured." * (not measured))
    for note in report.notes:
        page.line(note)
    _render_next_step(page, report, compile_words)


def _render_difference(page: Page, report: CompareReport, difference: Difference) -> None:
    changed, total = difference.changed, len(difference.changed) + difference.unchanged
    effects = [*difference.effects, *(effect for change in changed for effect in change.effects)]
    if effects:
        directions = {effect.worse for effect in effects}
        verdict = "better and worse" if len(directions) > 1 else "worse" if True in directions else "better"
        verdict = f"it matters, and is {verdict}"
    elif changed:
        verdict = "nothing that limits a kernel has changed"
    elif not any(build.finished for build in report.builds if build.label == difference.label):
        verdict = "neither build finishes"
    else:
        is_read = all(kernel.code_digest for build in report.builds for kernel in build.kernels)
        verdict = "the device code is the same" if is_read and total else "the figures are the same"
    page.line(f"From {report.reference} to {difference.label}: {verdict}.", "bold")
    for effect in difference.effects:
        page.line(f"  {_sentence(effect.text)}")
    paired = [(it, it.before, it.after) for it in changed if it.before and it.after]
    if paired and (total > 1 or report.axis == "revision"):
        listed = f": {_listed([change for change, *_ in paired])}" * (report.axis == "revision")
        page.line(f"  The device code of {len(paired):,} of {total:,} kernel{'s' * (total > 1)} changed{listed}.")
    for state, kernels in (
        ("New", [it for it in changed if not it.before]),
        ("Gone", [it for it in changed if not it.after]),
    ):
        if kernels:
            page.line(f"  {state}: {_listed(kernels)}.")
    is_plural = len({kernel.arch for build in report.builds for kernel in build.kernels}) > 1
    moved = [it for it in paired if it[0].effects or figures(it[1]) != figures(it[2])]
    for change, before, after in moved[:_EXPLAINED]:
        _render_change(page, change, before, after, short_name(change.name) + f" on {after.arch}" * is_plural)
    if paired and not moved:
        page.line("  The machine code differs, but registers, spills and occupancy are unchanged.")
    page.line()


def _listed(changes: Sequence[KernelChange]) -> str:
    listed = list(dict.fromkeys(short_name(names.instance(change.name)) for change in changes))
    return ", ".join(listed[:_EXPLAINED]) + f" and {len(listed) - _EXPLAINED:,} more" * (len(listed) > _EXPLAINED)


def _render_change(page: Page, change: KernelChange, before: Resources, after: Resources, name: str) -> None:
    if before.registers != after.registers:
        page.line(f"  {name} goes from {before.registers} to {after.registers} registers.")
    else:
        page.line(f"  {name} has {after.registers} registers, as before.")
    for effect in change.effects:
        page.line(f"    {_sentence(effect.text)}")
    if after.occupancy and not any(effect.kind == "occupancy" for effect in change.effects):
        page.line(f"    Occupancy is unchanged, at {after.occupancy.percent:g}%.")
    elif after.occupancy and after.occupancy.next_step:
        page.line(f"    {occupancy_sentence(after.occupancy)}")
    if change.made_by:
        page.line(f"    {_MADE_BY[change.made_by]}: {change.evidence}.")


def _render_bisection(page: Page, bisection: Bisection) -> None:
    kind = "bad" if bisection.worse else "good"
    page.line(f"Bisected by {bisection.subject}: {bisection.first_changed} is the first {kind} release.", "bold")
    marks = {True: "changed", False: "as before", None: "skipped"}
    page.table(("release", "", ""), [(it.label, marks[it.changed], it.value) for it in bisection.probes])
    if bisection.untested:
        page.line(f"  Not tested, between it and {bisection.last_unchanged}: {', '.join(bisection.untested)}.")
        page.next_command(["unstick", "toolkit", "install", *bisection.untested], "  To narrow it down")
    page.line()


def _render_heaviest(page: Page, build: Build) -> None:
    if kernel := max(build.kernels, key=lambda kernel: (kernel.spills, kernel.registers), default=None):
        spills = f" and spills {kernel.spills:,} bytes" * bool(kernel.spills)
        among = f"Of {len(build.kernels):,} kernels, the heaviest is " * (len(build.kernels) > 1)
        page.line(f"{among}{short_name(kernel.name)}: it uses {kernel.registers} registers{spills}.", "bold")
        if kernel.occupancy:
            page.line(occupancy_sentence(kernel.occupancy))
        page.line()


def _render_kernels(page: Page, report: CompareReport) -> None:
    """One build's kernels are all listed. Of several, those that changed are, or else a few."""
    table = KernelTable([kernel for build in report.builds for kernel in build.kernels])
    groups: dict[Resources, list[tuple[str, Resources, bool | None]]] = {}
    for difference in report.differences:
        for change in difference.changed:
            if leader := change.before or change.after:
                group = groups.setdefault(leader, [(report.reference, leader, None)] if change.before else [])
                label = difference.label + " (new)" * (not change.before)
                group += [(label, change.after, change.same_code)] if change.after else []
    for kernel, group in list(groups.items())[:_LISTED]:
        is_gone = len(group) == 1 and group[0][0] == report.reference
        table.add_group(kernel, [(f"{report.reference} (then gone)", kernel, None)] if is_gone else group)
    if not groups:
        kernels = max((build.kernels for build in report.builds), key=len)
        heaviest_first = sorted(kernels, key=lambda kernel: (-kernel.spills, -kernel.registers))
        for kernel in heaviest_first[: _EXPLAINED if report.differences else None]:
            table.add(kernel)
    if table.render(page):
        if hidden := max(0, len(groups) - _LISTED):
            page.line(f"  ... and {hidden:,} more that changed; --kernel NAME picks some, and --json has all", "dim")
        page.line()


def _render_builds(page: Page, builds: Sequence[Build]) -> None:
    reference = next((build.kernel_time for build in builds if build.kernel_time), None)
    rows = []
    for build in builds:
        bound = ">" * (not build.finished)
        time = (
            f"{build.kernel_time:.4g} ({build.kernel_time / reference:.2f}x)" if build.kernel_time and reference else ""
        )
        problem = build.failure or build.run_problem
        cost = (bound + duration(build.seconds), bound + size(build.memory))
        cost = ("", "") if build.ending == Ending.REJECTED else cost
        rows.append(
            (*cost, *[time] * bool(reference), build.compiler_version, build.label + f": {problem}" * bool(problem))
        )
    page.table(("compile", "memory", *["kernel time"] * bool(reference), "compiler", "build"), rows)


def _render_next_step(page: Page, report: CompareReport, compile_words: Sequence[str]) -> None:
    builds = {build.label: build for build in report.builds}
    for difference in report.differences:
        build = builds[difference.label]
        # Neither an old revision nor a ptxas alone can be named to another verb.
        if (report.axis == "revision" and build.label != WORKING_TREE) or build.label.startswith("ptxas "):
            continue
        toolkit = ["--toolkit", build.label] * (report.axis == "toolkit")
        flags = shlex.split(build.label) if report.axis == "flags" and build.label.startswith("-") else []
        goal = _register_goal(report, difference)
        is_slow = build.ending != Ending.REJECTED and any(
            effect.worse and effect.kind.startswith("compile") for effect in difference.effects
        )
        if goal or is_slow:
            verb = ["fix", *goal] if goal else ["why"]
            page.next_command(["unstick", *verb, *toolkit, *compile_words, *flags])
            return


def _register_goal(report: CompareReport, difference: Difference) -> list[str]:
    for change in difference.changed:
        before, after = change.before, change.after
        if before and after and after.registers > before.registers and any(it.worse for it in change.effects):
            if report.axis == "toolkit":
                return ["--like-toolkit", report.reference.removeprefix("ptxas ")]
            return ["--max-registers", str(granted(before.registers))]
    return []


def _sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."
