"""All of a sort but its signal, so that many signals or choices can share it."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from factorkit._checks import check_number, check_option
from factorkit._kernels import kernels
from factorkit._typing import Bools, Floats, Ints, Notes
from factorkit.errors import InputError
from factorkit.panel import period_quantiles, period_spans
from factorkit.pricing.performance import Timeline
from factorkit.pricing.sorts.breakpoints import (
    Bins,
    Ties,
    bins_at,
    check_band,
    check_bins,
    keep_within_band,
    sort_into_bins,
    sort_within,
)
from factorkit.pricing.sorts.holding import Cost, Holdings, can_compound, hold, read_costs
from factorkit.pricing.sorts.schedule import Listings, Schedule, make_listings, make_schedule
from factorkit.sample import Sample
from factorkit.sample.fills import without_gap_returns

Reader: TypeAlias = Callable[[int, int], Floats]  # as `Sample.column`, once it is given a name

CACHED_ROWS = 80_000


class Assigned(NamedTuple):
    bins: Ints  # by sorted row, from 0; -1 for none
    breakpoints: Floats  # by period
    sortable: Bools  # the rows that have a value


def sort_notes(notes: Notes, *without: str) -> tuple[str, ...]:
    """Less those of some kinds. Unlike a regression, a sort keeps the rows of every calendar."""
    kinds = ("other-calendar", *without)
    return tuple(note for note in dict.fromkeys(notes) if getattr(note, "kind", "") not in kinds)


@dataclass(frozen=True, eq=False)
class Sorter:
    """Arrays run over the panel's sorted rows, and what is earned over `timeline`."""

    offsets: Ints
    members: Bools | None  # None: every row
    setters: Bools | None
    cuts: Floats
    ties: Ties
    band: Floats | None
    earlier: Ints | None  # with a band, each stock's row at the formation before
    returns: Floats
    weights: Floats | None
    costs: Floats | float
    percent: bool
    compounds: bool
    listings: Listings
    schedule: Schedule
    formations: Ints  # the panel's periods whose portfolios are ever held
    timeline: Timeline

    @classmethod
    def of(
        cls,
        sample: Sample,
        *,
        bins: Bins = 10,
        setters: Bools | None = None,
        cap: float | None = None,
        ties: Ties = "low",
        band: float | None = None,
        hold: int = 1,
        rebalance_month: int | None = None,
        reweight: bool | None = None,
        cost: Cost | None = None,
        percent: bool = False,
    ) -> "Sorter":
        """The options are `portfolio_sort`'s; `setters` are the rows that set the breakpoints."""
        check_option("ties", ties, ("low", "high"))
        check_option("reweight", reweight, (None, True, False))
        panel, notes, members = sample.panel, sample.notes, sample.members
        cuts, weights = check_bins("bins", bins), sample.weights
        if members is not None:
            setters = members if setters is None else setters & members
        if cap is not None:
            if weights is None:
                raise InputError("cap= limits value weights. Name their column with weights=.")
            caps = period_quantiles(weights, setters, panel.offsets, check_number("cap", cap, 0, 1))
            caps = caps.repeat(np.diff(panel.offsets))
            weights = np.minimum(weights, caps, out=caps)
        listings = make_listings(sample)
        schedule = make_schedule(
            panel, listings, sample.lag, hold, rebalance_month, reweight, weights is not None
        )
        formations = listings.periods[np.unique(schedule.formed[schedule.formed >= 0])]
        start = int((schedule.formed >= 0).any(axis=1).argmax())
        dates, ordinals = sample.dates[listings.periods[start:]], listings.ordinals[start:]
        earlier = None
        if band is not None and rebalance_month is None:
            earlier = panel.lagged_rows(1)
        elif band is not None:
            earlier, partners = np.empty(len(panel), np.int32), np.full(len(panel.periods), -1)
            partners[formations[1:]] = formations[:-1]
            kernels.match_rows(panel.offsets, panel.entity_codes, partners, earlier)
        needed = schedule.drifts or cost is not None
        return cls(
            offsets=panel.offsets,
            members=members,
            setters=setters,
            cuts=cuts,
            ties=ties,
            band=None if band is None else check_band(band, cuts),
            earlier=earlier,
            returns=sample.row_returns,
            weights=weights,
            costs=read_costs(panel, cost, percent, notes),
            percent=bool(percent),
            compounds=percent or can_compound(sample.row_returns, sample.returns, needed, notes),
            listings=listings,
            schedule=schedule,
            formations=formations,
            timeline=Timeline.on(panel, dates, ordinals),
        )

    def allowing_for_fills(self, sample: Sample, *names: Hashable) -> "Sorter":
        """With stocks whose signal was filled moved to the same mean return as the others."""
        masks = [filled for name in names if (filled := sample.filled(name)) is not None]
        if not masks:
            return self
        later = sample.y
        for filled in masks:
            later = without_gap_returns(later, filled, self.offsets, self.weights)
        returns, known = self.returns.copy(), ~np.isnan(later)
        returns[sample.return_rows[known]] = later[known]
        return replace(self, returns=returns)

    def blocks(self) -> Iterator[tuple[int, int, slice]]:
        """A few periods at a time: the first, the one after the last, and their rows."""
        for first, stop in period_spans(self.offsets, CACHED_ROWS):
            yield first, stop, slice(self.offsets[first], self.offsets[stop])

    def _within_universe(self, bins: Ints, rows: slice) -> Ints:
        if self.members is not None:
            bins |= self.members[rows].view(np.int8) - 1  # far quicker than a mask
        return bins

    def assign(self, read: Reader, groups: Ints | None = None, count: int = 1) -> Assigned:
        """Sort on a signal; within `count` groups, if they are given."""
        bins, sortable = np.empty(self.offsets[-1], np.int32), np.empty(self.offsets[-1], bool)
        sides, breakpoints = np.empty(len(bins) * (self.band is not None), np.int8), []

        def split(values: Floats, offsets: Ints, rows: slice, cuts: Floats) -> tuple[Ints, Floats]:
            setters = None if self.setters is None else self.setters[rows]
            if groups is None:
                return sort_into_bins(values, setters, offsets, cuts, self.ties)
            return sort_within(values, setters, offsets, cuts, self.ties, groups[rows], count)

        for first, stop, rows in self.blocks():
            values, offsets = read(first, stop), self.offsets[first : stop + 1] - rows.start
            own, limits = split(values, offsets, rows, self.cuts)
            bins[rows], sortable[rows] = self._within_universe(own, rows), values == values
            breakpoints.append(limits)
            if self.band is not None:
                sides[rows] = split(values, offsets, rows, self.band)[0]
        if self.earlier is not None:
            spans = [slice(*self.offsets[period : period + 2]) for period in self.formations]
            keep_within_band(bins, sides, len(self.cuts), self.earlier, spans)
        return Assigned(bins, np.vstack(breakpoints), sortable)

    def assign_at(self, read: Reader, breakpoints: Floats) -> Ints:
        """The bins alone, where each period's breakpoints are known."""
        bins = np.empty(self.offsets[-1], np.int32)
        for first, stop, rows in self.blocks():
            offsets = self.offsets[first : stop + 1] - rows.start
            own = bins_at(read(first, stop), offsets, breakpoints[first:stop], self.ties)
            bins[rows] = self._within_universe(own, rows)
        return bins

    def hold(self, bins: Ints, count: int, skipped: int = 0) -> Holdings:
        """What `count` portfolios earn, given each row's bin."""
        holdings = hold(
            self.listings,
            self.schedule,
            self.returns,
            bins,
            count,
            skipped,
            self.weights,
            self.costs,
            self.percent,
        )
        if not self.compounds:
            holdings.turnover[:] = holdings.traded[:] = np.nan
        return Holdings(*(each[-len(self.timeline.index) :] for each in holdings))

    def hold_legs(self, bins: Ints, count: int) -> Holdings:
        """Only the first and the last of `count` bins, which for deciles is a fifth of the work."""
        return self.hold(bins, 2, count - 2)
