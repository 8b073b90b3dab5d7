// Two unrelated kernels are each slow, for different reasons.
#include "../harness.cuh"
#ifndef SIZE
#define SIZE 1200
#endif

__device__ float octave(float x) { return sinf(x * 1.7f) / (1.5f + cosf(x)); }
__device__ float noise(float x) { return octave(x) + octave(2 * x) / 2 + octave(4 * x) / 4 + octave(8 * x) / 8; }
__device__ __forceinline__ float warp(float x) { return noise(x + noise(x + noise(x + noise(x)))); }
__device__ __forceinline__ float ridge(float x) { return warp(x) * warp(x + 1) + warp(x + 2) * warp(x + 3); }

__global__ void terrain(const float* in, float* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float x = in[i];
    out[i] += 100 + ridge(x) + ridge(x + 0.1f) + ridge(x + 0.2f) + ridge(x + 0.3f) + ridge(x + 0.4f) + ridge(x + 0.5f);
}

__global__ void fraction(const float* in, float* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    double tail = in[i];
#pragma unroll
    for (int term = SIZE; term > 0; --term) tail = sqrt(term + 1.0 / (tail + term));
    out[i] = tail;
}

int main() {
    const int n = 1 << 18;
    float *in = device_array<float>(n), *out = device_array<float>(n);
    report(out, n, [&] {
        fraction<<<n / 128, 128>>>(in, out);
        terrain<<<n / 128, 128>>>(in, out);
    });
}
