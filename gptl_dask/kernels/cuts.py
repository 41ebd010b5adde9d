"""Where to cut a chromosome so that little LD is lost."""

import numpy as np

from gptl_dask.kernels.jit import kernel
from gptl_dask.types import Floats, Ints, Singles


@kernel
def crossing_ld(band: Singles, first: Ints, start: int, diagonal: Floats, noise: float) -> Floats:
    """The r² above `noise` that each variant shares with later variants, and with earlier ones.

    `band` holds rows of X'X from row `start` on, each from column `first[row]` to the diagonal.
    Indices count from the start of `diagonal`, which is infinite for a constant variant.
    """
    shared, at = np.zeros((2, len(diagonal))), 0
    inverse = 1 / diagonal
    for row in range(len(first)):
        j = start + row
        for k in range(first[row], j):
            product = np.float64(band[at + k - first[row]])
            excess = max(product * product * inverse[j] * inverse[k] - noise, 0.0)
            shared[0, k] += excess
            shared[1, j] += excess
        at += j + 1 - first[row]
    return shared


@kernel
def best_cuts(cost: Floats, largest: int, per_entry: float, per_block: float) -> Ints:
    """The starts of the blocks that minimise Σ (cost[start] + per_entry·size² + per_block)."""
    total, previous = np.zeros(len(cost) + 1), np.zeros(len(cost) + 1, np.int64)
    for stop in range(1, len(cost) + 1):
        best = np.inf
        for start in range(max(0, stop - largest), stop):
            value = total[start] + per_entry * (stop - start) ** 2
            if value < best:
                best, previous[stop] = value, start
        total[stop] = best + per_block + (cost[stop] if stop < len(cost) else 0.0)
    starts, found, stop = np.empty(len(cost), np.int64), len(cost), len(cost)
    while stop > 0:
        found -= 1
        starts[found] = stop = previous[stop]
    return starts[found:]
