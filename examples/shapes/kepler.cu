// Kepler's equation for a chain of perturbed bodies, by Newton steps that recursive templates lay out.
#include "../harness.cuh"
#ifndef SIZE
#define SIZE 64
#endif

template <int Left>
__device__ __forceinline__ double anomaly(double guess, double mean, double eccentricity) {
    if constexpr (Left == 0) {
        return guess;
    } else {
        double error = guess - eccentricity * sin(guess) - mean;
        return anomaly<Left - 1>(guess - error / (1 - eccentricity * cos(guess)), mean, eccentricity);
    }
}

template <int First, int Count>
__device__ __forceinline__ double perturb(const double* means, double drift) {
    if constexpr (Count == 1) {
        double mean = means[First % 200] + drift;
        return drift + 1e-3 * anomaly<12>(mean, mean, 0.1 + 0.4 * First / SIZE);
    } else {
        return perturb<First + Count / 2, Count - Count / 2>(means, perturb<First, Count / 2>(means, drift));
    }
}

__global__ void ephemeris(const double* in, double* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = perturb<0, SIZE>(in + i, 0);
}

int main() {
    const int n = 1 << 16;
    double *in = device_array<double>(n + 256), *out = device_array<double>(n);
    report(out, n, [&] { ephemeris<<<n / 128, 128>>>(in, out); });
}
