"""What is known of a variant beforehand, which may change its chance of having an effect."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from gptl_dask.methods.base import Population, Problem
from gptl_dask.methods.joint import correlations
from gptl_dask.types import Floats, Singles

_OF_PRIORS = ("prior_size", "prior_association", "prior_region")
_REGION = 65  # Variants.
_EXPECTED = 0.7  # The coefficient of each of those, for a prior that clearly predicts the trait.
_HIT, _LOCUS = 14.0, 129  # The χ² from which a source has a hit, and the variants around it.
_NEAR_HITS, _FEW_HITS = 0.85, 0.3


def names_of(problem: Problem, priors: int) -> tuple[str, ...]:
    given = problem.annotations.names if problem.annotations else ()
    return (*_OF_PRIORS * bool(priors), "heterozygosity", *(f"annotation_{name}" for name in given))


def expected(problem: Problem, priors: int) -> Floats:
    """Their coefficients, before the data are seen in full."""
    found, target = np.zeros(len(names_of(problem, priors))), problem.target
    if priors:
        z2 = (1 - problem.residual_ss / float(target.yy[0])) * target.dof
        found[: len(_OF_PRIORS)] = _EXPECTED * (1 - 1 / max(z2, 1))
    return found


def _size(squares: Floats) -> Floats:
    return np.log1p(squares / (squares.mean() or 1))


def features_of(problem: Problem, priors: int) -> Singles:
    """`[variant, feature]`, centred. A unit is a large difference in each."""
    diagonal, columns = problem.target.diagonal, list[Floats]()
    if priors:
        own = np.square(problem.priors).sum(axis=1) * diagonal
        implied = problem.target.xy[:, 0] - problem.residual
        region = uniform_filter1d(own, _REGION).clip(0)
        squares = own, implied**2 / np.where(diagonal > 0, diagonal, np.inf), region
        columns += map(_size, squares)
    columns.append(np.log(np.maximum(diagonal / diagonal.mean(), 0.01)) / 2)
    for values in problem.annotations.values.T if problem.annotations else ():
        # A mark is 0 or 1 however rare it is, and a measure is in units of about two SDs.
        centred = values - values.mean(dtype=np.float64)
        unit = 2 * (centred**2).mean() / (np.abs(centred).mean() or 1) or 1
        columns.append(centred / unit)
    return np.stack([(each - each.mean()).astype(np.float32) for each in columns], axis=1)


def nearness(sources: Sequence[Population], size: int) -> Floats:
    """The log-odds that each variant gains, of an effect that the target alone has.

    Another population tags an untyped cause with other variants, so most of these effects lie near
    the sources' hits. They add nothing to the sources' likelihood, so no evidence counts twice.
    """
    excess = np.zeros(size)
    for source in sources:
        chi2 = correlations(source.statistics)[source.rows] ** 2 * source.statistics.n
        excess = np.maximum(excess, (chi2 - _HIT) * (source.rows >= 0))
    around = uniform_filter1d(maximum_filter1d(excess, _LOCUS), _LOCUS).clip(0)
    return np.asarray(np.log1p(_NEAR_HITS * (around - around.mean()) / (around.mean() + _FEW_HITS)))
