"""The columns that name a variant, in a table of effects."""

from collections.abc import Mapping

import pandas as pd

from gptl_dask.formats.table import Table
from gptl_dask.variants.table import COLUMNS, with_positions


def read_variants(table: Table, columns: Mapping[str, str]) -> pd.DataFrame:
    """A variant table, from the columns that play its roles."""
    variants = pd.DataFrame(index=table.cells.index)
    for role in COLUMNS:
        name = columns.get(role)
        if role == "position":
            variants[role] = table.positions(name) if name else 0
        elif name:
            blank = table.blank(name)
            variants[role] = (
                table.cells[name].where(~blank, "") if blank.any() else table.cells[name]
            )
        else:
            variants[role] = ""
        if name and role.endswith("allele"):
            distinct = pd.Series(table.cells[name].unique())
            if len(numbers := distinct[distinct.str.fullmatch(r"[+-]?\d*[.,]\d+([eE][+-]?\d+)?")]):
                shifted = table.cells[name].isin(numbers)
                table.refuse(name, shifted, "is not an allele. Is the row shifted?")
    return with_positions(variants.reset_index(drop=True))
