"""polars and Arrow tables as pandas frames, which share their columns where they can."""

import json
import sys

import numpy as np
import pandas as pd
import pyarrow as pa

from factorkit._typing import Table
from factorkit.errors import InputError
from factorkit.panel.records import RECORD_KEY

PANDAS_ATTRS = b"PANDAS_ATTRS"  # where pandas keeps a frame's attrs in a Parquet file
SHORT_ROWS = 10_000  # up to here, one copied block costs pandas less than many shared columns
LARGEST_EXACT_INTEGER = 2**53


def from_arrow_family(table: Table, name: str) -> pd.DataFrame:
    polars = sys.modules.get("polars")
    if polars and isinstance(table, polars.Series):
        table = table.to_frame()
    if polars and isinstance(table, polars.DataFrame):
        table = table.to_arrow()
    if isinstance(table, pa.Array | pa.ChunkedArray):
        table = pa.table([table], names=[""])
    if isinstance(table, pa.Table | pa.RecordBatch):
        return arrow_to_pandas(table if isinstance(table, pa.Table) else pa.table(table))

    import narwhals

    wrapped = narwhals.from_native(table, allow_series=True, pass_through=True)
    if isinstance(wrapped, narwhals.LazyFrame):
        wrapped = wrapped.collect()
    if isinstance(wrapped, narwhals.Series):
        wrapped = wrapped.to_frame()
    if not isinstance(wrapped, narwhals.DataFrame):
        raise InputError(
            f"{name} must be a pandas, polars or Arrow table, not a {type(table).__name__}. "
            "For a file, call read_panel or read_wide first."
        )
    return arrow_to_pandas(wrapped.to_arrow())


def arrow_to_pandas(table: pa.Table) -> pd.DataFrame:
    for position, kind in enumerate(table.schema.types):
        if pa.types.is_decimal(kind):
            # A direct cast is not always correctly rounded.
            floats = table.column(position).cast(pa.large_string()).cast(pa.float64())
            table = table.set_column(position, table.field(position).name, floats)
        elif pa.types.is_dictionary(kind) and pa.types.is_unsigned_integer(kind.index_type):
            # polars' categories have unsigned codes, which older pyarrow cannot convert.
            signed = pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
            table = table.set_column(
                position, table.field(position).name, table[position].cast(signed)
            )
    is_long = len(table) > SHORT_ROWS
    frame = table.to_pandas(date_as_object=False, split_blocks=is_long, use_threads=is_long)
    for position, kind in enumerate(table.schema.types):
        # Nulls turn whole numbers into floats, which would round long identifiers.
        if kind != pa.int64() or not (column := table.column(position)).null_count:
            continue
        if (np.abs(column.drop_null().to_numpy()) > LARGEST_EXACT_INTEGER).any():
            frame[table.field(position).name] = pd.Int64Dtype().__from_arrow__(column)
    if record := record_in(table.schema):
        frame.attrs[RECORD_KEY] = record
    return frame


def record_in(schema: pa.Schema) -> str | None:
    """factorkit writes it under its own key, and pandas among a frame's `attrs`."""
    metadata = schema.metadata or {}
    attrs = json.loads(metadata.get(PANDAS_ATTRS, b"{}"))
    return attrs.get(RECORD_KEY) or metadata.get(RECORD_KEY.encode(), b"").decode() or None
