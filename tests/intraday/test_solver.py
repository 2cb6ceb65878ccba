"""The solver against scikit-learn, glmnet and the optimality conditions."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import factorkit as fk
from factorkit._kernels import use_backend
from factorkit.lasso.intraday import Status, minute
from factorkit.lasso.intraday.settings import check_settings


def simulated(stocks, rows, seed=1):
    return fk.simulate.minute_returns(minutes=rows, stocks=stocks, loading=0.4, seed=seed).returns


@pytest.mark.parametrize("share", [0.9, 0.5, 0.01])
def test_fixed_penalty_equals_lars_path_at_full_size(backend, oracle, share):
    returns = simulated(2200, 33)
    live = oracle.fitted(returns, penalty=share, relative=True, targets=returns.columns[:200])
    assert oracle.optimality_gap(live, returns) < 1e-9
    design, latest, y = oracle.window_arrays(returns, 30, 3)
    for target in range(3):
        penalty = live.latest.penalties.iloc[target]
        expected = oracle.lars_predictions(design, y[:, target], latest[None], [penalty]).item()
        assert abs(live.latest.forecasts.iloc[target] - expected) < 1e-8 * y[:, target].std()


@pytest.mark.parametrize("rule", ["min", "1se"])
@pytest.mark.parametrize(
    ("stocks", "window", "lags", "folds"),
    [
        (300, 30, 3, 10),
        (40, 31, 2, 4),
        (60, 12, 1, 12),  # one row a fold
        (100, 50, 1, 3),
        (90, 70, 2, 2),
        (6, 40, 2, 5),  # more rows than predictors
        (80, 20, 1, list("abcabbcaccbaabcbcaab")),
    ],
)
def test_cross_validation_equals_lars_path(backend, oracle, stocks, window, lags, folds, rule):
    returns = simulated(stocks, window + lags)
    options = {"window": window, "lags": lags, "folds": folds, "penalty": rule}
    live = oracle.fitted(returns, targets=returns.columns[:60], **options)
    assert oracle.optimality_gap(live, returns) < 1e-9
    labels = np.arange(window) * folds // window if isinstance(folds, int) else np.array(folds)
    busiest = live.latest.coefficients()["target"].value_counts().index[:1]
    for target in [0, *returns.columns.get_indexer(busiest)]:
        penalty, forecast = oracle.lars_cv(returns, target, window, lags, labels, rule)
        assert live.latest.penalties.iloc[target] == pytest.approx(penalty, rel=1e-10)
        assert live.latest.forecasts.iloc[target] == pytest.approx(forecast, rel=0, abs=1e-11)


@pytest.mark.parametrize(("name", "tolerance"), [("wide", 3e-4), ("tall", 1e-6)])
def test_equals_glmnet(backend, monkeypatch, name, tolerance):
    monkeypatch.setattr(minute, "HEADROOMS", [np.inf])  # whole curves
    glmnet_dir = Path(__file__).parents[1] / "lasso" / "data"
    expected = json.loads((glmnet_dir / "glmnet.json").read_text())[name]["lasso"]
    table = pd.read_csv(glmnet_dir / f"{name}.csv")
    new = pd.read_csv(glmnet_dir / f"{name}_new.csv").iloc[:1]
    columns = pd.concat([table.drop(columns="foldid"), new]).fillna(0).to_numpy()
    series = np.append(columns.T, np.zeros(300))
    starts = np.arange(columns.shape[1]) * len(columns)
    settings = check_settings(len(table), 1, table["foldid"], "min", False, "skip")
    penalties = np.array(expected["lambda"])
    design = minute.build_design(series, starts[1:], settings)
    design = design._replace(ratios=penalties / penalties[0])

    status = np.zeros(len(penalties), np.int8)
    fits = minute.solve(design, np.zeros(len(penalties), np.int64), penalties, False, status)
    curves = minute.cv_curves(
        design, minute.error_sums(design, starts[:1], penalties[:1], status[:1])
    )
    errors, std_errors = (curve[0] * penalties[0] ** 2 for curve in curves)
    pairs = [(fits.forecasts, np.array(expected["pred_new"])[:, 0])]
    pairs += [(fits.intercepts, expected["intercept"])]
    for ours, theirs in [*pairs, (errors, expected["cvm"]), (std_errors, expected["cvsd"])]:
        assert np.abs(ours - theirs).max() < tolerance * np.abs(theirs).max()
    chosen = penalties[list(minute.choose_penalties(errors, std_errors))]
    assert chosen.tolist() == [expected["lambda_min"], expected["lambda_1se"]]


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize(
    "options",
    [{}, {"penalty": 0.01, "relative": True}, {"penalty": 0.01, "relative": True, "window": 10}],
)
def test_real_windows_are_solved_exactly(backend, oracle, xetra_prices, options, log):
    returns = fk.prices_to_returns(xetra_prices, log=log)
    for end in range(42 + 30 * log, 510, 60 if options else 300):
        live = oracle.fitted(returns.iloc[:end], **options)
        assert oracle.optimality_gap(live, returns.iloc[:end]) < 1e-9
        assert (live.latest.status == Status.OK).sum() > 100
        assert not (live.latest.status == Status.FAILED).any()


@pytest.mark.parametrize("data", ["simulated", "real"])
def test_back_ends_agree_where_the_answer_is_unique(request, oracle, data):
    returns = simulated(150, 33)
    if data == "real":
        returns = fk.prices_to_returns(request.getfixturevalue("xetra_prices")).iloc[:300]
    answers = []
    for choice in ("native", "numba"):
        with use_backend(choice):
            answers.append(oracle.fitted(returns).latest)
    native, twin = answers
    assert native.status.equals(twin.status)
    gaps = (native.forecasts - twin.forecasts).abs() / returns.iloc[-30:].std()
    assert gaps[native.status == Status.OK].max() < 1e-8


@given(
    seed=st.integers(0, 10**6),
    window=st.integers(2, 45),
    stocks=st.sampled_from([1, 3, 30, 200]),
    kind=st.sampled_from(["ticks", "sparse", "near copies", "heavy tails", "one factor"]),
)
def test_awkward_windows_are_solved_exactly(backend, oracle, seed, window, stocks, kind):
    returns = awkward_returns(np.random.default_rng(seed), (window + 2, stocks), kind)
    for options in ({"folds": min(window, 3)}, {"penalty": 0.003, "relative": True}):
        live = oracle.fitted(returns, window=window, lags=2, **options)
        assert live.latest.forecasts.notna().all()
        assert oracle.optimality_gap(live, returns) < 1e-7


@pytest.mark.parametrize("seed", range(2))
def test_columns_that_differ_in_their_last_digits_are_solved_exactly(backend, oracle, seed):
    returns = awkward_returns(np.random.default_rng(seed), (47, 400), "near copies")
    live = oracle.fitted(returns, window=45, lags=2, penalty=0.003, relative=True)
    assert live.latest.forecasts.notna().all()
    assert oracle.optimality_gap(live, returns) < 1e-7


@pytest.mark.parametrize("digits", [8, 9, 10])
def test_near_copies_that_swap_places_at_the_same_time_do_not_fail(backend, oracle, digits):
    rng = np.random.default_rng(digits)
    returns = rng.normal(size=(33, 40))[:, rng.integers(0, 40, 200)]
    returns += rng.normal(size=returns.shape) * 10.0**-digits
    live = oracle.fitted(returns, penalty=0.003, relative=True)
    assert live.latest.forecasts.notna().all()
    assert oracle.optimality_gap(live, returns) < 1e-7
    assert oracle.fitted(returns, targets=range(0, 200, 4)).latest.forecasts.notna().all()


@pytest.mark.parametrize("headrooms", [minute.HEADROOMS, (0.5, 0.98, np.inf)])
@pytest.mark.parametrize(("window", "folds"), [(30, 10), (41, 3), (70, 10)])
def test_pruning_never_changes_the_choice_of_penalty(
    backend, monkeypatch, window, folds, headrooms
):
    returns = np.random.default_rng(window).standard_t(4, (150, window + 1))
    returns[:10, 1:] += 2 * returns[-10:, :-1]  # these targets' best penalties lie far down
    series = np.append(returns, np.zeros(100))
    starts = np.arange(150) * (window + 1)
    settings = check_settings(window, 1, folds, "min", False, "skip")
    design, targets = minute.build_design(series, starts, settings), starts[:40] + 1
    status = np.zeros(40, np.int8)
    tops = minute.solve(design, targets, np.ones(40), True, status).penalties

    def curves(headrooms):
        monkeypatch.setattr(minute, "HEADROOMS", headrooms)
        return minute.cv_curves(design, minute.error_sums(design, targets, tops, status))

    whole, pruned = curves([np.inf]), curves(headrooms)
    choices = minute.choose_penalties(*whole)
    np.testing.assert_array_equal(minute.choose_penalties(*pruned), choices)
    needed = np.arange(len(design.ratios)) <= choices[0][:, None]
    np.testing.assert_allclose(pruned[0][needed], whole[0][needed], rtol=1e-12)
    assert (pruned[0] < 0.99 * whole[0]).any()


@pytest.mark.parametrize("window", [31, 57, 64, 120, 129])
@pytest.mark.parametrize("kind", ["heavy tails", "one factor", "near copies", "ticks"])
def test_long_windows_are_solved_exactly_down_to_a_full_fit(backend, oracle, window, kind):
    returns = awkward_returns(np.random.default_rng(window), (window + 2, 200), kind)
    options = {"window": window, "lags": 2, "penalty": 0.001, "relative": True}
    live = oracle.fitted(returns, targets=range(6), **options)
    assert live.latest.forecasts.notna().all()
    assert oracle.optimality_gap(live, returns) < 1e-7


def test_a_long_path_ends_when_told_to_stop(backend, oracle, monkeypatch):
    monkeypatch.setattr(minute, "run_stoppable", lambda call, _: call(np.ones(1, np.uint8)))
    latest = oracle.fitted(simulated(20, 43), window=40, penalty=0.1, relative=True).latest
    assert (latest.status == Status.FAILED).all()


def awkward_returns(rng, shape, kind):
    noise = rng.normal(size=shape)
    if kind == "ticks":  # ties everywhere
        return rng.integers(-1, 2, shape) * (rng.random(shape) < rng.uniform(0.05, 1)) * 1e-4
    if kind == "sparse":
        return noise * (rng.random(shape) < 0.08)
    if kind == "near copies":
        originals = noise[:, rng.integers(0, shape[1] // 4 + 1, shape[1])]
        return originals + rng.normal(size=shape) * 10.0 ** rng.uniform(-14, -2, shape[1])
    if kind == "heavy tails":
        return noise * 10.0 ** rng.uniform(-3, 1, shape)
    return 0.01 * noise + rng.normal(size=(shape[0], 1))


@pytest.mark.parametrize("unit", [1e-60, 0.01, 1e4, 1e60])
def test_units_do_not_matter(backend, oracle, unit):
    returns = simulated(40, 33)
    units = unit * np.geomspace(1e-3, 1e3, 40)
    plain, scaled = oracle.fitted(returns).latest, oracle.fitted(returns * units).latest
    np.testing.assert_allclose(scaled.forecasts / units, plain.forecasts, rtol=0, atol=1e-13)
    np.testing.assert_allclose(scaled.penalties / units, plain.penalties, rtol=1e-12)
