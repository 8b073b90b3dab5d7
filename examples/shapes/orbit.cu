// A Runge-Kutta integrator whose steps are laid out by a fold expression, with four inlined force evaluations in each.
#include <utility>
#include "../harness.cuh"
#ifndef SIZE
#define SIZE 600
#endif

struct Body { float x, y, vx, vy; };

__device__ __forceinline__ Body advance(Body from, Body rate, float dt) {
    return {from.x + dt * rate.x, from.y + dt * rate.y, from.vx + dt * rate.vx, from.vy + dt * rate.vy};
}

__device__ __forceinline__ Body gravity(Body body, float mass) {
    float squared = body.x * body.x + body.y * body.y + 0.1f;
    float pull = mass / (squared * sqrtf(squared));
    return {body.vx, body.vy, -pull * body.x, -pull * body.y};
}

__device__ __forceinline__ Body step(Body body, float mass, float dt) {
    Body first = gravity(body, mass);
    Body second = gravity(advance(body, first, dt / 2), mass);
    Body third = gravity(advance(body, second, dt / 2), mass);
    Body fourth = gravity(advance(body, third, dt), mass);
    return advance(advance(advance(advance(body, first, dt / 6), second, dt / 3), third, dt / 3), fourth, dt / 6);
}

template <int... Steps>
__device__ Body integrate(Body body, const float* masses, std::integer_sequence<int, Steps...>) {
    ((body = step(body, masses[Steps % 200], 0.001f)), ...);
    return body;
}

__global__ void orbit(const float* in, float* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    Body body = {in[i], in[i + 1], -in[i + 2], in[i + 3]};
    body = integrate(body, in + i, std::make_integer_sequence<int, SIZE>{});
    out[i] = body.x + body.y;
}

int main() {
    const int n = 1 << 18;
    float *in = device_array<float>(n + 256), *out = device_array<float>(n);
    report(out, n, [&] { orbit<<<n / 128, 128>>>(in, out); });
}
