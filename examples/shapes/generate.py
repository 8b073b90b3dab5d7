#!/usr/bin/env python3
"""Print a machine-generated kernel: generate.py fourier|circuit|stages [SIZE]."""

import random
import sys

MAIN = """
int main() {
    const int n = 1 << 16;
    double *in = device_array<double>(32 * n), *out = device_array<double>(n);
    report(out, n, [&] { %s<<<n / 128, 128>>>(in, out, n); });
}"""


def fourier(size: int, rng: random.Random) -> tuple[str, list[str]]:
    """A series that is added up term by term, with signs that vary."""
    lines = ["double t = in[i], u = in[i + n], sum = 1000;"]
    for _ in range(size):
        wave = rng.choice(("sin", "cos"))
        phase = f"{rng.uniform(0, 9):.4f} * t {rng.choice('+-')} {rng.random():.4f} * u"
        lines.append(f"sum += {rng.uniform(-1, 1):.5f} * {wave}({phase});")
    return "", [*lines, "out[i] = sum;"]


def circuit(size: int, rng: random.Random) -> tuple[str, list[str]]:
    """Three kinds of device, in no order, each adding its current to a node."""
    lines = [f"const double v{k} = in[i + {k} * n];" for k in range(32)] + ["double total = 0;"]
    for k in range(size):
        a, b = (f"v{node}" for node in rng.sample(range(32), 2))
        gain = f"{rng.uniform(0.1, 2):.4f}"
        current = rng.choice(
            (
                f"{gain} * (exp(({a} - {b}) / {rng.uniform(1, 2):.3f}) - 1)",
                f"{gain} * log(1 + {a} * {b})",
                f"sqrt({a} + {gain}) / {b}",
            )
        )
        lines += [f"const double current{k} = {current};", f"total += current{k} * current{k};"]
    return "", [*lines, "out[i] = total;"]


def stages(size: int, rng: random.Random) -> tuple[str, list[str]]:
    """A long list of calls of one helper."""
    helper = (
        "__device__ __forceinline__ double stage(double x, double a, double b) {\n"
        "    return a * atan(x) + b * log(1 + x * x) / (2 + x * x);\n}\n"
    )
    calls = [f"x = stage(x, {rng.uniform(0.5, 1):.4f}, {rng.uniform(0.5, 1):.4f});" for _ in range(size)]
    return helper, ["double x = in[i];", *calls, "out[i] = x;"]


CASES = {"fourier": (fourier, 1000), "circuit": (circuit, 1500), "stages": (stages, 600)}

if __name__ == "__main__":
    name = sys.argv[1]
    write, default = CASES[name]
    helpers, body = write(int(sys.argv[2]) if len(sys.argv) > 2 else default, random.Random(1))
    print(f'#include "../harness.cuh"\n\n{helpers}')
    print(f"__global__ void {name}(const double* __restrict__ in, double* __restrict__ out, int n) {{")
    print("    const int i = blockIdx.x * blockDim.x + threadIdx.x;")
    print("\n".join("    " + line for line in body) + "\n}")
    print(MAIN % name)
