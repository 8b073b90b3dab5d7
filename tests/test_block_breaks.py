"""The outline of a function that a pack or a macro fills with thousands of calls."""

import pytest
from support import COMPILE

from unstick.api.common import open_lab
from unstick.blame.inquiry import Inquiry
from unstick.blame.model import Model
from unstick.source.block_breaks import block_breaks
from unstick.source.syntax import Project
from unstick.toolchains.base import Request, Scope
from unstick.trials.records import Allowance, Change, Ending, Outcome, Trial

STEPS = """\
#include <utility>
#define TEN(x) x x x x x x x x x x
#define TWICE(x) \\
  x; \\
  x
struct Pair { float a, b; };
__device__ constexpr int same(int n) { return n; }
__device__ __forceinline__ Pair step(Pair p, float by) { return {p.b / by, sqrtf(p.a)}; }
template <int... I> __device__ Pair run(Pair p, const float* by, std::integer_sequence<int, I...>) {
  %s
  return p;
}
__global__ void kernel(Pair* p, const float* by) { *p = run(*p, by, std::make_integer_sequence<int, %d>{}); }
"""


def steps_in(outline, source):
    model = Model(outline, source)
    copies = model.copies(model.uncut, model.kernels)
    return sum(count for symbol, count in copies.items() if symbol.startswith("_Z4step"))


@pytest.fixture
def lab_for(project):
    def opened(text):
        (project / "steps.cu").write_bytes(text.replace("\n", "\r\n").encode())
        return open_lab([*COMPILE, "-c", "steps.cu"], ".", {"slow_time": 3})

    return opened


def source_of(lab):
    return Project(lab.capture.files, lab.capture.editable, lab.capture.survey.dialect)


def test_a_long_fold_gets_its_outline(lab_for):
    with lab_for(STEPS % ("((p = step(p, by[I])), ...);", 2000)) as lab:
        source = source_of(lab)
        inquiry = Inquiry(lab, source, lab.capture.survey.units[0], lambda: Outcome(Ending.OUT_OF_TIME), print)
        outline, _ = inquiry._outline([])
    assert steps_in(outline, source) == 2000


def test_breaks_compile_and_keep_every_call(lab_for):
    body = """
  static_assert(((same(I) >= 0) && ...));
  constexpr int sum = (same(I) + ...);
  if constexpr (((same(I) <= sum) && ...)) p.a += (step(p, by[I]).a + ... + 1);
  int unused[] = {(p = step(p, by[I]), 0)...};
  [&] { (step(p, by[I]), ...); }();
  TEN(if (p.a) p = step(p, 1); else for (int k = 0; k < 1; k++) p.b++;)
  TWICE(p = step(p, 2));"""
    with lab_for(STEPS % (body, 3)) as lab:
        source = source_of(lab)
        breaks = block_breaks(source)
        outcome = lab.run(Trial(Request(Scope.OUTLINE, lab.capture.survey.units[0]), Allowance(60), Change(breaks)))
    assert outcome.finished, outcome.message
    assert steps_in(outcome.products.outline, source) == 3 + 3 + 3 + 10 + 2
    assert {source.source(edit.path).line_of(edit.start) for edit in breaks} == {4, 9, 13, 14, 15, 16}
