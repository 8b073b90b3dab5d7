"""Programs around the compilers that are libraries, so that a build which hangs is a process that can be stopped."""

import os
import sys
from collections.abc import Callable

from unstick.errors import CompileError, UnstickError
from unstick.toolchains.library_call import REJECTED, WRONG_CALL, LibraryCall, read_call


def serve(name: str, usage: str, build: Callable[[LibraryCall], None]) -> int:
    if not sys.argv[1:] or sys.argv[1] in ("-h", "--help"):
        print(usage)
        return 0 if sys.argv[1:] else WRONG_CALL
    try:
        build(read_call([name, *("--describe" if word == "--version" else word for word in sys.argv[1:])]))
    except CompileError as error:
        show_log(str(error))
        return REJECTED
    except (UnstickError, OSError) as error:
        print(f"{name}: {error}", file=sys.stderr)
        return WRONG_CALL
    return 0


def read_source(path: str) -> bytes:
    """A library takes a string, which a byte-order mark would spoil."""
    with open(path, "rb") as file:
        return file.read().removeprefix(b"\xef\xbb\xbf")


def show_log(log: str) -> None:
    if log.strip():
        sys.stderr.buffer.write(os.fsencode(log.rstrip() + "\n"))
