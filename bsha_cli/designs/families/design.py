"""The design of twins and their families."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.common.errors import InputError, UsageError, number_of, some
from bsha_cli.declarations.estimators import TWINS
from bsha_cli.designs.design import Description, Design, Pairing, Sizes
from bsha_cli.designs.families import wording
from bsha_cli.designs.families.sex import with_sex
from bsha_cli.designs.families.stats import power
from bsha_cli.designs.families.stats.correlations import Likeness
from bsha_cli.designs.families.stats.pedigree import Pedigree, Relatives, group_sizes
from bsha_cli.designs.families.stats.shapes import shapes_of
from bsha_cli.designs.families.stats.weighting import Weighting
from bsha_cli.formats import Space, Stored, Tree
from bsha_cli.formats.sexes import FIRST_UNNAMED
from bsha_cli.jobs import SMALL, Job
from bsha_cli.runtime import log
from bsha_cli.stats.cleaning.voxels import Cleaned
from bsha_cli.stats.pvalues import SIGNIFICANT, logp_fdr
from bsha_cli.stats.residuals import Residuals, residualise

if TYPE_CHECKING:
    from bsha_cli.cohort.matching import Cohort
    from bsha_cli.designs.families.stats.study import TwinStudy
    from bsha_cli.designs.projected import Projected
    from bsha_cli.stats.study import ImageSummaries

_NOBODY = Pedigree(*np.empty((6, 0), int), Relatives(*np.empty((5, 0), int)))  # type: ignore[call-arg]
_FEWEST_IN_GROUP = 20
_DOMINANCE = "so the h² of the ACE and AE models includes dominance, which `bsha estimate --model ade` sets apart"
_SHARED = "so the {} model takes shared environment for genes, and its h² is too high. `--model ace` sets that apart"


@dataclass
class Families(Design):
    """Its statistics are imported where they are needed, as `project` does without numba."""

    NAME, HAS, SOURCE, ENTRIES = "twins", TWINS, "Chen et al. 2019", ("pedigree",)
    BYTES_PER_VOXEL = {"maps": 1200, "shuffles": 3000, "evidence": 9000, "folds": 9000, "evidence of folds": 14000}
    SUMMARIES = wording.SUMMARIES

    weighting: Weighting = field(default_factory=lambda: Weighting(_NOBODY))

    @property
    def pedigree(self) -> Pedigree:
        return self.weighting.pedigree

    @classmethod
    def read(cls, file: Stored) -> Self:
        tree, facts = file["pedigree"], file.step.facts
        pedigree = _of_one_generation(tree) if "clone" in tree else Pedigree.from_tree(tree)
        weighting = Weighting(pedigree, wording.sibling_weight(facts), facts.get("by_sex", False))
        if (in_means := facts.get("sibling_weight_in_means")) is not None:
            check = facts["sibling_check"]
            weighting = replace(weighting, in_means=in_means, unlike=abs(check["r_dz"] - check["r_siblings"]))
        return cls(replace(weighting, dispersion=facts.get("dispersion", 1.0)))

    def among(self, rows: Array) -> Self:
        return type(self)(replace(self.weighting, pedigree=self.pedigree[rows]))

    def check(self, job: Job[Any]) -> None:
        super().check(job)
        if (reuse := job.paths.get("reuse")) or job.runtime.device != "cpu":
            raise UsageError(f"{'--reuse' if reuse else '--device'} would have no effect, as families have no GRM.")

    def require_identifiable(self, model: str = "ace", shuffled: bool = False) -> None:
        if not self.pedigree:
            return
        if (len(model) > 2 or shuffled) and (limitation := self.weighting.limitation()):
            raise InputError(limitation)
        if not Weighting(self.pedigree).identifies(model[:-1]):
            lacking = "no two people share a household" if model == "ce" else "it needs MZ twins or many siblings"
            raise InputError(f"These families cannot tell the parts of the {model.upper()} model apart: {lacking}.")
        if shuffled and not self.pedigree.has_labels_to_shuffle:
            raise InputError(
                "The study has no MZ and DZ pairs of the same sex, so there are no labels to shuffle. "
                "`bsha estimate` still works."
            )

    def _without_siblings(self, job: Job[Any]) -> Array:
        kept = self.pedigree.without_siblings()
        job.journal.lose(int(np.sum(~kept)), "they are siblings who are not twins (--twins-only)")
        self.weighting = replace(self.weighting, pedigree=self.pedigree[kept], siblings=1.0, in_means=None)
        return kept

    def prepare(self, job: Job[Any], relations: Stored, cohort: Cohort) -> tuple[Cohort, Tree]:
        is_twin = group_sizes(self.pedigree.birth) > 1  # whether or not the co-twin is analysed
        self.weighting = Weighting(with_sex(job, self.pedigree[cohort.relation_rows], cohort))
        if job.settings.twins_only:
            cohort = cohort.among(self._without_siblings(job))
        job.summary.update(self.pedigree.counts())
        log.info(f"The study has {len(cohort):,} people in {wording.in_words(job.summary)}.")
        if not job.settings.raw and self.weighting.rests_on_mz_twins:
            self._keep_sexes_apart(job)
        if limitation := self.weighting.limitation():
            if not self.pedigree.pairs.kinship.any():
                raise InputError(f"Among the people who have every input: {limitation}")
            job.journal.caution(limitation)
        self._covariates, self._is_twin = cohort.design.basis, is_twin[cohort.relation_rows]
        return cohort, {"pedigree": self.pedigree.tree()}

    def _keep_sexes_apart(self, job: Job[Any]) -> None:
        if not self.pedigree.sex.any():
            job.journal.caution(
                "No table gives the people's sex. If any DZ twins or siblings are of opposite sex, whatever they do "
                "not share passes for heritability. Add a column `sex` to the families or the covariates."
            )
        elif np.ptp(self.pedigree.sex):
            job.summary["by_sex"], self.weighting = True, replace(self.weighting, by_sex=True)
            if mixed := int(np.sum(self.pedigree.pairs.household & ~self.pedigree.pairs.same_sex)):
                log.info(
                    f"The sexes may not share their environment, so {number_of(mixed, 'pairs')} of opposite sex "
                    "say nothing of h². Their people count for everything else."
                )

    def groups(self) -> dict[str, Array]:
        """Twins are often scanned apart from the rest, as in ABCD, whether or not a covariate says so."""
        twin = self._is_twin
        return {"twin status": twin} if min(twin.sum(), np.sum(~twin)) >= _FEWEST_IN_GROUP else {}

    def residualise(self, cleaned: Cleaned, gaps: Array | None) -> Residuals:
        if gaps is not None and not self.weighting.limitation():
            cleaned.values[self.weighting.loses_a_kind(cleaned.gaps)] = 0  # which leaves them out
        residuals = residualise(cleaned.values, self._covariates, gaps)
        residuals.values[(residuals.values == 0) & ~cleaned.gaps[residuals.usable]] = 1e-15  # as 0 marks a gap
        return residuals

    @cached_property
    def _likeness(self) -> Likeness:
        return Likeness(self.weighting)

    def watch(self, values: Array) -> None:
        self._likeness.add(values)

    def conclude(self, job: Job[Any], entries: Tree, voxels: int) -> Tree:
        self._weigh_siblings(job)
        if self.weighting.by_sex and not self.weighting.limitation():
            job.summary["dispersion"] = self._likeness.dispersion()
            self.weighting = replace(self.weighting, dispersion=job.summary["dispersion"])
        job.summary["twin_correlations"] = check = self._likeness.dominance_check(self.weighting.siblings)
        if check and check["p"] < 0.025:
            found = "MZ twins correlate at {r_mz:.2f}, over twice the {r_dz:.2f} of DZ twins (p = {p:.2g})"
            job.journal.caution(f"{'On average ' if voxels > 1 else ''}{found.format(**check)}, {_DOMINANCE}.")
        weighting, components = (
            (Weighting(self.pedigree), "a") if self.weighting.limitation() else (self.weighting, "ac")
        )
        if weighting.standard_error(components) > 0.5 and len(self.pedigree) >= 50:  # `project` warns of fewer
            job.journal.caution("With so few pairs a single h² says very little, and its interval will be wide.")
        return power.precision(shapes_of(self.pedigree, weighting.layers), components, voxels)

    def _weigh_siblings(self, job: Job[Any]) -> None:
        """Pooling siblings with DZ twins turns whatever else they differ in into h², or hides it."""
        wish, likeness, alone = job.settings.twin_environment, self._likeness, replace(self.weighting, siblings=0.0)
        wish = "off" if job.settings.raw and wish == "auto" else wish
        if likeness.has_both and alone.identifies("ac"):
            weight = float(wish == "off")
            if wish == "auto":
                weight, job.summary["sibling_weight_in_means"] = likeness.sibling_weights()
            job.summary.update(sibling_check=likeness.sibling_check(), sibling_weight=weight)
            self.weighting = replace(self.weighting, siblings=weight)
            log.info(wording.about_siblings(job.summary))
        elif wish == "on":
            raise InputError("--twin-environment on needs MZ pairs, DZ pairs and siblings, and this study lacks some.")
        elif likeness.siblings.any() and not likeness.dz.any() and self.weighting.rests_on_mz_twins:
            job.journal.caution(
                "With siblings but no DZ twins, any environment that only twins share is counted as h²."
            )

    def load(self, data: Projected, shuffled: bool = False) -> TwinStudy:
        from bsha_cli.designs.families.stats.study import TwinStudy

        settings = data.settings
        model, gaps = settings.get("model", "ace"), data.gaps if data.gaps.gapped.any() else None
        weighting = Weighting(self.pedigree) if self.weighting.limitation() else self.weighting
        study = TwinStudy(data.values, weighting, data.record.design, model[:-1], gaps=gaps)
        study = replace(study, image=data.space.is_image, piled=data.record.piled)
        if settings.get("twins_only"):
            study = replace(study, weighting=replace(weighting, siblings=1.0, in_means=None)).among(
                self._without_siblings(data.job)
            )
            data.job.summary["n_samples"] = len(self.pedigree)
            self.require_identifiable(model)
        check = data.file.step.summary.get("twin_correlations")
        if "c" not in model and check and check["p"] > 0.975 and check["r_dz"] > 0:
            found = "DZ twins correlate at {r_dz:.2f}, over half the {r_mz:z.2f} of MZ twins".format(**check)
            average = "On average " if len(data.space) > 1 else ""
            data.job.journal.caution(f"{average}{found}, {_SHARED.format(model.upper())}.")
        data.job.summary["sibling_weight"] = study.weighting.siblings
        if data.job.command.name == "estimate":
            study.likelihood.diagonalise("cd" if settings["method"] == "reml" else "c")
        return study

    def interpret(self, job: Job[Any], space: Space, maps: dict[str, Array]) -> Tree:
        if job.summary.get("sibling_weight", 1) < 0.5 and "r_siblings" in maps and job.settings.model == "ace":
            maps["t2"] = np.clip(maps["c2"] + maps["h2"] / 2 - maps["r_siblings"], 0, maps["c2"])
        model = job.settings.model
        for second, meaning in (("d", _DOMINANCE), ("c", _SHARED.format(model.upper()))):
            fits = logp_fdr(np.nan_to_num(maps.get(f"logp_{second}", np.zeros(len(space))))) >= SIGNIFICANT
            if fits.any() and "a" in model and second not in model:
                names = "" if space.is_image else f" ({some(np.array(space.region_names)[space.region[fits]])})"
                where = number_of(int(fits.sum()), space.unit) + names
                job.summary["finding"] += f" In {where} the A{second.upper()}E model fits better than AE, {meaning}."
        return {} if space.is_image else _models(space, maps)

    def pairing(self, data: Projected, textbook: bool = False) -> Pairing:
        from bsha_cli.designs.families.pairing import FamilyPairing

        return FamilyPairing(self.load(data), textbook)

    def pairing_bytes(self, sizes: Sizes) -> float:
        return max(80 * self._pedigree_bytes() - SMALL, 0)

    def image_summaries(self, data: Projected, study: Any) -> ImageSummaries:
        from bsha_cli.designs.families.stats.summaries import ApaceSummaries

        return ApaceSummaries(study, data.record.variances)

    def _pedigree_bytes(self) -> float:
        """One matrix of float64 for each family."""
        return 8.0 * float(np.square(self.pedigree.family_sizes).sum()) if self.pedigree else 0

    def projection_bytes(self, sizes: Sizes) -> tuple[float, float]:
        return 72.0 * sizes.covariates**2 + max(25 * self._pedigree_bytes() - SMALL, 0), 2 * self._pedigree_bytes()

    def analysis_bytes(self, sizes: Sizes, holds: str) -> float:
        covariates = 24 * sizes.covariates * (sizes.people + 30 * sizes.covariates)
        return self.BYTES_PER_VOXEL[holds] * sizes.voxels + max(covariates + 80 * self._pedigree_bytes() - SMALL, 0)

    def describe(self, facts: Tree) -> Description:
        return wording.describe(facts)


def _of_one_generation(tree: Tree) -> Pedigree:
    """Before format version 3 a file had labels alone, a family was a household, and the sexes had no names."""
    from bsha_cli.designs.families.stats.genealogy import pedigree_of

    parents = np.array([2 * tree["mother"], np.maximum(2 * tree["father"] - 1, 0)])
    sex = np.where(tree["sex"], tree["sex"] + FIRST_UNNAMED - 1, 0)
    return pedigree_of(tree["family"], tree["birth"], tree["clone"], sex, parents, household=tree["family"])


def _models(space: Space, maps: dict[str, Array]) -> Tree:
    """A table of each trait under each model, from the maps such as "ace.h2", which it takes away."""
    models = [name.removeprefix("aic_") for name in maps if name.startswith("aic_")]
    if not models:
        return {}
    table = {"trait": np.repeat(np.array(space.region_names)[space.region], len(models))}
    table["model"] = np.tile([model.upper() for model in models], len(space))
    for share in ("h2", "c2", "d2", "e2"):
        table[share] = np.column_stack([maps.pop(f"{model}.{share}", np.zeros(len(space))) for model in models]).ravel()
    for name in ("minus2ll", "aic"):
        table[name] = np.column_stack([maps[f"{name}_{model}"] for model in models]).ravel()
    return {"models": table}


DESIGN = Families
