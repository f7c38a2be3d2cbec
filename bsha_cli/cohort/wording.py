"""What the cleaning did, in words that name nobody. `facts` are the settings and the summary of `project`."""

from bsha_cli.common.errors import number_of
from bsha_cli.formats import Space, Tree
from bsha_cli.stats.cleaning.scans import REASONS


def about_scans(scans: Tree, image: bool) -> str:
    things = "scans" if image else "rows of traits"
    if not scans["failed"]:
        if not scans["distances"]:
            return f"Too few {'voxels' if image else 'traits'} vary freely to tell whether anybody's data failed."
        return f"None of the {scans['checked']:,} {things} looks failed."
    reasons = "; ".join(f"{count:,} {REASONS[key]}" for key, count in scans["failed"].items())
    fate = "were left out" if scans["left_out"] else "were kept all the same"
    return (
        f"Of {scans['checked']:,} {things}, those that look failed {fate}: {reasons}. "
        "`bsha qc` names them, and gives everybody's measures."
    )


def about_values(facts: Tree, unit: str) -> list[str]:
    """What became of the voxels that are analysed."""
    cleaning, said = facts["cleaning"], []
    gapped, rescaled, piled = (number_of(cleaning[f"n_{name}"], unit) for name in ("with_gaps", "rescaled", "piled"))
    if cleaning["n_with_gaps"]:
        most = number_of(cleaning["most_gaps"], "people")
        said.append(f"There are gaps in {gapped}, of at most {most} in each. A gap costs only that value.")
    for name, ratio in facts["noise_ratios"].items():
        said.append(f"The SD differs by up to {ratio:.2f} times between the levels of {name}, which are scaled alike.")
    if cleaning["n_rescaled"] and not facts["noise_ratios"]:
        said.append(f"Groups differ in variance in {rescaled}, and are scaled alike there.")
    if cleaning["n_piled"]:
        said.append(f"In {piled}, over a tenth of the people share one value, such as 0. That lowers h².")
    if facts["raw"]:
        said.append("With --raw, nothing is rescaled, and zeros are values.")
    return [*said, "Values are replaced by their normal scores."] if facts["rank_normalize"] else said


def about_source(facts: Tree, image: bool = True) -> str:
    """From the settings and the summary of `phenotypes`, which before format version 3 named no file."""
    kind = "table" if facts.get("is_table", not image) else "images"
    text = f"the {kind} {facts['source']}" if facts.get("source") else "a table" if kind == "table" else "images"
    text = f"regions' means of {text}" if facts.get("region_means") else text
    return f"{facts['measure']}, from {text}" if facts.get("measure") else text


def about_retest(facts: Tree) -> str:
    return (
        " Reliability was the correlation between the cleaned first and second scans of {n_retest:,} people, and "
        "corrected h² was h² divided by it.".format(**facts)
        if "n_retest" in facts
        else ""
    )


def methods(facts: Tree) -> str:
    if "scans" not in facts or facts["raw"]:  # files of format version 1 were never cleaned
        return "Values were rank-normalised. " if facts["rank_normalize"] else ""
    said = []
    if facts["scans"]["left_out"]:
        failed = sum(facts["scans"]["failed"].values())
        lost = f"{failed:,} were" if failed > 1 else "one was" if failed else "none was"
        said += [
            f"Of {facts['scans']['checked']:,} people, {lost} excluded for data that were blank, "
            "duplicated, or far from the others' by robust measures such as level and spread."
        ]
    if facts["cleaning"]["n_with_gaps"]:
        said += ["A missing value excluded that person from that measure alone."]
    if facts["cleaning"]["n_rescaled"]:
        said += ["Where the levels of a categorical covariate differed in residual variance, they were scaled alike."]
    if facts["rank_normalize"]:
        said += ["Residuals were replaced by their normal scores (Blom 1958), and adjusted for the covariates again."]
    return "".join(f"{sentence} " for sentence in said)


def detection_limit(summary: Tree) -> str:
    alone, corrected = summary["detectable_h2"], summary["detectable_h2_corrected"]
    where = f", where {summary['detectable_at']}," if summary.get("detectable_at") else ""
    text = f"The smallest h² detectable with 80% power{where} is {alone:.2g}"
    if corrected > alone:
        text += f" in one chosen test, and {corrected:.2g} once corrected for all"
    return f"{text}." + (" As h² cannot pass 1, only a wide patch could be found." if corrected > max(alone, 1) else "")


def section(facts: Tree, space: Space) -> list[str]:
    said = [about_scans(facts["scans"], space.is_image)]
    if lacked := facts["cleaning"]["n_lacked_by_many"]:
        said.append(f"The analysis leaves out {number_of(lacked, space.unit)} that too many people lack.")
    return [*said, " ".join(about_values(facts, space.unit))]
