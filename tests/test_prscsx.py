"""PRS-CSx and PRS-CS, against the authors' long runs and an exact block sampler."""

import shutil
import subprocess
import sys

import numba
import numpy as np
import pandas as pd
import pytest
from bed_reader import open_bed
from numpy.testing import assert_allclose
from scipy import integrate, stats
from threadpoolctl import threadpool_limits

import gptl_dask as gptl
import twins
from gptl_dask.kernels.gig import gig
from gptl_dask.variants.table import COLUMNS
from made import write_plink
from summaries import layout, regressions, save, swapped, write_prscs


@numba.njit
def gigs(rng, order, rho, chi):
    out = np.empty(len(order))
    for k in range(len(out)):
        out[k] = gig(rng, order[k], rho[k], chi[k])
    return out


@pytest.mark.parametrize("order", [-1.5, -0.5, 0, 0.01, 0.5, 2])
@pytest.mark.parametrize("omega", [1e-9, 0.02, 1, 400])
def test_the_generalised_inverse_gaussian(order, omega):
    """Against the integral of the density of log x."""
    given = np.tile([[order], [5 * omega], [omega / 5]], 20_000)
    drawn, t = np.log(5 * gigs(np.random.default_rng(1), *given)), np.linspace(-45, 45, 200_001)
    density = order * t - omega * (np.cosh(t) - 1)
    below = integrate.cumulative_trapezoid(np.exp(density - density.max()), t, initial=0)
    assert stats.kstest(drawn, lambda x: np.interp(x, t, below / below[-1])).pvalue > 1e-3


def score_error(found, expected, counts):
    return twins.distance(counts @ found, counts @ expected)


@pytest.mark.parametrize(
    ("phi", "name", "theirs", "exact"),
    [
        (1e-4, "1e-04", (0.045, 0.18), (0.016, 0.046, 0.053)),
        (None, "auto", (0.035, 0.15), (0.028, 0.118, 0.076)),
    ],
)
def test_the_reference_runs(cli, shared, tmp_path, phi, name, theirs, exact):
    """`theirs` is how far the original's default run is from its long one, in EUR and AFR.

    The long one has an error too. `exact` is 1.25 times its distance from 40,000 iterations of the
    exact block sampler, in those two and in the meta-analysis. At the fixed φ, the meta-analysis
    varies too much for one run to set a bound: 15 runs of 15,000 were 0.029 to 0.081 away, and the
    bound is their root mean square.
    """
    folder, genotypes = shared / "reference/prscsx", shared / "data/1kg-chr22/phase1_chr22"
    words = [
        "prscsx", f"--ref_dir={folder}", f"--bim_prefix={folder}/target", "--pop=EUR,AFR",
        f"--sst_file={folder}/EUR_sumstats.txt,{folder}/AFR_sumstats.txt", "--meta=True",
        "--n_gwas=200000,30000", f"--out_dir={tmp_path}", "--chrom=22",
        *[f"--phi={phi}"] * bool(phi),
    ]  # fmt: skip
    cli(*words, "--out_name=default")
    cli(*words, "--out_name=long", "--n_iter=16000", "--n_burnin=1000")
    for kind, people, k in ("EUR", "EUR", 0), ("AFR", "AFR", 1), ("META", "AFR", 1):
        ending = f"_{kind}_pst_eff_a1_b0.5_phi{name}_chr22.txt"
        files = [
            folder / f"expected/long{ending}",
            tmp_path / f"default{ending}",
            tmp_path / f"long{ending}",
        ]
        expected, found = (pd.read_table(path, header=None) for path in files[:2])
        assert found.iloc[:, :5].equals(expected.iloc[:, :5])
        scores = gptl.score(genotypes, files, keep=f"{genotypes}.pop.tsv:super_pop={people}")
        reference, default, long = twins.residuals(scores.iloc[:, 2:].to_numpy()).T
        assert twins.distance(default, reference) < theirs[k]
        assert twins.distance(long, reference) < exact[2 if kind == "META" else k]


@pytest.mark.parametrize("phi", [1e-4, None])
def test_strong_ld_against_the_block_sampler(shared, tmp_path, phi):
    """The 240 variants around chromosome 22's top hit for height, in two blocks."""
    prefix = shared / "data/1kg-eur-chr22/1000G_eur_chr22"
    bed = open_bed(f"{prefix}.bed", num_threads=1)
    gwas = pd.read_table(prefix.with_name("ukb_height_chr22.fastGWA.gz"), index_col="SNP").reindex(
        bed.sid
    )
    z = (gwas["BETA"] / gwas["SE"] * np.where(gwas["A1"] == bed.allele_1, 1, -1)).to_numpy()
    rows = np.nanargmax(np.abs(z)) + np.arange(-180, 60)
    counts = bed.read(np.s_[:, rows], dtype="float64")
    fields = (bed.sid, bed.chromosome, bed.bp_position, bed.allele_1, bed.allele_2)
    variants = pd.DataFrame(
        {name: values[rows] for name, values in zip(COLUMNS, fields, strict=True)}
    )
    blocks = [np.corrcoef(half.T) for half in np.split(counts, 2, axis=1)]
    assert np.linalg.eigvalsh(blocks[1])[-1] > 20
    panel, frequency = (
        write_prscs(tmp_path / "panel", counts, variants, 120),
        counts.mean(axis=0) / 2,
    )
    x = twins.residuals(counts) / np.sqrt(2 * frequency * (1 - frequency))

    def twin(iterations, seed):
        study = (blocks, z[rows] / 450_000**0.5, 450_000, np.arange(240))
        with threadpool_limits(1):
            return twins.prscsx([study], 240, phi, iterations, np.random.default_rng(seed), gigs)[0]

    def ours(**more):
        found = gptl.prscs(
            panel, prefix, gwas.reset_index(), 450_000, phi=phi, beta_std=True, **more
        )
        return found["eff"]["effect_weight"].to_numpy()

    expected = twin(16_000, 0)
    allowed = np.mean([score_error(twin(1000, seed), expected, x) for seed in (1, 2, 3)])
    assert np.mean([score_error(ours(seed=seed), expected, x) for seed in (1, 2, 3)]) < allowed
    assert score_error(ours(n_iter=16_000, n_burnin=1000), expected, x) < allowed / 2


@pytest.fixture(scope="module")
def three(study, tmp_path_factory):
    """Panels with different blocks, and GWAS that each lack some of 120 variants."""
    folder, rng = tmp_path_factory.mktemp("three"), np.random.default_rng(0)
    variants = study.variants[:120].assign(chromosome=np.repeat(["1", "2"], 60))
    write_plink(folder / "target", np.zeros((4, 120)), swapped_alleles(variants))
    populations = []
    for k, (name, block) in enumerate([("eur", 20), ("afr", 30), ("eas", 60)]):
        counts, y = (
            study.counts[200 * k : 200 * k + 200, :120],
            study.people["y"][200 * k : 200 * k + 200],
        )
        write_prscs(folder / f"ldblk_1kg_{name}", counts, variants, block)
        g = regressions(counts, y.to_numpy(), variants)
        g = g[(rng.random(120) < 0.8) & (g["f"] > 0)]
        save(
            folder / f"{name}.txt",
            layout(swapped(g, rng.random(len(g)) < 0.5), "SNP=id A1=ea A2=oa BETA=beta SE=se"),
        )
        populations.append((g, twins.imputed(counts), block))
    (folder / "snpinfo_mult_1kg_hm3").touch()
    return folder, populations


def swapped_alleles(variants):
    return variants.assign(effect_allele="G", other_allele="A")


def run(folder, **more):
    files = [folder / f"{name}.txt" for name in ("eur", "afr", "eas")]
    return gptl.prscsx(
        folder, folder / "target", files, [2000, 3000, 4000], ["EUR", "AFR", "EAS"], **more
    )


@pytest.mark.parametrize("phi", [1e-2, 1])
def test_three_populations_with_missing_variants(three, phi):
    (folder, populations), studies = three, []
    ids = sorted({row for g, *_ in populations for row in g.index if row < 60})
    for (g, counts, block), n in zip(populations, (2000, 3000, 4000), strict=True):
        g = g[g.index < 60]
        blocks = [
            np.corrcoef(counts[:, rows].T) for rows in g.groupby(g.index // block).groups.values()
        ]
        studies.append(
            (blocks, (g["beta"] / g["se"]).to_numpy() / n**0.5, n, np.searchsorted(ids, g.index))
        )
    runs = [
        twins.prscsx(studies, len(ids), phi, 5000, np.random.default_rng(k), gigs) for k in (0, 1)
    ]
    found = run(folder, phi=phi, chrom=1, n_iter=30_000, n_burnin=1000)
    for (g, *_), table, one, two in zip(populations, found.values(), *runs, strict=True):
        g = g[g.index < 60]
        assert (table["id"].tolist(), set(table["effect_allele"])) == (g["id"].tolist(), {"G"})
        standardised = (
            -table["effect_weight"].to_numpy() * np.sqrt(2 * g["f"] * (1 - g["f"])).to_numpy()
        )
        assert twins.distance(standardised, (one + two) / 2) < twins.distance(one, two) < 0.2


def test_array_jobs_share_a_folder_and_equal_one_run(three, tmp_path):
    folder, _ = three
    whole = run(folder, meta=True, out_dir=tmp_path / "whole", out_name="x")
    words = (
        f"-m gptl_dask -q prscsx --ref_dir={folder} --bim_prefix={folder}/target --pop=EUR,AFR,EAS "
        f"--sst_file={folder}/eur.txt,{folder}/afr.txt,{folder}/eas.txt --n_gwas=2000,3000,4000 "
        f"--meta=TRUE --out_dir={tmp_path}/jobs --out_name=x"
    )
    jobs = [subprocess.Popen([sys.executable, *words.split(), f"--chrom={k}"]) for k in (1, 2, 2)]
    assert [job.wait() for job in jobs] == [0, 0, 0]
    one, many = (
        {p.name: p.read_bytes() for p in (tmp_path / name).iterdir()} for name in ("whole", "jobs")
    )
    assert (len(one), one) == (8, many)
    pattern = tmp_path / "jobs/x_META_pst_eff_a1_b0.5_phiauto_chr{chrom}.txt"
    assert gptl.info(pattern)["variants"] == len(whole["META"])


def test_draws_and_shrinkage_are_written_as_the_originals_write_them(cli, three, tmp_path):
    folder, _ = three
    mean, draws = (run(folder, meta=True, phi=1, write_pst=each)["META"] for each in (False, True))
    assert draws.shape[1] == 5 + 300
    assert twins.distance(draws.iloc[:, 5:].mean(axis=1), mean["effect_weight"]) < 0.2
    words = [
        "prscs", "--ref_dir", folder / "ldblk_1kg_eur", "--bim_prefix", folder / "target",
        "--sst_file", folder / "eur.txt", "--n_gwas", 2000, "--phi", "1e-2", "--chrom", 2,
    ]  # fmt: skip
    cli(*words, "--out_dir", tmp_path / "a", "--write_psi", "True")
    cli(
        *words,
        "--out_dir",
        tmp_path / "b",
        "--write_pst",
        "True",
        "--beta_std",
        "True",
        "--thin",
        1,
    )
    mean, psi, draws = (
        pd.read_table(tmp_path / f"{name}_a1_b0.5_phi1e-02_chr2.txt", header=None)
        for name in ("a_pst_eff", "a_pst_psi", "b_pst_eff")
    )
    assert (psi.shape[1], psi[0].tolist(), draws.shape[1]) == (2, mean[1].tolist(), 505)
    assert psi[1].between(0, 1).all()
    frequency = three[1][0][0].set_index("id")["f"][mean[1]].to_numpy()
    standardised = mean[5] * np.sqrt(2 * frequency * (1 - frequency))
    assert_allclose(
        draws.iloc[:, 5:].mean(axis=1), standardised, atol=0.3 * standardised.abs().max()
    )


def test_bad_options_are_refused(three, tmp_path):
    for more, message in [
        ({"phi": 0}, "above 0"),
        ({"n_iter": 100, "n_burnin": 100}, "leave no sample"),
        ({"chrom": [1, 3]}, "no variant on chromosome 3"),
        ({"write_pst": True}, "needs --meta"),
    ]:
        with pytest.raises(gptl.GptlError, match=message):
            run(three[0], out_dir=tmp_path / "out", **more)
    with pytest.raises(gptl.GptlError, match="every population once"):
        gptl.prscsx(three[0], "target", ["a"], [100, 200], ["EUR"])
    with pytest.raises(gptl.GptlError, match="neither snpinfo"):
        gptl.prscsx(tmp_path, "target", ["a"], [100], ["EUR"])
    assert not list(tmp_path.iterdir())


def test_panels_that_disagree_on_the_order_are_refused(three, tmp_path):
    folder = shutil.copytree(three[0], tmp_path / "copy")
    listed = pd.read_table(folder / "ldblk_1kg_afr/snpinfo_1kg_hm3")
    listed.loc[:29, "BP"] = listed["BP"][29::-1].to_numpy()
    save(folder / "ldblk_1kg_afr/snpinfo_1kg_hm3", listed)
    with pytest.raises(gptl.GptlError, match="in different orders"):
        run(folder)
