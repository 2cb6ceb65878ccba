"""Years of minutes: a Parquet data set in, a file per day out, resumed after any interruption."""

import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import pandas as pd

from factorkit._checks import check_flags, check_integer, check_names, check_option, some
from factorkit._kernels import Scheduler
from factorkit._typing import Notes, Table
from factorkit.errors import InputError
from factorkit.lasso.intraday import store
from factorkit.lasso.intraday.bars import Bars
from factorkit.lasso.intraday.manifest import MANIFEST
from factorkit.lasso.intraday.plans import Job, plain_label, plan_files, plan_table
from factorkit.lasso.intraday.runs import run_into
from factorkit.lasso.intraday.sessions import check_bar, check_timezone
from factorkit.lasso.intraday.settings import (
    HALF_LIFE,
    Method,
    Missing,
    OnlineSettings,
    Penalty,
    Settings,
    Target,
    check_online_settings,
    check_settings,
)
from factorkit.lasso.intraday.source import DatasetLayout, find_files, find_layout, find_opens


def is_data_set(call: str, returns: Any, output: Any, layout: Mapping[str, Any]) -> bool:
    """Whether a call's input is to be forecast into a folder; refuses options that do not fit."""
    if isinstance(returns, Bars) and output is not None:
        return True
    if isinstance(returns, str | os.PathLike):
        if output is None:
            raise InputError(
                "A data set is forecast day by day into a folder. Name it with output=."
            )
        return True
    if unused := [*layout, *["output"] * (output is not None)]:
        raise InputError(
            f"{call} takes no {some(f'{name}=' for name in unused)} with a table in memory. "
            "Pass a wide table of returns (see prices_to_returns), or the path of a data set."
        )
    return False


def _check_folders(source: Path | None, folder: Path) -> None:
    if source is not None and (folder.is_relative_to(source) or source.is_relative_to(folder)):
        raise InputError(f"Of {source} and {folder}, one is inside the other. Write elsewhere.")
    if (folder / MANIFEST).exists() or not folder.exists():
        return
    if not folder.is_dir() or any(path.name[0] != "." for path in folder.iterdir()):
        raise InputError(f"{folder} holds other data. Name a new or empty folder as the output.")


def _given_layout(time: Any, asset: Any, value: Any, sessions: Any, timezone: Any) -> DatasetLayout:
    times = [] if time is None else check_names("time", time)
    named = [name for name in (*times, asset, value, sessions) if name is not None]
    if len(times) > 2 or not all(isinstance(name, str) for name in named):
        raise InputError("In a data set, time=, asset=, value= and sessions= are names of columns.")
    check_timezone(timezone)
    return DatasetLayout(times, asset, value, sessions, timezone)


def _refuse_options(method: Method, options: Mapping[str, Any]) -> None:
    """`options` belong to the other method, so they must have been left alone."""
    defaults: Any = forecast_dataset.__kwdefaults__
    if unused := [name for name, value in options.items() if repr(value) != repr(defaults[name])]:
        raise InputError(
            f"method={method!r} takes no {some(f'{name}=' for name in unused)}. Leave that out, or "
            f"pass method={'rolling' if method == 'online' else 'online'!r}.",
            kind="option",
        )


def forecast_dataset(
    source: str | os.PathLike[str] | Table | Bars,
    output: str | os.PathLike[str],
    *,
    method: Method = "rolling",
    time: str | Sequence[str] | None = None,
    asset: str | None = None,
    value: str | None = None,
    prices: bool = False,
    log: bool = False,
    max_stale: int | None = None,
    timezone: str | None = None,
    sessions: str | None = None,
    bar: Any = None,
    window: int = 30,
    lags: int = 3,
    folds: Any = 10,
    penalty: Penalty = "min",
    relative: bool = False,
    missing: Missing = "skip",
    horizon: int = 1,
    target: Target = "close-to-close",
    predictors: str | Sequence[str] | None = None,
    half_life: float = HALF_LIFE,
    threshold: float | None = None,
    targets: Iterable[Hashable] | None = None,
    keep_predictors: bool = True,
    extend: bool = False,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> store.SavedForecasts:
    """Forecast a Parquet data set a day at a time, writing a file for each day.

    The same call resumes an interrupted run; other settings or changed input are refused. The
    options from `window` to `missing` are those of `rolling_lasso`, and those from `horizon` to
    `threshold` are those of `online_lasso`.

    Args:
        source: A file, or a folder of files with or without hive partitions. A wide table has a
            column per asset; a long one has a row per time and asset. `Bars` or a wide table in
            memory do too.
        output: A new or empty folder, or that of the run to resume.
        method: "online" for `online_lasso`, or "rolling" for the paper's `rolling_lasso`.
        time: The column of times, or a pair of date and time of day.
        asset: A long table's column of labels.
        value: Its column of returns or prices. All three are found where they have usual names.
        prices: The values are prices; `log` and `max_stale` are as in `prices_to_returns`.
        timezone: The zone whose calendar days are the sessions; by default that of the times.
        sessions: A column of session labels, in place of the calendar days.
        predictors: Further columns of a long table, such as "volume".
        extend: Accept, and forecast, sessions that the source has gained since the run began.
        executor: Its workers read and write the rolling method's days, so all must see both paths.
            Online, each day builds on the last, and they only check the input.

    Examples:
        >>> import tempfile, factorkit as fk
        >>> returns = fk.simulate.minute_returns(minutes=40, stocks=5, days=2).returns
        >>> run = fk.forecast_dataset(returns, tempfile.mkdtemp(), method="online")
        >>> [day.forecasts.shape for day in run.days()]
        [(40, 5), (40, 5)]
    """
    check_option("method", method, get_args(Method))
    check_flags(prices=prices, log=log, keep_predictors=keep_predictors, extend=extend)
    rolling: dict[str, Any] = {"window": window, "lags": lags, "folds": folds, "penalty": penalty}
    rolling |= {"relative": relative, "missing": missing}
    online: dict[str, Any] = {"horizon": horizon, "target": target, "half_life": half_life}
    online |= {"threshold": threshold}
    _refuse_options(method, rolling if method == "online" else online | {"predictors": predictors})
    settings: Settings | OnlineSettings = (
        check_online_settings(**online, log=log)
        if method == "online"
        else check_settings(**rolling)
    )
    columns = [] if predictors is None else check_names("predictors", predictors)
    are_names = all(isinstance(name, str) for name in columns)
    if isinstance(predictors, pd.DataFrame | Mapping) or not are_names:
        raise InputError("In a data set, predictors= names columns of a long table.")
    scheduler, bar = Scheduler(threads, executor, progress), check_bar(bar)
    prices, needs_opens = prices or isinstance(source, Bars), settings.target == "open-to-close"
    if not prices and (max_stale is not None or (log and method == "rolling")):
        raise InputError("log= and max_stale= say how prices become returns. Pass prices=True.")
    if needs_opens and not prices:
        raise InputError("target='open-to-close' needs opens and closes. Pass prices=True.")
    if max_stale is not None:
        max_stale = check_integer("max_stale", max_stale)
    if targets is not None:
        targets = [plain_label(label) for label in check_names("targets", targets)]
    if not isinstance(output, str | os.PathLike):
        raise InputError("output is the path of a folder, new or of the run to resume.")
    folder = Path(output).expanduser().resolve()
    notes: Notes = []
    if isinstance(source, str | os.PathLike):
        _check_folders(path := Path(source).expanduser().resolve(), folder)
        files = find_files(path)
        layout = find_layout(
            files[0], _given_layout(time, asset, value, sessions, timezone), prices
        )
        if layout.asset is None and (columns or needs_opens):
            raise InputError(
                "Opens and other predictors are columns of a long table. In a wide one every "
                "column predicts, and targets= chooses those to forecast."
            )
        opens = find_opens(files[0]) if needs_opens else None
        plans, step = plan_files(files, layout, scheduler)
    else:
        if any(each is not None for each in (time, asset, value, timezone)):
            raise InputError("time=, asset=, value= and timezone= are for files. Call read_bars.")
        _check_folders(None, folder)
        opens = "open" if needs_opens else None
        plans, step, layout = plan_table(
            source, ["open"] * needs_opens + columns, sessions, bar, notes
        )
    flags = bool(prices), bool(log), max_stale, bool(keep_predictors)
    job = Job(settings, layout, bar or step, targets, *flags, opens, columns)
    run_into(folder, plans, job, extend, scheduler, notes)
    saved = store.read_forecasts(folder)
    return replace(saved, notes=(*saved.notes, *notes))
