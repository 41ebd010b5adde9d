"""The PRS-CSx chain on one chromosome."""

from dataclasses import dataclass

import numpy as np

from gptl_dask.errors import GptlError
from gptl_dask.kernels.shrinkage import run_chain
from gptl_dask.kernels.studies import WIDTH, Studies, sizes_of
from gptl_dask.types import Floats, Ints, Singles

ITERATIONS = 1000
"""For each population."""


@dataclass(frozen=True)
class Chain:
    """The prior, and the length of the run. A `phi` of None is learned."""

    a: float
    b: float
    phi: float | None
    iterations: int
    burn_in: int
    thin: int = 1
    keeps_draws: bool = False

    def __post_init__(self) -> None:
        if not all(0 < x < np.inf for x in (self.a, self.b, self.phi or self.phi is None)):
            raise GptlError("--a, --b and --phi must be above 0.")
        if self.thin < 1 or not 0 <= self.burn_in <= self.iterations - self.thin:
            raise GptlError(
                f"--n_iter={self.iterations}, --n_burnin={self.burn_in} and --thin={self.thin} "
                "leave no sample."
            )

    @property
    def kept_at(self) -> Ints:
        kept = np.arange(self.burn_in + self.thin - 1, self.iterations, self.thin)
        return kept if self.keeps_draws else kept[:0]


@dataclass(frozen=True)
class Posterior:
    """Of each entry's standardised effect, and of each variant's ψ."""

    mean: Floats
    variance: Floats
    draws: Singles  # [entry, draw]
    psi: Floats
    phi: float
    sizes: Floats  # For each population, b'Rb of half the mean's change over the run, and of it.


def sample(studies: Studies, chain: Chain, rng: np.random.Generator) -> Posterior:
    mean, drift, square, draws, psi, phi = run_chain(
        studies, float(chain.a), float(chain.b), float(chain.phi or np.nan), chain.iterations,
        chain.burn_in, chain.kept_at, rng,
    )  # fmt: skip
    root = np.repeat(studies.n, np.diff(studies.bounds)) ** 0.5
    variance = (square - mean**2) / root**2
    sizes = [sizes_of(studies, np.pad(b, (0, WIDTH)).astype(np.float32)) for b in (drift, mean)]
    draws = np.divide(draws, root, dtype=np.float32).T
    return Posterior(mean / root, variance, draws, psi, phi, np.array(sizes))
