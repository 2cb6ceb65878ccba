"""The result of combining signals."""

from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

import numpy as np
import pandas as pd

from factorkit._checks import check_option
from factorkit._display import Axes, Result, Summary, plots
from factorkit.inference import MeanErrors
from factorkit.panel import Panel
from factorkit.pricing.performance import SPREAD
from factorkit.pricing.sorts.result import PortfolioSort

BlendPlot: TypeAlias = Literal["cumulative", "slopes", "portfolios"]

MOST_SLOPES, MOST_LINES = 15, 8
RETURNS = {"spread": "before costs", "net_spread": "after costs"}


@dataclass(frozen=True, eq=False, repr=False)
class SignalBlend(Result):
    """Walk-forward forecasts, and how they did out of sample.

    Attributes:
        forecasts: on the input's rows: the return `lag` periods later, less that period's mean.
        panel: the input with the forecasts as a column.
        slopes: those behind each period's forecasts, by the date of its rows. A slope is the
            forecast's difference between the stocks that rank highest and lowest.
        penalties: for "ridge" and "lasso", the penalty behind each period's forecasts.
        selected: with `select=True`, which signals were chosen at each renewal.
        history: by the date of the return: spread, net_spread (with `cost`), ic, and
            forecast_slope: that of returns on forecasts, which is 1 where they have the right size.
        r_squared: the share of the variance of returns within periods that the forecasts remove.
        sort: `portfolio_sort` on the forecasts; None if no period could be sorted.
    """

    forecasts: pd.Series
    panel: Panel
    slopes: pd.DataFrame
    penalties: pd.Series | None
    selected: pd.DataFrame | None
    history: pd.DataFrame
    r_squared: float
    sort: PortfolioSort | None
    percent: bool
    settings: dict[str, object]
    notes: tuple[str, ...]
    _means: MeanErrors

    @property
    def ic(self) -> pd.Series:
        """Each period's Spearman correlation of forecasts and returns."""
        return self.history["ic"]

    @property
    def latest(self) -> pd.Series:
        """The list to trade: the last period's forecasts by stock, highest first."""
        rows = slice(self.panel.offsets[-2], None)
        stocks = self.panel.entities.take(self.panel.entity_codes[rows]).rename(self.panel.entity)
        last = self.forecasts.iloc[self.panel.order[rows]].set_axis(stocks)
        return last.dropna().sort_values(ascending=False, kind="stable")

    @property
    def table(self) -> pd.DataFrame:
        """`tidy()`."""
        return self.tidy()

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """The mean of each column of `history`, tested against 0."""
        table = self._means.tidy(self.history.columns.rename("statistic"), level)
        return table.assign(periods=self._means.counts)

    def _largest(self, most: int) -> pd.DataFrame:
        return self.slopes.iloc[:, np.argsort(-self.slopes.iloc[-1].abs().to_numpy())[:most]]

    def summary(self) -> Summary:
        scale = 1 if self.percent else 100
        table = self.tidy()[["estimate", "std_error", "tstat", "periods"]]
        table.loc[table.index.isin(list(RETURNS)), ["estimate", "std_error"]] *= scale
        facts: dict[str, object] = {"Out-of-sample R²": f"{self.r_squared:.3%}"}
        if self.sort is not None:
            spread = self.sort.table.loc[SPREAD]
            facts |= {"Sharpe ratio before costs": spread["sharpe"], "Turnover": spread["turnover"]}
            for name in spread.index[spread.index.str.startswith("alpha_tstat")]:
                alpha = name.replace("_tstat", "", 1)
                facts[alpha] = f"{scale * spread[alpha]:.2f}% a period (t = {spread[name]:.2f})"
        slopes = scale * self._largest(MOST_SLOPES)
        tables = {
            "Out of sample; spreads in percent a period": table,
            "The largest slopes, in percent a period from the lowest rank to the highest": (
                pd.DataFrame({"latest": slopes.iloc[-1], "mean": slopes.mean()})
            ),
        }
        return Summary("Walk-forward blend of signals", self.settings | facts, tables, self.notes)

    def plot(self, ax: Axes = None, *, kind: BlendPlot = "cumulative") -> Axes:
        """The running sum of the spread before and after costs, the largest "slopes" over time, or
        the mean returns of the "portfolios". Without a backtest, the slopes."""
        check_option("kind", kind, get_args(BlendPlot))
        scale = 1 if self.percent else 100
        if kind == "slopes" or self.sort is None:
            slopes, ylabel = (
                scale * self._largest(MOST_LINES),
                "% a period, highest rank less lowest",
            )
            return plots.lines(slopes, title="Slopes known at each date", ylabel=ylabel, ax=ax)
        if kind == "portfolios":
            table = self.sort.tidy().set_axis(self.sort.table.index)
            mean, lower, upper = (scale * table[name] for name in ("mean", "lower", "upper"))
            title, ylabel = "Portfolios by forecast", "% a period, with a 95% interval"
            return plots.intervals(mean, lower, upper, title=title, ylabel=ylabel, ax=ax)
        sums = (scale * self.history.filter(list(RETURNS))).cumsum().rename(columns=RETURNS)
        title = "Highest forecasts less lowest, out of sample"
        return plots.lines(sums, title=title, ylabel="sum of returns, %", ax=ax)
