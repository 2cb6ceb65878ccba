"""The twin of the kernel that sums up a month of daily bars."""

import numpy as np

from factorkit._kernels.twins.jit import jit
from factorkit._typing import Bools, Floats, Ints

__all__ = ["summarize_month"]

ROUNDING = 1e-24
# Where each group of columns begins.
LEVELS, GROWTH, LAST_ROW, RETURNS, MARKET, FIT, VOLUME, SPREAD = 0, 4, 5, 6, 10, 15, 17, 21


@jit
def count_seen(x: Floats) -> float:
    return float(np.sum(x == x))


@jit
def mean_seen(x: Floats) -> float:
    return float(np.nansum(x) / count_seen(x))


@jit
def read_days(column: Floats, rows: Ints, above: float) -> Floats:
    out = np.empty(len(rows))
    for k in range(len(rows)):
        out[k] = column[rows[k]] if column[rows[k]] > above else np.nan
    return out


@jit
def day_before(x: Floats, follows: Bools, first: float) -> Floats:
    out = np.empty(len(x))
    for k in range(len(x)):
        out[k] = np.nan if not follows[k] else x[k - 1] if k else first
    return out


@jit
def abdi_ranaldo(high: Floats, low: Floats, close: Floats, follows: Bools) -> float:
    last = day_before(close, follows, np.nan)
    above = day_before(np.log((close / high) * (close / low)), follows, np.nan)
    return mean_seen(above * np.log((last / high) * (last / low)))


@jit
def edge(start: Floats, high: Floats, low: Floats, close: Floats, follows: Bools) -> float:
    last = day_before(close, follows, np.nan)
    paired = 0 * (last + close)
    moved = paired + ((high != low) | (low != last))
    open_inside = mean_seen(moved * (0 * start + (start != high) + (start != low)))
    missed = 0 * close + (close != high) + (close != low)
    close_inside = mean_seen(moved * day_before(missed, follows, np.nan))
    if not (np.nansum(moved) >= 2 and open_inside > 0 and close_inside > 0):
        return np.nan
    per_move = moved / mean_seen(moved)
    above = np.log((close / high) * (close / low)) / 2
    to_middle = np.log((high / start) * (low / start)) / 2
    overnight, last_above = np.log(start / last), day_before(above, follows, np.nan)
    from_close = np.log(close / last) - above
    by_open = (to_middle - mean_seen(to_middle + paired) * per_move) * (-4 / open_inside)
    by_close = last_above * (-4 / close_inside)
    first = by_open * (overnight + last_above)
    first = first + by_close * (from_close - mean_seen(from_close) * per_move)
    second = by_open * overnight + by_close * (overnight - mean_seen(overnight + paired) * per_move)
    a, b = mean_seen(first), mean_seen(second)
    a_variance, b_variance = mean_seen((first - a) ** 2), mean_seen((second - b) ** 2)
    total = a_variance + b_variance
    return (b_variance * a + a_variance * b) / total if total > 0 else (a + b) / 2


@jit
def describe_days(level: Floats, r: Floats, out: Floats) -> None:
    known = level[level == level]
    out[LEVELS], out[LEVELS + 3] = len(known), 0.0
    if len(known):
        out[LEVELS + 1], out[LEVELS + 2], out[LEVELS + 3] = known[0], known[-1], known.max()
    count, centre, squares, cubes, largest = count_seen(r), mean_seen(r), 0.0, 0.0, -1.0
    for value in r[r == r]:
        squares, cubes = squares + (value - centre) ** 2, cubes + (value - centre) ** 3
        largest = max(largest, value)
    out[RETURNS], out[RETURNS + 2], out[RETURNS + 3] = count, cubes, largest
    out[RETURNS + 1] = squares if squares > ROUNDING * count * centre**2 else 0.0


@jit
def fit_days(r: Floats, market: Floats, factors: Floats, out: Floats) -> None:
    for column in range(MARKET, FIT):
        out[column] = 0.0
    for k in range(len(r)):
        m = market[k]
        if not np.isnan(m + r[k]):
            for column, term in enumerate((1.0, m, r[k], m * m, m * r[k])):
                out[MARKET + column] += term
    left = r.copy()
    for j in range(len(factors)):
        left += 0 * factors[j]
    left -= mean_seen(left)
    basis = np.zeros(factors.shape)
    for j in range(len(factors)):
        direction = basis[j]
        direction += factors[j] + 0 * left
        size = np.nansum(direction * direction)
        direction -= mean_seen(direction)
        for i in range(j):
            direction -= basis[i] * np.nansum(basis[i] * direction)
        squares = np.nansum(direction * direction)
        direction *= 1 / np.sqrt(squares) if squares > ROUNDING * size else 0.0
        left -= direction * np.nansum(direction * left)
    out[FIT], out[FIT + 1] = count_seen(left), np.nansum(left * left)


@jit
def summarize_month(
    offsets: Ints,
    order: Ints,
    entities: Ints,
    earlier: Ints,
    places: Ints,
    debuts: Ints,
    price: Floats,
    returns: Floats,
    volume: Floats,
    open: Floats,
    high: Floats,
    low: Floats,
    market: Floats,
    factors: Floats,
    out: Floats,
) -> None:
    shape = (len(out), len(offsets) - 1)
    sorted_rows, daily = np.full(shape, -1), np.full(shape, np.nan)
    for day in range(shape[1]):
        for row in range(offsets[day], offsets[day + 1]):
            if earlier[row] >= -1:
                sorted_rows[places[entities[row]], day] = row
    out[:] = np.nan
    for stock in range(len(out)):
        days, sums = np.flatnonzero(sorted_rows[stock] >= 0), out[stock]
        own = sorted_rows[stock][days]
        rows, follows = order[own], earlier[own] >= 0
        level = r = read_days(price if len(price) else returns, rows, 0.0)
        if len(returns):
            follows[0] |= debuts[entities[own[0]]] == own[0]
            r, growth = read_days(returns, rows, -np.inf), 1.0
            for k in range(len(r)):
                if not np.isnan(r[k]):
                    sums[GROWTH] = growth = growth * (1 + r[k])
                if not len(price):
                    level[k] = growth + 0 * r[k]
                r[k] = r[k] if follows[k] else np.nan
        else:
            before = price[order[earlier[own[0]]]]
            r = level / day_before(level, follows, before if before > 0 else np.nan) - 1
        describe_days(level, r, sums)
        sums[LAST_ROW] = rows[-1]
        for k in range(len(r)):
            daily[stock, days[k]] = r[k]
        if len(volume):
            traded = level * read_days(volume, rows, -np.inf)
            impact = np.where(traded > 0, np.abs(r) / traded, np.nan)
            sums[VOLUME], sums[VOLUME + 1] = count_seen(traded), mean_seen(traded)
            sums[VOLUME + 2], sums[VOLUME + 3] = count_seen(impact), mean_seen(impact)
        if len(high):
            top, bottom = read_days(high, rows, 0.0), read_days(low, rows, 0.0)
            close = np.where(top >= bottom, level, np.nan)
            start = read_days(open, rows, 0.0) if len(open) else close
            sums[SPREAD], sums[SPREAD + 1] = count_seen(close + start), np.sum(top < bottom)
            if len(open):
                sums[SPREAD + 2] = edge(start, top, bottom, close, follows)
            else:
                sums[SPREAD + 2] = abdi_ranaldo(top, bottom, close, follows)

    if not len(market):
        market = np.array([mean_seen(daily[:, day].copy()) for day in range(shape[1])])
    if not len(factors):
        factors = market.reshape(1, -1)
    for stock in range(len(out)):
        fit_days(daily[stock], market, factors, out[stock])
