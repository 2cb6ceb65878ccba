"""Trading on forecasts, with and without the bid-ask spread."""

from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple, Unpack

import numpy as np
import pandas as pd

from factorkit._checks import check_integer, check_number
from factorkit._display import Axes, Result, Summary, plots
from factorkit._kernels import Scheduler, kernels
from factorkit._typing import Bools, Floats, Ints, Notes, Table
from factorkit.errors import InputError, Note, warn
from factorkit.inference import ErrorOptions, Errors, mean_errors, read_errors, takes_error_options
from factorkit.lasso.evaluation.clock import days_per_year, trading_days
from factorkit.lasso.evaluation.days import (
    FLAT,
    Day,
    ForecastSource,
    MinuteTable,
    as_source,
    chosen_bars,
    map_days,
    open_returns,
)
from factorkit.lasso.intraday.bars import Bars

VERSIONS = ["no_spread", "gross", "net"]
BARS_PER_YEAR = 390 * 252  # for rows that have no times
WIDEST_SPREAD = 2.0  # of the midpoint, which a bid of zero gives


@dataclass(frozen=True, eq=False, repr=False)
class ForecastStrategy(Result):
    """Returns per unit of gross exposure, in three versions.

    "no_spread" trades every forecast at no cost. "gross" trades those that exceed the spread, and
    "net" is that less the spread.
    """

    returns: pd.DataFrame  # by bar, from the first at which a position was possible
    daily: pd.DataFrame  # their sum in each session
    positions: pd.Series  # the number of stocks held after the spread's filter
    bars_per_year: float
    entry: str  # the price at which a position is taken
    errors: Errors
    notes: tuple[str, ...]

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """For each version: the mean bar with its t, the mean month and the annual Sharpe ratio."""
        mean, spread = self.returns.mean(), self.returns.std()
        table = mean_errors(self.returns.to_numpy(), self.errors).tidy(mean.index, level)
        return table.assign(
            per_bar=mean,
            per_month=mean * self.bars_per_year / 12,
            sharpe=mean / spread.where(spread > 0) * np.sqrt(self.bars_per_year),
        )

    def summary(self) -> Summary:
        facts = {
            "Sessions": len(self.daily),
            "Bars": f"{len(self.returns):,}, at {self.bars_per_year:,.0f} a year",
            "Entry": self.entry,
            "Share of bars with a position": (self.positions > 0).mean(),
            "Stocks held per bar": self.positions.mean(),
            "Standard errors": mean_errors(self.returns.to_numpy(), self.errors).description,
        }
        table = self.tidy()[["per_bar", "per_month", "tstat", "sharpe"]]
        return Summary("Trading on the forecasts", facts, {"": table}, self.notes)

    def plot(self, ax: Axes = None) -> Axes:
        """Cumulative returns, against trading time so that nights leave no gaps."""
        totals = self.returns.cumsum().reset_index(drop=True).rename_axis("bars traded")
        return plots.lines(totals, title="Trading on the forecasts", ylabel="sum of returns", ax=ax)


def trailing_std(values: Floats, window: int) -> Floats:
    """Of the `window` rows before each row: NaN if one is missing, 0 if they are flat."""
    out = np.empty(values.shape)
    kernels.trailing_std(np.ascontiguousarray(values), window, FLAT, out)
    return out


class _DayTrades(NamedTuple):
    session: Hashable
    bars: pd.Index
    ready: Bools  # for each bar, whether a position was possible; what follows is of those
    returns: Floats  # VERSIONS by bars
    positions: Ints
    gaps: Ints  # how many positions lacked a spread, and how many a return


def _trade(day: Day, spread: Floats, window: int) -> _DayTrades:
    bars, stocks = day.returns.shape
    spreads = np.full((len(np.atleast_2d(spread)), stocks), spread)
    forecasts, returns = map(np.ascontiguousarray, (day.forecasts, day.returns))
    sums = np.empty((bars, 9))
    kernels.sum_trades(forecasts, trailing_std(forecasts, window), returns, spreads, sums)
    ready = sums[:, 6] > 0
    free_gain, free_size, gain, size, paid, count, _, *gaps = sums.compress(ready, axis=0).T
    free_size[free_size == 0] = size[size == 0] = 1
    values = np.array([free_gain / free_size, gain / size, (gain - paid) / size])
    totals = np.array([each.sum() for each in gaps], int)
    return _DayTrades(day.session, day.bars, ready, values, count.astype(int), totals)


def _spread_reader(spread: Any, notes: Notes, rows: int | None) -> Callable[[Day], Floats]:
    """For a day, the spread at which each bar's position is taken."""
    if callable(spread):
        return lambda day: _spread_reader(spread(day.session), notes, len(day.bars))(day)
    if isinstance(spread, Real):
        constant = np.array(check_number("spread", spread, 0, WIDEST_SPREAD))
        return lambda day: constant
    by_stock = isinstance(spread, pd.Series | Mapping)
    given = pd.Series(spread).to_frame(0).T if by_stock else spread
    table = MinuteTable(given, "spread", notes, None if by_stock else rows, "value")
    if (wrong := (table.values < 0) | (table.values > WIDEST_SPREAD)).any():
        raise InputError(
            f"spread holds {table.values[wrong][0]:g} for {table.columns[wrong.any(axis=0)][0]!r}. "
            "Give the full quoted spread as a share of the price, and NaN for crossed quotes."
        )
    if by_stock:
        return lambda day: table.at(table.index, day.targets)

    def quoted_a_bar_earlier(day: Day) -> Floats:
        quotes = table.at(day.bars, day.targets)
        return np.vstack([np.full_like(quotes[:1], np.nan), quotes[:-1]])

    return quoted_a_bar_earlier


def _bars_per_year(bars: pd.Index, notes: Notes) -> float:
    if isinstance(bars, pd.DatetimeIndex):
        days = trading_days(bars).unique()
        return len(bars) / len(days) * days_per_year(days)
    notes.append(Note("The bars have no times, so a year is taken as 252 days of 390.", "no-times"))
    return BARS_PER_YEAR


def _earning(source: ForecastSource, bars: Bars | None) -> tuple[str, Callable[[Day], Floats]]:
    """Where a position is entered, and what it then earns in a bar."""
    if from_open := open_returns(source, bars, 1):
        return "the next open", from_open
    if source.from_open and source.horizon == 1:
        return "the next open", lambda day: day.returns
    return "the last close, at which no order can trade; pass bars=", lambda day: day.bar_returns


@takes_error_options
def forecast_strategy(
    forecasts: Any,
    *,
    spread: Any = 0.0,
    volatility_window: int = 30,
    returns: Table = None,
    bars: Bars | None = None,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
    **errors: Unpack[ErrorOptions],
) -> ForecastStrategy:
    """Trade each forecast that exceeds the bid-ask spread, and pay that spread on every bar.

    A position is the forecast over the standard deviation of the stock's `volatility_window`
    previous forecasts, scaled so that the sizes add up to 1. It is held for one bar: from the
    open where opens are known, and otherwise from the last close. `forecasts`, `returns` and `bars`
    are as in `evaluate_forecasts`. By default the standard errors take bars as independent.

    `spread` is the full quoted spread as a return: a number, a Series by stock, a table of minutes
    by stocks (a trade pays the quote of the bar before the one that it predicts), or a function
    from a session's label to one of those, which keeps only one day's quotes in memory.

    Examples:
        >>> import factorkit as fk
        >>> returns = fk.simulate.minute_returns(stocks=20, days=2, replacement=0).returns
        >>> earned = fk.forecast_strategy(fk.online_lasso(returns), spread=0.0002).tidy()
        >>> bool(earned.loc["gross", "per_bar"] > earned.loc["net", "per_bar"])
        True
    """
    window = check_integer("volatility_window", volatility_window, 2)
    choice = read_errors(errors, "classical")
    source = as_source(forecasts, returns)
    notes = list(source.notes)
    spread_for = _spread_reader(spread, notes, source.rows)
    entry, earned = _earning(source, bars)
    tasks = ((day._replace(returns=earned(day)), spread_for(day), window) for day in source.days())
    answers = list(map_days(Scheduler(threads, executor, progress), _trade, tasks, source.sessions))
    days = [day for day in answers if len(day.positions)]
    if not days:
        raise InputError(
            f"No stock has {window + 1} forecasts in a row, which a position needs. Use longer "
            "sessions or a shorter volatility_window."
        )
    index = chosen_bars([day.bars for day in days], np.concatenate([day.ready for day in days]))
    counts = np.concatenate([day.positions for day in days])
    unquoted, halted = np.sum([day.gaps for day in days], axis=0)
    if unquoted:
        text = f"{unquoted:,} forecasts had no spread, and are traded only in no_spread."
        notes.append(Note(text, "no-spread", int(unquoted)))
        if not counts.any():
            warn(f"No position was taken. {notes[-1]} Check the times and stocks of spread=.")
    if halted:
        text = f"{halted:,} positions met a missing return, which counts as 0."
        notes.append(Note(text, "no-return", int(halted)))
    if idle := len(answers) - len(days):
        text = f"{idle:,} sessions had too few forecasts to trade and were left out."
        notes.append(Note(text, "short-sessions", idle))
    sessions = pd.Index([day.session for day in days], name="session")
    return ForecastStrategy(
        pd.DataFrame(np.hstack([day.returns for day in days]).T, index, VERSIONS, copy=False),
        pd.DataFrame(np.array([day.returns.sum(axis=1) for day in days]), sessions, VERSIONS),
        pd.Series(counts, index, name="positions"),
        _bars_per_year(index, notes),
        entry,
        choice,
        tuple(notes),
    )
