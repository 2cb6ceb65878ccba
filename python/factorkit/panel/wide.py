"""Wide tables (dates by series), joined on their index and never by position."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import reduce
from numbers import Real
from typing import Literal

import numpy as np
import pandas as pd

from factorkit._checks import check_number, some
from factorkit._typing import Floats, Ints, Notes, Table
from factorkit.errors import InputError, Note, warn
from factorkit.panel.calendar import Calendar, period_ordinals, to_periods
from factorkit.panel.columns import as_frame, numeric_matrix
from factorkit.panel.dates import are_dates
from factorkit.panel.frequencies import periods_per_year
from factorkit.panel.joins import check_same_periods, in_one_zone
from factorkit.panel.markets import CLOSED_SHARE

DATE_COLUMN_NAMES = ("date", "dates", "time", "month", "period", "yyyymm", "timestamp")
LEAST_DATE_NUMBER = 100_000  # below yyyymm
COLUMNS_TRIED, CELLS_TRIED = 3, 12  # in looking for dates that are spelled as text or numbers
UNIT_MISMATCH_RATIO = 20.0
HIGHEST_YEARLY_RATE = 0.2  # US bills peaked at 16%


@dataclass(frozen=True)
class WideTables:
    """Tables on their common dates, in ascending order."""

    index: pd.Index
    ordinals: Ints  # neighbouring periods differ by 1; see `earlier_periods`
    freq: str  # "index" where the rows are not calendar periods
    values: Mapping[str, Floats]  # dates by series with NaN for gaps; read-only, any memory order
    columns: Mapping[str, pd.Index]
    periods_per_year: float | None = None  # None where the rows are only numbered


def _spells_dates(column: pd.Series) -> bool:
    """Judged by the first cells. Small whole numbers are years only in a column of that name."""
    cells = pd.Index(column.iloc[:CELLS_TRIED].dropna())
    numbers = cells.dtype.kind in "fiu" and str(column.name).lower() != "year"
    if cells.empty or (numbers and (cells.min() < LEAST_DATE_NUMBER or cells.has_duplicates)):
        return False
    return are_dates(cells, column.name)


def _top_label(label: object) -> str:
    return str(label[0] if isinstance(label, tuple) else label)


def _date_column(frame: pd.DataFrame, numbered: bool) -> int | None:
    """Its position. Left among the series, 199301 would pass for a return."""
    kinds = frame.dtypes.tolist()
    odd = [at for at, kind in enumerate(kinds) if kind.kind != "f"]
    for position in odd:
        if kinds[position].kind == "M" or isinstance(kinds[position], pd.PeriodDtype):
            return position
    if numbered and _top_label(frame.columns[0]).strip().lower() in (
        *DATE_COLUMN_NAMES,
        "unnamed: 0",
    ):
        return 0
    suspects = dict.fromkeys([*[0] * numbered, *odd[:COLUMNS_TRIED]])
    return next((at for at in suspects if _spells_dates(frame.iloc[:, at])), None)


def indexed_frame(table: Table, name: str) -> pd.DataFrame:
    """Where rows are only numbered, as in polars and Arrow, a column of dates is the index."""
    frame = as_frame(table, name)
    if isinstance(frame.index, pd.MultiIndex):
        raise InputError(f"{name} must have dates as rows and series as columns. Unstack it first.")
    numbered = frame.index.dtype.kind in "iu"
    while not frame.empty and (position := _date_column(frame, numbered)) is not None:
        label = frame.columns[position]
        if not numbered:
            raise InputError(
                f"{name} has an index, and dates in column {label!r} too. Drop that column, or "
                "make it the index."
            )
        frame, numbered = frame.set_index([label]), False
        frame.index.name = _top_label(label) if isinstance(label, tuple) else label
    if frame.empty:
        raise InputError(f"{name} is empty: it has shape {frame.shape}. Pass dates by series.")
    return frame


def _number_frequencies(frames: Mapping[str, pd.DataFrame]) -> dict[str, str]:
    """Indexes of small whole numbers are years in every table, or else count periods in all."""
    limit = max(LEAST_DATE_NUMBER, *map(len, frames.values()))
    indexes = {name: frame.index for name, frame in frames.items()}
    small = {n: i for n, i in indexes.items() if i.dtype.kind in "iu" and i.max() < limit}
    years = all(index.min() >= 1800 and index.max() <= 2200 for index in small.values())
    sliced = all(isinstance(i, pd.RangeIndex) and i.name is None for i in indexes.values())
    return dict.fromkeys(small, "Y" if years and not sliced else "index")


def _calendar(index: pd.Index, name: str, freq: str | None) -> tuple[Ints, Calendar]:
    label = f"the index of {name}" if index.name is None else index.name
    codes, calendar = to_periods(pd.Series(index, name=label), freq, intraday=True)
    if calendar.periods.dtype.kind == "M":
        calendar = calendar._replace(periods=calendar.periods.rename(index.name))
    return codes, calendar


def _typical_size(values: Floats) -> float:
    sample = values[:: len(values) // 64 + 1, :: values.shape[1] // 64 + 1]
    sizes = np.abs(sample[~np.isnan(sample) & (sample != 0)])
    return float(np.median(sizes)) if len(sizes) else np.nan


def _warn_of_units(larger: str, smaller: str, notes: Notes, other: str = "") -> None:
    text = (
        f"{larger} looks like percent{other} and {smaller} like decimals. Nothing was rescaled: "
        "put both in the same units."
    )
    notes.append(Note(text, "units", columns=[larger, smaller]))
    warn(notes[-1])


def _check_units(values: Mapping[str, Floats], returns: Collection[str], notes: Notes) -> None:
    sizes = {name: _typical_size(values[name]) for name in returns}
    sizes = {name: size for name, size in sizes.items() if size > 0}
    if sizes and max(sizes.values()) > max(UNIT_MISMATCH_RATIO * min(sizes.values()), 0.15):
        _warn_of_units(max(sizes, key=sizes.__getitem__), min(sizes, key=sizes.__getitem__), notes)


def _excess_returns(
    returns: Floats, rate: Floats, name: str, per_year: float | None, notes: Notes
) -> Floats:
    if rate.shape[1] != 1:
        raise InputError(f"risk_free has {rate.shape[1]} columns. Pass one series or one number.")
    rate_size, return_size = _typical_size(rate), _typical_size(returns)
    if rate_size > max(2 * return_size, 0.002) and return_size < 0.15:
        _warn_of_units("risk_free", name, notes, " (or a yearly rate)")
    elif rate_size < return_size / 400 and return_size > 0.5:
        _warn_of_units(name, "risk_free", notes)
    elif (
        yearly := rate_size * (per_year or 0) / (100 if return_size > 0.25 else 1)
    ) > HIGHEST_YEARLY_RATE:
        text = (
            f"risk_free is typically {rate_size:g} a period, which is {yearly:.0%} a year. Nothing "
            f"was rescaled: if it is a yearly rate, divide it by {per_year:g}."
        )
        notes.append(Note(text, "units", columns=["risk_free"]))
        warn(text)
    if gaps := int(np.isnan(rate).sum()):
        text = f"risk_free is missing on {gaps:,} dates, so excess returns are too."
        notes.append(Note(text, "risk-free-gaps", gaps, ["risk_free"]))
    return returns - rate


def align_wide(
    tables: Mapping[str, Table],
    notes: Notes,
    *,
    returns: Collection[str] = (),
    risk_free: Table | float | None = None,
    freq: str | None = None,
    join: Literal["inner", "outer"] = "inner",
    side: Collection[str] = (),
    calendar: Calendar | None = None,
) -> WideTables:
    """Join tables, each under the name of its argument, on the dates that all have.

    Those named in `returns` are checked for vendors' codes and for differing units. `risk_free` is
    subtracted from the first table. `join="outer"` keeps every date, for callers that lag first.
    `risk_free` and the tables named in `side` never add a date. `calendar` is that of the panel
    which the first table came from, and knows on which day its weeks or years end.
    """
    given = dict(tables)
    if isinstance(risk_free, str):
        raise InputError(
            f"risk_free={risk_free!r} is a name. Pass the rates themselves, as a series indexed by "
            "date or as one number."
        )
    if risk_free is not None and not isinstance(risk_free, Real):
        given["risk_free"] = risk_free
    frames = {name: indexed_frame(table, name) for name, table in given.items()}
    frames, first = in_one_zone(frames), next(iter(frames))
    stated = _number_frequencies(frames) if freq is None else dict.fromkeys(frames, freq)
    calendars: dict[str, tuple[Ints, Calendar]] = {}
    for name, frame in frames.items():
        own, leading = frame.index, frames[first].index
        if name != first and own.dtype == leading.dtype and own.equals(leading):
            calendars[name] = calendars[first]
        else:
            calendars[name] = _calendar(own, name, stated.get(name))
        _check_dates(name, frames, calendars, given)
    check_same_periods(frames, {name: each[1] for name, each in calendars.items()}, calendar)

    distinct = {id(calendar): calendar for _, calendar in calendars.values()}
    calendar = calendars[first][1]
    index, ordinals = calendar.periods, calendar.ordinals
    if len(distinct) > 1:
        every = [each.periods for each in distinct.values()]
        main = [c.periods for n, (_, c) in calendars.items() if n not in (*side, "risk_free")]
        index, common = reduce(pd.Index.union, main), reduce(pd.Index.intersection, every)
        if common.empty:
            spans = (f"{n}: {c.periods[0]} to {c.periods[-1]}" for n, (_, c) in calendars.items())
            raise InputError(f"The tables share no date ({some(spans)}). Check their indexes.")
        if calendar.freq == "D":
            thin = _thin_days(frames[first], *calendars[first], common)
            index = index[~index.isin(thin)]
        ordinals = period_ordinals(index, calendar.freq)
        if join == "inner":
            kept = index.isin(common)
            index, ordinals = index[kept], ordinals[kept]

    per_year, values = periods_per_year(calendar.periods, calendar.freq), {}
    for name, frame in frames.items():
        matrix = numeric_matrix(frame, notes, "return" if name in returns else "value")
        said = [] if name in (*side, "risk_free") else notes
        values[name] = _on_dates(matrix, *calendars[name], index, name, said)
    _check_units(values, returns, notes)
    if risk_free is not None:
        rate = values.pop("risk_free", None)
        if rate is None:
            rate = np.array([[check_number("risk_free", risk_free)]])
        values[first] = _excess_returns(values[first], rate, first, per_year, notes)
    columns = {name: frames[name].columns for name in tables}
    return WideTables(index, ordinals, calendar.freq, values, columns, per_year)


def _thin_days(frame: pd.DataFrame, codes: Ints, calendar: Calendar, common: pd.Index) -> pd.Index:
    """Holidays on which a few series have values, and which the other tables rightly lack."""
    alone = ~calendar.periods.isin(common)
    if not alone.any():
        return calendar.periods[alone]
    counts = np.bincount(codes[codes >= 0], frame.notna().to_numpy().sum(axis=1)[codes >= 0])
    usual = pd.Series(counts).rolling(9, center=True, min_periods=1).median().to_numpy()
    return calendar.periods[alone & (counts <= CLOSED_SHARE * usual)]


def _counts_rows(index: pd.Index) -> bool:
    return (
        isinstance(index, pd.RangeIndex)
        and index.name is None
        and index.max() == len(index) - 1 == index[-1]
    )


def _check_dates(
    name: str,
    frames: Mapping[str, pd.DataFrame],
    calendars: Mapping[str, tuple[Ints, Calendar]],
    given: Mapping[str, Table],
) -> None:
    first = next(iter(frames))
    (codes, calendar), leading = calendars[name], calendars[first][1]
    if codes.min() < 0 and frames[name][codes < 0].notna().any(axis=None):
        raise InputError(f"Row {codes.argmin()} of {name} has no date. Fill it in or drop the row.")
    if np.count_nonzero(codes >= 0) > len(calendar.periods):
        repeated = calendar.periods[np.bincount(codes[codes >= 0]).argmax()]
        raise InputError(
            f"{name} has duplicate rows for {repeated}. Keep one row per period.",
            kind="duplicate-rows",
        )
    timed = calendar.periods.dtype.kind == "M" and "index" in (calendar.freq, leading.freq)
    if (
        calendar.freq != leading.freq and not timed
    ) or calendar.periods.dtype.kind != leading.periods.dtype.kind:
        raise InputError(
            f"{first} is indexed like {leading.periods[0]} (freq={leading.freq!r}) and {name} like "
            f"{calendar.periods[0]} (freq={calendar.freq!r}). Tables join on their index, never by "
            "position: give both dates of one frequency."
        )
    # Row numbers from 0 are positions, which say nothing of where a shorter table begins.
    counted = [each for each in (first, name) if _counts_rows(frames[each].index)]
    bare = any(not isinstance(given[each], pd.DataFrame | pd.Series) for each in counted)
    if (bare or len(counted) == 2) and not frames[name].index.equals(frames[first].index):
        raise InputError(
            f"{first} has {len(frames[first]):,} rows and {name} has {len(frames[name]):,}, with "
            "no common index to join them on. Give both an index of dates."
        )


def _on_dates(
    matrix: Floats, codes: Ints, calendar: Calendar, index: pd.Index, name: str, notes: Notes
) -> Floats:
    if calendar.periods is index:
        places = codes
    else:
        places = np.append(index.get_indexer(calendar.periods), -1)[codes]
    if np.array_equal(places, np.arange(len(index))):
        return matrix
    kept = places >= 0
    if not kept.all():
        count = int((~kept).sum())
        text = f"{count:,} dates of {name} were dropped: not in all tables."
        notes.append(Note(text, "periods-skipped", count, [name]))
    out = np.full((len(index), matrix.shape[1]), np.nan)
    out[places[kept]] = matrix[kept]
    return out
