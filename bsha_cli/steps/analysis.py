"""What the steps after `project` share: its file as a study, and their results."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bsha_cli.arrays import Array, ChosenRows, Rows
from bsha_cli.errors import InputError, number_of
from bsha_cli.formats import store
from bsha_cli.formats.files import PathLike
from bsha_cli.formats.grids import VolumeGrid
from bsha_cli.formats.space import Space
from bsha_cli.parallel import thread_count
from bsha_cli.progress import log
from bsha_cli.stats.gaps import Gaps
from bsha_cli.stats.spatial.anatomy import Anatomy
from bsha_cli.stats.twins.pedigree import Pedigree
from bsha_cli.stats.twins.study import EXACT_PATTERNS, TwinStudy
from bsha_cli.stats.unrelated.gapped import GappedStudy
from bsha_cli.stats.unrelated.study import UnrelatedStudy
from bsha_cli.steps.job import Job
from bsha_cli.steps.needs import Sizes

_INHERITED = ("design", "n_samples", "standard_error", "detectable_h2", "detectable_h2_corrected")
_FLOPS_PER_THREAD = 6e10
_SHARE_FOR_VALUES = 0.7  # of the spare memory; the rest is for threads


def anatomy_of(space: Space) -> Anatomy:
    dimensions = 3 if isinstance(space.grid, VolumeGrid) else 2
    return Anatomy(
        space.region, space.edges, space.coordinates, len(space.region_names), space.region_edges, dimensions
    )


@dataclass(frozen=True)
class Projected:
    """A projected file, or the voxels of it that `within` chose."""

    job: Job
    file: store.Stored
    space: Space
    values: Rows
    by_voxel: dict[str, Array]  # variances, diagonal and ancestry, as `stats.residuals` gives them; count, piled
    gaps: Gaps | None

    @classmethod
    def open(cls, job: Job, path: PathLike, smooth: bool = False) -> Self:
        file = job.open(path, "projected")
        job.summary.update({name: file.summary[name] for name in _INHERITED})
        by_voxel = {name: file[name] for name in ("variances", "diagonal", "ancestry")}
        people, voxels, gaps = file.summary["n_samples"], len(by_voxel["variances"]), None
        if "count" in file:
            by_voxel |= {"count": file["count"][file["usable"]], "piled": file["piled"]}
            gaps = Gaps(people, by_voxel["count"], packed) if len(packed := file["gaps"]) else None
        else:  # format version 1 kept only voxels that everybody has
            by_voxel |= {"count": np.full(voxels, people), "piled": np.zeros(voxels, bool)}
        opened = cls(job, file, Space.from_tree(file["space"]), file.rows("values"), by_voxel, gaps)
        job.require_room(sizes := replace(opened.sizes, smooth=smooth))
        job.fit_threads(sizes, 1 - _SHARE_FOR_VALUES)
        return opened

    @property
    def twins(self) -> bool:
        return "pedigree" in self.file

    @property
    def shuffles_people(self) -> bool:
        return bool(self.file.summary.get("shuffle_people"))

    @property
    def sizes(self) -> Sizes:
        people, covariates = self.file.rows("design").shape
        absent = 0 if self.space.is_image else people - int(self.by_voxel["count"].min())
        return Sizes(people, len(self.space), twins=self.twins, covariates=covariates, absent=absent)

    @cached_property
    def anatomy(self) -> Anatomy:
        return anatomy_of(self.space)

    def within(self, kept: Array) -> Self:
        by_voxel = {name: values[kept] for name, values in self.by_voxel.items()}
        chosen = ChosenRows(self.values, np.flatnonzero(kept))
        gaps = self.gaps[kept] if self.gaps else None
        return replace(self, space=self.space.subset(kept), values=chosen, by_voxel=by_voxel, gaps=gaps)

    def study(self, shared_environment: bool = True, shuffled: bool = False) -> UnrelatedStudy | TwinStudy:
        """The study, reading its values from the file. Say `shuffled` if it is to be permuted."""
        if not self.twins:
            return self._unrelated_study(shuffled and self.shuffles_people)
        study = TwinStudy(
            self.values,
            Pedigree(**self.file["pedigree"]),
            self.file["design"],
            self.file.summary["twin_share"],
            shared_environment,
            gaps=self.gaps,
            exact_patterns=EXACT_PATTERNS if self.space.is_image else None,
            piled=self.by_voxel["piled"],
        )
        self.require_identifiable(study, shuffled)
        return study

    def _unrelated_study(self, by_people: bool) -> UnrelatedStudy:
        exact = self.gaps is not None and not self.space.is_image
        basis = self.file["spectrum/basis"] if by_people or exact else None
        diagonal, ancestry = self.by_voxel["diagonal"], self.by_voxel["ancestry"]
        fields = (self.values, self.file["eigenvalues"], basis if by_people else None, diagonal, ancestry)
        if self.gaps is None:
            return UnrelatedStudy(*fields)
        return GappedStudy(*fields, gaps=self.gaps, eigenvectors=basis if exact else None)

    def require_identifiable(self, study: TwinStudy, shuffled: bool = False) -> None:
        if (study.shared_environment or shuffled) and (limitation := study.pedigree.limitation()):
            raise InputError(f"{self.file.path}: {limitation}")
        if shuffled and not study.labels.can_shuffle:
            raise InputError(
                f"{self.file.path} has no MZ and DZ pairs of the same sex, so there are no labels to shuffle. "
                "`bsha estimate` still works."
            )

    def loaded(self) -> Self:
        """With the values in memory if they fit, for steps that go through them many times."""
        fits = 4 * np.prod(self.values.shape, dtype=float) < _SHARE_FOR_VALUES * self.job.spare_memory(self.sizes)
        return replace(self, values=self.values[:]) if fits else self

    def tell_cost_of_shuffling(self, permutations: int) -> None:
        if self.shuffles_people:
            flops = 2.0 * permutations * self.sizes.people**2 * len(self.space)
            minutes = flops / _FLOPS_PER_THREAD / thread_count() / 60
            log.info(
                f"Shuffling people {permutations:,} times, as this sample needs, takes about {minutes:.1f} minutes."
            )


def write_part(job: Job, space: Space, piece: store.Tree) -> None:
    with job.write() as file:
        store.write_tree(file, {"space": space.tree(), "piece": piece})


def write_result(job: Job, space: Space, maps: dict[str, Array], selected: Array, **extra: object) -> None:
    """`job.summary` must hold the `method`, the rule of `selection` and the `finding` in words."""
    job.summary.update(n_voxels=len(space), n_selected=int(selected.sum()))
    log.info(job.summary["finding"])
    # Tables are few numbers, and keep their precision.
    dtype = np.float32 if len(space.edges) else np.float64
    maps = {name: np.asarray(values, dtype) for name, values in maps.items()}
    with job.write() as file:
        store.write_tree(file, {"space": space.tree(), "maps": maps, "selected": selected, **extra})


def counted(selected: Array, space: Space) -> str:
    """Such as "12 of 3,000 voxels"."""
    return f"{selected.sum():,} of {number_of(len(space), space.unit)}"
