import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest

import factorkit as fk
from factorkit.lasso.intraday import Status, window


def replay(live, returns, prepare=False):
    """Each forecast under the time of the bar that led to it."""
    rows = {}
    for time, row in returns.iterrows():
        if prepare:
            live.prepare()
        rows[time] = live.update(row, time=time)
    return pd.DataFrame(rows).T


def with_gaps(minutes):
    returns = minutes.copy()
    returns.iloc[:4, 0] = returns.iloc[20, 3] = returns.iloc[30:45, 5] = np.nan
    return returns.drop(returns.index[[1, 62, 63]])


@pytest.mark.parametrize("prepare", [False, True])
@pytest.mark.parametrize("missing", ["skip", "zero"])
def test_live_equals_rolling_to_the_bit(backend, minutes, missing, prepare):
    returns, options = with_gaps(minutes), {"window": 9, "lags": 2, "folds": 3, "missing": missing}
    ahead = replay(fk.LassoForecaster(returns.columns, **options), returns, prepare)
    ahead.index += pd.Timedelta("1min")
    rolling = fk.rolling_lasso(returns, **options).forecasts
    common = rolling.index.intersection(ahead.index)
    assert len(common) == len(rolling) - 4  # less each opening bar and each one after a gap
    assert rolling.loc[common].notna().sum().sum() > 400
    np.testing.assert_array_equal(ahead.loc[common], rolling.loc[common])


def test_the_first_forecast_of_each_day_needs_window_plus_lags_bars(minutes):
    ahead = replay(fk.LassoForecaster(minutes.columns), minutes)
    assert ahead.notna().all(axis=1).tolist() == ([False] * 32 + [True] * 13) * 2


def test_every_kind_of_row_gives_the_same_forecast(oracle, minutes):
    row = minutes.iloc[33]
    kinds = [row, row[::-1], row.to_dict(), row.to_numpy(), row.tolist(), row.astype("Float64")]
    answers = [oracle.fitted(minutes.iloc[:33]).update(k) for k in [*kinds, pl.Series(row.values)]]
    assert all(answer.equals(answers[0]) for answer in answers)
    assert answers[0].index.equals(minutes.columns)
    lacking = oracle.fitted(minutes.iloc[:33])
    assert lacking.update(row.iloc[1:]).isna().tolist() == [True] + [False] * 11
    assert lacking.latest.status.iloc[0] == Status.MISSING


def test_a_warm_start_equals_the_updates(minutes):
    returns = with_gaps(minutes)
    options = {"window": 9, "folds": 3, "targets": ["S00007", "S00001"]}
    ahead = replay(fk.LassoForecaster(returns.columns, **options), returns)
    live = fk.LassoForecaster(returns.columns, **options)
    np.testing.assert_array_equal(live.warm_start(returns.iloc[:-3, ::-1]), ahead.iloc[-4])
    live.prepare()
    restored = pickle.loads(pickle.dumps(live))
    np.testing.assert_array_equal(replay(restored, returns.iloc[-3:]), ahead.iloc[-3:])
    everything = fk.rolling_lasso(returns, window=9, folds=3).forecasts
    np.testing.assert_array_equal(everything[options["targets"]].iloc[-1], ahead.iloc[-2])


def test_assets_come_and_go(oracle, minutes):
    day, options = minutes.iloc[:45], {"window": 9, "folds": 3}
    live = oracle.fitted(day.iloc[:20, 1:], **options)
    live.prepare()
    live.add_assets(["S00000"])
    live.remove_assets(["S00004"])
    rest = day.drop(columns="S00004")
    ahead = replay(live, rest.iloc[20:-1])
    rest.iloc[:20, 0] = np.nan
    expected = fk.rolling_lasso(rest, **options).forecasts.iloc[21:]
    assert ahead["S00000"].notna().sum() == 13
    np.testing.assert_array_equal(ahead[rest.columns], expected)


def test_threads_do_not_change_an_update(backend, oracle):
    returns = fk.simulate.minute_returns(minutes=33, stocks=150).returns
    one, two = (oracle.fitted(returns, threads=threads).latest for threads in (1, 2))
    assert one.forecasts.equals(two.forecasts)
    assert one.coefficients().equals(two.coefficients())


def test_memory_stays_flat_over_a_day():
    returns = fk.simulate.minute_returns(stocks=50).returns.to_numpy()
    live = fk.LassoForecaster(range(50), penalty=0.5, relative=True)
    sizes = []
    tracemalloc.start()
    for part in np.split(returns, 3):
        for row in part:
            live.prepare()
            live.update(row)
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[2] - sizes[1] < 20_000


@pytest.mark.parametrize(
    ("row", "time", "message"),
    [
        (np.zeros(12), "2020-01-02 10:05", "not after the last"),
        (np.zeros(12), "2020-01-01 11:00", "not after the last"),
        (np.zeros(12), "2020-01-02 10:06:30", "whole number of bars"),
        (np.zeros(12), "2020-01-02 10:05:30", "whole number of bars"),
        (np.zeros(12), "2020-01-02 10:06Z", "time zone"),
        (np.zeros(12), 17, "not a time"),
        (np.zeros(11), "2020-01-03 10:06", "11 returns and there are 12"),
        (np.zeros((2, 12)), None, "warm_start"),
        ({"S0001": 0.0}, None, "Did you mean"),
        (pd.Series(0.0, ["S00001"] * 2), None, "given twice"),
        ({"S00001": -99.0}, None, "vendor's code"),
        (["text"] * 12, None, "should hold numbers"),
    ],
)
def test_a_bad_bar_is_refused_and_changes_nothing(oracle, minutes, row, time, message):
    live = oracle.fitted(minutes.iloc[:35])
    with pytest.raises(fk.InputError, match=message):
        live.update(row, time=time)
    expected = oracle.fitted(minutes.iloc[:36]).latest.forecasts
    assert live.update(minutes.iloc[35], time=minutes.index[35]).equals(expected)


@pytest.mark.parametrize("timed", [False, True])
def test_an_interrupted_update_can_be_repeated(oracle, minutes, monkeypatch, timed):
    def interrupt(*_):
        raise KeyboardInterrupt

    live, time = oracle.fitted(minutes.iloc[:35]), minutes.index[35] if timed else None
    live.prepare()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(window, "fit_targets", interrupt)
        live.update(-minutes.iloc[35], time=time)
    expected = oracle.fitted(minutes.iloc[:36]).latest.forecasts
    assert live.update(minutes.iloc[35], time=time).equals(expected)


def test_a_prepared_update_builds_no_design(oracle, minutes, monkeypatch):
    live = oracle.fitted(with_gaps(minutes).iloc[:40], window=9, folds=3)
    live.prepare()
    monkeypatch.setattr(window, "build_design", None)
    assert live.update(with_gaps(minutes).iloc[40]).count() == 11


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"assets": ["a", "a"]}, "twice"),
        ({"assets": 5}, r"range\(5\)"),
        ({"assets": []}, "at least one"),
        ({"window": 1}, "window"),
        ({"lags": 0}, "lags"),
        ({"folds": 31}, "folds"),
        ({"folds": [0, 1]}, "one label per row"),
        ({"penalty": "1SE"}, "Did you mean '1se'"),
        ({"penalty": 0}, "penalty"),
        ({"relative": True}, "needs a number"),
        ({"penalty": 0.5, "relative": "no"}, "relative='no' is not one of"),
        ({"targets": ["z"]}, "not among the assets"),
        ({"missing": "drop"}, "missing"),
        ({"bar": 60}, "length of time"),
        ({"assets": range(6000), "lags": 1000}, "limit"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(fk.InputError, match=message):
        fk.LassoForecaster(**{"assets": ["a", "b"]} | options)


@pytest.mark.parametrize(
    ("call", "flag"),
    [
        (fk.prices_to_returns, "log"),
        (fk.online_lasso, "log"),
        (fk.online_lasso, "keep_predictors"),
        (fk.rolling_lasso, "keep_predictors"),
        (fk.evaluate_forecasts, "keep_groups"),
        (lambda prices, log: fk.LassoForecaster(["a"]).warm_start(prices, log=log), "log"),
        (lambda prices, log: fk.LassoForecaster(["a"]).update_prices([1.0], log=log), "log"),
        (lambda prices, extend: fk.forecast_dataset(prices, "unused", extend=extend), "extend"),
    ],
)
def test_a_word_is_not_taken_for_true(call, flag):
    with pytest.raises(fk.InputError, match=f"{flag}='no' is not one of"):
        call(pd.DataFrame({"a": [1.0, 2.0]}), **{flag: "no"})


def test_a_skipped_bar_is_reported(oracle, minutes):
    live = oracle.fitted(minutes.iloc[:35])
    assert live.update(minutes.iloc[37], time=minutes.index[37]).isna().all()
    assert "2 skipped bars" in live.latest.summary()
    assert "Bars in this session: 38" in repr(live)


@pytest.mark.parametrize("options", [{}, {"log": True, "max_stale": 2}, {"max_stale": 0}])
def test_live_prices_equal_the_backtest_across_midnight(market, assert_replays, options):
    returns = market(days=2, minutes=70, stocks=5).shift(14, "h")
    prices = (100 * (1 + returns).cumprod()).mask(returns.abs() < 1e-4)
    prices.iloc[:5, 0] = prices.iloc[40:45, 2] = np.nan
    prices = prices.drop(prices.index[[1, 90, 91]])
    sessions = pd.Series((prices.index + pd.Timedelta("6h")).date, prices.index)
    with pytest.warns(fk.FactorkitWarning, match="3 skipped"):
        backtest = fk.prices_to_returns(prices, sessions=sessions, **options)
    model = {"window": 6, "lags": 2, "folds": 3}
    live, batch = (
        fk.LassoForecaster(prices.columns, **model),
        fk.rolling_lasso(backtest, sessions=sessions, **model),
    )
    assert batch.forecasts.loc["2024-01-03 00:01"].notna().any()
    assert_replays(
        lambda time: live.update_prices(
            prices.loc[time].dropna(), time=time, session=sessions[time], **options
        ),
        batch,
    )


@pytest.mark.parametrize("log", [False, True])
def test_prices_go_on_from_bars_and_from_added_assets(minutes, log):
    prices = 100 * (1 + minutes.iloc[:45]).cumprod()
    prices.iloc[18:21, 3] = prices.iloc[:20, 0] = np.nan
    live = fk.LassoForecaster(prices.columns[1:], window=9, folds=3)
    started = live.warm_start(fk.read_bars(prices.iloc[:20, 1:]), log=log)
    live.add_assets(["S00000"])
    for time, row in prices.iloc[20:-1].iterrows():
        ahead = live.update_prices(row, time=time, log=log)
    source = fk.prices_to_returns(prices, log=True) if log else fk.read_bars(prices)
    batch = fk.rolling_lasso(source, window=9, folds=3)
    np.testing.assert_array_equal(started, batch.forecasts.iloc[20, 1:])
    assert ahead.notna().all()
    np.testing.assert_array_equal(ahead[prices.columns], batch.forecasts.iloc[-1])


def test_daily_rows_of_one_session_are_neighbours(minutes):
    days = minutes.iloc[:20].set_axis(pd.bdate_range("2020-01-01", periods=20))
    live = fk.LassoForecaster(days.columns, window=9, folds=3)
    for time, row in days.iloc[:-1].iterrows():
        ahead = live.update(row, time=time, session="all")
    batch = fk.rolling_lasso(days, window=9, folds=3, sessions=["all"] * 20)
    assert ahead.notna().all() and ahead.equals(batch.forecasts.iloc[-1])


def refusal_of_prices(kind):
    if kind is fk.LassoForecaster:
        return pytest.warns(fk.FactorkitWarning, match="refused.*update_prices")
    return pytest.raises(fk.InputError, match="look like prices.*update_prices")


@pytest.mark.parametrize("kind", [fk.LassoForecaster, fk.OnlineLasso])
@pytest.mark.parametrize(("level", "bars"), [(100, 1), (1, 5), (0.007, 6)])
def test_prices_passed_as_returns_are_refused(minutes, kind, level, bars):
    prices = level * (1 + minutes).cumprod()
    live = kind(prices.columns)
    with refusal_of_prices(kind):
        assert replay(live, prices.iloc[:bars]).isna().all(axis=None)
    for call in (live.warm_start, fk.online_lasso, fk.rolling_lasso):
        with pytest.raises(fk.InputError, match="look like prices"):
            call(prices)


@pytest.mark.parametrize("kind", [fk.LassoForecaster, fk.OnlineLasso])
def test_large_returns_are_not_taken_for_prices(minutes, kind):
    live = kind(minutes.columns)
    replay(live, 100 * minutes.iloc[:20])  # in percent
    live.update(np.full(12, 1.5))
    with refusal_of_prices(kind):
        live.update(np.full(12, 250.0))
    with pytest.raises(fk.InputError, match="must be positive"):
        live.update_prices(minutes.iloc[0])


def test_a_forecast_far_outside_the_targets_range_is_flagged():
    """A thin predictor ticks twice before the target moves, and then jumps."""
    returns = pd.DataFrame({"liquid": np.random.default_rng(1).normal(0, 2e-4, 40), "thin": 0.0})
    returns.iloc[[14, 24], 1], returns.iloc[[15, 25], 0] = 1e-4, 1.5e-3
    returns.iloc[38, 1] = -0.013
    run = fk.rolling_lasso(returns, targets=["liquid"])
    assert run.forecasts.iloc[-1, 0] < -0.1
    assert run.status["liquid"].iloc[-3:].tolist() == [Status.OK, Status.OK, Status.OUT_OF_RANGE]
    assert run.summary().facts["Forecasts"] == 7
