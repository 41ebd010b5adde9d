"""PLINK 1 filesets."""

import glob
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from gptl_dask.errors import GptlError
from gptl_dask.formats.genotypes import Genotypes, spans
from gptl_dask.formats.text import Table, read_table
from gptl_dask.types import Bytes, Ints
from gptl_dask.variants.table import chromosome_codes

log = logging.getLogger(__name__)

_MAGIC = b"\x6c\x1b"
_PARTS = (".bed", ".bim", ".fam")


@dataclass(frozen=True)
class _Bed:
    path: str
    n_samples: int
    n_variants: int
    variant_major: bool
    stamp: tuple[int, int]

    def read_into(self, rows: Ints, out: Bytes) -> None:
        with Path(self.path).open("rb") as file:
            if self.variant_major:
                for a, b in spans(rows):
                    file.seek(3 + int(rows[a]) * out.shape[1])
                    file.readinto(out[a:b].data)
            else:
                out[:] = self._repacked(rows)
            if _stamp(os.fstat(file.fileno())) != self.stamp:
                raise GptlError(
                    f"{self.path} changed while it was being read. Run the command again."
                )

    def _repacked(self, rows: Ints) -> Bytes:
        from bed_reader import open_bed  # Slow to import, and rarely needed.

        with open_bed(self.path, self.n_samples, self.n_variants, num_threads=1) as bed:
            counts = bed.read(np.s_[:, rows], dtype="int8").T
        codes = np.zeros((len(rows), -(-self.n_samples // 4) * 4), np.uint8)
        codes[:, : self.n_samples] = np.select(
            [counts == 0, counts == 1, counts == 2], [3, 2, 0], 1
        )
        return np.asarray(sum(codes[:, k::4] << 2 * k for k in range(4)), np.uint8)


@dataclass(frozen=True)
class BedCalls:
    """One or more `.bed` files, end to end."""

    beds: tuple[_Bed, ...]

    @property
    def n_samples(self) -> int:
        return self.beds[0].n_samples

    def read(self, rows: Ints) -> Bytes:
        out, start = np.empty((len(rows), -(-self.n_samples // 4)), np.uint8), 0
        for bed in self.beds:
            a, b = np.searchsorted(rows, [start, start + bed.n_variants])
            if a < b:
                bed.read_into(rows[a:b] - start, out[a:b])
            start += bed.n_variants
        return out


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def prefixes(name: str) -> list[str]:
    """The filesets that a prefix, a file name or a pattern with `{chrom}` stands for."""
    prefix = name[:-4] if name.endswith(_PARTS) and not Path(name + ".bed").exists() else name
    if "{chrom}" not in prefix:
        return [prefix]
    before, _, after = prefix.partition("{chrom}")
    pattern = "*".join(glob.escape(piece) for piece in prefix.split("{chrom}"))
    # Any of the three files counts, so that a chromosome with no .bed is an error, not a gap.
    paths = {path[:-4] for part in _PARTS for path in glob.glob(pattern + part)}  # noqa: PTH207
    ending = after.partition("{chrom}")[0]
    found = {}
    for path in sorted(paths):
        rest = path[len(before) :]
        chromosome = rest[: rest.index(ending)] if ending else rest
        if chromosome.isalnum() and prefix.replace("{chrom}", chromosome) == path:
            found[path] = chromosome
    if not found:
        raise GptlError(f"No fileset matches {name}.")
    numbers = {int(name) for name in found.values() if name.isdecimal()}
    if gaps := sorted(set(range(1, min(max(numbers, default=0), 100))) - numbers):
        log.warning("%s has no fileset for chromosome %s", name, ", ".join(map(str, gaps)))
    (codes,) = chromosome_codes(pd.Series(found.values(), dtype="str"))
    return [path for _, path in sorted(zip(codes, found, strict=True))]


def _six_columns(path: str) -> Table:
    table = read_table(path, delimiter=" ")
    # A .fam may carry further traits.
    if table.cells.shape[1] < 6 or (table.cells.shape[1] > 6 and path.endswith(".bim")):
        raise GptlError(
            f"{path}, line {table.cells.index[0]}: {table.cells.shape[1]} fields, not 6."
        )
    return table


def _variants(path: str) -> pd.DataFrame:
    table = _six_columns(path)
    cells = table.cells
    columns = {"id": cells["2"], "chromosome": cells["1"], "position": table.positions("4")}
    alleles = {"effect_allele": cells["5"], "other_allele": cells["6"]}
    return pd.DataFrame(columns | alleles).reset_index(drop=True)


def _samples(path: str) -> pd.DataFrame:
    table = _six_columns(path)
    samples = table.cells[["1", "2"]]
    table.refuse("2", samples.duplicated(), "is repeated. Every sample needs its own FID and IID.")
    return samples.set_axis(["FID", "IID"], axis=1).reset_index(drop=True)


def _bed(prefix: str, n_samples: int, n_variants: int) -> _Bed:
    path = Path(prefix + ".bed")
    with path.open("rb") as file:
        head, stamp = file.read(3), _stamp(os.fstat(file.fileno()))
    if head not in {_MAGIC + b"\0", _MAGIC + b"\1"}:
        raise GptlError(f"{path} does not start as a PLINK .bed does. Is it the right file?")
    variant_major, size = head[2] == 1, stamp[0] - 3
    rows, width = (n_variants, n_samples) if variant_major else (n_samples, n_variants)
    width = -(-width // 4)
    if size != rows * width:
        raise GptlError(
            f"{path} has {size:,} bytes of calls, but the {n_variants:,} variants of {prefix}.bim "
            f"and the {n_samples:,} samples of {prefix}.fam need {rows * width:,}. "
            + ("Was the copy cut short, or are" if size < rows * width else "Are")
            + " the tables from another fileset?"
        )
    bed = _Bed(str(path.resolve()), n_samples, n_variants, variant_major, stamp)
    if variant_major and n_samples % 4:
        # A .fam that has lost a line or two can still fit the size. Its last calls give it away.
        probes = np.unique(np.linspace(0, n_variants - 1, 64).astype(np.int64))
        spare = BedCalls((bed,)).read(probes)[:, -1] >> 2 * (n_samples % 4)
        if len(np.unique(spare)) > 1:
            raise GptlError(
                f"{path} holds calls for more than the {n_samples:,} samples of {prefix}.fam. "
                "Has the .fam lost a line?"
            )
    return bed


def open_plink(names: Sequence[str]) -> Genotypes:
    """Filesets with the same samples, as one."""
    if other := [name for name in names if name.endswith((".pgen", ".bgen", ".vcf", ".vcf.gz"))]:
        raise GptlError(f"{other[0]} is not a PLINK 1 fileset. Convert it with plink2 --make-bed.")
    filesets = [prefix for name in names for prefix in prefixes(name)]
    for path in (Path(prefix + part) for prefix in filesets for part in _PARTS):
        if not path.is_file():
            raise GptlError(
                f"{path} does not exist. Genotypes are a store from `gptl convert`, or a PLINK "
                "fileset with its .bed, .bim and .fam."
            )
    samples = _samples(filesets[0] + ".fam")
    beds: list[_Bed] = []
    tables = []
    for prefix in filesets:
        if beds and not _samples(prefix + ".fam").equals(samples):
            raise GptlError(
                f"{prefix}.fam and {filesets[0]}.fam differ. Every fileset must list the same "
                "samples in the same order."
            )
        tables.append(_variants(prefix + ".bim"))
        beds.append(_bed(prefix, len(samples), len(tables[-1])))
    if len({bed.path for bed in beds}) < len(beds):
        raise GptlError(f"{', '.join(names)}: a fileset is given twice.")
    variants = pd.concat(tables, ignore_index=True)
    return Genotypes(", ".join(names), BedCalls(tuple(beds)), variants, samples)
