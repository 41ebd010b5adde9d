"""The mistakes that users of polygenic-score tools report, each from the files to the result."""

import gzip
import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

import gptl_dask as gptl
import twins
from gptl_dask import GptlError
from gptl_dask.execution.executor import executing
from gptl_dask.formats.chain import read_chain
from gptl_dask.variants.table import COLUMNS
from made import weights_frame, write_plink
from summaries import regressions, save, ssf, swapped

RIDGE = {"method": "pr", "settings": {"alpha": 0, "lambda": 2000}, "ensemble": False}
TURN = str.maketrans("ACGT", "TGCA")


def turned(variants, rows):
    columns = {
        name: variants[name].where(~rows, variants[name].str.translate(TURN))
        for name in COLUMNS[3:]
    }
    return variants.assign(**columns)


@pytest.fixture(scope="module")
def mixed(study, tmp_path_factory):
    """All twelve pairs of bases, at uneven positions and with no missing call."""
    rng = np.random.default_rng(3)
    first, second = np.array([rng.choice(list("ACGT"), 2, replace=False) for _ in range(900)]).T
    variants = study.variants.assign(
        effect_allele=first, other_allele=second, position=np.cumsum(rng.integers(1, 4, 900))
    )
    return study.written(
        tmp_path_factory.mktemp("mixed"), variants=variants, counts=np.nan_to_num(study.counts)
    )


def scores(study, weights, **more):
    return gptl.score(study.genotypes, weights, **more).iloc[:, 2].to_numpy()


def test_the_counted_allele_is_the_other_one(study, tmp_path):
    other = study.variants.assign(effect_allele="G", other_allele="A")
    twin = study.written(tmp_path, counts=2 - study.counts, variants=other, prior=-study.prior)
    expected = study.fit(**RIDGE).weights
    assert twin.fit(**RIDGE).weights.equals(expected)
    assert twin.fit(prior=study.folder / "prior.tsv", **RIDGE).weights.equals(expected)


def test_opposite_strands_and_ambiguous_variants(mixed):
    variants, every = mixed.variants, np.ones(900, bool)
    for rows in every, ~every:
        assert_allclose(
            scores(mixed, weights_frame(turned(variants, rows), mixed.prior)),
            mixed.counts @ mixed.prior,
        )
    ambiguous = (
        variants["effect_allele"].str.translate(TURN) == variants["other_allele"]
    ).to_numpy()
    frequency = mixed.counts.mean(axis=0) / 2
    weights = weights_frame(turned(variants, np.arange(900) % 2 == 0), mixed.prior)
    assert_allclose(scores(mixed, weights), mixed.counts @ (mixed.prior * ~ambiguous))

    def used(stated):
        fit = mixed.fit(
            prior=weights.assign(allelefrequency_effect=stated), blocks="dense", maf=0, **RIDGE
        )
        canonical = fit.weights["effect_allele"] == variants["effect_allele"]
        return (
            fit.details["effect"][:, 0].to_numpy()
            * np.where(canonical, 1, -1)
            / fit.run["prior_scale"]["weights"]
        )

    clear = np.abs(frequency - 0.5) > 0.1
    assert (ambiguous & clear).sum() > 100
    assert_allclose(used(frequency), mixed.prior * (clear | ~ambiguous))
    # A distant population's frequencies would often point the wrong way, and so settle nothing.
    assert_allclose(used(np.random.default_rng(0).random(900)), mixed.prior * ~ambiguous)


def test_another_genome_build(mixed, tmp_path, caplog):
    expected, variants = mixed.counts @ mixed.prior, mixed.variants
    moved = weights_frame(variants.assign(position=variants["position"] + 7), mixed.prior)
    assert_allclose(scores(mixed, moved), expected)
    assert "different genome builds, so only IDs" in caplog.text
    places = moved["chr_name"] + ":" + moved["chr_position"].astype("str")
    for table in moved.drop(columns="rsID"), moved.assign(rsID=places):
        with pytest.raises(GptlError, match=r"different genome builds.*--chain"):
            scores(mixed, table, min_overlap=0)
    few = save(tmp_path / "few", moved.drop(columns="rsID")[:9], preamble="#genome_build=hg19\n")
    with pytest.raises(GptlError, match=r"different genome builds \(hg19 and GRCh38\)"):
        scores(mixed, few, build="GRCh38", min_overlap=0)
    own = variants["chromosome"] + ":" + variants["position"].astype("str")
    by_place = mixed.written(tmp_path / "places", variants=variants.assign(id=own))
    for old, new in (7, 0), (0, 7):
        chains = [
            f"chain 1 chr{k} 9000 + {old} {old + 5000} chr{k} 9000 + {new} {new + 5000} {k}\n5000\n"
            for k in range(1, 6)
        ]
        (tmp_path / "chain").write_text("\n".join(chains))
        for table in moved.drop(columns="rsID"), moved.assign(rsID=places):
            assert_allclose(scores(by_place, table, chain=tmp_path / "chain"), expected)
    # One ID that has moved does not outweigh the positions of all the others.
    stray = weights_frame(
        variants.assign(id=variants["id"].where(variants.index == 0, ".")), mixed.prior
    )
    stray.loc[0, "chr_position"] = 8000
    assert_allclose(scores(mixed, stray), expected)


def test_a_harmonised_score_uses_one_builds_positions(mixed, tmp_path):
    right, weights = mixed.variants["position"], weights_frame(mixed.variants, mixed.prior)
    gaps, weights = (
        np.arange(900) % 10 == 0,
        weights.drop(columns="rsID").assign(hm_chr=weights["chr_name"]),
    )
    for own, lifted, used in (right, right + 7, 1), (right + 7 * ~gaps, right.where(~gaps), ~gaps):
        table = weights.assign(chr_position=own, hm_pos=lifted.astype("Int64"))
        assert_allclose(
            scores(mixed, save(tmp_path / "w", table)), mixed.counts @ (mixed.prior * used)
        )


@given(st.integers(0, 2**32))
def test_liftover_agrees_with_walking_the_chain(tmp_path_factory, seed):
    rng, lines, reached = np.random.default_rng(seed), [], {}
    for number, strand in enumerate("+-+"):
        steps = rng.integers([1, 0, 0], [15, 5, 5], (3, 3)) * [[1, 1, 1], [1, 1, 1], [1, 0, 0]]
        old, new = rng.integers(60, size=2)
        ends = [start + steps[:, 0].sum() + steps[:, k].sum() for k, start in ((1, old), (2, new))]
        lines += [f"chain 9 chr1 200 + {old} {ends[0]} c{number} 300 {strand} {new} {ends[1]} 1"]
        lines += [*("\t".join(map(str, row)) for row in steps[:2]), str(steps[2, 0]), ""]
        for size, old_gap, new_gap in steps:
            for k in range(size):
                place = (300 - new - k, "T") if strand == "-" else (new + k + 1, "A")
                reached.setdefault(old + k + 1, []).append([f"c{number}", *place])
            old, new = old + size + old_gap, new + size + new_gap
    path = tmp_path_factory.mktemp("chain") / "c.gz"
    path.write_bytes(gzip.compress("\n".join(lines).encode()))
    table = pd.DataFrame([("", "1", k, "A", "G") for k in range(130)], columns=COLUMNS)
    expected = [
        reached[k][0] if len(reached.get(k, ())) == 1 else ["1", 0, "A"] for k in range(130)
    ]
    assert read_chain(path).lift(table).iloc[:, 1:4].to_numpy().tolist() == expected
    path.write_bytes(gzip.compress("\n".join(lines[:-2]).encode()))
    with pytest.raises(GptlError, match="cut short"):
        read_chain(path)


def test_odd_ids_chromosomes_and_alleles(tmp_path):
    rows = [
        # The genotypes' variant, the score's, and the sign with which they match.
        (". 1 5 A G", "chr1:5 NA NA g a", -1),
        ("1:6 1 6 A C", ". chr1 6 A C", 1),
        ("x 23 9 A G", "y X 9 A G", 1),
        ("rs1 1 10 A G", "rs1 1 10 A G", 1),
        ("rs1 1 10 C G", "rs1 1 10 G C", -1),
        ("rs2 1 20 AT A", "rs2 1 20 A AT", -1),
        ("rs3 1 20 A AT", "rs3 1 20 A AT", 1),
        ("rs4 1 30 C CAG", "rs4 1 30 I2 D", -1),
        ("rs5 1 40 T C", "rs5 NA NA C NA", -1),
        (". 1 50 AT A", ". 1 50 A AT", 0),
        (". 1 50 A AT", ". 1 50 AT A", 0),
    ]
    own, theirs = (pd.DataFrame([row[k].split() for row in rows], columns=COLUMNS) for k in (0, 1))
    counts, sign = (
        np.random.default_rng(0).integers(3, size=(9, 11)),
        np.array([row[2] for row in rows]),
    )
    prefix, weight = (
        write_plink(tmp_path / "g", counts, own.astype({"position": int})),
        0.5 ** np.arange(11),
    )
    found = gptl.score(prefix, save(tmp_path / "w", weights_frame(theirs, weight)))["w"]
    assert_allclose(found, (np.where(sign < 0, 2 - counts, counts) * np.abs(sign)) @ weight)


def test_losses_are_reported_by_chromosome_and_reason(cli, study, tmp_path):
    weights = weights_frame(study.variants, 1.0).rename(columns={"effect_weight": "BETA"})
    weights.loc[720:, ["rsID", "chr_name"]] = ["absent", "9"]
    weights.loc[0, ["other_allele", "BETA"]] = ["C", 101]
    words = ["--genotypes", study.genotypes, "--out", tmp_path / "s", "--matching", tmp_path / "m"]
    printed = cli("score", *words, "--weights", save(tmp_path / "w", weights)).stderr
    assert "not found: 180 with 18.0%" in printed
    assert "nothing is left of chromosome '9'" in printed
    lost = pd.read_table(tmp_path / "m").query("outcome != 'matched'")
    assert lost.to_numpy().tolist() == [
        ["w", 1, "alleles differ", 1, 0.101],
        ["w", 9, "not found", 180, 0.18],
    ]
    weights.loc[0, "BETA"] = 1000
    assert "719 of 900 variants match, with 37.9% of the weight" in cli.refuses(
        "score", *words, "--weights", save(tmp_path / "w", weights)
    )


def test_the_top_hit_survives_a_p_of_zero_and_unusable_rows_are_counted(study, tmp_path):
    y = study.people["y"].to_numpy() + 5 * np.nan_to_num(study.counts[:, 7])
    g = regressions(study.counts, y, study.variants)
    given = {"ld": study.genotypes, "n": 600, "method": "brr", "settings": {"r2": 0.3}, "maf": 0}
    expected = gptl.fit(gwas=ssf(g[:898]), **given)["trait"].weights.set_index("rsID")[
        "effect_weight"
    ]
    table = pd.DataFrame(
        {"SNP": g["id"], "A1": "A", "A2": "G", "OR": np.exp(g["beta"]), "SE": g["se"], "P": g["p"]}
    )
    table.loc[7, ["SE", "P"]], table.loc[898, "OR"], table.loc[899, ["SE", "P"]] = 0, 0, [0, np.nan]
    found = gptl.fit(gwas=table, **given)["trait"]
    assert found.run["gwas"]["no usable effect"]["variants"] == 2
    assert_allclose(found.weights["effect_weight"], expected, atol=1e-6)


def test_unequal_sample_sizes_and_wrong_signs_do_not_blow_up(study):
    g = regressions(study.counts, study.people["y"].to_numpy(), study.variants)
    rng = np.random.default_rng(0)
    noisy = rng.random(900) < 0.2
    g.loc[noisy, "beta"] += 3 * g["se"][noisy] * rng.standard_normal(noisy.sum())
    g.loc[noisy, "se"], g.loc[noisy, "n"] = g["se"][noisy] * 10**0.5, 60
    found = gptl.fit(gwas=ssf(g).drop(columns="p_value"), ld=study.genotypes)["trait"]
    assert not set(found.weights["rsID"]) & set(g["id"][noisy])
    assert 0.1 < scores(study, found.weights).var() / study.people["y"].var() < 1
    half_wrong = g.assign(beta=g["beta"] * rng.choice([-1, 1], 900))
    with pytest.raises(GptlError, match="does not fit the LD panel"):
        gptl.fit(gwas=ssf(half_wrong).drop(columns="p_value"), ld=study.genotypes)


def test_a_variant_that_is_constant_in_the_chosen_samples(study, tmp_path):
    counts, kept = study.counts.copy(), study.people["IID"][:400].to_list()
    counts[:400, 3] = 0
    twin = study.written(tmp_path, counts=counts)
    assert not twin.fit(keep=kept, **RIDGE).details["variant_fitted"][3]
    g = ssf(regressions(study.counts, study.people["y"].to_numpy(), study.variants))
    weights = gptl.fit(gwas=g, ld=(twin.genotypes, kept), maf=0)["trait"].weights
    assert set(g["rsid"]) - set(weights["rsID"]) >= {"snp4"}
    assert np.isfinite(weights["effect_weight"]).all()


def test_awkward_sample_ids(cli, study, tmp_path):
    ids = ["007", "7", "1e5", "100000", "NA", "1234567890123", *map("s{}".format, range(594))]
    prefix = write_plink(tmp_path / "g", study.counts, study.variants, ids)
    table = pd.DataFrame({"y": study.people["y"], "who": ids})[::-1]
    pheno = save(tmp_path / "y", pd.concat([table, pd.DataFrame({"y": [1], "who": ["07"]})]))
    words = ["gwas", "--genotypes", prefix, "--pheno", f"{pheno}:id=who", "--out", tmp_path / "o"]
    assert "1 of its 601 samples are not in the other data ('07')" in cli(*words).stderr
    expected = gptl.gwas(study.genotypes, study.folder / "pheno.tsv")["y"]
    assert_allclose(pd.read_table(tmp_path / "o")["beta"], expected["beta"], atol=1e-12)
    save(pheno, pd.concat([table, table[-1:]]))
    assert "'007' in column who is repeated" in cli.refuses(*words)


@pytest.mark.parametrize(
    "codes", [("0", "1", "NA"), ("1", "2", "-9"), ("0.0", "1.0", ""), ("1.0", "2.0", "-9.0")]
)
def test_missing_traits_and_case_codes(cli, study, tmp_path, codes):
    status = np.where(np.arange(600) < 50, 2, np.arange(600) % 5 == 0)
    pheno = save(tmp_path / "y", study.people[["IID"]].assign(y=np.array(codes)[status]))
    printed = cli(
        "gwas",
        "--genotypes",
        study.genotypes,
        "--pheno",
        pheno,
        "--maf",
        0,
        "--out",
        tmp_path / "o",
    ).stderr
    assert "110 cases and 440 controls" in printed
    expected = regressions(study.counts[50:], status[50:] * 1.0, study.variants)["beta"]
    assert_allclose(pd.read_table(tmp_path / "o")["beta"], expected, atol=1e-12)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\t", "  ").replace("\n", " \r\n"),
        lambda text: "\ufeff" + text.replace("\t", ",").rstrip(),
        lambda text: text.replace("\t", ";").replace(".", ",").replace("\n", ";;\n\n"),
        lambda text: "".join('"' + line.replace("\t", '","') + '"\n' for line in text.splitlines()),
        lambda text: "Results for height, 2024\n\n" + text.replace("\t", "\u00a0\t "),
    ],
)
def test_tables_as_people_save_them(study, tmp_path, saved):
    g = ssf(regressions(study.counts, study.people["y"].to_numpy(), study.variants))
    tables = {
        "gwas": g,
        "prior": weights_frame(study.variants, study.prior),
        "pheno": study.people[["IID", "y"]],
    }
    tables |= {
        "covar": study.people[["IID", "age", "site"]],
        "test_keep": study.people[["IID", "site"]][:200],
    }
    for name, table in tables.items():
        text = saved(table.to_csv(sep="\t", index=False)).encode()
        (tmp_path / f"{name}.bgz").write_bytes(
            gzip.compress(text[:500]) + gzip.compress(text[500:])
        )
    given = {"genotypes": study.genotypes, "ld": study.genotypes, "method": "gdes"}
    found = gptl.fit(**given, **{name: tmp_path / f"{name}.bgz" for name in tables})["y"]
    expected = gptl.fit(**given, **tables)["y"]
    assert found.weights.equals(expected.weights)
    assert_array_equal(found.accuracy["r"], expected.accuracy["r"])


def test_two_scores_with_opposite_effect_alleles(mixed):
    first = weights_frame(mixed.variants, mixed.prior)
    second = first.rename(
        columns={"effect_allele": "other_allele", "other_allele": "effect_allele"}
    )
    together = gptl.score(mixed.genotypes, {"a": first, "b": second})
    assert_allclose(together["a"], mixed.counts @ mixed.prior)
    assert_allclose(together["b"], (2 - mixed.counts) @ mixed.prior)


def test_a_score_does_not_depend_on_who_else_is_in_the_file(study, tmp_path):
    weights = study.fit(**RIDGE).weights
    assert np.isnan(study.counts[0]).any()
    alone = write_plink(tmp_path / "one", study.counts[:1], study.variants)
    assert_allclose(gptl.score(alone, weights)["weights"], scores(study, weights)[0])


def test_two_gwas_of_one_population_stay_apart(cli, study, tmp_path):
    y, words = study.people["y"].to_numpy(), []
    for name, rows in ("a", np.s_[:250]), ("b", np.s_[250:500]):
        (tmp_path / name).mkdir()
        g = swapped(
            regressions(study.counts[rows], y[rows], study.variants), np.full(900, name == "b")
        )
        words += ["--source", save(tmp_path / name / "eur.tsv", ssf(g.dropna())), study.genotypes]
    keep = save(tmp_path / "keep", study.people[["IID"]][500:])
    cli("fit", *study.words(keep=keep), *words, "--method", "gdes", "--out", tmp_path / "fit")
    details = gptl.open_store(tmp_path / "fit/fit.zarr")
    assert details["scores"].to_numpy()[:2].tolist() == ["source:a_eur", "source:b_eur"]
    assert 0.1 < np.corrcoef(details["effect"][:, :2].T)[0, 1] < 0.9
    assert list(json.loads((tmp_path / "fit/run.json").read_text())["sources"]) == [
        "a_eur",
        "b_eur",
    ]


@pytest.mark.parametrize("names", [("X", "23"), ("scaffold_12", "Scaffold_12")])
def test_x_and_other_chromosomes_are_fitted(study, tmp_path, names):
    """Half of the samples are males, whose calls are 0 or 2."""
    counts = np.nan_to_num(study.counts[:, :120])
    counts[::2] = 2 * (counts[::2] > 0)
    variants = study.variants[:120].assign(chromosome=names[0], id=".")
    prefix, y = write_plink(tmp_path / "g", counts, variants), study.people["y"].to_numpy()
    x, fixed = (
        twins.adjusted(counts),
        {"method": "brr", "settings": {"r2": 0.2}, "blocks": "dense", "maf": 0},
    )
    expected = twins.ridge(x.T @ x, x.T @ y, np.zeros(120), 4 * (x * x).sum() / 600)
    g = ssf(regressions(counts, y, variants.assign(chromosome=names[1])))
    for target in (
        {"genotypes": prefix, "pheno": study.people[["IID", "y"]]},
        {"gwas": g, "ld": prefix, "ld_shrinkage": 0},
    ):
        (fit,) = gptl.fit(**target, **fixed).values()
        assert twins.distance(fit.weights["effect_weight"], expected) < 1e-4


def test_threads_follow_the_allocation():
    with threadpool_limits(4), executing(2) as executor:
        pools = executor.map("", [threadpool_info] * 4)
    assert {
        pool["num_threads"] for each in pools for pool in each if pool["user_api"] == "blas"
    } == {1}
    if not hasattr(os, "sched_setaffinity"):
        pytest.skip("this system has no CPU affinity")
    code = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
        "from gptl_dask.execution.executor import executing\n"
        "with executing() as executor: print(executor.workers.cores)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1\n"


def test_a_gwas_on_mixed_strands_is_settled_by_the_panels_frequencies(mixed):
    y, fixed = mixed.people["y"].to_numpy(), {"method": "brr", "settings": {"r2": 0.3}}
    g = regressions(mixed.counts, y, turned(mixed.variants, np.arange(900) % 2 == 0))
    clear = (g["ea"].str.translate(TURN) != g["oa"]) | ((g["f"] - 0.5).abs() > 0.1)
    clean = regressions(mixed.counts, y, mixed.variants)[clear]
    found, expected = (
        gptl.fit(gwas=ssf(each), ld=mixed.genotypes, **fixed)["trait"] for each in (g, clean)
    )
    assert found.run["gwas"]["strand unknown"]["variants"] == (~clear).sum() > 0
    assert_allclose(found.weights["effect_weight"], expected.weights["effect_weight"], atol=1e-9)
