"""What the forecasters take in one piece: a table or `Bars`, and other predictors beside it."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from factorkit._checks import check_flags, some
from factorkit._typing import Floats, Notes, Table
from factorkit.errors import InputError
from factorkit.lasso.intraday.bars import Bars, field_tables
from factorkit.lasso.intraday.outcomes import open_to_close
from factorkit.lasso.intraday.prices import refuse_prices, split_prices
from factorkit.lasso.intraday.sessions import (
    Session,
    Sessions,
    as_times,
    check_returns,
    minute_values,
    split_sessions,
)
from factorkit.panel import indexed_frame


@dataclass(frozen=True, eq=False)
class History:
    """Sessions of returns, and the `Bars` that they came from, if any."""

    table: Sessions
    bars: Bars | None

    def entries(self, log: bool) -> Floats:
        """The return from each bar's open to its close, in the rows of the input."""
        if self.bars is None or self.bars.open is None:
            raise InputError(
                "target='open-to-close' needs each bar's open. Pass the result of read_bars, from "
                "a source that has a column of opens."
            )
        entries = open_to_close(self.bars.open.to_numpy(), self.bars.close.to_numpy(), log)
        check_returns(entries, self.table.assets)
        return entries


def read_history(
    data: Table | Bars, notes: Notes, *, sessions: Any = None, bar: Any = None, log: bool = False
) -> History:
    """`log` says whether the returns of `Bars` are to be log returns."""
    check_flags(log=log)
    if not isinstance(data, Bars):
        table = split_sessions(data, notes, sessions=sessions, bar=bar)
        for day in table.days:
            refuse_prices(day.values, "Call prices_to_returns first, or pass read_bars(prices).")
        return History(table, None)
    notes += data.notes
    labels, bar = data.sessions if sessions is None else sessions, data.bar if bar is None else bar
    if sessions is None and not log and bar == data.bar:
        return History(split_sessions(data.returns, notes, sessions=labels, bar=bar), data)
    return History(split_prices(data.close, notes, labels, bar, log), data)


def on_bars(values: Floats, day: Session) -> Floats:
    """From rows of the input to the session's bars."""
    return np.where((day.rows < 0)[:, None], np.nan, values[day.rows])


def series_labels(name: Hashable, assets: Sequence[Hashable] | pd.Index) -> pd.Index:
    """Of a predictor that has a series for each asset, such as "volume:IBM"."""
    return pd.Index([f"{name}:{asset}" for asset in assets])


def _aligned(table: Table, index: pd.Index) -> pd.DataFrame:
    if isinstance(table, np.ndarray):
        if len(table) != len(index):
            raise InputError(
                f"predictors has {len(table):,} rows and the returns have {len(index):,}. Give it "
                "a row for each, or index both by time."
            )
        return pd.DataFrame(table, index)
    frame = indexed_frame(table.to_frame() if isinstance(table, pd.Series) else table, "predictors")
    if frame.index.equals(index):
        return frame
    own, wanted = (each if (t := as_times(each)) is None else t for each in (frame.index, index))
    if not own.is_unique:
        raise InputError(f"predictors has two rows for {own[own.duplicated()][0]}. Keep one.")
    zoned = [getattr(each, "tz", None) is not None for each in (own, wanted)]
    if zoned[0] != zoned[1] or not wanted.isin(own).any():
        raise InputError(
            f"The rows of predictors, such as {own[0]}, match none of the returns', such as "
            f"{wanted[0]}. Index both by the same times, with a time zone for both or neither."
        )
    return frame.set_axis(own).reindex(wanted).set_axis(index)


def read_predictors(predictors: Any, history: History, notes: Notes) -> tuple[pd.Index, Floats]:
    """The labels of the other predictors, and their values in the rows of the input."""
    index = history.table.index
    if predictors is None:
        return pd.Index([]), np.empty((len(index), 0))
    if isinstance(predictors, str | list | tuple):
        names = [predictors] if isinstance(predictors, str) else predictors
        if history.bars is None or not all(isinstance(name, str) for name in names):
            raise InputError("predictors= takes a table, a dict of tables, or a field of Bars.")
        predictors = field_tables(history.bars, names, "predictors")
    if not isinstance(predictors, Mapping):
        frame = _aligned(predictors, index)
    elif not predictors:
        return read_predictors(None, history, notes)
    else:
        parts = []
        for name, table in predictors.items():
            part = _aligned(table, index)
            labels = [name] if np.ndim(table) == 1 else series_labels(name, part.columns)
            parts.append(part.set_axis(labels, axis=1).reset_index(drop=True))
        frame = pd.concat(parts, axis=1)
    if not frame.columns.is_unique:
        repeated = frame.columns[frame.columns.duplicated()]
        raise InputError(f"predictors has {some(map(repr, repeated))} twice. Give each once.")
    return frame.columns, minute_values(frame, notes, "value")
