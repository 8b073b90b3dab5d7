"""What kind of code a compile holds, which decides how an edit is spelled and which edits can work."""

from typing import Literal, NamedTuple


class Dialect(NamedTuple):
    language: Literal["cuda", "hip", "opencl"] = "cuda"
    has_calls: bool = True  # the r600 family has no call instruction, so everything is inlined

    @property
    def is_opencl(self) -> bool:
        """OpenCL C has no templates, lambdas or constructors, and all of it is device code."""
        return self.language == "opencl"

    @property
    def compiler_macro(self) -> bytes:
        """Defined wherever `__device__` is known."""
        return b"__HIPCC__" if self.language == "hip" else b"__CUDACC__"

    @property
    def device_macro(self) -> bytes:
        """Defined only while device code is compiled."""
        return b"__HIP_DEVICE_COMPILE__" if self.language == "hip" else b"__CUDA_ARCH__"
