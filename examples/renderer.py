"""Prints a 7,000-line OpenCL program: renderer.py [BOUNCES].

It has hundreds of helpers that are used once or twice, and one, `lattice`, that a few short functions multiply.
"""

import random
import sys

PRELUDE = """// A renderer of procedural materials.
#define HELPER static inline __attribute__((always_inline))

typedef struct { float x, y, z; } Point;
typedef struct { Point at; float weight; int material; } Hit;

HELPER float lattice(float x, float y) {
    return sin(x * 12.9898f + y * 78.233f) * cos(y - x) / (1.5f + x * x);
}

HELPER float noise(Point p) {
    float a = lattice(p.x, p.y), b = lattice(p.x + 1, p.z);
    float c = lattice(p.y, p.z + a), d = lattice(p.z + b, p.x);
    return mix(mix(a, b, p.x), mix(c, d, p.x), p.y);
}

HELPER Point scaled(Point p, float by) {
    Point q = {p.y * by, p.z * by + 0.5f, p.x * by};
    return q;
}

HELPER float turbulence(Point p) {
    float sum = noise(p);
    sum += 0.5f * noise(scaled(p, 2 + sum));
    sum += 0.25f * noise(scaled(p, 4 + sum));
    sum += 0.125f * noise(scaled(p, 8 + sum));
    return sum;
}

HELPER float bump(Point p) {
    float here = turbulence(p);
    float east = turbulence(scaled(p, 1.01f)), north = turbulence(scaled(p, 0.99f));
    float up = turbulence(scaled(p, here));
    return (east - here) * (north - here) + up;
}

HELPER void bounce(Hit* hit) {
    float front = bump(hit->at);
    float back = bump(scaled(hit->at, front));
    hit->weight = 0.5f * hit->weight + clamp(front * back, -1.0f, 1.0f);
    hit->at = scaled(hit->at, 0.9f + 0.01f * hit->weight);
}
"""
HELPERS, STATEMENTS, KERNELS = 345, 15, 23


def helper(number, rng):
    lines = [f"HELPER float filter{number}(float u, float v) {{", "    float t0 = u * v;"]
    for step in range(1, STATEMENTS):
        one, other = (rng.choice(["u", "v", f"t{step - 1}", f"t{rng.randrange(step)}"]) for _ in range(2))
        form = rng.choice(["{} * {} + {}f", "fmin({}, {}) - {}f", "({} - {}) * {}f"])
        lines.append(f"    float t{step} = t{step - 1} * 0.25f + {form.format(one, other, round(rng.random(), 3))};")
    return [*lines, f"    return clamp(t{STATEMENTS - 1}, -2.0f, 2.0f);", "}", ""]


def kernel(name, body):
    opening = [f"kernel void {name}(global const float* in, global float* out) {{", "    size_t i = get_global_id(0);"]
    return [*opening, *(f"    {line}" for line in body), "}", ""]


def renderer(bounces=12):
    rng = random.Random(7)
    lines = PRELUDE.splitlines() + [""] + [line for number in range(HELPERS) for line in helper(number, rng)]
    for number in range(KERNELS):
        steps = [f"value = filter{used}(value, in[i + 1]);" for used in range(number, HELPERS, KERNELS)]
        lines += kernel(f"post{number}", ["float value = in[i];", *steps, "out[i] = value;"])
        if number == KERNELS // 2:
            start = "Hit hit = {{in[i], in[i + 1], 0.5f}, filter3(in[i], 1), 0};"
            lines += kernel("trace", [start, *["bounce(&hit);"] * bounces, "out[i] = hit.weight;"])
    return "\n".join(lines)


if __name__ == "__main__":
    print(renderer(*map(int, sys.argv[1:])))
