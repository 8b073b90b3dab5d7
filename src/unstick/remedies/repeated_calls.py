"""Turns repeated calls into loops, so that a function is inlined once and not many times.

It needs no call instruction, so it works on the r600 family, and with drivers that ignore `noinline`.
"""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from unstick.blame.model import Model
from unstick.blame.suspect import Suspect
from unstick.outline import Routine
from unstick.remedies.candidate import CONTRACTION, Candidate
from unstick.source.call_loops import CallLoop, call_loop
from unstick.source.edits import ConflictError, Edit, merge
from unstick.source.syntax import Project
from unstick.trials.capture import Capture
from unstick.trials.records import Change

_MOST_LOOPS, _MOST_TRIED, _PROPOSED = 8, 12, 3
_QUICK_ENOUGH = 0.4  # the model's seconds
_LEAST_GAIN = 0.1  # of the code
_PASS_TIME = 12  # instructions
_ARRAYS_IN_MEMORY = 0.2


def propose(suspect: Suspect, project: Project, capture: Capture) -> Iterator[Candidate]:
    model = suspect.model
    if not model or not project.dialect.is_opencl:
        return
    candidates: list[Candidate] = []
    edits: tuple[Edit, ...] = ()
    titles: list[str] = []
    slowdown = 1.02
    while len(titles) < _MOST_LOOPS and (best := _best_loop(model, edits)):
        caller, callee, loop = best
        edits = merge(edits, [loop.edit])
        titles.append(f"the {len(loop.lines)} calls of {callee}() in {caller}()")
        slowdown += _PASS_TIME / (_PASS_TIME + model.uncut[callee].work) + _ARRAYS_IN_MEMORY * loop.moves_pointers
        title = " and ".join(titles) + (" made loops" if titles[1:] else " made a loop")
        candidates.append(Candidate(title, "repeated_calls", Change(edits), slowdown, notes=(CONTRACTION,)))
        model = Model(model.outline | {caller: _with_one_call(model.outline[caller], callee, loop)}, project)
        if model.seconds(model.uncut, model.kernels) < _QUICK_ENOUGH:
            break
    yield from candidates[::-1][:_PROPOSED]


def _best_loop(model: Model, made: tuple[Edit, ...]) -> tuple[str, str, CallLoop] | None:
    """The one that removes most code."""
    shapes = model.uncut
    copies = model.copies(shapes, model.kernels)
    gains: dict[tuple[str, str], int] = {}
    for caller, count in copies.items():
        for (callee, loop), calls in Counter((it.callee, it.loop) for it in model.outline[caller].calls).items():
            if callee in shapes and model.is_inlined(shapes, caller, callee):
                gain = count * model.repeats(shapes, caller, loop) * (calls - 1) * shapes[callee].size
                gains[caller, callee] = max(gain, gains.get((caller, callee), 0))
    least = _LEAST_GAIN * sum(shapes[kernel].size for kernel in model.kernels)
    # Of those that gain about as much, the outermost adds least to the kernel's time.
    most = max(gains.values(), default=1) or 1
    ranked = sorted(gains, key=lambda pair: (-round(5 * gains[pair] / most), -shapes[pair[1]].size, pair))
    for caller, callee in [pair for pair in ranked if gains[pair] > least][:_MOST_TRIED]:
        outer, inner = model.function(caller), model.function(callee)
        if outer and inner and (found := call_loop(outer, inner, model.project)) and _is_new(found.edit, made):
            return caller, callee, found
    return None


def _is_new(edit: Edit, made: tuple[Edit, ...]) -> bool:
    try:
        return len(merge(made, [edit])) > len(made)
    except ConflictError:
        return False


def _with_one_call(routine: Routine, callee: str, loop: CallLoop) -> Routine:
    looped = [
        at for at, it in enumerate(routine.calls) if it.callee == callee and it.place and it.place.line in loop.lines
    ]
    return replace(routine, calls=[call for at, call in enumerate(routine.calls) if at not in looped[1:]])
