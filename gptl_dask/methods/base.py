"""What a method is given, and what it provides.

A `Method` lists its candidates as settings, and groups them into `Solver`s. A solver works on one
segment at a time, over one or more rounds. Tuning and ensembling know nothing more about it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from gptl_dask.errors import GptlError
from gptl_dask.kernels.ld import Ld
from gptl_dask.stores.statistics import Statistics
from gptl_dask.types import Array, Bools, Floats, Singles

Setting: TypeAlias = Mapping[str, float]
"""One candidate's hyper-parameters."""
Options: TypeAlias = Mapping[str, tuple[float, ...]]
"""The values that the user gave."""
Random: TypeAlias = Callable[[], np.random.Generator]


@dataclass(frozen=True)
class Population:
    """One trait's statistics. All populations of a problem have the same variants and segments."""

    statistics: Statistics
    present: Bools | None = None  # The variants that it has, if not all.


@dataclass(frozen=True)
class Problem:
    """One training set. b0 is the mean of the priors, or 0 if there is none."""

    populations: tuple[Population, ...]  # The target comes first.
    priors: Floats  # [variant, prior]
    residual: Floats  # X'(y − X b0) in the target.
    residual_ss: float  # ‖y − X b0‖²
    size_ratio: float = 1.0  # mean(diag X'X), relative to that of the final training set.
    key: tuple[int, ...] = ()  # Of its random streams.

    @property
    def target(self) -> Statistics:
        return self.populations[0].statistics

    @property
    def mean_diagonal(self) -> float:
        return float(self.target.diagonal.mean())


class Piece(NamedTuple):
    """One segment of a problem. The sequences have an entry for each population."""

    core: slice  # Counted from the start of the segment.
    ld: Sequence[Ld]
    xy: Sequence[Singles]
    present: Sequence[Bools | None]
    priors: Singles
    residual: Singles


@dataclass(frozen=True)
class Solver(ABC):
    """Fits several candidates together. It is sent to tasks, so it holds nothing large."""

    settings: tuple[Setting, ...]

    @property
    def rounds(self) -> int:
        return 1

    @property
    def extras(self) -> tuple[str, ...]:
        """Names for what it gives per variant, after the effects."""
        return ()

    def start(self) -> Any:
        """The genome-wide parameters for the first round."""
        return None

    @abstractmethod
    def step(
        self, piece: Piece, state: Array | None, shared: Any, turn: int, random: Random
    ) -> tuple[Array, Floats | None]:
        """One round on one segment: its new state, and a summary of its core.

        A state is a flat array, which `step` may change. The last round gives the results instead:
        `[setting, 1 + extras, variant]`, with NaN for a candidate that failed.
        """

    def reduce(self, summary: Floats, shared: Any, turn: int, random: Random) -> Any:
        """The next genome-wide parameters, from the sum of the summaries."""
        return shared

    def diagnostics(self, shared: Any) -> list[dict[str, float]]:
        """For each setting, after the last round. `converged` is 0 where it must not be used."""
        return [{} for _ in self.settings]


@dataclass(frozen=True)
class Parameter:
    """The values that a hyper-parameter takes."""

    meaning: str
    allowed: Callable[[float], bool]
    grid: bool = True

    def check(self, name: str, values: Sequence[float]) -> None:
        for value in values:
            if not (np.isfinite(value) and self.allowed(value)):
                raise GptlError(f"{name}={value:g}: it must be {self.meaning}.")
        if len(values) != 1 and not (self.grid and values):
            raise GptlError(f"{name} takes one value, {self.meaning}.")


def whole(least: int, *, grid: bool = True) -> Parameter:
    return Parameter(
        f"a whole number from {least} to 10,000,000",
        lambda x: x % 1 == 0 and least <= x <= 1e7,
        grid,
    )


POSITIVE = Parameter("above 0", lambda x: x > 0)


class Method(ABC):
    name: ClassVar[str]
    parameters: ClassVar[Mapping[str, Parameter]]
    transfers: ClassVar[bool] = True
    """Whether it uses the priors. If so, its solvers give b − b0, and otherwise b."""
    takes_rounds: ClassVar[bool] = False
    """Whether it comes back to each of several segments, so that X'X is worth storing."""

    def check(self, options: Options) -> None:  # noqa: B027
        """Refuse options that are each allowed, but not together."""

    @abstractmethod
    def is_fixed(self, options: Options, gives_rss: bool) -> bool:
        """Whether the options leave a single candidate."""

    @abstractmethod
    def grid(self, problem: Problem, options: Options) -> list[Setting]:
        """The candidates, for the final training set."""

    @abstractmethod
    def beyond(
        self, problem: Problem, options: Options, tried: list[Setting], best: Setting
    ) -> list[Setting]:
        """More candidates, if the best is at an end of a grid that the user did not give.

        Unless the statistics are exact, none may shrink less than those already tried.
        """

    @abstractmethod
    def solvers(self, problem: Problem, options: Options, settings: list[Setting]) -> list[Solver]:
        """Solvers that between them have each setting once."""
