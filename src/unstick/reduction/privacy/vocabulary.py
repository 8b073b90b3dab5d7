"""The words that belong to the languages and the toolkits, and so give nothing away."""

import re

KEYWORDS = frozenset(
    b"""alignas alignof and asm auto bool break case catch char char8_t char16_t char32_t class concept const consteval
    constexpr constinit const_cast continue decltype default delete do double dynamic_cast else enum explicit extern
    false final float for friend goto if inline int long mutable namespace new noexcept not nullptr operator or override
    private protected public register reinterpret_cast requires restrict return short signed sizeof static static_assert
    static_cast struct switch template this thread_local throw true try typedef typeid typename typeof union unsigned
    using virtual void volatile wchar_t while xor _Pragma __VA_ARGS__ __VA_OPT__
    __asm __asm__ __attribute__ __declspec __inline __inline__ __restrict __restrict__ __typeof__ __volatile__
    __align__ __cluster_dims__ __constant__ __device__ __forceinline__ __global__ __grid_constant__ __host__
    __launch_bounds__ __managed__ __maxnreg__ __noinline__ __shared__
    __constant __global __kernel __local __private __read_only __write_only""".split()
)
BUILT_IN_VECTORS = frozenset(b"threadIdx blockIdx blockDim gridDim".split())
LIBRARY_NAMESPACES = frozenset(b"std thrust cub cuda cooperative_groups nvcuda hipcub rocprim".split())
# A reproducer may use these without a trial to show that the compiler knows them, unless it declares them itself.
COMMON = (
    BUILT_IN_VECTORS
    | LIBRARY_NAMESPACES
    | frozenset(
        b"""main x y z w size_t uint8_t uint16_t uint32_t uint64_t int8_t int16_t int32_t int64_t __syncthreads
    always_inline noinline get_global_id get_local_id""".split()
    )
)
DIRECTIVE_WORDS = frozenset(
    b"""define include pragma unroll nounroll nv_exec_check_disable hd_warning_disable nv_abi pack push pop clang loop
    unroll_count vectorize full enable disable fp contract fast on off OPENCL EXTENSION FP_CONTRACT ON OFF
    cl_khr_fp16 cl_khr_fp64 cl_khr_int64_base_atomics cl_khr_subgroups""".split()
)

_PRAGMA = re.compile(
    rb"(?:unroll|nounroll|nv_exec_check_disable|hd_warning_disable|nv_abi|pack|clang (?:loop|fp)|OPENCL)\b"
)
_SETTING = re.compile(rb"NDEBUG|_*(?:CUDA_(?:NO|API|FORCE)|THRUST|CUB|CCCL|LIBCUDACXX|HIP_(?:NO|PLATFORM)|GLIBCXX)_\w+")
_C_HEADERS = (
    "assert|complex|ctype|errno|fenv|float|inttypes|iso646|limits|locale|math|setjmp|signal|stdalign|stdarg|stdbool"
    "|stddef|stdint|stdio|stdlib|string|time|uchar|wchar|wctype"
)
_HEADER = re.compile(
    rf"c(?:{_C_HEADERS})|(?:{_C_HEADERS})\.h"
    r"|algorithm|any|array|atomic|barrier|bit|bitset|charconv|chrono|compare|complex|concepts|condition_variable|deque"
    r"|exception|execution|filesystem|format|forward_list|fstream|functional|future|initializer_list|iomanip|ios|iosfwd"
    r"|iostream|istream|iterator|limits|list|locale|map|memory|mutex|new|numbers|numeric|optional|ostream|queue|random"
    r"|ranges|ratio|regex|set|shared_mutex|source_location|span|sstream|stack|stdexcept|streambuf|string|string_view"
    r"|system_error|thread|tuple|type_traits|typeindex|typeinfo|unordered_map|unordered_set|utility|valarray|variant"
    r"|vector|version|nvfunctional|nv/target"
    r"|(?:alloca|dlfcn|fcntl|getopt|immintrin|malloc|memory|omp|pthread|strings|unistd|sys/(?:mman|stat|time|types)"
    r"|builtin_types|cooperative_groups|cuComplex|cublas|cublasLt|cublas_v2|cuda|cufft|curand|curand_kernel|cusolverDn"
    r"|cusparse|device_atomic_functions|device_functions|device_launch_parameters|driver_types|library_types|mma|nvrtc"
    r"|math_constants|math_functions|vector_functions|vector_types|opencl-c|opencl-c-base"
    r"|cuda_(?:awbarrier|bf16|fp16|fp4|fp6|fp8|pipeline|profiler_api|runtime|runtime_api))\.h"
)
# Projects have folders called cuda and hip of their own.
_LIBRARY_HEADER = re.compile(
    r"(?:thrust|cub|cooperative_groups|nvtx3|hipcub|rocprim)/[\w/]+\.\w+|cuda/[\w/]+|hip/hip_\w+\.h"
)


def is_public_header(name: str) -> bool:
    return bool(_HEADER.fullmatch(name) or _LIBRARY_HEADER.fullmatch(name))


def is_public_pragma(words: bytes) -> bool:
    return bool(_PRAGMA.match(words))


def is_toolkit_setting(macro: bytes) -> bool:
    """Whether a toolkit's header may read this macro."""
    return bool(_SETTING.fullmatch(macro))
