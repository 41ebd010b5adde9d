"""Packed calls in tiles of 256 variants: selecting samples, counting, and finding missing calls.

Calls keep PLINK's two-bit codes, 32 to a word: 00 two copies, 10 one, 11 none, 01 missing. The
kernels work with z = 1 − low bit − high bit, which is the count less one, and 0 where missing.

A tile has two forms, and one in-place transposition turns either into the other:

- by variant, `[word, 256]`: word w of variant v holds samples 32w to 32w + 31;
- by sample, `[sample, 8]`: field b of word g holds variant 8b + g.

By sample, selecting and reordering samples is copying 64-byte rows.
"""

from collections.abc import Sequence

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from gptl_dask.kernels.buffers import SPARE, on_a_line
from gptl_dask.kernels.jit import helper, kernel
from gptl_dask.kernels.simd import Vector, load, popcount, prefetch, splat, store, total, view
from gptl_dask.types import Array, Bools, Bytes, Ints, Words

TILE = 256
PART = 512
"""Each part of the samples is padded to a multiple of this many."""

LOW = np.uint64(0x5555555555555555)
ONE = np.uint64(1)
_HETEROZYGOUS = np.uint64(0xAAAAAAAAAAAAAAAA)
_WORDS_AT_ONCE = 16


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


def empty_words(rows: int, columns: int) -> Words:
    """Starts on a cache line. NumPy makes it because, unlike Numba, it asks for huge pages."""
    return np.reshape(on_a_line(np.empty(rows * columns + SPARE, np.uint64)), (rows, columns))


def by_sample(packed: Bytes, flip: Bools) -> Words:
    """Up to 256 rows of a `.bed`, by sample. Flipped variants count their other allele."""
    tile = empty_words((packed.shape[1] + 7) // 8, TILE)
    _load(packed, flip, tile)
    return tile.reshape(-1, 8)


def by_variant(by_sample: Words, order: Ints) -> Words:
    """The samples in `order`, by variant. An index of −1 is padding, and has z = 0."""
    tile = empty_words(len(order) // 32, TILE)
    _select(by_sample, order, tile)
    return tile


@kernel
def _load(packed: Bytes, flip: Bools, tile: Words) -> None:
    (variants, width), words = packed.shape, len(tile)
    flips = np.zeros(TILE, np.uint64)
    for v in range(variants):
        flips[v] = LOW * np.uint64(flip[v])
    for first in range(0, words, _WORDS_AT_ONCE):
        last = min(first + _WORDS_AT_ONCE, words)
        for v in range(variants):
            for line in range(0, 8 * _WORDS_AT_ONCE, 64):
                prefetch(packed, min(v + 4, variants - 1) * width + 8 * first + line)
            for w in range(first, min(last, width // 8)):
                store(tile, w * TILE + v, view(load(packed, v * width + 8 * w, 8), np.uint64))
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


@helper
def _sample(by_sample: Words, index: int) -> Vector:
    row = load(by_sample, 8 * max(index, 0), 64)
    return row if index >= 0 else splat(row, _HETEROZYGOUS)


@kernel
def _select(by_sample: Words, order: Ints, tile: Words) -> None:
    for w in range(len(tile)):
        for slot in range(32 * w, 32 * w + 32):
            prefetch(by_sample, 8 * max(order[min(slot + 48, len(order) - 1)], 0))
            store(tile, 8 * slot, _sample(by_sample, order[slot]))
        _transpose(tile, w * TILE)


def sample_masks(parts: Sequence[Ints], samples: int) -> Bytes:
    """For each part, the low bit of its samples' calls. Rows are padded to whole vectors."""
    bits = np.zeros((len(parts), -(-samples // 512) * 512, 2), bool)
    for row, part in zip(bits, parts, strict=True):
        row[part, 0] = True
    return np.packbits(bits.reshape(len(parts), -1), axis=1, bitorder="little")


@helper
def _masked(calls: Bytes, at: int, masks: Bytes, place: int) -> tuple[Vector, Vector]:
    """The low bits and the high bits of the chosen calls, from two vectors into one."""
    first, second = (
        view(load(calls, at, 64), np.uint64),
        view(load(calls, at + 64, 64), np.uint64),
    )
    one, two = (
        view(load(masks, place, 64), np.uint64),
        view(load(masks, place + 64, 64), np.uint64),
    )
    return (first & one) | ((second & two) << 1), ((first >> 1) & one) | (second & (two << 1))


@kernel
def count(packed: Bytes, flip: Bools, masks: Bytes, sizes: Ints) -> Ints:
    """Σz, Σz² and the number of missing calls, straight from the `.bed`: `[part, 3, variant]`."""
    counts, width = np.zeros((len(masks), 3, TILE), np.int64), packed.shape[1]
    whole, tail = width - width % 128, np.zeros((1, 128), np.uint8)
    for v in range(len(packed)):
        for byte in range(whole, width):
            tail[0, byte - whole] = packed[v, byte]
        for part in range(len(masks)):
            lows = highs = both = splat(view(load(tail, 0, 64), np.uint64), 0)
            for start in range(0, width, 128):
                place = part * masks.shape[1] + start
                if start < whole:
                    low, high = _masked(packed, v * width + start, masks, place)
                else:
                    low, high = _masked(tail, 0, masks, place)
                lows, highs = lows + popcount(low), highs + popcount(high)
                both += popcount(low & high)
            z = sizes[part] - total(lows) - total(highs)
            counts[part, 0, v] = -z if flip[v] else z
            counts[part, 1, v] = z + 2 * total(both)
            counts[part, 2, v] = total(lows) - total(both)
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
