"""Recognising a column by its values, after its name and its record were lost.

A witness is a cell with the two stocks that lie just below and just above it in its period. Any
monotone copy of the column keeps the cell between them, and no other column does so every time.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from factorkit._typing import Bools, Floats, Ints
from factorkit.panel.transforms import ascending_order

PERIODS, CELLS_EACH, STOCKS, PROBES = 32, 24, 1024, 16
FEWEST_BETWEEN, FEWEST_EQUAL, FEWEST_RELATED = 12, 4, 40


class Witnesses(NamedTuple):
    periods: Ints
    entities: Ints  # three for each: below, the cell, above
    marks: Ints  # 16 bits of the cell's value: they tell an exact copy, and give no value away
    places: Ints  # its rank in the period, from 0 to 255


class Likeness(NamedTuple):
    same: bool  # the column itself, or a monotone function of it
    compared: int
    correlation: float  # of ranks, or of their distances from the middle if that is larger

    def related(self, least: float) -> bool | None:
        """None where too few witnesses are left to say."""
        if self.compared < FEWEST_RELATED:
            return self.same or None
        return self.same or bool(self.correlation > max(least, 3.7 / np.sqrt(self.compared)))


def _marks(values: Floats) -> Ints:
    with np.errstate(over="ignore"):
        return (values.astype(np.float32).view(np.uint32) % 65_521).astype(np.uint16)


def comparable(column: pd.Series, rows: Ints) -> Floats:
    """The values at these input rows, in an order if they have one; NaN for text and for -1."""
    values, present = np.full(rows.shape, np.nan), rows >= 0
    if isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered:
        column = column.cat.codes.where(column.notna())
    if column.dtype.kind in "fiub":
        taken = column.array.take(rows[present])
        values[present] = taken.to_numpy(np.float64, na_value=np.nan)
    return np.where(np.isinf(values), np.nan, values)


def sample_rows(offsets: Ints) -> tuple[Ints, Ints]:
    """Some periods, and for each the sorted rows of some stocks, padded with -1."""
    # In the last period a smoother's fills are the filter's.
    usable = max(len(offsets) - 2, 1)
    periods = np.unique(np.linspace(0, usable - 1, PERIODS).astype(np.int64))
    sizes = np.diff(offsets)[periods, None]
    places = np.arange(min(sizes.max(), STOCKS))
    rows = offsets[periods, None] + places * np.maximum(sizes, len(places)) // len(places)
    return periods, np.where(places < sizes, rows, -1)


def _spread_evenly(cells: Bools, most: int) -> tuple[Ints, Ints]:
    """The lines and places of every so many true cells, at most `most` on each line."""
    found = np.flatnonzero(cells)
    bounds = found.searchsorted(np.arange(len(cells) + 1) * cells.shape[1])
    strides = np.maximum(-(-np.diff(bounds) // most), 1)
    picks = bounds[:-1, None] + strides[:, None] * np.arange(1, most + 1) - 1
    return np.unravel_index(found[picks[picks < bounds[1:, None]]], cells.shape)


def choose(periods: Ints, entities: Ints, values: Floats, eligible: np.ndarray | None) -> Witnesses:
    """From tables of those `periods` by stocks, among the `eligible` cells (None for all)."""
    order = ascending_order(values) + np.arange(len(values))[:, None] * values.shape[1]
    ascending = values.take(order)
    inside = ascending[:, :-2] <= ascending[:, 2:]
    if eligible is not None:
        inside &= eligible.take(order)[:, 1:-1]
    lines, places = _spread_evenly(inside, CELLS_EACH * PERIODS // len(periods))
    trios = places[:, None] + np.arange(3)
    distinct = (np.diff(ascending[lines[:, None], trios]) > 0).all(axis=1)
    codes = entities.take(order[lines[:, None], trios])
    codes[~distinct, ::2] = -1  # neighbours in a tie say nothing of order
    counts = np.count_nonzero(~np.isnan(values), axis=1)[lines]
    return Witnesses(
        periods[lines].astype(np.int32),
        codes.astype(np.int32),
        _marks(ascending[lines, places + 1]),
        (256 * (places + 1) // np.maximum(counts, 1)).astype(np.uint8),
    )


def _ranks_within(values: Floats, periods: Ints) -> Floats:
    """Centred, with ties at their average. The periods ascend."""
    codes = np.unique(values, return_inverse=True)[1]
    keys = periods.astype(np.int64) * len(values) + codes
    ascending = np.sort(keys)
    middle = ascending.searchsorted(keys) + ascending.searchsorted(keys, "right")
    first, stop = periods.searchsorted(periods), periods.searchsorted(periods, "right")
    return (middle - first - stop) / (stop - first)


def probes(seen: Witnesses) -> Witnesses:
    """A fixed number of the witnesses, spread evenly; there must be at least one."""
    chosen = np.arange(PROBES) * len(seen.marks) // PROBES
    return Witnesses(*(part[chosen] for part in seen))


def _turns(values: Floats) -> Bools:
    below, cell, above = np.moveaxis(values, -1, 0)
    return ((below < cell) & (cell > above)) | ((below > cell) & (cell < above))


def may_be_copy(marks: Ints, values: Floats) -> Bools:
    """A quick sieve for `is_copy`, on the probes of many columns at once."""
    below, cell, above = np.moveaxis(values, -1, 0)
    ordered = ((below < cell) & (cell < above)) | ((below > cell) & (cell > above))
    equal = ((_marks(cell) == marks) | np.isnan(cell)).all(axis=-1)
    equal &= ~np.isnan(cell).all(axis=-1)
    return equal | (ordered.any(axis=-1) & ~_turns(values).any(axis=-1))


def is_copy(witnesses: Witnesses, values: Floats) -> bool:
    """`values` are a column's at the witnesses, three for each, with NaN where it has none."""
    below, cell, above = values.T
    found = ~np.isnan(cell)
    marks = witnesses.marks[found]
    if (_marks(cell[found]) == marks).all() and len(np.unique(marks)) >= FEWEST_EQUAL:
        return True
    rising = np.count_nonzero((below < cell) & (cell < above))
    falling = np.count_nonzero((below > cell) & (cell > above))
    return bool(not _turns(values).any() and max(rising, falling) >= FEWEST_BETWEEN)


def compare(witnesses: Witnesses, values: Floats) -> Likeness:
    found = np.isfinite(values[:, 1])
    periods, correlation = witnesses.periods[found], 0.0
    theirs = _ranks_within(witnesses.places[found].astype(np.float64), periods)
    ours = _ranks_within(values[found, 1], periods)
    for pair in ((theirs, ours), (np.abs(theirs), np.abs(ours))):
        one, other = (_ranks_within(each, periods) for each in pair)
        if scale := np.sqrt((one @ one) * (other @ other)):
            correlation = max(correlation, float(abs(one @ other) / scale))
    return Likeness(is_copy(witnesses, values), len(periods), correlation)
