"""Source that a program held only in memory, written out so that a search can take it up."""

import hashlib
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from unstick import storage
from unstick.errors import UsageError
from unstick.toolchains import launch

_KEPT = 200
_SUFFIXES = {"opencl": ".cl", "nvrtc": ".cu"}
# Deep enough for a header that is named ../../common.h to stay inside.
_HEADERS = "headers/a/b/c"


class LibraryBuild(NamedTuple):
    compiler: str  # opencl or nvrtc
    source: bytes
    options: Sequence[str]  # for the program of that name
    headers: Mapping[str, bytes] = {}
    name: str = ""

    def write(self, folder: str) -> list[str]:
        """Returns the command that builds it."""
        for name, text in self.headers.items():
            path = Path(os.path.normpath(os.path.join(folder, _HEADERS, name)))
            if not path.is_relative_to(folder):
                raise UsageError(f"the header {name!r} needs a relative name, so that it can be written to a folder")
            Path(folder, _HEADERS).mkdir(parents=True, exist_ok=True)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text)
        stem = Path(self.name).stem[:100].strip(".") or "program"
        source = os.path.join(folder, stem + _SUFFIXES[self.compiler])
        storage.write_atomically(source, self.source)
        searched = [f"-I{folder}/{_HEADERS}"] * bool(self.headers)
        return [launch.find_program(self.compiler), source, *searched, *self.options]

    def keep(self) -> list[str]:
        """Among the user's saved compiles, where the latest stay."""
        root = Path(storage.state_directory("sources")).absolute()
        folder = root / hashlib.sha256(ascii((self.source, self.headers)).encode()).hexdigest()[:12]
        folder.mkdir(mode=0o700, exist_ok=True)
        argv = self.write(str(folder))
        for stale in sorted(root.iterdir(), key=os.path.getmtime)[:-_KEPT]:
            shutil.rmtree(stale, ignore_errors=True)
        return argv
