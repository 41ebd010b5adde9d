"""Statistics from GWAS results and an LD panel."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gptl_dask.errors import GptlError
from gptl_dask.execution.executor import Executor
from gptl_dask.formats.gwas import Gwas
from gptl_dask.passes.concordance import concordance
from gptl_dask.stores.statistics import Statistics
from gptl_dask.types import Bools, Floats, Ints
from gptl_dask.variants.table import Mapped
from gptl_dask.workflows import gwas_checks as checks
from gptl_dask.workflows.alignment import Ledger, Matcher, announce
from gptl_dask.workflows.cohort import Filters, Markers, VariantSet, extracted
from gptl_dask.workflows.gwas_checks import Results
from gptl_dask.workflows.panels import LdPanel, Linkage
from gptl_dask.workflows.statistics_target import StatisticsTarget, in_cohort

log = logging.getLogger(__name__)

SHRINKAGE = 0.1


def match_gwas(
    executor: Executor, gwas: Gwas, panel: LdPanel, matcher: Matcher
) -> tuple[Results, Floats, Ledger]:
    """The rows that match, with the share of each one's calls that the panel lacks."""

    def frequencies(own: Ints, theirs: Ints) -> tuple[Floats, Floats]:
        return gwas.frequency[own], panel.counts(executor, theirs).mean / 2

    signal = np.nan_to_num(gwas.z**2, copy=False, posinf=1500)  # χ² at the least P of a double.
    found, ledger = matcher.match(
        (gwas.name, f"the panel {panel.name}"), [gwas.mapped], panel.mapped, signal,
        None if np.isnan(gwas.frequency).all() else frequencies, by_count=True,
    )  # fmt: skip
    ledger.drop(np.isnan(gwas.z), "no usable effect")
    at, sign, counts = (
        found.source,
        np.where(found.swapped, -1, 1),
        panel.counts(executor, found.target),
    )
    frequency = gwas.frequency[at].astype(np.float64)
    theirs = np.where(found.swapped, 2 - counts.mean, counts.mean) / 2
    if not (frequency > 0.5).any() and (theirs[~np.isnan(frequency)] > 0.7).sum() > len(at) / 20:
        log.info("%s: its frequencies are of the minor allele, and are not used", gwas.name)
        frequency[:] = np.nan
    results = Results(
        at, found.target, sign * gwas.z[at], sign * gwas.beta[at], gwas.error[at],
        gwas.n[at].astype(np.float64), 0.5 + sign * (frequency - 0.5), counts.mean, counts.variance,
    )  # fmt: skip
    return results, counts.missing, ledger


@dataclass
class _Sieve:
    """The results that are left, and the record of the others."""

    name: str
    results: Results
    ledger: Ledger

    def drop(self, bad: Bools, reason: str) -> None:
        self.ledger.drop(self.results.source[bad], reason)
        self.results = self.results[~bad]
        if not len(self.results):
            raise GptlError(f"{self.name}: no variant is left ({self.ledger.losses()}).")


@dataclass(frozen=True)
class GwasFitting:
    """The options that turn any GWAS and its panel into statistics."""

    matcher: Matcher
    filters: Filters
    shrinkage: float
    quality_control: bool
    seed: int

    def __post_init__(self) -> None:
        if not 0 <= self.shrinkage <= 1:
            raise GptlError("--ld-shrinkage must be from 0 to 1.")

    def _screen(self, sieve: _Sieve, panel: LdPanel) -> dict[str, Any]:
        """The checks that need no LD."""
        name, before = sieve.name, len(sieve.results)
        fst = checks.check_frequencies(name, panel.name, sieve.results, panel.size)
        gap = np.abs(sieve.results.frequency - sieve.results.mean / 2)
        sieve.drop(gap > checks.MOST_FREQUENCY_GAP, "frequency at odds with the panel")
        ratio = checks.scale_of(sieve.results).variance / sieve.results.variance
        odd = np.abs(np.log(ratio)) > 2 * np.log(checks.MOST_SD_RATIO)
        sieve.drop(odd, "standard error at odds with the panel")
        if before >= 50 and 4 * len(sieve.results) < 3 * before:
            evidence = f"{before - len(sieve.results):,} of {before:,} variants differ in frequency or variance"
            raise checks.wrong_panel(name, panel.name, evidence)
        return {"fst": None if np.isnan(fst) else fst, "distant": bool(fst > checks.DISTANT)}

    def _concord(
        self, executor: Executor, sieve: _Sieve, panel: LdPanel, linkage: Linkage
    ) -> Linkage:
        """The checks that need it."""
        n = np.median(sieve.results.n)
        r = checks.scale_of(sieve.results).r
        found = concordance(executor, linkage.correlations, r * n**0.5)
        evidence = f"its z-scores stray {found.discord:.2g} times as far as the LD allows"
        if found.discord > checks.TOO_DISCORDANT:
            raise checks.wrong_panel(sieve.name, panel.name, evidence)
        if found.discord > checks.DISCORDANT:
            log.warning("%s fits the panel %s poorly: %s", sieve.name, panel.name, evidence)
        sieve.drop(found.outliers, "z at odds with the panel")
        return Linkage(
            linkage.correlations[~found.outliers],
            tuple(half[~found.outliers] for half in linkage.halves),
            linkage.facts | {"discord": found.discord},
        )

    def target(
        self,
        executor: Executor,
        gwas: Gwas,
        panel: LdPanel,
        trait: str,
        *,
        within: Mapped | None = None,
        cohort: Markers | None = None,
        extract: VariantSet | None = None,
        folds: int | None = None,
        halves: bool = True,
    ) -> StatisticsTarget:
        """On the variants that the GWAS, the panel, and any `cohort` or table `within` all have."""
        if np.isnan(gwas.n).all():
            raise GptlError(
                f"{gwas.name} has no sample size. Give it with --n or FILE:n=NUMBER, or for a "
                "case-control study as CASES,CONTROLS."
            )
        results, missing, ledger = match_gwas(executor, gwas, panel, self.matcher)
        sieve, variants = _Sieve(gwas.name, results, ledger), panel.mapped.variants
        called, common = self.filters.passing(results.mean, missing)
        sieve.drop(~(called & common & (results.variance > 0)), "rare or uncalled in the panel")
        sieve.drop(~extracted(variants, extract)[sieve.results.rows], "not extracted")
        calls = None
        if within := cohort.mapped if cohort else within:
            rows, label = sieve.results.rows, "the cohort" if cohort else "the target"
            own = Mapped(variants.iloc[rows], panel.mapped.build)
            found, _ = self.matcher.match(
                (gwas.name, label), [own], within, np.ones(len(rows)), by_count=True
            )
            calls = cohort and (rows, in_cohort(cohort, found, len(rows)))
            sieve.drop(found.outcome != 0, f"not in {label}")
        sieve.drop(np.isnan(sieve.results.n), "no sample size")
        sieve.drop(~np.isfinite(checks.scale_of(sieve.results).r), "no usable effect")
        facts = dict(gwas.facts)
        if self.quality_control:
            sizes = sieve.results.n
            sieve.drop(sizes < checks.LEAST_N * np.median(sizes), "sample size too small")
            facts |= self._screen(sieve, panel)
        linkage = panel.linkage(executor, sieve.results.rows, halves=halves)
        if self.quality_control:
            linkage = self._concord(executor, sieve, panel, linkage)

        results, losses = sieve.results, ledger.losses()
        announce(gwas.name, losses, of="Σχ²")
        scale, n = checks.scale_of(results), round(float(np.median(results.n)))
        if scale.units != "trait" and halves:
            log.info("%s gives no effect per allele, so weights are in SDs of the trait", gwas.name)
        ld, diagonal = replace(linkage.correlations, shrinkage=self.shrinkage), n * scale.variance
        yy = n * scale.trait_variance
        statistics = Statistics(
            ld.segments, replace(ld, scale=np.sqrt(diagonal)), results.mean, diagonal,
            (scale.r * np.sqrt(diagonal * yy))[:, None], np.array([yy]), n, n - 1, exact=False,
        )  # fmt: skip
        return StatisticsTarget(
            Mapped(variants.iloc[results.rows].reset_index(drop=True), panel.mapped.build),
            np.ones(len(results), bool),
            calls[1][np.searchsorted(calls[0], results.rows)] if calls else None,
            [trait], {"gwas": len(gwas.z), "panel": len(variants)}, {"gwas": losses},
            statistics, {trait: 0}, ld, linkage.halves, folds, self.seed,
            {
                "gwas": facts | losses.record,
                "ld": linkage.facts | {"samples": panel.size, "shrinkage": self.shrinkage},
                "units": scale.units if halves else "trait",
            },
        )  # fmt: skip
