"""Which period each row of a regression belongs to, for errors that depend on time."""

import re
from collections.abc import Hashable

import numpy as np
import pandas as pd

from factorkit._checks import some
from factorkit._typing import Ints
from factorkit.errors import InputError
from factorkit.inference import Category
from factorkit.panel import category_codes
from factorkit.panel.calendar import to_periods
from factorkit.panel.dates import are_dates
from factorkit.regression.source import ColumnSource

# In order of preference. The later names may also count the months of a year, or the years of
# monthly rows, so whole numbers under them are taken for time only if they look like it.
DATE_NAMES = ("date", "dates", "datetime", "timestamp", "datadate", "eom", "yyyymmdd", "yyyymm")
VAGUE_NAMES = ("time", "period", "t", "month", "quarter", "week", "day", "year")
DATE_LIKE = re.compile(r"date|dt$|^(ym|yq)$|yyyy|month|mo$|eom|time|period")  # caldt, yearmonth


def calendar_of(column: pd.Series) -> tuple[Category, Ints]:
    """Each row's period, and the periods' numbers, which for neighbours differ by 1."""
    try:
        codes, calendar = to_periods(column, intraday=True)
        spacing = np.gcd.reduce(np.diff(calendar.ordinals)) or 1  # as of a survey every third year
        return Category(column.name, codes, calendar.periods), calendar.ordinals // spacing
    except InputError:
        if not (column.dtype.kind in "iuf" or _holds_dates(column)):
            raise
    codes, stamps = category_codes(column)
    ordinals = np.arange(len(stamps))  # irregular dates and plain numbers still have an order
    if stamps.dtype.kind == "i" and len(stamps) > 1 and np.median(np.diff(stamps)) == 1:
        ordinals = np.cumsum(np.append(0, np.minimum(np.diff(stamps), len(stamps))))
    return Category(column.name, codes, stamps), ordinals


def row_calendar(source: ColumnSource, time: Hashable | None) -> tuple[Category, Ints] | None:
    """That of a Panel, or of the column `time`."""
    if (panel := source.panel) is None:
        return None if time is None else calendar_of(source.series(time))
    if time not in (None, panel.time):
        raise InputError(f"The panel's time is {panel.time!r}. Leave time= out.", kind="option")
    return source.groups(panel.time), panel.ordinals


def find_dates(table: pd.DataFrame) -> pd.Series | None:
    """A table's index or column of dates; None if only the order of its rows tells the time."""
    index = table.index
    levels = [
        pd.Series(index.get_level_values(n))
        for n in range(index.nlevels)
        if not isinstance(index, pd.RangeIndex)
    ]
    if dated := [level for level in levels if _holds_dates(level)]:
        return dated[0]
    columns = [*levels, *(column for _, column in table.items())]
    named = {str(column.name).strip().lower(): column for column in columns}
    typed = [column for column in columns if _holds_dates(column)]
    for name in DATE_NAMES:
        if name in named:
            return named[name]
    vague = [named[name] for name in VAGUE_NAMES if name in named]
    typed = [column for column in vague if _holds_dates(column)][:1] or typed
    if not typed and (found := _vague_dates(named, vague)) is not None:
        return found
    typed = typed or [column for column in columns if _spells_dates(column)]
    if len(typed) > 1 and not all(each.rank().equals(typed[0].rank()) for each in typed):
        raise InputError(
            f"The table has several columns of dates ({some(each.name for each in typed)}), and "
            "the errors depend on the order in time. Name the right one with time=.",
            kind="dates",
            columns=[each.name for each in typed],
        )
    return typed[0] if typed else None


def _holds_dates(column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.cat.categories.to_series()
    if column.dtype == object:
        return pd.api.types.infer_dtype(column.iloc[:100]) in ("date", "datetime", "period")
    return column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype)


def _spells_dates(column: pd.Series) -> bool:
    """By its first cells. Bare digits may be codes, so they count only under a telling name."""
    cells = pd.Index(column.iloc[:200].dropna().unique().tolist(), tupleize_cols=False)
    if cells.inferred_type not in ("integer", "string"):
        return False
    shortest = 6 if DATE_LIKE.search(str(column.name).lower()) else np.inf
    if any(len(text) < shortest for text in map(str, cells) if text.isdigit() or text.isalpha()):
        return False
    return are_dates(cells, column.name)


def _vague_dates(named: dict[str, pd.Series], columns: list[pd.Series]) -> pd.Series | None:
    for column in columns:
        if column is named.get("year"):
            return _years(named)
        if column.dtype.kind in "iu":  # period numbers, or dates such as 200101
            if (
                column.is_unique
                or column.min() > 9999
                or (column.max() > 31 and "year" not in named)
            ):
                return column
        elif _spells_dates(column):
            return column
    return None


def _years(named: dict[str, pd.Series]) -> pd.Series | None:
    if (years := named["year"]).dtype.kind not in "iu":
        return None
    for name, count in (("month", 12), ("quarter", 4)):
        part = named.get(name)
        if part is not None and part.dtype.kind in "iu" and part.between(1, count).all():
            months = years.to_numpy(np.int64) * 12 + part.to_numpy(np.int64) * (12 // count)
            return pd.Series((months - months.min()) // (12 // count), name=f"year and {name}")
    in_order = years.is_monotonic_increasing and 1 < years.value_counts().max() <= 12
    return None if in_order else years  # months or quarters that only their order tells apart
