"""`why` and `fix` on the examples, with the real compiler."""

import re
import subprocess
import time

import pytest
from support import COMPILE, EXAMPLES, NVCC, QUICK, copy_examples, generated, report_of, snapshot, unstick

import unstick as api
from unstick.api.common import open_lab
from unstick.blame import baseline, growth
from unstick.blame.diagnose import diagnose
from unstick.blame.inquiry import Inquiry
from unstick.remedies.proposals import source_changes
from unstick.reports.why import headline
from unstick.source.syntax import Project
from unstick.toolchains.base import Request, Scope
from unstick.trials.records import Allowance, Ending, Outcome, StageCost, Trial


def apply(report):
    subprocess.run(["patch", "-p1"], input=report["best"]["patch"], text=True, cwd=report["patch_root"], check=True)


def test_fix_keeps_a_function_of_the_tree_out_of_line(project):
    copy_examples(project, "inline_tree.cu")
    before = snapshot(project)
    report = report_of("fix", *QUICK, "--", *COMPILE, "-c", "inline_tree.cu")
    assert snapshot(project) == before

    why = report["why"]
    finding = why["findings"][0]
    assert (why["verdict"], why["stage"]) == ("slow", "ptxas")
    assert (finding["function"], finding["line"], finding["multiplier"]) == ("falloff", 8, 2048)
    assert [link["count"] for link in finding["chain"]] == [1, 8, 4, 4, 4, 4]
    assert finding["kernel"].startswith("integrate(") and finding["confirmed"]
    assert report["best"]["confirmed"] and not report["best"]["flags"]
    assert not report["before"]["finished"] and not report["before"]["kernels"]
    assert any(kernel["registers"] for kernel in report["best"]["after"]["kernels"])
    apply(report)
    assert "__noinline__" in (project / "inline_tree.cu").read_text()
    subprocess.run([NVCC, *COMPILE[1:], "-c", "inline_tree.cu"], check=True)


def test_why_names_the_loop_nest_and_answers_again_from_the_cache(project):
    copy_examples(project, "unroll_nest.cu")
    command = [*COMPILE, "-c", "unroll_nest.cu"]
    report = api.why(command, slow_time=3)
    finding = report.findings[0]
    assert (report.stage, finding.cause, finding.function, finding.line) == ("cicc", "unrolling", "normalise", 19)
    assert "20 x 64 x 6" in finding.summary

    text = unstick("why", *QUICK, "--", *command).stdout
    assert finding.evidence in text and "Next: unstick fix -- nvcc" in text
    assert api.why(command, slow_time=3).stages == report.stages


LOOP_IN_CALLS = """\
__device__ __forceinline__ float wave(float x) {
#pragma unroll
  for (int k = 0; k < 4; k++) x = sinf(x) / (x + k);
  return x;
}
template <int N> __device__ __forceinline__ float tree(float x) {
  if constexpr (N == 0) return wave(x); else return tree<N - 1>(tree<N - 1>(x) + N);
}
__global__ void run(float* v) { *v = tree<10>(*v); }
"""
CALLS_IN_LOOP = """\
__device__ __forceinline__ float wave(float x) { return sinf(x) / (x + 1); }
__global__ void run(float* v) {
  float x = *v;
#pragma unroll
  for (int i = 0; i < 40; i++)
#pragma unroll
    for (int j = 0; j < 50; j++) x = wave(x + i) * wave(x - j) + wave(x);
  *v = x;
}
"""


@pytest.mark.parametrize(
    ("source", "cause", "copies"),
    [(LOOP_IN_CALLS, "inlining", 2**10), (CALLS_IN_LOOP, "unrolling", 40 * 50)],
    ids=["a loop in calls", "calls in a loop"],
)
def test_the_count_is_of_what_the_summary_names(project, source, cause, copies):
    (project / "mixed.cu").write_text(source)
    finding = api.why([*COMPILE, "-c", "mixed.cu"], slow_time=3).findings[0]
    assert (finding.cause, finding.multiplier) == (cause, copies) and f" {copies:,} " in finding.summary


def test_why_names_the_instance_of_a_compile_that_would_never_end(project):
    copy_examples(project, "template_instances.cu")
    report = report_of("why", *QUICK, "--", *COMPILE, "-DSIZE=20", "-c", "template_instances.cu")
    finding = report["findings"][0]
    assert finding["kernel"].startswith("flux<20>") and finding["confirmed"]
    assert (finding["function"], finding["line"], finding["multiplier"]) == ("Quadrature<0>::over", 15, 2**20)
    assert (report["kernels"][0]["name"], report["kernels"][0]["instances"]) == ("flux", 2)


def test_why_counts_the_instances_of_a_template(project):
    copy_examples(project, "front_end.cu")
    report = report_of("why", *QUICK, "--", *COMPILE, "-c", "front_end.cu")
    finding = report["findings"][0]
    assert (report["stage"], finding["cause"]) == ("cudafe++", "template_instantiation")
    assert (finding["function"], finding["line"], finding["kernel"]) == ("Tree", 7, "salt")
    assert finding["multiplier"] == pytest.approx(2**18, rel=0.1) and finding["growth"]


def test_fix_gives_a_large_aggregate_a_constructor(project):
    copy_examples(project, "big_initialiser.cu")
    # With more jobs than candidates, the confirmation begins beside the contest.
    report = api.fix([*COMPILE, "-c", "big_initialiser.cu"], slow_time=3, jobs=4, apply=True)
    assert report.best.confirmed and report.best.after.command_seconds
    assert (report.why.findings[0].cause, report.why.findings[0].line) == ("large_initialiser", 18)
    assert report.applied and "Histogram() {}" in (project / "big_initialiser.cu").read_text()


@pytest.mark.parametrize(
    ("name", "size", "cause", "remedy"),
    [("kinetics", 300, "huge_function", "rolling"), ("const_chain", 2600, "const_chain", "const_chain")],
)
def test_fix_on_generated_code(project, name, size, cause, remedy):
    copy_examples(project)
    (project / "generated.cu").write_text(generated(name, size))
    report = report_of("fix", *QUICK, "--", *COMPILE, "-c", "generated.cu")
    finding = report["why"]["findings"][0]
    assert (finding["cause"], finding["function"]) == (cause, name) and finding["end_line"] > size
    assert report["best"]["remedy"] == remedy


def test_what_a_huge_function_inlines_is_offered_as_a_cut(project):
    cases = "".join(f"    case {k}: a = step(a, b, {k}) * {k}.5; break;\n" for k in range(700))
    (project / "machine.cu").write_text(f"""\
__device__ __forceinline__ double step(double a, double b, int k) {{ return pow(a, b + k) + sin(a * k); }}
__global__ void run(const int* code, double* r, int n) {{
  double a = r[0], b = r[1];
  for (int at = 0; at < n; at++) switch (code[at]) {{
{cases}  }}
  r[0] = a;
}}
""")
    with open_lab([*COMPILE, "-c", "machine.cu"], project, {"slow_time": 3}) as lab:
        diagnosis = diagnose(lab)
    proposed = source_changes(diagnosis.cases[0], diagnosis.project, lab.capture)
    assert "step() out of line" in [candidate.title for candidate in proposed]


def test_two_causes_are_both_named_and_both_mended(project):
    report = report_of("fix", *QUICK, "--", *COMPILE, "-c", EXAMPLES / "shapes" / "two_causes.cu")
    assert {(it["cause"], it["function"]) for it in report["why"]["findings"]} == {
        ("inlining", "octave"),
        ("unrolling", "fraction"),
    }
    assert "noinline" in report["best"]["patch"] and "+#pragma unroll" in report["best"]["patch"]


def test_an_initialiser_is_not_blamed_for_memory_that_a_later_stage_takes(project):
    copy_examples(project, "inline_tree.cu")
    (project / "both.cu").write_text("""#include "inline_tree.cu"
struct Table { float cells[2100] = {}; };
__global__ void innocent(float* out) { Table table{}; table.cells[int(out[1])] = 1; *out = table.cells[int(out[2])]; }
""")
    report = api.why([*COMPILE, "-DSIZE=6", "-c", "both.cu"], slow_time=30, slow_memory=300 << 20)
    assert [finding.function for finding in report.findings] == ["falloff"]


def test_a_compile_that_was_cut_off_too_soon_to_show_a_gain_is_run_on(project):
    copy_examples(project, "inline_tree.cu")
    with open_lab([*COMPILE, "-c", "inline_tree.cu"], ".", {"slow_time": 2}) as lab:
        capture, unit = lab.capture, lab.capture.survey.units[0]
        glimpse = lab.run(Trial(Request(Scope.DEVICE, unit, host_front_end=False), Allowance(0.2)))
        source = Project(capture.files, capture.editable, capture.survey.dialect)
        finding = Inquiry(lab, source, unit, lambda: glimpse, lambda *likely: None).confirmed()[0].finding
    assert glimpse.cut_off and (finding.cause, finding.function, finding.confirmed) == ("inlining", "falloff", True)


STUCK_IN_CICC = Outcome(Ending.OUT_OF_TIME, (StageCost("cicc", 10, 0, finished=False),))


def spent(cicc, ptxas):
    return Outcome(Ending.FINISHED, (StageCost("cicc", cicc, 0), StageCost("ptxas", ptxas, 0)))


def test_samples_that_foresee_less_than_was_seen_give_no_estimate():
    assert growth.estimate(spent(1, 0.3), [(0.5, spent(2, 0.4))], STUCK_IN_CICC, linear=True) is None
    assert growth.estimate(spent(3.5, 5.7), [(0.5, spent(3.5, 5.7))], STUCK_IN_CICC, linear=False) is None
    assert growth.estimate(spent(1, 0.3), [(0.5, spent(2, 20.3))], STUCK_IN_CICC, linear=True).stage == "ptxas"


@pytest.mark.parametrize("cicc", [(0.43, 0.47), (0.68, 0.42)])
def test_jitter_in_small_samples_is_not_taken_for_growth(cicc):
    samples = [(0.0037, spent(cicc[0], 0.19)), (0.0053, spent(cicc[1], 0.19))]
    assert growth.estimate(spent(0.41, 0.11), samples, STUCK_IN_CICC, linear=False).stage == "ptxas"


@pytest.mark.parametrize(("line_end", "is_named"), [(b"\r", True), (b"\r\n", False)])
def test_line_ends_that_hide_the_code_are_named(project, line_end, is_named):
    (project / "old.cu").write_bytes(b"// a kernel\n__global__ void idle() {}\n".replace(b"\n", line_end))
    assert ("old.cu ends its lines with CR alone" in unstick("why", "--", *COMPILE, "-c", "old.cu").stdout) == is_named


def test_a_cause_inside_cub_is_mended_in_the_users_comparator(project):
    source = EXAMPLES / "shapes" / "cub_comparator.cu"
    report = report_of("why", "--slow-time", "6s", "--", *COMPILE, "-c", source)
    finding = report["findings"][0]
    assert (finding["function"], finding["file"], finding["confirmed"]) == ("ByBearing::operator()", str(source), True)
    assert any("cub/" in (link["file"] or "") for link in finding["chain"])


def test_a_healthy_compile_gets_no_patch(project):
    copy_examples(project, "healthy.cu")
    report = report_of("fix", "--apply", "--", *COMPILE, "healthy.cu")
    assert (report["verdict"], report["best"], report["why"]["findings"]) == ("healthy", None, [])
    assert (project / "healthy.cu").read_bytes() == (EXAMPLES / "healthy.cu").read_bytes()
    assert not (project / "a.out").exists()


def test_two_initialisers_that_are_each_slow_are_both_named_and_mended(project):
    (project / "both.cu").write_text("""\
struct Cell { float weight = 1; int tag = -1; };
__global__ void tally(const int* at, int* out, int n) {
  int best[60000] = {-1}, spare[2100] = {1};
  Cell cells[25000] = {};
  short innocent[2100] = {1};
  for (int i = 0; i < n; i++) out[i] = best[at[i]]++ + cells[at[i]].tag++ + innocent[at[i]]++;
}
""")
    report = api.fix([*COMPILE, "-c", "both.cu"], slow_time=3)
    found = [(it.cause, it.line, it.multiplier) for it in report.why.findings]
    assert found == [("large_initialiser", 3, 60000), ("large_initialiser", 4, 50000)]
    assert report.best.confirmed and "+  int best[60000] = {};" in report.best.patch
    assert "cells_holder" in report.best.patch and "+  int spare[2100] = {1};" in report.best.patch


def test_several_slow_sources_get_one_patch(project):
    copy_examples(project, "inline_tree.cu", "unroll_nest.cu")
    report = report_of("fix", *QUICK, "--", *COMPILE, "-c", "inline_tree.cu", "unroll_nest.cu")
    assert report["best"]["confirmed"] and not report["best"]["flags"]
    assert "noinline" in report["best"]["patch"] and "+#pragma unroll" in report["best"]["patch"]
    assert all(it["flags"].count("-Ofc") + bool(it["patch"]) <= 1 for it in report["alternatives"])
    assert len({it["title"] for it in report["tried"]}) == len(report["tried"])


def test_a_source_is_searched_in_its_own_files_alone(project):
    (project / "shared.h").write_text("#pragma once\n")
    (project / "alias.h").symlink_to("shared.h")
    for name, shared in (("a", "shared.h"), ("b", "alias.h")):
        (project / f"{name}.h").write_text(f'#include "{shared}"\n')
        (project / f"{name}.cu").write_text(f'#include "{name}.h"\n__global__ void {name}() {{}}\n')
    with open_lab([*COMPILE, "-c", "a.cu", "./b.cu"], ".", {}) as lab:
        for own, other in ("ab", "ba"):
            foreign = lab.capture.foreign_to(str(project / f"{own}.cu"))
            assert foreign == {str(project / f"{other}.cu"), str(project / f"{other}.h")}


def test_a_patch_is_weighed_against_the_time_of_all_sources(project):
    copy_examples(project, "inline_tree.cu", "unroll_nest.cu")
    with open_lab([*COMPILE, "-c", "inline_tree.cu", "unroll_nest.cu"], ".", {"slow_time": 3}) as lab:
        diagnosis = diagnose(lab)
    estimates = [finding.growth.seconds for finding in diagnosis.report.findings if finding.growth]
    assert len(diagnosis.cases) == 2 and diagnosis.expected_seconds >= 0.99 * sum(estimates) > 0


def test_a_source_that_cannot_be_patched_does_not_cost_the_others_their_patch(project):
    (project / "library").mkdir()
    copy_examples(project / "library", "inline_tree.cu")
    copy_examples(project, "unroll_nest.cu")
    (project / "user.cu").write_text("#define SIZE 4\n#include <inline_tree.cu>\n")
    (project / "own.cu").write_text('#define SIZE 40\n#include "unroll_nest.cu"\n')
    best = api.fix([*COMPILE, "-isystem", "library", "-c", "user.cu", "own.cu"], slow_time=2).best
    assert best.confirmed and "+#pragma unroll" in best.patch and "inline_tree" not in best.patch
    # On a fast machine a mild flag can be worth it for the library's code.
    assert "max" not in best.flags and (best.flags or "tried for user.cu" in best.notes[-1])


def test_contests_that_begin_before_the_verdict_give_one_patch_too(project):
    # No flag reaches the front end, so the contest that was foreseen for the first source has too few candidates.
    copy_examples(project, "big_initialiser.cu", "inline_tree.cu")
    report = api.fix([*COMPILE, "-c", "big_initialiser.cu", "inline_tree.cu"], slow_time=3, jobs=5)
    assert report.best.confirmed and not report.best.flags
    assert "Histogram() {}" in report.best.patch and "noinline" in report.best.patch
    assert all(finding.file == finding.source for finding in report.why.findings)
    stuck_for = re.search(r"no end after ([\d.]+) s", headline(report.why))[1]
    assert 2 < float(stuck_for) < report.why.seconds - 2, "the other source's time is not this kernel's"


def test_no_trial_gets_between_the_two_halves_of_the_verdict(project):
    copy_examples(project, "healthy.cu")
    with open_lab([*COMPILE, "-c", "healthy.cu"], project, {"jobs": 1}) as lab, lab.threads(1) as pool:
        unit = lab.capture.survey.units[0]
        verdict = pool.submit(baseline.measure, lab, unit)
        while not lab._pool._threads:  # until its first half is under way
            time.sleep(0.01)
        performed_before = lab.in_one_slot(lambda _: len(lab.performed))
    assert verdict.result().finished and performed_before == 2
