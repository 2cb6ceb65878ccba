"""Many series regressed on the same regressors, each over the observations that it has."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from factorkit._kernels import kernels, spans
from factorkit._typing import Floats, Ints
from factorkit.errors import InputError
from factorkit.inference import FEW_CLUSTERS, Errors, long_run_covariance
from factorkit.pricing.ranges import check_range
from factorkit.regression.covariance import SUSPECT, linear_covariance
from factorkit.regression.solver import combine, least_squares

CLASSICAL = Errors()
CELLS_PER_CALL = 100_000
MOST_MASKED_TERMS = 12  # beyond this, a table of every pair's products outgrows the cache
SMALLEST_UNEXPLAINED = 1e-3  # of a series' sum of squares


class AssetFits(NamedTuple):
    """A row per series; NaN for one with too few observations or with collinear regressors."""

    params: Floats
    std_errors: Floats
    variances: Floats  # of the residuals
    r_squared: Floats
    counts: Ints
    covariances: Floats  # of each series' coefficients
    description: str  # of the standard errors


def refuse_rate_as_factor(names: pd.Index) -> None:
    """Published factor files carry the risk-free rate as one more column."""
    for name in names:
        if str(name).strip().upper() == "RF":
            raise InputError(
                f"factors has a column {name!r}, which is the risk-free rate. Pass "
                f"factors.drop(columns={name!r}), with risk_free=factors[{name!r}] for raw returns."
            )


def check_factors(factors: Floats, names: pd.Index) -> None:
    """Refuse complete rows of factors on which no regression is identified."""
    if len(factors) < len(names) + 2:
        raise InputError(
            f"The returns share {len(factors):,} dates with all {len(names):,} factors, and a fit "
            f"needs {len(names) + 2:,}. Check the dates, or use fewer factors."
        )
    check_range(factors, names)
    kept = least_squares(factors.T, factors[:, 0], intercept=True).kept[1:]
    if not kept.all():
        raise InputError(
            f"Factor {names[kept.argmin()]!r} is constant or a combination of the factors before "
            "it. Leave it out."
        )


def _masked_products(basis: Floats, y: Floats) -> tuple[Floats, Floats, Floats, Ints]:
    """Over each series' own dates: the basis's products, theirs with y, y'y, and the count."""
    terms, length = basis.shape
    rows, columns = np.tril_indices(terms)
    pairs = np.vstack([basis[rows] * basis[columns], np.ones(length)])
    sums, products = np.empty((len(y), len(pairs))), np.empty((len(y), terms + 1))
    kernels.sum_observed(np.require(y, requirements=["C", "A"]), basis, pairs, products, sums)
    grams = np.empty((len(y), terms, terms))
    grams[:, rows, columns] = grams[:, columns, rows] = sums[:, :-1]
    return grams, products[:, :-1], products[:, -1], sums[:, -1].astype(np.int64)


def _share_factorisation(
    x: Floats, y: Floats, intercept: bool
) -> tuple[Floats, Floats, Floats, Floats, Ints]:
    """Coefficients, roots, residual squares, R² and counts, by products with one orthonormal basis.

    The residual squares are NaN for a series whose fit would lose digits in this way.
    """
    shape = least_squares(x, x[0], intercept=intercept)
    slopes = slice(int(intercept), None)
    basis = shape.root[slopes, slopes].T @ (x - x.mean(axis=1, keepdims=True) if intercept else x)
    if intercept:
        basis = np.vstack([np.full(x.shape[1], shape.root[0, 0]), basis])
    accurate = np.full(len(y), np.abs(basis @ basis.T - np.eye(len(basis))).max() < 1e-13)
    squares, counts = np.vecdot(y, y), np.full(len(y), y.shape[1])
    gappy = np.flatnonzero(np.isnan(squares))
    coordinates = y @ basis.T if len(gappy) < len(y) else np.empty((len(y), len(basis)))
    roots = np.tile(shape.root, (len(y), 1, 1))
    if len(gappy) and len(basis) <= MOST_MASKED_TERMS and accurate.all():
        own = y if len(gappy) == len(y) else y[gappy]
        grams, cross, squares[gappy], counts[gappy] = _masked_products(basis, own)
        scales = np.linalg.eigvalsh(grams)
        accurate[gappy] = stable = scales[:, 0] > SMALLEST_UNEXPLAINED * scales[:, -1]
        grams[~stable] = np.eye(len(basis))
        whiteners = np.linalg.inv(np.linalg.cholesky(grams))
        coordinates[gappy] = (whiteners @ cross[..., None])[..., 0]
        roots[gappy] = shape.root @ whiteners.transpose(0, 2, 1)
    coordinates[np.isnan(squares)] = np.nan
    total = squares - coordinates[:, 0] ** 2 if intercept else squares
    left = total - np.einsum("ij,ij->i", coordinates[:, slopes], coordinates[:, slopes])
    # A difference of squares loses the digits of a near-perfect fit.
    left[~(accurate & (left > SMALLEST_UNEXPLAINED * squares))] = np.nan
    return np.einsum("ijk,ik->ij", roots, coordinates), roots, left, 1 - left / total, counts


def _sandwiches(
    x: Floats, y: Floats, params: Floats, roots: Floats, errors: Errors, ordinals: Ints | None
) -> tuple[Floats, Floats]:
    """White or long-run covariances of fitted series, and the lags."""
    design = x if len(x) == params.shape[1] else np.vstack([np.ones(x.shape[1]), x])
    covariances, lags = np.empty_like(roots), np.zeros(len(y))
    for start, stop in spans(len(y), CELLS_PER_CALL // design.size + 1):
        residuals, root = y[start:stop] - params[start:stop] @ design, roots[start:stop]
        seen = ~np.isnan(residuals)
        scores = root.mT @ design * np.where(seen, residuals, 0.0)[:, None]
        if errors.is_long_run:
            meat, lags[start:stop] = long_run_covariance(scores, seen, errors, ordinals)
        else:
            meat = scores @ scores.mT
        if errors.small_sample and errors.kind != "hc0":
            counts = np.count_nonzero(seen, axis=1)[:, None, None]
            meat *= counts / (counts - len(design))
        covariances[start:stop] = root @ meat @ root.mT
    return covariances, lags


def fit_assets(
    x: Floats,
    y: Floats,
    *,
    intercept: bool = True,
    fewest: int | None = None,
    errors: Errors = CLASSICAL,
    ordinals: Ints | None = None,
) -> AssetFits:
    """Regress each row of `y`, which may have gaps, on the complete rows of `x`."""
    x, terms, length = np.ascontiguousarray(x), len(x) + intercept, y.shape[1]
    fewest = terms + 1 if fewest is None else fewest
    params, roots = np.full((len(y), terms), np.nan), np.full((len(y), terms, terms), np.nan)
    variances, r_squared = np.full((2, len(y)), np.nan)
    counts = np.full(len(y), length)
    if length >= fewest:
        params, roots, variances, r_squared, counts = _share_factorisation(x, y, intercept)
    remaining = np.flatnonzero(np.isnan(variances) | (counts < fewest))
    params[remaining] = np.nan
    for start, stop in spans(len(remaining), CELLS_PER_CALL // (length + 1) + 1):
        rows = remaining[start:stop]
        seen = ~np.isnan(block := y[rows])
        counts[rows] = np.count_nonzero(seen, axis=1)
        if not (enough := counts[rows] >= fewest).all():
            rows, seen, block = rows[enough], seen[enough], block[enough]
        cells, offsets = np.flatnonzero(seen), np.concatenate([[0], counts[rows].cumsum()])
        stacked = x.take(cells - length * np.arange(len(rows)).repeat(counts[rows]), axis=1)
        fit = least_squares(stacked, block.take(cells), intercept=intercept, offsets=offsets)
        params[rows], roots[rows] = fit.params, fit.root
        variances[rows], r_squared[rows] = fit.residual_norm**2, fit.r_squared

    unfitted = np.isnan(params @ np.ones(terms))
    params[unfitted] = variances[unfitted] = r_squared[unfitted] = np.nan
    variances /= np.where(counts > terms, counts - terms, np.nan)
    covariances, fitted = variances[:, None, None] * (roots @ roots.mT), np.flatnonzero(~unfitted)
    lags: Floats | float = np.nan
    singly = fitted if errors.kind != "classical" or not errors.small_sample else fitted[:0]
    if errors.is_long_run or errors.kind in ("hc0", "hc1"):
        found, lags = _sandwiches(x, y[fitted], params[fitted], roots[fitted], errors, ordinals)
        # A White error that may rest on a single date gets the checks of a lone regression.
        robust, classical = (each.diagonal(0, 1, 2) for each in (found, covariances[fitted]))
        plain = (robust >= SUSPECT * classical).all(axis=1) & np.isfinite(robust).all(axis=1)
        plain &= counts[fitted] - terms >= FEW_CLUSTERS
        covariances[fitted], singly = found, fitted[~(plain | errors.is_long_run)]
    for row in singly:
        dates = slice(None) if counts[row] == length else ~np.isnan(y[row])
        residuals = y[row, dates] - combine(params[row], x[:, dates])
        alone = linear_covariance(x[:, dates], residuals, roots[row], errors, [], rank=terms)
        covariances[row] = alone.matrix
    covariances[r_squared == 1] = np.nan  # as for a factor on itself: rounding over rounding
    std_errors = np.sqrt(np.maximum(covariances.diagonal(axis1=1, axis2=2), 0))
    return AssetFits(
        params, std_errors, variances, r_squared, counts, covariances, errors.describe(lags)
    )
