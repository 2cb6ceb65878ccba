"""Assets and factors on their common dates, and the first pass over them."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from factorkit._checks import check_integer, some
from factorkit._kernels import kernels
from factorkit._typing import Floats, Ints, Notes, Table
from factorkit.errors import InputError, Note
from factorkit.inference import Errors
from factorkit.inference.estimates import INTERCEPT
from factorkit.panel import align_wide, earlier_periods
from factorkit.pricing.performance import Timeline
from factorkit.pricing.ranges import check_range
from factorkit.pricing.time_series.asset_fits import (
    CLASSICAL,
    AssetFits,
    check_factors,
    fit_assets,
    refuse_rate_as_factor,
)
from factorkit.regression.solver import combine, least_squares


class AlignedReturns(NamedTuple):
    """Assets and factors by dates, on the dates that have every factor and some return."""

    returns: Floats
    factors: Floats
    assets: pd.Index
    names: pd.Index
    timeline: Timeline


def factor_surprises(factors: Table, order: int, notes: Notes) -> pd.DataFrame:
    """Each series less what its own last `order` values predict."""
    wide = align_wide({"factors": factors}, notes)
    values, names = wide.values["factors"], wide.columns["factors"]
    check_integer("surprises", order, 0, max((len(values) - 2) // 2, 0))
    check_range(values, names)
    earlier = np.array([earlier_periods(wide.ordinals, lag + 1) for lag in range(order)])
    residuals = np.empty_like(values)
    for column, series in enumerate(values.T):
        lagged = np.append(series, np.nan)[earlier]
        fit = least_squares(lagged, series, intercept=True)
        if not fit.r_squared < 1 - 1e-12:
            raise InputError(f"Factor {names[column]!r} has no surprises. Leave it out.")
        residuals[:, column] = series - combine(fit.params, lagged)
    text = f"Factors are residuals of AR({order}) fits to the whole of each series."
    notes.append(Note(text, "surprises", columns=names))
    return pd.DataFrame(residuals, wide.index, names)


def checked_series(table: Floats, names: pd.Index) -> Floats:
    """A table of dates by series as a fresh one of series by dates, with its range checked."""
    series, sizes = np.empty(table.shape[::-1]), np.empty(len(names))
    by_date = table.flags.c_contiguous
    kernels.copy_series(table if by_date else np.ascontiguousarray(table.T), by_date, series, sizes)
    check_range(sizes[None], names)
    return series


def _empty_rows(table: Floats) -> Ints:
    """Each look takes more columns and fewer rows, so that little of the table is read."""
    rows, done = np.arange(len(table)), 0
    while len(rows) and done < table.shape[1]:
        start, done = done, 4 * done + 2
        rows = rows[np.isnan(table[rows, start:done]).all(axis=1)]
    return rows


def align_returns(
    returns: Table, factors: Table, risk_free: Table | float | None, traded: bool, notes: Notes
) -> AlignedReturns:
    wide = align_wide(
        {"returns": returns, "factors": factors},
        notes,
        returns=["returns", "factors"] if traded else ["returns"],
        risk_free=risk_free,
        side=["factors"],
    )
    y, x, names = wide.values["returns"], wide.values["factors"], wide.columns["factors"]
    if traded:
        refuse_rate_as_factor(names)
    if INTERCEPT in list(names):
        raise InputError(f"{INTERCEPT!r} names the constant, which is added. Drop that factor.")
    index, ordinals = wide.index, wide.ordinals
    kept = np.count_nonzero(np.isnan(x), axis=1) == 0
    kept[_empty_rows(y)] = False
    if not kept.all():
        lost = index[~kept]
        text = f"{len(lost):,} dates lack a factor or every return and were dropped: {some(lost)}."
        notes.append(Note(text, "periods-skipped", len(lost)))
        y, x, index, ordinals = y[kept], x[kept], index[kept], ordinals[kept]
    check_factors(x, names)
    assets = wide.columns["returns"]
    timeline = Timeline(index, ordinals, wide.freq, wide.periods_per_year)
    # Copies, so that a result does not change with the caller's arrays.
    return AlignedReturns(checked_series(y, assets), x.T.copy(), assets, names, timeline)


def fewest_returns(data: AlignedReturns, min_periods: int | None) -> int:
    least = len(data.names) + 2
    return least if min_periods is None else check_integer("min_periods", min_periods, least)


def fit_betas(
    data: AlignedReturns, fewest: int, notes: Notes, errors: Errors = CLASSICAL
) -> AssetFits:
    ordinals = data.timeline.ordinals
    fits = fit_assets(data.factors, data.returns, fewest=fewest, errors=errors, ordinals=ordinals)
    unfitted = np.isnan(fits.variances)
    if unfitted.all():
        raise InputError(
            f"No asset has {fewest:,} returns on dates where the factors vary. Check the dates, or "
            "lower min_periods=."
        )
    if unfitted.any():
        text = (
            f"{unfitted.sum():,} assets have under {fewest:,} returns, or collinear factors on "
            f"their dates, and were not fitted: {some(data.assets[unfitted])}."
        )
        notes.append(Note(text, "assets-dropped", unfitted.sum(), data.assets[unfitted]))
    if partial := int(np.count_nonzero(~unfitted & (fits.counts < len(ordinals)))):
        text = f"{partial:,} assets have gaps, and were fitted on the dates that they have."
        notes.append(Note(text, "gaps", partial))
    return fits
