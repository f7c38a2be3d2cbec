"""What a co-author reads first: what was measured, by which methods, and where the finding lies."""

from collections.abc import Sequence

import numpy as np

from bsha_cli.cohort.wording import about_source
from bsha_cli.common.arrays import Array
from bsha_cli.common.errors import number_of
from bsha_cli.formats import Result, Space, Tree, VolumeGrid
from bsha_cli.formats.sides import side_of

_SPELLED_OUT = {
    "h²": "heritability (h²), the share of the variance that genes explain",
    "BSHA": "Bayesian sparse heritability analysis (BSHA)",
    "REML": "restricted maximum likelihood (REML)",
    "MMHE": "moment-matching heritability estimation (MMHE)",
    "MEGHA": "massively expedited genome-wide heritability analysis (MEGHA)",
    "NNLS": "non-negative least squares (NNLS)",
    "ReML": "restricted maximum likelihood with a prior (Bayesian ReML)",
    "FDR": "the false discovery rate (FDR)",
    "TFCE": "threshold-free cluster enhancement (TFCE)",
    "MZ": "identical (MZ) and fraternal (DZ) twins",
    "GRM": "the genetic relationship matrix (GRM)",
}
_MOST_REGIONS = 4


def measured(result: Result) -> str:
    """Such as "Grey matter volume, in images named 'gm_{id}.nii', at 9,000 voxels of 2 × 2 × 2 mm"."""
    facts = next((step.facts for step in result.history if step.command == "phenotypes"), Tree())
    what = about_source(facts, result.space.is_image)
    count = number_of(size := len(result.space), result.space.unit)
    count = f"{number_of(size, 'pairs')} of traits" if "pairs" in result.extras else count
    return f"{what[0].upper()}{what[1:]}: {count}{voxel_size(result.space)}."


def voxel_size(space: Space) -> str:
    if not isinstance(space.grid, VolumeGrid):
        return ""
    return f" of {' × '.join(f'{side:.3g}' for side in np.linalg.norm(space.grid.affine[:3, :3], axis=0))} mm"


def terms(results: Sequence[Result], also: str) -> str:
    """Each abbreviation that the `results` or the text `also` use."""
    used = " ".join(
        [also, "h²", *(f"{each.label} {each.summary['finding']} {each.summary['selection']}" for each in results)]
    )
    used += " MZ" * any("r_mz" in each.maps for each in results) + " REML" * any(not each.maps for each in results)
    return "; ".join(words for term, words in _SPELLED_OUT.items() if term in used)


def _sides(space: Space) -> Array:
    """ "l", "r" or nothing for each voxel: by its region's name, or else by where it lies."""
    named = np.array([side_of(name)[0] for name in space.region_names])[space.region]
    x = space.coordinates[:, 0]
    if np.mean(named != "") > 0.5 or not (x.min() < 0 < x.max()):
        return named
    return np.where(x < 0, "l", np.where(x > 0, "r", ""))


def where(result: Result, name: str) -> tuple[str, list[str]]:
    """The size, the side and the sign of what is selected; and a line for each of its main regions.

    Among several results it has a `name`.
    """
    space, selected, style = result.space, result.selected, result.styles[result.main]
    if not (space.is_image and selected.any()):
        return "", []
    chooser = f"that {name or result.label} selects" if result.main == "h2" else "that are selected"
    chooser += f" ({name})" if name and result.main != "h2" else ""
    text = f"The {number_of(int(selected.sum()), space.unit)} {chooser}"
    if isinstance(space.grid, VolumeGrid):
        text += f" fill {selected.sum() * space.grid.voxel_volume:,.0f} mm³"
    else:
        text += f" are {selected.mean():.1%} of those analysed"
    sides = _sides(space)[selected]
    left, right = (np.mean(sides == side) for side in "lr")
    text += f", {left:.0%} on the left and {right:.0%} on the right." if left + right else "."
    if style.signed:
        values = result.maps[result.main][selected]
        text += f" The {style.label} is positive in {np.sum(values > 0):,} and negative in {np.sum(values < 0):,}."
    return (f"{text} They lie in:", _main_regions(result)) if len(space.region_names) > 1 else (text, [])


def _main_regions(result: Result) -> list[str]:
    space, means, lines = result.space, result.extras.get("regions"), []
    counts = np.bincount(space.region[result.selected])
    regions = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    for region in regions[:_MOST_REGIONS]:
        lines.append(f"{space.region_names[region]}: {number_of(int(counts[region]), space.unit)}.")
        if means:
            mean, lower, upper = (means[f"region_{result.main}{end}"][region] for end in ("", "_lower", "_upper"))
            lines[-1] += (
                f" Over the whole region, the {result.styles[result.main].label} is {mean:z.2f} "
                f"(95% interval {lower:z.2f} to {upper:z.2f})."
            )
    return lines + [f"{number_of(len(regions) - len(lines), 'other regions')}."] * (len(regions) > len(lines))
