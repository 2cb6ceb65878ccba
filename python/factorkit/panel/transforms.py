"""Transforms of cross-sections, each a row of a table with NaN for gaps."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from factorkit._kernels import Scheduler, kernels
from factorkit._typing import Floats, Ints
from factorkit.panel.blocks import period_spans, put_column, take_columns
from factorkit.panel.quantiles import sorted_quantiles

Transform = Callable[[Floats], Floats]

CACHED_CELLS = 65_536
COLUMNS_PER_TASK = 16


def ascending_order(values: Floats) -> Ints:
    """Sorts each row with its gaps last, and ties in their order."""
    order = np.empty(values.shape, np.int64)
    kernels.order_rows(np.ascontiguousarray(values, np.float64), order)
    return order


def centred_ranks(values: Floats, order: Ints | None = None) -> Floats:
    """(rank - 1) / (n - 1) - 0.5 among the observed; ties share their average; one alone is 0."""
    values = np.ascontiguousarray(values, np.float64)
    ranks = np.empty_like(values)
    kernels.centre_ranks(values, ascending_order(values) if order is None else order, ranks)
    return ranks


def winsorized(values: Floats, lower: float, upper: float) -> Floats:
    """Clipped to the quantiles `lower` and `upper` of the observed, interpolated as NumPy does."""
    values = np.ascontiguousarray(values, np.float64)
    pool, counts = np.empty_like(values), np.empty(len(values), np.int64)
    kernels.order_tails(values, lower, upper, pool, counts)
    starts = np.arange(len(values)) * values.shape[1]
    limits = sorted_quantiles(pool.ravel(), starts, counts, [lower, upper])
    kernels.clip_rows(values, limits, pool)
    return pool


def standardized(values: Floats) -> Floats:
    """Mean 0 and standard deviation 1 (divisor n - 1); a row without spread becomes 0."""
    values = np.ascontiguousarray(values, np.float64)
    scores = np.empty_like(values)
    kernels.standardize_rows(values, scores)
    return scores


def _even_spans(offsets: Ints) -> Iterator[tuple[int, int]]:
    """Runs of periods so alike in size that padding them to a table at most doubles the work."""
    waiting = period_spans(offsets, CACHED_CELLS)[::-1]
    while waiting:
        first, last = waiting.pop()
        sizes = np.diff(offsets[first : last + 1])
        if sizes.max() * len(sizes) <= 2 * max(sizes.sum(), CACHED_CELLS):
            yield first, last
        else:
            waiting += [((first + last) // 2, last), (first, (first + last) // 2)]


def _transform_span(
    transform: Transform, columns: list[np.ndarray], outs: list[np.ndarray], rows: Ints, sizes: Ints
) -> None:
    width = int(sizes.max())
    if sizes.min() < width:
        padded = np.full((len(sizes), width), -1, np.int32)
        padded[np.arange(width, dtype=np.int32) < sizes.astype(np.int32)[:, None]] = rows
        rows = padded.ravel()
    for column, out in zip(columns, outs, strict=True):
        values = transform(take_columns([column], rows).reshape(-1, width)).ravel()
        put_column(values, rows, out)


def within_periods(
    transform: Transform,
    columns: Sequence[np.ndarray],
    order: Ints,
    offsets: Ints,
    threads: int | None,
) -> list[np.ndarray]:
    """Each column transformed period by period, in its own type and in input order."""
    outs = [np.empty_like(column) for column in columns]
    groups = [slice(at, at + COLUMNS_PER_TASK) for at in range(0, len(columns), COLUMNS_PER_TASK)]
    tasks = [
        (
            transform,
            columns[group],
            outs[group],
            order[offsets[first] : offsets[last]],
            np.diff(offsets[first : last + 1]),
        )
        for group in groups
        for first, last in _even_spans(offsets)
    ]
    seconds = 4e-9 * len(order) * len(columns) / max(len(tasks), 1)
    scheduler = Scheduler(threads, progress=False)
    list(scheduler.map(_transform_span, tasks, seconds_each=seconds, label="Periods"))
    return outs
