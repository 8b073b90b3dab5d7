// A small network per thread. The activations must stay in registers, so the wrong loop must not be rolled.
#include "../harness.cuh"
#ifndef SIZE
#define SIZE 40
#endif
constexpr int kWidth = 32;

struct Layer {
    const float* weights;
    __device__ void operator()(float (&x)[kWidth]) const {
        float y[kWidth];
#pragma unroll
        for (int row = 0; row < kWidth; row++) {
            y[row] = 0;
#pragma unroll
            for (int column = 0; column < kWidth; column++) y[row] += (weights[row * kWidth + column] - 1) * x[column];
        }
#pragma unroll
        for (int row = 0; row < kWidth; row++) x[row] = tanhf(y[row]);
    }
};

__global__ void infer(const float* __restrict__ in, float* __restrict__ out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float x[kWidth];
#pragma unroll
    for (int k = 0; k < kWidth; k++) x[k] = in[i + k];
#pragma unroll
    for (int depth = 0; depth < SIZE; depth++) Layer{in + depth * kWidth * kWidth}(x);
    out[i] = x[0] + 2;
}

int main() {
    const int n = 1 << 18;
    float *in = device_array<float>(n + 256), *out = device_array<float>(n);
    report(out, n, [&] { infer<<<n / 128, 128>>>(in, out); });
}
