"""The paper's method, as the bars arrive."""

from collections.abc import Hashable, Iterable
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from factorkit._display import Summary
from factorkit._typing import Floats, Notes, Table
from factorkit.errors import InputError, warn
from factorkit.lasso.intraday.bars import Bars
from factorkit.lasso.intraday.feed import Feed, Move
from factorkit.lasso.intraday.forecaster import LiveForecaster, MinuteForecasts, as_row
from factorkit.lasso.intraday.settings import Missing, Penalty, check_settings
from factorkit.lasso.intraday.window import Window, check_size


class LassoForecaster(LiveForecaster):
    """Forecasts each stock's next return from the last few returns of all stocks, bar by bar.

    Every forecast comes from an exact LASSO fit to the last `window` bars, with an intercept and
    `lags` lags of every asset, standardised inside the window. This is the method of Chinco,
    Clark-Joseph and Ye (2019). On real bars it loses to a forecast of zero: see `OnlineLasso`.

    Args:
        assets: The assets' labels.
        window: Rows in each fit.
        lags: Lags of each asset among the predictors.
        folds: A number of adjacent blocks, or a label for each row of the window, oldest first.
        penalty: "min" for the least cross-validated error, "1se" for the largest penalty within one
            standard error of it, or a fixed lambda on glmnet's scale, in the units of the returns.
        relative: Read a fixed penalty as a share of the least one that keeps no predictor.
        targets: The assets to forecast; by default all. All assets serve as predictors.
        missing: "skip" leaves out the predictors and targets that have a gap; "zero" fills gaps.
        bar: The length of a bar, such as "1min". By default it is the shortest step between the
            times that arrive before the first forecast.
        threads: By default, the cores this process may use. Forecasts do not depend on it.

    Attributes:
        latest: The `MinuteForecasts` of the last update: statuses, penalties and coefficients.

    Examples:
        >>> import factorkit as fk
        >>> returns = fk.simulate.minute_returns(minutes=40, stocks=10).returns
        >>> live = fk.LassoForecaster(returns.columns)
        >>> for time, row in returns.iloc[:-1].iterrows():
        ...     forecasts = live.update(row, time=time)
        >>> forecasts.equals(fk.rolling_lasso(returns).forecasts.iloc[-1])
        True
    """

    _window: Window

    def __init__(
        self,
        assets: Iterable[Hashable],
        *,
        window: int = 30,
        lags: int = 3,
        folds: Any = 10,
        penalty: Penalty = "min",
        relative: bool = False,
        targets: Iterable[Hashable] | None = None,
        missing: Missing = "skip",
        bar: Any = None,
        threads: int | None = None,
    ) -> None:
        self.settings = check_settings(window, lags, folds, penalty, relative, missing)
        super().__init__(assets, targets, bar, threads)
        self.reset()

    def __repr__(self) -> str:
        facts = {"Assets": len(self.assets), "Targets": len(self.targets)} | self.settings.facts()
        facts["Bars in this session"] = self._window.bars
        return Summary("LassoForecaster", facts).to_text()

    def reset(self) -> None:
        """Start a new session. With `time=`, a new calendar day does this by itself."""
        self._forecast(Window.empty(self.settings, len(self.assets)), self._feed.restarted(), [])

    def update(self, returns: Any, *, time: Any = None, session: Hashable = None) -> pd.Series:
        """Take one bar's returns and forecast the next bar, for each target.

        A Series or dict is aligned by label, and an asset that it lacks is missing in this bar. An
        array is in the order of `assets`. A refused or interrupted bar changes nothing. A bar
        of prices is refused with a warning, and its forecasts are missing.

        Args:
            time: With it, a new day starts a new session, skipped bars count as missing, and a
                repeated or earlier bar is refused. Without it, this is the bar after the last one.
            session: A label that stands in for the calendar day, for sessions that cross midnight.
        """
        notes: Notes = []
        try:
            arrived = self._read_returns(returns, time, session, notes)
        except InputError as error:
            if error.kind != "prices-for-returns":
                raise
            warn(f"The bar was refused, and no forecast was made. {error}")
            return pd.Series(np.nan, self.targets)
        return self._take(*arrived, notes)

    def update_prices(
        self,
        prices: Any,
        *,
        time: Any = None,
        session: Hashable = None,
        log: bool = False,
        max_stale: int | None = None,
    ) -> pd.Series:
        """As `update`, from one bar's last prices. An asset without one has not traded.

        The returns are those of `prices_to_returns`, whose `log` and `max_stale` these are.
        """
        notes: Notes = []
        row = as_row(prices, self.assets, notes, "value")
        return self._take(*self._read_prices(row, time, session, log, max_stale, notes), notes)

    def prepare(self) -> None:
        """Between bars, do the part of the next update that needs only the past. Optional."""
        self._window.prepare()

    def warm_start(
        self, history: Table | Bars, *, sessions: Any = None, log: bool = False
    ) -> pd.Series:
        """Start again from recent returns or `Bars`, as if their rows had arrived one by one.

        Only the last session matters. Returns the forecasts of the bar after the last row.
        `log` makes log returns from `Bars`, as in `update_prices`.
        """
        notes: Notes = []
        read, feed = self._read_history(history, sessions, log, notes)
        last = read.table.days[-1]
        values = np.full((len(last.values), len(self.assets)), np.nan)
        values[:, self._sorted.get_indexer(read.table.assets)] = last.values
        return self._forecast(Window.after(self.settings, values), feed, notes)

    def _check_size(self, assets: int) -> None:
        check_size(assets, self.settings)

    def _rearrange(self, before: pd.Index) -> None:
        self._window = self._window.with_assets(before.get_indexer(self._sorted))

    def _take(self, feed: Feed, move: Move, returns: Floats, notes: Notes) -> pd.Series:
        if move.opens_session:
            window = Window.empty(self.settings, len(self.assets))
        elif move.finer > 1:  # returns from prices spanned the bars that were skipped
            window = self._window.spread_out(move.finer, keep=self._feed.prices is None)
        else:
            window = self._window.after_gap(move.skipped) if move.skipped else copy(self._window)
        window.push(returns[self._order])
        return self._forecast(window, feed, notes)

    def _forecast(self, window: Window, feed: Feed, notes: Notes) -> pd.Series:
        minute = window.forecast(self._places, self._scheduler)
        if not feed.bar_is_settled and feed.bar is not None and minute.slopes is not None:
            feed = replace(feed, bar_is_settled=True)
        latest = MinuteForecasts(
            self.settings, feed.time, self.targets, tuple(notes), self._sorted, minute
        )
        self._window, self._feed, self.latest = window, feed, latest
        return latest.forecasts
