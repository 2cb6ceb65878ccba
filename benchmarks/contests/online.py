"""A bar of the online LASSO against one update of the paper's method, and judging forecasts."""

import time
from functools import partial

import numpy as np
import pandas as pd

import factorkit as fk
from benchmarks.contest import Contest, Peer
from benchmarks.contests.intraday import STOCKS, Minute

SECTORS, WARM_BARS, TIMED_BARS = 40, 800, 640
SESSION = 390


def market(bars: int, stocks: int = STOCKS) -> np.ndarray:
    """With a market, sectors, bounce and leads, so that stocks have peers and predictors."""
    random = np.random.default_rng(0)
    returns = random.standard_t(5, (bars, stocks)) + random.normal(0, 0.6, (bars, 1))
    returns += random.normal(0, 0.5, (bars, SECTORS))[:, np.arange(stocks) % SECTORS]
    returns[1:] += 0.2 * np.roll(returns[:-1], 1, axis=1) - 0.15 * returns[:-1]
    return 1e-3 * returns


def bar_seconds(prepare: bool, stocks: int = STOCKS, bars: int = TIMED_BARS) -> np.ndarray:
    """From each bar's arrival to its forecasts, once the model has learnt for two days."""
    returns = market(WARM_BARS + bars, stocks)
    live = fk.OnlineLasso(range(stocks), threads=1)
    live.warm_start(returns[:WARM_BARS])
    seconds = np.empty(bars)
    for bar, row in enumerate(returns[WARM_BARS:]):
        if prepare:
            live.prepare()
        start = time.perf_counter()
        live.update(row)
        seconds[bar] = time.perf_counter() - start
    return seconds


def _figure(statistic, ours) -> tuple[float, None]:
    """The best of three runs, as for any other contest."""
    return min(statistic(ours()) for _ in range(3)), None


def _no_gap(*_) -> float:
    return np.nan  # these are different forecasts


def against_the_paper(prepare: bool, statistic, target: float) -> Contest:
    peer = Peer("LassoForecaster.update", Minute().update(), target, gap=_no_gap)
    return Contest(partial(bar_seconds, prepare), [peer], partial(_figure, statistic))


def slowest_bar() -> Contest:
    """No bar may cost over five times the mean, so the mean must be a fifth of the slowest."""
    live, rows = fk.OnlineLasso(range(STOCKS), threads=1), market(WARM_BARS + TIMED_BARS)
    live.warm_start(rows[:WARM_BARS])

    def all_bars():
        for row in rows[WARM_BARS:]:
            live.update(row)

    peer = Peer("the mean bar", all_bars, 0.2, 1 / TIMED_BARS, _no_gap)
    return Contest(partial(bar_seconds, False), [peer], partial(_figure, np.max))


def forecast_tables(days: int, stocks: int) -> list[pd.DataFrame]:
    """Returns, forecasts and a benchmark, in whole sessions."""
    minutes = pd.timedelta_range("09:31:00", periods=SESSION, freq="min").to_numpy()
    times = pd.bdate_range("2020-01-02", periods=days).to_numpy()[:, None] + minutes
    noise, *known = np.random.default_rng(0).normal(0, 1e-4, (3, times.size, stocks))
    return [pd.DataFrame(each, times.ravel()) for each in (10 * noise + sum(known), *known)]


def by_session(table: pd.DataFrame) -> np.ndarray:
    return table.to_numpy().reshape(-1, SESSION, table.shape[1])


def strategy(days: int, stocks: int) -> Contest:
    """The peers count no gaps. The last two take the sessions as whole and of one length."""
    returns, forecasts, _ = forecast_tables(days, stocks)
    window, spread = 30, 1e-4

    def ours():
        return fk.forecast_strategy(forecasts, returns=returns, spread=spread, threads=1).returns

    def trade(risks):
        f, r = by_session(forecasts)[:, window:], by_session(returns)[:, window:]
        free = f / risks
        held = free * (np.abs(f) > spread)
        size = np.abs(held).sum(axis=2)
        gross = np.vecdot(held, r) / np.where(size > 0, size, 1)
        no_spread = np.vecdot(free, r) / np.abs(free).sum(axis=2)
        return np.stack([no_spread, gross, gross - spread * (size > 0)], axis=2)

    def by_label():
        f = forecasts.reindex_like(returns)
        risks = f.groupby(f.index.normalize()).shift().rolling(window).std(ddof=0)
        free = (f / risks).dropna(how="all")
        held, r = free.where(f.abs() > spread, 0), returns.loc[free.index]
        size = held.abs().sum(axis=1)
        gross = (held * r).sum(axis=1) / size.where(size > 0, 1)
        no_spread = (free * r).sum(axis=1) / free.abs().sum(axis=1)
        return pd.concat([no_spread, gross, gross - spread * (size > 0)], axis=1)

    def with_pandas():
        return trade(by_session(forecasts.rolling(window).std(ddof=0))[:, window - 1 : -1])

    def with_bottleneck():
        import bottleneck

        return trade(bottleneck.move_std(by_session(forecasts), window, axis=1)[:, window - 1 : -1])

    peers = {
        "pandas": by_label,
        "pandas rolling, then arrays": with_pandas,
        "bottleneck, on arrays": with_bottleneck,
    }
    return Contest(ours, [Peer(name, run) for name, run in peers.items()])


def evaluation(days: int, stocks: int) -> Contest:
    """The peer takes the tables as aligned and complete, and the sessions as of one length.

    It gives the paper's fits and the raw and scaled R², with no tests and no sign flips.
    """
    returns, forecasts, benchmark = forecast_tables(days, stocks)

    def ours():
        fit = fk.evaluate_forecasts(forecasts, benchmark, returns=returns, threads=1)
        falls = [f"{a}r2_against_{b}" for a in ("", "scaled_") for b in ("zero", "benchmark")]
        return fit.params[["adj_r2_forecast", "adj_r2_both", *falls]]

    def fits():
        tables = [by_session(table) for table in (returns, forecasts, benchmark)]
        centred = np.stack([each - each.mean(axis=1, keepdims=True) for each in tables])
        products = np.einsum("adts,bdts->dsab", centred, centred, optimize=True)
        slopes = np.linalg.solve(products[..., 1:, 1:], products[..., 1:, :1])[..., 0]
        both = np.vecdot(slopes, products[..., 0, 1:]) / products[..., 0, 0]
        own = products[..., 0, 1] ** 2 / products[..., 0, 0] / products[..., 1, 1]
        pairs = (own.mean(), 2), (both.mean(), 3)
        return [1 - (1 - r2) * (SESSION - 1) / (SESSION - terms) for r2, terms in pairs]

    def with_numpy():
        from scipy.signal import lfilter

        r, f, b = (table.to_numpy() for table in (returns, forecasts, benchmark))
        decayed = partial(lfilter, [1], [1, -(0.5 ** (1 / 60))], axis=0)
        squares, counts = decayed(r[:-1] ** 2), decayed(np.ones((len(r) - 1, 1)))
        typical = np.exp(np.log(squares).mean(axis=1, keepdims=True)) / counts
        weights = (counts + 1) / (squares + typical)
        errors = [r**2, (r - b) ** 2, (r - f) ** 2]
        raw = np.array([each.sum() for each in errors])
        scaled = np.array([np.einsum("ts,ts", each[1:], weights) for each in errors])
        return [*fits(), *(1 - raw[2] / raw[:2]), *(1 - scaled[2] / scaled[:2])]

    return Contest(ours, [Peer("NumPy, estimates only", with_numpy)])


TITLE = "Online LASSO, 2,200 stocks"
CONTESTS = {
    f"{TITLE}, mean bar with learning": partial(against_the_paper, False, np.mean, 50),
    f"{TITLE}, p99 after prepare()": partial(
        against_the_paper, True, partial(np.percentile, q=99), 300
    ),
    f"{TITLE}, slowest bar": slowest_bar,
    "Forecast strategy, 250 days x 5 stocks": partial(strategy, 250, 5),
    "Forecast strategy, 10 days x 500 stocks": partial(strategy, 10, 500),
    "Forecast evaluation, 250 days x 5 stocks": partial(evaluation, 250, 5),
    "Forecast evaluation, 10 days x 500 stocks": partial(evaluation, 10, 500),
}
