"""The passes, with those that take most away for fewest trials first."""

from unstick.reduction.passes import (
    blocks,
    bounds,
    calls,
    declarations,
    expressions,
    flags,
    operands,
    parameters,
    ptx,
    qualifiers,
    statements,
    templates,
    variables,
)
from unstick.reduction.passes.step import Pass

_SOURCE = (
    declarations.UNUSED,
    declarations.DECLARATIONS,
    declarations.NAMESPACES,
    calls.CALLS,
    operands.OPERANDS,
    statements.STATEMENTS,
    declarations.UNUSED,
    variables.VARIABLES,
    qualifiers.QUALIFIERS,
    blocks.BLOCKS,
    parameters.PARAMETERS,
    templates.TEMPLATES,
    expressions.EXPRESSIONS,
)
_PTX = (ptx.FUNCTIONS, ptx.INSTRUCTIONS)


def in_order(is_ptx: bool, with_flags: bool) -> list[Pass]:
    return [*[flags.FLAGS] * with_flags, *(_PTX if is_ptx else _SOURCE)]


def at_the_end(is_ptx: bool) -> list[Pass]:
    """Lower sizes save no bytes, and would use up the cost that the other passes have to spare."""
    return [] if is_ptx else [bounds.BOUNDS]
