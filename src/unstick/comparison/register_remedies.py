"""Changes that may bring kernels under a number of registers. They are only proposed here; trials judge them."""

import contextlib
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from unstick import names
from unstick.blame import cuts
from unstick.blame.model import Cut, Model
from unstick.comparison.records import Resources
from unstick.remedies.candidate import CONTRACTION, Candidate
from unstick.source import tail_calls
from unstick.source.edits import ConflictError, Edit, merge
from unstick.source.lexing import closing
from unstick.source.syntax import Function, Project
from unstick.toolchains import registry, toolkits
from unstick.toolchains.base import Kernel
from unstick.toolchains.occupancy import DEFAULT_BLOCK_SIZE, LARGEST_BLOCK, registers_for
from unstick.trials.capture import Capture
from unstick.trials.records import Change

Targets = Mapping[Resources, int]  # the most registers that each kernel may have

# By toolchain: the flag that caps every kernel, and the prefix of a flag for ptxas.
_CAP_FLAGS = {
    "nvcc": "-maxrregcount=%d",
    "ptxas": "-maxrregcount=%d",
    "nvrtc": "--maxrregcount=%d",
    "clang": "-Xcuda-ptxas -maxrregcount=%d",
}
_TO_PTXAS = {"nvcc": "-Xptxas=", "ptxas": "", "nvrtc": "--ptxas-options="}
_MAXNREG_SINCE = (12, 4)
_BOUNDS = re.compile(rb"\b__(?:launch_bounds|maxnreg)__\s*\(")
_LOOPS, _CALLS = 4, 3
_WHOLE_FILE = "A flag holds for every kernel of the file."


def caps(targets: Targets, project: Project, capture: Capture, block_size: int | None) -> Iterator[Candidate]:
    """Each makes the compiler meet the target, by spilling if it must."""
    kernels = _definitions(targets, project)
    if any(kernel.scalar_registers for kernel in targets):
        yield from _attribute_caps(kernels, targets, b"__attribute__((amdgpu_num_vgpr(%d)))", ())
    if capture.toolchain not in _CAP_FLAGS or not any(kernel.occupancy for kernel in targets):
        return
    has_maxnreg = capture.toolchain != "clang" and toolkits.numbers(capture.survey.version) >= _MAXNREG_SINCE
    if has_maxnreg and not any(map(_has_bounds, kernels)):
        yield from _attribute_caps(kernels, targets, b"__maxnreg__(%d)", ("__maxnreg__ needs CUDA 12.4 or later.",))
    if bounded := _launch_bounds(kernels, targets, block_size, is_known=True) or _launch_bounds(
        kernels, targets, DEFAULT_BLOCK_SIZE, is_known=False
    ):
        yield bounded
    flags = _CAP_FLAGS[capture.toolchain] % min(targets.values())
    # A later cap wins, but NVRTC refuses two.
    given = [word for word in capture.command.argv if capture.toolchain == "nvrtc" and "-maxrregcount=" in word]
    yield Candidate(flags, "cap", Change(flags=tuple(flags.split()), remove_flags=tuple(given)), notes=(_WHOLE_FILE,))


def levels(capture: Capture) -> Iterator[Candidate]:
    if capture.toolchain in _TO_PTXAS:
        flag = f"{_TO_PTXAS[capture.toolchain]}--register-usage-level=0"
        yield Candidate(flag, "flags", Change(flags=(flag,)), slowdown=1.02, notes=(_WHOLE_FILE,))
    for flags in registry.load(capture.toolchain).flag_changes(capture.survey):
        if not (flags.risk or flags.parallel or flags.for_faults) and flags.slowdown < 1.5:
            title = shlex.join(flags.add) + f" in place of {shlex.join(flags.remove)}" * bool(flags.remove)
            change = Change(flags=flags.add, remove_flags=flags.remove)
            yield Candidate(title, "flags", change, flags.slowdown, notes=(flags.note or _WHOLE_FILE,))


def rewrites(targets: Targets, model: Model) -> Iterator[Candidate]:
    """Loops left rolled, recursion as a loop, and calls left out of line, where the kernels have most code."""
    wanted = {kernel.name for kernel in targets}
    kernels = [symbol for symbol in model.kernels if names.readable(symbol) in wanted]
    shapes = model.uncut
    copies = model.copies(shapes, {symbol for kernel in kernels for symbol in (kernel, *shapes[kernel].called)})
    instances: dict[Function, set[str]] = defaultdict(set)
    for symbol in sorted(copies, key=lambda symbol: (-shapes[symbol].size * copies[symbol], symbol)):
        if not model.outline[symbol].is_kernel and (function := model.function(symbol)):
            instances[function].add(symbol)
    yield from _as_loops(list(instances), model.project)
    calls = [frozenset({Cut(frozenset(symbols))}) for symbols in list(instances.values())[:_CALLS]]
    for chosen in (*_rolled_loops(model, copies), *calls):
        with contextlib.suppress(ConflictError):
            yield Candidate(
                cuts.describe(model, chosen),
                "unroll" if any(cut.loop for cut in chosen) else "out_of_line",
                Change(cuts.edits_for(model, chosen)),
                slowdown=1 + cuts.plan(model, kernels, frozenset(), chosen).overhead,
                notes=(CONTRACTION,),
            )


def _as_loops(functions: list[Function], project: Project) -> Iterator[Candidate]:
    for factor in (1, 4):
        pragma = b"#pragma unroll %d" % factor
        loops = {function: edit for function in functions if (edit := tail_calls.as_loop(function, project, pragma))}
        groups = [list(loops)] * (len(loops) > 1) + [
            [function] for function in list(loops)[:_CALLS] if factor == 1 or len(loops) == 1
        ]
        for group in groups:
            title = f"{_listed(group)} as a loop" + f" unrolled {factor} times" * (factor > 1)
            change = Change(merge(loops[function] for function in group))
            yield Candidate(title, "tail_loop", change, 1 + 0.08 / factor, notes=(CONTRACTION,))


def _rolled_loops(model: Model, copies: dict[str, int]) -> list[frozenset[Cut]]:
    """The compiler also unrolls a loop whose count it does not know, so those are tried too."""
    weights: dict[Cut, int] = {}
    for symbol, count in copies.items():
        routine, shape = model.outline[symbol], model.uncut[symbol]
        for loop, site, factor in zip(routine.loops, model.sites[symbol], shape.factors, strict=True):
            if site and site.source.path in model.project.editable and site.factor != 1 and not loop.rolled:
                cut = next((it for it in weights if it.loop == site), Cut(frozenset({symbol}), site))
                weights[cut] = weights.get(cut, 0) + count * factor * shape.size
    ranked = sorted(weights, key=lambda cut: -weights[cut])[:_LOOPS]
    together = [frozenset(ranked)] * (len(ranked) > 1)
    partly = [frozenset(cut._replace(factor=4) for cut in group) for group in together or [frozenset(ranked)] if group]
    return [*(frozenset({cut}) for cut in ranked), *together, *partly]


def _definitions(targets: Targets, project: Project) -> dict[Function, list[Resources]]:
    """Empty unless every kernel is in the user's own files. Overloads cannot be told apart, and are all taken."""
    found: dict[Function, list[Resources]] = defaultdict(list)
    for kernel in targets:
        name = names.template(kernel.name).rpartition("::")[2]
        functions = [it for it in project.device_functions if it.name == name and it.is_kernel]
        if not functions:
            return {}
        for function in functions:
            found[function].append(kernel)
    return found


def _attribute_caps(
    kernels: dict[Function, list[Resources]], targets: Targets, form: bytes, notes: tuple[str, ...]
) -> Iterator[Candidate]:
    written = {function: form % min(targets[it] for it in built) for function, built in kernels.items()}
    if written:
        title = f"{b', '.join(sorted(set(written.values()))).decode()} on {_listed(kernels)}"
        edits = (_qualify(function, attribute) for function, attribute in written.items())
        yield Candidate(title, "cap", Change(merge(edits)), notes=notes)


def _launch_bounds(
    kernels: dict[Function, list[Resources]], targets: Targets, block_size: int | None, is_known: bool
) -> Candidate | None:
    """With no `block_size`, the bounds still admit the largest block that launches now."""
    edits, narrows = [], False
    written: dict[str, None] = {}
    for function, built in kernels.items():
        admitted = max(it.occupancy.largest_block if it.occupancy else LARGEST_BLOCK for it in built)
        threads = max(it.max_threads or 0 for it in built) or block_size or admitted
        counts = [_blocks_that_force(it, it.max_threads or threads, targets[it]) for it in built]
        if not all(counts) or not (edit := _with_bounds(function, threads, max(counts))):
            return None
        edits.append(edit)
        written[f"{threads}, {max(counts)}"] = None
        narrows |= threads < admitted and not any(it.max_threads for it in built)
    if not edits:
        return None
    fails = f"a launch with over {block_size} threads a block would fail"
    return Candidate(
        f"__launch_bounds__({'; '.join(written)}) on {_listed(kernels)}",
        "cap",
        Change(merge(edits)),
        risk=f"{fails}; give --block-size" if narrows and not is_known else None,
        notes=(f"With these bounds, {fails}.",) * narrows,
    )


def _blocks_that_force(kernel: Resources, threads: int, registers: int) -> int:
    compiled = Kernel(kernel.symbol, kernel.name, kernel.arch, kernel.registers)
    allowed = {blocks: registers_for(compiled, threads, blocks) or 0 for blocks in range(1, 33)}
    return max(
        (blocks for blocks in allowed if 0 < allowed[blocks] <= registers), key=lambda it: (allowed[it], it), default=0
    )


def _has_bounds(function: Function) -> bool:
    return bool(re.search(rb"launch_bounds|maxnreg", function.qualifiers))


def _with_bounds(function: Function, threads: int, blocks: int) -> Edit | None:
    """Bounds that are there keep their threads. None where a macro writes them."""
    source = function.source
    found = _BOUNDS.search(source.text, function.start, function.body.start_byte)
    if not found:
        return None if _has_bounds(function) else _qualify(function, b"__launch_bounds__(%d, %d)" % (threads, blocks))
    end = closing(source.text, found.end() - 1)
    if b"maxnreg" in found[0]:
        return source.edit(found.start(), end, b"__launch_bounds__(%d, %d)" % (threads, blocks))
    given = re.split(rb",(?![^(<]*[)>])", source.text[found.end() : end - 1])
    return source.edit(found.end(), end - 1, b",".join([given[0], b" %d" % blocks, *given[2:]]))


def _qualify(function: Function, qualifier: bytes) -> Edit:
    at = (function.declarator or function.node).start_byte
    return function.source.edit(at, at, qualifier + b" ")


def _listed(functions: Iterable[Function]) -> str:
    called = list(dict.fromkeys(f"{function.name}()" for function in functions))
    return " and ".join(called) if len(called) <= 3 else f"{len(called)} functions"
