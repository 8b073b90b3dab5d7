"""Who may start and who must give way, in one pool of memory. Each process asks for itself, of the same rows.

It cannot deadlock: the oldest compile starts as soon as nothing runs that is sure to end, and is never killed for
another that can wait.
"""

from unstick.process.ledger import BUILD, LEAVING, RUNNING, WAITING, Row
from unstick.process.tuples import NamedTuple
from unstick.units import MB

KEEP, YIELD, STOP = "keep", "yield", "stop"

_FIRST_GUESS, _LEAST_GUESS = 512 * MB, 128 * MB
_FILLED = 0.96  # of a budget, so that a burst between two samples stays inside it
_NOTICED, _LARGE = 32 * MB, 512 * MB


class Pool(NamedTuple):
    """A budget that the user gave, or the memory of the host or of a container."""

    name: bytes
    capacity: float
    spare: int | None = None  # measured, and so not for a budget

    def room(self, rows: list[Row]) -> float:
        """What the rows may hold together."""
        if self.spare is None:
            return self.capacity * _FILLED - sum(row.overhead for row in rows)
        return self.spare + sum(row.used for row in rows)


def expected_peak(me: Row, others: list[Row], learned: int, finished: list[int], capacity: float, cores: int) -> int:
    """What the last build saw; else what compiles that grew at least as far came to."""
    if learned and me.peak <= learned * 1.1:
        return max(learned, me.peak)
    first_guess = min(_FIRST_GUESS, capacity / 4)
    # One that has outgrown all that finished is taken to be two thirds of the way.
    known = max(finished, default=first_guess / 1.5)
    peaks = [*finished, *(row.peak * 1.5 for row in (me, *others) if row.peak > known and row.state != BUILD)]
    alike = sorted(peak for peak in peaks if peak >= me.peak * 0.9) or [first_guess]
    guess = max(alike[len(alike) // 2], me.peak * 1.1, min(_LEAST_GUESS, first_guess))
    # While cores stand idle, a run that has to give way costs no time. So only half the growth to come is kept
    # free, and the compiles fall into step with their peaks at different moments.
    if finished and me.state == RUNNING and sum(row.state == RUNNING for row in others) + 1 < cores:
        return int(me.used + guess) // 2
    return int(guess)


def may_start(me: Row, others: list[Row], pool: Pool) -> bool:
    """In order of arrival. One may pass another that does not fit only if it leaves that one's place free."""
    holders = [row for row in others if row.state != WAITING]
    ahead = sorted((row for row in others if row.state == WAITING and _queues(row, pool)), key=_age)
    room = pool.room([me, *others])
    free = room - sum(row.need for row in holders)
    idle = not any(row.state in (RUNNING, LEAVING) or row.passing > _NOTICED for row in holders)
    passed = False
    for row in [*(row for row in ahead if _age(row) < _age(me)), me]:
        if idle or row.need <= free:
            if row is me:
                return True
            idle, free = False, free - row.need
        elif not passed:
            staying = sum(other.need for other in holders if other.state != RUNNING or _age(other) > _age(row))
            passed, free = True, min(free, room - staying - row.need)
    return False


def verdict(me: Row, others: list[Row], pool: Pool) -> str:
    """Younger compiles YIELD, to run again later. One has to STOP only when none is left to yield."""
    if pool.spare is None and me.used > pool.capacity:
        return STOP
    holders = [me, *(row for row in others if row.state != WAITING)]
    excess = sum(row.used + row.surge for row in holders) - pool.room([me, *others])
    if excess <= 0:
        return KEEP
    leaving = [row for row in holders if row.state == LEAVING]
    running = sorted((row for row in holders if row.state == RUNNING), key=_age)
    yielding = [*leaving, *sorted(running[1:], key=_work_per_byte)]
    if any(row.passing > _NOTICED for row in holders):
        yielding += running[:1]
    for row in yielding:
        if row is me:
            return YIELD
        excess -= row.used + row.surge
        if excess <= 0:
            break
    return STOP if not yielding and _culprit(holders, pool) is me else KEEP


def _culprit(holders: list[Row], pool: Pool) -> Row | None:
    """The largest compile, before a whole build. A small one is not blamed for another program's use."""
    total = sum(row.used for row in holders)
    if pool.spare is None:
        blamed = holders * (total > pool.capacity and all(row.used <= pool.capacity for row in holders))
    else:
        large = 0 if total >= pool.capacity / 2 else min(_LARGE, pool.capacity / 3)
        blamed = [row for row in holders if pool.spare < 0 and row.used >= large]
    return max(blamed, key=lambda row: (row.state != BUILD, row.used, _age(row)), default=None)


def _queues(row: Row, pool: Pool) -> bool:
    """One that its own build holds back keeps no place in the host's queue."""
    return pool.name in row.pools.split(b",")[: row.reached]


def _age(row: Row) -> tuple[float, int]:
    return row.since, row.pid


def _work_per_byte(row: Row) -> tuple[float, float]:
    return row.cpu / (row.used + 32 * MB), -row.since
