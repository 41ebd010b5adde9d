"""Fitting every candidate, scoring it on held-out samples, and recovering the winners."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gptl_dask.errors import GptlError
from gptl_dask.execution.executor import Executor
from gptl_dask.methods.base import Candidates, Method, Options, Problem, Setting
from gptl_dask.methods.driver import solve, solve_whole
from gptl_dask.methods.jobs import Job, Sink
from gptl_dask.methods.sampler import MOST_ERROR
from gptl_dask.stores import scratch
from gptl_dask.tuning.ensemble import Pick
from gptl_dask.tuning.judge import Judge, Scorer
from gptl_dask.types import Array, Floats, Singles

log = logging.getLogger(__name__)

MOST_EXTENSIONS = 2


@dataclass(frozen=True)
class Fold:
    """A training set, and the data that judge it."""

    problem: Problem
    scorer: Scorer
    baseline: Floats  # Its rows for b0.


@dataclass(frozen=True)
class Winner:
    setting: Setting  # For a sum of candidates, what they have in common.
    effects: Floats  # b − b0 for a method that transfers, else b.
    extras: dict[str, Array]
    diagnostics: dict[str, float]
    terms: Sequence[tuple[Setting, float]] = ()  # Of a sum: each candidate and its weight.


@dataclass(frozen=True)
class _Kept:
    """Where a candidate's results lie on disk."""

    stem: Path
    row: int
    extras: tuple[str, ...]
    diagnostics: dict[str, float]


@dataclass
class Trial:
    """A method's candidates so far. Those that cannot be used are only in `tried`."""

    method: Method
    options: Options
    tried: list[Setting] = field(default_factory=list)
    settings: list[Setting] = field(default_factory=list)
    columns: list[Floats] = field(default_factory=list)
    kept: list[_Kept] = field(default_factory=list)
    failed: int = 0  # To converge.

    @property
    def scores(self) -> Floats:
        """`[held-out sample, candidate]`, adjusted."""
        return np.column_stack(self.columns)

    def ranked(self, judge: Judge) -> list[Setting]:
        """Best first, and in the grid's order where only rounding differs."""
        order = np.argsort(-judge.correlations(self.scores).round(7), kind="stable")
        return [self.settings[k] for k in order]


def _file(stem: Path, cores: slice) -> Path:
    return Path(f"{stem}-{cores.start}")


def _score_and_keep(
    score: Callable[[Array], Floats],
    files: Sequence[Path],
    results: Mapping[int, Singles],
) -> dict[int, Floats]:
    if files:
        for number, values in results.items():
            scratch.save(files[number], values)
    effects = np.concatenate([values[:, 0] for values in results.values()])
    scores = score(effects.T)
    ends = np.cumsum([len(values) for values in results.values()])
    return dict(zip(results, np.split(scores, ends[:-1], axis=1), strict=True))


def _job(fold: Fold, solvers: list[Candidates], stems: Sequence[Path]) -> Job:
    def sink(cores: slice) -> Sink:
        files = [_file(stem, cores) for stem in stems]
        return partial(_score_and_keep, fold.scorer.part(cores), files)

    return Job(fold.problem, solvers, sink)


def _try(
    executor: Executor,
    folds: Sequence[Fold],
    wanted: Sequence[tuple[Trial, list[Setting]]],
    judge: Judge,
    adjust: Callable[[Floats], Floats],
    keep: bool,
    label: str,
) -> None:
    plans = [
        [
            (t, s)
            for t, settings in wanted
            for s in t.method.solvers(fold.problem, t.options, settings)
        ]
        for fold in folds
    ]
    solvers, stems = [[solver for _, solver in plan] for plan in plans], []
    if keep:
        place = executor.place(folds[0].problem, solvers)
        stems = [place / str(number) for number in range(len(plans[0]))]
    jobs = [_job(fold, own, stems) for fold, own in zip(folds, solvers, strict=True)]
    solved = solve(executor, jobs, label)
    baseline = np.concatenate([fold.baseline for fold in folds])[:, None]
    for number, (trial, solver) in enumerate(plans[0]):
        pooled = (
            np.concatenate([each.sunk.pop(number) for each in solved])
            + trial.method.transfers * baseline
        )
        finite = np.isfinite(pooled).all(axis=0)
        pooled = adjust(np.where(finite, pooled, 0))
        possible = judge.possible(pooled)
        found = [
            job.solvers[number].diagnostics(each.shared.get(number))
            for job, each in zip(jobs, solved, strict=True)
        ]
        for row, setting in enumerate(solver.settings):
            trial.tried.append(setting)
            converged = finite[row] and all(each[row].get("converged", 1) for each in found)
            trial.failed += not converged
            if converged and possible[row]:
                trial.settings.append(setting)
                trial.columns.append(pooled[:, row])
                if keep:
                    trial.kept.append(_Kept(stems[number], row, solver.extras, found[0][row]))


def search(
    executor: Executor,
    folds: Sequence[Fold],
    final: Problem,
    trials: Sequence[Trial],
    judge: Judge,
    adjust: Callable[[Floats], Floats],
) -> None:
    """Fill in the trials. If no refit follows, all results are kept on disk."""
    wanted = [(trial, trial.method.grid(final, trial.options)) for trial in trials]
    for extension in range(MOST_EXTENSIONS + 1):
        label = "Extending grids" if extension else "Fitting"
        _try(executor, folds, wanted, judge, adjust, folds[-1].problem is final, label)
        active = [trial for trial, _ in wanted if trial.settings]
        wanted = [
            (trial, more)
            for trial in active
            if (more := trial.method.beyond(final, trial.options, trial.tried, trial.ranked(judge)))
        ]
        if not wanted:
            break
    for trial in trials:
        if failed := trial.failed:
            log.warning(
                "%s: %d candidates did not converge, and are left out",
                trial.method.name,
                failed,
            )


def not_converged(method: Method) -> GptlError:
    remedy = "more iterations" if "burn_in" in method.parameters else "stronger shrinkage"
    return GptlError(
        f"{method.name} did not converge, so there is no result. Give it {remedy} with --set."
    )


def _winner(
    method: Method, setting: Setting, values: Array, extras: Sequence[str], found: Any
) -> Winner:
    if not (np.isfinite(values).all() and found.get("converged", 1)):
        raise not_converged(method)
    if (error := found.get("monte_carlo_error", 0)) > MOST_ERROR:
        log.warning("%s has a Monte Carlo error of %.2f. Raise its iterations", method.name, error)
    return Winner(
        setting, values[0].astype(np.float64), dict(zip(extras, values[1:], strict=True)), found
    )


def refit(
    executor: Executor, problem: Problem, chosen: Sequence[tuple[Trial, list[Setting]]]
) -> list[list[Winner]]:
    """Fit each method at these settings."""
    plans = [
        (k, s)
        for k, (t, own) in enumerate(chosen)
        for s in t.method.solvers(problem, t.options, own)
    ]
    results = solve_whole(executor, problem, [solver for _, solver in plans], "Final fit")
    winners: list[list[Any]] = [[None] * len(settings) for _, settings in chosen]
    for (k, solver), (values, found) in zip(plans, results, strict=True):
        trial, settings = chosen[k]
        for row, setting in enumerate(solver.settings):
            winners[k][settings.index(setting)] = _winner(
                trial.method, setting, values[row], solver.extras, found[row]
            )
    return winners


def _rows(rows: Sequence[tuple[Path, int]]) -> list[Singles]:
    results = {file: scratch.load(file)[0] for file in {file for file, _ in rows}}
    return [results[file][row].copy() for file, row in rows]


def recover(
    executor: Executor, problem: Problem, chosen: Sequence[tuple[Trial, list[int]]]
) -> list[list[Winner]]:
    """Stitch these candidates, which `search` kept."""
    segments = problem.target.segments
    kept = [trial.kept[k] for trial, own in chosen for k in own]
    tasks = [
        partial(_rows, [(_file(each.stem, segments.cores(run)), each.row) for each in kept])
        for run in segments.runs()
    ]
    stitched = map(np.hstack, zip(*executor.map("Collecting", tasks), strict=True))
    return [
        [
            _winner(
                t.method, t.settings[k], next(stitched), t.kept[k].extras, t.kept[k].diagnostics
            )
            for k in own
        ]
        for t, own in chosen
    ]


def summed(parts: Sequence[Winner], pick: Pick) -> Winner:
    """From the winners that are the pick's candidates."""
    if pick.weights.tolist() == [1]:
        return parts[0]
    terms = list(zip((part.setting for part in parts), pick.weights.tolist(), strict=True))
    common = {k: v for k, v in parts[0].setting.items() if all(s.get(k) == v for s, _ in terms)}
    effects = np.array([part.effects for part in parts])
    extras, diagnostics = dict[str, Array](), dict[str, float]()
    for name, part in zip(pick.names, parts, strict=False):
        extras |= {f"{k}_{name}": v for k, v in ({"effect": part.effects} | part.extras).items()}
        diagnostics |= {f"{k}_{name}": v for k, v in part.diagnostics.items()}
    return Winner(common, pick.weights @ effects, extras, diagnostics, terms)
