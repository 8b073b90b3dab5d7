"""The last check before a folder is written. It reads the finished files, and trusts nothing that made them."""

import getpass
import os
import re
import socket
from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from unstick.process import host
from unstick.reduction.records import Flag, Measurement, ReduceReport
from unstick.trials.capture import Capture

_WORD = re.compile(r"(?<![A-Za-z0-9_])[A-Za-z_][A-Za-z0-9_]{3,}")
_PATH = re.compile(r"""(?<![\w.*)\]])(?:\.{0,2}/[^\s/"'():,]+)+""")
_PLAIN_VALUE = re.compile(
    r"-(?![DUILle])[-\w+]*|-l(?:ineinfo|to)|-e[a-z]+-[-a-z]+|[-+]?[\d.]*|true|false|on|off|min|mid|max|fast|ca|cg|cs"
    r"|cv|(?:c|gnu)\+\+\w\w|CL[\d.]+|clc\+\+\d*|cl|hip|cuda|(?:sm|compute|lto)_\d+[af]?|gfx\w{3,4}|per-thread|legacy"
    r"|amdgcn-amd-amdhsa|r600--|nvptx64[-a-z]*|spirv?(?:32|64)?"
)
_PROCESSOR = re.compile(r"(?:-device |-mcpu=|--offload-arch=)[-+:.\w]+")  # the compiler takes only its own names
_SYSTEM_PART = re.compile(
    r"usr|opt|lib|lib64|share|local|include|targets|cccl|clang|clc|amdgcn|bitcode|(?:x86_64|aarch64|sbsa)-linux(?:-gnu)?|(?:llvm|rocm|cuda)?[-.\d]*|[-a-z\d]+--\.bc"
)
_HIDDEN = "<removed>"
# A crash is told in these, whether or not the user's program has them too.
_DIAGNOSTIC = set(
    re.findall(
        r"\w+", "error Error ERROR fatal internal Internal compiler signal died status with fault failed line memory"
    )
)


class Auditor:
    def __init__(self, capture: Capture, public: Collection[str]) -> None:
        places = {capture.command.directory, str(Path.home()), *capture.files, *capture.folders}
        self._places = {place for place in places if place.count("/") > 1 and not is_system_path(place)}
        self._places -= {place for place in self._places if any(place in text for text in public)}
        self._people = {_user(), socket.gethostname(), socket.gethostname().partition(".")[0]} - {"", *public}
        texts = [*map(os.fsdecode, capture.files.values()), *places, *capture.command.argv]
        self._private = _words(texts) - _words([*public, host.machine(), capture.survey.version])

    def redacted(self, report: ReduceReport) -> ReduceReport:
        """A compiler's message names its temporary files, and whatever else it pleases."""
        if not (evidence := report.evidence):
            return report
        name, private = report.file_name, self._private - _DIAGNOSTIC - _words(report.command)

        def clean(run: Measurement) -> Measurement:
            text = _PATH.sub(lambda path: name if path[0].endswith(f"/{name}") else "<path>", run.message)
            for person in self._people:
                text = re.sub(rf"(?<![\w-]){re.escape(person)}(?![\w-])", _HIDDEN, text)
            return replace(run, message=_WORD.sub(lambda word: _HIDDEN if word[0] in private else word[0], text))

        toolkits = tuple(replace(result, measurement=clean(result.measurement)) for result in evidence.toolkits)
        return replace(report, evidence=replace(evidence, runs=tuple(map(clean, evidence.runs)), toolkits=toolkits))

    def leaks(self, source: bytes, prose: Iterable[bytes]) -> list[str]:
        """The prose is in unstick's words, some of which any program shares."""
        content = os.fsdecode(b"\n".join((source, *prose)))
        suspect = _words([os.fsdecode(source)]) | (_words([content]) - _own_words() - _DIAGNOSTIC)
        found = suspect & (self._private | self._people)
        return sorted(found | {place for place in self._places if place in content})


def is_plain(flag: Flag) -> bool:
    """Whether it holds only the names of options and values that any user might give."""
    if _PROCESSOR.fullmatch(" ".join(flag)):
        return True
    parts = (part for word in flag for part in re.split(r"[=,:\s]", word))
    return all(_PLAIN_VALUE.fullmatch(part) or is_system_path(part) for part in parts)


def driver_name(compiler: str) -> str | None:
    """Its usual name, where it has one. A wrapper's may tell whose it is."""
    name = os.path.basename(compiler)
    return name if re.fullmatch(r"nvcc|ptxas|nvrtc|opencl|ocloc|hipcc|(?:amd)?clang(?:\+\+)?(?:-\d+)?", name) else None


def is_system_path(path: str) -> bool:
    return path.startswith("/") and all(_SYSTEM_PART.fullmatch(part) for part in path.split("/"))


def _words(texts: Iterable[str]) -> set[str]:
    return {word for text in texts for word in _WORD.findall(text)}


def _user() -> str:
    try:
        return getpass.getuser()
    except KeyError, OSError:  # a container's user may have no name
        return ""


@cache
def _own_words() -> set[str]:
    return _words(path.read_text() for path in Path(__file__).parents[2].rglob("*.py"))
