"""Config files, checked against a type, with the bad key named."""

import tomllib
from pathlib import Path
from typing import Any

import msgspec

from gptl_dask.errors import GptlError
from gptl_dask.types import StrPath


def read_toml(path: StrPath) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise GptlError(f"{path} is not TOML in UTF-8: {error}.") from None


def converted(value: Any, kind: Any, name: str, where: str = "", owner: str = "this file") -> Any:
    """`where` is the key that `value` has in the file."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        problem, _, at = str(error).partition(" - at `$")
        key = (where + at.rstrip("`")).lstrip(".")
        problem = problem.replace("Object contains unknown field", f"{owner} has no key")
        problem = problem.replace("Object missing required field", "it needs the key")
        if "matching regex" in problem:
            problem = "the text has the wrong form, or a character that is not allowed"
        raise GptlError(f"{name}: {f'in {key}, ' if key else ''}{problem}.") from None
