"""The folder to share. It holds what `reduce` writes and nothing else, so that all of it can be sent."""

import os
from collections.abc import Mapping
from pathlib import Path

from unstick import storage
from unstick.errors import UsageError
from unstick.trials.capture import Capture

REPORT, SCRIPT = "REPORT.md", "repro.sh"
MARK = "Reduced by unstick"  # in the report
_OURS = {REPORT, SCRIPT, "repro.cu", "repro.ptx", "repro.cl", "repro.hip"}


def check(folder: Path, capture: Capture) -> None:
    """Refused now, and not after minutes of searching."""
    real = folder.resolve()
    for private in (storage.state_directory("reductions"), storage.cache_directory("trials"), *capture.files):
        if Path(private).resolve().is_relative_to(real):
            raise UsageError(f"{folder} is to be shared, and holds {private}; give --output a new folder")
    existing = next(path for path in (real, *real.parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise UsageError(f"cannot make a folder at {folder}")
    if held := {path.name for path in real.glob("*")}:
        is_earlier_result = held <= _OURS and REPORT in held and MARK.encode() in (real / REPORT).read_bytes()
        if not is_earlier_result:
            raise UsageError(f"{folder} is to be shared, and holds other files; give --output a new folder")


def write(folder: Path, files: Mapping[str, bytes]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        storage.write_atomically(str(folder / name), content, 0o777 if name == SCRIPT else 0o666)
    for name in _OURS - files.keys():
        (folder / name).unlink(missing_ok=True)
