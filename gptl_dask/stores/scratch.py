"""Arrays that tasks pass on within one run. A zip file gives each a checksum, for little time."""

import zipfile
from pathlib import Path
from uuid import uuid4

import numpy as np

from gptl_dask.errors import DamageError
from gptl_dask.types import Array


def save(path: Path, *arrays: Array) -> None:
    """The file appears whole, so a task that writes one is safe to run twice."""
    partial = path.with_name(f"{uuid4().hex}.partial")
    with partial.open("wb") as file:
        np.savez(file, *arrays, allow_pickle=False)
    partial.replace(path)


def load(path: Path) -> list[Array]:
    try:
        with np.load(path, allow_pickle=False) as arrays:
            return list(arrays.values())
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise DamageError(
            f"The work file {path} is damaged ({error}). Run the command again."
        ) from None
