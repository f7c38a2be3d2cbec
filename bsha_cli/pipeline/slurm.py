"""Running a config's steps on Slurm through submitit, as arrays with dependencies."""

import logging
import math
import pickle
import shutil
import subprocess
import time
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from bsha_cli.commands import COMMANDS
from bsha_cli.errors import BshaError, InputError, UsageError
from bsha_cli.options import Settings, option
from bsha_cli.pipeline.config import table_of, unknown_keys
from bsha_cli.pipeline.plan import Plan
from bsha_cli.pipeline.tasks import Task
from bsha_cli.progress import log, log_to_stderr

_GRACE = 20  # seconds for a finished job's result to show on a shared file system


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
    whole_only = task.paths.get("import_") or task.paths.get("gcta") or getattr(task.settings, "method", "") == "smooth"
    return bool(COMMANDS[task.command].splits) and not whole_only


def run_on_slurm(plan: Plan) -> None:
    """Submit the steps that are stale or follow a stale one, and wait for them."""
    if not shutil.which("sbatch"):
        raise UsageError("--executor slurm needs sbatch, which is not on the PATH. Run it on a login node.")
    resources = read_resources(plan)
    jobs: dict[Any, Task] = {}
    last: dict[Path, list[Any]] = {}  # the jobs after which an output is there

    def submit(tasks: list[Task], wanted: Resources, after: list[Any], spent: list[Path]) -> list[Any]:
        submitted = _submit(plan.folder / "logs", tasks, wanted, after, spent)
        jobs.update(zip(submitted, tasks, strict=True))
        log.info(f"{tasks[0].command}: submitted job {', '.join(job.job_id for job in submitted)}.")
        return submitted

    try:
        for task in plan.tasks:
            after = [job for out, own in last.items() if task.reads(out) for job in own]
            wanted = resources[task.command]
            if not after and task.is_current():
                log.info(f"{task.command}: {task.out} is up to date.")
            elif wanted.parts == 1 or not _can_split(task):
                last[task.out] = submit([task], wanted, after, [])
            else:
                parts, merge = task.split(wanted.parts)
                if task.command == "project":  # the other parts reuse the first one's eigenvectors
                    after = submit([parts.pop(0)], wanted, after, [])
                last[task.out] = submit([merge], wanted, submit(parts, wanted, after, []), merge.paths["parts"])
        _wait(jobs)
    except BaseException:
        if jobs:
            subprocess.run(["scancel", *(job.job_id for job in jobs)], check=False, capture_output=True)
        raise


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


def _queued() -> set[str] | None:
    """Our jobs that are waiting or running; None while Slurm does not answer. Not every cluster has sacct."""
    asked = subprocess.run(
        ["squeue", "--me", "--noheader", "--array", "--format=%i"], capture_output=True, text=True, check=False
    )
    return set(asked.stdout.split()) if asked.returncode == 0 else None


def _wait(jobs: dict[Any, Task]) -> None:
    waiting, pause = dict(jobs), 0.5
    gone_since: dict[Any, float] = {}
    while waiting:
        time.sleep(pause := min(pause * 1.05, 30))
        queued = _queued()
        for job, task in list(waiting.items()):
            if job.paths.result_pickle.exists():
                failed = pickle.loads(job.paths.result_pickle.read_bytes())[0] != "success"
            elif (
                queued is None
                or job.job_id in queued
                or not (failed := time.monotonic() - gone_since.setdefault(job, time.monotonic()) > _GRACE)
            ):
                continue
            if failed:
                raise InputError(
                    f"{task.command} failed in Slurm job {job.job_id}. Its log is {job.paths.stdout}. "
                    "Mend the cause and run this again; finished steps and checkpoints are kept."
                )
            log.info(f"{task.command}: wrote {task.out}.")
            del waiting[job]
