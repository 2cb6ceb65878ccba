"""Sorts, factor models and IPCA, each from a pandas frame."""

import contextlib
import io
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

import factorkit as fk
from benchmarks.contest import Contest, Peer, largest_gap

PORTFOLIO_RISK = 0.015  # what the factors leave of a month's return


def as_panel(frame: pd.DataFrame) -> fk.Panel:
    return fk.Panel(frame, entity="permno", time="date")


def factor_world(dates: int, assets: int, risk: float = 0.05) -> tuple[pd.DataFrame, pd.DataFrame]:
    rng = np.random.default_rng(0)
    index = pd.date_range("1970-01-31", periods=dates, freq="ME")
    factors = pd.DataFrame(rng.normal(0.005, 0.04, (dates, 3)), index, ["market", "size", "value"])
    noise = rng.normal(0, risk, (dates, assets))
    return factors @ pd.DataFrame(
        rng.normal(0.6, 0.5, (3, assets)), factors.columns
    ) + noise, factors


def instrumented_world(months: int, stocks: int, width: int) -> tuple[pd.DataFrame, list[str]]:
    """Three true factors, with betas linear in the characteristics."""
    rng = np.random.default_rng(0)
    z = rng.uniform(-0.5, 0.5, (months, stocks, width))
    slopes = rng.normal(0.01, 0.05, (months, 3)) @ np.linalg.qr(rng.normal(size=(width, 3)))[0].T
    names = [f"z{number}" for number in range(width)]
    frame = pd.DataFrame(z.reshape(-1, width), columns=names).assign(
        permno=np.tile(np.arange(stocks), months),
        date=pd.date_range("1970-01-31", periods=months, freq="ME").repeat(stocks),
        ret=(np.einsum("til,tl->ti", z, slopes) + rng.normal(0, 0.1, (months, stocks))).ravel(),
    )
    return frame, names


def deciles(order: str = "date") -> Contest:
    """The peers cannot lag by calendar, so everyone gets aligned rows."""
    simulated = fk.simulate.characteristics(months=600, stocks=3000, priced=1, useless=0, missing=0)
    frame = simulated.frame[["permno", "date", "ret", "me", "priced_1"]]
    frame = frame.sort_values(order, kind="stable", ignore_index=True)

    def ours():
        return fk.portfolio_sort(as_panel(frame), "ret", "priced_1", lag=0, weights="me").returns

    def with_polars():
        import polars as pl

        signal = pl.col("priced_1")
        decile = ((signal.rank() - 1) * 10 // signal.count()).over("date")
        earned = (pl.col("ret") * pl.col("me")).sum() / pl.col("me").sum()
        groups = pl.from_pandas(frame).lazy().group_by("date", decile).agg(earned)
        return groups.sort("date", "priced_1").collect()["ret"].to_numpy()

    def with_tidyfinance():
        import tidyfinance as tf

        table = tf.compute_portfolio_returns(
            frame,
            "priced_1",
            "univariate",
            breakpoint_options_main=tf.breakpoint_options(10),
            cap_weight_exchanges=None,
            data_options=tf.data_options(ret_excess="ret", mktcap_lag="me"),
            quiet=True,
        )
        return table.sort("date", "portfolio")["ret_excess_vw"].to_numpy()

    if order != "date":  # shown for comparison; the targets are for rows in order of date
        return Contest(ours, [Peer("polars", with_polars)])
    peers = [
        Peer("polars", with_polars, target=2),
        Peer("tidyfinance", with_tidyfinance, target=10),
    ]
    return Contest(ours, peers)


def specifications() -> Contest:
    """5 counts of bins, 2 weightings, 2 sets of breakpoints and 5 size screens, on aligned rows.

    tidyfinance gives both weightings at once, so it is called 50 times. It rounds some quantiles
    up, past the stock that lies on them, so the answers differ slightly.
    """
    simulated = fk.simulate.characteristics(months=120, stocks=2000, priced=1, useless=0, missing=0)
    frame = simulated.frame[["permno", "date", "ret", "me", "nyse", "priced_1"]]
    frame = frame.assign(exchange=np.where(frame["nyse"], "NYSE", "NASDAQ"))
    size = frame.groupby("date")["me"].rank(pct=True)
    screens = {f"above_{share}": size > share / 100 for share in (0, 10, 20, 30, 50)}
    counts, flagged = [2, 3, 4, 5, 10], frame.assign(**screens)

    def ours():
        choices = {"bins": counts, "weights": [None, "me"], "breakpoints": [None, "nyse"]}
        panel = as_panel(flagged)
        grid = fk.sort_grid(
            panel,
            "ret",
            "priced_1",
            lag=0,
            universe=list(screens),
            periods=[None],
            ties="high",
            **choices,
        )
        return grid.table["mean"]

    def with_tidyfinance():
        import polars as pl
        import tidyfinance as tf

        table, means = pl.from_pandas(flagged), []
        for screen, exchange, count in product(screens, [None, "NYSE"], counts):
            returns = tf.compute_portfolio_returns(
                table.filter(screen),
                "priced_1",
                "univariate",
                breakpoint_options_main=tf.breakpoint_options(
                    count, breakpoints_exchanges=exchange
                ),
                cap_weight_exchanges=None,
                data_options=tf.data_options(ret_excess="ret", mktcap_lag="me"),
                quiet=True,
            )
            legs = [returns.filter(pl.col("portfolio") == end).sort("date") for end in (1, count)]
            for column in ("ret_excess_ew", "ret_excess_vw"):
                means.append((legs[1][column] - legs[0][column]).mean())
        return means

    return Contest(ours, [Peer("tidyfinance in a loop", with_tidyfinance, target=20)])


def many_assets() -> Contest:
    returns, factors = factor_world(600, 1000)

    def ours():
        model = fk.factor_model(returns, factors)
        return [model.params, model.std_errors]

    def with_statsmodels():
        import statsmodels.api as sm

        x = sm.add_constant(factors.to_numpy())
        fits = [sm.OLS(y, x).fit() for y in returns.to_numpy().T]
        return [[fit.params for fit in fits], [fit.bse for fit in fits]]

    return Contest(ours, [Peer("statsmodels loop, on arrays", with_statsmodels, target=30)])


def rolling_betas(width: int, order: str = "C") -> Contest:
    """Ours includes `factor_model`. The table is stored by date ("C") or by stock ("F")."""
    rng, days = np.random.default_rng(0), pd.bdate_range("2005-01-03", periods=3000)
    factors = pd.DataFrame(rng.normal(0, 0.01, (3000, width)), days).add_prefix("f")
    values = factors.to_numpy() @ rng.normal(1, 0.3, (width, 400))
    values += rng.normal(0, 0.02, values.shape)
    values[rng.random(values.shape) < 0.05] = np.nan
    returns = pd.DataFrame(np.asarray(values, order=order), days, copy=False)

    def ours():
        return fk.factor_model(returns, factors).rolling_betas(252, min_periods=200, threads=1)

    def with_numbagg():
        import numbagg

        y, window = returns.to_numpy(), {"window": 252, "min_count": 200, "axis": 0}
        x = np.where(np.isnan(y), np.nan, factors.to_numpy())
        return numbagg.move_cov(y, x, **window) / numbagg.move_var(x, **window)

    def with_polars(fit):
        """`fit` gives one stock's slopes, as an array of days by factors."""
        import polars as pl

        table = pl.from_pandas(pd.concat([returns.rename(columns=str), factors], axis=1))
        return np.stack(fit(pl, table, table.columns[:400]), axis=2)

    def with_polars_ds(pl, table, stocks):
        import polars_ds

        options = {"window_size": 252, "min_valid_rows": 200, "null_policy": "skip"}
        fits = table.select(
            polars_ds.rolling_lin_reg(*factors, target=pl.col(stock), add_bias=True, **options)
            .struct.field("coeffs")
            .list.to_array(width + 1)
            .alias(stock)
            for stock in stocks
        )
        return [fit.to_numpy()[:, :width] for fit in fits]

    def with_polars_ols(pl, table, stocks):
        import polars_ols  # noqa: F401  (it adds the least_squares namespace)

        options = {"window_size": 252, "min_periods": 200, "null_policy": "drop_window"}
        fits = table.select(
            pl.col(stock)
            .least_squares.rolling_ols(*factors, add_intercept=True, mode="coefficients", **options)
            .alias(stock)
            for stock in stocks
        )
        return [fit.struct.unnest().to_numpy()[:, :width] for fit in fits]

    def after_first_window(ours, theirs):
        return largest_gap(ours[251:], theirs[251:])

    if width == 1:
        return Contest(ours, [Peer("numbagg", with_numbagg, target=1.5)])
    peers = [
        Peer(name, partial(with_polars, fit), target=3, gap=after_first_window)
        for name, fit in {"polars-ds": with_polars_ds, "polars-ols": with_polars_ols}.items()
    ]
    return Contest(ours, peers)


def out_of_sample(dates: int, predictors: int) -> Contest:
    """The peer allows no gaps and no constant predictor, and has no combination or p-values."""
    rng, index = np.random.default_rng(0), pd.period_range("1950", periods=dates, freq="M")
    table = pd.DataFrame(rng.normal(size=(dates, predictors)), index)
    returns = pd.Series(rng.normal(0.005, 0.04, dates), index)
    fewest, lags = 60, 4

    def ours():
        found = fk.predict_out_of_sample(returns, table, lag=1, hac_lags=lags)
        return found.table[["r_squared", "tstat"]].to_numpy()[:predictors]

    def with_cumulative_sums():
        x, y = table.to_numpy()[:-1], returns.to_numpy()[1:, None]
        n = np.arange(fewest, len(y))[:, None]
        mx, my, xx, xy = (each.cumsum(axis=0)[fewest - 1 : -1] / n for each in (x, y, x * x, x * y))
        step, miss = (xy - mx * my) / (xx - mx * mx) * (x[fewest:] - mx), y[fewest:] - my
        r_squared = 1 - ((miss - step) ** 2).sum(axis=0) / (miss**2).sum()
        gains = miss * step
        scores = gains - gains.mean(axis=0)
        variance = np.einsum("ti,ti->i", scores, scores)
        for lag in range(1, lags + 1):
            variance += (
                2 * (1 - lag / (lags + 1)) * np.einsum("ti,ti->i", scores[lag:], scores[:-lag])
            )
        tstats = gains.sum(axis=0) / np.sqrt(variance * len(n) / (len(n) - 1))
        return np.column_stack([r_squared, tstats])

    return Contest(ours, [Peer("NumPy, cumulative sums", with_cumulative_sums)])


def plain_grs(factors: np.ndarray, returns: np.ndarray) -> float:
    """The textbook formula, which fails where an asset is spanned by the rest."""
    (dates, assets), means = returns.shape, factors.mean(axis=0)
    design = np.column_stack([np.ones(dates), factors])
    params = np.linalg.solve(design.T @ design, design.T @ returns)
    residuals, centred = returns - design @ params, factors - means
    gain = params[0] @ np.linalg.solve(residuals.T @ residuals, params[0])
    base = 1 / dates + means @ np.linalg.solve(centred.T @ centred, means)
    return (dates - assets - len(means)) / assets * gain / base


def grs(dates: int, assets: int) -> Contest:
    returns, factors = factor_world(dates, assets, PORTFOLIO_RISK)
    peer = Peer("NumPy, on arrays", lambda: plain_grs(factors.to_numpy(), returns.to_numpy()))
    return Contest(lambda: fk.factor_model(returns, factors).grs.statistic, [peer])


def compared_models(dates: int, assets: int) -> Contest:
    """The peer gives only GRS: no Sharpe ratios, tests of pairs, spanning alphas or R²."""
    returns, factors = factor_world(dates, assets, PORTFOLIO_RISK)
    models = {width: factors.iloc[:, :width] for width in (1, 2, 3)}

    def with_numpy():
        return [plain_grs(model.to_numpy(), returns.to_numpy()) for model in models.values()]

    peers = [Peer("NumPy, GRS alone", with_numpy)]
    return Contest(lambda: fk.compare_models(models, returns).table["grs"], peers)


def premia() -> Contest:
    returns, factors = factor_world(600, 100)

    def with_linearmodels():
        from linearmodels.asset_pricing import LinearFactorModel

        return LinearFactorModel(returns, factors, risk_free=True).fit().risk_premia

    peers = [Peer("linearmodels (GMM errors)", with_linearmodels)]
    return Contest(lambda: fk.two_pass(returns, factors).params, peers)


def components() -> Contest:
    returns, _ = factor_world(600, 1000)

    def with_scikit_learn(solver):
        from sklearn.decomposition import PCA

        return PCA(3, svd_solver=solver, random_state=0).fit_transform(returns)

    peers = [
        Peer("scikit-learn, exact", lambda: with_scikit_learn("full")),
        Peer("scikit-learn, randomised", lambda: with_scikit_learn("auto"), target=1.5),
    ]
    return Contest(lambda: fk.pca(returns, components=3).scores, peers)


def instrumented() -> Contest:
    frame, names = instrumented_world(240, 1000, 20)
    x, y = np.ascontiguousarray(frame[names]), frame["ret"].to_numpy()
    keys = np.column_stack([frame["permno"], pd.factorize(frame["date"])[0]])

    def ours():
        return fk.ipca(as_panel(frame), "ret", names, lag=0, factors=3, threads=1).gamma

    def with_ipca():
        from ipca import InstrumentedPCA

        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            return InstrumentedPCA(3).fit(x, y, keys, quiet=True).Gamma

    return Contest(ours, [Peer("ipca, warm, on arrays", with_ipca, target=5)])


CONTESTS = {
    "Value-weighted deciles, 600 x 3,000": deciles,
    "Value-weighted deciles, rows by firm and date": lambda: deciles("permno"),
    "A grid of 100 sorts, 120 x 2,000": specifications,
    "1,000 assets on 3 factors, 600 dates": many_assets,
    "Rolling betas, 3,000 days x 400 stocks with gaps": lambda: rolling_betas(1),
    "Rolling betas, the same stored by stock": lambda: rolling_betas(1, "F"),
    "Rolling betas on 3 factors, 3,000 x 400 with gaps": lambda: rolling_betas(3),
    "Out-of-sample forecasts, 1,000 dates x 15": lambda: out_of_sample(1000, 15),
    "Out-of-sample forecasts, 1,000 dates x 500": lambda: out_of_sample(1000, 500),
    "GRS, 25 assets, 600 dates": lambda: grs(600, 25),
    "GRS, 500 assets, 3,000 dates": lambda: grs(3000, 500),
    "Three models with GRS, 25 assets, 600 dates": lambda: compared_models(600, 25),
    "Three models with GRS, 500 assets, 3,000 dates": lambda: compared_models(3000, 500),
    "Two-pass premia, 100 assets, 600 dates": premia,
    "PCA, 600 x 1,000, 3 components": components,
    "IPCA, 240 x 1,000 x 20, 3 factors": instrumented,
}
