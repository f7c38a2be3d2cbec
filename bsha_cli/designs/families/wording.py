"""What a study of families says of itself. `facts` are the settings and the summary of `project`."""

from bsha_cli.common.errors import number_of
from bsha_cli.designs.design import Description
from bsha_cli.formats import Tree

_PAIRS = "{n_mz_pairs:,} MZ pairs, {n_dz_pairs:,} DZ pairs"
# APACE's are summaries of the NNLS map. Noise cannot take that below 0, so they lie above the true values.
SUMMARIES = {
    "apace_mean": "APACE's mean of the NNLS map",
    "apace_variance_weighted_mean": "APACE's mean, weighted by each voxel's variance",
    "apace_median": "APACE's median of the NNLS map",
    "apace_upper_quartile": "APACE's upper quartile of the NNLS map",
    "apace_mean_above_median": "APACE's mean of the NNLS map's upper half",
    "apace_mean_above_upper_quartile": "APACE's mean of the NNLS map's top quarter",
    "apace_aggregate": "APACE's aggregate: r_MZ − r_DZ of whole images, which is on the scale of h² / 2",
}


def in_words(counts: Tree) -> str:
    """`Pedigree.counts`."""
    text = "{n_families:,} families, with " + _PAIRS + ", {n_sibling_pairs:,} pairs of siblings, "
    text += "{n_half_sibling_pairs:,} of half-siblings"
    text += ", {n_other_pairs:,} of other relatives and " if counts.get("n_other_pairs") else " and "
    return text.format(**counts) + number_of(counts["n_singletons"], "singletons")


def sibling_weight(facts: Tree) -> float:
    """Before format version 3, siblings were pooled wholly or not at all."""
    return float(facts.get("sibling_weight", facts.get("twin_share") is None))


def about_siblings(facts: Tree) -> str:
    check, weight = facts["sibling_check"], sibling_weight(facts)
    text = "DZ twins correlate at {r_dz:z.3f} and siblings at {r_siblings:z.3f} (p = {p:.2g})".format(**check)
    if weight > 0.05:
        return f"{text}. Siblings count with a weight of {weight:.2g} beside the DZ twins."
    cause = (
        "twins may share more of their environment"
        if check["r_dz"] > check["r_siblings"]
        else "the twins' data may be noisier"
    )
    return f"{text}{f'; {cause}' if check['p'] < 0.05 else ''}. So h² is that of the twins alone."


def describe(facts: Tree) -> Description:
    methods = f"It had {_PAIRS} and {{n_sibling_pairs:,}} pairs of siblings.".format(**facts)
    if facts.get("n_other_pairs"):
        methods += " Kinship came from the pedigree, and shared environment belonged to households."
    if facts.get("by_sex"):
        methods += " Only relatives of the same sex were compared, with the sexes balanced between MZ and other pairs."
    if (weight := sibling_weight(facts)) < 1:
        methods += f" Siblings were pooled with DZ twins at a weight of {weight:.2g}."
    related = f"{in_words(facts)}." + (f" {about_siblings(facts)}" if "sibling_check" in facts else "")
    check = facts.get("twin_correlations")
    opening = (
        " On average MZ twins correlate at {r_mz:z.2f}, and DZ twins at {r_dz:z.2f}.".format(**check) if check else ""
    )
    people = f"people in {number_of(facts['n_families'], 'families')}"
    return Description(
        people,
        methods,
        related,
        opening=f"They include {_PAIRS.format(**facts)}.{opening}".replace("pairs, ", "pairs and "),
    )
