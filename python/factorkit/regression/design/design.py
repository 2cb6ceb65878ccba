"""A regression's rows: all of them as `Variables`, and the complete ones as a `Design`."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from factorkit._checks import check_memory
from factorkit._typing import Bools, Floats, Ints, Notes
from factorkit.errors import InputError, Note
from factorkit.inference import Category
from factorkit.inference.estimates import INTERCEPT
from factorkit.regression.blocks import StoredColumns, held, is_large
from factorkit.regression.design.terms import Recipe
from factorkit.regression.solver import LeastSquares, solve_complete
from factorkit.regression.source import ColumnSource

MOST_TERMS = 5_000
ROW_BYTES = 160  # for the response, the residuals and the like


@dataclass(frozen=True, eq=False)
class Design:
    """The complete rows of a regression, with dummies expanded. Arrays are columns by rows."""

    response: Hashable
    names: list[Hashable]  # "Intercept" first, if there is one
    y: Floats
    x: Any  # without the constant: an array, or if it is large a LazyMatrix
    intercept: bool
    weights: Floats | None  # positive
    complete: Bools  # which rows of the Variables these are
    dummies: list[range]  # the rows of `x` that belong to each category
    fill_dummies: int  # how many of the last terms mark the rows with fills
    index: pd.Index  # the input's
    order: Ints | None  # the input row of each row of the Variables, if they were sorted
    notes: Notes
    recipe: Recipe
    facts: dict[str, object]  # the summary's lines on the sample
    dates: pd.Index | None  # when the response was earned, for each of a Panel's periods

    def solve(self, y: Floats) -> LeastSquares:
        return solve_complete(self.x, y, intercept=self.intercept, weights=self.weights)

    def with_intercept(self) -> "Design":
        check_labels(names := [INTERCEPT, *self.names])
        return replace(self, names=names, intercept=True)

    def detached(self) -> "Design":
        """For a result to keep: it shares no memory with the caller's table, which may change."""
        x = self.x if isinstance(self.x, np.ndarray) else self.x.copy()
        weights = None if self.weights is None else self.weights.copy()
        return replace(self, y=self.y.copy(), x=x, weights=weights)

    def has_constant(self) -> bool:
        """Whether there is one, if only as a column of the user's or a full set of dummies."""
        return self.intercept or bool(self.solve(np.ones(len(self.y))).r_squared > 1 - 1e-14)

    def select(self, values: np.ndarray) -> np.ndarray:
        """The complete rows of another column of the Variables' length."""
        return values if len(self.y) == len(values) else values[self.complete]

    def per_row(self, values: Floats, name: Hashable) -> pd.Series:
        """One value per complete row, in the input's order and index; missing elsewhere."""
        if self.order is not None or len(values) < len(self.index):
            spread = np.full(len(self.index), np.nan)
            spread[self.complete if self.order is None else self.select(self.order)] = values
            values = spread
        return pd.Series(values, index=self.index, name=name, copy=False)


@dataclass(frozen=True, eq=False)
class Variables:
    """Every row of a regression's data, in the source's order, with NaN or a code of -1 for gaps.

    Interactions with categories are already among the numeric terms.
    """

    response: Hashable
    y: Floats
    names: list[Hashable]  # of the numeric terms
    columns: list[np.ndarray]  # their values where they lie: unlagged, in input order, any float
    complete: Bools  # where nothing is missing and the weight is positive
    categories: list[Category]  # with the levels found in complete rows, and missing in the others
    positions: list[int]  # for each category, how many numeric terms were listed before it
    intercept: bool
    weights: Floats | None
    exposures: list[Hashable]  # the source columns of everything but the response
    source: ColumnSource  # reads further columns in the same row order
    notes: Notes
    recipe: Recipe

    @cached_property
    def x(self) -> Floats:
        """The numeric terms, by rows."""
        check_size(len(self.columns), len(self.y), [])
        return StoredColumns(self.columns, self.source.input_rows(), len(self.y))[:, :]

    def complete_rows(self) -> Bools:
        return self.complete.copy()

    def design(self, also: Sequence[Bools] = (), *, absorbed: bool = False) -> Design:
        """Drop the rows that are incomplete or fail a test in `also`, and expand the dummies.

        With `absorbed`, effects stand in for the constant: there is none, nor a base's dummy.
        `x` is then `StoredColumns` whatever its size, since the caller has more to do to it.
        """
        complete = self.complete.copy()
        for test in also:
            complete &= test
        count, notes = int(np.count_nonzero(complete)), list(self.notes)
        if count == 0:
            raise self._no_rows()
        members = self.source.members
        if dropped := (len(complete) if members is None else int(members.sum())) - count:
            text = (
                f"{dropped:,} of {dropped + count:,} rows were dropped for a missing "
                f"value{'' if self.weights is None else ' or a weight of zero'}."
            )
            notes.append(Note(text, "rows-dropped", dropped))
        rows = slice(None) if count == len(complete) else np.flatnonzero(complete)
        intercept = self.intercept and not absorbed
        fills = self.source.fills(rows)
        names, x, dummies, recipe = self._expand(complete, rows, fills, absorbed)
        check_labels(names := [INTERCEPT, *names] if intercept else names)
        return Design(
            response=self.response,
            names=names,
            y=self.y[rows],
            x=x if absorbed else held(x),
            intercept=intercept,
            weights=None if self.weights is None else self.weights[rows],
            complete=complete,
            dummies=dummies,
            fill_dummies=len(fills),
            index=self.source.index,
            order=self.source.order,
            notes=notes,
            recipe=recipe,
            facts=self.source.facts(),
            dates=None if self.source.sample is None else self.source.sample.dates,
        )

    def _expand(
        self, complete: Bools, rows: Any, fills: dict[str, Bools], absorbed: bool
    ) -> tuple[list[Hashable], StoredColumns, list[range], Recipe]:
        count = int(np.count_nonzero(complete))
        categories = [category.within(complete) for category in self.categories]
        flags = len(fills) + sum(len(category.levels) for category in categories)
        width = len(self.names) + flags
        check_size(width, count, categories, flags + 8 * width * (not is_large(width, count)))
        names: list[Hashable] = []
        columns: list[np.ndarray] = []
        blocks, has_base = [], self.intercept or absorbed
        for position in range(len(self.names) + 1):
            for number in (n for n, place in enumerate(self.positions) if place == position):
                category, codes = categories[number], categories[number].codes[rows]
                dummies = category.dummies(has_base or number > 0)
                blocks.append(range(len(names), len(names) + len(dummies)))
                columns += [codes == code for code in dummies.values()]
                names += dummies
            names += self.names[position : position + 1]
            columns += self.columns[position : position + 1]
        x = StoredColumns([*columns, *fills.values()], self.source.input_rows(rows), count)
        return [*names, *fills], x, blocks, self.recipe.with_dummies(categories, has_base)

    def _no_rows(self) -> InputError:
        source, names = self.source, []
        gaps = {name: int(source.series(name).isna().sum()) for name in list(source.used)}
        if not len(self.y):
            cause = "The data has no rows."
        elif source.members is not None and not source.members.any():
            cause = "The universe holds none. Check universe=."
        else:
            for name, column in zip(self.names, self.columns, strict=True):
                gaps.setdefault(name, int(np.isnan(column).sum()))
            cause = "Check lag=, the weights and the formula's transforms."
            if most := max(gaps.values(), default=0):
                names = [max(gaps, key=gaps.__getitem__)]
                cause = describe_gaps(names[0], most, len(self.y))
        return InputError(f"No row is complete. {cause}", kind="too-few-rows", columns=names)


def describe_gaps(name: Hashable, count: int, rows: int) -> str:
    remedy = "Fill the gaps or leave that column out."
    return f"{name!r} is missing in {count:,} of {rows:,} rows. {remedy}"


def check_size(
    terms: int, rows: int, categories: Sequence[Category], row_bytes: int | None = None
) -> None:
    """`row_bytes` is what the terms take, if they are not all held as doubles."""
    remedy = "Use fewer regressors."
    if categories:
        widest = max(categories, key=lambda category: len(category.levels))
        remedy = (
            f"{widest.name!r} has {len(widest.levels):,} levels: if it holds numbers, convert it; "
            "if it names firms or dates, absorb it with fixed_effects."
        )
    if terms > MOST_TERMS:
        raise InputError(f"The model has {terms:,} terms; the limit is {MOST_TERMS:,}. {remedy}")
    size = float(rows) * (ROW_BYTES + (8 * terms if row_bytes is None else row_bytes))
    check_memory(size, f"A design of {rows:,} rows and {terms:,} terms", remedy)


def check_labels(names: list[Hashable]) -> None:
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise InputError(
            f"Two terms would be called {repeated[0]!r}. Rename that column or leave it out."
        )
