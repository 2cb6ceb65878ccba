"""Files with one row per entity and date."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from factorkit._checks import check_names, some
from factorkit._typing import Bools, Notes
from factorkit.errors import InputError, Note
from factorkit.panel.panel import Panel
from factorkit.panel.readers.formats import open_table, stored_record
from factorkit.panel.readers.french import has_wording
from factorkit.panel.readers.layouts import Layout, LayoutName, VendorColumns, choose_layout
from factorkit.panel.readers.names import Header, comparable, folded
from factorkit.panel.readers.repeats import explain_repeats
from factorkit.panel.readers.selecting import (
    asked_columns,
    date_parts,
    header_of,
    joined_dates,
    read_columns,
    with_levels,
)
from factorkit.panel.readers.source import FileOptions, FilePath, OpenTable, find_file
from factorkit.panel.records import RECORD_KEY

Where = Mapping[Hashable, Any]


class Loaded(NamedTuple):
    frame: pd.DataFrame
    keys: list[Hashable]
    layout: Layout | None
    notes: Notes


def rows_where(frame: pd.DataFrame, where: Where) -> Bools:
    kept, header = np.ones(len(frame), bool), Header(frame.columns)
    for name, wanted in where.items():
        column = frame[header.spelling(name)]
        values = list(wanted) if pd.api.types.is_list_like(wanted) else [wanted]
        kept &= comparable(column).isin(comparable(values))
        if not kept.any():
            raise InputError(
                f"No row is left once {name!r} must be {some(values)}. That column holds "
                f"{some(column.dropna().unique())}. Change where=."
            )
    return kept


def _key_names(keys: dict[str, Any], layout: Layout | None, source: OpenTable) -> list[Hashable]:
    """The entity, and then the date or its parts."""
    if not keys:
        return []
    header, entity, time = header_of(source), keys["entity"], keys["time"]
    if layout:
        entity = layout.entity if entity is None else entity
        time = layout.time(header) if time is None else time
    times = date_parts(source, time) or [time]
    roles = {"entity=": entity, "time=": times[0]}
    if unknown := [role for role, name in roles.items() if name is None]:
        raise InputError(
            f"The file is in no known vendor's layout, so name its keys with "
            f"{' and '.join(unknown)}. The columns are {some(header.names, 12)}."
        )
    return [entity, *times]


def _load(
    path: FilePath,
    keys: dict[str, Any],
    columns: Any,
    where: Where | None,
    layout_name: str | None,
    options: FileOptions,
) -> Loaded:
    if not isinstance(where, Mapping | None):
        raise InputError(f"where= takes a dict such as {{'shrcd': [10, 11]}}, not {where!r}.")
    notes: Notes = []
    named = [n for role, key in keys.items() if key is not None for n in check_names(role, key)]
    asked, everything = asked_columns(columns)
    source = open_table(find_file(path), options, named, notes)
    header = header_of(source)
    is_french = not layout_name and not source.names[0] and has_wording(source)
    layout = choose_layout(header, "french" if is_french else layout_name)
    key_positions = [header.position(name) for name in _key_names(keys, layout, source)]
    made = [
        name for name in asked if layout and folded(name) in layout.makes and name not in header
    ]
    inputs = [header.position(name) for name in (layout.inputs if layout else ()) if name in header]
    frame, labels = read_columns(
        source,
        notes,
        given=[*named, *(name for name in asked if name not in made), *(where or ())],
        keys=key_positions,
        only=None if everything else inputs,
    )
    if where and (count := int(np.count_nonzero(~(kept := rows_where(frame, where))))):
        notes.append(Note(f"{count:,} rows were left out by where=.", "where", count, where))
        frame = frame[kept]
        frame.index = pd.RangeIndex(len(frame))
    columns = dict(frame.items())
    if layout and layout.clean:
        text = f"The file was read in the {layout.name!r} layout; layout='plain' reads it as is."
        notes.append(Note(text, "layout"))
        layout.clean(VendorColumns(columns, notes))
    key_labels = [labels[at] for at in key_positions]
    if len(key_labels) > 2:
        columns["date"] = joined_dates([columns.pop(label) for label in key_labels[1:]])
        key_labels[1:] = ["date"]
    respelled = {Header(columns).spelling(name): name for name in made}
    columns = {respelled.get(label, label): column for label, column in columns.items()}
    if not everything:
        chosen = [name if name in made else labels[header.position(name)] for name in asked]
        columns = {label: columns[label] for label in (*key_labels, *chosen) if label in columns}
    frame = pd.DataFrame(dict(enumerate(columns.values())), copy=False)
    frame.columns = pd.Index(list(columns), tupleize_cols=False)
    if record := stored_record(source, notes):
        frame.attrs[RECORD_KEY] = record
    return Loaded(frame, key_labels, layout, list(dict.fromkeys(notes)))


def read_table(
    path: FilePath,
    *,
    columns: Any = None,
    where: Where | None = None,
    layout: LayoutName | None = None,
    decimal: str | None = None,
    sep: str | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    threads: int | None = None,
) -> pd.DataFrame:
    """Read any table, such as a link table, as a pandas frame; the options are `read_panel`'s.

    Identifiers and dates in text stay as written. `frame.attrs["notes"]` lists what was changed.
    """
    options = FileOptions(decimal, sep, encoding, sheet, threads)
    loaded = _load(path, {}, columns, where, layout, options)
    loaded.frame.attrs["notes"] = tuple(loaded.notes)
    return with_levels(loaded.frame)


def read_panel(
    path: FilePath,
    *,
    entity: Hashable = None,
    time: Hashable | Sequence[Hashable] = None,
    columns: Any = None,
    leading: Any = (),
    market: Hashable = None,
    where: Where | None = None,
    layout: LayoutName | None = None,
    freq: str | None = None,
    duplicates: Literal["raise", "first", "last"] = "raise",
    date_format: str | None = None,
    origin: str | None = None,
    missing_values: float | Sequence[float] = (),
    decimal: str | None = None,
    sep: str | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    threads: int | None = None,
) -> Panel:
    """Read a long file as a `Panel`, whose `notes` list whatever was skipped or changed.

    Args:
        path: a local CSV, Parquet, Stata, SAS or Excel file, which may be zipped or gzipped.
        entity, time: the columns that identify a row; optional in a vendor's layout. Names match
            headers regardless of case and padding, and the panel uses them as they are given.
            `time` may list columns for the year, the month (or quarter) and the day.
        columns: the other columns to keep; all by default. With `...` among them the rest are
            kept too, in the file's order.
        leading: columns that hold the next period's return already, as for `Panel`.
        where: the rows to keep, as a value or values by column: `{"shrcd": [10, 11]}`.
        layout: "crsp" (legacy), "ciz", "compustat", "osap", "jkp", or "plain" for no vendor's
            conventions. By default it is recognised from the columns.
        market, freq, duplicates, date_format, origin, missing_values: as for `Panel`.
        decimal: "." or ",", needed only where numbers such as 1,234 could be read both ways.
        sep, encoding: the separator and the text encoding, where they are not found unaided.
        sheet: an Excel sheet's name or position; the first that holds a table by default.
        threads: how many threads parse the file; all cores by default.

    Examples:
        >>> import pathlib, tempfile, factorkit as fk
        >>> path = pathlib.Path(tempfile.mkdtemp(), "crsp.csv")
        >>> _ = path.write_text("PERMNO,date,PRC,SHROUT\\n10001,19930528,-14.5,2000\\n")
        >>> fk.read_panel(path, freq="M").series("me").tolist()
        [29.0]
    """
    options = FileOptions(decimal, sep, encoding, sheet, threads, missing_values=missing_values)
    roles = {"entity": entity, "time": time}
    leading = [] if leading is None else check_names("leading", leading)
    asked, everything = asked_columns(columns)
    declared = leading if market is None else [*leading, market]
    asked += [name for name in declared if folded(name) not in map(folded, asked)]
    frame, keys, vendor, notes = _load(
        path, roles, asked + [...] * everything, where, layout, options
    )
    if freq is None and vendor:
        freq = vendor.times.get(folded(keys[1]))
    try:
        panel = Panel(
            frame,
            entity=keys[0],
            time=keys[1],
            leading=[Header(frame.columns).spelling(name) for name in leading],
            market=None if market is None else Header(frame.columns).spelling(market),
            freq=freq,
            duplicates=duplicates,
            date_format=date_format,
            origin=origin,
            missing_values=missing_values,
        )
    except InputError as error:
        if not vendor or error.kind != "duplicate-rows":
            raise
        if not everything:  # what tells the rows apart may not have been asked for
            frame, keys, _, _ = _load(path, roles, None, where, layout, options)
        raise InputError(
            f"{error} {explain_repeats(frame, keys)}".strip(), kind=error.kind, count=error.count
        ) from None
    panel.notes = (*notes, *panel.notes)
    return panel
