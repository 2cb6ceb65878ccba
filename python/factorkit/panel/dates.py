"""Dates, however they are spelled, as days."""

import datetime
import re
from collections.abc import Hashable
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from factorkit._checks import check_option
from factorkit._typing import Ints
from factorkit.errors import InputError
from factorkit.panel.columns import as_texts

Resolution = Literal["D", "W", "M", "Q", "Y"]

ORIGINS = {
    "sas": ("1960-01-01", "D"),
    "stata-days": ("1960-01-01", "D"),
    "stata-months": ("1960-01", "M"),
    "r": ("1970-01-01", "D"),
    "excel": ("1899-12-30", "D"),
}
FIRST_YEAR, LAST_YEAR = 1600, 2261
FIRST_CRSP_YEAR = 1925
LONGEST_GAP_YEARS = 50
UNITS: dict[str, Resolution] = {"day": "D", "month": "M", "quarter": "Q", "year": "Y"}
MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
MONTHS = {
    spelling: number
    for number, name in enumerate(MONTH_NAMES.split(), 1)
    for spelling in (name, name[:3], name[:4])
}

_CLOCK = (
    r"[ t:,_]+(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<seconds>\d\d(?:\.\d+)?))?"
    r"(?: ?(?P<half>[ap])m)?(?: ?(?P<zone>z|utc|gmt|[+-]\d\d(?::?\d\d)?))?"
)
STAMP = re.compile(rf"(?P<date>.*?){_CLOCK}", re.ASCII)
ISO_DAYS = re.compile(r"(?:(?:19|20)\d\d-\d\d-\d\d(?: |\Z))*+", re.ASCII)
ISO_WEEK = re.compile(r"(\d{4})(?:-?W|-w)(\d\d)(?:-?([1-7]))?", re.ASCII)  # not Stata's 2020w1
WEEK_SPAN = re.compile(r"\d{4}-\d\d-\d\d/\d{4}-\d\d-\d\d", re.ASCII)  # as pandas writes weeks
QUARTER_DIGITS = re.compile(r"((?:1[6-9]|2[01])\d\d)[.0]?([1-4])", re.ASCII)
QUARTER_HEADER = re.compile(r"quarter|qtr|yq|(?<![a-z])q(?![a-z])", re.IGNORECASE)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]* )?"
_YEAR, _SHORT_YEAR, _GAP = r"(?P<year>\d{4})", r"(?P<year>\d{4}|\d\d)", r"[-/., ]"
_DAY, _NAME = r"(?P<day>\d\d?)(?:st|nd|rd|th)?", r"(?P<name>[a-z]{3,9})"
SPELLINGS = [
    re.compile(f"{_WEEKDAY}{pattern}(?:{_CLOCK})?", re.ASCII)
    for pattern in (
        rf"{_YEAR}{_GAP}(?P<month>\d\d?){_GAP}{_DAY}",
        rf"{_YEAR}(?P<month>\d\d)(?P<day>\d\d)?(?:\.0+)?",
        rf"{_YEAR}(?:[-/ m:_]|-m)(?P<month>\d\d?)",
        rf"{_YEAR}[年년] ?(?P<month>\d\d?)[月월](?: ?{_DAY}[日일])?",
        rf"{_YEAR}\.(?P<month>0[1-9]|1[0-2])",
        rf"{_YEAR}(?:\.0+)?",
        rf"{_YEAR}[-/ :]?q(?P<quarter>[1-4])",
        rf"q(?P<quarter>[1-4])[-/ ]?{_YEAR}",
        rf"(?P<quarter>[1-4])q[-/ ]?{_YEAR}",
        rf"{_YEAR}[-/ :]?[hs](?P<semester>[12])",
        rf"(?P<first>\d\d?){_GAP} ?(?P<second>\d\d?){_GAP} ?{_SHORT_YEAR}",
        rf"(?P<month>\d\d?)[-/.]{_YEAR}",
        rf"{_DAY}{_GAP}*{_NAME}{_GAP}*{_SHORT_YEAR}",
        rf"{_NAME}{_GAP}*{_DAY}{_GAP}+{_SHORT_YEAR}",
        rf"{_NAME}{_GAP}*{_SHORT_YEAR}",
        rf"{_YEAR}{_GAP}*{_NAME}(?:{_GAP}*{_DAY})?",
    )
]


class Dates(NamedTuple):
    days: np.ndarray  # datetime64[D]; a month, quarter or year stands at one of its days
    resolution: Resolution  # the coarsest unit that any of the values is spelled in


def ascending_distinct(values: np.ndarray) -> np.ndarray:
    """As `np.unique`, but quick for values that are nearly in order, as dates are."""
    ascending = np.sort(values, kind="stable")
    return ascending[np.append(True, ascending[1:] != ascending[:-1])[: len(values)]]


def day_numbers(times: pd.Index) -> Ints:
    """Days since 1970, of periods or of times by the clock on the wall."""
    if isinstance(times, pd.PeriodIndex):
        return times.asfreq("D").asi8
    return times.tz_localize(None).to_numpy().astype("datetime64[D]").view(np.int64)


def parse_dates(
    values: pd.Index,
    name: Hashable,
    *,
    date_format: str | None = None,
    origin: str | None = None,
    freq: str | None = None,
) -> Dates:
    """Read a column's distinct values, none missing. What could mean two things is refused."""
    if isinstance(values, pd.CategoricalIndex):
        values = values.astype(values.categories.dtype)
    if values.dtype == object and values.inferred_type == "period":
        values = values.astype(str)
    if isinstance(values, pd.PeriodIndex):
        unit = values.freqstr.lstrip("0123456789")[0]
        days = values.asfreq("D", how="end").asi8.astype("datetime64[D]")
        return Dates(days, unit if unit in ("W", "M", "Q", "Y") else "D")
    if values.dtype.kind == "M":
        return Dates(_wall_days(values, name), "D")
    if origin is not None:
        return _from_counts(values, name, origin)
    texts = as_texts(values)
    if values.dtype.kind == "f":
        texts = [text.removesuffix(".0") for text in texts]
    if date_format is None and (quarters := _from_quarter_digits(texts, name, freq)):
        return quarters
    if values.dtype.kind == "f" and (fractional := [text for text in texts if "." in text]):
        raise _unreadable(fractional[0], name)
    if date_format is not None:
        return _from_format(texts, name, date_format)
    return _from_iso(texts) or _from_weeks(texts, name) or _from_spellings(texts, name)


def are_dates(values: pd.Index, name: Hashable) -> bool:
    """Whether `parse_dates` reads them with no option."""
    try:
        parse_dates(values, name)
    except InputError:
        return False
    return True


def period_ends(dates: Dates) -> Dates:
    """Dates that all open a year, or all a quarter, stand for it, and move to its last day.

    Stata and FRED store them so, and what they date is not known until the period is over.
    """
    months = dates.days.astype("datetime64[M]")
    if dates.resolution != "D" or (dates.days != months).any() or (months.view(np.int64) % 3).any():
        return dates
    length = 3 if (months.view(np.int64) % 12).any() else 12
    following = (months + np.timedelta64(length, "M")).astype("datetime64[D]")
    return Dates(following - np.timedelta64(1, "D"), "Q" if length == 3 else "Y")


def _from_quarter_digits(texts: list[str], name: Hashable, freq: str | None) -> Dates | None:
    """19471, 1947.1 and 194701 are quarters where the header says so, and the first two by freq."""
    by_header = QUARTER_HEADER.search(str(name))
    if not (by_header or freq == "Q"):
        return None
    found = [match for text in texts if (match := QUARTER_DIGITS.fullmatch(text))]
    could_be_months = all(text[4:5] == "0" and len(text) == 6 for text in texts)
    if len(found) < len(texts):
        return None
    if could_be_months and not (by_header and {match[2] for match in found} & {"2", "3"}):
        return None
    months = [12 * (int(match[1]) - 1970) + 3 * int(match[2]) - 1 for match in found]
    return Dates(np.array(months).astype("datetime64[M]").astype("datetime64[D]"), "Q")


def _from_weeks(texts: list[str], name: Hashable) -> Dates | None:
    """2020-W01 by ISO's rule, or 2019-12-30/2020-01-05. A week stands at its last day."""
    if all(WEEK_SPAN.fullmatch(text) for text in texts):
        first, last = (
            _from_spellings([text.split("/")[end] for text in texts], name).days for end in (0, 1)
        )
        if (other := (last - first).view(np.int64) != 6).any():
            raise _unreadable(texts[other.argmax()], name)
        return Dates(last, "W")
    if not ISO_WEEK.fullmatch(texts[0]):
        return None
    days, daily = [], True
    for text in texts:
        try:
            year, week, day = ISO_WEEK.fullmatch(text).groups()  # type: ignore[union-attr]
            days.append(datetime.date.fromisocalendar(int(year), int(week), int(day or 7)))
        except (AttributeError, ValueError):
            raise _unreadable(text, name) from None
        daily = daily and bool(day)
    return Dates(np.array(days, "datetime64[D]"), "D" if daily else "W")


def parse_times(
    values: pd.Index,
    name: Hashable,
    *,
    date_format: str | None = None,
    origin: str | None = None,
    always: bool = False,
) -> pd.DatetimeIndex | None:
    """Values that tell the time of day, with several to a day or `always`; None for any others."""
    if isinstance(values, pd.PeriodIndex) and values.freqstr.endswith(("h", "min", "s")):
        stamps = values.to_timestamp()
    elif values.dtype.kind == "M" or values.inferred_type == "datetime":
        zones = {stamp.tzinfo for stamp in values} if values.dtype == object else ()
        if len(zones) > 1:
            return None
        stamps = pd.DatetimeIndex(values)
    elif origin is not None:
        days = _from_counts(values, name, origin).days
        fractions = np.asarray(pd.to_numeric(values), np.float64) % 1
        stamps = pd.DatetimeIndex(days + np.round(fractions * 86_400).astype("timedelta64[s]"))
    elif date_format is not None:
        stamps = _formatted(as_texts(values), name, date_format)
    elif values.inferred_type == "string" and values.str.contains(r"\d:\d\d").any():
        stamps = _from_clocks(as_texts(values), name)
    else:
        return None
    days = day_numbers(stamps)
    several_a_day = len(ascending_distinct(days)) < len(ascending_distinct(stamps.asi8))
    return stamps.rename(name) if several_a_day or always else None


def _refusal(name: Hashable, message: str) -> InputError:
    return InputError(message, kind="dates", columns=[name])


def _zone_seconds(zone: str) -> int:
    digits = zone[1:].replace(":", "").ljust(4, "0") if zone[0] in "+-" else "0000"
    return (-60 if zone[0] == "-" else 60) * (60 * int(digits[:2]) + int(digits[2:]))


def _from_clocks(texts: list[str], name: Hashable) -> pd.DatetimeIndex:
    dates, seconds, offsets = [], [], []
    for text in texts:
        if not (match := STAMP.fullmatch(text.lower())):  # spreadsheets leave midnight out
            dates.append(text)
            seconds.append(0.0)
            continue
        hour, minute, second = (
            int(match["hour"]),
            int(match["minute"]),
            float(match["seconds"] or 0),
        )
        if match["zone"]:
            offsets.append(_zone_seconds(match["zone"]))
        if hour > (12 if match["half"] else 24) or minute > 59 or second >= 61:
            raise _unreadable(text, name)
        if match["half"]:
            hour = hour % 12 + 12 * (match["half"] == "p")
        dates.append(match["date"])
        seconds.append(3600 * hour + 60 * minute + second)
    codes, distinct = pd.factorize(pd.Index(dates))
    days = parse_dates(distinct, name).days[codes]
    stamps = pd.DatetimeIndex(days + np.round(np.array(seconds) * 1e6).astype("timedelta64[us]"))
    if not offsets:
        return stamps
    if len(offsets) < len(texts) or max(map(abs, offsets)) >= 86_400:
        raise _refusal(
            name,
            f"In column {name!r}, some times have a valid time zone and some do not. Spell them "
            "one way.",
        )
    # Where the offset changes with the season, the first one keeps each day's times together.
    zone = datetime.timezone(datetime.timedelta(seconds=offsets[0]))
    return (stamps - np.array(offsets, "timedelta64[s]")).tz_localize("UTC").tz_convert(zone)


def _wall_days(values: pd.Index, name: Hashable) -> np.ndarray:
    stamps = pd.DatetimeIndex(values).tz_localize(None).to_numpy()
    days = stamps.astype("datetime64[D]")
    if len(days) > 1 and not days.view(np.int64).any() and np.ptp(stamps) < np.timedelta64(1, "s"):
        raise _refusal(
            name,
            f"Column {name!r} holds times such as {stamps[0]}: numbers that were converted as "
            "nanoseconds since 1970. Pass the original numbers instead.",
        )
    return days


def _unreadable(text: str, name: Hashable) -> InputError:
    if re.fullmatch(r"-?\d{1,5}(\.\d*)?", text):
        return _refusal(
            name,
            f"Column {name!r} holds bare numbers such as {text}, which could count days or months "
            f"from any start. Pass origin= as one of {', '.join(map(repr, ORIGINS))}, or "
            "freq='index' if they only number the periods.",
        )
    return _refusal(
        name,
        f"Column {name!r} holds {text!r}, which is not a date. Correct it, or give its spelling "
        "with date_format=, such as '%d.%m.%Y'.",
    )


def _from_counts(values: pd.Index, name: Hashable, origin: str) -> Dates:
    check_option("origin", origin, ORIGINS)
    start, unit = ORIGINS[origin]
    counts = np.asarray(pd.to_numeric(values, errors="coerce"), np.float64)
    if not (plausible := np.abs(counts) < (120_000 if unit == "D" else 3_600)).all():
        raise _refusal(
            name,
            f"Column {name!r} holds {values[~plausible][0]}, which is no count from the "
            f"{origin!r} origin. Correct it, or leave origin= out.",
        )
    stamps = np.datetime64(start) + np.floor(counts).astype(np.int64).astype(f"timedelta64[{unit}]")
    return Dates(stamps.astype("datetime64[D]"), "D" if unit == "D" else "M")


def _formatted(texts: list[str], name: Hashable, date_format: str) -> pd.DatetimeIndex:
    if not isinstance(date_format, str) or not re.search("%[YyGcx]", date_format):
        raise _refusal(
            name,
            f"date_format={date_format!r} has no year in it. Give a format such as '%d/%m/%Y'.",
        )
    texts = [f"{text}?" if text in ("now", "today") else text for text in texts]  # pandas' words
    try:
        stamps = pd.to_datetime(texts, format=date_format, errors="coerce")
    except (ValueError, TypeError, re.error) as error:
        raise _refusal(name, f"date_format={date_format!r} is not usable: {error}.") from None
    if stamps.hasnans:
        raise _refusal(
            name,
            f"Column {name!r} holds {texts[stamps.isna().argmax()]!r}, which does not match "
            f"date_format={date_format!r}. Correct the value or the format.",
        )
    if "%y" in date_format:  # Python reads 63 as 2063
        future = stamps.year > datetime.date.today().year
        stamps = stamps.where(~future, stamps - pd.DateOffset(years=100))
    return stamps


def _from_format(texts: list[str], name: Hashable, date_format: str) -> Dates:
    if re.search("%[VUW]", str(date_format)) and not re.search("%[uwaA]", date_format):
        fridays = _formatted([f"{text} 5" for text in texts], name, f"{date_format} %u")
        return Dates(_wall_days(fridays, name), "W")
    stamps = _formatted(texts, name, date_format)
    if re.search("%[djuwcx]", date_format):
        return Dates(_wall_days(stamps, name), "D")
    return Dates(_wall_days(stamps, name), "M" if re.search("%[mbB]", date_format) else "Y")


def _from_iso(texts: list[str]) -> Dates | None:
    """1993-01-31 and 19930131 are by far the commonest, so they are read in bulk."""
    joined = " ".join(texts)
    if len(joined) == 11 * len(texts) - 1 and ISO_DAYS.fullmatch(joined):
        spelled = texts
    elif len(joined) == 9 * len(texts) - 1 and joined.replace(" ", "").isdecimal():
        spelled = [f"{text[:4]}-{text[4:6]}-{text[6:]}" for text in texts]
        if not ISO_DAYS.fullmatch(" ".join(spelled)):
            return None
    else:
        return None
    try:
        return Dates(np.array(spelled, "datetime64[D]"), "D")
    except ValueError:
        return None


def _split(text: str, name: Hashable) -> dict[str, str]:
    lowered = text.lower()
    for spelling in SPELLINGS:
        if match := spelling.fullmatch(lowered):
            return {part: value for part, value in match.groupdict().items() if value}
    raise _unreadable(text, name)


def _year_may_come_first(parts: list[dict[str, str]]) -> bool:
    """Month-ends spelled 20/01/31, 20/02/29 would be read as the 20th in scattered years."""
    if not all("first" in part and len(part["year"]) == len(part["first"]) == 2 for part in parts):
        return False
    firsts, lasts = ({int(part[place]) for part in parts} for place in ("first", "year"))
    return 1 <= min(lasts) <= max(lasts) <= 31 and len(firsts) <= len(lasts) and max(firsts) < 28


def _day_comes_first(texts: list[str], parts: list[dict[str, str]], name: Hashable) -> bool:
    pairs = [
        (text, int(part["first"]), int(part["second"]))
        for text, part in zip(texts, parts, strict=True)
        if "first" in part
    ]
    day_first = [text for text, first, _ in pairs if first > 12]
    month_first = [text for text, _, second in pairs if second > 12]
    unclear = [text for text, first, second in pairs if first != second]
    if day_first and month_first:
        raise _refusal(
            name,
            f"Column {name!r} mixes day-first dates ({day_first[0]!r}) with month-first ones "
            f"({month_first[0]!r}). Spell them one way.",
        )
    if unclear and not day_first and not month_first:
        raise _refusal(
            name,
            f"In column {name!r}, day and month could be swapped in dates such as {unclear[0]!r}. "
            "Say which comes first with date_format=, such as '%d/%m/%Y' or '%m/%d/%Y'.",
        )
    if day_first and _year_may_come_first(parts):
        raise _refusal(
            name,
            f"In column {name!r}, day and year could be swapped in dates such as {day_first[0]!r}. "
            "Say which comes first with date_format=, such as '%d/%m/%y' or '%y/%m/%d'.",
        )
    return bool(day_first)


def _full_years(texts: list[str], parts: list[dict[str, str]], name: Hashable) -> list[int]:
    """Two-digit years fall between the start of CRSP and today, as close together as they can."""
    years = np.array([int(part["year"]) for part in parts])
    short = np.array([len(part["year"]) == 2 for part in parts])
    if not short.any():
        return years.tolist()
    starts = range(FIRST_CRSP_YEAR, max(datetime.date.today().year - 99, FIRST_CRSP_YEAR) + 1)
    readings = [np.where(short, start + (years - start) % 100, years) for start in starts]
    shortest = min(np.ptp(reading) for reading in readings)
    best = {tuple(reading.tolist()) for reading in readings if np.ptp(reading) == shortest}
    if len(best) > 1 or np.diff(np.unique(min(best))).max(initial=0) > LONGEST_GAP_YEARS:
        raise _refusal(
            name,
            f"In column {name!r}, the century of dates such as {texts[short.argmax()]!r} is "
            "unclear. Write four-digit years, or pass date_format= with %y for the latest century.",
        )
    return list(best.pop())


def _from_spellings(texts: list[str], name: Hashable) -> Dates:
    parts = [_split(text, name) for text in texts]
    roles = ("day", "month") if _day_comes_first(texts, parts, name) else ("month", "day")
    days = []
    units: dict[Resolution, str] = {}
    for text, part, year in zip(texts, parts, _full_years(texts, parts, name), strict=True):
        if "first" in part:
            part.update(zip(roles, (part["first"], part["second"]), strict=True))
        if "semester" in part:
            part["quarter"] = str(2 * int(part["semester"]))
        if "name" in part:
            part["month"] = str(MONTHS.get(part["name"], 0))
        month = int(part["month"]) if "month" in part else 3 * int(part.get("quarter", 4))
        if not FIRST_YEAR <= year <= LAST_YEAR:
            raise _unreadable(text, name)
        try:
            days.append(datetime.date(year, month, int(part.get("day", 1))))
        except ValueError:
            raise _unreadable(text, name) from None
        units[next(unit for field, unit in UNITS.items() if field in part)] = text
    if len(units) > 1 and units.keys() != {"D", "M"}:
        one, another = [units[unit] for unit in reversed(UNITS.values()) if unit in units][:2]
        raise _refusal(
            name,
            f"Column {name!r} mixes dates such as {one!r} with finer ones such as {another!r}. "
            "Spell them one way.",
        )
    return Dates(np.array(days, "datetime64[D]"), "M" if "M" in units else next(iter(units), "D"))
