// A recursive template, inlined 2^SIZE times into a kernel that Thrust writes. For `reduce`.
#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/transform.h>

#include <iostream>

#ifndef SIZE
#define SIZE 11
#endif
#define GRAVITY 6.67408f

namespace orbits {
template <int Depth> __device__ __forceinline__ float refine(float r, float s) {
    if constexpr (Depth == 0) return __fdiv_rn(r, s + GRAVITY) + __fsqrt_rn(r * r + s);
    else return refine<Depth - 1>(refine<Depth - 1>(r, s), r);
}

struct Decay {
    float drag;
    __device__ float operator()(float altitude) const { return refine<SIZE>(altitude, drag); }
};

float total_energy(const thrust::device_vector<float>& bodies) { return thrust::reduce(bodies.begin(), bodies.end()); }
}  // namespace orbits

int main() {
    thrust::device_vector<float> bodies(1000, 1.5f), decayed(bodies.size());
    thrust::transform(bodies.begin(), bodies.end(), decayed.begin(), orbits::Decay{0.731f});
    std::cout << "energy " << orbits::total_energy(decayed) << std::endl;
}
