"""A panel's columns: their values as estimators read them, and their records."""

import copy
import threading
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from factorkit._typing import Bools, Floats, Ints, Notes
from factorkit.errors import InputError
from factorkit.panel import carrying
from factorkit.panel.blocks import ColumnBlocks, take_codes, take_columns
from factorkit.panel.carrying import Reader
from factorkit.panel.columns import (
    COPY_ON_WRITE,
    Role,
    category_codes,
    get_column,
    stored_values,
    without_codes,
)
from factorkit.panel.records import RECORD_KEY, VENDOR_LEADS, ColumnRecord, cells_at, combined
from factorkit.panel.rows import PanelRows

_recognising = threading.Lock()  # threads may share a panel


class PanelColumns(PanelRows):
    """The part of `Panel` that serves estimators. Arrays are in sorted order unless they say so."""

    missing_values: tuple[float, ...]
    _records: dict[Hashable, ColumnRecord]
    _examined: set[Hashable]  # looked for among the fills that the process remembers
    _transformed: frozenset[Hashable] = frozenset()

    @property
    def columns(self) -> list[Hashable]:
        """Every column but the entity and the time."""
        return [name for name in self._frame.columns if name not in (self.entity, self.time)]

    def series(self, name: Hashable) -> pd.Series:
        """A column as it was given, in input order."""
        column, record = get_column(self._frame, name), self._records.get(name)
        if record and (record.lookahead or record.leading):
            if name not in self._stamps:
                ledger = carrying.write_ledger(self, {name: column}, {name: record})
                self._stamps[name] = carrying.to_text(ledger)
            column = column.copy(deep=False)
            column.attrs[RECORD_KEY] = self._stamps[name]
        return column

    def missing_codes(self, name: Hashable) -> tuple[float, ...]:
        """The numbers that mark a gap in this column: none once it holds, say, ranks."""
        return () if name in self._transformed else self.missing_values

    def stored(self, name: Hashable, notes: Notes, role: Role = "value") -> np.ndarray:
        """A numeric column in input order, as float32 or float64, usually without a copy."""
        return stored_values(get_column(self._frame, name), notes, role, self.missing_codes(name))

    def source(self, name: Hashable, notes: Notes, role: Role = "value") -> Floats:
        """As `stored`, but always float64."""
        return self.stored(name, notes, role).astype(np.float64, copy=False)

    def blocks(
        self, names: Sequence[Hashable], notes: Notes, *, lag: int = 0, role: Role = "value"
    ) -> ColumnBlocks:
        """A reader of these columns as they stood `lag` periods earlier."""
        columns = [self.stored(name, notes, role) for name in names]
        return ColumnBlocks(columns, self.input_rows(lag), self.offsets)

    def matrix(
        self, names: Sequence[Hashable], notes: Notes, *, lag: int = 0, role: Role = "value"
    ) -> Floats:
        """A fresh array of columns by sorted rows, as they stood `lag` periods earlier."""
        rows = self.input_rows(lag)
        out = np.empty((len(names), len(self)))
        for name, values in zip(names, out, strict=True):
            take_columns([self.stored(name, notes, role)], rows, values[None])
        return out

    def column(self, name: Hashable, notes: Notes, *, lag: int = 0, role: Role = "value") -> Floats:
        return self.matrix([name], notes, lag=lag, role=role)[0]

    def labels(self, name: Hashable) -> pd.Series:
        """A column of any type in input order, with gaps in place of the missing-value codes."""
        return without_codes(get_column(self._frame, name), self.missing_codes(name))

    def categories(self, name: Hashable, *, lag: int = 0) -> tuple[Ints, pd.Index]:
        """Codes (-1 where missing) as they stood `lag` periods earlier, and their levels."""
        codes, levels = category_codes(self.labels(name))
        return take_codes(codes, self.input_rows(lag)), levels

    def _check_not_key(self, name: Hashable) -> None:
        if name in (self.entity, self.time):
            raise InputError(
                f"{name!r} is a key of the panel. Build a new Panel to change it.", columns=[name]
            )

    def _on_rows(self, name: Hashable, values: Any) -> pd.Series:
        self._check_not_key(name)
        if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
            values = values.iloc[:, 0]
        if np.shape(values) != (len(self),):
            raise InputError(
                f"Column {name!r} has shape {np.shape(values)}, but the panel has "
                f"{len(self):,} rows. Give one value per row.",
                columns=[name],
            )
        if not isinstance(values, pd.Series):
            frozen = isinstance(values, np.ndarray) and not values.flags.writeable  # safe to share
            return pd.Series(values, self.index, copy=not frozen)
        if values.index.equals(self.index):
            return values.copy(deep=not COPY_ON_WRITE)
        if not (self.index.is_unique and self.index.isin(values.index).all()):
            raise InputError(
                f"Column {name!r} is a Series whose labels are not the panel's. Build it "
                "on panel.index, or pass an array in the panel's row order.",
                columns=[name],
            )
        return values.reindex(self.index)

    def _put_columns(
        self, columns: Mapping[Hashable, Any], records: Mapping[Hashable, ColumnRecord]
    ) -> None:
        """For a fresh shallow copy of a panel."""
        given = {name: self._on_rows(name, columns[name]) for name in columns}
        known = {name: self.record(name) for name in given if name in self._frame.columns}
        readers: dict[str, Reader] = {}
        added = dict(records)
        for name, column in given.items():
            if (text := self._take_record(column)) and name not in records:
                if text not in readers:
                    readers[text] = Reader(carrying.from_text(text), self, self._frame)
                record = readers[text].resolve(column)
                # It may inherit look-ahead from inputs that only share their names with its own.
                is_causal = record.inputs and not record.lookahead
                added[name] = replace(record, judged=True) if is_causal else record
        bare = [name for name in given if name not in added and not known.get(name)]
        if bare and any(record.lookahead or record.leading for record in self._records.values()):
            # An array carries no record, but may well have been computed from these columns.
            ledger = carrying.write_ledger(
                self, {n: self._frame[n] for n in self.columns}, self._records
            )
            reader = Reader(ledger, self, self._frame)
            added |= {name: reader.resolve(given[name].rename(None)) for name in bare}
        attrs = self._frame.attrs
        self._frame = pd.DataFrame({**dict(self._frame.items()), **given}, self.index, copy=False)
        self._frame.attrs = attrs
        self._transformed = self._transformed.difference(given)
        self._records = {**self._records, **known}
        self._examined = {*self._examined.difference(given), *records}
        self._add_records({**dict.fromkeys(given, ColumnRecord()), **added})

    # The records.

    @staticmethod
    def _take_record(table: pd.DataFrame | pd.Series) -> str | None:
        """Left on a table that the panel holds, it would outlive the values that it describes."""
        text = table.attrs.get(RECORD_KEY)
        if text is not None:
            table.attrs = {key: value for key, value in table.attrs.items() if key != RECORD_KEY}
        return text

    def _start_records(self, carried: str | None, leading: list[Hashable]) -> None:
        self._records, self._examined = {}, set()
        self._stamps: dict[Hashable, str] = {}
        self._readers: dict[carrying.Ledger, Reader] = {}
        if carried is not None:
            columns = {name: self._frame[name] for name in self.columns}
            reader = Reader(carrying.from_text(carried), self, self._frame)
            self._records = reader.resolve_all(columns)
        for name in leading:
            self._check_not_key(get_column(self._frame, name).name)
        vendors = [name for name in self.columns if str(name).strip().lower() in VENDOR_LEADS]
        self._add_records(dict.fromkeys([*leading, *vendors], ColumnRecord(leading=True)))
        self._remember(self._records)

    def _add_records(self, records: Mapping[Hashable, ColumnRecord]) -> None:
        """A fill inherits the look-ahead of its inputs."""
        updated = dict(self._records)
        helpers = {}
        for name, record in records.items():
            if record.inputs not in helpers:
                used = [self._records.get(each, ColumnRecord()) for each in record.inputs]
                ahead = any(each.lookahead or each.leading for each in used)
                helpers[record.inputs] = ColumnRecord(
                    ahead, frozenset().union(*(each.inputs for each in used))
                )
            own = self._records.get(name, ColumnRecord())
            updated[name] = combined([own, record, helpers[record.inputs]])
        self._records, self._stamps = updated, {}
        self._remember(name for name in records if updated[name].lookahead and name in self._frame)

    def _remember(self, names: Iterable[Hashable]) -> None:
        if columns := {n: self._frame[n] for n in names if self._records[n].cells is not None}:
            carrying.remember(carrying.write_ledger(self, columns, self._records))

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_readers": {}}

    def __copy__(self) -> Self:
        """Copies have the same rows, so they share the readers."""
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__, _examined=set(self._examined))
        return twin

    def _bare_rows(self) -> PanelRows:
        """For a reader that the panel keeps, which must not keep the panel's columns alive."""
        rows = object.__new__(PanelRows)
        keys = ("entity_texts", "period_texts", "order", "offsets", "entity_codes")
        rows.__dict__.update({key: getattr(self, key) for key in keys})
        return rows

    def _recognise(self, name: Hashable) -> ColumnRecord:
        for ledger in carrying.remembered():
            if (reader := self._readers.get(ledger)) is None:
                reader = self._readers[ledger] = Reader(ledger, self._bare_rows())
            if (source := reader.copy_of(self._frame[name])) is not None:
                return ledger.records[source]
        return ColumnRecord()

    def record(self, name: Hashable) -> ColumnRecord:
        """What is known of a column's timing."""
        if name not in self._examined and name in self._frame.columns:
            with _recognising:
                own = self._records.get(name, ColumnRecord())
                if not own.filled and (found := self._recognise(name)):
                    self._records = {**self._records, name: replace(found, leading=own.leading)}
                self._examined.add(name)
        return self._records.get(name, ColumnRecord())

    def with_records(self, records: Mapping[Hashable, ColumnRecord]) -> Self:
        """A panel that knows this too."""
        changed = copy.copy(self)
        changed._add_records(records)
        return changed

    def filled_cells(self, name: Hashable, rows: Ints | None = None) -> Bools | None:
        """Which of these sorted rows (default: all) were filled; None if none is known to be."""
        if (cells := self.record(name).cells) is None:
            return None
        if rows is None:
            return np.unpackbits(cells, count=len(self)).view(bool)
        return cells_at(cells, rows)

    def stamp(
        self, frame: pd.DataFrame, records: Mapping[Hashable, ColumnRecord] | None = None
    ) -> pd.DataFrame:
        """Put records, by default the panel's own, on a new frame that has the input's rows."""
        names = [name for name in frame.columns if name not in (self.entity, self.time)]
        if records is None:
            records = {name: self.record(name) for name in names}
        if any(records.get(name) for name in names):
            # Read through a copy, or pandas 2 would cache these columns without the record.
            columns = {
                name: column for name, column in frame.copy(deep=False).items() if name in names
            }
            ledger = carrying.write_ledger(self, columns, records)
            carrying.remember(ledger)
            frame.attrs[RECORD_KEY] = carrying.to_text(ledger)
        return frame

    @property
    def leading(self) -> frozenset[Hashable]:
        """The columns that hold the next period's value."""
        return frozenset(name for name, record in self._records.items() if record.leading)
