"""Published files, against values read off them by eye or by another reader."""

import json

import numpy as np
import pandas as pd
import pytest
from bed_reader import open_bed
from numpy.testing import assert_allclose, assert_array_equal

import gptl_dask as gptl
from gptl_dask import GptlError
from gptl_dask.formats.gwas import read_gwas
from gptl_dask.formats.phenotypes import read_traits
from gptl_dask.formats.plink import read_bim
from gptl_dask.formats.samples import read_set
from gptl_dask.formats.weights import read_weights
from gptl_dask.stores.genotypes import open_genotypes

# The rows, and then the first one's ID, position, effect allele, other allele, z and sample size.
GWAS = {
    "sumstats/bolt_lmm.stats": (2000, "rs143500173 2748 T A", 0.485396 / 0.386711, np.nan),
    "sumstats/finngen_R9_AB1_ACTINOMYCOSIS.gz": (10, "rs2691328 13668 A G", -0.21278, np.nan),
    "sumstats/gwas_ssf_GCST90293086.h.tsv.gz": (999, "rs3128126 1026830 G A", 3.4112, 16378),
    "sumstats/gwascatalog_old_GCST006090.h.tsv.gz": (999, "rs4320883 49413 A G", -1.3366, np.nan),
    "sumstats/gwasvcf_giant_bmi.vcf.gz": (92, "rs12565286 721290 C G", -67 / 145, 109823),
    "sumstats/ldsc_daner_input.txt": (9, "rs185339560 0 T C", 1.498, 4 / (1 / 1234 + 1 / 5468)),
    "sumstats/ldsc_munged.sumstats": (4, "rs11250701 0 A G", 0.70376, 6702),
    "sumstats/mama_EAS_BMI_chr22.txt.gz": (119557, "rs146392715 32351517 A C", 0.296, 151011),
    "sumstats/plink2_bridgeprs_AFR.chr22.glm.linear.gz": (
        374,
        "rs5748622 17264565 G T",
        -0.22526,
        20000,
    ),
    "sumstats/plink2_glm_qmplot.tsv": (2000, "1_904165 904165 A G", -0.464967, 282),
    "sumstats/polyfun_chr1.txt.gz": (966, "rs3748597 888659 T C", 0.85233, 383290),
    "sumstats/regenie_firth.regenie": (1000, "1 1 1 2", 0.113736**0.5, 494),
    "sumstats/saige_old.txt": (10, "rs4 4 C A", -0.04829, 4 / (1 / 98 + 1 / 902)),
    "sumstats/ssgac_edu_okbay.txt": (93, "rs12987662 100821548 A C", 10.17, np.nan),
    "height-chr22/yengo_2022_height_eas.txt.gz": (883, "rs7287144 16886873 A G", -1.1446, 78707),
    "height-chr22/yengo_2022_height_eur.txt.gz": (888, "rs7287144 16886873 A G", 0.37745, 411076),
    "1kg-eur-chr22/ukb_height_chr22.fastGWA.gz": (15935, "rs131538 16871137 A G", -0.80636, 450331),
    "prscs-panel/sumstats.tsv": (947, "rs5747999 0 C A", -1.6483, np.nan),
}
# The builds that each states.
WEIGHTS = {
    "pgs-catalog/OPGS002493.txt.gz": ["GRCh37"],
    "pgs-catalog/PGS000001.txt.gz": [None],
    "pgs-catalog/PGS000001_hmPOS_GRCh37.txt.gz": [None, "GRCh37"],
    "pgs-catalog/PGS000001_hmPOS_GRCh38.txt.gz": [None, "GRCh38"],
    "pgs-catalog/PGS000002.txt.gz": [None],
    "pgs-catalog/PGS001229_22.txt": ["GRCh37"],
    "pgs-catalog/custom_no_oa.txt": ["GRCh37"],
    "height-chr22/PGS002804.txt.gz": [None],
}
REFUSED = {
    "sumstats/saige_v1.txt": "line 2: 19 fields, but the header has 21",
    "pgs-catalog/PGS000802_hmPOS_GRCh37.txt": "is_dominant marks a weight that is not additive",
    "pgs-catalog/PGS004255_hmPOS_GRCh38.txt.gz": "dosage_0_weight.*not additive",
    "pgs-catalog/complex_variants_PGS000021.txt": "is_haplotype marks a weight",
    "pgs-catalog/complex_variants_PGS004239.txt": "is_haplotype marks a weight",
    "pgs-catalog/scorefile_dominant_and_recessive.txt": "is_dominant marks a weight",
}


@pytest.fixture
def data(shared):
    return shared / "data"


def test_every_gwas_and_score_is_listed_here(data):
    files = {
        str(path.relative_to(data))
        for folder in ("sumstats", "pgs-catalog")
        for path in (data / folder).iterdir()
    }
    assert files - {*GWAS, *WEIGHTS, *REFUSED} == set()


@pytest.mark.parametrize("name", GWAS)
def test_gwas_results(data, name):
    found, (rows, variant, z, n) = read_gwas(data / name), GWAS[name]
    first = found.mapped.variants.drop(columns="chromosome").iloc[0]
    assert (len(found.z), " ".join(map(str, first))) == (rows, variant)
    assert_allclose([found.z[0], found.n[0]], [z, n], rtol=5e-4)
    assert gptl.info(data / name)["kind"] == "GWAS results"


@pytest.mark.parametrize("name", WEIGHTS)
def test_scores(data, name):
    found, expected = (
        read_weights(data / name),
        pd.read_table(data / name, comment="#", sep=" " if "height" in name else "\t"),
    )
    assert [each.build for each in found.maps] == WEIGHTS[name]
    assert_allclose(found.weight, expected["effect_weight"])
    for each, column in zip(found.maps, ["chr_position", "hm_pos"], strict=False):
        assert each.variants["effect_allele"].equals(expected["effect_allele"])
        assert (each.variants["position"] == expected.get(column, 0)).all()
    assert gptl.info(data / name)["kind"] == "weights"


@pytest.mark.parametrize("name", REFUSED)
def test_files_that_are_malformed_or_not_additive(data, name):
    with pytest.raises(GptlError, match=REFUSED[name]):
        gptl.info(data / name)


def test_the_weights_of_other_programs(shared, tmp_path):
    pattern = shared / "reference/prscsx/expected/long_EUR_pst_eff_a1_b0.5_phiauto_chr{chrom}.txt"
    theirs = pd.read_table(str(pattern).format(chrom=22), header=None)
    layouts = {
        "SNP A1 BETA SE PIP": theirs[[1, 3, 5, 5, 5]],
        "rsid a1 a0 weight": theirs[[1, 3, 4, 5]],
        "name counted b": theirs[[1, 3, 5]],
    }
    for k, (header, table) in enumerate(layouts.items()):
        table.to_csv(tmp_path / str(k), sep="\t", index=False, header=header.split())
    for source in (
        pattern,
        tmp_path / "0",
        tmp_path / "1",
        f"{tmp_path}/2:id=name:effect_allele=counted:weight=b",
    ):
        found = read_weights(source)
        assert (
            found.variants[["id", "effect_allele"]].to_numpy().tolist()
            == theirs[[1, 3]].to_numpy().tolist()
        )
        assert_allclose(found.weight, theirs[5])


def test_the_prscs_panel_agrees_with_other_europeans(data):
    """Its frequencies and the signs of its LD are both those of A1."""
    assert gptl.info(data / "prscs-panel")["variants"] == 936
    given = {
        "gwas": data / "1kg-eur-chr22/ukb_height_chr22.fastGWA.gz",
        "method": "brr",
        "settings": {"r2": 0.002},
    }
    (theirs,) = gptl.fit(ld=data / "prscs-panel", **given).values()
    genotypes = data / "1kg-eur-chr22/1000G_eur_chr22"
    (ours,) = gptl.fit(ld=genotypes, extract=theirs.weights["rsID"].to_list(), **given).values()
    both = theirs.weights.merge(ours.weights, on=["rsID", "effect_allele"])
    assert len(both) > 880
    assert both["allelefrequency_effect_x"].corr(both["allelefrequency_effect_y"]) > 0.99
    assert both["effect_weight_x"].corr(both["effect_weight_y"]) > 0.9


def test_european_height_transfers_to_east_asians_in_one_command(cli, data, tmp_path):
    folder = data / "height-chr22"

    def study(name, population):
        panel = f"{folder}/ref.chr22.pgen:keep={folder}/ref.chr22.psam:SuperPop={population}"
        return folder / f"yengo_2022_height_{name}.txt.gz", panel

    gwas, panel = study("eas", "EAS")
    cli(
        "fit",
        "--gwas",
        gwas,
        "--ld",
        panel,
        "--source",
        *study("eur", "EUR"),
        "--out",
        tmp_path / "o",
    )
    run = json.loads((tmp_path / "o/run.json").read_text())
    assert (run["ld"]["samples"], run["sources"]["yengo_2022_height_eur"]["ld"]["samples"]) == (
        737,
        665,
    )
    assert run["prior_scale"]["yengo_2022_height_eur"] > 0.3
    assert len(pd.read_table(tmp_path / "o/weights.tsv")) > 650
    # The study's authors published a European score, by another method and on another panel.
    details, published = gptl.open_store(tmp_path / "o/fit.zarr"), folder / "PGS002804.txt.gz"
    prior = pd.read_table(tmp_path / "o/weights.tsv").assign(effect_weight=details["effect"][:, 0])
    given = {"prior": prior, "final": tmp_path / "o", "published": published}
    scores = gptl.score(folder / "ref.chr22.pgen", given, keep=f"{folder}/ref.pop.txt:POP=EAS")
    assert scores["prior"].corr(scores["published"]) > 0.75
    assert 0.3 < scores["final"].std() / scores["published"].std() < 3
    assert "Fst" in cli.refuses(
        "fit", "--gwas", gwas, "--ld", study("", "AFR")[1], "--out", tmp_path / "x"
    )


def test_uk_biobank_height_as_one_population(cli, data, tmp_path):
    gwas, prefix = (
        data / "1kg-eur-chr22/ukb_height_chr22.fastGWA.gz",
        data / "1kg-eur-chr22/1000G_eur_chr22",
    )
    cli("fit", "--gwas", gwas, "--ld", prefix, "--out", tmp_path)
    weights, reported = (pd.read_table(tmp_path / name) for name in ("weights.tsv", "accuracy.tsv"))
    assert len(weights) > 15_800
    # Chromosome 22 is 1.6% of the genome, so it explains under 1% of height.
    assert 0.001 < reported["r2"].iloc[-1] < 0.01
    score = gptl.score(prefix, tmp_path).iloc[:, 2].to_numpy()
    bed, marginal = open_bed(f"{prefix}.bed", num_threads=1), pd.read_table(gwas, index_col="SNP")
    marginal, counts = marginal.reindex(bed.sid), bed.read(dtype="float64")
    implied = (score - score.mean()) @ counts / len(score) / counts.var(axis=0)
    sign = np.where(marginal["A1"] == bed.allele_1, 1, -1)
    assert (marginal["BETA"] * sign).corr(pd.Series(implied, marginal.index)) > 0.4


@pytest.mark.parametrize(
    ("name", "samples", "variants"),
    [
        ("rice/rice44k", 374, 33_558),
        ("height-chr22/ref.chr22.bed", 3313, 1000),
        ("1kg-chr22/phase1_chr22", 1092, 19_773),
        ("1kg-eur-chr22/1000G_eur_chr22", 378, 15_938),
        ("1kg-by-chromosome/chr{chrom}", 2504, 19_734),
    ],
)
def test_filesets(data, name, samples, variants):
    found = gptl.open_calls(data / name)
    assert found.shape == (variants, samples)
    path = data / (name.format(chrom=1).removesuffix(".bed") + ".bed")
    size = (path.stat().st_size - 3) // -(-samples // 4)
    assert_array_equal(found[:size], open_bed(path, samples, size, num_threads=1).read().T)


def test_tables_of_samples(data):
    rice = open_genotypes(data / "rice/rice44k").samples
    traits = data / "rice/RiceDiversity_44K_Phenotypes_34traits_PLINK.txt"
    expected = (
        pd.read_table(traits, dtype={"NSFTVID": str}).set_index("NSFTVID").reindex(rice["IID"])
    )
    for name, values in read_traits(
        f"{traits}:id=NSFTVID:missing=NA", list(expected)[1:], rice
    ).items():
        assert_allclose(values, expected.rename(columns=str.strip)[name])
    groups = f"{data}/rice/ricediversity.44k.germplasm3.csv:id=NSFTV.ID:Sub-population=IND,AUS"
    assert read_set(groups, rice, "").sum() >= 127
    folder = data / "1kg-by-chromosome"
    people = open_genotypes(folder / "chr22").samples
    for name in "AFR", "AMR", "EAS", "EUR", "SAS":
        labelled = f"{folder}/integrated_call_samples_v3.20130502.ALL.panel:super_pop={name}"
        assert_array_equal(
            read_set(folder / f"{name}_IDs.txt", people, ""), read_set(labelled, people, "")
        )


@pytest.mark.parametrize(
    ("name", "part", "message"),
    [
        ("small.bad_bim", "bim", r"g\.bim, line \d: \d fields"),
        ("small.fam_bad", "fam", r"g\.fam"),
    ],
)
def test_malformed_tables_of_a_fileset(data, tmp_path, name, part, message):
    for suffix in "bed", "bim", "fam":
        source = data / "plink-odd" / (name if suffix == part else f"small.{suffix}")
        (tmp_path / f"g.{suffix}").write_bytes(source.read_bytes())
    with pytest.raises(GptlError, match=message):
        gptl.info(tmp_path / "g")


def test_a_bim_with_odd_positions(data):
    """Its genetic distances are not numbers, but nothing uses those."""
    found = read_bim(str(data / "plink-odd/small.bim_bad_positions.bim"))
    assert found["position"].tolist() == [1, 100, 1000, 1004]
