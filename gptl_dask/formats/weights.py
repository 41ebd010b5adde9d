"""Tables of weights, in and out."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from gptl_dask.errors import GptlError
from gptl_dask.formats.output import write_table
from gptl_dask.formats.samples import TableSource
from gptl_dask.formats.text import from_frame, read_table
from gptl_dask.types import Floats

log = logging.getLogger(__name__)

# The names that each column goes by. The first is the one that we write.
_NAMES = {
    "id": ("rsID", "SNP", "ID", "variant_id", "SNPID", "marker"),
    "chromosome": ("chr_name", "CHR", "CHROM", "chromosome"),
    "position": ("chr_position", "BP", "POS", "position", "base_pair_location"),
    "effect_allele": ("effect_allele", "EA", "A1"),
    "other_allele": ("other_allele", "OA", "NEA", "A2", "A0"),
    "weight": ("effect_weight", "weight", "BETA", "effect"),
    "frequency": ("allelefrequency_effect", "effect_allele_frequency", "EAF"),
}
_NOT_ADDITIVE = ("is_haplotype", "is_diplotype", "is_interaction", "is_dominant", "is_recessive")


@dataclass(frozen=True)
class Weights:
    name: str
    variants: pd.DataFrame
    weight: Floats
    frequency: Floats  # Of the effect allele. NaN where the table has none.


def _named(names: Sequence[str], role: str) -> bool:
    return any(name.lower() in names for name in _NAMES[role])


def read_weights(source: TableSource) -> Weights:
    """A table with an effect allele, a weight, and an ID or a position."""
    needs = (
        "needs a header with effect_allele, effect_weight, and either rsID or both chr_name and "
        "chr_position."
    )
    if isinstance(source, pd.DataFrame):
        table = from_frame(source, "the weights table")
    elif Path(source, "weights.tsv").is_file():
        return read_weights(Path(source, "weights.tsv"))
    else:
        table = read_table(
            source,
            lambda names: _named(names, "effect_allele") and len(names) > 2,
            otherwise=f"{source} {needs}",
        )
    column = {role: table.find(*names) for role, names in _NAMES.items()}
    allele, weight = column["effect_allele"], column["weight"]
    located = column["id"] or (column["chromosome"] and column["position"])
    if allele and not weight:
        raise GptlError(
            f"{table.name} has no column effect_weight. For odds ratios, give their logarithms."
        )
    if not (allele and weight and located):
        raise GptlError(f"{table.name} {needs}")
    for name in _NOT_ADDITIVE:
        if flag := table.find(name):
            marked = table.cells[flag].str.lower().isin(["true", "1"])
            table.refuse(
                flag, marked, "marks a weight that is not additive, which gptl cannot use."
            )

    values = table.numbers(weight)
    table.refuse(weight, np.isnan(values), "is not a finite weight. Correct or remove the row.")
    table.refuse(allele, table.cells[allele] == "", "is empty. Every weight needs its allele.")
    near_one = len(values) >= 10 and values.min() > 0.4 and 0.9 < np.median(values) < 1.25
    if near_one and np.ptp(values) > 0 and weight.lower() != "beta":
        raise GptlError(
            f"{table.name}: the weights are all positive and near 1, like odds ratios. Give their "
            "logarithms or, if they are effects already, name the column BETA."
        )
    if table.find("SE", "standard_error", "P", "p_value"):
        log.warning(
            "%s looks like GWAS results. Its effects are used as they are, with no allowance for "
            "LD, which makes a poor score.", table.name,
        )  # fmt: skip
    frequency = np.full(len(table), np.nan)
    if name_ := column["frequency"]:
        frequency = table.numbers(name_)
        table.refuse(name_, (frequency < 0) | (frequency > 1), "is not a frequency from 0 to 1.")
    variants = pd.DataFrame(index=table.cells.index)
    for role in ("id", "chromosome", "effect_allele", "other_allele"):
        variants[role] = table.cells[found] if (found := column[role]) else ""
    variants["position"] = table.positions(found) if (found := column["position"]) else 0
    return Weights(table.name, variants.reset_index(drop=True), values, frequency)


def weights_table(variants: pd.DataFrame, weight: Floats, frequency: Floats) -> pd.DataFrame:
    """The layout of `weights.tsv`."""
    table = variants.assign(weight=weight, frequency=frequency)[list(_NAMES)]
    return table.rename(columns={role: names[0] for role, names in _NAMES.items()})


def write_catalog(
    path: Path, table: pd.DataFrame, name: str, trait: str, build: str | None
) -> None:
    """A PGS Catalog scoring file, version 2.0."""
    header = {
        "format_version": "2.0",
        "pgs_id": name,
        "pgs_name": name,
        "trait_reported": trait,
        "genome_build": build or "NR",
        "variants_number": str(len(table)),
        "weight_type": "beta",
    }
    lines = "".join(f"#{key}={' '.join(value.split())}\n" for key, value in header.items())
    mapped = table["chr_position"] > 0
    table = table.assign(
        rsID=table["rsID"].where(table["rsID"] != "."),
        chr_name=table["chr_name"].where(mapped),
        chr_position=table["chr_position"].astype("Int64").where(mapped),
    )
    write_table(path, table, blank="", preamble=lines)
