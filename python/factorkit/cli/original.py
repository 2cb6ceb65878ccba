"""The input as its author wrote it, so that `impute` can change the gaps and nothing else."""

import json
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from factorkit._typing import Bools, Ints
from factorkit.errors import InputError
from factorkit.imputation.result import Imputation
from factorkit.panel import Panel
from factorkit.panel.numbers import matching
from factorkit.panel.readers.cells import Blocks, CellTable
from factorkit.panel.readers.formats import open_table
from factorkit.panel.readers.long import rows_where
from factorkit.panel.readers.selecting import header_of, read_columns
from factorkit.panel.readers.sheets import Sheet
from factorkit.panel.readers.source import FileOptions, find_file

LETTER_CODE = r" *\.?[A-Za-z] *"  # unlike a blank or a dot, it says why the number is missing


class ColumnFills(NamedTuple):
    """One filled column, on the panel's rows."""

    label: str
    position: int | None  # in the file; None if the vendor's layout made it, as it does `me`
    values: np.ndarray
    before: np.ndarray
    whole: bool  # so that a column of integers can hold them


def _spread(values: np.ndarray, rows: Ints, length: int, blank: Any) -> np.ndarray:
    spread = np.full(length, blank, values.dtype)
    spread[rows] = values
    return spread


def _with_values(column: Any, values: np.ndarray, chosen: Bools, whole: bool, sign: str) -> Any:
    """In the column's own type, unless that cannot hold a fraction."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    kind, fills = column.type, pa.array(values, mask=~chosen)
    if pa.types.is_decimal(kind):
        fills = pc.round(fills.cast(pa.float64()), kind.scale)
    elif pa.types.is_string(kind) or pa.types.is_large_string(kind):
        fills = pc.replace_substring(fills.cast(kind), ".", sign)
    elif not (pa.types.is_floating(kind) or (whole and pa.types.is_integer(kind))):
        column = column.cast(kind := pa.float64())
    return pc.if_else(chosen, fills.cast(kind), column)


def _without_pandas_types(table: pa.Table, names: set[str]) -> pa.Table:
    """pandas would turn a column that was widened back into the integers that it remembers."""
    metadata = dict(table.schema.metadata or {})
    if names and b"pandas" in metadata:
        about = json.loads(metadata[b"pandas"])
        about["columns"] = [each for each in about["columns"] if each["field_name"] not in names]
        metadata[b"pandas"] = json.dumps(about).encode()
    return table.replace_schema_metadata(metadata)


def _one_block(texts: pa.ChunkedArray, *_: object) -> Blocks:
    yield pa.table({"": texts})


class Original:
    """Every row and column of a panel's file, with no vendor's conventions applied."""

    def __init__(
        self, path: str, options: FileOptions, panel: Panel, where: Mapping[Hashable, Sequence[Any]]
    ) -> None:
        self.panel, keys = panel, [panel.entity, panel.time]
        self.source = open_table(find_file(path), options, keys, [])
        self.header = header_of(self.source)
        self.keys = [self.header.position(name) for name in keys if name in self.header]
        self.separator = self.source.separator if isinstance(self.source, CellTable) else ","
        self.rows = np.asarray(panel.index)  # where the panel's rows stand in the file
        self.length = 0  # known once the tables have been gone through
        if where:
            given = [*(name for name in keys if name in self.header), *where]
            frame = read_columns(self.source, [], given=given, keys=self.keys, only=())[0]
            self.rows = np.flatnonzero(rows_where(frame, where))[self.rows]

    def _fills(self, result: Imputation, mark: bool) -> Iterator[ColumnFills]:
        for name, column in result.data.items():
            position = self.header.position(name) if name in self.header else None
            label = str(name if position is None else self.header.names[position])
            if mark and f"{label}_filled" in self.header:
                raise InputError(
                    f"The file has a column '{label}_filled'. Rename it or drop --mark."
                )
            values, before = column.to_numpy(), self.panel.stored(name, [])
            yield ColumnFills(
                label, position, values, before, not (values > np.floor(values)).any()
            )

    def _filled_blocks(self, every: list[ColumnFills], mark: bool, sign: str) -> Iterator[pa.Table]:
        source = self.source
        for table in source.blocks(range(len(source.names)), []):
            columns, names = table.columns, table.column_names
            if isinstance(source, CellTable):
                names = [str(name) for name in source.names]
            low, high = np.searchsorted(self.rows, [self.length, self.length + len(table)])
            rows, retyped = self.rows[low:high] - self.length, set()
            for label, at, values, before, whole in every:
                filled = np.isnan(before[low:high]) & ~np.isnan(values[low:high])
                values = _spread(values[low:high], rows, len(table), np.nan)
                filled = _spread(filled, rows, len(table), False)
                if at is None:
                    made = pa.nulls(len(table), pa.float64() if sign == "." else pa.string())
                    columns.append(_with_values(made, values, ~np.isnan(values), False, sign))
                    names.append(label)
                else:
                    columns[at] = _with_values(columns[at], values, filled, whole, sign)
                    retyped |= {names[at]} if columns[at].type != table.field(at).type else set()
                if mark:
                    columns.append(pa.array(filled))
                    names.append(f"{label}_filled")
            self.length += len(table)
            filled_table = pa.table(columns, names=names, metadata=table.schema.metadata)
            yield _without_pandas_types(filled_table, retyped)

    def _typed(self, source: CellTable, at: int, texts: pa.ChunkedArray) -> Any:
        """A sheet's dates as dates; and numbers, where they say all that the text does."""
        if isinstance(source, Sheet) and (kind := source.date_type(at)):
            return texts.cast(kind)
        if texts.type == pa.string() and not matching(texts, LETTER_CODE).any():
            with suppress(InputError):
                column = source.convert(partial(_one_block, texts), [at], self.keys, [])[at]
                if column.dtype.kind == "f" and matching(texts.drop_null(), r"-?\d{1,15}").all():
                    return texts.cast(pa.int64())
                if column.dtype.kind in "fib":
                    return pa.array(column, from_pandas=True)
        return texts

    def tables(self, result: Imputation, *, mark: bool, typed: bool) -> Iterator[pa.Table]:
        """The file with its fills, some rows at a time. `typed` turns its text into numbers."""
        source, every = self.source, list(self._fills(result, mark))
        if not isinstance(source, CellTable):
            yield from self._filled_blocks(every, mark, ".")
            return
        source.read(
            [each.position for each in every if each.position is not None] or self.keys, (), []
        )
        sign = source.options.decimal or ("," if "," in source.decimal_signs else ".")
        if not typed:
            yield from self._filled_blocks(every, mark, sign)
            return
        if sign == ",":
            source.options = replace(source.options, decimal=sign)
        table = pa.concat_tables(self._filled_blocks(every, mark, sign))
        names = [*map(str, self.header.names), *table.column_names[len(source.names) :]]
        source.names = list(names)
        yield pa.table([self._typed(source, *pair) for pair in enumerate(table.columns)], names)
