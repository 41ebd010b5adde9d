"""A small study, simulated and then analysed."""

from pathlib import Path

from gptl_dask.types import StrPath
from gptl_dask.workflows.fit import fit
from gptl_dask.workflows.results import Fit
from gptl_dask.workflows.simulate import COHORTS, simulate


def demo(folder: StrPath, *, seed: int = 1, threads: int | None = None) -> Fit:
    """Simulate a source and an admixed target, fit a prior on one, and transfer it to the other."""
    folder = Path(folder)
    cohorts = {"source": (12_000, "EUR"), "target": (3000, COHORTS["target"][1])}
    simulate(folder, cohort=cohorts, variants=12_000, correlation=0.8, seed=seed, threads=threads)
    typed = folder / "typed.txt"
    fit(
        folder / "source", folder / "source.pheno.tsv", extract=typed, out=folder / "prior",
        seed=seed, threads=threads,
    )  # fmt: skip
    return fit(
        folder / "target", folder / "target.pheno.tsv", covar=folder / "target.covar.tsv",
        prior=folder / "prior" / "weights.tsv", extract=typed, test_fraction=1 / 3,
        out=folder / "fit", seed=seed, threads=threads,
    )["trait"]  # fmt: skip
