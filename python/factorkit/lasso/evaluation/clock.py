"""Trading days, read off the bars' own times. Session labels say nothing of how long they last."""

import numpy as np
import pandas as pd

from factorkit._typing import Ints
from factorkit.panel.frequencies import DAYS_PER_YEAR, PERIODS_PER_YEAR

DAY, SHORTEST_NIGHT = np.timedelta64(1, "D"), np.timedelta64(30, "m")
FEWEST_DAYS, BLOCKS = 30, 60  # with 30 clusters, a t above 1.96 is still a 6% event
HORIZONS_PER_BLOCK = 10  # so that few overlapping returns straddle an edge


def trading_days(bars: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """The day on which each bar's trading day began. Days turn in the longest daily pause."""
    clock, tick = bars.tz_localize(None).asi8, np.timedelta64(1, bars.unit)
    day = DAY // tick
    hours = np.sort(pd.unique(clock - clock // day * day))
    pauses = np.diff(hours, prepend=hours[-1] - day)
    opening = hours[pauses.argmax() if pauses.max() * tick > SHORTEST_NIGHT else 0]
    midnights = (clock - opening) // day * day
    return pd.DatetimeIndex(midnights.view(f"M8[{bars.unit}]"))


def days_per_year(days: pd.DatetimeIndex) -> float:
    weekdays = set(days.day_of_week)
    return DAYS_PER_YEAR.get(7 if {5, 6} <= weekdays else len(weekdays), PERIODS_PER_YEAR["D"])


def clusters(bars: pd.Index, horizon: int) -> tuple[str, Ints]:
    """Each bar's trading day, or with few of those its block of neighbouring bars."""
    if isinstance(bars, pd.DatetimeIndex):
        codes, days = pd.factorize(trading_days(bars))
        if len(days) >= FEWEST_DAYS:
            return "day", codes
    count = min(BLOCKS, len(bars) if horizon == 1 else len(bars) // (HORIZONS_PER_BLOCK * horizon))
    return "block of bars", np.arange(len(bars)) * max(count, 1) // len(bars)
