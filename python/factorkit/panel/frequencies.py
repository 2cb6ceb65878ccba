"""How long a period is: what users call it, what the dates show, and how many make a year."""

import re
from collections.abc import Hashable

import numpy as np
import pandas as pd

from factorkit._checks import check_option
from factorkit._typing import Ints
from factorkit.errors import InputError
from factorkit.panel.dates import Dates, ascending_distinct, day_numbers

FREQUENCIES = ("D", "W", "M", "Q", "Y")  # fine to coarse
ALIASES = {"B": "D", "ME": "M", "MS": "M", "QE": "Q", "QS": "Q", "A": "Y", "YE": "Y", "YS": "Y"}
CLOCK_UNITS = {"h": 3600, "min": 60, "s": 1}
DAYS_IN = {"D": 1, "W": 7, "M": 30, "Q": 90, "Y": 360}
BY_MONTHS = {12: "Y", 6: "6M", 4: "4M", 3: "Q", 2: "2M", 1: "M"}
MONTHS_IN = {freq: months for months, freq in BY_MONTHS.items()}
PERIODS_PER_YEAR = {"D": 252, "W": 52, "2W": 26} | {freq: 12 // n for n, freq in BY_MONTHS.items()}
DAYS_PER_YEAR = {6: 302, 7: 365}  # by trading days in a week; otherwise 252
LONGEST_CLOSURE_DAYS = 14
MONTH_EDGE_DAYS = 5
SAMPLED_EVERY = 32
FEWEST_FOR_A_STEP = 5  # with fewer dates, every other month or week may be chance


def split_frequency(freq: str) -> tuple[int, str]:
    """(6, "M") for "6M"."""
    unit = freq.lstrip("0123456789")
    return int(freq.removesuffix(unit) or 1), unit


def check_frequency(freq: object) -> str:
    """The one spelling of a frequency."""
    match = re.fullmatch(r"([1-9]\d{0,4})?([a-z]+)", str(freq).lower())
    count, unit = (int(match[1] or 1), match[2]) if match else (1, "")
    if unit in CLOCK_UNITS and count * CLOCK_UNITS[unit] < 86_400:
        return clock_frequency(count * CLOCK_UNITS[unit])
    unit = "index" if unit == "index" else ALIASES.get(unit.upper(), unit.upper())
    if count * MONTHS_IN.get(unit, 0) in BY_MONTHS:
        return BY_MONTHS[count * MONTHS_IN[unit]]
    spelled = unit if count == 1 and match else f"{count}W" if unit == "W" else str(freq)
    if unit != "W":
        check_option("freq", spelled, [*FREQUENCIES, "2W", "2M", "6M", "h", "5min", "index"])
    return spelled


def clock_frequency(seconds: int) -> str:
    unit = next(unit for unit, length in CLOCK_UNITS.items() if seconds % length == 0)
    count = seconds // CLOCK_UNITS[unit]
    return unit if count == 1 else f"{count}{unit}"


def nominal_seconds(freq: str) -> int:
    """A period's length, exact for hours and minutes."""
    count, unit = split_frequency(freq)
    return count * (CLOCK_UNITS.get(unit) or 86_400 * DAYS_IN[unit])


def is_intraday(freq: str | None) -> bool:
    return freq is not None and split_frequency(freq)[1] in CLOCK_UNITS


def month_places(days: np.ndarray) -> tuple[Ints, Ints, Ints]:
    """Each day's month since 1970, and the days of that month before and after it."""
    months = days.astype("datetime64[M]")
    before = (days - months).view(np.int64)
    after = (months + np.timedelta64(1, "M") - days).view(np.int64) - 1
    return months.view(np.int64), before, after


def weekdays(days: Ints) -> Ints:
    """Of days since 1970, with Monday as 0."""
    return (days + 3) % 7


def infer_frequency(dates: Dates, name: Hashable, *, stated: bool = False) -> str:
    """`stated` is for pandas periods: months stay months even if only every third is there."""
    if dates.resolution == "Y":
        return "Y"
    days = ascending_distinct(dates.days)
    gaps = np.diff(days).view(np.int64)
    adjoin = dates.resolution == "D" and len(days) > 1 and np.mean(gaps == 1) >= 0.5
    if adjoin and len(days) > 2 and gaps.max() <= LONGEST_CLOSURE_DAYS:
        return "D"  # before the months are worked out, which is slow
    months, before, after = month_places(days)
    months = ascending_distinct(months)
    at_month_edge = bool(((before < MONTH_EDGE_DAYS) | (after < MONTH_EDGE_DAYS)).all())
    if dates.resolution in ("D", "W") and len(days) > FEWEST_FOR_A_STEP and gaps.min() > 7:
        weeks = int(np.gcd.reduce(np.diff((days.view(np.int64) + 3) // 7)))
        if weeks in (2, 3, 4) and np.median(gaps) == 7 * weeks:
            return f"{weeks}W"
    if dates.resolution == "W":
        return "W"
    if (
        dates.resolution != "D"
        or len(days) == 1
        or (len(months) == len(days) and gaps.min() > LONGEST_CLOSURE_DAYS)
        or (at_month_edge and gaps.max() > LONGEST_CLOSURE_DAYS)
    ):
        step = int(np.gcd.reduce(np.diff(months))) or 1
        steps = BY_MONTHS if len(months) >= FEWEST_FOR_A_STEP else (12, 3, 1)
        freq = BY_MONTHS[next(each for each in steps if step % each == 0)]
        keeps_unit = freq == "M" or (stated and dates.resolution != "D" and freq in FREQUENCIES)
        return "Q" if keeps_unit and dates.resolution == "Q" else "M" if keeps_unit else freq
    if adjoin and (len(days) > 2 or not at_month_edge):
        return "D"
    if np.median(gaps) == 7 and gaps.min() >= 3:
        return "W"
    raise InputError(
        f"The dates in {name!r} ({', '.join(map(str, days[:4]))}, ...) have no clear frequency. "
        "Pass freq= as 'D', 'W', 'M', 'Q' or 'Y'.",
        kind="dates",
        columns=[name],
    )


def staggered_frequency(entities: Ints, periods: Ints, months: Ints) -> str | None:
    """The longer period that each entity keeps, where they end theirs in different months.

    `periods` holds each row's position in `months`.
    """
    one = np.sort(periods[entities == entities[len(entities) // 2]])
    if len(months) < 3 or np.count_nonzero(np.diff(one) == 1) > len(one) // 2:
        return None
    for chosen in (entities % SAMPLED_EVERY == 0, entities >= 0):  # a sample settles most panels
        chosen &= periods >= 0
        keys = ascending_distinct(entities[chosen].astype(np.int64) << 32 | periods[chosen])
        same, own = np.diff(keys >> 32) == 0, months[keys & 0xFFFFFFFF]
        gaps = np.diff(own)[same]
        step = int(np.bincount(gaps).argmax()) if len(gaps) >= FEWEST_FOR_A_STEP else 0
        if step == 1 and len(gaps) > 1000:
            return None
    regular = step in (3, 6, 12) and step > np.diff(months).min() and np.mean(gaps == step) > 0.75
    return BY_MONTHS[step] if regular and np.diff(own // step)[same].all() else None


def periods_per_year(periods: pd.Index, freq: str) -> float | None:
    """For a series on these periods; None where they are only numbered."""
    if freq == "index":
        return None
    count, unit = split_frequency(freq)
    if unit != "D" and unit not in CLOCK_UNITS:
        return PERIODS_PER_YEAR.get(freq, PERIODS_PER_YEAR[unit] / count)
    days = day_numbers(periods)
    by_weekday = np.bincount(weekdays(days), minlength=7)
    open_days = int(np.count_nonzero(2 * by_weekday >= max(by_weekday.max(), 1)))
    per_day = np.median(np.unique(days, return_counts=True)[1]) if unit != "D" else 1
    return DAYS_PER_YEAR.get(open_days, PERIODS_PER_YEAR["D"]) * int(per_day)
