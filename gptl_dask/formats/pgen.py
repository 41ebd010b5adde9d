"""PLINK 2 filesets, through pgenlib."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from gptl_dask.errors import GptlError
from gptl_dask.formats.genotypes import (
    AltCounts,
    Source,
    Stamp,
    damaged,
    forget,
    kept,
    one_row_per_alt,
    row_bytes,
    sample_table,
    warn_left_out,
)
from gptl_dask.formats.plink import MAGIC
from gptl_dask.formats.table import Table
from gptl_dask.formats.text import read_table
from gptl_dask.kernels.encode import pack, quantise, room_for_counts
from gptl_dask.types import Bytes, Ints

PARTS = (".pgen", ".pvar", ".pvar.zst", ".psam")

_BLOCK = 1 << 16  # Variants in a block of the header.
_MULTIALLELIC, _DOSAGE = 0x08, 0x60  # Bits of a record's type.
_FIXED_WIDTH = {2: (0, 0), 3: (0x40, 2), 4: (0xC0, 4)}  # By mode: type, and more bytes a sample.
_MOST_ALLELES = 255
_BATCH_BYTES = 1 << 18  # What pgenlib expands stays in the cache until it is packed again.


@dataclass(frozen=True)
class _Pgen:
    stamp: Stamp
    n_samples: int
    n_records: int
    dosages: bool
    alts: AltCounts

    def _open(self) -> Any:
        import pgenlib

        offsets = None
        if self.alts.exceptions:
            alleles = self.alts.within(range(self.n_records)) + 1
            offsets = np.append(0, np.cumsum(alleles)).astype(np.uintp)
        path = bytes(Path(self.stamp.path))
        return pgenlib.PgenReader(path, self.n_samples, self.n_records, allele_idx_offsets=offsets)

    def read(self, records: Ints, alleles: Ints) -> Bytes:
        out = np.empty((len(records), row_bytes(self)), np.uint8)
        batch = max(1, _BATCH_BYTES // (self.n_samples * (4 if self.dosages else 1)))
        shape = min(batch, len(records)), self.n_samples
        room = np.empty(shape, np.float32) if self.dosages else room_for_counts(*shape)
        changes = (np.flatnonzero(np.diff(alleles)) + 1).tolist()
        starts = sorted({*range(0, len(records), batch), *changes})
        indices = records.astype(np.uint32)
        try:
            # Opening reads the index of every record, and a reader serves one thread.
            reader = kept(self, self._open)
            for a, b in zip(starts, [*starts[1:], len(records)], strict=True):
                if not self.dosages:
                    reader.read_list(indices[a:b], room, alleles[a])
                    pack(room, out[a:b])
                    continue
                reader.read_dosages_list(indices[a:b], room, alleles[a])
                if not quantise(room, out[a:b]):
                    raise damaged(self.stamp.path, "a dosage is above 2")
        except RuntimeError as error:
            forget()  # A record may be stored as changes to the last, which is now half read.
            raise damaged(self.stamp.path, f"pgenlib: {error}") from None
        return out


def _take(file: BinaryIO, size: int) -> bytes:
    data = file.read(size)
    if len(data) < size:
        raise damaged(file.name, "it ends inside its header")
    return data


def _index(file: BinaryIO, records: int, control: int) -> tuple[Bytes, int]:
    """From the header of a file with records of any width: their types, and where the last ends."""
    types, end, width = [], 0, (control & 3) + 1
    for k, start in enumerate(np.frombuffer(_take(file, 8 * -(-records // _BLOCK)), "<u8")):
        size = min(_BLOCK, records - k * _BLOCK)
        stored = np.frombuffer(_take(file, size if control & 4 else -(-size // 2)), np.uint8)
        types.append(stored if control & 4 else np.stack([stored & 15, stored >> 4], 1).flat[:size])
        lengths = np.frombuffer(_take(file, size * width), np.uint8).reshape(size, width)
        end = int(start) + int(lengths.sum(axis=0, dtype=np.int64) @ 256 ** np.arange(width))
        _take(file, size * (control >> 4 & 3) + (-(-size // 8) if control >> 6 == 3 else 0))
    return np.concatenate(types), end


def _record_types(path: str, size: int, shape: tuple[int, int], tables: Sequence[str]) -> Bytes:
    """pgenlib does not say which records have dosages, but the header does."""
    (records, samples), width = shape, -(-shape[1] // 4)
    with Path(path).open("rb") as file:
        head = file.read(3)
        if len(head) < 3 or head[:2] != MAGIC:
            raise GptlError(f"{path} does not start as a PLINK 2 .pgen does. Is it the right file?")
        mode, control = head[2], 0
        if mode in {*_FIXED_WIDTH, 0x10, 0x11}:
            *counts, control = struct.unpack("<IIB", _take(file, 9))
            if tuple(counts) != shape:
                raise GptlError(
                    f"{path} has {counts[0]:,} variants and {counts[1]:,} samples, but {tables[0]} "
                    f"lists {records:,} and {tables[1]} lists {samples:,}. Are the tables from "
                    "another fileset?"
                )
        if mode == 1:  # A .bed by another name.
            types, end = np.zeros(records, np.uint8), 3 + records * width
        elif mode in _FIXED_WIDTH:
            kind, more = _FIXED_WIDTH[mode]
            types = np.full(records, kind, np.uint8)
            end = 12 + (control >> 6 == 3) * -(-records // 8) + records * (width + more * samples)
        elif mode in {0x10, 0x11} and not control & 8:
            types, end = _index(file, records, control)
        else:
            raise GptlError(
                f"{path} has a storage mode ({mode:#04x}) that is not read. Write it again with "
                "`plink2 --make-pgen`."
            )
    if size < end or (size > end and mode != 0x11):  # Only that mode has a footer.
        raise damaged(path, f"it has {size:,} bytes, and its records end at {end:,}")
    return types


def _table(path: str, first_names: set[str]) -> Table:
    """A table with a header that starts with one of these names, or with no header."""
    return read_table(
        path,
        lambda names: bool(names) and names[0] in first_names,
        choose=lambda table: [name for name in table.cells.columns if name != "INFO"],
        headless=" ",  # A comma between ALT alleles is no delimiter.
    )


def _without_header(table: Table, least: int) -> None:
    if table.cells.shape[1] < least:
        raise GptlError(
            f"{table.name} has no header line, and so needs at least {least} fields, not "
            f"{table.cells.shape[1]}."
        )


def _samples(path: str) -> pd.DataFrame:
    table = _table(path, {"fid", "iid"})
    if table.has_header:
        return sample_table(table, table.find("FID"), table.require("IID"))
    _without_header(table, 5)
    return sample_table(table, "1", "2")


def _sites(path: str) -> pd.DataFrame:
    """A row for each record. Its effect allele is ALT, which may be a list."""
    table = _table(path, {"chrom"})
    if table.has_header:
        names = [table.require(name) for name in ("CHROM", "ID", "POS", "ALT", "REF")]
    else:
        _without_header(table, 5)
        names = list(
            "12345" if table.cells.shape[1] == 5 else "12456"
        )  # A .bim, with or without CM.
    chromosome, name, _, alt, ref = (table.cells[column] for column in names)
    columns = {"id": name, "chromosome": chromosome, "position": table.positions(names[2])}
    alleles = {"effect_allele": alt, "other_allele": ref}
    return pd.DataFrame(columns | alleles).reset_index(drop=True)


def open_pgen(prefix: str) -> Source:
    path, psam = prefix + ".pgen", prefix + ".psam"
    pvars = [prefix + suffix for suffix in (".pvar", ".pvar.zst") if Path(prefix + suffix).exists()]
    if not pvars:
        raise GptlError(f"{prefix}.pvar does not exist. A .pgen needs its .pvar or .pvar.zst.")
    stamp, samples, sites = Stamp.of(path), _samples(psam), _sites(pvars[0])
    if len(pvars) > 1 and not _sites(pvars[1]).equals(sites):
        raise GptlError(f"{' and '.join(pvars)} differ. Remove the one that is not of {path}.")
    types = _record_types(path, stamp.size, (len(sites), len(samples)), (pvars[0], psam))
    alts = np.asarray(sites["effect_allele"].str.count(",") + 1, np.int64)
    if (wrong := (types & _MULTIALLELIC > 0) & (alts == 1) | (alts >= _MOST_ALLELES)).any():
        raise GptlError(
            f"{path} and {pvars[0]} disagree on the alleles of {sites['id'][wrong].iloc[0]}. Is "
            "the table from another fileset?"
        )
    dosed = types & _DOSAGE > 0
    usable = ~dosed | (alts == 1)
    warn_left_out(path, sites["id"][~usable], "pgenlib cannot read their dosages")
    reader = _Pgen(stamp, len(samples), len(sites), bool(dosed[usable].any()), AltCounts.of(alts))
    if (alts == 1).all():
        return Source(reader, sites, samples, psam)
    places, own = one_row_per_alt(alts * usable), sites[usable]
    alleles = own["effect_allele"].str.split(",").explode().astype("str")
    variants = sites.iloc[places[:, 0]].assign(effect_allele=alleles.array)
    return Source(reader, variants, samples, psam, places)
