import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import factorkit as fk
from factorkit.cli import main
from factorkit.lasso.evaluation.clock import days_per_year, trading_days


def clock(days, bars, opening="09:30", calendar="B"):
    starts = pd.date_range("2024-01-02", periods=days, freq=calendar) + pd.Timedelta(
        f"{opening}:00"
    )
    return pd.DatetimeIndex([t for s in starts for t in pd.date_range(s, periods=bars, freq="min")])


def bouncing(days=32, bars=60, stocks=6, bounce=0.3, seed=0):
    rng = np.random.default_rng(seed)
    shocks = rng.standard_t(5, (days * bars + 1, stocks)) * rng.uniform(2e-4, 2e-3, stocks)
    return pd.DataFrame(shocks[1:] - bounce * shocks[:-1], clock(days, bars))


def test_the_verdict_equals_regressions_clustered_by_day():
    returns = bouncing()
    own, given = -0.25 * returns.shift(), -0.1 * returns.shift() - 0.05 * returns.shift(2)
    fit = fk.evaluate_forecasts(own, given, returns=returns)
    r, f, b = (each.iloc[2:].to_numpy().ravel() for each in (returns, own, given))
    days = np.repeat(returns.index[2:].day_of_year, 6)
    for term, rival in (("r2_against_zero", 0), ("r2_against_benchmark", b)):
        fall = (r - rival) ** 2 - (r - f) ** 2
        mean = sm.OLS(fall, np.ones(len(r))).fit(cov_type="cluster", cov_kwds={"groups": days})
        assert fit.params[term] == pytest.approx(fall.sum() / ((r - rival) ** 2).sum())
        assert fit.tstats[term] == pytest.approx(mean.tvalues[0])
    assert fit.params["slope"] == pytest.approx(sm.OLS(r, f).fit().params[0])
    both = sm.OLS(r, np.column_stack([f, b])).fit()
    assert fit.params["slope_beside_benchmark"] == pytest.approx(both.params[0])
    assert_allclose(fit.error_reduction.sum(), fit.oos_r_squared)
    assert "beats zero" in fit.conclusion and "and beats the benchmark" in fit.conclusion
    assert "day (32 clusters)" in fit.summary()
    assert fit.plot().lines[0].get_ydata()[-1] == pytest.approx(100 * fit.oos_r_squared.iloc[0])


def test_scaled_returns_are_over_the_volatility_before_each_bar(backend):
    returns = bouncing(days=3)
    returns.iloc[70, 1] = np.nan
    forecasts = -0.25 * returns.shift()
    weights = returns.notna().ewm(halflife=60).sum().shift()
    squares = (returns**2).fillna(0).ewm(halflife=60).sum().shift()
    typical = np.exp(np.log(squares / weights).mean(axis=1))
    variances = squares.add(typical, axis=0) / (weights + 1)
    slope = (returns * forecasts / variances).sum().sum()
    slope /= (forecasts**2 / variances).where(returns.notna()).sum().sum()
    fit = fk.evaluate_forecasts(forecasts, returns=returns)
    assert fit.params["scaled_slope"] == pytest.approx(slope, rel=1e-10)


def test_a_benchmark_that_loses_to_zero_proves_nothing():
    returns = bouncing(bounce=0)
    fit = fk.evaluate_forecasts(0.01 * returns.shift(), returns.shift(2), returns=returns)
    assert fit.params["r2_against_benchmark"] > 0.4 and np.isnan(fit.tstats["r2_against_benchmark"])
    assert "beats" not in fit.conclusion
    zeros = fk.evaluate_forecasts(0.01 * returns.shift(), 0 * returns, returns=returns).tstats
    assert zeros["r2_against_benchmark"] == pytest.approx(zeros["r2_against_zero"])


def test_the_default_benchmark_finds_bounce_and_never_looks_ahead():
    returns = bouncing()
    options = {"forecasts": 1e-6 + 0 * returns}
    fit = fk.evaluate_forecasts(**options, returns=returns)
    assert fit.oos_r_squared["benchmark"] > 0.06  # of the 0.083 that an MA(1) allows
    changed = returns.copy()
    changed.iloc[1000:] *= -3
    other = fk.evaluate_forecasts(**options, returns=changed).error_reduction["benchmark"]
    ratios = (other / fit.error_reduction["benchmark"]).iloc[:1000].dropna()
    assert_allclose(ratios, ratios.iloc[0])  # the total that they are shares of has changed
    noise = fk.evaluate_forecasts(**options, returns=bouncing(bounce=0))
    assert -0.004 < noise.oos_r_squared["benchmark"] < 0.001


def test_sign_flips_give_the_mean_over_all_flips():
    rng = np.random.default_rng(0)
    r, f, b = (pd.DataFrame(rng.standard_t(3, (12, 1)) / 1000, clock(1, 12)) for _ in range(3))
    f += 0.5 * b + r.abs()
    flips = r.to_numpy() * np.array(list(itertools.product([1, -1], repeat=12))).T
    centred = flips - flips.mean(axis=0)

    def adjusted(*columns):
        x = np.linalg.qr(np.hstack([c - c.mean() for c in columns]))[0]
        share = ((x.T @ centred) ** 2).sum(axis=0).mean() / (centred**2).sum(axis=0).mean()
        return 1 - (1 - share) * 11 / (11 - len(columns))

    expected = [adjusted(f), adjusted(b), adjusted(f, b), adjusted(f, b) - adjusted(b)]
    assert_allclose(fk.evaluate_forecasts(f, b, returns=r).sign_flips, expected)


@pytest.mark.parametrize("days", [1, 30])
def test_no_t_finds_skill_in_coin_flips(days):
    """The forecast is a trailing mean, whose slope fitted within a day is biased."""
    rng, index = np.random.default_rng(days), clock(days, 360 // days)
    sizes = np.exp(pd.DataFrame(rng.normal(size=(360, 4)), index).ewm(halflife=9).mean() * 4) / 1e3
    tstats = []
    for _ in range(60):
        returns = sizes * rng.choice([-1, 1], (360, 1))
        forecasts = returns.rolling(10).mean().shift()
        tstats.append(fk.evaluate_forecasts(forecasts, returns=returns, threads=1).tstats.dropna())
    table = pd.DataFrame(tstats)
    assert (table.filter(like="slope").abs() > 1.96).to_numpy().mean() < 0.08
    assert not (table.filter(like="r2") > 1.96).any(axis=None)


@pytest.fixture(scope="module")
def bars():
    """Trades hit the bid or the ask of a random walk, so only the last close's error is known."""
    rng, index = np.random.default_rng(0), clock(4, 200)
    middle = 50 * np.exp(np.cumsum(rng.normal(0, 4e-4, (801, 5)), axis=0))
    opens, closes = (m + 0.02 * rng.choice([-1, 1], (800, 5)) for m in (middle[:-1], middle[1:]))
    keys = {"time": index.repeat(5), "ticker": np.tile(list("ABCDE"), 800)}
    return pd.DataFrame({**keys, "open": opens.ravel(), "close": closes.ravel()})


def test_bounce_is_found_from_the_close_and_not_from_the_open(bars):
    read = fk.read_bars(bars)
    forecasts = -0.3 * read.returns.shift()
    fit = fk.evaluate_forecasts(forecasts, returns=read)
    assert fit.conclusion.startswith("The forecast beats zero")
    assert "From the next open it loses to zero" in fit.conclusion
    from_open = (read.close / read.open - 1).where(forecasts.notna())
    expected = 1 - np.nansum((from_open - forecasts) ** 2) / np.nansum(from_open**2)
    assert fit.params["open_r2_against_zero"] == pytest.approx(expected)
    at_close = fk.forecast_strategy(forecasts, returns=read.returns).tidy()
    at_open = fk.forecast_strategy(forecasts, returns=read.returns, bars=read).tidy()
    assert at_close["tstat"]["no_spread"] > 8 and abs(at_open["tstat"]["no_spread"]) < 2.5
    with pytest.raises(fk.InputError, match="opening prices"):
        fk.evaluate_forecasts(forecasts, returns=read.returns, bars=fk.read_bars(read.close))


def test_a_longer_horizon_is_scored_on_its_own_returns():
    returns = bouncing(days=3, bars=400)
    ahead = returns.groupby(returns.index.date).transform(lambda r: r.rolling(5).sum().shift(-4))
    forecasts = -0.25 * returns.shift()
    fit = fk.evaluate_forecasts(forecasts, returns=returns, horizon=5)
    ahead = ahead.where(forecasts.notna())
    expected = 1 - np.nansum((ahead - forecasts) ** 2) / np.nansum(ahead**2)
    assert fit.oos_r_squared["forecast"] == pytest.approx(expected, abs=1e-3)
    with pytest.raises(fk.InputError, match="horizon of 5 bars"):
        fk.evaluate_forecasts(forecasts, "ar", returns=returns, horizon=5)


@pytest.mark.parametrize(
    ("index", "days", "per_year"),
    [
        (clock(10, 390), 10, 252),
        (clock(10, 1380, "18:00"), 10, 252),
        (clock(10, 120, "09:00").union(clock(10, 120, "13:00")), 10, 252),
        (clock(10, 1440, "00:00", "D").tz_localize("UTC"), 10, 365),
        (clock(12, 60, calendar=pd.offsets.CDay(weekmask="1111110")), 12, 302),
    ],
)
def test_days_are_read_off_the_clock(index, days, per_year):
    found = trading_days(index).unique()
    assert (len(found), days_per_year(found)) == (days, per_year)


def test_session_labels_change_neither_the_year_nor_the_days():
    returns = bouncing(days=8, bars=48, stocks=3)
    returns.index = pd.date_range("2021-05-01", periods=len(returns), freq="30min")
    options = {"window": 8, "lags": 1, "penalty": 0.5, "relative": True}
    run = fk.rolling_lasso(returns, sessions=[0] * len(returns), **options)
    assert fk.evaluate_forecasts(run).nobs == 8 * 3
    traded = fk.forecast_strategy(run, volatility_window=5)
    assert traded.bars_per_year == pytest.approx(48 * 365, rel=0.05)


def test_the_command_gives_the_librarys_verdict(bars, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    read = fk.read_bars(bars)
    forecasts = -0.3 * read.returns.shift()
    bars.to_csv("bars.csv", index=False)
    forecasts.to_csv("forecasts.csv")
    line = "evaluate forecasts.csv --bars bars.csv --spread 0.0001 --plot errors.png -o table.csv"
    assert main(line.split()) == 0
    expected = fk.evaluate_forecasts(forecasts, returns=read)
    assert_frame_equal(
        pd.read_csv("table.csv", index_col=0), expected.tidy(), check_index_type=False
    )
    printed = capsys.readouterr().out
    assert expected.conclusion in printed and "Entry: the next open" in printed
    assert (tmp_path / "errors.png").read_bytes().startswith(b"\x89PNG")
    assert main(["evaluate", "forecasts.csv"]) == 1
    assert "--returns or --bars" in capsys.readouterr().err


def test_the_verdict_takes_the_one_grammar_of_errors():
    returns = bouncing(days=2)
    fit = fk.evaluate_forecasts(-0.25 * returns.shift(), returns=returns, hac_lags=4)
    falls = fit.error_reduction.reset_index(drop=True)
    mean = fk.ols(falls, "forecast ~ 1", hac_lags=4)
    assert fit.tstats["r2_against_zero"] == pytest.approx(mean.tstats["Intercept"])


def test_forecasts_that_copy_the_returns_bring_a_warning():
    with pytest.warns(fk.FactorkitWarning, match="look-ahead"):
        fk.evaluate_forecasts(0.3 * bouncing(days=2), returns=bouncing(days=2))
