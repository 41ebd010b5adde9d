"""Ridge regression for every λ at once."""

import numpy as np

from gptl_dask.kernels.buffers import aligned
from gptl_dask.kernels.jit import kernel
from gptl_dask.kernels.ld import Ld, dot, multiply
from gptl_dask.types import Floats, Singles

TOLERANCE = 1e-6
"""On the norm of the gradient, relative to that at d = 0."""
MOST_STEPS = 5000


@kernel
def ridge_path(ld: Ld, residual: Singles, penalties: Floats) -> Singles:
    """Solve (X'X + λI)d = r for each λ. A row is NaN if it did not converge.

    This is multi-shift conjugate gradients. The systems share a Krylov space, and their gradients
    are multiples (ζ) of one another, so only the smallest λ needs products with X'X.
    """
    size, count = ld.size, len(penalties)
    solutions = np.zeros((count, size), np.float32)
    directions = np.empty((count, size), np.float32)
    gradient = np.empty(size, np.float32)
    # Scaling r to about 1 keeps its squares within float32, whatever the trait's units.
    scale = 0.0
    for j in range(size):
        scale = max(scale, abs(residual[j]))
    if scale == 0:
        return solutions
    for j in range(size):
        gradient[j] = residual[j] / scale
    for k in range(count):
        for j in range(size):
            directions[k, j] = gradient[j]
    base = np.argmin(penalties)
    lead, least = directions[base], np.float32(penalties[base])
    image, product = aligned(ld.matrix.shape[1]), np.empty(size, np.float32)
    variants, zeta, zeta_before = np.arange(size), np.ones(count), np.ones(count)
    active = np.ones(count, np.bool_)
    norm = dot(gradient, gradient, size)
    goal, alpha_before, beta_before = TOLERANCE**2 * norm, 1.0, 0.0
    for _ in range(MOST_STEPS):
        multiply(ld, variants, lead, image, product)
        for j in range(size):
            product[j] += least * lead[j]
        curvature = dot(lead, product, size)
        if not curvature > 0:
            break
        alpha = norm / curvature
        for j in range(size):
            gradient[j] -= np.float32(alpha) * product[j]
        beta = dot(gradient, gradient, size) / norm
        norm *= beta
        for k in range(count):
            if not active[k]:
                continue
            shift = penalties[k] - penalties[base]
            ratio = alpha_before / (
                alpha * beta_before * (1 - zeta[k] / zeta_before[k])
                + alpha_before * (1 + shift * alpha)
            )
            zeta_before[k], zeta[k] = zeta[k], zeta[k] * ratio
            forward, kept = np.float32(scale * alpha * ratio), np.float32(beta * ratio * ratio)
            fresh = np.float32(zeta[k])
            for j in range(size):
                solutions[k, j] += forward * directions[k, j]
                directions[k, j] = fresh * gradient[j] + kept * directions[k, j]
            active[k] = zeta[k] * zeta[k] * norm > goal
        if not active[base]:
            break
        alpha_before, beta_before = alpha, beta
    for k in range(count):
        if active[k]:
            for j in range(size):
                solutions[k, j] = np.nan
    return solutions
