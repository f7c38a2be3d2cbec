"""`--formula`, through formulaic. That evaluates Python, so only columns, arithmetic and named transforms get by."""

import ast
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.common.errors import InputError, UsageError

_TRANSFORMS = ("I", "C", "log", "log2", "log10", "exp", "sqrt", "abs", "center", "scale", "poly", "bs", "cr")
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.USub, ast.UAdd)
_LARGEST_CONSTANT_ARGUMENT = 20  # a power, a degree or a spline's degrees of freedom
# A name in backticks, or one that is not a function's or a keyword's.
_COLUMN = re.compile(r"`([^`]+)`|(?<![\w.])([^\W\d][\w.]*)(?![\w.]|\s*[(=])")


@dataclass(frozen=True)
class Formula:
    """In `code`, column number i of `columns` is named xi. Those in `numeric` are computed with."""

    text: str
    code: str
    columns: list[str]
    numeric: frozenset[str]

    @classmethod
    def parse(cls, text: str) -> Self:
        import formulaic  # slow to import

        columns: dict[str, str] = {}
        code = _COLUMN.sub(lambda found: columns.setdefault(found[1] or found[2], f"x{len(columns)}"), text)
        code = re.sub(r"\b(np|numpy)\.", "", code.strip().removeprefix("~")).replace("^", "**")
        code = re.sub(r"\b(as\.)?factor\(", "C(", code)
        if "~" in code or "|" in code:
            raise UsageError(f"--formula takes only the covariates, as in 'age + I(age**2) + age:sex', not {text!r}.")
        try:
            if re.search(r"x\d+\s*\*\*", re.sub(r"\w\((?:[^()]|\([^()]*\))*\)|\{[^}]*\}", "", code)):
                raise UsageError(f"In --formula {text!r}, a bare power means interactions. Write I(age**2).")
            factors = {factor.expr for term in formulaic.Formula(code) for factor in term.factors}
            numeric = {name for each in factors for name in _computed_with(ast.parse(each, mode="eval").body)}
        except (formulaic.errors.FormulaicError, SyntaxError, ValueError, RecursionError):
            raise UsageError(
                f"--formula cannot read {text!r}. It takes columns, + - * : and, inside {', '.join(_TRANSFORMS)}, "
                "arithmetic. Put `backticks` around a name that holds a space or a sign."
            ) from None
        return cls(text, code, list(columns), frozenset(name for name, own in columns.items() if own in numeric))

    def evaluate(self, values: Mapping[str, Array]) -> list[tuple[str, str, Array]]:
        """The design's columns, each with its term and its own name, from the `values` of each of `columns`."""
        import formulaic
        import pandas as pd

        data = pd.DataFrame({f"x{number}": values[name] for number, name in enumerate(self.columns)})
        for name in data.columns[data.dtypes != np.float64]:
            data[name] = data[name].astype("category")
        try:
            with warnings.catch_warnings(action="ignore"):
                context = {"sqrt": np.sqrt, "abs": np.abs}
                matrix = formulaic.Formula(self.code).get_model_matrix(data, context=context, na_action="ignore")
        except (formulaic.errors.FormulaicError, ValueError, TypeError) as error:
            raise InputError(f"--formula {self.text!r} fails on these covariates: {self._named(str(error))}") from None
        design = [
            (self._named(str(term)), self._named(name), matrix[name].to_numpy(float))
            for term, places in matrix.model_spec.term_indices.items()
            for name in matrix.columns[places]
            if name != "Intercept"
        ]
        for term, _, column in design:
            if lacking := int(np.sum(~np.isfinite(column))):
                raise InputError(f"The term {term} of --formula has no finite value for {lacking:,} people.")
        return design

    def _named(self, code: str) -> str:
        return re.sub(r"(?<![\w.])x(\d+)\b", lambda found: self.columns[int(found[1])], code)


def _computed_with(node: ast.expr, arithmetic: bool = False) -> set[str]:
    """The columns that an expression takes for numbers. ValueError if it holds anything that is not allowed."""
    match node:
        case ast.Name(name) if re.fullmatch(r"x\d+", name):
            return {name} if arithmetic else set()
        case ast.Constant(int() | float()):
            return set()
        case ast.UnaryOp(operator, operand) if isinstance(operator, _ARITHMETIC):
            return _computed_with(operand, True)
        case ast.BinOp(base, ast.Pow(), power) if _is_small(power) and (columns := _computed_with(base, True)):
            return columns
        case ast.BinOp(left, operator, right) if isinstance(operator, _ARITHMETIC[:4]):
            return _computed_with(left, True) | _computed_with(right, True)
        case ast.Call(ast.Name(name), [first, *others], keywords) if name in _TRANSFORMS:
            if all(map(_is_small, [*others, *(keyword.value for keyword in keywords)])):
                return _computed_with(first, name != "C")
    raise ValueError(node)


def _is_small(node: ast.expr) -> bool:
    return _is_number(node) and abs(ast.literal_eval(node)) <= _LARGEST_CONSTANT_ARGUMENT


def _is_number(node: ast.expr) -> bool:
    inner = node.operand if isinstance(node, ast.UnaryOp) else node
    return isinstance(inner, ast.Constant) and isinstance(inner.value, int | float)
