"""Tables of weights, aligned to a set of variants."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from gptl_dask.errors import GptlError, examples
from gptl_dask.formats.output import safe_names
from gptl_dask.formats.samples import TableSource
from gptl_dask.formats.weights import Weights
from gptl_dask.types import Bools, Floats
from gptl_dask.variants.matching import Match, match

log = logging.getLogger(__name__)

WeightSources: TypeAlias = TableSource | Sequence[TableSource]
MIN_OVERLAP = 0.5


def named(
    sources: WeightSources | Mapping[str, TableSource], taken: Sequence[str] = ()
) -> dict[str, TableSource]:
    """Each table under its file's stem, with its folder in front where stems are the same."""
    if isinstance(sources, Mapping):
        return dict(zip(safe_names(sources, taken), sources.values(), strict=True))
    tables = [sources] if isinstance(sources, str | PathLike | pd.DataFrame) else list(sources)
    paths = [Path("weights" if isinstance(table, pd.DataFrame) else table) for table in tables]
    stems = [Path(path.name.removesuffix(".gz")).stem for path in paths]
    names = [
        f"{path.parent.name}_{stem}" if stems.count(stem) > 1 else stem
        for path, stem in zip(paths, stems, strict=True)
    ]
    return dict(zip(safe_names(names, taken), tables, strict=True))


@dataclass(frozen=True)
class Aligned:
    """A weight, and a mean count, for each target variant's own effect allele."""

    weight: Floats
    mean: Floats  # NaN where the table gives no frequency.
    constant: float  # Add it to a score from `weight` to get the table's own score.
    report: dict[str, Any]


def _labels(variants: pd.DataFrame) -> list[str]:
    rows = variants[["id", "chromosome", "position"]].itertuples(index=False)
    return [
        (f"{name} at {chromosome}:{at}" if at else name).strip() for name, chromosome, at in rows
    ]


def checked_match(
    name: str, source: pd.DataFrame, weight: Floats, target: pd.DataFrame, min_overlap: float
) -> tuple[Match, dict[str, Any]]:
    """Match, say what was lost, and refuse if that is too much."""
    if not 0 <= min_overlap <= 1:
        raise GptlError("--min-overlap must be from 0 to 1.")
    found = match(source, target)
    losses = found.losses(weight)
    lost = "; ".join(
        f"{reason}: {loss['variants']:,}" for reason, loss in losses.items() if reason != "matched"
    )
    if len(found.source) == 0:
        shown = [examples(_labels(table[:3]), 2) for table in (source, target)]
        raise GptlError(
            f"{name} has no variant in common with the target ({lost}). It has {shown[0]}, and "
            f"the target has {shown[1]}. Check the IDs, the alleles and the genome build, or "
            "add the columns chr_name and chr_position."
        )
    share = losses["matched"]["weight"]
    counts = f"{len(found.source):,} of {len(source):,}"
    summary = f"{name}: {counts} variants match, with {share:.1%} of the weight"
    if share < min_overlap:
        raise GptlError(
            f"{summary} ({lost}). Check the IDs, the genome build and any filters, or lower "
            "--min-overlap to go on with these."
        )
    log.log(
        logging.WARNING if lost else logging.INFO, "%s", f"{summary} ({lost})" if lost else summary
    )
    if found.strand_flips:
        log.info("%s: %s variants are on the other strand", name, f"{found.strand_flips:,}")
    if found.other_build:
        log.warning(
            "%s: its positions are from another genome build, so only IDs were matched", name
        )
    return found, losses | {"strand_flips": found.strand_flips, "other_build": found.other_build}


def align(weights: Weights, target: pd.DataFrame, min_overlap: float, wanted: Bools) -> Aligned:
    """A variant of the target that is not `wanted` gets no weight, and adds no constant."""
    found, report = checked_match(
        weights.name, weights.variants, weights.weight, target, min_overlap
    )
    source, rows, swapped = (
        x[wanted[found.target]] for x in (found.source, found.target, found.swapped)
    )
    own, count = weights.weight[source], 2 * weights.frequency[source]
    weight, mean = np.zeros(len(target)), np.full(len(target), np.nan)
    weight[rows] = np.where(swapped, -own, own)
    mean[rows] = np.where(swapped, 2 - count, count)
    absent = np.delete(2 * weights.frequency * weights.weight, found.source)
    if left_out := len(found.source) - len(source):
        share = 1 - np.abs(own).sum() / max(np.abs(weights.weight[found.source]).sum(), 1e-300)
        share *= report["matched"]["weight"]
        report["matched but left out"] = {"variants": left_out, "weight": float(share)}
        log.info(
            "%s: %s of those are left out, with %.1f%%", weights.name, f"{left_out:,}", 100 * share
        )
    return Aligned(weight, mean, float(2 * own[swapped].sum() + np.nansum(absent)), report)
