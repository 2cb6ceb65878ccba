"""The online LASSO's answers for a whole table of minutes."""

import os
from collections.abc import Hashable, Iterable
from concurrent.futures import Executor
from typing import Any

from factorkit._checks import check_flags
from factorkit._kernels import Scheduler
from factorkit._kernels.progress import with_progress
from factorkit._typing import Notes, Table
from factorkit.errors import Note
from factorkit.lasso.intraday.bars import Bars
from factorkit.lasso.intraday.dataset import forecast_dataset, is_data_set
from factorkit.lasso.intraday.engine import check_table
from factorkit.lasso.intraday.inputs import read_history
from factorkit.lasso.intraday.online.learner import Learner, online_days
from factorkit.lasso.intraday.results import ForecastRun, RollingForecasts
from factorkit.lasso.intraday.sessions import find_targets
from factorkit.lasso.intraday.settings import HALF_LIFE, Target, check_online_settings


def online_lasso(
    returns: Table | Bars | str | os.PathLike[str],
    *,
    horizon: int = 1,
    target: Target = "close-to-close",
    predictors: Any = None,
    half_life: float = HALF_LIFE,
    threshold: float | None = None,
    log: bool = False,
    targets: Iterable[Hashable] | None = None,
    sessions: Any = None,
    bar: Any = None,
    keep_predictors: bool = True,
    output: str | os.PathLike[str] | None = None,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
    **layout: Any,
) -> ForecastRun:
    """Forecast every bar of a table of returns, exactly as `OnlineLasso` would have live.

    Each row of the result stands at the first bar that it predicts, and uses only earlier bars. The
    options from `horizon` to `targets` are those of `OnlineLasso`.

    Args:
        returns: Minutes by assets, as a pandas, polars or Arrow table or an array; or `Bars`. The
            path of a Parquet data set is handed to `forecast_dataset`, with `output` and `layout`.
        predictors: Other series, each row known by the end of its bar: a table, a dict of tables or
            series by name, or the name of a field of the `Bars`, such as "volume".
        sessions: A label per row, or the name of a column of them. By default, the calendar days of
            the index; rows without times form one session.
        bar: The length of a bar; by default the most common step. Skipped bars count as missing.
        keep_predictors: Keep the sparse slopes behind each forecast.
        executor: Checks the sessions of a data set. Each bar builds on the last, so the forecasts
            are always made here.

    Examples:
        >>> import factorkit as fk
        >>> returns = fk.simulate.minute_returns(stocks=20, days=2, replacement=0).returns
        >>> run = fk.online_lasso(returns)
        >>> errors = (run.returns - run.forecasts) ** 2
        >>> bool(errors.sum().sum() < (run.returns**2).sum().sum())
        True
    """
    check_flags(keep_predictors=keep_predictors)
    model: dict[str, Any] = {"horizon": horizon, "target": target, "half_life": half_life}
    model |= {"threshold": threshold, "log": log}
    if is_data_set("online_lasso", returns, output, layout):
        assert output is not None
        model |= {"predictors": predictors, "targets": targets, "sessions": sessions, "bar": bar}
        model |= {"threads": threads, "executor": executor, "progress": progress, **layout}
        return forecast_dataset(
            returns, output, method="online", keep_predictors=keep_predictors, **model
        )
    settings, scheduler = check_online_settings(**model), Scheduler(threads, progress=False)
    notes: Notes = []
    if executor is not None:
        notes.append(Note("Each bar builds on the last, so the executor was not used.", "executor"))
    history = read_history(returns, notes, sessions=sessions, bar=bar, log=log)
    table = history.table
    places = find_targets(targets, table.assets)
    check_table(table, len(places), settings, keep_predictors, notes)
    extras, days = online_days(history, predictors, settings, notes)
    learner = Learner.blank(settings, table.assets, extras)
    done = (learner.forecast(day, places, keep_predictors, scheduler) for day in days)
    forecasts = list(with_progress(done, len(table.days), "Sessions", progress))
    return RollingForecasts.of(history, settings, forecasts, notes)
