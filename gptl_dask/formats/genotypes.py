"""What every source of genotypes provides."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import numpy as np
import pandas as pd

from gptl_dask.types import Bytes, Ints


class Calls(Protocol):
    """The address of packed calls. It is small, and can be sent to a worker."""

    @property
    def n_samples(self) -> int: ...

    def read(self, rows: Ints) -> Bytes:
        """These variants, which ascend, in the byte layout of a `.bed`."""


@dataclass(frozen=True)
class Genotypes:
    """Calls with their tables, in the order of the file."""

    name: str
    calls: Calls
    variants: pd.DataFrame
    samples: pd.DataFrame  # FID and IID.
    build: str | None = None


def spans(rows: Ints) -> list[tuple[int, int]]:
    """The ranges of places in `rows` over which the values are consecutive."""
    edges = [0, *(np.flatnonzero(np.diff(rows) != 1) + 1).tolist(), len(rows)]
    return [(a, b) for a, b in pairwise(edges) if a < b]
