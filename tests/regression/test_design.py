import pickle

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import factorkit as fk
from factorkit.panel import ColumnRecord
from factorkit.regression.design.variables import read_variables


def column(data, term, **options):
    """A formula's only term, by the input's rows."""
    design = read_variables(data, f"y ~ {term}", **options).design()
    return design.per_row(design.x[0], term)


@pytest.mark.parametrize(
    "terms",
    [
        "a + np.log(w) + I(b ** 2) + {a / w}",
        "g * a",
        "a:g",
        "0 + g + C(month)",
        "C(g, Treatment('y')) * C(month)",
        "C(g, contr.treatment(base='z')) + a:b",
        "(a + b + g) ** 2 - a:b",
        "g / a - 1",
        "center(a) + scale(b) + np.maximum(a, 0) + np.where(b > 0, a, 1)",
        "poly(a, 3) + g:bs(b, df=4) + bs(b, df=4)",
        "a:g + a:C(month)",
        "C(g, levels=['z', 'x', 'y']) + C(month, contrasts=contr.treatment(3)) + C(a > 0)",
        "I((a - a.mean()) / a.std()) + I(b / np.std(b)) + b.abs() + a.clip(lower=0)",
        "I(1 * g.isin(['x', 'y'])) + I((3 * a).astype(int)) + np.digitize(a, [-1, 1])",
    ],
)
@pytest.mark.filterwarnings("ignore:Constant or collinear")
def test_formulas_equal_formulaic(firms, terms):
    design = read_variables(firms, f"y ~ {terms}").design()
    expected = formulaic.model_matrix(terms, firms)
    assert sorted(design.names) == sorted(expected.columns)
    assert_allclose(design.x.T, expected[design.names[design.intercept :]], atol=1e-12)
    # A few rows lack levels and have other means, yet get the terms that they had in the fit.
    fit, few = fk.ols(firms, f"y ~ {terms}"), firms.iloc[:2].drop(columns="y")
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(few), fit.fitted.iloc[:2])


def test_odd_names_work_and_are_never_parsed(firms):
    expected = fk.ols(firms, "y", ["a", "b", "w"]).params.to_numpy()
    for y, a, b, w in [("y ~ a", "B/M", "R&D_%", "=1+1"), (0, 1, ("t", 2), "<b>")]:
        odd = firms.rename(columns={"y": y, "a": a, "b": b, "w": w})
        fit = fk.ols(odd, y, [a, b, w])
        assert_allclose(fit.params, expected)
        assert list(fit.tidy().index) == ["Intercept", a, b, w]
        assert "<b>" not in fit.summary().to_html()
    odd = firms.rename(columns={"y": "ret.0.1.m", "a": "B/M", "b": "net.income", "w": "a + b"})
    fit = fk.ols(odd, "ret.0.1.m ~ `B/M` + I(net.income) + I(1 * `a + b`)")
    assert_allclose(fit.params, expected)
    assert_allclose(fk.ols(firms[["y", "a", "b", "w"]], "y ~ .").params, expected)


def test_every_kind_of_table_gives_one_answer_and_is_left_alone(firms):
    firms = firms.assign(a=firms.a.astype("float32").astype(float).mask(firms.b > 2), b=firms.b > 0)
    before = firms.copy()
    expected = fk.ols(firms, "y", ["a", "b", "g"]).params
    kinds = {"a": "Float32", "b": "Int8", "g": pd.CategoricalDtype(["z", "unused", "x", "y"])}
    for table in (
        pl.from_pandas(firms),
        pa.Table.from_pandas(firms),
        firms.astype(kinds),
        firms.sort_index().set_index(["g", "firm"]),
    ):
        pd.testing.assert_series_equal(fk.ols(table, "y ~ a + b + g").params, expected)
    pd.testing.assert_frame_equal(firms, before)


def test_letters_and_infinities_are_missing_and_counted(firms):
    dirty = firms.astype({"y": object, "a": object})
    dirty.iloc[0, -1], dirty.iloc[1, 2], dirty.iloc[2, 3], dirty.iloc[3, 5] = "B", ".", np.inf, 0
    fit = fk.ols(dirty, "y ~ a + b + np.log(w)")
    assert_allclose(fit.params, fk.ols(firms.iloc[4:], "y ~ a + b + np.log(w)").params)
    assert (fit.dropped, len(fit.notes)) == (4, 5)
    assert fit.residuals.index.equals(firms.index)
    assert fit.residuals.iloc[:4].isna().all()
    dirty.iloc[1, 2] = "oops"
    with pytest.raises(fk.InputError, match="'a'.*'oops'"):
        fk.ols(dirty, "y", ["a"])
    with pytest.raises(fk.InputError, match="missing_values="):
        fk.ols(firms.assign(y=np.where(firms.b > 2, -99, firms.w)), "y", ["a"])


def test_dummies(firms):
    fit = fk.ols(firms, "y", categorical={"g": "y"})
    means = firms.groupby("g").y.mean()
    assert list(fit.params.index) == ["Intercept", "g[T.x]", "g[T.z]"]
    assert_allclose(fit.params, [means.y, means.x - means.y, means.z - means.y])
    assert len(fk.ols(firms, "y", ["month"]).params) == 2
    assert len(fk.ols(firms, "y", ["month"], categorical="month").params) == 15
    gapped = firms.assign(a=firms.a.mask(firms.g == "x"))
    assert list(fk.ols(gapped, "y ~ g * a").params.index)[1:] == ["g[T.z]", "a", "g[T.z]:a"]
    with pytest.raises(fk.InputError, match="'x' is not a level"):
        fk.ols(gapped, "y", ["a"], categorical={"g": "x"})


def test_conditions_on_missing_values_are_missing(firms):
    firms = firms.assign(a=firms.a.mask(firms.b > 1), g=firms.g.mask(firms.b > 1))
    for term, truth in [
        ("I(a > 0)", firms.a > 0),
        ("I(g != 'x')", firms.g != "x"),
        ("I(g in ['x', 'y'])", firms.g != "z"),
        ("I(g not in ['x', 'y'])", firms.g == "z"),
        ("I(0 < a <= 1)", (firms.a > 0) & (firms.a <= 1)),
        ("a.between(0, w)", firms.a.between(0, firms.w)),
        ("np.where((a > 0) & (w > 1), 1, 0)", (firms.a > 0) & (firms.w > 1)),
    ]:
        assert_allclose(column(firms, term), truth.astype(float).mask(firms.b > 1))


def test_gaps_can_be_filled_and_flagged(firms):
    firms = firms.assign(a=firms.a.mask(firms.b > 1))
    assert_allclose(column(firms, "a.fillna(a.median())"), firms.a.fillna(firms.a.median()))
    assert_allclose(column(firms, "np.nan_to_num(a)"), firms.a.fillna(0))
    assert_allclose(column(firms, "a.isna()"), firms.a.isna())


def test_codes_are_read_as_written(firms, as_panel):
    firms["sic code"] = firms.g.map({"x": "01", "y": "1", "z": "X"})
    for term, plain in [("C(`sic code`)", "g"), ("C(lag(`sic code`))", "lag(g)")]:
        found, expected = (fk.ols(as_panel(firms), f"y ~ {each}") for each in (term, plain))
        assert_allclose(found.params, expected.params)
    assert_allclose(column(firms, "I(`sic code` == '01')"), firms.g == "x")


def test_codes_held_as_text_are_a_category_unless_converted(firms, as_panel):
    firms["sic"] = firms.g.map({"x": "0100", "y": "2000", "z": "6020"})
    for call, data in ((fk.ols, firms), (fk.fixed_effects, as_panel(firms))):
        for model in (("y ~ a * sic",), ("y", ["a", "sic"])):
            plain = ("y ~ a * g",) if len(model) == 1 else ("y", ["a", "g"])
            assert_allclose(call(data, *model).tidy(), call(data, *plain).tidy())
    assert_allclose(column(firms, "sic.astype(float)"), firms.sic.astype(float))
    firms["shares"] = (firms.w * 5000).astype(int).astype(str)
    assert_allclose(column(firms, "np.log(shares.astype(int))"), np.log(firms.shares.astype(int)))


def test_dates_can_be_compared_and_taken_apart(firms, as_panel):
    dates = pd.date_range("2000-01-31", periods=15, freq="ME")
    firms["month"] = dates[firms.month - 1]
    for data in (firms, as_panel(firms)):
        assert_allclose(column(data, "I(month > '2000-06-15')"), firms.month > "2000-06-15")
        assert_allclose(column(data, "C(month.dt.year)"), firms.month.dt.year == 2001)
    with pytest.raises(fk.InputError, match="not a date"):
        column(firms, "I(month > 'soon')")


def test_a_response_may_be_a_condition_on_text(firms):
    assert_allclose(fk.ols(firms, "I(g == 'x') ~ 1").params, (firms.g == "x").mean())


def test_lag_moves_everything_but_the_response_by_calendar(firms, as_panel):
    earlier = firms.drop(columns="y").assign(month=firms.month + 1)
    merged = firms[["firm", "month", "y"]].merge(earlier)
    expected = fk.ols(merged, "y ~ a + g", weights="w", cluster="g")
    fit = fk.ols(as_panel(firms), "y ~ a + g", weights="w", cluster="g", lag=1)
    pd.testing.assert_frame_equal(fit.tidy(), expected.tidy())
    inside = fk.ols(as_panel(firms), "y ~ lag(a) + lag(g, 1)")
    assert_allclose(inside.params, fk.ols(merged, "y ~ a + g").params)


def test_transforms_work_within_the_period_that_they_come_from(firms, as_panel):
    months = firms.groupby("month").a
    for term, expected in {
        "center(a)": firms.a - months.transform("mean"),
        "I(a - np.median(a))": firms.a - months.transform("median"),
        "I(a / a.std())": firms.a / months.transform("std"),
        "standardize(a)": (firms.a - months.transform("mean")) / months.transform("std"),
        "rank(a)": (months.rank() - 1) / (months.transform("count") - 1) - 0.5,
        "winsorize(a, 0.1)": months.transform(lambda a: a.clip(*a.quantile([0.1, 0.9]))),
        "I(a > np.quantile(a, 0.7))": 1.0 * (firms.a > months.transform("quantile", 0.7)),
    }.items():
        panel = as_panel(firms.assign(expected=expected))
        assert_allclose(column(panel, term, lag=1), panel.lag("expected").expected, atol=1e-12)


@pytest.mark.parametrize(
    "term",
    [
        "poly(a, 2)",
        "bs(a, df=4)",
        "np.cumsum(a)",
        "a.shift(1)",
        "a.cumsum()",
        "Q(g)",
        "a.dt.year",
        "I(g > 'x')",
        "C(g, levels=['x', 'y'])",
        "I(a[::-1])",
        "lag(a, -1)",
        "np.matmul(a, b)",
        "np.add(a, b, w)",
        "len(a)",
        "np.log(g)",
        "np.log()",
        "C(g, contr.sum)",
        "2:a",
        "a +",
        "a | b",
        "nothing",
    ],
)
def test_what_could_mix_periods_or_makes_no_sense_is_refused(firms, as_panel, term):
    with pytest.raises(fk.InputError):
        fk.ols(as_panel(firms), f"y ~ {term}")


def test_columns_filled_from_the_future_are_refused(firms, as_panel):
    panel = as_panel(firms).with_columns(
        {"w": firms.w}, records={"w": ColumnRecord(lookahead=True)}
    )
    for call in (
        lambda **options: fk.fixed_effects(panel, "y ~ np.log(w)", **options),
        lambda **options: fk.ols(panel, "y ~ a", weights="w", **options),
    ):
        with pytest.raises(fk.InputError, match="look-ahead"):
            call()
        assert "Look-ahead was allowed" in call(allow_lookahead=True).summary()


def test_filled_rows_get_a_constant_of_their_own(firms, as_panel):
    gap = firms.b > 1
    gapped = as_panel(firms.assign(a=firms.a.mask(gap), gap=gap))
    filled = fk.impute(gapped, ["a"], method="median").panel
    fit = fk.fixed_effects(filled, "y ~ a", lag=1)
    assert list(fit.params.index) == ["a", "filled(a)"]
    assert_allclose(
        fit.tidy(), fk.fixed_effects(filled, "y ~ a + gap", lag=1, fills="ignore").tidy()
    )
    dropped = fk.ols(filled, "y ~ a", lag=1, fills="drop")
    assert_allclose(dropped.tidy(), fk.ols(gapped, "y ~ a", lag=1).tidy())


def test_persistence_is_studied_and_a_copy_of_the_future_is_refused(firms, as_panel):
    later = firms[["firm", "month", "y"]].assign(month=firms.month - 1).rename(columns={"y": "f"})
    panel = as_panel(firms.merge(later, how="left"))
    for call in (fk.ols, fk.fixed_effects, fk.first_difference):
        assert_allclose(call(panel, "y ~ lag(y)").tidy(), call(panel, "y", ["y"], lag=1).tidy())
        with pytest.raises(fk.InputError, match="look-ahead"):
            call(panel, "y ~ a + np.tanh(f / 9)", lag=1)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("y ~ lag(a)",), {}, "calendar"),
        (("y", ["a"]), {"lag": 1}, "calendar"),
        (("y",), {}, "Name the regressors"),
        (("y ~ a", ["b"]), {}, "Leave x out"),
        (("y", ["y"]), {}, "both the response"),
        (("y", ["A"]), {}, "Did you mean 'a'"),
        (("y", ["a"]), {"weights": "b"}, "negative weights"),
        (("y", ["a"]), {"weights": np.ones(520)}, "name of a column"),
        (("y ~ I(a * np.nan)",), {}, "No row is complete"),
        (("y ~ C(a):C(b)",), {}, "520 levels"),
        (("y + a ~ b",), {}, "one response"),
    ],
)
def test_bad_input(firms, arguments, options, message):
    with pytest.raises(fk.InputError, match=message):
        fk.ols(firms, *arguments, **options)


def test_fills_that_belong_to_no_bin_set_no_breakpoint(firms, as_panel):
    gapped = as_panel(firms.assign(a=firms.a.mask(firms.b > 0)))
    filled = fk.impute(gapped, ["a"], method="median").panel
    found, expected = (fk.binned_means(data, "y", "a", bins=4) for data in (filled, gapped))
    assert_allclose(found.bins, expected.bins)
    assert_allclose(found.params, expected.params)


@pytest.mark.parametrize(
    "dtypes",
    ["float64", "float32", "Float32", "object", "str", "float32 category", "str category"],
)
def test_a_missing_code_is_no_level_in_a_column_of_any_type(firms, dtypes):
    codes = held = pd.Series(np.resize([1, 2, -99.99], len(firms)), firms.index)
    for dtype in dtypes.split():
        held = held.astype(dtype)
    frame = firms.assign(y=firms.y.fillna(0), code=held)
    frame["month"] = pd.PeriodIndex.from_ordinals(frame["month"], freq="M")
    panel = fk.Panel(frame, entity="firm", time="month", missing_values=-99.99)
    assert fk.ols(panel, "y ~ C(code)").nobs == (codes > 0).sum()
    assert panel.categories("code")[1].astype(float).tolist() == [1, 2]
    assert panel.tidy().loc["code", "missing"] == (codes < 0).mean()
    assert panel.resample("Y", {"code": "count"}).series("code").sum() == (codes > 0).sum()


def test_missing_codes_leave_flags_and_words_alone(firms):
    flags = np.resize([True, False], len(firms))
    frame = firms.assign(
        flag=flags, coded=pd.Categorical(flags), word=np.where(flags, "a", "false")
    )
    panel = fk.Panel(frame, entity="firm", time="month", missing_values=0)
    assert not panel.tidy().loc[["flag", "coded", "word"], "missing"].any()
