"""The main job."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gptl_dask.errors import GptlError, examples
from gptl_dask.execution.executor import Executor, executing
from gptl_dask.formats import relatives
from gptl_dask.formats.output import staging
from gptl_dask.formats.samples import SampleSet, TableSource, read_set
from gptl_dask.formats.weights import read_weights
from gptl_dask.methods.options import Values
from gptl_dask.stores.base import StoreSource, location
from gptl_dask.stores.genotypes import GenotypeSource
from gptl_dask.tuning.splits import Splits, divide
from gptl_dask.types import Bools, StrPath
from gptl_dask.workflows import results
from gptl_dask.workflows.alignment import MIN_OVERLAP, WeightSources, align, named
from gptl_dask.workflows.cohort import (
    Adjust,
    Filters,
    Names,
    People,
    VariantSet,
    listed,
    read_markers,
    read_people,
)
from gptl_dask.workflows.genotype_target import GenotypeTarget
from gptl_dask.workflows.layout import Layout
from gptl_dask.workflows.plan import Plan
from gptl_dask.workflows.results import Fit
from gptl_dask.workflows.selection import select
from gptl_dask.workflows.statistics_target import StatisticsTarget
from gptl_dask.workflows.training import Priors, Target

log = logging.getLogger(__name__)


class TraitsFailed(GptlError):
    """Some of several traits failed. `fits` has the others, which are also written."""

    def __init__(self, errors: Mapping[str, GptlError], fits: dict[str, Fit]) -> None:
        reasons = " ".join(f"{trait}: {error}" for trait, error in errors.items())
        super().__init__(f"{len(errors)} of {len(errors) + len(fits)} traits failed. {reasons}")
        self.fits = fits


def _priors_by_trait(
    prior: WeightSources | Mapping[str, WeightSources], traits: Sequence[str]
) -> dict[str, dict[str, TableSource]]:
    """Sort the priors by trait. A file may be given as `TRAIT=FILE`."""
    owned: dict[str, list[TableSource]] = {trait: [] for trait in traits}
    by_name = {trait.lower(): trait for trait in traits} | {trait: trait for trait in traits}
    for key, sources in prior.items() if isinstance(prior, Mapping) else [("", prior)]:
        for source in named(sources).values():
            owner = key
            if not key and isinstance(source, str) and "=" in source and not Path(source).exists():
                owner, _, source = source.partition("=")
            if not owner and len(traits) > 1:
                raise GptlError(
                    "With several traits, each prior names its own: --prior TRAIT=FILE."
                )
            trait = by_name.get(owner or traits[0], by_name.get(owner.lower()))
            if trait is None:
                raise GptlError(
                    f"--prior names the trait {owner!r}, but the traits are {examples(traits, 8)}."
                )
            owned[trait].append(source)
    return {trait: named(sources) for trait, sources in owned.items()}


def _held_out(
    name: str, keep: SampleSet | None, fraction: float | None, ids: pd.DataFrame
) -> Bools | float | None:
    if keep is not None and fraction is not None:
        raise GptlError(f"Give --{name}-keep or --{name}-fraction, not both.")
    if fraction is not None and not 0 < fraction < 1:
        raise GptlError(f"--{name}-fraction must be between 0 and 1.")
    return fraction if keep is None else read_set(keep, ids, f"--{name}-keep")


def _recorded(value: Any) -> Any:
    """An option as JSON. Objects are named and not copied, so no sample ID reaches run.json."""
    if isinstance(value, Mapping):
        return {str(key): _recorded(each) for key, each in value.items()}
    if isinstance(value, list | tuple | range | np.ndarray):
        return [_recorded(each) for each in value]
    if isinstance(value, PathLike | np.generic):
        return str(value) if isinstance(value, PathLike) else value.item()
    return value if isinstance(value, str | float | int | None) else f"<{type(value).__name__}>"


def fit(
    genotypes: "GenotypeSource | None" = None,
    pheno: TableSource | None = None,
    *,
    prior: WeightSources | Mapping[str, WeightSources] = (),
    out: StrPath | None = None,
    stats: "StoreSource | None" = None,
    trait: Names = (),
    covar: TableSource | None = None,
    covar_name: Names = (),
    categorical: Names = (),
    adjust: Adjust = "both",
    keep: SampleSet | None = None,
    remove: SampleSet | None = None,
    extract: VariantSet | None = None,
    maf: float = 0.01,
    max_missing: float = 0.1,
    min_overlap: float = MIN_OVERLAP,
    blocks: StrPath = "auto",
    windows: tuple[int, int] | None = None,
    method: Names = "auto",
    settings: Mapping[str, Values] | None = None,
    ensemble: bool = True,
    groups: TableSource | None = None,
    tune_keep: SampleSet | None = None,
    tune_fraction: float | None = None,
    refit: bool = False,
    folds: int | None = None,
    test_keep: SampleSet | None = None,
    test_fraction: float | None = None,
    build: str | None = None,
    seed: int = 1,
    threads: int | None = None,
    cluster: Any = None,
    work: StrPath | None = None,
) -> dict[str, Fit]:
    """Fit, tune, combine and test a score for each trait. Returns the results by trait.

    The arguments are the options of `gptl fit`; `settings` is `--set`. Tables may be DataFrames,
    and sets of samples lists of IIDs. Files are written only if `out` is given.
    """
    options = {
        name: "<list of IDs>"
        if name.endswith(("keep", "remove")) and not isinstance(value, str | PathLike | None)
        else _recorded(value)
        for name, value in locals().items()
    }
    if (genotypes is None) != (pheno is None) or (genotypes is None and stats is None):
        raise GptlError("Give the target as --genotypes with --pheno, or as --stats.")
    if folds is not None and (
        folds < 2 or stats is not None or tune_keep is not None or tune_fraction
    ):
        raise GptlError("--folds takes 2 or more, and goes with neither a tuning set nor --stats.")
    if seed < 0:
        raise GptlError("--seed must not be negative.")
    filters, layout = Filters(maf, max_missing), Layout.of(blocks, windows)

    with ExitStack() as stack:
        if out is not None:
            stack.enter_context(staging(Path(out)))
        executor = stack.enter_context(executing(threads, cluster, work or out))
        markers = people = split = None
        if genotypes is not None:
            markers = read_markers(genotypes, extract)
            ids = markers.genotypes.samples
            people = read_people(
                ids, pheno, trait, covar, covar_name, categorical, adjust, keep, remove
            )
            families = np.arange(len(ids))
            if groups is None:
                families[people.chosen] = len(ids) + relatives.from_fid(ids.iloc[people.chosen])
            else:
                families = relatives.read_groups(groups, ids)
            split = partial(
                divide,
                people.chosen,
                groups=families,
                test=_held_out("test", test_keep, test_fraction, ids),
                tune=_held_out("tune", tune_keep, tune_fraction, ids),
                refit=refit,
                seed=seed,
                trains=stats is None,
            )

        target: Target
        if stats is None:
            assert markers and people
            target = GenotypeTarget.of(markers, people, filters, layout, folds)
        else:
            _check_statistics_options(options)
            target = StatisticsTarget.of(
                location(stats), listed(trait), markers, people, min_overlap, seed
            )
        if build and target.build and build != target.build:
            raise GptlError(f"--build is {build}, but the target was stored as {target.build}.")

        traits = target.traits
        priors = _priors_by_trait(prior, traits)
        if traits[1:] and any(priors.values()) and (bare := [t for t in traits if not priors[t]]):
            log.warning("No prior is given for %s", examples(bare))
        plans = {
            t: Plan.of(listed(method), settings or {}, len(priors[t]), ensemble) for t in traits
        }
        files = [source for sources in priors.values() for source in sources.values()]
        folders = {} if out is None else results.folders_for(Path(out), traits, files)

        fits, errors = {}, {}
        for name in traits:
            facts = {
                "trait": name,
                "genome_build": build or target.build,
                "seed": seed,
                "options": options,
            }
            try:
                splits = split(usable=people.usable([name])) if split and people else None
                fits[name] = _fit_trait(
                    executor,
                    target,
                    people,
                    name,
                    priors[name],
                    plans[name],
                    splits,
                    min_overlap,
                    facts,
                )
            except GptlError as error:
                if len(traits) == 1:
                    raise
                stale = folders and (folders[name] / "run.json").exists()
                note = f". {folders[name]} still holds an earlier result" if stale else ""
                log.warning("%s failed, and the other traits go on%s", name, note)
                errors[name] = error
                continue
            if folders:
                results.write(fits[name], folders[name])
    if errors:
        raise TraitsFailed(errors, fits)
    return fits


def _check_statistics_options(options: Mapping[str, Any]) -> None:
    defaults = fit.__kwdefaults__ or {}
    settled = ["extract", "maf", "max_missing", "blocks", "windows", "refit"]
    if options["genotypes"] is None:
        settled += [
            "covar",
            "keep",
            "remove",
            "groups",
            "tune_keep",
            "tune_fraction",
            "test_keep",
            "test_fraction",
        ]
    for name in settled:
        if options[name] != defaults[name]:
            raise GptlError(
                f"--{name.replace('_', '-')} has nothing to act on: the training samples, variants "
                "and blocks of --stats were settled when it was made."
            )


def _fit_trait(
    executor: Executor,
    target: Target,
    people: People | None,
    trait: str,
    sources: Mapping[str, TableSource],
    plan: Plan,
    splits: Splits | None,
    min_overlap: float,
    facts: dict[str, Any],
) -> Fit:
    aligned = {
        name: align(read_weights(source), target.variants, min_overlap, target.used)
        for name, source in sources.items()
    }
    weights = np.reshape(
        [each.weight for each in aligned.values()], (len(aligned), len(target.variants))
    ).T
    priors = Priors(list(aligned), weights[target.used], plan.prior_scale)
    facts = facts | {
        "variants": target.counts,
        "priors": {name: each.report for name, each in aligned.items()},
    }
    if people:
        chosen, complete = len(people.chosen), int(people.usable([trait])[people.chosen].sum())
        facts["samples"] = {"genotyped": len(people.ids), "chosen": chosen, "complete": complete}
    with staging(executor.folder) as folder:
        executor = replace(executor, folder=folder)
        training = target.training(executor, trait, priors, splits, plan)
        return results.assemble(
            training, select(executor, plan, training, target.panel, people, trait), facts
        )
