"""Prints a CUDA example in another form: port.py inline_tree.cu hip, or port.py unroll_nest.cu nvrtc."""

import re
import sys
from pathlib import Path

HEADERS = {"hip": "#include <hip/hip_runtime.h>\n", "nvrtc": "\n"}


def port(name, form):
    """The device code alone, on the same lines."""
    text = Path(__file__).with_name(name).read_text()
    return re.split(r"\nint main\(", text.replace('#include "harness.cuh"\n', HEADERS[form]))[0]


if __name__ == "__main__":
    print(port(*sys.argv[1:]), end="")
