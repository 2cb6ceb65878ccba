"""Whole sessions, cut into tasks of a few bars each."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from factorkit._checks import check_memory
from factorkit._kernels import Scheduler, spans
from factorkit._typing import Floats, Ints, Notes
from factorkit.errors import Note, warn
from factorkit.lasso.intraday.results import DayForecasts, Predictors, Status
from factorkit.lasso.intraday.sessions import Session, Sessions, label_ranks
from factorkit.lasso.intraday.settings import OnlineSettings, Settings
from factorkit.lasso.intraday.window import Window, seconds_per_target

TASK_SECONDS = 0.05
LONGEST_TASK_SECONDS = 0.5  # a longer bar is cut by target, and each part builds the design


class BarBlock(NamedTuple):
    """The rows and columns of a session's forecasts that one task makes."""

    bars: slice
    targets: slice


def bytes_per_target(bars: int, settings: Settings | OnlineSettings, keep_predictors: bool) -> int:
    """Of one session, supposing a predictor for every other row of a window, or online two."""
    if isinstance(settings, OnlineSettings):
        return (53 + 28 * keep_predictors) * bars
    return 45 * bars + keep_predictors * 7 * settings.window * max(bars - settings.span, 0)


def note_short_sessions(
    lengths: Sequence[int], settings: Settings | OnlineSettings, notes: Notes
) -> None:
    """`lengths` are the sessions' numbers of bars."""
    span = settings.span if isinstance(settings, Settings) else settings.horizon
    if short := sum(length <= span for length in lengths):
        text = (
            f"{short:,} of {len(lengths):,} sessions have no forecast to judge, which takes "
            f"{span + 1} bars in a row. If the rows are days, label them alike with sessions=."
        )
        notes.append(Note(text, "short-sessions", short))
        if short == len(lengths):
            warn(text)


def check_table(
    table: Sessions,
    targets: int,
    settings: Settings | OnlineSettings,
    keep_predictors: bool,
    notes: Notes,
) -> None:
    lengths = [len(day.index) for day in table.days]
    check_memory(
        targets * sum(bytes_per_target(bars, settings, keep_predictors) for bars in lengths),
        "Holding these forecasts",
        "Pass keep_predictors=False, or write the returns to Parquet and use forecast_dataset.",
    )
    note_short_sessions(lengths, settings, notes)


def _forecast_bars(
    returns: Floats,
    seen: Ints,
    first: int,
    targets: Ints,
    settings: Settings,
    keep_predictors: bool,
) -> list[tuple[Floats, Ints, Floats, Floats, Ints, Predictors | None]]:
    """Forecast bar `first`, whose window opens `returns`, and the bar after each further row."""
    window = Window(settings, returns[: settings.span], seen, first)
    inline, answers = Scheduler(1, progress=False), []
    for row in range(settings.span, len(returns) + 1):
        minute = window.forecast(targets, inline)
        if keep_predictors:
            counts, predictors, _ = minute.spelled_out(settings)
        else:
            counts, predictors = minute.counts(), None
        answers.append((*minute[:4], counts, predictors))
        if row < len(returns):
            window.push(returns[row])
    return answers


def _blocks(bars: int, targets: int, each: float, span: int) -> list[BarBlock]:
    rows = max(int(TASK_SECONDS / (each * targets + 0.0005)), 1)
    pieces = spans(targets, max(int(LONGEST_TASK_SECONDS / each), 1))
    return [
        BarBlock(slice(span + start, span + stop), slice(*piece))
        for start, stop in spans(bars - span, rows)
        for piece in pieces
    ]


def forecast_sessions(
    sessions: Sequence[Session],
    assets: pd.Index,
    targets: Ints,
    settings: Settings,
    keep_predictors: bool,
    scheduler: Scheduler,
) -> list[DayForecasts]:
    """Forecast the assets at positions `targets` in every bar of every session."""
    ranks = label_ranks(assets)
    order, places, span = np.argsort(ranks).astype(np.int32), ranks[targets], settings.span
    each = seconds_per_target(len(assets), settings)
    plans = [_blocks(len(day.index), len(targets), each, span) for day in sessions]

    def tasks() -> Iterator[tuple[object, ...]]:
        for day, plan in zip(sessions, plans, strict=True):
            returns = Window.filled(settings, day.values[:, order])
            seen = np.cumsum(~np.isnan(returns), axis=0)
            for bars, piece in plan:
                rows, counts = returns[bars.start - span : bars.stop - 1], seen[bars.start - 1]
                yield rows, counts, bars.start, places[piece], settings, keep_predictors

    seconds = min(max(each * len(targets), TASK_SECONDS), LONGEST_TASK_SECONDS)
    count = sum(map(len, plans))
    answers = scheduler.map(
        _forecast_bars, tasks(), seconds_each=seconds, label="Bars", count=count
    )
    days = []
    for day, plan in zip(sessions, plans, strict=True):
        shape = (len(day.index), len(targets))
        forecasts, penalties, intercepts = np.full((3, *shape), np.nan)
        status, counts = np.full(shape, Status.WARMING_UP, np.int8), np.zeros(shape, np.int32)
        arrays: tuple[Any, Any, Any, Any, Any] = (forecasts, status, penalties, intercepts, counts)
        slopes = []
        for bars, piece in plan:
            for bar, (*parts, predictors) in enumerate(next(answers), bars.start):
                for array, part in zip(arrays, parts, strict=True):
                    array[bar, piece] = part
                if predictors is not None:
                    slopes.append(
                        Predictors(order[predictors.assets], predictors.lags, predictors.coefs)
                    )
        labels = (day.label, day.index, day.rows < 0, assets[targets], assets)
        kept = Predictors.joined(slopes) if keep_predictors else None
        days.append(DayForecasts(*labels, day.values[:, targets], *arrays, kept))
    next(answers, None)  # lets the scheduler finish, and close its progress bar
    return days
