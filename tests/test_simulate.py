"""Simulated genotypes against real ones, and simulated traits against their models."""

import numpy as np
import pandas as pd
import pytest
from bed_reader import open_bed
from numpy.testing import assert_allclose

import gptl_dask as gptl
import twins

COHORTS = {
    "eur": (1501, "EUR"),
    "afr": (1502, "AFR"),
    "eas": (500, "EAS"),
    "mixed": (1503, {"AFR": 0.7, "EUR": 0.3}),
    "more": (500, "EUR"),
}


def counts_of(prefix):
    return open_bed(f"{prefix}.bed", num_threads=1).read(dtype="float32")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    result = gptl.simulate(
        folder,
        cohort=COHORTS,
        variants=12_001,
        chromosomes=10,
        causal=300,
        correlation=0.6,
        traits=3,
    )
    return folder, result, {name: counts_of(folder / name) for name in COHORTS}


def decay(counts, position):
    """The mean r² of common variants, by their distance."""
    common = np.abs(counts.mean(axis=0) - 1) < 0.9
    x, position = twins.residuals(counts[:, common]), position[common]
    x /= np.linalg.norm(x, axis=0)
    lags = range(1, 120)
    r2 = np.concatenate([np.einsum("ij,ij->j", x[:, k:], x[:, :-k]) ** 2 for k in lags])
    apart = np.concatenate([position[k:] - position[:-k] for k in lags])
    bins = pd.cut(apart, [0, 10e3, 30e3, 100e3, 250e3])
    return pd.Series(r2 - 1 / len(x)).groupby(bins, observed=False).mean().to_numpy()


@pytest.fixture(scope="module")
def real(shared):
    """Chromosome 22 of the 1000 Genomes, by continent."""
    prefix = shared / "data/1kg-chr22/phase1_chr22"
    calls, people = gptl.open_calls(prefix), pd.read_table(f"{prefix}.pop.tsv", index_col="IID")
    continent, counts = people["super_pop"][calls["sample_id"].values].to_numpy(), calls.values.T
    groups = {name.lower(): counts[continent == name] for name in ("EUR", "AFR", "EAS")}
    return groups, calls["variant_position"].values


def test_ld_decays_as_in_real_europeans_and_faster_in_africans(made, real):
    folder, _, counts = made
    position = open_bed(folder / "eur.bed").bp_position
    european, african = (decay(counts[name][:400], position) for name in ("eur", "afr"))
    assert_allclose(european, decay(real[0]["eur"], real[1]), rtol=0.35)
    assert (african < 0.75 * european).all()


def test_ancestries_differ_as_the_continents_do(made, real):
    def fst(groups, *pair):
        a, b = (np.nanmean(groups[name], axis=0) / 2 for name in pair)
        return np.sum((a - b) ** 2) / np.sum(a + b - 2 * a * b)

    counts = made[2]
    for pair in ("eur", "afr"), ("eas", "afr"), ("eur", "eas"):
        assert_allclose(fst(counts, *pair), fst(real[0], *pair), atol=0.03)
    assert fst(counts, "eur", "more") < 0.002
    f = counts["afr"].mean(axis=0) / 2
    assert_allclose((counts["afr"] == 1).mean(), np.mean(2 * f * (1 - f)), rtol=0.01)


def test_admixed_people_have_the_ancestry_that_is_written(made):
    folder, _, counts = made
    european, african = (counts[name].mean(axis=0) for name in ("eur", "afr"))
    gap = european - african
    found = (counts["mixed"] - african) @ gap / (gap @ gap)
    written = pd.read_table(folder / "mixed.covar.tsv")["EUR"]
    assert_allclose([written.mean(), found.mean()], 0.3, atol=0.02)
    assert_allclose(np.polyfit(written, found, 1)[0], 1, atol=0.08)


def test_traits_follow_the_model(made):
    folder, result, counts = made
    effects, ids = pd.read_table(folder / "effects.tsv"), open_bed(folder / "eur.bed").sid
    assert set(ids) - set(effects["rsID"]) == set((folder / "typed.txt").read_text().split())
    by_cohort = effects.pivot(index=["trait", "rsID"], columns="cohort", values="effect_weight")
    assert len(by_cohort) == 900
    assert by_cohort["eur"].equals(by_cohort["more"])
    assert_allclose(by_cohort.corr().loc["eur", ["afr", "mixed"]], 0.6, atol=0.07)
    for name in "eur", "mixed":
        own = effects.query("cohort == @name and trait == 'trait2'")
        rows, first = pd.Index(ids).get_indexer(own["rsID"]), open_bed(folder / "eur.bed").allele_1
        weights = own["effect_weight"] * np.where(first[rows] == own["effect_allele"], 1, -1)
        genetic = twins.residuals(counts[name][:, rows].astype(float) @ weights)
        assert_allclose(pd.read_table(folder / f"{name}.genetic.tsv")["trait2"], genetic, atol=1e-9)
        assert_allclose(genetic.var() / result.pheno[name]["trait2"].var(), 0.4, rtol=0.1)


def test_a_cohort_depends_on_its_name_and_the_seed_alone(cli, tmp_path):
    words = [
        "simulate",
        "--variants",
        700,
        "--chromosomes",
        3,
        "--causal",
        5,
        "--cohort",
        "a=50:AFR=.5,sas=.5",
    ]
    cli(*words, "--out", tmp_path / "one", "--threads", 1)
    cli(*words, "--out", tmp_path / "two", "--cohort", "b=20:EAS")
    cli(*words, "--out", tmp_path / "three", "--seed", 2)
    one, two, three = ((tmp_path / name / "a.bed").read_bytes() for name in ("one", "two", "three"))
    assert one == two != three


def test_traits_on_given_genotypes(study, cli, tmp_path):
    people = study.people.assign(half=np.arange(600) % 2)
    people.to_csv(tmp_path / "people.csv", index=False)
    halves = [
        f"--genotypes=h{k}={study.genotypes}:keep={tmp_path}/people.csv:half={k}" for k in (0, 1)
    ]
    cli("simulate", *halves, "--model", "prscsx", "--prevalence", 0.2, "--out", tmp_path / "out")
    effects = pd.read_table(tmp_path / "out/effects.tsv")
    assert effects.groupby("cohort").size().tolist() == [9, 9]
    assert len((tmp_path / "out/typed.txt").read_text().split()) == 900
    pheno, genetic = (
        pd.read_table(tmp_path / f"out/h1.{kind}.tsv") for kind in ("pheno", "genetic")
    )
    assert pheno["IID"].tolist() == people["IID"][1::2].tolist()
    assert_allclose(pheno["trait"].mean(), 0.2, atol=0.06)
    score = gptl.score(study.genotypes, effects[9:].iloc[:, :6], keep=pheno["IID"])["weights"]
    assert_allclose(score - score.mean(), genetic["trait"], atol=1e-9)


def test_a_new_simulation_replaces_only_the_last(cli, tmp_path):
    words = ["simulate", "--variants", 100, "--causal", 5, "--out", tmp_path]
    cli(*words, "--cohort", "a=20:AFR")
    (tmp_path / "b.fam").write_text("mine")
    assert "stays as it is" in cli.refuses(*words, "--cohort", "b=20:AFR")
    assert "is in" in cli.refuses("simulate", "--genotypes", tmp_path / "a.bed", "--out", tmp_path)
    assert (tmp_path / "a.bed").exists()
    cli(*words, "--cohort", "c=20:AFR")
    assert {path.name[0] for path in tmp_path.glob("?.*")} == {"b", "c"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--cohort a=20", "is not like"),
        ("--cohort a=20:MARS", "MARS is not one of"),
        ("--cohort a=20:AFR=0.5,EUR=0.2", "add up to 1"),
        ("--cohort ../a=20:AFR", "cannot be named"),
        ("--cohort a=20:AFR --cohort a=30:EUR", "one name"),
        ("--variants 600", "too many for --causal"),
        ("--variants 3000 --traits 4", "every trait"),
        ("--h2 40", "at most 1"),
        ("--cohort a=900000000:AFR --variants 10000000", "free"),
    ],
)
def test_bad_requests_are_refused(cli, tmp_path, words, message):
    assert message in cli.refuses("simulate", *words.split(), "--out", tmp_path / "out")
    assert not list(tmp_path.iterdir())
