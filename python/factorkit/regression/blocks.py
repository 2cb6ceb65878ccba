"""Regressors that stay in their own type, and are widened a block of rows at a time.

A small design is an array of doubles. A large one is a `LazyMatrix`, which is read in the same way.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from factorkit._kernels import spans
from factorkit._typing import Bools, Floats, Ints
from factorkit.panel import take_columns

# Beyond both of these sizes, a design is not held as doubles.
MOST_HELD_TERMS, MOST_HELD_CELLS = 64, 2**22
CACHED_CELLS, FEWEST_ROWS = 40_000, 2048  # of a block
WELL_CONDITIONED = 1e-4  # the least share of the cross products to be left, which keeps 11 digits


class LazyMatrix:
    """Complete columns by rows. Like an array, it gives `x[:, rows]` and `x @ values`."""

    shape: tuple[int, int]

    def read(self, rows: slice, out: Floats) -> None:
        raise NotImplementedError

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        terms, rows = key
        block = np.empty((len(self), len(range(self.shape[1])[rows])))
        self.read(rows, block)
        return block[terms]

    def __matmul__(self, values: Floats) -> Floats:
        return np.sum([self[:, rows] @ values[rows] for rows in row_blocks(self)], axis=0)


Regressors = Floats | LazyMatrix


@dataclass(frozen=True, eq=False)
class Derived(LazyMatrix):
    """Columns that are computed from others whenever they are read."""

    shape: tuple[int, int]
    compute: Callable[[slice, Floats], None]

    def read(self, rows: slice, out: Floats) -> None:
        self.compute(rows, out)


@dataclass(frozen=True, eq=False)
class StoredColumns(LazyMatrix):
    """The input's columns where they lie, and dummies. `x[term]` and `x[terms]` work too."""

    columns: list[np.ndarray]  # floats with the input's rows, and booleans with the design's
    places: Ints | None  # the input's row of each of the design's; None if they are the same
    count: int  # of the design's rows

    @property
    def shape(self) -> tuple[int, int]:  # type: ignore[override]
        return len(self.columns), self.count

    def read(self, rows: slice | Ints, out: Floats) -> None:
        places = None if self.places is None else self.places[rows]
        if places is None and not isinstance(rows, slice):
            places = rows
        gathered, targets = [], []
        for column, values in zip(self.columns, out, strict=True):
            if places is None or column.dtype.kind == "b":
                values[:] = column[rows]
            else:
                gathered.append(column)
                targets.append(values)
        if gathered:
            take_columns(gathered, places, targets)  # type: ignore[arg-type]

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, tuple):
            return super().__getitem__(key)
        if not isinstance(key, int):
            return replace(self, columns=[self.columns[j] for j in np.arange(len(self))[key]])
        column = self.columns[key]
        if self.places is None or column.dtype == bool:
            return column.astype(np.float64, copy=False)  # it may be the user's memory
        return take_columns([column], self.places)[0]

    def __iter__(self) -> Iterator[Floats]:
        return (self[term] for term in range(len(self)))

    def after(self, dummies: Sequence[Bools]) -> "StoredColumns":
        return replace(self, columns=[*dummies, *self.columns])

    def copy(self) -> "StoredColumns":
        """The design's rows alone, each column still in its own type."""
        places = self.places
        columns = [
            c.copy() if places is None or c.dtype == bool else c[places] for c in self.columns
        ]
        return StoredColumns(columns, None, self.count)


def is_large(terms: int, rows: int) -> bool:
    return terms > MOST_HELD_TERMS and terms * rows > MOST_HELD_CELLS


def held(x: LazyMatrix) -> Any:
    """A small design as a fresh array, and a large one as it is."""
    if is_large(*x.shape):
        return x
    x.read(slice(None), whole := np.empty(x.shape))
    return whole


def row_blocks(x: Regressors) -> list[slice]:
    """Ranges of rows whose columns fit in the cache together."""
    size = max(CACHED_CELLS // (len(x) + 1), FEWEST_ROWS)
    return [slice(*span) for span in spans(x.shape[1], size)]


def pieces(x: Regressors | Sequence[Floats]) -> Iterator[tuple[Any, slice]]:
    """Doubles and the rows that they are of, for kernels: all rows at once, if they are held."""
    if isinstance(x, LazyMatrix):
        return ((x[:, rows], rows) for rows in row_blocks(x))
    return iter([(x, slice(None))])


def with_responses(x: LazyMatrix, y: Floats) -> LazyMatrix:
    """`y`, a vector or several, as the last columns."""
    responses = np.atleast_2d(y)

    def read(rows: slice, out: Floats) -> None:
        x.read(rows, out[: len(x)])
        out[len(x) :] = responses[:, rows]

    return Derived((len(x) + len(responses), x.shape[1]), read)


def condense(x: LazyMatrix, shares: Floats, *, centre: bool) -> Floats:
    """A few rows with the weighted second moments of all. `shares` sum to 1.

    With `centre` they have the same means too.
    """
    width, roots = len(x), np.sqrt(shares)

    def blocks(origins: Floats) -> Iterator[tuple[Floats, slice]]:
        for block, rows in pieces(x):
            block -= origins[:, None]
            block *= roots[rows]
            yield block, rows

    # Measured from a row that counts, a constant column's mean is exact.
    anchor = int(shares.argmax())
    origins = x[:, anchor : anchor + 1][:, 0] if centre else np.zeros(width)
    shifts, products = np.zeros(width), np.zeros((width, width))
    for block, rows in blocks(origins):
        products += block @ block.T
        if centre:
            shifts += block @ roots[rows]
    means, sizes = origins + shifts, np.sqrt(products.diagonal())
    scaled = (products - np.outer(shifts, shifts)) / sizes / sizes[:, None]
    in_range = ((sizes > 1e-100) & (sizes < 1e100)).all()
    if in_range and np.linalg.eigvalsh(scaled)[0] >= WELL_CONDITIONED:
        upper = np.linalg.cholesky(scaled).T * sizes
    else:
        upper = np.zeros((width, width))
        for block, _ in blocks(means):
            upper = np.linalg.qr(np.hstack([upper.T, block]).T, mode="r")
    return (means + width**0.5 * np.vstack([upper, -upper])).T
