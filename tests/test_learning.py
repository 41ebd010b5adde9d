"""The methods that learn their prior, on traits whose architecture is known."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gptl_dask as gptl
import twins
from benchmarks.cohorts import haplotype_blocks
from gptl_dask.methods import features
from made import BLOCK, make_study, weights_frame


def effects_of(study, weights):
    table = weights.set_index("rsID")["effect_weight"]
    return table.reindex(study.variants["id"], fill_value=0).to_numpy()


def learned(fit, method):
    found = fit.run["methods"][method]["diagnostics"]
    assert found["converged"] == 1
    assert 0 < found["monte_carlo_error"] < 0.2
    return found


class Traits:
    """New traits for the wide study's people."""

    def __init__(self, study, seed=0):
        self.study, self.rng = study, np.random.default_rng(seed)
        self.x = twins.adjusted(study.counts)

    def effects(self, chance, h2):
        size = self.x.shape[1]
        drawn = self.rng.standard_normal(size) * (self.rng.random(size) < chance)
        return drawn * h2**0.5 / (self.x @ drawn).std()

    def pheno(self, effects, rows=slice(None)):
        genetic = self.x @ effects
        y = genetic + (1 - genetic.var()) ** 0.5 * self.rng.standard_normal(len(genetic))
        return self.study.people[["IID"]].assign(y=y)[rows]

    def fit(self, pheno, method, **more):
        given = {"prior": (), "covar": None, "ensemble": False, "maf": 0} | more
        return self.study.fit(pheno=pheno, method=method, **given)

    def r2(self, fit, effects):
        return (
            np.corrcoef(self.x @ effects_of(self.study, fit.weights), self.x @ effects)[0, 1] ** 2
        )


@pytest.fixture
def traits(wide):
    return Traits(wide)


@pytest.mark.parametrize(("chance", "least"), [(0.002, 1.5), (1, 0.9)])
def test_sparse_learns_the_architecture(traits, chance, least):
    effects = traits.effects(chance, 0.4)
    pheno = traits.pheno(effects, slice(1500))
    sparse, ridge = traits.fit(pheno, "sparse"), traits.fit(pheno, "brr", settings={"r2": 0.4})
    assert abs(learned(sparse, "sparse")["heritability"] - 0.4) < 0.1
    traits.x = traits.x[1500:]
    assert traits.r2(sparse, effects) > least * traits.r2(ridge, effects)


def test_posterior_sds_cover_the_effects(traits):
    effects = traits.effects(0.02, 0.5)
    fit = traits.fit(traits.pheno(effects), "sparse")
    errors, details = effects_of(traits.study, fit.weights) - effects, fit.details
    assert 0.8 < np.sum(errors**2) / np.sum(details["sparse_sd"].values ** 2) < 1.25
    largest = np.argsort(-details["sparse_probability_nonzero"].values)[:10]
    assert np.count_nonzero(effects[largest]) >= 3


@pytest.mark.parametrize("layout", [{"blocks": "dense"}, {"blocks": "auto", "windows": (200, 120)}])
def test_other_layouts_agree_with_blocks(study, layout):
    given = {"method": "adaptive", "ensemble": False}
    blocks, other = study.fit(**given), study.fit(**given, **layout)
    x = twins.adjusted(study.counts, study.covariates)
    scores = [x @ effects_of(study, fit.weights) for fit in (blocks, other)]
    assert np.corrcoef(scores)[0, 1] > 0.95
    assert abs(learned(other, "adaptive")["heritability"] - 0.5) < 0.1
    if "windows" not in layout:
        assert abs(learned(other, "adaptive")["error_variance"] - 0.5) < 0.1


def test_adaptive_learns_a_multiple_of_each_prior(traits):
    first, second, useless = (traits.effects(0.3, h2) for h2 in (0.25, 0.1, 0.3))
    pheno, variants = traits.pheno(first + second), traits.study.variants
    priors = [weights_frame(variants, each) for each in (first * 50, -second, useless)]
    fit = traits.fit(pheno, "adaptive", prior=priors)
    found, scales = learned(fit, "adaptive"), list(fit.run["prior_scale"].values())
    multiples = [found[f"multiple_prior_{k + 1}"] * scale for k, scale in enumerate(scales)]
    assert_allclose(np.multiply(multiples, [50, 1, 1]), [1, -1, 0], atol=0.15)
    assert traits.r2(fit, first + second) > 0.97


def test_a_useless_prior_does_no_harm_and_its_scale_none(traits):
    effects, variants = traits.effects(0.005, 0.3), traits.study.variants
    pheno, useless = traits.pheno(effects), traits.effects(0.005, 0.3)
    alone = traits.fit(pheno, "sparse")
    fits = [
        traits.fit(pheno, "adaptive", prior=weights_frame(variants, useless * c))
        for c in (1, 64, -1)
    ]
    assert min(traits.r2(fit, effects) for fit in fits) > 0.97 * traits.r2(alone, effects)
    # Its sign does count, since a slope within chance of 0 is taken as positive.
    assert_allclose(*(fit.weights["effect_weight"] for fit in fits[:2]), rtol=1e-6)


def test_a_prior_shows_where_the_effects_are_though_not_their_signs(traits):
    effects = traits.effects(0.02, 0.3)
    pheno, signs = traits.pheno(effects), traits.rng.choice([-1, 1], len(effects))
    fit = traits.fit(pheno, "adaptive", prior=weights_frame(traits.study.variants, effects * signs))
    assert learned(fit, "adaptive")["enrichment_prior_size"] > 0.5
    assert traits.r2(fit, effects) > 1.2 * traits.r2(traits.fit(pheno, "sparse"), effects)


@pytest.mark.parametrize("correlation", [0.95, 0.3, -0.9])
def test_joint_reports_heritability_and_genetic_correlation(traits, tmp_path, caplog, correlation):
    study, own = traits.study, traits.effects(0.004, 0.5)
    other = traits.rng.standard_normal(len(own)) * (own != 0)
    other -= own * ((traits.x @ other) @ (traits.x @ own)) / np.sum((traits.x @ own) ** 2)
    other *= 0.5**0.5 / (traits.x @ other).std()
    theirs = (correlation * own + (1 - correlation**2) ** 0.5 * other) * 0.8**0.5
    pheno = traits.pheno(theirs, slice(1000, None))
    # The source has other blocks and another unit, and lacks some variants.
    gptl.stats(
        study.genotypes, pheno.assign(y=30 * pheno["y"]), out=tmp_path / "source",
        extract=study.variants["id"][np.arange(len(own)) % 40 > 0].tolist(),
    )  # fmt: skip
    pheno = traits.pheno(own, slice(1000))
    fit = traits.fit(pheno, "joint", source_stats=tmp_path / "source")
    found = learned(fit, "joint")
    assert ("runs opposite" in caplog.text) == (correlation < 0)
    assert_allclose([found["heritability"], found["heritability_source"]], [0.5, 0.4], atol=0.1)
    assert abs(found["genetic_correlation_source"] - correlation) < 0.2
    assert traits.r2(fit, own) > traits.r2(traits.fit(pheno, "sparse"), own)


def test_joint_finds_the_target_s_own_tags_near_a_source_s_hits(traits, tmp_path, monkeypatch):
    study, theirs = traits.study, np.zeros(traits.x.shape[1])
    theirs[traits.rng.choice(len(theirs) - 40, 5)] = 1
    own = np.roll(theirs, 35)
    theirs, own = (b * h2**0.5 / (traits.x @ b).std() for b, h2 in ((theirs, 0.5), (own, 0.06)))
    gptl.stats(study.genotypes, traits.pheno(theirs, slice(700, None)), out=tmp_path / "s")
    phenos = [traits.pheno(own, slice(700)) for _ in range(4)]

    def mean_r2():
        fits = [traits.fit(each, "joint", source_stats=tmp_path / "s") for each in phenos]
        return np.mean([traits.r2(fit, own) for fit in fits])

    guided = mean_r2()
    monkeypatch.setattr(features, "_NEAR_HITS", 0)
    assert guided > 1.05 * mean_r2()


def test_the_ensemble_leans_on_bmm_where_no_effect_stands_out(traits):
    def shares(chance):
        effects = traits.effects(chance, 0.5)
        prior = weights_frame(traits.study.variants, effects + traits.effects(1, 0.5))
        given = {"prior": prior, "ensemble": True, "tune_fraction": 0.05}
        return traits.fit(traits.pheno(effects), "auto", **given).run["ensemble"]

    sparse, even = shares(0.002), shares(1)
    assert sparse["adaptive"] > 3 * sparse["bmm"]
    assert even["bmm"] > 3 * max(even["adaptive"], even["target_only"])


def test_one_large_effect_shows_a_source_with_the_wrong_allele(study, tmp_path, caplog):
    traits, effects = Traits(study), np.where(np.arange(900) == 500, 0.8, 0)
    gptl.stats(study.genotypes, traits.pheno(-effects, slice(300)), out=tmp_path / "s")
    fit = traits.fit(traits.pheno(effects, slice(300, None)), "joint", source_stats=tmp_path / "s")
    assert "runs opposite" in caplog.text
    assert learned(fit, "joint")["genetic_correlation_s"] < -0.5


def test_log_odds_stay_sound_for_a_score_that_predicts_nothing(study):
    rng, people = np.random.default_rng(0), study.people
    factors = []
    for _ in range(25):
        cases = rng.random(600) < 1 / (1 + np.exp((55 - people["age"]) / 6))
        pheno = people[["IID"]].assign(y=1 * cases)
        given = {"prior": (), "method": "sparse", "settings": {"iterations": 20}}
        factors.append(study.fit(pheno=pheno, tune_fraction=0.4, **given).run["log_odds_factor"])
    assert 4 < min(factors) < max(factors) < 12


def test_annotations_tell_where_the_effects_are(traits, tmp_path):
    ids = traits.study.variants["id"]
    marked, noise = traits.rng.random(len(ids)) < 0.05, traits.rng.normal(size=len(ids))
    effects = traits.effects(0.4 * marked, 0.35)
    pheno, table = traits.pheno(effects), pd.DataFrame({"SNP": ids, "CM": 0.5, "base": 1})
    table.assign(coding=marked, noise=noise, gene="APOE")[::-1].to_csv(
        tmp_path / "a.csv.gz", index=False
    )
    fit, plain = (traits.fit(pheno, "sparse", annotations=a) for a in (tmp_path / "a.csv.gz", None))
    found = learned(fit, "sparse")
    assert found["enrichment_annotation_coding"] > 2 > 2 * abs(found["enrichment_annotation_noise"])
    assert len([name for name in found if "annotation" in name]) == 2
    assert traits.r2(fit, effects) > 1.15 * traits.r2(plain, effects)

    listed = traits.fit(
        pheno, "sparse", annotations=pd.DataFrame({"rsID": ids[marked], "coding": 1})
    )
    assert traits.r2(listed, effects) > 1.15 * traits.r2(plain, effects)


@pytest.mark.parametrize(
    ("text", "method", "message"),
    [
        ("snp1 1\nsnp2 0\n", "auto", "needs a header"),
        ("SNP CHR\nsnp1 1\n", "auto", "has no annotation"),
        ("SNP a\nsnp1 1\nsnp2 exon\n", "auto", "line 3: 'exon' in column a"),
        ("SNP a\nsnp1 1\nsnp1 0\n", "auto", "disagree for snp1"),
        ("SNP a\nrs1 1\n", "auto", "names no variant"),
        ("SNP a\nsnp1 1\n", "bmm", "is for auto"),
    ],
)
def test_bad_annotations(cli, study, tmp_path, text, method, message):
    (tmp_path / "a").write_text(text)
    words = ["--annotations", tmp_path / "a", "--method", method, "--out", tmp_path / "out"]
    assert message in cli.refuses("fit", *study.words(), *words).replace("'snp1'", "snp1")


@pytest.mark.parametrize(
    ("blocks", "layout"), [(80, {}), (80, {"blocks": "auto", "windows": (90, 50)}), (20, {})]
)
def test_ridge_with_ld_between_blocks_equals_the_dense_fit(tmp_path, blocks, layout):
    study = make_study(tmp_path, samples=blocks * BLOCK // 20, blocks=blocks)
    given = {"ensemble": False, "maf": 0, "max_missing": 1, **layout}
    fit = study.fit(method="ridge", settings={"lambda": 300, "prior_scale": 0.5}, **given)
    x = twins.adjusted(study.counts, study.covariates)
    y, prior = twins.residuals(study.people["y"].to_numpy(), study.covariates), study.prior / 2
    dense = prior + x.T @ np.linalg.solve(x @ x.T + 300 * np.eye(len(x)), y - x @ prior)
    assert twins.distance(effects_of(study, fit.weights), dense, prior) < 1e-3
    assert 3 < fit.run["methods"]["ridge"]["diagnostics"]["passes"] < 40


def test_ridge_needs_genotypes(study, tmp_path):
    gptl.stats(**study.inputs(), blocks=study.folder / "blocks.bed", out=tmp_path / "s")
    with pytest.raises(gptl.GptlError, match="between blocks from the genotypes"):
        gptl.fit(stats=tmp_path / "s", method="ridge")


def test_ancestry_is_not_counted_once_for_each_block(tmp_path):
    study, rng = make_study(tmp_path, samples=1500, blocks=80), np.random.default_rng(3)
    ancestry = rng.beta(4, 4, 1500)
    counts = np.concatenate(list(haplotype_blocks(rng, [BLOCK] * 80, ancestry))).T.astype(float)
    traits = Traits(study.written(counts=counts))
    effects = traits.effects(0.004, 0.3)
    pheno = traits.pheno(effects)
    pheno["y"] += 2 * ancestry
    fit = traits.fit(pheno[:1000], "sparse")
    dense = traits.fit(pheno[:1000], "sparse", blocks="dense")
    assert fit.run["ld"]["components"] == 1
    scores = [traits.x[1000:] @ effects_of(study, each.weights) for each in (fit, dense)]
    r, best = np.corrcoef(pheno["y"][1000:], scores)[0, 1:]
    assert r > 0.95 * best
    assert 0.8 < np.polyfit(scores[0], pheno["y"][1000:], 1)[0] < 1.25

    covar = pheno[["IID"]].assign(share=ancestry)
    assert traits.fit(pheno, "sparse", covar=covar).run["ld"]["components"] == 0


def test_auto_refits_on_tuning_samples_that_add_much(study):
    def trained(**more):
        settings = {"iterations": 40, "alpha": 0} if "method" not in more else {}
        return study.fit(settings=settings, **more).run["samples"]["training"]

    assert trained(tune_fraction=0.3) == 600
    assert trained(tune_fraction=0.3, refit=False) == 420
    assert trained(tune_fraction=0.1) == 540
    assert trained(tune_fraction=0.3, method="gdes") == 420
