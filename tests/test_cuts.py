"""How a change to inlining is put in words."""

from unstick.blame import cuts
from unstick.blame.model import Cut, Model
from unstick.outline import Place, Routine
from unstick.source.syntax import Project

PATH = "/project/code.cu"
CODE = b"""\
__device__ float mix(float x) { return x; }
__device__ float mix(int x) { return x; }
template <int N> __device__ float step() { return N; }
"""


def test_overloads_are_told_apart_by_their_lines_and_instances_are_not_taken_for_them():
    lines = {"_Z3mixf": 1, "_Z3mixi": 2, "_Z4stepILi1EEfv": 3, "_Z4stepILi2EEfv": 3}
    outline = {symbol: Routine(symbol, False, Place(PATH, line), [], [], []) for symbol, line in lines.items()}
    model = Model(outline, Project({PATH: CODE}, {PATH}))
    chosen = frozenset(Cut(frozenset({symbol})) for symbol in list(lines)[:3])
    assert cuts.describe(model, chosen).split(" and ") == [
        "mix() at line 1 out of line",
        "mix() at line 2 out of line",
        "step() out of line",
    ]
