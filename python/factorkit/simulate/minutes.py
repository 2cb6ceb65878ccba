"""Minute returns driven by a few short-lived predictors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from factorkit._checks import check_integer, check_memory, check_number
from factorkit._display import Result, Summary, plots
from factorkit._kernels import DEFAULT_SEED, RandomStream
from factorkit._typing import Seed
from factorkit.errors import InputError

MOST_MINUTES = 1440
STOCKS_DRAWN = 5


@dataclass(frozen=True, eq=False, repr=False)
class SimulatedMinutes(Result):
    returns: pd.DataFrame  # minutes by stocks
    expected: pd.DataFrame  # the part of each return that was known a minute before
    predictors: pd.DataFrame  # for each minute, the positions of the stocks that predicted it
    notes: tuple[str, ...] = ()

    def summary(self) -> Summary:
        facts = {
            "Minutes": len(self.returns),
            "Stocks": self.returns.shape[1],
            "True predictors at a time": self.predictors.shape[1],
        }
        return Summary("Simulated minute returns", facts)

    def tidy(self) -> pd.DataFrame:
        """For each stock, its volatility and the share of its variance that could be forecast."""
        variance = self.returns.var()
        table = {"volatility": np.sqrt(variance), "predictable": self.expected.var() / variance}
        return pd.DataFrame(table).rename_axis("stock")

    def plot(self, ax: Any = None) -> Any:
        """The summed returns of the first few stocks."""
        paths = self.returns.iloc[:, :STOCKS_DRAWN].cumsum()
        return plots.lines(paths, title="Simulated returns, summed", ax=ax)


def minute_returns(
    *,
    minutes: int = 390,
    stocks: int = 100,
    days: int = 1,
    predictors: int = 5,
    loading: float = 0.19,
    replacement: float = 0.01,
    noise: float = 0.001,
    seed: Seed = DEFAULT_SEED,
) -> SimulatedMinutes:
    """Simulate a market after Chinco, Clark-Joseph and Ye (2019), with their values as defaults.

    Every stock loads, by plus or minus `loading`, on last minute's returns of the same few stocks.
    Signs are drawn for each stock and predictor, which is our choice. Each minute, each predictor
    is replaced with probability `replacement`. `minutes` is per day, and nothing carries over a
    night. `noise` is the standard deviation of what cannot be predicted. With many predictors,
    lower `loading` to keep returns stable.

    Examples:
        >>> import factorkit as fk
        >>> fk.simulate.minute_returns(stocks=20, days=2).returns.shape
        (780, 20)
    """
    total = check_integer("minutes", minutes, 1, MOST_MINUTES) * check_integer("days", days, 1)
    check_integer("predictors", predictors, 0, check_integer("stocks", stocks, 1))
    check_number("replacement", replacement, 0, 1)
    if predictors * check_number("loading", loading) ** 2 >= 1:
        raise InputError(
            f"{predictors} predictors with loading={loading} make returns explode. "
            f"Use a loading under {predictors**-0.5:.3f}."
        )
    check_memory(32 * total * stocks, "These returns", "Ask for fewer days.")
    stream = RandomStream(seed)
    returns = check_number("noise", noise, 0) * stream.normal((total, stocks))
    expected = np.zeros_like(returns)
    # The first `predictors` entries are the current ones; a replacement swaps with the rest.
    lineup = stream.permutation(stocks)
    loadings = loading * np.sign(stream.uniform((predictors, stocks)) - 0.5)
    replaced = stream.uniform((total, predictors)) < replacement * (stocks > predictors)
    history = np.empty((total, predictors), np.int64)
    for minute in range(total):
        for slot in np.flatnonzero(replaced[minute]):
            other = predictors + stream.integers(stocks - predictors, 1)[0]
            lineup[[slot, other]] = lineup[[other, slot]]
            loadings[slot] = loading * np.sign(stream.uniform(stocks) - 0.5)
        history[minute] = lineup[:predictors]
        if minute % minutes:
            expected[minute] = returns[minute - 1, history[minute]] @ loadings
            returns[minute] += expected[minute]

    opening = min(9 * 60 + 31, MOST_MINUTES - minutes)
    clock = (opening + np.arange(minutes)).astype("timedelta64[m]")
    stamps = pd.bdate_range("2020-01-02", periods=days).to_numpy()[:, None] + clock
    index = pd.DatetimeIndex(stamps.ravel(), name="time")
    labels = pd.Index([f"S{number:05d}" for number in range(stocks)])
    return SimulatedMinutes(
        pd.DataFrame(returns, index, labels),
        pd.DataFrame(expected, index, labels),
        pd.DataFrame(history, index),
    )
