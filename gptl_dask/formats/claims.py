"""The private folders in which results are made, and the lock that keeps two runs apart."""

import errno
import hashlib
import logging
import re
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import chain
from pathlib import Path

from filelock import FileLock, Timeout

from gptl_dask.errors import DamageError, GptlError, ResourceError

log = logging.getLogger(__name__)

PREFIX = ".gptl-"
WORK = "work"
"""The part of a claimed folder that a later run can go on from."""


class SpoiltWork(DamageError):
    """The damage may be in what an earlier run left, which has now been removed."""


@contextmanager
def _writing_in(folder: Path) -> Iterator[None]:
    if re.match(r"\w\w+:(/|$)", str(folder)):
        raise GptlError(f"Only a store can be written to a URL. For {folder}, give a local path.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise ResourceError(
            f"Cannot write in {folder}: {error.strerror}. Choose a writable folder."
        ) from None


@contextmanager
def _tidying(folder: Path) -> Iterator[None]:
    """Afterwards, remove the empty folders that were made on the way to this one."""
    made = [parent for parent in (folder, *folder.parents) if not parent.exists()]
    try:
        yield
    finally:
        for parent in made:
            with suppress(OSError):
                parent.rmdir()


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A new private folder inside `folder`, which is removed afterwards."""
    with _tidying(folder):
        with _writing_in(folder):
            stage = Path(tempfile.mkdtemp(prefix=PREFIX, dir=folder)).resolve()
        try:
            yield stage
        finally:
            shutil.rmtree(stage, ignore_errors=True)


def _has_work(home: Path) -> bool:
    return any(path.is_file() for path in chain(home.glob(f"{WORK}/*"), home.glob("*/zarr.json")))


def _lock(folder: Path, home: Path) -> AbstractContextManager[object] | None:
    """None if another run has the folder, or is just removing it."""
    with _writing_in(folder), suppress(Timeout, FileNotFoundError):
        home.mkdir(0o700, exist_ok=True)
        return FileLock(home / "lock", timeout=0).acquire()
    return None


@contextmanager
def claimed(folder: Path, name: str, *, wait: bool = False) -> Iterator[Path]:
    """The private folder in which to make `folder / name`, for one run at a time.

    Entering it proves that the output is writable, so commands do that before their long work. It
    stays if the run is stopped. An error removes it, unless a second try could do better, or it
    holds an earlier run's work.
    """
    home = folder.resolve() / f"{PREFIX}{hashlib.sha256(name.encode()).hexdigest()[:12]}"
    with _tidying(folder):
        while not (lock := _lock(folder, home)):
            if not wait:
                raise GptlError(
                    f"Another run is writing {folder / name}. Wait for it, or choose another --out."
                )
            time.sleep(0.2)
        with lock:
            # It fails in someone else's folder. Setgid gives results a shared folder's group.
            home.chmod(home.stat().st_mode & stat.S_ISGID | 0o700)
            shutil.rmtree(spent := home.with_suffix(".old"), ignore_errors=True)
            keep = inherited = _has_work(home)
            try:
                yield home
                keep = False
            except DamageError as error:
                keep = False
                if inherited:
                    raise SpoiltWork(str(error)) from None
                raise
            except GptlError as error:
                keep = inherited or isinstance(error, ResourceError)
                raise
            except BaseException as error:
                keep = True
                if isinstance(error, OSError) and error.errno in {errno.ENOSPC, errno.EDQUOT}:
                    raise ResourceError(
                        f"The disk is full, in {error.filename or folder}. Free some room, and run "
                        "the same command again."
                    ) from None
                raise
            finally:
                if keep and _has_work(home):
                    log.info("Finished work is kept in %s, for the next run to go on from", home)
                else:
                    with suppress(OSError):
                        home.rename(spent)  # At once, since the next run may be at the door.
                    shutil.rmtree(spent, ignore_errors=True)
