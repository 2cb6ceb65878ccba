"""Flat, repeated, tied and missing columns, which are the norm in real minutes."""

import numpy as np
import pandas as pd
import pytest

import factorkit as fk
from factorkit.lasso.intraday import Status, minute

pytestmark = pytest.mark.usefixtures("backend")


def noise(rows=31, stocks=8, seed=0):
    values = np.random.default_rng(seed).normal(size=(rows, stocks)) * 1e-4
    return pd.DataFrame(values, columns=list("abcdefghijklmnop"[:stocks]))


def followed(returns, leader):
    """With a target that follows `leader` by one bar."""
    return returns.assign(
        y=returns[leader].shift(fill_value=0) + 0.1 * noise(len(returns), 1, 9)["a"]
    )


def test_constant_columns_get_no_slope_and_change_nothing(oracle):
    returns = noise(stocks=16, rows=33)
    # The computed variance of thirty 0.1s is not 0. The last value is outside the window.
    padded = returns.assign(x=0.0, y=0.1, z=[0.3] * 32 + [5.0])
    live = oracle.fitted(padded, targets=returns.columns)
    assert live.latest.forecasts.equals(oracle.fitted(returns).latest.forecasts)
    assert set(live.latest.coefficients()["predictor"]) <= set(returns.columns)


def test_a_column_that_varies_in_its_last_bit_is_used(oracle):
    steps = np.sign(noise()["a"])
    returns = followed(noise().assign(a=steps * 1e-4), "a")
    plain = oracle.fitted(returns, lags=1, targets=["y"]).latest
    shifted = oracle.fitted(returns.assign(a=1.5 + steps * 2.0**-52), lags=1, targets=["y"]).latest
    assert shifted.forecasts["y"] == pytest.approx(plain.forecasts["y"], rel=1e-10)


@pytest.mark.parametrize("rule", ["min", "1se"])
def test_columns_and_targets_that_are_constant_in_one_training_fold(oracle, rule):
    returns = noise()
    returns["a"] = np.r_[np.zeros(12), 3e-4, -1e-4, np.zeros(17)]  # moves within one fold only
    returns["y"] = np.r_[np.zeros(13), 2e-4, 1e-4, np.zeros(16)]
    returns["b"] += 2 * returns["a"].shift(fill_value=0)
    live = oracle.fitted(returns, lags=1, penalty=rule)
    for target in (1, 8):
        penalty, forecast = oracle.lars_cv(returns, target, 30, 1, np.arange(30) // 3, rule)
        assert live.latest.penalties.iloc[target] == pytest.approx(penalty, rel=1e-10)
        assert live.latest.forecasts.iloc[target] == pytest.approx(forecast, rel=1e-8)


def test_copies_share_their_slope_equally_and_are_reported(oracle):
    returns = followed(noise(), "a")
    options = {"lags": 1, "penalty": 0.3, "relative": True, "targets": ["y"]}
    alone = oracle.fitted(returns, **options).latest.coefficients().set_index("predictor")["coef"]
    copied = returns.assign(p=-2 * returns["a"], q=5 * returns["a"] + 0.01)
    copied.loc[30, ["p", "q"]] = 7e-4, 0.0103  # only the forecast row tells them apart
    live = oracle.fitted(copied, **options)
    slopes = live.latest.coefficients().set_index("predictor")
    np.testing.assert_allclose(
        slopes["coef"][["a", "p", "q"]], alone["a"] / 3 / np.array([1, -2, 5])
    )
    assert slopes["group"][["a", "p", "q"]].nunique() == 1
    assert live.latest.status["y"] == Status.OK
    assert oracle.optimality_gap(live, copied) < 1e-9


def test_copies_are_found_again_in_each_fold():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6, 2))
    x[:4, 1] = -3 * x[:4, 0]  # copies only once the last two rows are held out
    y = x[:, 0] + 0.1 * rng.normal(size=6)
    series = np.concatenate([*x.T, y, np.zeros(40)])
    settings = fk.LassoForecaster("a", window=6, lags=1, folds=3).settings
    design = minute.build_design(series, np.array([0, 6]), settings)
    assert [fold.copies[0] for fold in (design.whole, *design.folds)] == [-1, -1, -1, 1]

    last_fold = design._replace(folds=design.folds[2:] * 2, ratios=np.ones(1))
    sums = minute.error_sums(last_fold, np.array([12]), np.array([0.1]), np.zeros(1, np.int8))
    z = (x - x[:4].mean(axis=0)) / x[:4].std(axis=0)
    slope = z[:4, 0] @ y[:4] / 4 - 0.1
    misses = y[4:] - y[:4].mean() - slope * (z[4:, 0] - z[4:, 1]) / 2
    assert sums[0].item() * 0.1**2 == pytest.approx(2 * misses @ misses)


def test_a_tie_is_flagged_and_settled_by_label(oracle):
    # a + b = c + d, and all four are equally close to the target.
    moves = {"a": [0, 1], "b": [2, 3], "c": [0, 2], "d": [1, 3], "y": [1, 2, 3, 4]}
    returns = pd.DataFrame({name: np.isin(np.arange(31), at) * 1e-4 for name, at in moves.items()})
    returns.iloc[-1, :4] = [1e-4, 2e-4, -3e-4, 5e-4]
    options = {"lags": 1, "penalty": 0.2, "relative": True, "targets": ["y"]}
    live = oracle.fitted(returns, **options)
    assert live.latest.status["y"] == Status.NOT_UNIQUE
    assert oracle.optimality_gap(live, returns) < 1e-9
    reordered = oracle.fitted(returns[list("ydcba")], **options)
    assert reordered.latest.forecasts.equals(live.latest.forecasts)


def test_flat_targets_and_windows_without_predictors_forecast_the_mean(oracle):
    latest = oracle.fitted(noise().assign(a=0.1, b=0.0), lags=1).latest
    assert latest.forecasts[["a", "b"]].tolist() == [0.1, 0.0]
    assert latest.status[["a", "b", "c"]].tolist() == [Status.CONSTANT, Status.CONSTANT, Status.OK]
    assert not latest.coefficients()["target"].isin(["a", "b"]).any()
    for penalty in ("min", 1e-6):
        lonely = oracle.fitted(np.r_[np.zeros(32), 3e-4][:, None], penalty=penalty).latest
        assert lonely.forecasts[0] == pytest.approx(1e-5)
        assert lonely.status[0] == Status.CONSTANT


@pytest.mark.parametrize("options", [{"penalty": 1.0}, {"penalty": 1.0, "relative": True}])
def test_a_penalty_at_or_above_the_top_gives_the_null_model(oracle, options):
    latest = oracle.fitted(noise(), lags=1, **options).latest
    assert latest.coefficients().empty
    np.testing.assert_allclose(latest.forecasts, noise().iloc[1:].mean())


def test_a_flat_cv_curve_takes_the_largest_penalty(oracle):
    # Each fold either sees a flat target or a flat predictor, so no penalty changes its error.
    returns = pd.DataFrame({"a": np.eye(31)[28], "y": np.eye(31)[29] + np.eye(31)[30]})
    returns.loc[29, "y"] = 0
    live = oracle.fitted(returns, lags=1, targets=["y"])
    top = oracle.fitted(returns, lags=1, targets=["y"], penalty=1.0, relative=True)
    assert live.latest.penalties["y"] == top.latest.penalties["y"] > 0
    assert live.latest.coefficients().empty


def test_exact_fits_and_full_active_sets(oracle):
    returns = fk.simulate.minute_returns(minutes=11, stocks=200).returns
    returns["y"] = -2 * returns["S00003"].shift(fill_value=0)
    live = oracle.fitted(returns, window=10, lags=1, penalty=1e-5, relative=True)
    counts = live.latest.coefficients()["target"].value_counts()
    assert (counts.max(), counts["y"]) == (9, 1)
    assert oracle.optimality_gap(live, returns) < 1e-9


def test_a_halt_leaves_out_the_columns_that_it_touches(oracle):
    returns = followed(noise(80), "a")
    returns.loc[40, "a"] = np.nan
    options = {"penalty": 0.01, "relative": True}
    run = fk.rolling_lasso(returns, **options)
    assert np.flatnonzero(run.status["a"] == Status.MISSING).tolist() == list(range(41, 71))
    assert run.forecasts.iloc[33:].isna().equals(run.status.iloc[33:] == Status.MISSING)
    for bar in (41, 42, 43, 71, 72, 73, 74):
        live = oracle.fitted(returns.iloc[:bar], **options)
        assert oracle.optimality_gap(live, returns.iloc[:bar]) < 1e-9
    without = fk.rolling_lasso(returns.drop(columns="a"), window=30, **options).forecasts
    assert run.forecasts.drop(columns="a").iloc[43:72].equals(without.iloc[43:72])


def test_zero_filling_is_opt_in():
    returns = noise(40)
    returns.iloc[35, 2] = np.nan
    filled = fk.rolling_lasso(returns, missing="zero")
    assert filled.forecasts.equals(fk.rolling_lasso(returns.fillna(0)).forecasts)
    assert np.isnan(filled.returns.iloc[35, 2])


@pytest.mark.parametrize("value", [np.inf, -np.inf, 1e300])
def test_infinite_returns_are_refused(value):
    returns = noise()
    returns.iloc[5, 2] = value
    with pytest.raises(fk.InputError, match="'c' has a return of"):
        fk.rolling_lasso(returns)
    for row in (returns.iloc[5], returns.to_numpy()[5]):
        with pytest.raises(fk.InputError, match="'c' has a return of"):
            fk.LassoForecaster(returns.columns).update(row)


def test_a_stock_joins_after_enough_returns_and_not_before():
    returns = followed(noise(60), "a")
    returns.loc[:9, "a"] = np.nan
    run = fk.rolling_lasso(returns, penalty=0.3, relative=True)
    without = fk.rolling_lasso(returns.drop(columns="a"), penalty=0.3, relative=True)
    assert run.forecasts["a"].first_valid_index() == 43
    assert run.status["a"][42] == Status.WARMING_UP
    assert run.forecasts.drop(columns="a").iloc[:43].equals(without.forecasts.iloc[:43])
    assert "a" in set(run.coefficients(43).query("target == 'y'")["predictor"])


@pytest.mark.parametrize("options", [{}, {"penalty": 0.01, "relative": True}])
def test_the_step_limit_gives_a_flag_and_no_number(oracle, monkeypatch, options):
    monkeypatch.setattr(minute, "MOST_STEPS_PER_ROW", 0.4)
    latest = oracle.fitted(noise(33, 16), **options).latest
    assert (latest.status == Status.FAILED).all()
    assert latest.forecasts.isna().all()
    assert latest.coefficients().empty
