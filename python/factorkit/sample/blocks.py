"""A few periods of a study's columns, widened to double only where they are used."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from factorkit._kernels import kernels
from factorkit._typing import Bools, Floats, Ints
from factorkit.panel.blocks import take_columns
from factorkit.panel.codes import LEAST_SUSPECT
from factorkit.panel.records import cells_at


class UnvettedValues(Exception):
    """A block holds an infinity, or what could be a vendor's code; see `Sample.vetted`."""


def bits_at(cells: Ints, rows: Ints | slice) -> Bools:
    if not isinstance(rows, slice):
        return cells_at(cells, rows)
    skipped = rows.start % 8
    bits = np.unpackbits(cells[rows.start // 8 :], count=rows.stop - rows.start + skipped)
    return bits[skipped:].view(bool)


@dataclass(frozen=True, eq=False)
class Block:
    """The rows of consecutive periods, each with its signals and the return that they predict.

    It holds references until it is pickled, and then only its own rows in their own type. Call
    `matrix` or `column` inside the task, so that the widening runs on the worker.
    """

    periods: slice  # of panel.periods
    rows: slice  # of the panel's sorted rows
    offsets: Ints  # where each period begins, from 0
    y: Floats  # NaN outside the universe, and where there is no return (yet)
    members: Bools | None  # None: every row
    weights: Floats | None
    entities: Ints
    groups: list[Ints]  # the codes of each of the sample's groups, -1 where missing
    _columns: Sequence[np.ndarray] = field(repr=False)  # float32 or float64
    _places: Ints | slice = field(repr=False)  # of the rows in those columns, or -1
    _fills: Sequence[Ints | None] = field(repr=False)  # packed bits
    _fill_places: Ints | slice = field(repr=False)
    _drops_fills: bool = False
    _is_vetted: bool = True

    def __len__(self) -> int:
        return len(self.y)

    @property
    def width(self) -> int:
        return len(self._columns)

    def spans(self) -> list[slice]:
        """The rows of each period."""
        return [slice(*ends) for ends in pairwise(self.offsets.tolist())]

    def column(self, position: int) -> Floats:
        """One column as contiguous doubles. It may be the user's memory: never write to it."""
        if isinstance(self._places, slice) and not self._drops_fills:
            return self._columns[position][self._places].astype(np.float64, copy=False)
        return self.matrix([position])[0]

    def columns(self, vet: int | None = None) -> list[Floats]:
        """Every `column`. This is the way to read a sample that vets its signals later.

        A caller whose kernel looks at the values anyway has only the first `vet` looked at here,
        and must `vouch` for the rest.
        """
        columns = [self.column(position) for position in range(self.width)]
        self.vouch(self._is_vetted or kernels.all_above(columns[:vet], LEAST_SUSPECT))
        return columns

    def vouch(self, all_above_suspicion: bool) -> None:
        if not (self._is_vetted or all_above_suspicion):
            raise UnvettedValues

    def as_stored(self) -> "Block":
        """With each period's rows in the input's order, if the columns then need no gathering."""
        if isinstance(self._places, slice) or not isinstance(self._fill_places, slice):
            return self
        ends = self.rows.start + self.offsets
        lowest = np.minimum.reduceat(self._places, self.offsets[:-1])
        highest = np.maximum.reduceat(self._places, self.offsets[:-1])
        if not (np.array_equal(lowest, ends[:-1]) and np.array_equal(highest, ends[1:] - 1)):
            return self
        places = self._places - np.intp(ends[0])

        def moved(values: Any) -> Any:
            if values is None or not len(values):
                return values
            out = np.empty_like(values)
            out[places] = values
            return out

        has_fills = any(cells is not None for cells in self._fills)
        fill_places = moved(np.arange(ends[0], ends[-1])) if has_fills else self.rows
        return self._with_rows(moved, _places=self.rows, _fill_places=fill_places)

    def without_gaps(self, count: int) -> "Block":
        """Only the rows that have a return and the first `count` columns, if that is under half.

        Otherwise, or if the others are yet to be vetted, it is this block itself.
        """
        if not self._is_vetted:
            return self
        known = self.y == self.y
        for position in range(count):
            known &= ~np.isnan(self.column(position))
        if 2 * np.count_nonzero(known) >= len(self):
            return self
        rows = np.flatnonzero(known)

        def kept(values: Any) -> Any:
            if isinstance(values, slice):
                return (rows + values.start).astype(np.int32)
            return values if values is None or not len(values) else values.take(rows)

        return self._with_rows(
            kept,
            offsets=rows.searchsorted(self.offsets),
            _places=kept(self._places),
            _fill_places=kept(self._fill_places),
        )

    def _with_rows(self, pick: Callable[[Any], Any], **others: Any) -> "Block":
        by_row = {
            name: pick(getattr(self, name)) for name in ("y", "members", "weights", "entities")
        }
        return replace(self, **by_row, groups=list(map(pick, self.groups)), **others)

    def matrix(self, positions: Sequence[int] | None = None) -> Floats:
        """A fresh array of columns by rows; of all columns by default."""
        positions = range(self.width) if positions is None else positions
        out = np.empty((len(positions), len(self)))
        if isinstance(self._places, slice):
            for position, values in zip(positions, out, strict=True):
                values[:] = self._columns[position][self._places]
        else:
            take_columns([self._columns[position] for position in positions], self._places, out)
        if self._drops_fills:
            for position, values in zip(positions, out, strict=True):
                if (cells := self._filled(position)) is not None:
                    values[np.flatnonzero(cells)] = np.nan  # three times as quick as a mask
        return out

    def filled(self, position: int) -> Bools | None:
        """Which of a column's cells are fills; None if there are none to allow for."""
        return None if self._drops_fills else self._filled(position)

    def dropped(self) -> Bools | None:
        """The rows that lose a value because fills are left out."""
        cells = map(self._filled, range(self.width * self._drops_fills))
        found = [each for each in cells if each is not None]
        return np.logical_or.reduce(found) if found else None

    def _filled(self, position: int) -> Bools | None:
        cells = self._fills[position]
        if cells is None:
            return None
        span, places = self._fill_span
        bits = bits_at(cells, span)
        return bits if places is None else np.append(bits, False)[places]

    @cached_property
    def _fill_span(self) -> tuple[slice, Ints | None]:
        """The rows' fills lie close together: where, and each row's place there, or -1."""
        if isinstance(places := self._fill_places, slice):
            return places, None
        stop = int(places.max(initial=-1)) + 1
        start = int(places.min(initial=stop, where=places >= 0))
        return slice(start, stop), np.maximum(places - np.intp(start), -1)

    def fill_dummies(self, positions: Sequence[int] | None = None) -> list[Bools]:
        """The distinct patterns of fills in these columns: a vendor's whole block has one."""
        patterns = map(self.filled, range(self.width) if positions is None else positions)
        found = {np.packbits(p).tobytes(): p for p in patterns if p is not None and p.any()}
        return list(found.values())

    def only(self, positions: Sequence[int]) -> "Block":
        """With these columns alone, to send fewer to a worker."""
        return replace(
            self,
            _columns=[self._columns[position] for position in positions],
            _fills=[self._fills[position] for position in positions],
        )

    def of(self, columns: Sequence[np.ndarray]) -> "Block":
        """With other columns, which are in the input's order and have no fills or vendor codes."""
        fills = [None] * len(columns)
        return replace(self, _columns=columns, _fills=fills, _drops_fills=False, _is_vetted=True)

    def __getstate__(self) -> dict[str, Any]:
        columns = [values[self._places] for values in self._columns]
        if not isinstance(self._places, slice):
            for values in columns:
                values[self._places < 0] = np.nan
        fills = map(self._filled, range(self.width))
        return {each.name: getattr(self, each.name) for each in fields(self)} | {
            "_columns": columns,
            "_fills": [None if cells is None else np.packbits(cells) for cells in fills],
            **dict.fromkeys(("_places", "_fill_places"), slice(0, len(self))),
        }
