"""Chooses which compile stops when memory runs short, among all that this user's unstick processes watch."""

import contextlib
import fcntl
import os
from collections.abc import Callable

from unstick import storage
from unstick.process import host
from unstick.process.procfs import read_text
from unstick.units import MB

_WORTH_LISTING = 48 * MB


class Claim:
    """One compile's memory, in a file that is locked for as long as its owner lives."""

    def __init__(self) -> None:
        self._path = ""
        self._descriptor = -1

    def __enter__(self) -> "Claim":
        return self

    def __exit__(self, *_: object) -> None:
        self._withdraw()

    def give_way(self, used: int, kill: Callable[[], None]) -> bool:
        """Kills this compile if it is the one that must go. One goes at a time, and then all look again."""
        if used < _WORTH_LISTING and not self._path:
            return False
        self._publish(used)
        if host.memory().spare >= 0:
            return False
        directory = os.path.dirname(self._path)
        turn = os.open(directory, os.O_RDONLY)
        try:
            fcntl.flock(turn, fcntl.LOCK_EX | fcntl.LOCK_NB)
            pool = host.memory()
            others = _claims(directory, self._path)
            to_blame = used >= min(512 * MB, pool.capacity // 3) or used + sum(others) >= pool.capacity // 2
            # The largest may be paused by Ctrl-Z; at the very edge the next one does not wait for it.
            my_turn = used >= max(others, default=0) or pool.available < -pool.spare // 3
            if pool.spare >= 0 or not to_blame or not my_turn:
                return False
            kill()
            self._withdraw()
            return True
        except BlockingIOError:
            return False
        finally:
            os.close(turn)

    def _publish(self, used: int) -> None:
        if not self._path:
            path = os.path.join(storage.runtime_directory("claims"), os.urandom(8).hex())
            self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
            self._path = path
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
        os.pwrite(self._descriptor, b"%20d" % used, 0)

    def _withdraw(self) -> None:
        if self._path:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._path)
            os.close(self._descriptor)
            self._path = ""


def _claims(directory: str, own: str) -> list[int]:
    sizes = []
    for entry in os.scandir(directory):
        if entry.path != own and (used := read_text(entry.path)):
            with contextlib.suppress(FileNotFoundError), open(entry.path, "rb") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    os.unlink(entry.path)  # its owner was killed
                except BlockingIOError:
                    sizes.append(int(used))
    return sizes
