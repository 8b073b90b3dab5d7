"""The cheap signals, with the real compiler."""

import time

import pytest
from support import COMPILE, EXAMPLES

from unstick.reduction import evidence
from unstick.reduction.bench import Bench, open_lab, until
from unstick.reduction.command import recipe_for
from unstick.reduction.judges import CompileJudge, Hunch
from unstick.reduction.records import Kind, Program, Symptom
from unstick.toolchains.base import Command
from unstick.trials.capture import capture
from unstick.trials.lab import Lab
from unstick.trials.options import Options
from unstick.trials.records import Ending

NEST = b"""__global__ void peaks(const float* in, float* out) {
    float peak = 0, unused = 1;
#pragma unroll
    for (int row = 0; row < 640; row++)
#pragma unroll
        for (int column = 0; column < 96; column++)
            peak = fmaxf(peak, __sinf(in[row * 96 + column]) * out[column]);
    out[0] = peak;
}
"""


@pytest.fixture
def bench(project):
    captured = capture(Command.here([*COMPILE, "-c", str(EXAMPLES / "healthy.cu")]))
    recipe = recipe_for(captured, captured.survey.units[0], "cicc")
    empty, environment = Program(b"", recipe.optional), captured.command.environment
    with open_lab(recipe, empty, str(project), environment, Options(slow_time=30)) as lab:
        yield Bench(lab, recipe.optional)


def test_edits_to_code_that_cicc_never_finishes_are_weighed_in_miniature(bench):
    judge, base = CompileJudge(bench, Symptom(Kind.TIME, "cicc", 30, 1.6, gradual=True), None), Program(NEST)
    assert not bench.rejects(base)

    def hunch(old, new, scaled=False):
        return judge.glance(Program(NEST.replace(old, new)), base, scaled)

    assert hunch(b", unused = 1", b"") == Hunch.LIKELY
    assert hunch(b"640", b"320", scaled=True) == Hunch.UNSURE
    assert hunch(b"__sinf", b"") == Hunch.DOUBTFUL
    assert hunch(b"out[0] = peak;", b"") == Hunch.NO
    assert hunch(b"peak = 0, ", b"") == Hunch.NO


def test_an_abandoned_test_is_stopped_and_leaves_the_bench_usable(bench):
    judge, deadline = CompileJudge(bench, Symptom(Kind.TIME, "cicc", 30, 1.6), None), time.monotonic() + 1.5
    assert judge.presume(Program(NEST))
    with until(lambda: time.monotonic() > deadline):
        assert judge.confirm(Program(NEST)).ending == Ending.CANCELLED
    assert judge.confirm(Program(b"")).ending == Ending.FINISHED


@pytest.mark.parametrize("slots", [2, 16])
def test_a_file_that_is_not_confirmed_gives_no_evidence(bench, slots):
    judge, bench.lab.slots = CompileJudge(bench, Symptom(Kind.TIME, "cicc", 30, 1.6), None), slots
    assert (
        evidence.gather(bench.lab, judge, Program(b""), None, lambda options: Lab(bench.lab.capture, options)) is None
    )
