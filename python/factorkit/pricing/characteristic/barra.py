"""BARRA-style models: exposures are given, and each period's factor returns are estimated."""

from collections.abc import Hashable, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, Unpack

import numpy as np
import pandas as pd

from factorkit._checks import check_integer, check_names, check_number, check_option, some
from factorkit._display import Axes, Summary, plots
from factorkit._kernels import Scheduler
from factorkit._typing import Bools, Floats, Ints, Table
from factorkit.errors import InputError, Note
from factorkit.inference import ErrorOptions, mean_errors, read_errors, takes_error_options
from factorkit.panel import Panel, check_panel, is_categorical
from factorkit.pricing.characteristic.cross_sections import Exposures, FactorFits
from factorkit.pricing.characteristic.formulas import expand_formula, is_formula
from factorkit.pricing.characteristic.specific_risk import final_variances, regression_weights
from factorkit.pricing.covariance import FactorStructure
from factorkit.pricing.performance import (
    Timeline,
    later_excess_returns,
    mean_of_observed,
    performance,
    tidy_performance,
)
from factorkit.pricing.ranges import check_range
from factorkit.regression.solver import least_squares
from factorkit.sample import Fills, Sample, Universe


def _with_market(factors: Floats, shares: Floats) -> Floats:
    """Put the weighted mean of the leading (industry) columns first, and measure them from it."""
    industries, styles = np.split(factors, [shares.shape[-1]], axis=1)
    market = np.where(shares == 0, 0.0, industries * shares).sum(axis=1, keepdims=True)
    return np.hstack([market, industries - market, styles])


@dataclass(frozen=True, eq=False, repr=False)
class Barra(FactorStructure):
    """r[t] = B[t - lag] f[t] + error. `covariance()` looks forward from the latest exposures.

    Attributes:
        factor_returns: periods by "Intercept", industries and styles; missing where unidentified.
        factor_covariance: of those, over the whole sample.
        exposures: the latest period's stocks by factors.
        residual_variances: for those stocks, over the whole sample.
        r_squared, counts: each period's weighted fit, and its stocks.
        lookahead: whether a period's factor returns used later data.
    """

    factor_returns: pd.DataFrame
    factor_covariance: pd.DataFrame
    exposures: pd.DataFrame
    residual_variances: pd.Series
    r_squared: pd.Series
    counts: pd.Series
    weighting: str
    lookahead: bool
    notes: tuple[str, ...]
    _source: Exposures
    _formed: Ints  # the period of each fit's exposures
    _weights: Floats  # by sorted row; NaN for one that was not used
    _shares: Floats  # fits by industries
    _table: pd.DataFrame
    _facts: dict[str, object]

    def _structure(self) -> tuple[pd.DataFrame, Floats, Floats]:
        return self.exposures, self.factor_covariance.to_numpy(), self.residual_variances.to_numpy()

    def mimicking_portfolios(self, period: Any = None) -> pd.DataFrame:
        """Factors by stocks: the weights whose returns are the factors of `period` (the last)."""
        index, source = self.factor_returns.index, self._source
        try:
            position = len(index) - 1 if period is None else index.get_loc(period)
        except (KeyError, TypeError, ValueError, pd.errors.InvalidIndexError):
            position = None
        if not isinstance(position, int | np.integer):
            raise InputError(
                f"{period!r} is not a fitted period. Name one from {index[0]} to {index[-1]}."
            )
        rows, design = source.of_period(self._formed[position])
        used = self._weights[rows] > 0
        design, weights = design[:, used], self._weights[rows][used]
        fit = least_squares(design, design[0], weights=weights)
        portfolios = (
            (design * weights).T @ fit.root @ fit.root[: source.groups + len(source.names)].T
        )
        if source.constrained:
            portfolios = _with_market(portfolios, self._shares[position])
        portfolios[:, self.factor_returns.iloc[position].isna()] = np.nan
        panel = source.sample.panel
        stocks = panel.entities[panel.entity_codes[rows][used]]
        return pd.DataFrame(portfolios.T, source.labels, stocks)

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """Each factor's mean return as the estimate, with its volatility and Sharpe ratio."""
        return tidy_performance(self._table, level)

    def summary(self) -> Summary:
        facts = self._facts | {
            "Rows": self.counts.sum(),
            "Periods": len(self.counts),
            "Weights": self.weighting,
            "Mean R²": self.r_squared.mean(),
        }
        return Summary("Fundamental factor model", facts, {"": self._table}, self.notes)

    def plot(self, ax: Axes = None) -> Axes:
        """The running sum of each style's returns, or of each industry's if there is no style."""
        sums = self.factor_returns.iloc[:, -len(self._source.names) :].cumsum()
        return plots.lines(sums, title="Factor returns", ylabel="sum of returns", ax=ax)


def _factor_covariance(factors: Floats) -> Floats:
    """Each variance uses its own periods; scaling both sides keeps the matrix a covariance."""
    counts = np.count_nonzero(~np.isnan(factors), axis=0)
    scaled = np.nan_to_num(factors - mean_of_observed(factors)) / np.sqrt(np.maximum(counts - 1, 1))
    return scaled.T @ scaled


def _period_counts(rows: Bools, offsets: Ints) -> Ints:
    return np.array([np.count_nonzero(rows[a:b]) for a, b in pairwise(offsets.tolist())])


def _estimate(
    source: Exposures,
    y: Floats,
    variances: str,
    rule: tuple[int, float],
    scheduler: Scheduler,
) -> tuple[FactorFits, Floats, Bools]:
    """The fits, each row's weight (NaN if it was not used), and which periods were fitted."""
    sample = source.sample
    offsets, weights = sample.offsets, sample.weights
    fits = source.fit(y, weights, scheduler)
    usable = fits.described & ~np.isnan(y)
    counts = _period_counts(usable, offsets)
    enough = counts > len(source.names) + np.count_nonzero(
        source.industry_shares(usable) > 0, axis=1
    )
    sample.note_coverage(_period_counts(fits.described, offsets), counts, enough)
    usable &= enough.repeat(np.diff(offsets))
    fits.residuals[~usable] = np.nan
    if weights is None and variances != "equal":
        full = variances == "full"
        weights = regression_weights(sample.panel, fits.residuals, full, *rule, sample.notes)
        del fits
        fits = source.fit(y, weights, scheduler)
        fits.residuals[~usable] = np.nan
    else:
        weights = np.where(usable, 1.0 if weights is None else weights, np.nan)
    source.blank_confounded(fits.factors, y, usable, enough)
    return fits, weights, enough


@takes_error_options
def barra(
    panel: Panel,
    returns: Hashable,
    exposures: Sequence[Hashable] = (),
    *,
    lag: int,
    industry: Hashable | None = None,
    intercept: bool = True,
    variances: Literal["past", "full", "equal"] | None = None,
    weights: Hashable | None = None,
    market_weights: Hashable | None = None,
    universe: Universe | None = None,
    min_history: int = 12,
    floor: float = 0.01,
    risk_free: Table | float | None = None,
    fills: Fills = "allow",
    allow_lookahead: bool = False,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
    **errors: Unpack[ErrorOptions],
) -> Barra:
    """Estimate factor returns by generalised least squares of returns on given exposures.

    Args:
        returns: a column, or a formula such as "ret ~ bp + np.log(me) + C(sector)", whose first
            category is the industry.
        exposures: the style columns, used as they are; see `panel.standardize`.
        lag: 1 pairs last period's exposures with this period's return; 0 says that the rows are
            aligned already.
        industry: a column of groups, each of which becomes a factor.
        intercept: add a market factor; industry returns then average to zero around it.
        variances: weigh each stock by the inverse variance of its least-squares residuals over
            "past" periods (the default) or the "full" sample, which looks ahead; or "equal".
        weights: a column of regression weights, instead of `variances`.
        market_weights: a column, such as market value, by which industries average to zero; by
            default each stock counts alike.
        universe: the stocks to use: a true/false column, {column: values}, or (size column, first
            rank, last rank).
        min_history: a stock with fewer residuals gets the period's median variance.
        floor: the least variance, as a share of that median.
        risk_free: a series or a number to subtract; without it `returns` count as excess returns.
        fills: for filled exposures, "allow" gives filled stocks a mean return of their own in each
            period; "drop" leaves them out; "ignore" takes fills for observations.
        **errors: the standard errors of the factors' means, as in docs/inference.md.

    Examples:
        >>> import factorkit as fk
        >>> panel = fk.simulate.characteristics(months=24, stocks=200).panel
        >>> fk.barra(panel, "ret", ["priced_1"], lag=1).factor_returns.shape
        (23, 2)
    """
    choice = read_errors(errors, "newey-west")
    filled: list[Hashable] = []
    if weights is not None and variances is not None:
        raise InputError("weights= replaces variances=. Pass one of them.")
    check_option("variances", variances := variances or "past", ("past", "full", "equal"))
    check_option("intercept", intercept, (True, False))
    if is_formula(panel, returns, exposures):
        panel, returns, exposures, groups, constant, filled = expand_formula(
            panel, str(returns), lag, allow_lookahead, keep_groups=industry is None
        )
        industry, intercept = groups if industry is None else industry, intercept and constant
    rule = check_integer("min_history", min_history, 2), check_number("floor", floor, 1e-12, 1)
    if market_weights is not None and (industry is None or not intercept):
        raise InputError("market_weights= needs both industry= and an intercept. Leave it out.")
    names = check_names("exposures", exposures)
    for name in names:
        if is_categorical(check_panel(panel).series(name)):
            raise InputError(
                f"Column {name!r} names groups. Pass it as industry=, not an exposure.",
                kind="categories",
                columns=[name],
            )
    sample = Sample(
        panel,
        returns,
        [*names, *filled],
        lag=lag,
        universe=universe,
        weights=weights,
        groups=[] if industry is None else [industry],
        others=[] if market_weights is None else [market_weights],
        fills=fills,
        allow_lookahead=allow_lookahead,
    )
    notes, scheduler = sample.notes, Scheduler(threads, executor, progress)
    source = Exposures.of(sample, names, industry, bool(intercept))
    if sample.weights is not None:
        check_range(sample.weights[:, None], [weights])
    y = later_excess_returns(sample, risk_free)
    fits, used_weights, enough = _estimate(source, y, variances, rule, scheduler)
    usable, timeline = ~np.isnan(used_weights), Timeline.of(sample, enough)
    sizes: np.ndarray = usable
    if market_weights is not None:
        sizes = panel.column(market_weights, notes, role="weight")
        check_range(sizes[:, None], [market_weights])
        if unsized := int(np.count_nonzero(np.isnan(sizes) & usable)):
            text = f"{unsized:,} rows lack {market_weights!r} and have no market weight."
            notes.append(Note(text, "no-weight", unsized, [market_weights]))
        sizes = np.where(usable & (sizes > 0), sizes, 0.0)

    def factor_returns(fits: FactorFits, sizes: np.ndarray, enough: Bools) -> tuple[Floats, Floats]:
        factors, shares = fits.factors[enough], source.industry_shares(sizes)[enough]
        return _with_market(factors, shares) if source.constrained else factors, shares

    factors, shares = factor_returns(fits, sizes, enough)
    if (unknown := np.isnan(factors)).any():
        absent, periods = source.labels[unknown.any(axis=0)], unknown.any(axis=1).sum()
        text = (
            f"{some(absent)} are absent or collinear, so missing, in some of {periods:,} periods."
        )
        notes.append(Note(text, "collinear", periods, absent))
    table = performance(factors, source.labels, timeline, errors=choice)
    if sample.filled_signals:
        table["observed_mean"] = table["observed_tstat"] = np.nan
        with suppress(InputError):  # too few stocks may have every exposure
            observed = source._replace(sample=sample.observed_only())
            own, own_weights, periods = _estimate(observed, y, variances, rule, scheduler)
            series, _ = factor_returns(own, sizes * ~np.isnan(own_weights), periods)
            found = mean_errors(series, choice, sample.timeline(periods)[1])
            table["observed_mean"], table["observed_tstat"] = found.means, found.tstats

    rows, design = source.of_period(
        np.flatnonzero(_period_counts(fits.described, panel.offsets))[-1]
    )
    design = design[: source.groups + len(names), fits.described[rows]]
    if source.constrained:
        design = np.vstack([np.ones(design.shape[1]), design])
    members = panel.entity_codes[rows][fits.described[rows]]
    specific = final_variances(panel, fits.residuals, members, *rule, notes)
    weighting = {
        "past": "inverse residual variance over past periods",
        "full": "inverse residual variance over the full sample",
        "equal": "equal",
    }[variances]
    counts = _period_counts(usable, panel.offsets)
    return Barra(
        factor_returns=pd.DataFrame(factors, timeline.index, source.labels),
        factor_covariance=pd.DataFrame(_factor_covariance(factors), source.labels, source.labels),
        exposures=pd.DataFrame(design.T, panel.entities[members], source.labels),
        residual_variances=pd.Series(specific, panel.entities[members], name="residual_variance"),
        r_squared=pd.Series(fits.r_squared[enough], timeline.index, name="r_squared"),
        counts=pd.Series(counts[enough], timeline.index, name="stocks"),
        weighting=weighting if weights is None else str(weights),
        lookahead=any(isinstance(note, Note) and note.kind == "look-ahead" for note in notes),
        notes=tuple(dict.fromkeys(notes)),
        _source=source,
        _formed=np.flatnonzero(enough),
        _weights=used_weights,
        _shares=shares,
        _table=table,
        _facts=sample.facts(timeline.index) | timeline.conventions(table),
    )
