"""`--method auto` beside the papers' methods on real wheat and rice, over repeated test sets.

Set `SHARED` to the folder of the reference data.
"""

import logging
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd
from scipy import stats

import gptl_dask as gptl

SHARED = Path(os.environ.get("SHARED", "../shared"))
_FIRST_SEED = 201  # The ensemble was developed on other splits of the same plants.
_PAPERS = ["target_only", "gdes", "pr", "bmm"]
_WHEAT_SPLITS, _RICE_SPLITS, _THINNING = 48, 2, 8


def _tested(name: str, seeds: range, **options) -> pd.DataFrame:
    logging.disable(logging.WARNING)
    rows = []
    for seed in seeds:
        (fit,) = gptl.fit(**options, test_fraction=0.25, seed=seed, threads=1).values()
        r = fit.accuracy.set_index("score")["r"]
        rows.append(r.rename(lambda score: score.split(":")[0]).rename((name, seed)))
    return pd.DataFrame(rows)


def _wheat(seed: int) -> pd.DataFrame:
    wheat = SHARED / "reference/wheat"
    given = {"genotypes": wheat / "target", "pheno": wheat / "target.pheno.tsv", "maf": 0}
    return _tested("wheat", range(seed, seed + 1), **given, prior=wheat / "prior.tsv")


def _rice(trait: str) -> pd.DataFrame | None:
    """From the japonica accessions to the indica and aus ones."""
    logging.disable(logging.WARNING)
    rice = SHARED / "data/rice"
    groups = f"{rice}/ricediversity.44k.germplasm3.csv:id=NSFTV.ID:Sub-population="
    given = {
        "genotypes": rice / "rice44k",
        "pheno": f"{rice}/RiceDiversity_44K_Phenotypes_34traits_PLINK.txt:id=NSFTVID",
        "trait": trait,
        "extract": pd.read_table(rice / "rice44k.bim", header=None)[1][::_THINNING].tolist(),
    }
    try:
        (prior,) = gptl.fit(**given, keep=groups + "JAP", method="brr", threads=1).values()
        seeds = range(_FIRST_SEED, _FIRST_SEED + _RICE_SPLITS)
        return _tested(trait, seeds, **given, keep=groups + "IND,AUS", prior=prior.weights)
    except gptl.GptlError as error:
        print(f"{trait} is left out: {error}")
        return None


def _show(name: str, table: pd.DataFrame) -> None:
    best = table[_PAPERS].mean().idxmax()
    gain = table["ensemble"] - table[best]
    half = stats.t.ppf(0.975, len(gain) - 1) * gain.sem()
    print(f"{name}: mean test r over {len(table)}", table.mean().round(3).to_dict())
    print(f"  auto less {best}: {gain.mean():.3f} ± {half:.3f}; ahead in {(gain > 0).sum()}")


def crops(folder: Path) -> None:
    table = SHARED / "data/rice/RiceDiversity_44K_Phenotypes_34traits_PLINK.txt"
    traits = [name.strip() for name in pd.read_table(table).columns[2:]]
    with ProcessPoolExecutor() as pool:
        wheat = pd.concat(pool.map(_wheat, range(_FIRST_SEED, _FIRST_SEED + _WHEAT_SPLITS)))
        _show("Wheat splits", wheat)
        rice = [each.mean() for each in pool.map(_rice, traits) if each is not None]
    _show("Rice traits", pd.DataFrame(rice))
    _show("All traits", pd.DataFrame([wheat.mean(), *rice]))
