"""Dosages in tiles of 256 variants: the raw sums that the other kernels take from packed calls.

A tile is `[variant, slot]`, of z = 127·(count − 1) as a signed byte. A missing call is −128, and
adds nothing to a sum over z. Padding is 0.
"""

from itertools import pairwise

import numpy as np

from gptl_dask.kernels.encode import UNIT
from gptl_dask.kernels.jit import helper, kernel
from gptl_dask.kernels.simd import fma, load, splat, store
from gptl_dask.kernels.tiles import PART, TILE
from gptl_dask.types import Array, Bools, Bytes, Floats, Ints

_ABSENT = -128
_EXACT = 1024  # This many products of up to 127² stay below 2²⁴, and so are exact in float32.
_STRIP = 256  # Samples whose dosages stay in the second-level cache as floats.


def arrange(dosages: Bytes, flip: Bools, order: Ints) -> Array:
    """The samples in `order`, where −1 is padding. Flipped variants count their other allele."""
    tile = np.empty((TILE, len(order)), np.int8)
    tile[len(dosages) :] = 0
    _arrange(dosages, flip, np.where(order < 0, dosages.shape[1], order).astype(np.uint32), tile)
    return tile


@kernel
def _arrange(dosages: Bytes, flip: Bools, order: Array, tile: Array) -> None:
    z = np.zeros(dosages.shape[1] + 1, np.int8)
    for v in range(len(dosages)):
        source, target, flipped = dosages[v], tile[v], flip[v]
        for i in range(len(source)):
            value = np.int8(np.int8(source[i]) - np.int8(UNIT))
            z[i] = np.int8(-value) if flipped else value  # 255 wraps to −128, as its negative does.
        for slot in range(len(order)):
            target[slot] = z[order[slot]]


@helper
def _called(z: np.int8) -> np.int32:
    return np.int32(np.int8(0) if z == _ABSENT else z)


@kernel
def count(tile: Array, bounds: Ints) -> Ints:
    """Σz, Σz² and the number of missing calls: `[part, 3, variant]`."""
    counts = np.zeros((len(bounds) - 1, 3, TILE), np.int64)
    for v in range(TILE):
        for part in range(len(counts)):
            for start in range(bounds[part], bounds[part + 1], PART):
                row = tile[v, start : start + PART]
                total = squares = absent = np.int32(0)
                for i in range(PART):
                    z = _called(row[i])
                    total, squares = np.int32(total + z), np.int32(squares + z * z)
                    absent = np.int32(absent + (row[i] == _ABSENT))
                counts[part, 0, v] += total
                counts[part, 1, v] += squares
                counts[part, 2, v] += absent
    return counts


@helper
def _widen(source: Array, target: Array) -> bool:
    """z as floats, and whether any is missing."""
    incomplete = False
    for i in range(len(source)):
        target[i] = _called(source[i])
        incomplete |= source[i] == _ABSENT
    return incomplete


@helper
def _four_rows(
    z: Array, first: int, steps: tuple[int, int], values: Array, out: Array, row: int
) -> None:
    """out[row + r] += Σ z·values[k] / 127, where z is at `first + r·steps[0] + k·steps[1]`.

    Rows past the end of `out` are dropped.
    """
    lanes = 64 // out.itemsize
    a = b = c = d = splat(load(out, 0, 64), 0)
    for k in range(len(values)):
        value, at = load(values, k * lanes, 64), first + k * steps[1]
        a = fma(z[np.uint64(at)], value, a)
        b = fma(z[np.uint64(at + steps[0])], value, b)
        c = fma(z[np.uint64(at + 2 * steps[0])], value, c)
        d = fma(z[np.uint64(at + 3 * steps[0])], value, d)
    for r, total in enumerate((a, b, c, d)):
        if row + r < len(out):
            store(out, (row + r) * lanes, load(out, (row + r) * lanes, 64) + total / UNIT)


@helper
def _add_row(source: Array, row: int, out: Array, place: int) -> None:
    lanes = 64 // out.itemsize
    store(out, place * lanes, load(out, place * lanes, 64) + load(source, row * lanes, 64))


@kernel
def sum_over_samples(tile: Array, bounds: Ints, values: Array) -> tuple[Array, Array]:
    """Z'V/127 and M'V, where M marks the missing calls: each `[part, group, variant, lane]`."""
    groups, _, lanes = values.shape
    called = np.zeros((len(bounds) - 1, groups, TILE, lanes))
    uncalled = np.zeros_like(called)
    z = np.empty(4 * PART)
    for part in range(len(called)):
        for start in range(bounds[part], bounds[part + 1], PART):
            for v in range(TILE):
                row = tile[v, start : start + PART]
                if _widen(row, z[v % 4 * PART :]):
                    for i in range(PART):
                        if row[i] == _ABSENT:
                            for group in range(groups):
                                _add_row(values[group], start + i, uncalled[part, group], v)
                for group in range(groups if v % 4 == 3 else 0):
                    own = values[group, start : start + PART]
                    _four_rows(z, 0, (PART, 1), own, called[part, group], v - 3)
    return called, uncalled


@kernel
def sum_over_variants(tile: Array, weights: Array, fill: Array, out: Array) -> None:
    """out[i] += Σ z·weight/127 for slot i, where a missing call adds `fill` instead."""
    stride = _STRIP + 8  # Not a power of two, which would put a column in one cache set.
    z = np.zeros(TILE * stride, out.dtype)
    for start in range(0, tile.shape[1], _STRIP):
        size = min(_STRIP, tile.shape[1] - start)
        for v in range(TILE):
            row = tile[v, start : start + size]
            if _widen(row, z[v * stride :]):
                for i in range(size):
                    if row[i] == _ABSENT:
                        for group in range(len(out)):
                            _add_row(fill[group], v, out[group], start + i)
        for group in range(len(out)):
            for i in range(0, size, 4):
                _four_rows(z, i, (1, stride), weights[group], out[group], start + i)


@kernel
def _singles(tile: Array, top: int, start: int, out: Array) -> None:
    for v in range(len(out)):
        _widen(tile[top + v, start : start + out.shape[1]], out[v])


def called_products(
    rows: Array, columns: Array, down: slice, across: slice, bounds: Ints
) -> Floats:
    """Z'Z per part, within a rectangle. It is exact, whatever order BLAS adds in."""
    out = np.zeros((len(bounds) - 1, TILE, TILE))
    room = np.empty((2, TILE * _EXACT), np.float32)

    def floats(side: int, tile: Array, span: slice, start: int, size: int) -> Array:
        block = room[side, : (span.stop - span.start) * size].reshape(-1, size)
        _singles(tile, span.start, start, block)
        return block

    for sums, (first, last) in zip(out, pairwise(bounds.tolist()), strict=True):
        for start in range(first, last, _EXACT):
            size = min(_EXACT, last - start)
            left = floats(0, rows, down, start, size)
            mirrored = rows is columns and down == across  # NumPy then computes one triangle.
            right = left if mirrored else floats(1, columns, across, start, size)
            sums[down, across] += left @ right.T
    return out


@kernel
def missing_products(own: Array, absent: Ints, other: Array, bounds: Ints) -> Array:
    """M'Z and M'M against another tile: `[part, own, 2, other]`.

    `absent` is the number of missing calls of each own variant.
    """
    out = np.zeros((len(bounds) - 1, TILE, 2, TILE), np.int32)
    by_sample, ready = np.empty((PART, TILE), np.int8), np.empty(PART, np.bool_)
    incomplete = np.flatnonzero(absent)
    for part in range(len(out)):
        for start in range(bounds[part], bounds[part + 1], PART):
            ready[:] = False
            for v in incomplete:
                row, sums, both = own[v, start : start + PART], out[part, v, 0], out[part, v, 1]
                for i in range(PART):
                    if row[i] != _ABSENT:
                        continue
                    sample = by_sample[i]
                    if not ready[i]:
                        for c in range(TILE):
                            sample[c] = other[c, np.uint64(start + i)]
                        ready[i] = True
                    for c in range(TILE):
                        sums[c] += _called(sample[c])
                        both[c] += sample[c] == _ABSENT
    return out


def decode(tile: Array, slots: Ints, fill: Floats) -> Floats:
    """z/127 of the first `len(fill)` variants at these slots, with `fill` for a missing call."""
    z = tile[: len(fill)].take(slots, axis=1)
    return np.where(z == _ABSENT, fill[:, None], z / UNIT)
