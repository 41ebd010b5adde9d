"""Allele counts times weights."""

from functools import partial

import numpy as np

from gptl_dask.execution.executor import Executor
from gptl_dask.kernels.products import from_lanes, to_lanes
from gptl_dask.kernels.tiles import TILE
from gptl_dask.passes.design import make_design
from gptl_dask.passes.moments import moments
from gptl_dask.passes.panel import Panel
from gptl_dask.types import Array, Floats, Ints


def centred_scores(panel: Panel, samples: Ints, weights: Array, mean: Floats) -> Floats:
    """Σ (count − mean)·weight, as `[sample, column]`. A missing call adds nothing.

    `mean` has one column, or one for each of the weights'. Sums have the weights' precision.
    """
    columns = weights.shape[1]
    out = to_lanes(np.zeros((len(samples), columns), weights.dtype))
    offset = np.zeros(columns)
    for raw in panel.tiles():
        span = raw.span
        padded = np.zeros((2, TILE, columns), weights.dtype)
        padded[0, : span.stop - span.start] = weights[span]
        padded[1, : span.stop - span.start] = weights[span] * (mean[span] - 1)
        raw.add_scores(samples, to_lanes(padded[0]), to_lanes(padded[1]), out)
        offset += padded[1].sum(axis=0, dtype=np.float64)
    return np.asarray(from_lanes(out, columns) - offset)


def score_panel(
    executor: Executor, panel: Panel, samples: Ints, weights: Floats, mean: Floats, label: str
) -> Floats:
    """Σ count·weight, where a missing call counts as `mean`, or if that is NaN as these samples'.

    Variants with no weight are not read.
    """
    used = np.flatnonzero(weights.any(axis=1))
    panel, weights, mean = panel[used], weights[used], mean[used]
    unknown = (np.isnan(mean) & (weights != 0)).any(axis=1)
    if unknown.any():
        own = moments(
            executor, panel[unknown], make_design(panel.calls.n_samples, [samples]), "Frequencies"
        ).mean[0]
        mean[unknown] = np.where(np.isnan(mean[unknown]), own[:, None], mean[unknown])
    mean = np.nan_to_num(mean, copy=False)
    scores = np.zeros((len(samples), weights.shape[1]))
    tasks = [
        partial(centred_scores, panel[run], samples, weights[run], mean[run])
        for run in panel.runs()
    ]
    executor.each(label, tasks, scores.__iadd__)
    return np.asarray(scores + np.einsum("ij,ij->j", weights, np.broadcast_to(mean, weights.shape)))
