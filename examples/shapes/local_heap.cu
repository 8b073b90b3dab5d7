// A local array of structs with default values.
#include "../harness.cuh"
#ifndef SIZE
#define SIZE 6000
#endif

struct Candidate {
    float distance = 1e30f;
    int index = -1;
    float weight = 0.5f;
};

__global__ void nearest(const float* in, float* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    Candidate heap[SIZE] = {};
    heap[int(in[i] * 1000)].weight = in[i + 1];
    out[i] = heap[int(in[i + 2] * 1000)].weight;
}

int main() {
    const int n = 1 << 13;
    float *in = device_array<float>(n + 256), *out = device_array<float>(n);
    report(out, n, [&] { nearest<<<n / 128, 128>>>(in, out); });
}
