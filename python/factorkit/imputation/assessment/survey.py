"""A whole panel laid out for study: its reports and the shape of its gaps."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from factorkit._checks import check_memory
from factorkit._kernels import Scheduler
from factorkit._typing import Bools, Floats, Ints, Notes
from factorkit.imputation.options import FillOptions
from factorkit.imputation.reports import Carrier, Reports
from factorkit.imputation.sections import RankedPanel, Section, ranked_by_period, read_source
from factorkit.panel import Panel

GAP_KINDS = ("start", "middle", "end", "never observed")
KINDS_BY_NEIGHBOURS = np.array([3, 0, 2, 1], np.int8)  # by 2 x a value before + a value after
GAP_LENGTHS = ("1", "2-3", "4-6", "7-12", "13-24", "25+")
QUINTILES = (1, 2, 3, 4, 5)
BYTES_PER_CELL = 8


@dataclass(frozen=True)
class Survey:
    """Tables are columns by sorted rows."""

    source: RankedPanel
    observed: Bools
    schedules: list[Ints]  # by period: the bits of `due`
    copies: Bools  # the cell repeats an earlier report
    reported: Bools  # by column, as of the last period

    def due(self, period: int) -> Bools:
        """A new value is expected: always, unless the column changes only at reports."""
        rows = self.source.rows(period)
        bits = np.unpackbits(self.schedules[period], axis=1, count=rows.stop - rows.start)
        return bits.view(bool)

    @cached_property
    def any_due(self) -> Bools:
        """Columns by periods: whether any stock is due."""
        return np.column_stack([bits.any(axis=1) for bits in self.schedules])

    @cached_property
    def lacking(self) -> Ints:
        """By row: how many columns it lacks."""
        return len(self.observed) - self.observed.sum(axis=0, dtype=np.int16)

    @cached_property
    def own_gaps(self) -> Ints:
        """By row: how many columns it lacks that other stocks have in that period."""
        offsets = self.source.panel.offsets
        absent = (~np.logical_or.reduceat(self.observed, offsets[:-1], axis=1)).sum(axis=0)
        return self.lacking - absent.repeat(np.diff(offsets))

    @cached_property
    def histories(self) -> tuple[Ints, Ints, Ints]:
        """The rows in order of stock, and for each the bounds of its stock in that order."""
        order = np.argsort(self.source.ids, kind="stable")
        counts = np.bincount(self.source.ids)
        ends = np.cumsum(counts)
        return order, np.repeat(ends - counts, counts), np.repeat(ends, counts)

    def gaps(self, observed: Bools, counted: Bools) -> tuple[Ints, Ints, Ints]:
        """By gap of one column: its place in GAP_KINDS, its length, and its `counted` cells."""
        order, starts, ends = self.histories
        seen = observed.take(order)
        changes = np.append(True, seen[1:] != seen[:-1])
        changes[1:] |= starts[1:] != starts[:-1]
        firsts = np.flatnonzero(changes)
        cells = np.add.reduceat(counted.take(order), firsts, dtype=np.int32)
        stops, empty = np.append(firsts[1:], len(order)), ~seen[firsts]
        firsts, stops = firsts[empty], stops[empty]
        kinds = KINDS_BY_NEIGHBOURS.take(2 * (firsts > starts[firsts]) + (stops < ends[firsts]))
        return kinds, stops - firsts, cells[empty]

    def gap_shapes(self, observed: Bools) -> tuple[Ints, Ints]:
        """By row of one column: its gap's place in GAP_KINDS, and its length in listed periods."""
        order, (kinds, lengths, _) = self.histories[0], self.gaps(observed, observed)
        rows, by_row = order[~observed.take(order)], np.zeros((2, len(order)), np.int32)
        by_row[:, rows] = np.repeat([kinds, lengths], lengths, axis=1)
        return by_row[0], by_row[1]


def survey_panel(panel: Panel, options: FillOptions, scheduler: Scheduler, notes: Notes) -> Survey:
    shape = (len(options.columns), len(panel))
    check_memory(BYTES_PER_CELL * shape[0] * shape[1], "This study", "Study fewer columns.")
    source = Carrier.start(options).carry(read_source(panel, options, notes), options)
    (observed, copies), due = np.zeros((2, *shape), bool), []
    reports = Reports.start(options, panel.freq)
    tasks, seconds = [(section,) for section in source.sections()], source.seconds_per_period(3e-9)
    sections = scheduler.map(Section.values, tasks, seconds_each=seconds, label="Surveying")
    for period, values in enumerate(sections):
        timing, rows = reports.step(source, period, values, options), source.rows(period)
        observed[:, rows] = ~np.isnan(values)
        if timing.repeats.any():  # pages that are never written take no memory
            copies[:, rows] = timing.copies(values)
        due.append(np.packbits(timing.due(), axis=1))
    return Survey(source, observed, due, copies, reports.groups(options) >= 0)


def length_classes(lengths: Ints) -> Ints:
    """Places in GAP_LENGTHS."""
    return np.searchsorted([1, 3, 6, 12, 24], lengths)


def quintiles(ranks: Floats) -> Ints:
    """From 0 to 4, or -1 where the rank is missing."""
    return np.nan_to_num(np.clip((ranks + 0.5) * 5, 0, 4), nan=-1).astype(np.int8)


def period_ranks(panel: Panel, name: Hashable, notes: Notes) -> Floats:
    return ranked_by_period(panel.column(name, notes), panel.offsets)
