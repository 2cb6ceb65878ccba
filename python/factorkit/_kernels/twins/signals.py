"""Twins of the signals kernels."""

import numpy as np

from factorkit._kernels.twins.jit import jit
from factorkit._typing import Bools, Floats, Ints

__all__ = ["fold_windows", "pair_correlations", "rank_correlations"]

Part = tuple[float, float, float, float]
SUM, PRODUCT, LARGEST = 1, 2, 3
NOTHING = (0.0, 0.0, 0.0, 0.0)


@jit
def merge_parts(a: Part, b: Part, fold: int) -> Part:
    if a[0] == 0 or b[0] == 0:
        return b if a[0] == 0 else a
    count = a[0] + b[0]
    if fold == SUM:
        return count, a[1] + b[1], 0.0, 0.0
    if fold == PRODUCT:
        return count, a[1] * b[1], 0.0, 0.0
    if fold == LARGEST:
        return count, max(a[1], b[1]), 0.0, 0.0
    step = (b[1] - a[1]) / count
    between = (b[1] - a[1]) * step * a[0] * b[0]
    tilt = between * (a[0] - b[0]) + 3 * (a[0] * b[2] - b[0] * a[2])
    return count, a[1] + step * b[0], a[2] + b[2] + between, a[3] + b[3] + step * tilt


@jit
def single_part(value: float) -> Part:
    return NOTHING if np.isnan(value) else (1.0, value, 0.0, 0.0)


@jit
def fold_windows(
    values: Floats, ordinals: Ints, offsets: Ints, window: int, skip: int, fold: int, out: Floats
) -> None:
    for stock in range(len(offsets) - 1):
        start = split = stop = offsets[stock]
        older, newer = [NOTHING], NOTHING
        for i in range(offsets[stock], offsets[stock + 1]):
            while stop <= i and ordinals[stop] <= ordinals[i] - skip:
                newer = merge_parts(newer, single_part(values[stop]), fold)
                stop += 1
            while start < stop and ordinals[start] <= ordinals[i] - skip - window:
                start += 1
            if start > split:
                older, newer, split = [NOTHING], NOTHING, stop
                for row in range(stop - 1, start - 1, -1):
                    older.append(merge_parts(single_part(values[row]), older[-1], fold))
            whole = merge_parts(older[split - start], newer, fold)
            for part in range(len(out)):
                out[part, i] = whole[part]


@jit
def ranks_among(values: Floats, order: Ints, counted: Bools, ranks: Floats) -> None:
    for i in range(len(ranks)):
        ranks[i] = np.nan
    first = before = 0
    while first < len(order) and not np.isnan(values[order[first]]):
        stop, tied = first, 0
        while stop < len(order) and values[order[stop]] == values[order[first]]:
            tied += counted[order[stop]]
            stop += 1
        for stock in order[first:stop]:
            if counted[stock]:
                ranks[stock] = before + (tied - 1) / 2
        first, before = stop, before + tied


@jit
def correlate_observed(x: Floats, y: Floats) -> float:
    n = sx = sy = sxx = sxy = syy = 0.0
    for i in range(len(x)):
        if not np.isnan(x[i] + y[i]):
            n, sx, sy = n + 1, sx + x[i], sy + y[i]
            sxx, sxy, syy = sxx + x[i] * x[i], sxy + x[i] * y[i], syy + y[i] * y[i]
    x_spread, y_spread = sxx - sx * sx / n, syy - sy * sy / n
    if n >= 3 and x_spread > 1e-12 * sxx and y_spread > 1e-12 * syy:
        return float((sxy - sx * sy / n) / np.sqrt(x_spread * y_spread))
    return np.nan


@jit
def rank_correlations(
    values: Floats,
    order: Ints,
    target: Floats,
    target_order: Ints,
    ranks: Floats,
    ascending: Floats,
    correlations: Floats,
) -> None:
    right = np.empty(len(target))
    for column in range(len(values)):
        value = values[column]
        for i in range(len(value)):
            ascending[column, i] = value[order[column, i]]
        both, left = ~(np.isnan(value) | np.isnan(target)), ranks[column]
        ranks_among(value, order[column], both, left)
        ranks_among(target, target_order, both, right)
        left -= (both.sum() - 1) / 2
        correlations[column] = correlate_observed(left, right)


@jit
def pair_correlations(left: Floats, right: Floats, out: Floats) -> None:
    for a in range(len(left)):
        for b in range(len(right)):
            out[a, b] = correlate_observed(left[a], right[b])
