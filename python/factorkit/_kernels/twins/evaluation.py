"""Twins of the passes over a day's bars that judging and trading on forecasts take."""

import math

import numpy as np

from factorkit._kernels.twins.jit import jit
from factorkit._typing import Floats

__all__ = ["sum_decayed_squares", "sum_trades", "trailing_std"]


@jit
def sum_decayed_squares(returns: Floats, decay: float, sums: Floats) -> None:
    """From sums[0], each stock's decayed sum of squares and count after each bar."""
    for t in range(len(returns)):
        for s, value in enumerate(returns[t]):
            seen = not math.isnan(value)
            sums[t + 1, 0, s] = decay * sums[t, 0, s] + (value * value if seen else 0.0)
            sums[t + 1, 1, s] = decay * sums[t, 1, s] + seen


@jit
def trailing_std(values: Floats, window: int, flat: float, out: Floats) -> None:
    """Of the `window` rows before each row: NaN if one is missing, 0 if they are flat."""
    for t in range(len(values)):
        for s in range(values.shape[1]):
            if t < window:
                out[t, s] = np.nan
                continue
            origin, total, squares = values[t - 1, s], 0.0, 0.0
            for value in values[t - window : t, s]:
                total += value - origin
                squares += (value - origin) ** 2
            variance = squares / window - (total / window) ** 2
            spread = math.sqrt(0.0 if variance < 0 else variance)
            out[t, s] = 0.0 if spread <= flat * abs(origin) else spread


@jit
def sum_trades(
    forecasts: Floats, risks: Floats, returns: Floats, spreads: Floats, sums: Floats
) -> None:
    """By bar: gain and size of all positions; gain, size, cost and number of those beyond the
    spread; and the numbers of forecasts with a risk, positions with no spread and with no return.
    """
    sums[:] = 0.0
    for t in range(len(forecasts)):
        for s, forecast in enumerate(forecasts[t]):
            if math.isnan(forecast) or math.isnan(risks[t, s]):
                continue
            sums[t, 6] += 1
            if risks[t, s] == 0:
                continue
            position, spread = forecast / risks[t, s], spreads[min(t, len(spreads) - 1), s]
            halted = math.isnan(returns[t, s])
            earned = 0.0 if halted else position * returns[t, s]
            sums[t, 0] += earned
            sums[t, 1] += abs(position)
            if abs(forecast) > spread:
                sums[t, 2] += earned
                sums[t, 3] += abs(position)
                sums[t, 4] += abs(position) * spread
                sums[t, 5] += 1
            sums[t, 7] += math.isnan(spread)
            sums[t, 8] += halted and position != 0
