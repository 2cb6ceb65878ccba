"""Accounts joined to a panel as they could have been known at the time."""

import os
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from factorkit._checks import check_integer, check_names, check_option, some
from factorkit._typing import Floats, Ints, Notes, Table
from factorkit.errors import InputError, Note
from factorkit.panel.columns import as_frame, distinct_values
from factorkit.panel.dates import parse_dates, period_ends
from factorkit.panel.panel import Panel, check_panel
from factorkit.panel.readers.long import read_table
from factorkit.panel.readers.names import Header, comparable, folded
from factorkit.panel.readers.repeats import explain_repeats
from factorkit.panel.readers.source import FilePath

LONGEST_MONTHS = 1200
MONTHS_PER_FIRM = 1 << 20  # so that one integer orders by firm and then month
SOUND_LINKS = {"linktype": ("LC", "LU"), "linkprim": ("P", "C")}
OPEN_END = r"[.]?[BEbe]?|9999.*|.*9999"
NEVER = 10**7  # days


def _labelled(label: str, notes: Iterable[str]) -> Notes:
    return [n.reworded(f"{label}: {n}") if isinstance(n, Note) else f"{label}: {n}" for n in notes]


def _frame_of(table: Table, name: str, notes: Notes) -> pd.DataFrame:
    if isinstance(table, str | os.PathLike):
        frame = read_table(table)
        notes += _labelled(name, frame.attrs["notes"])
        return frame
    if isinstance(table, Panel):
        notes += _labelled(name, table.notes)
        frame = table.to_pandas()
        if table.freq in ("Q", "Y"):  # too coarse to say when a fiscal year ended
            frame[table.time] = table.series(table.time).array
        return frame
    frame = as_frame(table, name)
    return frame.reset_index([n for n in frame.index.names if n and n not in frame.columns])


def _column(frame: pd.DataFrame, *names: Hashable) -> pd.Series:
    header = Header(frame.columns)
    return frame[header.spelling(next((name for name in names if name in header), names[0]))]


def _periods(panel: Panel) -> pd.PeriodIndex:
    """A bar of an intraday panel counts as its day."""
    periods = panel.periods
    return (
        periods if isinstance(periods, pd.PeriodIndex) else periods.tz_localize(None).to_period("D")
    )


def _link_days(column: pd.Series, open_end: int) -> Ints:
    """A link still in force ends with a blank, an E or the year 9999."""
    codes, distinct = pd.factorize(column)
    dated = ~np.asarray(distinct.astype(str).str.strip().str.fullmatch(OPEN_END), bool)
    days = np.full(len(distinct) + 1, open_end)
    if dated.any():
        days[:-1][dated] = parse_dates(distinct[dated], column.name).days.view(np.int64)
    return days[codes]


def _sound_links(links: pd.DataFrame, notes: Notes) -> pd.DataFrame:
    header, sound = Header(links.columns), np.ones(len(links), bool)
    for name, kinds in SOUND_LINKS.items():
        if name in header:
            sound &= comparable(_column(links, name)).str.upper().isin(kinds)
    if not sound.all():
        count = int(np.count_nonzero(~sound))
        text = f"{count:,} links were not used: only types LC and LU to a primary issue (P, C) are."
        notes.append(Note(text, "links-unused", count))
    return links[sound]


def _linked_firms(
    panel: Panel, links: pd.DataFrame, on: Hashable, firms: pd.Index, notes: Notes
) -> Ints:
    """For each sorted row, the position in `firms` of the firm linked to it then, or -1."""
    links = _sound_links(links, notes)
    securities = comparable(_column(links, panel.entity, f"l{panel.entity}"))
    identifiers = comparable(_column(links, on))
    linked, linked_names = pd.factorize(identifiers)
    table = pd.DataFrame(
        {
            "security": securities,
            "firm": linked,
            "start": _link_days(_column(links, "linkdt"), -NEVER),
            "end": _link_days(_column(links, "linkenddt"), NEVER),
        }
    )[linked >= 0].dropna()
    entities = pd.DataFrame({"security": comparable(panel.entities)}).reset_index(names="entity")
    table = table.merge(entities, on="security").drop(columns="security")

    # A link serves each period that it touches, so that a firm's last month keeps its accounts.
    first_days, last_days = (_periods(panel).asfreq("D", how).asi8 for how in ("start", "end"))
    first = np.searchsorted(last_days, table["start"])
    stop = np.searchsorted(first_days, table["end"], side="right")
    periods, count = panel.period_codes(), len(panel.periods)
    keys = panel.entity_codes.astype(np.int64) * count + periods
    by_entity = np.argsort(keys, kind="stable")
    low, high = np.searchsorted(keys[by_entity], table["entity"].to_numpy() * count + [first, stop])

    chosen, chosen_end = np.full(len(panel), -1), np.full(len(panel), -NEVER)
    firm_of, end_of = table["firm"].to_numpy(), table["end"].to_numpy()
    for link in np.argsort(end_of, kind="stable"):  # in a month of change the later link wins
        rows = by_entity[low[link] : high[link]]
        rivals = (chosen[rows] != firm_of[link]) & (chosen_end[rows] >= last_days[periods[rows]])
        if rivals.any():
            row = rows[rivals.argmax()]
            raise InputError(
                f"In {panel.periods[periods[row]]}, {panel.entity} "
                f"{panel.entities[panel.entity_codes[row]]} is linked to both {on} "
                f"{linked_names[chosen[row]]} and {linked_names[firm_of[link]]}. Keep one link."
            )
        chosen[rows], chosen_end[rows] = firm_of[link], end_of[link]
    return np.append(firms.get_indexer(linked_names), -1)[chosen]


def _fiscal_months(column: pd.Series) -> Ints:
    codes, distinct = pd.factorize(column)
    if codes.min() < 0:
        raise InputError(f"Column {column.name!r} of accounts has gaps. Drop those rows.")
    dates = period_ends(parse_dates(distinct, column.name))
    if dates.resolution == "Y":
        raise InputError(
            f"Column {column.name!r} holds years such as {distinct[0]}, which do not say when the "
            "fiscal year ended. Name a column of dates with period_end=."
        )
    return dates.days.astype("datetime64[M]").view(np.int64)[codes]


def _service(
    ends: Ints, lag: int | None, max_age: int | None, convention: str | None
) -> tuple[Ints, Ints]:
    """The first and the last month that each report serves."""
    check_option("convention", convention, ("june", None))
    if convention and lag is None and max_age is None:
        next_june = ends // 12 * 12 + 17
        return next_june, next_june + 11
    if convention or lag is None or max_age is None:
        raise InputError(
            "Say when accounts become known: either lag= and max_age=, in months from the end of "
            "the fiscal period (such as 6 and 18), or convention='june'."
        )
    lag = check_integer("lag", lag, 0, LONGEST_MONTHS)
    return ends + lag, ends + check_integer("max_age", max_age, lag, LONGEST_MONTHS)


def _chosen_columns(
    frame: pd.DataFrame, columns: Any, keys: list[Hashable], panel: Panel
) -> dict[Hashable, pd.Series]:
    if columns is None:
        same_security = {folded(panel.entity), f"l{folded(panel.entity)}"}
        rest = [name for name in frame.columns if name not in keys]
        chosen = {name: frame[name] for name in rest if folded(name) not in same_security}
    else:
        chosen = {name: _column(frame, name) for name in check_names("columns", columns)}
    taken = {panel.entity, panel.time, *panel.columns}
    if clashes := [name for name in chosen if name in taken]:
        raise InputError(
            f"The panel already has {some(map(repr, clashes))}. Rename them in the accounts, or "
            "pick the columns to join with columns=."
        )
    return chosen


def _december_values(panel: Panel, name: Hashable, months: Ints, notes: Notes) -> Floats:
    """For each sorted row, its entity's last value in the December before the latest June."""
    values, own = panel.column(name, notes), _periods(panel).asfreq("M", "end").asi8
    own, firms = own[panel.period_codes()], panel.entity_codes.astype(np.int64) * MONTHS_PER_FIRM
    rows = (own % 12 == 11) & ~np.isnan(values)
    known = pd.Series(values[rows], (firms + own)[rows])
    known = known[~known.index.duplicated(keep="last")]
    return known.reindex(firms + (months - 5) // 12 * 12 - 1).to_numpy()


def join_accounts(
    panel: Panel,
    accounts: Panel | Table | FilePath,
    links: Table | FilePath | None = None,
    *,
    columns: Any = None,
    lag: int | None = None,
    max_age: int | None = None,
    convention: Literal["june"] | None = None,
    december: Hashable = None,
    on: Hashable = None,
    period_end: Hashable = None,
) -> Panel:
    """The panel, with each row given the latest accounts known at the end of its period.

    Studies of returns then take `lag=1` as usual. Rows with no accounts are kept, with gaps.

    Args:
        accounts: a panel, table or file with one row per firm and fiscal period.
        links: a table or file with the firm (gvkey), the panel's entity (lpermno or permno), linkdt
            and linkenddt. Without it, the panel must itself have the column `on`.
        columns: the accounts to join; all by default.
        lag, max_age: accounts serve from `lag` to `max_age` months after their period's end.
        convention: "june" instead: a fiscal year that ends in one calendar year serves from June
            of the next to the May after.
        december: with that convention, a column of the panel such as the market value. Its value
            at the end of the December before that June is added as `NAME_december`: the
            denominator of Fama and French's book-to-market ratio.
        on, period_end: the firm and the date in `accounts`; by default a panel's own keys, or else
            "gvkey" and "datadate".

    Examples:
        >>> import pandas as pd, factorkit as fk
        >>> months = pd.DataFrame({"gvkey": 1, "date": ["1993-05", "1993-06"], "ret": 0.01})
        >>> accounts = pd.DataFrame({"gvkey": [1], "datadate": ["1992-12-31"], "book": [8.5]})
        >>> panel = fk.Panel(months, entity="gvkey", time="date")
        >>> fk.join_accounts(panel, accounts, convention="june").series("book").tolist()
        [nan, 8.5]
    """
    if check_panel(panel).freq == "index":
        raise InputError("The panel has period numbers, not dates. Build it on a column of dates.")
    notes: Notes = []
    given = accounts if isinstance(accounts, Panel) else None
    frame = _frame_of(accounts, "accounts", notes)
    if frame.empty:
        raise InputError("accounts is empty. Pass one row per firm and fiscal period.")
    on = (given.entity if given else "gvkey") if on is None else on
    period_end = (given.time if given else "datadate") if period_end is None else period_end
    owners, dates = _column(frame, on), _column(frame, period_end)
    ends = _fiscal_months(dates)
    first, last = _service(ends, lag, max_age, convention)
    if december is not None and not convention:
        raise InputError("december= belongs to convention='june'. Pass that too, or leave it out.")
    chosen = _chosen_columns(frame, columns, [owners.name, dates.name], panel)

    firm_codes, firms = pd.factorize(comparable(owners))
    if firm_codes.min() < 0:
        raise InputError(f"Column {owners.name!r} of accounts has gaps. Drop those rows.")
    order = np.lexsort((ends, firm_codes))
    if (repeats := (np.diff(firm_codes[order]) == 0) & (np.diff(ends[order]) == 0)).any():
        row = order[repeats.argmax()]
        raise InputError(
            f"accounts has {repeats.sum():,} duplicate rows, such as ({owners.iloc[row]}, "
            f"{dates.iloc[row]}). Keep one of each. "
            f"{explain_repeats(frame, [owners.name, dates.name])}".strip(),
            kind="duplicate-rows",
            count=repeats.sum(),
        )
    if links is None:
        own = Header([panel.entity, *panel.columns]).spelling(on)
        codes, distinct = distinct_values(panel.series(own))
        row_firms = np.append(firms.get_indexer(comparable(distinct)), -1).take(
            codes.take(panel.order)
        )
    else:
        row_firms = _linked_firms(panel, _frame_of(links, "links", notes), on, firms, notes)

    # Accounts count as known at a month's end, so a day within a month looks to the one before.
    next_days = (_periods(panel).asfreq("D", "end").asi8 + 1).astype("datetime64[D]")
    months = (next_days.astype("datetime64[M]").view(np.int64) - 1)[panel.period_codes()]
    starts = (firm_codes * MONTHS_PER_FIRM + first)[order]
    latest = np.searchsorted(starts, row_firms * MONTHS_PER_FIRM + months, side="right") - 1
    reports = order[latest]
    served = (latest >= 0) & (firm_codes[reports] == row_firms) & (months <= last[reports])
    if not served.any():
        raise InputError(
            f"No row of the panel has accounts: {np.count_nonzero(row_firms >= 0):,} of "
            f"{len(panel):,} rows match a firm by {on!r}. Check the identifiers, links and dates."
        )
    rule = "June to May" if convention else f"{lag} to {max_age} months after the fiscal period"
    text = (
        f"Accounts serve from {rule}: {served.sum():,} rows have them, "
        f"{np.count_nonzero(row_firms < 0):,} match no firm, and "
        f"{np.count_nonzero(~served & (row_firms >= 0)):,} have no report of that age."
    )
    notes.append(Note(text, "accounts-joined", served.sum(), chosen))
    rows = panel.to_input_order(np.where(served, reports, -1))
    joined = {name: column.array.take(rows, allow_fill=True) for name, column in chosen.items()}
    records = {name: given.record(column.name) for name, column in chosen.items()} if given else {}
    if december is not None:
        label = f"{december}_december"
        joined[label] = panel.to_input_order(_december_values(panel, december, months, notes))
        records[label] = panel.record(december)
    # Which cells were filled is known of other rows than these.
    records = {name: replace(record, cells=None) for name, record in records.items() if record}
    return panel.with_columns(joined, records=records, notes=notes)
