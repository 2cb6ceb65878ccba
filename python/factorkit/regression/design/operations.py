"""The operations that a formula may apply to columns. None of them mixes periods."""

import ast
import re
from collections.abc import Callable
from functools import partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from factorkit._checks import check_integer, check_number, some
from factorkit._typing import Bools, Floats
from factorkit.errors import InputError
from factorkit.inference import Category
from factorkit.panel import category_codes, numeric_values, take_codes, transforms
from factorkit.panel.columns import Role
from factorkit.regression.design.formula import Factor
from factorkit.regression.source import ColumnSource

OPERATORS: dict[type, np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Invert: np.logical_not,
    ast.Not: np.logical_not,
    ast.BitAnd: np.logical_and,
    ast.And: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.Or: np.logical_or,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
MOST_BASIS_COLUMNS = 100


class Basis(NamedTuple):
    """A polynomial or spline: several columns, by their labels."""

    columns: dict[str, Floats]


def by_level(groups: Category, values: Any) -> Floats:
    return np.append(np.asarray(values, np.float64), np.nan).take(groups.codes)


def _on_line(x: Floats, origin: float, height: float, slope: float) -> Floats:
    return height + slope * (x - origin) if slope else np.full(len(x), height)


def _line(x: Floats, out: Floats) -> Callable[[Floats], Floats]:
    """What carries centring, scaling or a statistic over to other values."""
    low, high = np.nanargmin(x), np.nanargmax(x)
    slope = (out[high] - out[low]) / (x[high] - x[low] or 1.0)
    return partial(_on_line, origin=x[low], height=out[low], slope=slope)


def _limits(x: Floats, out: Floats) -> Callable[[Floats], Floats]:
    return partial(np.clip, a_min=np.nanmin(out), a_max=np.nanmax(out))


def _between(x: Floats, out: Floats) -> Callable[[Floats], Any]:
    return partial(np.interp, xp=np.sort(x[x == x]), fp=np.sort(out[x == x]))


class Operations:
    """What a formula's operators and functions do to columns, in the input's row order.

    On a plain table each transform appends what it `learned`, to pop it again on new data.
    """

    undefined: Bools  # the rows at which a known value became infinite or undefined

    def __init__(
        self,
        source: ColumnSource,
        factor: Factor,
        role: Role = "value",
        learned: list[Any] | None = None,
    ) -> None:
        self.source, self.factor, self.role = source, factor, role
        self.learned = [] if learned is None else learned

    def _refusal(self, reason: str) -> InputError:
        return InputError(
            f"{self.factor.text!r} cannot be used in a formula: {reason}. Correct it, or compute "
            "the column first and name it."
        )

    def _statistic(self, name: str, ddof: int) -> Callable[..., Floats]:
        reducer = getattr(np, f"nan{name}")
        if top := {"quantile": 1, "percentile": 100}.get(name):
            return lambda x, q: self._within(x, lambda v: reducer(v, check_number("q", q, 0, top)))
        if name not in ("std", "var"):
            return lambda x: self._within(x, reducer)

        def spread(values: Floats, ddof: int) -> float:
            enough = np.count_nonzero(values == values) > check_integer("ddof", ddof)
            return reducer(values, ddof=ddof) if enough else np.nan

        return lambda x, ddof=ddof: self._within(x, partial(spread, ddof=ddof))

    def _numbers(self, value: Any) -> Any:
        if isinstance(value, Category):
            raise self._refusal(
                f"{value.name!r} holds categories; .astype(float) reads them as numbers"
            )
        if not isinstance(value, np.ndarray | int | float):
            raise self._refusal(f"a {type(value).__name__} stands where a number should")
        return np.asarray(value, np.float64)

    def _full(self, value: Any) -> Floats:
        numbers = self._numbers(value)
        return numbers if numbers.ndim else np.full(len(self.undefined), numbers)

    def _dates(self, groups: Any) -> pd.DatetimeIndex | pd.PeriodIndex:
        if not isinstance(dates := getattr(groups, "levels", 0), pd.DatetimeIndex | pd.PeriodIndex):
            raise self._refusal("only a column of dates has .dt, or can be ordered against text")
        return dates

    def _chain(self, operators: list[ast.cmpop], values: list[Any]) -> Any:
        tests = [
            self._compare(op, *pair) for op, pair in zip(operators, pairwise(values), strict=True)
        ]
        return reduce(np.minimum, tests)

    def _compare(self, operator: ast.cmpop, left: Any, right: Any) -> Any:
        if isinstance(operator, ast.In | ast.NotIn):
            found = self._isin(left, right)
            return found if isinstance(operator, ast.In) else 1 - found
        groups, level = (left, right) if isinstance(left, Category) else (right, left)
        if not (
            isinstance(groups, Category) and np.isscalar(level) and type(operator) in OPERATORS
        ):
            return self._operate(operator, left, right)
        test, levels = OPERATORS[type(operator)], groups.levels
        if test in (np.equal, np.not_equal) and not isinstance(
            levels, pd.PeriodIndex | pd.DatetimeIndex
        ):
            return by_level(groups, test(np.arange(len(levels)), self._place(groups, level)))
        dates = self._dates(groups)
        try:
            return by_level(groups, test(dates, level) if groups is left else test(level, dates))
        except (TypeError, ValueError):
            raise self._refusal(f"{level!r} is not a date") from None

    def _place(self, groups: Category, level: Any) -> int:
        absent = self.source.is_new and level not in groups.levels
        return -1 if absent else groups.with_base(level).base

    def _isin(self, x: Any, values: Any) -> Any:
        if not isinstance(values, list):
            raise self._refusal("the values to look for must be a list")
        return reduce(np.maximum, (self._compare(ast.Eq(), x, each) for each in values), 0.0)

    def _operate(self, operator: ast.AST, *values: Any) -> Any:
        if isinstance(operator, ast.BitXor):
            raise self._refusal("a power is written x ** 2")
        if type(operator) not in OPERATORS:
            raise self._refusal(f"the operator {type(operator).__name__} is not supported")
        return self._apply(OPERATORS[type(operator)], *values)

    def _apply(self, ufunc: np.ufunc, *values: Any) -> Any:
        numbers = [self._numbers(value) for value in values]
        if len(numbers) != ufunc.nin or not any(t.startswith("d" * ufunc.nin) for t in ufunc.types):
            raise self._refusal(f"{ufunc.__name__} does not take these arguments")
        result = np.asarray(ufunc(*numbers))
        if ufunc in (np.isnan, np.isfinite):
            return result.astype(np.float64)
        if result.dtype != bool and np.isfinite(result).all():
            return result
        gaps = reduce(np.logical_or, map(np.isnan, numbers))
        if result.dtype == bool:  # a comparison with a missing value is missing, not false
            return np.where(gaps, np.nan, result)
        self.undefined |= ~(np.isfinite(result) | gaps)
        return np.where(np.isinf(result), np.nan, result)

    def _where(self, condition: Any, if_true: Any, if_false: Any) -> Floats:
        test = self._full(condition)
        chosen = np.where(test != 0, self._numbers(if_true), self._numbers(if_false))
        chosen[np.isnan(test)] = np.nan
        self.undefined &= np.isnan(chosen)
        return chosen

    def _missing(self, x: Any) -> Floats:
        gaps = x.codes < 0 if isinstance(x, Category) else np.isnan(self._full(x))
        return gaps.astype(np.float64)

    def _fill(self, x: Any, value: Any) -> Floats:
        return self._where(self._missing(x), value, x)

    def _convert(self, x: Any, kind: str) -> Any:
        if kind in ("category", "str"):
            return self._categorical(x)
        if kind == "bool":
            return self._apply(np.not_equal, x, 0)
        if not (number := re.fullmatch(r"(?:np\.)?(int|float)\d*", kind, re.IGNORECASE)):
            raise self._refusal("astype takes int, float, bool, str or 'category'")
        if isinstance(x, Category):
            x = by_level(x, numeric_values(x.levels.to_series(name=x.name), []))
        return self._numbers(x) if number[1].lower() == "float" else self._apply(np.trunc, x)

    def _round(self, x: Any, decimals: Any = 0) -> Floats:
        return np.round(self._numbers(x), check_integer("decimals", decimals, -300, 300))

    def _digitize(self, x: Any, bins: Any, right: Any = False) -> Floats:
        edges = [check_number("An edge", edge) for edge in bins] if isinstance(bins, list) else []
        if not edges or edges != sorted(edges):
            raise self._refusal("the bins must be a list of ascending edges")
        values = self._full(x)
        return np.where(np.isnan(values), np.nan, np.digitize(values, edges, right is True))

    def _clip(self, x: Any, lower: Any = None, upper: Any = None) -> Floats:
        low, high = -np.inf if lower is None else lower, np.inf if upper is None else upper
        return np.clip(self._numbers(x), self._numbers(low), self._numbers(high))

    def _within(self, x: Any, transform: Callable[[Floats], Any], learn: Any = _line) -> Floats:
        values = self._full(x)
        if self.source.is_new and self.learned:
            return self.learned.pop()(values)
        out = self.source.within_periods(values, transform)
        if self.source.panel is None and not self.source.is_new and not np.isnan(values).all():
            self.learned.append(learn(values, out))
        return out

    def _rank(self, x: Any) -> Floats:
        return self._within(x, transforms.centred_ranks, _between)

    def _winsorize(self, x: Any, lower: Any = 0.01, upper: Any = None) -> Floats:
        low = check_number("lower", lower, 0, 1)
        high = check_number("upper", 1 - low if upper is None else upper, low, 1)
        return self._within(x, lambda values: transforms.winsorized(values, low, high), _limits)

    def _basis(self, name: str, x: Any, rest: tuple[Any, ...], options: dict[str, Any]) -> Basis:
        from formulaic.transforms import TRANSFORMS

        if self.source.panel is not None and options.get("raw") is not True:
            raise self._refusal(
                f"{name} is shaped by all periods at once, which is look-ahead in a panel; write "
                "powers as I(x ** 2)"
            )
        for size in (*rest[:1], options.get("df", 1), options.get("degree", 1)):
            check_integer(f"The size of {name}", size, 0, MOST_BASIS_COLUMNS)
        values = self._full(x)
        seen = np.isfinite(values)
        state = dict(self.learned.pop()) if self.source.is_new and self.learned else {}
        if not self.source.is_new:
            self.learned.append(state)
        try:
            found = TRANSFORMS[name](values[seen], *rest, **options, _state=state)
        except (ValueError, TypeError, IndexError) as error:
            raise self._refusal(str(error).rstrip(".")) from None
        labelled = found.items() if name == "bs" else enumerate(np.asarray(found).T, 1)
        columns = {}
        for label, column in labelled:
            columns[f"{self.factor.text}[{label}]"] = spread = np.full(len(values), np.nan)
            spread[seen] = np.where(np.isfinite(column), column, np.nan)
        return Basis(columns)

    def _lag(self, x: Any, periods: Any = 1) -> Floats | Category:
        panel = self.source.need_panel("lag() in a formula")
        rows = panel.to_input_order(panel.input_rows(periods))
        if isinstance(x, Category):
            return x._replace(codes=take_codes(x.codes, rows))
        return np.append(self._full(x), np.nan).take(rows)

    def _categorical(self, x: Any, contrasts: Any = None, *, levels: Any = None) -> Category:
        if not isinstance(x, Category):
            codes, found = category_codes(pd.Series(self._full(x)))
            if ((np.abs(found) < 2**53) & (found % 1 == 0)).all():
                found = found.astype(np.int64)
            x = Category(self.factor.text, codes, found)
        if self.source.is_new:  # the fit's own levels and base apply
            return x
        if levels is not None:
            x = self._reordered(x, levels)
        if not (contrasts is None or np.isscalar(contrasts)):
            raise self._refusal("the base must be one level, in quotes if it is text")
        return x if contrasts is None else x.with_base(contrasts)

    def _reordered(self, x: Category, levels: Any) -> Category:
        if not (isinstance(levels, list) and levels and all(map(np.isscalar, levels))):
            raise self._refusal("levels= must be a list of values")
        listed = pd.Index(levels).unique()
        places = listed.get_indexer(x.levels).astype(np.int32)
        if (places < 0).any():
            raise self._refusal(f"levels= leaves out {some(map(repr, x.levels[places < 0]))}")
        return Category(x.name, take_codes(places, x.codes), listed)
