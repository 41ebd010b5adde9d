"""Gibbs sweeps for a mixture of normals, with eight chains side by side in the vector lanes.

The effects are d = b − b0, with d[j] ~ Σₖ πₖ N(m[j,k], vₖ). The component is drawn with d[j]
integrated out, and the running sums take conditional expectations instead of draws. Given
c = r[j] − Σᵢ≠ⱼ X'X[j,i]·d[i], x = X'X[j,j], sₖ = vₖ/(σ² + x·vₖ) and tₖ = c − x·m[j,k]:

    P(k) ∝ πₖ·√(σ²/(σ² + x·vₖ))·exp((m[j,k]·(c + tₖ) + sₖ·tₖ²)/2σ²)
    d[j] | k ~ N(m[j,k] + sₖ·tₖ, σ²·sₖ)

Arrays here end in an axis of lanes.
"""

import numpy as np

from gptl_dask.kernels.jit import helper, kernel
from gptl_dask.kernels.lanes import LANES, bump, exp, get, put
from gptl_dask.kernels.ld import PANEL, Ld, diagonal
from gptl_dask.kernels.simd import Vector, fma, splat, sqrt, where
from gptl_dask.types import Floats, Singles

# The fields of a chain's state, [field, variant, lane]. The component probabilities come last.
EFFECT, CENTRE, EARLY, LATE, SQUARE, PROBABILITY = range(6)
# The rows of a summary, [row, component, lane]. STRETCH has two, and Σⱼ P(k)·P(l) comes last.
COUNT, SPREAD, FIT, EXPECTED, STRETCH, OVERLAP = 0, 1, 2, 3, 4, 6


@helper
def _panel_products(ld: Ld, top: int, vectors: Singles, out: Singles) -> None:
    """Rows `top` to `top` + 7 of the matrix, times `vectors`."""
    rows, top_ = ld.matrix, np.uint64(top)
    a = b = c = d = e = f = g = h = splat(get(vectors, 0), 0)
    for i in range(np.uint64(rows.shape[1] if ld.implicit else ld.size)):
        vector = get(vectors, int(i))
        a = fma(rows[top_, i], vector, a)
        b = fma(rows[top_ + np.uint64(1), i], vector, b)
        c = fma(rows[top_ + np.uint64(2), i], vector, c)
        d = fma(rows[top_ + np.uint64(3), i], vector, d)
        e = fma(rows[top_ + np.uint64(4), i], vector, e)
        f = fma(rows[top_ + np.uint64(5), i], vector, f)
        g = fma(rows[top_ + np.uint64(6), i], vector, g)
        h = fma(rows[top_ + np.uint64(7), i], vector, h)
    results = (a, b, c, d, e, f, g, h)
    for row in range(PANEL):
        put(out, row, results[row])


@helper
def _panel_move(ld: Ld, top: int, changes: Singles, at: int, image: Singles) -> None:
    """Add a panel's changes to Xd."""
    moves = (
        get(changes, at), get(changes, at + 1), get(changes, at + 2), get(changes, at + 3),
        get(changes, at + 4), get(changes, at + 5), get(changes, at + 6), get(changes, at + 7),
    )  # fmt: skip
    for i in range(ld.matrix.shape[1]):
        running = get(image, i)
        for row in range(PANEL):
            running = fma(ld.matrix[np.uint64(top + row), np.uint64(i)], moves[row], running)
        put(image, i, running)


@kernel
def stretch_terms(
    ld: Ld, residual: Singles, state: Singles, image: Singles, spread_image: Singles
) -> Floats:
    """e'X'Xe and e'(r − X'Xd), for the deviations e of the effects from their components' means.

    Where X'X is implicit, Xe is left in `spread_image`.
    """
    effects, rows = state[EFFECT], state.shape[1]
    spread, products = np.empty_like(effects), np.empty((PANEL, LANES), np.float32)
    for j in range(rows):
        put(spread, j, get(state, j) - get(state, CENTRE * rows + j))
    terms = np.zeros((2, LANES))
    for i in range(len(spread_image)):
        put(spread_image, i, splat(get(spread, 0), 0))
    for top in range(0, ld.size, PANEL):
        if ld.implicit:
            _panel_move(ld, top, spread, top, spread_image)
        else:
            _panel_products(ld, top, spread, products)
        for j in range(top, min(top + PANEL, ld.size)):
            for lane in range(LANES):
                terms[1, lane] += spread[j, lane] * residual[j]
                if not ld.implicit:
                    terms[0, lane] += spread[j, lane] * products[j - top, lane]
                    terms[1, lane] -= effects[j, lane] * products[j - top, lane]
    for i in range(len(spread_image)):
        for lane in range(LANES):
            terms[0, lane] += spread_image[i, lane] * spread_image[i, lane]
            terms[1, lane] -= spread_image[i, lane] * image[i, lane]
    return terms


@helper
def _conditional(
    pull: Vector,
    x: float,
    centres: Singles,
    spread: float,
    j: int,
    count: int,
    globals_: Singles,
    terms: Singles,
) -> Vector:
    """Fill `terms` with each component's weight, mean and variance. Returns the total weight."""
    noise = get(globals_, 0)
    half_precision, best = 0.5 / noise, splat(pull, -3e38)
    for k in range(count):
        centre, variance = centres[np.uint64(j), k], get(globals_, 1 + k) * spread
        inverse = 1.0 / fma(x, variance, noise)
        shrink, rest = variance * inverse, pull - x * centre
        exponent = fma(centre, pull + rest, shrink * rest * rest) * half_precision
        best = where(best < exponent, exponent, best)
        put(terms, 4 * k, exponent)
        put(terms, 4 * k + 1, fma(shrink, rest, centre))
        put(terms, 4 * k + 2, noise * shrink)
        put(terms, 4 * k + 3, get(globals_, 1 + count + k) * sqrt(noise * inverse))
    weights = splat(pull, 0)
    for k in range(count):
        weight = splat(pull, 1)
        if count > 1:
            weight = get(terms, 4 * k + 3) * exp(get(terms, 4 * k) - best)
        put(terms, 4 * k, weight)
        weights += weight
    return weights


@helper
def _record(state: Singles, j: int, field: int, terms: Singles, count: int) -> None:
    rows = state.shape[1]
    for k in range(count):
        chance, mean = get(terms, 4 * k), get(terms, 4 * k + 1)
        bump(state, field * rows + j, chance * mean)
        bump(state, SQUARE * rows + j, chance * fma(mean, mean, get(terms, 4 * k + 2)))
        bump(state, (PROBABILITY + k) * rows + j, chance)


@helper
def _summarise(
    sums: Singles, terms: Singles, count: int, chosen: Vector, deviation: Vector
) -> None:
    zero = splat(chosen, 0)
    for k in range(count):
        distance = chosen - np.float32(k)
        member = where(distance * distance < 0.5, zero + 1.0, zero)
        bump(sums, COUNT * count + k, member)
        bump(sums, SPREAD * count + k, member * deviation * deviation)
        bump(sums, EXPECTED * count + k, get(terms, 4 * k))
        for other in range(count):
            bump(sums, (OVERLAP + other) * count + k, get(terms, 4 * k) * get(terms, 4 * other))


@helper
def _draw_panel(rng: np.random.Generator, draws: Singles, independent: bool, mixed: bool) -> None:
    """A normal and a uniform for each variant of a panel.

    Independent lanes come in antithetic pairs, which halves the draws and steadies their mean.
    """
    for a in range(PANEL):
        if independent:
            for lane in range(LANES // 2):
                normal, uniform = rng.standard_normal(), rng.random() if mixed else 0.0
                draws[2 * a, lane], draws[2 * a, LANES // 2 + lane] = normal, -normal
                draws[2 * a + 1, lane], draws[2 * a + 1, LANES // 2 + lane] = uniform, 1 - uniform
        else:
            put(draws, 2 * a, splat(get(draws, 0), rng.standard_normal()))
            put(draws, 2 * a + 1, splat(get(draws, 0), rng.random() if mixed else 0.0))


@kernel
def sweep_mixture(
    ld: Ld,
    residual: Singles,
    centres: Singles,
    spread: Singles,
    components: tuple[int, ...],
    globals_: Singles,
    state: Singles,
    image: Singles,
    core: tuple[int, int],
    sweeps: int,
    field: int,
    independent: bool,
    rng: np.random.Generator,
) -> Floats:
    """Advance the chains, and summarise the core's variants.

    `components` has an entry for each column of `centres`, which lets the compiler unroll them.
    `globals_` is σ², then each vₖ, then each πₖ. `spread` multiplies a variant's vₖ.
    `image` is Xd, and is used only where X'X is
    implicit. Means are summed into `field`, or nowhere if that is −1. Lanes that are not
    `independent` share their random numbers, which is cheaper, and suits lanes that differ in
    their globals. The summary describes the last sweep, but FIT is the change in RSS over all.
    """
    count, rows = len(components), state.shape[1]
    products, changes = np.empty((PANEL, LANES), np.float32), np.empty((PANEL, LANES), np.float32)
    terms, draws = (
        np.empty((4 * count, LANES), np.float32),
        np.zeros((2 * PANEL, LANES), np.float32),
    )
    sums = np.zeros((OVERLAP + count, count, LANES), np.float32)
    vectors = image if ld.implicit else state[EFFECT]
    zero = fit = splat(get(draws, 0), 0)
    for sweep in range(sweeps):
        for top in range(0, ld.size, PANEL):
            _draw_panel(rng, draws, independent, count > 1)
            _panel_products(ld, top, vectors, products)
            for a in range(PANEL):
                put(changes, a, zero)
            for a in range(min(PANEL, ld.size - top)):
                j = top + a
                x, old, gradient = diagonal(ld, j), get(state, j), residual[j] - get(products, a)
                pull = fma(x, old, gradient)
                weights = _conditional(pull, x, centres, spread[j], j, count, globals_, terms)
                normal, uniform = get(draws, 2 * a), get(draws, 2 * a + 1) * weights
                chosen, centre = zero, splat(zero, centres[j, 0])
                new, below = fma(sqrt(get(terms, 2)), normal, get(terms, 1)), get(terms, 0)
                for k in range(1, count):
                    later = below < uniform
                    draw = fma(sqrt(get(terms, 4 * k + 2)), normal, get(terms, 4 * k + 1))
                    new, chosen = where(later, draw, new), where(later, splat(zero, k), chosen)
                    centre = where(later, splat(zero, centres[j, k]), centre)
                    below += get(terms, 4 * k)
                change = new - old
                for b in range(PANEL):
                    put(products, b, fma(ld.panels[np.uint64(j), b], change, get(products, b)))
                put(changes, a, change)
                put(state, j, new)
                put(state, CENTRE * rows + j, centre)
                fit = fma(change, x * change - 2.0 * gradient, fit)
                for k in range(count):
                    put(terms, 4 * k, get(terms, 4 * k) / weights)
                if field >= 0:
                    _record(state, j, field, terms, count)
                if sweep == sweeps - 1 and core[0] <= j < core[1]:
                    _summarise(sums, terms, count, chosen, new - centre)
            if ld.implicit:
                _panel_move(ld, top, changes, 0, image)
    put(sums, FIT * count, fit)
    return sums.astype(np.float64)
