"""Sufficient statistics into a store."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gptl_dask.errors import GptlError
from gptl_dask.execution.executor import executing
from gptl_dask.formats.samples import SampleSet, TableSource
from gptl_dask.passes.crossproducts import store_ld
from gptl_dask.stores import base, statistics
from gptl_dask.stores.genotypes import GenotypeSource
from gptl_dask.types import StrPath
from gptl_dask.workflows.cohort import (
    Adjust,
    Filters,
    Names,
    VariantSet,
    nameable,
    read_markers,
    read_people,
)
from gptl_dask.workflows.layout import Layout, statistics_of, stored_bytes

if TYPE_CHECKING:
    import xarray as xr


def stats(
    genotypes: GenotypeSource,
    pheno: TableSource | None = None,
    *,
    out: StrPath,
    trait: Names = (),
    covar: TableSource | None = None,
    covar_name: Names = (),
    categorical: Names = (),
    adjust: Adjust = "both",
    shared_samples: bool = False,
    keep: SampleSet | None = None,
    remove: SampleSet | None = None,
    extract: VariantSet | None = None,
    maf: float = 0.01,
    max_missing: float = 0.1,
    blocks: StrPath = "auto",
    windows: tuple[int, int] | None = None,
    build: str | None = None,
    threads: int | None = None,
    cluster: Any = None,
    work: StrPath | None = None,
) -> "xr.Dataset":
    """Write X'X and X'y to a store with no sample IDs. Without `pheno` it is an LD panel."""
    filters, layout = Filters(maf, max_missing), Layout.of(blocks, windows)
    with (
        base.new_store(Path(out), statistics.KIND) as path,
        executing(threads, cluster, work or path.parent) as executor,
        base.writing(path, statistics.KIND) as attributes,
    ):
        markers = read_markers(genotypes, extract)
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
        traits = list(people.traits)
        samples = people.having(traits)
        if not shared_samples and any(len(people.having([name])) > len(samples) for name in traits):
            raise GptlError(
                "These traits are missing in different samples, and a store has one X'X. Make a "
                f"store for each, or give --shared-samples to use the {len(samples):,} samples "
                "that have them all."
            )
        y, _ = people.responses(samples, traits)
        used = nameable(markers)
        _, passing, _ = filters.run(executor, markers.panel[used], samples)
        variants, panel = markers.variants[used][passing], markers.panel[used][passing]
        segments, facts = layout.segments(
            executor, variants, panel, people, samples, use="store" if traits else "panel"
        )
        if (needed := stored_bytes(segments)) > (free := shutil.disk_usage(path).free):
            raise GptlError(
                f"X'X takes {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free beside "
                f"{out}. Use smaller blocks or fewer variants."
            )
        design = people.design([samples]).with_responses([y])
        (ld,), found = store_ld(executor, panel, segments, design, [path])
        made = statistics_of(found, 0, segments, ld, y, len(samples) - design.basis.shape[1])
        attributes.update(statistics.write_tables(path, made, variants, traits), ld=facts)
        attributes.update(
            genome_build=build or markers.genotypes.build,
            covariates=people.covariates.names,
            adjust=adjust,
            binary_traits=[name for name in traits if people.cases(name) is not None],
        )
    return base.open_store(out)
