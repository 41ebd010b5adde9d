"""What readers give, as packed calls or as dosage bytes.

A dosage byte is the count times 127, from 0 to 254, or 255 where it is missing. What is rounded is
the count less one, with ties to even, so that counting the other allele gives exactly 254 − byte.
"""

import numpy as np

from gptl_dask.kernels.jit import helper, kernel
from gptl_dask.types import Array, Bools, Bytes, Ints, Singles

UNIT = 127
MISSING = 255

_SLACK = np.float32(1.01)  # Dosages that were written as text can pass 0 or 2 by their rounding.
_BY_CODE = np.array([2 * UNIT, MISSING, UNIT, 0], np.uint8)
_BY_BYTE = _BY_CODE[np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3].view(np.uint32)[:, 0]


def unpacked(packed: Bytes, samples: int) -> Bytes:
    """Rows of a `.bed` as dosage bytes."""
    return np.ascontiguousarray(_BY_BYTE[packed].view(np.uint8)[:, :samples])


def room_for_counts(rows: int, samples: int) -> Array:
    """For `pack`. Its padding becomes the zeros that end a row of a `.bed`."""
    return np.full((rows, samples + -samples % 4), 2, np.int8)


def pack(counts: Array, out: Bytes) -> None:
    """Counts as rows of a `.bed`. A missing one is −1 or −9, whose two low bits are set."""
    _pack(counts.view(np.uint32), out)


@kernel
def _pack(fours: Array, out: Bytes) -> None:
    for v in range(len(out)):
        source, target = fours[v], out[v]
        for i in range(len(target)):
            four = source[i]
            codes = np.uint32(four ^ ((four >> np.uint32(1)) & np.uint32(0x01010101)))
            codes = np.uint32(~codes & np.uint32(0x03030303))
            codes = np.uint32(codes | codes >> np.uint32(6))
            target[i] = codes | codes >> np.uint32(12)


@helper
def _byte(z: np.float32) -> np.uint8:
    inside = min(max(z, np.float32(-1)), np.float32(1))
    return np.uint8(np.int32(np.rint(inside * np.float32(UNIT))) + UNIT)


@kernel
def quantise(dosages: Singles, out: Bytes) -> bool:
    """Counts, with NaN or −9 for missing, as dosage bytes. False if one is out of range."""
    wrong = False
    for v in range(len(out)):
        source, target = dosages[v], out[v]
        for i in range(len(target)):
            absent = (source[i] != source[i]) | (source[i] == np.float32(-9))
            z = np.float32(0) if absent else source[i] - np.float32(1)
            wrong |= bool(abs(z) > _SLACK)
            target[i] = np.uint8(MISSING) if absent else _byte(z)
    return not wrong


@helper
def _ratio(excess: np.int32, whole: int) -> np.uint8:
    """The byte for a count of 1 + excess/whole. `whole` is odd, so there are no ties."""
    return np.uint8(np.int32(np.rint(np.float64(excess) * (UNIT / whole))) + UNIT)


@kernel
def from_probabilities(ploidy: Bytes, stored: Array, phased: bool, out: Bytes) -> bool:
    """A BGEN's second allele as dosage bytes. False unless all is haploid or diploid, and valid.

    A sample stores P(first allele) for each haplotype, or if unphased P(AA) and P(AB). The high
    bit of its ploidy marks it as missing.
    """
    whole, copies, wrong = (1 << 8 * stored.itemsize) - 1, 0, False
    for i in range(len(out)):
        copies += ploidy[i] & 63
        wrong |= ((ploidy[i] & 63) < 1) | ((ploidy[i] & 63) > 2)
    if wrong or copies != len(stored):
        return False
    weight = 1 if phased else 2
    if copies == 2 * len(out):
        for i in range(len(out)):
            first, second, called = stored[2 * i], stored[2 * i + 1], ploidy[i] < 128
            wrong |= called & (np.int32(first + second) > whole)
            byte = _ratio(np.int32(whole - weight * np.int32(first) - np.int32(second)), whole)
            out[i] = byte if called else np.uint8(MISSING)
        return phased or not wrong
    at = 0
    for i in range(len(out)):
        first, diploid, called = stored[at], (ploidy[i] & 63) == 2, ploidy[i] < 128
        second = stored[at + diploid]
        wrong |= called & diploid & (np.int32(first + second) > whole)
        excess = whole - (weight if diploid else 1) * np.int32(first) - np.int32(second)
        out[i] = _ratio(np.int32(excess), whole) if called else np.uint8(MISSING)
        at += 1 + diploid
    return phased or not wrong


@kernel
def count_alleles(genotypes: Array, records: Ints, alleles: Ints, out: Array) -> None:
    """Copies of an allele in VCF Zarr's `[record, sample, 2]`, where −1 is missing and −2 fill.

    A haploid call counts twice. A call with an allele missing gets −1.
    """
    for v in range(len(records)):
        source, target, allele = genotypes[records[v]].reshape(-1), out[v], alleles[v]
        for i in range(genotypes.shape[1]):
            first, second = source[2 * i], source[2 * i + 1]
            second = first if second == -2 else second
            count = np.int8(first == allele) + np.int8(second == allele)
            target[i] = -1 if (first < 0) | (second < 0) else count


@kernel
def from_dosages(
    genotypes: Array,
    given: Singles,
    records: Ints,
    alleles: Ints,
    haploid: Bools,
    seen: Bools,
    depends: Bools,
    out: Bytes,
) -> int:
    """VCF Zarr's `DS`, as `[record, ALT, sample]`, or the genotype's count where it is NaN.

    A genotype of a lone `.` has no ploidy of its own, and `haploid` gives it one. Marks the rows in
    which a haploid call is `seen`, and those where a dosage `depends` on `haploid`. Returns the
    first row with a dosage out of range, or −1.
    """
    merged = np.empty((1, out.shape[1]), np.float32)
    for v in range(len(out)):
        source, own = genotypes[records[v]].reshape(-1), given[records[v], alleles[v] - 1]
        target, allele, assumed = merged[0], np.int32(alleles[v]), haploid[v]
        called = uncalled = False
        for i in range(len(target)):
            first, second, dosage = np.int32(source[2 * i]), np.int32(source[2 * i + 1]), own[i]
            single, known = second == -2, dosage == dosage
            second = first if single else second
            called |= single & (first >= 0)
            uncalled |= single & (first < 0) & known
            count = np.float32(first == allele) + np.float32(second == allele)
            count = np.float32(np.nan) if (first < 0) | (second < 0) else count
            dosage = dosage + dosage if single & (assumed | (first >= 0)) else dosage
            target[i] = dosage if known else count
        seen[v] |= called
        depends[v] |= uncalled
        if not quantise(merged, out[v : v + 1]):
            return v
    return -1
