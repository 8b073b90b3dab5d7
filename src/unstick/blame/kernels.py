"""Ranks the kernels of a file, with the instances of one template together."""

from collections import defaultdict

from unstick import names
from unstick.blame.model import seconds_for
from unstick.blame.records import KernelCost
from unstick.toolchains.base import Request, Scope, Unit
from unstick.trials.lab import Lab
from unstick.trials.records import Allowance, Outcome, Trial

_LISTED, _MEASURED, _WORTH_MEASURING = 12, 4, 0.05


def rank(lab: Lab, unit: Unit, baseline: Outcome, sizes: dict[str, int], measure: bool) -> list[KernelCost]:
    """`sizes` come from the model, and serve where the compile never got as far as the last stage."""
    told = {kernel.symbol: kernel.seconds for kernel in baseline.products.kernels if kernel.seconds is not None}
    costs = told or {symbol: seconds_for(size) for symbol, size in (baseline.products.weights or sizes).items()}
    families: dict[str, list[str]] = defaultdict(list)
    for symbol in sorted(costs, key=lambda symbol: -costs[symbol]):
        families[names.template(symbol)].append(symbol)
    total = sum(costs.values()) or 1
    shares = {name: sum(costs[symbol] for symbol in symbols) / total for name, symbols in families.items()}
    ranked = sorted(shares, key=lambda name: -shares[name])[:_LISTED]

    rivals = [name for name in ranked[:_MEASURED] if shares[name] >= _WORTH_MEASURING]
    one_dominates = bool(costs) and max(costs.values()) > 0.9 * total
    alone: dict[str, Outcome] = {}
    if measure and baseline.products.weights and not one_dominates:
        before = sum(cost.cpu for cost in baseline.stages[:-1])
        allowance = Allowance(before + 0.4 * lab.options.slow_time)
        trials = (Trial(Request(Scope.DEVICE, unit, (families[name][0],)), allowance) for name in rivals)
        alone = dict(zip(rivals, lab.run_all(trials), strict=True))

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
