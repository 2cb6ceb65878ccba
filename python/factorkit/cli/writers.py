"""Arrow tables, a block of rows at a time, as a CSV or Parquet file."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from factorkit._kernels import Scheduler
from factorkit.errors import InputError, Note, warn
from factorkit.panel import RECORD_KEY
from factorkit.panel.arrow import PANDAS_ATTRS
from factorkit.panel.columns import distinct_values
from factorkit.panel.numbers import matching

CSV_CELLS = 250_000
PARQUET_ROWS = 65_536
# A spreadsheet evaluates what starts with = + - or @, unless it is a number or a lone sign.
FORMULA, HARMLESS = r"(?s)\s*[-=+@].*", r"(?i) *[-+][ $€£]*([\d.,' ]*(e[-+]?\d+)?[ %$€£]*|inf *)"


def as_table(frame: pd.DataFrame) -> pa.Table:
    periods = [name for name, kind in frame.dtypes.items() if isinstance(kind, pd.PeriodDtype)]
    frame = frame.astype(dict.fromkeys(periods, str)).rename(columns=str)
    return pa.Table.from_pandas(frame, preserve_index=False)


def _as_text(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Numbers are left for the threads to spell."""
    kind = column.type
    if pa.types.is_floating(kind) or pa.types.is_integer(kind):
        return column
    if pa.types.is_temporal(kind) or isinstance(kind, pa.ExtensionType):
        codes, distinct = distinct_values(column.to_pandas())
        spelled = pa.array(distinct.astype(str).tolist(), pa.string())
        return pa.chunked_array([spelled.take(pa.array(codes, mask=codes < 0))])
    try:
        return column.cast(pa.string())
    except pa.ArrowException:
        raise InputError(
            f"Column {name!r} holds {kind}, which CSV cannot. Write Parquet."
        ) from None


def _guarded(texts: pa.ChunkedArray, warned: list[str]) -> pa.ChunkedArray:
    """An apostrophe keeps a spreadsheet from evaluating text; the readers drop it again."""
    if texts.type != pa.string() or not (risky := matching(texts, FORMULA)).any():
        return texts
    risky = risky & ~matching(texts, HARMLESS)
    if risky.any() and not warned:
        warned.append(cell := texts[int(risky.argmax())].as_py())
        warn(Note(f"{cell} is written as '{cell}, so that it stays text.", "formula-guarded"))
    return pc.if_else(risky, pc.binary_join_element_wise("'", texts, ""), texts)


def _csv_lines(columns: list[pa.ChunkedArray], separator: str) -> bytes:
    cells, needs_quotes = [], f'(?s).*["\r\n{separator}].*'
    for column in columns:
        if pa.types.is_floating(column.type):
            column = pc.if_else(pc.is_nan(column), None, column)
        elif column.type == pa.string() and (needy := matching(column, needs_quotes)).any():
            inner = pc.replace_substring(column, '"', '""')
            column = pc.if_else(needy, pc.binary_join_element_wise('"', inner, '"', ""), column)
        cells.append(column.cast(pa.string()))
    lines = pc.binary_join_element_wise(*cells, separator, null_handling="replace")
    return "\n".join([*lines.to_pylist(), ""]).encode()


def _csv_blocks(tables: Iterable[pa.Table], separator: str) -> Iterator[tuple[list, str]]:
    warned: list[str] = []
    for number, table in enumerate(tables):
        names = table.column_names
        if number == 0 and any(names):
            yield [_guarded(pa.chunked_array([[name]]), warned) for name in names], separator
        columns = [
            _guarded(_as_text(*pair), warned) for pair in zip(names, table.columns, strict=True)
        ]
        rows = CSV_CELLS // len(columns) + 1
        for start in range(0, len(table), rows):
            yield [column.slice(start, rows) for column in columns], separator


def write_csv(
    tables: Iterable[pa.Table], path: Path, separator: str, cells: int, scheduler: Scheduler
) -> None:
    blocks, count = _csv_blocks(tables, separator), cells // CSV_CELLS + 2
    with path.open("wb") as file:
        file.writelines(
            scheduler.map(_csv_lines, blocks, count=count, seconds_each=0.04, label="Writing")
        )


def write_parquet(tables: Iterable[pa.Table], path: Path, record: str | None) -> None:
    first = next(rest := iter(tables))
    metadata = dict(first.schema.metadata or {})
    if record:  # as a frame's attrs, so that it also survives pandas.read_parquet
        attrs = json.loads(metadata.get(PANDAS_ATTRS, "{}")) | {RECORD_KEY: record}
        metadata[PANDAS_ATTRS] = json.dumps(attrs).encode()
        metadata[RECORD_KEY.encode()] = record.encode()
    # Trying a dictionary on measured numbers takes most of the time, and gains nothing.
    coded = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    schema = first.schema.with_metadata(metadata)
    with parquet.ParquetWriter(path, schema, use_dictionary=coded) as writer:
        for table in chain([first], rest):
            for start in range(0, len(table), PARQUET_ROWS):
                writer.write_table(table.slice(start, PARQUET_ROWS))
