"""Runs tasks on Dask, and hands back their results in order."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import gettempdir
from typing import Any, TypeVar

import dask.local
import dask.threaded
from dask.system import CPU_COUNT

from gptl_dask.errors import GptlError
from gptl_dask.execution.blas import single_threaded_blas
from gptl_dask.execution.progress import progress
from gptl_dask.execution.remote import run_remotely
from gptl_dask.formats.output import staging
from gptl_dask.types import StrPath

R = TypeVar("R")


@dataclass(frozen=True)
class Executor:
    """A task is a `partial` of a module's function. It must not change its arguments."""

    folder: Path  # Private to this run, seen by all workers, and removed at the end.
    threads: int
    client: Any = None

    def each(
        self, label: str, tasks: Sequence[Callable[[], R]], consume: Callable[[R], object]
    ) -> None:
        """Give each result to `consume`, in the order of the tasks whichever finishes first."""
        if not tasks:
            return
        with progress(label, len(tasks)) as advance:

            def take(result: R, _previous: None = None) -> None:
                consume(result)
                advance()

            if self.client is not None:
                run_remotely(self.client, self.folder, tasks, take)
                return
            graph: dict[Any, Any] = {("taken", -1): None}
            for index, task in enumerate(tasks):
                graph["task", index] = (task,)
                graph["taken", index] = (take, ("task", index), ("taken", index - 1))
            last = ("taken", len(tasks) - 1)
            if self.threads == 1:
                dask.local.get_sync(graph, last)
                return
            # Leaving the pool waits for running tasks, so none outlives an error.
            with ThreadPoolExecutor(self.threads) as pool:
                dask.threaded.get(graph, last, pool=pool)

    def map(self, label: str, tasks: Sequence[Callable[[], R]]) -> list[R]:
        results: list[R] = []
        self.each(label, tasks, results.append)
        return results


@contextmanager
def executing(
    threads: int | None = None, cluster: Any = None, work: StrPath | None = None
) -> Iterator[Executor]:
    """Dask's threads, or `cluster`: a `distributed.Client` or a scheduler's address."""
    if threads is not None and threads < 1:
        raise GptlError(f"--threads {threads}: at least one is needed.")
    with ExitStack() as stack:
        folder = stack.enter_context(staging(Path(work or gettempdir())))
        stack.enter_context(single_threaded_blas())
        if isinstance(cluster, str):
            from distributed import Client  # Slow to import.

            try:
                cluster = stack.enter_context(Client(cluster, set_as_default=False))
            except (OSError, ValueError) as error:
                raise GptlError(f"Cannot reach a Dask scheduler at {cluster}: {error}") from None
        yield Executor(folder, threads or CPU_COUNT, cluster)
