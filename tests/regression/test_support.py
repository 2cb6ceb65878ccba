"""Errors count only the information that the data holds, and follow its dates."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import factorkit as fk
from factorkit.inference import Errors
from factorkit.regression.covariance import _shown_shares
from factorkit.regression.solver import least_squares


@pytest.mark.parametrize("effects", ["entity", "both"])
@pytest.mark.parametrize(
    "options",
    [{}, {"weights": "w"}, {"cov": "hc1"}, {"cluster": ["firm", "month"]}, {"hac_lags": 2}],
)
def test_rows_alone_in_their_group_change_no_test(backend, firms, as_panel, effects, options):
    few = firms[firms.firm < 125]
    padded = pd.concat([few, firms[:200].assign(firm=np.arange(200) + 500)])
    if effects == "both":  # once its lone month is gone, this firm is alone too
        padded = pd.concat([padded, firms[:2].assign(firm=900, month=[1, 16])])
    expected, found = (
        fk.fixed_effects(as_panel(rows), "y ~ a + b", effects=effects, **options)
        for rows in (few, padded)
    )
    assert_allclose(found.tidy(), expected.tidy())
    assert [n.count for n in found.notes if n.kind == "singletons"] == [len(padded) - len(few)]


def test_firms_whose_regressor_never_changes_are_not_clusters(firms, as_panel):
    firms["a"] = firms.a.where(firms.firm < 104, firms.firm)
    fit = fk.fixed_effects(as_panel(firms), "y ~ a")
    assert fit.df == 3
    assert "few-clusters" in [note.kind for note in fit.notes]


def withheld(fit):
    names = list(fit.params.index[fit.std_errors.isna()])
    assert [n.columns for n in fit.notes if n.kind == "errors-withheld"] == [tuple(names)]
    assert fit.tidy().loc[names].drop(columns="estimate").isna().all(axis=None)
    return names


@pytest.mark.filterwarnings("ignore:There are few clusters")
def test_a_variance_that_the_clusters_cannot_show_is_no_number(firms, as_panel):
    firms = firms.assign(treated=firms.firm % 2, after=firms.month > 7, up=firms.y > 0)
    roles = {"treated": "treated", "after": "after"}
    assert len(withheld(fk.diff_in_diff(firms, "y", cluster="treated", **roles))) == 4
    assert len(withheld(fk.ols(firms, "y ~ g", cluster="g"))) == 3
    assert len(withheld(fk.probit(firms, "up ~ g", cluster="g"))) == 3
    assert len(withheld(fk.tobit(firms, "y ~ g", lower=-100, cluster="g"))) == 3
    assert "a" not in withheld(fk.ols(firms, "y ~ a + g", cluster="g"))
    one = as_panel(firms.assign(treated=firms.firm == 100))
    assert withheld(fk.diff_in_diff(one, "y", **roles)) == ["treated:after"]
    two = as_panel(firms.assign(treated=firms.firm < 102))
    assert fk.diff_in_diff(two, "y", **roles).std_errors.notna().all()
    event = firms.assign(crash=np.arange(len(firms)) == 9)
    for options in ({"cov": "hc1"}, {"hac_lags": 3}):
        assert withheld(fk.ols(event, "y ~ a + crash", **options)) == ["crash"]


def test_robust_errors_with_entity_effects_are_clustered_as_in_xtreg(firms, as_panel):
    for effects, same in (("entity", "clustered"), ("both", "clustered"), ("time", "hc1")):
        found, expected = (
            fk.fixed_effects(as_panel(firms), "y ~ a", effects=effects, cov=cov)
            for cov in ("robust", same)
        )
        assert_allclose(found.tidy(), expected.tidy())


SPELLINGS = {
    "typed": lambda t: {"when": t},
    "periods": lambda t: {"when": t.dt.to_period("M")},
    "objects": lambda t: {"when": t.dt.date},
    "text": lambda t: {"Date": t.dt.strftime("%Y-%m-%d")},
    "yyyymm": lambda t: {"month": t.dt.year * 100 + t.dt.month},
    "any name": lambda t: {"caldt": t.dt.strftime("%d%b%Y"), "sic": "2000"},
    "digits": lambda t: {"yearmonth": t.dt.year * 100 + t.dt.month, "gvkey": 200101},
    "categories": lambda t: {"when": t.astype("category")},
    "parts": lambda t: {"year": t.dt.year, "month": t.dt.month},
    "beside another": lambda t: {"listed": t.sample(frac=1, random_state=0).values, "date": t},
}


@pytest.mark.parametrize("stocks", [1, 3])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_newey_west_follows_the_date_column(spelling, stocks):
    rng = np.random.default_rng(0)
    dates = pd.date_range("2000-01-31", periods=80, freq="ME").delete([7, 30, 31])
    rows = pd.MultiIndex.from_product([range(stocks), dates], names=["id", "t"])
    frame = pd.DataFrame(rng.normal(size=(len(rows), 2)), rows, ["y", "a"]).cumsum().reset_index()
    expected = fk.ols(fk.Panel(frame, entity="id", time="t"), "y ~ a", hac_lags=4).std_errors
    shuffled = frame.sample(frac=1, random_state=0)
    spelled = shuffled.assign(**SPELLINGS[spelling](shuffled.t)).drop(columns="t")
    for table in (spelled, shuffled.set_index(["id", "t"])):
        assert_allclose(fk.ols(table, "y ~ a", hac_lags=4).std_errors, expected)


def test_time_names_the_dates_where_they_are_in_doubt(firms, as_panel):
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(firms.month, "D")
    twice = firms.assign(signed=days, closed=days.to_numpy()[::-1])
    with pytest.raises(fk.InputError, match="time="):
        fk.ols(twice, "y ~ a", hac_lags=2)
    fit = fk.ols(twice, "y ~ a", hac_lags=2, time="month")
    assert_allclose(fit.tidy(), fk.ols(as_panel(firms), "y ~ a", hac_lags=2).tidy())
    assert "Time: month" in fit.summary()


def test_errors_hold_their_level_on_noise():
    """Both sides share a firm's and a month's shock, so only two-way clusters or effects do."""
    rng, rejected = np.random.default_rng(0), []
    firm, month = np.divmod(np.arange(900), 30)
    for _ in range(100):
        y, a = rng.normal(size=(2, 900)) + sum(
            rng.normal(size=(2, 30))[:, k] for k in (firm, month)
        )
        frame = pd.DataFrame({"y": y, "a": a, "firm": firm, "month": month, "up": y > 0})
        panel, both = fk.Panel(frame, entity="firm", time="month"), ["firm", "month"]
        fits = (
            fk.ols(frame, "y", "a"),
            fk.ols(frame, "y", "a", cluster=both),
            fk.probit(frame, "up", "a", cluster=both),
            fk.fixed_effects(panel, "y", "a", effects="both"),
        )
        rejected.append([fit.pvalues["a"] < 0.05 for fit in fits])
    naive, *others = np.mean(rejected, axis=0)
    assert naive > 0.3
    assert max(others) < 0.11


def test_a_withheld_error_can_still_be_matched_with_statsmodels(firms):
    import statsmodels.formula.api as smf

    event = firms.assign(crash=1.0 * (np.arange(len(firms)) == 9))
    fit = fk.ols(event, "y ~ a + crash", cov="hc1")
    assert_allclose(fit.nominal_errors, smf.ols("y ~ a + crash", event).fit(cov_type="HC1").bse)
    with pytest.raises(fk.InputError, match="no standard error for 'crash'"):
        fit.wald_test()


def test_a_lag_beyond_the_sample_warns(firms):
    with pytest.warns(fk.FactorkitWarning, match="shrink to zero"):
        fk.ols(firms, "y ~ a", hac_lags=500, time="month")


def test_a_factor_on_itself_has_no_t(firms):
    fit = fk.factor_model(firms[["a", "y"]] / 100, firms[["a", "b"]] / 100)
    assert fit.tstats.loc["a"].isna().all() and fit.tstats.loc["y"].notna().all()


def test_an_empty_category_is_named(firms, as_panel):
    empty = as_panel(firms.assign(sector=None, a=firms.a.mask(firms.month == 3)))
    for call in (
        lambda: fk.ols(empty, "y ~ a + C(sector)"),
        lambda: fk.ols(empty, "y ~ a:C(sector)"),
        lambda: fk.ols(empty, "y ~ a", cluster="sector"),
        lambda: fk.barra(empty, "y", ["a"], industry="sector", lag=1),
    ):
        with pytest.raises(fk.InputError) as caught:
            call()
        assert caught.value.columns == ("sector",)


def test_fixed_effects_take_over_a_hundred_regressors(as_panel):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 121))).add_prefix("x")
    names = list(frame.columns[1:])
    frame["firm"], frame["month"] = np.divmod(np.arange(400), 16)
    dummies = fk.ols(frame, "x0", names, categorical="firm")
    fit = fk.fixed_effects(as_panel(frame), "x0", names, cov="classical")
    assert_allclose(fit.tidy(), dummies.tidy().loc[names])


def test_one_asset_is_sent_to_a_time_series_regression(firms, as_panel):
    with pytest.raises(fk.InputError, match="factor_model"):
        fk.fama_macbeth(as_panel(firms[firms.firm == 100]), "y ~ a", lag=1)


def test_the_share_of_a_variance_that_residuals_show():
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(2, 400)), rng.uniform(0.2, 3, 400)
    root = least_squares(x, weights, intercept=True, weights=weights).root
    design = np.vstack([np.ones(400), x]) * np.sqrt(weights)
    influence = np.linalg.solve(design @ design.T, design)
    residual_maker = np.eye(400) - design.T @ influence
    for count in (3, 50, 400):  # few clusters, many, and none
        codes = np.arange(400, dtype=np.int32) % count
        errors = Errors("clustered", {"g": codes}) if count < 400 else Errors("hc1")
        shown = np.vecdot(influence @ (residual_maker * (codes == codes[:, None])), influence)
        expected = shown / np.vecdot(influence, influence)
        assert_allclose(_shown_shares(x, weights, root, errors, root), expected)
