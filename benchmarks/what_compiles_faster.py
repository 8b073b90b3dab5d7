"""Times ways of writing the same kernel on nvcc and on clang for AMD, and plots them for the guide.

    python benchmarks/what_compiles_faster.py --device-libs DIR [--plots docs/plots] [QUESTION...]

DIR holds ROCm's bitcode libraries (ocml.bc). Each figure is the CPU time of the whole command.
"""

import argparse
import math
import os
import tempfile
from pathlib import Path

from unstick.process.run import run
from unstick.process.supervise import Limits
from unstick.toolchains.launch import find_program
from unstick.units import GB

SIZES = (8, 32, 128)
LIMITS = Limits(cpu=20, memory=4 * GB)
PRELUDE = """#ifdef __CUDACC__
#define DEVICE __device__
#define KERNEL extern "C" __global__
#define GLOBAL
#define THREAD threadIdx.x
#else
#define DEVICE
#define KERNEL __kernel
#define GLOBAL __global
#define THREAD get_global_id(0)
#endif
#define INLINE static DEVICE inline __attribute__((always_inline))
#define CALLED static DEVICE __attribute__((noinline))
#define STEP(c) x = sin(x * y + (c)) / (x * x + (c));
"""
FIELDS = [f"p{number}" for number in range(12)]


def steps(count, first=0):
    return "".join(f"STEP({first + number + 1}.5f)\n" for number in range(count))


def function(name, body, kind="INLINE"):
    return f"{kind} float {name}(float x, float y) {{\n{body}return x;\n}}\n"


def kernel(body, name="run"):
    return f"KERNEL void {name}(GLOBAL float* io) {{\nfloat x = io[THREAD], y = io[0];\n{body}io[THREAD] = x;\n}}\n"


def in_functions(size, length, kind="INLINE"):
    starts = range(0, size, length)
    definitions = "".join(function(f"f{start}", steps(length, start), kind) for start in starts)
    return definitions + kernel("".join(f"x = f{start}(x, y);\n" for start in starts))


def with_parameters(size, declared, prefix, passed):
    mixed = " + ".join(f"{prefix}{field} * {number + 1}.5f * x" for number, field in enumerate(FIELDS))
    definitions = f"struct State {{ float {', '.join(FIELDS)}; }};\n"
    definitions += f"INLINE float f(float x, float y, {declared}) {{\nSTEP({mixed})\nreturn x;\n}}\n"
    loads = f"struct State s = {{{', '.join(f'io[{number + 1}]' for number in range(len(FIELDS)))}}};\n"
    return definitions + kernel(loads + f"x = f(x, y, {passed});\n" * size)


def chain(size):
    """Each function has four steps and calls the next, once."""
    links = (function(f"f{at}", steps(4, 4 * at) + f"x = f{at - 1}(x, y);\n" * bool(at)) for at in range(size // 4))
    return "".join(links) + kernel(f"x = f{size // 4 - 1}(x, y);\n")


def tree(size, called_level=None):
    """Each function calls the one below it twice."""
    depth = size.bit_length() - 1
    bodies = [steps(1), *(f"x = f{level}(x, y);\n" * 2 for level in range(depth))]
    kinds = ["CALLED" if level == called_level else "INLINE" for level in range(depth + 1)]
    return "".join(function(f"f{at}", bodies[at], kinds[at]) for at in range(depth + 1)) + kernel(
        f"x = f{depth}(x, y);"
    )


def loop(size, factor):
    return kernel(f"#pragma unroll {factor}\nfor (int i = 0; i < {size}; i++) {{ STEP(i + 1.5f) }}\n")


def template_recursion(size):
    """By halves, which keeps it within the compilers' limits on depth."""
    body = "if constexpr (N == 1) { STEP(At + 1.5f) return x; }\n"
    body += "else return f<N / 2, At + N / 2>(f<N / 2, At>(x, y), y);\n"
    definition = f"template <int N, int At> INLINE float f(float x, float y) {{\n{body}}}\n"
    return definition + kernel(f"x = f<{size}, 0>(x, y);\n")


def run_time_recursion(size):
    body = "if (n == 1) { STEP(at + 1.5f) return x; }\nreturn f(n / 2, at + n / 2, f(n / 2, at, x, y), y);\n"
    return f"static DEVICE float f(int n, int at, float x, float y) {{\n{body}}}\n" + kernel(
        f"x = f({size}, 0, x, y);\n"
    )


def kernels(size, count):
    return "".join(kernel(steps(size // count, at * size), f"run{at}") for at in range(count))


def flat(size):
    return kernel(steps(size))


# Every way of a question computes `size` steps. A way whose name starts with "fast" gets the fast-maths flag.
QUESTIONS = {
    "functions": {
        "many short, inlined": lambda size: in_functions(size, 2),
        "four long, inlined": lambda size: in_functions(size, size // 4),
        "many short, noinline": lambda size: in_functions(size, 2, "CALLED"),
        "four long, noinline": lambda size: in_functions(size, size // 4, "CALLED"),
    },
    "parameters": {
        "12 parameters": lambda size: with_parameters(
            size, ", ".join(f"float {it}" for it in FIELDS), "", ", ".join(f"s.{it}" for it in FIELDS)
        ),
        "a struct by value": lambda size: with_parameters(size, "struct State s", "s.", "s"),
        "a struct by pointer": lambda size: with_parameters(size, "const struct State* s", "s->", "&s"),
    },
    "depth": {
        "no calls": flat,
        "a deep chain": chain,
        "a tree": tree,
        "a tree, one level noinline": lambda size: tree(size, 3),
    },
    "unrolling": {
        "unrolled fully": lambda size: loop(size, ""),
        "unroll 8": lambda size: loop(size, 8),
        "unroll 1": lambda size: loop(size, 1),
    },
    "maths": {"precise": flat, "fast": flat},
    "recursion": {
        "template recursion": template_recursion,
        "run-time recursion": run_time_recursion,
        "a loop": lambda size: loop(size, 1),
    },
    "kernels": {
        "one kernel": flat,
        "four kernels": lambda size: kernels(size, 4),
        "eight kernels": lambda size: kernels(size, 8),
    },
}


def compilers(options):
    """For each, its command and its fast-maths flag."""
    amd = ["-target", "amdgcn-amd-amdhsa", "-mcpu=gfx1030", "-O3", f"--rocm-device-lib-path={options.device_libs}"]
    return {
        "nvcc, sm_90": ([find_program("nvcc"), "-std=c++17", "-arch=sm_90", "-cubin", "-x", "cu"], "--use_fast_math"),
        "clang, gfx1030": ([find_program(options.clang), *amd, "-c", "-x", "clcpp"], "-cl-fast-relaxed-math"),
    }


def seconds(argv, text, known):
    """Infinite where it met a limit."""
    if (*argv, text) not in known:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "case.src").write_text(PRELUDE + text)
            finished = run([*argv, "case.src", "-o", "case.out"], folder, os.environ | {"TMPDIR": folder}, LIMITS)
        if finished.status and not finished.usage.stop:
            raise SystemExit(finished.text)
        known[(*argv, text)] = finished.usage.cpu if finished.ok else math.inf
    return known[(*argv, text)]


def series(argv, write, sizes, known):
    times = []
    for size in sizes:
        times.append(math.inf if math.inf in times else seconds(argv, write(size), known))
    return times


def plot(panels, sizes):
    """One panel for each compiler, with both axes logarithmic."""
    colours, dashes = ("#0072b2", "#d55e00", "#009e73", "#7b52ab"), ("", "7 3", "2 3", "9 3 2 3")
    ticks = (0.03, 0.1, 0.3, 1, 3, 10)
    parts = ['<rect width="760" height="300" fill="#fff"/>']

    def height(value):
        return round(230 - 200 * math.log(max(value, ticks[0]) / ticks[0]) / math.log(LIMITS.cpu / ticks[0]))

    for left, (title, lines) in zip((55, 435), panels.items(), strict=False):
        across = [left + round(295 * at / max(len(sizes) - 1, 1)) for at in range(len(sizes))]
        parts.append(f'<text x="{left}" y="18" font-weight="bold">{title}: CPU time by steps in the kernel</text>')
        for tick in ticks:
            parts.append(f'<path d="M{left} {height(tick)}h295" stroke="#ddd"/>')
            parts.append(f'<text x="{left - 6}" y="{height(tick) + 4}" text-anchor="end">{tick} s</text>')
        parts += [
            f'<text x="{x}" y="248" text-anchor="middle">{size}</text>' for x, size in zip(across, sizes, strict=True)
        ]
        for at, (name, times) in enumerate(lines.items()):
            style = f'fill="none" stroke="{colours[at]}" stroke-width="2" stroke-dasharray="{dashes[at]}"'
            points = " ".join(f"{x},{height(time)}" for x, time in zip(across, times, strict=True) if time < math.inf)
            parts.append(f'<polyline points="{points}" {style}/>')
            if left < 100:
                parts.append(
                    f'<path d="M{25 + 175 * at} 277h26" {style}/><text x="{57 + 175 * at}" y="281">{name}</text>'
                )
    opening = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 760 300" font-family="sans-serif" font-size="12">'
    return "\n".join([opening, *parts, "</svg>\n"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("questions", nargs="*", metavar="QUESTION", help=f"of {', '.join(QUESTIONS)} (all)")
    parser.add_argument("--device-libs", required=True, type=os.path.abspath, metavar="DIR")
    parser.add_argument("--clang", default="clang-22")
    parser.add_argument("--sizes", type=lambda text: [int(size) for size in text.split(",")], default=SIZES)
    parser.add_argument("--plots", type=Path, metavar="DIR", help="write QUESTION.svg there")
    options = parser.parse_args()
    known = {}
    for question in options.questions or QUESTIONS:
        panels = {
            title: {
                way: series([*argv, *[fast] * way.startswith("fast")], write, options.sizes, known)
                for way, write in QUESTIONS[question].items()
            }
            for title, (argv, fast) in compilers(options).items()
        }
        print(f"\n{question}: CPU seconds at {', '.join(map(str, options.sizes))} steps")
        for title, lines in panels.items():
            for way, times in lines.items():
                shown = (f"{time:6.2f}" if time < math.inf else f">{LIMITS.cpu}".rjust(6) for time in times)
                print(f"  {title:15} {way:27}", *shown, flush=True)
        if options.plots:
            options.plots.mkdir(parents=True, exist_ok=True)
            (options.plots / f"{question}.svg").write_text(plot(panels, options.sizes))


if __name__ == "__main__":
    main()
