"""The one place where a build's environment is set up."""

import contextlib
import os

from unstick import storage
from unstick.builds import library_calls
from unstick.errors import MissingCompilerError
from unstick.guarding import enclosing, interception
from unstick.process.child import GUARDED
from unstick.toolchains import launch

# These have been read as the limits of the whole build, and must not be read again by each launcher.
_CONSUMED = ("UNSTICK_MAX_TIME", "UNSTICK_MAX_MEMORY", GUARDED)


def environment_for(build: enclosing.Build) -> dict[str, str]:
    """What runs in it may leave files for the report in `build.folder`.

    Triton needs nothing of its own: whichever ptxas it chooses is intercepted like any compiler.
    """
    environment = {name: value for name, value in os.environ.items() if name not in _CONSUMED}
    environment[enclosing.VARIABLE] = enclosing.spelled([build, *enclosing.builds()])
    environment[interception.SESSION] = str(os.getsid(0))
    # Written out, since a program with an environment of its own may have another home.
    environment["UNSTICK_CACHE"] = os.path.abspath(storage.cache_directory(""))
    environment["UNSTICK_STATE"] = os.path.abspath(storage.state_directory(""))
    with contextlib.suppress(MissingCompilerError):
        nvcc = launch.find_program("nvcc")
        if for_wheel := launch.linker_variables(nvcc, environment.get("LIBRARY_PATH")):
            # The machine has none, so the build is given that of the `cuda` extra.
            environment |= for_wheel | {"PATH": ":".join([*os.get_exec_path(), os.path.dirname(nvcc)])}
    return interception.intercepting(environment | library_calls.variables(build))
