"""What must not change the weights, and what must not inflate the accuracy."""

import pickle

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import gptl_dask as gptl
import twins
from made import make_study, weights_frame

TUNING = [
    {},
    {"tune_fraction": 0.2},
    {"blocks": "dense", "folds": 3},
    {"blocks": "auto", "windows": (90, 50)},
]


@pytest.mark.parametrize("tuning", TUNING)
@pytest.mark.parametrize("by_list", [True, False])
def test_test_samples_do_not_reach_the_weights(study, tmp_path, monkeypatch, tuning, by_list):
    from gptl_dask.workflows import fit as workflow

    divide, seen = workflow.divide, []
    monkeypatch.setattr(
        workflow, "divide", lambda *a, **k: seen.append(divide(*a, **k)) or seen[-1]
    )
    split = {"test_keep": study.people["IID"][::4].tolist()} if by_list else {"test_fraction": 0.25}
    before = study.fit(**split, **tuning)

    rng, test = np.random.default_rng(0), seen[0].test
    counts, people = study.counts.copy(), study.people.astype({"age": float})
    counts[test] = rng.choice([0, 2, np.nan], (len(test), counts.shape[1]))
    people.loc[test, "y"] = np.where(
        rng.random(len(test)) < 0.3, np.nan, 1e3 * rng.normal(size=len(test))
    )
    people.loc[test, "age"] = np.where(
        rng.random(len(test)) < 0.3, np.nan, 500 * rng.random(len(test))
    )
    people.loc[test, "site"] = rng.choice(["abroad", "north"], len(test))
    after = study.written(tmp_path, counts=counts, people=people).fit(**split, **tuning)

    assert len(test) == 150
    assert_frame_equal(after.weights, before.weights, check_exact=True)
    assert before.accuracy["r"].iloc[-1] > 0.5 > after.accuracy["r"].iloc[-1]


def test_the_search_for_blocks_does_not_see_test_samples(wide, tmp_path):
    counts = wide.counts.copy()
    counts[:300] = counts[:300, :1]  # Complete LD everywhere.
    given = {
        "blocks": "auto",
        "test_keep": wide.people["IID"][:300].tolist(),
        "method": "gdes",
        "folds": 2,
    }
    before, after = wide.fit(**given), wide.written(tmp_path, counts=counts).fit(**given)
    assert before.run["ld"]["segments"] > 100
    assert_frame_equal(after.weights, before.weights, check_exact=True)


@pytest.mark.parametrize("blocks", [{}, {"blocks": "dense"}])
def test_the_priors_units_do_not_matter(study, blocks):
    expected = study.fit(**blocks).weights["effect_weight"]
    for factor in 1e-7, 254, -3:
        found = study.fit(prior=weights_frame(study.variants, factor * study.prior), **blocks)
        assert twins.distance(found.weights["effect_weight"], expected) < 1e-6


def test_a_prior_with_the_wrong_sign_is_named(study, caplog):
    study.fit(prior=weights_frame(study.variants, -study.prior), method="gdes")
    assert "Is its effect allele wrong?" in caplog.text


def test_row_order_and_the_counted_allele_do_not_matter(study, tmp_path):
    rng = np.random.default_rng(1)
    rows, columns, swap = rng.permutation(600), rng.permutation(900), rng.random(900) < 0.5
    variants = study.variants.assign(
        effect_allele=np.where(swap, "G", "A"), other_allele=np.where(swap, "A", "G")
    )
    other = study.written(
        tmp_path,
        counts=np.where(swap, 2 - study.counts, study.counts)[rows][:, columns],
        variants=variants.iloc[columns],
        people=study.people.iloc[rows],
        prior=np.where(swap, -study.prior, study.prior)[columns],
    )
    expected, found = study.fit(test_fraction=0.2), other.fit(test_fraction=0.2)
    assert_frame_equal(found.weights, expected.weights, check_exact=True)
    assert_frame_equal(found.accuracy, expected.accuracy, check_exact=True)


@pytest.fixture(scope="module")
def reference(wide):
    return wide.fit(blocks="auto", folds=2, test_fraction=0.1, threads=1)


@pytest.mark.parametrize(("threads", "chunk"), [(2, 77), (5, 4096)])
def test_threads_and_chunks_do_not_matter(wide, reference, tmp_path, threads, chunk):
    store = gptl.convert(wide.genotypes, tmp_path / "g", chunk_variants=chunk)
    found = wide.fit(genotypes=store, blocks="auto", folds=2, test_fraction=0.1, threads=threads)
    assert_frame_equal(found.weights, reference.weights, check_exact=True)
    assert_frame_equal(found.accuracy, reference.accuracy, check_exact=True)


def test_two_worker_processes_give_the_same_results_from_small_tasks(
    wide, reference, tmp_path, monkeypatch
):
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    )
    sizes, submit = [], Client.submit

    def measured(client, *arguments, **options):
        sizes.append(len(pickle.dumps((arguments, options))))
        return submit(client, *arguments, **options)

    monkeypatch.setattr(Client, "submit", measured)
    # Fifty sets of weights are 4 MB, so they cannot travel in the tasks.
    weights = [weights_frame(wide.variants, wide.prior * k) for k in range(1, 51)]
    with cluster, Client(cluster, set_as_default=False) as client:
        store = gptl.convert(wide.genotypes, tmp_path / "g", cluster=cluster.scheduler_address)
        found = wide.fit(genotypes=store, blocks="auto", folds=2, test_fraction=0.1, cluster=client)
        scores = gptl.score(store, weights, cluster=client)
        gwas = gptl.gwas(**wide.inputs(), cluster=client)["y"]
        executed = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert_frame_equal(found.weights, reference.weights, check_exact=True)
    assert_frame_equal(scores, gptl.score(store, weights), check_exact=True)
    assert_frame_equal(gwas, gptl.gwas(**wide.inputs())["y"], check_exact=True)
    assert len(executed) == 2
    assert min(executed.values()) > 10
    assert max(sizes) < 1_000_000


def test_the_seed_matters(study):
    assert not study.fit(seed=1).weights.equals(study.fit(seed=2).weights)


@pytest.mark.parametrize("tuning", [{}, {"tune_fraction": 0.4}, {"test_fraction": 0.4}])
def test_a_trait_with_no_heritability_has_no_accuracy(tmp_path, tuning):
    """z is the correlation in standard errors, so over 12 traits its mean has an error of 0.3."""
    z, tuned = [], []
    for seed in range(12):
        fit = make_study(tmp_path, 400, 5, seed, heritability=0).fit(**tuning)
        z.append(fit.accuracy["r"] * np.sqrt(fit.accuracy["n"]))
        tuned.append(
            float(fit.details["pr_tuning_r"].max()) * fit.run["samples"]["held_out"] ** 0.5
        )
    assert np.mean(z, axis=0).max() < 0.75
    assert np.max(z) < 3.5
    assert np.mean(z, axis=0)[3] < np.mean(tuned) - 0.4  # The tuned maximum is not what is shown.


def test_relatives_stay_together_so_shared_environment_is_not_accuracy(study, tmp_path):
    rng, family = np.random.default_rng(3), np.arange(600) // 4
    people = study.people.assign(
        FID=[f"f{k}" for k in family], y=rng.normal(size=150)[family] + 0.3 * rng.normal(size=600)
    )
    clones = study.written(tmp_path, counts=study.counts[family], people=people)
    people[["FID", "IID", "y"]].to_csv(tmp_path / "pheno.tsv", sep="\t", index=False)
    pairs = pd.DataFrame({"IID1": people["IID"], "IID2": people["IID"][4 * family].to_numpy()})
    given = {"method": "brr", "blocks": "dense", "settings": {"r2": [0.2, 0.5]}}
    by_fid, by_pairs = clones.fit(**given), clones.fit(groups=pairs, **given)
    ignored = clones.fit(groups=people[["IID"]].assign(family=people["IID"]), **given)
    assert_frame_equal(by_pairs.weights, by_fid.weights)
    assert abs(by_fid.accuracy["r"].iloc[-1]) < 0.25 < 0.6 < ignored.accuracy["r"].iloc[-1]


def test_test_accuracy_is_that_of_the_written_weights(study, tmp_path):
    test = study.people["IID"][:200].tolist()
    fit = study.fit(test_keep=test, out=tmp_path)
    scores = gptl.score(study.genotypes, tmp_path / "weights.tsv", keep=test)
    inputs = study.inputs()
    (row,) = gptl.evaluate(scores, inputs["pheno"], covar=inputs["covar"]).to_dict("records")
    final = fit.accuracy.iloc[-1]
    assert_allclose(
        [row[name] for name in ("n", "r", "r2_se", "slope")],
        final[["n", "r", "r2_se", "slope"]].to_numpy(float),
    )
