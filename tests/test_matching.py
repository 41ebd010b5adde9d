"""Variant matching, and the scores that rest on it."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import gptl_dask as gptl
import twins
from gptl_dask.variants.matching import REASONS, match
from gptl_dask.variants.table import COLUMNS, canonical
from made import weights_frame, write_plink

COMPLEMENT = str.maketrans("ACGT", "TGCA")


def table(*rows):
    frame = pd.DataFrame([row.split(",") for row in rows], columns=COLUMNS)
    return frame.astype({"position": np.int64})


def outcome(source, target):
    """For each source row, its target row and sign, or why it has none."""
    found = match(table(*source), table(*target))
    rows = [REASONS[code] for code in found.outcome]
    for s, t, swapped in zip(found.source, found.target, found.swapped, strict=True):
        rows[s] = f"{'-' if swapped else '+'}{t}"
    return rows


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        (["rs1,,0,g,a"], ["rs1,1,5,A,G"], ["-0"]),
        (["rs1,,0,G,"], ["rs1,1,5,A,G"], ["-0"]),
        (["rs1,,0,T,"], ["rs1,1,5,A,G"], ["alleles differ"]),
        ([",chr1,5,A,G", ",23,9,A,G"], [".,X,9,G,A", ".,1,5,A,G"], ["+1", "-0"]),
        ([",23,9,A,G"], ["a,X,9,A,G", "b,23,9,A,G", "c,29,1,A,G"], ["+1"]),
        (["x,Pt,5,A,G"], ["y,pt,5,A,G"], ["+0"]),
        (["rs1,1,5,A,C"], ["rs1,1,5,A,G"], ["alleles differ"]),
        (["rs1,1,5,A,C", "rs1,1,5,G,A"], ["rs1,1,5,A,G", "rs1,1,5,A,C"], ["+1", "-0"]),
        (["rs1,1,5,A,"], ["rs1,1,5,A,G", "rs1,1,5,A,C"], ["not unique"]),
        (["rs1,1,5,A,G", "rs1,1,5,A,G"], ["rs1,1,5,A,G"], ["not unique"] * 2),
        ([",1,5,AT,A"], ["ins,1,5,AT,A", "del,1,5,A,AT"], ["not unique"]),
        (["del,1,5,AT,A"], ["ins,1,5,AT,A", "del,1,5,A,AT"], ["-1"]),
        (["snp1,2,5,A,G"], ["snp1,1,5,A,G"], ["not found"]),
        ([".,0,0,A,G"], [".,0,0,A,G"], ["not found"]),
        (["a,1,5,G,A", "b,1,6,A,G"], ["a,1,5,A,0", "b,1,6,A,0"], ["-0", "+1"]),
        # A/T follows the strand of the rest, and is dropped when that is mixed.
        (["a,,0,A,G", "b,,0,T,A"], ["a,1,1,A,G", "b,1,2,A,T"], ["+0", "-1"]),
        (["a,,0,T,C", "b,,0,T,A"], ["a,1,1,A,G", "b,1,2,A,T"], ["+0", "+1"]),
        (
            ["a,,0,C,T", "b,,0,T,A", "c,,0,A,G"],
            ["a,1,1,A,G", "b,1,2,A,T", "c,1,3,A,G"],
            ["-0", "strand unknown", "+2"],
        ),
        (
            ["a,,0,C,", "b,,0,T,", "c,,0,A,"],
            ["a,1,1,A,G", "b,1,2,A,T", "c,1,3,A,G"],
            ["alleles differ", "strand unknown", "+2"],
        ),
        (
            ["rs1,1,5,A,AT", "rs3,1,6,A,G"],
            ["rs2,1,5,AT,A", "rs4,1,6,G,A"],
            ["alleles differ", "-1"],
        ),
        (["1:5,1,5,A,AT"], ["rs2,1,5,AT,A"], ["-0"]),
        # On another build, a position that happens to agree is no match.
        (
            ["a,1,11,A,G", "b,1,12,A,G", "z,1,3,A,G"],
            ["a,1,1,A,G", "b,1,2,A,G", "c,1,3,A,G"],
            ["+0", "+1", "not found"],
        ),
    ],
)
def test_matching(source, target, expected):
    assert outcome(source, target) == expected


@given(st.integers(0, 2**32), st.booleans(), st.sampled_from(["id", "position", "both"]))
def test_swapping_flipping_and_shuffling_are_undone(seed, other_strand, keys):
    rng = np.random.default_rng(seed)
    alleles = [("A", "G"), *(rng.choice(list("ACGT"), 2, replace=False) for _ in range(39))]
    target = table(*(f"rs{k},{k % 3 + 1},{k + 1},{a},{b}" for k, (a, b) in enumerate(alleles)))
    swap, rows = rng.random(40) < 0.5, rng.permutation(40)
    source = target.assign(
        effect_allele=target["effect_allele"].where(~swap, target["other_allele"]),
        other_allele=target["other_allele"].where(~swap, target["effect_allele"]),
    ).iloc[rows]
    assert canonical(source)[0].equals(canonical(target)[0])
    if other_strand:
        source[COLUMNS[3:]] = source[COLUMNS[3:]].map(lambda allele: allele.translate(COMPLEMENT))
    source = source.assign(**{"id": {"position": 0}, "position": {"id": "."}, "both": {}}[keys])
    found = match(source, target)
    assert rows[found.source].tolist() == found.target.tolist() == list(range(40))
    assert found.swapped.tolist() == swap.tolist()


def test_scores_use_stored_frequencies_for_missing_calls_and_absent_variants(study, tmp_path):
    frequency = np.random.default_rng(0).uniform(0.1, 0.9, 900)
    first = weights_frame(study.variants, study.prior).assign(allelefrequency_effect=frequency)
    opposite = first.assign(effect_allele="G", other_allele="A")
    prefix = write_plink(tmp_path / "g", study.counts[:7, :800], study.variants[:800])
    found = gptl.score(prefix, {"first": first, "opposite": opposite})
    counts = np.where(np.arange(900) < 800, study.counts[:7], np.nan)
    assert_allclose(found["first"], twins.imputed(counts, 2 * frequency) @ study.prior)
    assert_allclose(found["opposite"], twins.imputed(2 - counts, 2 * frequency) @ study.prior)
    assert_allclose(gptl.score(prefix, first, keep=["p00003"])["weights"], found["first"][3])


def test_tables_scored_together_equal_each_by_itself(study):
    first = weights_frame(study.variants, study.prior)
    swapped = first.assign(effect_allele=first["other_allele"], other_allele=first["effect_allele"])
    tables = [first, first.assign(effect_weight=-1.5), swapped, swapped[::-1], first[5:]]
    some = study.variants["id"][::2].tolist()
    together = gptl.score(study.genotypes, tables, extract=some).iloc[:, 2:]
    apart = [gptl.score(study.genotypes, each, extract=some).iloc[:, 2] for each in tables]
    assert_allclose(together.T, apart, atol=1e-9)


def test_scores_of_extracted_parts_add_up_to_the_whole(study):
    weights = weights_frame(study.variants, study.prior).assign(allelefrequency_effect=0.3)
    parts = [
        gptl.score(study.genotypes, weights, extract=ids)
        for ids in np.split(weights["rsID"].to_numpy(), 3)
    ]
    assert_allclose(
        sum(part["weights"] for part in parts), gptl.score(study.genotypes, weights)["weights"]
    )


def test_losing_most_of_the_weight_is_refused(study):
    weights = weights_frame(study.variants, study.prior)
    weights.loc[0, ["rsID", "chr_position", "effect_weight"]] = ["elsewhere", 1, 1e4]
    with pytest.raises(
        gptl.GptlError, match=r"899 of 900 variants match, with 0\.\d% of the weight"
    ):
        gptl.score(study.genotypes, weights)
    assert len(gptl.score(study.genotypes, weights, min_overlap=0)) == 600


def test_a_fit_writes_only_weights_that_scoring_finds_again(study, tmp_path):
    variants = study.variants.assign(id=".")
    variants.loc[5, "position"] = variants.loc[4, "position"]
    twin = study.written(tmp_path, variants=variants)
    fit = twin.fit(method="brr", maf=0)
    assert len(fit.weights) == 898
    assert gptl.score(twin.genotypes, fit.weights, min_overlap=1)["weights"].std() > 0
