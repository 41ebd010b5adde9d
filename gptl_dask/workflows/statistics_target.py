"""Training on a statistics store. A cohort, if there is one, only tunes and tests."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gptl_dask.errors import GptlError, examples
from gptl_dask.execution.executor import Executor
from gptl_dask.methods.product import sums_of_squares
from gptl_dask.passes.panel import Panel
from gptl_dask.stores import base
from gptl_dask.stores.statistics import Statistics, open_statistics
from gptl_dask.tuning.splits import Splits
from gptl_dask.types import Floats
from gptl_dask.workflows.alignment import checked_match
from gptl_dask.workflows.cohort import Markers, People
from gptl_dask.workflows.plan import Plan
from gptl_dask.workflows.training import Priors, Target, Training, prior_scores, problem_from

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StatisticsTarget(Target):
    statistics: Statistics
    columns: dict[str, int]  # Of each trait in the store.
    seed: int
    facts: dict[str, Any]

    @classmethod
    def of(
        cls,
        path: str,
        traits: list[str],
        markers: Markers | None,
        people: People | None,
        min_overlap: float,
        seed: int,
    ) -> "StatisticsTarget":
        statistics, variants, stored = open_statistics(path)
        if not stored:
            raise GptlError(f"{path} is an LD panel, with no trait. Make it with --pheno.")
        traits = list(people.traits) if people else traits or stored[: len(stored) == 1]
        if not traits or not set(traits) <= set(stored):
            raise GptlError(
                f"{path} has the traits {examples(stored, 8)}. Choose from them with --trait."
            )
        attributes, panel = base.attributes(path), None
        if people and set(people.covariates.names) != set(attributes["covariates"]):
            own = (
                ", ".join(names) or "none"
                for names in (attributes["covariates"], people.covariates.names)
            )
            log.warning("The store's covariates (%s) are not the cohort's (%s)", *own)
        facts = {"ld": attributes["ld"]}
        if markers:
            found, facts["cohort_variants"] = checked_match(
                path, variants, statistics.diagonal, markers.variants, min_overlap
            )
            panel = Panel(
                markers.panel.calls, np.full(len(variants), -1), np.zeros(len(variants), bool)
            )
            panel.rows[found.source] = markers.panel.rows[found.target]
            panel.flip[found.source] = markers.panel.flip[found.target] ^ found.swapped
        return cls(
            variants,
            np.ones(len(variants), bool),
            panel,
            traits,
            attributes.get("genome_build"),
            {"stored": len(variants)},
            statistics,
            {name: stored.index(name) for name in traits},
            seed,
            facts,
        )

    def training(
        self, executor: Executor, trait: str, priors: Priors, splits: Splits | None, plan: Plan
    ) -> Training:
        if self.facts["ld"].get("ignores_structure") and not (splits and splits.held_out):
            raise GptlError(
                "These statistics are in blocks that ignore the samples' structure, so effects "
                "could be many times too large. Add --genotypes and --pheno of other people to set "
                "the scale, or make the store with ancestry covariates or --blocks dense."
            )
        column = [self.columns[trait]]
        statistics = replace(
            self.statistics, xy=self.statistics.xy[:, column], yy=self.statistics.yy[column]
        )
        problem, scales = problem_from(executor, statistics, priors, self.seed, report=True)
        held_out = []
        if splits and self.panel is not None:
            held_out = [
                prior_scores(executor, self.panel, samples, priors.weights, statistics.mean[None])[
                    samples, 0
                ]
                for samples in splits.held_out
            ]

        def variance_share(weights: Floats) -> float:
            # Blocks can understate b'X'Xb. X'y is exact, and bounds it by Cauchy and Schwarz.
            yy, (within,) = (
                statistics.yy[0],
                sums_of_squares(executor, statistics, weights[:, None]),
            )
            return float(max(within / yy, (weights @ statistics.xy[:, 0] / yy) ** 2))

        return Training(
            self.variants,
            self.used,
            statistics.mean,
            priors,
            splits,
            [problem],
            scales[None],
            held_out,
            variance_share,
            self.facts,
        )
