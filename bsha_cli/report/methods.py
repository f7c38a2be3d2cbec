"""The methods paragraph, from the settings that were really used."""

from collections.abc import Callable, Sequence

from bsha_cli.formats.results import Result
from bsha_cli.formats.store import Tree

_REFERENCES = {
    "Chen et al.": "Chen X, Nichols T, Viding E, Jones A. Heritability estimation by non-negative least squares "
    "for fMRI data. Poster.",
    "Ge et al. 2015": "Ge T, Nichols TE, Lee PH, et al. (2015). Massively expedited genome-wide heritability "
    "analysis (MEGHA). PNAS 112, 2479–2484.",
    "Ge et al. 2017": "Ge T, Chen C-Y, Neale BM, Sabuncu MR, Smoller JW (2017). Phenome-wide heritability "
    "analysis of the UK Biobank. PLoS Genetics 13, e1006711.",
    "Smith and Nichols 2009": "Smith SM, Nichols TE (2009). Threshold-free cluster enhancement. NeuroImage 44, 83–98.",
    "Yang et al. 2011": "Yang J, Lee SH, Goddard ME, Visscher PM (2011). GCTA: a tool for genome-wide complex "
    "trait analysis. American Journal of Human Genetics 88, 76–82.",
    "Zhao et al. 2020": "Zhao Y, Li T, Zhu H (2020). Bayesian sparse heritability analysis with high-dimensional "
    "neuroimaging phenotypes. Biostatistics.",
}
_ESTIMATORS = {
    "mmhe": "moment matching (MMHE; Ge et al. 2017)",
    "megha": "MEGHA (Ge et al. 2015)",
    "nnls": "non-negative least squares on squared differences (Chen et al.)",
    "falconer": "Falconer's formula",
    "bayes-reml": "ReML with a normal prior of mean {prior_mean:g} and variance {prior_variance:g} on each log "
    "component (Chen et al.)",
    "smooth": "smoothing the unclipped moment estimate within the mask",
}


def _genotypes(facts: Tree) -> str:
    return (
        "After removing people with over {mind:.0%} of calls missing, and autosomal SNPs with over {geno:.0%} missing, "
        "a Hardy-Weinberg p below {hwe:g} or a minor allele frequency below {maf:g}, {n_variants:,} SNPs were left."
    ).format(**facts)


def _grm(facts: Tree) -> str:
    made = "computed from them" if "n_variants" in facts else "imported"
    return f"The genetic relationship matrix (GRM; Yang et al. 2011) was {made}."


def _cleaning(facts: Tree) -> str:
    if "scans" not in facts or facts["raw"]:  # files of format version 1 were never cleaned
        return "Values were rank-normalised. " if facts["rank_normalize"] else ""
    said = []
    if facts["scans"]["left_out"]:
        failed = sum(facts["scans"]["failed"].values())
        said += [
            f"Of {facts['scans']['checked']:,} people, {failed:,} were excluded because their data were blank, "
            "duplicated, or far from the others' by robust measures of level, spread and likeness to the mean."
        ]
    if facts["cleaning"]["n_with_gaps"]:
        said += ["A missing value excluded that person from that measure alone."]
    if facts["cleaning"]["n_rescaled"]:
        said += ["Where the levels of a categorical covariate differed in residual variance, they were scaled alike."]
    if facts["rank_normalize"]:
        said += ["Residuals were replaced by their normal scores (Blom's), and adjusted for the covariates again."]
    return "".join(f"{sentence} " for sentence in said)


def _project(facts: Tree) -> str:
    removed = [
        *facts["covariates"],
        *([f"{facts['n_pcs']} principal components of the GRM"] if facts.get("n_pcs") else []),
    ]
    text = _cleaning(facts)
    text += f"The analysis of {facts['n_samples']:,} people adjusted for {', '.join(removed) or 'the mean alone'}."
    if facts["design"] == "twins":
        pairs = "{n_mz_pairs:,} MZ pairs, {n_dz_pairs:,} DZ pairs and {n_sibling_pairs:,} pairs of siblings"
        own = " Twins were given a shared environment of their own." * (facts["twin_share"] is not None)
        return f"{text} It had {pairs.format(**facts)}.{own}"
    if facts["keep_related"]:
        return text + " Relatives were kept."
    return text + f" No two had a GRM entry above {facts['related_above']:g} once ancestry was allowed for."


def _sample(facts: Tree) -> str:
    parts = {"ising": "Ising coupling", "dirichlet": "the Dirichlet process", "region_level": "the region level"}
    without = "".join(f", without {name}" for key, name in parts.items() if not facts[key])
    text = (
        "Bayesian sparse heritability analysis (BSHA; Zhao et al. 2020) ran {chains} chains of {iterations:,} sweeps, "
        "discarding {burn_in:,}, with μ = ({mu1:g}, {mu2:g}), φ = ({phi1:g}, {phi2:g}) and {components} components"
    ).format(**facts) + without
    if facts["as_published"]:
        return text + ", and the published priors IG({a0:g}, {b0:g}) on η² and IG({a1:g}, {b1:g}) on σ².".format(
            **facts
        )
    text += ". Unlike the paper, its Dirichlet process was on h²"
    if facts["screen"]:
        text += (
            f", and voxels were first screened at a family-wise 5% by {facts['screen_permutations']:,} permutations "
            "with threshold-free cluster enhancement (Smith and Nichols 2009)"
        )
    text += f". The likelihood had a weight of {facts['weight']:g}"
    text += ", chosen by held-out likelihood" * ("weight_scores" in facts)
    return text + ", and intervals are those of each voxel's own likelihood."


def _estimate(facts: Tree) -> str:
    twins = facts["design"] == "twins"
    reml = "restricted maximum likelihood " + ("(Chen et al.)" if twins else "(REML; Yang et al. 2011)")
    text = "Heritability was estimated by " + _ESTIMATORS.get(facts["method"], reml).format(**facts)
    if facts["method"] == "smooth":
        text += f", to a width of {facts['fwhm']:.1f} mm" + " or less where the map changes sharply" * facts["adaptive"]
    model = f" under the {facts['model'].upper()} model" * twins + ", in twins only" * facts["twins_only"]
    return text + model + ", with the false discovery rate held at 5%."


def _permute(facts: Tree) -> str:
    return (
        "The score for heritability was tested {0}by {permutations:,} permutations of the {shuffled}, with family-wise "
        "correction by the largest score, cluster size and mass (formed at p = {cluster_p:g}) and threshold-free "
        "cluster enhancement (Smith and Nichols 2009)."
    ).format("inside a mask " * facts["within_mask"], **facts)


def _compare(_: Tree) -> str:
    return "Methods were compared by five-fold held-out likelihood, with every choice made again in each fold."


_SENTENCES: dict[str, Callable[[Tree], str]] = {
    "genotypes": _genotypes,
    "grm": _grm,
    "project": _project,
    "sample": _sample,
    "estimate": _estimate,
    "permute": _permute,
    "compare": _compare,
}


def steps_of(results: Sequence[Result]) -> list[Tree]:
    """Each step behind the results, once, in order."""
    return list({record["fingerprint"]: record for result in results for record in result.history}.values())


def paragraph(results: Sequence[Result]) -> tuple[str, list[str]]:
    """The paragraph, and the references that it cites."""
    steps = steps_of(results)
    said = [_SENTENCES[s["command"]](s["settings"] | s["summary"]) for s in steps if s["command"] in _SENTENCES]
    text = " ".join([*said, f"The software was bsha {steps[-1]['versions']['bsha']}."])
    return text, [reference for key, reference in _REFERENCES.items() if key in text]
