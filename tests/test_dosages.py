"""Dosages through every pass, against float64 twins and plink2."""

import subprocess

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import gptl_dask as gptl
import twins
from benchmarks.cohorts import variant_table
from gptl_dask.kernels import buffers, dosages
from gptl_dask.kernels.ld import times
from gptl_dask.passes import crossproducts
from gptl_dask.passes.design import make_design
from gptl_dask.passes.moments import moments
from gptl_dask.passes.panel import Panel
from gptl_dask.passes.scoring import centred_scores, score_panel
from gptl_dask.stores.genotypes import open_genotypes
from gptl_dask.variants.segments import blocks, windows
from made import awkward_counts
from written import WRITERS, blurred, write_bgen, write_pgen, write_vcz


def panel_of(folder, rng, n, p, missing):
    """A shuffled, partly flipped view with an absent variant, and what it should read as."""
    counts = blurred(rng, awkward_counts(rng, n, p, missing))
    counts[:, p // 2] = 40 / 127  # Constant, but not whole.
    calls = open_genotypes(write_pgen(folder / "g", counts)).calls
    rows, flip = rng.permutation(p), rng.random(p) < 0.5
    rows[7:8] = -1
    counts = np.where(rows < 0, np.nan, counts[:, rows])
    assert calls.dosages
    return Panel(calls, rows, flip), np.where(flip, 2 - counts, counts)


def dense(ld):
    return times(ld, np.eye(ld.size, dtype=np.float32))


@pytest.mark.parametrize(
    ("n", "p", "missing", "kind"),
    [
        (9, 1, 0, "dense"),
        (33, 257, 0.6, "blocks"),
        (513, 7, 0, "windows"),
        (127, 600, 0.02, "blocks"),
        (40, 1300, 0.02, "dense"),
        (40, 1300, 0.001, "windows"),
        (7000, 300, 0.02, "dense"),
    ],
)
def test_each_folds_statistics_equal_recomputation(
    tmp_path, monkeypatch, executor, n, p, missing, kind
):
    rng = np.random.default_rng([n, p])
    panel, counts = panel_of(tmp_path, rng, n + 3, p, missing)
    parts = np.array_split(rng.permutation(n + 3)[:n], 3)
    member = np.vstack([~np.eye(3, dtype=bool), np.ones(3, bool)])
    covariates = rng.normal(size=(n + 3, 2))
    design = make_design(n + 3, parts, covariates[np.concatenate(parts)], member)
    rows = [design.split_samples(split) for split in range(4)]
    y = [twins.residuals(rng.normal(size=(len(own), 3)), covariates[own]) for own in rows]
    segments = {
        "dense": blocks([0], p),
        "blocks": blocks(np.unique([0, 1 % p, *rng.integers(p, size=3)]), p),
        "windows": windows(variant_table(p, 2), p // 3 + 2, p // 5 + 1),
    }[kind]
    monkeypatch.setattr(crossproducts, "TASK_ENTRIES", 1000)
    monkeypatch.setattr(buffers, "SMALL", 0)
    monkeypatch.setattr(buffers, "left", lambda: 0)
    full = design.with_responses(y)
    stored, found = crossproducts.store_ld(executor, panel, segments, full)
    assert_array_equal(moments(executor, panel, full, "").xy, found.xy)

    for split, own in enumerate(rows):
        x = twins.adjusted(counts[own], covariates[own])
        assert_allclose(found.mean[split], twins.means(counts[own]), atol=1e-12)
        assert_allclose(found.missing[split], np.isnan(counts[own]).mean(axis=0), atol=1e-12)
        assert_allclose(found.diagonal[split], (x * x).sum(axis=0), atol=1e-8 * n)
        assert not found.diagonal[split, (x * x).sum(axis=0) < 1e-12].any()
        assert_allclose(found.xy[split], x.T @ y[split], atol=1e-8 * n)
        run = range(len(segments) // 2 * (split % 2), len(segments))
        sources = [stored[split], crossproducts.ComputedLd(panel, design, split)]
        sources += [crossproducts.ImplicitLd(panel, design, split)] * (n * p < 50_000)
        for index, *matrices in zip(run, *(s.load(segments, run) for s in sources), strict=True):
            block = x[:, segments.span(index)]
            assert_allclose(dense(matrices[0]), block.T @ block, rtol=2e-7, atol=1e-9 * n)
            assert (dense(matrices[1]) == dense(matrices[0])).all()
            for implicit in matrices[2:]:
                assert_allclose(dense(implicit), block.T @ block, atol=1e-6 * n)


def test_the_largest_raw_sums_are_exact():
    """Nearly every product is ±127², and their sums pass 2³¹."""
    n, rng = 512 * 281, np.random.default_rng(0)
    stored = np.array([[254], [0], [254]]) + np.array([[-1], [1], [-3]]) * (
        rng.random((3, n)) < 0.01
    )
    tile = dosages.arrange(stored.astype(np.uint8), np.zeros(3, bool), np.arange(n))
    z, bounds, three = stored - 127, np.array([0, n]), slice(0, 3)
    assert_array_equal(
        dosages.called_products(tile, tile, three, three, bounds)[0, :3, :3], z @ z.T
    )
    assert_array_equal(dosages.count(tile, bounds)[0, 1, :3], (z * z).sum(axis=1))


@pytest.mark.parametrize(
    ("n", "p", "missing", "columns"),
    [(9, 1, 0, 1), (31, 257, 0.6, 9), (513, 600, 0.02, 17), (2100, 5, 0.02, 8)],
)
def test_scores_equal_a_matrix_product(tmp_path, executor, n, p, missing, columns):
    rng = np.random.default_rng([n, p])
    panel, counts = panel_of(tmp_path, rng, n, p, missing)
    samples, weights = rng.permutation(n)[: n - 2], rng.normal(size=(p, columns))
    mean = np.where(rng.random((p, columns)) < 0.2, np.nan, rng.uniform(0, 2, (p, columns)))
    fill = np.where(np.isnan(mean), twins.means(counts[samples])[:, None], mean)
    expected = [
        twins.imputed(counts[samples], f) @ w for f, w in zip(fill.T, weights.T, strict=True)
    ]
    found = score_panel(executor, panel, samples, weights, mean, "")
    assert_allclose(found.T, expected, atol=1e-11)
    centre = rng.uniform(0, 2, p)
    single = centred_scores(panel, samples, weights.astype(np.float32), centre[:, None])
    assert_allclose(single, (twins.imputed(counts[samples], centre) - centre) @ weights, atol=1e-4)


@pytest.fixture(scope="module")
def imputed(study, tmp_path_factory):
    """The study with fractional dosages, and its files by format."""
    folder, counts = (
        tmp_path_factory.mktemp("imputed"),
        blurred(np.random.default_rng(0), study.counts),
    )
    files = {kind: write(folder / kind, counts, study.variants) for kind, write in WRITERS.items()}
    return counts, files


def results(study, genotypes, **options):
    gwas = gptl.gwas(**study.inputs(genotypes=genotypes), **options)["y"]
    return gwas, gptl.score(genotypes, study.folder / "prior.tsv", **options)


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert_frame_equal(ours, theirs, check_exact=True)


@pytest.mark.parametrize("kind", WRITERS)
def test_the_gwas_and_scores_use_the_dosages(study, imputed, tmp_path, kind):
    counts, files = imputed
    gwas, scores = found = results(study, files[kind], threads=2)
    x = twins.adjusted(counts, study.covariates)[:, study.variants["id"].isin(gwas["rsid"])]
    y = twins.residuals(study.people["y"].to_numpy(), study.covariates)
    assert len(gwas) > 880
    assert_allclose(gwas["beta"], x.T @ y / (x * x).sum(axis=0), rtol=1e-8)
    assert_allclose(scores["prior"], twins.imputed(counts) @ study.prior, atol=1e-11)
    store = gptl.convert(files[kind], tmp_path / "g", chunk_variants=101)
    assert store["call_dosage"].dims == ("variants", "samples")
    assert_same(results(study, store, threads=1), found)


def weights_of(study, genotypes, out, **options):
    study.fit(genotypes=genotypes, method="pr", settings={"alpha": 0}, out=out, **options)
    return pd.read_table(out / "weights.tsv")


def test_hard_calls_stored_as_dosages_give_the_same_fit(study, tmp_path):
    path = write_bgen(tmp_path / "g", study.counts, study.variants, bits=8)
    ours, theirs = (
        weights_of(study, source, tmp_path / name)
        for name, source in {"a": path, "b": study.genotypes}.items()
    )
    assert_frame_equal(ours, theirs, rtol=1e-6, atol=0)
    assert np.abs(ours["effect_weight"] - study.prior).max() > 0.01


@pytest.mark.parametrize("kind", WRITERS)
def test_the_allele_counted_and_the_order_of_samples_change_nothing(study, tmp_path, kind):
    rng = np.random.default_rng(1)
    # Eighths are exact in a .pgen and as floats, and 0.5 and 1.5 lie halfway between two bytes.
    counts = np.clip(study.counts + rng.integers(-4, 5, study.counts.shape) / 8, 0, 2)
    if kind == "bgen":
        counts = 1 + np.rint((counts - 1) * 65535) / 65535
    swap, order = rng.random(900) < 0.5, rng.permutation(600)
    variants, alleles = study.variants.copy(), ["effect_allele", "other_allele"]
    variants.loc[swap, alleles] = variants.loc[swap, alleles[::-1]].to_numpy()
    swapped = np.where(swap, 2 - counts, counts)[order]
    one = WRITERS[kind](tmp_path / "a", counts, study.variants)
    two = WRITERS[kind](tmp_path / "b", swapped, variants, study.people["IID"][order])
    (gwas, scores), (other_gwas, other_scores) = results(study, one), results(study, two)
    assert_same([other_gwas], [gwas])
    assert_array_equal(other_scores["prior"], scores["prior"][order])
    if kind == "pgen":
        fits = [weights_of(study, g, tmp_path / g.stem, threads=t) for g, t in [(one, 1), (two, 2)]]
        assert_same(fits[:1], fits[1:])


def test_stats_of_dosages(cli, study, imputed, tmp_path):
    counts, files = imputed
    cli("stats", *study.words(genotypes=files["pgen"]), "--maf", 0, "--out", tmp_path / "s")
    store = gptl.open_store(tmp_path / "s")
    x = twins.adjusted(counts, study.covariates)
    y = twins.residuals(study.people["y"].to_numpy(), study.covariates)
    assert_allclose(store["xy"].values[:, 0], x.T @ y, atol=1e-8)


def test_a_worker_in_another_process_reads_every_format(study, imputed, tmp_path):
    hard = write_vcz(tmp_path / "hard", study.counts, study.variants, dosages=False)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=1, threads_per_worker=2, processes=True, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        for path in [*imputed[1].values(), hard]:
            assert_same(results(study, path, cluster=client, work=tmp_path), results(study, path))


def test_plink2_gives_the_same_gwas_scores_and_dosages(plink2, study, tmp_path):
    def run(*words):
        words = [plink2, *map(str, words), "--out", tmp_path / "p"]
        subprocess.run(words, check=True, capture_output=True)

    counts = blurred(np.random.default_rng(2), np.nan_to_num(study.counts))
    run("--bgen", write_bgen(tmp_path / "g", counts, study.variants), "ref-first", "--make-pgen")
    study.people.to_csv(tmp_path / "t.tsv", sep="\t", index=False)
    run(
        "--pfile", tmp_path / "p", "--pheno", tmp_path / "t.tsv", "--pheno-name", "y",
        "--covar", tmp_path / "t.tsv", "--covar-name", "age", "site",
        "--glm", "hide-covar", "omit-ref", "--export", "A",
        "--score", study.folder / "prior.tsv", 1, 4, 6, "header", "cols=+scoresums",
    )  # fmt: skip
    # plink2 holds dosages to 1/16384, and prints them to that precision.
    exported = 2 - pd.read_table(tmp_path / "p.raw").iloc[:, 6:].to_numpy()
    theirs = pd.read_table(tmp_path / "p.y.glm.linear", index_col="ID")
    sums = pd.read_table(tmp_path / "p.sscore")["SCORE1_SUM"]
    for path in tmp_path / "p.pgen", tmp_path / "g.bgen":
        assert_allclose(gptl.open_calls(path).values.T, exported, atol=1e-4)
        gwas, scores = results(study, path)
        own = theirs.loc[gwas["rsid"]]
        assert_allclose(gwas["beta"] / gwas["standard_error"], own["T_STAT"], atol=1e-3)
        assert_allclose(gwas["standard_error"], own["SE"], rtol=1e-4)
        assert_allclose(scores["prior"], sums, atol=1e-3 * sums.std())
