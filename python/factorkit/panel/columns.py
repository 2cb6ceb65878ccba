"""Users' tables and columns, converted once by the role that they play."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api import types

from factorkit._checks import some, suggest
from factorkit._kernels import kernels
from factorkit._typing import Bools, Floats, Ints, Notes, Table
from factorkit.errors import InputError, Note
from factorkit.panel.arrow import from_arrow_family
from factorkit.panel.codes import LEAST_SUSPECT, matches_codes, refuse_vendor_codes
from factorkit.panel.numbers import COMMA, among, matching, read_numbers

Role = Literal["plain", "value", "return", "weight"]  # "plain" values are not checked
Kind = Literal["number", "category", "unclear", "other"]

COPY_ON_WRITE = int(pd.__version__.split(".")[0]) >= 3

# A column is searched for faults only if it has a value as low as this, or an infinite one.
SUSPECT_UP_TO = {"plain": -np.inf, "weight": -5e-324}
SUSPECT_UP_TO |= dict.fromkeys(("value", "return"), LEAST_SUSPECT)
DRESSED_NUMBER = r"[-+−($€£ ]*\d[\d.,' ]*[%$€£) ]*"
WHOLE_NUMBER = r"\d+(\.0)?"
ZERO_LED = r"0\d+"
RUN_ROWS = 256  # looked at, to see whether a column repeats its values in runs
MOST_CLASSES = 100  # of codes that differ in length; Fama and French's finest scheme has 49
NUMBER_OBJECTS = ("decimal", "floating", "integer", "mixed-integer-float", "boolean")


def as_frame(table: Table, name: str = "The data", *, copy: bool = True) -> pd.DataFrame:
    """A pandas frame that shares the table's memory where it can, and never writes to it.

    A caller that neither keeps nor changes the frame can do without the shallow `copy`.
    """
    if isinstance(table, pd.DataFrame):
        frame = table.copy(deep=False) if copy else table
    elif isinstance(table, pd.Series):
        frame = table.to_frame()
    elif isinstance(table, np.ndarray | list | tuple | Mapping):
        try:
            frame = pd.DataFrame(table, copy=False)
        except ValueError as error:
            raise InputError(f"{name} is not a table of rows and columns: {error}.") from None
    else:
        frame = from_arrow_family(table, name)
    if not frame.columns.is_unique:
        repeated = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"{name} has two columns named {repeated!r}. Rename or drop one.")
    return frame


def get_column(frame: pd.DataFrame, name: Hashable) -> pd.Series:
    """The column, or else the index level, of that name."""
    if not isinstance(name, Hashable):
        raise InputError(f"Expected the name of a column, not a {type(name).__name__}.")
    if name in frame.columns:
        if isinstance(column := frame[name], pd.Series):
            return column
        raise InputError(f"{name!r} names a group of columns. Give one column's full name.")
    if name is not None and name in frame.index.names:
        return pd.Series(frame.index.get_level_values(name), index=frame.index, name=name)
    known = [*frame.columns, *(level for level in frame.index.names if level is not None)]
    raise InputError(
        f"There is no column {name!r}. The columns are {some(known, 12)}.{suggest(name, known)}",
        kind="no-column",
        columns=[name],
    )


def _is_arrow_text(dtype: object) -> bool:
    return isinstance(dtype, pd.StringDtype) and dtype.storage == "pyarrow"


def recoded(codes: Ints, lookup: Ints) -> Ints:
    """`lookup[codes]` as int32, with -1 for -1. It may overwrite `codes`."""
    codes = np.require(codes, np.int32, ["C", "W"])
    if not np.array_equal(lookup, np.arange(len(lookup))):
        kernels.recode(lookup.astype(np.int32), codes)
    return codes


def take_labels(column: pd.Series, rows: Ints) -> Any:
    """A column of any type at these positions, missing at -1."""
    values = column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array
    return pd.api.extensions.take(values, rows, allow_fill=True)


def _distinct_integers(values: Ints) -> tuple[Ints, Ints]:
    codes, distinct = np.empty(len(values), np.int32), np.empty(len(values), np.int64)
    count = kernels.factorize(np.require(values, np.int64, ["C", "A"]), codes, distinct)
    return codes, distinct[:count].copy()


def _distinct_times(times: pd.DatetimeIndex) -> tuple[Ints, pd.Index]:
    codes, ticks = _distinct_integers(times.asi8)
    found = pd.DatetimeIndex(ticks.view(f"datetime64[{times.unit}]"))
    found = found if times.tz is None else found.tz_localize("UTC").tz_convert(times.tz)
    return _without_gaps(codes, found)


def _without_gaps(codes: Ints, found: pd.Index) -> tuple[Ints, pd.Index]:
    if (known := ~found.isna()).all():
        return codes, found
    return recoded(codes, np.where(known, np.cumsum(known) - 1, -1)), found[known]


def _distinct_texts(column: pd.Series) -> tuple[Ints, pd.Index]:
    """pandas would hash every row, and copy the codes twice more."""
    texts, lengths = pa.table({"texts": column.array})[0], None
    if len(pc.unique(texts.slice(len(texts) // 2, RUN_ROWS))) < RUN_ROWS / 16:
        runs = pc.run_end_encode(texts).chunks
        texts = pa.chunked_array([run.values for run in runs])
        lengths = np.concatenate([np.diff(run.run_ends.to_numpy(), prepend=0) for run in runs])
    encoded = texts.dictionary_encode().chunks
    codes = np.concatenate([chunk.indices.fill_null(-1).to_numpy() for chunk in encoded])
    found = pd.Index(pd.array(encoded[-1].dictionary, column.dtype), copy=False)
    return (codes if lengths is None else codes.repeat(lengths)), found


def distinct_values(column: pd.Series) -> tuple[Ints, pd.Index]:
    """Fresh codes (-1 where missing) and the values that they stand for, in order of appearance."""
    dtype = column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind == "i":
        codes, found = _distinct_integers(column.to_numpy())
        return codes, pd.Index(found)
    if isinstance(dtype, np.dtype | pd.DatetimeTZDtype) and dtype.kind == "M":
        return _distinct_times(pd.DatetimeIndex(column, copy=False))
    if isinstance(dtype, pd.PeriodDtype):
        codes, found = _distinct_integers(pd.PeriodIndex(column, copy=False).asi8)
        return _without_gaps(codes, pd.PeriodIndex.from_ordinals(found, freq=dtype.freq))
    if _is_arrow_text(dtype) and len(column):
        return _distinct_texts(column)
    try:
        return pd.factorize(column)
    except (TypeError, NotImplementedError):
        raise InputError(
            f"Column {column.name!r} holds lists or other containers. Give one plain value per row."
        ) from None


def as_texts(values: pd.Index) -> list[str]:
    return [
        (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()
        for value in values.tolist()
    ]


class _Texts(NamedTuple):
    """What each distinct value of a column says."""

    lowered: pa.Array
    numbers: Floats
    marked: Bools  # a letter or a dot
    other: Bools  # neither a number nor any kind of gap


def _read_texts(distinct: pd.Index) -> _Texts:
    if _is_arrow_text(distinct.dtype):
        text = pa.table({"texts": distinct.array})[0].combine_chunks()
    else:
        text = pa.array([each.encode(errors="replace") for each in as_texts(distinct)], pa.string())
    text = pc.utf8_lower(pc.utf8_trim_whitespace(text))
    numbers, spellings, marked, other = read_numbers(text)
    has_comma = (spellings & COMMA) > 0  # only a file's other cells could tell what it means
    numbers[has_comma], other[has_comma] = np.nan, True
    for word, value in (("true", 1), ("false", 0)):
        is_word = among(text, (word,))
        numbers[is_word], other[is_word] = value, False
    return _Texts(text, numbers, marked, other)


def _numbers_from_text(column: pd.Series, notes: Notes, role: Role) -> Floats:
    if column.dtype == object and types.infer_dtype(column) in NUMBER_OBJECTS:
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    codes, distinct = distinct_values(column)
    lowered, numbers, marked, other = _read_texts(distinct)
    if not other.any() and np.isnan(numbers).all():
        other = matching(lowered, "[a-z]")  # with no number among them, letters name classes
    if other.any():
        raise InputError(
            f"Column {column.name!r} should hold numbers but holds text such as "
            f"{distinct[other][0]!r}. Correct those cells or set them to missing; if the column "
            "holds categories, declare it with categorical=.",
            kind="not-numbers",
            columns=[column.name],
        )
    if role != "plain" and (coded := matching(lowered, ZERO_LED)).any():
        raise InputError(
            f"Column {column.name!r} should hold numbers but holds codes such as "
            f"{distinct[coded][0]!r}. Use it as a category, or convert it with astype(float).",
            kind="not-numbers",
            columns=[column.name],
        )
    if marked.any():
        count = np.append(marked, False)[codes].sum()
        text = (
            f"{count:,} marks ({some(distinct[marked])}) in {column.name!r} were taken as missing."
        )
        notes.append(Note(text, "missing-marks", count, [column.name]))
    return np.append(numbers, np.nan)[codes]


def _kind_of_text(column: pd.Series) -> Kind:
    codes, distinct = distinct_values(column)
    lowered, numbers, _, other = _read_texts(distinct)
    # 0,012 and 5% are numbers to be corrected, and must not become a dummy each.
    numeric = ~np.isnan(numbers) | matching(lowered, DRESSED_NUMBER)
    if not numeric.any():
        return "category" if other.any() or matching(lowered, "[a-z]").any() else "number"
    words = np.count_nonzero(other & ~numeric)
    if words > numeric.sum():
        return "category"
    whole = matching(lowered, WHOLE_NUMBER)
    if (numeric & ~whole).any() or distinct[whole].inferred_type not in ("string", "bytes"):
        return "number"
    # Whole numbers held as text name classes, unless they are too many and too unlike for codes.
    alike = np.ptp(pc.utf8_length(lowered.filter(whole)).to_numpy()) == 0
    repeated = 2 * len(distinct) <= np.count_nonzero(codes >= 0)
    if matching(lowered, ZERO_LED).any() or (repeated and (alike or whole.sum() <= MOST_CLASSES)):
        return "category"
    return "unclear" if (repeated or alike) and not words else "number"


def column_kind(column: pd.Series) -> Kind:
    """How a column is used if nothing is declared. Dates, for instance, are "other"."""
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return "category"
    if dtype.kind in "fiub":
        return "number"
    if dtype.kind in "mMc" or isinstance(dtype, pd.PeriodDtype | pd.IntervalDtype):
        return "other"
    held = types.infer_dtype(column)
    if held in NUMBER_OBJECTS:
        return "number"
    if held in ("date", "datetime", "time", "timedelta", "period"):
        return "other"
    try:
        return _kind_of_text(column)
    except InputError:  # lists or other containers
        return "other"


def is_categorical(column: pd.Series) -> bool:
    """Whether a regressor names groups. Text that could be codes or amounts is refused."""
    if (kind := column_kind(column)) == "unclear":
        raise InputError(
            f"Column {column.name!r} holds whole numbers as text, such as "
            f"{column.dropna().iloc[0]!r}, which could be codes or amounts. Say which, with "
            "astype('category') or astype(float).",
            kind="unclear-text",
            columns=[column.name],
        )
    return kind == "category"


def without_codes(column: pd.Series, codes: Sequence[float]) -> pd.Series:
    """A column of any type, with gaps in place of the codes from `missing_values=`."""
    if not codes or column_kind(column) == "other" or column.dtype.kind == "b":
        return column
    if column.dtype.kind in "fiu":
        return column.mask(matches_codes(column.to_numpy(np.float64, na_value=np.nan), codes))
    places, distinct = distinct_values(column)
    texts = _read_texts(distinct)
    coded = matches_codes(texts.numbers, codes) & ~among(texts.lowered, ("true", "false"))
    return column.mask(np.append(coded, False)[places])


def numeric_values(
    column: pd.Series,
    notes: Notes,
    role: Role = "plain",
    missing_values: Sequence[float] = (),
) -> Floats:
    """Contiguous float64 with NaN for every kind of gap. It may be a read-only view."""
    return stored_values(column, notes, role, missing_values).astype(np.float64, copy=False)


def stored_values(
    column: pd.Series,
    notes: Notes,
    role: Role = "plain",
    missing_values: Sequence[float] = (),
) -> np.ndarray:
    """As `numeric_values`, but float32 stays float32."""
    name, dtype = column.name, column.dtype
    if dtype in (np.float64, np.float32):
        values = column.to_numpy()
    elif dtype.kind in "fiub":
        dense = dtype.subtype if isinstance(dtype, pd.SparseDtype) else dtype
        single = dtype.kind == "f" and dense.itemsize <= 4
        values = column.to_numpy(dtype=np.float32 if single else np.float64, na_value=np.nan)
    elif dtype.kind in "mMc" or isinstance(dtype, pd.PeriodDtype):
        raise InputError(
            f"Column {name!r} holds {dtype} values, not real numbers. Convert it or leave it out.",
            kind="not-numbers",
            columns=[name],
        )
    else:
        values = _numbers_from_text(column, notes, role)
    if not (values.flags.c_contiguous and values.flags.aligned):
        values = values.copy()
    if len(missing_values) and (coded := matches_codes(values, missing_values)).any():
        text = f"{coded.sum():,} codes from missing_values= in {name!r} are missing."
        notes.append(Note(text, "missing-codes", coded.sum(), [name]))
        values = np.where(coded, np.nan, values)
    if is_beyond_suspicion(values, role):
        return values
    if (infinite := np.isinf(values)).any():
        text = f"{infinite.sum():,} infinite values in {name!r} were taken as missing."
        notes.append(Note(text, "infinite-values", infinite.sum(), [name]))
        values = np.where(infinite, np.nan, values)
    if role != "plain":
        refuse_vendor_codes(values, name, is_return=role == "return")
    if role == "weight" and (negative := values < 0).any():
        raise InputError(
            f"Column {name!r} holds negative weights such as {values[negative][0]:g}. Take their "
            "absolute value (a negative CRSP price is a quote midpoint) or set them to missing.",
            kind="negative-weights",
            count=negative.sum(),
            columns=[name],
        )
    return values


def is_beyond_suspicion(values: np.ndarray, role: Role) -> bool:
    """Whether no value is infinite, or low enough to be a code or a negative weight."""
    floor = SUSPECT_UP_TO[role]
    if values.dtype == np.float64:
        return kernels.all_above([values.ravel("K")], floor)
    low, high = (float(each.reduce(values, None, initial=0)) for each in (np.fmin, np.fmax))
    return low > floor and high < np.inf


def numeric_matrix(
    frame: pd.DataFrame,
    notes: Notes,
    role: Role = "plain",
    missing_values: Sequence[float] = (),
) -> Floats:
    """`numeric_values` for every column: rows by columns, in either memory order."""
    if not all(
        isinstance(kind, np.dtype) and kind.kind in "fiub" for kind in set(frame.dtypes.tolist())
    ):
        values, suspect = np.empty(frame.shape, order="F"), np.ones(frame.shape[1], bool)
    else:
        values = np.require(frame.to_numpy(dtype=np.float64), requirements="A")
        if not len(missing_values) and is_beyond_suspicion(values, role):
            return values
        suspect = ((values <= SUSPECT_UP_TO[role]) | (values == np.inf)).any(axis=0)
        if len(missing_values):
            suspect |= matches_codes(values, missing_values).any(axis=0)
        values = values.copy(order="F")
    for at in np.flatnonzero(suspect):
        values[:, at] = numeric_values(frame.iloc[:, at], notes, role, missing_values)
    return values


def category_codes(column: pd.Series) -> tuple[Ints, pd.Index]:
    """int32 codes (-1 where missing) and the sorted levels that are present."""
    codes, levels = distinct_values(column)
    if isinstance(levels, pd.CategoricalIndex) and not levels.ordered:
        levels = levels.astype(levels.categories.dtype)
    try:
        ascending = levels.argsort()
    except TypeError:
        kinds = sorted({type(value).__name__ for value in column.dropna()})
        raise InputError(
            f"Column {column.name!r} holds values of type {some(kinds)}, which cannot be ordered. "
            "Convert it to one plain type, for instance with astype(str)."
        ) from None
    if levels.inferred_type == "string":
        ascending = ascending[levels.take(ascending).str.strip() != ""]
    lookup = np.full(len(levels), -1, np.int32)
    lookup[ascending] = np.arange(len(ascending))
    return recoded(codes, lookup), levels.take(ascending).rename(column.name)
