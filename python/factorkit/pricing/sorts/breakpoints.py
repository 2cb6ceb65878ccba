"""Breakpoints, and the bin that each stock falls in."""

from collections.abc import Hashable, Sequence
from numbers import Integral
from typing import Any, Literal, TypeAlias

import numpy as np

from factorkit._checks import check_integer, check_number, some
from factorkit._kernels import kernels
from factorkit._typing import Bools, Floats, Ints
from factorkit.errors import InputError
from factorkit.panel import Panel, is_categorical, period_quantiles

Bins: TypeAlias = int | Sequence[float]  # a count, or the quantiles between the bins
Ties: TypeAlias = Literal["low", "high"]

MOST_BINS = 1000


def check_signal(panel: Panel, signal: Hashable) -> None:
    if isinstance(signal, list):
        raise InputError("signal is one column. For a two-way sort, name the other with control=.")
    if is_categorical(panel.series(signal)):
        raise InputError(
            f"Column {signal!r} holds labels, which have no order to sort on. Sort on a column of "
            "numbers, and name this one as control=.",
            kind="categories",
            columns=[signal],
        )


def check_bins(name: str, bins: Any) -> Floats:
    """The quantiles that separate the bins."""
    if isinstance(bins, Integral) or np.ndim(bins) != 1:
        count = check_integer(name, bins, 2, MOST_BINS)
        return np.arange(1, count) / count
    cuts = np.array([check_number(f"Each quantile in {name}", q, 0, 1, strict=True) for q in bins])
    if not 0 < len(cuts) < MOST_BINS or (np.diff(cuts) <= 0).any():
        raise InputError(
            f"{name}={some(cuts)} must be a count or rising quantiles, such as [0.3, 0.7].",
            kind="option",
        )
    return cuts


def check_band(band: float, cuts: Floats) -> Floats:
    """The quantiles beyond which a stock stays in the first or the last portfolio."""
    share, widest = check_number("band", band, 0, 0.5), max(cuts[0], 1 - cuts[-1])
    if share < widest - 1e-12:
        raise InputError(
            f"band={share:g} is narrower than the {widest:g} of stocks in an end portfolio. "
            "Pass the share within which they stay, such as 0.2 for deciles.",
            kind="option",
        )
    return np.array([share, 1 - share])


def bins_at(values: Floats, offsets: Ints, breakpoints: Floats, ties: Ties) -> Ints:
    """Each row's bin from 0 among its period's breakpoints; -1 where it or they are missing."""
    limits = breakpoints if ties == "low" else np.nextafter(breakpoints, -np.inf)
    bins = np.empty(len(values), np.int32)
    kernels.assign_bins(values, offsets, np.ascontiguousarray(limits), bins)
    return bins


def sort_into_bins(
    values: Floats, setters: Bools | None, offsets: Ints, cuts: Floats, ties: Ties
) -> tuple[Ints, Floats]:
    """Each row's bin, and each period's breakpoints among the `setters`."""
    breakpoints = period_quantiles(values, setters, offsets, cuts, fewest=len(cuts) + 1)
    return bins_at(values, offsets, breakpoints, ties), breakpoints


def sort_within(
    values: Floats,
    setters: Bools | None,
    offsets: Ints,
    cuts: Floats,
    ties: Ties,
    groups: Ints,
    count: int,
) -> tuple[Ints, Floats]:
    """`sort_into_bins` in each of `count` groups, with their breakpoints side by side."""
    bins = np.full(len(values), -1, np.int32)
    order = groups.astype(np.int16).argsort(kind="stable")  # a radix sort
    ends = np.bincount(groups + 1, minlength=count + 1).cumsum()
    breakpoints = []
    for rows in np.split(order, ends[:-1])[1:]:
        among = None if setters is None else setters.take(rows)
        bins[rows], found = sort_into_bins(
            values.take(rows), among, rows.searchsorted(offsets), cuts, ties
        )
        breakpoints.append(found)
    return bins, np.hstack(breakpoints)


def keep_within_band(bins: Ints, sides: Ints, last: int, earlier: Ints, spans: list[slice]) -> None:
    """Leave stocks in bin 0 or `last` while they stay on that side of the band.

    `sides` is 0 below the band's lower quantile and 2 above its upper one. `spans` are the rows of
    each formation, and `earlier` has each stock's row at the formation before, or -1.
    """
    for rows in spans:
        own, before = bins[rows], np.where(earlier[rows] < 0, -1, bins.take(earlier[rows]))
        own[(before == 0) & (sides[rows] == 0) & (own >= 0)] = 0
        own[(before == last) & (sides[rows] == 2) & (own >= 0)] = last
