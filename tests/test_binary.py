"""Cases and controls, and accuracy over repeated splits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import gptl_dask as gptl
import twins
from gptl_dask.tuning import binary
from gptl_dask.tuning.splits import Groups, divide


def logistic(cases, *columns):
    x = np.column_stack([np.ones(len(cases)), *columns])

    def loss(b):
        return np.logaddexp(0, x @ b).sum() - cases @ x @ b, x.T @ (special.expit(x @ b) - cases)

    found = optimize.minimize(loss, np.zeros(x.shape[1]), jac=True, tol=1e-10)
    return found.x[-1], -found.fun, x @ found.x


def evaluated(cases, scores, covariate=None, **more):
    ids = pd.DataFrame({"IID": [f"p{k}" for k in range(len(cases))]})
    covar = None if covariate is None else ids.assign(age=covariate)
    return gptl.evaluate(ids.assign(**scores), ids.assign(y=cases), covar=covar, **more)


def test_the_measures_are_those_of_logistic_regressions():
    rng, n = np.random.default_rng(0), 3000
    age = rng.normal(size=n)
    score = 3 * rng.normal(size=n) + age
    cases = (rng.random(n) < special.expit(0.2 * score + 0.7 * age - 1)) * 1
    found = evaluated(cases + 1, {"s": score}, age).iloc[0]
    own = twins.residuals(score, age[:, None])
    (slope, full, odds), (_, base, base_odds) = logistic(cases, age, own), logistic(cases, age)
    null = logistic(cases)[1]

    def auc(values):
        u = stats.mannwhitneyu(values[cases == 1], values[cases == 0]).statistic
        return u / cases.sum() / (n - cases.sum())

    gain = (np.exp(2 * (null - base) / n) - np.exp(2 * (null - full) / n)) / -np.expm1(2 * null / n)
    rank = stats.rankdata(own) / n
    expected = {
        "slope": slope, "cases": cases.sum(), "auc": auc(odds),
        "auc_gain": auc(odds) - auc(base_odds),
        "nagelkerke_r2": gain, "or_per_sd": np.exp(slope * own.std(ddof=1)),
        "or_top_5": np.exp(logistic(cases, age, (rank > 0.05) & (rank <= 0.95), rank > 0.95)[0]),
    }  # fmt: skip
    assert_allclose(found[list(expected)].to_numpy(float), list(expected.values()), rtol=1e-4)
    assert np.isnan(found["liability_r2"])


@pytest.mark.parametrize("controls", [1, 0.03])
def test_liability_r2_is_that_of_the_liability_however_cases_are_sampled(controls):
    rng = np.random.default_rng(1)
    score = rng.normal(size=600_000 if controls < 1 else 150_000)
    cases = 0.2**0.5 * score + 0.8**0.5 * rng.normal(size=len(score)) > stats.norm.isf(0.03)
    taken = cases | (rng.random(len(score)) < controls)
    found = evaluated(cases[taken] * 1, {"s": score[taken]}, prevalence=0.03)
    assert_allclose(found["liability_r2"], 0.2, rtol=0.06)


def test_a_reversed_score_has_the_opposite_auc():
    score = np.random.default_rng(0).normal(size=(500, 1))
    cases = score[:, 0] + np.random.default_rng(1).normal(size=500) > 0
    found = binary.measures(cases, np.full((500, 1), 500**-0.5), (score - score.mean()) * [1, -1])
    assert found["auc"][0] > 0.75
    assert_allclose(found["auc"].sum(), 1)


def test_scores_that_separate_or_are_constant_get_no_odds_ratio():
    cases = np.arange(200) % 2
    found = evaluated(cases, {"perfect": cases + np.linspace(0, 0.5, 200), "flat": 1.0})
    assert found["auc"].tolist() == [1, 0.5]
    assert found[["or_per_sd", "or_top_10", "slope"]].isna().all(axis=None)


def test_a_prevalence_needs_a_binary_trait_and_is_a_share():
    values = np.arange(40.0)
    with pytest.raises(gptl.GptlError, match="there are 0"):
        evaluated(values, {"s": values}, prevalence=0.1)
    with pytest.raises(gptl.GptlError, match="between 0 and 1"):
        evaluated(values % 2, {"s": values}, prevalence=5)
    with pytest.raises(gptl.GptlError, match="names 'z'"):
        evaluated(values % 2, {"s": values}, prevalence={"z": 0.1})


@pytest.mark.parametrize("seed", range(5))
def test_splits_share_out_the_cases(seed):
    everyone = np.arange(1000)
    cases = np.random.default_rng(seed).permutation(1000) < 25
    made = divide(
        everyone,
        everyone >= 0,
        Groups(everyone, cases * 1),
        test=0.2,
        tune=None,
        refit=False,
        seed=seed,
    ).with_tuning(4)
    assert [(len(part), cases[part].sum()) for part in (made.test, *made.parts)] == [(200, 5)] * 5
    assert cases[np.concatenate(made.held_out)][made.half(0)].sum() == 10


@pytest.fixture(scope="module")
def disease(tmp_path_factory):
    """A logistic model, so that the true log-odds are known."""
    folder = tmp_path_factory.mktemp("disease")
    made = gptl.simulate(
        folder, cohort={"a": (8000, "AFR")}, variants=200, model="prscsx", causal=15
    )
    odds = made.genetic["a"]["trait"].to_numpy()
    cases = np.random.default_rng(0).random(8000) < special.expit(odds - 1.8)
    return folder / "a", made.pheno["a"].assign(trait=cases * 1), odds, made.effects.iloc[:, :6]


@pytest.mark.parametrize(
    "more",
    [
        {"method": "pr", "settings": {"alpha": 1}, "tune_fraction": 0.3},
        {
            "method": "pr",
            "settings": {"alpha": 0, "lambda": 1e9, "prior_scale": 1},
            "ensemble": False,
        },
    ],
)
def test_weights_are_log_odds(disease, more):
    genotypes, pheno, odds, truth = disease
    fit = gptl.fit(genotypes, pheno, prior=truth, test_fraction=0.2, prevalence=0.1, **more)[
        "trait"
    ]
    score = gptl.score(genotypes, fit.weights)["weights"]
    assert_allclose(
        stats.linregress(score, odds).slope, 1, rtol=0.15 if "tune_fraction" in more else 1e-3
    )
    assert fit.run["units"] == "log-odds"
    final = fit.accuracy.iloc[-1]
    assert 0.75 < final["slope"] < 1.25
    assert final["auc"] > 0.63
    assert final["liability_r2"] > final["r2"]


def test_stored_statistics_of_cases_give_log_odds_too(disease, tmp_path):
    genotypes, pheno, odds, _ = disease
    gptl.stats(genotypes, pheno, out=tmp_path / "s.zarr")
    fit = gptl.fit(stats=tmp_path / "s.zarr")["trait"]
    score = gptl.score(genotypes, fit.weights)["weights"]
    assert fit.run["units"] == "log-odds"
    assert 0.8 < stats.linregress(score, odds).slope < 1.2


def test_repeated_halves_tune_on_one_and_test_on_the_other(study, cli, tmp_path):
    tune = study.people["IID"][200:].tolist()
    given = {"method": "gdes", "tune_keep": tune, "ensemble": False}
    once, many = (study.fit(**given, **more) for more in ({}, {"repeats": 60}))
    assert many.weights.equals(once.weights)
    assert set(zip(many.accuracy["set"], many.accuracy["n"], strict=True)) == {("repeated", 200)}
    assert_allclose(many.accuracy["r"], once.accuracy["r"], atol=0.03)

    noise = study.people[["IID"]].assign(y=np.random.default_rng(0).normal(size=600))
    null = study.fit(pheno=noise, method="pr", tune_keep=tune, repeats=60)
    assert null.details["pr_tuning_r"].max() > null.accuracy["r"].iloc[-1] + 0.03
    words = ["fit", *study.words(), "--out", tmp_path, "--repeats", 5]
    assert "from the test set" in cli.refuses(*words, "--test-fraction", 0.2)
    assert "there are none" in cli.refuses(*words, "--method", "brr")
