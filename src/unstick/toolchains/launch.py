"""What the guard must know about compilers. It runs for every file of a build, so it imports little."""

import os
import sys

from unstick.errors import MissingCompilerError, UsageError
from unstick.process.procfs import read_text

# A driver's name, and the module that knows it.
DRIVERS = {
    "nvcc": "nvcc",
    "ptxas": "ptxas",
    **dict.fromkeys(("clang", "clang++", "amdclang", "amdclang++", "hipcc"), "clang"),
    "ocloc": "ocloc",
}
# Compilers that are libraries. unstick installs a program of each name, and has a module of each name.
LIBRARIES = ("nvrtc", "opencl")
CACHES = ("ccache", "sccache")
# clang is one process, which the guard sees whole and a trial runs in these three parts.
CLANG_STAGES = ("clang front end", "LLVM optimiser", "LLVM code generator")
LIBRARY_STAGES = {"nvrtc": "NVRTC", "opencl": "OpenCL driver"}
CLANG, DEVICE_LINKER = "clang", "device linker"
_STAGE_PROGRAMS = ("cudafe++", "cicc", "ptxas", "nvlink", "ocloc")
DEVICE_STAGES = (*_STAGE_PROGRAMS, CLANG, DEVICE_LINKER, *CLANG_STAGES, *LIBRARY_STAGES.values())
PREPROCESSOR, HOST_FRONT_END, HOST_COMPILER = "preprocessor", "cudafe++", "host compiler"

_INTERPRETERS = ("sh", "bash", "dash", "python", "perl")
_DEVICE_TARGETS = ("amdgcn", "r600", "nvptx", "spir")
_WHEEL_PROGRAMS = "nvidia/cu13/bin"


def stage_of(argv: list[str]) -> str | None:
    """The stage that a process is, seeing through a script of the stage's name."""
    name = os.path.basename(argv[0])
    if name.startswith(_INTERPRETERS) and len(argv) > 1:
        name = os.path.basename(argv[1])
    if (stem := name.partition("-")[0]) in _STAGE_PROGRAMS:  # also ptxas-blackwell, or ocloc-24.3
        return stem
    if name in LIBRARIES:
        return LIBRARY_STAGES[name]
    if "clang" in name and "-E" not in argv and compiles_for_device(argv):
        return CLANG
    if name.endswith("lld") and any("mcpu=gfx" in word for word in argv):
        return DEVICE_LINKER
    if name in ("cc1", "cc1plus") or "-cc1" in argv:
        return PREPROCESSOR if "-E" in argv else HOST_COMPILER
    return None


def compiles_for_device(clang: list[str]) -> bool:
    """Whether this process does so itself. A driver with one job runs it in its own process."""
    target = option_value(clang, "-triple", "-target", "--target") or ""
    if target.startswith(_DEVICE_TARGETS) or option_value(clang, "-x") in ("cl", "clcpp") or "-xcl" in clang:
        return True
    return any(word.endswith((".cl", ".clcpp", "-device-only")) for word in clang)


def option_value(argv: list[str], *names: str) -> str | None:
    """The last value given as `NAME VALUE` or `NAME=VALUE`."""
    found = None
    for word, following in zip(argv, [*argv[1:], None], strict=True):
        name, equals, value = word.partition("=")
        if name in names:
            found = value if equals else following
    return found


def architecture_of(argv: list[str]) -> str | None:
    names = ["-arch", "--gpu-name", "--arch", "--gpu-architecture", "-device", "--device"]
    if compiles_for_device(argv):
        names += ["-target-cpu", "-mcpu", "--offload-arch", "--cuda-gpu-arch"]
    return option_value(argv, *names)


def find_program(name: str, directory: str = ".", search_path: str | None = None) -> str:
    """Looks on PATH, then where a toolkit is installed, then in the wheels of the `cuda` extra."""
    if "/" in name:
        folders = [directory]
    else:
        folders = (os.environ.get("PATH", os.defpath) if search_path is None else search_path).split(":")
        if name in LIBRARIES:
            folders.insert(0, os.path.dirname(sys.executable))
        elif name in DRIVERS:
            homes = (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda")
            folders += [f"{home}/bin" for home in homes if home]
            folders += [os.path.join(packages, _WHEEL_PROGRAMS) for packages in sys.path]
    for folder in folders:
        path = os.path.join(directory, folder, name)
        if os.access(path, os.X_OK) and os.path.isfile(path):
            return os.path.join(os.getcwd(), path) if not os.path.isabs(path) else path
    if os.path.basename(name) in ("nvcc", "ptxas"):
        raise MissingCompilerError(
            f"cannot find {name}. Put a CUDA toolkit's bin folder on PATH, or get NVIDIA's compiler with "
            "unstick's `cuda` extra: pip install '.[cuda]' in unstick's source folder"
        )
    raise MissingCompilerError(f"cannot find {name}. Install it, or give its path")


def linker_variables(program: str, library_path: str | None) -> dict[str, str]:
    """NVIDIA's wheels keep their libraries in lib, and their nvcc looks in lib64."""
    folder = os.path.dirname(program)
    if not folder.endswith(_WHEEL_PROGRAMS):
        return {}
    return {"LIBRARY_PATH": ":".join(filter(None, (library_path, f"{os.path.dirname(folder)}/lib")))}


def uses_shared_server(program: str) -> bool:
    """Whether this is sccache, a link to it or a script that calls it."""
    if os.path.basename(os.path.realpath(program)) == "sccache":
        return True
    is_script = os.path.getsize(program) < 8192 and (script := read_text(program)).startswith("#!")
    return is_script and any("sccache" in line.partition("#")[0] for line in script.splitlines())


def without_caches(argv: list[str], directory: str, search_path: str) -> list[str]:
    """The compiler's own command, with its full path. A cache would falsify every timing."""
    while argv and os.path.basename(argv[0]) in (*CACHES, "unstick"):
        argv = argv[1:]
    if not argv:
        raise UsageError("give the compile command after --, as in: unstick why -- nvcc -c kernel.cu")
    if argv[0].endswith(".ptx"):
        argv = _assembling(argv, directory)
    program = find_program(argv[0], directory, search_path)
    while os.path.basename(os.path.realpath(program)) in (*CACHES, "unstick"):
        folders = search_path.split(":")
        others = [
            folder for folder in folders if os.path.realpath(folder) != os.path.realpath(os.path.dirname(program))
        ]
        search_path = ":".join(others)
        following = find_program(os.path.basename(program), directory, search_path)
        if following == program:
            raise MissingCompilerError(f"{program} is a compiler cache, and no compiler is behind it")
        program = following
    return [program, *argv[1:]]


def _assembling(argv: list[str], directory: str) -> list[str]:
    """A PTX file stands for the ptxas command that builds it, by default for the GPU that it names."""
    lines = (line.replace(",", " ").split() for line in read_text(os.path.join(directory, argv[0])).splitlines())
    target = architecture_of(argv) or next((words[1] for words in lines if words[:1] == [".target"] and words[1:]), "")
    if not target:
        raise UsageError(f"{argv[0]} is missing, or is not PTX: it has no .target line")
    return ["ptxas", *[f"-arch={target}"] * (not architecture_of(argv)), *argv]
