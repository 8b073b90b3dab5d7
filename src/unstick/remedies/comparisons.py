"""Writes a min or max as comparisons, for a compiler that crashes or spins on the instruction.

The helper does what the instruction does: a NaN loses to a number, and -0 is less than +0. Its arguments are
evaluated once. Where denormals are flushed the instruction flushes its result, and so does the helper's last step.
"""

import re
from collections.abc import Iterator

from unstick.blame.records import Cause
from unstick.blame.suspect import Suspect
from unstick.remedies.candidate import Candidate
from unstick.source.syntax import Project, descendants
from unstick.trials.capture import Capture
from unstick.trials.records import Change

_CALL = re.compile(rb"(?:::)?(f?)(min|max)(f?)")
# `decltype` gives the type that the call had. `volatile` keeps the optimiser from seeing a min or max in it again.
_HELPER = b"""template <class A, class B>
static inline %(space)s auto %(helper)s(A first, B second) -> decltype(%(name)s(first, second)) {
    const decltype(%(name)s(first, second)) a = first, b = second;
    volatile bool take_a = b != b || a %(order)s b || (a == b && signbit(double(%(negative)s)));
    return %(result)s;
}
"""


def propose(suspect: Suspect, project: Project, capture: Capture) -> Iterator[Candidate]:
    function, finding = suspect.function, suspect.finding
    if not function or finding.cause not in (Cause.CONSTRUCT, Cause.CRASH) or project.dialect.is_opencl:
        return
    source = function.source
    callees = [
        callee
        for call in descendants(function.body, "call_expression")
        if (callee := call.child_by_field_name("function"))
        and _CALL.fullmatch(source.of(callee))
        and (finding.line or 0) <= source.line_of(call.start_byte) <= (finding.end_line or 0)
        and (arguments := call.child_by_field_name("arguments"))
        and arguments.named_child_count == 2
    ]
    names = sorted({source.of(callee).lstrip(b":") for callee in callees})
    if not names:
        return
    suffix = b"_by_comparing_at_%d" % (finding.line or 0)
    helpers = b"".join(
        _helper(name, name + suffix, function.on_host, capture.survey.flushes_denormals) for name in names
    )
    edits = [source.replace(callee, source.of(callee).lstrip(b":") + suffix) for callee in callees]
    edits.append(source.insert_lines(source.lead_in(function.outermost), helpers))
    own = {other.name.encode() for other in project.device_functions} | project.macros.definitions.keys()
    risk = "the project defines a function or macro of that name" if own.intersection(names) else None
    risk = risk or ("a host compiler cannot read the helper" if function.on_host else None)
    title = f"{b' and '.join(names).decode()} at line {finding.line} written as comparisons"
    yield Candidate(title, "comparisons", Change(tuple(edits)), slowdown=1.05, risk=risk)


def _helper(name: bytes, helper: bytes, on_host: bool, flushing: bool) -> bytes:
    is_max = b"max" in name
    # Adding the negative zero of its own type changes nothing but a denormal.
    result = b"(take_a ? a : b) + zero" if flushing else b"take_a ? a : b"
    text = _HELPER % {
        b"space": b"__host__ " * on_host + b"__device__",
        b"helper": helper,
        b"name": name,
        b"order": b">" if is_max else b"<",
        b"negative": b"b" if is_max else b"a",
        b"result": result,
    }
    zero = b"    volatile decltype(%s(first, second)) zero = -0.0f;\n    return" % name
    return text.replace(b"    return", zero) if flushing else text
