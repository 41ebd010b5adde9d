"""Numbers that describe variants, in a table such as an `.annot` file of LD score regression."""

import numpy as np
import pandas as pd

from gptl_dask.errors import GptlError, examples
from gptl_dask.formats.patterns import files_of
from gptl_dask.formats.samples import TableSource
from gptl_dask.formats.table import Table, from_frame, plain
from gptl_dask.formats.text import read_pieces
from gptl_dask.formats.weights import NAMES

_IDS = {plain(name) for name in NAMES["id"]}
_PLACES = {
    plain(name)
    for role in ("chromosome", "position", "effect_allele", "other_allele")
    for name in (*NAMES[role], "CM", "REF", "ALT")
}


def _values(table: Table) -> pd.DataFrame:
    if (ids := table.find(*NAMES["id"])) is None:
        raise GptlError(
            f"{table.name} needs a header, with a column of variant IDs such as rsID or SNP, and a "
            "column of numbers for each annotation."
        )
    names = [name for name in table.cells.columns if plain(name) not in _IDS | _PLACES]
    if not names:
        raise GptlError(
            f"{table.name} has no annotation. Add a column of numbers, such as 0 and 1."
        )
    columns = {name: np.nan_to_num(table.numbers(table.require(name))) for name in names}
    return pd.DataFrame(columns, pd.Index(table.cells[ids]), dtype=np.float32)


def read_annotations(source: TableSource) -> pd.DataFrame:
    """By variant ID, from one table or one for each `{chrom}`. A blank is 0."""
    if isinstance(source, pd.DataFrame):
        name, parts = "the annotations", [_values(from_frame(source, "the annotations"))]
    else:
        name = str(source)
        tables = (
            piece
            for file in files_of(name)
            for piece in read_pieces(file, lambda names: not _IDS.isdisjoint(map(plain, names)))
        )
        parts = list(map(_values, tables))
    if any(set(part.columns) != set(parts[0].columns) for part in parts):
        raise GptlError(f"The files of {name} do not all have the same columns.")
    table = pd.concat(parts)
    table = table[~table.index.isin(["", "."])]
    if not table.index.is_unique:
        table = table[~table.reset_index(allow_duplicates=True).duplicated().to_numpy()]
        if len(twice := table.index[table.index.duplicated()]):
            raise GptlError(f"{name} has rows that disagree for {examples(twice)}.")
    return table
