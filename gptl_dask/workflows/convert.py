"""Genotypes into a store."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gptl_dask.errors import GptlError
from gptl_dask.execution.executor import executing
from gptl_dask.stores import base
from gptl_dask.stores import genotypes as store
from gptl_dask.stores.genotypes import GenotypeSource
from gptl_dask.types import StrPath

if TYPE_CHECKING:
    import xarray as xr

_TASK_CALLS = 1 << 28
_TASK_VARIANTS = 2048  # At least. Tasks that share a chunk of a VCF Zarr each decode it.


def convert(
    genotypes: GenotypeSource,
    out: StrPath,
    *,
    build: str | None = None,
    chunk_variants: int | None = None,
    threads: int | None = None,
    cluster: Any = None,
    work: StrPath | None = None,
) -> "xr.Dataset":
    """Stream one fileset, or one per chromosome, into a genotype store. Returns it lazily."""
    if chunk_variants is not None and chunk_variants < 1:
        raise GptlError("--chunk-variants must be at least 1.")
    with (
        base.new_store(Path(out), store.KIND) as path,
        executing(threads, cluster, work or path.parent) as executor,
    ):
        source = store.open_genotypes(genotypes)
        with base.writing(path, store.KIND) as attributes:
            chunk, size = store.create(path, source, chunk_variants), len(source.variants)
            step = chunk * max(1, max(_TASK_CALLS // len(source.samples), _TASK_VARIANTS) // chunk)
            runs = [range(start, min(start + step, size)) for start in range(0, size, step)]
            executor.map(
                "Converting", [partial(store.copy_chunks, source.calls, path, run) for run in runs]
            )
            attributes["genome_build"] = build or source.build
    return base.open_store(out)
