// Eigenvalues of a small symmetric matrix in each thread, by Jacobi sweeps that are unrolled to keep it in registers.
#include "../harness.cuh"
#ifndef SIZE
#define SIZE 48
#endif

constexpr int order = 6;

struct Rotation { float cosine, sine; };

__device__ __forceinline__ Rotation annihilating(float upper, float lower, float off) {
    float theta = (lower - upper) / (2 * off + 1e-12f);
    float tangent = copysignf(1.0f, theta) / (fabsf(theta) + sqrtf(theta * theta + 1));
    float cosine = 1 / sqrtf(tangent * tangent + 1);
    return {cosine, tangent * cosine};
}

__device__ __forceinline__ void turn(float& first, float& second, Rotation by) {
    float turned = by.cosine * first - by.sine * second;
    second = by.sine * first + by.cosine * second;
    first = turned;
}

__device__ __forceinline__ void sweep(float (&matrix)[order][order]) {
#pragma unroll
    for (int p = 0; p < order - 1; p++)
#pragma unroll
        for (int q = p + 1; q < order; q++) {
            Rotation by = annihilating(matrix[p][p], matrix[q][q], matrix[p][q]);
#pragma unroll
            for (int k = 0; k < order; k++) turn(matrix[k][p], matrix[k][q], by);
#pragma unroll
            for (int k = 0; k < order; k++) turn(matrix[p][k], matrix[q][k], by);
        }
}

template <int Sweeps> __device__ __forceinline__ void diagonalise(float (&matrix)[order][order]) {
    sweep(matrix);
    if constexpr (Sweeps > 1) diagonalise<Sweeps - 1>(matrix);
}

__global__ void largest_eigenvalue(const float* in, float* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float matrix[order][order];
#pragma unroll
    for (int row = 0; row < order; row++)
#pragma unroll
        for (int column = 0; column < order; column++) matrix[row][column] = in[i + row * column + row + column];
    diagonalise<SIZE>(matrix);
    float largest = matrix[0][0];
#pragma unroll
    for (int k = 1; k < order; k++) largest = fmaxf(largest, matrix[k][k]);
    out[i] = largest;
}

int main() {
    const int n = 1 << 18;
    float *in = device_array<float>(n + 256), *out = device_array<float>(n);
    report(out, n, [&] { largest_eigenvalue<<<n / 128, 128>>>(in, out); });
}
