"""The PRS-CSx paper's simulation (its Figure 2), over polygenicity and genetic correlation.

The paper has about 1.2 million variants, h² = 0.5, and GWAS of 80,000 Europeans and of 20,000
people of the target's ancestry. The 10,000 people who tune are not scaled, since R² is not.
"""

from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import gptl_dask as gptl
from pipelines.common import TESTED, arguments, bars, cohort, figure, save, study

SCORES = ["ct:eur", "ldpred2:eur", "prscs:eur", "prscs:own", "ct-meta", "ct-multi", "prscsx"]
CAUSAL, CORRELATIONS, TARGETS = (0.001, 0.01, 0.1), (0.4, 0.7, 1.0), ("EAS", "AFR")


def main() -> None:
    given, tables = arguments(__doc__, scale=0.01, traits=3), []
    scenarios = product(TARGETS, CAUSAL, CORRELATIONS)
    for seed, (target, causal, correlation) in enumerate(scenarios):
        with TemporaryDirectory(dir=given.out) as name:
            data = Path(name)
            sizes = {"own": round(20_000 * given.scale), "tune": 10_000, "test": TESTED}
            cohorts = {"eur": (round(80_000 * given.scale), "EUR")}
            gptl.simulate(
                data, cohort=cohorts | {key: (size, target) for key, size in sizes.items()},
                variants=round(1.2e6 * given.scale), model="prscsx", causal=causal,
                correlation=correlation, traits=given.traits, seed=seed,
            )  # fmt: skip
            found = study(
                "prscsx.toml", data, "test", target=cohort(data, "tune"), prevalence={}, repeats=1,
                sources={key: cohort(data, key) for key in ("own", "eur")},
            )  # fmt: skip
        tables.append(found.assign(target=target, causal=causal, correlation=correlation))

    table, (made, grid) = pd.concat(tables), figure(len(TARGETS), len(CAUSAL))
    for axes, ((target, causal), own) in zip(
        grid.flat, table.groupby(["target", "causal"], sort=False), strict=True
    ):
        own = own.assign(correlation=own["correlation"].map("rg = {}".format))
        bars(axes, own, "correlation", "score", SCORES, f"{target}, {causal:.1%} causal")
    made.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=7)
    save(made, table, given.out / "prscsx-simulation")


if __name__ == "__main__":
    main()
