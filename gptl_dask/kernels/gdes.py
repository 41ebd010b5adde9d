"""Gradient descent, one variant at a time.

Eight steps in turn are linear in the eight gradients that held before them, so a panel of variants
takes one small matrix product. An explicit X'X is read only above its diagonal: a panel's rows
give its products with the later effects, and then pass its own on to the later variants. These
sums start afresh each sweep, so float32 rounding does not build up.
"""

import numpy as np

from gptl_dask.kernels.jit import helper, kernel
from gptl_dask.kernels.ld import PANEL, Ld, diagonal
from gptl_dask.kernels.simd import fma, load, splat, store, total
from gptl_dask.types import Ints, Singles


@kernel
def _panel_steps(ld: Ld, step: float) -> Singles:
    """[j, b]: the change in effect b of j's panel, for each unit of gradient at j."""
    steps = np.zeros((len(ld.matrix), PANEL), np.float32)
    for j in range(ld.size):
        own, top = j % PANEL, j - j % PANEL
        steps[j, own] = step
        for b in range(own + 1, PANEL):
            pushed = 0.0
            for a in range(own, b):
                pushed += ld.panels[top + b, a] * steps[j, a]
            steps[j, b] = -step * pushed
    return steps


@helper
def _row_products(
    matrix: Singles, top: int, first: int, last: int, vector: Singles, out: Singles
) -> None:
    width = matrix.shape[1]
    a = b = c = d = e = f = g = h = splat(load(vector, 0, 32), 0)
    for i in range(first, last, 8):
        values, at = load(vector, i, 32), top * width + i
        a = fma(load(matrix, at, 32), values, a)
        b = fma(load(matrix, at + width, 32), values, b)
        c = fma(load(matrix, at + 2 * width, 32), values, c)
        d = fma(load(matrix, at + 3 * width, 32), values, d)
        e = fma(load(matrix, at + 4 * width, 32), values, e)
        f = fma(load(matrix, at + 5 * width, 32), values, f)
        g = fma(load(matrix, at + 6 * width, 32), values, g)
        h = fma(load(matrix, at + 7 * width, 32), values, h)
    sums = (a, b, c, d, e, f, g, h)
    for row in range(PANEL):
        out[row] = total(sums[row])


@helper
def _add_rows(matrix: Singles, top: int, first: int, last: int, w: Singles, image: Singles) -> None:
    width, weights = matrix.shape[1], (w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7])
    for i in range(first, last, 8):
        at = top * width + i
        even, odd = load(matrix, at, 32) * weights[0], load(matrix, at + width, 32) * weights[1]
        for row in range(2, PANEL, 2):
            even = fma(weights[row], load(matrix, at + row * width, 32), even)
            odd = fma(weights[row + 1], load(matrix, at + (row + 1) * width, 32), odd)
        store(image, i, load(image, i, 32) + (even + odd))


@kernel
def descend(ld: Ld, residual: Singles, step: float, stops: Ints) -> Singles:
    """d = b − b0 after each number of sweeps in `stops`, which ascend.

    A sweep is d[j] += step·(r[j] − X'X[j]·d), for j in order, where r = X'(y − X b0). The path
    is NaN if it has run away, as it does where X'X is not positive semi-definite.
    """
    matrix, size, width = ld.matrix, ld.size, ld.matrix.shape[1]
    path, steps = np.empty((len(stops), size), np.float32), _panel_steps(ld, step)
    effects = np.zeros(max(len(matrix), width), np.float32)
    gradient, image = np.zeros(len(matrix), np.float32), np.zeros(width, np.float32)
    work, done = np.empty(PANEL, np.float32), 0
    last = width if ld.implicit else size
    for j in range(size):
        gradient[j] = residual[j]
    for row in range(len(stops)):
        for _ in range(done, stops[row]):
            for top in range(0, size, PANEL):
                own = load(gradient, top, 32)
                if ld.implicit:
                    _row_products(matrix, top, 0, last, image, work)
                else:
                    _row_products(matrix, top, top, last, effects, work)
                    own -= load(image, top, 32)
                    store(image, top, splat(own, 0))
                even = odd = splat(own, 0)
                products = (work[0], work[1], work[2], work[3], work[4], work[5], work[6], work[7])
                store(work, 0, own)
                for a in range(0, PANEL, 2):
                    at = PANEL * (top + a)
                    even = fma(work[a] - products[a], load(steps, at, 32), even)
                    odd = fma(work[a + 1] - products[a + 1], load(steps, at + PANEL, 32), odd)
                new = load(effects, top, 32) + (even + odd)
                store(effects, top, new)
                store(work, 0, even + odd if ld.implicit else new)
                _add_rows(matrix, top, 0 if ld.implicit else top + PANEL, last, work, image)
        done = stops[row]
        for j in range(size):
            path[row, j] = effects[j]

    curvature = 0.0
    for top in range(0, 0 if ld.implicit else size, PANEL):
        _row_products(matrix, top, top + PANEL, last, effects, work)
        for j in range(top, top + PANEL):
            within = total(load(ld.panels, PANEL * j, 32) * load(effects, top, 32))
            rounding = 1e-4 * diagonal(ld, j) * effects[j]
            curvature += effects[j] * (2 * work[j - top] + within + rounding)
    if not curvature >= 0:
        path.fill(np.nan)
    return path
