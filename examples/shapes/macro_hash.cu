// A key-stretching hash whose loops are written, and unrolled, inside macros.
#include "../harness.cuh"
#ifndef SIZE
#define SIZE 6
#endif
#define UNROLLED _Pragma("unroll")
#define REPEAT(i, count) UNROLLED for (int i = 0; i < (count); i++)
#define ROTATE(x, n) (((x) << (n)) | ((x) >> (32 - (n))))
#define QUARTER(a, b, c, d) \
    a += b, d ^= a, d = ROTATE(d, 16), c += d, b ^= c, b = ROTATE(b, 12), \
    a += b, d ^= a, d = ROTATE(d, 8), c += d, b ^= c, b = ROTATE(b, 7), a ^= b % modulus
#define STRETCH(salt) \
    REPEAT(block, SIZE) REPEAT(pass, 8) state[0] ^= pass + block * salt, mix(state, state[15] | 1);

static __device__ __forceinline__ void mix(unsigned (&s)[16], unsigned modulus) {
    REPEAT(round, 4) {
        REPEAT(c, 4) QUARTER(s[c], s[4 + c], s[8 + c], s[12 + c]);
        REPEAT(c, 4) QUARTER(s[c], s[4 + (c + 1) % 4], s[8 + (c + 2) % 4], s[12 + (c + 3) % 4]);
    }
}

__global__ void stretch(const float* in, float* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    unsigned state[16];
    REPEAT(w, 16) state[w] = __float_as_uint(in[i + w]);
    STRETCH(1) STRETCH(2) STRETCH(3)
    out[i] = state[3] % 1000;
}

int main() {
    const int n = 1 << 18;
    float *in = device_array<float>(n + 256), *out = device_array<float>(n);
    report(out, n, [&] { stretch<<<n / 128, 128>>>(in, out); });
}
