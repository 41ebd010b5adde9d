"""The genotype store: a `.bed`'s bytes, chunked by variant, with its tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from gptl_dask.errors import GptlError
from gptl_dask.formats.genotypes import Calls, Genotypes
from gptl_dask.formats.plink import open_plink
from gptl_dask.stores import base
from gptl_dask.types import Bytes, Ints, StrPath

KIND = "genotypes"
_CALLS = "call_packed"
_CHUNK_BYTES = 4 << 20

GenotypeSource: TypeAlias = "base.StoreSource | Sequence[StrPath]"


@dataclass(frozen=True)
class StoredCalls:
    path: str
    n_samples: int
    chunk: int

    def read(self, rows: Ints) -> Bytes:
        # One chunk at a time, so that Zarr's own threads do not exceed --threads.
        out = np.empty((len(rows), -(-self.n_samples // 4)), np.uint8)
        edges = np.flatnonzero(np.diff(rows // self.chunk, prepend=-1, append=-1))
        for a, b in pairwise(edges):
            block = base.read_array(self.path, _CALLS, slice(rows[a], rows[b - 1] + 1))
            out[a:b] = block if len(block) == b - a else block[rows[a:b] - rows[a]]
        return out


def create(path: Path, genotypes: Genotypes, chunk: int | None) -> int:
    """Write the tables and make room for the calls. Returns the variants in a chunk."""
    shape = (len(genotypes.variants), -(-len(genotypes.samples) // 4))
    chunk = min(chunk or 1 << max(_CHUNK_BYTES // shape[1], 1).bit_length() - 1, shape[0])
    base.create_array(
        path, _CALLS, ["variants", "sample_bytes"], shape, (chunk, shape[1]), np.uint8
    )
    samples = {
        "sample_id": (["samples"], genotypes.samples["IID"]),
        "sample_family": (["samples"], genotypes.samples["FID"]),
    }
    base.write_arrays(path, base.variant_arrays(genotypes.variants) | samples)
    return chunk


def copy_chunks(calls: Calls, path: Path, rows: range) -> None:
    """Copy a run of whole chunks."""
    array = base.open_array(path, _CALLS, "r+")
    for start in range(rows.start, rows.stop, array.chunks[0]):
        stop = min(start + array.chunks[0], rows.stop)
        array[start:stop] = calls.read(np.arange(start, stop))


def open_genotypes(source: GenotypeSource) -> Genotypes:
    """A store, or PLINK filesets."""
    if isinstance(source, Sequence) and not isinstance(source, str):
        names = [str(name) for name in source]
    else:
        names = [base.location(source)]
    if not names:
        raise GptlError("No genotypes are given.")
    folders = [n for n in names if Path(n).is_dir() and not Path(n + ".bed").exists()]
    if not folders:
        return open_plink(names)
    if len(names) > 1:
        raise GptlError(
            f"{folders[0]} is a store, and cannot be joined with other genotypes. "
            "Give all the filesets to one `gptl convert`."
        )
    path = names[0]
    build = base.check(path, KIND).get("genome_build")
    columns = {"FID": "sample_family", "IID": "sample_id"}
    samples = pd.DataFrame({k: base.text(base.read_array(path, v)) for k, v in columns.items()})
    chunk = base.open_array(path, _CALLS).chunks[0]
    calls = StoredCalls(str(Path(path).resolve()), len(samples), chunk)
    return Genotypes(path, calls, base.read_variants(path), samples, build)
