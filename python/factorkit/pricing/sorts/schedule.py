"""The days on which portfolios trade, and when each is formed and weighed."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from factorkit._checks import check_integer, check_memory
from factorkit._typing import Ints
from factorkit.errors import InputError, Note
from factorkit.panel import Panel, earlier_periods
from factorkit.sample import Sample

LONGEST_HOLD = 10_000


class Listings(NamedTuple):
    """The periods in which portfolios trade, and the stocks that each of them lists."""

    periods: Ints  # positions among the panel's
    ordinals: Ints
    own: Ints  # periods by the start and the stop of their sorted rows
    waiting: Ints  # likewise, in `waiting_rows`
    waiting_rows: Ints  # the last row of each stock whose market is closed
    entities: Ints  # by sorted row
    entity_count: int


class Schedule(NamedTuple):
    """For each period, the positions of the periods that it takes its portfolios from."""

    formed: Ints  # periods by cohorts: membership; -1 where nothing is held
    weighed: Ints  # likewise the weights; -1 where they drift on from the period before
    known: Ints  # by period: the latest whose rows may be used

    @property
    def drifts(self) -> bool:
        return bool(((self.formed >= 0) & (self.weighed < 0)).any())


def _waiting(sample: Sample) -> tuple[Ints, Ints]:
    """The days on which a member's market is closed, in order, and its last row before each."""
    panel, offsets = sample.panel, sample.offsets
    if panel.markets is None:
        return np.empty(0, np.int64), np.empty(0, np.int32)
    following = sample.return_rows if sample.lag == 1 else panel.lagged_rows(-1)
    waits = following >= np.append(offsets[2:], len(panel)).astype(np.int32).repeat(
        np.diff(offsets)
    )
    rows = np.flatnonzero(waits if sample.members is None else waits & sample.members)
    first = offsets.searchsorted(rows, "right")
    lengths = offsets.searchsorted(following[rows], "right") - 1 - first
    days = np.arange(lengths.sum()) + (first + lengths - lengths.cumsum()).repeat(lengths)
    order = days.argsort(kind="stable")
    return days[order], rows.astype(np.int32).repeat(lengths)[order]


def make_listings(sample: Sample) -> Listings:
    """Days on which the universe's markets are closed are left out, and cost no stock its lag."""
    panel, (days, rows) = sample.panel, _waiting(sample)
    kept = ~panel.stray_periods
    if strays := int(np.count_nonzero(~kept)):
        text = f"{strays:,} days on which only a few stocks have rows were left out."
        sample.notes.append(Note(text, "periods-skipped", strays))
    if sample.members is not None and len(days):
        kept[days] &= np.logical_or.reduceat(sample.members, panel.offsets[:-1])[days]
    if kept[days].any():
        text = "Markets close on different days, on which their stocks stay held with no return."
        sample.notes.append(Note(text, "several-calendars"))
    periods = np.flatnonzero(kept)
    edges = np.column_stack([periods, periods + 1])
    return Listings(
        periods,
        (panel.ordinals - np.cumsum(~kept))[kept],
        panel.offsets[edges],
        days.searchsorted(edges).astype(np.int64),
        rows,
        panel.entity_codes,
        len(panel.entities),
    )


def _yearly_formation(panel: Panel, listings: Listings, lag: int, month: int) -> Ints:
    """For each period, the last formation that is known to it and under a year old."""
    per_year, ordinals = panel.periods_per_year or 0, listings.ordinals
    if per_year <= 1:
        raise InputError(
            "rebalance_month= needs dated periods that are shorter than a year, not "
            f"freq={panel.freq!r}. Leave it out to rebalance every period.",
            kind="option",
        )
    ends = panel.periods[listings.periods]
    ends = ends.asfreq("D", "end") if isinstance(ends, pd.PeriodIndex) else ends
    months = np.asarray(12 * ends.year + ends.month, np.int64) - month
    if per_year <= 12:
        forms = months % 12 < round(12 / per_year)
    else:
        forms = (months % 12 == 0) & (np.diff(months, append=months[-1]) > 0)
    formations = np.flatnonzero(forms)
    latest = ordinals[formations].searchsorted(ordinals - lag, "right") - 1
    formed = np.append(formations, -1)[latest]
    if per_year <= 12:
        formed[ordinals - lag - ordinals[formed] >= per_year] = -1
    else:
        known = ordinals.searchsorted(ordinals - lag, "right") - 1
        formed[months[known] - months[formed] > 12] = -1
    if (formed < 0).all():
        raise InputError(
            f"rebalance_month={month} forms portfolios at the end of that month, and the panel "
            f"({panel.periods[0]} to {panel.periods[-1]}) has no such date with returns after it. "
            "Name another month, or leave it out.",
            kind="option",
        )
    return formed


def _overlapping_formation(ordinals: Ints, lag: int, hold: int) -> Ints:
    """Each cohort's column is formed anew every `hold` periods."""
    check_memory(40.0 * len(ordinals) * hold, "This sort", "Hold for fewer periods.")
    latest = (ordinals - lag)[:, None]
    wanted = latest - (latest - np.arange(hold)) % hold
    return pd.Index(ordinals).get_indexer(wanted.ravel()).reshape(wanted.shape)


def make_schedule(
    panel: Panel,
    listings: Listings,
    lag: int,
    hold: int,
    rebalance_month: int | None,
    reweight: bool | None,
    weighted: bool,
) -> Schedule:
    known = earlier_periods(listings.ordinals, lag).astype(np.int64)
    hold = check_integer("hold", hold, 1, LONGEST_HOLD)
    if rebalance_month is None:
        formed = _overlapping_formation(listings.ordinals, lag, hold).astype(np.int64)
        if reweight or reweight is None:
            current = weighted & (known[:, None] >= 0) & (formed >= 0)
            return Schedule(formed, np.where(current, known[:, None], formed), known)
    elif hold > 1:
        raise InputError("hold= and rebalance_month= both say how long to hold. Pass one.")
    else:
        month = check_integer("rebalance_month", rebalance_month, 1, 12)
        formed = _yearly_formation(panel, listings, lag, month)[:, None].astype(np.int64)
        if reweight:
            return Schedule(np.where(known[:, None] < 0, -1, formed), known[:, None], known)
    return Schedule(formed, np.where(np.diff(formed, axis=0, prepend=-1) != 0, formed, -1), known)
