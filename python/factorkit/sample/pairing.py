"""Which row's return meets which row's signals, and the date that the pair goes by."""

from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd

from factorkit._typing import Bools, Floats, Ints, Notes
from factorkit.errors import Note
from factorkit.panel import Panel, earlier_periods
from factorkit.panel.blocks import period_spans, take_columns
from factorkit.sample.lookahead import values_at

CACHED_ROWS = 200_000


class Pairing:
    """The half of a `Sample` that needs only the returns and the calendar."""

    panel: Panel
    offsets: Ints
    lag: int
    leads: bool  # whether each row holds the next period's return
    members: Bools | None  # of the universe; None for all rows
    notes: Notes
    _returns: np.ndarray  # in input order
    _by_return: bool  # whether a row stands for its return's period, and looks back for signals

    @cached_property
    def _signal_rows(self) -> Ints | None:
        """The sorted row that holds each row's signals, if that is not the row itself."""
        return self.panel.lagged_rows(self.lag) if self._by_return else None

    @cached_property
    def _input_rows(self) -> Ints:
        """The input row that holds each row's signals, or -1."""
        if (earlier := self._signal_rows) is None:
            return self.panel.order
        return earlier if self.panel.is_sorted else self.panel.to_input_rows(earlier)

    @cached_property
    def return_rows(self) -> Ints:
        """For each row, the sorted row that holds the return that it earns, or -1."""
        return self.panel.lagged_rows(0 if self._by_return else -self.lag)

    @cached_property
    def row_returns(self) -> Floats:
        """The return column on its own rows, for a study that holds stocks over several periods."""
        if self.panel.is_sorted:
            return self._returns.astype(np.float64, copy=False)
        return take_columns([self._returns], self.panel.order)[0]

    def _outcomes_at(self, rows: Ints) -> Floats:
        """The returns that these rows earn, on whichever day, without a copy of all of them."""
        own = rows if self.lag == 0 or self._by_return else self.return_rows[rows]
        return values_at(self._returns, self.panel.to_input_rows(own))

    def count_returns(self) -> tuple[int, int]:
        """How many returns there are, and how many of them have a row to be paired with."""
        given, paired = (np.count_nonzero(y == y) for y in (self._returns, self.later_returns))
        return int(given), int(paired)

    @cached_property
    def later_returns(self) -> Floats:
        """The return that each row earns, in or out of the universe. Never write to it."""
        if self.lag == 0 or self._by_return:
            return self.row_returns
        rows, astray = self.return_rows, self._dating[1]
        places = rows if self.panel.is_sorted else self.panel.to_input_rows(rows)
        returns = take_columns([self._returns], places)[0]
        if astray is not None:
            returns[astray] = np.nan
        return returns

    @cached_property
    def y(self) -> Floats:
        """`later_returns`, missing outside the universe. Never write to it."""
        later = self.later_returns
        return later if self.members is None else np.where(self.members, later, np.nan)

    @cached_property
    def dates(self) -> pd.Index:
        """For each of the panel's periods, when the returns on its rows were earned."""
        periods = self.panel.periods
        if not self.leads:
            return periods
        later = self.panel.later_periods(1)
        if self.members is None or self.panel.markets is None:
            return later
        # The next day on which the universe trades, where the panel has one.
        open_days, days = np.flatnonzero(~self._closed_days), np.arange(len(periods))
        places = np.append(open_days, -1)[open_days.searchsorted(days, "right")]
        return periods.append(later)[np.where(places < 0, len(periods) + days, places)]

    @cached_property
    def _dating(self) -> tuple[Ints, Bools | None]:
        lag = 0 if self._by_return else self.lag
        by_calendar = earlier_periods(self.panel.ordinals, -lag)
        if lag == 0 or self.panel.markets is None:
            return by_calendar, None
        return _earning_days(self.offsets, self.return_rows, self.members, by_calendar, self.notes)

    @property
    def return_periods(self) -> Ints:
        """For each period of rows, the position in `dates` of its return; -1 if there is none."""
        return self._dating[0]

    def timeline(self, formed: Bools | Ints) -> tuple[pd.Index, Ints]:
        """The dates of the returns of these periods of rows, and their ordinals for inference."""
        earned = self.return_periods[formed]
        assert (earned >= 0).all()
        closed = self._closed_days.copy()  # a day on which the universe is closed is no gap
        closed[earned] = False
        return self.dates[earned], (self.panel.ordinals - np.cumsum(closed))[earned]

    @cached_property
    def _closed_days(self) -> Bools:
        if self.members is None or self.panel.markets is None:
            return self.panel.stray_periods
        return self.panel.stray_periods | ~np.logical_or.reduceat(self.members, self.offsets[:-1])

    def known_periods(self) -> Ints:
        """For each formation period, how many of the first have had their returns by its end."""
        positions = np.arange(len(self.panel.periods))
        # At lag 0 a row's signals date from before its return, which is thus not yet known.
        earned = np.maximum(self.return_periods, positions + (self.lag == 0))
        ordinals = self.panel.ordinals
        by_calendar = ordinals.searchsorted(ordinals - max(self.lag, 1), "right")
        return np.minimum(
            by_calendar, np.maximum.accumulate(earned).searchsorted(positions, "right")
        )


def _earning_days(
    offsets: Ints, return_rows: Ints, members: Bools | None, by_calendar: Ints, notes: Notes
) -> tuple[Ints, Bools | None]:
    """Each formation day's return day or -1, and any rows whose return falls on another day.

    A cross-section is one bet with one date: that of most of its members. Where two would share a
    date, as a Friday and a few stocks' Saturday do, the larger has it.
    """
    days, sizes = len(offsets) - 1, np.diff(offsets)
    paired = return_rows >= 0 if members is None else members & (return_rows >= 0)

    def elsewhere(dated: Ints) -> Bools:
        """The rows whose return is not on the day that is given for theirs."""
        found = np.empty(len(return_rows), bool)
        for first, stop in period_spans(offsets, CACHED_ROWS):
            rows, own = slice(offsets[first], offsets[stop]), dated[first:stop]
            low, high = (offsets[ends].repeat(sizes[first:stop]) for ends in (own, own + 1))
            found[rows] = (return_rows[rows] < low) | (return_rows[rows] >= high)
        return found

    unusual = np.flatnonzero(paired & elsewhere(by_calendar))
    if not len(unusual):
        return by_calendar, None
    formed, earned = (offsets.searchsorted(r, "right") - 1 for r in (unusual, return_rows[unusual]))
    pairs, counts = np.unique(formed * days + earned, return_counts=True)
    usual = np.array([np.count_nonzero(paired[a:b]) for a, b in pairwise(offsets.tolist())])
    usual -= np.bincount(formed, minlength=days)
    pairs = np.append(pairs, (np.arange(days) * days + by_calendar)[usual > 0])
    counts = np.append(counts, usual[usual > 0])
    dated, taken = np.full(days, -1), np.zeros(days, bool)
    for pair in pairs[np.lexsort((pairs, -counts))].tolist():
        first, second = divmod(pair, days)
        if dated[first] < 0 and not taken[second]:
            dated[first], taken[second] = second, True
    dated[dated < np.maximum.accumulate(dated)] = -1
    astray = elsewhere(dated) & (return_rows >= 0)
    if count := int(np.count_nonzero(paired & astray)):
        text = (
            f"{count:,} rows earn their return on another day than the rest of their "
            "cross-section, and were left out. Markets with calendars of their own are best "
            "studied one by one, with universe=."
        )
        notes.append(Note(text, "other-calendar", count))
    return dated, astray if astray.any() else None
