"""The whole of `gptl fit`, from a `.bed`, with the GPTL methods over their default grids."""

from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import inputs
from benchmarks.passes import tables
from benchmarks.scale import PAPERS
from benchmarks.timing import gptl, report


def fit(folder: Path) -> None:
    prefix = inputs.cohort(folder, 20_000, 500_000, 0.005)
    splits = {
        "tuning and test sets": ["--tune-fraction", 0.1, "--test-fraction", 0.1],
        "default tuning": [],
        "5 folds and a test set": ["--test-fraction", 0.1],
    }
    for name, options in splits.items():
        with TemporaryDirectory(dir=folder) as out:
            prior = ["--prior", prefix.with_suffix(".prior")]
            cost = gptl(
                "fit",
                "--genotypes",
                prefix,
                *tables(prefix),
                *prior,
                *options,
                *PAPERS,
                "--threads",
                2,
                "--out",
                out,
            )
        report(f"Fit on two cores, {name}", cost)
