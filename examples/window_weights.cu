// A recursive template on a rare path sets the kernel's registers, and the common path pays for it in occupancy.
// With --restrict the compiler may keep the whole window in registers between the two passes, and it does.
#include "harness.cuh"
#ifndef SIZE
#define SIZE 96
#endif
constexpr int ROWS = 1 << 20, HOPS = 64;

template <int Count> __device__ __forceinline__ float energy(const float* window, float sum) {
    if constexpr (Count == 0) return sum;
    else return energy<Count - 1>(window, fmaf(window[Count - 1], window[Count - 1], sum));
}

template <int Count> __device__ __forceinline__ void normalise(const float* window, float* weights, float scale) {
    if constexpr (Count > 0) {
        weights[Count - 1] = window[Count - 1] * scale;
        normalise<Count - 1>(window, weights, scale);
    }
}

// Each warp follows a chain of links, so its speed depends on how many warps wait at once.
__global__ void follow(const int* links, const float* samples, float* weights, float* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    int row = i / 32;
#pragma unroll 1
    for (int hop = 0; hop < HOPS; hop++) row = (links[row] + i / 32) % ROWS;
    out[i] = samples[row];
    if (i % ROWS == 0) {
        float* own = weights + i / ROWS * (SIZE + 1);
        own[SIZE] = energy<SIZE>(samples + row, 0.0f);
        normalise<SIZE>(samples + row, own, 1.0f / own[SIZE]);
        out[i] = own[row % SIZE];
    }
}

int main() {
    const int n = 1 << 23;
    int* links = device_array<int>(ROWS, 0, ROWS - 1);
    float *samples = device_array<float>(ROWS + SIZE), *out = device_array<float>(n);
    float* weights = device_array<float>(n / ROWS * (SIZE + 1));
    report(out, n, [&] { follow<<<n / 256, 256>>>(links, samples, weights, out); });
}
