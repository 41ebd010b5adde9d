"""Genotypes in independent blocks, which give tests and benchmarks a known layout of LD."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from bed_reader import create_bed

from gptl_dask.types import Array, Floats

_FOUNDERS = 24
_DRIFT = 0.5  # The Dirichlet concentration of founder frequencies: lower, ancestries differ more.


def haplotype_blocks(
    rng: np.random.Generator, sizes: Sequence[int], ancestry: Floats
) -> Iterator[Array]:
    """Allele counts, `[variant, sample]`, for blocks with LD inside and none between.

    Each haplotype copies one of a block's founders, whose frequencies differ between the two
    ancestries. `ancestry` is each sample's chance of drawing a haplotype from the second.
    """
    for size in sizes:
        # A founder carries an allele if a smooth latent walk along the block is low there.
        walk = rng.standard_normal((size, _FOUNDERS))
        for variant in range(1, size):
            walk[variant] = 0.95 * walk[variant - 1] + np.sqrt(1 - 0.95**2) * walk[variant]
        ranks = walk.argsort(axis=1).argsort(axis=1)
        founders = (ranks < rng.integers(3, _FOUNDERS // 2 + 1, (size, 1))).astype(np.int8)
        frequencies = rng.dirichlet(np.full(_FOUNDERS, _DRIFT), 2)
        first, second = (rng.choice(_FOUNDERS, (2, len(ancestry)), p=row) for row in frequencies)
        copied = np.where(rng.random(first.shape) < ancestry, second, first)
        yield founders.take(copied[0], axis=1) + founders.take(copied[1], axis=1)


def variant_table(size: int, chromosomes: int) -> pd.DataFrame:
    rows = np.arange(size)
    return pd.DataFrame(
        {
            "id": [f"snp{row + 1}" for row in rows],
            "chromosome": (1 + rows * chromosomes // size).astype(str),
            "position": 1000 * (rows + 1),
            "effect_allele": "A",
            "other_allele": "G",
        }
    )


def write_fileset(
    prefix: Path, ids: Sequence[str], variants: pd.DataFrame, blocks: Iterator[Array]
) -> None:
    """Stream blocks of counts, with −127 for missing, into a PLINK fileset."""
    properties = {
        "fid": ids,
        "iid": ids,
        "pheno": ["-9"] * len(ids),
        "sid": variants["id"].to_list(),
        "chromosome": variants["chromosome"].to_list(),
        "bp_position": variants["position"].to_numpy(),
        "allele_1": variants["effect_allele"].to_list(),
        "allele_2": variants["other_allele"].to_list(),
    }
    with create_bed(f"{prefix}.bed", len(ids), len(variants), properties, num_threads=1) as bed:
        for block in blocks:
            for counts in block:
                bed.write(counts)
