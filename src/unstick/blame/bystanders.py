"""The kernels that have no part in a cause. Trials empty them, since their cost would hide the cause's."""

import contextlib
from collections.abc import Iterable
from typing import NamedTuple

from unstick.blame.model import Model
from unstick.blame.suspect import Suspect
from unstick.source.edits import ConflictError, Edit, merge
from unstick.source.syntax import Function

_NOTABLE = 0.15  # of the time that counts as slow


class Aside(NamedTuple):
    edits: tuple[Edit, ...] = ()
    kernels: frozenset[str] = frozenset()
    seconds: float = 0  # their estimated compile time

    def added_to(self, edits: tuple[Edit, ...]) -> tuple[Edit, ...]:
        with contextlib.suppress(ConflictError):
            return merge(self.edits, edits)
        return edits


def set_aside(model: Model | None, suspects: list[Suspect], slow_time: float) -> Aside:
    """None of them where they cost little, so that most trials are of the file as it is."""
    if not model or not suspects or not all(_roots(model, it) for it in suspects if not it.in_front_end):
        return Aside()
    kernels = uninvolved(model, model.kernels, suspects)
    seconds = model.seconds(model.uncut, kernels)
    if seconds < _NOTABLE * slow_time:
        return Aside()
    return Aside(starting_with(b" return;", kernels.values()), frozenset(kernels), seconds)


def uninvolved(model: Model, kernels: Iterable[str], suspects: Iterable[Suspect]) -> dict[str, Function]:
    """The user's own among these, with their source. One edit reaches all the instances of a template."""
    involved = {model.function(root) for suspect in suspects for root in _roots(model, suspect)}
    return {it: function for it in kernels if (function := model.function(it)) and function not in involved}


def starting_with(statement: bytes, kernels: Iterable[Function]) -> tuple[Edit, ...]:
    return merge(it.source.edit(it.body.start_byte + 1, it.body.start_byte + 1, statement) for it in kernels)


def _roots(model: Model, suspect: Suspect) -> frozenset[str]:
    if suspect.roots or not suspect.function:
        return suspect.roots
    instances = frozenset(symbol for symbol in model.outline if model.function(symbol) == suspect.function)
    return frozenset(model.reaching(instances).intersection(model.roots))
