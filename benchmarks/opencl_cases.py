"""Times `why` and `fix` beyond nvcc, each from an empty cache.

    python benchmarks/opencl_cases.py --device-libs DIR [--verb why] [CASE...]

DIR holds ROCm's bitcode libraries (ocml.bc). The hashcat case needs Debian's hashcat-data.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import unstick

EXAMPLES = Path(__file__).parents[1] / "examples"
AMD = "clang-22 -x cl -target amdgcn-amd-amdhsa -mcpu=gfx1030 -O3 --rocm-device-lib-path={libraries} -c"
CAYMAN = "clang-22 -x cl -target r600-- -mcpu=cayman -O3 -Xclang -mlink-builtin-bitcode -Xclang {cayman} -c"
HASHCAT = "/usr/share/hashcat/OpenCL"
# What hashcat defines for sha512crypt on an AMD GPU.
SHA512CRYPT = (
    "KERNEL_STATIC XM2S(x)=#x M2S(x)=XM2S(x) LOCAL_MEM_TYPE=1 VENDOR_ID=1 VECT_SIZE=1 DEVICE_TYPE=4 DGST_R0=0 "
    "DGST_R1=1 DGST_R2=2 DGST_R3=3 DGST_ELEM=16 KERN_TYPE=1800 ATTACK_EXEC=11 ATTACK_KERN=0 _unroll "
    f"INCLUDE_PATH={HASHCAT}"
)
# For each case: the script and arguments that print its source, the file's name, and the command.
CASES = {
    "gfx1030": (None, EXAMPLES / "inline_tree.cl", AMD + " -cl-std=CL2.0"),
    "cayman": (None, EXAMPLES / "inline_tree.cl", CAYMAN),
    "pocl": (None, EXAMPLES / "inline_tree.cl", "opencl --device cpu"),
    "ocloc": (None, EXAMPLES / "inline_tree.cl", "ocloc compile -device tgllp -file"),
    "renderer": ("renderer.py", "renderer.cl", AMD + " -cl-std=CL2.0"),
    "hashcat": (None, f"{HASHCAT}/m01800-pure.cl", AMD + " -w" + "".join(f" -D{it}" for it in SHA512CRYPT.split())),
    **{
        f"{form}-{name}": (f"port.py {name}.cu {form}", f"{name}{suffix}", command)
        for form, suffix, command in (
            ("hip", ".hip", "hipcc -std=c++17 --offload-arch=gfx1030 -c"),
            ("nvrtc", ".cu", "nvrtc -std=c++17 -arch=sm_90"),
        )
        for name in ("inline_tree", "unroll_nest")
    },
}


def measure(case, verb, libraries):
    script, source, command = CASES[case]
    argv = command.format(libraries=shlex.quote(libraries), cayman="/usr/lib/clc/cayman-r600--.bc")
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(UNSTICK_CACHE=f"{folder}/cache", HIP_PLATFORM="amd")
        if script:
            printed = subprocess.run([sys.executable, *script.split()], cwd=EXAMPLES, capture_output=True, check=True)
            Path(folder, source).write_bytes(printed.stdout)
        started = time.monotonic()
        report = getattr(unstick, verb)([*shlex.split(argv), str(source)], folder)
    why = report.why if verb == "fix" else report
    found = "".join(f"{it.function} at line {it.line}, x{it.multiplier}" for it in why.findings[:1])
    before = ">" * (why.ending != "finished") + f"{why.seconds:.1f} s"
    print(f"{case}: {verb} in {time.monotonic() - started:.1f} s; {why.verdict}, {before} in {why.stage}; {found}")
    if verb == "fix" and report.best:
        print(f"  why in {why.search_seconds:.1f} s; {report.best.after.seconds:.2f} s with {report.best.title}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)} (all)")
    parser.add_argument("--device-libs", required=True, type=os.path.abspath, metavar="DIR")
    parser.add_argument("--verb", choices=("why", "fix"), default="fix")
    options = parser.parse_args()
    for case in options.cases or CASES:
        measure(case, options.verb, options.device_libs)


if __name__ == "__main__":
    main()
