"""GWAS results for the tests: plain regressions, and the layouts that other programs write."""

import gzip

import h5py
import numpy as np
import pandas as pd
from scipy import stats

import twins


def regressions(counts, y, variants):
    """Short column names, which the layouts below draw on."""
    x, y, n = twins.adjusted(counts), y - y.mean(), len(y)
    squares = (x * x).sum(axis=0)
    beta = x.T @ y / squares
    se = np.sqrt(((y[:, None] - x * beta) ** 2).sum(axis=0) / (n - 2) / squares)
    names = {"chromosome": "chr", "position": "pos", "effect_allele": "ea", "other_allele": "oa"}
    return variants.rename(columns=names).assign(
        beta=beta, se=se, p=2 * stats.t.sf(np.abs(beta / se), n - 2), f=twins.means(counts) / 2, n=n
    )


def swapped(g, which):
    return g.assign(
        ea=g["ea"].where(~which, g["oa"]),
        oa=g["oa"].where(~which, g["ea"]),
        beta=g["beta"].where(~which, -g["beta"]),
        f=g["f"].where(~which, 1 - g["f"]),
    )


def ssf(g):
    return layout(g, LAYOUTS["GWAS-SSF"][1])


# For each: the format's name, and its columns as NAME=WHAT, where `x` is filler.
LAYOUTS = {
    "PLINK 2": (
        "PLINK 2",
        "#CHROM=chr POS=pos ID=id REF=ref ALT=alt A1=ea A1_FREQ=f TEST=add OBS_CT=n BETA=beta "
        "SE=se T_STAT=z P=p",
    ),
    "PLINK 2 logistic": (
        "PLINK 2",
        "#CHROM=chr POS=pos ID=id REF=ref ALT=alt PROVISIONAL_REF?=x A1=ea OMITTED=oa TEST=add "
        "OBS_CT=n OR=odds LOG(OR)_SE=se NEG_LOG10_P=lp",
    ),
    "PLINK 1.9": ("PLINK 1.9", "CHR=chr SNP=id BP=pos A1=ea TEST=add NMISS=n BETA=beta STAT=z P=p"),
    "PLINK 1.9 assoc": (
        "PLINK 1.9",
        "CHR=chr SNP=id BP=pos A1=ea F_A=f F_U=f A2=oa CHISQ=x P=p OR=odds",
    ),
    "REGENIE": (
        "REGENIE",
        "CHROM=chr GENPOS=pos ID=id ALLELE0=oa ALLELE1=ea A1FREQ=f N=n TEST=add BETA=beta SE=se "
        "CHISQ=x LOG10P=lp",
    ),
    "SAIGE": (
        "SAIGE",
        "CHR=chr POS=pos MarkerID=id Allele1=oa Allele2=ea AC_Allele2=x AF_Allele2=f BETA=beta "
        "SE=se Tstat=x p.value=p N_case=half N_ctrl=half",
    ),
    "BOLT-LMM": (
        "BOLT-LMM",
        "SNP=id CHR=chr BP=pos GENPOS=x ALLELE1=ea ALLELE0=oa A1FREQ=f BETA=beta SE=se "
        "P_BOLT_LMM_INF=p",
    ),
    "fastGWA": ("fastGWA", "CHR=chr SNP=id POS=pos A1=ea A2=oa N=n AF1=f BETA=beta SE=se P=p"),
    "METAL": (
        "METAL",
        "MarkerName=place Allele1=lower_ea Allele2=lower_oa Freq1=f Effect=beta StdErr=se "
        "log(P)=logp Direction=x",
    ),
    "METAL z": (
        "METAL",
        "MarkerName=id Allele1=lower_ea Allele2=lower_oa Weight=n Zscore=z P-value=p",
    ),
    "COJO": ("COJO", "SNP=id A1=ea A2=oa freq=f b=beta se=se p=p N=n"),
    "LDSC": ("LDSC", "SNP=id A1=ea A2=oa Z=z N=n"),
    "PRS-CS": ("PRS-CS", "SNP=id A1=ea A2=oa BETA=beta SE=se"),
    "PRS-CS P": ("PRS-CS", "SNP=id A1=ea A2=oa OR=odds P=p"),
    "GWAS-SSF": (
        "GWAS-SSF",
        "chromosome=chr base_pair_location=pos effect_allele=ea other_allele=oa beta=beta "
        "standard_error=se effect_allele_frequency=f p_value=p rsid=id n=n",
    ),
    "GWAS-SSF hazard": (
        "GWAS-SSF",
        "chromosome=chr base_pair_location=pos effect_allele=ea other_allele=oa hazard_ratio=odds "
        "standard_error=se neg_log_10_p_value=lp",
    ),
    "old harmonised": (
        "GWAS Catalog, old harmonised",
        "hm_rsid=id hm_chrom=chr hm_pos=pos hm_other_allele=oa hm_effect_allele=ea hm_beta=beta "
        "hm_odds_ratio=na hm_effect_allele_frequency=f chromosome=chr base_pair_location=x "
        "effect_allele=oa other_allele=ea p_value=p beta=negative standard_error=se",
    ),
    "GWAS-VCF": (
        "GWAS-VCF",
        "#CHROM=chr POS=pos ID=id REF=oa ALT=ea QUAL=na FILTER=na INFO=na FORMAT=keys "
        "ieu-a-1=values",
    ),
    "Pan-UKB": (
        "Pan-UKB",
        "chr=chr pos=pos ref=oa alt=ea af_AFR=f af_EUR=na beta_AFR=beta beta_EUR=negative "
        "se_AFR=se se_EUR=se pval_AFR=logp pval_EUR=logp",
    ),
    "FinnGen": (
        "FinnGen",
        "#chrom=chr pos=pos ref=oa alt=ea rsids=ids nearest_genes=na pval=p mlogp=lp beta=beta "
        "sebeta=se af_alt=f",
    ),
    "daner": (
        "PGC daner",
        "CHR=chr SNP=id BP=pos A1=ea A2=oa FRQ_A_11=f FRQ_U_22=f INFO=x OR=odds SE=se P=p "
        "Nca=half Nco=half Neff=half",
    ),
    "SSGAC": ("SSGAC", "MarkerName=id CHR=chr POS=pos A1=ea A2=oa EAF=f Beta=beta SE=se Pval=p"),
}  # fmt: skip


def layout(g, columns):
    is_ref, text = np.arange(len(g)) % 3 == 0, g.astype("str")
    short = text["beta"] + ":" + text["se"] + ":" + text["n"]
    g = g.assign(
        x=7, na=np.nan, add="ADD", half=g["n"] / 2, negative=-g["beta"], odds=np.exp(g["beta"]),
        z=g["beta"] / g["se"], lp=-np.log10(g["p"]), logp=np.log10(g["p"]), ids=g["id"] + ",rs0",
        ref=g["ea"].where(is_ref, g["oa"]), alt=g["oa"].where(is_ref, g["ea"]),
        lower_ea=g["ea"].str.lower(), lower_oa=g["oa"].str.lower(),
        place=text["chr"] + ":" + text["pos"],
        keys=np.where(is_ref, "ES:SE:SS", "AF:ES:SE:SS:ID"),
        values=short.where(is_ref, text["f"] + ":" + short + ":" + g["id"]),
    )  # fmt: skip
    pairs = [column.split("=") for column in columns.split()]
    return pd.DataFrame({name: g[what] for name, what in pairs})


def save(path, table, delimiter="\t", preamble=""):
    text = preamble + table.to_csv(sep=delimiter, index=False, na_rep="NA")
    path.write_bytes(
        gzip.compress(text.encode()) if path.suffix in {".gz", ".bgz"} else text.encode()
    )
    return path


def write_prscs(folder, counts, variants, block, change=lambda r: r):
    """A PRS-CS panel in blocks of that many variants, after an empty one."""
    folder.mkdir(parents=True)
    names = {
        "chromosome": "CHR",
        "id": "SNP",
        "position": "BP",
        "effect_allele": "A1",
        "other_allele": "A2",
    }
    listed = variants.rename(columns=names)[list(names.values())].assign(
        MAF=twins.means(counts) / 2
    )
    save(folder / "snpinfo_1kg_hm3", listed)
    for chromosome, rows in variants.groupby("chromosome").indices.items():
        with h5py.File(folder / f"ldblk_1kg_chr{chromosome}.hdf5", "w") as file:
            file["blk_1/ldblk"] = file["blk_1/snplist"] = np.zeros(0)
            for k, own in enumerate(np.split(rows, np.arange(block, len(rows), block))):
                file[f"blk_{k + 2}/ldblk"] = change(np.corrcoef(twins.imputed(counts[:, own]).T))
                file[f"blk_{k + 2}/snplist"] = variants["id"].iloc[own].to_numpy("S")
    return folder
