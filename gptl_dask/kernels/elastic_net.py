"""The elastic net: coordinate descent to find the signs, and Newton steps to finish.

In strong LD coordinate descent alone takes thousands of sweeps. With the signs held, though, the
objective is a quadratic in the non-zero effects, which conjugate gradients solve quickly.
"""

import numpy as np

from gptl_dask.kernels.buffers import aligned
from gptl_dask.kernels.jit import kernel
from gptl_dask.kernels.ld import Ld, diagonal, dot, entry, move, multiply
from gptl_dask.types import Floats, Ints, Singles

TOLERANCE = 1e-3
"""On the largest violation of the optimality condition, relative to the L1 penalty."""
MOST_CYCLES = 500
_MOST_STEPS = 60


@kernel
def _sweep(ld: Ld, r: Singles, l1: float, l2: float, effects: Singles, image: Singles) -> None:
    for j in range(ld.size):
        pull = r[j] - entry(ld, j, image) + diagonal(ld, j) * effects[j]
        if abs(pull) <= l1 and effects[j] == 0:
            continue
        curvature = diagonal(ld, j) + l2
        new = np.float32(np.sign(pull) * max(abs(pull) - l1, 0) / curvature if curvature > 0 else 0)
        move(ld, j, new - effects[j], image)
        effects[j] = new


@kernel
def _violation(
    ld: Ld,
    r: Singles,
    l1: float,
    l2: float,
    effects: Singles,
    image: Singles,
    active: Ints,
    downhill: Singles,
) -> tuple[float, int]:
    """The largest violation. Lists the non-zero effects, and minus the gradient at each."""
    worst, count = 0.0, 0
    for j in range(ld.size):
        pull = r[j] - entry(ld, j, image) - l2 * effects[j]
        if effects[j] == 0:
            worst = max(worst, abs(pull) - l1)
        else:
            active[count], downhill[count] = j, pull - l1 * np.sign(effects[j])
            worst = max(worst, abs(downhill[count]))
            count += 1
    return worst, count


@kernel
def _newton(
    ld: Ld,
    l2: float,
    active: Ints,
    downhill: Singles,
    effects: Singles,
    image: Singles,
    work: Singles,
) -> None:
    """Conjugate gradients on the active set. An effect that would change sign stops at zero."""
    count = len(active)
    step, gradient, direction, product, trial, moved = (
        work[0], work[1], work[2], work[3], work[4], work[5],
    )  # fmt: skip
    ridge = np.float32(l2)
    for k in range(count):
        step[k], gradient[k], direction[k] = 0, downhill[k], downhill[k]
    norm = dot(gradient, gradient, count)
    goal = 1e-3 * norm
    for _ in range(_MOST_STEPS):
        multiply(ld, active, direction, moved, product)
        for k in range(count):
            product[k] += ridge * direction[k]
        curvature = dot(direction, product, count)
        if not curvature > 0:
            break
        alpha, crossed = np.float32(norm / curvature), 0
        for k in range(count):
            step[k] += alpha * direction[k]
            gradient[k] -= alpha * product[k]
        for k in range(count):
            crossed += (effects[active[k]] + step[k]) * effects[active[k]] < 0
        beta = dot(gradient, gradient, count) / norm
        norm *= beta
        if norm <= goal or crossed > 2 + count // 20:
            break
        for k in range(count):
            direction[k] = gradient[k] + np.float32(beta) * direction[k]
    for _ in range(30):
        for k in range(count):
            now = effects[active[k]]
            trial[k] = step[k] if (now + step[k]) * now > 0 else -now
        multiply(ld, active, trial, moved, product)
        curvature = dot(trial, product, count) + l2 * dot(trial, trial, count)
        if dot(trial, downhill, count) > curvature / 2:
            for k in range(count):
                effects[active[k]] += trial[k]
            for i in range(len(image)):
                image[i] += moved[i]
            return
        for k in range(count):
            step[k] *= np.float32(0.5)


@kernel
def elastic_net_path(ld: Ld, residual: Singles, l1: Floats, l2: Floats, parents: Ints) -> Singles:
    """Minimise ½d'X'Xd − d'r + l1·‖d‖₁ + ½·l2·‖d‖² for each pair of penalties.

    Row k starts from row `parents[k]`, or from zero if that is −1. A row is NaN if it did not
    converge.
    """
    size, width = ld.size, ld.matrix.shape[1]
    path = np.zeros((len(l1), size), np.float32)
    scale = 0.0
    for j in range(size):
        scale = max(scale, abs(residual[j]))
    # Scaling r to about 1 keeps its squares within float32, whatever the trait's units.
    r = np.empty(size, np.float32)
    for j in range(size):
        r[j] = residual[j] / scale
    images = aligned(len(l1) * width).reshape(len(l1), width)
    work = aligned(6 * -(-max(size, width) // 16) * 16).reshape(6, -1)
    active, downhill = np.empty(size, np.int64), np.empty(size, np.float32)
    factors = np.full(len(l1), scale)
    for k in range(len(l1)):
        if l1[k] >= scale:
            continue
        effects, image, lasso = path[k], images[k], l1[k] / scale
        if parents[k] >= 0:
            for j in range(size):
                effects[j] = path[parents[k], j]
            for i in range(width):
                image[i] = images[parents[k], i]
        for _ in range(MOST_CYCLES):
            _sweep(ld, r, lasso, l2[k], effects, image)
            worst, count = _violation(ld, r, lasso, l2[k], effects, image, active, downhill)
            if worst <= max(TOLERANCE * lasso, 1e-6):  # No gradient is finer than float32.
                break
            _newton(ld, l2[k], active[:count], downhill, effects, image, work)
        else:
            factors[k] = np.nan
    for k in range(len(l1)):
        for j in range(size):
            path[k, j] *= factors[k]
    return path
