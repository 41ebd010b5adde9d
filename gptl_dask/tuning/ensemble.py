"""Choosing among each method's candidates, and weighting the choices into one score."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import nnls

from gptl_dask.methods.base import Team
from gptl_dask.tuning.judge import Judge
from gptl_dask.types import Bools, Floats, Ints

_LEEWAY = 0.35  # The prior SD of a member's weight, as a share of the whole score.
_HURDLE = 0.3  # The z that a member needs for a weight, if none is expected.
_SCALE_SD = 0.5  # The prior SD of the score's size, as a share of the size.
_ALIKE = 0.9, 0.98


@dataclass(frozen=True)
class Member:
    """A source's score or a method's, with its candidates' held-out scores."""

    scores: Floats  # [row, candidate]
    teams: Sequence[Team]
    eligible: bool  # To have weight in the final score.
    expected: float = 0.0  # Its weight, before the held-out data are seen.


@dataclass(frozen=True)
class Pick:
    """A weighted sum of a member's candidates."""

    candidates: list[int]
    weights: Floats
    names: list[str]  # Of the candidates, if they are to be reported one by one.


@dataclass(frozen=True)
class Choice:
    picks: list[Pick]
    weights: Floats  # Of each member's pick in the final score.

    def scores(self, members: Sequence[Member]) -> Floats:
        """Each member's pick, as `[row, member]`."""
        return _summed(members, self.picks)


def _summed(members: Sequence[Member], picks: Sequence[Pick]) -> Floats:
    pairs = zip(members, picks, strict=True)
    return np.column_stack([m.scores[:, pick.candidates] @ pick.weights for m, pick in pairs])


def best_candidate(judge: Judge, scores: Floats) -> int:
    """The first of those that tie to within rounding, so that rounding does not choose."""
    r = judge.correlations(scores)
    return int(np.argmax(r >= r.max() - 1e-7))


def _least_squares(gram: Floats, goal: Floats, ridge: float, *, signed: bool) -> Floats:
    factor = np.linalg.cholesky(gram + ridge * np.eye(len(goal)))
    whitened = np.linalg.solve(factor, goal)
    return np.asarray(
        np.linalg.solve(factor.T, whitened) if signed else nnls(factor.T, whitened)[0]
    )


def _steadied(gram: Floats, r: Floats, fitted: Floats, expected: Floats, n: float) -> Floats:
    """The posterior mode of standardised scores' proportions, and then that of their sum's size."""
    r2, size = max(float(fitted @ r), 1 / n), float(expected @ gram @ expected) ** 0.5
    ridge = 1 / (_LEEWAY**2 * n * r2)
    goal = r + ridge * expected * r2**0.5 / size - _HURDLE / n**0.5 * (expected == 0)
    found = _least_squares(gram, goal, ridge, signed=False)
    if not found.any():
        return found
    found /= float(found @ gram @ found) ** 0.5
    seen = float(found @ r)
    prior = 1 / (_SCALE_SD * max(size, seen)) ** 2
    return found * max((n * seen + prior * size) / (n + prior), 0)


def regress(
    judge: Judge, scores: Floats, *, signed: bool, expected: Floats | None = None
) -> Floats:
    """The least-squares weights of the trait on the scores. Unless `signed`, none is negative.

    They are drawn towards any `expected` ones, as far as data are lacking.
    """
    norms, weights = judge.norms(scores), np.zeros(scores.shape[1])
    if len(used := np.flatnonzero(norms > 0)):
        units = scores[:, used] / norms[used]
        gram, r = judge.gram(units), judge.correlations(units)
        # Scores are often all but equal. A trace of ridge shares the weight among them stably.
        found = _least_squares(gram, r, 1e-4 * (len(used) > 1), signed=signed)
        if expected is not None and expected[used].any():
            n = judge.yy / judge.variance
            found = _steadied(gram, r, found, expected[used] * norms[used] / judge.yy**0.5, n)
        weights[used] = found * judge.yy**0.5 / norms[used]
    return weights


def _field(judge: Judge, scores: Floats, team: Team) -> Pick:
    chosen = [slot[best_candidate(judge, scores[:, slot])] for slot in team.slots.values()]
    if len(chosen) == 1:
        return Pick(chosen, np.ones(1), [])
    weights = regress(judge, scores[:, chosen], signed=team.signed)
    if team.signed:
        return Pick(chosen, weights, list(team.slots))
    used = np.flatnonzero(weights) if weights.any() else [0]
    return Pick([chosen[k] for k in used], weights[used], [])


def choose(
    judge: Judge, members: Sequence[Member], ensemble: bool, rows: Bools | None = None
) -> Choice:
    """From these `rows`, or all.

    The weights are non-negative least squares, which also puts the score on the trait's scale.
    Without `ensemble`, only the best eligible member gets one: its slope.
    """
    if rows is not None:
        judge, members = judge[rows], [replace(m, scores=m.scores[rows]) for m in members]
    picks = []
    for member in members:
        fielded = [_field(judge, member.scores, team) for team in member.teams]
        picks.append(fielded[best_candidate(judge, _summed([member] * len(fielded), fielded))])
    scores, weights = _summed(members, picks), np.zeros(len(members))
    used = np.flatnonzero([member.eligible for member in members] & (judge.norms(scores) > 0))
    if len(used) and not ensemble:
        used = used[[best_candidate(judge, scores[:, used])]]
    expected = np.array([member.expected for member in members])[used]
    weights[used] = regress(judge, scores[:, used], signed=False, expected=expected)
    return Choice(picks, weights)


def evenness(judge: Judge, sparse: Floats, even: Floats) -> float:
    """From 0 to 1: how far the sparse score is just one of the others. The trait has no part."""
    both = np.hstack([sparse, even])
    norms = judge.norms(both)
    correlations = judge.gram(both)[0] / np.where(norms[0] * norms > 0, norms[0] * norms, np.inf)
    return float(np.interp(correlations[1:].max(), _ALIKE, (0, 1)))


def for_refit(
    judge: Judge, members: Sequence[Member], choice: Choice, expected: Floats, share: float
) -> Floats:
    """The weights, where the members were judged with only this share of their final samples.

    With more samples, other members lead, so the `expected` weights make up the rest.
    """
    if share > 0.75 or not expected.any():
        return choice.weights
    score = choice.scores(members) @ expected[:, None]
    slope = regress(judge, score, signed=False, expected=np.ones(1))
    return np.asarray(share * choice.weights + (1 - share) * slope * expected)


def chosen_apart(
    judge: Judge, members: Sequence[Member], ensemble: bool, inside: Bools, overall: Choice
) -> Floats:
    """The rows `inside` of each member's score and the final one, as the other rows choose them.

    A member's pick depends on those rows, so each is put on the scale of its overall pick.
    """
    choice = choose(judge, members, ensemble, ~inside)
    picked = choice.scores(members)
    sizes, norms = judge.norms(overall.scores(members)), judge.norms(picked)
    scaled = picked[inside] * sizes / np.where(norms > 0, norms, 1)
    return np.column_stack([scaled, picked[inside] @ choice.weights])


def cross_fitted(
    judge: Judge, members: Sequence[Member], ensemble: bool, folds: Ints, overall: Choice
) -> Floats:
    """Every row's scores, with each choice made on the other folds."""
    scores = np.empty((len(folds), len(members) + 1))
    for fold in np.unique(folds):
        scores[folds == fold] = chosen_apart(judge, members, ensemble, folds == fold, overall)
    return scores
