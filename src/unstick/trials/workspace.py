"""Scratch copies of a capture's files. Each running trial has one to itself."""

import contextlib
import os
import queue
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from unstick.source import edits
from unstick.trials.capture import Capture
from unstick.trials.records import Change, StageCost


class Workspace:
    def __init__(self, capture: Capture) -> None:
        self.capture = capture
        self.root = os.path.realpath(tempfile.mkdtemp(prefix="unstick-"))
        self.remembered: dict[object, tuple[str, tuple[StageCost, ...]]] = {}
        self._idle: queue.SimpleQueue[str] = queue.SimpleQueue()

    def close(self) -> None:
        shutil.rmtree(self.root, ignore_errors=True)

    @contextlib.contextmanager
    def mirror(self, change: Change) -> Iterator[str]:
        """A folder that stands for `/`, with the edits made. Mirrors are reused, since a project can be large."""
        edited = edits.apply(self.capture.files, change.edits)
        try:
            root = self._idle.get_nowait()
        except queue.Empty:
            root = self._new_mirror()
        _write(root, edited)
        try:
            yield root
        finally:
            _write(root, {path: self.capture.files[path] for path in edited})
            self._idle.put(root)

    def _new_mirror(self) -> str:
        root = tempfile.mkdtemp(dir=self.root, prefix="mirror-")
        for folder in self.capture.folders | set(map(os.path.dirname, self.capture.files)):
            os.makedirs(root + folder, exist_ok=True)
        for link, target in self.capture.links.items():
            os.symlink(root + target, root + link)
        _write(root, self.capture.files)
        return root


def _write(root: str, files: dict[str, bytes]) -> None:
    for path, content in files.items():
        Path(root + path).write_bytes(content)
