"""The conventions of gcc, clang and their linkers: options that name files, and dependency lists."""

import itertools
import os
import re
from collections.abc import Callable, Sequence

from unstick.errors import CompileError
from unstick.process.run import check_scratch_space, run
from unstick.process.supervise import Limits
from unstick.toolchains.base import Command, Job
from unstick.units import GB

_INPUTS = ("-I", "-isystem", "-iquote", "-idirafter", "-include", "-imacros", "--include-path", "--pre-include")
_OUTSIDE = (
    *("-L", "-B", "-T", "--sysroot", "--version-script", "--gcc-toolchain", "-fprofile-use", "-resource-dir"),
    *("--rocm-path", "--rocm-device-lib-path", "--hip-device-lib-path", "--hip-path", "--cuda-path", "--ptxas-path"),
)
_OUTPUTS = (
    *("-o", "-MF", "-MJ", "-Map", "--Map", "--dependency-file", "--out-implib", "-dumpdir", "-dumpbase", "-aux-info"),
    *("--output-file", "--serialize-diagnostics", "--list", "--xref", "--error_output"),
)
_OUTPUT_FAMILIES = ("-fdump-", "-fopt-info", "-ftime-trace", "-foptimization-record-file", "-fprofile-", "-fproc-stat")
_JOINED = ("-I", "-L", "-B", "-MF", "-isystem", "-iquote")
_LISTS = ("-Wl,", "-Wp,", "-Wa,")
_QUERY_LIMITS = Limits(cpu=120, memory=4 * GB)


def relocate(words: Sequence[str], job: Job, dependency_takes_file: bool = False) -> list[str]:
    """The same options, reading from the mirror and writing to scratch."""
    movers: dict[str, Callable[[str], str]] = {
        **dict.fromkeys(_INPUTS, job.input_path),
        **dict.fromkeys(_OUTSIDE, job.outside_path),
        **dict.fromkeys(_OUTPUTS + ("-MD", "-MMD") * dependency_takes_file, job.output_path),
    }
    moved = []
    for previous, word in zip(["", *words], words, strict=False):
        name, equals, value = word.partition("=")
        joined = next((prefix for prefix in _JOINED if word.startswith(prefix) and word != prefix), None)
        if previous in movers:
            word = movers[previous](word)
        elif (previous == "-D" or word.startswith("-D")) and value.strip('"').startswith("/"):
            word = word.replace(path := value.strip('"'), job.input_path(path))  # an #include may be made from it
        elif word.startswith(_LISTS):
            word = word[:4] + ",".join(relocate(word[4:].split(","), job, word.startswith("-Wp,")))
        elif equals and name in movers:
            word = f"{name}={movers[name](value)}"
        elif equals and name.startswith(_OUTPUT_FAMILIES) and "/" in value:
            word = f"{name}={job.output_path(value)}"
        elif joined:
            word = joined + movers[joined](word[len(joined) :])
        elif word.startswith("@"):
            word = "@" + job.outside_path(word[1:])
        elif not word.startswith("-") and os.path.isfile(os.path.join(job.command.directory, word)):
            word = job.input_path(word)
        moved.append(word)
    return moved


def system_folders(words: Sequence[str]) -> list[str]:
    separate = [word for previous, word in itertools.pairwise(words) if previous == "-isystem"]
    return separate + [word[8:].lstrip("=") for word in words if word.startswith("-isystem") and word[8:]]


def query(argv: Sequence[str], command: Command, environment: dict[str, str], only_stdout: bool = False) -> str:
    """Runs a command that writes nothing, in the user's own folder. If it fails, so would the compile."""
    finished = run(argv, command.directory, os.environ | command.environment | environment, _QUERY_LIMITS)
    if not finished.ok:
        check_scratch_space(finished.text)
        stopped = f"{argv[0]} was stopped at its {finished.usage.stop} limit while it listed the input files"
        message = re.sub(r"(?m)^#\$ .*\n", "", finished.text)  # as far as nvcc got with its plan
        raise CompileError(stopped if finished.usage.stop else message)
    return finished.stdout if only_stdout else finished.text


def files_read(argv: Sequence[str], command: Command, environment: dict[str, str], listing: str) -> list[str]:
    """The files that a compile includes. `-M` expands no macros in code, so it is quick whatever the code holds."""
    words, skip = [], False
    for word in argv:
        if not skip and not word.startswith(("-M", "-Wp,-M", "-save-temps", *_OUTPUT_FAMILIES)):
            words += [word] * (word not in ("-o", "-c", "-E", "-S"))
        skip = word in ("-o", "-MF", "-MT", "-MQ", "-MJ")
    query([*words, "-M", "-MT", "target", "-MF", listing], command, environment)
    return listed_files(listing)


def listed_files(listing: str) -> list[str]:
    """From a make rule for `target`."""
    with open(listing, "rb") as file:
        rule = os.fsdecode(file.read()).replace("\\\n", " ")
    paths = [path for path in re.findall(r"(?:\\[ #]|[^ \t\n])+", rule) if path != "target:"]
    return [re.sub(r"\\([ #:])|\$(\$)", r"\1\2", path) for path in paths]
