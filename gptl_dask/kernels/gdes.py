"""Gradient descent, one variant at a time."""

import numpy as np

from gptl_dask.kernels.jit import kernel
from gptl_dask.kernels.ld import Ld, entry, move
from gptl_dask.types import Ints, Singles


@kernel
def descend(ld: Ld, residual: Singles, step: float, stops: Ints) -> Singles:
    """d = b − b0 after each number of sweeps in `stops`, which ascend.

    A sweep is d[j] += step·(r[j] − X'X[j]·d), for j in order, where r = X'(y − X b0).
    """
    path = np.empty((len(stops), ld.size), np.float32)
    effects = np.zeros(ld.size, np.float32)
    image = np.zeros(ld.matrix.shape[1], np.float32)
    rate, done = np.float32(step), 0
    for row in range(len(stops)):
        for _ in range(done, stops[row]):
            for j in range(ld.size):
                change = rate * (residual[j] - entry(ld, j, image))
                effects[j] += change
                move(ld, j, change, image)
        done = stops[row]
        for j in range(ld.size):
            path[row, j] = effects[j]
    return path
