"""The PRS-CSx sampler for one chromosome, one variant at a time and with no Cholesky factor.

Effects are in units of z, so b = β·√n. Given the others, b[j] is normal with precision
(1 + 1/ψ[j])/σ² and mean (z[j] − Σᵢ≠ⱼ R[j,i]·b[i])/(1 + 1/ψ[j]). The running sums take these
moments, and not the draws.

The slow part is ψ[j]'s walk from near 0 to near 1 and back. Its updates need no LD once that sum is
known, so a variant with more evidence repeats them, up to 64 times a sweep.
"""

import numpy as np

from gptl_dask.kernels.buffers import aligned
from gptl_dask.kernels.gig import gig
from gptl_dask.kernels.jit import helper, kernel
from gptl_dask.kernels.studies import WIDTH, Studies, settle, sum_of_earlier
from gptl_dask.types import Floats, Ints, Singles

_MOST_REPEATS = 64


@helper
def _gamma(rng: np.random.Generator, shape: float) -> float:
    if shape == 1.5:  # The default, as half a χ² on three degrees of freedom.
        return rng.standard_exponential() + rng.standard_normal() ** 2 / 2
    return rng.standard_gamma(shape)


@kernel
def run_chain(
    studies: Studies,
    a: float,
    b: float,
    phi: float,
    iterations: int,
    burn_in: int,
    kept_at: Ints,
    rng: np.random.Generator,
) -> tuple[Floats, Floats, Floats, Singles, Floats, float]:
    """The mean of b, half its change over the run, the mean of b², draws, and the means of ψ and φ.

    The draws are those of the iterations `kept_at`. A `phi` of NaN is learned.
    """
    z, shared, bounds, n = studies.z, studies.shared, studies.bounds, studies.n
    size, variants, studied, learned = len(z), shared.max() + 1, len(n), np.isnan(phi)
    effect, later = aligned(size + WIDTH), aligned(size + WIDTH)
    psi, sd = np.ones(variants), np.ones(studied)
    mean, square, draws = np.zeros(size), np.zeros(size), np.empty((len(kept_at), size), np.float32)
    drift = np.zeros(size)
    mean_psi, mean_phi, phi, kept = np.zeros(variants), 0.0, 1.0 if learned else phi, 0
    having, (earlier, pull, drawn) = np.empty(studied, np.int64), np.empty((3, studied))
    for iteration in range(iterations):
        weight, rate = (iteration >= burn_in) / (iterations - burn_in), 0.0
        half = np.sign(2 * iteration + 1 - iterations - burn_in)
        upcoming, (explained, penalty) = bounds[:-1].copy(), np.zeros((2, studied))
        for v in range(variants):
            count, evidence = 0, 0.0
            for k in range(studied):
                j = upcoming[k]
                if j < bounds[k + 1] and shared[j] == v:
                    earlier[k] = sum_of_earlier(studies, j, effect)
                    pull[k], having[count] = z[j] - later[j] - earlier[k], k
                    count, evidence = count + 1, evidence + pull[k] ** 2 - 1
            repeats = 1 + int(min(max(evidence, 0.0) ** 2 / 4, _MOST_REPEATS - 1))
            local, delta, shrunk, shrunk_twice = psi[v], 0.0, 0.0, 0.0
            for _ in range(repeats):
                shrink, spread = local / (1 + local), 0.0
                root = np.sqrt(shrink)
                shrunk, shrunk_twice = shrunk + shrink, shrunk_twice + shrink * shrink
                for i in range(count):
                    k = having[i]
                    drawn[k] = shrink * pull[k] + root * (sd[k] * rng.standard_normal())
                    spread += drawn[k] * drawn[k] * (1 / (sd[k] * sd[k]))
                delta = _gamma(rng, a + b) / (local + phi)
                local = min(max(gig(rng, a - count / 2, 2 * delta, spread), 1e-30), 1.0)
            psi[v], rate, share = local, rate + delta, weight / repeats
            mean_psi[v] += weight * local
            for i in range(count):
                k = having[i]
                j, upcoming[k] = upcoming[k], upcoming[k] + 1
                settle(studies, j, drawn[k], effect, later)
                explained[k] += drawn[k] * (2 * (z[j] - earlier[k]) - drawn[k])
                penalty[k] += drawn[k] ** 2 / local
                mean[j] += share * shrunk * pull[k]
                drift[j] += half * share * shrunk * pull[k]
                square[j] += share * (shrunk_twice * pull[k] ** 2 + shrunk * sd[k] ** 2)
        for k in range(studied):
            scale = (max(n[k] - explained[k], 0.0) + penalty[k]) / 2
            sd[k] = np.sqrt(scale / rng.standard_gamma((n[k] + bounds[k + 1] - bounds[k]) / 2))
        if learned:
            rate += rng.standard_exponential() / (phi + 1)
            phi = rng.standard_gamma(variants * b + 0.5) / rate
        mean_phi += weight * phi
        if kept < len(kept_at) and iteration == kept_at[kept]:
            for j in range(size):
                draws[kept, j] = effect[j]
            kept += 1
    return mean, drift, square, draws, mean_psi, mean_phi
