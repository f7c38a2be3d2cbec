"""`bsha run`: do the steps of a config whose inputs or settings have changed."""

from pathlib import Path

from bsha_cli.common.errors import BshaError, InputError, UsageError
from bsha_cli.declarations.settings import Runtime
from bsha_cli.formats import PathLike
from bsha_cli.pipeline.ledger import Ledger
from bsha_cli.pipeline.plan import Plan
from bsha_cli.pipeline.tasks import Task
from bsha_cli.runtime import log
from bsha_cli.runtime.devices import library_for


def run(config: PathLike, *, executor: str = "local", dry_run: bool = False, runtime: Runtime = Runtime()) -> Path:
    """Bring a config's outputs up to date, "local"ly or on "slurm"; returns their folder.

    Parameters
    ----------
    config : A TOML file with a table for each command.
    executor : "local" or "slurm".
    dry_run : Only check everything, and say what each step will need.
    runtime : Threads, memory and the like, which do not change the result.

    Examples
    --------
    >>> api.run("study.toml", dry_run=True)
    """
    if executor not in ("local", "slurm"):
        raise UsageError(f"--executor takes local or slurm, not {executor!r}.")
    plan = Plan(Path(config).absolute() if executor == "slurm" else Path(config), runtime)
    if executor == "local" and any(task.uses_gpu for task in plan.tasks):
        library_for(runtime.device)  # so that a missing GPU stops the run before its first step
    if dry_run:
        from bsha_cli.pipeline.rehearsal import rehearse

        rehearse(plan, executor)
    raise_all(plan.problems)
    if dry_run:
        log.info("No problems were found.")
        return plan.folder
    if executor == "slurm":
        from bsha_cli.pipeline.slurm import run_on_slurm

        run_on_slurm(plan)
    else:
        run_here(plan.tasks, plan.folder, plan.path, plan.tasks)
    log.info(f"The maps are in {plan.folder / 'maps'}, and the report is {plan.folder / 'report.html'}.")
    return plan.folder


def raise_all(problems: list[BshaError]) -> None:
    if len(problems) == 1:
        raise problems[0]
    if problems:
        kind = UsageError if all(isinstance(problem, UsageError) for problem in problems) else InputError
        raise kind(f"{len(problems)} problems:" + "".join(f"\n  - {problem}" for problem in problems))


def run_here(tasks: list[Task], folder: Path, config: Path | None, wanted: list[Task], always: bool = False) -> None:
    """Of all the `tasks` of a `config`, or else of the Makefile, run the `wanted` ones that are stale."""
    ledger = Ledger.prepare(folder, config, tasks)
    for task in wanted:
        if not always and task.is_current():
            log.info(f"{task.command}: {task.out} is up to date.")
        else:
            log.info(f"{task.command}:")
            task.run()
        ledger.record(task)
