"""Chains side by side: arrays whose rows are one vector each, and arithmetic on those."""

import numpy as np
from numpy.typing import NDArray

from gptl_dask.kernels.jit import helper
from gptl_dask.kernels.simd import Vector, fma, load, splat, store, view, where
from gptl_dask.types import Singles

LANES = 8
"""Chains that a sampler runs side by side."""


@helper
def get(array: Singles, row: int) -> Vector:
    return load(array, LANES * row, 32)


@helper
def put(array: Singles, row: int, value: Vector) -> None:
    store(array, LANES * row, value)


@helper
def bump(array: Singles, row: int, value: Vector) -> None:
    put(array, row, get(array, row) + value)


@helper
def larger(a: Vector, b: Vector) -> Vector:
    return where(a < b, b, a)


@helper
def exp(x: Vector) -> Vector:
    """For x ≤ 0, to a relative error of 2e-6. It stops at 2⁻⁶⁰, clear of slow subnormal numbers."""
    power = larger(x * 1.4426950408889634, splat(x, -60.0))
    shifted = power + 12582912.0  # Its low bits are the nearest integer.
    f = (power - (shifted - 12582912.0)) * 0.6931471805599453
    square = f * f
    series = fma(square, fma(square, fma(1 / 120, f, 1 / 24), fma(1 / 6, f, 0.5)), f + 1.0)
    return view(view(series, np.int32) + (view(shifted, np.int32) << 23), np.float32)


@helper
def random_bits(seeds: NDArray[np.uint32]) -> Vector:
    """From xoshiro128+ (Blackman and Vigna 2021), whose state is four rows. Use the high bits."""
    a, b, c, d = load(seeds, 0, 32), load(seeds, 8, 32), load(seeds, 16, 32), load(seeds, 24, 32)
    e, f = c ^ a, d ^ b
    store(seeds, 0, a ^ f)
    store(seeds, 8, b ^ e)
    store(seeds, 16, e ^ (b << 9))
    store(seeds, 24, (f << 11) | (f >> 21))
    return a + d


@helper
def uniform(seeds: NDArray[np.uint32]) -> Vector:
    """From 0 up to 1."""
    return view((random_bits(seeds) >> 9) | 0x3F800000, np.float32) - 1.0
