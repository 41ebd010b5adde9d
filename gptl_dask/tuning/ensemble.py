"""Choosing each method's candidate, and weighting the choices into one score."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from gptl_dask.tuning.judge import Judge
from gptl_dask.types import Bools, Floats, Ints


@dataclass(frozen=True)
class Choice:
    picks: list[int]  # Each member's best candidate.
    weights: Floats  # Of each member's pick in the final score.


def _picked(members: Sequence[Floats], picks: Sequence[int], rows: Bools | slice) -> Floats:
    return np.column_stack(
        [scores[rows, pick] for scores, pick in zip(members, picks, strict=True)]
    )


def best_candidate(judge: Judge, scores: Floats) -> int:
    """The first of those that tie to within rounding, so that rounding does not choose."""
    r = judge.correlations(scores)
    return int(np.argmax(r >= r.max() - 1e-7))


def choose(judge: Judge, members: Sequence[Floats], eligible: Bools, ensemble: bool) -> Choice:
    """Members are `[sample, candidate]` held-out scores, of which the `eligible` may get weight.

    The weights are non-negative least squares, which also puts the score on the trait's scale.
    Without `ensemble`, only the best eligible member gets one: its slope.
    """
    picks = [best_candidate(judge, scores) for scores in members]
    scores = _picked(members, picks, slice(None))
    norms = judge.norms(scores)
    used = np.flatnonzero(eligible & (norms > 0))
    weights = np.zeros(len(members))
    if len(used) and not ensemble:
        used = used[[best_candidate(judge, scores[:, used])]]
    if len(used):
        # Members are often all but equal. A trace of ridge shares the weight among them stably.
        units = scores[:, used] / norms[used]
        factor = np.linalg.cholesky(judge.gram(units) + 1e-4 * ensemble * np.eye(len(used)))
        goal = np.linalg.solve(factor, judge.correlations(units))
        weights[used] = nnls(factor.T, goal)[0] * judge.yy**0.5 / norms[used]
    return Choice(picks, weights)


def cross_fitted(
    judge: Judge,
    members: Sequence[Floats],
    eligible: Bools,
    ensemble: bool,
    folds: Ints,
    overall: Choice,
) -> Floats:
    """Each member's score and then the final one, with every choice made on the other folds.

    A member's pick differs from fold to fold, so each is put on the scale of its overall pick.
    """
    sizes = judge.norms(_picked(members, overall.picks, slice(None)))
    scores = np.empty((len(folds), len(members) + 1))
    for fold in np.unique(folds):
        inside = folds == fold
        choice = choose(judge[~inside], [each[~inside] for each in members], eligible, ensemble)
        picked = _picked(members, choice.picks, slice(None))
        norms = judge.norms(picked)
        scores[inside, :-1] = picked[inside] * sizes / np.where(norms > 0, norms, 1)
        scores[inside, -1] = picked[inside] @ choice.weights
    return scores
