"""Tasks and their results as trees of arrays: to name them, to keep them, and to add them."""

import hashlib
import sys
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import partial
from pathlib import Path, PurePath
from types import FunctionType, MethodType
from typing import Any

import msgspec
import numpy as np

from gptl_dask.stores import scratch

_PLAIN = (type(None), bool, int, float, str)


def _fields(value: Any) -> list[Any]:
    return [getattr(value, field.name) for field in fields(value)]


def _parts(value: Any) -> Any:
    if is_dataclass(value):
        return _fields(value)
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, Mapping):
        return [*value.keys(), *value.values()]
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, frozenset):
        return sorted(value)
    raise TypeError(f"A task cannot hold a {type(value).__name__}.")


def digest(*values: Any) -> str:
    """Equal for equal contents, in any process. What many tasks share is read once."""
    seen: dict[int, tuple[Any, bytes]] = {}

    def of(value: Any) -> bytes:
        if isinstance(value, (*_PLAIN, np.generic, range, slice, PurePath)):
            return f"{value!r},".encode()
        if isinstance(value, type | FunctionType):
            assert "<" not in value.__qualname__, "A closure has contents that its name lacks."
            return f"{value.__module__}.{value.__qualname__},".encode()
        if id(value) not in seen:
            found = hashlib.sha256(type(value).__qualname__.encode())
            if isinstance(value, np.ndarray):
                assert not value.dtype.hasobject
                found.update(f"{value.dtype.str}{value.shape}".encode())
                found.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
            else:
                found.update(
                    value if isinstance(value, bytes) else b"".join(map(of, _parts(value)))
                )
            seen[id(value)] = value, found.digest()  # Holding the value keeps its id unique.
        return seen[id(value)][1]

    return of(values).hex()[:32]


def _tree(value: Any) -> Any:
    if isinstance(value, np.generic):
        return ["scalar", _tree(np.asarray(value))]
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, np.ndarray):
        # The order in memory decides that of later sums, and so their last digits.
        order = "F" if value.flags.fnc else "C"
        return ["array", value.dtype.str, value.shape, order, value.tobytes(order)]  # type: ignore[arg-type]
    if isinstance(value, dict):
        return ["dict", *map(_tree, value.items())]
    if isinstance(value, list | tuple):
        return ["list" if isinstance(value, list) else "tuple", *map(_tree, value)]
    return [f"{type(value).__module__}:{type(value).__name__}", *map(_tree, _fields(value))]


def _value(tree: Any) -> Any:
    if not isinstance(tree, list):
        return tree
    kind, *parts = tree
    if kind == "array":
        dtype, shape, order, data = parts
        return np.frombuffer(data, dtype).reshape(shape, order=order).copy(order)
    values = list(map(_value, parts))
    if kind == "scalar":
        return values[0][()]
    if kind in {"dict", "list", "tuple"}:
        return {"dict": dict, "list": list, "tuple": tuple}[kind](values)
    module, _, name = kind.partition(":")
    record: Any = getattr(sys.modules.get(module), name, None)
    if not (module.startswith("gptl_dask.") and is_dataclass(record) and isinstance(record, type)):
        raise ValueError(f"{kind} is no result of a task")
    return record(*values)


def keep(path: Path, value: Any) -> None:
    """Not a pickle: reading it makes arrays and this package's dataclasses, and nothing else."""
    scratch.save(path, np.frombuffer(msgspec.msgpack.encode(_tree(value)), np.uint8))


def recall(path: Path) -> Any:
    return _value(msgspec.msgpack.decode(scratch.load(path)[0].data))


def add(total: Any, more: Any) -> Any:
    """Arrays are summed and lists joined, within any tuples and dictionaries. None is nothing."""
    if total is None or more is None:
        return more if total is None else total
    if isinstance(total, tuple):
        return tuple(add(a, b) for a, b in zip(total, more, strict=True))
    if isinstance(total, dict):
        return {key: add(total.get(key), more.get(key)) for key in total | more}
    return total + more
