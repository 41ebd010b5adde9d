"""Splits, ensembles and measures of accuracy."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import gptl_dask as gptl
import twins
from gptl_dask.formats.relatives import from_fid, read_groups
from gptl_dask.methods.base import Team
from gptl_dask.tuning import ensemble, metrics
from gptl_dask.tuning.judge import Judge
from gptl_dask.tuning.splits import Groups, divide


@given(st.integers(0, 2**32), st.integers(2, 7), st.booleans())
def test_no_family_is_split(seed, folds, listed):
    rng = np.random.default_rng(seed)
    groups, usable = rng.integers(200, size=500), rng.random(500) < 0.9
    test = rng.random(500) < 0.1 if listed else 0.2
    common = (np.arange(500), usable, Groups(groups, 0 * groups))
    crossed = divide(*common, test=test, tune=None, refit=False, seed=seed).with_tuning(folds)
    held = divide(*common, test=test, tune=0.2, refit=True, seed=seed)
    for made in crossed, held:
        sets = [made.test, *made.parts]
        assert sum(len(set(groups[s])) for s in sets) == len(set(groups[np.concatenate(sets)]))
        assert usable[np.concatenate(sets)].all()
        assert listed or sum(map(len, sets)) == usable.sum()
    assert np.ptp([len(part) for part in crossed.parts]) <= 2
    assert 75 <= len(held.held_out[0]) <= 102


def same_family(groups):
    return pd.factorize(groups)[0].tolist()


@pytest.mark.parametrize(
    ("fids", "together"),
    [
        (["0"] * 60, False),
        (["EUR", "AFR"] * 30, False),
        ([f"pop{k % 8}" for k in range(800)], False),
        ([f"fam{k // 3}" for k in range(60)], True),
    ],
)
def test_the_fid_is_a_family_unless_it_is_a_placeholder_or_a_population(fids, together):
    found = from_fid(pd.DataFrame({"FID": fids, "IID": [f"p{k}" for k in range(len(fids))]}))
    assert same_family(found) == (
        same_family(np.array(fids)) if together else list(range(len(fids)))
    )


@pytest.mark.parametrize(
    "text",
    [
        "#FID1 IID1 FID2 IID2 KINSHIP\n0 a 0 b 0.25\n0 b 0 c 0.1\n0 c 0 d 0.01\n",
        "  FID1 IID1 FID2 IID2 PI_HAT\n 0 a 0 b 0.5\n 0 a 0 c 0.1\n 0 a 0 d 0.06\n",
        "ID1,ID2\na,mother\nmother,b\nc,a\n",
        "IID\tfamily\na\t1\nb\t1\nc\t1\nd\tNA\n",
        "f a 0 0 1 -9\nf b 0 0 1 -9\nf c 0 0 1 -9\ng d 0 0 1 -9\n",
    ],
)
def test_files_of_relatives(tmp_path, text):
    (tmp_path / "r").write_text(text)
    samples = pd.DataFrame({"FID": "0", "IID": list("abcde")})
    assert same_family(read_groups(tmp_path / "r", samples)) == [0, 0, 0, 1, 2]


def test_a_table_of_no_pairs_means_no_relatives(tmp_path):
    (tmp_path / "r").write_text("#FID1\tIID1\tFID2\tIID2\tKINSHIP\n")
    assert same_family(
        read_groups(tmp_path / "r", pd.DataFrame({"FID": "0", "IID": list("abc")}))
    ) == [0, 1, 2]


def best_of(scores, eligible=True):
    return ensemble.Member(scores, [Team({"": range(scores.shape[1])})], eligible)


def test_the_ensemble_is_least_squares_without_negative_weights():
    rng = np.random.default_rng(0)
    scores = twins.residuals(rng.normal(size=(400, 4))) * [1, 1e3, 1e-3, 1]
    y = twins.residuals(scores @ [0.5, 2e-3, -400, 1] + rng.normal(size=400))
    members = [best_of(scores[:, columns], columns != [3]) for columns in ([0], [2, 1], [2], [3])]
    choice = ensemble.choose(Judge.of(y), members, True)
    assert [pick.candidates for pick in choice.picks] == [[0], [1], [0], [0]]
    assert_allclose(choice.weights, [*np.linalg.lstsq(scores[:, :2], y)[0], 0, 0], rtol=1e-3)
    alone = ensemble.choose(Judge.of(y), members, False)
    assert_allclose(alone.weights, [0, np.linalg.lstsq(scores[:, [1]], y)[0][0], 0, 0])


def test_a_folds_own_trait_has_no_part_in_its_cross_fitted_score():
    rng, folds = np.random.default_rng(1), np.arange(200) % 5
    members, y = [best_of(rng.normal(size=(200, 50))) for _ in range(3)], rng.normal(size=200)
    overall = ensemble.choose(Judge.of(y), members, True)
    before = ensemble.cross_fitted(Judge.of(y), members, True, folds, overall)
    after = ensemble.cross_fitted(
        Judge.of(np.where(folds == 2, -9 * y, y)), members, True, folds, overall
    )
    assert (before[folds == 2] == after[folds == 2]).all()
    assert (before[folds != 2] != after[folds != 2]).any()


def test_errors_and_intervals_match_the_spread_over_repeats():
    rng, rows = np.random.default_rng(2), []
    covariance = np.array([[1, 0.3, 0.4], [0.3, 1, 0.8], [0.4, 0.8, 1]])
    for _ in range(600):
        values = twins.residuals(rng.multivariate_normal(np.zeros(3), covariance, 500))
        given = (values[:, 0], values[:, 1:], 499)
        rows.append(
            metrics.accuracy(Judge.of(given[0]), given[1], len(given[0]), given[2])
            .join(metrics.intervals(*given))
            .iloc[1]
        )
    rows = pd.DataFrame(rows)
    assert_allclose(rows["r2_se"].mean(), rows["r2"].std(), rtol=0.1)
    assert 0.92 < ((rows["r_low"] < 0.4) & (rows["r_high"] > 0.4)).mean() < 0.98
    assert 0.92 < ((rows["r2_gain_low"] < 0.07) & (rows["r2_gain_high"] > 0.07)).mean() < 0.98


def test_evaluate_by_stratum(cli, study, tmp_path):
    scores = gptl.score(study.genotypes, study.folder / "prior.tsv", out=tmp_path / "s.tsv")
    study.people[::-1].to_csv(tmp_path / "p.csv", index=False)
    cli("evaluate", "--scores", tmp_path / "s.tsv", "--pheno", tmp_path / "p.csv", "--trait", "y",
        "--strata", "site", "--out", tmp_path / "e.tsv")  # fmt: skip
    found = pd.read_table(tmp_path / "e.tsv", index_col="stratum")
    assert found.index.tolist() == ["all", "east", "north", "south"]
    east = (
        scores["prior"][study.people["site"] == "east"],
        study.people.query("site == 'east'")["y"],
    )
    expected = stats.pearsonr(*east)
    assert_allclose(
        found.loc["east", ["r", "r_low", "r_high"]].to_numpy(float),
        [expected.statistic, *expected.confidence_interval()],
    )
    assert_allclose(found.loc["east", "slope"], stats.linregress(*east).slope)


def similar_scores(rng, n):
    """The first is the best of ten, and the trait is weakly heritable."""
    genetic = rng.standard_normal((n, 1))
    scores = 0.15 * (genetic + rng.standard_normal((n, 10)) * np.linspace(0.5, 3, 10))
    y = 0.2 * genetic[:, 0] + rng.standard_normal(n)
    return Judge.of(y - y.mean()), scores - scores.mean(axis=0)


def test_expected_weights_steady_few_samples_and_yield_to_many():
    rng = np.random.default_rng(0)
    (judge, scores), right, wrong = similar_scores(rng, 400_000), *np.eye(10)[[0, -1]]

    def r2(n, expected):
        rows = [np.arange(400_000) // n == k for k in range(min(40, 400_000 // n))]
        fits = [
            ensemble.regress(judge[own], scores[own], signed=False, expected=expected)
            for own in rows
        ]
        return np.mean(judge.correlations(scores @ np.array(fits).T) ** 2)

    best = r2(400_000, None)
    assert r2(200, right) > 0.9 * best > 0.75 * best > r2(200, None)
    assert r2(400_000, wrong) > 0.995 * best


def test_a_refit_on_many_more_samples_leans_on_the_expected_weights():
    judge, scores = similar_scores(np.random.default_rng(1), 50_000)
    members = [
        ensemble.Member(scores[:, [k]], [Team({"": [0]})], True, 1.0 * (k == 3)) for k in (0, 3)
    ]
    choice = ensemble.choose(judge, members, True)
    expected = np.array([0, 1.0])
    assert_allclose(ensemble.for_refit(judge, members, choice, expected, 0.8), choice.weights)
    slope = np.linalg.lstsq(scores[:, [3]], judge.response)[0][0]
    wanted = 0.25 * choice.weights + [0, 0.75 * slope]
    assert_allclose(ensemble.for_refit(judge, members, choice, expected, 0.25), wanted, rtol=0.02)
