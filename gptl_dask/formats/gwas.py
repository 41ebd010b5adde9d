"""GWAS results, as a z-score and a sample size for each variant."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import special

from gptl_dask.errors import GptlError
from gptl_dask.formats import gwas_formats
from gptl_dask.formats.gwas_formats import Reading
from gptl_dask.formats.patterns import files_of
from gptl_dask.formats.samples import TableSource, split_options
from gptl_dask.formats.table import Table, from_frame, plain
from gptl_dask.formats.text import read_pieces
from gptl_dask.formats.variant_columns import read_variants
from gptl_dask.types import Array, Floats
from gptl_dask.variants.table import Mapped

log = logging.getLogger(__name__)

SampleSize: TypeAlias = float | tuple[float, float]
"""A number of samples, or of cases and of controls."""

_TEXTS = ["id", "chromosome", "effect_allele", "other_allele"]
_KINDS = (np.int64, np.float64, np.float32, np.float32, np.float32, np.float32)
_VCF_COLUMNS = 9
_VCF_KEYS = ("ES", "SE", "LP", "AF", "SS", "EZ", "NC")
_FEWEST_ROWS = 10  # To judge a column by.


@dataclass(frozen=True)
class Gwas:
    """NaN is unknown. A row with no z cannot be used, and has no ID or position either.

    An infinite z stands for P = 0, where only the effect can say how large it is.
    """

    name: str
    mapped: Mapped
    z: Floats
    beta: Array  # Per allele, and on the log scale for a ratio.
    error: Array
    n: Array  # The effective size, for cases and controls.
    frequency: Array
    facts: dict[str, Any]


def effective_size(cases: Any, controls: Any) -> Any:
    return 4 / (1 / cases + 1 / controls)


def _size(name: str, given: SampleSize | str) -> float:
    try:
        sizes = np.array(given.split(",") if isinstance(given, str) else given, float, ndmin=1)
    except ValueError:
        sizes = np.zeros(0)
    if isinstance(given, str) and re.fullmatch(r"\d{1,3},\d{3}", given):
        raise GptlError(
            f"{name}: n={given} could be one number or two. Leave out a thousands separator, or "
            f"write cases and controls as {given.replace(',', '.0,')}."
        )
    if len(sizes) not in {1, 2} or not ((sizes >= 10) & (sizes < 1e9)).all():
        raise GptlError(
            f"{name}: n={given} must be a number of samples, or CASES,CONTROLS, each 10 or more."
        )
    return float(effective_size(*sizes) if len(sizes) == 2 else sizes[0])


def _unpacked(table: Table, study: str | None) -> Table:
    """A GWAS-VCF's values for one study, as columns. Each row lists the keys that it has."""
    studies = list(table.cells.columns[_VCF_COLUMNS:])
    column = gwas_formats.choose_study(table.name, studies, study)
    values = pc.split_pattern(pa.array(table.cells[column]), ":")
    fields, offsets = values.flatten(), np.asarray(values.offsets)
    codes, layouts = pd.factorize(table.cells[table.require("FORMAT")])
    cells = table.cells.iloc[:, :_VCF_COLUMNS].copy()
    for key in _VCF_KEYS:
        places = np.array([k.index(key) if key in k else -1 for k in layouts.str.split(":")])[codes]
        absent = (places < 0) | (places >= np.diff(offsets))
        found = fields.take(pa.array(offsets[:-1] + places, mask=absent))
        cells[key] = pd.array(found.fill_null(""), dtype="str")
    return replace(table, cells=cells)


def _z_from_p(table: Table, columns: Mapping[str, str]) -> Floats:
    """|z|. P's exponent is read as text, since P may be below the range of a double."""
    log_p = np.full(len(table), np.nan)
    if name := columns.get("p"):
        p = table.numbers(name)
        table.refuse(
            name, (p < 0) | (p > 1), "is not a P value. For −log10 P, the role is neg_log10_p."
        )
        log_p, tiny = np.log10(p), p < 1e-300
        parts = table.cells[name][tiny].str.replace(",", ".").str.extract(r"(.*)[eE](.*)")
        mantissa, exponent = parts.astype(float).to_numpy().T
        log_p[tiny] = np.where(np.isnan(exponent), log_p[tiny], np.log10(mantissa) + exponent)
    if name := columns.get("neg_log10_p"):
        log_p = _or_else(-np.abs(table.numbers(name, finite=False)), log_p)
    return np.asarray(-special.ndtri_exp(log_p * np.log(10) - np.log(2)))


def _or_else(values: Floats, others: Floats | float) -> Floats:
    return np.where(np.isnan(values), others, values)


def _column(table: Table, columns: Mapping[str, str], role: str, least: float = -np.inf) -> Floats:
    """NaN where a value is missing, infinite, or not above `least`."""
    if role not in columns:
        return np.full(len(table), np.nan)
    values = table.numbers(columns[role], finite=False)
    return np.where((values > least) & (values < np.inf), values, np.nan)


def _effects(table: Table, columns: Mapping[str, str]) -> Floats:
    beta = _column(table, columns, "beta")
    if "odds_ratio" in columns and np.isnan(beta).any():
        return _or_else(beta, np.log(_column(table, columns, "odds_ratio", 0)))
    return beta


def _ratio_to_p(table: Table, columns: Mapping[str, str]) -> float:
    """The typical |β|/SE, as a multiple of the z that P gives. NaN if that cannot be told."""
    z, own = _z_from_p(table, columns), _effects(table, columns)
    ratios = (np.abs(own) / _column(table, columns, "standard_error", 0) / z)[(z > 0.5) & (z < 99)]
    ratios = ratios[np.isfinite(ratios)]
    return float(np.median(ratios)) if len(ratios) >= _FEWEST_ROWS else np.nan


def _checked(table: Table, columns: dict[str, str], given: Mapping[str, str]) -> dict[str, str]:
    """The roles, once the values have shown that the effects are what their header says."""
    beta, ratio = (_column(table, columns, role) for role in ("beta", "odds_ratio"))
    beta, ratio = beta[~np.isnan(beta)], ratio[~np.isnan(ratio)]
    if len(beta) >= _FEWEST_ROWS and beta.min() >= 0 and 0.8 < np.median(beta) < 1.25:
        name = columns["beta"]
        as_ratio = {k: v for k, v in columns.items() if k != "beta"} | {"odds_ratio": name}
        as_given, as_logs = (abs(np.log(_ratio_to_p(table, c))) for c in (columns, as_ratio))
        if "beta" not in given and as_logs < min(as_given, 0.3):
            log.warning("%s: by its P values, column %s holds odds ratios", table.name, name)
            return as_ratio
        if "beta" not in given and not as_given < 0.3:
            raise GptlError(
                f"{table.name}: the effects in {name} are all positive and near 1, like odds "
                f"ratios. Say what they are with --columns odds_ratio={name} or beta={name}."
            )
    if len(ratio) >= _FEWEST_ROWS > len(beta) and (ratio < 0).mean() > 0.2:
        raise GptlError(
            f"{table.name}: many values in {columns['odds_ratio']} are negative, so they are not "
            f"odds ratios. If they are logarithms, give --columns beta={columns['odds_ratio']}."
        )
    if abs(np.log(multiple := _ratio_to_p(table, columns))) > np.log(2):
        raise GptlError(
            f"{table.name}: effect/SE is {multiple:.2g} times the z that the P values give. Name "
            "the right columns with --columns, or leave one out with standard_error= or p=."
        )
    return columns


def _sizes(table: Table, columns: Mapping[str, str]) -> Floats:
    n = _column(table, columns, "n", 2)
    if "half_n" in columns:
        n = 2 * _column(table, columns, "half_n", 1)
    if "cases" in columns and not re.match("n_?eff", plain(columns.get("n", ""))):
        cases = _column(table, columns, "cases", 0)
        controls = _or_else(
            _column(table, columns, "controls", 0), np.where(n > cases, n - cases, np.nan)
        )
        n = _or_else(effective_size(cases, controls), n)
    return n


def _other_alleles(table: Table, columns: Mapping[str, str]) -> "pd.Series[str] | None":
    """PLINK 2 may give only REF and ALT, of which either can be A1."""
    ref, alt = table.find("REF"), table.find("ALT", "ALT1")
    if "other_allele" in columns or not (ref and alt):
        return None
    cells = table.cells
    return cells[ref].where(cells[ref] != cells[columns["effect_allele"]], cells[alt])


def _piece(
    table: Table, columns: Mapping[str, str], size: float, default: float
) -> tuple[pd.DataFrame, list[Array]]:
    """The variants, and the numbers that `_KINDS` lists."""
    variants = read_variants(table, columns)
    if (others := _other_alleles(table, columns)) is not None:
        variants["other_allele"] = others.array
    if plain(columns.get("id", "")) == "rsids":
        variants["id"] = variants["id"].str.replace(",.*", "", regex=True)
    n = np.full(len(table), size) if size > 0 else _or_else(_sizes(table, columns), default)
    beta, error = _effects(table, columns), _column(table, columns, "standard_error", 0)
    z = beta / error
    if np.isnan(z).any() and "z" in columns:
        # The effect gives the sign where there is one, since some files list |z|.
        stated = _column(table, columns, "z")
        z = _or_else(z, np.where(np.abs(beta) > 0, np.copysign(stated, beta), stated))
        error = _or_else(error, np.where((beta != 0) & (z != 0), beta / z, np.nan))
    if (rows := np.isnan(z) & ~np.isnan(beta)).any():
        normal, dof = _z_from_p(table.rows(rows), columns), _or_else(n[rows], 1e9) - 2
        # P is from Student's t, which in small studies is larger than the normal z of that P.
        t = np.sqrt(dof * np.expm1(np.minimum(normal**2 / (dof - 0.5), 5)))
        z[rows] = np.sign(beta[rows]) * np.where(np.isinf(normal), np.inf, t)
    if (unusable := np.isnan(z)).any():
        variants.loc[unusable, "id"], variants.loc[unusable, "position"] = "", 0
    frequency = table.frequencies(columns["frequency"]) if "frequency" in columns else n * np.nan
    return variants[_TEXTS], [variants["position"].to_numpy(), z, beta, error, n, frequency]


def _is_vcf(table: Table) -> bool:
    found = gwas_formats.format_of(list(table.cells.columns))
    return bool(found and found.name == "GWAS-VCF")


def _tables(
    source: TableSource, given: Mapping[str, str], study: str | None
) -> Iterator[tuple[Table, Reading]]:
    """The additive tests of one file, piece by piece."""
    readings: list[Reading] = []

    def is_header(names: Sequence[str]) -> bool:
        named = [plain(name) for name in given.values() if not name.isdecimal()]
        return gwas_formats.is_header(names) or any(name and name in names for name in named)

    def choose(table: Table) -> list[str]:
        if _is_vcf(table):
            return list(table.cells.columns)
        readings.append(gwas_formats.recognise(table, given, study))
        alleles = [table.find("REF"), table.find("ALT", "ALT1")]
        return [*readings[0].columns.values(), *filter(None, alleles)]

    pieces = (
        [from_frame(source, "the GWAS table")]
        if isinstance(source, pd.DataFrame)
        else read_pieces(source, is_header, choose=choose)
    )
    for table in pieces:
        if _is_vcf(table):
            table = _unpacked(table, study)
        if not readings:
            readings.append(gwas_formats.recognise(table, given, study))
        if test := readings[0].columns.get("test"):
            table = table.rows((table.cells[test].str.upper() == "ADD").to_numpy())
        if len(table):
            yield table, readings[0]


def _stated_size(table: Table) -> float:
    """A daner file has its cases and controls in the names of two columns."""
    names = " ".join(table.header)
    counts = [re.search(rf"\bFRQ_{group}_([1-9]\d*)", names, re.IGNORECASE) for group in "AU"]
    return effective_size(*(int(c[1]) for c in counts if c)) if all(counts) else np.nan


def read_gwas(
    source: TableSource, columns: Mapping[str, str] | None = None, n: SampleSize | str | None = None
) -> Gwas:
    """A file, one for each `{chrom}`, or a DataFrame. `FILE:ROLE=COLUMN` adds to `columns`.

    `FILE:n=NUMBER` is `n`, and `FILE:study=NAME` picks one of a file's studies.
    """
    path, given = ("", {}) if isinstance(source, pd.DataFrame) else split_options(source)
    name, given = path or "the GWAS table", given | dict(columns or {})
    study = given.pop("study", None)
    if re.fullmatch(r"[\d.,e+]+", given.get("n", "")) and "n" not in (columns or {}):
        stated = given.pop("n")
        n = stated if n is None else n
    size = 0.0 if n is None else _size(name, n)
    # A bytearray grows in place, where joining pieces would hold every number twice.
    pieces, buffers, facts, build = [], [bytearray() for _ in _KINDS], {}, None
    with np.errstate(divide="ignore", invalid="ignore"):
        for file in files_of(path) if path else [source]:
            tables = _tables(file, given, study)
            first, reading = next(tables, (None, None))
            if first is None or reading is None:
                raise GptlError(
                    f"{file} has no row with TEST = ADD. Only additive tests can be used."
                )
            roles, default = _checked(first, reading.columns, given), _stated_size(first)
            for table, _ in chain([(first, reading)], tables):
                texts, numbers = _piece(table, roles, size, default)
                pieces.append(texts)
                for buffer, values, kind in zip(buffers, numbers, _KINDS, strict=True):
                    buffer += np.ascontiguousarray(values, kind).data
            facts = {"format": reading.format.name, "columns": roles}
            build = first.stated(r"^##contig=.*assembly=([\w.]+)") or reading.format.build
    arrays: list[Array] = [np.frombuffer(*pair) for pair in zip(buffers, _KINDS, strict=True)]
    position, z, beta, error, sizes, frequency = arrays
    variants = pd.concat(pieces, ignore_index=True)
    variants.insert(2, "position", pd.Series(position, copy=False))
    gwas = Gwas(name, Mapped(variants, build), z, beta, error, sizes, frequency, facts)
    if np.isnan(gwas.z).all():
        raise GptlError(f"{name} has no row with an effect and its standard error, z or P.")
    log.info("%s: %s", name, describe(gwas))
    return gwas


def describe(gwas: Gwas) -> str:
    columns = gwas.facts["columns"]
    others = ", ".join(f"{k}={v}" for k, v in columns.items() if k != "effect_allele")
    return (
        f"{len(gwas.z):,} rows, read as {gwas.facts['format']}. The effect allele is "
        f"{columns['effect_allele']} ({others})"
    )


def is_gwas(name: str) -> bool:
    """Whether a file's header has the statistics of a GWAS, as a table of weights has not."""
    first = next(read_pieces(files_of(split_options(name)[0])[0], gwas_formats.is_header))
    return gwas_formats.has_statistics(first.header)
