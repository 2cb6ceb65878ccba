"""The expressions in a formula's terms, interpreted on a table's columns.

Nothing is handed to `eval`. Only functions that are known not to mix periods can be called.
"""

import ast
import inspect
import re
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from factorkit._typing import Floats
from factorkit.errors import Note
from factorkit.inference import Category
from factorkit.panel import category_codes, is_categorical, transforms
from factorkit.regression.design.operations import Basis, Operations, by_level

CONSTANTS = {"np.nan": np.nan, "np.inf": np.inf, "np.pi": np.pi, "np.e": np.e}
CONSTANTS |= {"Treatment": None, "contr.treatment": None}  # type: ignore[dict-item]
BASES = ("poly", "bs")
STATISTICS = ("mean", "median", "std", "var", "sum", "min", "max", "quantile", "percentile")
DATE_PARTS = ("year", "quarter", "month", "day", "dayofweek", "hour")


def _column_by_name(match: re.Match[str]) -> str:
    return match[0] if match[1] is None else f"Q({match[1]!r})"


def _named_column(node: ast.expr) -> str | None:
    match node:
        case ast.Name() | ast.Attribute():
            return ast.unparse(node)
        case ast.Call(ast.Name("Q"), [ast.Constant(str() as name)]):
            return name
    return None


def _holds_text(node: ast.expr) -> bool:
    items = node.elts if isinstance(node, ast.List | ast.Tuple) else [node]
    return any(isinstance(item, ast.Constant) and isinstance(item.value, str) for item in items)


class Interpreter(Operations):
    """Evaluates one factor: it walks the syntax, and looks each function up by name."""

    @property
    def functions(self) -> dict[str, Callable[..., Any]]:
        return {
            "I": lambda x: x,
            "Q": self._column,
            "C": self._categorical,
            "Treatment": lambda reference=None: reference,
            "contr.treatment": lambda base=None: base,
            "lag": self._lag,
            "center": lambda x: self._within(x, lambda v: v - np.nanmean(v)),
            "scale": lambda x: self._within(x, transforms.standardized),
            "standardize": lambda x: self._within(x, transforms.standardized),
            "rank": self._rank,
            "winsorize": self._winsorize,
            "np.where": self._where,
            "np.clip": lambda x, a_min=None, a_max=None: self._clip(x, a_min, a_max),
            "np.round": self._round,
            "np.isin": self._isin,
            "np.digitize": self._digitize,
            "np.nan_to_num": lambda x, nan=0.0: self._fill(x, nan),
        }

    @property
    def methods(self) -> dict[str, Callable[..., Any]]:
        return {
            "abs": partial(self._apply, np.abs),
            "pow": partial(self._apply, np.power),
            "round": self._round,
            "clip": self._clip,
            "isin": self._isin,
            "between": lambda x, left, right: self._chain([ast.LtE()] * 2, [left, x, right]),
            "fillna": self._fill,
            "isna": self._missing,
            "notna": lambda x: 1 - self._missing(x),
            "astype": self._convert,
        }

    def evaluate(self) -> Floats | Category | Basis:
        if not self.factor.is_code:
            return self._column(self.factor.text)
        self.undefined = np.zeros(len(self.source.index), bool)
        code = re.sub(r"""'[^']*'|"[^"]*"|`([^`]*)`""", _column_by_name, self.factor.text)
        try:
            with np.errstate(all="ignore"):
                value = self._visit(ast.parse(code.strip(), mode="eval").body)
        except (SyntaxError, RecursionError, OverflowError):
            raise self._refusal("it cannot be read") from None
        if not isinstance(value, Category | Basis):
            value = self._full(value)
            self.undefined |= np.isinf(value)
        if count := int(np.count_nonzero(self.undefined)):
            name = self.factor.text
            text = f"{count:,} infinite or undefined values in {name!r} were taken as missing."
            self.source.notes.append(Note(text, "undefined-values", count, [name]))
        return value._replace(name=self.factor.text) if isinstance(value, Category) else value

    def _visit(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Attribute(ast.Attribute(dates, "dt"), part) if part in DATE_PARTS:
                groups = self._as_written(dates)
                part = "day_of_week" if part == "dayofweek" else part
                return by_level(groups, getattr(self._dates(groups), part))
            case ast.Name() | ast.Attribute():
                name = ast.unparse(node)
                is_constant = name in CONSTANTS and not self.source.has(name)
                return CONSTANTS[name] if is_constant else self._column(name)
            case ast.UnaryOp(op, ast.Constant(int() as value)) if isinstance(op, ast.USub):
                return -value
            case ast.UnaryOp(op, operand):
                return self._operate(op, self._visit(operand))
            case ast.BinOp(left, op, right):
                return self._operate(op, self._visit(left), self._visit(right))
            case ast.Compare(left, ops, rest):
                read = self._as_written if any(map(_holds_text, [left, *rest])) else self._visit
                return self._chain(ops, [read(side) for side in (left, *rest)])
            case ast.BoolOp(op, values):
                return reduce(lambda a, b: self._operate(op, a, b), map(self._visit, values))
            case ast.List(items) | ast.Tuple(items):
                return [self._visit(item) for item in items]
            case ast.Call():
                return self._call(node)
        raise self._refusal(f"{ast.unparse(node)} is not arithmetic on columns")

    def _as_written(self, node: ast.expr, *, periods: bool = False) -> Any:
        """Like `_visit`, but a column is a Category: '0100' is not the number 100.

        With `periods`, a Panel's dates stand for their periods.
        """
        if (name := _named_column(node)) is not None and self.source.has(name):
            if (column := self.source.series(name)).dtype.kind == "M" and not periods:
                return Category(name, *category_codes(column))
            return self.source.category(name)
        match node:
            case ast.Call(ast.Name("lag"), [x, *rest], []) if len(rest) < 2:
                return self._lag(self._as_written(x, periods=periods), *map(self._visit, rest))
            case ast.Compare() | ast.BoolOp():
                truth = np.nan_to_num(self._full(self._visit(node)), nan=-1).astype(np.int32)
                return Category(self.factor.text, truth, pd.Index([False, True]))
        return self._visit(node)

    def _call(self, node: ast.Call) -> Any:
        name, nodes = ast.unparse(node.func), node.args
        is_library = re.fullmatch(r"(np|pd|contr)\.\w+", name)
        if isinstance(node.func, ast.Attribute) and not is_library:
            name, nodes = node.func.attr, [node.func.value, *nodes]
            function = self._method(name)
            if name == "astype":  # a type's name is not a column
                nodes[1:] = [ast.Constant(ast.unparse(kind).strip("'")) for kind in nodes[1:]]
        else:
            function = self._function(name)
        for contrast in [*nodes[1:], *(k.value for k in node.keywords)] if name == "C" else ():
            if re.match(r"Sum|Helmert|Poly|Diff|contr\.(?!treatment)", ast.unparse(contrast)):
                raise self._refusal("dummies are always against a base, as in C(g, 'base')")
        as_written = name == "C" or (name.endswith("isin") and any(map(_holds_text, nodes)))
        if name == "astype" and (column := _named_column(nodes[0])) and self.source.has(column):
            as_written = self.source.series(column).dtype.kind == "O"
        read = partial(self._as_written, periods=name == "C") if as_written else self._visit
        arguments = [*map(read, nodes[:1]), *map(self._visit, nodes[1:])]
        options = {str(option.arg): self._visit(option.value) for option in node.keywords}
        try:
            inspect.signature(function).bind(*arguments, **options)
        except TypeError as error:
            raise self._refusal(f"{name}: {error}") from None
        return function(*arguments, **options)

    def _function(self, name: str) -> Callable[..., Any]:
        if name in self.functions:
            return self.functions[name]
        if name in BASES:
            return lambda x, *rest, **options: self._basis(name, x, rest, options)
        short = name.removeprefix("np.")
        ufunc = vars(np).get(short)
        if isinstance(ufunc, np.ufunc) and ufunc.signature is None and ufunc.nout == 1:
            return partial(self._apply, ufunc)
        if short != name and short in STATISTICS:
            return self._statistic(short, ddof=0)
        raise self._refusal(
            f"{name} is not among the functions that keep periods apart, which are NumPy's "
            f"elementwise ones, its {', '.join(STATISTICS)}, and {', '.join(self.functions)}"
        )

    def _method(self, name: str) -> Callable[..., Any]:
        """The pandas method of that name, as a function of the column."""
        if name in STATISTICS:
            return self._statistic(name, ddof=1)
        if name not in self.methods:
            raise self._refusal(
                f".{name}() is not among the methods that keep periods and firms apart, which are "
                f"{', '.join([*self.methods, *STATISTICS[:-1]])}; there are also lag(x) and rank(x)"
            )
        return self.methods[name]

    def _column(self, name: Any) -> Floats | Category:
        if self.factor.is_code and not np.isscalar(name):
            raise self._refusal("Q takes the name of a column, in quotes")
        # A response is numbers, unless it is something like I(status == 'default').
        if self.role == "value" or (
            self.factor.is_code and is_categorical(self.source.series(name))
        ):
            return self.source.variable(name)
        return self.source.numbers(name, self.role)
