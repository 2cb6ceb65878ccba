"""Vendors' bars, long or wide, as tables of minutes by assets."""

import os
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from factorkit._checks import check_memory, check_names, check_option, some
from factorkit._display import Result, Summary
from factorkit._typing import Floats, Ints, Notes, Table
from factorkit.errors import InputError, Note
from factorkit.lasso.intraday.bar_clock import EPOCH_SECONDS, BarGrid, make_grid, read_times
from factorkit.lasso.intraday.prices import split_prices
from factorkit.lasso.intraday.sessions import check_bar
from factorkit.panel import as_frame, category_codes, is_categorical, numeric_matrix, numeric_values
from factorkit.panel.readers import read_table
from factorkit.panel.readers.names import Header
from factorkit.panel.readers.source import FileOptions, FilePath

# The vendors' names for each role, likeliest first, without case or punctuation.
USUAL_NAMES = {
    "time": "timestamp datetime time minute tsevent windowstart opentime timem ts date t",
    "date": "date day tradedate",
    "asset": "asset symbol ticker mnemonic symroot sym ric permno isin stock pair entity id",
    "close": "close closeprice endprice price last lastprice prc adjclose",
    "open": "open openprice startprice",
    "high": "high highprice maxprice",
    "low": "low lowprice minprice",
    "volume": "volume tradedvolume vol size",
}
FIELDS = ("close", "open", "high", "low", "volume")
INITIALS = {field[0]: field for field in FIELDS}
MOMENT = re.compile(r".*\d{4}.*\d:\d\d")


@dataclass(frozen=True, eq=False, repr=False)
class Bars(Result):
    """Tables of bars by assets, all on one index. What the source lacks is None.

    Attributes:
        close, open, high, low, volume: missing where an asset has no bar.
        returns: from close to close within a session, as `prices_to_returns` gives them.
        sessions: the day on which each bar's session ends. Pass it as `sessions=` to a forecaster
            where sessions cross midnight.
        bar: the length of a bar.
    """

    close: pd.DataFrame
    open: pd.DataFrame | None
    high: pd.DataFrame | None
    low: pd.DataFrame | None
    volume: pd.DataFrame | None
    returns: pd.DataFrame
    sessions: pd.Series
    bar: pd.Timedelta | None
    notes: tuple[str, ...]

    def _tables(self) -> dict[str, pd.DataFrame]:
        tables = {name: getattr(self, name) for name in (*FIELDS, "returns")}
        return {name: table for name, table in tables.items() if table is not None}

    def summary(self) -> Summary:
        index = self.close.index
        facts = {
            "Assets": self.close.shape[1],
            "Bars": f"{len(index):,} of {self.bar}, {index[0]} to {index[-1]}",
            "Sessions": self.sessions.nunique(),
            "Cells with no trade": f"{np.isnan(self.close.to_numpy()).mean():.1%}",
            "Tables": ", ".join(self._tables()),
        }
        return Summary("Bars", facts, notes=self.notes)

    def tidy(self) -> pd.DataFrame:
        """A row for each time and asset that has a bar."""
        rows, assets = np.nonzero(self.close.notna().to_numpy())
        keys = {"time": self.close.index[rows], "asset": self.close.columns[assets]}
        cells = {name: table.to_numpy()[rows, assets] for name, table in self._tables().items()}
        return pd.DataFrame(keys | cells)

    def plot(self, ax: Any = None) -> Any:
        """How many assets trade in each bar, which shows outages and thin hours."""
        return self.close.count(axis=1).plot(ax=ax, ylabel="Assets with a trade")


def field_tables(bars: Bars, names: Sequence[str], option: str) -> dict[str, pd.DataFrame]:
    """The tables that `option` names, which the bars must have."""
    for name in names:
        check_option(option, name, [field for field in FIELDS if getattr(bars, field) is not None])
    return {name: getattr(bars, name) for name in names}


class Cells(NamedTuple):
    """The source's values, before they are put in their places."""

    assets: pd.Index
    asset_codes: Ints | None  # of each row; None where a row holds every asset
    fields: Mapping[str, Callable[..., Floats]]


def _usual(role: str, names: Iterable[Hashable]) -> Hashable:
    bare = {re.sub(r"[\W_]", "", str(name)).lower(): name for name in reversed(list(names))}
    return next((bare[name] for name in USUAL_NAMES[role].split() if name in bare), None)


def _flat(source: Table) -> pd.DataFrame:
    """The table with its index among the columns, unless that only numbers the rows."""
    frame = as_frame(source, "The bars")
    if frame.empty:
        raise InputError(f"There are no bars: the table has shape {frame.shape}.")
    if frame.index.dtype.kind in "iu" and frame.index.name is None:
        return frame
    if frame.index.names == [None]:
        frame = frame.rename_axis("timestamp")
    levels = [at for at, name in enumerate(frame.index.names) if name not in frame.columns]
    keys = frame.index.to_frame(index=False).iloc[:, levels]
    if (depth := frame.columns.nlevels) > 1:
        keys.columns = pd.MultiIndex.from_tuples([(name, *[""] * (depth - 1)) for name in keys])
    return pd.concat([keys, frame.reset_index(drop=True)], axis=1)


def _time_names(frame: pd.DataFrame, time: Any) -> list[Hashable]:
    names = frame.columns.get_level_values(0)
    if time is not None:
        if not 1 <= len(given := check_names("time", time)) <= 2:
            raise InputError(f"time= takes one column, or a date and a time of day, not {time!r}.")
        return [Header(names).spelling(name) for name in given]
    # T and TIME are tickers too, and a column of prices is not whole numbers.
    columns = list(
        zip(names, frame.dtypes, map(str, frame.head(1).astype(object).iloc[0]), strict=True)
    )
    others = [
        name
        for at, (name, kind, cell) in enumerate(columns)
        if not cell.isalpha() and (at == 0 or kind.kind != "f" or not str(name).isupper())
    ]
    stamped = [name for name, kind, cell in columns if kind.kind == "M" or MOMENT.match(cell)]
    clock = next(n for n in (_usual("time", others), *stamped, names[0]) if n is not None)
    if (date := _usual("date", others)) in (None, clock):
        return [clock]
    first = str(frame[clock].iloc[0])
    is_time_of_day = re.fullmatch(r"(0 days )?[\d:.]{1,18}( ?[AaPp][Mm])?", first)
    is_epoch = len(first.split(".")[0]) == 10  # seconds since 1970
    return [date, clock] if is_time_of_day and not is_epoch else [clock]


def _by_level(frame: pd.DataFrame, close: Hashable, notes: Notes) -> Cells:
    """Columns named by field and asset, in either order, as yfinance gives them."""
    for level in range(2) if frame.columns.nlevels == 2 else ():
        names = frame.columns.unique(level)
        found = _field_names(names, close if close in Header(names) else None)
        if "close" in found and (close is None or close in Header(names)):
            assets = frame.xs(found["close"], axis=1, level=level).columns
            fields = {
                field: partial(
                    numeric_matrix,
                    frame.xs(name, axis=1, level=level).reindex(columns=assets),
                    notes,
                )
                for field, name in found.items()
            }
            return Cells(assets, None, fields)
    raise InputError(
        f"Columns such as {frame.columns[0]} should be named by a field, such as 'Close', and an "
        "asset. Name the field of last prices with close=."
    )


def _field_names(names: Iterable[Hashable], close: Hashable) -> dict[str, Hashable]:
    found = {field: _usual(field, names) for field in FIELDS}
    if close is not None:
        found["close"] = Header(names).spelling(close)
    return {field: name for field, name in found.items() if name is not None}


def _cells(
    frame: pd.DataFrame, asset: Hashable, close: Hashable, repeats: bool, label: str, notes: Notes
) -> Cells:
    if frame.columns.nlevels > 1:
        return _by_level(frame, close, notes)
    if close is None and set("ohlc") <= set(frame.columns):  # in capitals they would be tickers
        frame = frame.rename(columns=INITIALS)
    found = _field_names(frame.columns, close)
    texts = (name for name, kind in frame.dtypes.items() if kind.kind == "O")
    keys = [name for name, kind in frame.dtypes.items() if repeats or kind.kind == "O"]
    if asset is not None:
        asset = Header(frame.columns).spelling(asset)
    elif (asset := _usual("asset", keys)) is None:
        labels = [name for name in texts if is_categorical(frame[name])]
        asset = labels[0] if len(labels) == 1 and (repeats or "close" in found) else None
    # OPEN and LOW are tickers as well, so one asset's bars are told by having little else.
    one_asset = "close" in found and (close is not None or 2 * len(found) >= frame.shape[1])
    if asset is None and not one_asset:
        if frame.empty:
            raise InputError("The bars have times and no prices. Check sep= and time=.")
        return Cells(frame.columns, None, {"close": partial(numeric_matrix, frame, notes)})
    if "close" not in found and frame.shape[1] == 2:
        found = {"close": frame.columns.drop(asset)[0]}
    if "close" not in found:
        raise InputError(f"Name the column of last prices with close=, from {some(frame, 12)}.")
    fields = {field: partial(numeric_values, frame[name], notes) for field, name in found.items()}
    if asset is None:
        return Cells(pd.Index([label]), np.zeros(len(frame), np.int32), fields)
    codes, assets = category_codes(frame[asset])
    if codes.min() < 0:
        raise InputError(
            f"Column {asset!r} names no asset in row {codes.argmin() + 1:,} of the data. Fill it "
            "in or drop the row."
        )
    return Cells(assets, codes, fields)


def _rows_to_keep(
    places: Ints, size: int, key: Callable[[int], str], duplicates: str, notes: Notes
) -> Ints | slice:
    """One row for each place. Place `size` takes the rows that are outside the hours."""
    taken = np.zeros(size + 1, bool)
    taken[places] = True
    if not (count := int(np.count_nonzero(places < size) - np.count_nonzero(taken[:size]))):
        return slice(None)
    repeated = pd.Index(places).duplicated("last" if duplicates == "last" else "first")
    if duplicates == "raise":
        keys = map(key, pd.unique(places[repeated & (places < size)])[:5])
        raise InputError(
            f"There are duplicate bars: {count:,} rows repeat a key, such as {some(keys)}. Remove "
            "them, or keep one of each with duplicates='first' or 'last'. If rows of one time "
            "belong to different assets, name their column with asset=.",
            kind="duplicate-rows",
            count=count,
        )
    text = f"{count:,} duplicate bars were dropped, keeping the {duplicates}."
    notes.append(Note(text, "duplicate-rows", count))
    return np.flatnonzero(~repeated)


def _coarser(field: str, values: Floats, grid: BarGrid) -> Floats:
    if len(grid.starts) == len(values):
        return values
    bars = np.searchsorted(grid.starts, np.arange(len(values)), side="right")
    groups = pd.DataFrame(values, copy=False).groupby(bars)
    rule = {"open": "first", "close": "last", "high": "max", "low": "min", "volume": "sum"}[field]
    return getattr(groups, rule)(min_count=1).to_numpy(copy=True)


def _tables(
    cells: Cells, codes: Ints, times: pd.DatetimeIndex, grid: BarGrid, duplicates: str, notes: Notes
) -> dict[str, pd.DataFrame]:
    times, width = times[grid.kept], len(cells.assets)
    check_memory(
        8 * len(times) * width * (len(cells.fields) + 4),
        f"A table of {len(times):,} times by {width:,} assets",
        "Read fewer days or assets at a time.",
    )
    places = np.where(grid.kept, np.cumsum(grid.kept) - 1, len(times)).take(codes)
    if outside := int(np.count_nonzero(places == len(times))):
        notes.append(Note(f"{outside:,} rows outside the hours were left out.", "hours", outside))
    shape: tuple[int, ...] = (len(times) + 1, width)
    if cells.asset_codes is not None:
        places = np.minimum(places * width + cells.asset_codes, len(times) * width)
        shape = (len(times) * width + 1,)

    def key(place: int) -> str:
        if cells.asset_codes is None:
            return str(times[place])
        return f"({cells.assets[place % width]}, {times[place // width]})"

    rows = _rows_to_keep(places, shape[0] - 1, key, duplicates, notes)
    tables = {}
    for field, read in cells.fields.items():
        placed = np.full(shape, np.nan)
        placed[places[rows]] = read()[rows]
        values = placed[:-1].reshape(len(times), width)
        if field != "volume" and (zeros := int(np.count_nonzero(values == 0))):
            values[values == 0] = np.nan
            text = f"{zeros:,} {field} prices of zero were taken as missing."
            notes.append(Note(text, "zero-prices", zeros, [field]))
        values = _coarser(field, values, grid)
        tables[field] = pd.DataFrame(values, grid.index, cells.assets, copy=False)
    return tables


def _from_file(path: FilePath, close: Hashable, notes: Notes, **options: Any) -> pd.DataFrame:
    frame = read_table(path, layout="plain", **options)
    notes += frame.attrs.pop("notes")
    if list(frame.columns[:2]) == ["column 1", "column 2"]:
        if close is None and frame.shape[1] > 2:
            raise InputError(
                f"{Path(path).name} has no header to say which column holds the last prices. Name "
                "it by its place, as in close='column 5'."
            )
    elif frame.columns[0] == "column 1" and frame.dtypes.iloc[0].kind == "i":
        numbers_rows = frame["column 1"].is_unique and frame["column 1"].max() < EPOCH_SECONDS[0]
        return frame.iloc[:, int(numbers_rows) :]
    return frame


def read_bars(
    source: FilePath | Table,
    *,
    hours: tuple[Any, Any] | None = None,
    timezone: Any = None,
    bar: Any = None,
    stamp: Literal["start", "end"] = "start",
    time: Any = None,
    asset: Hashable = None,
    close: Hashable = None,
    duplicates: Literal["raise", "first", "last"] = "raise",
    date_format: str | None = None,
    missing_values: float | Sequence[float] = (),
    **file_options: Any,
) -> Bars:
    """Read a vendor's intraday bars as tables of minutes by assets.

    Args:
        source: a file or a pandas, polars or Arrow table. It has a row for each asset and time, or
            a column of last prices for each asset, or columns by field and asset as yfinance has.
        hours: the open and the close, such as `("09:30", "16:00")`; other bars are left out. A
            close before the open ends the session on the next day. By default, calendar days.
        timezone: the clock of the hours and of the result. Times that have a zone are converted
            to it, and those that have none are taken to be in it.
        bar: the length of coarser bars to make, such as "5min", counted from the open.
        stamp: whether the source's times, and the result's, mark the start or the end of a bar.
        time, asset, close: the columns, where their names are not the usual ones. `time` may be a
            pair: the date and the time of day.
        duplicates: "raise", or keep the "first" or "last" row of a repeated asset and time.
        date_format: a `strptime` format, for times that could be read two ways.
        missing_values: the vendor's codes for a gap, such as -9999.
        file_options: `sep`, `decimal`, `encoding`, `sheet`, `where` and `threads`, as for
            `read_panel`.

    Examples:
        >>> import pandas as pd, factorkit as fk
        >>> times = ["2024-01-02 09:29", "2024-01-02 09:30", "2024-01-02 09:31"]
        >>> long = pd.DataFrame({"ticker": "A", "time": times, "close": [7.0, 8.0, 10.0]})
        >>> fk.read_bars(long, hours=("09:30", "16:00")).returns["A"].tolist()
        [nan, 0.25]
    """
    check_option("stamp", stamp, ("start", "end"))
    check_option("duplicates", duplicates, ("raise", "first", "last"))
    bar, label = check_bar(bar), "close"
    notes: Notes = []
    if isinstance(source, str | os.PathLike):
        label = Path(source).name.partition(".")[0]
        source = _from_file(source, close, notes, **file_options)
    elif file_options:
        raise InputError(f"{some(file_options)} cannot be used with a table that is in memory.")
    frame = _flat(source)
    names = _time_names(frame, time)
    codes, times = read_times([frame.pop(name) for name in names], timezone, date_format)
    cells = _cells(frame, asset, close, len(times) < len(frame), label, notes)
    gaps = FileOptions(missing_values=missing_values).missing_values
    fields = {name: partial(read, missing_values=gaps) for name, read in cells.fields.items()}
    grid = make_grid(times.rename(names[-1]), hours, bar, stamp == "end")
    tables = _tables(cells._replace(fields=fields), codes, times, grid, duplicates, notes)
    sessions = pd.Series(grid.sessions, grid.index, name="session")
    return Bars(
        **{field: tables.get(field) for field in FIELDS},
        returns=split_prices(tables["close"], notes, sessions, grid.bar).to_frame(),
        sessions=sessions,
        bar=grid.bar,
        notes=tuple(notes),
    )
