"""The times of vendors' bars: their spellings, their zone, regular hours and coarser bars."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from factorkit._typing import Bools, Ints
from factorkit.errors import InputError
from factorkit.lasso.intraday.sessions import check_timezone, usual_bar
from factorkit.panel.columns import distinct_values
from factorkit.panel.dates import parse_dates, parse_times

DAY, NOTHING = pd.Timedelta(days=1), pd.Timedelta(0)
# 09:30, 9:30:15.5 pm, and the 930 and 93000 of files that store a number.
TIME_OF_DAY = re.compile(r"(\d\d??):?([0-5]\d)(?::?([0-5]\d(?:\.\d+)?))?(?: ?([ap])m)?", re.I)
OFFSET = r"(?<=\d) ?([-+]\d\d:?\d\d)$"
EPOCH_UNITS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
EPOCH_SECONDS = (3e8, 4e9)  # 1979 to 2096, so that the size of a count tells its unit


def _time_of_day(value: object, name: object) -> pd.Timedelta:
    if isinstance(value, pd.Timedelta):
        return value
    if match := TIME_OF_DAY.fullmatch(str(value).strip()):
        hour, minute, second, half = match.groups()
        hours = int(hour) % 12 + 12 * (half in "pP") if half else int(hour)
        time = pd.Timedelta(hours=hours, minutes=int(minute), seconds=float(second or 0))
        if time <= DAY:
            return time
    raise InputError(f"{name} holds {value!r}, which is no time of day. Write it like '09:30'.")


def _from_numbers(values: pd.Index) -> pd.DatetimeIndex:
    # As a count, 202401020930 would be a moment in 1976, which is before the range.
    low, high = EPOCH_SECONDS
    for unit, per_second in EPOCH_UNITS.items():
        if low < values.min() / per_second and values.max() / per_second < high:
            return pd.to_datetime(values, unit=unit, utc=True)
    raise InputError(
        f"Times such as {values[0]} are not seconds (or their thousandths, and so on) since 1970. "
        "Give their spelling with date_format=, such as '%Y%m%d%H%M'."
    )


def _stamps(
    values: pd.Index, name: object, date_format: str | None, zoned: bool
) -> pd.DatetimeIndex:
    if isinstance(values, pd.CategoricalIndex):
        values = values.astype(values.categories.dtype)
    if isinstance(values, pd.PeriodIndex):
        values = values.to_timestamp()
    if values.inferred_type == "string" and values.str.fullmatch(r"[1-3]\d{15}(\d{3})?").all():
        values = values if date_format else values.astype(np.int64)  # a file's nanoseconds are text
    if values.dtype.kind in "iuf" and date_format is None:
        return _from_numbers(values)
    if values.inferred_type == "datetime":
        values = values.astype(str)
    unzoned = values.inferred_type == "string" and not zoned and date_format is None
    if unzoned and values.str.extract(OFFSET, expand=False).nunique() > 1:
        # Offsets that change with the season name no zone, but the clock beside them is local.
        values = values.str.replace(OFFSET, "", regex=True)
    if (stamps := parse_times(values, name, date_format=date_format)) is None:
        raise InputError(
            f"Column {name!r} has one time to a day, such as {values[0]}. Name the column of times "
            "with time=; for daily bars, call read_panel or read_wide."
        )
    return stamps


def _codes(column: pd.Series) -> tuple[Ints, pd.Index]:
    codes, distinct = distinct_values(column)
    if codes.min() < 0:
        raise InputError(
            f"Column {column.name!r} has no time in row {codes.argmin() + 1:,} of the data. Fill "
            "it in or drop the row."
        )
    return codes, distinct


def _in_zone(stamps: pd.DatetimeIndex, timezone: Any) -> pd.DatetimeIndex:
    zone = check_timezone(timezone)
    if stamps.tz is not None:
        return stamps.tz_convert(zone)
    local = stamps.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
    if local.hasnans:
        raise InputError(
            f"{stamps[local.isna()][0]} occurs twice or never in {timezone}, as the clocks change "
            "then. If the times are in UTC, say so with tz_localize('UTC') first."
        )
    return local


def read_times(
    columns: Sequence[pd.Series], timezone: Any, date_format: str | None
) -> tuple[Ints, pd.DatetimeIndex]:
    """Each row's place among the distinct times, from one column or from a date and a clock."""
    codes, distinct = _codes(columns[0])
    name = columns[0].name
    if len(columns) == 1:
        stamps = _stamps(distinct, name, date_format, timezone is not None)
    else:
        days = parse_dates(distinct, name, date_format=date_format).days.astype("datetime64[us]")
        clock_codes, clocks = _codes(columns[1])
        if clocks.dtype.kind in "iu":
            clocks = clocks.astype(str).str.zfill(6 if clocks.max() > 2400 else 4)
        name = f"Column {columns[1].name!r}"
        clock = pd.TimedeltaIndex([_time_of_day(value, name) for value in clocks]).as_unit("us")
        codes, pairs = pd.factorize(codes.astype(np.int64) * len(clock) + clock_codes)
        stamps = pd.DatetimeIndex(days[pairs // len(clock)]) + clock[pairs % len(clock)]
    places, times = pd.factorize(stamps, sort=True)
    return places.take(codes), times if timezone is None else _in_zone(times, timezone)


class BarGrid(NamedTuple):
    """Where the distinct times fall."""

    kept: Bools  # within the hours
    starts: Ints  # for each bar, the first of the kept times in it
    index: pd.DatetimeIndex  # each bar's stamp
    sessions: pd.DatetimeIndex  # the day on which each bar's session ends
    bar: pd.Timedelta | None


def _opening_and_length(hours: Any) -> tuple[pd.Timedelta, pd.Timedelta]:
    if hours is None:
        return NOTHING, DAY
    if not isinstance(hours, tuple | list) or len(hours) != 2:
        raise InputError(
            f"hours takes an open and a close, like ('09:30', '16:00'), not {hours!r}."
        )
    opening, closing = (_time_of_day(each, "hours=") for each in hours)
    return opening % DAY, (closing - opening) % DAY or DAY


def _check_coarser(bar: pd.Timedelta, times: pd.DatetimeIndex) -> None:
    steps = np.diff(times.asi8)
    step = usual_bar([steps], times.unit)
    are_bars = step is not None and not (steps % (step // pd.Timedelta(1, times.unit))).any()
    if bar >= DAY or (are_bars and bar % step):
        raise InputError(
            f"Bars of {bar} cannot be made from times that are {step} apart. Give bar= a whole "
            "number of those steps, and less than a day."
        )


def make_grid(
    times: pd.DatetimeIndex, hours: Any, bar: pd.Timedelta | None, stamped_at_end: bool
) -> BarGrid:
    opening, length = _opening_and_length(hours)
    # A bar that is stamped with its end lies just before its stamp.
    tick = pd.Timedelta(int(stamped_at_end), times.unit)
    since_opening = times.tz_localize(None) - tick - opening
    days = since_opening.normalize()
    elapsed = since_opening - days
    kept = np.asarray(elapsed < length)
    if not kept.any():
        raise InputError(
            f"No bar lies within hours={hours!r}: the times run from {times[0]} to {times[-1]}. "
            "The hours are on that clock, unless timezone= names another."
        )
    times, days, elapsed = times[kept], days[kept], elapsed[kept]
    sessions = days + (DAY if opening + length > DAY else NOTHING)
    if bar is not None:
        _check_coarser(bar, times)
        times = (times - tick - elapsed % bar + bar * int(stamped_at_end)).as_unit(times.unit)
    starts = np.flatnonzero(np.append(True, times[1:] != times[:-1]))
    bar = bar or usual_bar([np.diff(times.asi8)[sessions[1:] == sessions[:-1]]], times.unit)
    return BarGrid(kept, starts, times[starts], sessions[starts], bar)
