"""Accuracy. Traits and scores come here already centred and adjusted."""

import numpy as np
import pandas as pd

from gptl_dask.types import Floats

_Z95 = 1.959963984540054


def _standardised(values: Floats) -> Floats:
    sd = np.sqrt((values * values).mean(axis=0))
    return np.asarray(values / np.where(sd > 0, sd, 1))


def correlations(trait: Floats, scores: Floats) -> Floats:
    """Of the trait with each column. A constant score has 0."""
    norms = np.sqrt(np.einsum("ij,ij->j", scores, scores) * (trait @ trait))
    return np.asarray(trait @ scores / np.where(norms > 0, norms, 1))


def accuracy(trait: Floats, scores: Floats, dof: int) -> pd.DataFrame:
    """A row for each column of `scores`. `dof` is n, less the rank of what was projected out."""
    r = correlations(trait, scores)
    squares = np.einsum("ij,ij->j", scores, scores)
    # The second term keeps the error from vanishing at r = 0, where dof·r² is χ² on one degree.
    error = (1 - r * r) * np.sqrt(4 * r * r / dof + 2 / dof**2)
    slope = trait @ scores / np.where(squares > 0, squares, np.nan)
    return pd.DataFrame({"n": len(trait), "r": r, "r2": r * r, "r2_se": error, "slope": slope})


def intervals(trait: Floats, scores: Floats, dof: int) -> pd.DataFrame:
    """95% intervals: Fisher's for r, and a paired one for each r² less that of the first score."""
    r = correlations(trait, scores)
    centre, half = np.arctanh(r.clip(-1 + 1e-15, 1 - 1e-15)), _Z95 / np.sqrt(max(dof - 2, 1))
    y, x = _standardised(trait)[:, None], _standardised(scores)
    influence = 2 * r * (x * y - r * (x * x + y * y) / 2)
    gain, spread = (
        r * r - r[0] ** 2,
        _Z95 * (influence - influence[:, :1]).std(axis=0) / np.sqrt(dof),
    )
    return pd.DataFrame(
        {
            "r_low": np.tanh(centre - half),
            "r_high": np.tanh(centre + half),
            "r2_gain": gain,
            "r2_gain_low": gain - spread,
            "r2_gain_high": gain + spread,
        }
    )
