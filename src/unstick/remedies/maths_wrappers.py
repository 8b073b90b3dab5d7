"""Calls precise maths through one out-of-line wrapper, in place of a copy at every use.

A wrapper passes its arguments on by value to the same function or operator, compiled under the same flags, so NaN,
signed zeros and denormals come out the same. Division is wrapped only between scalars.
"""

import re
from collections.abc import Iterator

from tree_sitter import Node

from unstick.blame.model import CALL_TIME
from unstick.blame.records import Cause
from unstick.blame.suspect import Suspect
from unstick.remedies import speed
from unstick.remedies.candidate import CONTRACTION, Candidate
from unstick.source.edits import Edit
from unstick.source.inlining import NOINLINE
from unstick.source.lexing import NAME
from unstick.source.scalars import MATHS, Scalars, scalars_of
from unstick.source.syntax import Function, Project, descendants
from unstick.trials.capture import Capture
from unstick.trials.records import Change

_WORTH_A_CALL = 12
_SPILLING_AROUND_CALLS = 2.0


def propose(suspect: Suspect, project: Project, capture: Capture) -> Iterator[Candidate]:
    function = suspect.function
    if not function or suspect.finding.cause not in (Cause.HUGE_FUNCTION, Cause.INLINING, Cause.UNROLLING):
        return
    if project.dialect.is_opencl:  # the wrappers are templates
        return
    scalars = scalars_of(function)
    seen = set()
    for with_division in (False, True):
        edits, wrapped, calls = wrap(function, scalars, with_division)
        if edits and edits not in seen:
            seen.add(edits)
            slowdown = 1 + calls * CALL_TIME / speed.work_of(scalars.tokens)
            # Values that do not fit in registers are shuffled to and from memory around every call.
            slowdown *= _SPILLING_AROUND_CALLS if speed.live_bytes(scalars) > speed.REGISTER_BYTES else 1
            title = f"{', '.join(wrapped)} called out of line in {function.name}()"
            yield Candidate(title, "maths_wrappers", Change(edits), slowdown, notes=(CONTRACTION,))


def wrap(function: Function, scalars: Scalars, with_division: bool) -> tuple[tuple[Edit, ...], list[str], int]:
    """The edits, what they wrap, and in how many places."""
    source = function.source
    if function.on_host:  # the host would pay for the calls too, and a host compiler could not read the wrappers
        return (), [], 0
    suffix = b"_call_in_" + re.sub(rb"\W", b"", function.name.encode())
    own = {other.name.encode() for other in source.functions}
    edits: list[Edit] = []
    bodies: dict[bytes, tuple[bytes, int]] = {}
    calls = 0
    for node in descendants(function.body, "call_expression", "binary_expression"):
        callee, arguments = node.child_by_field_name("function"), node.child_by_field_name("arguments")
        name = source.of(callee).removeprefix(b"std::")
        if (
            callee
            and arguments
            and MATHS.fullmatch(name)
            and name not in own
            and speed.weight_of(name) >= _WORTH_A_CALL
        ):
            # A call on literals alone is folded at compile time, more exactly than it would be run.
            if NAME.search(source.of(arguments)):
                count = len(arguments.named_children)
                bodies[name] = (b"%s(%s)" % (source.of(callee), b", ".join((b"a", b"b", b"c")[:count])), count)
                edits.append(source.replace(callee, name.lstrip(b"_") + suffix))
                calls += 1
        elif with_division and (operator := _real_division(node, scalars)):
            bodies[b"divide"] = (b"a / b", 2)
            edits.append(source.edit(node.start_byte, node.start_byte, b"divide" + suffix + b"("))
            edits += [source.replace(operator, b","), source.edit(node.end_byte, node.end_byte, b")")]
            calls += 1
    wrappers = [
        b"template <%s>\nstatic __device__ %s auto %s(%s) -> decltype(%s) { return %s; }\n"
        % (
            b", ".join((b"class A", b"class B", b"class C")[:count]),
            NOINLINE,
            name.lstrip(b"_") + suffix,
            b", ".join((b"A a", b"B b", b"C c")[:count]),
            body,
            body,
        )
        for name, (body, count) in bodies.items()
    ]
    if not edits:
        return (), [], 0
    definitions = source.insert_lines(source.lead_in(function.outermost), b"".join(wrappers))
    return (definitions, *edits), [name.decode() for name in bodies], calls


def _real_division(node: Node, scalars: Scalars) -> Node | None:
    """The operator of a floating-point division by a variable."""
    operator = node.child_by_field_name("operator")
    if not operator or operator.type != "/":
        return None
    source = scalars.source
    names = [name for name in NAME.findall(source.of(node)) if not MATHS.fullmatch(name)]
    if not all(name in scalars.declared for name in names):
        return None
    divisors = NAME.findall(source.of(node.child_by_field_name("right")))
    is_real = any(scalars.declared[name].type in (b"float", b"double") for name in divisors if name in scalars.declared)
    return operator if is_real else None
