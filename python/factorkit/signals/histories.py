"""A panel's rows stock by stock, and statistics of their trailing windows."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from itertools import starmap
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from factorkit._checks import some
from factorkit._kernels import kernels
from factorkit._typing import Floats, Ints, Notes, Table
from factorkit.errors import InputError, Note
from factorkit.panel import ColumnRecord, Panel, align_wide, period_spans
from factorkit.panel.records import combined
from factorkit.pricing.time_series.asset_fits import refuse_rate_as_factor

RollingStatistic: TypeAlias = Literal[
    "mean", "sum", "std", "var", "skew", "min", "max", "count", "compound"
]

MOMENTS, SUM, PRODUCT, LARGEST = range(4)  # what `fold_windows` can do
FOLDS = {"mean": SUM, "sum": SUM, "count": SUM, "compound": PRODUCT, "min": LARGEST, "max": LARGEST}
ROWS_PER_TASK = 50_000  # so that a task's arrays stay in the cache


def standard_deviation(count: Floats, squares: Floats) -> Floats:
    """From the sum of squared deviations, with divisor n - 1."""
    return np.sqrt(squares / np.where(count > 1, count - 1, np.nan))


def skewness(count: Floats, squares: Floats, cubes: Floats) -> Floats:
    """Adjusted for the sample's size, as pandas, SAS and Excel do; NaN without spread."""
    n = np.where((count > 2) & (squares > 0), count, np.nan)
    return n * np.sqrt(n - 1) / (n - 2) * cubes / (squares * np.sqrt(squares))


class Histories(NamedTuple):
    """Some stocks, each with its rows in the order of time."""

    rows: Ints  # of the panel's input
    ordinals: Ints
    offsets: Ints

    def _fold(self, values: Floats, fold: int, window: int, skip: int) -> Floats:
        out = np.empty((4 if fold == MOMENTS else 2, len(values)))
        kernels.fold_windows(values, self.ordinals, self.offsets, window, skip, fold, out)
        return out

    def windows(self, window: int, skip: int) -> tuple[Ints, Ints]:
        """For each row, the first and the one after the last of those in its window."""
        ends, zeros = np.arange(1, len(self.rows) + 1), np.zeros(len(self.rows))

        def first_within(periods: int) -> Ints:
            return ends - self._fold(zeros, SUM, periods, 0)[0].astype(np.int64)

        return first_within(skip + window), first_within(skip) if skip else ends

    def statistic(
        self, values: Floats, name: RollingStatistic, window: int, fewest: int = 1, skip: int = 0
    ) -> Floats:
        """Of `values`, which follow `rows`, in the `window` periods that end `skip` periods ago."""
        folded = 1 + values if name == "compound" else -values if name == "min" else values
        count, value, *powers = self._fold(folded, FOLDS.get(name, MOMENTS), window, skip)
        if name == "count":
            return count
        with np.errstate(all="ignore"):
            match name:
                case "mean":
                    value /= count
                case "compound":
                    value -= 1
                case "min":
                    value = -value
                case "std" | "var":
                    value = standard_deviation(count, powers[0]) ** (2 if name == "var" else 1)
                case "skew":
                    value = skewness(count, *powers)
        value[count < fewest] = np.nan
        return value


def split_histories(panel: Panel) -> tuple[int, Iterator[Histories]]:
    """The whole panel in groups of stocks, after their number."""
    # In the input's order, since most files run stock by stock already.
    stocks, dates = panel.input_keys or map(
        panel.to_input_order, (panel.entity_codes, panel.period_codes())
    )
    rows, periods = np.empty((2, len(panel)), np.int32)
    offsets = np.empty(len(panel.entities) + 1, np.int64)
    kernels.sort_rows(stocks, dates, len(panel.periods), rows, offsets, periods)
    del stocks, dates
    ordinals, places = panel.ordinals, periods
    if panel.markets is not None:
        ordinals, places = panel.to_input_order(panel.entity_ordinals()), rows

    def group(first: int, last: int) -> Histories:
        span, own = slice(offsets[first], offsets[last]), offsets[first : last + 1]
        days = ordinals.take(places[span]).astype(np.int64, copy=False)
        return Histories(rows[span], days, own - own[0])

    groups = period_spans(offsets, ROWS_PER_TASK)
    return len(groups), starmap(group, groups)


def inherited_record(panel: Panel, names: Iterable[Hashable]) -> ColumnRecord:
    """The record of a column computed from many rows of these, so that no one cell is a fill."""
    return replace(combined(panel.record(name) for name in names), cells=None)


def dated_values(
    panel: Panel, table: Table, option: str, notes: Notes
) -> tuple[Floats, list[Hashable]]:
    """A table of dated returns as series by the panel's periods, and the series' names."""
    tables = {"the panel": pd.DataFrame({"": 0.0}, panel.periods), option: table}
    freq = "index" if panel.freq == "index" else None
    wide = align_wide(
        tables,
        [],
        returns=[option],
        freq=freq,
        join="outer",
        side=[option],
        calendar=panel.calendar,
    )
    refuse_rate_as_factor(wide.columns[option])
    values = wide.values[option][wide.index.get_indexer(panel.periods)].T
    lacking = np.isnan(values).any(axis=0)
    if lacking.all():
        raise InputError(
            f"{option}= has no complete row from {panel.periods[0]} to {panel.periods[-1]}. "
            "Give it on the panel's dates.",
            kind="dates",
        )
    if len(lost := panel.periods[lacking & ~panel.stray_periods]):
        text = (
            f"{option}= lacks {len(lost):,} dates, which its regressions leave out: {some(lost)}."
        )
        notes.append(Note(text, "periods-skipped", len(lost)))
    return np.where(lacking, np.nan, values), wide.columns[option].tolist()
