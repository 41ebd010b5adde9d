"""Simulated inputs, made once and kept in the benchmark folder."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.cohorts import haplotype_blocks, variant_table, write_fileset
from gptl_dask.formats.output import write_table
from gptl_dask.types import Array

BLOCK = 200
COVARIATES = 10


def cohort(folder: Path, samples: int, variants: int, missing: float) -> Path:
    """A fileset in blocks of 200, with `.pheno`, `.covar`, `.prior` and `.blocks` beside it."""
    prefix = folder / f"n{samples}-p{variants}-m{round(1000 * missing)}"
    if prefix.with_suffix(".blocks").exists():
        return prefix
    folder.mkdir(parents=True, exist_ok=True)
    if shutil.disk_usage(folder).free < samples * variants / 2:
        raise SystemExit(f"{folder} has too little room for {samples:,} × {variants:,} calls.")
    rng = np.random.default_rng([samples, variants])
    effects = rng.standard_normal(variants) * (rng.random(variants) < 0.01)
    starts, genetic = range(0, variants, BLOCK), np.zeros(samples)
    sizes = [min(BLOCK, variants - start) for start in starts]

    def blocks() -> Iterator[Array]:
        for start, counts in zip(
            starts, haplotype_blocks(rng, sizes, np.ones(samples)), strict=True
        ):
            causal = np.flatnonzero(effects[start : start + BLOCK])
            genetic[:] += effects[start + causal] @ counts[causal]
            counts.flat[rng.integers(counts.size, size=round(missing * counts.size))] = -127
            yield counts

    ids, table = [f"S{k}" for k in range(samples)], variant_table(variants, chromosomes=1)
    write_fileset(prefix, ids, table, blocks())
    people = pd.DataFrame({"FID": ids, "IID": ids})
    covariates = pd.DataFrame(rng.standard_normal((samples, COVARIATES)).round(5)).add_prefix("C")
    trait = 0.4**0.5 * genetic / genetic.std() + 0.6**0.5 * rng.standard_normal(samples)
    write_table(prefix.with_suffix(".pheno"), people.assign(y=trait + 0.2 * covariates["C0"]))
    write_table(prefix.with_suffix(".covar"), people.join(covariates))
    prior = effects * (1 + 0.5 * rng.standard_normal(variants)) + 0.1 * rng.standard_normal(
        variants
    )
    write_table(prefix.with_suffix(".prior"), weights(table, prior))
    first = table["position"].to_numpy()[::BLOCK]
    regions = pd.DataFrame({"chr": "1", "start": first, "stop": first + 1000 * BLOCK})
    write_table(prefix.with_suffix(".blocks"), regions)
    return prefix


def weights(table: pd.DataFrame, values: Array) -> pd.DataFrame:
    named = table.rename(columns={"id": "rsID"})[["rsID", "effect_allele", "other_allele"]]
    return named.assign(effect_weight=values.round(6))
