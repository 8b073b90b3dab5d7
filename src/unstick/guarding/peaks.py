"""Each compile's peak memory, kept for the next build in a table of fixed size. A lost entry only costs a guess."""

import contextlib
import os
import struct
import zlib

from unstick import storage
from unstick.guarding.call import Call

_ENTRY = struct.Struct("=Iq")
_ENTRIES = 1 << 17


class Peak:
    def __init__(self, call: Call) -> None:
        # Without folders, but for the source's own: pip builds in another temporary one each time.
        words = [*os.path.abspath(call.subject).split("/")[-2:], *map(os.path.basename, call.argv)]
        key = os.fsencode("\0".join(words))
        self._offset, self._check = zlib.crc32(key) % _ENTRIES * _ENTRY.size, zlib.adler32(key)
        self._path = ""
        self.learned = 0
        with contextlib.suppress(OSError, struct.error):
            self._path = os.path.join(storage.cache_directory("peaks"), "table-1")
            with open(self._path, "rb", buffering=0) as table:
                check, peak = _ENTRY.unpack(os.pread(table.fileno(), _ENTRY.size, self._offset))
            self.learned = peak if check == self._check else 0

    def learn(self, peak: int, is_whole: bool) -> None:
        """The peak of a compile that failed, was stopped or came from a cache is only a lower bound."""
        if is_whole or peak > self.learned:
            with (
                contextlib.suppress(OSError),
                open(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as table,
            ):
                os.pwrite(table.fileno(), _ENTRY.pack(self._check, peak), self._offset)
