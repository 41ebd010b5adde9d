"""Draws from the generalised inverse Gaussian, whose density is x^(λ−1)·exp(−(ρx + χ/x)/2).

With ω = √(ρχ) and λ ≥ 0, the distance t of log x from its mode has the concave log density
−α(cosh t − 1) − λ(eᵗ − t − 1), where α = √(ω² + λ²) − λ. A flat top with a tangent at either end
bounds that for any ω (Devroye 2014). A negative λ is the reciprocal.
"""

import numpy as np

from gptl_dask.kernels.jit import helper

_LEAST_FOR_NORMAL = 0.01  # Below this ω, under a third of normal proposals would pass.


@helper
def _fall(t: float, grown: float, alpha: float, order: float) -> tuple[float, float]:
    """How far the log density is below its peak, and its slope. `grown` is eᵗ."""
    shrunk = 1 / grown
    depth = alpha * ((grown + shrunk) / 2 - 1) + order * (grown - t - 1)
    return depth, alpha * (grown - shrunk) / 2 + order * (grown - 1)


@helper
def _reach(curvature: float) -> float:
    """eᵗ, where curvature·(cosh t − 1) is 1."""
    return float(1 + (1 + np.sqrt(1 + 2 * curvature)) / curvature)


@helper
def _standard(rng: np.random.Generator, order: float, omega: float) -> float:
    """ω·x for ρ = χ = ω, which stays in range however small ω is."""
    if order == 0.5:
        # The reciprocal of an inverse Gaussian (Michael, Schucany and Haas 1976).
        square = rng.standard_normal() ** 2
        larger = omega + square / 2 + np.sqrt(square * (omega + square / 4))
        return float(larger if rng.random() * (larger + omega) < larger else omega**2 / larger)
    if order == 0 and omega > _LEAST_FOR_NORMAL:
        # u = 2√ω·sinh(t/2) has the normal density over √(1 + u²/4ω).
        while True:
            half = rng.standard_normal() / 2
            square = omega + half * half
            if rng.random() ** 2 * square <= omega:
                return float((half + np.sqrt(square)) ** 2)
    peak = np.sqrt(omega * omega + order * order) + order
    alpha, grown = omega * omega / peak, _reach(peak - order)
    right = left = np.log(grown)
    drop_right, slope_right = drop_left, slope_left = _fall(right, grown, alpha, order)
    if order:
        left = min(np.log(_reach(alpha)), 1 / order + np.sqrt(2 / order))
        drop_left, slope_left = _fall(-left, np.exp(-left), alpha, order)
    # Each tangent meets the flat top at one of these, and has the mass 1/slope beyond it.
    tail_right, tail_left = 1 / slope_right, 1 / abs(slope_left)
    high, low = right - drop_right * tail_right, drop_left * tail_left - left
    while True:
        t = low - tail_left + rng.random() * (tail_left + high - low + tail_right)
        allowed = rng.standard_exponential()
        if not low <= t <= high:
            beyond = rng.standard_exponential()
            t = low - beyond * tail_left if t < low else high + beyond * tail_right
            allowed += beyond
        grown = np.exp(t)
        if _fall(t, grown, alpha, order)[0] <= allowed:
            return float(peak * grown)


@helper
def gig(rng: np.random.Generator, order: float, rho: float, chi: float) -> float:
    # Beyond these limits the law no longer changes in double precision, or is a point.
    omega = min(max(np.sqrt(rho * chi), 1e-100), 1e10)
    scaled = _standard(rng, abs(order), omega)
    return scaled / rho if order >= 0 else chi / scaled
