"""The online LASSO: live against batch, and what its forecasts may and may not depend on."""

import contextlib
import pickle
import signal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import factorkit as fk
from factorkit.lasso.intraday import Status
from factorkit.lasso.intraday.online import learning


def r_squared(run):
    realised = run.returns.to_numpy()
    return 1 - np.nansum((realised - run.forecasts.fillna(0).to_numpy()) ** 2) / np.nansum(
        realised**2
    )


@pytest.fixture(scope="module")
def returns(market):
    """With a late listing, a gap, a halt, a delisting, and skipped bars in short and long runs."""
    returns = market(days=3, minutes=120, stocks=8, pairs=2, lead=0.8)
    returns.iloc[:130, 5] = returns.iloc[20, 3] = returns.iloc[150:175, 6] = np.nan
    returns.iloc[230:, 7] = np.nan
    return returns.drop(returns.index[[1, 62, 63, *range(300, 320)]])


@pytest.fixture(scope="module")
def run(returns):
    return fk.online_lasso(returns)


@pytest.mark.parametrize(("prepare", "horizon"), [(False, 1), (True, 3)])
def test_live_equals_batch_to_the_bit(backend, returns, assert_replays, prepare, horizon):
    live = fk.OnlineLasso(returns.columns[::-1], horizon=horizon)

    def update(time):
        if prepare:
            live.prepare()
        return live.update(returns.loc[time], time=time)

    batch = fk.online_lasso(returns, horizon=horizon)
    assert_replays(update, batch)
    assert batch.predictor_counts.iloc[-1].sum() >= 1


@pytest.mark.parametrize("target", ["close-to-close", "open-to-close"])
def test_live_prices_equal_the_backtest_across_midnight(returns, as_bars, assert_replays, target):
    bars = as_bars(returns.shift(13, "h"), hours=("22:00", "06:00"))
    index = bars.close.mean(axis=1).pct_change(fill_method=None)
    options = {"target": target, "horizon": 2, "log": True}
    batch = fk.online_lasso(bars, predictors={"volume": bars.volume, "index": index}, **options)
    assert len(batch.sessions) == 3 and batch.bars is bars
    labels = ["index", *(f"volume:{asset}" for asset in returns)]
    live = fk.OnlineLasso(returns.columns, predictors=labels, **options)
    assert_replays(
        lambda time: live.update_prices(
            bars.close.loc[time].dropna(),
            time=time,
            session=bars.sessions[time],
            opens=bars.open.loc[time],
            predictors={"volume": bars.volume.loc[time], "index": index[time]},
        ),
        batch,
        first=1,  # live, it takes the third bar to show that the second was skipped
    )


def test_a_warm_start_equals_the_updates(returns, as_bars):
    bars = as_bars(returns)
    live = fk.OnlineLasso(returns.columns, targets=["S3", "S1"])
    live.update(returns.iloc[0])  # is forgotten
    ahead = live.warm_start(fk.read_bars(bars.close.iloc[:-2]))
    batch = fk.online_lasso(bars, targets=["S3", "S1"])
    assert_array_equal(ahead, batch.forecasts.iloc[-2])
    ahead = live.update_prices(bars.close.iloc[-2], time=bars.close.index[-2])
    assert_array_equal(ahead, fk.online_lasso(bars).forecasts[["S3", "S1"]].iloc[-1])
    slopes = batch.coefficients(bars.close.index[-1])
    pd.testing.assert_frame_equal(live.latest.coefficients().drop(columns="group"), slopes)
    assert len(slopes) > 0


def test_back_ends_agree(backend, returns, run):
    assert_allclose(fk.online_lasso(returns).forecasts, run.forecasts, rtol=0, atol=1e-7)


def test_threads_order_and_idle_columns_change_no_bit(returns, run, monkeypatch):
    monkeypatch.setattr(learning, "THREAD_CELLS", 1)
    idle = pd.DataFrame(np.nan, returns.index, [f"S{k}x" for k in range(40)])
    other = fk.online_lasso(returns.join(idle).iloc[::-1, ::-1], threads=3)
    assert_array_equal(other.forecasts.loc[returns.index, returns.columns], run.forecasts)
    table = pl.from_pandas(returns.reset_index())
    assert_array_equal(fk.online_lasso(table).forecasts, run.forecasts)


@pytest.mark.parametrize("horizon", [1, 20])
@pytest.mark.parametrize("row", [47, 118, 200])
def test_later_bars_change_no_earlier_forecast(returns, as_bars, row, horizon):
    def forecasts(table):
        options = {"target": "open-to-close", "predictors": "volume", "horizon": horizon}
        return fk.online_lasso(as_bars(table), **options).forecasts

    changed = returns.copy()
    changed.iloc[row:] *= -3
    before, after = forecasts(returns), forecasts(changed)
    assert_array_equal(before.iloc[: row + 1], after.iloc[: row + 1])
    assert not before.iloc[row + 2].equals(after.iloc[row + 2])


def test_units_and_signs_carry_through(returns, run):
    assert_array_equal(
        fk.online_lasso(-(2.0**-30) * returns).forecasts, -(2.0**-30) * run.forecasts
    )


def test_memory_crosses_nights_and_returns_do_not(run):
    _, second, _ = run.days()
    assert_array_equal(second.forecasts[0], [0, 0, 0, 0, 0, np.nan, 0, 0])
    assert (second.forecasts[1, :5] != 0).all()


def test_statuses_follow_listings_halts_and_delistings(run):
    status = run.status.reset_index(drop=True)  # three rows before each event were skipped
    assert status["S5"].loc[[127, 128]].tolist() == [Status.WARMING_UP, Status.OK]
    assert status["S6"].loc[[156, 157, 172, 173]].tolist() == [0, Status.MISSING, Status.MISSING, 0]
    assert (status["S7"].loc[240:] == Status.MISSING).all()
    assert run.forecasts.isna().equals(run.status.isin([Status.WARMING_UP, Status.MISSING]))
    assert run.summary().facts["Forecasts"] == run.forecasts.count().sum()


def test_assets_that_are_added_or_removed_match_the_batch(returns, run):
    live = fk.OnlineLasso(returns.columns.drop("S5"))
    live.warm_start(returns.iloc[:100].drop(columns="S5"))
    live.add_assets(["S5"])
    for time, row in returns.iloc[100:-1].iterrows():
        ahead = live.update(row, time=time)
    assert_array_equal(ahead[returns.columns], run.forecasts.iloc[-1])
    assert {"S0", "S2"} <= set(live.latest.coefficients()["predictor"])
    live.remove_assets(["S0"])
    assert live.update(returns.iloc[-1].drop("S0")).count() == 6
    slopes = live.latest.coefficients()
    assert ("S3", "S2") in set(zip(slopes["target"], slopes["predictor"], strict=True))
    assert "S0" not in set(slopes["predictor"])


def test_a_forecast_is_its_intercept_plus_its_predictors_terms(returns, run):
    for row in range(-15, 0):
        slopes = run.coefficients(returns.index[row])
        terms = slopes["coef"] * returns.iloc[row - 1][slopes["predictor"]].to_numpy()
        sparse = terms.groupby(slopes["target"]).sum().reindex(returns.columns, fill_value=0)
        assert_allclose(run.intercepts.iloc[row] + sparse, run.forecasts.iloc[row], atol=1e-9)
        assert sparse.any()


def test_the_realised_target_is_the_return_over_the_horizon(returns, as_bars):
    bars = as_bars(returns.iloc[120:230, :5])
    closes = bars.close.ffill()
    for target, start in (("close-to-close", closes.shift()), ("open-to-close", bars.open)):
        run = fk.online_lasso(bars, horizon=4, target=target)
        assert_allclose(run.returns, closes.shift(-3) / start - 1, atol=1e-14)
        assert_array_equal(run.bar_returns, bars.returns)
        assert (run.horizon, run.target, run.method) == (4, target, "online")


@pytest.mark.parametrize("stocks", [40, 160])
def test_planted_pairs_are_found_with_few_false_ones(market, stocks):
    run = fk.online_lasso(market(days=8, minutes=390, stocks=stocks, pairs=6, lead=0.15))
    slopes = run.coefficients(run.forecasts.index[-1])
    found = set(zip(slopes["target"], slopes["predictor"], strict=True))
    planted = {(f"S{2 * k + 1}", f"S{2 * k}") for k in range(6)}
    assert planted <= found and len(found - planted) <= 4
    pairs = fk.predictor_usage(run).pairs.head(6)
    assert set(zip(pairs["target"], pairs["predictor"], strict=True)) == planted


def test_another_series_is_found_in_its_own_units(market):
    returns = market(days=3, minutes=390, stocks=6)
    future = pd.Series(np.random.default_rng(1).normal(5e5, 1e5, len(returns)), returns.index)
    returns["S2"] += 1e-8 * (future.shift() - 5e5)
    run = fk.online_lasso(returns, predictors=future.rename("ES").iloc[::-1])
    slopes = run.coefficients(returns.index[-1]).set_index(["target", "predictor"])
    assert slopes.loc[("S2", "ES"), "coef"] == pytest.approx(1e-8, rel=0.35)
    assert r_squared(run) > 0.05 > 0.01 > r_squared(fk.online_lasso(returns))
    news = pd.DataFrame({"stock": ["S1", "S2"] * 20, "time": returns.index[400:1000:15]})
    assert fk.news_regression(run, news, entity="stock", time="time").nobs == 6 * (len(returns) - 1)


def test_bounce_is_forecast_nearly_as_well_as_by_the_true_model():
    shocks = np.random.default_rng(0).normal(0, 1e-3, (6001, 10))
    run = fk.online_lasso(shocks[1:] - 0.4 * shocks[:-1])
    assert 0.85 < r_squared(run) / (0.16 / 1.16) < 1.05


@pytest.mark.parametrize(("stocks", "horizon"), [(3, 1), (30, 1), (30, 5)])
def test_noise_costs_little_and_no_forecast_is_wild(market, stocks, horizon):
    returns = market(days=8, minutes=390, stocks=stocks, tails=3)
    run = fk.online_lasso(returns, horizon=horizon)
    assert r_squared(run) > -0.0015
    assert (run.forecasts.abs().max() < 2 * run.returns.std()).all()


def test_a_jump_in_a_trusted_predictor_gives_no_wild_forecast(market):
    returns = market(days=2, minutes=390, stocks=4, pairs=1, lead=3.0)
    returns.iloc[-2, 0] = 0.4
    assert 1 < fk.online_lasso(returns).forecasts.iloc[-1, 1] / returns["S1"].std() < 2.5


@pytest.mark.parametrize("factor", [0.01, 2, 100])
def test_a_bad_print_leaves_the_forecasts_their_size(backend, market, factor):
    returns = market(days=2, minutes=390, stocks=8, pairs=2, lead=0.8)
    prices = 100 * (1 + returns).cumprod()
    prices.iloc[300, 1] *= factor
    forecasts = fk.online_lasso(fk.prices_to_returns(prices)).forecasts["S1"]
    assert forecasts.abs().max() < 3 * returns["S1"].std()
    assert forecasts.iloc[-300:].corr(returns["S1"]) > 0.4


def test_a_day_of_noise_in_stocks_that_move_together_costs_little():
    random = np.random.default_rng(0)
    days = 1e-3 * (random.standard_t(4, (10, 390, 60)) + 1.5 * random.standard_t(4, (10, 390, 1)))
    assert np.mean([r_squared(fk.online_lasso(day)) for day in days]) > -0.0015


def test_percent_is_noted_where_it_would_be_compounded(returns):
    def kinds(table, **options):
        return {note.kind for note in fk.online_lasso(table, **options).notes}

    large = returns / returns.std()
    assert "percent" in kinds(large, horizon=2)
    assert "percent" not in kinds(large) | kinds(large, horizon=2, log=True)
    assert "percent" not in kinds(returns, horizon=2)


@pytest.mark.parametrize(
    ("name", "start", "least"),
    [
        ("us_minutes_2018.parquet", "2018-03-12", 0.0277),
        ("binance_minutes_2021.parquet", None, 0.0177),
        ("xetra_2018-03-21_close_1min.csv", None, 0.0024),
    ],
)
def test_real_bars_are_forecast_better_than_by_zero(reference_dir, name, start, least):
    run = fk.online_lasso(fk.read_bars(reference_dir / "data" / name), keep_predictors=False)
    realised, forecasts = run.returns.loc[start:], run.forecasts.loc[start:].fillna(0)
    assert 1 - np.nansum((realised - forecasts) ** 2) / np.nansum(realised**2) > least


def test_ctrl_c_waits_for_the_end_of_a_bar(returns, run, monkeypatch):
    live = fk.OnlineLasso(returns.columns)
    live.warm_start(returns.iloc[:-40])
    with monkeypatch.context() as patch:
        fit = learning.OnlineLesson._fit_sparse
        patch.setattr(
            learning.OnlineLesson,
            "_fit_sparse",
            lambda *given: (fit(*given), signal.raise_signal(signal.SIGINT)),
        )
        heard = 0
        for time, row in returns.iloc[-40:-1].iterrows():
            try:
                live.update(row, time=time)
            except KeyboardInterrupt:
                heard += 1
    assert heard > 3
    assert_array_equal(live.latest.forecasts, run.forecasts.iloc[-1])


def test_results_pickle_and_show_themselves(returns, run):
    live = fk.OnlineLasso(returns.columns)
    live.warm_start(returns.iloc[:-2])
    copy = pickle.loads(pickle.dumps(live))
    assert_array_equal(copy.update(returns.iloc[-2]), run.forecasts.iloc[-1])
    for result in (pickle.loads(pickle.dumps(run)), copy.latest):
        assert "Online LASSO" in result.summary() and len(result.tidy())
        assert result.plot().get_title()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 0}, "horizon"),
        ({"target": "open"}, "not one of"),
        ({"target": "open-to-close"}, "read_bars"),
        ({"half_life": 1}, "half_life"),
        ({"threshold": 0}, "threshold"),
        ({"predictors": "volume"}, "a field of Bars"),
        ({"predictors": np.zeros((5, 1))}, "5 rows"),
        ({"predictors": pd.Series([1.0], pd.to_datetime(["1999-01-04"]))}, "match none"),
        ({"window": 30}, "takes no window="),
    ],
)
def test_bad_options_are_refused(returns, options, message):
    with pytest.raises(fk.InputError, match=message):
        fk.online_lasso(returns, **options)


def test_a_refused_bar_changes_nothing(returns, run):
    live = fk.OnlineLasso(returns.columns)
    live.warm_start(returns.iloc[:-2])
    row, time = returns.iloc[-2], returns.index[-2]
    for bad in (
        {"returns": row, "time": returns.index[0]},
        {"returns": row.fillna(np.inf), "time": "2030-01-01"},
        {"returns": 50 + row, "time": time},
        {"returns": row, "time": "2030-01-01", "predictors": {"ES": 1.0}},
    ):
        with pytest.raises(fk.InputError):
            live.update(**bad)
    assert_array_equal(live.update(row, time=time), run.forecasts.iloc[-1])


def test_interest_and_a_rise_of_the_whole_market_are_not_taken_for_prices():
    random = np.random.default_rng(0)
    interest = 0.0012 + random.normal(0, 1e-6, (60, 60))
    percent = random.normal(0, 0.3, (60, 60))
    percent[30:33] = 2 + percent[30:33] / 100
    for returns in (interest, percent):
        live = fk.OnlineLasso(range(60))
        ahead = [live.update(row) for row in returns[:-1]]
        assert_array_equal(ahead, fk.online_lasso(returns).forecasts.iloc[1:])


def test_a_state_that_cannot_fit_is_refused_at_once():
    with pytest.raises(fk.InputError, match="GB of memory"):
        fk.OnlineLasso(range(500_000))


def test_extreme_input_gives_bounded_forecasts(backend):
    answered = []

    @settings(max_examples=30)
    @given(
        scale=st.sampled_from([0.0, 1e-300, 1e-160, 1e-3, 1e90, "mixed"]),
        shape=st.sampled_from([(2, 1), (70, 1), (70, 5)]),
        horizon=st.sampled_from([1, 7]),
        seed=st.integers(0, 9),
    )
    def check(scale, shape, horizon, seed):
        random = np.random.default_rng(seed)
        sizes = 10.0 ** random.integers(-300, 99, shape) if scale == "mixed" else scale
        values = np.maximum(random.normal(size=shape) * sizes, -0.9)
        values[random.random(shape) < 0.2] = [np.nan, 0][seed % 2]
        with contextlib.suppress(fk.InputError):
            run = fk.online_lasso(values, horizon=min(horizon, len(values) - 1), predictors=values)
            made = run.forecasts.to_numpy()[~run.status.isin([3, 4]).to_numpy()]
            assert (np.abs(made) <= 6 * np.nanmax(np.abs(values), initial=0)).all()
            answered.append(len(made))

    check()
    assert np.count_nonzero(answered) >= 24


def test_a_list_of_series_is_not_taken_for_fields_of_bars(returns, as_bars):
    with pytest.raises(fk.InputError, match="a dict of tables"):
        fk.online_lasso(as_bars(returns), predictors=[returns.mean(axis=1)])
