"""Tuning on split statistics against tuning on a cohort, by the true R² of the result."""

from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import gptl_dask as gptl
from benchmarks.populations import REGIONS, UNTYPED, Population, populations

HERITABILITY, SOURCE, COHORT, REPEATS = 0.3, 30_000, 5000, 3


def _trial(source: Population, target: Population, out: Path, n: int, causal: float, seed: int):
    rng = np.random.default_rng([n, round(100 * causal), seed])
    drawn = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], (REGIONS, UNTYPED))
    drawn *= rng.random((REGIONS, UNTYPED, 1)) < causal
    theirs, ours = (
        source.scaled(drawn[..., 0], HERITABILITY),
        target.scaled(drawn[..., 1], HERITABILITY),
    )
    source.cohort(rng, out / "s", 500, theirs)
    prior = gptl.fit(gwas=source.gwas(rng, SOURCE, theirs), ld=out / "s")["trait"].weights
    gwas, pheno = target.gwas(rng, n, ours), target.cohort(rng, out / "c", COHORT, ours)
    for size in 500, 4000:
        target.cohort(rng, out / "p", size, ours)
        store = gptl.stats(out / "p", blocks=out / "blocks.bed", out=out / "store")
        given = {"gwas": gwas, "prior": prior, "trait": "y"}
        fits = {
            "cohort": gptl.fit(out / "c", pheno, ld=out / "p", **given)["y"],
            "split": gptl.fit(ld=out / "p", **given)["y"],
            "stored": gptl.fit(ld=store, **given)["y"],
        }
        found = {name: target.true_r2(fit.weights, ours) for name, fit in fits.items()}
        reported = fits["split"].accuracy["r2"].to_list() or [np.nan]
        yield {"panel": size, "n": n, "causal": causal, **found, "reported": reported[-1]}


def splitting(folder: Path) -> None:
    """`split` has genotypes as its panel, and `stored` their LD alone."""
    source, target = populations(folder)
    with TemporaryDirectory(dir=folder) as name:
        out, firsts = Path(name), target.variants.iloc[:: len(target.variants) // REGIONS]
        regions = firsts[["chromosome", "position"]].assign(stop=firsts["position"] + 200_000)
        regions.to_csv(out / "blocks.bed", sep="\t", header=False, index=False)
        grid = product((2000, 10_000, 100_000), (0.02, 0.5), range(REPEATS))
        table = pd.DataFrame(row for each in grid for row in _trial(source, target, out, *each))
    for keys in ["panel", "n", "causal"], ["panel"]:
        means = table.groupby(keys)[["cohort", "split", "stored", "reported"]].mean()
        for name, base in ("split", "cohort"), ("stored", "cohort"), ("reported", "split"):
            means[f"{name}/{base}"] = means[name] / means[base]
        print(means.round(3).to_string(), flush=True)
