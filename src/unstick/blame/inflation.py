"""Suspects from the model: code that inlining and unrolling multiply, and files of very many kernels."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from unstick import names
from unstick.blame import bystanders, cuts
from unstick.blame.model import Cuts, Model, Shape
from unstick.blame.records import MOST_COUNTED, Cause, Finding, Link
from unstick.blame.suspect import Suspect, located
from unstick.outline import Place
from unstick.source.edits import ConflictError, Edit

_MOST_SUSPECTS = 6
_CROWD = 16  # kernels
_TRIFLE = 0.02  # of the time that counts as slow
_STANDS_OUT = 0.2  # as a share of them all
_EMPTY = 40  # instructions
# Lets one in so many instances run on, chosen by a hash of its name.
_ALL_BUT_SOME = (
    b" constexpr unsigned unstick_hash = [](const char* s) { unsigned h = 0; while (*s) h = h * 65599 + *s++;"
    b" return h * 2654435761u >> 8; }(__PRETTY_FUNCTION__); if (unstick_hash %% %d) return;"
)

Spot = tuple[str, int, Place]  # routine, loop, line


def suspects(model: Model, slow_time: float, known: Sequence[Suspect] = ()) -> list[Suspect]:
    """Each is found with the earlier ones cut, so that a second cause shows behind a larger one.

    `known` are the suspects from elsewhere.
    """
    found: list[Suspect] = []
    made: Cuts = frozenset()
    left = set(model.roots)
    while left and len(found) < _MOST_SUSPECTS:
        shapes = model.shapes(made)
        seconds = {kernel: model.seconds(shapes, [kernel]) for kernel in left}
        worst = max(sorted(left), key=seconds.__getitem__)
        crowd = {kernel: seconds[kernel] for kernel in left.intersection(model.kernels)}
        total = sum(crowd.values())
        if len(crowd) >= _CROWD and seconds[worst] < min(0.3 * slow_time, _STANDS_OUT * total):
            is_costly = total > slow_time * (0.3 if found else _TRIFLE)
            return [*found, _crowd(model, crowd, made, [*known, *found])] if is_costly else found
        library = _library(model, worst, seconds)
        family = library or sorted(root for root in left if model.outline[root].place == model.outline[worst].place)
        if sum(seconds[kernel] for kernel in family) < slow_time * (0.12 if found else _TRIFLE):
            break
        plans = [plan for plan in cuts.search(model, family, made)[:40] if _edits(model, made | plan.cuts)]
        suspect = _multiplied(model, shapes, worst, library, plans) if plans else None
        if suspect and not any(_same_line(suspect.finding, other.finding) for other in found):
            found.append(suspect)
            made |= _quickest(plans).cuts
            cured = model.shapes(made)
            relieved = (root for root in left if seconds[root] - model.seconds(cured, [root]) > _TRIFLE * slow_time)
            suspect.roots = frozenset((*family, *relieved))
        else:
            left -= set(family)
    return found


def even_spread(model: Model, slow_time: float) -> list[Suspect]:
    """A few ordinary kernels that are slow together. It is the answer only where no line of theirs is."""
    seconds = {kernel: model.seconds(model.uncut, [kernel]) for kernel in model.kernels}
    total = sum(seconds.values())
    is_even = total > 0.5 * slow_time and max(seconds.values()) < 0.4 * total
    return [_crowd(model, seconds, frozenset(), [])] if is_even else []


def _library(model: Model, worst: str, seconds: dict[str, float]) -> list[str]:
    """The roots that are not kernels, where none of them stands out. They are counted and cut together."""
    functions = sorted(root for root in seconds if not model.outline[root].is_kernel)
    is_even = worst in functions and seconds[worst] < _STANDS_OUT * sum(seconds[root] for root in functions)
    return functions if is_even else []


def _same_line(one: Finding, other: Finding) -> bool:
    return (one.file, one.line, one.kernel) == (other.file, other.line, other.kernel)


def _quickest(plans: list[cuts.Plan]) -> cuts.Plan:
    """The best plan of those that leave little to compile."""
    least = min(plan.seconds for plan in plans)
    return next(plan for plan in plans if plan.seconds <= least + 0.5)


def _edits(model: Model, chosen: Cuts) -> tuple[Edit, ...]:
    try:
        return cuts.edits_for(model, chosen)
    except ConflictError:
        return ()


def _multiplied(
    model: Model, shapes: dict[str, Shape], kernel: str, library: list[str], plans: list[cuts.Plan]
) -> Suspect | None:
    root = max((kernel, *sorted(shapes[kernel].called)), key=lambda symbol: shapes[symbol].size)
    roots = library or [root]
    copies = model.copies(shapes, roots)
    heat = heat_of(model, shapes, copies)
    if not heat:
        return None
    symbol, loop, place = heat.most_common(1)[0][0]
    chain = _chain(model, shapes, copies, roots, symbol, loop)
    loops = [link for link in chain if link.kind == "loop"]
    unrolled = math.prod(link.count for link in loops)
    own_loops = [link for link in loops if link.file in model.project.editable]
    function = names.instance(symbol)
    if own_loops and unrolled**2 >= copies[symbol] * model.repeats(shapes, symbol, loop):
        cause, place = Cause.UNROLLING, Place(own_loops[0].file or "", own_loops[0].line or 0)
        function = own_loops[0].name
        count = math.prod(link.count for link in chain[: len(chain) - chain[::-1].index(loops[-1])])
        nest = " x ".join(f"{link.count:,}" for link in loops)
        subject = "Nested loops are" if len(loops) > 1 else "A loop is"
        summary = (
            f"{subject} unrolled {nest} times in {names.title(function)}, which makes {count:,} copies of the body."
        )
    else:
        cause, count = Cause.INLINING, copies[symbol]
        summary = f"{names.title(symbol)} is inlined {count:,} times".replace("a lambda", "A lambda")
        summary += f", and each copy is about {shapes[symbol].size:,} instructions."
    finding = Finding(
        cause=cause,
        summary=summary,
        kernel=names.readable(kernel),
        function=function,
        multiplier=min(count, MOST_COUNTED),
        chain=chain,
    )
    cure = _quickest(plans)
    # Without calls a cure empties the function, which leaves no smaller case of the same kind.
    has_smaller = model.project.dialect.has_calls and not library
    return Suspect(
        located(finding, model.project, place),
        _edits(model, cure.cuts),
        cuts.describe(model, cure.cuts),
        smaller=_smaller(model, shapes[root].size, kernel, plans) if has_smaller else (),
        function=model.function(symbol),
        model=model,
        plans=plans,
    )


def heat_of(model: Model, shapes: dict[str, Shape], copies: dict[str, int]) -> Counter[Spot]:
    """The code that each of the user's lines comes to, with all its copies."""
    heat = Counter[Spot]()
    for spot, weight in _own_lines(model, shapes, copies):
        heat[spot] += weight * copies[spot[0]] * model.repeats(shapes, *spot[:2])
    return heat


def _own_lines(model: Model, shapes: dict[str, Shape], copies: dict[str, int]) -> Iterator[tuple[Spot, int]]:
    """The weight of the user's lines. What a library does for a line counts as that line's, callbacks aside."""
    own = {symbol for symbol in copies if (at := model.outline[symbol].place) and at.file in model.project.editable}
    library: dict[str, int] = defaultdict(int)
    for symbol in (symbol for symbol in model.order if symbol in copies):
        routine = model.outline[symbol]
        pieces = [(work.place, work.loop, work.weight) for work in routine.work]
        inlined = (call for call in routine.calls if model.is_inlined(shapes, symbol, call.callee))
        pieces += [(call.place, call.loop, library[call.callee]) for call in inlined]
        for place, loop, weight in pieces:
            if symbol not in own:
                library[symbol] += weight * model.repeats(shapes, symbol, loop)
            elif place:
                yield (symbol, loop, place), weight


def _chain(
    model: Model, shapes: dict[str, Shape], copies: dict[str, int], roots: list[str], symbol: str, loop: int
) -> tuple[Link, ...]:
    """The path that brings most copies of a line into the roots."""
    incoming: dict[str, Counter[tuple[str, int]]] = defaultdict(Counter)
    for caller in copies:
        for call in model.outline[caller].calls:
            if model.is_inlined(shapes, caller, call.callee):
                incoming[call.callee][caller, call.loop] += 1
    links: list[Link] = []
    while True:
        routine = model.outline[symbol]
        for index in reversed(model.nest(symbol, loop)):
            if (factor := shapes[symbol].factors[index]) > 1 and (at := routine.loops[index].place):
                links.append(Link("loop", names.instance(symbol), factor, at.file, at.line))
        if symbol in roots:
            return _in_steps(reversed(links))
        brought = {
            site: calls * copies[site[0]] * model.repeats(shapes, *site) for site, calls in incoming[symbol].items()
        }
        caller, loop = max(brought, key=brought.__getitem__)
        file, line = (routine.place.file, routine.place.line) if routine.place else (None, None)
        links.append(Link("call", names.instance(symbol), copies[symbol], file, line))
        symbol = caller


def _in_steps(links: Iterable[Link]) -> tuple[Link, ...]:
    """Turns each call's total of copies into its own factor, which takes in the paths that join there."""
    steps, total = [], 1
    for link in links:
        steps.append(link if link.kind == "loop" else replace(link, count=max(1, round(link.count / total))))
        total *= steps[-1].count
    return tuple(steps)


def _smaller(model: Model, size: int, kernel: str, plans: list[cuts.Plan]) -> list[tuple[float, tuple[Edit, ...]]]:
    """A weaker cut leaves a smaller function of the same kind."""
    by_size = {}
    for plan in reversed(plans):
        shapes = model.shapes(plan.cuts)
        by_size[max(shapes[symbol].size for symbol in (kernel, *shapes[kernel].called))] = plan
    chosen = {min(by_size, key=lambda left: abs(math.log(max(left, 1) / aim))) for aim in (5000, 14000)}
    return [(left / size, _edits(model, by_size[left].cuts)) for left in sorted(chosen) if left < size / 2]


def _crowd(model: Model, seconds: dict[str, float], made: Cuts, others: list[Suspect]) -> Suspect:
    families: dict[Place | None, list[str]] = defaultdict(list)
    for kernel in sorted(seconds, key=lambda kernel: (-seconds[kernel], kernel)):
        families[model.outline[kernel].place].append(kernel)
    place, family = max(families.items(), key=lambda item: sum(seconds[kernel] for kernel in item[1]))
    name = names.template(family[0])
    summary = f"No one kernel is the problem: there are {len(seconds):,} of them"
    summary += f", and {len(family):,} are instances of {names.brief(name)}()." if len(family) > 1 else "."
    finding = Finding(
        cause=Cause.MANY_KERNELS,
        summary=summary,
        kernel=names.readable(family[0]),
        function=name,
        multiplier=len(seconds),
    )
    emptied = bystanders.uninvolved(model, seconds, others)  # or this cure would take the other causes with it
    notable = sum(cost > 0.1 * seconds[family[0]] for cost in seconds.values())
    every = max(2, min(notable // 4, round(sum(seconds.values()) / 3)))

    def share_left(weights: dict[str, int]) -> float:
        return sum(cost for kernel, cost in seconds.items() if weights.get(kernel, 0) > _EMPTY) / sum(seconds.values())

    return Suspect(
        located(finding, model.project, place),
        bystanders.starting_with(b" return;", emptied.values()),
        "those kernels doing nothing",
        smaller=[(1 / every, bystanders.starting_with(_ALL_BUT_SOME % every, emptied.values()))],
        share_left=share_left,
        model=model,
        roots=frozenset(emptied),
        plans=[plan for plan in cuts.search(model, sorted(seconds), made)[:10] if _edits(model, plan.cuts)],
    )
