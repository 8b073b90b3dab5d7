"""Ranks the kernels of a file, with the instances of one template together."""

from collections import Counter, defaultdict

from unstick import names
from unstick.blame.model import Model, seconds_for
from unstick.blame.records import Cause, Finding, KernelCost
from unstick.blame.suspect import Suspect, located
from unstick.outline import Place
from unstick.toolchains.base import Request, Scope, Unit
from unstick.trials.lab import Lab
from unstick.trials.records import Allowance, Ending, Outcome, Trial
from unstick.units import duration

_LISTED, _MEASURED, _WORTH_MEASURING = 12, 4, 0.05


def rank(lab: Lab, unit: Unit, baseline: Outcome, sizes: dict[str, int], measure: bool) -> list[KernelCost]:
    """`sizes` come from the model, and serve where the compile never got as far as the last stage."""
    told, costs = _told(baseline), _costs(baseline, sizes)
    families = _families(costs)
    total = sum(costs.values()) or 1
    shares = {name: sum(costs[symbol] for symbol in symbols) / total for name, symbols in families.items()}
    ranked = list(families)[:_LISTED]

    rivals = [name for name in ranked[:_MEASURED] if shares[name] >= _WORTH_MEASURING]
    one_dominates = bool(costs) and max(costs.values()) > 0.9 * total
    alone: dict[str, Outcome] = {}
    if measure and baseline.products.weights and not one_dominates:
        alone = dict(zip(rivals, _alone(lab, unit, baseline, [families[name][0] for name in rivals]), strict=True))

    rows = []
    for name in ranked:
        first = families[name][0]
        row = KernelCost(name, len(families[name]), names.readable(first), round(shares[name], 3), told.get(first))
        outcome = alone.get(name)
        if outcome and outcome.stages and outcome.stages[-1].stage == baseline.stages[-1].stage:
            last = outcome.stages[-1]
            row = KernelCost(name, row.instances, row.costliest, row.share, last.cpu, last.memory, last.finished)
        rows.append(row)
    # What was measured overrules what was estimated.
    rows[: len(alone)] = sorted(
        rows[: len(alone)], key=lambda row: (row.finished, -(row.seconds or 0) * row.instances * row.finished)
    )
    return rows


def costliest(lab: Lab, unit: Unit, baseline: Outcome, sizes: dict[str, int], model: Model) -> Suspect:
    """All that can be said where no edit of the user's code explains the cost: a kernel, and its heaviest line."""
    largest = [symbols[0] for symbols in _families(_costs(baseline, sizes)).values()][:_LISTED]
    kernel, evidence = largest[0], ""
    in_last_stage = baseline.products.weights and (not baseline.finished or baseline.stages[-1].cpu > baseline.cpu / 2)
    for start in range(0, len(largest) if in_last_stage else 0, lab.slots):
        batch = largest[start : start + lab.slots]
        outcomes = zip(batch, _alone(lab, unit, baseline, batch), strict=True)
        if guilty := next((pair for pair in outcomes if pair[1].cut_off or pair[1].ending == Ending.CRASHED), None):
            kernel, last = guilty[0], guilty[1].stages[-1]
            result = f"has no end after {duration(last.cpu)}" if guilty[1].cut_off else "crashes"
            evidence = f"given this kernel alone, {last.stage} {result}"
            break
    weights: Counter[Place] = Counter()
    for symbol, copies in model.copies(model.uncut, {kernel} & model.outline.keys()).items():
        for work in model.outline[symbol].work:
            if work.place:
                weights[work.place] += work.weight * copies * model.repeats(model.uncut, symbol, work.loop)
    summary = f"{names.brief(names.instance(kernel))} is about {sizes.get(kernel, 0):,} instructions"
    finding = Finding(
        cause=Cause.LARGE_KERNEL,
        summary=summary + (", most of all from this line." if weights else "."),
        kernel=names.readable(kernel),
        function=names.instance(kernel),
        confirmed=bool(evidence),
        evidence=evidence,
    )
    return Suspect(located(finding, model.project, weights.most_common(1)[0][0] if weights else None), (), "")


def _told(baseline: Outcome) -> dict[str, float]:
    return {kernel.symbol: kernel.seconds for kernel in baseline.products.kernels if kernel.seconds is not None}


def _costs(baseline: Outcome, sizes: dict[str, int]) -> dict[str, float]:
    """Seconds in the last stage: as the compiler told them, or else estimated."""
    weights = baseline.products.weights or sizes
    return _told(baseline) or {symbol: seconds_for(size) for symbol, size in weights.items()}


def _families(costs: dict[str, float]) -> dict[str, list[str]]:
    """The instances of each template. Both come costliest first."""
    families: dict[str, list[str]] = defaultdict(list)
    for symbol in sorted(costs, key=lambda symbol: -costs[symbol]):
        families[names.template(symbol)].append(symbol)
    return dict(sorted(families.items(), key=lambda item: -sum(costs[symbol] for symbol in item[1])))


def _alone(lab: Lab, unit: Unit, baseline: Outcome, symbols: list[str]) -> list[Outcome]:
    """The last stage, on one kernel at a time."""
    allowance = Allowance(sum(cost.cpu for cost in baseline.stages[:-1]) + 0.4 * lab.options.slow_time)
    return lab.run_all(Trial(Request(Scope.DEVICE, unit, (symbol,)), allowance) for symbol in symbols)
