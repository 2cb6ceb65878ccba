"""Wide tables of minutes, cut into sessions with every bar in its place."""

import datetime
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from factorkit._checks import check_memory, check_names, some, suggest
from factorkit._typing import Floats, Ints, Notes, Table
from factorkit.errors import InputError, Note
from factorkit.panel import as_frame, indexed_frame, numeric_matrix
from factorkit.panel.columns import Role

LARGEST_RETURN = 1e100  # so that no sum of squares overflows


@dataclass(frozen=True, eq=False)
class Session:
    """One unbroken stretch of trading, from its first bar to its last."""

    label: Hashable
    index: pd.Index
    values: Floats  # bars by assets; NaN in a skipped bar
    rows: Ints  # each bar's row in the input; -1 for a skipped bar


@dataclass(frozen=True, eq=False)
class Sessions:
    """A table's sessions, in order of time."""

    index: pd.Index  # the table's own
    assets: pd.Index
    bar: pd.Timedelta | None  # None where the rows are simply taken as neighbours
    days: Sequence[Session]

    def to_frame(self) -> pd.DataFrame:
        values, rows = [day.values for day in self.days], [day.rows for day in self.days]
        return in_input_order(values, rows, self.index, self.assets)


def in_input_order(
    blocks: Sequence[np.ndarray], rows: Sequence[Ints], index: pd.Index, columns: pd.Index
) -> pd.DataFrame:
    """One array of bars per session, as a frame in the row order of the input."""
    out = np.empty((len(index), len(columns)), blocks[0].dtype)
    for block, places in zip(blocks, rows, strict=True):
        out[places[places >= 0]] = block[places >= 0]
    return pd.DataFrame(out, index, columns, copy=False)


def label_ranks(assets: pd.Index) -> Ints:
    """Each asset's place in the order of labels, which settles ties whatever the caller's order."""
    try:
        order = assets.astype(object).argsort() if assets.dtype == "category" else assets.argsort()
    except TypeError:
        order = np.argsort([f"{type(label).__name__} {label}" for label in assets])
    return np.argsort(order)


def find_targets(targets: object, assets: pd.Index) -> Ints:
    """The positions among `assets` of the chosen labels; all of them for None."""
    if targets is None:
        return np.arange(len(assets))
    labels = check_names("targets", targets)
    places = assets.get_indexer(labels)
    if not labels:
        raise InputError("targets is empty. Name some assets, or leave it out to forecast all.")
    if unknown := [label for label, place in zip(labels, places, strict=True) if place < 0]:
        raise InputError(
            f"targets names {some(map(repr, unknown))}, not among the assets."
            f"{suggest(unknown[0], assets)}"
        )
    return places


def check_bar(bar: Any) -> pd.Timedelta | None:
    if bar is None:
        return None
    spelled = isinstance(bar, str) and not bar.strip().isdigit()
    if spelled or isinstance(bar, datetime.timedelta | np.timedelta64):
        try:
            if (length := pd.Timedelta(bar)) > pd.Timedelta(0):
                return length
        except ValueError:
            pass
    raise InputError(f"bar must be a length of time such as '1min' or '5s', not {bar!r}.")


def check_timezone(timezone: Any) -> datetime.tzinfo | None:
    try:
        return pd.Timestamp(0, tz=timezone).tz
    except (KeyError, ValueError, TypeError):
        raise InputError(
            f"timezone={timezone!r} is not known. Name one such as 'America/New_York'."
        ) from None


def as_times(values: pd.Index) -> pd.DatetimeIndex | None:
    """Stamps from datetimes, periods or ISO text; None where the values only number the rows."""
    if values.hasnans:
        raise InputError(f"Row {values.isna().argmax():,} has no time. Drop it or give it one.")
    if isinstance(values, pd.DatetimeIndex):
        return values
    if isinstance(values, pd.PeriodIndex):
        return values.to_timestamp()
    if values.dtype.kind in "iuf":
        return None
    try:
        if values.dtype.kind == "M":
            return pd.DatetimeIndex(values)
        return pd.DatetimeIndex(pd.to_datetime(values.astype(object), format="ISO8601"))
    except (ValueError, TypeError):
        raise InputError(
            f"Times such as {values[0]!r} are not all written like '2020-01-02 09:31' in one time "
            "zone. Convert them with pandas.to_datetime, giving their format."
        ) from None


def instants(bars: pd.DatetimeIndex) -> np.ndarray:
    """As NumPy's times, which are in UTC if there is a zone."""
    return bars.asi8.view(f"M8[{bars.unit}]")


def calendar_days(times: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """The day of each stamp on the clock of its own time zone."""
    return times.tz_localize(None).normalize()


def usual_bar(steps: Sequence[Ints], unit: str) -> pd.Timedelta | None:
    """The most common step. None for days and longer, which the calendar spaces unevenly."""
    distinct, counts = np.unique(np.concatenate(steps), return_counts=True)
    if len(distinct) and (bar := pd.Timedelta(distinct[counts.argmax()], unit)).days < 1:
        return bar
    return None


def off_the_grid(earlier: object, later: object, bar: object) -> InputError:
    return InputError(
        f"{later} is not a whole number of bars of {bar} after {earlier}. Give the length of a "
        "bar with bar=, or round the times down to their bar."
    )


def check_returns(values: Floats, assets: pd.Index, role: Role = "return") -> None:
    """Refuse infinite values; the last axis of `values` runs over `assets`."""
    if (huge := np.abs(values) > LARGEST_RETURN).any():
        place = tuple(np.argwhere(huge)[0])
        raise InputError(
            f"{assets[place[-1]]!r} has a {role} of {values[place]:g}. Look for a zero price, and "
            f"set such {role}s to NaN.",
            columns=[assets[place[-1]]],
        )


def minute_values(frame: pd.DataFrame, notes: Notes, role: Role = "return") -> Floats:
    """The frame as float64. An infinite value is refused, as it would spoil whole windows."""
    if all(isinstance(kind, np.dtype) and kind.kind == "f" for kind in set(frame.dtypes)):
        # In one block: a table from Arrow has a block per column, which makes each pass slow.
        frame = pd.DataFrame(frame.to_numpy(np.float64), columns=frame.columns, copy=False)
    floats = frame.select_dtypes("floating")
    check_returns(floats.to_numpy(np.float64, na_value=np.nan), floats.columns, role)
    return numeric_matrix(frame, notes, role)


def _session_labels(sessions: Any, frame: pd.DataFrame) -> pd.Index:
    if isinstance(sessions, pd.Series) and not sessions.index.equals(frame.index):
        if not sessions.index.is_unique:
            raise InputError("sessions has another index than the table. Give both the same one.")
        if not isinstance(sessions.index, pd.RangeIndex):
            sessions = sessions.reindex(frame.index)
    if np.ndim(sessions) != 1 or len(sessions) != len(frame):
        raise InputError(
            f"sessions must give a label to each of the {len(frame):,} rows, or name a column."
        )
    labels = pd.Index(sessions)
    if labels.hasnans:
        raise InputError(f"sessions has no label for {frame.index[labels.isna()][0]}. Give it one.")
    return labels


def _frame_and_labels(table: Table, sessions: Any) -> tuple[pd.DataFrame, pd.Index | None]:
    if sessions is not None and np.ndim(sessions) == 0:
        frame = as_frame(table, "The table")
        if sessions not in frame.columns:
            raise InputError(
                f"sessions={sessions!r} is not a column. Name one, or give a label for each row."
            )
        table, sessions = frame.drop(columns=sessions), frame[sessions].array
    frame = indexed_frame(table, "The table")
    return frame, None if sessions is None else _session_labels(sessions, frame)


def _rows_by_session(index: pd.Index, clock: Ints, labels: pd.Index) -> list[Ints]:
    codes = pd.factorize(labels)[0]
    # Row numbers may start again in each session; times may not.
    if isinstance(index, pd.DatetimeIndex) or index.is_unique:
        order = np.argsort(clock, kind="stable")
    else:
        order = np.lexsort((clock, codes))
    groups = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
    for rows in groups:
        if len(repeats := np.flatnonzero(np.diff(clock[rows]) == 0)):
            raise InputError(
                f"There are two rows for {index[rows[repeats[0]]]}. Keep one; or, if the table is "
                "long, with a row for each asset and time, pass it to read_bars.",
                kind="duplicate-rows",
                count=len(repeats),
            )
    if (broken := (firsts := labels[[rows[0] for rows in groups]]).duplicated()).any():
        raise InputError(
            f"Session {firsts[broken][0]!r} is interrupted by another. Give each unbroken stretch "
            "of trading a label of its own."
        )
    return groups


def _on_grid(
    label: Hashable, index: pd.Index, values: Floats, rows: Ints, bar: pd.Timedelta | None
) -> Session:
    # Rows in order are a slice, which pandas and NumPy take several times as quickly.
    own = slice(rows[0], rows[-1] + 1) if (np.diff(rows) == 1).all() else rows
    index, values = index[own], np.array(values[own], order="C")
    if bar is None:
        return Session(label, index, values, rows)
    times = instants(index)
    places, rest = np.divmod(times - times[0], bar.to_timedelta64())
    if len(stray := np.flatnonzero(rest)):
        raise off_the_grid(index[stray[0] - 1], index[stray[0]], bar)
    bars = int(places[-1]) + 1
    check_memory(64 * bars * values.shape[1], f"A session of {bars:,} bars", "Check bar=.")
    if bars == len(rows):
        return Session(label, index, values, rows)
    padded, sources = np.full((bars, values.shape[1]), np.nan), np.full(bars, -1)
    padded[places], sources[places] = values, rows
    index = pd.date_range(index[0], periods=bars, freq=bar, unit=index.unit, name=index.name)
    return Session(label, index, padded, sources)


def split_sessions(
    table: Table, notes: Notes, *, sessions: Any = None, bar: Any = None, role: Role = "return"
) -> Sessions:
    """Cut a table of minutes by assets into sessions, by default its calendar days.

    `sessions` is a label per row or the name of a column of them. `bar` defaults to the most common
    step between times. Rows that have no times are taken as neighbouring bars.
    """
    frame, labels = _frame_and_labels(table, sessions)
    times, bar = as_times(frame.index), check_bar(bar)
    if times is None:
        if bar is not None or (labels is None and np.abs(frame.index).max() >= 1e9):
            raise InputError(
                f"The rows are labelled by numbers such as {frame.index[0]}, which do not say when "
                "a day ends. Convert them with pandas.to_datetime, giving their unit or format."
            )
        index, clock = frame.index, frame.index.to_numpy()
        labels = pd.Index(np.zeros(len(frame), int)) if labels is None else labels
    else:
        index, clock = times, times.asi8
        labels = calendar_days(times) if labels is None else labels
    groups = _rows_by_session(index, clock, labels)
    if times is not None and bar is None:
        bar = usual_bar([np.diff(clock[rows]) for rows in groups], times.unit)
        if bar is None and len(groups) < len(frame):
            text = "Rows a day or more apart count as neighbouring bars, whatever the gap."
            notes.append(Note(text, "uneven-bars"))
    values = minute_values(frame, notes, role)
    days = [_on_grid(labels[rows[0]], index, values, rows, bar) for rows in groups]
    if skipped := sum(len(day.rows) for day in days) - len(frame):
        text = f"{skipped:,} skipped bars of {bar} count as missing."
        notes.append(Note(text, "skipped-bars", skipped))
    return Sessions(frame.index, frame.columns, bar, days)
