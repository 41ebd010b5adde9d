"""Tasks on a `distributed` cluster. Large arrays go by way of the work folder."""

import io
import pickle
from collections import deque
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

import numpy as np

from gptl_dask.execution.blas import single_threaded_blas
from gptl_dask.stores import scratch
from gptl_dask.types import Array

R = TypeVar("R")

_LARGE_BYTES = 16_384


class _Spiller:
    """Pickles a task with each large array replaced by the address of a file, written once."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.written: dict[int, tuple[Array, str]] = {}

    def address(self, value: object) -> str | None:
        if not isinstance(value, np.ndarray) or value.nbytes < _LARGE_BYTES:
            return None
        if id(value) not in self.written:
            path = self.folder / uuid4().hex
            scratch.save(path, value)
            self.written[id(value)] = value, str(path)  # Holding the array keeps its id unique.
        return self.written[id(value)][1]

    def dumps(self, task: Callable[[], object]) -> bytes:
        address, buffer = self.address, io.BytesIO()

        class Pickler(pickle.Pickler):
            def persistent_id(self, value: object) -> str | None:
                return address(value)

        Pickler(buffer).dump(task)
        return buffer.getvalue()


@lru_cache(maxsize=16)
def _spilled(path: str) -> Array:
    return scratch.load(Path(path))[0]


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, path: str) -> Array:
        return _spilled(path)


def _run(payload: bytes) -> Any:
    task = _Unpickler(io.BytesIO(payload)).load()
    with single_threaded_blas():
        return task()


def run_remotely(
    client: Any, folder: Path, tasks: Sequence[Callable[[], R]], consume: Callable[[R], None]
) -> None:
    """A few tasks per thread are in flight, so that finished results never pile up."""
    spiller = _Spiller(folder)
    window = 4 * max(sum(client.nthreads().values()), 1)
    flying: deque[Any] = deque()
    try:
        for task in tasks:
            flying.append(client.submit(_run, spiller.dumps(task), pure=False))
            if len(flying) >= window:
                consume(flying.popleft().result())
        while flying:
            consume(flying.popleft().result())
    finally:
        client.cancel(list(flying))
        for _, path in spiller.written.values():
            Path(path).unlink()
