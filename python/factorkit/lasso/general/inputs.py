"""Users' X, y and penalties as checked arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from factorkit._checks import check_memory, some
from factorkit._typing import Bools, Floats, Notes, Table
from factorkit.errors import InputError, Note
from factorkit.panel import as_frame, numeric_matrix
from factorkit.panel.codes import LEAST_SUSPECT
from factorkit.panel.columns import Role, is_beyond_suspicion


@dataclass(frozen=True)
class LassoInput:
    """The complete rows."""

    x: Floats  # in either memory order; float32 if it came so, and widened a block at a time
    y: Floats
    columns: pd.Index
    kept: Bools  # for each row given


def numeric_table(
    table: Table, name: str, notes: Notes, role: Role = "value"
) -> tuple[Floats, pd.Index]:
    """The values, with NaN for gaps, and the column names. Plain arrays bypass pandas.

    Predictors that are all float32 stay so, unless some need a closer look.
    """
    if isinstance(table, np.ma.MaskedArray):
        table = pd.DataFrame(table)
    if isinstance(table, np.ndarray) and table.ndim in (1, 2) and table.dtype.kind in "fiub":
        kind: Any = np.float32 if table.dtype == np.float32 and role == "value" else np.float64
        values = np.asarray(table if table.ndim == 2 else table[:, None], kind)
        coded = role == "return" and (values <= LEAST_SUSPECT).any()
        if not (coded or np.isinf(values).any()):
            return values, pd.RangeIndex(values.shape[1])
    frame = as_frame(table, name)
    if role == "value" and set(frame.dtypes) == {np.dtype(np.float32)}:
        values = frame.to_numpy()
        if is_beyond_suspicion(values, role):
            return values, frame.columns
    return numeric_matrix(frame, notes, role), frame.columns


def in_row_order(values: Any, X: Table, name: str) -> Any:
    """Where both have a pandas index, rows are matched by label and never by position."""
    labelled = pd.DataFrame | pd.Series
    if not (isinstance(X, labelled) and isinstance(values, labelled)):
        return values
    if values.index.equals(X.index):
        return values
    if len(values) == len(X) and values.index.is_unique and X.index.is_unique:
        places = values.index.get_indexer(X.index)
        if (places >= 0).all():
            return values.iloc[places]
    raise InputError(
        f"X is indexed by {some(X.index[:3])}, ... ({len(X):,} rows) and {name} by "
        f"{some(values.index[:3])}, ... ({len(values):,} rows). Give both the same index, or pass "
        f"{name}.to_numpy() to pair rows by position."
    )


def read_sample(X: Table, y: Table, notes: Notes) -> LassoInput:
    x, columns = numeric_table(X, "X", notes)
    target, _ = numeric_table(in_row_order(y, X, "y"), "y", notes, "return")
    if not x.size:
        raise InputError(f"X is empty: it has shape {x.shape}. Pass rows by predictors.")
    if target.shape != (len(x), 1):
        raise InputError(
            f"X has {len(x):,} rows and y has shape {target.shape}. Pass one value of y per row."
        )
    kept = ~np.isnan(target[:, 0])
    if np.isnan(x.max()):
        kept &= ~np.isnan(x).any(axis=1)
    if not kept.any():
        gaps = np.isnan(np.hstack([target, x])).sum(axis=0)
        worst = "y" if gaps.argmax() == 0 else f"column {columns[gaps.argmax() - 1]!r}"
        raise InputError(
            f"No row is complete: {worst} is missing in {gaps.max():,} of {len(x):,}. Fill the "
            "gaps (see impute) or leave out the columns with most."
        )
    if not kept.all():
        notes.append(
            Note(
                f"{np.count_nonzero(~kept):,} rows with a missing value were dropped.",
                "rows-dropped",
                np.count_nonzero(~kept),
            )
        )
        check_memory(kept.mean() * x.nbytes, "Copying the complete rows", "Use fewer columns.")
        x, target = x[kept], target[kept]
    return LassoInput(x, target[:, 0], columns, kept)


def read_lambdas(lambdas: Any) -> Floats:
    """In descending order."""
    try:
        values = np.array(lambdas, np.float64, ndmin=1)
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.ndim != 1 or not values.size or not (np.isfinite(values) & (values >= 0)).all():
        raise InputError(
            f"lambdas must be one or more finite numbers, none negative, not {lambdas!r}. "
            "Leave it out for an automatic grid."
        )
    return -np.sort(-values)
