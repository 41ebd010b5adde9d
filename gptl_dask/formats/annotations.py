"""Numbers that describe variants, in a table such as an `.annot` file of LD score regression."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gptl_dask.errors import GptlError, examples
from gptl_dask.formats.patterns import files_of
from gptl_dask.formats.samples import TableSource
from gptl_dask.formats.table import Table, from_frame, plain
from gptl_dask.formats.text import read_table
from gptl_dask.formats.weights import NAMES

_IDS = {plain(name) for name in NAMES["id"]}
_PLACES = {
    plain(name)
    for role in ("chromosome", "position", "effect_allele", "other_allele")
    for name in (*NAMES[role], "CM", "REF", "ALT")
}


def _is_header(names: Sequence[str]) -> bool:
    return not _IDS.isdisjoint(map(plain, names))


def _values(table: Table) -> pd.DataFrame:
    if (ids := table.find(*NAMES["id"])) is None:
        raise GptlError(
            f"{table.name} needs a header, with a column of variant IDs such as rsID or SNP, and a "
            "column of numbers for each annotation."
        )
    columns = {}
    for name in (name for name in table.cells.columns if plain(name) not in _IDS | _PLACES):
        marks, blank = table.cells[table.require(name)].str.lower(), table.blank(name)
        if (marks.isin(["true", "false"]) | blank).all():
            columns[name] = (marks == "true").to_numpy(np.float64)
        elif table.numeric(name).any():
            columns[name] = np.nan_to_num(table.numbers(name))
    if not columns:
        raise GptlError(
            f"{table.name} has no annotation. Add a column of numbers, such as 0 and 1."
        )
    return pd.DataFrame(columns, pd.Index(table.cells[ids]), dtype=np.float32)


def read_annotations(source: TableSource) -> pd.DataFrame:
    """By variant ID, from a table or one for each `{chrom}`. A blank is 0, and text is ignored."""
    if isinstance(source, pd.DataFrame):
        name, parts = "the annotations", [_values(from_frame(source, "the annotations"))]
    else:
        name = str(source)
        parts = [_values(read_table(file, _is_header)) for file in files_of(name)]
    if any(set(part.columns) != set(parts[0].columns) for part in parts):
        raise GptlError(f"The files of {name} do not all have the same columns.")
    table = pd.concat(parts)
    table = table[~table.index.isin(["", "."])]
    if not table.index.is_unique:
        table = table[~table.reset_index(allow_duplicates=True).duplicated().to_numpy()]
        if len(twice := table.index[table.index.duplicated()]):
            raise GptlError(f"{name} has rows that disagree for {examples(twice)}.")
    return table
