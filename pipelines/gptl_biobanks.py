"""The GPTL paper's analyses of biobank traits (its Figures 3 to 5, and more), on simulated ones.

The paper has about a million variants, 312,000 and 79,000 Europeans, and in each target about
24,000 people who train and 3,000 who tune. Here a trait has 5,000 causal variants at full scale,
h² = 0.3 and an effect correlation of 0.8. The tuning set is not scaled, since R² is not.
"""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import gptl_dask as gptl
from pipelines.common import TARGETS, TESTED, arguments, bars, cohort, figure, people, save, study

TRANSFER, TUNING = ["gdes", "pr", "bmm"], 3000
THRESHOLDS = [5e-8, 1e-5, 5e-5, 1e-4, 5e-4, 1e-3]
# In place of the UK Biobank's panels, which are of other people than the targets.
PANELS = {
    "African American": (7507, "AFR"),
    "Hispanic": (687, {"EUR": 0.45, "EAS": 0.5, "AFR": 0.05}),
}


def _analyses(data: Path, k: int, training: int) -> Iterator[tuple[str, pd.DataFrame]]:
    name, test, eur = f"target{k}", f"test{k}", {"eur": cohort(data, "eur")}
    other = cohort(data, f"target{1 - k}") | {"keep": people(data, f"target{1 - k}", 0, training)}
    first = {
        "target": cohort(data, name) | {"test": people(data, name, training, None)},
        "sources": eur,
        "methods": TRANSFER,
        "set": {"prior_scale": 1, "gdes.iterations": "0..100", "pr.steps": 100},
    }
    for label, changes in {
        "dense": {"thresholds": THRESHOLDS},
        "by chromosome": {"blocks": "chromosome"},
        "three sources": {"sources": eur | {"ea": cohort(data, "ea"), "other": other}},
    }.items():
        yield label, study("gptl-1.toml", data, test, **first | changes)
    held_out = {
        "tune": people(data, name, training, training + TUNING),
        "test": people(data, name, training + TUNING, None),
    }
    for label, ld in ("own LD", {}), ("external LD", {"ld": str(data / f"panel{k}")}):
        target = cohort(data, name) | held_out | ld
        yield label, study("gptl-2.toml", data, test, target=target, sources=eur)


def _draw(table: pd.DataFrame, stem: Path) -> None:
    made, grid = figure(4, 2)
    for column, (target, own) in zip(grid.T, table.groupby("target"), strict=True):
        fitted = own[own["score"].isin(["within", "combined", *TRANSFER])]
        analyses = ["dense", "by chromosome", "three sources"]
        first = fitted[fitted["threshold"] == 1e-5]
        bars(column[0], first, "score", "analysis", analyses, f"{target}: Pipeline 1")
        dense = fitted[fitted["analysis"] == "dense"]
        dense = dense.assign(threshold=dense["threshold"].map("{:.0e}".format))
        bars(column[1], dense, "threshold", "score", ["combined", *TRANSFER], "By P threshold")

        names = {"prscsx:target": "prscsx", "prscsx": "prscsx+source", "prosper": "prosper+source"}
        second = own[own["analysis"] == "own LD"].replace({"score": names})
        second = second[second["score"].str.match("gdes|pr|bmm")]
        kinds = (
            second["score"].str.endswith("+source").map({False: "alone", True: "in an ensemble"})
        )
        second = second.assign(kind=kinds, score=second["score"].str.removesuffix("+source"))
        bars(column[2], second, "score", "kind", ["alone", "in an ensemble"], "Pipeline 2")
        level = first.query("analysis == 'dense' and score in @TRANSFER")["r2"].mean()
        column[2].axhline(level, color="black", linestyle="--", linewidth=0.8, label="Pipeline 1")
        panels = own[own["threshold"].isna() & own["score"].isin([*TRANSFER, "prscsx", "prosper"])]
        bars(column[3], panels, "score", "analysis", ["own LD", "external LD"], "By LD panel")
    for axes in grid[:, 1]:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    save(made, table, stem)


def main() -> None:
    given = arguments(__doc__, scale=0.04, traits=6)
    scale, training = given.scale, round(24_000 * given.scale)
    cohorts = {"eur": (round(312_000 * scale), "EUR"), "ea": (round(79_000 * scale), "EUR")}
    for k, (target, ancestry) in enumerate(TARGETS.items()):
        cohorts[f"target{k}"] = training + TUNING + 100, ancestry
        cohorts[f"test{k}"], cohorts[f"panel{k}"] = (TESTED, ancestry), PANELS[target]
    with TemporaryDirectory(dir=given.out) as name:
        gptl.simulate(
            name, cohort=cohorts, variants=round(1e6 * scale), chromosomes=22,
            causal=round(5000 * scale), h2=0.3, correlation=0.8, traits=given.traits,
        )  # fmt: skip
        table = pd.concat(
            found.assign(target=target, analysis=label)
            for k, target in enumerate(TARGETS)
            for label, found in _analyses(Path(name), k, training)
        )
    _draw(table, given.out / "gptl-biobanks")


if __name__ == "__main__":
    main()
