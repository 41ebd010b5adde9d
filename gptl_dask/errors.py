"""The exceptions that the package raises on purpose."""

from collections.abc import Iterable
from itertools import islice


class GptlError(Exception):
    """Something that the user can put right. The message names the cause and the remedy."""


class ResourceError(GptlError):
    """The machines failed the run, and not its inputs. Finished work is kept for another try."""


class DamageError(GptlError):
    """A store or a work file is not as it was written, so the work that rests on it is dropped."""


def examples(values: Iterable[object], most: int = 3) -> str:
    """The first few values, quoted, for a message."""
    shown = [repr(str(value)) for value in islice(values, most + 1)]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "")
