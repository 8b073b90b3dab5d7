"""Drops `const` from a long chain of local values.

It keeps the meaning for a variable of arithmetic type whose value alone is used, so that no overload, deduction or
reference can tell. Any other variable keeps its `const`.
"""

from collections.abc import Iterator

from unstick.blame.long_code import chained_constants, without_const
from unstick.blame.records import Cause
from unstick.blame.suspect import Suspect
from unstick.remedies.candidate import Candidate
from unstick.source.scalars import scalars_of
from unstick.source.syntax import Project
from unstick.trials.capture import Capture
from unstick.trials.records import Change


def propose(suspect: Suspect, project: Project, capture: Capture) -> Iterator[Candidate]:
    if suspect.finding.cause != Cause.CONST_CHAIN or not suspect.function:
        return
    scalars = scalars_of(suspect.function)
    chain = [name for name, depth in chained_constants(scalars).items() if depth > 1]
    safe = [name for name in chain if name in scalars.values_only]

    def dropping(names: list[bytes], risk: str | None = None) -> Candidate:
        edits = tuple(without_const(scalars, scalars.declared[name]) for name in names)
        title = f"const dropped from {len(names):,} values in {scalars.function.name}()"
        return Candidate(title, "const_chain", Change(edits), risk=risk)

    if safe:
        yield dropping(safe)
    if len(safe) < len(chain):
        yield dropping(chain, "some are passed to functions, where another overload could be chosen")
