"""A small study, simulated and then analysed."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd

from gptl_dask.formats.output import foreign, staging, write_table
from gptl_dask.types import StrPath
from gptl_dask.workflows.fit import fit
from gptl_dask.workflows.results import Fit
from gptl_dask.workflows.simulation import haplotype_blocks, variant_table, write_fileset

log = logging.getLogger(__name__)

SOURCE, TARGET = 12_000, 3000
BLOCKS, BLOCK = 160, 80
_MARK = "gptl-demo.txt"
_ABOUT = """A simulated study from `gptl demo`.
source.*, target.*   genotypes, traits and covariates of two cohorts
prior/               the score fitted on the source
fit/                 that score, transferred to the target
"""


def _simulate(folder: Path, seed: int) -> None:
    rng = np.random.default_rng(seed)
    ancestry = np.append(np.zeros(SOURCE), rng.beta(8, 2, TARGET))
    counts = np.concatenate(list(haplotype_blocks(rng, [BLOCK] * BLOCKS, ancestry)))
    causal = rng.choice(len(counts), 600, replace=False)
    effects = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], len(causal)).T
    variants = variant_table(len(counts), chromosomes=4).drop(
        causal
    )  # Causal variants are untyped.
    cohorts = {"source": slice(SOURCE), "target": slice(SOURCE, None)}
    for (name, who), effect in zip(cohorts.items(), effects, strict=True):
        genetic = effect @ counts[causal, who]
        n = len(genetic)
        ids, age = [f"{name[0].upper()}{k + 1}" for k in range(n)], rng.integers(40, 70, n)
        trait = 0.4**0.5 * genetic / genetic.std() + 0.6**0.5 * rng.standard_normal(n) + 0.02 * age
        write_fileset(folder / name, ids, variants, iter([counts[variants.index, who]]))
        write_table(
            folder / f"{name}.pheno.tsv", pd.DataFrame({"IID": ids, "trait": trait.round(4)})
        )
        covariates = pd.DataFrame({"IID": ids, "age": age, "ancestry": ancestry[who].round(4)})
        write_table(folder / f"{name}.covar.tsv", covariates)


def demo(folder: StrPath, *, seed: int = 1, threads: int | None = None) -> Fit:
    """Simulate a source and an admixed target, fit a prior on one, and transfer it to the other."""
    folder = Path(folder)
    with staging(folder) as stage:
        if not (folder / _MARK).exists() and any(
            entry.name != stage.name for entry in folder.iterdir()
        ):
            raise foreign(folder, "an empty folder or a demo")
        log.info("Simulating %s source and %s target samples", f"{SOURCE:,}", f"{TARGET:,}")
        _simulate(stage, seed)
        (folder / _MARK).write_text(_ABOUT, encoding="utf-8")
        for path in list(stage.iterdir()):
            path.replace(folder / path.name)

    def run(cohort: str, out: str, prior: list[Path], test_fraction: float | None) -> Fit:
        return fit(
            folder / cohort, folder / f"{cohort}.pheno.tsv", covar=folder / f"{cohort}.covar.tsv",
            prior=prior, out=folder / out, test_fraction=test_fraction, seed=seed, threads=threads,
        )["trait"]  # fmt: skip

    run("source", "prior", [], None)
    return run("target", "fit", [folder / "prior" / "weights.tsv"], 1 / 3)
