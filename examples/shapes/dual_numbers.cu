// Forward-mode derivatives: nested dual numbers multiply the work of every operator.
#include "../harness.cuh"
#ifndef SIZE
#define SIZE 180
#endif
#define HD __host__ __device__ __forceinline__

template <class T> struct Dual { T value, slope; };
template <class T> HD Dual<T> operator+(Dual<T> a, Dual<T> b) { return {a.value + b.value, a.slope + b.slope}; }
template <class T> HD Dual<T> operator-(Dual<T> a, Dual<T> b) { return {a.value - b.value, a.slope - b.slope}; }
template <class T> HD Dual<T> operator*(Dual<T> a, Dual<T> b) {
    return {a.value * b.value, a.value * b.slope + a.slope * b.value};
}
template <class T> HD Dual<T> operator/(Dual<T> a, Dual<T> b) {
    T quotient = a.value / b.value;
    return {quotient, (a.slope - quotient * b.slope) / b.value};
}
using Jet = Dual<Dual<Dual<float>>>;

HD Jet lift(float x, float dx) { return {{{x, dx}, {dx, 0}}, {{dx, 0}, {0, 0}}}; }
HD Jet pressure(Jet density, Jet heat) { return (density * heat + density) / (heat + density * density); }
HD Jet flux(Jet a, Jet b) { return pressure(pressure(a, b), b) + pressure(b, pressure(b, a)) / (a + b); }

template <int Count> HD Jet sweep(Jet state, const float* cells) {
    if constexpr (Count == 0) return state;
    else return sweep<Count - 1>(flux(state, lift(*cells, 0.01f)), cells + 1);
}

__global__ void relax(const float* in, float* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    Jet state = lift(in[i], 0.1f);
    state = sweep<SIZE>(state, in + i);
    out[i] = state.value.value.value + state.slope.slope.slope;
}

int main() {
    const int n = 1 << 18;
    float *in = device_array<float>(n + 256), *out = device_array<float>(n);
    report(out, n, [&] { relax<<<n / 128, 128>>>(in, out); });
}
