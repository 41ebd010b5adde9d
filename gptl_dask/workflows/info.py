"""Looking inside stores and files."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gptl_dask.formats.genotypes import Genotypes
from gptl_dask.formats.plink import prefixes
from gptl_dask.formats.weights import read_weights
from gptl_dask.stores import base
from gptl_dask.stores.genotypes import KIND, open_genotypes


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
