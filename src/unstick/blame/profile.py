"""Where the model's code comes from: by call path for a flame graph, and by source line."""

from collections import Counter

from unstick import names
from unstick.blame.inflation import heat_of
from unstick.blame.model import Model
from unstick.blame.records import Frame, LineCost
from unstick.outline import Place

_LEAST_SHARE = 0.004
_DEEPEST, _MOST_FRAMES, _MOST_LINES, _CONTEXT = 40, 600, 30, 2


def frames(model: Model) -> tuple[Frame, ...]:
    total = sum(model.uncut[root].size for root in model.roots)
    made = 0

    def level(copies: Counter[str], depth: int) -> tuple[Frame, ...]:
        sizes = {symbol: count * model.uncut[symbol].size for symbol, count in copies.items()}
        shown = [symbol for symbol in sorted(sizes, key=lambda it: -sizes[it]) if sizes[symbol] >= _LEAST_SHARE * total]
        return tuple(
            frame(symbol, copies[symbol], depth) for symbol in shown if made < _MOST_FRAMES and depth < _DEEPEST
        )

    def frame(symbol: str, copies: int, depth: int) -> Frame:
        nonlocal made
        made += 1
        inlined: Counter[str] = Counter()
        for call in model.outline[symbol].calls:
            if model.is_inlined(model.uncut, symbol, call.callee):
                inlined[call.callee] += copies * model.repeats(model.uncut, symbol, call.loop)
        name, own = names.brief(names.instance(symbol)), bool(model.function(symbol))
        return Frame(name, copies, copies * model.uncut[symbol].size, own, level(inlined, depth + 1))

    return level(Counter(model.roots), 0) if total < 1 << 62 else ()


def lines(model: Model) -> tuple[LineCost, ...]:
    """The costliest lines of the user's files, and the lines around them."""
    weights: Counter[Place] = Counter()
    for (_, _, place), weight in heat_of(model, model.uncut, model.copies(model.uncut, model.roots)).items():
        weights[place] += weight
    total = weights.total() or 1
    hot = [place for place, weight in weights.most_common(_MOST_LINES) if weight >= _LEAST_SHARE * total]
    around = {Place(it.file, max(1, it.line + step)) for it in hot for step in range(-_CONTEXT, _CONTEXT + 1)}
    rows = []
    for place in sorted(around):
        source = model.project.source(place.file)
        text = source.indent_at(source.line_span(place.line)[0]).decode() + source.line_text(place.line)[:200]
        rows.append(LineCost(place.file, place.line, text, round(weights[place] / total, 4)))
    return tuple(rows)
