"""Accuracy. Traits and scores come here already centred and adjusted."""

import numpy as np
import pandas as pd

from gptl_dask.tuning.judge import Judge
from gptl_dask.types import Floats

_Z95 = 1.959963984540054


def _standardised(values: Floats) -> Floats:
    sd = np.sqrt((values * values).mean(axis=0))
    return np.asarray(values / np.where(sd > 0, sd, 1))


def accuracy(judge: Judge, scores: Floats, n: int, dof: int) -> pd.DataFrame:
    """A row for each column of `scores`. `dof` is n, less the rank of what was projected out."""
    r, norms = judge.correlations(scores), judge.norms(scores)
    # The second term keeps the error from vanishing at r = 0, where dof·r² is χ² on one degree.
    error = (1 - r * r) * np.sqrt(4 * r * r / dof + 2 / dof**2)
    slope = r * judge.yy**0.5 / np.where(norms > 0, norms, np.nan)
    return pd.DataFrame({"n": n, "r": r, "r2": r * r, "r2_se": error, "slope": slope})


def intervals(trait: Floats, scores: Floats, dof: int) -> pd.DataFrame:
    """95% intervals: Fisher's for r, and a paired one for each r² less that of the first score."""
    r = Judge.of(trait).correlations(scores)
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
