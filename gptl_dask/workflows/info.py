"""Looking inside stores and files."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gptl_dask.formats.genotypes import Calls, Genotypes
from gptl_dask.formats.plink import prefixes
from gptl_dask.formats.weights import read_weights
from gptl_dask.stores import base
from gptl_dask.stores.genotypes import KIND, GenotypeSource, open_genotypes
from gptl_dask.types import Array

if TYPE_CHECKING:
    import xarray as xr

_VIEW_CALLS = 1 << 24
_COUNTS = np.array([2, np.nan, 1, 0], np.float32)


def _describe_variants(variants: pd.DataFrame) -> dict[str, Any]:
    return {"variants": len(variants), "chromosomes": variants["chromosome"].nunique()}


def _describe_genotypes(genotypes: Genotypes) -> dict[str, Any]:
    return {"samples": len(genotypes.samples)} | _describe_variants(genotypes.variants)


def info(source: base.StoreSource, *, verify: bool = False) -> "pd.Series[Any]":
    """What a store, a result folder, a fileset or a table of weights holds.

    With `verify`, every chunk of a store is read and checked.
    """
    path = base.location(source)
    place = Path(path)
    if (place / "fit.zarr").is_dir():
        place = place / "fit.zarr"
    if place.is_dir() and not Path(f"{path}.bed").exists():
        found = base.check(place)
        facts = {
            "kind": f"store of {found['gptl_format']}",
            "format version": found["format_version"],
        }
        if found["gptl_format"] == KIND:
            facts |= _describe_genotypes(open_genotypes(place))
        else:
            facts |= _describe_variants(base.read_variants(place))
        if "n" in found:
            traits = base.read_array(place, "trait_name")
            segments = len(base.read_array(place, "segment_start"))
            facts |= {
                "samples": found["n"],
                "segments": segments,
                "traits": ", ".join(traits) or "none",
            }
            facts["covariates"] = ", ".join(found["covariates"]) or "none"
        if "trait" in found:
            facts |= {
                "trait": found["trait"],
                "scores": ", ".join(base.read_array(place, "scores")),
            }
        facts["genome build"] = found.get("genome_build") or "not given"
        if verify:
            facts["chunks verified"] = base.verify(place)
    elif place.is_file() and prefixes(str(path)) == [str(path)]:
        weights = read_weights(place)
        facts = {"kind": "weights"} | _describe_variants(weights.variants)
        facts["weights other than 0"] = int(np.count_nonzero(weights.weight))
    else:
        facts = {"kind": "PLINK fileset"} | _describe_genotypes(open_genotypes(path))
    return pd.Series(facts, name=str(path))


def _counts(calls: Calls, start: int, stop: int) -> Array:
    codes = calls.read(np.arange(start, stop))[:, :, None] >> np.arange(0, 8, 2, dtype=np.uint8) & 3
    return _COUNTS.take(codes.reshape(stop - start, -1)[:, : calls.n_samples])


def open_calls(genotypes: GenotypeSource) -> "xr.DataArray":
    """A lazy `(variants, samples)` view of effect-allele counts, with NaN for missing."""
    import dask.array as da  # These two are slow to import.
    import xarray as xr

    source = open_genotypes(genotypes)
    size, n = len(source.variants), len(source.samples)

    def block(block_info: Any) -> Array:
        return _counts(source.calls, *block_info[None]["array-location"][0])

    chunks = da.core.normalize_chunks((max(1, _VIEW_CALLS // n), n), (size, n))
    counts = da.map_blocks(block, chunks=chunks, meta=np.empty((0, 0), np.float32))
    coordinates = {
        f"variant_{name}": ("variants", np.asarray(column))
        for name, column in source.variants.items()
    }
    coordinates["sample_id"] = ("samples", np.asarray(source.samples["IID"]))
    return xr.DataArray(counts, coordinates, ("variants", "samples"), "call_count")
