"""The `opencl` program."""

import json
import os
import re
import tempfile
import warnings

lazy import pyopencl

from unstick import storage
from unstick.drivers import read_source, serve, show_log
from unstick.errors import CompileError, MissingCompilerError, UsageError
from unstick.toolchains.library_call import LibraryCall, joined_options

_USAGE = """usage: opencl FILE [BUILD OPTIONS...]

Builds FILE with the installed OpenCL driver, as far as machine code, and lists its kernels as JSON lines.

  --device WHICH   cpu, gpu, accelerator, PLATFORM:DEVICE by number, or a part of a name
                   (default: the first GPU, else the first device)
  -o FILE          write the program's binary
  --driver-cache   leave the driver's own cache on
  --describe       print the driver's release and the device's name"""
_CACHES_OFF = {
    "POCL_KERNEL_CACHE": "0",
    "CUDA_CACHE_DISABLE": "1",
    "NEO_CACHE_PERSISTENT": "0",
    "AMD_COMGR_CACHE": "0",
    "MESA_SHADER_CACHE_DISABLE": "true",
}
_KINDS = {"cpu": 2, "gpu": 4, "accelerator": 8}


def main() -> int:
    return serve("opencl", _USAGE, _with_driver)


def _with_driver(call: LibraryCall) -> None:
    """A driver reads its settings when it is loaded."""
    with tempfile.TemporaryDirectory(prefix="unstick-") as scratch:
        os.environ["PYOPENCL_NO_CACHE"] = "1"
        if "--driver-cache" not in call.own:
            os.environ.update(_CACHES_OFF, POCL_CACHE_DIR=scratch, cl_cache_dir=scratch)
        try:
            import pyopencl
        except ImportError as error:
            advice = "get it with unstick's `opencl` extra: pip install '.[opencl]' in unstick's source folder"
            raise MissingCompilerError(f"this needs pyopencl ({error}); {advice}") from error
        warnings.simplefilter("ignore")
        try:
            device = _device(call.value("--device"))
            if "--describe" in call.own:
                print(f"{device.platform.name.strip()} {device.driver_version}\n{device.name.strip()}")
            else:
                _build(call, device, scratch)
        except pyopencl.Error as error:
            raise (CompileError if "BUILD" in str(error) else UsageError)(str(error)) from error


def _device(wanted: str | None) -> pyopencl.Device:
    try:
        platforms = pyopencl.get_platforms()
    except pyopencl.LogicError:
        platforms = []
    devices = {
        f"{first}:{second}": device
        for first, platform in enumerate(platforms)
        for second, device in enumerate(platform.get_devices())
    }
    if not devices:
        raise MissingCompilerError("no OpenCL driver has a device. For the CPU, install PoCL (pocl-opencl-icd)")

    def title(device: pyopencl.Device) -> str:
        return f"{device.name.strip()} ({device.platform.name.strip()})"

    which = (wanted or "gpu").lower()
    if which in devices:
        return devices[which]
    for device in devices.values():
        if device.type & _KINDS[which] if which in _KINDS else which in title(device).lower():
            return device
    if wanted:
        listed = "".join(f"\n  {number}  {title(device)}" for number, device in devices.items())
        raise UsageError(f"no OpenCL device matches {wanted!r}. These are here:{listed}")
    return next(iter(devices.values()))


def _build(call: LibraryCall, device: pyopencl.Device, scratch: str) -> None:
    # The driver's messages then name the user's file.
    name = re.sub(rb'["\\]', rb"\\\g<0>", os.fsencode(call.source))
    source = b'#line 1 "%s"\n%s' % (name, read_source(call.source))
    options = [*call.options.words, "-I" + os.path.relpath(os.path.dirname(call.source) or ".")]
    for at, option in enumerate(options):
        if option.startswith("-I") and " " in option:  # not every driver reads quotes
            os.symlink(os.path.abspath(option[2:]), link := f"{scratch}/include-{at}")
            options[at] = f"-I{link}"
    program = pyopencl.Program(pyopencl.Context([device]), source).build([joined_options(options)])
    show_log(program.get_build_info(device, pyopencl.program_build_info.LOG))
    # Some drivers generate code only when it is launched or asked for.
    (binary,) = program.get_info(pyopencl.program_info.BINARIES)
    if output := call.value("-o"):
        storage.write_output(output, binary)
    figure = pyopencl.kernel_work_group_info
    for kernel in program.all_kernels():
        private, local = (
            kernel.get_work_group_info(it, device) for it in (figure.PRIVATE_MEM_SIZE, figure.LOCAL_MEM_SIZE)
        )
        print(
            json.dumps(
                {"kernel": kernel.function_name, "device": device.name.strip(), "private": private, "local": local}
            )
        )
