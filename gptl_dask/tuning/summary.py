"""Splitting summary statistics as if their samples were at hand (PUMAS; Zhao et al. 2021).

A share q of the samples has q·X'y, plus noise of variance q(1 − q)·(y'y/n)·X'X. The rest train.
A fit that knows the LD behind the noise exploits its sampling error, so where the panel has
samples, one half gives the fit its LD, and the other gives the noise and the scores' variance.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gptl_dask.execution.executor import Executor
from gptl_dask.passes.correlations import Correlations, root
from gptl_dask.passes.panel import Panel
from gptl_dask.stores.statistics import Statistics
from gptl_dask.tuning.judge import Judge, SampleScorer, Scorer
from gptl_dask.tuning.splits import FOLDS, LARGE_COHORT
from gptl_dask.types import Array, Bools, Floats, Ints
from gptl_dask.variants.segments import Segments

_MANY_VARIANTS = 50_000
_SKETCH_ROWS = 2048
_NOISE, _SIGNS = 4, 5  # Keys of random streams.


@dataclass(frozen=True)
class Half:
    """Half of a panel's samples."""

    ld: Correlations
    panel: Panel
    scored: Ints  # Those that measure a score's variance.
    size: int
    mean: Floats

    def __getitem__(self, which: Bools) -> "Half":
        return replace(self, ld=self.ld[which], panel=self.panel[which], mean=self.mean[which])


def _roots(ld: Correlations, segments: Segments, run: range) -> Iterator[tuple[slice, Array]]:
    """Each block's L, and its place in the run."""
    first = segments.start[run[0]]
    for index, matrix in zip(run, ld.matrices(segments, run), strict=True):
        yield slice(segments.start[index] - first, segments.stop[index] - first), root(matrix)


def _noise(ld: Correlations, segments: Segments, run: range, draws: Floats) -> Floats:
    return np.vstack([factor @ draws[span] for span, factor in _roots(ld, segments, run)])


@dataclass(frozen=True)
class _Sketch:
    """Rows whose sum of squares is w'Rw: those of L'w, added at random signs if they are many."""

    ld: Correlations
    segments: Segments
    seed: int

    @property
    def rows(self) -> int:
        return min(len(self.ld.rows), _SKETCH_ROWS)

    def part(self, cores: slice) -> Callable[[Array], Floats]:
        return partial(
            self._of, range(*np.searchsorted(self.segments.cuts, [cores.start, cores.stop]))
        )

    def _of(self, run: range, effects: Array) -> Floats:
        rows = np.vstack([l.T @ effects[span] for span, l in _roots(self.ld, self.segments, run)])  # noqa: E741
        rows *= np.random.default_rng([self.seed, _SIGNS, run.start]).choice(
            [-1, 1], (len(rows), 1)
        )
        before = int(self.segments.start[run.start]) % self.rows
        rows = np.pad(rows, ((before, -(before + len(rows)) % self.rows), (0, 0)))
        return np.asarray(rows.reshape(-1, self.rows, rows.shape[1]).sum(axis=0, dtype=np.float64))


def _rows(spread: Callable[[Array], Floats], factor: Floats, xy: Floats, effects: Array) -> Floats:
    return np.vstack([xy.T @ effects, spread((effects * factor[:, None]).astype(np.float32))])


@dataclass(frozen=True)
class _SummaryScorer:
    """y'Xb for each held-out part, and then rows whose sum of squares is ‖Xb‖²."""

    spread: Scorer
    factor: Floats  # Puts the panel's rows on the scale of the held-out samples.
    xy: Floats  # [variant, part]

    @property
    def rows(self) -> int:
        return int(self.xy.shape[1]) + self.spread.rows

    def part(self, cores: slice) -> Callable[[Array], Floats]:
        return partial(_rows, self.spread.part(cores), self.factor[cores], self.xy[cores])


@dataclass(frozen=True)
class SummarySplit:
    trainings: list[Statistics]
    scorers: list[Scorer]
    judge: Judge  # Of the scorers' rows, end to end.
    labels: Ints  # A fold for each of those, over which choices are cross-fitted.
    n: int  # The samples that are held out.
    witnesses: int  # The panel's samples behind ‖Xb‖², or 0 if the fit saw the same LD.


def split(
    executor: Executor,
    whole: Statistics,
    ld: Correlations,
    halves: Sequence[Half],
    folds: int | None,
    seed: int,
) -> SummarySplit:
    """Folds in turn or, of a study that is large both ways, one fifth. `ld` has the panel's shrinkage and no scale."""
    segments, xy, yy = whole.segments, whole.xy[:, 0], float(whole.yy[0])
    share = 1 / (folds or FOLDS)
    fits = folds or (FOLDS if whole.n < LARGE_COHORT or len(xy) < _MANY_VARIANTS else 1)
    # One held-out fifth is cut in five again, so that choices can be cross-fitted within it.
    parts = FOLDS if fits == 1 else 1
    shares = np.append(np.full(fits * parts, share / parts), max(1 - fits * share, 0))
    draws = (
        np.random.default_rng([seed, _NOISE]).standard_normal((len(xy), len(shares))) * shares**0.5
    )
    draws -= draws.sum(axis=1, keepdims=True) * shares

    trainings, scorers, is_product, labels = [], [], [], []
    for fold in range(fits):
        spread: Scorer = _Sketch(ld, segments, seed)
        fitted, other, factor = ld, ld, np.sqrt(share * whole.diagonal)
        if halves:
            half = halves[1 - fold % 2]
            fitted, other = replace(halves[fold % 2].ld, shrinkage=ld.shrinkage), half.ld
            spread = SampleScorer(half.panel, half.scored, half.mean)
            factor *= other.inverse_sd * (half.size / len(half.scored)) ** 0.5
        own = draws[:, fold * parts : (fold + 1) * parts]
        tasks = [
            partial(_noise, other, segments, run, own[segments.cores(run)])
            for run in segments.runs()
        ]
        noise = np.vstack(executor.map("Splitting the statistics", tasks))
        held = share / parts * xy[:, None] + np.sqrt(yy / whole.n * whole.diagonal)[:, None] * noise
        diagonal, n = (1 - share) * whole.diagonal, round((1 - share) * whole.n)
        trainings.append(
            replace(
                whole, ld=replace(fitted, scale=np.sqrt(diagonal)), diagonal=diagonal,
                xy=(xy - held.sum(axis=1))[:, None], yy=(1 - share) * whole.yy, n=n, dof=n - 1,
            )
        )  # fmt: skip
        scorers.append(_SummaryScorer(spread, factor, held))
        is_product.append(np.arange(scorers[-1].rows) < parts)
        labels.append(fold + np.arange(scorers[-1].rows) % parts)
    product = np.concatenate(is_product)
    judge = Judge(product.astype(np.float64), ~product, product * yy * share / parts)
    witnesses = sum(len(half.scored) for half in halves[::-1][:fits])
    return SummarySplit(
        trainings,
        list(scorers),
        judge,
        np.concatenate(labels),
        round(fits * share * whole.n),
        witnesses,
    )
