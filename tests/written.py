"""Genotypes in each format. Counts are `[sample, variant]`, with NaN for a missing call."""

from pathlib import Path

import numpy as np
import pandas as pd
import pgenlib
import zarr
from bgen import BgenWriter
from numcodecs import Blosc
from zarr.codecs import BloscCodec

from benchmarks.cohorts import variant_table

SIGNALLING_NAN = np.array(0x7F800001, np.int32).view(np.float32)


def rounded(dosages):
    return 1 + np.rint((np.asarray(dosages, float) - 1) * 127) / 127


def blurred(rng, counts):
    """Fractional dosages that a byte holds exactly. A third of the variants stay hard calls."""
    noise = rng.normal(0, 0.3, counts.shape) * (rng.random(counts.shape[1]) < 0.67)
    return rounded(np.clip(counts + noise, 0, 2))


def _tables(counts, variants, ids):
    variants = variant_table(counts.shape[1], 1) if variants is None else variants
    return variants, [f"p{k:05}" for k in range(len(counts))] if ids is None else list(ids)


def write_pgen(prefix, counts, variants=None, ids=None, dosages=True):
    variants, ids = _tables(counts, variants, ids)
    n, p = counts.shape
    values = np.ascontiguousarray(np.nan_to_num(counts.T, nan=-9))
    with pgenlib.PgenWriter(f"{prefix}.pgen".encode(), n, p, dosage_present=dosages) as writer:
        if dosages:
            writer.append_dosages_batch(values)
        else:
            writer.append_biallelic_batch(values.astype(np.int8))
    names = {"chromosome": "#CHROM", "position": "POS", "id": "ID"}
    names |= {"other_allele": "REF", "effect_allele": "ALT"}
    variants[list(names)].rename(columns=names).to_csv(f"{prefix}.pvar", sep="\t", index=False)
    pd.DataFrame({"#IID": ids}).to_csv(f"{prefix}.psam", sep="\t", index=False)
    return Path(f"{prefix}.pgen")


def write_bgen(prefix, counts, variants=None, ids=None, bits=16, **options):
    """An empty list of `ids` leaves them out."""
    variants, ids = _tables(counts, variants, ids)
    with BgenWriter(f"{prefix}.bgen", len(counts), ids or None, **options) as writer:
        for row, z in zip(variants.itertuples(), counts.T - 1, strict=True):
            chances = np.column_stack([np.maximum(-z, 0), 1 - np.abs(z), np.maximum(z, 0)])
            alleles = [row.other_allele, row.effect_allele]
            writer.add_variant(
                "", row.id, row.chromosome, row.position, alleles, chances, bit_depth=bits
            )
    return Path(f"{prefix}.bgen")


def write_arrays(path, arrays, chunks=(64, 50), version=2):
    """As bio2zarr does, with Blosc, no fill value and no chunk of zeros."""
    group = zarr.create_group(path, zarr_format=version, attributes={"vcf_zarr_version": "0.5"})
    for name, values in arrays.items():
        values = np.ascontiguousarray(values)
        lead = chunks if name.startswith("call") else chunks[:1]
        group.create_array(
            name,
            shape=values.shape,
            dtype=str if values.dtype.kind in "OU" else values.dtype,
            chunks=(*lead, *values.shape[len(lead) :]),
            compressors=Blosc() if version == 2 else BloscCodec(),
            fill_value=None,
            config={"write_empty_chunks": False},
        )[...] = values
    return Path(path)


def write_vcz(prefix, counts, variants=None, ids=None, dosages=True, more=None, **options):
    variants, ids = _tables(counts, variants, ids)
    hard, (codes, contigs) = np.rint(counts.T)[..., None], pd.factorize(variants["chromosome"])
    arrays = {
        "sample_id": np.array(ids),
        "contig_id": contigs.to_numpy(str),
        "variant_contig": codes.astype(np.int8),
        "variant_id": variants["id"].to_numpy(str),
        "variant_position": variants["position"].to_numpy(np.int32),
        "variant_allele": variants[["other_allele", "effect_allele"]].to_numpy(str),
        "call_genotype": np.where(np.isnan(hard), -1, hard > [1, 0]).astype(np.int8),
    }
    if dosages:
        arrays["call_DS"] = np.where(np.isnan(counts), SIGNALLING_NAN, counts.astype("f4")).T
    return write_arrays(f"{prefix}.vcz", arrays | (more or {}), **options)


WRITERS = {"pgen": write_pgen, "bgen": write_bgen, "vcz": write_vcz}
