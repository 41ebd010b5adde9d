"""Keeping what is made from genotypes as private as they are."""

import os
from collections.abc import Iterable
from pathlib import Path

from gptl_dask.formats.folders import is_url

_GROUP, _OTHERS = 0o070, 0o007


def _shut_out(path: Path, needed: int, group: int) -> int:
    """The permission bits of those who may lack the access that is `needed`: 4 reads, 1 enters."""
    status = path.stat()
    if hasattr(os, "listxattr") and "system.posix_acl_access" in os.listxattr(path):
        return _GROUP | _OTHERS  # Its mode no longer says who may read it.
    by_group, by_others = status.st_mode >> 3 & needed, status.st_mode & needed
    if by_group and by_others:
        return 0
    return _OTHERS if by_group and status.st_gid == group else _GROUP | _OTHERS


def restrict(made: Path, destination: Path, inputs: Iterable[str]) -> None:
    """Close a new file or folder to those who cannot read all the inputs.

    A folder that holds both an input and the `destination` guards them alike. An input by URL is
    taken to be private.
    """
    bits, group, shared = 0, made.stat().st_gid, set(destination.resolve().parents)
    for name in inputs:
        if is_url(name):
            bits = _GROUP | _OTHERS
            continue
        path = Path(name).resolve()
        bits |= _shut_out(path, 1 if path.is_dir() else 4, group)
        for parent in set(path.parents) - shared:
            bits |= _shut_out(parent, 1, group)
    if made.stat().st_mode & bits:
        for path in (made, *made.rglob("*")):
            path.chmod(path.stat().st_mode & ~bits)
