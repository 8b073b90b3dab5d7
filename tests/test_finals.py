"""What `fix` holds a candidate against."""

import pytest
from support import NVCC, script

from unstick.api.common import open_lab
from unstick.remedies.candidate import Candidate
from unstick.remedies.confirmations import Confirmations
from unstick.remedies.contest import Entry
from unstick.remedies.finals import Finals
from unstick.toolchains import toolkits
from unstick.trials.records import Allowance, Change, Ending, Outcome, StageCost, Trial


def test_a_flag_gets_no_credit_for_the_time_that_the_original_waited(project):
    """A sleep stands in for the wait behind other trials."""
    (project / "empty.ptx").write_text(".version 8.0\n.target sm_90\n.address_size 64\n.entry k() { ret; }\n")
    wait = 'case "$*" in *-O2*) sleep 0.5;; *.ptx*) sleep 2;; esac'
    script(project / "ptxas", f'{wait}\nexec {toolkits.at_path(NVCC).ptxas} "$@"')
    with open_lab(["./ptxas", "-arch=sm_90", "empty.ptx"], project, {"jobs": 1}) as lab:
        confirmations = Confirmations(lab, keep=False)
        original = lab.run(Trial(confirmations.request, Allowance(60)))
        assert original.finished
        finals = Finals(lab, confirmations, original, original.cpu, None)
        assert finals.in_parallel([Candidate("threads", "flags", Change(flags=("-O2",)), parallel=True)]) == []
    assert [attempt.title for attempt in finals.failures] == ["threads"]


@pytest.mark.parametrize(
    ("ending", "slowdown", "is_recommended"),
    [(Ending.OUT_OF_TIME, 1.3, True), (Ending.FINISHED, 1.3, False), (Ending.OUT_OF_TIME, 1.6, False)],
)
def test_a_slower_kernel_is_not_refused_within_the_error_of_the_estimate(ending, slowdown, is_recommended):
    quick = Outcome(Ending.FINISHED, (StageCost("ptxas", 0.5, 0),))
    entry = Entry(Candidate("rolled", "rolling", Change()), quick, slowdown)
    original = Outcome(ending, (StageCost("ptxas", 10, 0),))
    assert entry.is_recommendable(original, expected_seconds=10.5) == is_recommended
