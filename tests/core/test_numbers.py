from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import factorkit as fk
from factorkit.panel import numeric_values
from factorkit.panel.numbers import CLEAR, CODE, COMMA, HARD, NUMBER, POINT, WORD, read_numbers

pytestmark = pytest.mark.usefixtures("backend")


def assert_read_as_python_does(cells):
    values = read_numbers(pa.array(cells)).values
    assert values.tobytes() == np.array([float(cell.replace(",", ".")) for cell in cells]).tobytes()


NUMBERS = r" ?[-+]?([0-9]{1,22}[.,]?|0?[.,]0{0,9}[0-9]{1,22})([eE][-+]?[0-9]{1,4})? ?"


@given(st.lists(st.from_regex(NUMBERS, fullmatch=True), min_size=1))
def test_any_number_is_rounded_as_python_rounds_it(cells):
    assert_read_as_python_does(cells)


def test_long_digits_are_rounded_correctly_even_halfway_between_two_doubles():
    random = np.random.default_rng(0)
    values = (random.normal(size=5000) * 10.0 ** random.integers(-5, 18, 5000)).tolist()
    halfway = [(Decimal(value) + Decimal(np.nextafter(value, 0))) / 2 for value in values]
    near = [f"{value:.{digits}g}" for value in halfway for digits in (16, 17, 18, 19)]
    assert_read_as_python_does(
        [*map(repr, values), *near, "9007199254740993", "4503599627370497.5"]
    )


def test_spellings():
    expected = {
        None: 0,
        " ": 0,
        "-12": NUMBER,
        "00": NUMBER,
        "1.234": NUMBER | POINT,
        "120,500": NUMBER | COMMA,
        **dict.fromkeys(["0.234", ".234", "1234.567", "1.23", "1.234e5"], NUMBER | POINT | CLEAR),
        **dict.fromkeys(["007", "12345E10", "1" * 16, "-Inf"], NUMBER | CODE),
        **dict.fromkeys(["-", ".", "1e", "e5", "1.2.3", "1 2", "--1", "1e5.0", "0x1", "٣"], WORD),
    }
    spellings = read_numbers(pa.array(expected, pa.string())).spellings
    assert dict(zip(expected, (spellings | HARD) ^ HARD, strict=True)) == expected


def test_short_cells_are_read_as_they_are_when_padded():
    random = np.random.default_rng(0)
    characters = random.choice([*"0001239-+.,e/:é"], (20_000, 10), p=[0.11] * 7 + [0.23 / 8] * 8)
    cells = ["".join(cell[: random.integers(11)]) for cell in characters]
    bare, padded = (read_numbers(pa.array([c + pad for c in cells])) for pad in ("", " "))
    assert bare.values.tobytes() == padded.values.tobytes()
    assert_array_equal(bare.spellings, padded.spellings)


def test_a_slice_and_the_bytes_behind_a_null_are_not_misread():
    texts = pa.array(["1", "2", "3", "C", "NA", "halt"])
    buffers = [pa.py_buffer(bytes([0b111011])), *texts.buffers()[1:]]
    values, _, marked, other = read_numbers(pa.Array.from_buffers(texts.type, 6, buffers)[1:])
    assert_array_equal(values, [2, *[np.nan] * 4])
    assert (marked.nonzero()[0].tolist(), other.nonzero()[0].tolist()) == ([2], [4])


def test_a_comma_in_a_frame_is_not_guessed_to_mark_decimals():
    frame = pd.DataFrame({"id": [1, 2], "date": 199301, "x": ["1,234", "5"]})
    with pytest.raises(fk.InputError, match="'1,234'"):
        fk.Panel(frame, entity="id", time="date").rank("x")


@pytest.mark.parametrize("rows", [0, 2])
def test_text_with_no_value_in_it_is_all_gaps(rows):
    column = pd.Series([None] * rows, dtype="string[pyarrow]")
    assert_array_equal(numeric_values(column, []), np.full(rows, np.nan))
