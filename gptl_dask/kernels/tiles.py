"""Packed calls in tiles of 256 variants: selecting samples, counting, and finding missing calls.

Calls keep PLINK's two-bit codes, 32 to a word: 00 two copies, 10 one, 11 none, 01 missing. The
kernels work with z = 1 − low bit − high bit, which is the count less one, and 0 where missing.

A tile has two forms, and one in-place transposition turns either into the other:

- by variant, `[word, 256]`: word w of variant v holds samples 32w to 32w + 31;
- by sample, `[sample, 8]`: field b of word g holds variant 8b + g.

By sample, selecting and reordering samples is copying 64-byte rows.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from gptl_dask.kernels.jit import helper, kernel
from gptl_dask.kernels.simd import Vector, load, popcount, splat, store, total, view
from gptl_dask.types import Array, Bools, Bytes, Ints, Words

TILE = 256
PART = 512
"""Each part of the samples is padded to a multiple of this many."""

LOW = np.uint64(0x5555555555555555)
ONE = np.uint64(1)
_HETEROZYGOUS = np.uint64(0xAAAAAAAAAAAAAAAA)
_WORDS_AT_ONCE = 32


@helper
def _swap(flat: Words, start: int, distance: int, mask: int) -> None:
    for pair in range(16):
        at = start + 8 * (pair + (pair & -distance))
        upper, lower = load(flat, at, 64), load(flat, at + 8 * distance, 64)
        moved = ((upper >> (2 * distance)) ^ lower) & mask
        store(flat, at, upper ^ (moved << (2 * distance)))
        store(flat, at + 8 * distance, lower ^ moved)


@helper
def _transpose(flat: Words, start: int) -> None:
    """Transpose eight 32 × 32 squares of calls, which lie side by side in the vector lanes."""
    _swap(flat, start, 16, 0x00000000FFFFFFFF)
    _swap(flat, start, 8, 0x0000FFFF0000FFFF)
    _swap(flat, start, 4, 0x00FF00FF00FF00FF)
    _swap(flat, start, 2, 0x0F0F0F0F0F0F0F0F)
    _swap(flat, start, 1, 0x3333333333333333)


@kernel
def load_by_sample(packed: Bytes, flip: Bools) -> Words:
    """Up to 256 rows of a `.bed`, by sample. Flipped variants count their other allele."""
    variants, width = packed.shape
    words = (width + 7) // 8
    tile = np.empty((words, TILE), np.uint64)
    flips = np.zeros(TILE, np.uint64)
    for v in range(variants):
        flips[v] = LOW * np.uint64(flip[v])
    for first in range(0, words, _WORDS_AT_ONCE):
        last = min(first + _WORDS_AT_ONCE, words)
        for v in range(variants):
            for w in range(first, min(last, width // 8)):
                tile[w, v] = total(view(load(packed, v * width + 8 * w, 8), np.uint64))
            if last > width // 8:
                tail = np.uint64(0)
                for byte in range(width % 8):
                    tail |= np.uint64(packed[v, 8 * (words - 1) + byte]) << np.uint64(8 * byte)
                tile[words - 1, v] = tail
        for w in range(first, last):
            for v in range(variants, TILE):
                tile[w, v] = _HETEROZYGOUS
            for v in range(0, TILE, 8):
                calls = load(tile, w * TILE + v, 64)
                homozygous = (calls ^ (calls >> 1) ^ LOW) & load(flips, v, 64)
                store(tile, w * TILE + v, calls ^ homozygous ^ (homozygous << 1))
            _transpose(tile, w * TILE)
    return tile.reshape(32 * words, 8)


@helper
def _sample(by_sample: Words, index: int) -> Vector:
    row = load(by_sample, 8 * max(index, 0), 64)
    return row if index >= 0 else splat(row, _HETEROZYGOUS)


@kernel
def select(by_sample: Words, order: Ints) -> Words:
    """The samples in `order`, by variant. An index of −1 is padding, and has z = 0."""
    tile = np.empty((len(order) // 32, TILE), np.uint64)
    for w in range(len(tile)):
        for slot in range(32 * w, 32 * w + 32):
            store(tile, 8 * slot, _sample(by_sample, order[slot]))
        _transpose(tile, w * TILE)
    return tile


@kernel
def count(by_variant: Words, bounds: Ints) -> Ints:
    """Σz, Σz² and the number of missing calls: `[part, 3, variant]`."""
    counts = np.zeros((len(bounds) - 1, 3, TILE), np.int64)
    for part in range(len(counts)):
        bits = np.zeros((3, TILE), np.uint64)
        for w in range(bounds[part] // 32, bounds[part + 1] // 32, 2):
            for v in range(0, TILE, 8):
                low, high = merge(by_variant, w * TILE + v)
                store(bits, v, load(bits, v, 64) + popcount(low))
                store(bits, TILE + v, load(bits, TILE + v, 64) + popcount(high))
                store(bits, 2 * TILE + v, load(bits, 2 * TILE + v, 64) + popcount(low & high))
        slots = bounds[part + 1] - bounds[part]
        for v in range(TILE):
            lows, highs, both = np.int64(bits[0, v]), np.int64(bits[1, v]), np.int64(bits[2, v])
            counts[part, 0, v] = slots - lows - highs
            counts[part, 1, v] = slots - lows - highs + 2 * both
            counts[part, 2, v] = lows - both
    return counts


@helper
def merge(by_variant: Words, at: int) -> tuple[Vector, Vector]:
    """The low bits and the high bits of two successive words, for eight variants."""
    first, second = load(by_variant, at, 64), load(by_variant, at + TILE, 64)
    low = (first & LOW) | ((second & LOW) << 1)
    high = ((first >> 1) & LOW) | (second & _HETEROZYGOUS)
    return low, high


@kernel
def list_missing(by_variant: Words, bounds: Ints, counts: Ints) -> tuple[Ints, Array]:
    """The slots of the missing calls, and where each (part, variant) starts in that list."""
    starts = np.zeros(len(counts) * TILE + 1, np.int64)
    for at in range(len(counts) * TILE):
        starts[at + 1] = starts[at] + counts[at // TILE, 2, at % TILE]
    slots = np.empty(starts[-1], np.int32)
    if len(slots) == 0:
        return starts, slots
    cursor = starts.copy()
    bits = np.empty(TILE, np.uint64)
    queue = np.empty(TILE + 1, np.int64)
    for part in range(len(counts)):
        for w in range(bounds[part] // 32, bounds[part + 1] // 32, 2):
            for v in range(0, TILE, 8):
                low, high = merge(by_variant, w * TILE + v)
                store(bits, v, low & (low ^ high))
            # A queue of the words with bits left, because a branch per word would mispredict.
            waiting = 0
            for v in range(TILE):
                queue[waiting] = v
                waiting += bits[v] != 0
            while waiting:
                left = 0
                for place in range(waiting):
                    v = queue[place]
                    bit = np.int64(trailing_zeros(bits[v]))
                    slots[cursor[part * TILE + v]] = 32 * (w + (bit & 1)) + (bit >> 1)
                    cursor[part * TILE + v] += 1
                    bits[v] &= bits[v] - ONE
                    queue[left] = v
                    left += bits[v] != 0
                waiting = left
    return starts, slots


@kernel
def decode(by_variant: Words, slots: Ints, fill: Array) -> Array:
    """z of the first `len(fill)` variants at these slots, with `fill` for a missing call."""
    values = np.empty((len(fill), len(slots)))
    for v in range(len(fill)):
        by_code = (1.0, fill[v], 0.0, -1.0)
        for i, slot in enumerate(slots):
            word = by_variant[slot // 32, v]
            values[v, i] = by_code[np.int64(word >> np.uint64(2 * (slot % 32))) & 3]
    return values
