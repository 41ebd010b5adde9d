"""Cases and controls: logistic regressions on a score, and the measures that come from them.

A `basis` is orthonormal, and spans the intercept and the covariates.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from gptl_dask.types import Bools, Floats

TAILS = (10, 5, 2)
"""The percentages at either end of a score that are set against each other."""
COLUMNS = [
    "cases", "auc", "auc_gain", "nagelkerke_r2", "liability_r2", "or_per_sd",
    *(f"or_top_{tail}" for tail in TAILS),
]  # fmt: skip

_PRIOR_SD = 2.5  # Of the log-odds per SD, in calibration. It only matters where they separate.
_SEPARATED = 15.0  # Log-odds per SD that only a perfect separation reaches.


@dataclass(frozen=True)
class _Logistic:
    log_odds: Floats
    slope: float  # Of the last column.
    likelihood: float  # Its logarithm.


def _logistic(cases: Bools, x: Floats, precision: float = 0.0) -> _Logistic:
    """Newton's method, with a normal prior of this precision on the last coefficient."""
    ridge, sign = np.append(np.zeros(x.shape[1] - 1), precision), np.where(cases, 1.0, -1.0)

    def height(b: Floats) -> float:
        return float(special.log_expit(sign * (x @ b)).sum() - ridge @ b**2 / 2)

    b = np.zeros(x.shape[1])
    now = height(b)
    for _ in range(100):
        chance = special.expit(x @ b)
        curvature = (x.T * (chance * (1 - chance))) @ x + np.diag(ridge)
        step = np.linalg.lstsq(curvature, x.T @ (cases - chance) - ridge * b)[0]
        while (new := height(b + step)) < now - 1e-9:
            step /= 2
        b, now, gain = b + step, new, new - now
        if gain < 1e-9:
            break
    return _Logistic(x @ b, float(b[-1]), now)


def _with(basis: Floats, *columns: Floats | Bools) -> Floats:
    return np.column_stack([basis * len(basis) ** 0.5, *columns])


def calibration(cases: Bools, basis: Floats, score: Floats) -> float:
    """The factor that turns a score into log-odds."""
    sd = float(score.std())
    return _logistic(cases, _with(basis, score / sd), _PRIOR_SD**-2).slope / sd


def _auc(cases: Bools, values: Floats) -> float:
    ranks, count = pd.Series(values.round(10)).rank().to_numpy(), np.count_nonzero(cases)
    return float((ranks[cases].mean() - (count + 1) / 2) / (len(cases) - count))


def _top_against_bottom(cases: Bools, basis: Floats, score: Floats, percent: int) -> float:
    low, high = np.percentile(score, [percent, 100 - percent])
    bottom, top = score <= low, score >= high
    if low == high or not all(0 < cases[tail].mean() < 1 for tail in (bottom, top)):
        return np.nan
    return float(np.exp(_logistic(cases, _with(basis, ~(top | bottom), top)).slope))


def liability_r2(r2: Floats, prevalence: float, share: float) -> Floats:
    """From R² on the 0/1 scale, in a sample with this `share` of cases (Lee et al. 2012)."""
    threshold, k = -special.ndtri(prevalence), prevalence
    density = np.exp(-(threshold**2) / 2) / np.sqrt(2 * np.pi)
    factor = (k * (1 - k) / density) ** 2 / (share * (1 - share))
    shift = density / k * (share - k) / (1 - k)
    return np.asarray(r2 * factor / (1 + r2 * factor * shift * (shift - threshold)))


def measures(cases: Bools, basis: Floats, scores: Floats) -> pd.DataFrame:
    """A row for each column of centred `scores`. The slope is that of the log-odds."""
    n, rows = len(cases), []
    null, base = (_logistic(cases, _with(each)) for each in (basis[:, :1], basis))
    most, base_auc = -np.expm1(2 * null.likelihood / n), _auc(cases, base.log_odds)

    def nagelkerke(model: _Logistic) -> float:
        return float(-np.expm1(2 * (null.likelihood - model.likelihood) / n) / most)

    for score in scores.T:
        sd = score.std(ddof=1)
        full = _logistic(cases, _with(basis, score / sd)) if sd else base
        slope = full.slope if sd and abs(full.slope) < _SEPARATED else np.nan
        # A score that predicts the opposite must not get the AUC of its mirror image.
        log_odds = full.log_odds - 2 * min(full.slope, 0) * score / (sd or np.inf)
        rows.append(
            {
                "slope": slope / (sd or 1),
                "cases": np.count_nonzero(cases),
                "auc": (auc := _auc(cases, log_odds)),
                "auc_gain": auc - base_auc,
                "nagelkerke_r2": nagelkerke(full) - nagelkerke(base),
                "or_per_sd": np.exp(slope),
            }
            | {f"or_top_{k}": _top_against_bottom(cases, basis, score, k) for k in TAILS}
        )
    return pd.DataFrame(rows)
