"""The methods of "Missing Financial Data": regressions on a fit, the past and the future."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from factorkit._kernels import Scheduler, kernels
from factorkit._typing import Floats, Ints
from factorkit.imputation.cross_section import factor_model
from factorkit.imputation.cross_section.factor_model import Spectrum, solve_normal
from factorkit.imputation.options import FACTOR_MODELS, FALLBACKS, RULES, SIMILARITY, FillOptions
from factorkit.imputation.sections import FilledCells, Gaps, RankedPanel, Section, find_gaps, grown
from factorkit.panel.quantiles import period_quantiles

PAST, FUTURE = ("previous", "previous residual"), ("next", "next residual")
REGRESSORS = {
    "b-xs": ("fit", *PAST),
    "f-xs": ("fit", *FUTURE),
    "bf-xs": ("fit", *PAST, *FUTURE),
    "b": ("previous",),
    "b-similarity": ("previous",),  # and the factors
}
ROWS_PER_REGRESSOR = 10
SECONDS_PER_CELL = 5e-8


class Fitted(NamedTuple):
    """What one period says alone. Tables are columns by stocks."""

    ranks: Floats
    gaps: Gaps
    terms: dict[str, Floats]  # regressors that every cell has
    residuals: Floats | None
    spectrum: Spectrum | None
    fills: Floats  # of the gaps, by the rules that need no other period
    rules: Ints


def _medians(ranks: Floats, offsets: Ints) -> Floats:
    """Columns by the runs of stocks between two `offsets`; NaN where a run has no value."""
    starts = np.arange(len(ranks))[:, None] * ranks.shape[1] + offsets[:-1]
    medians = period_quantiles(ranks.ravel(), None, np.append(starts, ranks.size), 0.5)
    return medians.reshape(starts.shape)


def _industry_medians(ranks: Floats, industries: Ints, gaps: Gaps) -> Floats:
    """By gap; NaN for a stock without an industry, or one whose industry has no value."""
    groups = industries + 1
    sizes = np.bincount(groups)
    present = sizes > 0  # the codes are those of all periods, and an empty run costs time too
    offsets = np.append(0, sizes[present].cumsum())
    medians = _medians(ranks.take(np.argsort(groups), axis=1), offsets)
    if present[0]:
        medians[:, 0] = np.nan
    return medians[gaps.columns, (present.cumsum() - 1)[groups][gaps.stocks]]


def _section_covariance(section: Section) -> Floats:
    return factor_model.rank_covariance(section.read()[1])


def _fit_section(
    section: Section, options: FillOptions, spectrum: Spectrum | None, industries: Ints | None
) -> Fitted:
    ranks = section.read()[1]
    observed = ~np.isnan(ranks)
    gaps = find_gaps(~observed if section.wanted is None else section.wanted)
    terms, residuals = {}, None
    blind_columns, blind_stocks = ~observed.any(axis=1), np.zeros(ranks.shape[1], bool)
    if options.method in SIMILARITY:
        fits, factors, spectrum = factor_model.similarity_fits(ranks, options.factors)
        for number, factor in enumerate(factors, 1):
            terms[f"factor {number}"] = np.broadcast_to(factor, ranks.shape)
    elif options.method in FACTOR_MODELS:
        if spectrum is None:
            spectrum = factor_model.spectrum(factor_model.rank_covariance(ranks), options.factors)
        fits, residuals = factor_model.factor_fits(ranks, spectrum.loadings, options.ridge)
        terms["fit"], blind_columns = fits, ~spectrum.loadings.any(axis=1)
    if spectrum is None:
        fills = np.nan_to_num(_medians(ranks, np.array([0, ranks.shape[1]]))).take(gaps.columns)
    else:
        fills, blind_stocks = fits.take(gaps.places), ~np.logical_or.reduce(observed)
    rules = np.full(len(fills), RULES.index(FALLBACKS[options.method][-1]), np.int8)
    for blind, positions in ((blind_columns, gaps.columns), (blind_stocks, gaps.stocks)):
        if blind.any():
            rules[blind.take(positions)] = RULES.index("zero")
    if industries is not None:
        found = ~np.isnan(medians := _industry_medians(ranks, industries, gaps))
        fills[found], rules[found] = medians[found], RULES.index("industry-median")
    return Fitted(ranks, gaps, terms, residuals, spectrum, fills, rules)


class Equations(NamedTuple):
    """One regression for each column, of the rank (the last term) on the other terms."""

    names: tuple[str, ...]
    products: Floats
    counts: Ints

    def solve(self) -> Floats:
        """Columns by regressors; NaN where there are too few rows."""
        slopes = solve_normal(self.products[:, :-1, :-1], self.products[:, :-1, -1])
        slopes[self.counts < ROWS_PER_REGRESSOR * len(self.names)] = np.nan
        return slopes


def _equations(fitted: Fitted, terms: dict[str, Floats], names: tuple[str, ...]) -> Equations:
    tables = [*(np.ascontiguousarray(terms[name], np.float64) for name in names), fitted.ranks]
    counts = np.zeros(len(fitted.ranks), np.int64)
    products = np.zeros((len(counts), len(tables), len(tables)))
    kernels.complete_products(tables, products, counts)
    return Equations(names, products, counts)


def _apply(cells: FilledCells, rule: str, slopes: Floats, regressors: Sequence[Floats]) -> None:
    counts = np.diff(cells.starts)
    fills = sum(np.repeat(s, counts) * term for s, term in zip(slopes.T, regressors, strict=True))
    found = np.flatnonzero(~np.isnan(fills))
    cells.ranks[found], cells.rules[found] = np.take(fills, found), RULES.index(rule)


@dataclass
class Latest:
    """Each stock's latest observed rank, and the residual of that date: columns by stocks."""

    ranks: Floats
    residuals: Floats

    @classmethod
    def start(cls, width: int) -> "Latest":
        return cls(np.empty((width, 0)), np.empty((width, 0)))

    def exchange(self, source: RankedPanel, period: int, fitted: Fitted) -> list[Floats]:
        """Give this period's stocks what is held for them, and hold what they show now."""
        self.ranks = grown(self.ranks, source.id_count, np.nan)
        self.residuals = grown(self.residuals, source.id_count, 0.0)
        ids, held = source.ids[source.rows(period)], []
        for store, now in ((self.ranks, fitted.ranks), (self.residuals, fitted.residuals)):
            if now is not None:
                held.append(np.empty(now.shape))
                kernels.exchange_latest(ids, fitted.ranks, now, store, held[-1])
        return held


@dataclass
class Estimates:
    """What a method estimated, period by period."""

    spectra: list[Spectrum] = field(default_factory=list)
    regressors: tuple[str, ...] = ()
    slopes: list[Floats] = field(default_factory=list)
    past_weights: list[Floats] = field(default_factory=list)
    reported: tuple[int, ...] = ()  # positions of the columns that change only at reports

    def add_regression(self, names: tuple[str, ...], slopes: Floats) -> None:
        self.regressors = names
        self.slopes.append(slopes)
        sizes = np.abs(slopes)
        total = np.where(sizes.sum(axis=1) > 0, sizes.sum(axis=1), np.nan)
        self.past_weights.append(sizes[:, np.isin(names, PAST)].sum(axis=1) / total)


def _fitted_sections(
    source: RankedPanel,
    options: FillOptions,
    scheduler: Scheduler,
    spectrum: Spectrum | None,
    periods: range,
) -> Iterator[tuple[int, Fitted]]:
    codes = source.industries
    tasks = (
        (source.section(t), options, spectrum, None if codes is None else codes[source.rows(t)])
        for t in periods
    )
    seconds = source.seconds_per_period(SECONDS_PER_CELL)
    fits = scheduler.map(
        _fit_section, tasks, seconds_each=seconds, label="Imputing", count=len(periods)
    )
    return zip(periods, fits, strict=True)


def section_covariances(source: RankedPanel, scheduler: Scheduler) -> Floats:
    """Periods by columns by columns; NaN for a pair never seen together."""
    tasks = [(section,) for section in source.sections()]
    seconds = source.seconds_per_period(SECONDS_PER_CELL / 3)
    return np.array(
        list(scheduler.map(_section_covariance, tasks, seconds_each=seconds, label="Covariances"))
    )


def fill_by_regression(
    source: RankedPanel,
    options: FillOptions,
    scheduler: Scheduler,
    latest: Latest,
    estimates: Estimates,
) -> list[FilledCells]:
    """Run any method but the state-space ones, going on from the history in `latest`."""
    method, spectrum = options.method, None
    if options.pooled and method in FACTOR_MODELS:
        covariance = factor_model.average_covariance(section_covariances(source, scheduler))
        spectrum = factor_model.spectrum(covariance, options.factors)
    futures = []
    if method in ("f-xs", "bf-xs"):
        earliest, backward = Latest.start(len(options.columns)), source.periods[::-1]
        for period, fitted in _fitted_sections(source, options, scheduler, spectrum, backward):
            # As one array, it fills the hole that a freed table of doubles leaves.
            futures.append(np.array(earliest.exchange(source, period, fitted), source.dtype))

    # Weaker rules go first, and better ones overwrite them.
    rules = [rule for rule in reversed(FALLBACKS[method]) if rule in REGRESSORS]
    filled, waiting = [], []
    pooled: dict[str, Equations] = {}
    for period, fitted in _fitted_sections(source, options, scheduler, spectrum, source.periods):
        terms, gaps = dict(fitted.terms), fitted.gaps
        if method in ("b-xs", "bf-xs", "b", "previous", "b-similarity"):
            terms.update(zip(PAST, latest.exchange(source, period, fitted), strict=False))
        if futures:
            terms.update(zip(FUTURE, futures.pop(), strict=True))
        at_gaps = {name: term.take(gaps.places) for name, term in terms.items()}
        rows = np.arange(*source.panel.offsets[period : period + 2], dtype=np.int32)
        fills = fitted.fills.astype(source.dtype, copy=False)
        filled.append(
            cells := FilledCells(period, rows, gaps.bits, gaps.starts, fills, fitted.rules)
        )
        if fitted.spectrum is not None:
            estimates.spectra.append(fitted.spectrum)
        if method == "previous":
            _apply(cells, method, np.ones((len(options.columns), 1)), [at_gaps["previous"]])
        for rule in rules:
            names = tuple(dict.fromkeys([*fitted.terms, *REGRESSORS[rule]]))
            equations = _equations(fitted, terms, names)
            if options.pooled:
                _, products, counts = pooled.get(rule, (names, 0, 0))
                pooled[rule] = Equations(
                    names, products + equations.products, counts + equations.counts
                )
            else:
                _apply(cells, rule, slopes := equations.solve(), [at_gaps[n] for n in names])
                if rule == method:
                    estimates.add_regression(names, slopes)
        if pooled:
            waiting.append({n: t.astype(source.dtype, copy=False) for n, t in at_gaps.items()})
    for rule, equations in pooled.items():
        slopes = equations.solve()
        for cells, at_gaps in zip(filled, waiting, strict=True):
            _apply(cells, rule, slopes, [at_gaps[name] for name in equations.names])
            if rule == method:
                estimates.add_regression(equations.names, slopes)
    for cells in filled:
        np.clip(cells.ranks, -0.5, 0.5, out=cells.ranks)
    return filled
