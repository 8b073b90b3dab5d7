"""Searches the model for the places where a call or a rolled loop saves most compile time for least kernel time."""

import math
import re
from collections import defaultdict
from typing import NamedTuple

from unstick import names
from unstick.blame.model import CALL_SIZE, Cut, Cuts, Model
from unstick.source import inlining
from unstick.source.edits import ConflictError, Edit, merge
from unstick.source.syntax import Function
from unstick.source.unrolling import LoopSite, limit_unrolling

# 6% of a kernel's time is worth as much as halving the compile.
SPEED_WEIGHT = 12
_FLOOR_SECONDS = 1.0  # what any compile costs
_EDIT_PENALTY, _INSTANCE_PENALTY = 0.08, 0.2
_MOST_CUTS, _MOST_CANDIDATES, _BEAM = 8, 48, 3
_MOST_EFFORT = 30_000  # routines worked out anew, which keeps a search of a large program to about a second
_PARTIAL_SIZE = 400  # a loop with a small body stays unrolled to about this size


class Plan(NamedTuple):
    """Some cuts, and what the model expects of them."""

    cuts: Cuts
    seconds: float
    overhead: float  # the fraction by which the worst-hit kernel slows

    @property
    def score(self) -> float:
        edits = sum(_INSTANCE_PENALTY if cut.condition else _EDIT_PENALTY for cut in self.cuts)
        return math.log(_FLOOR_SECONDS + self.seconds) + SPEED_WEIGHT * math.log1p(self.overhead) + edits


def plan(model: Model, kernels: list[str], made: Cuts, cuts: Cuts) -> Plan:
    shapes = model.shapes(made | cuts)
    affected = set().union(*(model.reaching(cut.symbols) for cut in cuts))
    slowed = (shapes[symbol] for symbol in affected.intersection(model.roots))
    overhead = max((shape.overhead / max(shape.work, 1) for shape in slowed), default=0)
    return Plan(cuts, model.seconds(shapes, kernels), overhead)


def search(model: Model, kernels: list[str], made: Cuts) -> list[Plan]:
    """Plans for these kernels, best first, on top of the cuts already made."""
    candidates = _candidates(model, kernels, made)
    beam = [plan(model, kernels, made, frozenset())]
    found: dict[Cuts, Plan] = {}
    effort = 0
    for _ in range(_MOST_CUTS):
        grown = []
        for base in beam:
            for cut in candidates:
                if (cuts := base.cuts | {cut}) not in found and not any(
                    _rivals(model, cut, other) for other in base.cuts | made
                ):
                    effort += len(model.reaching(cut.symbols)) * len(cuts)
                    if effort > _MOST_EFFORT and found:
                        break
                    extended = plan(model, kernels, made, cuts)
                    if extended.seconds < 0.9 * base.seconds and (not base.cuts or base.seconds > 0.3):
                        found[cuts] = extended
                        grown.append(extended)
        beam = sorted(grown, key=lambda it: it.score)[:_BEAM]
    return sorted(found.values(), key=lambda it: it.score)


def edits_for(model: Model, cuts: Cuts) -> tuple[Edit, ...]:
    """Raises ConflictError where two of the cuts rewrite the same text."""
    return merge(*(_edits(model, cut) for cut in sorted(cuts, key=lambda cut: describe(model, frozenset({cut})))))


def describe(model: Model, cuts: Cuts) -> str:
    parts = []
    for cut in cuts:
        if cut.loop:
            where = f"the loop at line {cut.loop.source.line_of(cut.loop.start)}"
            parts.append(f"{where} unrolled {cut.factor} times" if cut.factor > 1 else f"{where} not unrolled")
        else:
            symbol = min(cut.symbols)
            place = model.outline[symbol].place
            name = "the lambda" if place and names.is_lambda(symbol) else names.title(symbol)
            if place and (names.is_lambda(symbol) or name in model.overloaded):
                name += f" at line {place.line}"
            parts.append(
                f"{name} {'out of line' if model.project.dialect.has_calls else 'emptied'}"
                + f" where {cut.condition}" * bool(cut.condition)
            )
    return " and ".join(sorted(parts))


def _edits(model: Model, cut: Cut) -> list[Edit]:
    if cut.loop:
        return [limit_unrolling(cut.loop, cut.factor)]
    function = model.function(min(cut.symbols))
    if not function:
        raise ConflictError("the function's source was not found")
    if cut.condition:
        return inlining.keep_instance_out_of_line(function, cut.condition)
    return inlining.keep_out_of_line(function, model.project)


def _rivals(model: Model, one: Cut, other: Cut) -> bool:
    if one.loop or other.loop:
        return one.loop == other.loop
    return model.outline[min(one.symbols)].place == model.outline[min(other.symbols)].place


def _candidates(model: Model, kernels: list[str], made: Cuts) -> list[Cut]:
    """The cuts in the user's own files that would remove most code."""
    shapes = model.shapes(made)
    roots = {symbol for kernel in kernels for symbol in (kernel, *shapes[kernel].called)}
    copies = model.copies(shapes, roots)
    instances: dict[Function, set[str]] = defaultdict(set)
    holders: dict[LoopSite, set[str]] = defaultdict(set)
    for symbol, routine in model.outline.items():
        if not routine.is_kernel and (function := model.function(symbol)):
            instances[function].add(symbol)
        for site in model.sites[symbol]:
            if site and site.source.path in model.project.editable:
                holders[site].add(symbol)

    def saved(symbols: set[str]) -> int:
        return sum((copies[symbol] - 1) * (shapes[symbol].size - CALL_SIZE) for symbol in symbols if symbol in copies)

    gains: dict[Cut, float] = {}
    for function, symbols in instances.items():
        gains[Cut(frozenset(symbols))] = saved(symbols)
        for condition, chosen in _conditions(function, symbols).items():
            gains[Cut(frozenset(chosen), condition=condition)] = saved(chosen) * 0.99
    for site, symbols in holders.items():
        rolled = Cut(frozenset(symbols), site)
        for symbol in symbols & copies.keys():
            factor = shapes[symbol].factors[model.sites[symbol].index(site)]
            removed = shapes[symbol].size - model.reshaped(symbol, shapes, made | {rolled}).size if factor > 1 else 0
            partial = 1 << max(0, _PARTIAL_SIZE * (factor - 1) // max(removed, 1)).bit_length() >> 1
            for limit in {1, min(partial, 32), max(1, factor // 16), max(1, factor // 8)} - {0}:
                cut = rolled._replace(factor=limit)
                gains[cut] = gains.get(cut, 0) + copies[symbol] * removed * (1 - limit / factor)
    ranked = sorted(gains, key=lambda cut: (-gains[cut], describe(model, frozenset({cut}))))
    return [cut for cut in ranked[:_MOST_CANDIDATES] if gains[cut] > 0]


def _conditions(function: Function, symbols: set[str]) -> dict[str, set[str]]:
    """Conditions on an integer template parameter, and the instances that meet each."""
    parameters = inlining.template_parameters(function)
    if len(symbols) < 2 or function.is_lambda or not inlining.keep_instance_out_of_line(function, "true"):
        return {}
    values: dict[str, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
    for symbol in symbols:
        arguments = names.template_arguments(symbol)
        for parameter, argument in zip(parameters, arguments, strict=False):
            if parameter and len(arguments) == len(parameters) and (number := re.fullmatch(r"(\d+)u?l*", argument)):
                values[parameter][int(number[1])].add(symbol)
    conditions: dict[str, set[str]] = {}
    for parameter, by_value in values.items():
        if 2 <= len(by_value) <= 64:
            conditions |= {f"{parameter} == {value}": chosen for value, chosen in by_value.items()}
            for step in (4, 6):  # a deep recursion needs a cut every few levels
                chosen = {symbol for value in by_value if value % step == step - 1 for symbol in by_value[value]}
                if len(by_value) > 2 * step and chosen:
                    conditions[f"{parameter} % {step} == {step - 1}"] = chosen
    return conditions
