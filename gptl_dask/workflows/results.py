"""What a fit gives, in memory and as a folder."""

import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from platform import python_version
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gptl_dask.errors import GptlError
from gptl_dask.formats.access import restrict
from gptl_dask.formats.output import emptied, foreign, safe_names, write_table
from gptl_dask.formats.samples import split_options
from gptl_dask.formats.weights import weights_table, write_catalog
from gptl_dask.methods.base import shown
from gptl_dask.stores import base
from gptl_dask.workflows.alignment import Losses, matching_table
from gptl_dask.workflows.selection import Selection
from gptl_dask.workflows.training import Training

if TYPE_CHECKING:
    import xarray as xr

KIND = "fit"
PROGRAM = "gptl-dask"
# In the order in which they appear, so that a folder with weights.tsv is complete.
FILES = (
    "run.json",
    "fit.zarr",
    "accuracy.tsv",
    "matching.tsv",
    "weights.pgs.txt.gz",
    "weights.tsv",
)


@dataclass(frozen=True)
class Fit:
    """One trait's result. Its attributes are the files' contents, and `details` is `fit.zarr`."""

    weights: pd.DataFrame = field(repr=False)
    accuracy: pd.DataFrame
    matching: pd.DataFrame = field(repr=False)
    run: dict[str, Any] = field(repr=False)
    variants: pd.DataFrame = field(repr=False)
    _arrays: dict[str, tuple[Sequence[str], Any]] = field(repr=False)

    def alone(self, score: str) -> pd.DataFrame:
        """The weights of one of the scores in `accuracy`, scaled as if it were the final one.

        One that would then be 0, since it did not predict the held-out samples, is left unscaled.
        """
        names, effects, scales = (self._arrays[k][1] for k in ("scores", "effect", "effect_scale"))
        if score not in names:
            raise GptlError(f"{score!r} is not one of the scores, which are {', '.join(names)}.")
        k = list(names).index(score)
        return self.weights.assign(effect_weight=effects[:, k] * (scales[k] or 1))

    @cached_property
    def details(self) -> "xr.Dataset":
        import xarray as xr  # Slow to import, and the command does without it.

        return xr.Dataset(
            {name: (dims, np.asarray(data)) for name, (dims, data) in self._arrays.items()}
        )


def provenance() -> dict[str, Any]:
    names = (PROGRAM, "numpy", "scipy", "numba", "dask", "zarr")
    return {
        "program": PROGRAM,
        "versions": {"python": python_version()} | {k: version(k) for k in names},
    }


def _records(table: pd.DataFrame) -> Any:
    return json.loads(table.to_json(orient="records", double_precision=15))


def assemble(
    training: Training, selection: Selection, losses: Mapping[str, Losses], facts: dict[str, Any]
) -> Fit:
    written = training.fitted | training.priors.weights.any(axis=1)
    variants, weights = training.variants[written], selection.weights[written]
    arrays = base.variant_arrays(variants) | {
        "variant_fitted": (["variants"], training.fitted[written]),
        "variant_mean": (["variants"], training.mean[written]),
        "weight": (["variants"], weights),
        "scores": (["scores"], np.array(selection.names, object)),
        "effect": (["variants", "scores"], selection.effects[written]),
        "effect_scale": (["scores"], selection.scales),
        "ensemble_weight": (["scores"], selection.coefficients),
    }
    for name, winner in selection.winners.items():
        for extra, values in winner.extras.items():
            spread = np.full(len(variants), np.nan, np.float32)
            spread[training.fitted[written]] = values
            arrays[f"{name}_{extra}"] = (["variants"], spread)
    for name, curve in selection.curves.items():
        arrays |= {
            f"{name}_tuning_{key}": ([f"{name}_candidates"], curve[key]) for key in curve.columns
        }

    samples = {"training": training.problems[-1].target.n}
    if splits := training.splits:
        samples |= {"held_out": sum(map(len, splits.held_out)), "test": len(splits.test)}
    run = {
        **provenance(),
        "units": "trait",
        **facts,
        **training.facts,
        **selection.facts,
        "prior_scale": dict(zip(training.priors.names, training.scales[-1].tolist(), strict=True)),
        "methods": {
            name: {"setting": shown(winner.setting), "diagnostics": winner.diagnostics}
            | ({"sum": [shown(s) | {"weight": w} for s, w in winner.terms]} if winner.terms else {})
            for name, winner in selection.winners.items()
        },
        "ensemble": dict(zip(selection.names, selection.coefficients.tolist(), strict=True)),
        "held_out_accuracy": _records(selection.held_out_accuracy),
    }
    run["samples"] = facts.get("samples", {}) | samples
    run["variants"] = facts["variants"] | {
        "fitted": int(training.fitted.sum()),
        "written": len(variants),
    }
    table = weights_table(variants, weights, training.mean[written] / 2).reset_index(drop=True)
    return Fit(table, selection.accuracy, matching_table(losses), run, variants, arrays)


def _check_folder(folder: Path) -> None:
    """Stop if the result would replace a file that no fit wrote."""
    try:
        ours = json.loads((folder / "run.json").read_bytes())["program"] == PROGRAM
    except (OSError, ValueError, KeyError, TypeError):
        ours = False
    for path in (folder / name for name in FILES):
        if path.exists() and not ours:
            raise foreign(path, "the result of a fit")
    base.check_replaceable(folder / "fit.zarr", KIND)


def folders_for(out: Path, traits: Sequence[str], priors: Sequence[object]) -> dict[str, Path]:
    """Where each trait's result goes, once it is clear that nothing would be lost there."""
    if traits[1:] and (out / "weights.tsv").exists():
        raise GptlError(f"{out} has a weights.tsv, which would go stale. Choose another --out.")
    names = safe_names(traits, FILES) if traits[1:] else [""]
    folders = {trait: out / name for trait, name in zip(traits, names, strict=True)}
    for folder in folders.values():
        _check_folder(folder)
    replaced = {(folder / name).resolve() for folder in folders.values() for name in ("", *FILES)}
    for prior in priors:
        if (
            isinstance(prior, str | PathLike)
            and Path(split_options(prior)[0]).resolve() in replaced
        ):
            raise GptlError(f"The fit would replace its own prior, {prior}. Choose another --out.")
    return folders


def _write_store(fit: Fit, store: Path) -> None:
    base.start(store, KIND)
    base.write_arrays(store, fit._arrays)
    base.finish(store, KIND, {key: fit.run[key] for key in ("trait", "genome_build", "methods")})


def write(fit: Fit, folder: Path, home: Path, inputs: Sequence[str], threads: int) -> None:
    """By way of the `claimed` folder. The store is no more readable than the `inputs`."""
    trait, build, stage = fit.run["trait"], fit.run["genome_build"], emptied(home / "new")
    header = safe_names([trait])[0], trait, build, fit.run["units"]
    with ThreadPoolExecutor(threads) as pool:
        for written in [
            pool.submit(write_catalog, stage / "weights.pgs.txt.gz", fit.weights, *header),
            pool.submit(_write_store, fit, stage / "fit.zarr"),
            pool.submit(write_table, stage / "weights.tsv", fit.weights),
        ]:
            written.result()
    write_table(stage / "accuracy.tsv", fit.accuracy)
    write_table(stage / "matching.tsv", fit.matching)
    restrict(stage / "fit.zarr", folder / "fit.zarr", inputs)
    (stage / "run.json").write_text(json.dumps(fit.run, indent=2) + "\n", encoding="utf-8")
    _check_folder(folder)
    folder.mkdir(exist_ok=True)
    for name in reversed(FILES[1:]):
        if (folder / name).exists():
            (folder / name).rename(stage / f"old-{name}")
    for name in FILES:
        (stage / name).replace(folder / name)
