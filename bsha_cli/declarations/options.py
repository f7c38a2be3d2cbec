"""The machinery behind `settings`: one dataclass field serves Python, the command line, TOML and the docs."""

import math
from dataclasses import Field, dataclass, field, fields
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

from bsha_cli.common.errors import UsageError

T = TypeVar("T")


def option(
    default: T,
    help: str,
    *,
    minimum: float | None = None,
    above: float | None = None,
    maximum: float | None = None,
    each: str = "",
    needs: str = "",
) -> T:
    """A setting with its help text and its bounds.

    `each` shows one item of a list that commas do not split. `needs` is what a study must have for it to apply.
    """
    metadata = {"help": help, "bounds": (minimum, above, maximum), "each": each, "needs": needs}
    return field(default=default, metadata=metadata)


def metavar(setting: Field[Any]) -> str:
    """What stands for a setting's value in the help."""
    return setting.metadata["each"] or describe(setting.type)


def is_switch(setting: Field[Any]) -> bool:
    return setting.type in (bool, bool | None)


def flag(name: str) -> str:
    """The command-line spelling of a setting."""
    return "--" + name.rstrip("_").replace("_", "-")


def describe(kind: Any) -> str:
    """What a value of this annotation looks like, for help and messages."""
    origin = get_origin(kind)
    if origin is Literal:
        return "|".join(map(str, get_args(kind)))
    if origin in (Union, UnionType):
        return "|".join(describe(choice) for choice in get_args(kind) if choice is not NoneType)
    if origin is tuple:
        return "A,B"
    return {bool: "true|false", int: "INTEGER", float: "NUMBER", str: "TEXT"}[kind]


def _convert(value: Any, kind: Any) -> Any:
    """`value` as a `kind`, parsing text; ValueError where it is none."""
    origin = get_origin(kind)
    if origin in (Union, UnionType):
        for choice in get_args(kind):
            try:
                return _convert(value, choice)
            except ValueError:
                continue
    elif origin is Literal:
        for choice in get_args(kind):
            if str(value) == str(choice):
                return choice
    elif origin is tuple:
        if isinstance(value, str):
            return tuple(name.strip() for name in value.split(",") if name.strip())
        if isinstance(value, list | tuple):
            return tuple(map(str, value))
    elif kind in (int, float):
        fits = isinstance(value, str | (Integral if kind is int else Real)) and not isinstance(value, bool)
        if fits and math.isfinite(kind(value)):
            return kind(value)
    elif isinstance(value, kind):
        return value
    raise ValueError(value)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Checks and converts its fields, so that every route to a setting fails in the same way."""

    def __post_init__(self) -> None:
        for each in fields(self):
            given = getattr(self, each.name)
            if each.metadata["each"] and isinstance(given, str | None):
                given = (given,) if given else ()
            try:
                value = _convert(given, each.type)
            except ValueError:
                raise UsageError(f"{flag(each.name)} takes {describe(each.type)}, not {given!r}.") from None
            if isinstance(value, int | float):
                _check_bounds(each.name, value, *each.metadata["bounds"])
            object.__setattr__(self, each.name, value)

    @property
    def given(self) -> list[str]:
        """The settings that are not at their defaults."""
        return [each.name for each in fields(self) if getattr(self, each.name) != each.default]

    def refuse_unused(self, *names: str, because: str) -> None:
        """A setting that would be ignored is a misunderstanding, which the user should hear of."""
        if unused := [flag(name) for name in names if name in self.given]:
            raise UsageError(f"{' and '.join(unused)} would have no effect, as {because}.")


def _check_bounds(name: str, value: float, minimum: float | None, above: float | None, maximum: float | None) -> None:
    if minimum is not None and value < minimum:
        raise UsageError(f"{flag(name)} must be at least {minimum:g}, not {value:g}.")
    if above is not None and value <= above:
        raise UsageError(f"{flag(name)} must be above {above:g}, not {value:g}.")
    if maximum is not None and value > maximum:
        raise UsageError(f"{flag(name)} must be at most {maximum:g}, not {value:g}.")
