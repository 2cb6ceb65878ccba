"""Twins of the pricing kernels."""

from itertools import pairwise

import numpy as np

from factorkit._kernels.twins.jit import jit
from factorkit._typing import Floats, Ints

__all__ = [
    "assign_bins",
    "copy_series",
    "fit_windows",
    "hold_portfolios",
    "place_quantiles",
    "sum_observed",
]


def place_quantiles(pool: Floats, starts: Ints, quantiles: Floats) -> None:
    """NumPy's own sort is quicker than Numba's, and puts every place right."""
    for start, stop in pairwise(starts.tolist()):
        pool[start:stop].sort()


@jit
def assign_bins(values: Floats, offsets: Ints, breakpoints: Floats, bins: Ints) -> None:
    for period in range(len(breakpoints)):
        start, stop = offsets[period], offsets[period + 1]
        section, exceeded = values[start:stop], bins[start:stop]
        usable = not np.isnan(breakpoints[period, 0])
        for i in range(len(section)):
            exceeded[i] = 0 if usable and not np.isnan(section[i]) else -1
        for limit in breakpoints[period]:
            for i in range(len(section)):
                exceeded[i] += section[i] > limit


@jit
def listed_rows(own: Ints, waiting: Ints, waiting_rows: Ints, period: int) -> Ints:
    standing_in = waiting_rows[waiting[period, 0] : waiting[period, 1]]
    return np.concatenate((np.arange(own[period, 0], own[period, 1]), standing_in))


@jit
def look_up(values: Floats, rows: Ints, entities: Ints, members: Ints, blank: Floats) -> Floats:
    """The members' values on these rows, or NaN. No values stand for ones. `blank` stays NaN."""
    for row in rows:
        blank[entities[row]] = values[row] if len(values) else 1.0
    found = blank[members]
    for row in rows:
        blank[entities[row]] = np.nan
    return found


@jit
def earn(
    assigned: Ints, sizes: Floats, gains: Floats, unit: float, earned: Floats, grown: Floats
) -> Floats:
    """One cohort's period. `sizes` become shares, and `grown` what those are worth after it.

    `earned` is each portfolio's return; infinite where its weights cannot be summed.
    """
    width = len(earned)
    total, total_with_return, total_gain = np.zeros(width), np.zeros(width), np.zeros(width)
    for i, p in enumerate(assigned):
        if p >= 0:
            total[p] += sizes[i]
            if not np.isnan(gains[i]):
                total_with_return[p] += sizes[i]
                total_gain[p] += sizes[i] * gains[i]
    for p in range(width):
        earned[p] = np.nan
        if total_with_return[p] > 0:
            earned[p] = (
                total_gain[p] / total_with_return[p] if 1e-250 < total[p] < 1e250 else np.inf
            )
    for i, p in enumerate(assigned):
        if p >= 0:
            gain = earned[p] if np.isnan(gains[i]) else gains[i]
            sizes[i] /= min(total[p], 1e250)
            grown[i] = sizes[i] * (1.0 if np.isnan(gain) else max(1 + gain / unit, 0.0))
    return total


@jit
def hold_portfolios(
    own: Ints,
    waiting: Ints,
    waiting_rows: Ints,
    entities: Ints,
    entity_count: int,
    returns: Floats,
    unit: float,
    bins: Ints,
    skipped: int,
    weights: Floats,
    formed: Ints,
    weighed: Ints,
    costs: Floats,
    priced: Ints,
    earned: Floats,
    held: Ints,
    missing: Ints,
    carried: Floats,
    paid: Floats,
) -> None:
    width, cohorts = earned.shape[1], formed.shape[1]
    last_shares, last_costs = np.zeros((cohorts, entity_count)), np.zeros(entity_count)
    targets, values = np.zeros((entity_count, width)), np.zeros((entity_count, width))
    drifted, lacks = np.zeros((entity_count, width)), np.zeros(entity_count, np.bool_)
    traded, gained = np.zeros(entity_count, np.bool_), np.empty(width)
    blank = np.full(entity_count, np.nan)
    for t in range(len(earned)):
        live, earning, sums = np.zeros(width), np.zeros(width), np.zeros(width)
        worth = np.zeros(width)
        for k in range(cohorts):
            if formed[t, k] < 0:
                last_shares[k] = 0.0
                continue
            rows = listed_rows(own, waiting, waiting_rows, formed[t, k])
            members, assigned = entities[rows], bins[rows]
            assigned[(assigned > 0) & (assigned <= skipped)] = -1
            assigned[assigned > 0] -= skipped
            gains = look_up(returns, np.arange(own[t, 0], own[t, 1]), entities, members, blank)
            rows = listed_rows(own, waiting, waiting_rows, max(weighed[t, k], 0))
            sizes = look_up(weights, rows, entities, members, blank)
            for i, entity in enumerate(members):
                sizes[i] = last_shares[k, entity] if weighed[t, k] < 0 else sizes[i]
                assigned[i] = assigned[i] if sizes[i] > 0 else -1
            grown = np.empty(len(sizes))
            total = earn(assigned, sizes, gains, unit, gained, grown)
            last_shares[k] = 0.0
            for i, p in enumerate(assigned):
                if p >= 0:
                    entity, growth = (
                        members[i],
                        1.0 if np.isnan(gained[p]) else 1 + gained[p] / unit,
                    )
                    value = grown[i] if growth > 0 else 0.0
                    last_shares[k, entity] = value / growth if growth > 0 else 0.0
                    targets[entity, p] += sizes[i]
                    values[entity, p] += value
                    worth[p] += value
                    lacks[entity], traded[entity] = np.isnan(gains[i]), True
            for p in range(width):
                live[p] += total[p] > 0
                if not np.isnan(gained[p]):
                    sums[p] += gained[p]
                    earning[p] += 1
        for p in range(width):
            earned[t, p] = sums[p] / earning[p] if earning[p] and np.isfinite(sums[p]) else np.nan
            held[t, p], missing[t, p], carried[t, p], paid[t, p] = 0, 0, 0.0, 0.0
        if len(costs) and priced[t] >= 0:
            for row in listed_rows(own, waiting, waiting_rows, priced[t]):
                last_costs[entities[row]] = costs[row]
        for entity in range(entity_count):
            if not traded[entity]:
                continue
            traded[entity] = False
            for p in range(width):
                target = targets[entity, p] / max(live[p], 1.0)
                if targets[entity, p] != 0 or drifted[entity, p] > 0:
                    carried[t, p] += min(target, drifted[entity, p])
                    paid[t, p] += last_costs[entity] * abs(target - drifted[entity, p])
                if targets[entity, p] != 0:
                    held[t, p] += 1
                    missing[t, p] += lacks[entity]
                    traded[entity] = True
                drifted[entity, p] = values[entity, p] / worth[p] if worth[p] > 0 else 0.0
                targets[entity, p] = values[entity, p] = 0.0


@jit
def add_products(sums: Floats, values: Floats, origin: Floats) -> None:
    if not np.isnan(values.sum()):
        for i in range(len(values)):
            for j in range(i + 1):
                sums[i, j] += (values[i] - origin[i]) * (values[j] - origin[j])


@jit
def set_origin(rows: Floats, start: int, boundary: int, stop: int, origin: Floats) -> int:
    """Copy the last complete row before the boundary, or else the first after; gives its place."""
    for step in range(stop - start):
        row = boundary - 1 - step
        row = row if row >= start else start + step
        if not np.isnan(rows[row].sum()):
            origin[1:] = rows[row, 1:]
            return row
    return stop


@jit
def solve_products(fit: Floats, collinear: float, params: Floats) -> tuple[float, float]:
    """Regress the last variable on the rest; gives its residual and total squares, or NaN."""
    last = len(params)
    total = fit[last, last] - fit[last, 0] ** 2 / fit[0, 0]
    for p in range(last):
        params[p] = collinear * fit[p, p]
    for p in range(last):
        if not fit[p, p] > params[p]:
            return np.nan, np.nan
        for i in range(p + 1, last + 1):
            for j in range(p + 1, i + 1):
                fit[i, j] -= fit[i, p] / fit[p, p] * fit[j, p]
    for p in range(last - 1, -1, -1):
        params[p] = fit[last, p]
        for i in range(p + 1, last):
            params[p] -= fit[i, p] * params[i]
        params[p] /= fit[p, p]
    return max(fit[last, last], 0.0), max(total, 0.0)


@jit
def fit_windows(
    x: Floats,
    y: Floats,
    starts: Ints,
    stops: Ints,
    fewest: int,
    collinear: float,
    slopes: Floats,
    details: Floats,
) -> None:
    terms = len(x) + 2
    rows, params = np.ones((y.shape[1], terms)), np.empty(terms - 1)
    rows[:, 1:-1] = x.T
    for series in range(len(y)):
        rows[:, -1] = y[series]
        end = 0
        while end < len(starts):
            begin, boundary = end, stops[end]
            end = max(np.searchsorted(starts, boundary), begin + 1)
            origin = np.zeros(terms)
            nearest = set_origin(rows, starts[begin], boundary, stops[end - 1], origin)
            fits, sums = np.empty((end - begin, terms, terms)), np.zeros((terms, terms))
            row = boundary
            for window in range(end - 1, begin - 1, -1):
                while row > starts[window]:
                    row -= 1
                    add_products(sums, rows[row], origin)
                fits[window - begin] = sums
            sums[:], row = 0.0, boundary
            for window in range(begin, end):
                if starts[window] > nearest:
                    nearest = set_origin(rows, starts[window], boundary, stops[end - 1], origin)
                    sums[:], row = 0.0, boundary
                while row < stops[window]:
                    add_products(sums, rows[row], origin)
                    row += 1
                fit = fits[window - begin]
                fit += sums
                left, total = solve_products(fit, collinear, params)
                if np.isnan(left) or fit[0, 0] < fewest:
                    params[:] = left = total = np.nan
                intercept = params[0] + origin[-1]
                for i in range(1, terms - 1):
                    slopes[i - 1, series, window] = params[i]
                    intercept -= params[i] * origin[i]
                if len(details):
                    for part, value in enumerate((intercept, fit[0, 0], left, total)):
                        details[part, series, window] = value


def copy_series(table: Floats, by_date: bool, out: Floats, sizes: Floats) -> None:
    out[:] = table.T if by_date else table
    sizes[:] = np.fmax(np.fmax.reduce(out, axis=1, initial=0), -np.fmin.reduce(out, axis=1))


def sum_observed(y: Floats, terms: Floats, pairs: Floats, products: Floats, sums: Floats) -> None:
    """Plain products, which BLAS does more quickly than a loop."""
    seen = ~np.isnan(y)
    values = np.where(seen, y, 0.0)
    products[:, :-1], products[:, -1] = values @ terms.T, np.vecdot(values, values)
    sums[:] = seen @ pairs.T
