"""Gets between any program and the compilers that it starts, by name or by absolute path: see intercept.c."""

import contextlib
import os
import sys
import zlib
from collections.abc import Mapping

from unstick import storage
from unstick.errors import MissingCompilerError, UnstickError
from unstick.guarding import call, enclosing
from unstick.process.child import GUARDED
from unstick.process.procfs import read_text
from unstick.toolchains import launch
lazy from unstick.process.run import run

# For library_calls.c: where it writes, and whether it has a driver generate at once the code that it would put off.
LIBRARY_CALLS, DEFERRED = "UNSTICK_LIBRARY_CALLS", "UNSTICK_DEFERRED_CODE"
# The build's session. Inside it, these variables follow the library into any environment that lacks them.
SESSION = "UNSTICK_SESSION"
_CARRIED = (
    *(SESSION, enclosing.VARIABLE, GUARDED, "UNSTICK_RUNTIME", "UNSTICK_CACHE", "UNSTICK_STATE", "ASAN_OPTIONS"),
    *(LIBRARY_CALLS, DEFERRED, "OPENCL_LAYERS"),
)
_PASS_ONCE = "UNSTICK_PASS_ONCE"
_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
SCRIPT = os.path.join(_PACKAGE, "cli", "intercepted.py")
_SOURCES = [os.path.join(_PACKAGE, "guarding", name) for name in ("intercept.c", "carry.c", "library_calls.c")]
_FLAGS = ("-shared", "-fPIC", "-O1", "-w", "-nostdlib", "-fno-builtin", "-fno-stack-protector")
_LINKED = ("-Wl,--no-as-needed", "-ldl")  # for dlsym, before glibc 2.34


def intercepting(environment: Mapping[str, str]) -> dict[str, str]:
    """The environment in which every compiler runs under the launcher."""
    library = _library()
    preloaded = environment.get("LD_PRELOAD", "").replace(":", " ").split()
    changes = {"LD_PRELOAD": " ".join([*(path for path in preloaded if path != library), library])}
    layers = environment.get("OPENCL_LAYERS", "").split(":")
    changes["OPENCL_LAYERS"] = ":".join([*(path for path in layers if path and path != library), library])
    # AddressSanitizer refuses to start behind a preloaded library, though this one leaves memory alone.
    options = environment.get("ASAN_OPTIONS", "")
    if "verify_asan_link_order" not in options:
        changes["ASAN_OPTIONS"] = f"verify_asan_link_order=0:{options}".rstrip(":")
    return {**environment, **changes}


def for_shared_server(environment: Mapping[str, str]) -> dict[str, str]:
    """For sccache's client, which may have a compiler's name and must not be intercepted again."""
    try:
        return intercepting(environment) | {_PASS_ONCE: "1"}
    except UnstickError as error:
        print(f"unstick: sccache compiles in its own server, so this compile is unguarded: {error}", file=sys.stderr)
        return {**environment, GUARDED: "1"}


def _library() -> str:
    """Compiled once for each installation, with the C compiler that nvcc and Triton need too."""
    packages = [path for path in sys.path if path.endswith(("site-packages", "dist-packages")) or _is_given(path)]
    search_path = ":".join(dict.fromkeys([os.path.dirname(_PACKAGE), *packages]))
    lists = {
        "LAUNCHER": (sys.executable, "-I", "-S", SCRIPT, search_path),
        # sccache runs nvcc's stages itself.
        "COMPILERS": sorted({*launch.DRIVERS, *launch.DEVICE_STAGES} - {*call.HOST_COMPILERS}),
        "HOST_COMPILERS": call.HOST_COMPILERS,
        "SUFFIXES": (*call.DEVICE_SUFFIXES, *call.CXX_SUFFIXES),
        "GUARDED": (GUARDED,),
        "PASS_ONCE": (_PASS_ONCE,),
        "SESSION": (SESSION,),
        "LIBRARY_CALLS": (LIBRARY_CALLS,),
        "DEFERRED": (DEFERRED,),
        "CARRIED": _CARRIED,
    }
    folder = _folder()
    identity = ascii((lists, folder, os.uname().machine, [*map(read_text, _SOURCES)])).encode()
    library = os.path.join(folder, f"intercept-{zlib.crc32(identity):08x}{zlib.adler32(identity):08x}.so")
    if not os.path.exists(library):
        lists["LIBRARY"] = (library,)
        _compile([f"-D{name}={','.join(map(_c_string, words))}" for name, words in lists.items()], library)
    return library


def _is_given(path: str) -> bool:
    return path in [os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(":") if entry]


def _folder() -> str:
    """LD_PRELOAD cannot spell a path with a space or a colon, so such a one is reached through a link."""
    folder = os.path.abspath(storage.cache_directory("interception"))
    if " " not in folder and ":" not in folder:
        return folder
    link = os.path.join(storage.runtime_directory("links"), f"{zlib.crc32(os.fsencode(folder)):08x}")
    with contextlib.suppress(FileExistsError):
        os.symlink(folder, link)
    return link


def _compile(definitions: list[str], library: str) -> None:
    partial = f"{library}.{os.urandom(6).hex()}.partial"
    built = run([_c_compiler(), *_FLAGS, *definitions, *_SOURCES, *_LINKED, "-o", partial])
    if not built.ok:
        raise UnstickError(f"cannot compile the library that intercepts compilers:\n{built.text}")
    # A library that cannot be loaded, as from a noexec mount, would only make the loader complain.
    tried = run([sys.executable, "-I", "-S", "-c", ""], environment={**os.environ, "LD_PRELOAD": partial})
    if not tried.ok or partial in tried.stderr:
        os.unlink(partial)
        raise UnstickError(f"cannot load {library}; set UNSTICK_CACHE to a folder that can hold programs\n{tried.text}")
    os.replace(partial, library)


def _c_compiler() -> str:
    for name in ("cc", "gcc", "clang", *os.environ.get("CC", "").split()[-1:]):
        with contextlib.suppress(MissingCompilerError):
            return launch.find_program(name)
    raise MissingCompilerError("intercepting compilers needs a C compiler: install gcc or clang")


def _c_string(text: str) -> str:
    return '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(text)) + '"'
