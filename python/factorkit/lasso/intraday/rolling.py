"""The live forecaster's answers for a whole table of minutes."""

import os
from collections.abc import Hashable, Iterable
from concurrent.futures import Executor
from typing import Any

from factorkit._checks import check_flags
from factorkit._kernels import Scheduler
from factorkit._typing import Notes, Table
from factorkit.lasso.intraday.bars import Bars
from factorkit.lasso.intraday.dataset import forecast_dataset, is_data_set
from factorkit.lasso.intraday.engine import check_table, forecast_sessions
from factorkit.lasso.intraday.inputs import read_history
from factorkit.lasso.intraday.results import ForecastRun, RollingForecasts
from factorkit.lasso.intraday.sessions import find_targets
from factorkit.lasso.intraday.settings import Missing, Penalty, check_settings
from factorkit.lasso.intraday.window import check_size


def rolling_lasso(
    returns: Table | Bars | str | os.PathLike[str],
    *,
    window: int = 30,
    lags: int = 3,
    folds: Any = 10,
    penalty: Penalty = "min",
    relative: bool = False,
    targets: Iterable[Hashable] | None = None,
    missing: Missing = "skip",
    sessions: Any = None,
    bar: Any = None,
    keep_predictors: bool = True,
    output: str | os.PathLike[str] | None = None,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
    **layout: Any,
) -> ForecastRun:
    """Forecast every bar of a table of returns, exactly as `LassoForecaster` would have live.

    Each row of the result stands at the bar that it predicts and uses only earlier bars of the same
    session. The options from `window` to `missing` are those of `LassoForecaster`.

    Args:
        returns: Minutes by assets, as a pandas, polars or Arrow table or an array; or `Bars`. The
            path of a Parquet data set is handed to `forecast_dataset`, with `output` and `layout`.
        sessions: A label per row, or the name of a column of them. By default, the calendar days of
            the index; rows without times form one session.
        bar: The length of a bar; by default the most common step. Skipped bars count as missing.
        keep_predictors: Keep the slopes behind each forecast, which take most of the memory.

    Examples:
        >>> import factorkit as fk
        >>> returns = fk.simulate.minute_returns(minutes=40, stocks=10).returns
        >>> run = fk.rolling_lasso(returns, window=30, lags=3)
        >>> len(run.forecasts.dropna())  # the first needs 33 earlier bars
        7
    """
    check_flags(keep_predictors=keep_predictors)
    model: dict[str, Any] = {"window": window, "lags": lags, "folds": folds, "penalty": penalty}
    model |= {"relative": relative, "missing": missing}
    if is_data_set("rolling_lasso", returns, output, layout):
        assert output is not None
        return forecast_dataset(
            returns,
            output,
            targets=targets,
            sessions=sessions,
            bar=bar,
            keep_predictors=keep_predictors,
            threads=threads,
            executor=executor,
            progress=progress,
            **model,
            **layout,
        )
    settings, scheduler = check_settings(**model), Scheduler(threads, executor, progress)
    notes: Notes = []
    history = read_history(returns, notes, sessions=sessions, bar=bar)
    table = history.table
    places = find_targets(targets, table.assets)
    check_size(len(table.assets), settings)
    check_table(table, len(places), settings, keep_predictors, notes)
    days = forecast_sessions(table.days, table.assets, places, settings, keep_predictors, scheduler)
    return RollingForecasts.of(history, settings, days, notes)
