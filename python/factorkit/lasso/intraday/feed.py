"""Bars as they arrive: their sessions, their gaps, and the returns that their prices give.

A `Feed` never changes, so a forecaster that refuses a bar keeps the one that it had.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from factorkit._typing import Floats, Ints
from factorkit.errors import InputError
from factorkit.lasso.intraday.prices import (
    FEWEST_PRICES,
    carried_returns,
    check_prices,
    prices_for_returns,
    refuse_prices,
)
from factorkit.lasso.intraday.sessions import Session, check_returns, off_the_grid


def as_stamp(time: Any) -> pd.Timestamp:
    try:
        if not isinstance(time, int | float | np.number):
            stamp = time.to_timestamp() if isinstance(time, pd.Period) else pd.Timestamp(time)
            if stamp is not pd.NaT:
                return stamp
    except (ValueError, TypeError):
        pass
    raise InputError(
        f"time={time!r} is not a time. Pass a datetime or text like '2020-01-02 09:31'."
    )


class Move(NamedTuple):
    """What lies between the last bar and the one that has arrived."""

    opens_session: bool = False
    skipped: int = 0
    finer: int = 1  # the steps so far, which seemed to be one bar each, were this many


@dataclass(frozen=True, eq=False)
class Feed:
    """Where the last bar stood. Arrays run over the assets."""

    bar: pd.Timedelta | None
    bar_is_settled: bool
    time: pd.Timestamp | None = None
    session: Hashable = None
    prices: Floats | None = None  # the latest of this session, if the last bar came as prices
    ages: Ints | None = None  # in bars
    largest: float = 0.0  # of the returns so far, in bars that cannot have been prices
    positive: tuple[Floats, ...] = ()  # the latest bars, as long as no return was zero or less

    def restarted(self) -> "Feed":
        return Feed(self.bar, self.bar_is_settled, largest=self.largest)

    def after(self, day: Session, bar: pd.Timedelta | None, prices: Floats | None) -> "Feed":
        """At the end of a session of a table. `prices` are its bars of prices, if it had any."""
        time = day.index[-1] if isinstance(day.index, pd.DatetimeIndex) else None
        largest = np.fmax.reduce(np.abs(day.values), axis=None, initial=0.0)
        feed = Feed(self.bar if bar is None else bar, self.bar_is_settled, time, day.label)
        if prices is None:
            return replace(feed, largest=largest)
        ages = np.isnan(prices[::-1]).argmin(axis=0)
        latest = prices[-1 - ages, np.arange(len(ages))]
        return replace(feed, largest=largest, prices=latest, ages=ages)

    def with_assets(self, sources: Ints) -> "Feed":
        """For other assets, given where each one is now; -1 for a new one."""
        if self.prices is None or self.ages is None:
            return replace(self, positive=())
        prices = np.where(sources >= 0, self.prices[sources], np.nan)
        return replace(self, prices=prices, ages=self.ages[sources], positive=())

    def moved(self, time: Any, session: Hashable) -> tuple["Feed", Move]:
        """At the next bar, before its values are taken."""
        if session is not None and (not isinstance(session, Hashable) or pd.isna(session) is True):
            raise InputError(f"session= takes one label, such as a date, not {session!r}.")
        last, bar = self.time, self.bar
        labelled = session is not None and self.session is not None
        move = Move(labelled and session_name(session) != session_name(self.session))
        if time is None:
            time = None if last is None or bar is None or move.opens_session else last + bar
            session = self.session if session is None else session
        elif last is None:
            time = as_stamp(time)
        else:
            time = _later(as_stamp(time), last)
            if not labelled:
                move = Move(opens_session=time.date() != last.date())
            if not move.opens_session and time - last != bar:
                bar, move = self._step(last, time)
        return replace(self, bar=bar, time=time, session=session), move

    def _step(self, last: pd.Timestamp, time: pd.Timestamp) -> tuple[pd.Timedelta | None, Move]:
        step = time - last
        if self.bar is None:  # as in a table, rows a day or more apart are simply neighbours
            return step if step.days < 1 else None, Move()
        if not self.bar_is_settled and not self.bar % step:
            return step, Move(finer=self.bar // step)
        if step % self.bar:
            raise off_the_grid(last, time, self.bar)
        return self.bar, Move(skipped=int(step // self.bar) - 1)

    def with_returns(self, returns: Floats) -> "Feed":
        """Refuses what can only be prices: at once if they are large, or else after a few bars."""
        if (returns <= 0).any() or not len(known := returns[~np.isnan(returns)]):
            largest = np.fmax.reduce(np.abs(returns), initial=self.largest)
            return replace(self, prices=None, ages=None, largest=largest, positive=())
        level, positive = np.median(known), (*self.positive[-FEWEST_PRICES:], returns.copy())
        if level > 20 * self.largest:  # or else it is a rise of the whole market
            largest = max([self.largest, *map(np.nanmax, self.positive)])
            many = len(known) >= (3 if largest else 20)
            remedy = "Call update_prices in place of update."
            if max(0.9 if many else 5, 20 * largest) <= level < 1e7:
                raise prices_for_returns(level, remedy)
            refuse_prices(np.array(positive), remedy)
        return replace(self, prices=None, ages=None, positive=positive)

    def with_prices(
        self, prices: Floats, move: Move, assets: pd.Index, log: bool, max_stale: int | None
    ) -> tuple["Feed", Floats]:
        """The feed after a bar of prices, and its returns as `prices_to_returns` gives them."""
        check_prices(prices[None], assets, ["this bar" if self.time is None else self.time])
        last, ages = self.prices, self.ages
        if last is None or ages is None or move.opens_session:
            last, ages = np.full(len(prices), np.nan), np.zeros(len(prices), np.int64)
        ages, traded = ages * move.finer, ~np.isnan(prices)
        latest, older = np.where(traded, prices, last), np.where(traded, 0, ages + move.skipped + 1)
        carried = np.array([last, latest])
        if max_stale is not None:
            carried[np.array([ages, older]) > max_stale] = np.nan
        if move.skipped:
            carried[0] = np.nan
        returns = carried_returns(carried, log)[1]
        check_returns(returns, assets)
        largest = np.fmax.reduce(np.abs(returns), initial=self.largest)
        return replace(self, prices=latest, ages=older, largest=largest, positive=()), returns


def session_name(label: Hashable) -> str:
    """Labels are compared as text, so that a day is the same as a date and as a Timestamp."""
    return str(label).removesuffix(" 00:00:00")


def _later(time: pd.Timestamp, last: pd.Timestamp) -> pd.Timestamp:
    """`time` on the clock of `last`, which it must follow."""
    if (time.tz is None) != (last.tz is None):
        raise InputError(f"Of {last} and {time}, one has a time zone. Give both or neither.")
    time = time if time.tz is None else time.tz_convert(last.tz)
    if time <= last:
        raise InputError(f"The bar of {time} is not after the last one, {last}. Omit it.")
    return time
