"""Dates to calendar periods, and the distance between periods."""

import datetime
from collections.abc import Hashable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from factorkit._typing import Bools, Ints
from factorkit.errors import InputError
from factorkit.panel import clock
from factorkit.panel.columns import distinct_values, recoded
from factorkit.panel.dates import Dates, ascending_distinct, day_numbers, parse_dates, parse_times
from factorkit.panel.frequencies import (
    FREQUENCIES,
    LONGEST_CLOSURE_DAYS,
    MONTH_EDGE_DAYS,
    MONTHS_IN,
    check_frequency,
    infer_frequency,
    is_intraday,
    month_places,
    split_frequency,
    staggered_frequency,
    weekdays,
)

FRIDAY = 4


class Calendar(NamedTuple):
    freq: str  # such as "M", "6M" or "5min", or "index" for plain period numbers
    periods: pd.Index  # those present, ascending
    ordinals: Ints  # neighbouring periods differ by 1
    ends: frozenset[int] = frozenset()  # the weekdays or months on which they may end, if known

    def later(self, count: int, skipped: Bools | None = None) -> pd.Index:
        """The label of the period `count` after each, passing over the `skipped` days."""
        if self.freq != "D" and not is_intraday(self.freq):
            return self.periods + count * split_frequency(self.freq)[0]
        kept = self.periods if skipped is None else self.periods[~skipped]
        if self.freq == "D":
            traded = np.bincount(weekdays(kept.asi8), minlength=7) > 0
            traded[:5] |= len(kept) < 7
            days = self.periods.asi8[-1] + np.arange(1, 7 * count + 1)
            beyond = pd.PeriodIndex.from_ordinals(days[traded[weekdays(days)]], freq="D")
        else:
            beyond = clock.bars_after(self.periods, self.freq, count)
        labels = kept.append(beyond).rename(self.periods.name)
        later = labels[kept.searchsorted(self.periods, "right") + count - 1]
        return later if count else self.periods


def period_ordinals(periods: pd.Index, freq: str) -> Ints:
    """Numbers for ascending periods, by which neighbours differ by 1."""
    if is_intraday(freq):
        return clock.bar_ordinals(periods, freq)
    if freq == "index":
        return periods.to_numpy() if periods.dtype.kind == "i" else np.arange(len(periods))
    if freq != "D":
        return periods.asi8 // split_frequency(freq)[0]
    # Trading days are those that occur in the data, so Monday follows Friday. A longer gap than
    # any holiday is missing data, and no lag may cross it as if it were one night.
    gaps = np.diff(periods.asi8)
    steps = np.where(gaps <= LONGEST_CLOSURE_DAYS, 1, gaps * 5 // 7)
    return np.concatenate([[0], np.cumsum(steps)])


def _period_numbers(values: pd.Index, name: Hashable) -> Ints:
    if values.dtype.kind == "i" and max(-int(values.min()), values.max()) < 2**53:
        return values.to_numpy(np.int64)
    numbers = np.asarray(pd.to_numeric(values.astype(str), errors="coerce"), np.float64)
    if not (whole := (np.abs(numbers) < 2**53) & (numbers == np.round(numbers))).all():
        raise InputError(
            f"With freq='index', column {name!r} must hold whole numbers, not "
            f"{values[~whole][0]!r}. For dates, leave freq= out.",
            kind="dates",
            columns=[name],
        )
    return numbers.astype(np.int64)


def _counts_periods(values: pd.Index) -> bool:
    """Numbers that run 0, 1, 2, ... or 1, 2, 3, ... need no origin."""
    if values.dtype.kind not in "iuf" or values.min() not in (0, 1):
        return False
    return bool((values == np.round(values)).all() and values.max() < 2 * len(values))


def _distinct(column: pd.Series) -> tuple[Ints, pd.Index]:
    if column.dtype == object and len(column) and type(column.iloc[0]) is datetime.date:
        # Parquet's dates arrive so, and Arrow converts them quicker than they can be hashed.
        with suppress(pa.ArrowException):
            days = pa.array(column, pa.date32()).to_numpy(zero_copy_only=False)
            column = pd.Series(days.astype("datetime64[s]"), copy=False)
    codes, values = distinct_values(column)
    if isinstance(values, pd.CategoricalIndex):
        values = values.astype(values.categories.dtype)
    return codes, values


def _ends(dates: Dates, freq: str) -> frozenset[int]:
    """Where the periods end: a weekday, or a month within the quarter or year."""
    if freq.endswith("W"):
        # No trading lies between Friday and Sunday.
        counts = np.bincount(np.minimum(weekdays(dates.days.view(np.int64)), FRIDAY))
        return frozenset(np.flatnonzero(counts > 0.7 * counts.sum()).tolist())
    if freq not in ("Q", "Y"):
        return frozenset()
    months, before, after = month_places(dates.days)
    phases = np.unique((months + 1) % MONTHS_IN[freq]).tolist()
    if len(phases) == 1 and (dates.resolution == freq or (after < MONTH_EDGE_DAYS).all()):
        return frozenset(phases)
    if len(phases) == 1 and (before < MONTH_EDGE_DAYS).all():  # its first month, or its last
        return frozenset({phases[0], (phases[0] - 1) % MONTHS_IN[freq]})
    return frozenset()


def _from_dates(dates: Dates, freq: str, name: Hashable) -> tuple[Ints, Calendar]:
    """A period of several months or weeks is labelled by its last."""
    step, unit = split_frequency(freq)
    each = pd.PeriodIndex.from_ordinals(dates.days.view(np.int64), freq="D").asfreq(unit)
    numbers = each.asi8
    if step > 1:
        phases = np.unique(numbers % step)
        opening = dates.resolution == "D" and unit == "M" and phases[0] == 0
        opening = opening and (month_places(dates.days)[1] < MONTH_EDGE_DAYS).all()
        last = phases[0] if len(phases) == 1 and not opening else step - 1
        numbers = numbers + (last - numbers) % step
    distinct = ascending_distinct(numbers)
    positions = distinct.searchsorted(numbers)
    periods = pd.PeriodIndex.from_ordinals(distinct, freq=each.freq, name=name)
    return positions, Calendar(freq, periods, period_ordinals(periods, freq), _ends(dates, freq))


def _from_times(times: pd.DatetimeIndex, freq: str | None) -> tuple[Ints, Calendar]:
    """Times that keep no step are each a period of their own."""
    times = times if freq is None else clock.bar_labels(times, freq)
    periods = times.unique().sort_values()
    freq = freq or clock.bar_frequency(periods) or "index"
    return periods.get_indexer(times), Calendar(freq, periods, period_ordinals(periods, freq))


def _repeat_within_days(times: pd.DatetimeIndex, codes: Ints, entities: Ints) -> bool:
    """Daily rows stamped with each market's close also have several times a day."""
    days = pd.factorize(day_numbers(times))[0]
    busiest = entities[np.append(days == np.bincount(days).argmax(), False)[codes]]
    return len(np.unique(busiest)) < 0.7 * len(busiest)


def to_periods(
    column: pd.Series,
    freq: str | None = None,
    *,
    date_format: str | None = None,
    origin: str | None = None,
    entities: Ints | None = None,
    intraday: bool = False,
) -> tuple[Ints, Calendar]:
    """Each row's position (int32, -1 where the date is missing) in the column's calendar.

    Where `freq` is not given, times of day count as periods if `intraday`, or if the rows'
    `entities` (as codes) have several a day. Those also show staggered year ends.
    """
    name, freq = column.name, None if freq is None else check_frequency(freq)
    codes, values = _distinct(column)
    if values.inferred_type == "string":
        present = np.asarray(values.str.strip() != "", bool)
        codes = recoded(codes, np.where(present, np.cumsum(present) - 1, -1))
        values = values[present]
    if not len(values):
        raise InputError(
            f"Column {name!r} holds no dates. Name the column that does with time=.",
            kind="dates",
            columns=[name],
        )
    unstated = freq is None and origin is None and date_format is None
    if freq == "index" or (unstated and _counts_periods(values)):
        ordinals, positions = np.unique(_period_numbers(values, name), return_inverse=True)
        return recoded(codes, positions), Calendar("index", pd.Index(ordinals, name=name), ordinals)

    if is_intraday(freq) or (freq is None and (intraday or entities is not None)):
        times = parse_times(values, name, date_format=date_format, origin=origin, always=bool(freq))
        if times is not None and (
            freq or entities is None or _repeat_within_days(times, codes, entities)
        ):
            positions, calendar = _from_times(times, freq)
            return recoded(codes, positions), calendar

    dates = parse_dates(values, name, date_format=date_format, origin=origin, freq=freq)
    chosen = freq or infer_frequency(dates, name, stated=isinstance(values, pd.PeriodIndex))
    unit = "Q" if chosen == "6M" and dates.resolution == "Q" else split_frequency(chosen)[1]
    if unit not in FREQUENCIES[FREQUENCIES.index(dates.resolution) :]:
        raise InputError(
            f"Column {name!r} holds dates such as {values[0]}, too coarse for freq={freq!r}. "
            f"Pass freq={dates.resolution!r}, or give fuller dates.",
            kind="dates",
            columns=[name],
        )
    positions, calendar = _from_dates(dates, chosen, name)
    rows = recoded(codes, positions)
    if freq is None and entities is not None and chosen in MONTHS_IN and chosen != "Y":
        months = calendar.periods.asfreq("M").asi8
        if longer := staggered_frequency(entities, rows, months):
            coarser, calendar = _from_dates(dates, longer, name)
            rows = recoded(rows, coarser[np.unique(positions, return_index=True)[1]])
    return rows, calendar


def earlier_periods(ordinals: Ints, lag: int) -> Ints:
    """For each period, the position of the one `lag` before it by calendar, or -1."""
    wanted = ordinals - lag
    positions = np.minimum(np.searchsorted(ordinals, wanted), len(ordinals) - 1)
    return np.where(ordinals[positions] == wanted, positions, -1)
