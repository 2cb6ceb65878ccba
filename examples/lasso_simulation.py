"""The simulation of Chinco, Clark-Joseph and Ye (2019), with their figures beside ours.

100 stocks load on last minute's returns of a few short-lived predictors. The LASSO forecasts a
stock 1,000 times from a 50-minute window. It should add to an AR(1) when 5 stocks predict, and not
when none or 75 do. All stocks are candidate predictors, but to save time only 25 are forecast.
"""

import argparse

import numpy as np
import pandas as pd

import factorkit as fk

STOCKS, WINDOW = 100, 50
# 75 loadings of 0.19 would explode. We lack the paper's value, so both natural ones are shown.
MARKETS = {
    "5": (5, 0.19),
    "0": (0, 0.0),
    "75, same sum": (75, 0.19 * 5 / 75),
    "75, same variance": (75, 0.19 * (5 / 75) ** 0.5),
}
NOTES = [
    "The paper finds no gain with 0 or 75 true predictors.",
    "The 75 loadings have the same sum of sizes, or of squares, as five of 0.19.",
    "We do not reproduce the paper's true-predictor figure; see docs/accuracy.md.",
]
PUBLISHED = {
    "LASSO adj. R², %": 0.281,
    "AR(1) adj. R², %": 0.003,
    "True-predictor OLS adj. R², %": 0.525,
    "Predictors chosen": 6.7,
}


def forecast_from_true_predictors(market) -> pd.DataFrame:
    """Rolling least squares on whichever stocks predict at the time."""
    returns = market.returns.to_numpy()
    forecasts = np.full(returns.shape, np.nan)
    for minute in range(WINDOW + 1, len(returns)):
        lagged = returns[minute - WINDOW - 1 : minute, market.predictors.iloc[minute]]
        x = np.column_stack([np.ones(WINDOW + 1), lagged])
        forecasts[minute] = x[-1] @ np.linalg.lstsq(x[:-1], returns[minute - WINDOW : minute])[0]
    return pd.DataFrame(forecasts, market.returns.index, market.returns.columns)


def study(
    predictors: int, loading: float, targets: int, forecasts: int, seed: int
) -> dict[str, float]:
    market = fk.simulate.minute_returns(
        minutes=WINDOW + 1 + forecasts,
        stocks=STOCKS,
        predictors=predictors,
        loading=loading,
        seed=seed,
    )
    chosen = market.returns.columns[:targets]
    run = fk.rolling_lasso(market.returns, window=WINDOW, lags=1, targets=chosen)
    autoregression = fk.benchmark_forecasts(run, lags=1)
    lasso = fk.evaluate_forecasts(run, autoregression)
    oracle = np.nan
    if 0 < predictors < WINDOW - 1:
        known = forecast_from_true_predictors(market)[chosen]
        fit = fk.evaluate_forecasts(known, autoregression, returns=market.returns)
        oracle = fit.params["adj_r2_forecast"]
    return {
        "LASSO adj. R², %": 100 * lasso.params["adj_r2_forecast"],
        "AR(1) adj. R², %": 100 * lasso.params["adj_r2_benchmark"],
        "True-predictor OLS adj. R², %": 100 * oracle,
        "Predictors chosen": fk.predictor_usage(run).mean_predictors,
        "Gain over AR(1), points": 100 * lasso.gain,
        "The same under sign flips": 100 * lasso.sign_flips["gain"],
        "t of the slope beside AR(1)": lasso.gain_tstat,
        "Out-of-sample R², %": 100 * lasso.oos_r_squared["forecast"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--forecasts", type=int, default=1000, help="per stock (default 1000)")
    parser.add_argument("--targets", type=int, default=25, help="stocks to forecast, up to 100")
    parser.add_argument("--seed", type=int, default=0)
    options = vars(parser.parse_args())
    ours = {name: study(*market, **options) for name, market in MARKETS.items()}
    table = pd.DataFrame(ours).rename_axis("True predictors")
    table.insert(0, "paper, 5", pd.Series(PUBLISHED))
    print(fk.Summary("LASSO on simulated minute returns", tables={"": table}, notes=NOTES))


if __name__ == "__main__":
    main()
