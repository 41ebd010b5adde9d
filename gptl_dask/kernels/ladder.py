"""Gibbs sweeps for a sparse mixture over the effects in one or more populations.

A variant's effects are b[j] ~ Σ_c π[j,c]·N(0, s[j]·U_c), where U_0 = 0. In population k, let w be
X'X[j,j]/σ², and t be (X'y[j] − Σᵢ≠ⱼ X'X[j,i]·b[i])/σ². With S = (U⁻¹/s + diag w)⁻¹:

    P(c) ∝ π[j,c]·det(I + s·U·diag w)^−½·exp(½t'St)        b[j] | c ~ N(St, S)

Eight chains run in the vector lanes. They share π and σ², so all but t is tabulated beforehand.
A symmetric matrix is kept as its lower triangle, by rows.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from gptl_dask.kernels.jit import helper, kernel
from gptl_dask.kernels.lanes import LANES, bump, exp, get, larger, put, random_bits, uniform
from gptl_dask.kernels.simd import (
    Vector,
    fma,
    gather,
    load,
    splat,
    sqrt,
    store,
    total,
    truncate,
    where,
)
from gptl_dask.types import Ints, Singles

WINDOW = 32
"""Variants over which the components' chances are summed."""
RANK, MEAN, SQUARE, NONZERO = range(4)
"""The fields of the sums over sweeps: of a component's rank, and of the first population's b."""
ROW, IMAGE, WIDTH, OWN = range(4)
"""The fields of a place: where a variant's row starts, and its block's image; their length; and
its own entry in the image, or −1 where the row is of X' and not of X'X."""

_REACH = 128  # Variants among which a large effect can move in one step.
_NORMAL_BITS = 12
_QUANTILES = ndtri((np.arange(1 << _NORMAL_BITS) + 0.5) / (1 << _NORMAL_BITS))
_NORMALS = (_QUANTILES / _QUANTILES.std()).astype(np.float32)


class Linked(NamedTuple):
    """Each population's blocks, end to end. A variant that one lacks has a width of 0 there."""

    matrices: tuple[Singles, ...]
    places: Ints  # [variant, population, field]
    diagonal: Singles  # [variant, population]
    slots: int  # Rows of all the images.


class _Chains(NamedTuple):
    ld: Linked
    xy: Singles  # [variant, population]
    precision: Singles  # 1/σ²
    table: Singles  # [variant, the factor before exp and then S, component]
    effects: Singles  # [variant, population, lane]
    labels: Singles  # [variant, lane]: the component.
    image: Singles  # X'Xb or Xb, for every block.
    seeds: NDArray[np.uint32]
    normals: Singles
    pulls: Singles  # t
    products: Singles  # t[k]·t[l], and half of that on the diagonal.
    factor: Singles  # Of S, and then a normal for each population.


@helper
def _at(k: int, other: int) -> int:
    return max(k, other) * (max(k, other) + 1) // 2 + min(k, other)


@kernel
def tabulate(
    ld: Linked,
    precision: Singles,
    covariances: Singles,
    spread: Singles,
    logits: Singles,
    tilts: Singles,
    lift: Singles,
) -> tuple[Singles, Singles]:
    """The table, and π[j,c] ∝ exp(logits[c] + lift[j,:]·tilts[:,c]), for two tilts from 0 to 1.

    `covariances` is `[entry, c]`. Components are padded to whole vectors, with very low logits.
    """
    count, (entries, width) = len(ld.matrices), covariances.shape
    table = np.empty((len(spread), 1 + entries, width), np.float32)
    prior, s = np.empty((len(spread), width), np.float32), np.empty((entries, LANES), np.float32)
    for j in range(len(spread)):
        highest, mass = logits.max() + max(lift[j, 0], 0) + max(lift[j, 1], 0), np.float32(0)
        for c in range(0, width, LANES):
            odds = fma(lift[j, 0], load(tilts, c, 32), load(logits, c, 32))
            odds = exp(fma(lift[j, 1], load(tilts, width + c, 32), odds) - highest)
            store(prior, j * width + c, odds)
            mass += total(odds)
        for c in range(0, width, LANES):
            chance = load(prior, j * width + c, 32) / mass
            store(prior, j * width + c, chance)
            for e in range(entries):
                put(s, e, load(covariances, e * width + c, 32) * spread[j])
            for k in range(count):
                # One population's data at a time, in a form that cancels no large terms.
                w = ld.diagonal[j, k] * precision[k]
                kept = 1.0 / fma(w, get(s, _at(k, k)), 1.0)
                chance *= sqrt(kept)
                for a in range(count):
                    for b in range(a + 1):
                        if a != k and b != k:
                            bump(s, _at(a, b), get(s, _at(a, k)) * get(s, _at(b, k)) * kept * -w)
                for a in range(count):
                    put(s, _at(a, k), get(s, _at(a, k)) * kept)
            store(table, j * (1 + entries) * width + c, chance)
            for e in range(entries):
                store(table, (j * (1 + entries) + 1 + e) * width + c, get(s, e))
    return table, prior


@helper
def _product(ld: Linked, j: int, k: int, image: Singles) -> Vector:
    """(X'Xb)[j] in population k."""
    own = ld.places[j, k, OWN]
    if own >= 0:
        return get(image, own)
    matrix, row, first = ld.matrices[k], ld.places[j, k, ROW], ld.places[j, k, IMAGE]
    a = b = c = d = splat(get(image, 0), 0)
    for i in range(0, ld.places[j, k, WIDTH], 4):
        a = fma(matrix[np.uint64(row + i)], get(image, first + i), a)
        b = fma(matrix[np.uint64(row + i + 1)], get(image, first + i + 1), b)
        c = fma(matrix[np.uint64(row + i + 2)], get(image, first + i + 2), c)
        d = fma(matrix[np.uint64(row + i + 3)], get(image, first + i + 3), d)
    return (a + b) + (c + d)


@helper
def _move(ld: Linked, j: int, k: int, change: Vector, image: Singles) -> None:
    matrix, row, first = ld.matrices[k], ld.places[j, k, ROW], ld.places[j, k, IMAGE]
    for top in range(0, ld.places[j, k, WIDTH], 8):
        for i in range(8):
            entry = matrix[np.uint64(row + top + i)]
            put(image, first + top + i, fma(entry, change, get(image, first + top + i)))


@helper
def _image(ld: Linked, effects: Singles, image: Singles) -> None:
    count = len(ld.matrices)
    for j in range(len(effects)):
        for k in range(count):
            effect = get(effects, j * count + k)
            if total(effect * effect) > 0:
                _move(ld, j, k, effect, image)


@helper
def _products(ld: Linked, image: Singles, out: Singles) -> None:
    count = len(ld.matrices)
    for j in range(len(out)):
        for k in range(count):
            put(out, j * count + k, _product(ld, j, k, image))


@kernel
def times(ld: Linked, effects: Singles) -> Singles:
    """X'Xb. Both are `[variant, population, lane]`."""
    image, out = np.zeros((ld.slots, LANES), np.float32), np.empty_like(effects)
    _image(ld, effects, image)
    _products(ld, image, out)
    return out


@helper
def _pull(chains: _Chains, j: int) -> None:
    ld, count = chains.ld, len(chains.ld.matrices)
    for k in range(count):
        own = fma(ld.diagonal[j, k], get(chains.effects, j * count + k), chains.xy[j, k])
        pull = (own - _product(ld, j, k, chains.image)) * chains.precision[k]
        put(chains.pulls, k, pull)
        put(chains.products, _at(k, k), pull * pull * 0.5)
        for other in range(k):
            put(chains.products, _at(k, other), pull * get(chains.pulls, other))


@helper
def _entry(chains: _Chains, j: int, row: int, label: Vector) -> Vector:
    """From the table, for each lane's own component."""
    _, rows, width = chains.table.shape
    return gather(chains.table, (j * rows + row) * width, truncate(label, np.int32))


@helper
def _draw(chains: _Chains, j: int, label: Vector, redrawn: Vector) -> None:
    """Give variant j these components and new effects, in the lanes where `redrawn` is 1."""
    count, factor = len(chains.ld.matrices), chains.factor
    zero, entries = splat(label, 0), count * (count + 1) // 2
    put(chains.labels, j, where(redrawn < 0.5, get(chains.labels, j), label))
    for k in range(count):
        quantile = random_bits(chains.seeds) >> (32 - _NORMAL_BITS)
        put(factor, entries + k, gather(chains.normals, 0, quantile))
        new = zero
        for other in range(count):
            entry = _entry(chains, j, 1 + _at(k, other), label)
            new = fma(entry, get(chains.pulls, other), new)
            if other <= k:
                for m in range(other):
                    entry -= get(factor, _at(k, m)) * get(factor, _at(other, m))
                if other == k:
                    entry = sqrt(larger(entry, zero))
                else:
                    entry = entry / (get(factor, _at(other, other)) + 1e-18)
                put(factor, _at(k, other), entry)
                new = fma(entry, get(factor, entries + other), new)
        old = get(chains.effects, j * count + k)
        new = where(redrawn < 0.5, old, new)
        put(chains.effects, j * count + k, new)
        if total((new - old) * (new - old)) > 0:
            _move(chains.ld, j, k, new - old, chains.image)


@helper
def _weigh(chains: _Chains, j: int, components: int, weights: Singles) -> Vector:
    """Each component's weight. Returns their sum."""
    count, table = len(chains.ld.matrices), chains.table
    best = zero = splat(get(weights, 0), 0)
    for c in range(1, components):
        exponent = zero
        for e in range(count * (count + 1) // 2):
            exponent = fma(table[j, 1 + e, np.uint64(c)], get(chains.products, e), exponent)
        put(weights, c, exponent)
        best = larger(best, exponent)
    put(weights, 0, zero)
    mass = zero
    for c in range(components):
        weight = exp(get(weights, c) - best) * table[j, 0, np.uint64(c)]
        put(weights, c, weight)
        mass += weight
    return mass


@helper
def _record(
    chains: _Chains, j: int, components: int, weights: Singles, share: Vector, sums: Singles
) -> None:
    count, table, size = len(chains.ld.matrices), chains.table, sums.shape[1]
    mean = square = splat(share, 0)
    for c in range(1, components):
        own = get(chains.pulls, 0) * table[j, 1, np.uint64(c)]
        for k in range(1, count):
            own = fma(table[j, 1 + _at(k, 0), np.uint64(c)], get(chains.pulls, k), own)
        mean = fma(get(weights, c), own, mean)
        square = fma(get(weights, c), fma(own, own, table[j, 1, np.uint64(c)]), square)
    bump(sums, MEAN * size + j, mean * share)
    bump(sums, SQUARE * size + j, square * share)
    bump(sums, NONZERO * size + j, 1.0 - get(weights, 0) * share)


@helper
def _is(values: Vector, value: float) -> Vector:
    distance = values - value
    return where(distance * distance < 0.25, splat(values, 1), splat(values, 0))


@helper
def _relocate(chains: _Chains, start: int, stop: int, large: int, weights: Singles) -> None:
    """In each lane, take out a large effect, and draw its place among the variants with none.

    One variant at a time, such an effect could pass to a neighbour only by way of states that fit
    far worse. The effect is picked at random, and their number stays, so the move is reversible.
    """
    zero = splat(get(weights, 0), 0)
    origin, label, key, any_large = zero - 1.0, zero, zero - 1.0, np.float32(large) - 0.5
    for j in range(start, stop):
        own = get(chains.labels, j)
        drawn = where(any_large < own, uniform(chains.seeds), zero - 1.0)
        origin = where(key < drawn, splat(zero, j - start), origin)
        label, key = where(key < drawn, own, label), larger(key, drawn)
    if total(label) == 0:
        return
    for j in range(start, stop):
        leaving = _is(origin, j - start)
        if total(leaving) > 0:
            _draw(chains, j, zero, leaving)

    count, best, mass = len(chains.ld.matrices), zero, zero
    for j in range(start, stop):
        _pull(chains, j)
        exponent = zero
        for e in range(count * (count + 1) // 2):
            exponent = fma(_entry(chains, j, 1 + e, label), get(chains.products, e), exponent)
        put(weights, j - start, exponent * _is(get(chains.labels, j), 0))
        best = larger(best, get(weights, j - start))
    for j in range(start, stop):
        odds = _entry(chains, j, 0, label) / chains.table[j, 0, 0] * _is(get(chains.labels, j), 0)
        mass = fma(odds, exp(get(weights, j - start) - best), mass)
        put(weights, j - start, mass)

    goal, place = uniform(chains.seeds) * mass, zero
    for j in range(start, stop):
        place += where(goal < get(weights, j - start), zero, zero + 1.0)
    place = where(place < stop - start, place, origin)
    place = where(origin < 0.0, origin, place)
    for j in range(start, stop):
        arriving = _is(place, j - start)
        if total(arriving) > 0:
            _pull(chains, j)
            _draw(chains, j, label, arriving)


@kernel
def _sweep(
    chains: _Chains,
    ranks: Singles,
    large: int,
    sweeps: int,
    counts: Singles,
    sums: Singles,
    products: Singles,
) -> None:
    size, components = len(chains.labels), len(ranks)
    weights = np.zeros((max(components, _REACH), LANES), np.float32)
    zero = get(weights, 0)
    _image(chains.ld, chains.effects, chains.image)
    for _ in range(sweeps):
        for j in range(size):
            _pull(chains, j)
            mass = _weigh(chains, j, components, weights)
            share, goal = 1.0 / mass, uniform(chains.seeds) * mass
            label, rank, below = zero, zero, get(weights, 0)
            for c in range(1, components):
                label += where(below < goal, zero + 1.0, zero)
                below += get(weights, c)
                chance = get(weights, c) * share
                bump(counts, j // WINDOW * components + c, chance)
                rank = fma(ranks[np.uint64(c)], chance, rank)
            bump(sums, RANK * size + j, rank)
            if len(sums) > MEAN:
                _record(chains, j, components, weights, share, sums)
            if total(label + get(chains.labels, j)) > 0:
                _draw(chains, j, label, zero + 1.0)
        shift = np.int64(chains.seeds[0, 0] % _REACH)
        for start in range(-shift, size, _REACH):
            _relocate(chains, max(start, 0), min(start + _REACH, size), large, weights)
    _products(chains.ld, chains.image, products)


class Swept(NamedTuple):
    counts: Singles  # [window, component, lane]: Σ of the chances. Component 0 is left out.
    sums: Singles  # [field, variant, lane]
    products: Singles  # X'Xb at the end.


def sweep(
    ld: Linked,
    xy: Singles,
    precision: Singles,
    table: Singles,
    ranks: Singles,
    large: int,
    effects: Singles,
    labels: Singles,
    sweeps: int,
    keep: bool,
    rng: np.random.Generator,
) -> Swept:
    """Advance `effects` and `labels`. Components from `large` on are also relocated.

    `ranks` has no padding. Unless `keep`, only the first field of the sums is taken.
    """
    size, count = xy.shape

    def rows(*shape: int) -> Singles:
        return np.zeros((*shape, LANES), np.float32)

    entries, seeds = count * (count + 1) // 2, rng.integers(1, 1 << 32, (4, LANES), np.uint32)
    chains = _Chains(
        ld, xy, precision, table, effects, labels, rows(ld.slots), seeds, _NORMALS,
        rows(count), rows(entries), rows(entries + count),
    )  # fmt: skip
    windows = -(-size // WINDOW)
    swept = Swept(rows(windows, len(ranks)), rows(4 if keep else 1, size), rows(size, count))
    _sweep(chains, ranks, large, sweeps, *swept)
    return swept
