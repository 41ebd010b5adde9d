"""Cutting text at a byte. Arrow's own functions for this take several times as long."""

from typing import Any

import numpy as np

from gptl_dask.kernels.jit import kernel
from gptl_dask.kernels.simd import load, store
from gptl_dask.types import Bytes, Ints

_SPACE = 32


def text_bytes(texts: Any) -> tuple[Bytes, Ints]:
    """The bytes of an Arrow array of large strings, and where each starts and the last ends."""
    _, offsets, data = texts.buffers()
    edges = np.frombuffer(offsets, np.int64)[texts.offset :][: len(texts) + 1]
    whole = np.frombuffer(memoryview(data or b"").toreadonly(), np.uint8)
    return whole[edges[0] : edges[-1]], edges - edges[0]


@kernel
def cut(data: Bytes, edges: Ints, mark: int, marks: int) -> tuple[Ints, Ints]:
    """Where each piece of each text ends, and the number of each text's first piece.

    There must be at most `marks` of the byte in all. A space stands for any run of white space.
    """
    stops, firsts, count = np.empty(marks + len(edges), np.int64), np.zeros_like(edges), 0
    for row in range(len(edges) - 1):
        blank = True
        for at in range(np.uint64(edges[row]), np.uint64(edges[row + 1])):
            stops[np.uint64(count)] = at
            if mark == _SPACE:
                count += (data[at] <= _SPACE) & (not blank)
                blank = data[at] <= _SPACE
            else:
                count += data[at] == mark
        stops[count] = edges[row + 1]
        firsts[row + 1] = count = count + 1
    return stops[:count], firsts


@kernel
def column(stops: Ints, firsts: Ints, edges: Ints, index: int) -> tuple[Ints, Ints]:
    """Where that piece of each text starts and stops. Every text must have it."""
    found = np.empty((2, len(firsts) - 1), np.int64)
    for row in range(len(firsts) - 1):
        at = np.uint64(firsts[row] + index)
        found[0, row] = stops[at - np.uint64(1)] + 1 if index else edges[row]
        found[1, row] = stops[at]
    return found[0], found[1]


@kernel
def gather(data: Bytes, starts: Ints, stops: Ints, trim: bool) -> tuple[Ints, Bytes]:
    """These ranges as the offsets and bytes of Arrow strings. `trim` leaves out white space."""
    size = 16
    for k in range(len(starts)):
        size += stops[k] - starts[k]
    offsets, out = np.zeros(len(starts) + 1, np.int64), np.empty(size, np.uint8)
    for k in range(len(starts)):
        start, stop, to = starts[k], stops[k], offsets[k]
        while trim and start < stop and data[np.uint64(start)] <= _SPACE:
            start += 1
        while trim and start < stop and data[np.uint64(stop - 1)] <= _SPACE:
            stop -= 1
        offsets[k + 1] = to + stop - start
        if stop + 16 <= len(data):
            for step in range(0, stop - start, 16):
                store(out, to + step, load(data, start + step, 16))
        else:
            for step in range(stop - start):
                out[to + step] = data[start + step]
    return offsets, out
