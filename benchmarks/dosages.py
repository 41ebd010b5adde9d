"""Scores, the GWAS and X'X from .pgen and BGEN files, against plink2, on one core."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks import inputs
from benchmarks.passes import tables
from benchmarks.timing import agree, command, gptl, report

SAMPLES, VARIANTS = 20_000, 10_000


def files(prefix: Path) -> dict[str, tuple[str, list[str]]]:
    """By name: a file, and plink2's words for it."""
    hard, soft = f"{prefix}-hard", str(inputs.dosages(prefix).with_suffix(""))
    if not Path(soft + ".sample").exists():
        command("plink2", "--bfile", prefix, "--make-pgen", "--out", hard)
        export = ["--export", "bgen-1.2", "bits=8", "ref-first"]
        command("plink2", "--pfile", soft, *export, "--out", soft)
    bgen = ["--bgen", soft + ".bgen", "ref-first", "--sample", soft + ".sample"]
    return {
        "hard-call .pgen": (hard + ".pgen", ["--pfile", hard]),
        "dosage .pgen": (soft + ".pgen", ["--pfile", soft]),
        "8-bit BGEN": (soft + ".bgen", bgen),
    }


def dosages(folder: Path) -> None:
    """plink2 has no LD of dosages with covariates, so X'X has no peer."""
    if not shutil.which("plink2"):
        print("The dosage benchmarks need plink2, to make their files.")
        return
    prefix = inputs.cohort(folder, SAMPLES, VARIANTS, 0)
    prior, blocks = prefix.with_suffix(".prior"), prefix.with_suffix(".blocks")
    for name, (path, words) in files(prefix).items():
        with TemporaryDirectory(dir=folder) as out:
            ours = ["--genotypes", path, "--threads", 1, "--out"]
            theirs = ["plink2", *words, "--threads", 1, "--out", f"{out}/plink"]

            cost = gptl("score", *ours, f"{out}/scores.tsv", "--weights", prior, repeats=2)
            peer = command(*theirs, "--score", prior, 1, 2, 4, "header", "cols=scoresums")
            own, other = (
                pd.read_table(f"{out}/{f}").iloc[:, -1] for f in ("scores.tsv", "plink.sscore")
            )
            agree("Scores", (own - other).abs().max() / own.std(), 0.02)  # Dosages are in 1/127ths.
            report(f"Scores, {name}", cost, "plink2 --score", peer)

            cost = gptl("gwas", *ours, f"{out}/gwas.tsv", *tables(prefix), "--maf", 0, repeats=2)
            peer = command(*theirs, *tables(prefix), "--glm", "hide-covar", "omit-ref")
            own, other = (pd.read_table(f"{out}/{f}") for f in ("gwas.tsv", "plink.y.glm.linear"))
            agree("GWAS", (own["beta"] / own["standard_error"] - other["T_STAT"]).abs().max(), 0.05)
            report(f"GWAS, 10 covariates, {name}", cost, "plink2 --glm", peer)

            cost = gptl("stats", *ours, f"{out}/s", *tables(prefix), "--blocks", blocks, repeats=2)
            report(f"X'X in blocks of {inputs.BLOCK}, {name}", cost)
