"""Tasks on a `distributed` cluster. Large arrays go by way of the work folder."""

import io
import logging
import pickle
import re
import shutil
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from itertools import chain
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
from distributed import KilledWorker, get_worker
from distributed.comm.core import CommClosedError
from distributed.system import MEMORY_LIMIT

from gptl_dask.errors import ResourceError
from gptl_dask.execution.blas import single_threaded_blas
from gptl_dask.execution.budget import PROCESS, USABLE, Budget, bundle_size
from gptl_dask.execution.clusters import Cluster, cluster_of
from gptl_dask.execution.journal import program
from gptl_dask.execution.values import add
from gptl_dask.execution.workers import Take, Task
from gptl_dask.kernels import buffers
from gptl_dask.stores import scratch
from gptl_dask.types import Array

log = logging.getLogger(__name__)

# Arrays go in a file if they are above the first size, or above the second and in several tasks.
_LARGE_BYTES, _SHARED_BYTES = 65_536, 8192
_SECONDS_BETWEEN_LOOKS = 1.0
_SECONDS_BETWEEN_LINES = 60.0


class _Spiller:
    """Pickles tasks with each large array replaced by the address of a file, written once."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.seen: dict[int, tuple[Array, str | None]] = {}  # Holding an array keeps its id unique.

    def address(self, value: object) -> str | None:
        if not isinstance(value, np.ndarray) or value.nbytes < _SHARED_BYTES:
            return None
        known, path = self.seen.get(id(value), (None, None))
        if not path and (known is not None or value.nbytes > _LARGE_BYTES):
            path = str(self.folder / uuid4().hex)
            scratch.save(Path(path), value)
        self.seen[id(value)] = value, path
        return path

    def dumps(self, tasks: Sequence[Task]) -> bytes:
        address, buffer = self.address, io.BytesIO()

        class Pickler(pickle.Pickler):
            def persistent_id(self, value: object) -> str | None:
                return address(value)

        Pickler(buffer).dump(tasks)
        return buffer.getvalue()


@lru_cache(maxsize=16)
def _spilled(path: str) -> Array:
    return scratch.load(Path(path))[0]


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, path: str) -> Array:
        return _spilled(path)


def _run(payload: bytes, source: str, folder: Path, held: float) -> list[Any]:
    worker = get_worker()
    if source != program():
        raise ResourceError(
            f"The worker {worker.address} has another version of gptl-dask, NumPy, SciPy or Numba."
        )
    if not folder.is_dir():
        raise ResourceError(
            f"The worker {worker.address} cannot see {folder}. Put it on a shared disk with --work."
        )
    limit = USABLE * (worker.memory_manager.memory_limit or MEMORY_LIMIT)
    allowance = (limit - PROCESS) / worker.state.nthreads - held
    tasks = _Unpickler(io.BytesIO(payload)).load()
    with single_threaded_blas(), buffers.allowing(lambda: allowance, Path(worker.local_directory)):
        return [task() for task in tasks]


def _sum(*bundles: list[Any]) -> list[Any]:
    """Task by task, so that the size of a bundle changes no digit."""
    return [reduce(add, chain(*bundles))]


def _cut(tasks: Sequence[Task], size: int) -> list[Sequence[Task]]:
    return [tasks[top : top + size] for top in range(0, len(tasks), size)]


@dataclass
class Remote:
    """The cluster starts with the first task, and so after the inputs have been checked."""

    cluster: Cluster
    budget: Budget
    home: Path
    stack: ExitStack

    @cached_property
    def client(self) -> Any:
        return self.stack.enter_context(self.cluster.connected())

    @property
    def cores(self) -> int:
        return self.cluster.cores or max(sum(self.client.nthreads().values()), 1)

    def fit(self, what: str) -> None:
        self.cluster.fit(what)

    def describe(self) -> str:
        return self.cluster.describe()

    def _result(self, future: Any) -> Any:
        began = last_seen = said = time.monotonic()
        while True:
            try:
                return future.result(_SECONDS_BETWEEN_LOOKS)
            except TimeoutError:
                if future.done():
                    return future.result()
            now = time.monotonic()
            if self.client.nthreads():
                last_seen = now
            began += _SECONDS_BETWEEN_LOOKS * (last_seen != now)
            self.cluster.tend(alone=now - last_seen, stuck=now - began)
            if now - max(last_seen, said) >= _SECONDS_BETWEEN_LINES:
                log.info("Waiting for a worker, for %.0f minutes now", (now - last_seen) / 60)
                said = now

    def run(self, label: str, groups: Sequence[Sequence[Task]], take: Take) -> None:
        """A few bundles per thread are in flight, so that finished results never pile up."""
        client, name = self.client, re.sub("[^a-z]+", "_", label.lower())
        (folder := self.home / "sent" / uuid4().hex).mkdir(parents=True)
        spiller, size = _Spiller(folder), bundle_size(sum(map(len, groups)), self.cores)
        summed, window = len(groups[0]) > 1, 1 + 4 * self.cores // -(-len(groups[0]) // size)
        common = program(), folder, self.budget.task
        flying: deque[tuple[int, Any]] = deque()

        def submit(function: Any, *arguments: Any) -> Any:
            return client.submit(
                function, *arguments, key=f"{name}{function.__name__}-{uuid4().hex}"
            )

        def land() -> None:
            for result in self._result(flying[0][1]):
                take(flying[0][0], result)
            flying.popleft()

        try:
            for tasks in groups if summed else _cut([task for (task,) in groups], size):
                futures = [submit(_run, spiller.dumps(own), *common) for own in _cut(tasks, size)]
                flying.append((len(tasks), submit(_sum, *futures)) if summed else (1, futures[0]))
                if len(flying) > window:
                    land()
            while flying:
                land()
        except KilledWorker as error:
            raise ResourceError(
                f"{label}: one task has lost {error.allowed_failures + 1} workers. They may have "
                "too little memory, or their jobs may have been killed."
            ) from None
        except (CommClosedError, CancelledError) as error:
            raise ResourceError(f"{label}: the scheduler is lost ({error}).") from None
        except ImportError as error:
            raise ResourceError(f"The cluster lacks a package that it needs: {error}.") from None
        finally:
            for _, future in flying:
                future.release()
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def remote_workers(given: Any, budget: Budget, home: Path) -> Iterator[Remote]:
    with ExitStack() as stack:
        yield Remote(cluster_of(given, budget, home), budget, home, stack)
