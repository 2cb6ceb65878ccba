"""A cross-sectional model, read from a panel so that it can be fitted a few periods at a time."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from factorkit._checks import check_names, check_option
from factorkit._typing import Bools, Floats, Notes
from factorkit.errors import InputError
from factorkit.inference import Category
from factorkit.inference.estimates import INTERCEPT
from factorkit.panel import Panel, check_panel
from factorkit.regression.cross_sections.periods import PeriodBlock
from factorkit.regression.design.formula import Factor, parse_formula
from factorkit.regression.design.terms import Recipe, Term
from factorkit.regression.design.variables import declared_categories, read_variables
from factorkit.regression.source import ColumnSource
from factorkit.sample import Block, Fills, Sample, Universe


class Specification(NamedTuple):
    """Arguments of `read_variables`."""

    y: Hashable
    x: Any
    lag: int
    categorical: Any
    weights: Hashable | None
    intercept: bool
    fills: Fills
    allow_lookahead: bool


class SectionRows(NamedTuple):
    """Some periods of a model, still in the form in which they are cheap to hold and to send."""

    block: Block
    terms: Block | None  # a formula's regressors; otherwise they are the block's columns

    def load(self) -> PeriodBlock:
        block, y = self.block, self.block.y
        if self.terms is not None and (dropped := block.dropped()) is not None:
            y = np.where(dropped, np.nan, y)
        x = (block if self.terms is None else self.terms).columns()
        return PeriodBlock(y, x, block.groups, block.weights, block.offsets, block.fill_dummies())


@dataclass(frozen=True, eq=False)
class SectionModel:
    """Its rows are the panel's sorted rows, each with its own return and the earlier exposures."""

    sample: Sample
    y: Floats  # missing outside the universe and without a category
    names: list[Hashable]  # of the numeric terms
    terms: list[np.ndarray] | None  # a formula's, in the input's order
    categories: list[Category]  # with the levels of the complete rows, in or out of the universe
    positions: list[int]  # for each category, how many numeric terms were listed before it
    intercept: bool
    notes: Notes
    recipe: Recipe  # without the categories' dummies

    def rows(self, first: int, stop: int) -> SectionRows:
        block = self.sample.block(first, stop)
        codes = [category.codes[block.rows] for category in self.categories]
        block = replace(block, y=self.y[block.rows], groups=codes, entities=block.entities[:0])
        return SectionRows(block, None if self.terms is None else block.of(self.terms))

    def observed_only(self) -> "SectionModel":
        return replace(self, sample=self.sample.observed_only(), notes=[])

    def gaps(self) -> dict[Hashable, int]:
        """How many rows lack the response, and each numeric term."""
        self.sample.vet()
        rows = self.rows(0, len(self.sample.offsets) - 1)
        block = rows.block if rows.terms is None else rows.terms
        counts = [int(np.isnan(block.column(j)).sum()) for j in range(block.width)]
        missing = int(np.isnan(self.sample.later_returns).sum())
        return {self.sample.returns: missing, **dict(zip(self.names, counts, strict=True))}


def read_model(panel: Panel, spec: Specification, universe: Universe | None) -> SectionModel:
    check_option("intercept", spec.intercept, (True, False))
    if (plain := _plain_columns(check_panel(panel), spec)) is not None:
        model = _from_columns(panel, plain, universe)
    else:
        model = _from_formula(panel, spec, universe)
    if not model.categories:
        return model
    for category in (each for each in model.categories if not len(each.levels)):
        raise InputError(
            f"{category.name!r} is missing in every row. Leave it out of the model.",
            kind="too-few-rows",
            columns=[category.name],
        )
    known = np.logical_and.reduce([category.codes >= 0 for category in model.categories])
    return replace(model, y=np.where(known, model.y, np.nan))


def _from_formula(panel: Panel, spec: Specification, universe: Universe | None) -> SectionModel:
    read = read_variables(panel, **spec._asdict(), contemporaneous=True)
    sample, y = read.source.sample, read.y
    assert sample is not None
    if universe is not None:  # only now, so that every universe has the same base levels
        sample = sample.within(universe)
        y = np.where(np.isnan(sample.y), np.nan, y)
    notes = [*read.notes, *sample.notes]
    return SectionModel(
        sample,
        y,
        read.names,
        read.columns,
        read.categories,
        read.positions,
        read.intercept,
        notes,
        read.recipe,
    )


def _plain_columns(panel: Panel, spec: Specification) -> Specification | None:
    """The model as a list of the panel's columns, which can stay where they lie, if it is one."""
    y, x, columns = spec.y, spec.x, panel.columns
    if isinstance(y, str) and "~" in y and y not in columns and x is None:
        dot = [name for name in columns if isinstance(name, str)] if "." in y else []
        formula = parse_formula(y, tuple(dot))
        terms = [(formula.response,), *formula.terms]
        if any(len(term) > 1 or term[0].is_code for term in terms):
            return None
        y, *x = (factor.text for (factor,) in terms)
        spec = spec._replace(intercept=spec.intercept and formula.intercept)
    declared = declared_categories(spec.categorical)
    if x is None or not isinstance(y, Hashable):
        return None
    names = list(dict.fromkeys([*check_names("x", x), *declared]))
    if not {y, *names} <= set(columns) or (y in names and not spec.lag):
        return None
    return spec._replace(y=y, x=names, categorical=declared)


def _from_columns(panel: Panel, spec: Specification, universe: Universe | None) -> SectionModel:
    source = ColumnSource(panel, spec.lag, spec.categorical)
    names: list[Hashable] = []
    categories, positions = [], []
    for name in spec.x:
        is_number = panel.series(name).dtype.kind in "fiub" and name not in spec.categorical
        if not is_number and isinstance(variable := source.variable(name), Category):
            categories.append(source.arrange_category(variable))
            positions.append(len(names))
        else:
            names.append(name)
    sample = Sample(
        panel,
        spec.y,
        names,
        lag=spec.lag,
        universe=universe,
        weights=spec.weights,
        others=[category.name for category in categories],
        fills=spec.fills,
        rows="return",
        contemporaneous=True,
        vet_later=not categories,
        allow_lookahead=spec.allow_lookahead,
    )
    if categories and (complete := _complete_rows(sample, categories)).any():
        categories = [category.within(complete) for category in categories]
    recipe = Recipe(
        {Factor(name, False): [] for name in spec.x},
        {category.name: category.levels for category in categories},
        {INTERCEPT: Term(), **{name: Term((name,)) for name in names}},
        tuple(category.name for category in categories),
        source.panel_arguments(),
        sample.lag,
    )
    return SectionModel(
        sample,
        sample.y,
        names,
        None,
        categories,
        positions,
        bool(spec.intercept),
        sample.notes,
        recipe,
    )


def _complete_rows(sample: Sample, categories: list[Category]) -> Bools:
    complete = ~np.isnan(sample.later_returns)
    for category in categories:
        complete &= category.codes >= 0
    if sample.weights is not None:
        complete &= sample.weights > 0
    for block in sample.blocks(cells=100_000):
        complete[block.rows] &= ~np.isnan(block.matrix()).any(axis=0)
    return complete


def refuse_common_regressors(model: SectionModel) -> None:
    """A regressor that never differs between stocks has no slope in any cross-section."""
    low, high = np.full((2, len(model.names)), np.nan)
    common = np.ones(len(model.names), bool)
    for period in range(len(model.sample.offsets) - 1):
        rows = model.rows(period, period + 1).load()
        x = np.reshape(rows.x, (len(common), len(rows.y)))
        least, most = np.fmin.reduce(x, axis=1), np.fmax.reduce(x, axis=1)
        common &= ~(most > least)
        if not common.any():
            return
        low, high = np.fmin(low, least), np.fmax(high, most)
    for position in np.flatnonzero(common & (model.intercept | (high > low))):
        raise InputError(
            f"{model.names[position]!r} is the same for every firm in each period, so no "
            "cross-section has a slope on it. To price a common factor, use fk.two_pass; "
            "otherwise leave it out.",
            kind="common-regressor",
            columns=[model.names[position]],
        )
