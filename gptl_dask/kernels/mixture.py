"""Gibbs sweeps for a mixture of normals, with eight chains side by side in the vector lanes.

The effects are d = b − b0, with d[j] ~ Σₖ πₖ N(m[j,k], vₖ). The component is drawn with d[j]
integrated out, and the running sums take conditional expectations instead of draws. Given
c = r[j] − Σᵢ≠ⱼ X'X[j,i]·d[i], x = X'X[j,j], sₖ = vₖ/(σ² + x·vₖ) and tₖ = c − x·m[j,k]:

    P(k) ∝ πₖ·√(σ²/(σ² + x·vₖ))·exp((m[j,k]·(c + tₖ) + sₖ·tₖ²)/2σ²)
    d[j] | k ~ N(m[j,k] + sₖ·tₖ, σ²·sₖ)

Arrays here end in an axis of lanes. The *image* of d is Xd where X'X is implicit. Otherwise it is
each variant's product with the effects of later panels, so that a sweep reads one triangle.
"""

import numpy as np

from gptl_dask.kernels.buffers import aligned
from gptl_dask.kernels.jit import helper, kernel
from gptl_dask.kernels.lanes import LANES, bump, exp, get, larger, put
from gptl_dask.kernels.ld import PANEL, Ld, diagonal
from gptl_dask.kernels.panels import add_rows, rows_times, unweave, weave
from gptl_dask.kernels.simd import Vector, fma, splat, sqrt, where
from gptl_dask.types import Floats, Singles

# The fields of a chain's state, [field, variant, lane]. The component probabilities come last.
EFFECT, CENTRE, EARLY, LATE, SQUARE, PROBABILITY = range(6)
# The rows of a summary, [row, component, lane]. STRETCH has two, and Σⱼ P(k)·P(l) comes last.
COUNT, SPREAD, FIT, EXPECTED, STRETCH, OVERLAP = 0, 1, 2, 3, 4, 6


@kernel
def stretch_terms(
    ld: Ld, residual: Singles, state: Singles, image: Singles, spread_image: Singles
) -> Floats:
    """e'X'Xe and e'(r − X'Xd), for the deviations e of the effects from their components' means.

    The image of e is left in `spread_image`.
    """
    rows = state.shape[1]
    spread, terms = np.empty((rows, LANES), np.float32), np.zeros((2, LANES))
    for j in range(rows):
        put(spread, j, get(state, j) - get(state, CENTRE * rows + j))
    woven = aligned(len(image) * LANES)
    for top in range(0, ld.size, PANEL):
        add_rows(ld, top, len(image) if ld.implicit else top, spread, top, woven)
    unweave(woven, 0, len(image), spread_image)
    for j in range(ld.size):
        for lane in range(LANES):
            terms[1, lane] += spread[j, lane] * residual[j]
    for i in range(len(image)):
        for lane in range(LANES):
            later = own = spread_image[i, lane]
            if ld.implicit:
                terms[0, lane] += own * own
                terms[1, lane] -= own * image[i, lane]
                continue
            for b in range(PANEL):
                own += ld.panels[i, b] * spread[i - i % PANEL + b, lane]
            terms[0, lane] += spread[i, lane] * (own + later)
            terms[1, lane] -= state[EFFECT, i, lane] * own + spread[i, lane] * image[i, lane]
    return terms


@helper
def _conditional(
    own: Vector,
    product: Vector,
    x: float,
    centres: Singles,
    spread: float,
    j: int,
    count: int,
    globals_: Singles,
    terms: Singles,
) -> Vector:
    """Fill `terms` with each component's weight, mean and variance. Returns the total weight.

    c is `own` − `product`. Only the product waits for the variant before, so it enters last.
    """
    noise = get(globals_, 0)
    precision, best = 1.0 / noise, own
    for k in range(count):
        centre, variance = centres[np.uint64(j), k], get(globals_, 1 + k) * spread
        inverse = 1.0 / fma(x, variance, noise)
        shrink, rest, slope = variance * inverse, (own - x * centre) - product, precision * centre
        exponent = fma(fma(shrink * precision * 0.5, rest, slope), rest, slope * x * centre * 0.5)
        best = larger(best, exponent) if k else exponent
        put(terms, 4 * k, exponent)
        put(terms, 4 * k + 1, fma(shrink, rest, centre))
        put(terms, 4 * k + 2, noise * shrink)
        put(terms, 4 * k + 3, get(globals_, 1 + count + k) * sqrt(noise * inverse))
    weights = own
    for k in range(count):
        weight = splat(own, 1)
        if count > 1:
            weight = get(terms, 4 * k + 3) * exp(get(terms, 4 * k) - best)
        put(terms, 4 * k, weight)
        weights = weights + weight if k else weight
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
    Means are summed into `field`, or nowhere if that is −1. Lanes that are not `independent` share
    their random numbers, which is cheaper, and suits lanes that differ in their globals. The
    summary describes the last sweep, but FIT is the change in RSS over all.
    """
    count, rows = len(components), state.shape[1]
    products, changes = aligned((PANEL + 4) * LANES), aligned(PANEL * LANES)
    woven, woven_image = aligned(rows * LANES), aligned(len(image) * LANES)
    terms, draws = (
        np.empty((4 * count, LANES), np.float32),
        np.zeros((2 * PANEL, LANES), np.float32),
    )
    sums = np.zeros((OVERLAP + count, count, LANES), np.float32)
    weave(state, 0, rows, woven)
    weave(image, 0, len(image), woven_image)
    zero = fit = splat(get(draws, 0), 0)
    for sweep in range(sweeps):
        for top in range(0, ld.size, PANEL):
            _draw_panel(rng, draws, independent, count > 1)
            if ld.implicit:
                rows_times(ld, top, len(image), woven_image, products)
            else:
                rows_times(ld, top, top + PANEL, woven, products)
                unweave(woven_image, top, top + PANEL, image)
                for a in range(PANEL):
                    bump(products, a, get(image, top + a))
                    put(woven_image, top + a, zero)
            for a in range(PANEL):
                put(changes, a, zero)
            product = get(products, 0)
            for a in range(min(PANEL, ld.size - top)):
                j = top + a
                x, old, gradient = diagonal(ld, j), get(state, j), residual[j] - product
                own = fma(x, old, residual[j])
                weights = _conditional(
                    own, product, x, centres, spread[j], j, count, globals_, terms
                )
                normal, uniform = get(draws, 2 * a), get(draws, 2 * a + 1) * weights
                chosen, centre = zero, splat(zero, centres[j, 0])
                new, below = fma(sqrt(get(terms, 2)), normal, get(terms, 1)), get(terms, 0)
                for k in range(1, count):
                    later = below < uniform
                    draw = fma(sqrt(get(terms, 4 * k + 2)), normal, get(terms, 4 * k + 1))
                    new, chosen = where(later, draw, new), where(later, splat(zero, k), chosen)
                    centre = where(later, splat(zero, centres[j, k]), centre)
                    below += get(terms, 4 * k)
                change, following = new - old, np.uint64((a + 1) % PANEL)
                product = fma(
                    ld.panels[np.uint64(j), following], change, get(products, int(following))
                )
                for b in range(PANEL):
                    put(products, b, fma(ld.panels[np.uint64(j), b], change, get(products, b)))
                put(changes, a, change)
                put(state, j, new)
                put(state, CENTRE * rows + j, centre)
                fit = fma(change, x * change - 2.0 * gradient, fit)
                for k in range(count):
                    put(terms, 4 * k, get(terms, 4 * k) * (1.0 / weights))
                if field >= 0:
                    _record(state, j, field, terms, count)
                if sweep == sweeps - 1 and core[0] <= j < core[1]:
                    _summarise(sums, terms, count, chosen, new - centre)
            if ld.implicit:
                add_rows(ld, top, len(image), changes, 0, woven_image)
            else:
                weave(state, top, top + PANEL, woven)
                add_rows(ld, top, top, state, top, woven_image)
    unweave(woven_image, 0, len(image), image)
    put(sums, FIT * count, fit)
    return sums.astype(np.float64)
