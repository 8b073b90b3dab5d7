"""The `nvrtc` program."""

import ctypes
import ctypes.util
import glob
import json
import os
import sys

from unstick import storage
from unstick.drivers import read_source, serve, show_log
from unstick.errors import CompileError, MissingCompilerError, UsageError
from unstick.toolchains.library_call import LibraryCall

_USAGE = """usage: nvrtc FILE [NVRTC OPTIONS...]

Compiles FILE with NVRTC: to a cubin with -arch=sm_XX, and otherwise to PTX.

  -o FILE                  write what was built
  --name-expression NAME   instantiate a kernel template; may be repeated
  --lowered-names FILE     write the symbols of those names, as JSON
  --library PATH           this libnvrtc, in place of the first that is found
  --driver-cache           leave NVRTC's own cache on
  --describe               print the release and the path of the library"""
_INVALID_OPTION = 5
_WHEEL_FOLDERS = ("nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib")


def main() -> int:
    return serve("nvrtc", _USAGE, _compile)


def _compile(call: LibraryCall) -> None:
    if "--driver-cache" not in call.own:
        os.environ["CUDA_CACHE_DISABLE"] = "1"
    path = call.value("--library") or _find_library()
    library = _load(path)
    if "--describe" in call.own:
        major, minor = ctypes.c_int(), ctypes.c_int()
        library.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
        print(f"{major.value}.{minor.value}\n{path}")
        return
    program = ctypes.c_void_p()
    library.nvrtcCreateProgram(ctypes.byref(program), read_source(call.source), os.fsencode(call.source), 0, None, None)
    names = call.own.get("--name-expression", [])
    for name in names:
        library.nvrtcAddNameExpression(program, name.encode())
    options = [os.fsencode(word) for word in call.options.words]
    status = library.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    log = os.fsdecode(_fetch(library, program, "ProgramLog").rstrip(b"\0"))
    if status:
        library.nvrtcGetErrorString.restype = ctypes.c_char_p
        kind = UsageError if status == _INVALID_OPTION else CompileError
        raise kind(log.removeprefix("nvrtc: ") or library.nvrtcGetErrorString(status).decode())
    show_log(log)
    if output := call.value("-o"):
        binaries = (_fetch(library, program, kind) for kind in ("CUBIN", "LTOIR", "OptiXIR"))
        storage.write_output(output, next(filter(None, binaries), b"") or _fetch(library, program, "PTX").rstrip(b"\0"))
    if listing := call.value("--lowered-names"):
        storage.write_output(listing, json.dumps({name: _lowered(library, program, name) for name in names}).encode())


def _fetch(library: ctypes.CDLL, program: ctypes.c_void_p, what: str) -> bytes:
    """Empty where this compile, or this release, makes no such thing."""
    size = ctypes.c_size_t()
    if not hasattr(library, f"nvrtcGet{what}") or library[f"nvrtcGet{what}Size"](program, ctypes.byref(size)):
        return b""
    buffer = ctypes.create_string_buffer(size.value)
    library[f"nvrtcGet{what}"](program, buffer)
    return buffer.raw


def _lowered(library: ctypes.CDLL, program: ctypes.c_void_p, name: str) -> str:
    symbol = ctypes.c_char_p()
    library.nvrtcGetLoweredName(program, name.encode(), ctypes.byref(symbol))
    return (symbol.value or b"").decode()


def _load(path: str) -> ctypes.CDLL:
    """NVRTC opens its built-in functions by name alone, and a wheel's folder is on no search path."""
    for built_ins in glob.glob(glob.escape(os.path.dirname(os.path.realpath(path))) + "/libnvrtc-builtins*.so.*"):
        ctypes.CDLL(built_ins)
    return ctypes.CDLL(path)


def _find_library() -> str:
    homes = (
        os.environ.get("CUDA_HOME"),
        os.environ.get("CUDA_PATH"),
        os.environ.get("CONDA_PREFIX"),
        "/usr/local/cuda",
    )
    folders = [folder for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]
    folders += [f"{home}/{name}" for home in homes if home for name in ("lib64", "lib")]
    folders += [os.path.join(packages, name) for packages in sys.path for name in _WHEEL_FOLDERS]
    paths = (path for folder in folders for path in sorted(glob.glob(glob.escape(folder) + "/libnvrtc.so.*"))[:1])
    if found := next(paths, None) or ctypes.util.find_library("nvrtc"):
        return found
    raise MissingCompilerError(
        "cannot find libnvrtc. Name it with --library, or get it with unstick's `nvrtc` extra: "
        "pip install '.[nvrtc]' in unstick's source folder"
    )
