"""Aligning one variant table to another, by ID, position and alleles."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gptl_dask.types import Array, Bools, Floats, Ints
from gptl_dask.variants.table import allele_codes, chromosome_codes

REASONS = ("matched", "not found", "alleles differ", "strand unknown", "not unique")
_MATCHED, _ABSENT, _ALLELES, _STRAND, _REPEATED = range(len(REASONS))

_COMPLEMENT = {"A": "T", "T": "A", "C": "G", "G": "C"}
_NO_ID = ["", ".", "NA"]
_BY_ID, _BY_POSITION = 4, 2  # A pair's rank is the sum of these, and 1 for the same strand.
_STRAY_FLIPS = 0.01
_MOST_REPEATS = 100  # An ID that occurs more often than this is a placeholder.


@dataclass(frozen=True)
class Match:
    """Row `source[i]` is row `target[i]`, with the alleles exchanged where `swapped[i]`."""

    source: Ints
    target: Ints
    swapped: Bools
    outcome: Ints  # For every source row, an index into REASONS.
    strand_flips: int
    other_build: bool

    def losses(self, weights: Floats) -> dict[str, dict[str, float]]:
        """For each outcome, the number of variants and their share of Σ|weight|."""
        counts = np.bincount(self.outcome, minlength=len(REASONS))
        shares = np.bincount(self.outcome, np.abs(weights), len(REASONS))
        shares = shares / shares.sum() if shares.any() else counts / counts.sum()
        return {
            reason: {"variants": int(count), "weight": float(share)}
            for reason, count, share in zip(REASONS, counts, shares, strict=True)
            if count or reason == "matched"
        }


def _pairs(source: Ints, target: Ints) -> Ints:
    """Every pair of rows with the same key, as source × len(target) + target. −1 has none."""
    order = np.argsort(target, kind="stable")
    first, last = (np.searchsorted(target[order], source, side) for side in ("left", "right"))
    counts = np.where((source < 0) | (last - first > _MOST_REPEATS), 0, last - first)
    rows = np.repeat(np.arange(len(source)), counts)
    within = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
    return np.asarray(rows * len(target) + order[first[rows] + within])


def _orientation(effect: Ints, other: Ints, counted: Ints, uncounted: Ints) -> Ints:
    """+1 where the source's effect allele is the counted one, −1 the other, 0 neither."""
    same = (effect == counted) & ((other == uncounted) | (other == -1) | (uncounted == -1))
    opposite = (effect == uncounted) & ((other == counted) | (other == -1))
    # PLINK writes 0 for an allele that the cohort lacks.
    opposite |= (uncounted == -1) & (other == counted) & (other >= 0)
    return np.where(effect < 0, 0, np.where(same, 1, -opposite.astype(np.int64)))


def _sole_best(groups: Ints, rank: Array, size: int) -> Bools:
    best = np.zeros(size, rank.dtype)
    np.maximum.at(best, groups, rank)
    top = rank == best[groups]
    return np.asarray(top & (np.bincount(groups[top], minlength=size)[groups] == 1))


def match(source: pd.DataFrame, target: pd.DataFrame) -> Match:
    """Pair the rows of two variant tables, one to one. Orientation comes from the allele letters.

    A pair needs the same ID or position, and the same alleles on either strand. An ID outranks a
    position, and a tie is dropped. A/T and C/G variants follow the strand of the other variants,
    and are dropped if those are mixed. Positions are ignored if the IDs show another genome build.
    """
    ids = pd.concat([source["id"], target["id"]], ignore_index=True)
    id_codes = pd.factorize(ids.where(~ids.isin(_NO_ID)))[0].astype(np.int64)
    chromosomes = chromosome_codes(source["chromosome"], target["chromosome"])
    positions = [table["position"].to_numpy() for table in (source, target)]
    loci = [
        np.where((chromosome >= 0) & (position > 0), chromosome << 40 | position, -1)
        for chromosome, position in zip(chromosomes, positions, strict=True)
    ]

    by_id = _pairs(id_codes[: len(source)], id_codes[len(source) :])
    s, t = np.divmod(by_id, len(target))
    apart = (chromosomes[0][s] != chromosomes[1][t]) & (chromosomes[0][s] >= 0)
    by_id = by_id[~(apart & (chromosomes[1][t] >= 0))]
    mapped = (loci[0][s] >= 0) & (loci[1][t] >= 0) & ~apart
    agreeing = mapped & (loci[0][s] == loci[1][t])
    other_build = 2 * len(pd.unique(s[agreeing])) < len(pd.unique(s[mapped]))
    by_locus = by_id[:0] if other_build else _pairs(*loci)
    place, pairs = pd.factorize(np.concatenate([by_id, by_locus]))
    rank = np.bincount(
        place, np.repeat([_BY_ID, _BY_POSITION], [len(by_id), len(by_locus)]), len(pairs)
    )
    s, t = np.divmod(np.asarray(pairs), len(target))

    codes, names = allele_codes(
        *(
            table[column]
            for table in (source, target)
            for column in ("effect_allele", "other_allele")
        )
    )
    number = {name: code for code, name in enumerate(names)}
    # An unknown allele, −1, stays unknown. A complement that neither table has is −2.
    complement = np.array([number.get(_COMPLEMENT.get(name), -2) for name in names] + [-1])
    effect, other, counted, uncounted = codes[0][s], codes[1][s], codes[2][t], codes[3][t]
    direct = _orientation(effect, other, counted, uncounted)
    flipped = _orientation(complement[effect], complement[other], counted, uncounted)
    flipped[uncounted < 0] = 0
    symmetric = (complement[counted] == uncounted) | (complement[effect] == other)
    # A lone allele that fits only the other strand may be a third allele. It is evidence, no match.
    sign = np.where((direct != 0) | (other < 0), direct, flipped)
    # An insertion and a deletion at one position have the same two alleles, and only rsIDs differ.
    indel = np.array([len(name) > 1 for name in names] + [False])
    doubtful = np.flatnonzero((rank < _BY_ID) & (indel[effect] | indel[other]))
    named = [
        table["id"].iloc[rows[doubtful]].str.fullmatch(r"rs\d+")
        for table, rows in ((source, s), (target, t))
    ]
    sign[doubtful[named[0].to_numpy(bool) & named[1].to_numpy(bool)]] = 0

    telling = ((direct != 0) | (flipped != 0)) & ~symmetric & (uncounted >= 0)
    telling &= np.bincount(s[telling], minlength=len(source))[s] == 1
    flips = int(np.count_nonzero(telling & (direct == 0)))
    share = flips / max(int(telling.sum()), 1)
    outcome = np.full(len(source), _ABSENT)
    outcome[s] = _ALLELES
    outcome[s[sign != 0]] = _STRAND
    if share >= 1 - _STRAY_FLIPS:
        sign[symmetric] = flipped[symmetric]
    elif share > _STRAY_FLIPS:
        sign[symmetric] = 0

    keep = np.flatnonzero(sign)
    outcome[s[keep]] = _REPEATED
    rank += direct != 0
    keep = keep[_sole_best(s[keep], rank[keep], len(source))]
    keep = keep[_sole_best(t[keep], rank[keep], len(target))]
    keep = keep[np.argsort(t[keep])]
    outcome[s[keep]] = _MATCHED
    return Match(s[keep], t[keep], sign[keep] < 0, outcome, flips, other_build)


def identifiable(table: pd.DataFrame) -> Bools:
    """The rows that a weights file could name, so that matching finds them again."""
    found = ~(table["id"].duplicated(keep=False) | table["id"].isin(_NO_ID)).to_numpy()
    if not found.all():
        found[~found] = match(table[~found], table).outcome == _MATCHED
    return found
