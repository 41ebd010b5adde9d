"""Splitting summary statistics as if their samples were at hand (PUMAS; Zhao et al. 2021).

A share q of the samples has q·X'y, plus noise of variance q(1 − q)·(y'y/n)·X'X. The rest train.
A fit that knows the LD behind the noise exploits its sampling error, so where the panel has
samples, one half gives the fit its LD, and the other gives the noise and the scores' variance.

Real z-scores also stray from the LD, through unequal sample sizes or a panel that fits poorly. A
split would leave that in both of its parts, where it would pass for signal. So it is measured, and
added to the noise.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import linalg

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
_PROBES = 4
_FLOOR = 0.02  # Shrinkage that is just enough to invert the LD.
# Past these limits the reported accuracy was found to be inflated.
_FEWEST_WITNESSES = 100
_MOST_EXCESS = 0.02  # As a share of the mean z².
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


def _noise(
    fitted: Correlations,
    other: Correlations,
    segments: Segments,
    run: range,
    z: Floats,
    draws: Floats,
) -> tuple[Floats, Floats]:
    """The draws with the other LD, and how far z, those, and plain draws lie off the fitted LD."""
    noise, distances = np.empty_like(draws), np.zeros(3)
    pairs = zip(_roots(other, segments, run), fitted.matrices(segments, run), strict=True)
    for (span, factor), matrix in pairs:
        noise[span] = factor @ draws[span]
        probes = np.column_stack([z[span], noise[span, -_PROBES:], draws[span, -_PROBES:]])
        pulls = linalg.cho_solve(
            (root(matrix), True), probes.astype(np.float32), check_finite=False
        )
        squares = np.square(pulls, dtype=np.float64).sum(axis=0)
        distances += [squares[0], *squares[1:].reshape(2, -1).mean(axis=1)]
    return noise[:, :-_PROBES], distances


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
    witnesses: int  # The panel's samples behind ‖Xb‖², or 0 where accuracy would be inflated.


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
    rng = np.random.default_rng([seed, _NOISE])
    shared, apart = rng.standard_normal((2, len(xy), len(shares))) * shares**0.5
    for draws in shared, apart:
        draws -= draws.sum(axis=1, keepdims=True) * shares
    probes, unit = rng.standard_normal((len(xy), _PROBES)), np.sqrt(yy / whole.n * whole.diagonal)
    z = xy / np.where(unit > 0, unit, 1)

    trainings, scorers, is_product, labels, excesses = [], [], [], [], []
    for fold in range(fits):
        spread: Scorer = _Sketch(ld, segments, seed)
        fitted, other, factor = ld, replace(ld, shrinkage=0), np.sqrt(share * whole.diagonal)
        if halves:
            half = halves[1 - fold % 2]
            fitted, other = replace(halves[fold % 2].ld, shrinkage=ld.shrinkage), half.ld
            spread = SampleScorer(half.panel, half.scored, half.mean)
            factor *= other.inverse_sd * (half.size / len(half.scored)) ** 0.5
        own = slice(fold * parts, (fold + 1) * parts)
        draws, sharp = np.hstack([shared[:, own], probes]), replace(fitted, shrinkage=_FLOOR)
        tasks = [
            partial(
                _noise, sharp, other, segments, run, *(x[segments.cores(run)] for x in (z, draws))
            )
            for run in segments.runs()
        ]
        noise, distances = zip(*executor.map("Splitting the statistics", tasks), strict=True)
        seen, expected, plain = np.sum(distances, axis=0)
        excess = max(seen - expected, 0) / plain
        excesses.append(excess / max(np.mean(z * z), 1))
        held = share / parts * xy[:, None] + unit[:, None] * (
            np.vstack(noise) + excess**0.5 * apart[:, own]
        )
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
    fair = halves and halves[1].size >= _FEWEST_WITNESSES and np.mean(excesses) <= _MOST_EXCESS
    witnesses = sum(len(half.scored) for half in halves[::-1][:fits]) if fair else 0
    return SummarySplit(
        trainings,
        list(scorers),
        judge,
        np.concatenate(labels),
        round(fits * share * whole.n),
        witnesses,
    )
