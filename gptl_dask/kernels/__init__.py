"""Numba kernels: arrays in, arrays out, and the GIL released."""
