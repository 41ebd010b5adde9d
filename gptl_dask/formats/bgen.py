"""BGEN, through the bgen package.

That package holds the GIL as it decodes, which would keep a pass to one core. So the usual
records, of 8 or 16 bits, are decoded here, and it reads the tables and all other records.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa

from gptl_dask.errors import GptlError
from gptl_dask.formats.genotypes import (
    Source,
    Stamp,
    damaged,
    forget,
    kept,
    named_samples,
    sample_table,
    warn_left_out,
)
from gptl_dask.formats.text import read_table
from gptl_dask.kernels.encode import from_probabilities, quantise
from gptl_dask.types import Bytes, Ints
from gptl_dask.variants.table import COLUMNS

_FAILURES = (ValueError, IndexError, RuntimeError, OverflowError, MemoryError, StopIteration)


def _reader(path: str) -> Any:
    try:
        import deflate  # noqa: F401
        from bgen import BgenReader
    except ImportError:
        raise GptlError(
            f"Reading {path} needs the bgen package and deflate. Install them with "
            "`pip install 'gptl-dask[bgen]'`."
        ) from None
    return BgenReader(path, delay_parsing=True)


def _inflate(data: bytes, size: int) -> bytes:
    """This is most of the time that a pass takes, and libdeflate is three times as fast as zlib."""
    import deflate

    try:
        return bytes(deflate.zlib_decompress(data, size))
    except deflate.DeflateError as error:
        raise ValueError(error) from None


def _number(file: BinaryIO, size: int) -> int:
    return int.from_bytes(file.read(size), "little")


@dataclass(frozen=True)
class _Bgen:
    """A record is known by its offset, so that no read needs an index or a scan."""

    stamp: Stamp
    n_samples: int
    layout: int
    compression: str | None
    dosages = True

    def read(self, records: Ints, alleles: Ints) -> Bytes:
        out = np.empty((len(records), self.n_samples), np.uint8)
        with Path(self.stamp.path).open("rb") as file:
            for offset, row in zip(records.tolist(), out, strict=True):
                try:
                    if self.layout != 2 or not self._decode(self._block(file, offset), row):
                        self._decode_any(offset, row)
                except (*_FAILURES, OSError) as error:
                    forget()
                    detail = f"the variant at byte {offset:,}: {error}"
                    raise damaged(self.stamp.path, detail) from None
        return out

    def _block(self, file: BinaryIO, offset: int) -> Bytes:
        file.seek(offset)
        for _ in ("ID", "rsID", "chromosome"):
            file.read(_number(file, 2))
        file.read(4)
        for _ in range(_number(file, 2)):
            file.read(_number(file, 4))
        stored = _number(file, 4)
        if not self.compression:
            return np.frombuffer(file.read(stored), np.uint8)
        size, data = _number(file, 4), file.read(max(stored - 4, 0))
        if size > 10 + self.n_samples * (1 + 4 * 63):  # 32 bits, at the highest ploidy.
            raise ValueError("its length is impossible")
        if self.compression == "zlib":
            return np.frombuffer(_inflate(data, size), np.uint8)
        return np.frombuffer(pa.decompress(data, size, "zstd", asbytes=True), np.uint8)

    def _decode(self, block: Bytes, out: Bytes) -> bool:
        n = self.n_samples
        if len(block) < n + 10 or block[:6].tobytes() != n.to_bytes(4, "little") + b"\2\0":
            raise ValueError("it disagrees with the header")
        phased, bits = block[n + 8 : n + 10].tolist()
        if bits not in {8, 16} or phased > 1:
            return False
        stored = block[n + 10 :].view(np.uint8 if bits == 8 else np.uint16)
        if not stored.flags.aligned:
            stored = np.frombuffer(stored.tobytes(), stored.dtype)
        return from_probabilities(block[8 : n + 8], stored, phased == 1, out)

    def _by_offset(self) -> Callable[[int], Any]:
        # The package's own look-up trusts any .bgi, and without one it scans the whole file.
        # A variant's recipe for pickling is the one way to make another from its offset.
        reader = _reader(self.stamp.path)
        warnings.filterwarnings("ignore", "pickling BgenVar")
        kind, (stream, _, *rest) = next(reader).__reduce__()
        return lambda offset, _open=reader: kind(stream, offset, *rest)  # type: ignore[misc]

    def _decode_any(self, offset: int, out: Bytes) -> None:
        variant = kept(self, self._by_offset)(offset)
        ploidy = variant.ploidy
        if ploidy.max() > 2:
            raise GptlError(
                f"{self.stamp.path}: {variant.rsid} has calls of ploidy {ploidy.max()}. Only "
                "haploid and diploid calls are read."
            )
        dosages = variant.alt_dosage * np.array([np.nan, 2, 1], np.float32)[ploidy]
        if not quantise(dosages[None], out[None]):
            raise ValueError("its probabilities sum to more than 1")


def _listed_samples(path: str, bgen: str, count: int, inside: list[str]) -> pd.DataFrame:
    table = read_table(path, delimiter=" ")
    names = table.cells.iloc[0].str.upper().tolist()
    fid, iid = ("1", "2") if names[1:2] in (["ID_2"], ["IID"]) else (None, "1")
    typed = len(table) > 1 and table.cells["1"].iloc[1] == table.cells[iid].iloc[1] == "0"
    if not typed:
        raise GptlError(
            f"{path} does not start as a .sample does: with a line of names such as "
            "`ID_1 ID_2 missing`, and a line of types such as `0 0 0`."
        )
    samples = sample_table(table.rows(np.arange(2, len(table))), fid, iid)
    if len(samples) != count:
        raise GptlError(
            f"{path} lists {len(samples):,} samples, but {bgen} has {count:,}. Is it the .sample "
            "of another file?"
        )
    # IDs inside may be placeholders. If they are these samples' own, the order must agree.
    for ids in samples["IID"], samples["FID"] + "_" + samples["IID"]:
        if inside and set(ids) == set(inside) and ids.tolist() != inside:
            raise GptlError(
                f"{path} has the samples of {bgen} in another order. Correct it, or remove it to "
                "use the IDs inside."
            )
    return samples


def open_bgen(prefix: str) -> Source:
    path, beside = prefix + ".bgen", prefix + ".sample"
    stamp, rows, end = Stamp.of(path), [], 0
    with Path(path).open("rb") as file:
        head = file.read(20)
    if head[16:] not in {b"bgen", bytes(4)}:
        raise GptlError(f"{path} does not start as a BGEN does. Is it the right file?")
    try:
        with _reader(stamp.path) as reader:
            header = reader.header
            inside = reader.samples if header.has_sample_ids else []
            for _, variant in zip(range(header.nvariants), reader, strict=False):
                name, alleles, end = variant.rsid, variant.alleles, variant.next_variant_offset
                rows.append((
                    variant.varid or "." if name in {"", "."} else name, variant.chrom, variant.pos,
                    alleles[-1], alleles[0], variant.fileoffset, len(alleles),
                ))  # fmt: skip
            calls = _Bgen(stamp, header.nsamples, header.layout, header.compression)
    except (*_FAILURES, KeyError) as error:
        raise damaged(path, error) from None
    if end != stamp.size:
        raise damaged(path, f"it has {stamp.size:,} bytes, and its variants end at {end:,}")

    if Path(beside).exists():
        samples = _listed_samples(beside, path, calls.n_samples, inside)
    elif inside:
        samples, beside = named_samples(path, inside), path
    else:
        raise GptlError(
            f"{path} has no sample IDs inside, and {beside} does not exist. Copy or link its "
            ".sample file to that name."
        )
    table = pd.DataFrame(rows, columns=[*COLUMNS, "offset", "alleles"])
    usable = table["alleles"] == 2
    warn_left_out(path, table["id"][~usable], "a BGEN does not say which allele is REF")
    offsets = table["offset"][usable].to_numpy(np.int64)
    places = np.column_stack([offsets, np.ones_like(offsets)])
    return Source(calls, table.loc[usable, COLUMNS], samples, beside, places)
