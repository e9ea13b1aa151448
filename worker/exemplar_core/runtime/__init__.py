"""Kernel infrastructure: JIT compilation, SIMD, threads and memory."""
