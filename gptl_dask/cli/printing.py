"""Tables on the terminal."""

from typing import Any

import click


def _digits(value: float) -> str:
    return f"{value:.2e}" if 0 < abs(value) < 1e-3 else f"{value:.4f}"


def show(table: Any) -> None:
    click.echo(table.dropna(axis=1, how="all").to_string(index=False, float_format=_digits))
