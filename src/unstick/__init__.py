"""Guards a GPU compile, names the line that makes it slow, and finds a patch."""

from unstick.errors import CompileError as CompileError
from unstick.errors import MissingCompilerError as MissingCompilerError
from unstick.errors import UnstickError as UnstickError
from unstick.errors import UsageError as UsageError

# A verb is imported when it is first used: the launcher runs once for every file of a build.
lazy from unstick.api.build import build as build
lazy from unstick.api.check import check as check
lazy from unstick.api.compare import compare as compare
lazy from unstick.api.fix import fix as fix
lazy from unstick.api.guard import guard as guard
lazy from unstick.api.hooks import guard_cupy as guard_cupy
lazy from unstick.api.hooks import guard_pyopencl as guard_pyopencl
lazy from unstick.api.library_builds import BuildStoppedError as BuildStoppedError
lazy from unstick.api.library_builds import build_opencl as build_opencl
lazy from unstick.api.library_builds import compile_nvrtc as compile_nvrtc
lazy from unstick.api.reduce import reduce as reduce
lazy from unstick.api.why import why as why
