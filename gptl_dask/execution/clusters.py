"""The clusters that `--cluster` names. One that is started here takes only its own keys."""

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.config
from distributed import Client, LocalCluster, Security

from gptl_dask.errors import GptlError, ResourceError
from gptl_dask.execution.budget import PROCESS, USABLE, Budget, gigabytes

LOOPBACK = "127.0.0.1"
HTTP = f"{LOOPBACK}:0"
"""TLS does not cover Dask's HTTP servers, and they cannot be turned off."""
SETTINGS = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.scheduler.allowed-failures": 5,
    "distributed.worker.profile.enabled": False,
}
# Dask closes a nanny for good if its worker is absent this long after any of its deaths.
_PATIENCE = {"distributed.deploy.lost-worker-timeout": "52 weeks"}
_SECONDS_ALONE = 600.0


@dataclass
class Cluster(ABC):
    budget: Budget
    home: Path

    @abstractmethod
    def connected(self) -> AbstractContextManager[Any]:
        """Its client."""

    @abstractmethod
    def describe(self) -> str: ...

    @property
    def cores(self) -> int | None:
        """The most that it will have, if that is known without asking it."""
        return None

    def fit(self, what: str) -> None:
        """Stop unless the main process and a task each fit their memory."""
        self.budget.fit(0, what)

    def tend(self, alone: float, stuck: float) -> None:
        """Called while a task is awaited: after seconds with no worker, and seconds with some."""
        if alone > _SECONDS_ALONE:
            raise ResourceError(
                f"The cluster has had no worker for {alone / 60:.0f} minutes. Start some, or see "
                "in their logs why they cannot reach the scheduler."
            )

    def check_worker(self, memory: float, threads: int, what: str) -> None:
        if (needed := (PROCESS + threads * self.budget.task) / USABLE) > memory:
            raise ResourceError(
                f"{what} needs about {gigabytes(needed)} of memory in a worker with {threads} "
                f"cores, and it has {gigabytes(memory)}. Give it more memory, or fewer cores."
            )


@dataclass
class _Running(Cluster):
    """Someone else's, with the security that they gave it."""

    given: Any  # A client, or an address.

    @contextmanager
    def connected(self) -> Iterator[Any]:
        with ExitStack() as stack:
            client = self.given
            if not isinstance(client, Client):
                try:
                    client = stack.enter_context(Client(client, set_as_default=False))
                except (OSError, ValueError, TypeError, RuntimeError) as error:
                    raise ResourceError(
                        f"Cannot reach a Dask scheduler at {self.given}: {error}"
                    ) from None
            for worker in client.scheduler_info(-1)["workers"].values():
                if worker["memory_limit"]:
                    self.check_worker(worker["memory_limit"], worker["nthreads"], "This job")
            yield client

    def describe(self) -> str:
        return "Tasks run on a cluster that is already running."


class _Local(Cluster):
    """A process for each of --threads."""

    @property
    def cores(self) -> int:
        return self.budget.threads

    def fit(self, what: str) -> None:
        self.budget.fit((PROCESS + self.budget.task) / USABLE, what)

    @contextmanager
    def connected(self) -> Iterator[Any]:
        before = dict(os.environ)
        with ExitStack() as stack:
            stack.callback(os.environ.update, before)
            stack.callback(os.environ.clear)  # Dask's nannies set variables in this process.
            stack.enter_context(dask.config.set(SETTINGS | _PATIENCE))
            cluster = LocalCluster(
                n_workers=self.cores, threads_per_worker=1, processes=True, host=LOOPBACK,
                protocol="tls://", security=Security.temporary(), dashboard_address=HTTP,
                worker_dashboard_address=HTTP, scheduler_kwargs={"dashboard": False},
                memory_limit=int(self.budget.spare / self.cores), silence_logs=logging.CRITICAL,
                local_directory=str(self.home / "workers"),
                preload=["import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"],
            )  # fmt: skip
            stack.enter_context(cluster)
            yield stack.enter_context(Client(cluster, set_as_default=False))

    def describe(self) -> str:
        return f"Tasks run in {self.cores} processes on this machine."


def cluster_of(given: Any, budget: Budget, home: Path) -> Cluster:
    if not isinstance(given, str | os.PathLike):
        return _Running(budget, home, given)
    name = str(given)
    if name == "local":
        return _Local(budget, home)
    if name.lower().endswith(".toml"):
        from gptl_dask.execution.batch import Batch, read_settings  # It builds on this module.

        return Batch(budget, home, read_settings(name))
    if ":" not in name:
        raise GptlError(f"--cluster {name}: that is not local, a FILE.toml, or tls://HOST:PORT.")
    return _Running(budget, home, name)
