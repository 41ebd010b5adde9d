"""What the scripts share: their options, a run on simulated cohorts, and bar charts."""

import argparse
import tomllib
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import gptl_dask as gptl

TARGETS = {
    "African American": {"AFR": 0.8, "EUR": 0.2},
    "Hispanic": {"EUR": 0.55, "EAS": 0.35, "AFR": 0.1},  # EAS stands in for Native American.
}
TESTED = 4000


def arguments(about: str | None, scale: float, traits: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument(
        "--scale", type=float, default=scale,
        help="the share of the paper's variants, causal variants and training samples",
    )  # fmt: skip
    parser.add_argument("--traits", type=int, default=traits, help="for each scenario")
    parser.add_argument("--out", type=Path, default=Path("build/pipelines"))
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    return given


def cohort(data: Path, name: str) -> dict[str, Any]:
    return {"genotypes": str(data / name), "pheno": str(data / f"{name}.pheno.tsv")}


def people(data: Path, name: str, start: int, stop: int | None) -> str:
    """A file of some of a cohort's IDs."""
    path = data / f"{name}.{start}-{stop}.ids"
    pd.read_table(data / f"{name}.pheno.tsv")[["IID"]][start:stop].to_csv(path, index=False)
    return str(path)


def study(config: str, data: Path, tested: str, **changes: Any) -> pd.DataFrame:
    """Run a paper's config. `r2` is each score's, with the true genetic values of other people."""
    given = tomllib.loads((Path(__file__).parents[1] / "configs" / config).read_text("utf-8"))
    genetic = pd.read_table(data / f"{tested}.genetic.tsv")
    with TemporaryDirectory(dir=data) as out:
        traits, extract = list(genetic.columns[2:]), str(data / "typed.txt")
        rows = gptl.run(
            given | {"out": out, "traits": traits, "extract": extract} | changes
        ).accuracy
        ends = [f".p{p:g}" for p in rows["threshold"]] if "threshold" in rows else ""
        files = out + "/" + rows["trait"] + "/" + rows["score"].str.replace(":", ".") + ends
        written = files[rows["variants"] > 0] + ".tsv.gz"
        scores = gptl.score(data / tested, written.rename(str).to_dict())
    r = {k: scores[str(k)].corr(genetic[rows["trait"][k]]) for k in written.index}
    kept = rows[[name for name in ("trait", "threshold", "score") if name in rows]]
    return kept.assign(r2=pd.Series(r).reindex(rows.index, fill_value=0) ** 2)


def bars(
    axes: Axes, table: pd.DataFrame, by: str, hue: str, order: Sequence[str], title: str
) -> None:
    """Means over the traits, with their standard errors."""
    groups, width = list(table[by].unique()), 0.8 / len(order)
    for k, name in enumerate(order):
        r2 = table[table[hue] == name].groupby(by)["r2"].agg(["mean", "sem"]).reindex(groups)
        at = np.arange(len(groups)) + (k + 0.5) * width - 0.4
        axes.bar(at, r2["mean"], width, yerr=r2["sem"], label=name, error_kw={"linewidth": 0.7})
    axes.set_xticks(range(len(groups)), list(map(str, groups)))
    axes.set_title(title, fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)


def figure(rows: int, columns: int) -> tuple[Figure, Any]:
    made = Figure((11, 0.6 + 2.7 * rows), layout="constrained")
    made.supylabel("R² with the genetic value", fontsize=10)
    return made, made.subplots(rows, columns, sharey="row", squeeze=False)


def save(made: Figure, table: pd.DataFrame, stem: Path) -> None:
    table.to_csv(stem.with_suffix(".tsv"), sep="\t", index=False)
    made.savefig(stem.with_suffix(".png"), dpi=90)
