"""Puts the compiles that PyOpenCL and CuPy make under the guard, with no change to the code that asks for them.

Each hook takes effect at once, and lasts until it is closed or its `with` block ends.
"""

import contextlib
import importlib
import re
from collections.abc import Sequence
from typing import IO, Any

from unstick.api.library_builds import build_opencl, compile_nvrtc
from unstick.errors import CompileError, UsageError
from unstick.process.procfs import read_text
from unstick.units import UNLIMITED


def guard_pyopencl(*, max_time: float = UNLIMITED, max_memory: float = UNLIMITED) -> contextlib.ExitStack[None]:
    """`Program.build` then raises BuildStoppedError at a limit. That covers pyopencl.array and its like too."""
    pyopencl: Any = importlib.import_module("pyopencl")
    unguarded = pyopencl.Program.build

    def build(program: Any, options: Any = None, devices: Any = None, cache_dir: Any = None) -> Any:
        if source := getattr(program, "__dict__", {}).get("_source"):
            context = program.__dict__.get("_context") or program.get_info(pyopencl.program_info.CONTEXT)
            targets = devices or context.devices
            # The driver is left to reject what it rejects, so that the program gets the error that it expects.
            with contextlib.suppress(CompileError):
                binaries = [
                    build_opencl(source, options or (), device=device, max_time=max_time, max_memory=max_memory)
                    for device in targets
                ]
                program._prg = pyopencl.Program(context, targets, binaries)._prg
        return unguarded(program, options, devices, cache_dir)

    return _replacing(pyopencl.Program, "build", build)


def guard_cupy(*, max_time: float = UNLIMITED, max_memory: float = UNLIMITED) -> contextlib.ExitStack[None]:
    """Whatever makes CuPy call NVRTC then raises BuildStoppedError at a limit. CuPy's own cache works as before."""
    compiler: Any = importlib.import_module("cupy.cuda.compiler")
    if compiler.runtime.is_hip:
        raise UsageError("this CuPy compiles with hipRTC, which unstick cannot guard")

    class Program:
        def __init__(
            self,
            source: str,
            name: str = "",
            headers: Sequence[str] = (),
            include_names: Sequence[str | bytes] = (),
            name_expressions: Sequence[str] | None = None,
            method: str = "ptx",  # the options choose it too
        ) -> None:
            names = (name.decode() if isinstance(name, bytes) else name for name in include_names)
            self._source, self._name, self._expressions = source, name, name_expressions or ()
            self._headers = dict(zip(names, headers, strict=True))

        def compile(self, options: Sequence[str] = (), log_stream: IO[str] | None = None) -> tuple[bytes, Any]:
            compiler.nvrtc.getVersion()  # which loads the library
            loaded = re.search(r"/.*/libnvrtc\.so.*", read_text("/proc/self/maps"))
            try:
                built = compile_nvrtc(
                    self._source,
                    options,
                    name=self._name,
                    headers=self._headers,
                    name_expressions=self._expressions,
                    library=loaded[0] if loaded else None,
                    max_time=max_time,
                    max_memory=max_memory,
                )
            except (CompileError, UsageError) as error:
                raise compiler.CompileException(str(error), self._source, self._name, options, "nvrtc") from None
            if log_stream:
                log_stream.write(built.log)
            return built.binary, built.lowered_names or None

    return _replacing(compiler, "_NVRTCProgram", Program)


def _replacing(owner: object, name: str, replacement: object) -> contextlib.ExitStack[None]:
    undoing = contextlib.ExitStack[None]()
    undoing.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, replacement)
    return undoing
