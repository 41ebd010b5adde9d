"""The one exception that the package raises on purpose."""

from collections.abc import Iterable
from itertools import islice


class GptlError(Exception):
    """Something that the user can put right. The message names the cause and the remedy."""


def examples(values: Iterable[object], most: int = 3) -> str:
    """The first few values, quoted, for a message."""
    shown = [repr(str(value)) for value in islice(values, most + 1)]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "")
