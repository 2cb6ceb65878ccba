import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import factorkit as fk

ROLES = {"treated": "treated", "after": "after"}
CALLS = {
    "ols": lambda data, **o: fk.ols(data, "y ~ rank(a) + g * b", **o),
    "linear_probability": lambda data, **o: fk.linear_probability(data, "up", ["a", "g"], **o),
    "probit": lambda data, **o: fk.probit(data, "up ~ winsorize(a, 0.1) + g", **o),
    "logit": lambda data, **o: fk.logit(data, "up", ["a"], categorical="treated", **o),
    "tobit": lambda data, **o: fk.tobit(data, "y ~ scale(a) + I(g == 'x')", lower=0, **o),
    "truncated": lambda data, **o: fk.truncated_regression(data, "y ~ a", lower=-50, **o),
    "diff_in_diff": lambda data, **o: fk.diff_in_diff(data, "y", ["a"], **ROLES, **o),
    "fixed_effects": lambda data, **o: fk.fixed_effects(data, "y ~ a + g", effects="both", **o),
    "first_difference": lambda data, **o: fk.first_difference(data, "y ~ a", intercept=True, **o),
}


@pytest.fixture
def rows(firms):
    return firms.assign(up=firms.y > 0, treated=firms.firm % 2, after=firms.month > 7)


@pytest.mark.parametrize("name", list(CALLS)[:7])
def test_one_row_is_predicted_as_it_was_fitted(rows, name):
    fit = CALLS[name](rows)
    for row in range(3):
        new = rows.iloc[[row]].drop(columns=["y", "up"])
        assert_allclose(fit.predict(new), fit.fitted[new.index])
    assert_allclose(fit.predict(pl.from_pandas(rows)), fit.predict())


@pytest.mark.parametrize("lag", [0, 1])
@pytest.mark.parametrize("name", CALLS)
def test_a_panel_is_predicted_as_it_was_fitted(rows, as_panel, name, lag):
    fit = CALLS[name](as_panel(rows), lag=lag)
    assert f"(lag {lag})" in fit.summary()
    for new in (as_panel(rows[::-1]), rows.drop(columns=["y", "up"])):
        assert_allclose(fit.predict(new)[rows.index], fit.fitted)


@pytest.mark.parametrize("name", CALLS)
def test_a_universe_is_dated_as_the_regressors_are(rows, as_panel, name):
    fit = CALLS[name](as_panel(rows), lag=1, universe={"g": ["x", "y"]}, weights="w")
    inside = rows.assign(w=rows.w.where(rows.g != "z", 0))
    assert_allclose(fit.tidy(), CALLS[name](as_panel(inside), lag=1, weights="w").tidy())
    assert "Universe" in fit.summary()


@pytest.mark.parametrize("options", [{}, {"hac": "andrews"}, {"cluster": ["firm", "month"]}])
@pytest.mark.parametrize("name", CALLS)
def test_units_change_no_t_statistic(rows, as_panel, name, options):
    scaled = rows.assign(a=rows.a * 1e-9, b=rows.b * 1e7, y=rows.y * 0.01, w=rows.w * 1e5)
    found, expected = (CALLS[name](as_panel(r), weights="w", **options) for r in (scaled, rows))
    assert_allclose(found.tstats, expected.tstats, rtol=1e-6)


def test_predictions_equal_statsmodels(rows):
    old, new = rows[:300], rows[300:].assign(a=lambda d: 3 * d.a)
    rhs = "center(a) * g + np.log(w) + C(month, Treatment(3))"
    expected = smf.ols(f"y ~ {rhs}", old).fit().predict(new)
    assert_allclose(fk.ols(old, f"y ~ {rhs}").predict(new), expected)
    expected = smf.logit(f"I(1 * up) ~ {rhs}", old).fit(disp=0).predict(new)
    assert_allclose(fk.logit(old, f"up ~ {rhs}").predict(new), expected, rtol=1e-6)


def test_what_the_fit_never_saw_gets_no_prediction(rows, as_panel):
    fit, new = fk.ols(rows, "y ~ a + g"), pd.DataFrame({"a": [1, 1, np.nan], "g": list("xqx")})
    with pytest.warns(fk.FactorkitWarning, match="no level 'q'"):
        assert fit.predict(new).isna().tolist() == [False, True, True]
    with pytest.raises(fk.InputError, match="'g'"):
        fit.predict(new[["a"]])
    within = fk.fixed_effects(as_panel(rows[rows.firm != 100]), "y ~ a")
    assert within.predict(rows).isna().equals(rows.firm == 100)


def test_columns_may_have_two_levels(rows):
    wide = pd.concat({"left": rows[["y", "a"]], "right": rows[["b", "g", "firm"]]}, axis=1)
    x = [("left", "a"), ("right", "b"), ("right", "g")]
    fit = fk.ols(wide, ("left", "y"), x, cluster=[("right", "firm")])
    assert_allclose(fit.tidy(), fk.ols(rows, "y ~ a + b + g", cluster="firm").tidy())
    assert_allclose(fit.predict(wide), fit.fitted)
    assert fit.wald_test(x[:2]).df == 2
    assert fk.ols(wide, ("left", "y"), x, hac_lags=2).plot() is not None
    with pytest.raises(fk.InputError):
        fk.ols(wide, "left", ["right"])


def test_single_precision_is_summed_in_double(rows, as_panel):
    single = rows.astype({"y": "float32", "a": "float32", "b": "float32"})
    double = single.astype({"y": float, "a": float, "b": float})
    for call in CALLS.values():
        assert_allclose(call(as_panel(single)).tidy(), call(as_panel(double)).tidy(), rtol=1e-12)


@pytest.mark.parametrize("lag", [0, 1])
@pytest.mark.parametrize("name", CALLS)
def test_filled_rows_are_predicted_with_their_own_constant(rows, as_panel, name, lag):
    gapped = as_panel(rows.assign(a=rows.a.mask(rows.b > 1)))
    filled = fk.impute(gapped, ["a"], method="median").panel
    fit = CALLS[name](filled, lag=lag)
    assert "filled(a)" in fit.params
    assert_allclose(fit.predict(filled), fit.fitted)
