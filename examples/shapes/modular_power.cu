// Modular exponentiation, with every step's 64-bit remainders inlined.
#include "../harness.cuh"
#ifndef SIZE
#define SIZE 24
#endif
typedef unsigned long long u64;

namespace field {
__device__ inline u64 multiply(u64 a, u64 b, u64 modulus) { return (a % modulus) * (b % modulus) % modulus; }

__device__ inline u64 power(u64 base, unsigned exponent, u64 modulus, int bits) {
    u64 result = 1;
    #pragma unroll
    for (int bit = 0; bit < bits; ++bit) {
        if (exponent >> bit & 1) result = multiply(result, base, modulus);
        base = multiply(base, base, modulus);
    }
    return result;
}
}  // namespace field

__global__ void witness(const float* in, float* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    u64 modulus = u64(in[i] * 1e6f) | 1, value = 2;
    #pragma unroll
    for (int trial = 0; trial < SIZE; ++trial) value = field::power(value + trial, unsigned(in[i + trial] * 1e7f), modulus, 24);
    out[i] = value % 1000;
}

int main() {
    const int n = 1 << 17;
    float *in = device_array<float>(n + 256), *out = device_array<float>(n);
    report(out, n, [&] { witness<<<n / 128, 128>>>(in, out); });
}
