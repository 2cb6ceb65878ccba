"""Each stock's statistics and regressions over trailing windows of the calendar."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from factorkit._checks import check_integer, check_memory, check_names, check_option
from factorkit._kernels import Scheduler
from factorkit._typing import Floats, Notes, Table
from factorkit.errors import InputError
from factorkit.panel import ColumnRecord, Panel, check_panel, take_columns
from factorkit.panel.blocks import put_column
from factorkit.panel.panel import LONGEST_LAG
from factorkit.pricing.time_series.rolling import rolling_fits
from factorkit.signals.histories import (
    Histories,
    RollingStatistic,
    dated_values,
    inherited_record,
    split_histories,
    standard_deviation,
)


def _check_window(window: int, min_periods: int | None, skip: int, least: int = 1) -> int:
    check_integer("window", window, least, LONGEST_LAG)
    check_integer("skip", skip, 0, LONGEST_LAG)
    return check_integer(
        "min_periods", window if min_periods is None else min_periods, least, window
    )


def _with_results(
    panel: Panel,
    records: Mapping[Hashable, ColumnRecord],
    sources: Sequence[np.ndarray],
    compute: Callable[[Histories], Iterable[Floats]],
    scheduler: Scheduler,
    notes: Notes,
) -> Panel:
    """The panel with a column for each record, which `compute` gives for a group of stocks."""
    if taken := [name for name in records if name in panel.columns]:
        raise InputError(
            f"The panel has a column {taken[0]!r} already. Name the new ones with suffix=.",
            columns=taken,
        )
    kind = np.result_type(*sources)
    size = len(panel) * (kind.itemsize * len(records) + 28.0)
    check_memory(size, "These rolling columns", "Ask for fewer at a time.")
    columns = [np.empty(len(panel), kind) for _ in records]

    def fill(stocks: Histories) -> None:
        for column, values in zip(columns, compute(stocks), strict=True):
            put_column(values, stocks.rows, column)

    count, groups = split_histories(panel)
    seconds = 0.001 * len(records)
    list(scheduler.map(fill, zip(groups), count=count, seconds_each=seconds, label="Stocks"))
    for column in columns:
        column.flags.writeable = False  # so that the panel need not copy it
    return panel.with_columns(
        dict(zip(records, columns, strict=True)), records=records, notes=notes
    )


def rolling_statistics(
    panel: Panel,
    columns: Any,
    statistics: RollingStatistic | Sequence[RollingStatistic] = "mean",
    *,
    window: int,
    min_periods: int | None = None,
    skip: int = 0,
    suffix: str | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Panel:
    """Add each stock's statistics over its last `window` periods, counted by the calendar.

    A period in which the stock has no row is part of the window, and is no observation. The new
    columns are named `{column}_{statistic}_{window}`.

    Args:
        statistics: one or more of "mean", "sum", "std", "var", "skew", "min", "max", "count" and
            "compound" (the product of 1 + value, less 1).
        min_periods: the fewest observations that give a value; by default the whole window.
        skip: end the window this many periods before the row's own.
        suffix: ends the new names, in place of `_{window}`.

    Examples:
        >>> import factorkit as fk
        >>> frame = fk.simulate.characteristics(months=24, stocks=50).frame
        >>> panel = fk.Panel(frame, entity="permno", time="date")
        >>> fk.rolling_statistics(panel, "ret", "compound", window=11, skip=1).columns[-1]
        'ret_compound_11'
    """
    fewest = _check_window(window, min_periods, skip)
    names, wanted = check_names("columns", columns), check_names("statistics", statistics)
    if not names or not wanted:
        raise InputError("Name at least one column and one statistic.")
    for statistic in wanted:
        check_option("statistics", statistic, get_args(RollingStatistic))
    notes: Notes = []
    sources = [check_panel(panel).stored(name, notes) for name in names]
    ending = f"_{window}" if suffix is None else suffix
    records: dict[Hashable, ColumnRecord] = {
        f"{name}_{statistic}{ending}": _skipped(inherited_record(panel, [name]), skip)
        for name in names
        for statistic in wanted
    }

    def compute(stocks: Histories) -> Iterable[Floats]:
        for source in sources:
            (values,) = take_columns([source], stocks.rows)
            yield from (stocks.statistic(values, each, window, fewest, skip) for each in wanted)

    return _with_results(
        panel, records, sources, compute, Scheduler(threads, None, progress), notes
    )


def _skipped(record: ColumnRecord, skip: int) -> ColumnRecord:
    """A window that ends before the row's own period no longer holds the next one's values."""
    return replace(record, leading=record.leading and not skip)


def rolling_regression(
    panel: Panel,
    y: Hashable,
    x: Any = (),
    *,
    factors: Table | None = None,
    window: int,
    min_periods: int | None = None,
    skip: int = 0,
    suffix: str | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Panel:
    """Add each stock's regression of `y` on a constant and others, over its last `window` periods.

    The new columns are `{y}_alpha_{window}`, a `{y}_beta_{name}_{window}` for each regressor,
    `{y}_ivol_{window}` (the residuals' standard deviation, divisor n - 1) and `{y}_r2_{window}`.

    Args:
        x: regressors that are columns of the panel.
        factors: regressors that all stocks share, as a table of dates by returns.
        min_periods, skip, suffix: as in `rolling_statistics`.

    Examples:
        >>> import factorkit as fk
        >>> frame = fk.simulate.characteristics(months=24, stocks=50).frame
        >>> panel = fk.Panel(frame, entity="permno", time="date")
        >>> market = frame.groupby("date")["ret"].mean().rename("market")
        >>> fk.rolling_regression(panel, "ret", factors=market, window=12).columns[-4:]
        ['ret_alpha_12', 'ret_beta_market_12', 'ret_ivol_12', 'ret_r2_12']
    """
    notes: Notes = []
    own = check_names("x", x)
    sources = [check_panel(panel).stored(name, notes) for name in (y, *own)]
    shared = np.empty((0, len(panel.periods)))
    labels: list[Hashable] = []
    if factors is not None:
        shared, labels = dated_values(panel, factors, "factors", notes)
    terms = check_names("x and factors", [*own, *labels])
    if not terms or y in own:
        raise InputError(f"Name what to regress {y!r} on: other columns with x=, or factors=.")
    if labels and panel.record(y).leading:
        raise InputError(
            f"{y!r} is the next period's return, and factors= are this period's. Regress "
            f"panel.lag({y!r}) instead.",
            kind="look-ahead",
            columns=[y],
        )
    fewest = _check_window(window, min_periods, skip, len(terms) + 2)
    periods = panel.to_input_order(panel.period_codes()) if labels else None
    ending = f"_{window}" if suffix is None else suffix
    parts = ["alpha", *(f"beta_{term}" for term in terms), "ivol", "r2"]
    record = _skipped(inherited_record(panel, [y, *own]), skip)
    records: dict[Hashable, ColumnRecord] = {f"{y}_{part}{ending}": record for part in parts}

    def compute(stocks: Histories) -> Iterable[Floats]:
        values = take_columns(sources, stocks.rows)
        if periods is not None:
            values = np.vstack([values, shared.take(periods.take(stocks.rows), axis=1)])
        fits = rolling_fits(values[1:], values[:1], *stocks.windows(window, skip), fewest)
        left, total = fits.residual_squares[0], fits.total_squares[0]
        total[total == 0] = np.nan
        ivol = standard_deviation(fits.counts[0], left)
        return fits.intercepts[0], *fits.slopes[:, 0], ivol, 1 - left / total

    return _with_results(
        panel, records, sources, compute, Scheduler(threads, None, progress), notes
    )
