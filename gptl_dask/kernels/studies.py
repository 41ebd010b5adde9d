"""Several populations' LD on one chromosome, for the methods that fit them together.

A sweep reads only the lower triangle of R. Row j gives the sum over earlier variants directly, and
once b[j] is settled it adds j's share to each earlier variant's sum for the next sweep.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gptl_dask.kernels.jit import helper, kernel
from gptl_dask.kernels.simd import fma, load, splat, store, total
from gptl_dask.types import Array, Floats, Ints, Singles

WIDTH = 16
"""Rows are padded to multiples of this, and so a vector of effects needs as much to spare."""


class Studies(NamedTuple):
    """An entry is one population's variant. Each population's entries lie end to end."""

    rows: Singles  # Each entry's correlations with the earlier ones of its block.
    row_at: Ints
    block_start: Ints
    z: Floats  # √n times the correlation with the trait.
    shared: Ints  # Its place among the variants of all populations. These ascend in each.
    bounds: Ints  # Where each population starts, and the last ends.
    n: Floats


def _padded(lengths: Ints) -> Ints:
    return -(-lengths // WIDTH) * WIDTH


def _lower_rows(matrix: Array) -> Singles:
    size = len(matrix)
    lower = np.zeros((size, size + WIDTH), np.float32)
    lower[:, :size] = np.tril(matrix, -1)
    return lower[np.arange(size + WIDTH) < _padded(np.arange(size))[:, None]]


def join(
    blocks: Iterable[Array], z: Sequence[Floats], shared: Sequence[Ints], n: Sequence[float]
) -> Studies:
    """`blocks` are all the correlation matrices in turn, and the rest has an item a population."""
    sizes, rows = zip(*((len(block), _lower_rows(block)) for block in blocks), strict=True)
    start = np.repeat(np.cumsum(sizes) - sizes, sizes)
    row_at = np.append(0, np.cumsum(_padded(np.arange(len(start)) - start)))
    bounds = np.cumsum([0, *map(len, z)])
    return Studies(
        np.concatenate(rows), row_at, start, np.concatenate(z), np.concatenate(shared), bounds,
        np.array(n, np.float64),
    )  # fmt: skip


@helper
def sum_of_earlier(studies: Studies, j: int, effect: Singles) -> float:
    """Σᵢ R[j,i]·b[i] over i < j."""
    at, start = studies.row_at[j], studies.block_start[j]
    running = splat(load(effect, 0, 64), 0)
    for i in range(0, j - start, WIDTH):
        running = fma(load(studies.rows, at + i, 64), load(effect, start + i, 64), running)
    return total(running)  # type: ignore[no-any-return]


@helper
def settle(studies: Studies, j: int, value: float, effect: Singles, later: Singles) -> None:
    """Set b[j]. By the next sweep, `later[j]` is Σᵢ R[j,i]·b[i] over i > j."""
    at, start = studies.row_at[j], studies.block_start[j]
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
