"""From filled cells to whole columns, in the input's row order."""

from collections.abc import Iterable, Sequence

import numpy as np

from factorkit._kernels import Scheduler, kernels
from factorkit._typing import Bools, Floats, Ints
from factorkit.imputation.options import RULES
from factorkit.imputation.sections import FilledCells, RankedPanel
from factorkit.panel.blocks import take_columns

SECONDS_PER_ROW = 1e-8


class Fills:
    """The filled cells of every period, to be read a column at a time."""

    def __init__(self, parts: Iterable[FilledCells]) -> None:
        self.parts = list(parts)
        # Each part's bits end on a whole byte, so its rows are padded to match.
        starts = 8 * np.cumsum([0, *(part.gaps.shape[1] for part in self.parts)])
        self._rows = np.zeros(starts[-1], np.int32)
        for part, start in zip(self.parts, starts, strict=False):
            self._rows[start : start + len(part.rows)] = part.rows

    def rows(self, column: int) -> Ints:
        """The sorted rows of a column's fills, in order of period."""
        bits = np.concatenate([part.gaps[column] for part in self.parts])
        return self._rows.take(np.flatnonzero(np.unpackbits(bits).view(bool)))

    def ranks(self, column: int) -> Floats:
        return np.concatenate([part.ranks[part.part(column)] for part in self.parts])

    def rules(self, column: int) -> Ints:
        return np.concatenate([part.rules[part.part(column)] for part in self.parts])

    def flags(self, column: int, count: int) -> Bools:
        """For each of the panel's `count` sorted rows, whether it was filled."""
        filled = np.zeros(count, bool)
        filled[self.rows(column)] = True
        return filled


def _to_units(source: RankedPanel, column: int, rows: Ints, ranks: Floats) -> Floats:
    panel, earlier = source.panel, source.earlier[column] if source.earlier else np.empty(0)
    known = np.empty(len(earlier) + len(panel))
    known[: len(earlier)] = earlier
    take_columns([source.columns[column]], panel.order, known[None, len(earlier) :])
    bounds = np.concatenate([[0], len(earlier) + panel.offsets])
    values, places = np.empty(len(rows)), len(earlier) + rows.astype(np.int64)
    kernels.invert_ranks(known, bounds, places, ranks.astype(np.float64), source.ranked, values)
    return values


def _write_column(
    source: RankedPanel, fills: Fills, column: int, as_ranks: bool, out: np.ndarray
) -> None:
    panel, rows, values = source.panel, fills.rows(column), fills.ranks(column)
    if as_ranks:
        out[panel.order] = source.column_ranks(column)
    else:
        out[:] = source.columns[column]
        if len(rows):
            values = _to_units(source, column, rows, values)
    out[panel.order.take(rows)] = values


def write_values(
    source: RankedPanel, fills: Fills, table: Sequence[np.ndarray], threads: int, *, ranks: bool
) -> None:
    """Columns by input rows, in the input's units or as ranks. Local threads write in place."""
    tasks = [(source, fills, column, ranks, out) for column, out in enumerate(table)]
    seconds = SECONDS_PER_ROW * len(source.panel)
    list(
        Scheduler(threads, progress=False).map(_write_column, tasks, seconds_each=seconds, label="")
    )


def column_rules(source: RankedPanel, fills: Fills, column: int) -> Ints:
    """By input row: positions in RULES."""
    rules = np.zeros(len(source.panel), np.int8)
    if column in source.carried:
        rules[source.carried[column]] = RULES.index("carried")
    rules[source.panel.order.take(fills.rows(column))] = fills.rules(column)
    return rules
