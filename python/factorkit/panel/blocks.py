"""Columns in their own type, widened to float64 a few periods at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from factorkit._kernels import kernels
from factorkit._typing import Floats, Ints

BLOCK_CELLS = 2_000_000  # 16 MB once widened


def take_columns(columns: Sequence[np.ndarray], rows: Ints, out: Floats | None = None) -> Floats:
    """Columns by `rows` (int32), as float64, with NaN where the row is -1."""
    out = np.empty((len(columns), len(rows))) if out is None else out
    for column, values in zip(columns, out, strict=True):
        take = kernels.take_single_rows if column.dtype == np.float32 else kernels.take_rows
        take(column, rows, values)
    return out


def take_codes(codes: Ints, rows: Ints) -> Ints:
    """codes[rows], and -1 where there is no row."""
    return np.append(codes, np.int32(-1)).take(rows)


def put_column(values: Floats, rows: Ints, column: np.ndarray) -> None:
    """`column[rows] = values` for float32 or float64, passing over rows of -1."""
    put = kernels.put_single_rows if column.dtype == np.float32 else kernels.put_rows
    put(values, rows, column)


def period_spans(offsets: Ints, rows: int) -> list[tuple[int, int]]:
    """(first, last) positions of runs of whole periods, each of about that many rows."""
    edges = np.unique(offsets.searchsorted(np.arange(offsets[0], offsets[-1], max(rows, 1))))
    firsts = edges[edges < len(offsets) - 1].tolist()
    return list(zip(firsts, [*firsts[1:], len(offsets) - 1], strict=True))


@dataclass(frozen=True, eq=False)
class ColumnBlocks:
    """Some columns of a panel, checked once, to be read by blocks of periods."""

    columns: Sequence[np.ndarray]  # float32 or float64, in input order
    rows: Ints  # the input row to read for each sorted row, or -1
    offsets: Ints

    def spans(self, cells: int = BLOCK_CELLS) -> list[tuple[int, int]]:
        """Arguments for `read` that cover the panel. They depend on its shape alone."""
        return period_spans(self.offsets, cells // max(len(self.columns), 1))

    def read(self, first: int, last: int) -> Floats:
        """A fresh array of columns by the sorted rows of periods `first` to `last` - 1."""
        return take_columns(self.columns, self.rows[self.offsets[first] : self.offsets[last]])
