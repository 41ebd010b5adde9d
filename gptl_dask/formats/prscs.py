"""The LD panels of PRS-CS and PRS-CSx, as they are downloaded."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gptl_dask.errors import GptlError, examples
from gptl_dask.formats.genotypes import Stamp
from gptl_dask.formats.text import read_table
from gptl_dask.formats.variant_columns import read_variants
from gptl_dask.types import Array, Floats, Ints, Singles
from gptl_dask.variants.table import canonical

BUILD = "GRCh37"

_COLUMNS = {
    "id": "SNP", "chromosome": "CHR", "position": "BP", "effect_allele": "A1", "other_allele": "A2"
}  # fmt: skip


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    import h5py  # Slow to import, and only these panels need it.

    try:
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except (OSError, KeyError, ValueError, IndexError) as error:
        raise GptlError(
            f"{path} is damaged, or is no PRS-CS panel ({error}). Download it again."
        ) from None


@dataclass(frozen=True)
class Block:
    """Some variants of one block of a file."""

    place: tuple[Stamp, str]  # The file, and the group in it.
    rows: Ints
    sign: Floats  # −1 where the file's LD is for the other allele.

    def correlations(self) -> Singles:
        stamp, group = self.place
        path = stamp.path
        with _opened(path) as file:
            matrix = np.asarray(file[group]["ldblk"]).astype(np.float32)
            matrix = matrix.take(self.rows, axis=0).take(self.rows, axis=1)
        stamp.check()
        if not (np.abs(matrix) <= 1.01).all():
            raise GptlError(f"{path}: {group} holds values that are not correlations.")
        half = (self.sign * 0.5**0.5).astype(np.float32)
        return np.asarray((matrix + matrix.T) * np.outer(half, half))


@dataclass(frozen=True)
class PrscsPanel:
    """The variants that have LD, in canonical order and orientation."""

    variants: pd.DataFrame
    frequency: Floats
    groups: list[tuple[Stamp, str]]  # Each block's file and name.
    group: Ints  # For each variant.
    row: Ints
    sign: Floats

    def blocks(self, rows: Ints, sign: Floats | float = 1) -> list[Block]:
        """For these variants, which ascend. `sign` is −1 for one whose other allele is wanted."""
        edges, signs = (
            np.flatnonzero(np.diff(self.group[rows], prepend=-1, append=-1)),
            self.sign[rows] * sign,
        )
        return [
            Block(self.groups[self.group[rows[a]]], self.row[rows[a:b]], signs[a:b])
            for a, b in pairwise(edges)
        ]


def _files(folder: Path) -> list[Path]:
    return sorted(folder.glob("ldblk_*_chr*.hdf5"))


def is_prscs(name: str) -> bool:
    folder = Path(name)
    if folder.suffix == ".hdf5":
        raise GptlError(f"{name} is one file of a PRS-CS panel. Give its folder.")
    return folder.is_dir() and bool(_files(folder) or any(folder.glob("snpinfo_*_hm3")))


def _listed(folder: Path) -> tuple[pd.DataFrame, Floats, Floats]:
    """The variants, A1's frequency and the sign of its LD, from the panel's own or shared list."""
    path = next(folder.glob("snpinfo_[!m]*_hm3"), None)
    population = re.fullmatch(r"ldblk_(\w+)_([a-z]+)", folder.name, re.IGNORECASE)
    shared = not path and population
    if not path and population:
        path = folder.parent / f"snpinfo_mult_{population[1]}_hm3"
    if not (path and path.is_file()):
        raise GptlError(
            f"{folder} has no snpinfo file. PRS-CS keeps it inside the panel's folder. PRS-CSx "
            "keeps snpinfo_mult_1kg_hm3 beside it, and needs its own name, such as ldblk_1kg_eur."
        )
    table = read_table(path, lambda names: "snp" in names)
    variants = read_variants(table, {role: table.require(name) for role, name in _COLUMNS.items()})
    table.refuse(table.require("SNP"), variants["id"].duplicated().to_numpy(), "is repeated.")
    if not (shared and population):
        return variants, table.frequencies(table.require("MAF")), np.ones(len(table))
    frequency, sign = (table.require(f"{key}_{population[2].upper()}") for key in ("FRQ", "FLP"))
    return variants, table.frequencies(frequency), table.numbers(sign)


def read_prscs(name: str, chromosomes: Sequence[int] = ()) -> PrscsPanel:
    """With only those chromosomes, if any are given."""
    folder = Path(name).absolute()
    if not _files(folder):
        inside = [path.name for path in sorted(folder.glob("ldblk_*"))]
        raise GptlError(
            f"{name} has no ldblk_*_chr*.hdf5. Give the folder of one population"
            + (f": {examples(inside, 5)}." if inside else ".")
        )
    variants, frequency, sign = _listed(folder)
    groups, lists = [], []
    endings = tuple(f"_chr{number}.hdf5" for number in chromosomes) or ""
    for path in (str(path) for path in _files(folder) if path.name.endswith(endings)):
        with _opened(path) as file:
            for group in file:
                if len(ids := file[group]["snplist"]):
                    if file[group]["ldblk"].shape != (len(ids), len(ids)):
                        raise ValueError(f"the LD of {group} does not fit its list of variants")
                    groups.append((Stamp.of(path), group))
                    lists.append(ids[:].astype(str))
    if not lists:
        raise GptlError(f"{name} has no LD{' for those chromosomes' if chromosomes else ''}.")
    at = pd.Index(variants["id"]).get_indexer(pd.Index(np.concatenate(lists), dtype="str"))
    group = np.repeat(np.arange(len(lists)), [len(ids) for ids in lists])
    row = np.concatenate([np.arange(len(ids)) for ids in lists])
    known = np.flatnonzero((at >= 0) & (np.abs(sign[at]) == 1))
    variants, order, swapped = canonical(variants.iloc[at[known]])
    at, group, row = (values[known[order]] for values in (at, group, row))
    if not len(at) or np.count_nonzero(np.diff(group)) >= len(np.unique(group)):
        raise GptlError(f"{name}: its blocks do not fit its snpinfo file. Are they from one panel?")
    frequency = np.where(swapped, 1 - frequency[at], frequency[at])
    return PrscsPanel(variants, frequency, groups, group, row, np.where(swapped, -1, 1) * sign[at])


def write_effects(path: Path, variants: pd.DataFrame, values: Array) -> None:
    """With no header: the chromosome, the other columns, and then `[variant, column]` values."""
    table = variants[sorted(variants.columns, key=lambda name: name != "chromosome")]
    table = table.join(pd.DataFrame(values, variants.index))
    table.to_csv(path, sep="\t", header=False, index=False, float_format="%.6e")
