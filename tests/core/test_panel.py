import pickle
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import factorkit as fk

pytestmark = pytest.mark.usefixtures("backend")


def ragged_frame(seed=0, firms=12, months=8):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "id": np.tile(np.arange(firms) * 7 + 100, months),
            "date": pd.date_range("1993-01-31", periods=months, freq="ME").repeat(firms),
            "x": random.integers(0, 6, firms * months).astype(float),
            "z": random.normal(size=firms * months),
        }
    )
    frame.loc[random.random(len(frame)) < 0.2, "x"] = np.nan
    return frame.sample(frac=0.8, random_state=seed)


def build(frame, **options):
    return fk.Panel(frame, entity="id", time="date", **options)


@given(seed=st.integers(0, 10_000), lag=st.integers(0, 9))
def test_lag_equals_a_merge_on_calendar_months(seed, lag):
    frame = ragged_frame(seed)
    frame["month"] = frame["date"].dt.to_period("M")
    moved = frame.assign(month=frame["month"] + lag)
    expected = frame[["id", "month"]].merge(moved, how="left")["z"]
    lagged = build(frame, freq="M").lag("z", lag)
    assert lagged.index.equals(frame.index)
    assert_array_equal(lagged["z"], expected)


def test_lag_does_not_cross_a_month_that_no_firm_has():
    frame = pd.DataFrame({"id": 1, "date": [199301, 199302, 199304], "x": [1, 2, 3]})
    frame["sector"] = ["a", "b", "c"]
    lagged = build(frame).lag(["x", "sector"])
    assert_array_equal(lagged["x"], [np.nan, 1, np.nan])
    assert lagged["sector"].fillna("").tolist() == ["", "a", ""]


def test_daily_lag_steps_over_weekends_but_not_over_missing_months():
    days = [*pd.bdate_range("2020-01-08", periods=5), pd.Timestamp("2020-06-01")]
    frame = pd.DataFrame({"id": 1, "date": days, "x": np.arange(6.0)})
    assert_array_equal(build(frame).lag("x")["x"], [np.nan, 0, 1, 2, 3, np.nan])


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).with_columns(pl.col("date").dt.date()).lazy(),
        lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
        lambda frame: frame.set_index(["date", "id"]),
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype({"x": "float32", "id": "int16"}),
        lambda frame: frame.astype({"id": "category"}),
        lambda frame: frame.astype({"id": str, "date": str}),
        lambda frame: frame.sort_values(["id", "date"]),
        lambda frame: frame.sort_values(["date", "id"]),
    ],
)
def test_every_kind_of_table_gives_the_same_panel(convert):
    frame = ragged_frame()
    expected, panel = build(frame), build(convert(frame))
    assert panel.periods.equals(expected.periods)
    assert_array_equal(panel.offsets, expected.offsets)
    assert_array_equal(panel.matrix(["x", "z"], [], lag=1), expected.matrix(["x", "z"], [], lag=1))


def test_duplicates_are_refused_with_their_keys_or_kept_on_request():
    frame = pd.DataFrame(
        {"id": ["b", "a", "b", "b"], "date": [19930129, 19930131, 19930101, 19930131]}
    ).assign(x=[1, 2, 3, 4])
    with pytest.raises(fk.InputError, match=r"\(b, 1993-01\).*duplicates="):
        build(frame, freq="M")
    assert build(frame, freq="M", duplicates="first").to_pandas()["x"].tolist() == [1, 2]
    last = build(frame, freq="M", duplicates="last")
    assert last.to_pandas()["x"].tolist() == [2, 4]
    assert "2 duplicate rows" in last.summary()


def test_empty_rows_are_dropped_but_a_row_without_its_key_is_refused():
    frame = ragged_frame().reset_index(drop=True)
    padded = frame.reindex(range(len(frame) + 2))
    assert len(build(padded)) == len(frame)
    assert "2 empty rows" in build(padded).summary()
    padded.loc[len(frame), "z"] = 1.0
    with pytest.raises(fk.InputError, match=f"'id' is missing in row {len(frame)}"):
        build(padded)


@given(seed=st.integers(0, 10_000))
def test_transforms_equal_pandas_within_each_month(seed):
    frame = ragged_frame(seed)
    panel, months = build(frame, freq="M"), frame.groupby("date")["x"]
    ranks = ((months.rank() - 1) / (months.transform("count") - 1) - 0.5).fillna(0)
    scores = ((frame["x"] - months.transform("mean")) / months.transform("std")).fillna(0)
    clipped = months.transform(lambda x: x.clip(x.quantile(0.1), x.quantile(0.8)))
    for ours, expected in [
        (panel.rank("x"), ranks),
        (panel.standardize("x"), scores),
        (panel.winsorize("x", lower=0.1, upper=0.8), clipped),
    ]:
        assert_allclose(ours.to_pandas()["x"], expected.where(frame["x"].notna()), atol=1e-12)


def test_neither_the_input_nor_the_panel_sees_changes_to_the_other():
    frame = ragged_frame()
    original = frame.copy()
    panel = build(frame)
    panel.rank(["x", "z"])
    copied = panel.to_pandas()
    copied.loc[:, "z"] = 0.0
    assert_frame_equal(frame, original)
    frame.loc[:, "z"] = 1.0
    assert_array_equal(panel.to_pandas()["z"], original["z"])


def test_round_trips():
    panel = build(ragged_frame())
    assert_frame_equal(build(panel.to_pandas()).to_pandas(), panel.to_pandas())
    assert_frame_equal(pickle.loads(pickle.dumps(panel)).to_pandas(), panel.to_pandas())


def test_declared_codes_and_infinities_are_missing_and_counted():
    frame = pd.DataFrame({"id": range(4), "date": 199301, "ret": [0.1, -99.99, np.inf, -0.2]})
    with pytest.raises(fk.InputError, match="missing_values="):
        build(frame).column("ret", [], role="return")
    notes = []
    values = build(frame, missing_values=[-99.99]).column("ret", notes, role="return")
    assert_array_equal(values, [0.1, np.nan, np.nan, -0.2])
    assert len(notes) == 2


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("cuts", [(0.01, 0.99), (0, 1), (0.6, 0.7), (0.5, 0.5)])
@pytest.mark.parametrize("largest", [29, 64, 128, 70_000])
def test_transforms_of_uneven_periods_keep_their_type(dtype, cuts, largest):
    random = np.random.default_rng(0)
    sizes = np.minimum([70_000, 1, 2, 3001, 17, 900, 40_000], largest)
    close = 1 + random.integers(0, 50, sum(sizes)) * np.finfo(dtype).eps  # ties, and near ties
    values = np.where(random.random(len(close)) < 0.5, close, random.normal(size=len(close)))
    values[random.random(len(values)) < 0.2] = np.nan
    ids, dates = np.concatenate([np.arange(size) for size in sizes]), np.arange(7).repeat(sizes)
    frame = pd.DataFrame({"id": ids, "date": dates, "x": values.astype(dtype)})
    panel, x = build(frame), frame["x"].astype(float)
    months = x.groupby(dates)
    low, high = (months.quantile(cut).to_numpy()[dates] for cut in cuts)
    for call, expected in [
        (panel.rank, (months.rank() - 1) / (months.transform("count") - 1) - 0.5),
        (panel.standardize, (x - months.transform("mean")) / months.transform("std")),
        (partial(panel.winsorize, lower=cuts[0], upper=cuts[1]), x.clip(low, high)),
    ]:
        ours = call("x", threads=1).series("x")
        assert ours.dtype == dtype
        assert_allclose(ours, expected.fillna(0).where(x.notna()), atol=500 * np.finfo(dtype).eps)
        assert_array_equal(call("x", threads=2).series("x"), ours)


def test_blocks_cover_the_lagged_columns():
    panel = build(ragged_frame().astype({"z": np.float32}))
    blocks = panel.blocks(["x", "z"], [], lag=1)
    assert len(blocks.spans(40)) > 2 and blocks.columns[1].dtype == np.float32
    read = np.hstack([blocks.read(*span) for span in blocks.spans(40)])
    assert_array_equal(read, panel.lag(["x", "z"]).to_numpy(float)[panel.order].T)


def test_wide_equals_a_pivot():
    frame = ragged_frame()
    expected = frame.pivot(index="date", columns="id", values="x").to_period("M")
    assert_frame_equal(build(frame).wide("x"), expected)


@pytest.mark.parametrize(
    "how", ["last", "first", "mean", "sum", "min", "max", "std", "count", "compound"]
)
def test_resample_equals_pandas(how):
    frame = ragged_frame().sort_values("date").assign(label=lambda f: f["id"].astype(str) + "a")
    groups = frame.groupby([frame["date"].dt.to_period("Q"), "id"])
    compound = lambda x: (1 + x).prod() - 1  # noqa: E731
    expected = groups["x"].agg(compound if how == "compound" else how)
    if how != "count":
        expected = expected.where(groups["x"].count() >= 2)
    panel = build(frame.sample(frac=1, random_state=0))
    assert_allclose(panel.resample("Q", {"x": how}, min_periods=2).series("x"), expected)
    if how != "count":
        assert panel.resample("Q", how).series("label").tolist() == groups["label"].last().tolist()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda frame: fk.Panel(frame, entity="ID", time="date"), "Did you mean 'id'"),
        (lambda frame: build(frame.iloc[:0]), "this has 0"),
        (lambda frame: build("crsp.csv"), "read_panel"),
        (lambda frame: build(frame, duplicates="frist"), "Did you mean 'first'"),
        (lambda frame: build(frame).resample("D"), "longer"),
        (lambda frame: build(frame).resample("Q", {"x": "maen"}), "Did you mean 'mean'"),
        (lambda frame: build(frame).lag("x", -1), "whole number"),
        (lambda frame: build(frame).winsorize("x", lower=0.9, upper=0.1), "upper"),
        (lambda frame: build(frame).with_columns({"w": [1.0]}), "one value per row"),
    ],
)
def test_bad_input_names_the_remedy(call, message):
    with pytest.raises(fk.InputError, match=message):
        call(ragged_frame())


@given(st.lists(st.sampled_from([np.nan, np.inf, 0.0, 1e300, -1e300, 1e-300]), min_size=1))
def test_extreme_values_transform_to_finite_numbers(values):
    panel = build(pd.DataFrame({"id": range(len(values)), "date": 199301, "x": values}))
    for transformed in (panel.rank("x"), panel.winsorize("x"), panel.standardize("x")):
        assert_array_equal(np.isfinite(transformed.to_pandas()["x"]), np.isfinite(values))


def test_a_rank_is_never_taken_for_a_missing_code():
    frame = pd.DataFrame({"id": [1, 2, 3, 4], "date": 199301, "x": [0.0, 5, 6, 7]})
    panel = fk.Panel(frame, entity="id", time="date", freq="M", missing_values=0)
    assert_array_equal(panel.rank("x").to_pandas()["x"], [np.nan, -0.5, 0, 0.5])


def test_a_series_with_other_labels_is_not_added_as_gaps():
    frame = pd.DataFrame({"id": [1, 2], "date": 199301}, index=[5, 6])
    panel = fk.Panel(frame, entity="id", time="date", freq="M")
    assert panel.with_columns({"x": pd.Series([1, 2], [6, 5])}).series("x").tolist() == [2, 1]
    with pytest.raises(fk.InputError, match="labels"):
        panel.with_columns({"x": pd.Series([1, 2])})


def test_a_rank_that_equals_a_missing_code_stays_in_a_regression():
    frame = pd.DataFrame(
        {"id": range(5), "date": 199301, "x": [1, 2, 3, 4, 5], "y": [1, 3, 2, 5, 4]}
    )
    assert fk.ols(build(frame, missing_values=0).rank("x"), "y", ["x"]).nobs == 5
