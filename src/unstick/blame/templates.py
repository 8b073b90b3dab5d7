"""Suspects: templates with so many instances that the front end never gets further."""

import math
import re
from collections.abc import Iterator

from unstick.blame.records import MOST_COUNTED, Cause, Finding, Growth
from unstick.blame.suspect import Suspect, kernel_reaching, located
from unstick.source.edits import Edit
from unstick.source.syntax import Function, Project, Source, ancestors, descendants
from unstick.toolchains.base import Instances, Request, Scope, Unit
from unstick.trials.lab import Lab
from unstick.trials.records import Allowance, Change, Outcome, Trial

_MANY = 1500
_FRONT_END_RUNS = 2  # once for the host and once for the device


def suspects(lab: Lab, project: Project, unit: Unit, cured: tuple[Edit, ...], cpu: float) -> Iterator[Suspect]:
    def count(edits: tuple[Edit, ...]) -> Outcome:
        return lab.run(Trial(Request(Scope.TEMPLATES, unit), Allowance(cpu), Change(cured + edits)))

    listed = count(())
    top = next((it for it in listed.products.templates if it.place.file in lab.capture.files), None)
    if not top or top.count < max(_MANY, 0.2 * listed.products.templates[0].count):
        return
    seen = _total(listed, top)
    uses = list(_outermost_uses(project, top))
    depth = int(found[1]) if (found := re.search(r"<(\d+)", top.first)) else 0
    sizes = (4, 6, 8) if depth < 64 else (depth // 16, depth // 8, depth // 4)

    def at_depth(size: int) -> tuple[Edit, ...]:
        return tuple(source.edit(start, end, b"%d" % size) for source, start, end in uses)

    whole, growth = None, None
    if uses and depth > sizes[-1] and not listed.finished:
        outcomes = [count(at_depth(size)) for size in sizes]
        if all(outcome.finished and _total(outcome, top) for outcome in outcomes):
            whole = max(seen, _extrapolate(sizes, [_total(outcome, top) for outcome in outcomes], depth))
            seconds = _FRONT_END_RUNS * listed.device_cpu * whole / seen
            growth = Growth(
                listed.stages[-1].stage, 2, seconds, min(listed.device_memory * whole // seen, MOST_COUNTED)
            )
    amount = f"about {float(f'{whole:.2g}'):,.0f}" if whole else f"{seen:,}" if listed.finished else f"over {seen:,}"
    user: Function | None = uses[0][0].function_around(uses[0][1]) if uses else None
    finding = Finding(
        cause=Cause.TEMPLATE_INSTANTIATION,
        summary=f"The template {top.name} has {amount} instances, starting from {top.first[:100]}.",
        kernel=kernel_reaching(user, project) if user else None,
        function=top.name,
        multiplier=min(whole or seen, MOST_COUNTED),
        growth=growth,
    )
    cure = at_depth(min(sizes[0], depth // 2)) if depth else ()
    yield Suspect(located(finding, project, top.place), cure, "a smaller first argument", in_front_end=True)


def _total(outcome: Outcome, template: Instances) -> int:
    """With its specialisations."""
    return sum(it.count for it in outcome.products.templates if it.name == template.name)


def _outermost_uses(project: Project, template: Instances) -> Iterator[tuple[Source, int, int]]:
    """The first argument, wherever the template is used outside its own definitions."""
    name = template.name.rpartition("::")[2].encode()
    for source in project.own_sources:
        nodes = descendants(source.root, "template_type", "template_function") if name in source.text else ()
        for node in nodes:
            arguments = node.child_by_field_name("arguments")
            if source.of(node.child_by_field_name("name")) == name and arguments and arguments.named_children:
                headers = (
                    source.of(up).partition(b"{")[0] for up in ancestors(node) if up.type == "template_declaration"
                )
                if not any(re.search(rb"\b%s\b" % name, header) for header in headers):
                    yield source, arguments.named_children[0].start_byte, arguments.named_children[0].end_byte


def _extrapolate(sizes: tuple[int, int, int], counts: list[int], size: int) -> int:
    """By an exponential or a power law, whichever the middle point fits."""
    logs = [math.log(count) for count in counts]
    guesses = []
    for scale in (float, math.log):
        low, middle, high = map(scale, sizes)
        slope = (logs[2] - logs[1]) / (high - middle)
        guesses.append((abs(logs[1] - slope * (middle - low) - logs[0]), logs[2] + slope * (scale(size) - high)))
    return round(math.exp(min(min(guesses)[1], 60)))
