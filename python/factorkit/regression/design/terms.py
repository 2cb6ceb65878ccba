"""How a model's terms are made of its factors, for the fit and again for new data."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from factorkit._checks import some
from factorkit._typing import Floats, Table
from factorkit.errors import InputError, warn
from factorkit.inference import Category
from factorkit.panel import Panel, as_frame
from factorkit.regression.design.expressions import Interpreter
from factorkit.regression.design.formula import Factor
from factorkit.regression.design.operations import Basis
from factorkit.regression.source import ColumnSource

Values = Mapping[Hashable, np.ndarray | Category]  # of the factors, in the input's row order


class Term(NamedTuple):
    """The product of numeric factors, in the rows where each category has the given level."""

    numbers: tuple[Hashable, ...] = ()
    levels: tuple[tuple[Hashable, Any], ...] = ()

    def column(self, values: Mapping[Hashable, Any]) -> np.ndarray:
        parts = [values[name] for name in self.numbers]
        for name, level in self.levels:
            codes, found = values[name].codes, values[name].levels.get_indexer([level])[0]
            parts.append(np.where(codes < 0, np.nan, codes == found))
        if len(parts) == 1:
            return parts[0]
        try:
            with np.errstate(over="raise", under="ignore"):
                return math.prod(parts[1:], start=parts[0].astype(np.float64))
        except FloatingPointError:
            problem = f"The product of {some(self.numbers)} overflows. Rescale a column."
            raise InputError(problem, columns=self.numbers) from None


def evaluate(source: ColumnSource, factor: Factor, learned: list[Any] | None = None) -> Values:
    """A factor's values by label: one, or several for a polynomial or spline."""
    if not factor.is_code:
        return {factor.text: source.variable(factor.text)}
    value = Interpreter(source, factor, learned=learned).evaluate()
    return value.columns if isinstance(value, Basis) else {factor.text: value}  # type: ignore[return-value]


@dataclass(frozen=True, eq=False)
class Recipe:
    """All that it takes to make the same terms of other data. It holds none of the first."""

    factors: Mapping[Factor, list[Any]]  # with what their transforms learned of a plain table
    levels: Mapping[Hashable, pd.Index]  # of each categorical factor, in the rows used
    terms: Mapping[Hashable, Term]
    declared: tuple[Hashable, ...]  # the columns that were read as categories
    panel: Mapping[str, Any] | None  # the arguments that make a Panel of a table
    lag: int

    def with_dummies(self, categories: Sequence[Category], intercept: bool) -> "Recipe":
        """With the terms and levels of categories that enter by themselves."""
        if not categories:
            return self
        terms = dict(self.terms)
        for number, category in enumerate(categories):
            for label, code in category.dummies(intercept or number > 0).items():
                terms[label] = Term(levels=((category.name, category.levels[code]),))
        levels = {category.name: category.levels for category in categories}
        return replace(self, terms=terms, levels={**self.levels, **levels})

    def source(self, data: Table) -> ColumnSource:
        if self.panel is not None and not isinstance(data, Panel):
            data = as_frame(data, copy=False)
            if {self.panel["entity"], self.panel["time"]} <= {*data.columns, *data.index.names}:
                data = Panel(data, **self.panel)
        lag = self.lag * isinstance(data, Panel)
        return ColumnSource(data, lag, dict.fromkeys(self.declared), by_period=False, is_new=True)

    def combine(self, params: pd.Series, source: ColumnSource) -> Floats:
        """The terms of new data times their coefficients, in the input's row order."""
        values: dict[Hashable, Any] = {}
        for factor, learned in self.factors.items():
            values |= evaluate(source, factor, None if self.panel else learned[::-1])
        total = np.zeros(len(source.index))
        for name, value in values.items():
            if isinstance(value, Category) and name not in self.levels:
                values[name] = source.numbers(name)  # or say which cell is no number
            elif name in self.levels:
                unseen = np.append(self.levels[name].get_indexer(value.levels) < 0, False)
                if (rows := unseen[value.codes]).any():
                    warn(
                        f"The fit has no level {some(map(repr, value.levels[unseen[:-1]]))} of "
                        f"{name!r}, so {rows.sum():,} rows get no prediction."
                    )
                total[rows | (value.codes < 0)] = np.nan
        fills = source.filled_cells()
        for label, coefficient in zip(params.index, params.fillna(0).to_numpy(), strict=True):
            if (term := self.terms.get(label)) is not None:
                total += coefficient * term.column(values) if any(term) else coefficient
            elif label in fills:
                total += coefficient * fills[label]
        return source.arrange(total)
