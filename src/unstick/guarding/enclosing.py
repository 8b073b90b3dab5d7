"""The builds that a guarded compile runs inside. They are named in its environment, and it reports to each."""

import contextlib
import marshal
import os
from collections.abc import Mapping, Sequence

from unstick import storage
from unstick.process.ledger import BUILD, Row
from unstick.process.policy import Pool
from unstick.process.tuples import NamedTuple

VARIABLE = "UNSTICK_BUILDS"
RECORD_SUFFIX = ".record"


class Build(NamedTuple):
    name: str
    memory: float  # for the whole build
    compile_time: float  # for each compile
    compile_memory: float

    @property
    def pool(self) -> Pool:
        return Pool(self.name.encode(), self.memory)

    @property
    def folder(self) -> str:
        """Where its compiles leave their records. A build that ends in order removes it."""
        return os.path.join(storage.runtime_directory("builds"), self.name)

    def was_killed(self, rows: list[Row]) -> bool:
        alive = any(row.state == BUILD and row.pools.startswith(self.pool.name) for row in rows)
        return not alive and os.path.isdir(self.folder)


def builds() -> list[Build]:
    """Innermost first."""
    fields = [build.split(":") for build in os.environ.get(VARIABLE, "").split()]
    return [Build(name, *map(float, limits)) for name, *limits in fields]


def spelled(nested: Sequence[Build]) -> str:
    return " ".join(":".join(map(str, build)) for build in nested)


def leave_record(nested: Sequence[Build], record: Mapping[str, object]) -> None:
    """`builds.records.Record` has the keys. A build that cannot be told only lacks a line in its report."""
    name, content = os.urandom(8).hex() + RECORD_SUFFIX, marshal.dumps(dict(record))
    for build in nested:
        with contextlib.suppress(OSError):
            storage.write_atomically(os.path.join(build.folder, name), content)
