"""Reads what LLVM writes: unoptimised IR as text, and the dump of a compiler that was cut short."""
