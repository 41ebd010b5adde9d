"""X'X times given effects, for statistics that come without genotypes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gptl_dask.execution.executor import Executor
from gptl_dask.kernels.ld import times
from gptl_dask.methods.base import Piece, Problem, Random, Solver
from gptl_dask.methods.driver import solve_whole
from gptl_dask.stores.statistics import Statistics
from gptl_dask.types import Array, Floats


@dataclass(frozen=True)
class _Product(Solver):
    def step(
        self, piece: Piece, state: Array | None, shared: Any, turn: int, random: Random
    ) -> tuple[Array, None]:
        return times(piece.ld, np.ascontiguousarray(piece.priors.T))[:, None], None


def xx_times(executor: Executor, statistics: Statistics, effects: Floats) -> Floats:
    """Both are `[variant, column]`."""
    if not effects.size:
        return effects
    sizes = np.maximum(np.abs(effects).max(axis=0), 1e-300)
    problem = Problem(statistics, effects / sizes, statistics.xy[:, 0], np.nan)
    ((values, _),) = solve_whole(executor, problem, [_Product(({},) * len(sizes))], "Products")
    return np.asarray(values[:, 0].T * sizes)


def sums_of_squares(executor: Executor, statistics: Statistics, effects: Floats) -> Floats:
    """b'X'Xb for each column b."""
    return np.asarray((effects * xx_times(executor, statistics, effects)).sum(axis=0))
