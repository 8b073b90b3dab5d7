"""Keeps what a compile prints until it is certain not to run again, so that the build sees it once."""

import contextlib
import os
import select


class Spool:
    """A terminal is left as it is, to keep the compiler's colours: at worst a person sees a warning twice."""

    def __init__(self, folder: str, streams: tuple[int, ...]) -> None:
        self.redirected: dict[int, int] = {}
        self._files: dict[tuple[int, int], tuple[int, int]] = {}
        for stream in streams:
            if not os.isatty(stream):
                status = os.fstat(stream)
                destination = (status.st_dev, status.st_ino)  # two streams to one place keep their order
                if destination not in self._files:
                    path = f"{folder}/spool"
                    self._files[destination] = (os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600), stream)
                    os.unlink(path)
                self.redirected[stream] = self._files[destination][0]

    def __enter__(self) -> Spool:
        return self

    def __exit__(self, *_: object) -> None:
        for file, _stream in self._files.values():
            os.close(file)

    def pass_on(self) -> None:
        for file, stream in self._files.values():
            offset = 0
            while chunk := os.pread(file, 1 << 16, offset):
                select.select([], [stream], [])  # the build may have left it non-blocking
                with contextlib.suppress(BlockingIOError):
                    offset += os.write(stream, chunk)
