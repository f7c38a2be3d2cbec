"""`bsha run --dry-run`: each step's own `check`, and what each step will need."""

from collections.abc import Iterator
from contextlib import contextmanager

from bsha_cli.common.errors import BshaError, some
from bsha_cli.declarations.options import Settings
from bsha_cli.designs import Outline
from bsha_cli.jobs import Job
from bsha_cli.jobs.journal import Journal
from bsha_cli.jobs.room import Room
from bsha_cli.pipeline.plan import Plan
from bsha_cli.pipeline.slurm import read_resources
from bsha_cli.pipeline.tasks import Task
from bsha_cli.runtime import log
from bsha_cli.runtime.limits import GB, require_room

_MOST_FAULTS_OF_A_STEP = 10


class _Forecast(Journal):
    def lose(self, count: int, reason: str, quietly: bool = False) -> None:
        if count:
            log.info(f"Will leave out {count:,}: {reason}.")


class _RoomElsewhere(Room):
    def check(self) -> None:
        """The step may run on another machine, so its needs are only noted."""


class _DryJob(Job[Settings]):
    is_dry, faults = True, 0

    def __init__(self, task: Task, problems: list[BshaError]) -> None:
        super().__init__(task.command, task.out, task.settings, task.runtime, **task.paths)
        self.journal, self.room = _Forecast(self.journal.step), _RoomElsewhere(**vars(self.room))
        self.problems = problems

    @contextmanager
    def checking(self) -> Iterator[None]:
        try:
            with self.advising():
                yield
        except BshaError as error:
            self.faults += 1
            if self.faults <= _MOST_FAULTS_OF_A_STEP and str(error) not in map(str, self.problems):
                self.problems.append(error)


def rehearse(plan: Plan, executor: str) -> None:
    """Add every fault that can be found quickly to the plan's problems."""
    jobs, known = [_DryJob(task, plan.problems) for task in plan.tasks], Outline()
    with jobs[0].checking():
        read_resources(plan)
    if plan.tasks[0].command == "simulate" and not plan.tasks[0].is_current():
        log.info("The inputs are not simulated yet, so only the settings were checked.")
        return
    for job in jobs:
        with job.checking():
            job.output.guard(job.command.kind)
        if all(job.paths[each.name] for each in job.command.inputs if each.required):
            with job.checking():
                known.check(job)
    if known.cohort:
        people = f"{len(known.cohort):,} people will be in the analysis, before the checks of scans and relatives"
        log.info(f"{people}: {some(known.cohort.people.iid)}.")
        for job in jobs:
            name, memory, disk = job.command.name, job.room.memory, job.room.disk
            log.info(f"{name} ({job.out.name}) needs {memory / GB:.2f} GB of memory and {disk / GB:.2f} GB of disk.")
            with job.checking():
                require_room(name, job.out, memory if executor == "local" else 0, 0, job.runtime.memory)
        with jobs[-1].checking():
            require_room("The run", jobs[-1].out, 0, sum(job.room.disk for job in jobs if not job.out.exists()), None)
