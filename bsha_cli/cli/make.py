"""`make study`. The Makefile hands over its variables in the environment, where no shell reads them."""

import glob
import os
import re
import shlex
from contextlib import suppress
from pathlib import Path

import click

from bsha_cli.cli.builders import parse_task
from bsha_cli.cli.faults import reporting
from bsha_cli.common.errors import UsageError, some
from bsha_cli.declarations.commands import COMMANDS
from bsha_cli.pipeline.tasks import Task


@click.command("make", hidden=True, help="Bring the study of the Makefile's variables up to date.")
@click.argument("target", type=click.Path(path_type=Path), required=False)
def make(target: Path | None) -> None:
    with reporting(quiet=False, verbose=False):
        from bsha_cli.pipeline.run import run_here

        folder = Path(_variable("OUT") or "results").expanduser()
        tasks = _tasks(folder, whole=target is None)
        unused = {name.upper() for name in COMMANDS} - {task.command.upper() for task in tasks}
        if flags := sorted(f"{name}_FLAGS" for name in unused if _variable(f"{name}_FLAGS")):
            raise UsageError(f"{' and '.join(flags)} would have no effect, as this study has no such step.")
        run_here(tasks, folder, None, _leading_to(target, tasks) if target else tasks, always=bool(_variable("ALWAYS")))


def _leading_to(target: Path, tasks: list[Task]) -> list[Task]:
    target = target.parent if target.name == "summary.json" else target
    needed: list[Task] = []
    for task in reversed(tasks):
        if task.out.resolve() == target.resolve() or any(later.reads(task.out) for later in needed):
            needed.insert(0, task)
    if not needed:
        raise UsageError(f"This study has no {target}. It has {some((task.out for task in tasks), 20)}.")
    return needed


def _variable(name: str) -> str:
    return os.environ.get(f"BSHA_{name}", "").strip()


def _is_there(text: str) -> bool:
    """As a file, a prefix or a pattern."""
    wildcard = "*".join(map(glob.escape, re.split(r"\{chr\}|\*", str(Path(text).expanduser()))))
    return any(glob.glob(wildcard + ending) for ending in ("", ".*"))  # noqa: PTH207 (it may be absolute)


def _flags(name: str, several: bool = True) -> list[str]:
    """The variable of this name as flags. Spaces separate `several` paths, unless the whole is one."""
    paths = [text] if (text := _variable(name)) else []
    if several and text and not _is_there(text):
        words = text.split()
        with suppress(ValueError):
            words = words if all(map(_is_there, words)) else shlex.split(text)
        paths = words if any(map(_is_there, words)) else paths
    return [f"--{name.lower()}={Path(path).expanduser()}" for path in paths]


def _tasks(folder: Path, whole: bool) -> list[Task]:
    tasks = []

    def add(command: str, out: str, *arguments: str, inputs: tuple[Path, ...] = ()) -> Path:
        name = f"{command.upper()}_FLAGS"
        try:
            flags = shlex.split(_variable(name))
        except ValueError as error:
            raise UsageError(f"{name} cannot be split into flags: {error}.") from None
        tasks.append(parse_task(command, [*arguments, *flags, f"--out={folder / out}", "--", *map(str, inputs)]))
        return folder / out

    for names in (("BFILE", "PFILE", "GRM", "FAMILIES"), ("PATTERN", "LIST")):
        if sum(bool(_variable(name)) for name in names) not in ((1,) if whole else (0, 1)):
            raise UsageError(f"Set exactly one of {', '.join(names)}. The Makefile's top explains them.")
    if table := _variable("FAMILIES"):
        relations = add("families", "families.h5", inputs=(Path(table).expanduser(),))
    elif matrix := _variable("GRM"):
        relations = add("grm", "grm.h5", f"--import={Path(matrix).expanduser()}")
    else:
        relations = add("grm", "grm.h5", inputs=(add("genotypes", "genotypes.h5", *_flags("BFILE"), *_flags("PFILE")),))
    atlas = add("atlas", "atlas.h5", *_flags("ATLAS"), *_flags("MASK"), *_flags("LIKE"))
    images = (*_flags("LIST", several=False), *_flags("PATTERN", several=False))
    phenotypes = add("phenotypes", "phenotypes.h5", f"--atlas={atlas}", *images)
    projected = add("project", "projected.h5", *_flags("COVARIATES"), inputs=(relations, phenotypes))
    results = []
    for command, name in (("sample", "posterior"), ("estimate", "estimate")):
        results.append(add(command, f"{name}.h5", inputs=(projected,)))
        add("maps", f"maps/{name}", inputs=(results[-1],))
    add("report", "report.html", inputs=tuple(results))
    return tasks
