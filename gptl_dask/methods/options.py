"""Sorting the user's `--set` values out among the methods."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from gptl_dask.errors import GptlError
from gptl_dask.methods.base import Method, Options

Values: TypeAlias = float | Iterable[float]


def as_tuple(values: Values) -> tuple[float, ...]:
    listed = list(values) if isinstance(values, Iterable) else [values]
    return tuple(dict.fromkeys(np.asarray(listed, float).tolist()))


def distribute(given: Mapping[str, Values], methods: Sequence[Method]) -> dict[str, Options]:
    """`NAME` goes to every method that has it, and `METHOD.NAME` to that one."""
    options: dict[str, dict[str, tuple[float, ...]]] = {method.name: {} for method in methods}
    for key in sorted(given, key=lambda key: "." in key):
        owner, _, name = key.rpartition(".")
        takers = [m for m in methods if name in m.parameters and owner in {"", m.name}]
        if not takers:
            known = "; ".join(f"{m.name}: {', '.join(m.parameters)}" for m in methods)
            raise GptlError(f"--set {key}: no chosen method has that setting. They have {known}.")
        for method in takers:
            options[method.name][name] = values = as_tuple(given[key])
            try:
                method.parameters[name].check(f"{method.name}.{name}", values)
            except GptlError as error:
                hint = f" To set it for one method, write METHOD.{name}." if takers[1:] else ""
                raise GptlError(f"{error}{hint}") from None
    for method in methods:
        method.check(options[method.name])
    return dict(options)
