"""Parses, calls the API and renders. Each verb is a module with `add_arguments` and `run`."""

import errno
import os
import sys

from unstick.errors import FULL_DISK_ADVICE, CompileError, UnstickError

VERBS = {
    "why": "name the stage, kernel, function and line that make a compile slow",
    "fix": "find a measured patch or flags, with the alternatives",
    "reduce": "make a small anonymous reproducer and a bug report",
    "compare": "build the same code across toolkits, flags or revisions",
    "check": "hold a compile to a stored baseline, for CI",
    "build": "guard and profile a whole parallel build",
    "toolkit": "list, install and remove compiler releases",
}
_FOR_THE_PARSER = (*VERBS, "-h", "--help", "--version", "--completion")


def main(arguments: list[str] | None = None) -> int:
    is_program = arguments is None
    arguments = sys.argv[1:] if arguments is None else arguments
    if sys.platform != "linux":
        advice = "On Windows, install WSL 2 and run unstick and the compiler inside it."
        print("unstick runs on Linux.", advice if sys.platform in ("win32", "cygwin") else "", file=sys.stderr)
        return 2
    try:
        from unstick.cli import launcher

        if is_program and launcher.is_linked_as_compiler():
            status = launcher.run_as_compiler(arguments)
        elif arguments and arguments[0] not in _FOR_THE_PARSER:
            status = launcher.run(arguments)
        else:
            from unstick.cli import verbs

            status = verbs.run(arguments)
            if arguments[0] != "build":
                return status
        if is_program:
            os._exit(status)  # Python's tidying up would be a tenth of what a guard costs
        return status
    except CompileError as error:
        sys.stderr.buffer.write(os.fsencode(f"{str(error).rstrip()}\nunstick: this code does not compile\n"))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python complains again as it exits
    except (UnstickError, OSError) as error:
        is_full = isinstance(error, OSError) and error.errno == errno.ENOSPC
        print(f"unstick: {error}" + FULL_DISK_ADVICE * is_full, file=sys.stderr)
    return 2
