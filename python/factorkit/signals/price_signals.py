"""The usual monthly signals, from daily prices or returns."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from factorkit._checks import check_integer, check_names
from factorkit._kernels import Scheduler
from factorkit._typing import Floats, Notes, Table
from factorkit.errors import InputError, Note
from factorkit.panel import Panel
from factorkit.panel.columns import without_codes
from factorkit.signals.histories import dated_values, inherited_record
from factorkit.signals.months import (
    ROLES,
    YEAR,
    StockMonths,
    across_months,
    summarize_months,
    within_months,
)

MONTHLY_COLUMNS = (
    *("ret", "reversal", "momentum", "volatility", "max", "skewness", "beta", "ivol", "high_52w"),
    *("dollar_volume", "illiquidity", "half_spread"),
)
PRICES = ("price", "open", "high", "low")
WILD_RETURN = 5.0  # in one day: nearly always a bad print, or a reverse split left in
LONGEST_MONTH_END_BREAK = 3  # days: a weekend and a holiday


def price_signals(
    daily: Panel | Table,
    *,
    price: Hashable | None = None,
    returns: Hashable | None = None,
    volume: Hashable | None = None,
    high: Hashable | None = None,
    low: Hashable | None = None,
    open: Hashable | None = None,
    market: Table | None = None,
    factors: Table | None = None,
    keep: Any = (),
    min_days: int = 15,
    min_days_year: int = 200,
    min_months: int = 11,
    entity: Hashable | None = None,
    time: Hashable | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Panel:
    """A monthly panel of each stock's return and its signals as they were known at the month's end.

    The columns are `ret`, `reversal`, `momentum`, `volatility`, `max`, `skewness`, `beta`, `ivol`
    and `high_52w`; with `volume=` also `dollar_volume` and `illiquidity`; with `high=` and `low=`
    also `half_spread`. Study them at `lag=1`. A missing day is never a return of 0. A return across
    a gap counts in `ret`, but not in the daily statistics.

    Args:
        daily: a daily `Panel`, or a long table with `entity=` and `time=`.
        price: closing prices, adjusted for splits. A price of 0 is missing.
        returns: simple daily returns in decimals. They take the place of the changes in `price`.
        volume: shares traded.
        high, low, open: for the spread: EDGE with opens, and Abdi-Ranaldo without.
        market: a series of daily returns by date; by default the mean over the panel's stocks.
        factors: a table of daily factor returns for `ivol`; by default the market.
        keep: other columns, such as an industry or a size, to take from each month's last row.
        min_days: the fewest days for a statistic of one month. `ret` needs only one return.
        min_days_year: the fewest days in 12 months for `beta` and `high_52w`.
        min_months: the fewest of its 11 monthly returns for `momentum`.

    Examples:
        >>> import numpy as np, pandas as pd, factorkit as fk
        >>> days = pd.bdate_range("2020-01-01", "2021-12-31")
        >>> steps = np.random.default_rng(0).normal(0, 0.02, (len(days), 20))
        >>> wide = pd.DataFrame(np.exp(steps.cumsum(axis=0)), days.rename("date"))
        >>> bars = wide.reset_index().melt("date", var_name="stock", value_name="close")
        >>> monthly = fk.price_signals(bars, entity="stock", time="date", price="close")
        >>> len(monthly), monthly.columns[:3]
        (480, ['ret', 'reversal', 'momentum'])
    """
    given = zip(ROLES, (price, returns, volume, open, high, low), strict=True)
    roles = {role: name for role, name in given if name is not None}
    _check_roles(roles)
    check_integer("min_days", min_days, 2, 31)
    check_integer("min_days_year", min_days_year, 3, 366)
    check_integer("min_months", min_months, 1, YEAR - 1)
    panel = _daily_panel(daily, entity, time)
    kept = check_names("keep", keep)
    if taken := [name for name in (*kept, panel.entity, panel.time) if name in MONTHLY_COLUMNS]:
        raise InputError(f"{taken[0]!r} is the name of a signal. Rename it.", columns=taken)
    notes: Notes = list(panel.notes)
    bars = {role: _checked_column(panel, role, name, notes) for role, name in roles.items()}
    months = summarize_months(
        panel,
        bars,
        None if market is None else _market(panel, market, notes),
        None if factors is None else dated_values(panel, factors, "factors", notes)[0],
        Scheduler(threads, None, progress),
        notes,
    )
    with np.errstate(all="ignore"):
        found = within_months(months, roles, min_days)
        found |= across_months(months, roles, min_days_year, min_months)
    stocks = panel.entities.take(months.stocks)
    dates = pd.PeriodIndex.from_ordinals(months.histories.ordinals, freq="M")
    notes += _notes_on(months, stocks, dates, panel.periods[-1], returns is None)

    kind = np.result_type(*bars.values())
    columns: dict[Hashable, Any] = {
        name: found[name].astype(kind, copy=False) for name in MONTHLY_COLUMNS if name in found
    }
    frame = pd.DataFrame({panel.entity: stocks, panel.time: dates, **columns}, copy=False)
    records = {name: inherited_record(panel, _sources(name, roles)) for name in columns}
    for name in kept:
        values = panel.series(name).take(months["last_row"].astype(np.int64)).reset_index(drop=True)
        frame[name] = without_codes(values, panel.missing_codes(name))
        records[name] = inherited_record(panel, [name])
    monthly = Panel(frame, entity=panel.entity, time=panel.time, freq="M")
    return monthly.with_columns({}, records=records, notes=notes)


def _check_roles(roles: Mapping[str, Hashable]) -> None:
    if "price" not in roles and "returns" not in roles:
        raise InputError(
            "Name the column of closing prices with price=, or of returns with returns=."
        )
    needs = {"volume": ["price"], "high": ["price", "low"], "low": ["high"], "open": ["high"]}
    for role in roles:
        if absent := [other for other in needs.get(role, ()) if other not in roles]:
            raise InputError(f"{role}= is of use only with {absent[0]}=. Name that column too.")


def _daily_panel(daily: Panel | Table, entity: Hashable | None, time: Hashable | None) -> Panel:
    if isinstance(daily, Panel):
        if entity not in (None, daily.entity) or time not in (None, daily.time):
            raise InputError("The panel has its keys already. Leave entity= and time= out.")
    elif entity is None or time is None:
        raise InputError(
            "Name the table's stocks and dates with entity= and time=, or pass a Panel."
        )
    else:
        daily = Panel(daily, entity=entity, time=time)
    if daily.freq != "D":
        raise InputError(
            f"price_signals needs daily rows, and these have freq={daily.freq!r}. Use "
            "panel.resample('D') for finer bars, or rolling_statistics for coarser ones.",
            kind="frequency",
        )
    return daily


def _checked_column(panel: Panel, role: str, name: Hashable, notes: Notes) -> np.ndarray:
    values = panel.stored(name, notes, "return" if role == "returns" else "value")
    lowest = np.fmin.reduce(values)
    if np.isnan(lowest):
        raise InputError(f"Column {name!r} holds no numbers. Name another.", columns=[name])
    if lowest < (-1 if role == "returns" else 0):
        remedy = {
            "returns": "Give simple returns in decimals, not in percent.",
            "volume": "Make it missing, or list it in the panel's missing_values=.",
        }.get(role, "CRSP marks a midpoint by a minus sign: take absolute values.")
        raise InputError(
            f"Column {name!r} holds {lowest:g}, which cannot be right for {role}=. {remedy}",
            kind="range",
            columns=[name],
        )
    if role in PRICES and lowest == 0:
        count = int(np.count_nonzero(values == 0))
        notes.append(Note(f"{count:,} zeros in {name!r} count as missing.", "zeros", count, [name]))
    return values


def _market(panel: Panel, market: Table, notes: Notes) -> Floats:
    values, names = dated_values(panel, market, "market", notes)
    if len(names) != 1:
        raise InputError(f"market= has {len(names)} columns. Pass one, and the rest as factors=.")
    if (typical := np.nanmedian(np.abs(values))) > 0.1:
        raise InputError(
            f"market= is typically {typical:.3g} in size, which is no daily return in decimals. "
            "Divide percent by 100, or turn an index's level into returns.",
            kind="units",
        )
    return values[0]


def _sources(column: Hashable, roles: Mapping[str, Hashable]) -> list[Hashable]:
    """The daily columns that a monthly one is made of."""
    moves = "returns" if "returns" in roles else "price"
    sources: dict[Hashable, Sequence[str]] = {
        "high_52w": ["price" if "price" in roles else moves],
        "dollar_volume": ["price", "volume"],
        "illiquidity": [moves, "price", "volume"],
        "half_spread": PRICES,
    }
    return [roles[role] for role in sources.get(column, [moves]) if role in roles]


def _notes_on(
    months: StockMonths, stocks: pd.Index, dates: pd.Index, end: pd.Period, from_prices: bool
) -> Iterator[Note]:
    # A stock's first price has no return at all.
    quoted = int((np.add.reduceat(months["quotes"], months.histories.offsets[:-1]) > 0).sum())
    if (count := int(months["quotes"].sum() - months["returns"].sum()) - quoted) and from_prices:
        text = f"{count:,} returns span a gap: they count in ret, and in no daily statistic."
        yield Note(text, "gap-returns", count)
    if count := int(np.nansum(months["crossed"])):
        text = f"{count:,} bars have a high below their low, and were left out of half_spread."
        yield Note(text, "bad-bars", count, ["half_spread"])
    if count := int(np.count_nonzero(months["largest"] > WILD_RETURN)):
        worst = int(months["largest"].argmax())
        text = (
            f"{count:,} stock-months hold a daily return above {WILD_RETURN:.0%}, up to "
            f"{months['largest'][worst]:,.0%} for {stocks[worst]} in {dates[worst]}. They are "
            "kept. Check for bad prices and splits: one such return can swamp a portfolio's mean, "
            "or the default market."
        )
        yield Note(text, "wild-returns", count, ["ret"])
    if end.day < end.days_in_month - LONGEST_MONTH_END_BREAK:
        text = f"The data end on {end}, so the last month's return and signals are of a part of it."
        yield Note(text, "partial-month")
