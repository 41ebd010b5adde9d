"""Keeping BLAS to one thread: parallel work is the tasks', and threads would reorder its sums."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  It carries a second OpenBLAS, which must be loaded to be found.
from threadpoolctl import ThreadpoolController


@cache
def _libraries() -> Any:
    return ThreadpoolController()


def single_threaded_blas() -> AbstractContextManager[Any]:
    limit: AbstractContextManager[Any] = _libraries().limit(limits=1)
    return limit
