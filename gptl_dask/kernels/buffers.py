"""Large arrays for kernels: in memory while a task's allowance lasts, and after that on disk.

An array on disk is a mapped file with no name, so the kernels read it as any other. Its pages are
handed back to the system many times a second, which keeps them out of the process's own memory.
"""

import math
import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numba.extending import register_jitable

from gptl_dask.types import Array, Singles

SMALL = 1 << 25
"""Bytes up to which an array is always in memory."""
SPARE = 16
_SECONDS_MAPPED = 0.01


@dataclass
class _Allowance:
    total: Callable[[], float]
    folder: Path
    used: int = 0

    def take(self, size: int) -> None:
        self.used += size


_current: ContextVar[_Allowance | None] = ContextVar("allowance", default=None)


@contextmanager
def allowing(total: Callable[[], float], folder: Path) -> Iterator[None]:
    token = _current.set(_Allowance(total, folder))
    try:
        yield
    finally:
        _current.reset(token)


def left() -> float:
    allowance = _current.get()
    return allowance.total() - allowance.used if allowance else math.inf


def _unmap(pages: mmap.mmap, freed: threading.Event) -> None:
    while not freed.wait(_SECONDS_MAPPED):
        pages.madvise(mmap.MADV_DONTNEED)


def release(array: Singles) -> None:
    """Hand its pages back now, if it is on disk. Scattered reads map them faster than a timer."""
    pages = getattr(getattr(array.base, "base", None), "obj", None)
    if isinstance(pages, mmap.mmap):
        pages.madvise(mmap.MADV_DONTNEED)


def _on_disk(size: int, folder: Path) -> Singles:
    with tempfile.TemporaryFile(dir=folder) as file:
        # A full disk is then an error here, and not a signal in a kernel.
        getattr(os, "posix_fallocate", lambda fd, _, n: os.truncate(fd, n))(file.fileno(), 0, size)
        pages = mmap.mmap(file.fileno(), size)
    array, freed = np.frombuffer(pages, np.float32), threading.Event()
    weakref.finalize(array, freed.set)
    threading.Thread(target=_unmap, args=(pages, freed), daemon=True).start()
    return array


@register_jitable  # type: ignore[untyped-decorator]
def on_a_line(values: Array) -> Array:
    """All but `SPARE` of them, from the start of a cache line. A vector across two is slow."""
    skip = -np.int64(values.ctypes.data) % 64 // values.itemsize
    return values[skip : len(values) - SPARE + skip]


@register_jitable  # type: ignore[untyped-decorator]
def aligned(size: int, dtype: Any = np.float32) -> Array:
    """Zeros on a cache line. Kernels may call it."""
    return on_a_line(np.zeros(size + SPARE, dtype))  # type: ignore[no-any-return]


def zeros(*shape: int, beside: float = 0) -> Singles:
    """`beside` is how many times its size to leave for arrays that are read more often."""
    size, allowance = 4 * math.prod(shape), _current.get()
    if size <= SMALL or not allowance:
        return np.reshape(aligned(size // 4), shape)
    if size * (1 + beside) > left():
        return _on_disk(size, allowance.folder).reshape(shape)
    array: Singles = aligned(size // 4)
    allowance.take(size)
    weakref.finalize(array.base, allowance.take, -size)
    return array.reshape(shape)
