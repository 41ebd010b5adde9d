"""The sources of a fit: tables of weights, and studies from which weights are derived."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from gptl_dask.errors import GptlError, examples
from gptl_dask.execution.executor import Executor
from gptl_dask.formats.gwas import SampleSize, read_gwas
from gptl_dask.formats.output import staging
from gptl_dask.formats.samples import TableSource, split_options
from gptl_dask.formats.weights import Weights, read_weights
from gptl_dask.stores import base
from gptl_dask.variants.table import Mapped
from gptl_dask.workflows.alignment import Losses, WeightSources, names_for
from gptl_dask.workflows.gwas_target import GwasFitting
from gptl_dask.workflows.panels import LdPanel, PanelSource
from gptl_dask.workflows.plan import Plan
from gptl_dask.workflows.selection import select
from gptl_dask.workflows.statistics_target import StatisticsTarget
from gptl_dask.workflows.training import Priors

log = logging.getLogger(__name__)

GwasSource: TypeAlias = "tuple[TableSource, PanelSource]"
GwasSources: TypeAlias = "GwasSource | Sequence[GwasSource]"
StoreSources: TypeAlias = "base.StoreSource | Sequence[base.StoreSource]"


@dataclass(frozen=True)
class Prior:
    """`losses` and `facts` are those of the study that the weights were derived from."""

    weights: Weights
    losses: Losses | None = None
    facts: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Source:
    kind: str  # Its option.
    table: Any
    panel: "PanelSource | None" = None
    columns: Mapping[str, str] | None = None
    n: SampleSize | str | None = None

    def prior(
        self,
        executor: Executor,
        name: str,
        trait: str,
        target: Mapped,
        fitting: GwasFitting,
        panels: Callable[["PanelSource"], LdPanel],
    ) -> Prior:
        """A study's prior is BRR, tuned on a split of its own statistics."""
        if self.kind == "prior":
            return Prior(read_weights(self.table))
        with staging(executor.folder) as folder:
            executor = replace(executor, folder=folder)
            study: StatisticsTarget
            if self.panel is not None:
                gwas, panel = (
                    read_gwas(self.table, self.columns, self.n),
                    panels(self.panel),
                )
                study = fitting.target(executor, gwas, panel, trait, within=target)
            else:
                path = base.location(self.table)
                base.check(path, "statistics")
                traits = [trait] if trait in base.read_array(path, "trait_name") else []
                study = StatisticsTarget.stored(
                    path,
                    traits,
                    None,
                    None,
                    fitting.matcher,
                    build=None,
                    folds=None,
                    seed=fitting.seed,
                )
            log.info("Deriving the prior %s", name)
            plan, none = (
                Plan.of(["brr"], {}, 0, False),
                Priors([], np.zeros((len(study.used), 0)), None),
            )
            training = study.training(executor, study.traits[0], none, None, plan)
            selection = select(executor, plan, training, None, None, study.traits[0])
        # A study that predicts nothing keeps its direction, and the target sets the scale.
        weights = selection.weights if selection.weights.any() else selection.effects[:, 0]
        facts = training.facts | {
            "n": study.statistics.n,
            "setting": dict(selection.winners["brr"].setting),
            "r2": next(reversed(selection.accuracy["r2"].to_list()), None),
        }
        derived = Weights(name, (study.mapped,), weights, training.mean / 2)
        return Prior(derived, study.losses.get("gwas"), facts)


def _each(given: Any, kind: str) -> list[Source]:
    if kind != "source":
        single = isinstance(given, str | PathLike | pd.DataFrame) or not isinstance(given, Sequence)
        return [Source(kind, table) for table in ([given] if single else given)]
    pairs = given if all(isinstance(pair, tuple | list) for pair in given) else [given]
    if isinstance(given, str) or any(len(pair) != 2 for pair in pairs):
        raise GptlError("A source is a pair: GWAS results, and their LD panel.")
    return [Source(kind, *pair) for pair in pairs]


def sources_by_trait(
    traits: Sequence[str],
    prior: "WeightSources | Mapping[str, WeightSources]",
    source: "GwasSources | Mapping[str, GwasSources]",
    source_stats: "StoreSources | Mapping[str, StoreSources]",
) -> dict[str, dict[str, Source]]:
    """Each trait's sources, by name. A file may be given as `TRAIT=FILE`."""
    owned: dict[str, list[Source]] = {trait: [] for trait in traits}
    by_name = {trait.lower(): trait for trait in traits} | {trait: trait for trait in traits}
    for kind, given in ("prior", prior), ("source", source), ("source-stats", source_stats):
        for key, values in (
            given.items()
            if isinstance(given, Mapping) and not hasattr(given, "encoding")
            else [("", given)]
        ):
            for each in _each(values, kind):
                owner, text = key, each.table
                if not key and isinstance(text, str) and "=" in text and not Path(text).exists():
                    before, _, after = text.partition("=")
                    if before.lower() in by_name or before in by_name or ":" not in before:
                        owner, each = before, replace(each, table=after)
                if not owner and len(traits) > 1:
                    raise GptlError(
                        f"With several traits, each {kind} names its own: --{kind} TRAIT=FILE."
                    )
                trait = by_name.get(owner or traits[0], by_name.get(owner.lower()))
                if trait is None:
                    raise GptlError(
                        f"--{kind} names the trait {owner!r}, not one of {examples(traits, 8)}."
                    )
                owned[trait].append(each)
    return {
        trait: dict(zip(names_for([each.table for each in sources]), sources, strict=True))
        for trait, sources in owned.items()
    }


def describe_only_gwas(
    sources: dict[str, dict[str, Source]],
    columns: Mapping[str, str] | None,
    n: SampleSize | str | None,
) -> None:
    """Give --columns and --n to the one source that is a GWAS."""
    studies = [
        (own, name) for own in sources.values() for name in own if own[name].kind == "source"
    ]
    if len(studies) != 1:
        raise GptlError(
            "--columns and --n describe one GWAS, and there are several. Write them after each "
            "file's name, as FILE:n=50000:beta=COLUMN."
        )
    ((own, name),) = studies
    own[name] = replace(own[name], columns=columns, n=n)


def check_apart(target: object, sources: Mapping[str, Mapping[str, Source]]) -> None:
    """A target that is its own source would seem to be predicted very well."""

    def identity(table: object) -> object:
        if isinstance(table, str | PathLike):
            path, options = split_options(table)
            return Path(path).resolve(), options.get("study"), options.get("beta")
        return getattr(table, "encoding", {}).get("source") or id(table)

    for name, source in (pair for own in sources.values() for pair in own.items()):
        if target is not None and identity(source.table) == identity(target):
            raise GptlError(
                f"The source {name} is the target itself. A source needs other samples."
            )
