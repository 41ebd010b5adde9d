"""Delimited text as people save it, read as text. Every table comes through here."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gptl_dask.errors import GptlError
from gptl_dask.formats.cells import split
from gptl_dask.formats.lines import batches
from gptl_dask.formats.table import Table, plain
from gptl_dask.types import Bools, Ints, StrPath

_DELIMITERS = ("\t", ",", ";", " ")
_MOST_TITLE_LINES = 50


def _fields(line: Any, delimiter: str) -> list[str]:
    fields: list[str] = split(line, delimiter).flat().to_pylist()
    while fields and not fields[-1]:
        fields.pop()
    return fields


def _leading(comment: Bools) -> int:
    return int(np.argmin(np.append(comment, False)))


def _header(
    lines: Any, comment: Bools, is_header: Callable[[Sequence[str]], bool]
) -> tuple[int, str, list[str]] | None:
    """The header's place, delimiter and names. It may be the comment just above the data."""
    leading, first = _leading(comment), None
    for at in [*range(leading, min(leading + _MOST_TITLE_LINES, len(lines))), leading - 1]:
        for delimiter in _DELIMITERS if at >= 0 else ():
            names = [name.lstrip("# ") for name in _fields(lines[at : at + 1], delimiter)]
            if not is_header([plain(name) for name in names]):
                continue
            first = first or (at, delimiter, names)
            # A title such as "Height by sample" passes too, but is wider than the line below it.
            below = np.diff(split(lines[at + 1 : at + 2], delimiter).firsts)
            if (below >= len(names)).all():
                return at, delimiter, names
    return first


@dataclass(frozen=True)
class _Layout:
    path: str
    delimiter: str
    names: list[str]
    model: str  # The line that set the number of fields.
    otherwise: str

    def cells(self, lines: Any, numbers: Ints, wanted: Collection[str]) -> pd.DataFrame:
        cells, width = split(lines, self.delimiter), len(self.names)
        offsets = cells.firsts
        starts, widths = offsets[:-1], np.diff(offsets)
        wrong = widths < width
        if (widths > width).any():
            lengths = np.asarray(pc.binary_length(cells.flat()))
            filled = np.append(0, np.cumsum(lengths > 0))
            wrong |= filled[offsets[1:]] > filled[starts + np.minimum(widths, width)]
        if wrong.any():
            row = int(np.argmax(wrong))
            raise GptlError(
                f"{self.otherwise}{self.path}, line {numbers[row]}: {widths[row]} fields, but "
                f"{self.model} has {width}. Every row needs one field per column, with the same "
                "delimiter, and NA for a missing value."
            )
        columns = {
            k: pd.array(cells.column(k), dtype="str")
            for k, name in enumerate(self.names)
            if name and name in wanted
        }
        return pd.DataFrame(columns, numbers).set_axis([self.names[k] for k in columns], axis=1)


def _uncommented(path: StrPath, lines: Any, numbers: Ints) -> tuple[Any, Ints]:
    comment = np.asarray(pc.starts_with(lines, "#"))
    if not comment.any():
        return lines, numbers
    # Below the first row, `#x` may as well be an ID or a spreadsheet's error as a comment.
    if (rows := np.flatnonzero(pc.match_substring_regex(lines, r"^#[^\s#]"))).size:
        raise GptlError(
            f"{path}, line {numbers[rows[0]]} starts with {lines[rows[0]].as_py()[:12]!r}. If it "
            "is a comment, put a space after the #. If it is data, correct it or put it in quotes."
        )
    return lines.filter(~comment), numbers[~comment]


def read_pieces(
    path: StrPath,
    is_header: Callable[[Sequence[str]], bool] | None = None,
    *,
    delimiter: str | None = None,
    otherwise: str = "",
    headless: str = ";, ",
    may_be_empty: bool = False,
    choose: Callable[[Table], Collection[str]] | None = None,
) -> Iterator[Table]:
    """Read a table whose delimiter is a tab, comma, semicolon or run of spaces, piece by piece.

    `is_header` gets a line's names in their `plain` form. Whatever precedes the header is a title.
    If no line passes, the table has no header, and its delimiter is a tab or one of `headless`.
    With a `delimiter` the file is taken as a program wrote it, and has no comments. A row of the
    wrong length is always an error, and if no header was found, `otherwise` starts its message.
    `choose` gets the table with no rows, and names the columns to keep.
    """
    rest, has_comments = batches(path), delimiter is None
    lines, numbers = next(rest, (pa.array([], pa.large_string()), np.zeros(0, np.int64)))
    comment = np.asarray(pc.starts_with(lines, "#")) & has_comments
    header = _header(lines, comment, is_header) if is_header else None
    top = header[0] + 1 if header else _leading(comment)
    if header:
        layout = _Layout(str(path), *header[1:], "the header", "")
    elif top < len(lines):
        first = lines[top].as_py()
        delimiter = delimiter or next(
            (d for d in headless if d in first and "\t" not in first), " "
        )
        names = [str(k + 1) for k in range(len(_fields(lines[top : top + 1], delimiter)))]
        otherwise = otherwise and f"{otherwise} If it has no header: "
        layout = _Layout(str(path), delimiter, names, f"line {numbers[top]}", otherwise)
    else:
        layout = _Layout(str(path), " ", ["1"], "a list", "")
    columns = pd.DataFrame(columns=[name for name in layout.names if name], dtype="str")
    preamble = tuple(lines[: top - bool(header)].to_pylist())
    empty = Table(str(path), columns, tuple(layout.names if header else ()), preamble)
    wanted, count = None, 0
    for batch in chain([(lines[top:], numbers[top:])], rest):
        lines, numbers = _uncommented(path, *batch) if has_comments else batch
        if len(lines):
            wanted = wanted or set(choose(empty) if choose else layout.names)
            yield replace(empty, cells=layout.cells(lines, numbers, wanted))
            count += len(lines)
    if not (count or may_be_empty):
        raise GptlError(f"{path} has no rows of data.")
    if not count:
        yield empty


def read_table(
    path: StrPath, is_header: Callable[[Sequence[str]], bool] | None = None, **options: Any
) -> Table:
    """All the pieces that `read_pieces` gives, as one."""
    pieces = list(read_pieces(path, is_header, **options))
    return replace(pieces[0], cells=pd.concat([piece.cells for piece in pieces]))
