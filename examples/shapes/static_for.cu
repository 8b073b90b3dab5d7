// A compile-time loop over a generic lambda, with no loop or pragma in sight.
#include <utility>
#include "../harness.cuh"
#ifndef SIZE
#define SIZE 28
#endif

template <class F, int... I> __device__ __forceinline__ void each(F f, std::integer_sequence<int, I...>) {
    (f(std::integral_constant<int, I>{}), ...);
}
template <int N, class F> __device__ __forceinline__ void static_for(F f) { each(f, std::make_integer_sequence<int, N>{}); }

__global__ void pairs(const double* in, double* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    double energy = 0;
    auto potential = [&](double a, double b) {
        double r = sqrt(a * a + b * b + energy * 1e-6);
        return exp(-r) * cos(3 * r) / r;
    };
    static_for<SIZE>([&](auto a) {
        static_for<SIZE>([&](auto b) { energy += potential(in[i + a.value], in[i + 64 + b.value]); });
    });
    out[i] = energy;
}

int main() {
    const int n = 1 << 16;
    double *in = device_array<double>(n + 256), *out = device_array<double>(n);
    report(out, n, [&] { pairs<<<n / 128, 128>>>(in, out); });
}
