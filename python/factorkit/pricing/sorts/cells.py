"""The cells of a sort, by bin of the control and of the signal, and what their stocks are like."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from factorkit._checks import check_names
from factorkit._typing import Bools, Floats, Ints
from factorkit.errors import InputError
from factorkit.pricing.performance import mean_of_observed
from factorkit.pricing.sorts.breakpoints import MOST_BINS
from factorkit.pricing.sorts.sorter import Reader, Sorter
from factorkit.sample import Sample


class Control(NamedTuple):
    name: Hashable
    cuts: Floats | None  # None for a column of labels
    dependent: bool


class SortedCells(NamedTuple):
    codes: Ints  # each sorted row's cell, or -1
    sortable: Bools  # rows that have the signal and any control
    breakpoints: pd.DataFrame
    portfolios: pd.Index
    groups: pd.Index | None  # the control's bins or labels

    @property
    def labels(self) -> pd.Index:
        if self.groups is None:
            return self.portfolios
        return pd.MultiIndex.from_product([self.groups, self.portfolios])

    def by_group(self, values: np.ndarray) -> np.ndarray:
        """Periods by cells as periods by groups by portfolios."""
        return values.reshape(len(values), -1, len(self.portfolios))


def _numbered(count: int, name: Hashable) -> pd.Index:
    return pd.RangeIndex(1, count + 1, name=name)


def _label_groups(sample: Sample, name: Hashable) -> tuple[Ints, pd.Index]:
    """Each row's code among the labels that the universe has, and those labels."""
    codes, levels = sample.groups[0]
    if len(levels) > MOST_BINS:
        raise InputError(
            f"control={name!r} holds {len(levels):,} labels, and a sort takes {MOST_BINS:,}. "
            "Merge them, or store the column as numbers.",
            kind="too-many-labels",
            columns=[name],
        )
    present = np.zeros(len(levels) + 1, bool)
    present[codes if sample.members is None else codes[sample.members]] = True
    present[-1] = False  # a missing label
    if not present.any():
        raise InputError(f"No stock in the universe has a {name!r}. Leave it out.")
    lookup = np.where(present, present.cumsum() - 1, -1).astype(np.int32)
    return lookup[codes], levels[present[:-1]].rename(name)


def _only_with(read: Reader, other: Reader) -> Reader:
    return lambda *periods: np.where(np.isnan(other(*periods)), np.nan, read(*periods))


def form_cells(
    sample: Sample, sorter: Sorter, signal: Hashable, control: Control | None
) -> SortedCells:
    read, portfolios = partial(sample.column, signal), _numbered(len(sorter.cuts) + 1, signal)
    quantiles, labels = pd.Index(sorter.cuts, name="quantile"), None
    if control is None:
        codes, limits, sortable = sorter.assign(read)
    else:
        if control.cuts is None:
            groups, labels = _label_groups(sample, control.name)

            def other(first: int, stop: int) -> Floats:
                return np.where(groups[sample.offsets[first] : sample.offsets[stop]] < 0, np.nan, 0)

        else:
            other = partial(sample.column, control.name)
            first = replace(sorter, cuts=control.cuts, band=None, earlier=None)
            groups = first.assign(_only_with(other, read)).bins
            labels = _numbered(len(control.cuts) + 1, control.name)
        within = (groups, len(labels)) if control.dependent else ()
        codes, limits, sortable = sorter.assign(_only_with(read, other), *within)
        if control.dependent:
            quantiles = pd.MultiIndex.from_product([labels, quantiles])
        for *_, rows in sorter.blocks():
            own, group = codes[rows], groups[rows]
            codes[rows] = np.where((own | group) < 0, -1, group * len(portfolios) + own)
    dates = sample.panel.periods[sorter.formations]
    breakpoints = pd.DataFrame(limits[sorter.formations], dates, quantiles)
    return SortedCells(codes, sortable, breakpoints, portfolios, labels)


def mean_characteristics(
    sample: Sample, sorter: Sorter, cells: SortedCells, names: object
) -> pd.DataFrame:
    """Cells by columns: each formation's plain mean over the stocks held, averaged over time."""
    labels, count = check_names("describe", names), len(cells.labels)
    columns = sample.panel.blocks(labels, sample.notes)
    means = np.empty((len(sample.panel.periods), count, len(labels)))
    for first, stop, rows in sorter.blocks():
        held = cells.codes[rows] >= 0
        if sorter.weights is not None:
            held &= sorter.weights[rows] > 0
        periods = np.arange(stop - first).repeat(np.diff(sorter.offsets[first : stop + 1]))
        places = np.where(held, periods * count + cells.codes[rows], 0)
        size = (stop - first) * count
        for position, values in enumerate(columns.read(first, stop)):
            known = held & ~np.isnan(values)
            sums, counts = (
                np.bincount(places, w, size) for w in (np.where(known, values, 0), known)
            )
            found = sums / np.where(counts > 0, counts, np.nan)
            means[first:stop, :, position] = found.reshape(-1, count)
    index = pd.Index(labels, tupleize_cols=False)
    return pd.DataFrame(mean_of_observed(means[sorter.formations]), cells.labels, index)
