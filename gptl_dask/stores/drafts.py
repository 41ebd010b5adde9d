"""A store while it is being made. It takes its name, or its completion mark, only when whole."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

from gptl_dask.errors import GptlError
from gptl_dask.formats import folders
from gptl_dask.formats.access import restrict
from gptl_dask.formats.claims import claimed
from gptl_dask.stores import base
from gptl_dask.types import StrPath

_CHECKS = 64


def _check(path: str, name: str, part: slice, _attempt: str) -> None:
    base.verify(path, [name], part)


@dataclass
class Draft:
    """On disk it is made in `home`, and then moved. By URL it is made in place."""

    out: str
    kind: str
    home: Path
    path: str = ""
    inherited: bool = False

    def _taken(self) -> GptlError:
        return GptlError(
            f"{self.out} is not empty, and an object store cannot swap one store for another. "
            "Delete what is there, or choose another --out."
        )

    def check(self) -> None:
        if not folders.is_url(self.out):
            base.check_replaceable(Path(self.out), self.kind)
        elif "draft" not in base.attributes(self.out):
            with folders.opened(self.out) as (files, path):
                if any(about["size"] for about in files.find(path, detail=True).values()):
                    raise self._taken()

    @property
    def disk(self) -> Path | None:
        return None if folders.is_url(self.out) else self.home

    def begin(self, name: Callable[..., str], *inputs: Any) -> str:
        """Start the store of these inputs, or go on with it, and say where it is.

        `name` is the journal's. It is told of the attempt, so tasks that wrote to another one do
        not count as done.
        """
        remote, contents = folders.is_url(self.out), name(*inputs)
        self.path = self.out if remote else str(self.home / f"draft-{contents}")
        found = base.attributes(self.path)
        self.inherited = found.get("draft") == contents
        if not self.inherited and not (remote and found):
            for path in self.home.glob("draft-*"):
                shutil.rmtree(path)
            with suppress(FileExistsError):
                base.start(self.path, self.kind, draft=contents, attempt=uuid4().hex)
        if (found := base.attributes(self.path)).get("draft") != contents:
            raise self._taken()
        name(found["attempt"])
        return self.path

    def checks(self, names: Sequence[str]) -> list[Callable[[], object]]:
        """Tasks that read what an earlier run wrote of these arrays, and are never skipped."""
        parts = _CHECKS // len(names) + 1
        return [
            partial(_check, self.path, name, slice(k, None, parts), uuid4().hex)
            for name in (names if self.inherited else ())
            for k in range(parts)
        ]

    def finish(self, attributes: dict[str, Any], inputs: Iterable[str]) -> None:
        """It is no more readable than the `inputs`."""
        base.finish(self.path, self.kind, attributes)
        if folders.is_url(self.out):
            return
        made, out, old = Path(self.path), Path(self.out), self.home / "old"
        for cut_short in list(made.rglob("*.partial")):
            cut_short.unlink()
        restrict(made, out, inputs)
        self.check()
        if out.exists():
            shutil.rmtree(old, ignore_errors=True)
            out.rename(old)
        made.rename(out)


@contextmanager
def new_store(out: StrPath, kind: str, work: StrPath | None) -> Iterator[Draft]:
    name = folders.absolute(out)
    beside = (
        (Path(work or "."), name) if folders.is_url(out) else (Path(name).parent, Path(name).name)
    )
    with claimed(*beside) as home:
        draft = Draft(name, kind, home)
        draft.check()
        yield draft
