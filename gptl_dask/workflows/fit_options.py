"""The options of a fit: which go together, and how they are recorded."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np

from gptl_dask.errors import GptlError


def recorded(name: str, value: Any) -> Any:
    """An option as JSON. Objects are named and not copied, so no sample ID reaches run.json."""
    if name.endswith(("keep", "remove")) and not isinstance(value, str | PathLike | None):
        return "<list of IDs>"
    if isinstance(value, Mapping) and not hasattr(value, "encoding"):
        return {str(key): recorded(name, each) for key, each in value.items()}
    if isinstance(value, list | tuple | range | np.ndarray):
        if name in {"ld", "source"} and len(value) == 2 and not isinstance(value[0], list | tuple):
            # A panel's pair ends in its samples, and a source's in its panel.
            return [
                recorded(name, value[0]),
                recorded("keep" if name == "ld" else "ld", value[1]),
            ]
        return [recorded(name, each) for each in value]
    if isinstance(value, PathLike | np.generic):
        return str(value) if isinstance(value, PathLike) else value.item()
    return value if isinstance(value, str | float | int | None) else f"<{type(value).__name__}>"


def check_options(options: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
    """Refuse those that contradict each other, or would have no effect."""
    given = {k for k, value in options.items() if value != recorded(k, defaults.get(k))}
    if (
        len(given & {"genotypes", "pheno"}) == 1
        or len(given & {"gwas", "ld"}) == 1
        or given >= {"gwas", "stats"}
        or not given & {"genotypes", "gwas", "stats"}
    ):
        raise GptlError(
            "Give the target as --genotypes with --pheno, as --gwas with --ld, or as --stats."
        )
    summary = given & {"gwas", "stats"}
    if "folds" in given and (
        options["folds"] < 2
        or given & {"tune_keep", "tune_fraction"}
        or (summary and "pheno" in given)
    ):
        raise GptlError("--folds takes 2 or more, and does not go with a tuning set or cohort.")
    if "repeats" in given and options["repeats"] < 1:
        raise GptlError("--repeats takes 1 or more.")
    if options["seed"] < 0:
        raise GptlError("--seed must not be negative.")
    settled = "the training samples, variants and blocks of --stats were settled when it was made"
    for applies, names, reason in (
        (summary and options["refit"], "refit", "the cohort does not train"),
        (given & {"test_keep", "test_fraction"}, "repeats", "accuracy comes from the test set"),
        ("stats" in given, "extract", settled),
        ("stats" in given and "source" not in given, "maf max_missing blocks windows", settled),
        (
            "genotypes" not in given,
            "covar keep remove groups tune_keep tune_fraction test_keep test_fraction "
            "repeats prevalence",
            "there is no cohort. To choose a panel's samples, write PANEL:keep=SET",
        ),
        (
            not given & {"gwas", "source"},
            "ld_shrinkage columns n",
            "there is no --gwas or --source",
        ),
    ):
        if applies and (idle := [name for name in names.split() if name in given]):
            raise GptlError(f"--{idle[0].replace('_', '-')} has nothing to act on: {reason}.")
