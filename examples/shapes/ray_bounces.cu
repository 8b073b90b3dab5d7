// A ray tracer whose bounces are a template recursion that forks at every surface.
#include "../harness.cuh"
#ifndef SIZE
#define SIZE 6
#endif

struct Ray { float x, y, z; };

class Scene {
    float radius_;

    __device__ Ray bend(Ray ray, float index) const {
        float length = sqrtf(ray.x * ray.x + ray.y * ray.y + ray.z * ray.z + radius_);
        return {ray.y / length + index, ray.z / length - index, ray.x / (length + index)};
    }

public:
    __device__ explicit Scene(float radius) : radius_(radius) {}
    template <int Bounces> __device__ __forceinline__ float shade(Ray ray) const;
};

template <int Bounces> __device__ __forceinline__ float Scene::shade(Ray ray) const {
    if constexpr (Bounces == 0) return ray.x * ray.y + ray.z;
    else
        return 0.5f * shade<Bounces - 1>(bend(ray, 0.1f)) + 0.3f * shade<Bounces - 1>(bend(ray, 0.2f)) +
               0.2f * shade<Bounces - 1>(bend(ray, 0.3f));
}

__global__ void render(const float* in, float* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = Scene(in[i]).shade<SIZE>({in[i + 1], in[i + 2], in[i + 3]});
}

int main() {
    const int n = 1 << 18;
    float *in = device_array<float>(n + 256), *out = device_array<float>(n);
    report(out, n, [&] { render<<<n / 128, 128>>>(in, out); });
}
