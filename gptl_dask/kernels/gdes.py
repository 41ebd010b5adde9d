"""Gradient descent, one variant at a time.

Eight steps in turn are linear in the eight gradients that held before them, so a panel of variants
takes one small matrix product. An explicit X'X is read only above its diagonal: a panel's rows
give its products with the later effects, and then pass its own on to the later variants. These
sums start afresh each sweep, so float32 rounding does not build up.
"""

import numpy as np

from gptl_dask.kernels import buffers
from gptl_dask.kernels.jit import helper, kernel
from gptl_dask.kernels.ld import PANEL, Ld, diagonal
from gptl_dask.kernels.simd import fma, load, splat, store, total
from gptl_dask.types import Ints, Singles

_SQUARE = PANEL * PANEL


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


@kernel
def _fill_squares(ld: Ld, last: int, squares: Singles) -> None:
    """The matrix as 8 × 8 squares, in the order in which a sweep reads them."""
    width, at = ld.matrix.shape[1], 0
    for top in range(0, ld.size, PANEL):
        for column in range(0 if ld.implicit else top, last, PANEL):
            for row in range(top, top + PANEL):
                store(squares, at, load(ld.matrix, row * width + column, 32))
                at += PANEL


@helper
def _row_products(
    squares: Singles, at: int, first: int, last: int, vector: Singles, out: Singles
) -> int:
    """Returns where the next panel's squares begin."""
    a = b = c = d = e = f = g = h = splat(load(vector, 0, 32), 0)
    for column in range(first, last, PANEL):
        values = load(vector, column, 32)
        a, b = fma(load(squares, at, 32), values, a), fma(load(squares, at + 8, 32), values, b)
        c, d = (
            fma(load(squares, at + 16, 32), values, c),
            fma(load(squares, at + 24, 32), values, d),
        )
        e, f = (
            fma(load(squares, at + 32, 32), values, e),
            fma(load(squares, at + 40, 32), values, f),
        )
        g, h = (
            fma(load(squares, at + 48, 32), values, g),
            fma(load(squares, at + 56, 32), values, h),
        )
        at += _SQUARE
    sums = (a, b, c, d, e, f, g, h)
    for row in range(PANEL):
        out[row] = total(sums[row])
    return at


@helper
def _add_rows(squares: Singles, at: int, first: int, last: int, w: Singles, image: Singles) -> None:
    weights = (w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7])
    for column in range(first, last, PANEL):
        even, odd = load(squares, at, 32) * weights[0], load(squares, at + 8, 32) * weights[1]
        for row in range(2, PANEL, 2):
            even = fma(weights[row], load(squares, at + 8 * row, 32), even)
            odd = fma(weights[row + 1], load(squares, at + 8 * row + 8, 32), odd)
        store(image, column, load(image, column, 32) + (even + odd))
        at += _SQUARE


def descend(ld: Ld, residual: Singles, step: float, stops: Ints) -> Singles:
    """d = b − b0 after each number of sweeps in `stops`, which ascend.

    A sweep is d[j] += step·(r[j] − X'X[j]·d), for j in order, where r = X'(y − X b0). The path
    is NaN if it has run away, as it does where X'X is not positive semi-definite.
    """
    panels, last = len(ld.matrix) // PANEL, ld.matrix.shape[ld.implicit]
    count = panels * (last // PANEL) if ld.implicit else panels * (panels + 1) // 2
    return _descend(ld, last, buffers.zeros(_SQUARE * count), residual, step, stops)


@kernel
def _descend(
    ld: Ld, last: int, squares: Singles, residual: Singles, step: float, stops: Ints
) -> Singles:
    size, rows = ld.size, len(ld.matrix)
    path, steps = np.empty((len(stops), size), np.float32), _panel_steps(ld, step)
    _fill_squares(ld, last, squares)
    effects, pull = np.zeros(rows, np.float32), np.zeros(rows, np.float32)
    image, work, done = np.zeros(last, np.float32), np.empty(PANEL, np.float32), 0
    for j in range(size):
        pull[j] = residual[j]
    for row in range(len(stops)):
        for _ in range(done, stops[row]):
            start = 0
            for top in range(0, size, PANEL):
                own = load(pull, top, 32)
                if ld.implicit:
                    end = _row_products(squares, start, 0, last, image, work)
                else:
                    end = _row_products(squares, start, top, last, effects, work)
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
                if ld.implicit:
                    store(work, 0, even + odd)
                    _add_rows(squares, start, 0, last, work, image)
                else:
                    store(work, 0, new)
                    _add_rows(squares, start + _SQUARE, top + PANEL, last, work, image)
                start = end
        done = stops[row]
        for j in range(size):
            path[row, j] = effects[j]

    curvature, start = 0.0, 0
    for top in range(0, 0 if ld.implicit else size, PANEL):
        start = _row_products(squares, start + _SQUARE, top + PANEL, last, effects, work)
        for j in range(top, top + PANEL):
            within = total(load(ld.panels, PANEL * j, 32) * load(effects, top, 32))
            rounding = 1e-4 * diagonal(ld, j) * effects[j]
            curvature += effects[j] * (2 * work[j - top] + within + rounding)
    if not curvature >= 0:
        path.fill(np.nan)
    return path
