"""A possible cause, with the edits that would take it away."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from unstick.blame.cuts import Plan
from unstick.blame.model import Model
from unstick.blame.records import Finding
from unstick.outline import Place
from unstick.source.edits import Edit, merge
from unstick.source.syntax import Function, Project


@dataclass
class Suspect:
    finding: Finding
    cure: tuple[Edit, ...]  # only for experiments: it need not keep the meaning
    cured: str  # the cure in words, to follow "with"
    in_front_end: bool = False
    smaller: Sequence[tuple[float, tuple[Edit, ...]]] = ()  # the cause at a fraction of its size, smallest first
    share_left: Callable[[dict[str, int]], float] | None = None  # that fraction exactly, from the kernels' weights
    function: Function | None = None
    variable: bytes | None = None  # a line may declare several
    model: Model | None = None
    roots: frozenset[str] = frozenset()  # those whose cost the model puts down to it
    plans: list[Plan] = field(default_factory=list)

    def confirmed_by(self, evidence: str) -> Suspect:
        self.finding = replace(self.finding, confirmed=True, evidence=evidence)
        return self


def cures(suspects: Iterable[Suspect]) -> tuple[Edit, ...]:
    return merge(*(suspect.cure for suspect in suspects))


def located(finding: Finding, project: Project, place: Place | None) -> Finding:
    if not place:
        return finding
    code = project.source(place.file).line_text(place.line)[:160]
    return replace(finding, file=place.file, line=place.line, code=code)


def kernel_reaching(function: Function, project: Project) -> str | None:
    """A kernel that uses this function, going by names alone."""
    reached = [function]
    for callee in reached:
        if callee.is_kernel:
            return callee.name
        outer = callee.source.function_around(callee.node.start_byte - 1) if callee.is_lambda else None
        callers = [outer] if outer else [f for f in project.device_functions if callee.name.encode() in f.names]
        reached += [caller for caller in callers if caller not in reached]
    return None
