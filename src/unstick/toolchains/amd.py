"""The resources of AMD kernels, from clang's remarks and from the code object."""

import hashlib
import io
import re
import struct

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection
from msgspec.structs import replace

from unstick import names
from unstick.llvm.module import KERNEL_BODY
from unstick.toolchains.base import Kernel

REMARKS = "-Rpass-analysis=kernel-resource-usage"

_FIGURE = re.compile(r" {4}(\w[\w ]*?)(?: \[[\w/]+\])?: (\d+) \[-Rpass")
_REGISTER_BYTES = 4
# For each r600 function: three hardware registers, each an address and a value.
_R600_CONFIG = struct.Struct("<6I")
_R600_TEXT = re.compile(rb"\.AMDGPU\.config.*\n((?:\t\.long\t\d+\n){6})\t\.text\n.*Begin function (\S+)")


def read_kernels(printed: str, arch: str, image: bytes = b"") -> list[Kernel]:
    """`image` is the code object or the assembly, where there is one."""
    elf = ELFFile(io.BytesIO(image)) if image.startswith(b"\x7fELF") else None
    code = _functions(elf) if elf else {}
    config = elf.get_section_by_name(".AMDGPU.config") if elf else None
    settings = dict(zip(code, _R600_CONFIG.iter_unpack(config.data()), strict=False)) if config else {}
    settings |= {name.decode(): tuple(map(int, text.split()[1::2])) for text, name in _R600_TEXT.findall(image)}
    if settings and REMARKS not in printed:
        kernels = [
            Kernel(symbol, names.readable(symbol), arch, registers=values[1] & 0xFF, shared=4 * values[5])
            for symbol, values in settings.items()
        ]
    else:
        pieces = re.split(r"Function Name: (\S+)", printed)
        found = (_from_remarks(symbol, text, arch) for symbol, text in zip(pieces[1::2], pieces[2::2], strict=True))
        kernels = [kernel for kernel in found if kernel]
    return [
        replace(kernel, code_size=len(machine_code), code_digest=hashlib.sha256(machine_code).hexdigest()[:16])
        if (machine_code := code.get(kernel.symbol))
        else kernel
        for kernel in kernels
        if not kernel.symbol.startswith(KERNEL_BODY)
    ]


def _from_remarks(symbol: str, text: str, arch: str) -> Kernel | None:
    """Only a kernel has local memory. Where it calls a function that is linked later, its registers are unknown."""
    figures = {name: int(value) for name, value in _FIGURE.findall(text)}
    if "LDS Size" not in figures:
        return None
    spilled = _REGISTER_BYTES * figures.get("VGPRs Spill", 0)
    return Kernel(
        symbol,
        names.readable(symbol),
        arch,
        registers=figures.get("VGPRs", 0) + figures.get("AGPRs", 0),
        scalar_registers=figures.get("TotalSGPRs", figures.get("SGPRs")),
        spill_stores=spilled,
        stack=figures.get("ScratchSize", 0),
        shared=figures["LDS Size"],
        occupancy=figures.get("Occupancy"),
    )


def _functions(elf: ELFFile) -> dict[str, bytes]:
    """The machine code of each, in the order of their addresses."""
    table, text = elf.get_section_by_name(".symtab"), elf.get_section_by_name(".text")
    if not isinstance(table, SymbolTableSection) or not text:
        return {}
    symbols = [symbol for symbol in table.iter_symbols() if symbol["st_info"]["type"] == "STT_FUNC"]
    data = text.data()
    return {
        symbol.name: data[(start := symbol["st_value"] - text["sh_addr"]) : start + symbol["st_size"]]
        for symbol in sorted(symbols, key=lambda symbol: symbol["st_value"])
    }
