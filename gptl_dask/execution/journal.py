"""The record of finished work, from which a run that was stopped goes on.

A run is a chain of steps. A step's key is a digest of its tasks and of the key before it, so it
covers the program, the files, the options and every earlier step. Work files are named in the same
way. Nothing is reused unless all that led to it is the same.
"""

import hashlib
import logging
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
import scipy

from gptl_dask.errors import GptlError
from gptl_dask.execution import values

log = logging.getLogger(__name__)

SECONDS_BETWEEN_RECORDS = 5.0
WORK_PER_WRITE = 20  # In time.


@cache
def program() -> str:
    """A digest of this package's source, and of the versions of the libraries that compute."""
    versions = [library.__version__.encode() for library in (np, scipy, numba)]
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join([*versions, *map(Path.read_bytes, files)])).hexdigest()


@dataclass
class Step:
    """The sum of the results of the first `done` tasks."""

    stem: Path | None  # Of its records, if it keeps any.
    size: int
    appends: bool  # Whether each record has only the results since the last, as suits a list.
    done: int = 0
    total: Any = None
    _recorded: int = 0
    _due: float = field(default_factory=lambda: time.monotonic() + SECONDS_BETWEEN_RECORDS)

    def _file(self) -> Path:
        return Path(f"{self.stem}.{self._recorded * self.appends}")

    def recall(self) -> None:
        """A record that is absent or damaged leaves its tasks to be run again."""
        with suppress(GptlError):
            while self.done < self.size and (self.appends or not self.done):
                self.done, more = values.recall(self._file())
                self.total, self._recorded = values.add(self.total, more), self.done

    def take(self, count: int, result: Any) -> None:
        self.done, self.total = self.done + count, values.add(self.total, result)
        if self.stem and (self.done == self.size or time.monotonic() >= self._due):
            start = time.monotonic()
            new = self.total[self._recorded :] if self.appends else self.total
            values.keep(self._file(), (self.done, new))
            self._recorded, now = self.done, time.monotonic()
            self._due = now + max(SECONDS_BETWEEN_RECORDS, WORK_PER_WRITE * (now - start))


@dataclass
class Journal:
    folder: Path
    keeps: bool  # False for a run that has no output, and so nothing to go on with.
    _key: str = ""
    _names: set[str] = field(default_factory=set)
    _recalling: bool = True
    _recalled: bool = False

    def name(self, *contents: Any) -> str:
        """The next link of the chain."""
        if self.keeps:
            self._key = values.digest(self._key or program(), *contents)
        else:
            self._key = str(len(self._names))
        self._names.add(self._key)
        return self._key

    def _strays(self) -> Iterator[Path]:
        return (path for path in self.folder.iterdir() if path.stem not in self._names)

    def step(self, tasks: Any, *, appends: bool) -> Step:
        if not self.keeps:
            return Step(None, len(tasks), appends)
        step = Step(self.folder / self.name(tasks), len(tasks), appends)
        if self._recalling:
            step.recall()
            if step.done and not self._recalled:
                self._recalled = True
                log.info("Going on from the work that an earlier run finished")
        if self._recalling and step.done < step.size:
            # What else is here came from other inputs, or rests on work that is to be done again.
            self._recalling = False
            for path in list(self._strays()):
                shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(True)
        return step
