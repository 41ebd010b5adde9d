"""One-variant regressions."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd

from gptl_dask.execution.executor import executing
from gptl_dask.formats.output import new_table, safe_names, write_table
from gptl_dask.formats.samples import SampleSet, TableSource
from gptl_dask.passes.moments import moments
from gptl_dask.passes.regression import regressions
from gptl_dask.stores.genotypes import GenotypeSource
from gptl_dask.types import StrPath
from gptl_dask.workflows.cohort import Adjust, Filters, Names, VariantSet, read_markers, read_people


def _paths(out: Path, traits: list[str]) -> list[Path]:
    """With several traits, `gwas.tsv.gz` becomes `gwas.TRAIT.tsv.gz`."""
    if len(traits) == 1:
        return [out]
    stem = Path(out.name.removesuffix(".gz")).stem
    return [out.with_name(f"{stem}.{name}{out.name[len(stem) :]}") for name in safe_names(traits)]


def gwas(
    genotypes: GenotypeSource,
    pheno: TableSource,
    *,
    out: StrPath | None = None,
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
    threads: int | None = None,
    cluster: Any = None,
    work: StrPath | None = None,
) -> dict[str, pd.DataFrame]:
    """Regress each trait on each variant and the covariates. Returns GWAS-SSF tables by trait."""
    filters, markers = Filters(maf, max_missing), read_markers(genotypes, extract)
    people = read_people(
        markers.genotypes.samples,
        pheno,
        trait,
        covar,
        covar_name,
        categorical,
        adjust,
        keep,
        remove,
    )
    variants, panel = markers.variants[markers.wanted], markers.panel[markers.wanted]
    sharing: dict[bytes, list[str]] = {}
    for name in people.traits:
        sharing.setdefault(people.having([name]).tobytes(), []).append(name)
    responses = [people.responses(people.having(names), names) for names in sharing.values()]

    tables = {}
    with ExitStack() as stack:
        paths = [] if out is None else _paths(Path(out), list(people.traits))
        staged = [stack.enter_context(new_table(path)) for path in paths]
        executor = stack.enter_context(
            executing(threads, cluster, work or (staged[0].parent if staged else None))
        )
        for names, (y, dof) in zip(sharing.values(), responses, strict=True):
            found = moments(
                executor, panel, people.design([people.having(names)]).with_responses([y]), "GWAS"
            )
            passing, _ = filters.apply(found)
            mean, diagonal, xy = (
                values[0, passing] for values in (found.mean, found.diagonal, found.xy)
            )
            for k, name in enumerate(names):
                tables[name] = regressions(
                    variants[passing],
                    mean,
                    diagonal,
                    xy[:, k],
                    float(y[:, k] @ y[:, k]),
                    len(y),
                    dof,
                )
        for path, name in zip(staged, people.traits, strict=False):
            write_table(path, tables[name], blank="#NA")
    return {name: tables[name] for name in people.traits}
