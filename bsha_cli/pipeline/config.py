"""Configs: a TOML table for each command, with the same names as its flags."""

import difflib
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from itertools import product
from pathlib import Path
from typing import Any, Self

from bsha_cli.common.errors import InputError, UsageError
from bsha_cli.declarations.commands import COMMANDS, Command, Input
from bsha_cli.declarations.estimators import ESTIMATORS
from bsha_cli.declarations.options import Settings

# Settings that may list several values, each of which is run.
_MAY_VARY = ("mu1", "mu2", "phi1", "phi2", "method")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (FileNotFoundError, IsADirectoryError):
        raise InputError(f"There is no config file at {path}.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"{path} is not valid TOML in UTF-8: {error}.") from None


def unknown_keys(given: Iterable[str], known: Iterable[str], where: str) -> list[str]:
    """A complaint for each of the `given` keys that is not `known`."""
    known = list(known)
    complaints = []
    for key in given:
        if key not in known:
            near = difflib.get_close_matches(key, known, 1)
            hint = f"Did you mean {near[0]!r}?" if near else f"It takes {', '.join(known) or 'nothing'}."
            complaints.append(f"{where} has no {key!r}. {hint}")
    return complaints


def unknown_tables(config: Mapping[str, Any], path: Path) -> list[str]:
    return unknown_keys(config, ["output", *COMMANDS, "slurm"], str(path))


def table_of(config: Mapping[str, Any], name: str, path: Path) -> dict[str, Any]:
    """The table `name`, with hyphens in its keys read as underscores."""
    table = config.get(name, {})
    if not isinstance(table, dict):
        raise UsageError(f"{path}: {name} must be a table, written [{name}].")
    return {key.replace("-", "_"): value for key, value in table.items()}


@dataclass(frozen=True)
class Section:
    """One command's table: its `paths`, resolved against the config's folder, and its other `values`."""

    command: Command
    paths: dict[str, Any]
    values: dict[str, Any]

    @classmethod
    def read(cls, path: Path, command: Command) -> Self:
        config = read_toml(path)
        section, complaints = cls.of(config, path, command)
        if complaints := unknown_tables(config, path) + complaints:
            raise UsageError(" ".join(complaints))
        return section

    @classmethod
    def of(cls, config: Mapping[str, Any], path: Path, command: Command) -> tuple[Self, list[str]]:
        """The section, and complaints about what had to be left out of it."""
        table, where = table_of(config, command.name, path), f"[{command.name}] in {path}"
        inputs = {each.key: each for each in command.inputs}
        names = [field.name for field in fields(command.settings)]
        complaints = unknown_keys(table, [*inputs, *names], where)
        paths = {}
        for key in sorted(inputs.keys() & table.keys()):
            given = table[key] if isinstance(table[key], list) else [table[key]]
            if all(isinstance(each, str) for each in given) and (len(given) == 1 or inputs[key].multiple):
                resolved = [_resolve(each, inputs[key], path) for each in given]
                paths[inputs[key].name] = resolved if inputs[key].multiple else resolved[0]
            else:
                complaints.append(f"{where}: {key} takes a path in quotes.")
        return cls(command, paths, {name: table[name] for name in names if name in table}), complaints

    def paths_under(self, typed: Mapping[str, Any]) -> dict[str, Any]:
        """Its paths, with the `typed` ones in the place of those and of their alternatives."""
        group = {each.name: each.one_of for each in self.command.inputs}
        chosen = {group[name] for name in typed} - {""}
        return {name: path for name, path in self.paths.items() if group[name] not in chosen} | dict(typed)

    def variants(self, overrides: Mapping[str, Any] = {}) -> list[Settings]:
        """Its settings under `overrides`: one, or one for each combination of the values that it lists."""
        values = {**self.values, **overrides}
        listed = {
            name: value for name, value in values.items() if name in _MAY_VARY and isinstance(value, list) and value
        }
        combinations = (dict(zip(listed, each, strict=True)) for each in product(*listed.values()))
        return list(dict.fromkeys(self._variant(values | each, listed.get("method", ())) for each in combinations))

    def _variant(self, values: dict[str, Any], methods: Iterable[str]) -> Settings:
        """Without the settings that are meant for another of the listed `methods`."""
        others = set(map(str, methods)) - {str(values.get("method"))}
        theirs = {name for method in others & ESTIMATORS.keys() for name in ESTIMATORS[method].options}
        return self.command.settings(**{name: value for name, value in values.items() if name not in theirs})


def _resolve(text: str, each: Input, config: Path) -> Path:
    return Path(text) if text.lower() in each.words else beside(config, text)


def beside(config: Path, text: str) -> Path:
    """A path as the config at `config` gives it."""
    path = Path(text).expanduser()
    if path.parts[:1] == ("..",):
        return config.parent.resolve().parent.joinpath(*path.parts[1:])
    return config.parent / path
