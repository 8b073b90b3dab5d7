"""The one place where a build's environment is set up."""

import os

from unstick import storage
from unstick.builds import library_calls
from unstick.guarding import enclosing, interception
from unstick.process.child import GUARDED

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
    return interception.intercepting(environment | library_calls.variables(build))
