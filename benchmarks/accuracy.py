"""`--method auto` beside the papers' methods, by R² with the genetic values of other people.

Each fit's result is kept in the folder, so a run can be stopped. Delete them after a change.
"""

import logging
import os
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import gptl_dask as gptl
from benchmarks.scenarios import GRID, SCENARIOS, Scenario, Trait, make_cohorts

SEEDS = range(104, 104 + int(os.environ.get("TRAITS", 3)))
"""The methods were developed on seeds up to 103."""
TRANSFER = ["gdes", "pr", "bmm"]


def _measured(trait: Trait, fit: gptl.Fit) -> dict[str, float]:
    """The final score, each method alone, and regressions of some on the source scores too."""
    alone = {name: fit.alone(name) for name in fit.run["ensemble"]}
    scores = trait.scores("test", [fit.weights, *alone.values()])
    found = dict(zip(["final", *alone], trait.r2(scores), strict=True))
    sources = [table for name, table in alone.items() if name.startswith("source:")]
    if sources and trait.scenario.tuning:
        for name in alone.keys() & {*TRANSFER, "sparse"}:
            found[f"{name}+source"] = trait.r2(trait.regression([alone[name], *sources])[:, None])[
                0
            ]
    return found | {"reported": next(reversed(fit.accuracy["r2"].to_list()), np.nan)}


def _weights(trait: Trait) -> list[pd.DataFrame]:
    factor = -1000 if trait.scenario.prior == "rescaled" else 1
    fits = (gptl.fit(gwas=gwas, ld=ld, threads=1)["trait"] for gwas, ld in trait.sources())
    return [fit.weights.assign(effect_weight=factor * fit.weights["effect_weight"]) for fit in fits]


def arms_of(scenario: Scenario) -> list[str]:
    if scenario.prior:
        return ["auto", "target only"]
    if not scenario.h2:
        return ["auto"]
    extra = ["no refit", "weights"] if scenario in GRID.values() else []
    return ["prscsx", "papers", "auto", *extra]


def options_of(trait: Trait, arm: str) -> dict:
    if arm == "target only":
        return {}
    if arm == "weights" or trait.scenario.prior:
        return {"prior": _weights(trait)} | ({"refit": False} if arm == "weights" else {})
    own = {
        "prscsx": {"method": "prscsx", "ensemble": False},
        "papers": {"method": TRANSFER},
        "no refit": {"refit": False},
    }
    return {"source": trait.sources()} | own.get(arm, {})


def _run(folder: Path, name: str, seed: int, arm: str) -> pd.DataFrame:
    logging.disable(logging.WARNING)
    if not (path := folder / "results" / f"{arm}; {name}; {seed}.tsv").exists():
        trait = Trait.draw(folder, name, seed)
        found = _measured(trait, gptl.fit(**trait.target(), **options_of(trait, arm))["y"])
        pd.Series(found, name="r2").rename_axis("score").to_csv(path, sep="\t")
    return pd.read_table(path).assign(scenario=name, seed=seed, arm=arm)


def results(folder: Path, jobs: Iterable[tuple[str, int, str]], cores: int | None) -> pd.DataFrame:
    """A row for each scenario and seed, and a column for each arm and score."""
    make_cohorts(folder)
    (folder / "results").mkdir(exist_ok=True)
    with ProcessPoolExecutor(cores) as pool:
        table = pd.concat(pool.map(partial(_run, folder), *zip(*jobs, strict=True)))
    return table.pivot_table("r2", ["scenario", "seed"], ["arm", "score"], sort=False)


def _ratio(ours: pd.Series, theirs: pd.Series) -> str:
    """The mean over scenarios of the ratio of their means, with a paired 95% interval."""
    means = theirs.groupby("scenario").transform("mean")
    ratios = ours.groupby("scenario").transform("mean") / means
    errors = ((ours - ratios * theirs) / means).groupby("scenario").sem()
    half = stats.t.ppf(0.975, len(ours) - len(errors)) * np.linalg.norm(errors) / len(errors)
    return f"{ratios.mean():.2f} ± {half:.2f}"


def _best(table: pd.DataFrame) -> pd.Series:
    """In each scenario, the column with the highest mean."""
    winners = table.groupby("scenario").mean().fillna(-1).idxmax(axis=1)
    return pd.Series([row[winners[key[0]]] for key, row in table.iterrows()], table.index)


def summarise(table: pd.DataFrame) -> None:
    def among(arm: str, *names: str) -> pd.DataFrame:
        return table[arm].filter([*names, *(f"{name}+source" for name in names)])

    auto, prscsx = table["auto", "final"], table["prscsx", "final"]
    methods = table["auto"].filter(regex="^(?!final|reported|.*[+])").assign(prscsx=prscsx)
    columns = {"PRS-CSx": prscsx, "GPTL": _best(among("papers", *TRANSFER))}
    columns |= {"single": _best(methods), "target only": table["target only", "final"]}
    for name in SCENARIOS:
        own = auto.loc[[name]]
        ratios = {key: each.loc[[name]] for key, each in columns.items()}
        shown = [f"{k} {_ratio(own, each)}" for k, each in ratios.items() if each.notna().all()]
        shown *= SCENARIOS[name].h2 > 0
        reported = table.loc[name, ("auto", "reported")].mean()
        print(f"{name:<32} R² {own.mean():.3f} (reported {reported:.4f})", *shown, sep="; ")

    grid = table.loc[list(GRID)].index
    columns = {key: columns[key] for key in ("PRS-CSx", "GPTL")}
    columns["GPTL on our prior"] = _best(among("no refit", *TRANSFER).loc[grid])
    for arm, (key, each) in product(("auto", "no refit"), columns.items()):
        print(f"The grid: {arm} over {key}", _ratio(table[arm, "final"][grid], each[grid]))
    own = table["weights"].loc[grid]
    print("From weights, over the regression", _ratio(own["final"], own["sparse+source"]))
    for score in "joint", "adaptive", "sparse", *TRANSFER:
        print(f"{score} alone, over PRS-CSx", _ratio(table["no refit", score][grid], prscsx[grid]))


def accuracy(folder: Path) -> None:
    jobs = [
        (name, seed, arm)
        for seed, (name, scenario) in product(SEEDS, SCENARIOS.items())
        for arm in arms_of(scenario)
    ]
    summarise(results(folder / "accuracy", jobs, None))
