"""Trading days, read off the bars' own times. Session labels say nothing of how long they last."""

import numpy as np
import pandas as pd

from factorkit._typing import Ints
from factorkit.panel.frequencies import DAYS_PER_YEAR, PERIODS_PER_YEAR

DAY, SHORTEST_NIGHT = pd.Timedelta(days=1), pd.Timedelta(minutes=30)
FEWEST_DAYS, BLOCKS = 30, 60  # with 30 clusters, a t above 1.96 is still a 6% event
HORIZONS_PER_BLOCK = 10  # so that few overlapping returns straddle an edge


def trading_days(bars: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """The day on which each bar's trading day began. Days turn in the longest daily pause."""
    times = bars.tz_localize(None)
    hours = (times - times.normalize()).unique().sort_values()
    pauses = hours - hours[:-1].insert(0, hours[-1] - DAY)
    opening = hours[pauses.argmax() if pauses.max() > SHORTEST_NIGHT else 0]
    return (times - opening).normalize()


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
