"""Files with one row per date and one column per series."""

from collections.abc import Hashable, Sequence
from typing import Any, Literal

import pandas as pd

from factorkit._checks import check_option, some
from factorkit._typing import Notes
from factorkit.errors import InputError, Note, warn
from factorkit.panel.calendar import to_periods
from factorkit.panel.columns import column_kind, numeric_matrix
from factorkit.panel.dates import parse_times
from factorkit.panel.readers import french
from factorkit.panel.readers.cells import CellTable
from factorkit.panel.readers.formats import open_table
from factorkit.panel.readers.names import folded
from factorkit.panel.readers.selecting import (
    DATE_PARTS,
    asked_columns,
    date_parts,
    header_of,
    joined_dates,
    may_number_rows,
    read_columns,
    with_levels,
)
from factorkit.panel.readers.source import FileOptions, FilePath, OpenTable, find_file
from factorkit.panel.wide import DATE_COLUMN_NAMES

YEARS = range(1600, 2262)
LEAST_MONTH = 160_001  # as yyyymm


def _first_with_dates(source: OpenTable, counted: bool) -> int:
    """The first column but for row numbers, unless the dates are said to be counts themselves."""
    for at, name in enumerate(source.names[:-1]):
        if counted or not may_number_rows(name):
            return at
        cells = [str(cell) for cell in source.first_cells(at)]
        if not all(c.isdecimal() and int(c) < LEAST_MONTH for c in cells) or (
            all(int(cell) in YEARS for cell in cells)
        ):
            return at
    return 0


def _time_positions(source: OpenTable, time: Any, counted: bool) -> list[int]:
    header, parts = header_of(source), date_parts(source, time)
    if time is not None:
        return [header.position(name) for name in parts or [time]]
    first = _first_with_dates(source, counted)
    usual = (*DATE_COLUMN_NAMES, "__index_level_0__", *getattr(source, "dated_index", ()))
    found = {header.position(name) for name in usual if name in header}
    split = [header.position(name) for name in parts]
    # Further along, TIME and DATE are more likely to be tickers.
    named = [
        at for at in sorted(found - {*split}) if at == first or not str(header.names[at]).isupper()
    ]
    return named[:1] or split or [first]


def _series(
    source: OpenTable, keys: list[int], named: list[Hashable], columns: Any, notes: Notes
) -> tuple[pd.Series, pd.DataFrame]:
    """The dates, and the series that were asked for; by default all that are numbers."""
    asked, everything = asked_columns(columns)
    # Under a header of several rows, a name in its top row stands for all the columns below it.
    upper: list[Any] = [name for name in source.names if isinstance(name, tuple)]
    asked = [
        name
        for each in asked
        for name in [n for n in upper if folded(n[0]) == folded(each)] or [each]
    ]
    only = None if everything else ()
    frame, labels = read_columns(source, notes, given=[*named, *asked], keys=keys, only=only)
    parts = [frame.pop(labels[at]) for at in keys]
    if not everything:
        positions = dict.fromkeys(map(header_of(source).position, asked))
        frame = frame[[labels[at] for at in positions if at not in keys]]
    else:
        calendar = {
            spell(name) for names in DATE_PARTS for name in names for spell in (str, str.title)
        }
        remarks = [
            name
            for name, kind in frame.dtypes.items()
            if (kind.kind == "O" and column_kind(frame[name]) == "category")
            or (kind.kind == "i" and name in calendar)
        ]
        if remarks:
            text = f"Columns of text or of the calendar were left out: {some(remarks)}."
            notes.append(Note(text, "columns-dropped", len(remarks), remarks))
            frame = frame.drop(columns=remarks)
    if frame.empty:
        raise InputError(
            f"The file has no series beside {parts[0].name!r}. Check sep= and columns=."
        )
    return parts[0] if len(parts) == 1 else joined_dates(parts), frame


def _time_index(
    column: pd.Series, freq: str | None, date_format: str | None, origin: str | None
) -> pd.Index:
    if column.isna().any():
        raise InputError(
            f"Column {column.name!r} has no date in row {column.isna().argmax() + 1} of the data. "
            "Fill it in or drop the row."
        )
    index: pd.Index | None = None
    if freq is None:
        index = parse_times(pd.Index(column), column.name, date_format=date_format, origin=origin)
    if index is None:
        codes, calendar = to_periods(column, freq, date_format=date_format, origin=origin)
        index = calendar.periods.take(codes)
        index = index.to_timestamp() if calendar.freq == "D" else index
    if index.has_duplicates:
        raise InputError(
            f"There are duplicate rows for {index[index.duplicated()][0]} in {column.name!r}. A "
            "wide table has one row per date; for one row per firm and date, call read_panel. "
            "If the date is spread over columns, list them, as in time=['year', 'month'].",
            kind="long-table",
        )
    return index


def read_wide(
    path: FilePath,
    *,
    time: Hashable | Sequence[Hashable] = None,
    columns: Any = None,
    layout: Literal["french", "plain"] | None = None,
    block: int | str | None = None,
    percent: bool | None = None,
    freq: str | None = None,
    date_format: str | None = None,
    origin: str | None = None,
    missing_values: float | Sequence[float] = (),
    decimal: str | None = None,
    sep: str | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    threads: int | None = None,
) -> pd.DataFrame:
    """Read a table of returns or prices as a frame of floats, dates ascending by series.

    Days and minutes get a DatetimeIndex, and longer periods a PeriodIndex. Whatever was skipped or
    changed is listed in `frame.attrs["notes"]`. Options not described here are `read_panel`'s.

    Args:
        time: the column of dates; by default one with a name such as "date", or else the first.
            A list names columns for the year, the month (or quarter) and the day.
        layout: "french" for Ken French's files, which are recognised by default, or "plain".
        block: which table of such a file, by position or by words of its title; the first by
            default.
        percent: whether the values are in percent, and so to be divided by 100. By default only
            the returns in Ken French's files are.

    Examples:
        >>> import pathlib, tempfile, factorkit as fk
        >>> path = pathlib.Path(tempfile.mkdtemp(), "factors.csv")
        >>> _ = path.write_text("year,month,market\\n1967,1,8.5\\n1967,2,0.5\\n")
        >>> fk.read_wide(path, percent=True)["market"].tolist()
        [0.085, 0.005]
    """
    check_option("layout", layout, ("french", "plain", None))
    check_option("percent", percent, (True, False, None))
    notes: Notes = []
    named = [] if time is None else list(time) if isinstance(time, list | tuple) else [time]
    options = FileOptions(decimal, sep, encoding, sheet, threads, True, missing_values)
    source = open_table(find_file(path), options, named, notes)

    codes, worded = options.missing_values, layout == "french" or french.has_wording(source)
    blocks = None if layout == "plain" else french.find_blocks(source, layout == "french")
    series = None
    if blocks and isinstance(source, CellTable):
        source, in_percent = french.open_block(source, blocks, block or 0, notes)
        source.names[0] = str(time or source.names[0] or "date")
        codes, keys = (*codes, *french.SENTINELS), [0]
        if percent is None:  # judged on the whole table, whichever columns are asked for
            if columns is None:
                series = _series(source, keys, named, None, notes)
            whole = (series or _series(source, keys, named, None, []))[1]
            values = numeric_matrix(whole, [], "value", codes)
            percent = french.divides(in_percent, worded or len(blocks) > 1, whole, values)
    elif layout == "french" or block is not None:
        raise InputError(
            "The file is not laid out as Ken French's. Leave layout= and block= out; percent=True "
            "declares the units."
        )
    else:
        keys = _time_positions(source, time, counted=origin is not None or freq == "index")

    dates, frame = series or _series(source, keys, named, columns, notes)
    index = _time_index(dates, freq, date_format, origin)
    signed = [note for note in notes if getattr(note, "kind", "") == "percent-signs"]
    # Divided by 100, a vendor's code for a gap would pass for a return.
    values = numeric_matrix(frame, notes, "return" if percent or signed else "value", codes)
    if percent and signed:
        raise InputError(
            "Cells with a percent sign are divided by 100 already. Leave percent= out."
        )
    if percent:
        values = values / 100
        notes.append(Note("Values in percent were divided by 100.", "percent"))
    elif percent is layout is None and french.look_like_percent(frame, values):
        text = (
            "The columns have Ken French's names, and values that look like percent. Nothing was "
            "rescaled: pass percent=True to divide them by 100, or percent=False to keep them."
        )
        notes.append(Note(text, "units"))
        warn(notes[-1])
    if not values.flags.writeable:
        values = values.copy(order="K")
    table = with_levels(pd.DataFrame(values, index, frame.columns, copy=False)).sort_index()
    table.attrs["notes"] = tuple(notes)
    return table
