"""Lassos for several populations, with a penalty on the differences between them.

It minimises Σₖ [bₖ'(Rₖ + δₖI)bₖ − 2bₖ'rₖ + 2λₖ‖bₖ‖₁] + c Σₖ<ₗ ‖bₖ − bₗ‖². A large c would stall
coordinate descent, so a step solves for one variant in all its K populations at once. With s their
sum, bₖ = soft(pullₖ + c·s, λₖ)/(1 + δₖ + cK), which leaves one piecewise-linear equation in s.
"""

import numpy as np

from gptl_dask.kernels.buffers import aligned
from gptl_dask.kernels.jit import helper, kernel
from gptl_dask.kernels.studies import WIDTH, Studies, settle, sum_of_earlier
from gptl_dask.types import Floats, Singles

TOLERANCE = 1e-4
"""On the largest change of an effect in a sweep, relative to its λ."""
MOST_SWEEPS = 2000
_PULL, _L1, _CURVATURE = range(3)


@helper
def _effect(terms: Floats, i: int, push: float) -> float:
    pull = terms[i, _PULL] + push
    return float(np.sign(pull) * max(abs(pull) - terms[i, _L1], 0.0) / terms[i, _CURVATURE])


@helper
def _push(terms: Floats, count: int, c: float) -> float:
    """c·s. The excess of the push over c·Σb rises, and is linear between the thresholds."""
    low, high = -np.inf, np.inf
    for edge in range(2 * count):
        push = (2 * (edge % 2) - 1) * terms[edge // 2, _L1] - terms[edge // 2, _PULL]
        excess = push
        for i in range(count):
            excess -= c * _effect(terms, i, push)
        if excess < 0:
            low = max(low, push)
        else:
            high = min(high, push)
    constant, slope = 0.0, 1.0
    for i in range(count):
        pull, l1 = terms[i, _PULL], terms[i, _L1]
        if low >= l1 - pull or high <= -l1 - pull:
            constant += c * (pull - l1 if low >= l1 - pull else pull + l1) / terms[i, _CURVATURE]
            slope -= c / terms[i, _CURVATURE]
    return constant / slope


@kernel
def coupled_path(studies: Studies, delta: Floats, l1: Floats, c: float) -> Singles:
    """`[row of l1, entry]`. Each row starts from the last, and is NaN if it did not converge."""
    z, shared, bounds, root = studies.z, studies.shared, studies.bounds, np.sqrt(studies.n)
    size, studied = len(z), len(root)
    effect, later = aligned(size + WIDTH), aligned(size + WIDTH)
    path = np.full((len(l1), size), np.nan, np.float32)
    entries, terms = np.empty(studied, np.int64), np.empty((studied, 3))
    for row in range(len(l1)):
        for _ in range(MOST_SWEEPS):
            upcoming, worst = bounds[:-1].copy(), 0.0
            for v in range(shared.max() + 1):
                count = 0
                for k in range(studied):
                    j = upcoming[k]
                    if j < bounds[k + 1] and shared[j] == v:
                        others = later[j] + sum_of_earlier(studies, j, effect)
                        terms[count, _PULL], terms[count, _L1] = z[j] / root[k] - others, l1[row, k]
                        terms[count, _CURVATURE], entries[count] = 1 + delta[k], j
                        count, upcoming[k] = count + 1, j + 1
                moves = False
                for i in range(count):
                    terms[i, _CURVATURE] += c * count
                    moves |= abs(terms[i, _PULL]) > terms[i, _L1]
                push = _push(terms, count, c) if moves and c else 0.0
                for i in range(count):
                    new = _effect(terms, i, push)
                    worst = max(worst, abs(new - effect[entries[i]]) / terms[i, _L1])
                    settle(studies, entries[i], new, effect, later)
            if worst <= TOLERANCE:
                for j in range(size):
                    path[row, j] = effect[j]
                break
    return path
