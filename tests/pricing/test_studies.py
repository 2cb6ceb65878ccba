import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import factorkit as fk

NAMES = ["priced_1", "priced_2", "useless_1", "useless_2"]
STUDIES = {
    "observability": lambda panel, **options: fk.observability_returns(panel, "ret", NAMES, lag=1),
    "sorts": lambda panel, **options: fk.selection_bias_sorts(
        panel, "ret", NAMES[0], NAMES, lag=1, **options
    ),
    "ipca": lambda panel, **options: fk.selection_bias_ipca(panel, "ret", NAMES, lag=1, **options),
    "bias": lambda panel, method="xs", impute_options=None, **options: fk.imputation_bias(
        panel, "ret", NAMES, lag=1, methods={method: impute_options or {}}, **options
    ),
}


@pytest.fixture(scope="module")
def panel(stocks, as_panel):
    return as_panel(stocks)


def test_observability_equals_pandas(stocks, panel, backend):
    rows = stocks.sort_values("date")
    rows = rows.assign(gap=rows["priced_2"].isna(), date=rows["date"] + 2)
    rows = rows[(~rows["gap"]).groupby(rows["permno"]).cummax()].drop(columns="ret")
    rows = rows.merge(stocks[["permno", "date", "ret"]]).dropna(subset=["ret", "me"])
    sums = rows.assign(gain=rows["me"] * rows["ret"]).groupby(["date", "gap"])[["gain", "me"]].sum()
    expected = (sums["gain"] / sums["me"]).unstack()
    study = fk.observability_returns(panel, "ret", [*NAMES, "nyse"], lag=2, weights="me")
    assert_allclose(study.returns["priced_2"][["observed", "missing"]], expected)
    observed, missing = expected.dropna().mean()
    assert_allclose(study.table.loc["priced_2"].iloc[:3], [observed, missing, observed - missing])
    assert "nyse never go missing" in study.summary()
    with pytest.raises(fk.InputError, match="nothing to compare"):
        fk.observability_returns(panel, "ret", ["nyse"], lag=1)


def test_sorts_narrow_the_sample_and_filling_restores_it(stocks, as_panel, panel):
    options = {"lag": 4, "bins": 3, "breakpoints": "nyse"}
    study = fk.selection_bias_sorts(panel, "ret", "priced_1", NAMES[1:3], method="b-xs", **options)
    kept = study.table["share_kept"].xs("high-low", level="portfolio")
    assert list(kept.index) == ["observed", "+ priced_2", "+ useless_1", "filled"]
    formed = stocks[stocks["date"] <= stocks["date"].max() - 4]
    assert_allclose(kept, [*formed[NAMES[:3]].notna().cummin(axis=1).mean(), 1])

    flagged = as_panel(stocks.assign(both=stocks["priced_2"].notna()))
    narrow = fk.portfolio_sort(flagged, "ret", "priced_1", universe="both", **options)
    assert_allclose(study.returns["+ priced_2", "high-low"], narrow.spread)
    ranks = fk.impute(panel, NAMES[:3], method="b-xs").ranks
    filled = fk.portfolio_sort(as_panel(stocks.assign(**ranks)), "ret", "priced_1", **options)
    assert_allclose(study.returns["filled", "high"], filled.returns[3])
    assert study.table.loc[("filled", "low"), "sharpe"] == filled.table.loc[1, "sharpe"]


def test_a_sample_that_runs_out_is_reported(stocks, as_panel):
    rare = as_panel(stocks.assign(rare=stocks["me"].where(stocks["permno"] < 10005)))
    study = fk.selection_bias_sorts(
        rare, "ret", "priced_1", ["rare", "priced_2"], lag=1, method="xs"
    )
    assert "From '+ rare' on" in study.summary()
    assert list(study.headline.index) == ["observed", "filled"]
    assert study.headline_name == "Sharpe ratio of high-low"
    assert study.plot(Figure().subplots()).get_xlabel() == study.headline_name


def test_ipca_study_equals_separate_fits(stocks, as_panel, panel):
    study = fk.selection_bias_ipca(
        panel, "ret", NAMES, lag=1, factors=[1, 2], method="b-xs", window="rolling"
    )
    filled = as_panel(stocks.assign(**fk.impute(panel, NAMES, method="b-xs").ranks))
    for label, data in (("complete cases", panel.rank(NAMES)), ("filled", filled)):
        expected = fk.ipca(data, "ret", NAMES, lag=1, factors=2).tangency(window="rolling")
        assert study.headline.loc[2, label] == pytest.approx(expected.sharpe)
        assert_allclose(study.returns[label, 2], expected.returns)


def test_one_unconverged_fit_does_not_end_the_ipca_study(panel, monkeypatch):
    # As many factors as characteristics take one round.
    monkeypatch.setattr("factorkit.pricing.studies.selection_bias.MAX_ITERATIONS", 1)
    study = STUDIES["ipca"](panel, factors=[2, 4], method="median")
    assert study.table["sharpe"].isna().tolist() == [True, False] * 2
    assert "Complete cases: 2 factors did not converge" in study.summary()
    with pytest.raises(fk.ConvergenceError):
        STUDIES["ipca"](panel, factors=2, method="median")


def test_pure_play_factors_equal_ridge_regressions(stocks, panel):
    from sklearn.linear_model import Ridge

    mask = pd.DataFrame(
        np.random.default_rng(0).random((len(stocks), 4)) < 0.3, stocks.index, NAMES
    )
    study = fk.imputation_bias(
        panel, "ret", NAMES, lag=1, methods=["median"], mask=mask, risk_free=0.002
    )
    month = stocks[stocks["date"] == "1991-05"]
    ranks = (month[NAMES].rank() - 1) / (month[NAMES].count() - 1) - 0.5
    hidden = ranks.mask(mask)
    later = (
        month["permno"].map(stocks[stocks["date"] == "1991-06"].set_index("permno")["ret"]) - 0.002
    )
    rows = ranks.notna().all(axis=1) & later.notna()
    for label, x in (("truth", ranks), ("median", hidden.fillna(hidden.median()))):
        expected = Ridge(0.1, fit_intercept=False).fit(x[rows], later[rows]).coef_
        assert_allclose(study.returns[label].loc["1991-06"], expected, atol=1e-12)
    truth, filled, table = (
        study.returns["truth"],
        study.returns["median"],
        study.table.loc["median"],
    )
    assert_allclose(table["premium_error"], (filled - truth).mean().abs())
    assert_allclose(table["rmse"], ((filled - truth) ** 2).mean() ** 0.5)
    assert_allclose(table["correlation"], filled.corrwith(truth))


def test_models_track_the_true_factors_better_than_the_median():
    world = fk.simulate.characteristics(months=48, stocks=500, useless=2, premium=0.02, outliers=0)
    one, two = (
        fk.imputation_bias(
            world.panel,
            "ret",
            world.signals,
            lag=1,
            methods=["median", "b-xs"],
            mask="random",
            threads=count,
        )
        for count in (1, 2)
    )
    errors = one.table.groupby("method")[["rmse", "premium_error"]].mean()
    assert (errors.loc["b-xs"] < 0.8 * errors.loc["median"]).all()
    assert_frame_equal(one.table, two.table, check_exact=True)


@pytest.mark.parametrize("name", ["sorts", "ipca", "bias"])
def test_fills_that_look_ahead_are_refused(panel, name):
    for options in ({"method": "bf-xs"}, {"method": "xs", "impute_options": {"scope": "global"}}):
        with pytest.raises(fk.InputError, match="look-ahead"):
            STUDIES[name](panel, **options)
    assert (
        "Look-ahead was allowed"
        in STUDIES[name](panel, method="f-xs", allow_lookahead=True).summary()
    )
    with pytest.raises(fk.InputError, match="Did you mean 'scope'"):
        STUDIES[name](panel, impute_options={"scop": "local"})


@pytest.mark.parametrize("name", STUDIES)
def test_studies_need_the_gaps_and_pickle(panel, name):
    with pytest.raises(fk.InputError, match="filled already"):
        STUDIES[name](fk.impute(panel, NAMES, method="median").panel)
    study = STUDIES[name](panel, method="xs")
    assert repr(pickle.loads(pickle.dumps(study))) == repr(study)
    assert len(study.tidy()) == len(study.table)


@pytest.mark.parametrize("call", [fk.portfolio_sort, fk.barra, fk.ipca])
def test_estimators_refuse_columns_that_looked_ahead(panel, call):
    ahead = fk.impute(panel, NAMES, method="f-xs").panel
    columns = NAMES[0] if call is fk.portfolio_sort else NAMES
    with pytest.raises(fk.InputError, match="look-ahead"):
        call(ahead, "ret", columns, lag=1)
    assert (
        "Look-ahead was allowed"
        in call(ahead, "ret", columns, lag=1, allow_lookahead=True).summary()
    )
