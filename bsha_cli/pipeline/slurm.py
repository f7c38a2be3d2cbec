"""Running a config's steps on Slurm through submitit, as arrays with dependencies."""

import logging
import math
import os
import pickle
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from bsha_cli.common.errors import BshaError, InputError, UsageError
from bsha_cli.declarations.commands import COMMANDS
from bsha_cli.declarations.estimators import ESTIMATORS
from bsha_cli.declarations.options import Settings, option
from bsha_cli.jobs import digest
from bsha_cli.pipeline.config import table_of, unknown_keys
from bsha_cli.pipeline.ledger import Ledger
from bsha_cli.pipeline.plan import Plan
from bsha_cli.pipeline.tasks import Task
from bsha_cli.runtime.progress import log, log_to_stderr

_GRACE = 300  # seconds for a finished job's result to show; NFS may cache its absence for a minute or more
_ENDED_BADLY = ("BOOT_FAIL", "CANCELLED", "DEADLINE", "FAILED", "OUT_OF_MEMORY", "TIMEOUT")


@dataclass(frozen=True, kw_only=True)
class Resources(Settings):
    """The keys of [slurm], and of [slurm.STEP] for one step."""

    partition: str | None = option(None, "The partition.")
    account: str | None = option(None, "The account to charge.")
    qos: str | None = option(None, "The quality of service.")
    minutes: int = option(120, "The time limit of a job.", minimum=1)
    cpus: int = option(1, "CPUs for a job.", minimum=1)
    memory: float = option(8.0, "GB of memory for a job.", above=0)
    parts: int = option(1, "The size of the job array, for steps that take --part.", minimum=1)


def read_resources(plan: Plan) -> dict[str, Resources]:
    """For each command."""
    table = table_of(plan.config, "slurm", plan.path)
    names = [field.name for field in fields(Resources)]
    common = {key: value for key, value in table.items() if key not in COMMANDS}
    own = {name: table_of(table, name, plan.path) for name in COMMANDS}
    complaints = unknown_keys(table, [*names, *COMMANDS], f"[slurm] in {plan.path}")
    for name, values in own.items():
        complaints += unknown_keys(values, names, f"[slurm.{name}] in {plan.path}")
    if complaints:
        raise UsageError(" ".join(complaints))
    return {name: Resources(**(common | values)) for name, values in own.items()}


def _work(task: Task, spent: list[Path]) -> None:
    """What a job runs. A fault is logged and fails the job, which cancels those that wait for it."""
    with log_to_stderr(logging.INFO):
        try:
            if not task.is_current():
                task.run()
        except BshaError as error:
            log.error(str(error))
            raise
    for path in spent:
        path.unlink()


def _can_split(task: Task) -> bool:
    estimator = ESTIMATORS.get(getattr(task.settings, "method", ""))
    whole_only = task.paths.get("import_") or task.paths.get("gcta") or (estimator and estimator.whole_image)
    return bool(COMMANDS[task.command].splits) and not whole_only


def run_on_slurm(plan: Plan) -> None:
    """Submit the steps that are stale or follow a stale one, and wait for them."""
    if not shutil.which("sbatch"):
        raise UsageError("--executor slurm needs sbatch, which is not on the PATH. Run it on a login node.")
    resources, ledger = read_resources(plan), Ledger.prepare(plan.folder, plan.path, plan.tasks)
    jobs: dict[Any, Task] = {}
    last: dict[Path, list[Any]] = {}  # the jobs after which an output is there

    def submit(tasks: list[Task], wanted: Resources, after: list[Any], spent: list[Path]) -> list[Any]:
        submitted = _submit(_plainly_named(plan.folder / "logs"), tasks, wanted, after, spent)
        jobs.update(zip(submitted, tasks, strict=True))
        log.info(f"{tasks[0].command}: submitted job {', '.join(job.job_id for job in submitted)}.")
        return submitted

    try:
        for task in plan.tasks:
            after = [job for out, own in last.items() if task.reads(out) for job in own]
            wanted = resources[task.command]
            if not after and task.is_current():
                log.info(f"{task.command}: {task.out} is up to date.")
                ledger.record(task)
            elif wanted.parts == 1 or not _can_split(task):
                last[task.out] = submit([task], wanted, after, [])
            else:
                parts, merge = task.split(wanted.parts)
                if task.command == "project":  # the other parts reuse the first one's eigenvectors
                    after = submit([parts.pop(0)], wanted, after, [])
                last[task.out] = submit([merge], wanted, submit(parts, wanted, after, []), merge.paths["parts"])
        for task in _finished(jobs):
            if not task.runtime.part:
                ledger.record(task)
    except BaseException:
        if jobs:
            subprocess.run(["scancel", *(job.job_id for job in jobs)], check=False, capture_output=True)
        raise


def _plainly_named(logs: Path) -> Path:
    """submitit and sbatch read % and quotes in a folder's name, so such a folder is reached through a link."""
    if re.fullmatch(r"[\w/.+-]+", str(logs)):
        return logs
    link = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "bsha/slurm" / digest(str(logs))
    for folder in (logs, link.parent):
        folder.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        link.symlink_to(logs)
    return link


def _submit(logs: Path, tasks: list[Task], wanted: Resources, after: list[Any], spent: list[Path]) -> list[Any]:
    import submitit

    extra = {}
    if after:
        arrays = dict.fromkeys(job.job_id.split("_")[0] for job in after)
        extra = {"dependency": "afterok:" + ":".join(arrays), "kill_on_invalid_dep": "yes"}
    executor = submitit.SlurmExecutor(logs)
    named = {name: value for name in ("partition", "account", "qos") if (value := getattr(wanted, name))}
    named |= {"gres": "gpu:1"} if tasks[0].uses_gpu else {}
    executor.update_parameters(
        job_name=f"bsha-{tasks[0].command}",
        time=wanted.minutes,
        cpus_per_task=wanted.cpus,
        mem=f"{math.ceil(wanted.memory * 1000)}M",
        stderr_to_stdout=True,
        signal_delay_s=1,
        additional_parameters=extra,
        **named,
    )
    tasks = [replace(task, runtime=replace(task.runtime, threads=None)) for task in tasks]
    try:
        return list(executor.map_array(_work, tasks, [spent] * len(tasks)))
    except submitit.core.utils.FailedJobError as error:
        raise InputError(f"Slurm refused the job for {tasks[0].command}: {str(error).strip()} Check [slurm].") from None


def _states() -> dict[str, str] | None:
    """Of our jobs that Slurm still lists, in any partition; None while it does not answer.

    Not every cluster has sacct. A user's SQUEUE_ variables would hide jobs.
    """
    command = ["squeue", "--me", "--all", "--states=all", "--noheader", "--array", "--format=%i %T"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    asked = subprocess.run(command, capture_output=True, text=True, check=False, env=environment)
    listed = (line.strip().partition(" ") for line in asked.stdout.splitlines())
    return {job: state for job, _, state in listed} if asked.returncode == 0 else None


def _succeeded(job: Any) -> bool | None:
    """None until its whole result shows."""
    with suppress(OSError, EOFError, pickle.UnpicklingError):
        return bool(pickle.loads(job.paths.result_pickle.read_bytes())[0] == "success")
    return None


def _finished(jobs: dict[Any, Task]) -> Iterator[Task]:
    """Each task as its job succeeds."""
    waiting, pause = dict(jobs), 0.5
    gone_since: dict[Any, float] = {}
    while waiting:
        time.sleep(pause := min(pause * 1.05, 30))
        states = _states()
        for job, task in list(waiting.items()):
            succeeded, state = _succeeded(job), "UNKNOWN" if states is None else states.get(job.job_id, "COMPLETED")
            if succeeded:
                log.info(f"{task.command}: wrote {task.out}.")
                yield waiting.pop(job)
                continue
            lost = state == "COMPLETED" and time.monotonic() - gone_since.setdefault(job, time.monotonic()) > _GRACE
            if succeeded is False or state in _ENDED_BADLY or lost:
                raise InputError(
                    f"{task.command} failed in Slurm job {job.job_id}. Its log is {job.paths.stdout.resolve()}. "
                    "Mend the cause and run this again; finished steps and checkpoints are kept."
                )
