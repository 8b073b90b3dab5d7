// One kernel that inlining multiplies, in a file whose ordinary kernels are slow together.
#include "../harness.cuh"
#ifndef SIZE
#define SIZE 12
#endif

__device__ __forceinline__ float damp(float x, float y) { return __fdiv_rn(x, y + 1.5f) + __fsqrt_rn(x * x + y) / 4; }

template <int Level> __device__ __forceinline__ float relax(float x, float y) {
    if constexpr (Level == 0) return damp(x, y);
    else return relax<Level - 1>(relax<Level - 1>(x, y), x);
}

__global__ void smooth(const float* in, float* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = relax<SIZE>(in[i], in[i + 1]);
}

#define TERMS(a) x += erfinv(x * a); x += tgamma(x * a); x += j0(x * a); x += normcdfinv(x * a); x += tan(x * a);

template <int Model> __global__ void fit(double* values) {
    double x = values[Model];
    TERMS(0.1) TERMS(0.2) TERMS(0.3) TERMS(0.4) TERMS(0.5)
    values[threadIdx.x] = x;
}

void (*fits[])(double*) = {fit<0>, fit<1>, fit<2>, fit<3>, fit<4>, fit<5>, fit<6>, fit<7>, fit<8>, fit<9>};

int main() {
    const int n = 1 << 18;
    float *in = device_array<float>(n + 1), *out = device_array<float>(n);
    report(out, n, [&] { smooth<<<n / 256, 256>>>(in, out); });
}
