"""One pass over a daily panel for what each stock did in each month, and the signals made of it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from factorkit._checks import check_memory
from factorkit._kernels import Scheduler, kernels
from factorkit._typing import Floats, Ints, Notes
from factorkit.errors import Note
from factorkit.panel import Panel
from factorkit.signals.histories import Histories, skewness, standard_deviation

YEAR = 12
ROLES = ("price", "returns", "volume", "open", "high", "low")
# The columns of `kernels.summarize_month`. Levels are prices, or else growth since the month began.
SUMS = (
    *("quotes", "first", "last", "highest", "growth", "last_row"),
    *("returns", "squares", "cubes", "largest"),
    *("market_days", "sum_m", "sum_r", "sum_mm", "sum_mr", "fitted_days", "residual_squares"),
    *("traded_days", "traded", "impact_days", "impact"),
    *("bars", "crossed", "squared_spread"),
)
BYTES_PER_STOCK_MONTH = 500
LEFT_OUT = -2  # in place of the row before


@dataclass(frozen=True, eq=False)
class StockMonths:
    """A row for each stock and month, stock by stock."""

    stocks: Ints  # positions in panel.entities
    histories: Histories
    sums: Floats  # SUMS by rows
    factors: int

    def __getitem__(self, name: str) -> Floats:
        return self.sums[SUMS.index(name)]


def _rows_before(panel: Panel, returns: np.ndarray | None, notes: Notes) -> Ints:
    """Each sorted row's stock on the trading day before, or -1.

    A row on a day that its market is closed is no trading day, and is left out. If it has a return,
    that counts as one across a gap.
    """
    earlier, markets, stray = panel.lagged_rows(1), panel.markets, np.zeros(len(panel), bool)
    if markets is None:
        return earlier
    for day in np.flatnonzero(markets.closed.any(axis=0)):
        rows = slice(*panel.offsets[day : day + 2])
        stray[rows] = markets.closed[markets.of_entity[panel.entity_codes[rows]], day]
    if not len(strays := np.flatnonzero(stray)):
        return earlier
    after = np.flatnonzero(stray[earlier] & (earlier >= 0))
    while len(after):
        earlier[after] = before = earlier[earlier[after]]
        after = after[stray[before] & (before >= 0)]
    earlier[strays] = LEFT_OUT
    if returns is not None:
        earlier[strays[np.abs(returns[panel.order[strays]]) > 0]] = -1
    text = f"{len(strays):,} rows fall on their market's holidays, and count in no daily statistic."
    notes.append(Note(text, "rows-dropped", len(strays)))
    return earlier


def _listed(panel: Panel, earlier: Ints, first: int, last: int) -> Ints:
    rows = slice(panel.offsets[first], panel.offsets[last])
    listed = np.zeros(len(panel.entities), bool)
    listed[panel.entity_codes[rows][earlier[rows] != LEFT_OUT]] = True
    return np.flatnonzero(listed)


def summarize_months(
    panel: Panel,
    bars: Mapping[str, np.ndarray],
    market: Floats | None,
    factors: Floats | None,
    scheduler: Scheduler,
    notes: Notes,
) -> StockMonths:
    """`bars` holds columns in input order by role. `market` and `factors` run over the days."""
    of_days = panel.periods.asfreq("M").asi8
    edges = np.append(np.unique(of_days, return_index=True)[1], len(of_days))
    earlier = _rows_before(panel, bars.get("returns"), notes)
    listed = [_listed(panel, earlier, *days) for days in pairwise(edges)]
    stocks, sizes = np.concatenate(listed), [len(each) for each in listed]
    needed = BYTES_PER_STOCK_MONTH * len(stocks) + 8 * len(panel)
    check_memory(needed, "This monthly panel", "Take fewer years at a time.")
    order = np.argsort(stocks, kind="stable")
    destinations = np.empty_like(order)
    destinations[order] = np.arange(len(order))

    kind = np.result_type(*bars.values())
    columns: list[Any] = [np.require(bars.get(role, ()), kind, ["C", "A"]).view() for role in ROLES]
    for column in columns:
        column.flags.writeable = False  # so that Numba compiles the twin once
    rows = panel.order, panel.entity_codes, earlier
    debuts = np.full(len(panel.entities) * ("returns" in bars), len(panel), np.int32)
    if "returns" in bars:
        first_days = np.flatnonzero(earlier == -1).astype(np.int32)
        np.minimum.at(debuts, panel.entity_codes[first_days], first_days)
    market = np.empty(0) if market is None else market
    factors = np.empty((0, len(of_days))) if factors is None else factors
    sums = np.empty((len(stocks), len(SUMS)))

    def summarize(first: int, last: int, present: Ints, targets: Ints) -> None:
        places = np.empty(len(panel.entities), np.int32)
        places[present] = np.arange(len(present))
        out, days = np.empty((len(present), len(SUMS))), panel.offsets[first : last + 1]
        shared = market[first:last].copy(), factors[:, first:last].copy()
        arguments: list[Any] = [days, *rows, places, debuts, *columns, *shared, out]
        kernels.summarize_month(*arguments)
        sums[targets] = out

    targets = np.split(destinations, np.cumsum(sizes)[:-1])
    tasks = list(zip(edges[:-1], edges[1:], listed, targets, strict=True))
    list(
        scheduler.map(summarize, tasks, seconds_each=3e-8 * len(panel) / len(tasks), label="Months")
    )
    stocks, ordinals = stocks[order], of_days[edges[:-1]].repeat(sizes)[order]
    offsets = np.flatnonzero(np.diff(stocks, prepend=-1, append=-1))
    histories = Histories(order, ordinals, offsets)
    return StockMonths(stocks, histories, np.ascontiguousarray(sums.T), max(len(factors), 1))


def within_months(months: StockMonths, roles: Collection[str], min_days: int) -> dict[str, Floats]:
    """The signals of one month's days."""

    def given(days: str, values: Floats, fewest: int = min_days) -> Floats:
        return np.where(months[days] >= fewest, values, np.nan)

    count, squares = months["returns"], months["squares"]
    residual = standard_deviation(months["fitted_days"], months["residual_squares"])
    found = {
        "volatility": given("returns", standard_deviation(count, squares)),
        "max": given("returns", months["largest"]),
        "skewness": given("returns", skewness(count, squares, months["cubes"])),
        "ivol": given("fitted_days", residual, max(min_days, months.factors + 2)),
    }
    if "volume" in roles:
        found["dollar_volume"] = given("traded_days", months["traded"])
        found["illiquidity"] = given("impact_days", months["impact"])
    if "high" in roles:
        # A negative square is treated as each estimator's authors treat it.
        square = months["squared_spread"]
        square = np.abs(square) if "open" in roles else np.maximum(square, 0)
        found["half_spread"] = given("bars", np.sqrt(square) / 2)
    return found


def across_months(
    months: StockMonths, roles: Collection[str], min_days: int, min_months: int
) -> dict[str, Floats]:
    """The signals that need earlier months."""
    rolling, offsets = months.histories.statistic, months.histories.offsets
    last, highest = months["last"], months["highest"]
    if "returns" in roles:
        ret = months["growth"] - 1
    else:
        before = np.maximum.accumulate(np.where(np.isnan(last), -1, np.arange(len(last))))
        before = np.append(-1, before[:-1])
        debut = np.where(months["quotes"] > 1, months["first"], np.nan)
        is_own = before >= offsets[:-1].repeat(np.diff(offsets))
        ret = last / np.where(is_own, last[before], debut) - 1
    if "price" not in roles:  # levels count from each month's start, so chain them
        ever = int(np.ptp(months.histories.ordinals)) + 1
        opening = np.nan_to_num(1 + rolling(ret, "compound", ever, skip=1), nan=1.0)
        last, highest = last * opening, highest * opening
    days, m, r, mm, mr, quotes = (
        rolling(months[name], "sum", YEAR)
        for name in ("market_days", "sum_m", "sum_r", "sum_mm", "sum_mr", "quotes")
    )
    spread = mm - m * m / days
    spread[(days < min_days) | (spread <= 1e-12 * mm)] = np.nan
    return {
        "ret": ret,
        "reversal": ret.copy(),
        "momentum": rolling(ret, "compound", YEAR - 1, min_months, skip=1),
        "beta": (mr - m * r / days) / spread,
        "high_52w": np.where(quotes >= min_days, last / rolling(highest, "max", YEAR), np.nan),
    }
