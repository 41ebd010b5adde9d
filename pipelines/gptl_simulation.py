"""The GPTL paper's simulation (its Figure 2): Pipeline 1 at two effect correlations and sizes.

The paper has 1,675,354 variants, 500 of them causal, h² = 0.4 and 151,025 people in the source.
"""

from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import gptl_dask as gptl
from pipelines.common import TARGETS, TESTED, arguments, bars, cohort, figure, people, save, study

SCORES = ["cross:eur", "within", "combined", "gdes", "pr", "bmm"]
CORRELATIONS, SIZES = (0.95, 0.6), (10_000, 50_000)


def main() -> None:
    given, tables = arguments(__doc__, scale=0.1, traits=10), []
    scale, most = given.scale, round(max(SIZES) * given.scale)
    for correlation, (target, ancestry) in product(CORRELATIONS, TARGETS.items()):
        with TemporaryDirectory(dir=given.out) as name:
            data = Path(name)
            cohorts = {"eur": (round(151_025 * scale), "EUR"), "target": (most + 100, ancestry)}
            gptl.simulate(
                data, cohort=cohorts | {"test": (TESTED, ancestry)}, chromosomes=22,
                variants=round(1_675_354 * scale), causal=max(round(500 * scale), 1),
                correlation=correlation, traits=given.traits,
            )  # fmt: skip
            for size in SIZES:
                keep = people(data, "target", most - round(size * scale), None)
                own = {"keep": keep, "test": people(data, "target", most, None)}
                found = study(
                    "gptl-1.toml", data, "test", target=cohort(data, "target") | own,
                    sources={"eur": cohort(data, "eur")}, methods=SCORES[3:],
                    set={"prior_scale": 1, "gdes.iterations": "0..100", "pr.steps": 100},
                )  # fmt: skip
                tables.append(found.assign(target=target, correlation=correlation, size=size))

    table, (made, grid) = pd.concat(tables), figure(2, 2)
    for axes, ((target, correlation), own) in zip(
        grid.flat, table.groupby(["target", "correlation"]), strict=True
    ):
        own = own.assign(size=own["size"].map("N = {:,} in the paper".format))
        bars(axes, own, "size", "score", SCORES, f"{target}, effect correlation {correlation}")
    made.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=6)
    save(made, table, given.out / "gptl-simulation")


if __name__ == "__main__":
    main()
