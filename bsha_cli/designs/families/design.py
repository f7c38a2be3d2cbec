"""The design of twins and their families."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.common.errors import InputError, UsageError, number_of
from bsha_cli.declarations.estimators import TWINS
from bsha_cli.designs.design import Description, Design, Sizes
from bsha_cli.designs.families.stats.correlations import check_siblings, pair_sums
from bsha_cli.designs.families.stats.pedigree import Pedigree
from bsha_cli.formats import Stored, Tree
from bsha_cli.formats.records import Record
from bsha_cli.jobs import SMALL, Job
from bsha_cli.runtime import log
from bsha_cli.stats.cleaning.voxels import Cleaned
from bsha_cli.stats.residuals import Residuals, residualise

if TYPE_CHECKING:
    from bsha_cli.cohort.matching import Cohort
    from bsha_cli.designs.projected import Projected
    from bsha_cli.stats.study import ImageSummaries, Study

_PAIRS = "{n_mz_pairs:,} MZ pairs, {n_dz_pairs:,} DZ pairs"


@dataclass(frozen=True)
class TwinRecord(Record):
    twin_share: float | None


@dataclass
class Families(Design):
    """Its statistics are imported where they are needed, as `project` does without numba."""

    NAME, HAS, SOURCE, ENTRIES = "twins", TWINS, "Chen et al.", ("pedigree",)
    BYTES_PER_VOXEL = {"maps": 400, "shuffles": 3000, "evidence": 9000, "folds": 9000, "evidence of folds": 14000}
    SUMMARIES = (
        *("mean_h2", "variance_weighted_mean_h2", "median_h2", "upper_quartile_h2"),
        *("mean_above_median_h2", "mean_above_upper_quartile_h2", "aggregate_heritability"),
    )

    pedigree: Pedigree = field(default_factory=lambda: Pedigree(*np.empty((6, 0), int)))
    _pair_sums: Any = 0.0

    @classmethod
    def read(cls, file: Stored) -> Self:
        return cls(Pedigree.from_tree(file["pedigree"]))

    def among(self, rows: Array) -> Self:
        return type(self)(self.pedigree[rows])

    def check(self, job: Job[Any]) -> None:
        super().check(job)
        if (reuse := job.paths.get("reuse")) or job.runtime.device != "cpu":
            raise UsageError(f"{'--reuse' if reuse else '--device'} would have no effect, as families have no GRM.")

    def require_identifiable(self, shared_environment: bool = True, shuffled: bool = False) -> None:
        if self.pedigree and (shared_environment or shuffled) and (limitation := self.pedigree.limitation()):
            raise InputError(limitation)
        if self.pedigree and shuffled and not self.pedigree.has_labels_to_shuffle:
            raise InputError(
                "The study has no MZ and DZ pairs of the same sex, so there are no labels to shuffle. "
                "`bsha estimate` still works."
            )

    def _without_siblings(self, job: Job[Any]) -> Array:
        kept = self.pedigree.without_siblings()
        job.journal.lose(int(np.sum(~kept)), "they are siblings who are not twins (--twins-only)")
        self.pedigree = self.pedigree[kept]
        return kept

    def prepare(self, job: Job[Any], relations: Stored, cohort: Cohort) -> tuple[Cohort, Tree]:
        self.pedigree = self.read(relations).pedigree[cohort.relation_rows]
        if job.settings.twins_only:
            cohort = cohort.among(self._without_siblings(job))
        log.info(f"The study has {len(cohort):,} people in {in_words(self.pedigree.counts())}.")
        if limitation := self.pedigree.limitation():
            if not len(self.pedigree.pairs.first):
                raise InputError(f"Among the people who have every input: {limitation}")
            job.journal.caution(limitation)
        job.summary.update(self.pedigree.counts())
        self._covariates = cohort.design.basis
        return cohort, {"pedigree": self.pedigree.tree()}

    def residualise(self, cleaned: Cleaned, gaps: Array | None) -> Residuals:
        if not self.pedigree.limitation():
            cleaned.values[self.pedigree.loses_a_kind(cleaned.gaps)] = 0  # which leaves them out
        residuals = residualise(cleaned.values, self._covariates, gaps)
        residuals.values[(residuals.values == 0) & ~cleaned.gaps[residuals.usable]] = 1e-15  # as 0 marks a gap
        return residuals

    def watch(self, values: Array) -> None:
        if self.pedigree.pairs.siblings.any():
            self._pair_sums += pair_sums(values, self.pedigree)

    def conclude(self, job: Job[Any], entries: Tree) -> float:
        """Pooling siblings with DZ twins would turn an environment that only twins share into h²."""
        wish, pairs = job.settings.twin_environment, self.pedigree.pairs
        check = check_siblings(self._pair_sums, self.pedigree)
        own = check is not None and (wish == "on" or (wish == "auto" and check.p < 0.05))
        job.summary["twin_share"] = check.twin_share if check and own else None
        if check:
            job.summary["sibling_check"] = asdict(check)
            found = f"DZ twins correlate at {check.r_dz:.3f} and siblings at {check.r_siblings:.3f} (p = {check.p:.2g})"
            log.info(f"{found}, so {'twins get an environment of their own' if own else 'the two are pooled'}.")
        elif wish == "on":
            raise InputError("--twin-environment on needs MZ pairs, DZ pairs and siblings, and this study lacks some.")
        elif pairs.siblings.any() and pairs.mz.any() and not pairs.dz.any():
            job.journal.caution(
                "With siblings but no DZ twins, any environment that only twins share is counted as h²."
            )
        return self.pedigree.standard_error(own, not self.pedigree.limitation())

    def load(self, data: Projected, shuffled: bool = False) -> Study:
        from bsha_cli.designs.families.stats.study import EXACT_PATTERNS, TwinStudy

        settings = vars(data.job.settings)
        study = TwinStudy(
            data.values,
            self.pedigree,
            data.record.design,
            TwinRecord.read(data.file).twin_share,
            settings.get("model", "ace") == "ace",
            gaps=data.gaps if data.gaps.gapped.any() else None,
            exact_patterns=EXACT_PATTERNS if data.space.is_image else None,
            piled=data.record.piled,
        )
        if settings.get("twins_only"):
            study = study.among(self._without_siblings(data.job))
            data.job.summary["n_samples"] = len(self.pedigree)
            self.require_identifiable(study.shared_environment)
        return study

    def image_summaries(self, data: Projected, study: Any) -> ImageSummaries:
        from bsha_cli.designs.families.stats.summaries import ApaceSummaries

        return ApaceSummaries(study, data.record.variances)

    def projection_bytes(self, sizes: Sizes) -> tuple[float, float]:
        return 72.0 * sizes.covariates**2, 0

    def analysis_bytes(self, sizes: Sizes, holds: str) -> float:
        covariates = 24 * sizes.covariates * (sizes.people + 3 * sizes.covariates)
        return self.BYTES_PER_VOXEL[holds] * sizes.voxels + max(covariates - SMALL, 0)

    def describe(self, facts: Tree) -> Description:
        methods = f"It had {_PAIRS} and {{n_sibling_pairs:,}} pairs of siblings.".format(**facts)
        if facts["twin_share"] is not None:
            methods += " Twins were given a shared environment of their own."
        related = f"{in_words(facts)}."
        if "sibling_check" in facts:
            related += (
                " On average MZ twins correlate at {r_mz:.2f}, DZ twins at {r_dz:.2f} and siblings at {r_siblings:.2f} "
                "(p = {p:.2g} for DZ twins against siblings)."
            ).format(**facts["sibling_check"])
        return Description(f"people in {number_of(facts['n_families'], 'families')}", methods, related)


def in_words(counts: Tree) -> str:
    """`Pedigree.counts`."""
    text = "{n_families:,} families, with " + _PAIRS + ", {n_sibling_pairs:,} pairs of siblings, "
    text += "{n_half_sibling_pairs:,} of half-siblings and "
    return text.format(**counts) + number_of(counts["n_singletons"], "singletons")


DESIGN = Families
