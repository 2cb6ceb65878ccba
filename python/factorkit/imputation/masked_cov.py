"""Covariances of tables with gaps."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from factorkit._checks import check_integer, check_memory
from factorkit._kernels import kernels, spans
from factorkit._typing import Floats, Notes, Table
from factorkit.errors import warn
from factorkit.panel import as_frame, numeric_matrix
from factorkit.panel.blocks import BLOCK_CELLS

PRODUCTS_PER_CALL = 200_000_000  # a few milliseconds, so that Ctrl-C is prompt


class PairwiseMoments(NamedTuple):
    """Over the rows that have both l and p."""

    counts: Floats
    sums: Floats  # [l, p] is the sum of p
    products: Floats
    infinite: int


def _summed_moments(blocks: Iterable[Floats], centres: Floats) -> PairwiseMoments:
    """Over blocks of rows by columns. A centre that is NaN becomes a typical value."""
    columns, infinite = len(centres), 0
    sums = np.zeros((3, columns, columns))
    for values in blocks:
        by_column = not values.flags.c_contiguous
        table = np.require(values.T if by_column else values, np.float64, ["C", "A"])
        for start, stop in spans(len(values), max(256, PRODUCTS_PER_CALL // max(columns, 8) ** 2)):
            infinite += kernels.masked_moments(table, by_column, start, stop, centres, *sums)
    return PairwiseMoments(sums[0], sums[1], sums[2], infinite)


def pairwise_moments(values: Floats) -> PairwiseMoments:
    """Moments about 0 of a table of rows by columns."""
    return _summed_moments([values], np.zeros(values.shape[1]))


def _blocks(frame: pd.DataFrame, notes: Notes) -> Iterable[Floats]:
    """Float32 is widened a block of rows at a time."""
    kinds = set(frame.dtypes.to_numpy())
    if all(kind == np.float64 for kind in kinds):
        return [frame.to_numpy(np.float64)]
    if not all(kind in (np.float32, np.float64) for kind in kinds):
        return [numeric_matrix(frame, notes)]
    rows = spans(len(frame), max(BLOCK_CELLS // frame.shape[1], 1))
    return (frame.iloc[start:stop].to_numpy(np.float64) for start, stop in rows)


def masked_cov(table: Table, *, min_periods: int = 2) -> pd.DataFrame:
    """The covariance of each pair of columns over the rows that have both, as `DataFrame.cov`.

    The matrix need not be positive semi-definite. Infinities count as missing, with a warning.

    Args:
        table: a pandas, polars or Arrow table, or a NumPy array of rows by columns.
        min_periods: a pair with fewer rows than this gets NaN.

    Examples:
        >>> import numpy as np, factorkit as fk
        >>> table = {"a": [1, 2, 3, 10], "b": [2, 4, 6, np.nan]}
        >>> print(fk.masked_cov(table).loc["a", "b"].round(6))
        2.0
    """
    least = max(check_integer("min_periods", min_periods), 2)
    frame = table if isinstance(table, pd.DataFrame) else as_frame(table)
    check_memory(56 * frame.shape[1] ** 2, "This covariance matrix", "Pass fewer columns.")
    notes: Notes = []
    centres = np.full(frame.shape[1], np.nan)
    counts, sums, products, infinite = _summed_moments(_blocks(frame, notes), centres)
    if infinite:
        notes.append(f"{infinite:,} infinite values were taken as missing.")
    counts[counts < least] = np.nan
    with np.errstate(over="ignore", invalid="ignore"):
        covariance = (products - sums * sums.T / counts) / (counts - 1)
    if not np.isfinite(products).all():
        notes.append("Some covariances are too large for a float. Rescale those columns.")
    if notes:
        warn(" ".join(notes))
    return pd.DataFrame(covariance, index=frame.columns, columns=frame.columns, copy=False)
