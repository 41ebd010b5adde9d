"""Training on a statistics store. A cohort, if there is one, only tunes and tests."""

from dataclasses import dataclass, replace

import numpy as np

from gptl_dask.errors import GptlError, examples
from gptl_dask.execution.executor import Executor
from gptl_dask.methods.product import xx_times
from gptl_dask.passes.panel import Panel
from gptl_dask.stores import base
from gptl_dask.stores.statistics import Statistics, open_statistics
from gptl_dask.tuning.splits import Splits
from gptl_dask.types import Floats
from gptl_dask.workflows.alignment import checked_match
from gptl_dask.workflows.cohort import Markers, People
from gptl_dask.workflows.plan import Plan
from gptl_dask.workflows.training import Priors, Target, Training, prior_scores, problem_from


@dataclass(frozen=True)
class StatisticsTarget(Target):
    statistics: Statistics
    columns: dict[str, int]  # Of each trait in the store.
    seed: int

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
        panel = None
        if markers:
            found, _ = checked_match(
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
            base.attributes(path).get("genome_build"),
            {"stored": len(variants)},
            statistics,
            {name: stored.index(name) for name in traits},
            seed,
        )

    def training(
        self, executor: Executor, trait: str, priors: Priors, splits: Splits | None, plan: Plan
    ) -> Training:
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
            return float(
                weights @ xx_times(executor, statistics, weights[:, None])[:, 0] / statistics.yy[0]
            )

        sizes = statistics.segments.sizes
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
            {"ld": {"segments": len(sizes), "largest": int(sizes.max())}},
        )
