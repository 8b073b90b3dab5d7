"""One process tree's share of the host's memory, and of the budgets that it runs under."""

import os
import time
from collections.abc import Sequence

from unstick.process import host, policy
from unstick.process.ledger import BUILD, LEAVING, PINNED, RUNNING, WAITING, Ledger, Row
from unstick.process.policy import KEEP, STOP, Pool
from unstick.process.procfs import ancestors, read_process
from unstick.units import GB, MB, UNLIMITED

SHORTEST_PAUSE, LONGEST_PAUSE = 0.02, 0.5
_WORTH_LISTING = 48 * MB
_FASTEST_GROWTH = 2 * GB  # per second and core; it sets how often to look when memory is short
_REACTION = 0.05


class Share:
    """`state` is WAITING for a compile that can be held back and run again, else PINNED or BUILD."""

    def __init__(self, state: int = PINNED, budgets: Sequence[Pool] = (), subject: str = "", learned: int = 0) -> None:
        self.others: list[Row] = []
        self.pause = SHORTEST_PAUSE  # until the next look is due
        self.short_in: Pool | None = None  # the pool behind the last verdict other than KEEP
        self._budgets = list(budgets)
        self._learned = learned
        self._ledger: Ledger | None = None
        self._looked = time.monotonic()
        name = os.fsencode(subject)[-96:]
        self._row = Row(state, pid=os.getpid(), since=self._looked, changed=self._looked, need=learned, subject=name)
        if state != PINNED or budgets:
            self._open()

    def __enter__(self) -> Share:
        return self

    def __exit__(self, *_: object) -> None:
        if self._ledger:
            self._ledger.close()

    @property
    def overhead(self) -> int:
        return self._row.overhead

    def refresh(self) -> None:
        self.others = (self._ledger or self._open()).others()

    def try_start(self) -> bool:
        """Whether the compile may start now. If not, ask again after `pause`."""
        if self._row.state in (PINNED, BUILD):
            self.others = self._ledger.others() if self._ledger else []
            return True
        if self._row.state == RUNNING:
            self._publish(state=WAITING, changed=time.monotonic(), used=0, cpu=0, surge=0)
        pools = self._look()
        if any(
            (row.state == RUNNING or row.passing) and row.state != BUILD and row.pid in ancestors()
            for row in self.others
        ):
            # A compile that another started is part of that one's share, and would wait for it for ever.
            self._budgets = []
            self._publish(state=PINNED, pools=b"")
            return True
        self._estimate(pools)
        # Another may be deciding at this very moment. So say so and look again: at least one then sees the other.
        reached = self._refusal(pools) or self._refusal(pools := self._look(shown=RUNNING))
        if reached:
            # Those far back in the queue look less often.
            ahead = sum(row.state == WAITING and row.since < self._row.since for row in pools[reached - 1][1])
            self.pause = min(SHORTEST_PAUSE * (2 + ahead), 1.5)
            self._publish(reached=reached)
            return False
        self.pause = min(self._safe_pause(pool, rows) for pool, rows in pools)
        self._publish(state=RUNNING, changed=time.monotonic())
        return True

    def take_precedence(self) -> bool:
        """Makes this the oldest compile, which never runs twice, if there is no other."""
        if self._row.state == RUNNING and all(row.state == BUILD for row in self.others):
            self._publish(since=0)
        return self._row.state != RUNNING or not self._row.since

    def report(self, used: int, cpu: float = 0, stage: str = "", passing: int = 0) -> str:
        """Returns policy.KEEP, YIELD or STOP. After the last two, the caller kills its tree."""
        if not self._ledger and used < _WORTH_LISTING:
            self.pause = LONGEST_PAUSE
            return KEEP
        before, now = self._row, time.monotonic()
        surge = max(used - before.used, 0) * min(_REACTION / max(now - self._looked, 0.001), 1)
        self._looked = now
        if before.state == PINNED and self._budgets:  # only a compile is pinned in a budget, and it will end
            passing = used
        peak, need, doing = max(before.peak, used), max(before.need, used), stage.encode(errors="replace")
        self._row = before._replace(
            used=used, peak=peak, need=need, cpu=cpu, surge=int(surge), passing=passing, stage=doing
        )
        pools = self._look()
        self._estimate(pools)
        verdict = self._judge(pools)
        if verdict != KEEP:
            # Say so and look again, so that two do not both go where one is enough.
            verdict = self._judge(self._look(shown=LEAVING))
        if verdict == KEEP:
            self.pause = min(self._safe_pause(pool, rows) for pool, rows in pools)
            self._publish()
        return verdict

    def finish(self, peak: int) -> None:
        """Tells those that come next what a compile here takes."""
        if self._ledger and self._row.state == RUNNING:
            self._ledger.add_peak(self._row.pools.partition(b",")[0], peak)

    def _open(self) -> Ledger:
        names = b"".join(pool.name + b"," for pool in self._pools())
        myself = read_process(os.getpid())
        self._row = self._row._replace(pools=names, reached=names.count(b","), overhead=myself.memory if myself else 0)
        self._ledger = Ledger()
        self._publish()
        return self._ledger

    def _publish(self, **changes: float | bytes) -> None:
        self._row = self._row._replace(due=time.monotonic() + self.pause, **changes)  # type: ignore[arg-type]
        if self._ledger:
            self._ledger.write(self._row)

    def _look(self, shown: int = 0) -> list[tuple[Pool, list[Row]]]:
        """Each pool with its other rows. The host is read last: a row that is gone has freed its memory by then."""
        ledger = self._ledger or self._open()
        ledger.write(self._row._replace(state=shown or self._row.state, due=time.monotonic() + self.pause))
        self.others = ledger.others()
        awake = [row for row in self.others if not row.suspended]
        return [(pool, [row for row in awake if row.is_in(pool.name)]) for pool in self._pools()]

    def _pools(self) -> list[Pool]:
        return [*self._budgets, *(Pool(pool.name, pool.capacity, pool.spare) for pool in host.memories())]

    def _estimate(self, pools: list[tuple[Pool, list[Row]]]) -> None:
        need = self._row.used
        if self._ledger and self._row.state in (WAITING, RUNNING):
            innermost, rows = pools[0]
            capacity = min(pool.capacity for pool, _ in pools)
            finished = self._ledger.recent_peaks(innermost.name)
            need = policy.expected_peak(self._row, rows, self._learned, finished, capacity, host.cores())
        self._row = self._row._replace(need=need)

    def _refusal(self, pools: list[tuple[Pool, list[Row]]]) -> int:
        """The first pool that has no room, counted from one."""
        return next((at for at, (pool, rows) in enumerate(pools, 1) if not policy.may_start(self._row, rows, pool)), 0)

    def _judge(self, pools: list[tuple[Pool, list[Row]]]) -> str:
        verdicts = {policy.verdict(self._row, rows, pool): pool for pool, rows in reversed(pools)}
        worst = next(verdict for verdict in (STOP, policy.YIELD, KEEP) if verdict in verdicts)
        self.short_in = None if worst == KEEP else verdicts[worst]
        return worst

    def _safe_pause(self, pool: Pool, rows: list[Row]) -> float:
        """Too short for all who run to use up what is free."""
        if pool.capacity == UNLIMITED:
            return LONGEST_PAUSE
        rows = [self._row, *rows]
        growing = min(max(sum(row.state != WAITING for row in rows), 2), host.cores())
        free = pool.room(rows) - sum(row.used for row in rows)
        return min(max(free / (growing * _FASTEST_GROWTH), SHORTEST_PAUSE), LONGEST_PAUSE)
