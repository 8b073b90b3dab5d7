"""Lays out a git revision in scratch, so that the user's checkout and repository stay as they are."""

import contextlib
import os
import re
import tempfile
from pathlib import Path

from msgspec.structs import replace

from unstick.comparison.variants import Variant
from unstick.errors import CompileError, UsageError
from unstick.process.run import run
from unstick.toolchains import launch
from unstick.toolchains.base import Command
from unstick.trials.capture import Capture, capture

WORKING_TREE = "working tree"


class Checkout:
    """The repository that holds a compile's source."""

    def __init__(self, base: Variant, scratch: str) -> None:
        self._base, self._scratch = base, scratch
        self._present: Capture | None = None
        with contextlib.suppress(CompileError):  # the revisions may build although the working tree does not
            self._present = capture(base.command)
        survey = self._present and self._present.survey
        self._command = survey.command if survey else base.command
        folder = os.path.dirname(survey.units[0].source) if survey else base.command.directory
        self._top = os.path.realpath(_git(folder, "rev-parse", "--show-toplevel").removesuffix("\n"))
        listed = _git(self._top, "ls-files", "-z").split("\0")
        self._tracked = {os.path.join(self._top, path) for path in listed if path}

    def variant(self, revision: str) -> Variant:
        if revision == WORKING_TREE:
            return replace(self._base, label=WORKING_TREE)
        try:
            tree = _git(self._top, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{tree}}").strip()
        except UsageError as error:
            raise UsageError(f"{revision!r} is not a revision of {self._top}") from error
        root = tempfile.mkdtemp(dir=self._scratch)
        index = {"GIT_INDEX_FILE": f"{root}.index"}
        _git(self._top, "-c", "core.splitIndex=false", "read-tree", "--no-sparse-checkout", tree, environment=index)
        _git(self._top, "checkout-index", "--all", f"--prefix={root}{self._top}/", environment=index)
        self._add_untracked(root)
        return replace(self._base, label=revision, command=self._moved(root), root=root)

    def _add_untracked(self, root: str) -> None:
        """Generated headers, submodules and libraries are in no revision, so they are taken as they are now."""
        present, directory = self._present, self._command.directory
        for folder in (directory, *(present.folders if present else ())):
            os.makedirs(root + folder, exist_ok=True)
        for link, target in present.links.items() if present else ():
            if self._is_missing(root, link):
                os.symlink(root + target, root + link)
        for path, content in present.files.items() if present else ():
            if self._is_missing(root, path):
                Path(root + path).write_bytes(content)
        for path in map(self._command.real_path, self._command.argv[1:]):
            if os.path.isfile(path) and self._is_missing(root, path):
                os.symlink(path, root + path)

    def _is_missing(self, root: str, path: str) -> bool:
        """If so, its folder is made. A revision's link may lead out of scratch, where nothing may be written."""
        folder = os.path.realpath(os.path.dirname(root + path))
        if path in self._tracked or os.path.lexists(root + path) or not f"{folder}/".startswith(f"{root}/"):
            return False
        os.makedirs(folder, exist_ok=True)
        return True

    def _moved(self, root: str) -> Command:
        def moved(path: re.Match[str]) -> str:
            real = os.path.realpath(path[0])
            return root + real if f"{real}/".startswith(f"{self._top}/") and os.path.exists(root + real) else path[0]

        def move(text: str, separators: str) -> str:
            return re.sub(rf"(?:^|(?<=[{separators}])|(?<=^-[IL])|(?<=^-isystem))/[^{separators}]*", moved, text)

        command = self._command
        program, *arguments = launch.without_caches(
            list(command.argv), command.directory, command.environment.get("PATH", os.defpath)
        )
        environment = {
            name: move(value, ":") if name.endswith(("CPATH", "INCLUDE_PATH")) else value
            for name, value in command.environment.items()
        }
        return Command((program, *(move(word, "=,") for word in arguments)), root + command.directory, environment)


def _git(folder: str, *arguments: str, environment: dict[str, str] | None = None) -> str:
    finished = run([launch.find_program("git"), *arguments], folder, os.environ | (environment or {}))
    if not finished.ok:
        raise UsageError(f"--rev needs a git checkout. In {folder}, git says: {finished.stderr.strip()}")
    return finished.stdout
