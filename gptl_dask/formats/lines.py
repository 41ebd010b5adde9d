"""The lines of a text file, compressed or not, in batches and within limits."""

import io
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from isal import igzip, isal_zlib

from gptl_dask.errors import GptlError
from gptl_dask.kernels.text import gather
from gptl_dask.types import Bytes, Ints, StrPath

LONGEST_LINE = 4_000_000
LARGEST_TEXT = 64 * 10**9
MOST_EXPANSION = 200
"""Most tables shrink 3 to 30 times."""

_BATCH = 1 << 23
_UNCHECKED = 1 << 26  # Up to this much text, a file's expansion says little and costs little.
_CODECS: dict[str, Callable[[Any], Any]] = {
    ".gz": igzip.open,
    ".bgz": igzip.open,
    ".zst": partial(pa.input_stream, compression="zstd"),
    ".bz2": partial(pa.input_stream, compression="bz2"),
}


def bare_name(path: StrPath) -> str:
    """A file's name without the suffix of its compression."""
    return Path(path).stem if Path(path).suffix in _CODECS else Path(path).name


def slices(data: Bytes, starts: Ints, stops: Ints, *, trim: bool) -> Any:
    """Ranges of UTF-8, as an Arrow array."""
    buffers = map(pa.py_buffer, gather(data, starts, stops, trim))
    return pa.LargeStringArray.from_buffers(len(starts), *buffers)


def _not_text(path: StrPath) -> GptlError:
    return GptlError(
        f"{path} is not UTF-8 text. Is it the table that belongs here? If so, save it as UTF-8 (in "
        "a spreadsheet, as CSV UTF-8), or if it is gzipped, end its name in .gz."
    )


def _texts(path: StrPath) -> Iterator[str]:
    """Each ends at the end of a line, unless that line is too long."""
    codec, length = _CODECS.get(Path(path).suffix), 0
    with Path(path).open("rb") as raw:
        size, file = (
            Path(path).stat().st_size,
            io.TextIOWrapper(codec(raw) if codec else raw, "utf-8-sig"),
        )
        while text := file.read(_BATCH) + file.readline(LONGEST_LINE + 1):
            length += len(text)
            expansion = length / raw.tell() if codec and length > _UNCHECKED else 1
            if expansion > MOST_EXPANSION or max(length, expansion * size) > LARGEST_TEXT:
                raise GptlError(
                    f"{path} holds about {max(length, expansion * size) / 1e9:,.1f} GB of text, "
                    f"{expansion:,.0f} times its size. The limits are {LARGEST_TEXT // 10**9} GB "
                    f"and {MOST_EXPANSION} times. Is it the right file?"
                )
            yield text


def batches(path: StrPath) -> Iterator[tuple[Any, Ints]]:
    """Arrow arrays of the lines that hold something, with the lines' numbers."""
    first = 1
    try:
        for text in _texts(path):
            if "\0" in text:
                raise _not_text(path)
            data = np.frombuffer(text.encode(), np.uint8)
            stops = np.append(np.flatnonzero(data == ord("\n")), len(data))
            starts = np.append(0, stops[:-1] + 1)
            if (long := np.flatnonzero(stops - starts > LONGEST_LINE)).size:
                raise GptlError(
                    f"{path}, line {first + long[0]} is longer than the limit of "
                    f"{LONGEST_LINE:,} bytes. Is it the right file?"
                )
            lines = slices(data, starts, stops, trim=False)
            # A line that starts with a letter or a digit needs no search.
            holds = starts < stops
            heads = data[starts[holds]]
            doubtful = np.flatnonzero(holds)[(heads < ord("0")) | (heads == ord(";"))]
            holds[doubtful] = pc.match_substring_regex(lines.take(doubtful), r'[^\s,;"]')
            filled = np.flatnonzero(holds)
            if len(filled):
                gaps = filled[-1] >= len(filled)
                yield lines.take(filled) if gaps else lines[: len(filled)], first + filled
            first += len(lines) - 1
    except UnicodeDecodeError:
        raise _not_text(path) from None
    except (OSError, EOFError, isal_zlib.error) as error:  # type: ignore[misc]
        reason = getattr(error, "strerror", None) or error
        raise GptlError(f"Cannot read {path}: {reason}.") from None
