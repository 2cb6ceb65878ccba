"""What the two live forecasters share: their assets, the bars that they take, their answers."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pandas as pd

from factorkit._checks import check_flags, check_integer, check_names, some, suggest
from factorkit._display import Axes, Result, Summary, plots
from factorkit._kernels import Scheduler
from factorkit._typing import Floats, Ints, Notes, Table
from factorkit.errors import InputError, Note
from factorkit.lasso.intraday.bars import Bars
from factorkit.lasso.intraday.feed import Feed, Move
from factorkit.lasso.intraday.inputs import History, on_bars, read_history
from factorkit.lasso.intraday.results import TITLES, Predictors, Status, status_table
from factorkit.lasso.intraday.sessions import (
    LARGEST_RETURN,
    check_bar,
    check_returns,
    find_targets,
    label_ranks,
)
from factorkit.lasso.intraday.settings import OnlineSettings, Settings
from factorkit.panel import numeric_values
from factorkit.panel.codes import LEAST_SUSPECT
from factorkit.panel.columns import Role


class BarFits(Protocol):
    """One bar's fits, with an entry for each target."""

    @property
    def forecasts(self) -> Floats: ...
    @property
    def status(self) -> Ints: ...
    @property
    def penalties(self) -> Floats: ...
    @property
    def intercepts(self) -> Floats: ...
    def spelled_out(self, settings: Any) -> tuple[Ints, Predictors, Ints]: ...


@dataclass(frozen=True, eq=False, repr=False)
class MinuteForecasts(Result):
    """The forecasts that one bar led to, and what lies behind them."""

    settings: Settings | OnlineSettings
    time: pd.Timestamp | None  # of the bar that arrived; the forecasts are for the one after it
    targets: pd.Index
    notes: tuple[str, ...]
    _assets: pd.Index  # in the order that the fits number them
    _fits: BarFits

    def _series(self, values: np.ndarray, name: str) -> pd.Series:
        return pd.Series(values, self.targets, name=name, copy=True)

    @property
    def forecasts(self) -> pd.Series:
        return self._series(self._fits.forecasts, "forecast")

    @property
    def status(self) -> pd.Series:
        """Each forecast's `Status`, as a small integer."""
        return self._series(self._fits.status, "status")

    @property
    def penalties(self) -> pd.Series:
        """Each forecast's lambda on glmnet's scale, or online the t that a predictor must pass."""
        return self._series(self._fits.penalties, "penalty")

    @property
    def intercepts(self) -> pd.Series:
        """Each forecast less its predictors' terms. Online, that is its dense part."""
        return self._series(self._fits.intercepts, "intercept")

    def coefficients(self) -> pd.DataFrame:
        """The target, predictor, lag and coef of each non-zero slope. Lag 1 is the latest bar.

        A target's rows with one `group` are copies within the window, and share a slope equally.
        """
        counts, predictors, groups = self._fits.spelled_out(self.settings)
        return predictors.to_frame(counts, self.targets, self._assets).assign(group=groups)

    def tidy(self) -> pd.DataFrame:
        """A row for each target."""
        return pd.concat([self.forecasts, self.status, self.penalties, self.intercepts], axis=1)

    def plot(self, ax: Axes = None) -> Axes:
        """How the forecasts are spread over the targets."""
        title = TITLES[self.settings.method]
        return plots.histogram(self._fits.forecasts, title=title, xlabel="return", label="", ax=ax)

    def summary(self) -> Summary:
        facts = self.settings.facts() | ({} if self.time is None else {"Last bar": str(self.time)})
        table = status_table(np.bincount(self._fits.status, minlength=len(Status)).tolist())
        title = f"{TITLES[self.settings.method]} of the next bar"
        return Summary(title, facts, {"": table}, self.notes)


def as_labels(name: str, labels: Any) -> pd.Index:
    if isinstance(labels, int):
        raise InputError(f"{name} takes labels, not a count. Pass range({labels}) to number them.")
    listed = check_names(name, labels)
    if isinstance(labels, pd.Index) and not isinstance(labels, pd.MultiIndex):
        return labels
    return pd.Index(listed, tupleize_cols=False)


def find_labels(labels: pd.Index, among: pd.Index, what: str = "assets") -> Ints:
    if not labels.is_unique:
        raise InputError(f"{labels[labels.duplicated()][0]!r} is given twice. Give it once.")
    places = among.get_indexer(labels)
    if len(unknown := labels[places < 0]):
        remedy = "Call add_assets for a new one" if what == "assets" else "Name all at the start"
        raise InputError(
            f"Not among the {what}: {some(map(repr, unknown))}.{suggest(unknown[0], among)} "
            f"{remedy}, or pass an array in the order of the {what}.",
            count=len(unknown),
            columns=unknown,
        )
    return places


def _check_length(length: int, labels: pd.Index, role: Role, what: str = "assets") -> None:
    if length != len(labels):
        raise InputError(
            f"A bar has {length:,} {role}s and there are {len(labels):,} {what}. Give one for "
            "each, with NaN where it is missing, or label them in a Series."
        )


def as_row(values: Any, labels: pd.Index, notes: Notes, role: Role, what: str = "assets") -> Floats:
    """One bar's values in the order of `labels`, with NaN for those that it lacks."""
    if isinstance(values, Mapping):
        values = pd.Series(values, dtype=None if values else np.float64)
    if not isinstance(values, pd.Series):
        try:
            values = np.asarray(values)
        except ValueError:  # ragged
            values = np.empty((len(values), 0))
        if values.ndim != 1:
            raise InputError(
                f"A bar is one {role} for each of the {what}, not something of shape "
                f"{values.shape}. For several bars, call warm_start."
            )
        _check_length(len(values), labels, role, what)
        limit = -LEAST_SUSPECT if role == "return" else LARGEST_RETURN
        if values.dtype == np.float64 and not (np.abs(values) >= limit).any():
            return values
        values = pd.Series(values, labels)
    elif values.dtype == np.float64 and values.index.equals(labels):
        plain = values.to_numpy()
        if not ((plain <= LEAST_SUSPECT) | (plain > LARGEST_RETURN)).any():
            return plain
    if values.dtype.kind == "f":
        check_returns(values.to_numpy(np.float64, na_value=np.nan), values.index, role)
    numbers = numeric_values(values, notes, role)
    check_returns(numbers, values.index, role)
    if values.index.equals(labels):
        return numbers
    row = np.full(len(labels), np.nan)
    row[find_labels(values.index, labels, what)] = numbers
    return row


class LiveForecaster(ABC):
    """Base of `OnlineLasso` and `LassoForecaster`."""

    latest: MinuteForecasts

    def __init__(
        self, assets: Iterable[Hashable], targets: Any, bar: Any, threads: int | None
    ) -> None:
        self._scheduler = Scheduler(threads, progress=False)
        bar = check_bar(bar)
        self._feed = Feed(bar, bar is not None)
        self._forecasts_all = targets is None
        labels = as_labels("assets", assets)
        self._set_universe(labels, find_targets(targets, labels))

    @abstractmethod
    def _check_size(self, assets: int) -> None: ...

    @abstractmethod
    def _rearrange(self, before: pd.Index) -> None:
        """Lay out what is known for the present assets, which were `before` in sorted order."""

    def _set_universe(self, assets: pd.Index, targets: Ints) -> None:
        if not len(targets):
            raise InputError("There must be at least one asset to forecast.")
        self._check_size(len(assets))
        ranks = label_ranks(assets)
        self.assets, self.targets = assets, assets[targets]
        self._order, self._places = np.argsort(ranks), ranks[targets]
        self._sorted = assets[self._order]

    def add_assets(self, assets: Iterable[Hashable], *, forecast: bool | None = None) -> None:
        """Append assets, which join the fits once they have returns.

        They become targets if `forecast` is true; by default, unless `targets` were chosen.
        """
        new = as_labels("assets", assets)
        if (known := self.assets.get_indexer(new) >= 0).any():
            raise InputError(f"Already among the assets: {some(map(repr, new[known]))}. Omit them.")
        wanted = self._forecasts_all if forecast is None else forecast
        self._change_universe(self.assets.append(new), self.targets.append(new if wanted else []))

    def remove_assets(self, assets: Iterable[Hashable]) -> None:
        """Drop assets at once, as predictors and as targets."""
        gone = self.assets[find_labels(as_labels("assets", assets), self.assets)]
        self._change_universe(self.assets.drop(gone), self.targets.drop(gone, errors="ignore"))

    def _change_universe(self, assets: pd.Index, targets: pd.Index) -> None:
        before, sources = self._sorted, self.assets.get_indexer(assets)
        self._set_universe(assets, assets.get_indexer(targets))
        self._feed = self._feed.with_assets(sources)
        self._rearrange(before)

    def _moved(self, time: Any, session: Hashable, notes: Notes) -> tuple[Feed, Move]:
        feed, move = self._feed.moved(time, session)
        if move.skipped:
            text = f"{move.skipped:,} skipped bars of {feed.bar} count as missing."
            notes.append(Note(text, "skipped-bars", move.skipped))
        return feed, move

    def _read_returns(
        self, returns: Any, time: Any, session: Hashable, notes: Notes
    ) -> tuple[Feed, Move, Floats]:
        row = as_row(returns, self.assets, notes, "return")
        feed, move = self._moved(time, session, notes)
        return feed.with_returns(row), move, row

    def _read_prices(
        self, row: Floats, time: Any, session: Hashable, log: bool, max_stale: Any, notes: Notes
    ) -> tuple[Feed, Move, Floats]:
        check_flags(log=log)
        if max_stale is not None:
            max_stale = check_integer("max_stale", max_stale)
        feed, move = self._moved(time, session, notes)
        feed, returns = feed.with_prices(row, move, self.assets, log, max_stale)
        return feed, move, returns

    def _read_history(
        self, data: Table | Bars, sessions: Any, log: bool, notes: Notes
    ) -> tuple[History, Feed]:
        """The history with its columns named as among the assets, and the feed at its end."""
        bar = self._feed.bar if self._feed.bar_is_settled else None
        history = read_history(data, notes, sessions=sessions, bar=bar, log=log)
        if isinstance(data, np.ndarray | list | tuple):
            _check_length(len(history.table.assets), self.assets, "return")
            history = replace(history, table=replace(history.table, assets=self.assets))
        table, prices = history.table, None
        last, places = table.days[-1], find_labels(table.assets, self.assets)
        if history.bars is not None:
            prices = np.full((len(last.index), len(self.assets)), np.nan)
            prices[:, places] = on_bars(history.bars.close.to_numpy(), last)
        feed = self._feed.after(last, table.bar, prices)
        if sessions is None and history.bars is None:
            feed = replace(feed, session=None)
        return history, feed
