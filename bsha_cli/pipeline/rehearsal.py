"""`bsha run --dry-run`: every check that needs no long work, and what each step will need."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bsha_cli import limits
from bsha_cli.commands import COMMANDS
from bsha_cli.errors import BshaError, InputError, some
from bsha_cli.formats import store
from bsha_cli.formats.cells import read_cells
from bsha_cli.formats.covariates import columns_asked_for, read_covariates
from bsha_cli.formats.families import COLUMNS, read_families
from bsha_cli.formats.formula import Formula
from bsha_cli.formats.grm import OutsideGrm, binary_layout
from bsha_cli.formats.images import open_image
from bsha_cli.formats.lists import listed
from bsha_cli.formats.people import People
from bsha_cli.formats.space import Space
from bsha_cli.formats.tables import IDS_ALONE, read_tables, table_of
from bsha_cli.pipeline.plan import Plan
from bsha_cli.pipeline.slurm import read_resources
from bsha_cli.pipeline.tasks import Task
from bsha_cli.progress import log
from bsha_cli.settings import ProjectSettings
from bsha_cli.stats.twins.pedigree import Pedigree
from bsha_cli.steps import estimate, permute, phenotypes, project, sample
from bsha_cli.steps.atlas import build_space
from bsha_cli.steps.cohort import Cohort
from bsha_cli.steps.families import describe
from bsha_cli.steps.genotypes import find_genotyped
from bsha_cli.steps.job import Job, advised
from bsha_cli.steps.needs import Sizes, needs
from bsha_cli.steps.provenance import as_paths

_MOST_BAD_IMAGES = 10


def rehearse(plan: Plan, executor: str) -> None:
    """Add every fault that can be found quickly to the plan's problems."""
    rehearsal = _Rehearsal(plan.problems, any(task.command == "families" for task in plan.tasks))
    with rehearsal.noting_faults():
        read_resources(plan)
    if plan.tasks[0].command == "simulate" and not plan.tasks[0].is_current():
        log.info("The inputs are not simulated yet, so only the settings were checked.")
        return
    for task in plan.tasks:
        with rehearsal.noting_faults():
            if task.command in store.KINDS:
                Job(task.command, task.out, task.settings, task.runtime).guard_output()
        if (check := getattr(rehearsal, task.command, None)) and all(
            each.name in task.paths for each in COMMANDS[task.command].inputs if each.required
        ):
            rehearsal.task = task
            with rehearsal.noting_faults():
                check(
                    task.settings,
                    {each.name: as_paths(task.paths.get(each.name)) for each in COMMANDS[task.command].inputs},
                )
    if rehearsal.cohort:
        rehearsal.tell_needs(plan.tasks, on_this_machine=executor == "local")


def _lose(count: int, reason: str) -> None:
    if count:
        log.info(f"Will leave out {count:,}: {reason}.")


@dataclass
class _Rehearsal:
    """One method for each command that has something to check. Later ones use what earlier ones found."""

    problems: list[BshaError]
    twins: bool
    related: People | None = None
    pedigree: Pedigree | None = None
    measured: People | None = None
    space: Space | None = None
    cohort: Cohort | None = None
    sizes: Sizes = field(default_factory=Sizes)
    task: Task | None = None  # the one being checked

    @contextmanager
    def noting_faults(self) -> Iterator[None]:
        try:
            with advised(task.command, task.settings, task.paths) if (task := self.task) else nullcontext():
                yield
        except BshaError as error:
            if str(error) not in map(str, self.problems):
                self.problems.append(error)

    def genotypes(self, settings: Any, paths: dict[str, list[Path]]) -> None:
        keep, remove = (next(iter(paths[name]), None) for name in ("keep", "remove"))
        study = find_genotyped(settings, _lose, log.warning, paths["bfile"], paths["pfile"], keep, remove)
        self.related, self.sizes = study.people, Sizes(variants=sum(map(len, study.usable)))
        log.info(f"The genotypes have {len(study.people):,} people and {self.sizes.variants:,} autosomal SNPs.")

    def grm(self, _: Any, paths: dict[str, list[Path]]) -> None:
        for path in paths["import_"]:
            outside = OutsideGrm.find(path)
            self.related, self.sizes = outside.people(), Sizes(imported=True)
            if outside.layout.endswith(".bin"):
                binary_layout(outside.files[0], len(self.related), outside.layout == ".rel.bin")
            log.info(f"The GRM has {len(self.related):,} people.")

    def families(self, settings: Any, paths: dict[str, list[Path]]) -> None:
        found = read_families(*read_tables(paths["table"], settings.id_column, settings.where, COLUMNS))
        known = found.usable(_lose)
        self.related, self.pedigree = found.people[known], Pedigree(**found.pedigree)[known]

    def atlas(self, settings: Any, paths: dict[str, list[Path]]) -> None:
        self.space = build_space(settings, log.warning, paths)
        log.info(f"The atlas has {len(self.space):,} {self.space.unit} in {len(self.space.region_names):,} regions.")

    def phenotypes(self, settings: Any, paths: dict[str, list[Path]]) -> None:
        phenotypes.check_choice(settings, (has_atlas := bool(paths.pop("atlas"))), dict(paths))
        if paths["table"]:
            self.measured, names, _ = phenotypes.read_traits(paths["table"][0], settings, _lose, lambda _: None)
            self.space = Space.of_traits(names)
            return
        images = phenotypes.find_images(settings, paths)
        self.measured, known = images.people, len(self.problems)
        log.info(f"There are images of {len(images.people):,} people.")
        with self.noting_faults():
            first = images.first()
            if self.space or not has_atlas:
                self.space = phenotypes.on_grid_of(first, self.space)
            for files in images.files:
                if len(self.problems) < known + _MOST_BAD_IMAGES:
                    with self.noting_faults():
                        phenotypes.check_header(first.grid, files)

    def project(self, settings: Any, paths: dict[str, list[Path]]) -> None:
        with self.noting_faults():
            project.check_settings(settings, self.twins, any(paths[name] for name in ("covariates", "keep", "remove")))
        known = len(self.problems)
        for path in paths["covariates"]:
            with self.noting_faults():
                table_of(read_cells(path), settings.id_column, settings.where, only=IDS_ALONE)
        with self.noting_faults():
            formula = Formula.parse(settings.formula) if settings.formula else None
            only = columns_asked_for(settings, formula)
            tables = [table_of(read_cells(p), settings.id_column, settings.where, only) for p in paths["covariates"]]
            for table in tables:
                with self.noting_faults():
                    table.people.match(self.related or self.measured or table.people)
            read_covariates(tables, settings, formula)
        if self.related and self.measured:
            usable = paths["covariates"] if len(self.problems) == known else []
            checked = settings if usable else ProjectSettings()
            keep, remove = (next(iter(paths[name]), None) for name in ("keep", "remove"))
            lists = listed(self.related, keep, remove, settings.id_column, log.warning)
            self.cohort = Cohort.match(self.related, self.measured, usable, lists, checked, _lose, log.warning)
            self.cohort.tell_covariates()
            later = ", before the checks of scans" + ("" if self.twins else ", genotypes and relatives")
            log.info(f"{len(self.cohort):,} people will be in the analysis{later}: {some(self.cohort.people.iid)}.")
            if self.pedigree:
                self.pedigree = self.pedigree[self.cohort.relation_rows]
                log.info(f"They are {describe(self.pedigree)}.")

    def _require_both_kinds(self) -> None:
        if self.pedigree and (limitation := self.pedigree.limitation()):
            raise InputError(limitation)

    def sample(self, settings: Any, _: Any) -> None:
        sample.check_settings(settings, self.twins)
        self._require_both_kinds()

    def estimate(self, settings: Any, _: Any) -> None:
        estimate.check_settings(settings, self.twins)
        if settings.model == "ace":
            self._require_both_kinds()

    def permute(self, settings: Any, paths: dict[str, list[Path]]) -> None:
        permute.check_settings(settings, self.twins, self.space)
        if paths["within"] and self.space:
            permute.voxels_within(self.space, paths["within"])
        self._require_both_kinds()

    def maps(self, _: Any, paths: dict[str, list[Path]]) -> None:
        for path in paths["truth"]:
            open_image(path)

    def tell_needs(self, tasks: list[Task], on_this_machine: bool) -> None:
        total = 0.0
        for task in tasks:
            group = {"genotypes": self.related, "grm": self.related, "phenotypes": self.measured}.get(task.command)
            smooth = getattr(task.settings, "method", "") == "smooth"
            sizes = replace(
                self.sizes,
                people=len(group or self.cohort or ()),
                voxels=len(self.space or ()),
                twins=self.twins,
                smooth=smooth,
            )
            memory, disk = needs(task.command, sizes)
            total += 0 if task.out.exists() else disk
            log.info(
                f"{task.command} ({task.out.name}) needs {memory / limits.GB:.2f} GB of memory "
                f"and {disk / limits.GB:.2f} GB of disk."
            )
            with self.noting_faults():
                limits.require_room(task.command, task.out, memory * on_this_machine, 0, task.runtime.memory)
        with self.noting_faults():
            limits.require_room("The run", tasks[-1].out, 0, total, None)
