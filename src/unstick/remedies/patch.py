"""Where a patch applies, and applying it."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path

from unstick import storage
from unstick.errors import UnstickError
from unstick.source import edits
from unstick.trials.capture import Capture


def tree_root(capture: Capture, paths: Iterable[str]) -> str:
    """The compile's directory if it holds these files; else the checkout or folder that holds them and the sources."""
    sources = [unit.source for unit in capture.survey.units]
    folders = [os.path.dirname(path) for path in paths] or [os.path.dirname(sources[0])]
    directory = capture.command.directory
    if os.path.commonpath([directory, *folders]) == directory:
        return directory
    common = Path(os.path.commonpath([*folders, os.path.dirname(sources[0])]))
    return str(next((folder for folder in (common, *common.parents) if (folder / ".git").exists()), common))


def apply(capture: Capture, changes: Iterable[edits.Edit]) -> None:
    """All of the files or none, and only as they were when the search began."""
    edited = edits.apply(capture.files, changes)
    for path in edited:
        if not os.path.exists(path) or Path(path).read_bytes() != capture.files[path]:
            raise UnstickError(f"{path} changed during the search, so the patch was not applied")
        if not os.access(path, os.W_OK) or not os.access(os.path.dirname(path), os.W_OK):
            raise UnstickError(f"{path} cannot be written, so the patch was not applied")
    written = []
    try:
        for path, content in edited.items():
            _replace(path, content)
            written.append(path)
    except BaseException:
        for path in written:
            _replace(path, capture.files[path])
        raise


def _replace(path: str, content: bytes) -> None:
    before = os.stat(path)
    storage.write_atomically(path, content)
    os.chmod(path, stat.S_IMODE(before.st_mode))
    if os.getuid() == 0:
        os.chown(path, before.st_uid, before.st_gid)
