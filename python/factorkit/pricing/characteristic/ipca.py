"""Instrumented principal components (Kelly, Pruitt and Su), and their tangency portfolios."""

from collections.abc import Hashable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias, Unpack

import numpy as np
import pandas as pd

from factorkit._checks import (
    check_integer,
    check_memory,
    check_names,
    check_number,
    check_option,
    some,
)
from factorkit._display import Axes, Result, Summary, plots
from factorkit._kernels import Scheduler, single_threaded_blas
from factorkit._typing import Floats, Notes, Table
from factorkit.errors import InputError, Note
from factorkit.inference import ErrorOptions, Errors, read_errors, takes_error_options
from factorkit.inference.estimates import INTERCEPT
from factorkit.panel import Panel
from factorkit.pricing.characteristic.alternation import (
    PeriodMoments,
    explained_squares,
    factor_returns,
    fit_gamma,
    normalise,
)
from factorkit.pricing.characteristic.formulas import expand_formula, is_formula
from factorkit.pricing.characteristic.managed import ManagedReturns, collect_moments
from factorkit.pricing.performance import mean_of_observed, performance, tidy_performance
from factorkit.sample import Fills, Sample, Universe

Window: TypeAlias = Literal["fixed", "rolling", "expanding"]

WINDOWS = ("fixed", "rolling", "expanding")
MAX_ITERATIONS = 10_000


@dataclass(frozen=True, eq=False, repr=False)
class Tangency(Result):
    """An IPCA model fitted on early periods, and its tangency portfolio in the later ones.

    Attributes:
        returns: the portfolio's return in each later period.
        weights: the later periods by factors: Cov(f)^-1 mean(f), from earlier factors only.
        sharpe, in_sample_sharpe: in the later periods, and in the training periods.
        gamma, factors: Γ of the training periods, and the factors that it gives in every period.
        total_r2: the share of the later periods' squared returns that the frozen Γ explains.
        table: mean, Newey-West t, volatility and Sharpe ratio, in and out of sample.
    """

    returns: pd.Series
    weights: pd.DataFrame
    sharpe: float
    in_sample_sharpe: float
    gamma: pd.DataFrame
    factors: pd.DataFrame
    total_r2: float
    table: pd.DataFrame
    settings: dict[str, object]
    notes: tuple[str, ...]

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """`table`, with its mean returns as estimates."""
        return tidy_performance(self.table, level)

    def summary(self) -> Summary:
        facts = self.settings | {"Total R² out of sample": self.total_r2}
        return Summary("IPCA tangency portfolio", facts, {"": self.table}, self.notes)

    def plot(self, ax: Axes = None) -> Axes:
        """The running sum of the returns out of sample."""
        title = "IPCA tangency portfolio, out of sample"
        return plots.lines(
            self.returns.cumsum().to_frame(), title=title, ylabel="sum of returns", ax=ax
        )


@dataclass(frozen=True, eq=False, repr=False)
class IPCA(Result):
    """r[t] = z[t - lag]' Γ f[t] + error, fitted on the whole sample.

    Attributes:
        gamma: characteristics by factors, with orthonormal columns.
        factors: periods by factors; orthogonal, falling in size and positive in mean.
        total_r2: the share of squared returns that z' Γ f explains.
        predictive_r2: the same with each factor replaced by its mean.
        counts: the stocks used in each period.
    """

    gamma: pd.DataFrame
    factors: pd.DataFrame
    total_r2: float
    predictive_r2: float
    nobs: int
    counts: pd.Series
    iterations: int
    notes: tuple[str, ...]
    _managed: ManagedReturns
    _max_iterations: int
    _errors: Errors

    def tangency(self, *, train: float = 0.5, window: Window = "fixed") -> Tangency:
        """Fit Γ afresh on the first periods, freeze it, and hold the factors' tangency portfolio.

        Args:
            train: the share of the periods to fit on, or as an integer their number.
            window: the factors that set the weights: those of the training periods ("fixed"), as
                many of the latest ("rolling"), or all earlier ones ("expanding").
        """
        names, count = self.gamma.index, self.gamma.shape[1]
        return out_of_sample(
            self._managed,
            names,
            count,
            train,
            window,
            self._max_iterations,
            self._errors,
            list(self.notes),
        )

    def _premia(self) -> pd.DataFrame:
        values, timeline = self.factors.to_numpy(), self._managed.timeline
        return performance(values, self.factors.columns, timeline, errors=self._errors)

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """Each factor's mean return in sample as the estimate, with its Sharpe ratio."""
        return tidy_performance(self._premia(), level)

    def summary(self) -> Summary:
        facts = self._managed.facts | {
            "Rows": self.nobs,
            "Periods": len(self.factors),
            "Total R²": self.total_r2,
            "Predictive R²": self.predictive_r2,
            "Rounds": self.iterations,
        }
        premia = self._premia()
        tables = {"Gamma": self.gamma, "Factors, in sample": premia}
        facts |= self._managed.timeline.conventions(premia)
        return Summary("Instrumented principal components", facts, tables, self.notes)

    def plot(self, ax: Axes = None) -> Axes:
        """Each characteristic's entry in Γ."""
        return plots.bars(self.gamma, title="IPCA loadings", xlabel="gamma", ax=ax)


class _Fit(NamedTuple):
    """Figures come from `loadings` and `values`, whose accuracy does not depend on units."""

    loadings: Floats
    values: Floats
    gamma: pd.DataFrame  # the same model as it is reported
    factors: pd.DataFrame
    for_weights: Floats  # takes weights on `values` to weights on `factors`
    rounds: int


def _estimate(
    managed: ManagedReturns,
    fitted: PeriodMoments,
    names: pd.Index,
    count: int,
    max_iterations: int,
    notes: Notes,
) -> _Fit:
    """Γ from the `fitted` periods, and the factors of every period."""
    check_memory(32 * (count * len(names)) ** 2, "This IPCA", "Ask for fewer factors.")
    with single_threaded_blas():
        loadings, rounds, settled = fit_gamma(fitted, count, list(names), max_iterations)
        values = factor_returns(managed.moments, loadings)
        gamma, for_factors, for_weights = normalise(loadings, values[: len(fitted.rr)])
    index = managed.timeline.index
    if not settled:
        text = (
            f"With {count} factors the fit reached its best R², but other loadings reach it too, "
            "and single factors can be extreme. The usual cause is two characteristics that "
            "coincide in some periods: leave one out, or ask for fewer factors."
        )
        notes.append(Note(text, "not-unique", count))
    if len(unknown := index[np.isnan(values[:, 0])]):
        text = f"Collinear betas leave no factors in {len(unknown):,} periods: {some(unknown)}."
        notes.append(Note(text, "collinear", len(unknown)))
    labels = pd.Index([f"F{number + 1}" for number in range(count)], name="factor")
    factors = pd.DataFrame(values @ for_factors, index, labels)
    return _Fit(loadings, values, pd.DataFrame(gamma, names, labels), factors, for_weights, rounds)


def _r_squared(moments: PeriodMoments, gamma: Floats, factors: Floats) -> float:
    """Over the periods whose factors are known."""
    explained = explained_squares(moments, gamma, factors)
    total = moments.rr[~np.isnan(explained)].sum()
    return float(np.nansum(explained) / total) if total > 0 else np.nan


def _tangency_weights(factors: Floats) -> Floats:
    known = factors[~np.isnan(factors[:, 0])]
    if len(known) > known.shape[1]:
        mean = known.mean(axis=0)
        centred = known - mean
        try:
            return np.linalg.solve(centred.T @ centred / (len(known) - 1), mean)
        except np.linalg.LinAlgError:
            pass
    raise InputError(
        f"{len(known):,} periods do not give the covariance of {known.shape[1]} factors. Raise "
        "train=, or ask for fewer factors."
    )


def training_periods(train: Any, periods: int) -> int:
    if isinstance(train, int | np.integer):
        return check_integer("train", train, 1, periods - 1)
    return int(periods * check_number("train", train, 0, 1, strict=True))


def out_of_sample(
    managed: ManagedReturns,
    names: pd.Index,
    count: int,
    train: float,
    window: str,
    max_iterations: int,
    errors: Errors,
    notes: Notes,
) -> Tangency:
    check_option("window", window, WINDOWS)
    index = managed.timeline.index
    split = training_periods(train, len(index))
    if split <= count + 1:
        raise InputError(
            f"train={train} leaves {split} of {len(index):,} periods for {count} factors. Raise "
            "it, or ask for fewer factors."
        )
    fit = _estimate(managed, managed.moments.first(split), names, count, max_iterations, notes)
    values = fit.values
    weights = np.tile(_tangency_weights(values[:split]), (len(index), 1))
    if window != "fixed":
        for t in range(split + 1, len(index)):
            weights[t] = _tangency_weights(values[t - split if window == "rolling" else 0 : t])
    earned = (weights * values).sum(axis=1)
    later = np.arange(len(index)) >= split
    table = performance(
        np.where(np.column_stack([~later, later]), earned[:, None], np.nan),
        pd.Index(["in sample", "out of sample"]),
        managed.timeline,
        errors=errors,
    )
    return Tangency(
        returns=pd.Series(earned[split:], index[split:], name="tangency"),
        weights=pd.DataFrame(weights[split:] @ fit.for_weights, index[split:], fit.factors.columns),
        sharpe=float(table["sharpe"].iloc[1]),
        in_sample_sharpe=float(table["sharpe"].iloc[0]),
        gamma=fit.gamma,
        factors=fit.factors,
        total_r2=_r_squared(
            managed.moments, fit.loadings, np.where(later[:, None], values, np.nan)
        ),
        table=table,
        settings={
            **managed.facts,
            "Trained on": f"{index[0]} to {index[split - 1]}",
            "Factors": count,
            "Tangency weights": f"{window} window",
            **managed.timeline.conventions(table),
        },
        notes=tuple(dict.fromkeys(notes)),
    )


def instrument_labels(names: Sequence[Hashable], constant: bool) -> pd.Index:
    if not names:
        raise InputError("No characteristic was named. Give at least one column.")
    if constant and INTERCEPT in names:
        raise InputError(f"{INTERCEPT!r} names the constant. Rename that column.")
    return pd.Index([*names, *[INTERCEPT] * constant], name="characteristic", tupleize_cols=False)


@takes_error_options
def ipca(
    panel: Panel,
    returns: Hashable,
    characteristics: Sequence[Hashable] = (),
    *,
    lag: int,
    factors: int = 3,
    constant: bool = False,
    universe: Universe | None = None,
    weights: Hashable | None = None,
    risk_free: Table | float | None = None,
    max_iterations: int = MAX_ITERATIONS,
    fills: Fills = "allow",
    allow_lookahead: bool = False,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
    **errors: Unpack[ErrorOptions],
) -> IPCA:
    """Latent factors whose betas are linear in characteristics, by alternating least squares.

    Characteristics are used as they are: rank them first with `panel.rank`. Rows that lack one are
    left out and counted. `.tangency()` of the result tests the model out of sample.

    Args:
        returns: a column, or a formula such as "ret ~ rank(bp) + rank(me)", which has a constant
            unless it says "- 1".
        lag: 1 pairs last period's characteristics with this period's return; 0 says that the rows
            are aligned already.
        factors: how many, at most the number of characteristics.
        constant: add a characteristic "Intercept" of ones, so that a factor can be the market.
        universe: the stocks to use: a true/false column, {column: values}, or (size column, first
            rank, last rank).
        weights: a column that weighs each period's squared errors, such as market value.
        risk_free: a series or a number to subtract; without it `returns` count as excess returns.
        fills: for filled characteristics, "allow" gives filled stocks a mean of their own in each
            period; "drop" leaves them out; "ignore" takes fills for observations.
        **errors: the standard errors of the factors' means, as in docs/inference.md.

    Examples:
        >>> import factorkit as fk
        >>> panel = fk.simulate.characteristics(months=24, stocks=200).panel
        >>> fk.ipca(panel, "ret", ["priced_1", "priced_2"], lag=1, factors=1).gamma.shape
        (2, 1)
    """
    choice = read_errors(errors, "newey-west")
    filled: list[Hashable] = []
    if is_formula(panel, returns, characteristics):
        panel, returns, characteristics, _, intercept, filled = expand_formula(
            panel, str(returns), lag, allow_lookahead
        )
        constant = constant or intercept
    names, constant = check_names("characteristics", characteristics), bool(constant)
    labels = instrument_labels(names, constant)
    count = check_integer("factors", factors, 1, len(labels))
    check_integer("max_iterations", max_iterations, 1)
    sample = Sample(
        panel,
        returns,
        [*names, *filled],
        lag=lag,
        universe=universe,
        weights=weights,
        fills=fills,
        allow_lookahead=allow_lookahead,
    )
    scheduler = Scheduler(threads, executor, progress)
    managed = collect_moments(
        sample, names, scheduler, fewest=count + 1, constant=constant, risk_free=risk_free
    )
    moments = managed.moments
    fit = _estimate(managed, moments, labels, count, max_iterations, sample.notes)
    means = 0 * fit.values + mean_of_observed(fit.values)
    return IPCA(
        gamma=fit.gamma,
        factors=fit.factors,
        total_r2=_r_squared(moments, fit.loadings, fit.values),
        predictive_r2=_r_squared(moments, fit.loadings, means),
        nobs=int(managed.counts.sum()),
        counts=pd.Series(managed.counts, managed.timeline.index, name="stocks"),
        iterations=fit.rounds,
        notes=tuple(dict.fromkeys(sample.notes)),
        _managed=managed,
        _max_iterations=max_iterations,
        _errors=choice,
    )
