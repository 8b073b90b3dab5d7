"""The engine, with tests that are functions of a file's lines, so that thousands of trials cost nothing."""

import random
from concurrent.futures import Executor, Future
from functools import partial
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from unstick.reduction.chain import Chain
from unstick.reduction.judges import Hunch
from unstick.reduction.passes.step import Pass, labelled
from unstick.reduction.records import Program
from unstick.reduction.search import Search
from unstick.reduction.sweep import Draft, Move
from unstick.reduction.tokens import edit


def line_steps(program):
    ends = [at + 1 for at, byte in enumerate(program.text) if byte == ord("\n")]
    return labelled(program.text, ([edit(start, end)] for start, end in zip([0, *ends], ends, strict=False)))


LINES = Pass("lines", line_steps, together=True, tidy=bytes)


class Workers(Executor):
    """Each job is done as it is given, so a run can be repeated. All but the first of `slots` jobs end late."""

    def __init__(self, slots):
        self.slots = slots

    def threads(self):
        return self

    def submit(self, function, *arguments):
        future = Future()
        future.set_result(function(*arguments))
        return future


class Judge:
    """Its hunches are wrong as often as `delusion`, and its test misses the problem as often as `noise`."""

    def __init__(self, needed, seed, delusion=0.0, noise=0.0, test_seconds=1e9):
        self.test_seconds = test_seconds
        self.needed, self.random, self.delusion, self.noise = needed, random.Random(seed), delusion, noise
        self.passed = []
        self.tests = self.glances = 0

    def shows(self, program):
        return self.needed <= set(map(int, program.text.split()))

    def presume(self, start):
        return True

    def glance(self, program, base, scaled):
        self.glances += 1
        if self.random.random() < self.delusion:
            return self.random.choice([Hunch.LIKELY, Hunch.UNSURE, Hunch.DOUBTFUL])
        return Hunch.LIKELY if self.shows(program) else Hunch.NO

    def test(self, program, with_spare=False):
        self.tests += 1
        passes = self.shows(program) and self.random.random() >= self.noise
        self.passed += [program] * passes
        return passes

    def forget(self):
        pass


def numbered(count):
    return Program(b"".join(b"%d\n" % number for number in range(count)))


def search(judge, count, slots=2, time_is_up=lambda: False, chosen=LINES):
    adopted = []
    engine = Search(judge, Workers(slots), numbered(count), adopted.append, lambda message: None)
    return engine, adopted, engine.run([[chosen]], time_is_up)


needed_lines = st.sets(st.integers(0, 39), min_size=1, max_size=6)
slot_counts = st.sampled_from([1, 2, 3, 5, 16])
shares = st.sampled_from([0, 0.1, 0.5])


@given(needed_lines, st.integers(), shares, shares, slot_counts, st.sampled_from([0, 1e9]))
def test_only_a_file_that_passed_the_test_is_adopted(needed, seed, delusion, noise, slots, test_seconds):
    judge = Judge(needed, seed, delusion, noise, test_seconds)
    engine, adopted, _ = search(judge, 40, slots)
    assert all(program in judge.passed for program in adopted)
    assert judge.shows(engine.best)
    assert adopted == sorted(adopted, key=lambda program: -len(program.text))


@given(needed_lines, st.integers(), shares, slot_counts)
def test_wrong_hunches_do_not_keep_the_search_from_the_smallest_file(needed, seed, delusion, slots):
    engine, _, exhausted = search(Judge(needed, seed, delusion), 40, slots)
    assert exhausted
    assert set(map(int, engine.best.text.split())) == needed


@given(needed_lines, st.integers(0, 60))
def test_the_end_of_the_budget_loses_no_draft_and_adopts_no_bad_one(needed, checks):
    judge, left = Judge(needed, checks, delusion=0.2), iter(range(checks))
    engine, adopted, _ = search(judge, 40, time_is_up=lambda: next(left, None) is None)
    assert judge.shows(engine.best)
    assert adopted[-1] == engine.best


def test_one_slow_test_vouches_for_many_edits():
    judge = Judge({3, 50, 97, 140, 188}, 0)
    engine, _, _ = search(judge, 200)
    assert engine.best.text == b"3\n50\n97\n140\n188\n"
    assert judge.tests <= 5


def test_winners_found_side_by_side_are_all_kept():
    one_by_one, judges = Pass("lines", line_steps, tidy=bytes), {slots: Judge({7, 120}, 0) for slots in (1, 16)}
    for slots, judge in judges.items():
        assert search(judge, 200, slots, chosen=one_by_one)[0].best.text == b"7\n120\n"
    assert judges[16].glances < 2 * judges[1].glances


def test_an_edit_that_failed_the_test_is_not_tested_again_in_a_smaller_file():
    class Doubter(Judge):
        def glance(self, program, base, scaled):
            return Hunch.DOUBTFUL

    needed = set(range(0, 40, 2))
    judge = Doubter(needed, 0)
    engine, _, _ = search(judge, 40, slots=1, chosen=Pass("lines", line_steps, tidy=bytes))
    assert set(map(int, engine.best.text.split())) == needed
    assert judge.tests == 1 + 40


@given(st.integers(1, 30), st.data())
def test_a_bisection_finds_the_first_bad_draft_whatever_order_its_verdicts_come_in(count, data):
    chain, first_bad = Chain(Program(b"0")), data.draw(st.integers(1, count))
    chain.drafts += [Draft(Program(b"%d" % number), Move(LINES, ())) for number in range(1, count + 1)]
    while not (culprit := chain.take_culprit()):
        height = data.draw(st.sampled_from(list(chain.undecided())))
        (chain.hold if int(chain.drafts[height - 1].program.text) < first_bad else chain.fail)(height)
    assert (int(chain.top.text), int(culprit[0].program.text)) == (first_bad - 1, first_bad)


class Shufflers(Workers):
    """A job is done only when it is waited for, and then any of them may be."""

    def __init__(self, slots, seed):
        super().__init__(slots)
        self.random, self.jobs = random.Random(seed), {}

    def submit(self, function, *arguments):
        self.jobs[future := Future()] = partial(function, *arguments)
        return future

    def wait(self, futures, return_when):
        if not any(future.done() for future in futures):
            future = self.random.choice(list(futures))
            future.set_result(self.jobs.pop(future)())


def shuffled_search(judge, slots, seed, phases=([LINES],)):
    workers, adopted = Shufflers(slots, seed), []
    engine = Search(judge, workers, numbered(40), adopted.append, lambda message: None)
    with mock.patch("unstick.reduction.attempts.wait", workers.wait):
        return engine, adopted, engine.run(phases, lambda: False)


@given(needed_lines, st.integers(), shares, slot_counts, st.sampled_from([0, 1e9]))
def test_attempts_may_end_in_any_order(needed, seed, delusion, slots, test_seconds):
    judge = Judge(needed, seed, delusion, test_seconds=test_seconds)
    engine, adopted, exhausted = shuffled_search(judge, slots, seed)
    assert exhausted and adopted[0] == numbered(40)
    assert all(program in judge.passed for program in adopted)
    assert set(map(int, engine.best.text.split())) == needed


@given(needed_lines, st.integers(), slot_counts)
def test_a_start_that_fails_leaves_nothing_adopted_whatever_its_edits_do(needed, seed, slots):
    class Contrary(Judge):
        def shows(self, program):
            return program != numbered(40) and super().shows(program)

    engine, adopted, exhausted = shuffled_search(Contrary(needed, seed, delusion=0.5), slots, seed)
    assert not (engine.has_begun or adopted or exhausted)


@given(needed_lines, st.integers(), shares, slot_counts)
def test_a_later_phase_may_begin_on_drafts_that_then_fail(needed, seed, delusion, slots):
    def last_line_end(program):
        return labelled(program.text, [[edit(len(program.text) - 1, len(program.text))]] * program.text.endswith(b"\n"))

    phases = [LINES], [Pass("last", last_line_end, tidy=bytes)]
    engine, _, exhausted = shuffled_search(Judge(needed, seed, delusion), slots, seed, phases)
    assert exhausted and engine.best.text == b"\n".join(b"%d" % number for number in sorted(needed))
