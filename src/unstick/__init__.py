"""Guards a GPU compile, names the line that makes it slow, and finds a patch."""

from unstick.errors import CompileError as CompileError
from unstick.errors import MissingCompilerError as MissingCompilerError
from unstick.errors import UnstickError as UnstickError
from unstick.errors import UsageError as UsageError

# A verb is imported when it is first used: the launcher runs once for every file of a build.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from unstick.api.build import build as build
    from unstick.api.check import check as check
    from unstick.api.compare import compare as compare
    from unstick.api.fix import fix as fix
    from unstick.api.guard import guard as guard
    from unstick.api.hooks import guard_cupy as guard_cupy
    from unstick.api.hooks import guard_pyopencl as guard_pyopencl
    from unstick.api.library_builds import BuildStoppedError as BuildStoppedError
    from unstick.api.library_builds import build_opencl as build_opencl
    from unstick.api.library_builds import compile_nvrtc as compile_nvrtc
    from unstick.api.reduce import reduce as reduce
    from unstick.api.why import why as why
else:
    _MODULES = {verb: verb for verb in ("guard", "why", "fix", "reduce", "compare", "check", "build")}
    _MODULES |= dict.fromkeys(("build_opencl", "compile_nvrtc", "BuildStoppedError"), "library_builds")
    _MODULES |= dict.fromkeys(("guard_pyopencl", "guard_cupy"), "hooks")

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'unstick' has no attribute {name!r}")
        return getattr(__import__(f"unstick.api.{_MODULES[name]}", fromlist=[name]), name)
