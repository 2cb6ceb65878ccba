from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import factorkit as fk
from factorkit.panel import column_kind, is_categorical, numeric_values

AMOUNTS = (np.random.default_rng(0).lognormal(7, 2, 400)).astype(int).astype(str).tolist()


@pytest.mark.parametrize("dtype", [object, "string"])
@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (["0100", "2000", "3711"], "category"),
        (["2000", "3711", "6020", None] * 5, "category"),
        ([str(code) for code in range(1, 50)] * 3, "category"),
        (["Tech", "Energy"], "category"),
        (["0.5", "1", "C", ""], "number"),
        (["5%", "7%"], "number"),
        (AMOUNTS, "number"),
        (AMOUNTS * 12, "unclear"),
    ],
)
def test_text_is_a_category_unless_it_is_plainly_a_measurement(values, kind, dtype):
    column = pd.Series(values, name="x", dtype=dtype)
    assert column_kind(column) == kind
    if kind == "unclear":
        with pytest.raises(fk.InputError, match="codes or amounts"):
            is_categorical(column)


def test_decimals_are_numbers_and_codes_are_not():
    column = pd.Series([Decimal("1"), None, Decimal("0.25")])
    assert column_kind(column) == "number"
    assert_array_equal(numeric_values(column, []), [1, np.nan, 0.25])
    with pytest.raises(fk.InputError, match="codes such as '0100'"):
        numeric_values(pd.Series(["0100", "2000"]), [], "value")


def with_values(scale, *values, dtype=np.float64):
    return pd.Series([*np.random.default_rng(0).normal(0, scale, 2000), *values], dtype=dtype)


@pytest.mark.parametrize(
    ("column", "role"),
    [
        (with_values(0.1, -9999), "return"),
        (with_values(0.1, -3.5, -66), "return"),
        (with_values(0.1, -250, -99.99, dtype=np.float32), "return"),
        (with_values(10, -85, -99.99), "return"),
        (with_values(10, -99, -99, -99), "return"),
        (with_values(1, -999), "value"),
        (with_values(5000, *[-9999] * 20), "value"),
    ],
)
def test_vendor_codes_are_found_whatever_else_the_column_holds(column, role):
    with pytest.raises(fk.InputError, match="missing_values=") as refusal:
        numeric_values(column, [], role)
    assert refusal.value.kind == "vendor-codes"


@pytest.mark.parametrize(
    ("column", "role"),
    [
        (with_values(10, -55), "return"),
        (with_values(600, -999), "return"),
        (with_values(1, -99), "value"),
    ],
)
def test_a_real_value_that_equals_a_code_stays(column, role):
    assert_array_equal(numeric_values(column, [], role), column)


@pytest.mark.parametrize("kind", ["float32", "float64"])
def test_sparse_columns_are_read_as_dense_ones(kind):
    frame = pd.DataFrame({"id": [1, 2, 3], "t": 0, "x": np.array([0.5, np.nan, 0], kind)})
    sparse = fk.Panel(frame.astype({"x": f"Sparse[{kind}]"}), entity="id", time="t")
    values = sparse.stored("x", [])
    assert_array_equal(values, frame["x"].to_numpy(), strict=True)
