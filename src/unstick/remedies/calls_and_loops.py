"""Keeps functions, or single template instances, out of line, and limits unrolling.

These are hints to the optimiser, so the meaning holds under any flags.
"""

from collections.abc import Iterator

from unstick.blame import cuts
from unstick.blame.suspect import Suspect
from unstick.remedies.candidate import CONTRACTION, Candidate
from unstick.source.syntax import Project
from unstick.trials.capture import Capture
from unstick.trials.records import Change

_PROPOSED = 5


def propose(suspect: Suspect, project: Project, capture: Capture) -> Iterator[Candidate]:
    model = suspect.model
    chosen: list[cuts.Plan] = []
    plans = [plan for plan in suspect.plans if project.dialect.has_calls or all(cut.loop for cut in plan.cuts)]
    single = [plan for plan in plans if len(plan.cuts) == 1]
    for plan in dict.fromkeys([*plans[:1], *single[:1], *plans]):
        # A plan that only adds to a better one, or shifts its numbers a second time, teaches nothing new.
        alike = sum(_places(plan) == _places(other) for other in chosen)
        if model and len(chosen) < _PROPOSED and alike < 2 and not any(other.cuts < plan.cuts for other in chosen):
            chosen.append(plan)
            yield Candidate(
                cuts.describe(model, plan.cuts),
                "+".join(sorted({"unroll" if cut.loop else "out_of_line" for cut in plan.cuts})),
                Change(cuts.edits_for(model, plan.cuts)),
                slowdown=1 + plan.overhead,
                notes=(CONTRACTION,),
                only_hints=True,
            )


def _places(plan: cuts.Plan) -> set[object]:
    return {cut.loop or cut.condition.partition(" ")[0] or cut.symbols for cut in plan.cuts}
