"""From last prices to minute returns."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from factorkit._checks import check_flags, check_integer
from factorkit._typing import Floats, Notes, Table
from factorkit.errors import InputError, warn
from factorkit.lasso.intraday.sessions import Session, Sessions, split_sessions

FEWEST_PRICES = 50  # so many positive returns in a row are no chance
LARGEST_MEAN_STEP = 0.02  # of a price from bar to bar; a return changes by more than its size
LARGEST_STEADY_RETURN = 0.005  # interest is always positive too, and changes as slowly as a price


def prices_for_returns(example: float, remedy: str) -> InputError:
    return InputError(
        f"These returns look like prices: all are positive, such as {example:g}. {remedy}",
        kind="prices-for-returns",
    )


def refuse_prices(values: Floats, remedy: str) -> None:
    """Refuse bars of returns that are all positive, and large or nearly the same in each bar."""
    if values.size < FEWEST_PRICES or (values <= 0).any():
        return
    with np.errstate(over="ignore"):
        steps = np.abs(np.diff(values, axis=0)) / values[1:]
    steps = steps[~np.isnan(steps)]
    creep = len(steps) >= FEWEST_PRICES and 0 < steps.mean() < LARGEST_MEAN_STEP
    creep = creep and np.nanmedian(values) > LARGEST_STEADY_RETURN
    if creep or np.count_nonzero(values > 0.5) >= FEWEST_PRICES:
        raise prices_for_returns(np.nanmedian(values), remedy)


def check_prices(prices: Floats, assets: pd.Index, times: Any) -> None:
    if (bad := prices <= 0).any():
        bar, asset = np.argwhere(bad)[0]
        raise InputError(
            f"{assets[asset]!r} has a price of {prices[bar, asset]:g} at {times[bar]}. Prices "
            "must be positive: use NaN for a bar with no trade, and pass returns as returns.",
            count=bad.sum(),
            columns=[assets[asset]],
        )


def carried_returns(carried: Floats, log: bool) -> Floats:
    """From each row of prices to the next; the first row has none."""
    returns = np.full(carried.shape, np.nan)
    with np.errstate(over="ignore", divide="ignore"):
        # The difference of neighbouring prices is exact, which their ratio less 1 is not.
        returns[1:] = np.diff(carried, axis=0) / carried[:-1]
        return np.log1p(returns) if log else returns


def session_returns(day: Session, assets: pd.Index, log: bool, max_stale: int | None) -> Floats:
    """Returns for each bar of a session of prices; a skipped bar leaves its neighbour without."""
    prices = day.values
    check_prices(prices, assets, day.index)
    carried = pd.DataFrame(prices, copy=False).ffill(limit=max_stale or None).to_numpy()
    carried = np.where((day.rows < 0)[:, None], np.nan, prices if max_stale == 0 else carried)
    return carried_returns(carried, log)


def split_prices(
    prices: Table,
    notes: Notes,
    sessions: Any,
    bar: Any,
    log: bool = False,
    max_stale: int | None = None,
) -> Sessions:
    """The sessions of a table of prices, holding returns."""
    table = split_sessions(prices, notes, sessions=sessions, bar=bar, role="value")
    days = [
        replace(day, values=session_returns(day, table.assets, log, max_stale))
        for day in table.days
    ]
    return replace(table, days=days)


def prices_to_returns(
    prices: Table,
    *,
    sessions: Any = None,
    bar: Any = None,
    log: bool = False,
    max_stale: int | None = None,
) -> pd.DataFrame:
    """Turn a table of last prices, minutes by assets, into returns with the same index.

    A blank means no trade: the price is carried and the return is 0. Nothing is carried overnight,
    so an asset's returns are missing up to and including its first trade of a session. The return
    after a bar that has no row is missing too, since it would span more than one bar.

    Args:
        prices: A pandas, polars or Arrow table.
        sessions: A label per row, or the name of a column of them; by default the calendar days.
        bar: The length of a bar; by default the most common step between times.
        log: Log returns in place of simple ones.
        max_stale: Carry a price for at most this many bars; after that the asset counts as halted.

    Examples:
        >>> import pandas as pd, factorkit as fk
        >>> minutes = pd.date_range("2024-01-02 09:30", periods=3, freq="min")
        >>> prices = pd.DataFrame({"AAA": [100, None, 125]}, minutes)
        >>> fk.prices_to_returns(prices)["AAA"].tolist()
        [nan, 0.0, 0.25]
    """
    check_flags(log=log)
    if max_stale is not None:
        max_stale = check_integer("max_stale", max_stale)
    notes: Notes = []
    table = split_prices(prices, notes, sessions, bar, log, max_stale)
    for note in notes:  # a frame has no summary to show them in
        warn(note)
    return table.to_frame()
