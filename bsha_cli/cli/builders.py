"""Click commands, made from `commands` and `settings`."""

import json
from dataclasses import Field, fields
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from bsha_cli.cli.faults import reporting
from bsha_cli.declarations.commands import COMMANDS, SUMMARIES, Command, Input
from bsha_cli.declarations.options import flag, is_switch, metavar
from bsha_cli.declarations.settings import Runtime
from bsha_cli.pipeline.config import Section
from bsha_cli.pipeline.tasks import Task
from bsha_cli.runtime.progress import log

_PATH = click.Path(path_type=Path)


def build(name: str) -> click.Command:
    if name == "info":
        return _info
    if name == "run":
        return _run_command()
    return _step_command(COMMANDS[name])


def _setting(field: Field[Any]) -> click.Option:
    name, default, help = flag(field.name), field.default, field.metadata["help"]
    if is_switch(field):
        return click.Option(
            [f"{name}/--no-{name[2:]}"] if default or field.name != "force" else [name],
            is_flag=True,
            default=default,
            help=help,
        )
    if default not in (None, ()):
        help += f"  [default: {default:g}]" if isinstance(default, float) else f"  [default: {default}]"
    return _option([name], default == (), metavar=metavar(field), help=help)


def _option(names: list[str], multiple: bool = False, **details: Any) -> click.Option:
    """An option with a value. Left to itself, click drops all but the last of one that is given twice."""

    def once(_: click.Context, option: click.Parameter, values: tuple[Any, ...]) -> Any:
        if len(values) > 1:
            raise click.UsageError(f"{option.opts[0]} takes one value, and was given {len(values)}.")
        return values[0] if values else None

    return click.Option(names, multiple=True, callback=None if multiple else once, **details)


def _input(each: Input) -> click.Parameter:
    if each.positional:
        # Not required here, as a config may give it.
        shown = each.metavar + "..." * each.multiple
        return click.Argument(
            [each.name],
            type=_PATH,
            required=False,
            nargs=-1 if each.multiple else 1,
            metavar=shown if each.required else f"[{shown}]",
        )
    return _option([flag(each.name), each.name], each.multiple, type=_PATH, metavar=each.metavar, help=each.help)


def _common(left_out: set[str]) -> list[click.Parameter]:
    return [
        *(_setting(field) for field in fields(Runtime) if field.name not in left_out),
        click.Option(["-q", "--quiet"], is_flag=True, help="Print only warnings and errors."),
        click.Option(["-v", "--verbose"], is_flag=True, help="Also print each step's settings, time and memory."),
    ]


def _typed(given: dict[str, Any], settings: type) -> dict[str, Any]:
    """The settings that were typed as flags."""
    source = click.get_current_context().get_parameter_source
    typed = [f for f in fields(settings) if f.name in given and source(f.name) is ParameterSource.COMMANDLINE]
    joined = {f.name for f in typed if isinstance(given[f.name], tuple) and not f.metadata["each"]}
    return {f.name: ",".join(given[f.name]) if f.name in joined else given[f.name] for f in typed}


def _task(command: Command, out: Path, config: Path | None, **given: Any) -> Task:
    from bsha_cli.jobs import refuse_input  # with h5py, which help does not need

    refuse_input(out, [config] if config else [])
    section = Section.read(config, command) if config else Section(command, {}, {})
    paths = section.paths_under({each.name: given[each.name] for each in command.inputs if given[each.name]})
    for each in command.inputs:
        if each.required and each.name not in paths:
            raise click.UsageError(f"Missing argument {each.metavar}: {each.help}")
    settings, *others = section.variants(_typed(given, command.settings))
    if others:
        log.warning(f"{config} lists several values, and this uses the first. `bsha run` runs them all.")
    return Task(command.name, out, settings, paths, Runtime(**_typed(given, Runtime)))


def parse_task(name: str, arguments: list[str]) -> Task:
    """What `bsha NAME ARGUMENTS...` would run."""
    with build(name).make_context(f"bsha {name}", arguments) as context:
        return _task(COMMANDS[name], **context.params)


def _step_command(command: Command) -> click.Command:
    def call(quiet: bool, verbose: bool, **given: Any) -> None:
        with reporting(quiet, verbose):
            _task(command, **given).run()

    applies = {"part": command.splits, "checkpoint_every": command.keeps_checkpoints, "device": command.uses_gpu}
    arguments = [f"{each.metavar}: {each.help}" for each in command.inputs if each.positional]
    splits = [f"--part divides the {command.splits}."] if command.splits else []
    parameters = [
        *map(_input, command.inputs),
        _option(["-o", "--out", "--output"], type=_PATH, required=True, metavar=command.output, help="The output."),
        *map(_setting, fields(command.settings)),
        _option(["--config"], type=_PATH, metavar="FILE.toml", help=f"Take defaults from its [{command.name}]."),
        *_common({name for name, applied in applies.items() if not applied}),
    ]
    help = "\n\n".join([command.summary, *arguments, *splits])
    return click.Command(command.name, callback=call, params=parameters, help=help)


def _run_command() -> click.Command:
    def call(config: Path, executor: str | None, dry_run: bool, quiet: bool, verbose: bool, **given: Any) -> None:
        with reporting(quiet, verbose):
            from bsha_cli.pipeline.run import run

            run(config, executor=executor or "local", dry_run=dry_run, runtime=Runtime(**_typed(given, Runtime)))

    parameters = [
        click.Argument(["config"], type=_PATH, metavar="CONFIG.toml"),
        _option(["--executor"], type=click.Choice(["local", "slurm"]), help="Where steps run."),
        click.Option(["--dry-run"], is_flag=True, help="Only check everything, and say what each step will need."),
        *_common({"part"}),
    ]
    return click.Command("run", callback=call, params=parameters, help=SUMMARIES["run"])


@click.command("info", help=SUMMARIES["info"])
@click.argument("file", type=_PATH, metavar="FILE.h5")
@click.option("--json", "as_json", is_flag=True, help="Print everything, the history too, as JSON.")
def _info(file: Path, as_json: bool) -> None:
    with reporting(quiet=False, verbose=False):
        from bsha_cli.steps.info import info

        found = info(file)
    if as_json:
        click.echo(json.dumps(found, indent=1))
        return
    history = found.pop("history")
    found.pop("relatedness", None)
    found.get("scans", {}).pop("distances", None)
    for name, value in found.items():
        for line in _lines(value):
            click.echo(f"{name}: {line}")
    click.echo("steps: " + ", ".join(record["command"] for record in history))


def _lines(value: Any) -> list[str]:
    if isinstance(value, list):
        return [line for each in value for line in _lines(each)]
    if isinstance(value, dict):
        return [
            ", ".join(f"{name} {' '.join(lines)}" for name, each in value.items() if (lines := _lines(each)))
        ] * bool(value)
    return [] if value is None else [f"{value:.4g}" if isinstance(value, float) else str(value)]
