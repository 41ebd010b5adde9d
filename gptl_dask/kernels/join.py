"""Finding the equal keys of two long lists, in time that grows only as they do."""

import numpy as np

from gptl_dask.kernels.jit import helper, kernel
from gptl_dask.types import Bools, Bytes, Ints

_ODD = np.uint64(0x9E3779B97F4A7C15)


@kernel
def digests(data: Bytes, edges: Ints) -> Ints:
    """A number for each text, the same for equal texts."""
    out = np.empty(len(edges) - 1, np.int64)
    for row in range(len(out)):
        digest = 0
        for at in range(np.uint64(edges[row]), np.uint64(edges[row + 1])):
            digest = 33 * digest + data[at]
        out[row] = digest
    return out


@helper
def _bit(key: int, width: int) -> int:
    return int(np.int64(np.uint64(key) * _ODD >> np.uint64(64 - width)))


@kernel
def equal_pairs(keys: Ints, others: Ints, usable: Bools, most: int) -> Ints:
    """Each key with each equal and `usable` other, as row × len(others) + other row.

    A key with over `most` of them has none. A table of bits, which stays in the cache, turns most
    absent keys away before the hash table is read.
    """
    width = int(np.log2(len(others) + 1)) + 1
    bits, heads = np.zeros(2 << width, np.uint8), np.full(1 << width, -1, np.int32)
    following = np.empty(len(others), np.int32)
    for row in range(len(others)):
        if not usable[row]:
            continue
        bit = _bit(others[row], width + 4)
        bits[bit >> 3] |= 1 << (bit & 7)
        following[row], heads[bit >> 4] = heads[bit >> 4], row
    pairs = []
    for row, key in enumerate(keys):
        bit, count = _bit(key, width + 4), 0
        other = heads[bit >> 4] if bits[bit >> 3] >> (bit & 7) & 1 else -1
        while other >= 0 and count <= most:
            if others[other] == key:
                pairs.append(row * len(others) + other)
                count += 1
            other = following[other]
        if count > most:
            del pairs[-count:]
    return np.array(pairs, np.int64)
