"""The rules of admission and giving way, on simulated builds of any shape."""

from dataclasses import dataclass

from hypothesis import given, settings
from hypothesis import strategies as st

from unstick.process import policy
from unstick.process.ledger import RUNNING, WAITING, Row
from unstick.process.policy import Pool
from unstick.units import MB

BUDGET = Pool(b"build", 1000 * MB)


@dataclass
class Job:
    peak: int
    ticks: int
    flat: float  # the part of its time before it grows
    learned: int = 0
    age: int = 0
    runs: int = 0
    row: Row = None

    def memory(self):
        grown = (self.age / self.ticks - self.flat) / (1 - self.flat)
        return int(self.peak * min(max(grown, 0.01), 1))


def simulate(jobs, slots, pool=BUDGET):
    """Returns the ticks taken, the jobs that were stopped, and the most that was held after all had reacted."""
    pending, active, finished, stopped = list(jobs), [], [], []
    tick = most = 0
    while pending or active:
        tick += 1
        assert tick < 50_000, "no end"
        while pending and len(active) < slots:
            active.append(job := pending.pop(0))
            job.row = Row(WAITING, reached=1, since=len(jobs) - len(pending), pools=pool.name + b",")
        for job in active:
            if job.row.state == RUNNING:
                job.age += 1
                job.row = job.row._replace(used=job.memory(), peak=max(job.row.peak, job.memory()), cpu=job.age)
        for job in [*active, *active]:
            if job.row is None:
                continue
            others = [other.row for other in active if other is not job]
            need = policy.expected_peak(job.row, others, job.learned, finished[-64:], pool.capacity, cores=slots)
            job.row = job.row._replace(need=need)
            if job.row.state == WAITING:
                if policy.may_start(job.row, others, pool):
                    job.row, job.age, job.runs = job.row._replace(state=RUNNING), 0, job.runs + 1
                continue
            verdict = policy.verdict(job.row, others, pool)
            if verdict == policy.YIELD:
                job.row = job.row._replace(state=WAITING, used=0, cpu=0)
            elif verdict == policy.STOP or job.age >= job.ticks:
                stopped.append(job) if verdict == policy.STOP else finished.append(job.row.peak)
                job.row = None
                active = [other for other in active if other is not job]
        most = max(most, sum(job.row.used for job in active))
    return tick, stopped, most


sizes = st.integers(1, 1300).map(lambda count: count * MB)
any_job = st.builds(Job, sizes, st.integers(2, 12), st.floats(0, 0.9), st.just(0) | sizes)


@settings(max_examples=150)
@given(st.lists(any_job, min_size=1, max_size=14), st.integers(1, 10))
def test_every_build_ends_inside_its_budget_and_only_what_cannot_fit_is_stopped(jobs, slots):
    _, stopped, most = simulate(jobs, slots)
    assert {id(job) for job in stopped} == {id(job) for job in jobs if job.peak > BUDGET.capacity}
    assert most <= BUDGET.capacity and jobs[0].runs == 1


@settings(max_examples=50)
@given(st.lists(any_job, min_size=1, max_size=14), st.integers(1, 10))
def test_known_peaks_waste_no_work(jobs, slots):
    for job in jobs:
        job.learned = job.peak
    simulate(jobs, slots)
    assert [job.runs for job in jobs] == [1] * len(jobs)


def test_small_jobs_pass_a_large_one_but_leave_its_place_free():
    def row(state, since, megabytes):
        return Row(state, reached=1, since=since, need=megabytes * MB, pools=b"build,")

    others = [row(RUNNING, 1, 500), row(WAITING, 2, 700)]
    assert policy.may_start(row(WAITING, 3, 200), others, BUDGET)
    assert not policy.may_start(row(WAITING, 4, 200), [*others, row(RUNNING, 3, 200)], BUDGET)
