"""Haplotypes with LD, by copying (Li and Stephens 2003), a tile of variants at a time.

Each *founder* copies an earlier one, so at any position they form a tree. Recombination gives one a
new parent, and a variant is a mutation that passes to all who copy its origin. People's haplotypes
are in turn mosaics of the founders. Alleles are the low bits of a tile by sample.
"""

from typing import NamedTuple

import numpy as np

from gptl_dask.kernels.jit import helper, kernel
from gptl_dask.kernels.tiles import LOW, ONE, TILE
from gptl_dask.types import Floats, Ints, Words


class Founders(NamedTuple):
    """Each array has an entry for each founder. Populations follow those that they split from."""

    first: Ints  # Of its own population.
    older: Ints  # The first and the end of the population that its own split from.
    from_older: Floats  # The chance that it copies there.
    branch: Floats  # The length of its own branch, in units of 4N generations.
    living: Floats  # Its share of the founders that people copy.


def tails() -> Words:
    """Row v marks a tile's variants from v on."""
    variant = 8 * np.arange(32) + np.arange(8)[:, None]
    fields = (variant >= np.arange(TILE)[:, None, None]).astype(np.uint64)
    return np.asarray((fields << 2 * np.arange(32, dtype=np.uint64)).sum(axis=2))


@helper
def _parent(founders: Founders, k: int, rng: np.random.Generator) -> int:
    low, high = founders.first[k], k
    if rng.random() < founders.from_older[k]:
        low, high = founders.older[k, 0], founders.older[k, 1]
    return int(low + rng.random() * (high - low))


@kernel
def first_tree(founders: Founders, rng: np.random.Generator) -> Ints:
    return np.array([_parent(founders, k, rng) for k in range(len(founders.first))])


@kernel
def mutate(founders: Founders, parent: Ints, steps: Floats, rng: np.random.Generator) -> Words:
    """The founders' alleles at variants that are these `steps` apart, in units of 4Nr.

    As on an array, a variant's chance to be chosen grows with its heterozygosity.
    """
    size, ends = len(parent), np.cumsum(founders.branch)
    alleles, carries = np.zeros((size, 8), np.uint64), np.empty(size, np.uint8)
    share, chance = np.empty(size), np.empty(size)
    for v in range(len(steps)):
        for _ in range(rng.poisson(steps[v] * ends[-1])):
            k = np.searchsorted(ends, rng.random() * ends[-1])
            parent[k] = _parent(founders, k, rng)
        for k in range(size):
            share[k], carries[k] = founders.living[k], 0
        total = 0.0
        for k in range(size - 1, 0, -1):
            share[parent[k]] += share[k]
            total += founders.branch[k] * np.sqrt(max(share[k] * (1 - share[k]) - 0.005, 0.0))
            chance[size - 1 - k] = total
        origin = size - 1 - np.searchsorted(chance[: size - 1], (1 - rng.random()) * total)
        for k in range(origin, size):
            carries[k] = 1 if k == origin else carries[parent[k]]
            alleles[k, v % 8] |= np.uint64(carries[k]) << np.uint64(2 * (v // 8))
    return alleles


class Mosaics(NamedTuple):
    """The state of people's haplotypes, as `[person, 2]`."""

    ancestry: Ints
    founder: Ints
    ends: Floats  # Where it next changes founder, in Morgans.


@kernel
def copy(
    alleles: Words,
    pools: Ints,
    shares: Floats,
    mosaics: Mosaics,
    morgans: Floats,
    rates: tuple[float, float],
    masks: Words,
    rng: np.random.Generator,
) -> Words:
    """People's calls by sample, at variants that lie at `morgans`.

    `pools` is each ancestry's first founder and their count, and `shares` each person's cumulative
    ancestry. `rates` are the changes per Morgan of founder, and among those of ancestry.
    """
    ancestry, founder, ends = mosaics
    calls, own = np.zeros((-(-len(shares) // 32) * 32, 8), np.uint64), np.empty((2, 8), np.uint64)
    for i in range(len(shares)):
        for h in range(2):
            for g in range(8):
                own[h, g] = alleles[founder[i, h], g]
            while ends[i, h] <= morgans[-1]:
                if ancestry[i, h] < 0 or rng.random() * rates[0] < rates[1]:
                    ancestry[i, h] = np.searchsorted(shares[i, :-1], rng.random(), side="right")
                first, count = pools[ancestry[i, h]]
                founder[i, h] = first + int(rng.random() * count)
                v = np.searchsorted(morgans, ends[i, h])
                for g in range(8):
                    own[h, g] ^= (own[h, g] ^ alleles[founder[i, h], g]) & masks[v, g]
                ends[i, h] += rng.standard_exponential() / rates[0]
        for g in range(8):
            either, both = own[0, g] | own[1, g], own[0, g] & own[1, g]
            calls[i, g] = (either ^ LOW) | ((both ^ LOW) << ONE)
    return calls
