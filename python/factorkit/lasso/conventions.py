"""glmnet's conventions for folds, the grid of penalties and the choice among them."""

from typing import Any

import numpy as np
import pandas as pd

from factorkit._checks import check_integer, check_number
from factorkit._typing import Floats, Ints
from factorkit.errors import InputError

GRID_POINTS = 100
FLAT_CURVE = 1e-10  # errors this close to the least, relative to it, count as equal


def fold_codes(folds: Any, rows: int) -> Ints:
    """Each row's fold, numbered from 0, from a count of adjacent blocks or a label per row."""
    if not pd.api.types.is_list_like(folds):
        if rows < 2:
            raise InputError(f"Cross-validation needs at least 2 rows, and there are {rows}.")
        count = check_integer(f"With {rows:,} rows, folds", folds, 2, rows)
        return np.repeat(np.arange(count), rows // count + (np.arange(count) < rows % count))
    try:
        labels = np.asarray(folds)
    except ValueError:
        raise InputError("folds must be a number or one label per row, not splits.") from None
    if labels.shape != (rows,):
        raise InputError(
            f"folds has shape {labels.shape} and there are {rows:,} rows. Give a number of folds "
            "or one label per row."
        )
    codes, distinct = pd.factorize(labels)
    if (codes < 0).any():
        raise InputError(f"folds has no label for row {codes.argmin()}. Give every row one.")
    if len(distinct) < 2:
        raise InputError("folds puts every row in one fold. Use at least two labels.")
    return codes.astype(np.int64)


def grid_ratios(
    rows: int, columns: int, points: int = GRID_POINTS, smallest: float | None = None
) -> Floats:
    """Penalties as shares of the one that gives the null model: log-spaced, from 1 down."""
    points = check_integer("n_lambdas", points, 1, 100_000)
    if smallest is None:
        smallest = 0.01 if rows < columns else 1e-4
    smallest = check_number("lambda_min_ratio", smallest, 0, 1, strict=True)
    return smallest ** (np.arange(points) / max(points - 1, 1))


def scored_by_row(rows: int, folds: int) -> bool:
    """With under three rows a fold, rows take the place of folds in the standard error."""
    return rows < 3 * folds


def cv_curve(mean_squares: Floats, sizes: Ints) -> tuple[Floats, Floats]:
    """The CV error and its standard error, from each fold's (first axis) mean squared error."""
    weights = sizes / sizes.sum()
    mean = np.tensordot(weights, mean_squares, 1)
    variance = np.tensordot(weights, (mean_squares - mean) ** 2, 1)
    return mean, np.sqrt(variance / (len(sizes) - 1))


def least_error(errors: Floats) -> Ints:
    """The position on a descending grid (the last axis) of lambda_min."""
    return (errors <= errors.min(axis=-1, keepdims=True) * (1 + FLAT_CURVE)).argmax(axis=-1)


def choose_penalties(errors: Floats, std_errors: Floats) -> tuple[Ints, Ints]:
    """Positions on a descending grid (the last axis) of lambda_min and lambda_1se."""
    best = least_error(errors)
    limit = np.take_along_axis(errors + std_errors, best[..., None], axis=-1)
    return best, (errors <= limit).argmax(axis=-1)
