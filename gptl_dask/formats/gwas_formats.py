"""The formats of GWAS results, and which column plays which role in each.

A column is given as regular expressions for its `plain` name, the preferred one first. In a file
with several studies side by side, `{}` stands for a study's name.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gptl_dask.errors import GptlError, examples
from gptl_dask.formats.table import Table, plain

USUAL = {
    "id": "rsid rs_id rsids snp snpid snp_id markerid markername marker id variant_id",
    "chromosome": "chr chrom chromosome chr_name",
    "position": "pos bp position base_pair_location chr_position",
    "effect_allele": "",
    "other_allele": "",
    "beta": "beta b effect log_?or log_odds",
    "odds_ratio": "or odds_ratio hazard_ratio hr",
    "standard_error": r"se standard_error stderr std_err sebeta log\(or\)_se",
    "z": "z zscore z_score z_stat t_stat",
    "neg_log10_p": r"neg_log_?10_p(_value)? log10_?p mlogp lp log\(p\)",
    "p": "p p_?val(ue)?",
    "cases": "n_?cases? nca ncas",
    "controls": "n_?controls? n_ctrl nco ncon",
    "n": "n_?eff n obs_ct nmiss n_total totalsamplesize sample_?size",
    "half_n": "neff_half neffdiv2",
    "frequency": "effect_allele_frequency eaf",
    "test": "test",
}
"""Every role, with the names that mean the same in any format."""


@dataclass(frozen=True)
class Format:
    name: str
    signature: str  # Columns that it has besides its effect allele.
    effect_allele: str
    other_allele: str
    columns: Mapping[str, str] = field(default_factory=dict)  # These replace the usual names.
    build: str | None = None


_A1 = {"frequency": "a1_?(freq|frq|af) (freq|frq|af)_?a?1 eaf freq frq"}

FORMATS = (
    Format(
        "GWAS Catalog, old harmonised", "", "hm_effect_allele", "hm_other_allele",
        {
            "id": "hm_rsid", "chromosome": "hm_chrom", "position": "hm_pos", "beta": "hm_beta",
            "odds_ratio": "hm_odds_ratio", "z": "", "frequency": "hm_effect_allele_frequency",
        },
        "GRCh38",
    ),
    Format("GWAS-SSF", "chromosome base_pair_location", "effect_allele", "other_allele"),
    Format(
        "a table with named alleles", "", "effect_?allele ea tested_allele coded_allele",
        "other_?allele non?_?effect_?allele oa nea non_?coded_allele",
        {"frequency": "effect_allele_freq(uency)? eaf(_hrc)? freq_tested_allele(_in_hrs)?"},
    ),
    Format(
        "GWAS-VCF", "chrom pos ref qual info format", "alt", "ref",
        {"beta": "es", "z": "ez", "n": "ss", "cases": "nc", "frequency": "af"},
    ),
    Format(
        "PLINK 2", "ref obs_ct", "a1", "omitted ax", {"frequency": "a1_freq"}
    ),
    Format("PLINK 2", "id obs_ct", "a1", "omitted ax", {"frequency": "a1_freq"}),
    Format(
        "PLINK 1.9", "chr snp bp nmiss|chisq", "a1", "a2",
        {"z": "stat", "frequency": "f_u"},
    ),
    Format(
        "REGENIE", "genpos allele0 log10p", "allele1", "allele0",
        {"position": "genpos", "frequency": "a1freq"},
    ),
    Format(
        "BOLT-LMM", "allele0 p_bolt_lmm.*", "allele1", "allele0",
        {"p": "p_bolt_lmm_inf p_bolt_lmm", "frequency": "a1freq"},
    ),
    Format("SAIGE", "af_allele2 tstat", "allele2", "allele1", {"frequency": "af_allele2"}),
    Format(
        "METAL", "markername allele2 stderr|zscore", "allele1", "allele2",
        {"n": "n_?eff weight n totalsamplesize", "frequency": "freq1"},
    ),
    Format("FinnGen", "ref sebeta af_alt", "alt", "ref", {"frequency": "af_alt"}, "GRCh38"),
    Format(
        "Pan-UKB", "chr pos ref beta_{} se_{}", "alt", "ref",
        {
            "beta": "beta_{}", "standard_error": "se_{}", "neg_log10_p": "neglog10_pval_{}",
            "frequency": "af_{} af_controls_{}",
        },
        "GRCh37",
    ),
    # Its Neff is half the usual value in some files, and so is never read.
    Format("PGC daner", r"frq_u_\d+|nco", "a1", "a2", {"n": "", "frequency": r"frq_u_\d+ fcon"}),
    Format("fastGWA", "chr snp pos n af1", "a1", "a2", {"frequency": "af1"}),
    Format("COJO", "snp freq b se", "a1", "a2", _A1),
    Format("SSGAC", "markername|rsid a2 eaf(_hrc)?", "a1", "a2", {"frequency": "eaf(_hrc)?"}),
    Format("PRS-CS", "snp a2 beta|or", "a1", "a2", _A1),
    Format("LDSC", "snp a2 z", "a1", "a2", _A1),
)  # fmt: skip
"""The first whose columns a header has is its format."""

_UNKNOWN = Format("a table with the columns given", "", "", "")
_PAIRS = ("a1 a2", "a0 a1", "allele1 allele2", "allele0 allele1", "ref alt")
_ALLELE = r"(hm_)?(a[012]|allele_?[012]|ref|alt|ea|(effect|tested|coded)_?allele)"
# A role that the user gives puts these out of play.
_RIVALS = {
    "beta": "odds_ratio z",
    "odds_ratio": "beta z",
    "z": "beta odds_ratio standard_error",
    "p": "neg_log10_p",
    "n": "cases controls half_n",
    "half_n": "cases controls n",
}


@dataclass(frozen=True)
class Reading:
    """How a file is read."""

    format: Format
    columns: dict[str, str]  # By role.


def _first(names: Sequence[str], patterns: str, study: str = ".+") -> str | None:
    for pattern in patterns.replace("{}", study).split():
        if found := [name for name in names if re.fullmatch(pattern, plain(name))]:
            return found[0]
    return None


def is_header(names: Sequence[str]) -> bool:
    known = sum(bool(_first(names, patterns)) for patterns in USUAL.values())
    return len(names) > 2 and known + 2 * bool(_first(names, _ALLELE)) >= 3


def has_statistics(names: Sequence[str]) -> bool:
    """Whether a header has a test of each effect. A posterior SE, beside a PIP, is none."""
    tests = [USUAL[role] for role in ("standard_error", "z", "neg_log10_p", "p")]
    return bool(_first(names, " ".join([*tests, "se_.+ format"]))) and not _first(names, "pip")


def format_of(names: Sequence[str]) -> Format | None:
    for each in FORMATS:
        needed = [*each.signature.split(), each.effect_allele]
        if all(_first(names, patterns) for patterns in needed):
            # Tools take A1 for the effect allele, but a column such as A2_FREQ speaks against it.
            hint = each.effect_allele == "a1" and _first(
                names, "a2_?(fr?e?q|af).* (fr?e?q|af|beta)_?a2"
            )
            return None if hint else each
    return None


def choose_study(name: str, studies: Sequence[str], chosen: str | None) -> str:
    found = [study for study in studies if chosen is None or plain(study) == plain(chosen)]
    if len(found) != 1:
        raise GptlError(
            f"{name} holds the studies {examples(studies, 10)}. Choose one with FILE:study=NAME."
        )
    return found[0]


def recognise(table: Table, given: Mapping[str, str], study: str | None) -> Reading:
    """`given` is the user's column for some roles, or "" for none, and always wins."""
    names = list(table.cells.columns)
    if unknown := set(given) - set(USUAL):
        raise GptlError(
            f"{table.name}: {unknown.pop()!r} is no role. The roles are {', '.join(USUAL)}."
        )
    found = format_of(names) or _UNKNOWN
    if "{}" in found.signature and not given.keys() & {"beta", "odds_ratio", "z"}:
        studies = [name[5:] for name in names if plain(name).startswith("beta_")]
        study = re.escape(plain(choose_study(table.name, studies, study)))
    alleles = {"effect_allele": found.effect_allele, "other_allele": found.other_allele}
    columns = {
        role: table.require(column)
        for role, patterns in (USUAL | dict(found.columns) | alleles).items()
        if (column := _first(names, patterns, study or "$"))
    }
    own = {role: table.require(column) for role, column in given.items() if column}
    if own.get("effect_allele") not in {None, columns.get("effect_allele")}:
        partners = [
            table.find(*set(pair.split()) - {plain(own["effect_allele"])})
            for pair in _PAIRS
            if plain(own["effect_allele"]) in pair.split()
        ]
        if partner := next(filter(None, partners), columns.get("effect_allele")):
            columns["other_allele"] = partner
    unused = set(given).union(*(_RIVALS.get(role, "").split() for role in own))
    columns = {k: v for k, v in columns.items() if k not in unused and v not in own.values()} | own
    _check(table, columns)
    return Reading(found, columns)


def _check(table: Table, columns: Mapping[str, str]) -> None:
    shown = f"Its columns are {examples(table.cells.columns, 16)}."
    if table.find("effect_weight") and not has_statistics(table.header):
        raise GptlError(
            f"{table.name} holds a score's weights, not GWAS results. Give it as --prior."
        )
    if "effect_allele" not in columns:
        raise GptlError(
            f"{table.name}: the header does not say which allele the effects are for. {shown} "
            "Name it with --columns effect_allele=COLUMN, or FILE:effect_allele=COLUMN. A table "
            "with no alleles, such as PLINK's .qassoc, cannot be used."
        )
    roles = set(columns)
    for lacking, needs in (
        (not ("id" in roles or {"chromosome", "position"} <= roles), "id or position"),
        (not roles & {"beta", "odds_ratio", "z"}, "beta, odds_ratio or z"),
        (not roles & {"standard_error", "z", "p", "neg_log10_p"}, "standard_error, z or p"),
    ):  # fmt: skip
        if lacking:
            raise GptlError(
                f"{table.name} has no column for {needs}. {shown} Name one with "
                "--columns ROLE=COLUMN, or FILE:ROLE=COLUMN."
            )
