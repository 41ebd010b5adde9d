"""Delimited text as people save it, read as text. Every table comes through here."""

import csv
import gzip
import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gptl_dask.errors import GptlError, examples
from gptl_dask.types import Bools, Floats, Ints, StrPath

BLANK = ("", ".", "na", "nan", "n/a", "#na", "#n/a", "null", "<na>")
"""Ways to write a missing value, in lower case."""

_DELIMITERS = ("\t", ",", ";", " ")
_MOST_TITLE_LINES = 50
_NUMBER = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"


def plain(name: str) -> str:
    """One spelling for `Effect Allele`, `effect-allele` and `effect_allele`."""
    return re.sub(r"[\s.-]", "_", name.strip().lower())


@dataclass(frozen=True)
class Table:
    """Text cells, indexed by line number. Without a header the columns are "1", "2"..."""

    name: str
    cells: pd.DataFrame
    has_header: bool

    def __len__(self) -> int:
        return len(self.cells)

    def rows(self, which: Ints | Bools) -> "Table":
        return Table(self.name, self.cells.iloc[which], self.has_header)

    def find(self, *names: str) -> str | None:
        """The first of these columns that exists, however it is spelt."""
        for name in names:
            found = [c for c in self.cells.columns if c == name]
            found = found or [c for c in self.cells.columns if plain(c) == plain(name)]
            if len(found) > 1:
                raise GptlError(f"{self.name} has two columns named {name!r}. Rename one.")
            if found:
                return found[0]
        return None

    def require(self, name: str) -> str:
        found = self.find(name)
        if found is None:
            shown = examples(self.cells.columns, 12)
            raise GptlError(f"{self.name} has no column {name!r}. Its columns are {shown}.")
        return found

    def refuse(self, column: str, bad: "Bools | pd.Series[bool]", problem: str) -> None:
        """Stop at the first row that is `bad`, if there is one."""
        if bad.any():
            cells = self.cells[column][np.asarray(bad)]
            line = cells.index.min()
            value = cells.loc[[line]].iloc[0]
            raise GptlError(f"{self.name}, line {line}: {value!r} in column {column} {problem}")

    def blank(self, column: str) -> Bools:
        return self.cells[column].str.lower().isin(BLANK).to_numpy()

    def numeric(self, column: str) -> Bools:
        """Where a cell looks like a number, with either decimal mark."""
        return self._spelled(column).str.fullmatch(_NUMBER).to_numpy(bool)

    def _spelled(self, column: str) -> "pd.Series[str]":
        return self.cells[column].str.replace("−", "-").str.replace(",", ".")

    def numbers(self, column: str) -> Floats:
        """Finite numbers, with NaN for a blank."""
        text = self.cells[column]
        try:
            values = np.asarray(pc.cast(pa.array(text), pa.float64()))
            if np.isfinite(values).all():
                return values.copy()
        except pa.ArrowInvalid:
            pass
        blank = self.blank(column)
        problem = "is not a finite number. Correct it, or remove the row."
        self.refuse(column, ~blank & ~self.numeric(column), problem)
        commas = text.str.contains(",", regex=False)
        grouped = text.str.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}")
        if (grouped == commas).all() or text[~blank].str.contains(".", regex=False).any():
            doubt = (
                "could have a decimal comma or a thousands separator. Use a point and no commas."
            )
            self.refuse(column, commas, doubt)
        values = np.asarray(pc.cast(pa.array(self._spelled(column).where(~blank)), pa.float64()))
        self.refuse(column, np.isinf(values), problem)
        return values.copy()

    def positions(self, column: str) -> Ints:
        """Whole numbers, with 0 for a blank."""
        values = np.nan_to_num(self.numbers(column))
        bad = (values % 1 != 0) | (values < 0) | (values >= 2**40)
        self.refuse(column, bad, "is not a position in base pairs.")
        return values.astype(np.int64)


def from_frame(frame: pd.DataFrame, name: str) -> Table:
    """A DataFrame from the caller, under the same rules as a file."""
    if any(frame.index.names):
        frame = frame.reset_index()
    cells = frame.astype("str").fillna("").rename(columns=str)
    return Table(name, cells.set_axis(np.arange(len(cells)) + 1), True)


def _lines(path: StrPath) -> tuple[Any, Ints]:
    """The lines that hold something, and their numbers."""
    opener: Any = gzip.open if Path(path).suffix in {".gz", ".bgz"} else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            text = file.read()
    except UnicodeDecodeError:
        text = "\0"
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise GptlError(f"Cannot read {path}: {reason}.") from None
    if "\0" in text:
        raise GptlError(
            f"{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, as CSV UTF-8); "
            "if it is gzipped, end its name in .gz."
        )
    lines = pc.split_pattern(pa.array([text], pa.large_string()), "\n").flatten()
    numbers = np.flatnonzero(pc.match_substring_regex(lines, r'[^\s,;"]'))
    return lines.take(numbers), numbers + 1


def _split(lines: Any, delimiter: str) -> Any:
    if delimiter == " ":
        lines = pc.utf8_trim_whitespace(lines)
    if not pc.any(pc.match_substring(lines, '"')).as_py():
        return (
            pc.utf8_split_whitespace(lines)
            if delimiter == " "
            else pc.split_pattern(lines, delimiter)
        )
    if delimiter == " ":
        lines = pc.replace_substring(lines, "\t", " ")
    # A reader for each line, so that a stray quote cannot swallow the lines after it.
    rows = [
        next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        for line in lines.to_pylist()
    ]
    return pa.array(rows, pa.list_(pa.large_string()))


def _fields(line: Any, delimiter: str) -> list[str]:
    fields = [field.strip() for field in _split(line, delimiter)[0].as_py()]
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
            below = _split(lines[at + 1 : at + 2], delimiter).to_pylist()
            if all(len(row) >= len(names) for row in below):
                return at, delimiter, names
    return first


def read_table(
    path: StrPath,
    is_header: Callable[[Sequence[str]], bool] | None = None,
    *,
    delimiter: str | None = None,
    otherwise: str = "",
    may_be_empty: bool = False,
) -> Table:
    """Read a table whose delimiter is a tab, comma, semicolon or run of spaces.

    `is_header` gets a line's names in their `plain` form. Whatever precedes the header is a title.
    If no line passes, the table has no header. With a `delimiter` the file is taken as a program
    wrote it, and has no comments. A row of the wrong length is always an error, and if no header
    was found, `otherwise` starts its message.
    """
    lines, numbers = _lines(path)
    comment = np.asarray(pc.starts_with(lines, "#")) & (delimiter is None)
    header = _header(lines, comment, is_header) if is_header else None
    names: list[str] = []
    if header:
        at, delimiter, names = header
        comment[: at + 1] = True
    # Below the first row, `#x` may as well be an ID or a spreadsheet's error as a comment.
    unspaced = comment & np.asarray(pc.match_substring_regex(lines, r"^#[^\s#]"))
    unspaced[: header[0] + 1 if header else _leading(comment)] = False
    if unspaced.any():
        row = int(np.argmax(unspaced))
        raise GptlError(
            f"{path}, line {numbers[row]} starts with {lines[row].as_py()[:12]!r}. If it is a "
            "comment, put a space after the #. If it is data, correct it or put it in quotes."
        )
    if comment.any():
        lines, numbers = lines.filter(~comment), numbers[~comment]
    if len(lines) == 0:
        if not may_be_empty:
            raise GptlError(f"{path} has no rows of data.")
        return Table(str(path), pd.DataFrame(columns=names or ["1"], dtype="str"), bool(header))
    if not header:
        delimiter = delimiter or next((d for d in ",;" if d in lines[0].as_py()), " ")
        names = [str(k + 1) for k in range(len(_fields(lines[:1], delimiter)))]

    rows = _split(lines, str(delimiter))
    cells, offsets = pc.utf8_trim_whitespace(rows.flatten()), np.asarray(rows.offsets)
    starts, widths = offsets[:-1], np.diff(offsets)
    wrong = widths < len(names)
    if (widths > len(names)).any():
        filled = np.append(0, np.cumsum(np.asarray(pc.binary_length(cells)) > 0))
        wrong |= filled[offsets[1:]] > filled[starts + np.minimum(widths, len(names))]
    if wrong.any():
        row = int(np.argmax(wrong))
        raise GptlError(
            ("" if header or not otherwise else f"{otherwise} If it has no header: ")
            + f"{path}, line {numbers[row]}: {widths[row]} fields, but "
            f"{'the header' if header else f'line {numbers[0]}'} has {len(names)}. Every row needs "
            "one field per column, with the same delimiter, and NA for a missing value."
        )
    named = [k for k, name in enumerate(names) if name]
    frame = pd.DataFrame({k: pd.array(cells.take(starts + k), dtype="str") for k in named}, numbers)
    return Table(str(path), frame.set_axis([names[k] for k in named], axis=1), bool(header))
