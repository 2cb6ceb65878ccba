"""The regressions of a fundamental factor model, a block of periods at a time."""

from collections.abc import Hashable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from factorkit._checks import check_memory
from factorkit._kernels import Scheduler
from factorkit._typing import Bools, Floats
from factorkit.errors import InputError
from factorkit.inference import Category
from factorkit.inference.estimates import INTERCEPT
from factorkit.pricing.ranges import check_range
from factorkit.regression.cross_sections.periods import PeriodBlock, TermLayout, fit_periods
from factorkit.regression.solver import combine, least_squares
from factorkit.sample import Block, Sample

CELLS_PER_TASK = 500_000


class FactorFits(NamedTuple):
    factors: Floats  # periods by group effects and styles
    r_squared: Floats
    residuals: Floats  # by sorted row
    described: Bools  # rows that have all but the return


def _styles(block: Block, width: int) -> tuple[Floats, Bools]:
    """The styles followed by any dummies for fills, and which rows have all but the return."""
    x = block.matrix()
    described = np.asarray(~np.isnan(x).any(axis=0))
    for inside in (block.members, *(codes >= 0 for codes in block.groups)):
        if inside is not None:
            described &= inside
    if block.weights is not None:
        described &= block.weights > 0
    if not (dummies := block.fill_dummies()):
        return x[:width], described
    x = np.vstack([x[:width], *dummies])
    for rows in block.spans():  # centred, so that the market is still that of all stocks
        if (inside := described[rows]).any():
            x[width:, rows] -= (x[width:, rows] @ inside / np.count_nonzero(inside))[:, None]
    return x, described


def _fit_block(
    block: Block, y: Floats, weights: Floats | None, names: list[Hashable], count: int
) -> FactorFits:
    x, described = _styles(block, len(names))
    check_range(x[: len(names)].T, names)
    y, groups = np.where(described, y, np.nan), block.groups[0] if count > 1 else None
    fit = least_squares(
        x,
        y,
        weights=weights,
        offsets=block.offsets,
        intercept=count == 1,
        groups=groups,
        group_count=count,
    )
    slopes = fit.params[:, int(count == 1) :]
    for period, rows in enumerate(block.spans()):
        y[rows] -= combine(slopes[period], x[:, rows])
        if count:
            y[rows] -= fit.effects[period].take(0 if groups is None else groups[rows])
    return FactorFits(
        np.hstack([fit.effects, slopes[:, : len(names)]]), fit.r_squared, y, described
    )


class Exposures(NamedTuple):
    """Where a model's exposures are read from."""

    sample: Sample
    names: list[Hashable]  # the styles, which are the sample's first signals
    industry: Category | None
    intercept: bool
    labels: pd.Index  # "Intercept", the industries, the styles

    @classmethod
    def of(
        cls, sample: Sample, names: list[Hashable], industry: Hashable | None, intercept: bool
    ) -> "Exposures":
        category = None if industry is None else Category(industry, *sample.groups[0])
        if category is not None and not (category.codes >= 0).any():
            problem = f"No stock has a {industry!r}. Leave industry= out."
            raise InputError(problem, kind="too-few-rows", columns=[industry])
        dummies = [] if category is None else category.dummies(False)
        labels = pd.Index(
            [*[INTERCEPT] * intercept, *dummies, *names], name="factor", tupleize_cols=False
        )
        if not (names or dummies) or labels.has_duplicates:
            raise InputError(
                f"Name at least one exposure or an industry=, and none called {INTERCEPT!r}."
            )
        periods, width = len(sample.offsets), len(labels)
        size = (
            100 * len(sample.panel) + 40 * (periods + width + np.diff(sample.offsets).max()) * width
        )
        check_memory(size, "This model", "Use fewer exposures or coarser industries.")
        return cls(sample, names, category, intercept, labels)

    @property
    def groups(self) -> int:
        """How many constants each period has: one for each industry, or the intercept."""
        return int(self.intercept) if self.industry is None else len(self.industry.levels)

    @property
    def constrained(self) -> bool:
        return self.intercept and self.industry is not None

    def of_period(self, period: int) -> tuple[slice, Floats]:
        """The period's sorted rows, and its constants, styles and fill dummies by stocks."""
        block = self.sample.block(period, period + 1)
        constants = np.ones((self.groups, len(block)))
        if self.industry is not None:
            self.industry.indicators(False, block.rows, constants)
        return block.rows, np.vstack([constants, _styles(block, len(self.names))[0]])

    def fit(self, y: Floats, weights: Floats | None, scheduler: Scheduler) -> FactorFits:
        blocks = self.sample.blocks(cells=CELLS_PER_TASK)
        tasks = [
            (b, y[b.rows], None if weights is None else weights[b.rows], self.names, self.groups)
            for b in blocks
        ]
        answers = scheduler.map(_fit_block, tasks, seconds_each=3e-3, label="Periods")
        periods, width = len(self.sample.panel.periods), self.groups + len(self.names)
        fits = FactorFits(
            np.empty((periods, width)), np.empty(periods), np.empty(len(y)), np.empty(len(y), bool)
        )
        for own, block in zip(answers, blocks, strict=True):
            fits.factors[block.periods], fits.r_squared[block.periods] = own.factors, own.r_squared
            fits.residuals[block.rows], fits.described[block.rows] = own.residuals, own.described
        return fits

    def industry_shares(self, sizes: np.ndarray) -> Floats:
        """Periods by constants; `sizes` is 0 for a row that does not count."""
        if self.industry is None:
            return np.ones((len(self.sample.panel.periods), self.groups))
        codes, spans = self.industry.codes, pairwise(self.sample.offsets.tolist())
        totals = np.array(
            [np.bincount(codes[a:b] + 1, sizes[a:b], self.groups + 1)[1:] for a, b in spans]
        )
        sums = totals.sum(axis=1, keepdims=True)
        return totals / np.where(sums > 0, sums, np.nan)

    def blank_confounded(self, factors: Floats, y: Floats, usable: Bools, fitted: Bools) -> None:
        """Where a style was dropped, the factors that took up its effect are unknown too."""
        styles, count = len(self.names), self.groups
        dropped = np.isnan(factors[:, count:])
        if (always := dropped[fitted].all(axis=0)).any():
            raise InputError(
                f"Exposure {self.names[always.argmax()]!r} is constant across stocks, or a "
                "combination of the others, in every period. Leave it out; for a series that all "
                "stocks share, call two_pass.",
                kind="collinear",
                columns=[self.names[always.argmax()]],
            )
        levels = [np.arange(count)] if count > 1 else []
        layout = TermLayout(count + styles, count == 1, count + np.arange(styles), levels)
        for period in np.flatnonzero(fitted & dropped.any(axis=1)).tolist():
            block = self.sample.block(period, period + 1, self.names)
            codes = block.groups[: len(levels)]
            own = np.where(usable[block.rows], y[block.rows], np.nan)
            alone = PeriodBlock(own, block.matrix(), codes, None, block.offsets)
            fits, _ = fit_periods(alone, layout, None, "", Scheduler(1))
            factors[period, np.isnan(fits.params[0])] = np.nan
