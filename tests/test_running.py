"""`fix --run`. With no GPU, a script stands in for the program, and tells the builds by the order they come in."""

import pytest
from support import COMPILE, EXAMPLES, report_of

from unstick.remedies.running import difference


def test_a_build_whose_results_differ_is_rejected_and_the_fastest_wins(project):
    source = (EXAMPLES / "inline_tree.cu").read_text().partition("int main")[0].replace('#include "harness.cuh"', "")
    (project / "tree.cu").write_text(source.replace("SIZE 8", "SIZE 24"))
    (project / "run.sh").write_text(
        """build=$(cksum < "$1"); touch seen; grep -qx "$build" seen || echo "$build" >> seen
        case $(grep -nx "$build" seen | cut -d: -f1) in
            2) echo "sum 7.5, took 0.5 ms";;
            3) echo "sum 2.0000001, took 1.0 ms";;
            *) echo "sum 2.0, took 1.5 ms";;
        esac"""
    )
    options = [
        "--slow-time",
        "2s",
        "--budget",
        "200s",
        "--run",
        "sh run.sh {output}",
        "--time-pattern",
        r"took (\S+) ms",
    ]
    report = report_of("fix", *options, "--", *COMPILE, "-cubin", "tree.cu")
    best = report["best"]
    assert (best["kernel_time"], best["same_results"], best["confirmed"]) == (1.0, True, True)
    assert sum("results differ" in it["result"] for it in report["tried"]) == 1
    assert not report["reference"]["is_original"]


@pytest.mark.parametrize(
    ("expected", "got", "same"),
    [
        ("sum 1.00000001 of 5\n", "sum 1.0 of 5", True),
        ("sum 1.001", "sum 1.0", False),
        ("count 100000000", "count 100000001", False),
        ("x nan", "x nan", True),
        ("x nan", "x 1.0", False),
        ("passed", "failed", False),
    ],
)
def test_results_are_compared_within_the_tolerance(expected, got, same):
    assert (difference(expected, got, 1e-6) is None) == same
