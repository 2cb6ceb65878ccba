import inspect

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import factorkit as fk


@given(st.integers(0, 300), st.integers(1, 19), st.floats(0, 1), st.sampled_from("CF"))
def test_equals_pandas(backend, rows, width, share, order):
    rng = np.random.default_rng(rows)
    values = np.where(rng.random((rows, width)) < share, np.nan, rng.normal(size=(rows, width)))
    ours = fk.masked_cov(np.asarray(values, order=order))
    expected = pd.DataFrame(values).cov(min_periods=2) if rows > 1 else np.nan
    np.testing.assert_allclose(ours, expected, atol=1e-13)


def test_offsets_and_an_outlier_in_an_unshared_row_cost_no_accuracy(backend, monkeypatch):
    monkeypatch.setattr(inspect.getmodule(fk.masked_cov), "PRODUCTS_PER_CALL", 1)
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(700, 3)), columns=["a", "b", "c"])
    frame.loc[:400, "c"] = np.nan
    frame.loc[0, ["a", "b"]] = 1e30, np.nan
    np.testing.assert_allclose(fk.masked_cov(frame + 1e7), frame.cov(), rtol=1e-6)


def test_float32_is_summed_in_double_over_blocks(backend, monkeypatch):
    monkeypatch.setattr(inspect.getmodule(fk.masked_cov), "BLOCK_CELLS", 300)
    frame = pd.DataFrame(np.random.default_rng(0).normal(1e4, 1, (700, 3)).astype(np.float32))
    frame.loc[:400, 2] = np.nan
    np.testing.assert_allclose(fk.masked_cov(frame), frame.astype(float).cov(), rtol=1e-9)


def test_every_kind_of_table_gives_the_same_labelled_answer(backend):
    frame = pd.DataFrame({"B/M": [1, None, 4, 2.0], "<b>": [True, False, None, True]})
    frame = frame.astype({"B/M": "Float32", "<b>": "boolean"})
    for table in (frame, pl.from_pandas(frame), pa.Table.from_pandas(frame)):
        pd.testing.assert_frame_equal(fk.masked_cov(table), frame.astype(float).cov())
    assert fk.masked_cov(frame, min_periods=3).isna().to_numpy().tolist() == [[0, 1], [1, 0]]


def test_infinity_is_missing_and_text_is_refused(backend):
    with pytest.warns(fk.FactorkitWarning, match="1 infinite"):
        assert fk.masked_cov(np.array([[1.0], [np.inf], [3.0]])).iloc[0, 0] == 2
    with pytest.raises(fk.InputError, match="'name'.*Acme"):
        fk.masked_cov(pd.DataFrame({"name": ["Acme", "Bolt"]}))
