"""Several populations' LD on one chromosome, for the methods that fit them together.

A sweep reads only the lower triangle of R. Row j gives the sum over earlier variants directly, and
once b[j] is settled it adds j's share to each earlier variant's sum for the next sweep.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gptl_dask.kernels.buffers import aligned
from gptl_dask.kernels.jit import helper, kernel
from gptl_dask.kernels.simd import fma, load, prefetch, splat, store, total
from gptl_dask.types import Array, Floats, Ints, Singles

WIDTH = 16
"""A row starts and ends at multiples of this, and so a vector of effects needs as much to spare."""
_AHEAD = 1024


class Studies(NamedTuple):
    """An entry is one population's variant. Each population's entries lie end to end."""

    rows: Singles  # Each entry's correlations with the earlier ones of its block, after zeros.
    row_at: Ints
    block_start: Ints
    z: Floats  # √n times the correlation with the trait.
    shared: Ints  # Its place among the variants of all populations. These ascend in each.
    bounds: Ints  # Where each population starts, and the last ends.
    n: Floats


def _lower_rows(matrix: Array, start: int) -> Singles:
    size, lead = len(matrix), start % WIDTH
    lower = np.zeros((size, size + 2 * WIDTH), np.float32)
    lower[:, lead : lead + size] = np.tril(matrix, -1)
    return lower[np.arange(size + 2 * WIDTH) < _lengths(np.arange(size), lead)[:, None]]


def _lengths(earlier: Ints, lead: Ints | int) -> Ints:
    return -(-(earlier + lead) // WIDTH) * WIDTH


def join(
    blocks: Iterable[Array], z: Sequence[Floats], shared: Sequence[Ints], n: Sequence[float]
) -> Studies:
    """`blocks` are all the correlation matrices in turn, and the rest has an item a population."""
    sizes, rows = [0], []
    for block in blocks:
        rows.append(_lower_rows(block, sum(sizes)))
        sizes.append(len(block))
    start = np.repeat(np.cumsum(sizes)[:-1], sizes[1:])
    row_at = np.append(0, np.cumsum(_lengths(np.arange(len(start)) - start, start % WIDTH)))
    bounds = np.cumsum([0, *map(len, z)])
    return Studies(
        np.concatenate(rows, out=aligned(row_at[-1])), row_at, start, np.concatenate(z),
        np.concatenate(shared), bounds, np.array(n, np.float64),
    )  # fmt: skip


@helper
def sum_of_earlier(studies: Studies, j: int, effect: Singles) -> float:
    """Σᵢ R[j,i]·b[i] over i < j."""
    at, start = studies.row_at[j], studies.block_start[j] & -WIDTH
    even = odd = splat(load(effect, 0, 64), 0)
    for i in range(0, j - start, WIDTH):
        prefetch(studies.rows, at + i + _AHEAD)
        even, odd = odd, fma(load(studies.rows, at + i, 64), load(effect, start + i, 64), even)
    return total(even + odd)  # type: ignore[no-any-return]


@helper
def settle(studies: Studies, j: int, value: float, effect: Singles, later: Singles) -> None:
    """Set b[j]. By the next sweep, `later[j]` is Σᵢ R[j,i]·b[i] over i > j."""
    at, start = studies.row_at[j], studies.block_start[j] & -WIDTH
    effect[j], later[j] = value, 0
    factor = effect[j]
    for i in range(0, j - start if factor else 0, WIDTH):
        row = load(studies.rows, at + i, 64)
        store(later, start + i, fma(factor, row, load(later, start + i, 64)))


@kernel
def sizes_of(studies: Studies, effect: Singles) -> Floats:
    """b'Rb for each population."""
    sizes = np.zeros(len(studies.n))
    for k in range(len(sizes)):
        for j in range(studies.bounds[k], studies.bounds[k + 1]):
            sizes[k] += effect[j] * (effect[j] + 2 * sum_of_earlier(studies, j, effect))
    return sizes
