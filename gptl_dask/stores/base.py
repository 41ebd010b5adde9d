"""What all stores share: a format version, checksums, a completion mark, and no silent zeros."""

import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.storage import LocalStore

from gptl_dask.errors import GptlError
from gptl_dask.formats.output import foreign, staging
from gptl_dask.types import Array, StrPath

if TYPE_CHECKING:
    import xarray as xr

StoreSource: TypeAlias = "StrPath | xr.Dataset"

FORMAT_VERSION = 1
_TABLE_CHUNK = 1 << 19


def damaged(path: StrPath, detail: object) -> GptlError:
    return GptlError(f"{path} is damaged ({detail}). Delete it and make it again.")


class _StrictStore(LocalStore):
    """Zarr reads an absent chunk as its fill value. We write every chunk, so that is damage."""

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
        value = await super().get(key, prototype, byte_range)
        if value is None and "c" in key.split("/"):
            raise damaged(self.root, f"{key} is missing")
        return value


def open_array(path: StrPath, name: str, mode: str = "r") -> "zarr.Array[Any]":
    try:
        array = zarr.open_array(
            _StrictStore(Path(path), read_only=True) if mode == "r" else LocalStore(Path(path)),
            path=name,
            mode=mode,
            zarr_format=3,
        )
    except (ValueError, FileNotFoundError):
        raise damaged(path, f"{name} cannot be opened") from None
    return array.with_config({"write_empty_chunks": True})


def read_array(path: StrPath, name: str, selection: Any = slice(None)) -> Array:
    try:
        return np.asarray(open_array(path, name)[selection])
    except ValueError:
        raise damaged(path, f"{name} fails its checksum") from None


def verify(path: StrPath) -> int:
    """Read every chunk of every array. Returns how many there are."""
    listed = json.loads((Path(path) / "zarr.json").read_bytes())["consolidated_metadata"][
        "metadata"
    ]
    count = 0
    for name in (name for name, node in listed.items() if node["node_type"] == "array"):
        array = open_array(path, name)
        for start in range(0, array.shape[0], array.chunks[0]):
            read_array(path, name, slice(start, start + array.chunks[0]))
        count += array.nchunks
    return count


def create_array(
    path: StrPath,
    name: str,
    dimensions: Sequence[str],
    shape: Sequence[int],
    chunks: Sequence[int],
    dtype: Any,
) -> "zarr.Array[Any]":
    """Only text is compressed: calls and floats shrink too little to repay the slower reads."""
    return zarr.create_array(
        LocalStore(Path(path) / name),
        shape=tuple(shape),
        chunks=tuple(max(size, 1) for size in chunks),
        dtype=dtype,
        compressors=[ZstdCodec(level=1), Crc32cCodec()] if dtype is str else [Crc32cCodec()],
        dimension_names=dimensions,
        overwrite=True,
        config={"write_empty_chunks": True},
    )


def write_arrays(path: StrPath, arrays: Mapping[str, tuple[Sequence[str], Any]]) -> None:
    """Whole arrays, each given as its dimensions and values."""
    for name, (dimensions, data) in arrays.items():
        values = np.ascontiguousarray(data)  # Zarr scrambles text that is in Fortran order.
        chunks = [min(size, _TABLE_CHUNK) for size in values.shape]
        dtype = str if values.dtype.kind in "OUT" else values.dtype
        create_array(path, name, dimensions, values.shape, chunks, dtype)[...] = values


def variant_arrays(variants: pd.DataFrame) -> dict[str, tuple[Sequence[str], Any]]:
    """A variant table under VCF Zarr's names. The counted allele is the second, as ALT is."""
    codes, contigs = pd.factorize(variants["chromosome"])
    alleles = variants[["other_allele", "effect_allele"]]
    return {
        "variant_id": (["variants"], variants["id"]),
        "variant_contig": (["variants"], codes.astype(np.int32)),
        "variant_position": (["variants"], variants["position"]),
        "variant_allele": (["variants", "alleles"], alleles),
        "contig_id": (["contigs"], contigs),
    }


def text(values: Array) -> "pd.Series[str]":
    return pd.Series(values.astype(object), dtype="str")


def read_variants(path: StrPath) -> pd.DataFrame:
    alleles = read_array(path, "variant_allele")
    contigs = text(read_array(path, "contig_id"))
    return pd.DataFrame(
        {
            "id": text(read_array(path, "variant_id")),
            "chromosome": contigs.array[read_array(path, "variant_contig")],
            "position": read_array(path, "variant_position"),
            "effect_allele": text(alleles[:, 1]),
            "other_allele": text(alleles[:, 0]),
        }
    )


def attributes(path: StrPath) -> dict[str, Any]:
    """Those of a store that this package wrote, or nothing."""
    try:
        found = json.loads((Path(path) / "zarr.json").read_bytes())["attributes"]
    except (OSError, ValueError, KeyError, TypeError):
        return {}
    return dict(found) if "gptl_format" in found else {}


def check(path: StrPath, kind: str | None = None) -> dict[str, Any]:
    """The attributes of a finished store of this kind."""
    found = attributes(path)
    if not found:
        state = "is not a store from gptl" if Path(path).exists() else "does not exist"
        raise GptlError(f"{path} {state}.")
    if kind and found["gptl_format"] != kind:
        raise GptlError(f"{path} is a store of {found['gptl_format']}, not of {kind}.")
    if found["format_version"] > FORMAT_VERSION:
        raise GptlError(
            f"{path} has format version {found['format_version']}, and this gptl reads up to "
            f"{FORMAT_VERSION}. Upgrade gptl-dask."
        )
    if not found.get("complete"):
        raise GptlError(f"{path} was never finished. Run the command that makes it again.")
    return found


@contextmanager
def writing(path: Path, kind: str) -> Iterator[dict[str, Any]]:
    """Start a store, and give the attributes to fill in. The completion mark is written last."""
    marks = {"gptl_format": kind, "format_version": FORMAT_VERSION, "complete": False}
    group = zarr.create_group(LocalStore(path), attributes=marks)
    added: dict[str, Any] = {}
    yield added
    group.update_attributes(added | {"complete": True})
    with warnings.catch_warnings(action="ignore"):  # xarray expects this extension of Zarr 3.
        zarr.consolidate_metadata(LocalStore(path))


def check_replaceable(path: Path, kind: str) -> None:
    """Stop unless `path` is free, an empty folder, or a store of this kind and nothing else."""
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    if attributes(path).get("gptl_format") != kind or not all(
        entry.name == "zarr.json" or (entry / "zarr.json").exists() for entry in path.iterdir()
    ):
        raise foreign(path, f"just a store of {kind}")


@contextmanager
def new_store(path: Path, kind: str) -> Iterator[Path]:
    """Where to build a store that then moves to `path`."""
    check_replaceable(path, kind)
    path = path.resolve()
    with staging(path.parent) as stage:
        yield stage / "new"
        if path.exists():
            path.rename(stage / "old")
        (stage / "new").rename(path)


def open_store(path: StrPath) -> "xr.Dataset":
    """Open a store of genotypes, of statistics or of a fit, lazily. A missing chunk is an error."""
    import xarray as xr  # Slow to import, and most commands do without it.

    check(path)
    store: Any = _StrictStore(Path(path).resolve(), read_only=True)
    dataset = xr.open_dataset(store, engine="zarr", chunks=None, cache=False, mask_and_scale=False)
    dataset.encoding["source"] = str(Path(path).resolve())
    return dataset


def location(store: StoreSource) -> str:
    """The path of a store, which may be given as the dataset that `open_store` returned."""
    if isinstance(store, str | PathLike):
        return str(store)
    path = getattr(store, "encoding", {}).get("source")
    if not isinstance(path, str):
        raise GptlError(f"A {type(store).__name__} is neither a path nor a store from open_store.")
    whole = open_store(path)
    labels = [name for name in ("variant_id", "sample_id", "trait_name") if name in whole]
    if store.sizes != whole.sizes or not all(
        name in store and whole[name].equals(store[name]) for name in labels
    ):
        raise GptlError(f"This is a selection from {path}. Pass all of it, with keep= or extract=.")
    return path
