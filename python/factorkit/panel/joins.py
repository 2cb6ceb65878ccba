"""Whether the periods of two wide tables mean the same."""

import calendar as names
from collections.abc import Mapping

import numpy as np
import pandas as pd

from factorkit.errors import InputError
from factorkit.panel.calendar import Calendar
from factorkit.panel.dates import day_numbers

USUAL_ANCHORS = ("SUN", "DEC")


def _is_midnight(index: pd.DatetimeIndex) -> bool:
    wall = index.dropna().tz_localize(None)
    return bool((wall == wall.normalize()).all())


def in_one_zone(frames: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Tables stamped at the same instants get one zone: that in which those are midnight, if any.

    Others, such as the midnights of two cities, keep the dates that their own clocks show.
    """
    aware = {n: f.index for n, f in frames.items() if getattr(f.index, "tz", None) is not None}
    if len({str(index.tz) for index in aware.values()}) < 2:
        return dict(frames)
    home = next((index for index in aware.values() if _is_midnight(index)), None)
    home = next(iter(aware.values())) if home is None else home
    moved = dict(frames)
    for name, index in aware.items():
        instants = index.tz_convert(home.tz)
        intraday = instants.tz_localize(None).normalize().has_duplicates
        within = (instants >= home.min()) & (instants <= home.max())
        if intraday or 2 * instants.isin(home).sum() > within.sum():
            moved[name] = frames[name].set_axis(instants)
    return moved


def _days(index: pd.Index) -> np.ndarray | None:
    is_daily = isinstance(index, pd.PeriodIndex) and index.freqstr == "D"
    return day_numbers(index.dropna()) if is_daily or isinstance(index, pd.DatetimeIndex) else None


def _a_day_apart(one: pd.Index, other: pd.Index) -> bool:
    """As midnights are when one table was converted to another zone."""
    if all(not isinstance(each, pd.DatetimeIndex) or _is_midnight(each) for each in (one, other)):
        return False
    days, others = _days(one), _days(other)
    if days is None or others is None:
        return False
    shared = [np.isin(days + shift, others).sum() for shift in (-1, 0, 1)]
    return bool(max(shared) > 1.1 * shared[1] + 1)


def _is_usual(index: pd.Index) -> bool:
    """pandas' default periods say nothing of where the data's own ended."""
    return isinstance(index, pd.PeriodIndex) and index.freqstr.endswith(USUAL_ANCHORS)


def _ending(calendar: Calendar, ends: frozenset[int]) -> str:
    if calendar.freq.endswith("W"):
        return f"weeks that end on {names.day_name[min(ends)]}"
    unit, length = ("quarters", 3) if calendar.freq == "Q" else ("years", 12)
    return f"{unit} that end in {names.month_name[min(ends) or length]}"


def check_same_periods(
    frames: Mapping[str, pd.DataFrame], calendars: Mapping[str, Calendar], panel: Calendar | None
) -> None:
    """Refuse tables of one frequency whose periods are cut at other times than the first's."""
    first, *others = frames
    index, calendar = frames[first].index, calendars[first]
    ends = calendar.ends if panel is None else panel.ends
    for name in (name for name in others if calendars[name] is not calendar):
        other, theirs = frames[name].index, calendars[name]
        if calendar.periods.dtype.kind == "M":
            zoned = (calendar.periods.tz is None) != (theirs.periods.tz is None)
        else:
            aware = any(getattr(each, "tz", None) is not None for each in (index, other))
            zoned = (aware or calendar.freq == "D") and _a_day_apart(index, other)
        if zoned:
            raise InputError(
                f"{first} is stamped like {index[0]} and {name} like {other[0]}, which seem to be "
                "in different time zones. Put both in the market's own zone, with tz_convert or "
                "tz_localize.",
                kind="time-zones",
                columns=[first, name],
            )
        stated = all(isinstance(each, pd.PeriodIndex) for each in (index, other))
        unsaid = _is_usual(other) or (_is_usual(index) and panel is None)
        if ends and theirs.ends and not ends & theirs.ends and (stated or not unsaid):
            raise InputError(
                f"{first} has {_ending(calendar, ends)}, and {name} has "
                f"{_ending(theirs, theirs.ends)}. Build both over the same periods. If they only "
                "differ in their labels, give both the same.",
                kind="period-ends",
                columns=[first, name],
            )
