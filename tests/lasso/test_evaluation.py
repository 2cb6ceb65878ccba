import functools
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from hypothesis import example, given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import factorkit as fk
from factorkit.lasso.evaluation.days import MinuteTable
from factorkit.lasso.evaluation.strategy import trailing_std


@pytest.fixture(scope="module")
def long(minutes, run):
    frames = {"r": minutes, "f": run.forecasts, "b": fk.benchmark_forecasts(run).forecasts}
    table = pd.DataFrame({name: frame.stack() for name, frame in frames.items()}).dropna()
    return table.rename_axis(["time", "stock"]).reset_index()


def regress_group(group):
    z = (group[["f", "b"]] - group[["f", "b"]].mean()) / group[["f", "b"]].std(ddof=0)
    f, b, both = (sm.OLS(group.r, sm.add_constant(z[x])).fit() for x in (["f"], ["b"], ["f", "b"]))
    slopes = [f.params.const, f.params.f, b.params.b, both.params.f, both.params.b]
    fits = [f.rsquared_adj, b.rsquared_adj, both.rsquared_adj, both.rsquared_adj - b.rsquared_adj]
    return pd.Series(slopes + fits)


@pytest.mark.parametrize(("by", "unit"), [("day", "D"), ("month", "M"), ("all", "Y")])
def test_regressions_equal_statsmodels(run, long, by, unit):
    groups = long.groupby([long.time.dt.to_period(unit), "stock"])
    expected = pd.DataFrame({key: regress_group(g) for key, g in groups if g.r.std() > 0}).T
    ours = fk.evaluate_forecasts(run, "ar", by=by)
    assert_allclose(ours.groups.iloc[:, :9], expected, rtol=1e-8)
    assert_allclose(ours.paper["estimate"], expected.mean(), rtol=1e-8)
    assert ours.omitted == ({"constant returns": 1} if by == "day" else {})
    assert ours.forecast_count == len(long) and "no return or no benchmark" in ours.summary()
    errors = long[["f", "b"]].sub(long.r, axis=0)
    assert_allclose(ours.oos_r_squared, 1 - (errors**2).sum() / (long.r**2).sum())
    standardised = groups.f.transform(lambda f: (f - f.mean()) / f.std(ddof=0))
    held = (standardised * long.r).groupby(groups.ngroup()).mean().mean()
    assert ours.frictionless_return == pytest.approx(held * 390 * 21)


@pytest.mark.parametrize("by", ["day", "month"])
def test_every_source_gives_one_answer(minutes, run, saved, by):
    expected = fk.evaluate_forecasts(run, "bic", by=by, threads=1).tidy()
    assert_frame_equal(
        fk.evaluate_forecasts(run, "bic", by=by, threads=2).tidy(), expected, check_exact=True
    )
    table = fk.benchmark_forecasts(minutes, "bic", window=10)
    for forecasts, benchmark, options in [
        (saved, "bic", {}),
        (str(saved), fk.benchmark_forecasts(saved, "bic"), {}),
        (saved, table, {}),
        (run, table.forecasts.iloc[::-1, ::-1], {}),
        (pl.from_pandas(run.forecasts.reset_index()), table, {"returns": minutes}),
    ]:
        ours = fk.evaluate_forecasts(forecasts, benchmark, by=by, **options)
        assert_frame_equal(pickle.loads(pickle.dumps(ours)).tidy(), expected)
    assert fk.evaluate_forecasts(saved).groups is None


@pytest.mark.parametrize("by", ["day", "month"])
def test_groups_may_be_fitted_a_few_periods_at_a_time(run, monkeypatch, by):
    expected = fk.evaluate_forecasts(run, "ar", by=by)
    monkeypatch.setattr("factorkit.lasso.evaluation.group_fits.GROUPS_PER_FIT", 1)
    ours = fk.evaluate_forecasts(run, "ar", by=by)
    assert_frame_equal(ours.groups, expected.groups)
    assert_frame_equal(ours.paper, expected.paper)
    assert ours.notes == expected.notes


@pytest.mark.parametrize(("own", "asked"), [("s", "ns"), ("ns", "s"), ("us", "us")])
def test_a_table_is_read_by_instant_in_any_unit_zone_and_order(own, asked):
    times = pd.date_range("2020-01-02 14:30", periods=6, freq="min", tz="UTC")
    frame = pd.DataFrame({"a": np.arange(6.0)}, times.as_unit(own)).iloc[[4, 1, 2]]
    bars = times.tz_convert("America/New_York").as_unit(asked)
    table = MinuteTable(frame, "table", [], None)
    assert_allclose(table.at(bars, frame.columns)[:, 0], [np.nan, 1, 2, np.nan, 4, np.nan])
    assert np.isnan(table.at(bars + pd.Timedelta(1, asked), frame.columns)).all()


def test_a_benchmark_on_some_days_only(minutes, run):
    some_days = fk.benchmark_forecasts(minutes.iloc[np.r_[50:100, 150:200]], window=10)
    expected = fk.evaluate_forecasts(run, "ar").groups.loc[some_days.sessions]
    assert_frame_equal(fk.evaluate_forecasts(run, some_days).groups, expected)


def test_forecasts_that_differ_by_rounding_are_constant(minutes, run):
    forecasts = run.forecasts
    forecasts.iloc[:, 0] = np.where(np.arange(len(forecasts)) % 2, 0.3, 0.1 + 0.2)
    rival = fk.benchmark_forecasts(run)
    ours = fk.evaluate_forecasts(forecasts, rival, returns=minutes)
    assert ours.omitted["a constant forecast"] == 6
    assert (trailing_std(forecasts.to_numpy(), 5)[5:, 0] == 0).all()


@pytest.mark.parametrize("window", [2, 5, 20, 41])
def test_trailing_std(backend, window):
    values = np.random.default_rng(0).normal(size=(40, 3))
    values[7, 0], values[3, 1], values[:, 2] = np.nan, 1e12, values[:, 2] + 1e6
    expected = [values[t - window : t].std(0) if t >= window else [np.nan] * 3 for t in range(40)]
    assert_allclose(trailing_std(values, window), expected, rtol=1e-9)


def test_strategy_follows_its_formula(backend, minutes, run, saved):
    rng = np.random.default_rng(0)
    quotes = pd.DataFrame(rng.uniform(0, 6e-4, minutes.shape), minutes.index, minutes.columns)
    quotes.iloc[40, 0] = np.nan
    ours = fk.forecast_strategy(run, spread=quotes.iloc[::-1, ::-1], volatility_window=5)
    day = next(run.days()).index
    f, r, cost = run.forecasts.loc[day], minutes.loc[day].fillna(0), quotes.shift().loc[day]
    signals = f / f.rolling(5).std().shift().replace(0, np.nan)
    expected = {}
    for version, g, paid in [
        ("no_spread", signals, 0),
        ("gross", signals.where(f.abs() > cost), 0),
        ("net", signals.where(f.abs() > cost), cost),
    ]:
        weights = g.div(g.abs().sum(axis=1), axis=0)
        expected[version] = (weights * r - weights.abs() * paid).sum(axis=1)[17:]
    assert_allclose(ours.returns.loc[day[17] : day[-1]], pd.DataFrame(expected), atol=1e-15)
    assert_allclose(ours.daily.iloc[0], pd.DataFrame(expected).sum())
    assert "had no spread" in ours.summary() and "counts as 0" in ours.summary()
    daily = fk.forecast_strategy(
        saved, spread=lambda session: quotes.loc[str(session.date())], volatility_window=5
    )
    assert_frame_equal(daily.tidy(), pickle.loads(pickle.dumps(ours)).tidy())
    assert len(ours.plot(Figure().subplots()).get_legend().get_texts()) == 3


def test_spreads_as_a_number_or_by_stock(backend, minutes, run):
    free = fk.forecast_strategy(run, volatility_window=5)
    assert_allclose(free.returns.net, free.returns.no_spread)
    number = fk.forecast_strategy(run, spread=2e-4, volatility_window=5)
    assert_allclose(number.returns.gross - number.returns.net, 2e-4 * (number.positions > 0))
    series = fk.forecast_strategy(run, spread=pd.Series(2e-4, minutes.columns), volatility_window=5)
    assert_frame_equal(series.returns, number.returns)
    assert not fk.forecast_strategy(run, spread=1, volatility_window=5).returns.net.any()


def test_a_later_halt_changes_no_position(backend, minutes, run):
    halted, flat = minutes.copy(), minutes.copy()
    halted.iloc[30, 0], flat.iloc[30, 0] = np.nan, 0
    one, other = (
        fk.forecast_strategy(run.forecasts, returns=r, volatility_window=5) for r in (halted, flat)
    )
    assert_frame_equal(one.returns, other.returns)


def test_bad_input(minutes, run):
    for call, message in [
        (lambda: fk.evaluate_forecasts(run.forecasts), "returns="),
        (lambda: fk.evaluate_forecasts(run, returns=minutes), "own returns"),
        (lambda: fk.evaluate_forecasts(run, "ar3"), "Did you mean 'ar'"),
        (lambda: fk.evaluate_forecasts(run, by="week"), "by="),
        (lambda: fk.evaluate_forecasts(run, run), "collinear"),
        (lambda: fk.evaluate_forecasts(run, minutes.shift(freq="365D")), "no bar has both"),
        (lambda: fk.evaluate_forecasts(run, minutes.add_prefix("x")), "match none"),
        (lambda: fk.forecast_strategy(run, spread=-minutes.abs()), "share of the price"),
        (lambda: fk.forecast_strategy(run, spread=5), "spread"),
        (lambda: fk.forecast_strategy(run, volatility_window=45), "46 forecasts in a row"),
    ]:
        with pytest.raises(fk.InputError, match=message):
            call()
    with pytest.warns(fk.FactorkitWarning, match="No position"):
        fk.forecast_strategy(run, spread=minutes.abs().shift(freq="365D"))


@settings(max_examples=60)
@example(bars=24, stocks=30, size=1e-3, layout="float32", coarse=False)
@given(
    bars=st.sampled_from([0, 1, 9, 24, 24]),
    stocks=st.sampled_from([0, 1, 3, 30]),
    size=st.sampled_from([1e-3, 1e-3, 1e-3, 0, np.nan, 1e300, 1e-300, 1e90, 1e-160]),
    layout=st.sampled_from(["strided", "read-only", "float32"]),
    coarse=st.booleans(),
)
@pytest.mark.filterwarnings("ignore::factorkit.errors.FactorkitWarning")
def test_extreme_minutes(backend, may_refuse, bars, stocks, size, layout, coarse):
    values = np.random.default_rng(bars).random((2 * bars, stocks))
    values = (values > 0.8 if coarse else values) * size
    with np.errstate(over="ignore"):
        values = (values.astype(np.float32) if layout == "float32" else values)[::2]
    values.flags.writeable = layout != "read-only"
    times = pd.date_range("2020-01-02 10:00", periods=bars, freq="min")
    table = pd.DataFrame(values, times, copy=False)
    news = pd.DataFrame({"id": 0, "time": times[::2], "score": size * np.arange(bars)[::2]})

    @functools.cache
    def rolled():
        return fk.rolling_lasso(table, window=7, lags=1, penalty=0.5, relative=True)

    calls = [
        lambda: fk.benchmark_forecasts(table, "bic", window=7),
        lambda: fk.evaluate_forecasts(rolled()),
        lambda: fk.evaluate_forecasts(table[::-1].set_axis(times), table.shift(), returns=table),
        lambda: fk.forecast_strategy(table.shift(), returns=table, volatility_window=2),
        lambda: fk.predictor_usage(rolled()),
        lambda: fk.news_regression(rolled(), news, entity="id", time="time", scores="score"),
        lambda: fk.news_regression(rolled(), news, entity="id", time="time", form="pairs"),
        lambda: fk.news_regression(rolled(), news, entity="id", time="time", form="event"),
    ]
    for number, call in enumerate(calls):
        if (bars, size, coarse) == (24, 1e-3, False) and stocks > 1 and number < 5:
            call()
        with may_refuse(number, answers=1):
            assert call().summary().to_text()


def test_tables_without_times_must_match_in_length(minutes):
    returns = minutes.to_numpy()[:50]
    run = fk.rolling_lasso(returns, window=10, lags=2, penalty=0.5, relative=True)
    whole = run.forecasts.to_numpy()
    assert fk.evaluate_forecasts(whole, run.forecasts[12:] ** 2, returns=returns).nobs
    for call in (
        lambda: fk.evaluate_forecasts(whole[12:], returns=returns),
        lambda: fk.evaluate_forecasts(run, whole[12:]),
        lambda: fk.benchmark_forecasts(run, factors=returns[12:, :1]),
        lambda: fk.forecast_strategy(run, spread=np.abs(returns[12:])),
    ):
        with pytest.raises(fk.InputError, match="38 rows with no times"):
            call()
