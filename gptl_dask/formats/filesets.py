"""From names and patterns to files of any format, and several files as one."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from gptl_dask.errors import GptlError
from gptl_dask.formats import bgen, pgen, plink, vcz
from gptl_dask.formats.genotypes import Genotypes, Reader, Source, described, row_bytes
from gptl_dask.formats.patterns import in_order, matches
from gptl_dask.kernels.encode import unpacked
from gptl_dask.types import Array, Bytes, Ints

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Format:
    name: str
    suffixes: tuple[str, ...]  # That of the calls, then those of the tables.
    open: Callable[[str], Source]  # From a prefix.
    needs: tuple[str, ...] = ()  # Tables that `open` takes for granted.
    exists: Callable[[Path], bool] = Path.is_file

    def has_calls(self, prefix: str) -> bool:
        return self.exists(Path(prefix + self.suffixes[0]))


# A bare prefix takes the first that it has. A `.bed` comes late, since it has lost any dosages.
_FILES = (
    _Format("PLINK 2 fileset", pgen.PARTS, pgen.open_pgen, (".psam",)),
    _Format("BGEN", (".bgen", ".sample"), bgen.open_bgen),
    _Format("PLINK 1 fileset", plink.PARTS, plink.open_bed_fileset, plink.PARTS[1:]),
)
_FORMATS = (
    *_FILES,
    _Format("VCF Zarr", ("",), vcz.open_vcz, exists=vcz.is_vcz),
    _Format("VCF Zarr", (".vcz",), lambda name: vcz.open_vcz(name + ".vcz"), exists=Path.is_dir),
)
_REMEDIES = {
    (".vcf", ".vcf.gz", ".vcf.bgz"): (
        "Convert it with `plink2 --vcf {} dosage=DS --make-pgen` (without dosage=DS if it has only "
        "hard calls), or with `vcf2zarr convert`."
    ),
    (".bcf",): (
        "Convert it with `plink2 --bcf {} dosage=DS --make-pgen` (without dosage=DS if it has only "
        "hard calls), or with `vcf2zarr convert`."
    ),
    (".pgen.zst",): "Unpack it with `plink2 --zst-decompress {}`.",
    (".vcz.zip",): "Unzip it.",
}
_KNOWN = (
    "Genotypes are a store from `gptl convert`, a .bed with its .bim and .fam, a .pgen with its "
    ".pvar and .psam, a .bgen, or a VCF Zarr."
)


@dataclass(frozen=True)
class FileCalls:
    """One or more files, end to end. If any has dosages, all are read as dosages."""

    readers: tuple[Reader, ...]
    starts: Ints  # The first row of each, and the end of the last.
    places: Array | None  # One array for all the files, so that a cluster sends one.
    samples_files: tuple[str, ...]

    @property
    def n_samples(self) -> int:
        return self.readers[0].n_samples

    @property
    def dosages(self) -> bool:
        return any(reader.dosages for reader in self.readers)

    @property
    def paths(self) -> list[str]:
        return [*(reader.stamp.path for reader in self.readers), *self.samples_files]

    def read(self, rows: Ints) -> Bytes:
        edges = pairwise(np.searchsorted(rows, self.starts))
        pieces = [self._read(k, rows[a:b]) for k, (a, b) in enumerate(edges) if a < b]
        if len(pieces) == 1:
            return pieces[0]
        return np.concatenate([np.empty((0, row_bytes(self)), np.uint8), *pieces])

    def _read(self, index: int, rows: Ints) -> Bytes:
        reader = self.readers[index]
        if self.places is None:
            records, alleles = rows - self.starts[index], np.ones_like(rows)
        else:
            records, alleles = self.places[rows, 0], self.places[rows, 1]
        reader.stamp.check()
        try:
            data = reader.read(records, alleles)
        except OSError as error:
            raise _unreadable(reader.stamp.path, error) from None
        finally:
            reader.stamp.check()  # A change explains any other error, and so takes its place.
        return unpacked(data, self.n_samples) if self.dosages and not reader.dosages else data


def _unreadable(name: str, error: OSError) -> GptlError:
    return GptlError(f"Cannot read {error.filename or name}: {error.strerror or error}.")


def is_prefix(name: str) -> bool:
    return any(kind.has_calls(name) for kind in _FILES)


def _split(name: str) -> tuple[str, Sequence[_Format]]:
    """A name's prefix, and the formats that its suffix allows."""
    for kind in _FORMATS:
        for suffix in filter(None, kind.suffixes):
            # `a.bed` is itself a prefix if `a.bed.bed` exists and it does not.
            if name.endswith(suffix) and (Path(name).exists() or not is_prefix(name)):
                return name.removesuffix(suffix), [kind]
    return name, _FORMATS


def _with_calls(pattern: str, kind: _Format) -> dict[str, str]:
    return {p: c for p, c in matches(pattern, kind.suffixes[0]).items() if kind.has_calls(p)}


def _with_tables(pattern: str, kind: _Format) -> dict[str, str]:
    return {p: c for suffix in kind.suffixes[1:] for p, c in matches(pattern, suffix).items()}


def names_files(name: str) -> bool:
    """Whether a name has the suffix of genotypes, or is a prefix or pattern that some files fit."""
    pattern, kinds = _split(name)
    if len(kinds) == 1 or any(name.endswith(suffixes) for suffixes in _REMEDIES):
        return True
    return not Path(name).is_file() and any(_with_calls(pattern, kind) for kind in kinds)


def _resolve(name: str) -> list[tuple[_Format, str]]:
    """The filesets that a prefix, a file name or a pattern with `{chrom}` stands for."""
    for suffixes, remedy in _REMEDIES.items():
        if name.endswith(suffixes) and not is_prefix(name):
            raise GptlError(f"{name} cannot be read as it is. {remedy.format(name)}")
    pattern, kinds = _split(name)
    calls = {kind: _with_calls(pattern, kind) for kind in kinds}
    chosen = max(
        kinds, key=lambda k: (len(calls[k]), not calls[k] and len(_with_tables(pattern, k)))
    )
    # Any file counts, so that a chromosome with no calls in this format is an error, not a gap.
    found = _with_tables(pattern, chosen) | {p: c for own in calls.values() for p, c in own.items()}
    if not found and "{chrom}" not in pattern:
        state = (
            "is not a kind of genotypes that is read" if Path(name).exists() else "does not exist"
        )
        raise GptlError(f"{name} {state}. {_KNOWN}")
    if others := [k.suffixes[0] or "folder" for k in kinds if calls[k] and k is not chosen]:
        log.warning(
            "%s: reading the %s, and not the %s. Add a suffix to choose.",
            name, chosen.suffixes[0] or "folder", " or the ".join(others),
        )  # fmt: skip
    return [(chosen, prefix) for prefix in in_order(name, found, "fileset")]


def _places(source: Source) -> Array:
    if source.places is not None:
        return source.places
    rows = np.arange(len(source.variants))
    return np.column_stack([rows, np.ones_like(rows)])


def open_filesets(names: Sequence[str]) -> Genotypes:
    """Filesets with the same samples, as one."""
    filesets = [fileset for name in names for fileset in _resolve(name)]
    for kind, prefix in filesets:
        for path in (prefix + suffix for suffix in (kind.suffixes[0], *kind.needs)):
            if not Path(path).exists():
                raise GptlError(f"{path} does not exist. {_KNOWN}")
    # One prefix in two formats is the same variants twice.
    stems = {Path(prefix).resolve() for _, prefix in filesets}
    files = {Path(prefix + kind.suffixes[0]).resolve() for kind, prefix in filesets}
    if min(len(stems), len(files)) < len(filesets):
        raise GptlError(f"{', '.join(names)}: a fileset is given twice.")
    sources: list[Source] = []
    for kind, prefix in filesets:
        try:
            source = kind.open(prefix)
        except OSError as error:
            raise _unreadable(prefix + kind.suffixes[0], error) from None
        if source.variants.empty or source.samples.empty:
            raise GptlError(f"{prefix}{kind.suffixes[0]} has no variants, or no samples, to use.")
        if sources and not source.samples.equals(sources[0].samples):
            raise GptlError(
                f"{source.samples_file} and {sources[0].samples_file} differ. Every fileset must "
                "list the same samples in the same order."
            )
        sources.append(replace(source, samples=sources[0].samples) if sources else source)
    plain = all(source.places is None for source in sources)
    calls = FileCalls(
        tuple(source.reader for source in sources),
        np.cumsum([0, *(len(source.variants) for source in sources)]),
        None if plain else np.concatenate([_places(source) for source in sources]),
        tuple(
            str(Path(s.samples_file).resolve()) for s in sources if Path(s.samples_file).exists()
        ),
    )
    variants = pd.concat([source.variants for source in sources], ignore_index=True)
    kinds = described((kind.name for kind, _ in filesets), calls)
    return Genotypes(", ".join(names), calls, variants, sources[0].samples, kind=kinds)
