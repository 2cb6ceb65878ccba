"""The panel: a long table with one row per entity and period, and what is known of its columns."""

import copy
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, get_args

import numpy as np
import pandas as pd

from factorkit._checks import (
    check_integer,
    check_memory,
    check_names,
    check_number,
    check_option,
    some,
)
from factorkit._display import Result, Summary, plots
from factorkit._kernels import kernels
from factorkit._typing import Notes, Table
from factorkit.errors import InputError
from factorkit.panel import transforms
from factorkit.panel.blocks import period_spans, take_columns
from factorkit.panel.columns import (
    COPY_ON_WRITE,
    as_frame,
    column_kind,
    get_column,
    take_labels,
)
from factorkit.panel.contents import PanelColumns
from factorkit.panel.records import ColumnRecord
from factorkit.panel.reshape import Groups, Statistic
from factorkit.panel.rows import LONGEST_LAG, Duplicates


class Panel(PanelColumns, Result):
    """A long table with one row per entity and calendar period. It never changes once built.

    Args:
        frame: a pandas, polars or Arrow table, in any row order. It is not modified.
        entity, time: the columns or index levels that identify a row.
        freq: "D" (trading days), "W", "M", "Q", "Y", a multiple such as "6M" or "2W", bars such as
            "h" or "5min", or "index" for plain period numbers; optional where the dates make it
            clear.
        duplicates: "raise", or keep the "first" or "last" row of a repeated key.
        date_format: a `strptime` format, for text dates that could be read two ways.
        origin: what bare numbers count from: "sas", "stata-days", "stata-months", "r", "excel".
        missing_values: numbers that stand for a missing value in any column, such as -99.99.
        leading: columns that hold the next period's value, such as next month's return. They are
            studied at `lag=0`, and are never predictors.
        market: a column that says which stocks share their trading days. By default the rows
            themselves show it.

    Examples:
        >>> import pandas as pd, factorkit as fk
        >>> frame = pd.DataFrame({"id": 7, "date": [199301, 199302, 199304], "bp": [0.5, 0.6, 0.8]})
        >>> fk.Panel(frame, entity="id", time="date").lag("bp")["bp"].tolist()
        [nan, 0.5, nan]
    """

    def __init__(
        self,
        frame: Table,
        *,
        entity: Hashable,
        time: Hashable,
        freq: str | None = None,
        duplicates: Duplicates = "raise",
        date_format: str | None = None,
        origin: str | None = None,
        missing_values: float | Sequence[float] = (),
        leading: Hashable | Sequence[Hashable] = (),
        market: Hashable = None,
    ) -> None:
        self.missing_values = tuple(
            check_number("missing_values", code) for code in np.atleast_1d(missing_values).tolist()
        )
        data = as_frame(frame)
        if not COPY_ON_WRITE and isinstance(frame, pd.DataFrame):
            data = data.copy()
        carried = self._take_record(data)
        super().__init__(
            data,
            entity,
            time,
            freq=freq,
            duplicates=duplicates,
            date_format=date_format,
            origin=origin,
            market=market,
        )
        self._start_records(carried, [] if leading is None else check_names("leading", leading))

    def to_pandas(self) -> pd.DataFrame:
        """The long frame in the input's row order, with the time as calendar periods.

        What is known of fills and leads goes with it, in `attrs`.
        """
        frame = self._frame.copy(deep=not COPY_ON_WRITE)
        if self.missing_values:
            for name in self.columns:
                if frame[name].dtype.kind in "fi":
                    frame[name] = self.stored(name, [], "plain")
        levels = [name for name in (self.entity, self.time) if name not in frame.columns]
        if levels:
            frame = frame.reset_index(levels)
        frame[self.time] = self.periods.take(self.to_input_order(self.period_codes()))
        return self.stamp(frame)

    def summary(self) -> Summary:
        facts = {
            "Rows": len(self),
            f"Entities ({self.entity})": len(self.entities),
            f"Periods ({self.time})": (
                f"{len(self.periods):,} at freq={self.freq}, "
                f"{self.periods[0]} to {self.periods[-1]}"
            ),
            "Columns": some(self.columns, 20),
        }
        if self.markets is not None and len(self.markets.closed) > 1:
            facts["Trading calendars"] = len(self.markets.closed)
        if self.stray_periods.any():
            facts["Closed, but for a few stocks"] = some(self.periods[self.stray_periods], 3)
        if leading := [name for name in self.columns if name in self.leading]:
            facts["Of the next period"] = some(leading, 20)
        ahead = [name for name in self.columns if self.record(name).lookahead]
        notes = [f"Filled with later data: {some(ahead, 20)}."] if ahead else []
        return Summary("Panel", facts, notes=[*self.notes, *notes])

    def tidy(self) -> pd.DataFrame:
        """A row for each column: its type, its share of gaps, and what is known of its timing."""
        rows = {}
        for name in self.columns:
            column, record = get_column(self._frame, name), self.record(name)
            rows[name] = (
                str(column.dtype),
                self.labels(name).isna().mean(),
                record.method,
                record.lookahead,
                record.leading,
            )
        labels = ["dtype", "missing", "filled_by", "lookahead", "leading"]
        return pd.DataFrame(
            rows.values(), pd.Index(rows, name="column", tupleize_cols=False), labels
        )

    def plot(self, ax: Any = None) -> Any:
        """The number of entities in each period."""
        counts = pd.DataFrame({"entities": np.diff(self.offsets)}, self.periods)
        return plots.lines(counts, title="Entities by period", ax=ax)

    def lag(self, columns: Any, periods: int = 1) -> pd.DataFrame:
        """Each entity's values `periods` earlier by calendar, missing after a gap.

        The frame has the input's rows, so `frame["bp_1"] = panel.lag("bp")` is right.
        """
        names = check_names("columns", columns)
        size = sum(get_column(self._frame, name).nbytes for name in names) + 24 * len(self)
        check_memory(size, "This lag", "Take fewer columns at a time.")
        earlier = self.lagged_rows(check_integer("lag", periods, 0, LONGEST_LAG))
        rows = earlier
        if not self.is_sorted:
            kernels.unsort_rows(self.order, earlier, rows := np.empty_like(earlier))
        lagged, records = {}, {}
        for name in names:
            column, record = get_column(self._frame, name), self.record(name)
            numeric = column.dtype.kind in ("fi" if self.missing_values else "f")
            if numeric:
                values = self.stored(name, [], "plain")
                lagged[name] = take_columns([values], rows)[0].astype(values.dtype, copy=False)
            else:
                lagged[name] = take_labels(column, rows)
            records[name] = record.lagged(earlier) if periods and record else record
        return self.stamp(pd.DataFrame(lagged, index=self.index, copy=False), records)

    def rank(self, columns: Any, *, threads: int | None = None) -> "Panel":
        """A panel with these columns as centred ranks within each period, from -0.5 to 0.5."""
        return self._transform(columns, transforms.centred_ranks, threads)

    def winsorize(
        self, columns: Any, *, lower: float = 0.01, upper: float = 0.99, threads: int | None = None
    ) -> "Panel":
        """A panel with these columns clipped to the given quantiles within each period."""
        lower = check_number("lower", lower, 0, 1)
        upper = check_number("upper", upper, lower, 1)
        clip = partial(transforms.winsorized, lower=lower, upper=upper)
        return self._transform(columns, clip, threads)

    def standardize(self, columns: Any, *, threads: int | None = None) -> "Panel":
        """A panel with these columns at mean 0 and standard deviation 1 within each period."""
        return self._transform(columns, transforms.standardized, threads)

    def _transform(
        self, columns: Any, transform: transforms.Transform, threads: int | None
    ) -> "Panel":
        names = check_names("columns", columns)
        notes: Notes = []
        given = [self.stored(name, notes) for name in names]
        size = sum(column.nbytes for column in given)
        check_memory(size, "This transform", "Take fewer columns at a time.")
        values = transforms.within_periods(transform, given, self.order, self.offsets, threads)
        changed = self.with_columns(
            {
                name: pd.Series(each, self.index, copy=False)
                for name, each in zip(names, values, strict=True)
            },
            records={name: ColumnRecord() for name in names},
            notes=notes,
        )
        changed._transformed |= frozenset(names)
        return changed

    def with_columns(
        self,
        columns: Mapping[Hashable, Any],
        *,
        records: Mapping[Hashable, ColumnRecord] | None = None,
        notes: Iterable[str] = (),
    ) -> "Panel":
        """A panel with columns added or replaced; each has one value per row of the input.

        A replaced column keeps its record of fills and leads. The record that a Series carries is
        added to it, or else the one in `records`.
        """
        changed = copy.copy(self)
        changed._put_columns(columns, records or {})
        changed.notes = tuple(dict.fromkeys([*self.notes, *notes]))
        return changed

    def wide(self, column: Hashable) -> pd.DataFrame:
        """One numeric column as a table of periods by entities, with NaN where there is no row.

        A leading column is dated by the period in which it was earned, so that it meets the right
        factors.
        """
        values, shape = self.stored(column, []), (len(self.periods), len(self.entities))
        size = shape[0] * shape[1] * values.itemsize
        check_memory(size, "This wide table", "Take fewer entities, or resample first.")
        table = np.full(shape, np.nan, values.dtype)
        for first, last in period_spans(self.offsets, transforms.CACHED_CELLS):
            rows = slice(self.offsets[first], self.offsets[last])
            starts = np.repeat(
                np.arange(first, last) * shape[1], np.diff(self.offsets[first : last + 1])
            )
            table.ravel()[starts + self.entity_codes[rows]] = values.take(self.order[rows])
        if not self.record(column).leading:
            return pd.DataFrame(table, self.periods, self.entities, copy=False)
        dated = pd.DataFrame(table, self.later_periods(), self.entities, copy=False)
        return dated[~self.stray_periods]

    def resample(
        self,
        freq: str,
        how: Statistic | Mapping[Hashable, Statistic] = "last",
        *,
        min_periods: int = 1,
    ) -> "Panel":
        """A panel of longer periods, each summarising the entity's values within it.

        Args:
            freq: the longer period, such as "M".
            how: one statistic for every column, or one for each column to keep: "last", "first",
                "mean", "sum", "min", "max", "std", "count", or "compound" for returns. Gaps are
                skipped. Under one statistic, columns of labels keep their last.
            min_periods: with fewer values than this, the result is missing.

        Examples:
            >>> import pandas as pd, factorkit as fk
            >>> frame = pd.DataFrame({"id": 7, "date": [199301, 199302, 199303], "ret": 0.1})
            >>> quarters = fk.Panel(frame, entity="id", time="date").resample("Q", "compound")
            >>> quarters.to_pandas()["ret"].round(3).tolist()
            [0.331]
        """
        fewest = check_integer("min_periods", min_periods, 1)
        if not isinstance(how, Mapping):
            check_option("how", how, get_args(Statistic))
            labels = how if how in ("first", "count") else "last"
            how = {n: how if self._is_number(n) else labels for n in self.columns}
        groups = Groups(self, freq)
        notes = list(self.notes)
        columns: dict[Hashable, Any] = {
            self.entity: self.entities.take(groups.entity_codes),
            self.time: groups.calendar.periods.take(groups.period_codes),
        }
        records = {}
        for name, statistic in how.items():
            check_option(f"how[{name!r}]", statistic, get_args(Statistic))
            self._check_not_key(name)
            columns[name] = self._resampled(name, statistic, groups, fewest, notes)
            records[name] = record = self.record(name)
            if record.leading:
                raise InputError(
                    f"Column {name!r} holds the next period's value, which would reach across the "
                    "end of a longer period. Leave it out of how=, or lag it by one period first.",
                    kind="look-ahead",
                    columns=[name],
                )
            if (filled := self.filled_cells(name)) is not None:
                picked = statistic if statistic in ("first", "last") else "max"
                cells = np.packbits(groups.statistic(filled.astype(np.float64), picked, 1) > 0)
                records[name] = replace(record, cells=cells)
        frame = pd.DataFrame(columns, copy=False)
        longer = Panel(frame, entity=self.entity, time=self.time, freq=groups.calendar.freq)
        longer.notes = tuple(dict.fromkeys(notes))
        return longer.with_records(records)

    def _is_number(self, name: Hashable) -> bool:
        column = get_column(self._frame, name)
        return column.dtype.kind != "b" and column_kind(column) == "number"

    def _resampled(
        self, name: Hashable, how: Statistic, groups: Groups, fewest: int, notes: Notes
    ) -> Any:
        column = get_column(self._frame, name)
        is_picked = how in ("first", "last", "count")
        keeps_type = is_picked and column.dtype.kind in "iub" and not self.missing_codes(name)
        if keeps_type or column_kind(column) != "number":
            return groups.pick(self.labels(name), name, how, fewest)
        stored = self.stored(name, notes, "return" if how == "compound" else "value")
        values = groups.statistic(take_columns([stored], self.order)[0], how, fewest)
        return values if how == "count" else values.astype(stored.dtype, copy=False)


def check_panel(panel: object) -> Panel:
    if not isinstance(panel, Panel):
        raise InputError(
            f"Expected a Panel, not a {type(panel).__name__}. Build one with "
            "fk.Panel(frame, entity=..., time=...) or fk.read_panel(path, ...)."
        )
    return panel
