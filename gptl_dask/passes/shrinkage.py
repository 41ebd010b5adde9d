"""PRS-CSx on one chromosome, from the blocks of its panels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gptl_dask.errors import GptlError
from gptl_dask.formats.prscs import Block
from gptl_dask.kernels.shrinkage import Studies, lower_rows, run_chain
from gptl_dask.passes.correlations import semidefinite
from gptl_dask.types import Floats, Ints, Singles


@dataclass(frozen=True)
class Chain:
    """The prior, and the length of the run. A `phi` of None is learned."""

    a: float
    b: float
    phi: float | None
    iterations: int
    burn_in: int
    thin: int
    keeps_draws: bool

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
class Study:
    """One population's variants on a chromosome, in the order of its blocks."""

    blocks: list[Block]
    z: Floats
    n: float
    shared: Ints  # Their places among the variants of all populations.


@dataclass(frozen=True)
class Posterior:
    """Of the standardised effects. The lists have an entry for each study."""

    mean: list[Floats]
    variance: list[Floats]
    draws: list[Singles]  # [variant, draw]
    psi: Floats
    phi: float


def sample(studies: Sequence[Study], chain: Chain, key: Sequence[int]) -> Posterior:
    blocks = [block for study in studies for block in study.blocks]
    sizes, bounds = (
        [len(block.rows) for block in blocks],
        np.cumsum([0, *(len(s.z) for s in studies)]),
    )
    n = np.array([study.n for study in studies], np.float64)
    joined = Studies(
        np.concatenate([lower_rows(semidefinite(block)[0]) for block in blocks]),
        np.repeat(np.cumsum(sizes) - sizes, sizes),
        np.concatenate([study.z for study in studies]),
        np.concatenate([study.shared for study in studies]),
        bounds,
        n,
    )
    mean, square, draws, psi, phi = run_chain(
        joined, float(chain.a), float(chain.b), float(chain.phi or np.nan), chain.iterations,
        chain.burn_in, chain.kept_at, np.random.Generator(np.random.SFC64(list(key))),
    )  # fmt: skip
    root, ends = np.repeat(n, np.diff(bounds)) ** 0.5, bounds[1:-1]
    return Posterior(
        np.split(mean / root, ends),
        np.split((square - mean**2) / root**2, ends),
        np.split((draws / root.astype(np.float32)).T, ends),
        psi,
        phi,
    )
