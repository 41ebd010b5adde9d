"""The methods that the papers compare with, each against an answer found another way."""

import itertools
import subprocess
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, special, stats
from test_prscsx import gigs

import gptl_dask as gptl
import twins
from benchmarks.cohorts import haplotype_blocks, variant_table
from gptl_dask.kernels.ld import from_rows
from gptl_dask.methods import METHODS
from gptl_dask.methods.base import AUTO, Population, Problem
from gptl_dask.methods.driver import solve_whole
from gptl_dask.stores.statistics import Statistics
from gptl_dask.variants.segments import blocks
from gptl_dask.workflows.matrices import BlockMatrix
from made import write_plink

SIZE = 120


@dataclass(frozen=True)
class Sample:
    """One population, on some of the variants, with blocks of its own."""

    counts: np.ndarray
    y: np.ndarray
    rows: np.ndarray
    block: int

    @property
    def x(self):
        return twins.residuals(self.counts[:, self.rows])

    @property
    def sd(self):
        return self.x.std(axis=0)

    @property
    def r(self):
        return self.x.T @ self.y / self.sd / self.y.std() / len(self.y)

    @property
    def ld(self):
        labels = self.rows // self.block
        return np.corrcoef(self.x.T) * (labels[:, None] == labels)

    def spread(self, values):
        return np.bincount(self.rows, values, SIZE)

    def store(self, folder, name, flip=False):
        variants = variant_table(SIZE, 2).iloc[self.rows]
        counts = self.counts[:, self.rows]
        if flip:
            variants, counts = variants.assign(effect_allele="C", other_allele="T"), 2 - counts
        ids = [f"{name}{k}" for k in range(len(self.y))]
        write_plink(folder / name, counts, variants, ids)
        first = variant_table(SIZE, 2)[:: self.block][["chromosome", "position"]]
        regions = first.assign(stop=first["position"] + 1000 * self.block)
        regions.to_csv(folder / f"{name}.regions", sep="\t", index=False, header=False)
        pheno = pd.DataFrame({"IID": ids, "y": self.y})
        gptl.stats(
            folder / name, pheno, blocks=folder / f"{name}.regions", out=folder / f"{name}.zarr"
        )
        return folder / f"{name}.zarr"


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """A target, two sources that each lack some variants, and a cohort to tune on."""
    folder, rng = tmp_path_factory.mktemp("world"), np.random.default_rng(3)
    sizes = [700, 2500, 1200, 900]
    counts = np.concatenate(list(haplotype_blocks(rng, [60, 60], np.repeat([1, 0, 0.5, 1], sizes))))
    counts = np.where(rng.random(counts.shape) < 0.1, rng.integers(3, size=counts.shape), counts)
    effects, samples = 0.15 * rng.choice([-1, 1], SIZE) * (np.arange(SIZE) % 10 == 3), []
    for k, own in enumerate(np.split(counts.T.astype(float), np.cumsum(sizes)[:-1])):
        y = twins.residuals(own @ effects + rng.normal(size=len(own))) * (2, 50, 0.1, 2)[k]
        rows = np.flatnonzero(rng.random(SIZE) < (1, 0.8, 0.7, 1)[k])
        samples.append(Sample(own, y, rows, (30, 20, 60, 60)[k]))
    names = ["own", "eur", "eas", "tune"]
    stores = [each.store(folder, n, n == "eas") for each, n in zip(samples, names, strict=True)]
    pheno = pd.DataFrame({"IID": [f"tune{k}" for k in range(sizes[3])], "y": samples[3].y})

    def fit(method, tuned=True, **settings):
        cohort = {"genotypes": folder / "tune", "pheno": pheno} if tuned else {}
        return gptl.fit(
            stats=stores[0], source_stats=stores[1:3], method=method, settings=settings,
            ensemble=False, **cohort,
        )["y"]  # fmt: skip

    return samples[:3], samples[3], fit


def test_clumping_is_plinks(plink1, tmp_path):
    """PLINK takes r² from haplotypes, which in inbred lines is that of the counts."""
    rng = np.random.default_rng(0)
    counts = 2.0 * (np.concatenate(list(haplotype_blocks(rng, [150] * 4, np.ones(900)))).T > 0)
    counts = np.where(
        rng.random(counts.shape) < 0.1, 2 * rng.integers(2, size=counts.shape), counts
    )
    prefix = write_plink(tmp_path / "lines", counts, variant_table(600, 2))
    y = counts[:, ::25] @ rng.normal(size=24) / 5 + rng.normal(size=900)
    pheno = pd.DataFrame({"IID": [f"p{k:05}" for k in range(900)], "y": y})
    table = gptl.gwas(prefix, pheno)["y"].rename(columns={"rsid": "SNP", "p_value": "P"})
    table[["SNP", "P"]].to_csv(tmp_path / "p", sep=" ", index=False)
    for threshold, r2, kb in (1e-3, 0.1, 250), (0.3, 0.3, 20):
        words = f"--clump-p1 {threshold} --clump-p2 1 --clump-r2 {r2} --clump-kb {kb} --memory 200"
        subprocess.run(
            [plink1, "--bfile", prefix, "--clump", tmp_path / "p", *words.split(), "--out", prefix],
            check=True, capture_output=True,
        )  # fmt: skip
        leads = table["SNP"].isin(pd.read_table(f"{prefix}.clumped", sep=r"\s+")["SNP"])
        settings = {"threshold": threshold, "clump_r2": r2, "clump_kb": kb}
        found = gptl.fit(prefix, pheno, method="ct", settings=settings, folds=2)["y"]
        assert 10 < leads.sum() < (table["P"] < threshold).sum()
        assert_allclose(found.details["effect"][:, 0], table["beta"] * leads, rtol=1e-5)


def clumped(sample, effect, p):
    """The score at each threshold, from a value for each of the sample's variants."""
    leads, ld = [], sample.ld
    for j in np.argsort(p):
        if (ld[j, leads] ** 2 <= 0.1).all():
            leads.append(j)
    leading = np.isin(np.arange(len(p)), leads)
    return [sample.spread(effect * leading * (p <= threshold)) for threshold in (1e-4, 0.01, 1)]


def best(tune, candidates):
    return max(candidates, key=lambda b: tune.x @ b @ tune.y / (np.linalg.norm(tune.x @ b) or 1))


def regressed(tune, scores):
    scores = np.column_stack(scores)
    return scores @ np.linalg.lstsq(tune.x @ scores, tune.y)[0]


def test_thresholding_over_several_gwas(world):
    samples, tune, fit = world
    tests = [(s.r / s.sd, np.sqrt((1 - s.r**2) / (len(s.y) - 2)) / s.sd) for s in samples]
    own = [
        best(tune, clumped(s, beta, 2 * stats.t.sf(np.abs(beta / se), len(s.y) - 2)))
        for s, (beta, se) in zip(samples, tests, strict=True)
    ]
    found = fit("ct-multi", threshold=[1e-4, 0.01, 1])
    assert twins.distance(found.weights["effect_weight"], regressed(tune, own)) < 2e-3

    precision = sum(s.spread(se**-2) for s, (_, se) in zip(samples, tests, strict=True))
    meta = sum(s.spread(b / se**2) for s, (b, se) in zip(samples, tests, strict=True)) / precision
    p = 2 * stats.norm.sf(np.abs(meta) * precision**0.5)
    expected = best(tune, [b for s in samples for b in clumped(s, meta[s.rows], p[s.rows])])
    found = fit("ct-meta", threshold=[1e-4, 0.01, 1])
    assert twins.distance(found.weights["effect_weight"], regressed(tune, [expected])) < 1e-4


def problem_of(samples, implicit=False):
    found = []
    for k, sample in enumerate(samples):
        x, labels = sample.x, sample.rows // sample.block
        pieces = [x[:, labels == label] for label in np.unique(labels)]
        ld = BlockMatrix.of([piece.T @ piece for piece in pieces])
        if implicit:
            own = [from_rows([piece.T], *piece.T.shape, True) for piece in pieces]
            ld = BlockMatrix(ld.segments, own, ld.diagonal)
        y, n = sample.y[:, None], len(x)
        statistics = Statistics(ld.segments, ld, x[0], ld.diagonal, x.T @ y, y[:, 0] @ y, n, n - 1)
        rows = sample.spread(np.arange(len(sample.rows)) + 1).astype(int) - 1
        found.append(Population(str(k), statistics, rows, np.ones(SIZE)))
    target, loci = found[0].statistics, np.arange(SIZE) // 60 << 40
    return Problem(
        target, np.empty((SIZE, 0)), target.xy[:, 0], 1, sources=tuple(found[1:]), loci=loci
    )


@pytest.mark.parametrize(("c", "implicit"), [(0, False), (2, True), (100, False)])
def test_prosper_meets_its_optimality_conditions(world, executor, c, implicit):
    samples, delta, l1 = world[0], [0.5, 3, 0.1], np.array([0.03, 0.01, 0.02])
    shared = {f"delta_{k}": delta[k] for k in range(3)} | {f"l1_{k}": l1[k] for k in range(3)}
    problem = problem_of(samples, implicit)
    settings = [{"c": c, **shared, "population": k} for k in range(3)]
    ((values, _),) = solve_whole(
        executor, problem, METHODS["prosper"].solvers(problem, {}, settings), ""
    )
    has = [s.spread(np.ones(len(s.rows))) for s in samples]
    b = [
        own * s.spread(s.sd) / samples[0].y.std()
        for own, s in zip(values[:, 0], samples, strict=True)
    ]
    for k, s in enumerate(samples):
        own, apart = b[k][s.rows], sum(has[m] * (b[k] - b[m]) for m in range(3))[s.rows]
        downhill = (s.r - s.ld @ own - delta[k] * own - c * apart) / l1[k]
        assert 10 < np.count_nonzero(own) < len(own)
        assert not values[k, 0, has[k] == 0].any()
        assert_allclose(downhill[own != 0], np.sign(own[own != 0]), atol=2e-3)
        assert np.abs(downhill[own == 0]).max() < 1 + 2e-3


def test_prosper_builds_on_each_populations_best_lasso(world):
    _, tune, fit = world
    found = fit("prosper")
    prefix = "prosper_tuning_"
    names = {name: name.removeprefix(prefix) for name in found.details if name.startswith(prefix)}
    curve = found.details[list(names)].to_dataframe().rename(columns=names)
    first, second = curve[curve["c"] == 0], curve[curve["c"] > 0]
    assert (len(first), len(second), second["c"].nunique()) == (75, 75, 5)
    multiples = []
    for k in range(3):
        chosen = first.loc[first[first["population"] == k]["r"].idxmax()]
        assert (second[f"delta_{k}"] == chosen[f"delta_{k}"]).all()
        multiples.append(second[f"l1_{k}"] / chosen[f"l1_{k}"])
    assert_allclose(multiples[1:], [multiples[0]] * 2)
    r = np.corrcoef(tune.x @ found.weights["effect_weight"], tune.y)[0, 1]
    assert r > second["r"].max() - 1e-4
    assert all(term["c"] and term["weight"] > 0 for term in found.run["methods"]["prosper"]["sum"])


def test_prscsx_sums_the_block_samplers_scores(world):
    samples, tune, fit = world
    runs = []
    for seed in 0, 1:
        effects = np.zeros((3, SIZE))
        for chromosome in 0, 1:
            studies, inside = [], [s.rows // 60 == chromosome for s in samples]
            for s, own in zip(samples, inside, strict=True):
                studies.append(([s.ld[np.ix_(own, own)]], s.r[own], len(s.y), s.rows[own] % 60))
            means = twins.prscsx(studies, 60, 0.01, 2500, np.random.default_rng(seed), gigs)
            for row, s, own, mean in zip(effects, samples, inside, means, strict=True):
                row[s.rows[own]] = mean / s.sd[own] * samples[0].y.std()
        runs.append(effects)
    found = fit("prscsx", phi=0.01, iterations=20_000, burn_in=500)
    own = [found.details[f"prscsx_effect_{name}"].to_numpy() for name in ("target", "eur", "eas")]
    for ours, one, two in zip(own, *runs, strict=True):
        assert twins.distance(ours, (one + two) / 2) < twins.distance(one, two) < 0.15
    assert twins.distance(found.weights["effect_weight"], regressed(tune, own)) < 5e-3


def test_prscsx_tunes_phi_by_the_sum_or_needs_no_tuning(world):
    _, tune, fit = world
    grid = [1e-6, 1, "auto"]
    r = [
        np.corrcoef(tune.x @ fit("prscsx", phi=x).weights["effect_weight"], tune.y)[0, 1]
        for x in grid
    ]
    assert fit("prscsx", phi=grid).run["methods"]["prscsx"]["setting"] == {
        "phi": grid[np.argmax(r)]
    }
    meta = fit("prscsx", tuned=False, phi="auto", meta=1)
    assert meta.accuracy.empty
    assert "stray" not in meta.run["ld"]
    score = tune.x @ meta.weights["effect_weight"]
    assert np.corrcoef(score, tune.y)[0, 1] > 0.9 * max(r)
    # It is in the units of the target, which are 25 and 1/20 times those of the sources.
    assert 1 / 3 < stats.linregress(score, tune.y).slope < 3


def test_joint_methods_over_folds_runs_and_threads(wide, tmp_path):
    """Runs of the target end inside chromosomes, and the source's variants are in another order."""
    ids, half = wide.people["IID"], wide.inputs(keep=wide.people["IID"][1000:].tolist())
    position = wide.variants["position"].to_numpy().copy()
    position[100:110] = position[109:99:-1].copy()
    moved = wide.written(tmp_path / "moved", variants=wide.variants.assign(position=position))
    fits = []
    for name, source, threads in ("plain", wide, 1), ("moved", moved, 2):
        store = tmp_path / name / "source.zarr"
        gptl.stats(
            **half | {"genotypes": source.genotypes}, blocks=wide.folder / "blocks.bed", out=store
        )
        fits.append(
            wide.fit(
                keep=ids[:1000].tolist(), prior=(), source_stats=store, method="ct-multi", folds=2,
                ensemble=False, threads=threads,
            )
        )  # fmt: skip
    assert fits[0].accuracy["r"].iloc[-1] > 0.15
    assert twins.distance(*(fit.weights["effect_weight"] for fit in fits)) < 1e-5


def ldpred(executor, x, y, options, implicit=False, size=None):
    n, p = x.shape
    ld = BlockMatrix.of([part.T @ part for part in np.split(x, p // (size or p), axis=1)])
    if implicit:
        ld = BlockMatrix(blocks([0], p), [from_rows([x.T], p, n, True)], ld.diagonal)
    target = Statistics(
        ld.segments, ld, x[0], ld.diagonal, (x.T @ y)[:, None], y[None] @ y, n, n - 1
    )
    problem, method = Problem(target, np.empty((p, 0)), x.T @ y, y @ y), METHODS["ldpred2"]
    (found,) = solve_whole(
        executor, problem, method.solvers(problem, options, method.grid(problem, options)), ""
    )
    return found


@pytest.mark.parametrize(("h2", "implicit"), [(0.2, False), (None, False), (None, True)])
def test_ldpred_against_the_sum_over_all_causal_sets(executor, h2, implicit):
    rng, n, size = np.random.default_rng(4), 200, 8
    x = twins.residuals(rng.normal(size=(n, size)) + rng.normal(size=(n, 1))) * rng.uniform(
        0.2, 2, size
    )
    y = 5 * twins.residuals(x[:, [1, 5]] @ (0.25 / x[:, [1, 5]].std(axis=0)) + rng.normal(size=n))
    options = {"p": (0.02, 0.3, 1), "iterations": (40_000,)} | ({"h2": (h2,)} if h2 else {})
    values, _ = ldpred(executor, x, y, options, implicit)

    ld, r = np.corrcoef(x.T), x.T @ y / x.std(axis=0) / y.std() / n
    h2 = h2 or np.mean(n * r * r - 1) * size / n / (ld * ld).sum(axis=0).mean()
    sets = np.array(list(itertools.product([0, 1], repeat=size)))
    for p, (mean, _, causal) in zip(options["p"], values, strict=True):
        logs, means = [], []
        for own in sets:
            prior = np.diag(own * h2 / size / p)
            density = stats.multivariate_normal.logpdf(r, cov=ld @ prior @ ld + ld / n)
            logs.append(density + stats.bernoulli.logpmf(own, p).sum())
            means.append(prior @ linalg.solve(ld @ prior + np.eye(size) / n, r))
        weights = special.softmax(logs)
        assert twins.distance(mean * x.std(axis=0) / y.std(), weights @ means) < 0.02
        assert_allclose(causal, weights @ sets, atol=0.02)


@pytest.mark.parametrize("size", [1500, 6000])
def test_ldpred2_auto_finds_the_polygenicity(executor, size):
    """In one task, and in rounds over several."""
    rng, n = np.random.default_rng(5), 3000
    x = rng.standard_normal((n, size), np.float32)
    x[:, 1::2] += x[:, ::2]
    x, causal = twins.residuals(x), rng.choice(size, 30, replace=False)
    genetic = x[:, causal] @ (rng.normal(size=30) / x[:, causal].std(axis=0))
    y = twins.residuals(0.3**0.5 * genetic / genetic.std() + 0.7**0.5 * rng.normal(size=n))
    options = {"p": (AUTO,), "iterations": (300,), "burn_in": (200,)}
    values, (found,) = ldpred(executor, x, y, options, size=100)
    known, _ = ldpred(executor, x, y, {"p": (30 / size,), "h2": (0.3,)}, size=100)
    assert found["converged"]
    assert 15 < found["p"] * size < 60
    assert twins.distance(x @ values[0, 0], x @ known[0, 0]) < 0.1


def test_brr_in_windows_learns_each_windows_variances(study):
    """One chromosome's window is a model of its own, in which the others are error."""
    counts = twins.imputed(study.counts)
    x, people = twins.residuals(counts), study.people.copy()
    rng = np.random.default_rng(0)
    people["y"] = x[:, :180] @ rng.normal(size=180) / 6 + rng.normal(size=600)
    y, settings = twins.residuals(people["y"].to_numpy()), {"r2": "auto", "iterations": 4000}
    found = gptl.fit(
        study.genotypes,
        people[["IID", "y"]],
        windows=(180, 100),
        method="brr",
        settings=settings,
        maf=0,
    )["y"].weights["effect_weight"]
    scale = 10 * y @ y / 599 * 0.25 / (x * x).sum() * 600
    for own in slice(0, 180), slice(720, 900):
        values, vectors = np.linalg.eigh(x[:, own].T @ x[:, own])
        pull = vectors.T @ x[:, own].T @ y
        v, noise = (
            each.ravel()[:, None]
            for each in np.meshgrid(np.geomspace(1e-4, 0.3, 150), np.geomspace(0.3, 30, 300))
        )
        means = pull / (values + noise / v)
        left = y @ y - means @ pull
        logs = (
            np.log1p(values * v / noise).sum(axis=1)
            + (599 * np.log(noise) + 10 * np.log(v) + scale / v)[:, 0]
        )
        expected = vectors @ (special.softmax(-(logs + left / noise[:, 0]) / 2) @ means)
        assert twins.distance(x[:, own] @ found[own], x[:, own] @ expected) < 0.05


def test_settings_that_cannot_be_learned_or_read(study, cli, tmp_path):
    words = ["fit", *study.words(), "--out", tmp_path]
    assert "bmm.r2=auto: it must be" in cli.refuses(*words, "--method", "bmm", "--set", "r2=auto")
    assert "'often' is not a number" in cli.refuses(
        *words, "--method", "ct", "--set", "threshold=often"
    )
