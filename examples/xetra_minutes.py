"""Run the published 30-minute LASSO for every stock and minute of a day, from last prices.

    python examples/xetra_minutes.py xetra_2018-03-21_close_1min.csv

The file has a column of times and a column per stock, blank where the stock did not trade. The
Deutsche Börse Public Dataset is one source; no such file ships with factorkit.
"""

import argparse
import time

import factorkit as fk

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("prices", help="CSV file of last prices, minutes by stocks")
parser.add_argument("--threads", type=int, help="by default, every core")
arguments = parser.parse_args()

returns = fk.prices_to_returns(fk.read_wide(arguments.prices))
fk.show_config()
print(f"\n{returns.shape[1]:,} stocks over {len(returns):,} minutes\n")

start = time.perf_counter()
run = fk.rolling_lasso(returns, threads=arguments.threads)
seconds = time.perf_counter() - start
print(run)

forecasts = run.forecasts
minutes = forecasts.notna().any(axis=1).sum()
print(f"\n{minutes:,} minutes in {seconds:.1f} s: {1000 * seconds / minutes:.0f} ms a minute")

realised = run.returns.where(forecasts.notna())
r_squared = 1 - ((realised - forecasts) ** 2).sum().sum() / (realised**2).sum().sum()
print(f"Out-of-sample R² against a forecast of zero: {r_squared:.1%}")

last = returns.index[-1]
stock = run.predictor_counts.loc[last].idxmax()
slopes = run.coefficients(last).query("target == @stock")
print(f"\nFirst predictors of {stock} at {last}:\n{slopes.head().to_string(index=False)}")
