"""Clumping, as in PLINK."""

import numpy as np

from gptl_dask.kernels.jit import kernel
from gptl_dask.kernels.studies import WIDTH, Studies
from gptl_dask.types import Bools, Ints


@kernel
def clump(studies: Studies, order: Ints, position: Ints, r2: float, reach: float) -> Bools:
    """The entries that lead a clump.

    Each in `order` that is still free takes those of its block nearer than `reach` and above `r2`.
    """
    rows, row_at, start, shared = studies.rows, studies.row_at, studies.block_start, studies.shared
    leads, taken = np.zeros(len(start), np.bool_), np.zeros(len(start), np.bool_)
    for j in order:
        if taken[j]:
            continue
        leads[j] = True
        for step in (-1, 1):
            i = j + step
            while 0 <= i < len(start) and start[i] == start[j]:
                if abs(position[shared[i]] - position[shared[j]]) >= reach:
                    break
                taken[i] |= rows[row_at[max(i, j)] + min(i, j) - (start[j] & -WIDTH)] ** 2 > r2
                i += step
    return leads
