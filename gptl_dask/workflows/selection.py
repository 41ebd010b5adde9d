"""From the training problems to the final score: tune, refit, combine, check and test."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gptl_dask.errors import GptlError
from gptl_dask.execution.executor import Executor
from gptl_dask.passes.panel import Panel
from gptl_dask.passes.scoring import score_panel
from gptl_dask.tuning import ensemble, metrics
from gptl_dask.tuning.judge import Judge
from gptl_dask.tuning.search import Fold, Trial, Winner, not_converged, recover, refit, search
from gptl_dask.types import Floats
from gptl_dask.workflows.cohort import People
from gptl_dask.workflows.held_out import HeldOut, held_out
from gptl_dask.workflows.plan import Entry, Plan
from gptl_dask.workflows.training import Training, mean_of_priors

log = logging.getLogger(__name__)

ACCURACY_COLUMNS = ["score", "set", "n", "r", "r2", "r2_se", "slope"]


@dataclass(frozen=True)
class Selection:
    """The scores are the sources and then the methods."""

    names: list[str]
    effects: Floats  # [variant, score]. A source's are multiplied by its scale.
    coefficients: Floats  # Of each score in the final one.
    winners: dict[str, Winner]
    curves: dict[str, pd.DataFrame]
    accuracy: pd.DataFrame
    held_out_accuracy: pd.DataFrame
    facts: dict[str, Any]

    @property
    def weights(self) -> Floats:
        return np.asarray(self.effects @ self.coefficients)


@dataclass(frozen=True)
class _Tuned:
    entries: list[Entry]
    winners: list[Winner]
    coefficients: Floats
    curves: dict[str, pd.DataFrame]
    measured: pd.DataFrame | None


def _untuned(executor: Executor, plan: Plan, training: Training, tested: bool) -> _Tuned:
    final, priors = training.problems[-1], len(training.priors.names)
    gives_rss = final.target.gives_rss
    entries = [
        e
        for e in plan.entries
        if e.eligible or (tested and e.method.is_fixed(e.options, gives_rss))
    ]
    chosen = [(Trial(e.method, e.options), e.method.grid(final, e.options)[0]) for e in entries]
    coefficients = np.append(np.zeros(priors), [entry.eligible for entry in entries])
    return _Tuned(entries, refit(executor, final, chosen), coefficients, {}, None)


def _tuned(executor: Executor, plan: Plan, training: Training, held: HeldOut) -> _Tuned:
    judge, final = held.judge, training.problems[-1]
    scaled = [
        scores * scale
        for scores, scale in zip(training.prior_scores, training.scales, strict=False)
    ]
    folds = [
        Fold(problem, scorer, mean_of_priors(scores))
        for problem, scorer, scores in zip(training.problems, held.scorers, scaled, strict=False)
    ]
    trials = [Trial(entry.method, entry.options) for entry in plan.entries]
    search(executor, folds, final, trials, judge, held.adjust)

    pairs = list(zip(plan.entries, trials, strict=True))
    left = [(entry, trial) for entry, trial in pairs if trial.settings]
    for entry, trial in pairs:
        if not trial.settings and (entry.required or not any(e.eligible for e, _ in left)):
            raise not_converged(entry.method)
    sources = held.adjust(np.concatenate(scaled))
    count = sources.shape[1]
    members = [sources[:, [k]] for k in range(count)] + [trial.scores for _, trial in left]
    eligible = np.array([plan.ensemble] * count + [entry.eligible for entry, _ in left])
    choice = ensemble.choose(judge, members, eligible, plan.ensemble)

    picks = list(zip((trial for _, trial in left), choice.picks[count:], strict=True))
    if len(training.problems) > len(folds):
        winners = refit(executor, final, [(trial, trial.settings[pick]) for trial, pick in picks])
    else:
        winners = [recover(final, trial, pick) for trial, pick in picks]
    curves = {
        entry.name: pd.DataFrame(trial.settings).assign(r=judge.correlations(scores))
        for (entry, trial), scores in zip(left, members[count:], strict=True)
    }
    measured = None
    if held.witnesses:
        honest = ensemble.cross_fitted(judge, members, eligible, plan.ensemble, held.labels, choice)
        honest[:, :count] = held.adjust(np.concatenate(training.prior_scores))
        measured = held.accuracy(honest, count)
    return _Tuned([entry for entry, _ in left], winners, choice.weights, curves, measured)


def _within_variance(
    training: Training, weights: Floats, held: HeldOut | None
) -> tuple[float, float]:
    """The factor that keeps the score's variance within the trait's, and the share that results."""
    if not weights.any():
        log.warning("No score predicts the held-out samples, so every weight is 0")
        return 1.0, 0.0
    share = training.variance_share(weights)
    if held and not training.from_cohort:
        # The cohort that set the scale may measure the trait in other units than the statistics.
        target = training.problems[-1].target
        share *= float(target.yy[0]) / target.n / (held.judge.yy / held.n)
    if share <= 1 + 1e-4:
        return 1.0, share
    if not held:
        raise GptlError(
            f"The fitted score has {share:.3g} times the variance of the trait, so there is no "
            "result. Either the prior is on another scale (leave prior_scale out), or the blocks "
            "ignore too much LD (use --blocks dense), or an LD panel needs more shrinkage. "
            "--folds would also correct the scale."
        )
    log.info("The score is scaled by %.3f, to have no more variance than the trait", share**-0.5)
    return share**-0.5, 1.0


def select(
    executor: Executor,
    plan: Plan,
    training: Training,
    panel: Panel | None,
    people: People | None,
    trait: str,
) -> Selection:
    """`panel` and `people` are the cohort's, if there is one."""
    splits, priors = training.splits, training.priors
    tested = bool(splits and len(splits.test))
    held = held_out(training, panel, people, trait)
    tuned = (
        _tuned(executor, plan, training, held)
        if held
        else _untuned(executor, plan, training, tested)
    )

    scaled = priors.weights * training.scales[-1]
    columns = []
    for entry, winner in zip(tuned.entries, tuned.winners, strict=True):
        columns.append(entry.method.transfers * mean_of_priors(scaled))
        columns[-1][training.fitted] += winner.effects
    effects = np.column_stack([scaled, *columns])
    if panel is not None:
        effects[panel.rows < 0] = 0  # What the cohort lacks was neither tuned nor tested.
    calibrated = held is not None
    factor, share = _within_variance(training, effects @ tuned.coefficients, held)
    coefficients = tuned.coefficients * factor

    names = [f"source:{name}" for name in priors.names] + [entry.name for entry in tuned.entries]
    rows = names + ["ensemble" if plan.ensemble else "final"] * calibrated
    accuracy = tuning = pd.DataFrame(columns=ACCURACY_COLUMNS)
    if tuned.measured is not None:
        accuracy = tuning = tuned.measured.assign(score=rows)[ACCURACY_COLUMNS]
    if tested and splits and panel is not None and people:
        methods, final = effects[:, len(priors.names) :], [effects @ coefficients] * calibrated
        weights = np.column_stack([priors.weights, methods, *final])
        scores = score_panel(
            executor, panel, splits.test, weights, training.mean[:, None], "Testing"
        )
        adjustment = people.adjustment(splits.test)
        y = adjustment.trait(people.traits[trait][splits.test], f"{trait} in the test samples")
        measured = metrics.accuracy(Judge.of(y), adjustment.scores(scores), len(y), adjustment.dof)
        accuracy = measured.assign(score=rows, set="test")[ACCURACY_COLUMNS]
    winners = {
        entry.name: winner for entry, winner in zip(tuned.entries, tuned.winners, strict=True)
    }
    facts = {"training_variance_share": share, "variance_cap_factor": factor}
    return Selection(names, effects, coefficients, winners, tuned.curves, accuracy, tuning, facts)
