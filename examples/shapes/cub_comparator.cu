// CUB unrolls its sorting network around the user's comparator, which is large.
#include <cub/block/block_merge_sort.cuh>
#include "../harness.cuh"
#ifndef SIZE
#define SIZE 16
#endif

struct ByBearing {
    __device__ bool operator()(double a, double b) const {
        return atan2(sin(a), cos(a) + 2) * exp(a) < atan2(sin(b), cos(b) + 2) * exp(b);
    }
};

__global__ void order(const double* in, double* out) {
    using Sort = cub::BlockMergeSort<double, 128, SIZE>;
    __shared__ Sort::TempStorage storage;
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    double keys[SIZE];
    for (int k = 0; k < SIZE; k++) keys[k] = in[i * SIZE + k];
    Sort(storage).Sort(keys, ByBearing{});
    out[i] = keys[SIZE / 2];
}

int main() {
    const int n = 1 << 16;
    double *in = device_array<double>(n * SIZE), *out = device_array<double>(n);
    report(out, n, [&] { order<<<n / 128, 128>>>(in, out); });
}
