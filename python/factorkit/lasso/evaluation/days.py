"""Forecasts from any source, one session at a time, and other tables laid out like them."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from factorkit._checks import check_integer, some
from factorkit._kernels import Scheduler
from factorkit._typing import Bools, Floats, Ints, Notes, Table
from factorkit.errors import InputError, Note
from factorkit.lasso.intraday import ForecastRun, RollingForecasts, as_run, split_sessions
from factorkit.lasso.intraday.bars import Bars
from factorkit.lasso.intraday.outcomes import open_to_close, over_horizon
from factorkit.lasso.intraday.sessions import as_times, instants, minute_values
from factorkit.lasso.intraday.settings import LONGEST_HORIZON, Settings
from factorkit.panel import indexed_frame
from factorkit.panel.columns import Role

Answer = TypeVar("Answer")

FLAT = 1e-10  # a standard deviation this small a share of the mean is rounding error


class Day(NamedTuple):
    """Arrays are bars by targets, and a forecast stands at the bar that it predicts."""

    session: Hashable
    bars: pd.Index
    skipped: Bools  # for each bar, whether the input had no row for it
    targets: pd.Index
    returns: Floats  # what was forecast
    forecasts: Floats
    bar_returns: Floats  # of one bar, from close to close


class ForecastSource(ABC):
    """Forecasts with the returns that they predict."""

    sessions: pd.Index
    notes: Sequence[str]
    window: int = 30
    missing: str = "skip"
    horizon: int = 1
    from_open: bool = False  # whether the returns that were forecast start at an open
    bars: Bars | None = None

    @property
    @abstractmethod
    def in_memory(self) -> bool: ...

    @abstractmethod
    def days(self) -> Iterator[Day]:
        """Each session in turn."""

    @property
    def rows(self) -> int | None:
        """The number of bars, unless that would mean reading a saved run."""
        return sum(len(day.bars) for day in self.days()) if self.in_memory else None


class _RunSource(ForecastSource):
    def __init__(self, run: ForecastRun) -> None:
        self.run, self.sessions, self.notes = run, run.sessions, run.notes
        self.horizon, self.bars = run.horizon, run.bars
        self.from_open = run.target == "open-to-close"
        if isinstance(run.settings, Settings):
            self.window, self.missing = run.settings.window, run.settings.missing

    @property
    def in_memory(self) -> bool:
        return isinstance(self.run, RollingForecasts)

    def days(self) -> Iterator[Day]:
        for day in self.run.days(predictors=False):
            labels = day.session, day.index, day.skipped, day.targets
            yield Day(*labels, day.returns, day.forecasts, day.bar_returns)


@dataclass(frozen=True, eq=False)
class HeldDays(ForecastSource):
    held: Sequence[Day]
    sessions: pd.Index
    notes: Sequence[str]
    horizon: int = 1
    bars: Bars | None = None

    @property
    def in_memory(self) -> bool:
        return True

    def days(self) -> Iterator[Day]:
        return iter(self.held)


def holds_forecasts(data: Any) -> bool:
    return isinstance(data, ForecastSource | ForecastRun | str | os.PathLike)


def as_source(forecasts: Any, returns: Table = None, horizon: int | None = None) -> ForecastSource:
    """From a run, the folder of a saved one, benchmarks, or a table with its `returns`."""
    if holds_forecasts(forecasts):
        if returns is not None or horizon is not None:
            raise InputError(
                "These forecasts carry their own returns. Leave out returns= and horizon=."
            )
        return forecasts if isinstance(forecasts, ForecastSource) else _RunSource(as_run(forecasts))
    if returns is None:
        raise InputError(
            "Pass the result of online_lasso, rolling_lasso or benchmark_forecasts, the folder of "
            "a saved run, or a table of forecasts together with returns=."
        )
    notes: Notes = []
    horizon = 1 if horizon is None else check_integer("horizon", horizon, 1, LONGEST_HORIZON)
    bars = returns if isinstance(returns, Bars) else None
    if bars is None:
        split = split_sessions(returns, notes)
    else:
        split = split_sessions(bars.returns, notes, sessions=bars.sessions)
    table = MinuteTable(forecasts, "forecasts", notes, len(split.index))
    (columns,) = np.nonzero(split.assets.isin(table.columns))
    if absent := len(table.columns) - len(columns):
        text = f"{absent:,} columns of forecasts have no returns and were left out."
        notes.append(Note(text, "columns-dropped", absent))
    targets, days = split.assets[columns], []
    for day in split.days:
        own, labels = _columns(day.values, columns), (day.label, day.index, day.rows < 0, targets)
        days.append(Day(*labels, over_horizon(own, horizon), table.at(day.index, targets), own))
    return HeldDays(days, pd.Index([day.session for day in days]), notes, horizon, bars)


def open_returns(
    source: ForecastSource, bars: Bars | None, horizon: int
) -> Callable[[Day], Floats] | None:
    """For a day, the return from each bar's open to the close that ends its horizon.

    None where no opens are known.
    """
    if bars is not None and not (isinstance(bars, Bars) and bars.open is not None):
        raise InputError("bars= must be the result of read_bars, with opening prices.")
    bars = bars or source.bars
    if bars is None or bars.open is None:
        return None
    opens, closes = (MinuteTable(t, "bars", [], None, "value") for t in (bars.open, bars.close))

    def of_day(day: Day) -> Floats:
        first = open_to_close(opens.at(day.bars, day.targets), closes.at(day.bars, day.targets))
        return over_horizon(day.bar_returns, horizon, first)

    return of_day


def _columns(values: Floats, columns: Ints) -> Floats:
    every = np.array_equal(columns, np.arange(values.shape[1]))
    return values if every else values.take(columns, axis=1)


def pick(values: Floats, rows: Ints, columns: Ints) -> Floats:
    """values[rows][:, columns], with NaN where a position is -1."""
    out = _columns(values[rows], columns)
    out[rows < 0] = np.nan
    out[:, columns < 0] = np.nan
    return out


def chosen_bars(bars: Sequence[pd.Index], chosen: Bools) -> pd.Index:
    """Of all days' bars, end to end. Choosing day by day would cost far more."""
    return bars[0].append(list(bars[1:]))[chosen]


def match_zone(times: pd.DatetimeIndex, bars: pd.Index, name: str) -> None:
    if not isinstance(bars, pd.DatetimeIndex):
        raise InputError(f"{name} has times and the forecasts do not. Index both by time.")
    if (times.tz is None) != (bars.tz is None):
        raise InputError(
            f"{name} has time zone {times.tz} and the forecasts have {bars.tz}. Give both a zone "
            "with tz_localize, or neither."
        )


class MinuteTable:
    """A user's table of minutes, read by label. One with no labels must have `rows` rows."""

    def __init__(
        self, table: Table, name: str, notes: Notes, rows: int | None, role: Role = "return"
    ) -> None:
        frame = indexed_frame(table, name)
        if rows not in (None, len(frame)) and frame.index.equals(pd.RangeIndex(len(frame))):
            raise InputError(
                f"{name} has {len(frame):,} rows with no times, and the returns have {rows:,}. "
                "Index both by time, or fill the rows that it lacks with NaN."
            )
        times = as_times(frame.index)
        self.name, self.columns = name, frame.columns
        self.index = frame.index if times is None else times
        if not self.index.is_unique:
            repeated = self.index[self.index.duplicated()][0]
            raise InputError(f"{name} has two rows for {repeated}. Keep one.")
        self.values = minute_values(frame, notes, role)
        self._asked: pd.Index | None = None
        if times is not None:
            self._order = np.argsort(times.asi8, kind="stable")
            self._times = instants(times)[self._order]

    def _rows(self, bars: pd.Index) -> Ints:
        if not isinstance(self.index, pd.DatetimeIndex):
            return self.index.get_indexer(bars)
        match_zone(self.index, bars, self.name)
        # For few stocks, pandas takes longer to find a day's times than the day takes to score.
        wanted = instants(bars)
        found = self._times[:-1].searchsorted(wanted.astype(self._times.dtype))
        return np.where(self._times[found] == wanted, self._order[found], -1)

    def at(self, bars: pd.Index, columns: pd.Index) -> Floats:
        """NaN where the table has no such row or column."""
        rows = self._rows(bars)
        if columns is not self._asked:  # most days have the same stocks
            self._asked, self._places = columns, self.columns.get_indexer(columns)
        if not (self._places >= 0).any():
            raise InputError(
                f"The columns of {self.name} ({some(self.columns, 3)}) match none of the stocks "
                f"({some(columns, 3)}). Label them alike."
            )
        return pick(self.values, rows, self._places)


class Labels:
    """Numbers stocks as they appear, since the universe may change from day to day."""

    def __init__(self) -> None:
        self.known = pd.Index([])

    def codes(self, labels: pd.Index) -> Ints:
        labels = labels.to_flat_index()
        if self.known.empty:
            self.known = labels
        if labels.is_(self.known):  # as it is on most days
            return np.arange(len(labels))
        if (new := self.known.get_indexer(labels) < 0).any():
            self.known = self.known.append(labels[new])
        return self.known.get_indexer(labels)


def add_rows(totals: Floats, codes: Ints, values: Floats) -> Floats:
    """totals[codes] += values for distinct codes, with new rows where needed."""
    if (lacking := int(codes.max(initial=-1)) + 1 - len(totals)) > 0:
        totals = np.concatenate([totals, np.zeros((lacking, *totals.shape[1:]), totals.dtype)])
    totals[codes] += values
    return totals


def map_days(
    scheduler: Scheduler, function: Callable[..., Answer], tasks: Iterable[Any], sessions: pd.Index
) -> Iterator[Answer]:
    """A task per session. They are never batched, so that few days are in memory at a time."""
    return scheduler.map(function, tasks, count=len(sessions), seconds_each=1.0, label="Days")
