"""One-variant regressions, from the moments."""

import numpy as np
import pandas as pd
from scipy import special

from gptl_dask.types import Array, Floats, Ints

CHI_SQUARE_MEDIAN = 0.455

_COLUMNS = [
    "chromosome", "base_pair_location", "effect_allele", "other_allele", "beta", "standard_error",
    "effect_allele_frequency", "p_value", "rsid", "n", "neg_log_10_p_value",
]  # fmt: skip


def neg_log10_p(t: Floats, dof: int) -> Floats:
    """Two-sided, for Student's t, and accurate where P itself is below the range of a double."""
    p = 2 * special.stdtr(dof, -np.abs(t))
    tiny = p < 1e-300
    log_p = np.log(np.where(tiny, 1, p))
    # The incomplete beta function's leading term, and its series in dof/t².
    a, ratio = dof / 2, dof / t[tiny] ** 2
    series, term = np.ones_like(ratio), np.ones_like(ratio)
    for k in range(8):
        term *= -ratio * (k + 0.5) / (a + 1 + k)
        series += term
    leading = -a * np.log1p(1 / ratio) + np.log1p(ratio) / 2 - np.log(a) - special.betaln(a, 0.5)
    log_p[tiny] = leading + np.log(series)
    return np.asarray(0 - log_p / np.log(10))


def inverse_variance(values: Array, variance: Floats, variant: Ints) -> tuple[Floats, Floats]:
    """The fixed-effect meta-analysis of the rows that have each `variant`, and its variance."""
    precision = np.bincount(variant, 1 / variance)
    sums = np.zeros((len(precision), *values.shape[1:]))
    np.add.at(sums, variant, (values.T / variance).T)
    return (sums.T / precision).T, 1 / precision


def regressions(
    variants: pd.DataFrame, mean: Floats, diagonal: Floats, xy: Floats, yy: float, n: int, dof: int
) -> pd.DataFrame:
    """GWAS-SSF columns. `dof` is before the variant; one that does not vary gets no estimate."""
    diagonal = np.where(diagonal > 0, diagonal, np.nan)
    beta = xy / diagonal
    error = np.sqrt(np.maximum(yy - beta * xy, 1e-15 * yy) / (dof - 1) / diagonal)
    surprise = neg_log10_p(beta / error, dof - 1)
    table = variants.rename(columns={"id": "rsid", "position": "base_pair_location"}).assign(
        beta=beta,
        standard_error=error,
        effect_allele_frequency=mean / 2,
        p_value=10**-surprise,
        n=n,
        neg_log_10_p_value=surprise,
    )
    return table[_COLUMNS].reset_index(drop=True)
