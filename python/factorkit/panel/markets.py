"""Which stocks share their trading days, and when each such market is closed.

A stock without a row on a day either has a gap, which no lag may cross, or its market was closed.
Its peers tell which: a market is closed when nearly all of its stocks are absent together.
"""

from dataclasses import dataclass

import numpy as np

from factorkit._kernels import kernels
from factorkit._typing import Bools, Ints
from factorkit.panel.frequencies import LONGEST_CLOSURE_DAYS, weekdays

CLOSED_SHARE = 0.25  # of the market's usual attendance
FEWEST_STOCKS = 3  # fewer that are absent together may be one firm's halted share classes
MOST_MARKETS = 100
SEEDS_TRIED = 3
CHANCE = 1e-6  # of taking independent gaps for a closure
LEAST_GAP_RATE = 0.02  # assumed even where none is seen
DAYS_PER_HOLIDAY = 250  # at most, between those that one market keeps and another does not
FEWEST_WEEKENDS = 3


@dataclass(frozen=True, eq=False)
class Markets:
    of_entity: Ints
    closed: Bools  # markets by periods
    stray: Bools  # the periods in which only a few of the listed stocks have rows

    def own_ordinals(self, ordinals: Ints, offsets: Ints, entities: Ints) -> Ints:
        """For each sorted row, a count of its market's open days and its stock's other days."""
        open_days, own = (
            ordinals - np.cumsum(self.closed, axis=1),
            np.empty(len(entities), np.int64),
        )
        markets = self.of_entity.astype(np.int32)
        kernels.count_own_days(offsets, entities, markets, self.closed, open_days, own)
        return own


class _Attendance:
    """When each stock is listed, and on which of those periods it is absent for a short while."""

    def __init__(self, days: Ints, offsets: Ints, entities: Ints, count: int) -> None:
        self.days, self.count = days, count
        self.owners, self.firsts = self._edges(offsets, entities, -1)
        self.lasts = self._edges(offsets, entities, 1)[1]
        short = np.diff(self.owners) == 0
        short &= days[self.firsts[1:]] - days[self.lasts[:-1]] <= LONGEST_CLOSURE_DAYS
        starts, stops = self.lasts[:-1][short] + 1, self.firsts[1:][short]
        lengths = stops - starts
        self.absentees = np.repeat(self.owners[1:][short], lengths)
        self.absences = np.arange(lengths.sum()) + np.repeat(stops - np.cumsum(lengths), lengths)
        opens = np.append(True, ~short)
        self.owners, self.firsts = self.owners[opens], self.firsts[opens]
        self.lasts = self.lasts[np.append(~short, True)]

    def _edges(self, offsets: Ints, entities: Ints, step: int) -> tuple[Ints, Ints]:
        """The stock and period at one end of each unbroken run of rows, by stock."""
        partners = np.arange(len(self.days), dtype=np.int64) + step
        partners[partners == len(self.days)] = -1
        neighbours = np.empty(len(entities), np.int32)
        kernels.match_rows(offsets, entities, partners, neighbours)
        rows = np.flatnonzero(neighbours < 0)
        keys = np.sort(entities[rows].astype(np.int64) << 32 | offsets.searchsorted(rows, "right"))
        return keys >> 32, (keys & 0xFFFFFFFF) - 1

    def counts(self, members: Bools) -> tuple[Ints, Ints]:
        """By period, how many of these stocks are listed and how many of those are absent."""
        size, own = len(self.days), members[self.owners]
        changes = np.bincount(self.firsts[own], minlength=size + 1)
        changes -= np.bincount(self.lasts[own] + 1, minlength=size + 1)
        absent = np.bincount(self.absences[members[self.absentees]], minlength=size)
        return np.cumsum(changes)[:-1], absent

    def during(self, periods: Bools) -> tuple[Ints, Ints]:
        """By stock, on how many of these periods it is listed and on how many absent."""
        passed = np.append(0, np.cumsum(periods))
        listed = np.bincount(self.owners, passed[self.lasts + 1] - passed[self.firsts], self.count)
        return listed, np.bincount(self.absentees[periods[self.absences]], minlength=self.count)


def _gap_rate(listed: Ints, absent: Ints) -> float:
    """On a day of full trading. Markets may be closed on most of the panel's periods."""
    return float(np.quantile(absent[listed > 0] / listed[listed > 0], 0.2)) if listed.any() else 0


def _closures(listed: Ints, absent: Ints) -> Bools:
    """Where too few attend for it to be chance."""
    rate = _gap_rate(listed, absent)
    present, expected = listed - absent, (1 - rate) * listed
    closed = (present <= CLOSED_SHARE * expected) & (absent >= FEWEST_STOCKS)
    if rate > 0 and closed.any():
        from scipy.special import bdtr

        closed[closed] = bdtr(present[closed], listed[closed], 1 - rate) < 0.01 / len(listed)
    return closed


def _split_off(seen: _Attendance, members: Bools) -> Bools | None:
    """Members that are absent together while the others trade; None if there are none."""
    listed, absent = seen.counts(members)
    rate, shared = max(_gap_rate(listed, absent), LEAST_GAP_RATE), _closures(listed, absent)
    surprise = np.where(shared, 0, absent - rate * listed) / np.sqrt(np.maximum(listed, 1))
    for seed in np.argsort(-surprise, kind="stable")[:SEEDS_TRIED]:
        if shared[seed] or absent[seed] < FEWEST_STOCKS:
            continue
        closed = np.arange(len(listed)) == seed
        steady = members
        for _ in range(3):  # stocks listed at other times join by the closures that they share
            could, did = seen.during(closed)
            group = steady & (2 * did > could)
            own_listed, own_absent = seen.counts(group)
            closed = (own_absent >= np.maximum(0.8 * own_listed, FEWEST_STOCKS)) & ~shared
            closed &= 2 * (absent - own_absent) < listed - own_listed
            # Thinly traded stocks are often absent together, and are no market.
            could, did = seen.during(~closed & ~shared)
            steady = members & (did <= 2 + 2 * rate * could)
        # Absence on the seed's day defined the group, so the evidence lies in its other closures.
        starts = np.flatnonzero(closed & ~np.append(False, closed[:-1]))
        others = np.sort(own_absent[starts])[:-1]
        repeats = (others * np.log(rate) + np.log(len(listed))).sum() < np.log(CHANCE)
        large = closed[seed] and absent[seed] >= max(10, (0.2 + 2 * rate) * listed[seed])
        # A vendor's outage is rarer than any market's holidays.
        span = np.ptp(seen.days[own_listed > 0]) if group.any() else 0
        often = len(starts) * DAYS_PER_HOLIDAY >= span
        if often and (repeats or large) and (members & ~group).any():
            return group
    return None


def _by_weekend(seen: _Attendance) -> list[Bools]:
    """Even a single stock shows its market by never trading on one day of the week."""
    kinds, weekday = np.zeros(seen.count, np.int64), weekdays(seen.days)
    if (weekday > 4).any():
        for day in (4, 5, 6):
            listed, absent = seen.during(weekday == day)
            # A stock too young to tell goes with the majority.
            rests, known = absent == listed, listed >= FEWEST_WEEKENDS
            kinds = 2 * kinds + np.where(known, rests, 2 * rests[known].sum() > known.sum())
    return [kinds == kind for kind in np.unique(kinds)]


def _rest_days(seen: _Attendance, listed: Ints, absent: Ints) -> Bools:
    weekday = weekdays(seen.days)
    times, attended = (np.bincount(weekday, each, 7) for each in (listed > 0, listed - absent))
    return ((times >= FEWEST_WEEKENDS) & (attended == 0))[weekday]


def _found_markets(seen: _Attendance) -> Ints:
    of_entity, count, waiting = np.zeros(seen.count, np.int32), 0, _by_weekend(seen)
    while waiting:
        members = waiting.pop()
        group = _split_off(seen, members) if count + len(waiting) < MOST_MARKETS else None
        if group is None:
            of_entity[members], count = count, count + 1
        else:
            waiting += [group, members & ~group]
    return of_entity


def _closed_days(seen: _Attendance, of_entity: Ints, believed: Bools) -> Bools:
    """Markets by periods. On the `believed` periods, any market with nobody present is closed."""
    closed = np.zeros((of_entity.max() + 1, len(seen.days)), bool)
    for market, days in enumerate(closed):
        listed, absent = seen.counts(of_entity == market)
        if absent.any():
            days[:] = _closures(listed, absent) | _rest_days(seen, listed, absent)
            days |= believed & (listed == absent) & (absent > 0)
    return closed


def _best_fitting(seen: _Attendance, of_entity: Ints, closed: Bools) -> Ints:
    """A gap on another market's holiday may have put a stock there."""
    fits = np.array([2 * absent - listed for listed, absent in map(seen.during, closed)])
    fits[of_entity, np.arange(seen.count)] += 0.5
    return np.unique(fits.argmax(axis=0), return_inverse=True)[1]


def find_markets(
    days: Ints, offsets: Ints, entities: Ints, count: int, declared: Ints | None = None
) -> Markets | None:
    """Of a panel whose periods fall on these `days`; None if no market closes while another trades.

    `declared` gives each entity's market.
    """
    seen = _Attendance(days, offsets, entities, count)
    if not len(seen.absences):
        return None
    stray = _closures(*seen.counts(np.ones(count, bool)))
    if declared is not None:
        of_entity = np.unique(declared, return_inverse=True)[1]
        closed = _closed_days(seen, of_entity, np.ones(len(days), bool))
    else:
        # A few stocks cannot show a holiday by themselves, but those of the whole panel count.
        of_entity = _found_markets(seen)
        closed = _closed_days(seen, of_entity, stray)
        if len(closed) > 1:
            of_entity = _best_fitting(seen, of_entity, closed)
            closed = _closed_days(seen, of_entity, stray)
    return Markets(of_entity, closed, stray) if closed.any() else None
