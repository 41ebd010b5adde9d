"""The sparse mixture's kernel, against posteriors summed over every assignment to components."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, special

from gptl_dask.kernels import ladder
from gptl_dask.kernels.lanes import LANES
from gptl_dask.kernels.ld import from_rows
from gptl_dask.methods.architecture import Architecture
from gptl_dask.methods.base import Piece
from gptl_dask.methods.stretches import Stretch

SWEEPS = 20_000


class Blocks:
    """Stands in for a source's share of a stretch."""

    def __init__(self, present, xy, matrices):
        self.present, self.xy, self.matrices = present, xy, matrices

    def blocks(self, _):
        return [from_rows([x], len(x), len(x), False) for x in self.matrices]


def exact(xx, xy, covariances, spread, prior):
    """The mean and mean square of the first population's effects, and the components' chances."""
    size, count = xy.shape
    order = np.arange(size * count).reshape(count, size).T.ravel()
    precision, pull = linalg.block_diag(*xx)[np.ix_(order, order)], xy.ravel()
    logs, means, squares, members = [], [], [], []
    for labels in itertools.product(range(len(covariances)), repeat=size):
        before = linalg.block_diag(*(covariances[list(labels)] * spread[:, None, None]))
        scaled = np.eye(len(pull)) + before @ precision
        after = np.linalg.solve(scaled, before)
        fit = (pull @ after @ pull - np.linalg.slogdet(scaled)[1]) / 2
        logs.append(np.log(prior[np.arange(size), labels]).sum() + fit)
        means.append((after @ pull)[::count])
        squares.append(means[-1] ** 2 + after.diagonal()[::count])
        members.append(np.eye(len(covariances))[list(labels)])
    weights = special.softmax(logs)
    return weights @ means, weights @ squares, np.tensordot(weights, members, 1)


def compare(rng, x, y, covariances, logits, large, implicit=False, sweeps=SWEEPS):
    """The sources have blocks of their own, and lack the second variant."""
    size, count, noise = x[0].shape[1], len(x), np.linspace(0.7, 1, len(x))
    present, rows = np.arange(size) != 1, x[0].T if implicit else x[0].T @ x[0]
    xx, xy, shares = [x[0].T @ x[0]], [x[0].T @ y[0]], []
    for k in range(1, count):
        block = np.where(present, np.arange(size) > k + 1, np.nan)
        xx.append(x[k].T @ x[k] * (block[:, None] == block))
        xy.append(x[k].T @ y[k] * present)
        own = [xx[k][np.ix_(block == b, block == b)] for b in (0, 1)]
        shares.append((Blocks(present, xy[k][present], own), None))
    piece = Piece(slice(0, size), from_rows([rows], *rows.shape, implicit), xy[0], None, None)
    stretch = Stretch.of([piece], xy[0], shares)

    ranks = np.linspace(0, 1, len(covariances), dtype=np.float32)
    padded = Architecture(covariances, ranks, large, None, None).padded(logits)
    spread, lift = rng.uniform(0.5, 2, size).astype("f4"), rng.normal(size=(size, 2)).astype("f4")
    precision = (1 / noise).astype("f4")
    table, prior = ladder.tabulate(stretch.ld, precision, padded[0], spread, *padded[1:], lift)
    alone = [each[0, 0] == np.abs(each).sum() > 0 for each in covariances]
    wanted = special.softmax(np.append(0, logits) + lift @ [ranks, alone], axis=1)
    assert_allclose(prior[:, : len(ranks)], wanted, rtol=1e-4)

    state = np.zeros((size, count, LANES), "f4"), np.zeros((size, LANES), "f4")
    given = stretch.ld, stretch.xy, precision, table, ranks, large, *state
    ladder.sweep(*given, 50, False, rng)
    found = ladder.sweep(*given, sweeps, True, rng)
    assert_allclose(found.products, np.einsum("kij,jkl->ikl", xx, state[0]), atol=0.1, rtol=0.01)
    sums = found.sums.mean(axis=2) / sweeps
    mean, square, chances = exact(
        np.array(xx) / noise[:, None, None], np.array(xy).T / noise, covariances, spread, wanted
    )
    assert_allclose(
        found.counts[0, 1:].mean(axis=1) / sweeps, chances[:, 1:].sum(axis=0), atol=0.03
    )
    assert_allclose(sums[ladder.NONZERO], 1 - chances[:, 0], atol=0.015)
    assert_allclose(sums[ladder.RANK], chances @ ranks, atol=0.015)
    assert np.abs((sums[ladder.MEAN] - mean) / np.sqrt(square - mean**2)).max() < 0.03
    assert_allclose(sums[ladder.SQUARE], square, rtol=0.05)
    return chances


@pytest.mark.parametrize(("count", "implicit"), [(1, False), (1, True), (2, True), (3, False)])
def test_the_posterior_for_one_population_or_several(count, implicit):
    rng = np.random.default_rng(count)
    x = [rng.normal(size=(n, 6)) + rng.normal(size=(n, 1)) for n in (30, 60, 45)[:count]]
    y = [each @ [0, 0.3, 0, 0, -0.4, 0] + rng.normal(size=len(each)) for each in x]
    close, alone = 0.9 + 0.1 * np.eye(count), np.diag(np.arange(count) == count - 1)
    covariances = np.array([0 * close, 0.01 * close, 0.1 * alone, 0.2 * close])
    compare(rng, x, y, covariances, np.array([-1.0, -2.0, -2.0]), 2, implicit)


def test_a_large_effect_moves_among_variants_in_strong_ld():
    """Two such effects at once are so unlikely that single steps would never move it."""
    covariances, logits = np.array([[[0.0]], [[1.0]]]), np.array([-16.0])

    def run(large):
        rng = np.random.default_rng(0)
        x = [rng.normal(size=(400, 1)) + 0.05 * rng.normal(size=(400, 7))]
        y = [x[0][:, 4] + rng.normal(size=400)]
        return compare(rng, x, y, covariances, logits, large, sweeps=400_000)

    assert np.sort(run(1)[:, 1])[-3] > 0.05
    with pytest.raises(AssertionError, match="tolerance"):
        run(2)
