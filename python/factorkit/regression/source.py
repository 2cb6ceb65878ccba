"""A plain table or a Panel, as the one kind of thing that regressions read columns from."""

import sys
from collections.abc import Callable, Collection, Hashable, Mapping
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from factorkit._checks import check_integer
from factorkit._kernels import kernels
from factorkit._typing import Bools, Floats, Ints, Notes, Table
from factorkit.errors import InputError
from factorkit.inference import Category
from factorkit.panel import (
    Panel,
    as_frame,
    category_codes,
    get_column,
    is_categorical,
    take_codes,
    take_columns,
)
from factorkit.panel.columns import Role, stored_values
from factorkit.sample import Sample


class ColumnSource:
    """Reads columns in the input's row order, and `arrange`s them into the regression's.

    That is the input's own order, or with `by_period` a Panel's sorted order. `is_new` marks data
    to predict from, which need not hold every level that a formula names.
    """

    def __init__(
        self,
        data: Table,
        lag: int,
        declared: Mapping[Hashable, Any],
        *,
        by_period: bool = True,
        is_new: bool = False,
    ) -> None:
        self.panel = data if isinstance(data, Panel) else None
        self.lag = check_integer("lag", lag)
        self.declared = declared  # categorical columns, and the base of each or None
        self.notes: Notes = []
        self.sample: Sample | None = None  # of a Panel, once the model has been read
        self.members: Bools | None = None  # the rows in the universe
        self.universe, self.is_new = "", is_new
        self.order = self.panel.order if self.panel is not None and by_period else None
        self.used: dict[Hashable, None] = {}
        # Of a polars frame, only the columns that the model names are converted.
        polars = sys.modules.get("polars")
        self._is_polars = polars is not None and isinstance(data, polars.DataFrame)
        self._data = data if self._is_polars or self.panel is data else as_frame(data, copy=False)
        self.index = pd.RangeIndex(len(data)) if self._is_polars else self._data.index
        self._fetched: dict[Hashable, pd.Series] = {}
        self._keys: dict[Hashable, Category] = {}
        if lag:
            self.need_panel(f"lag={lag}")

    @property
    def table(self) -> pd.DataFrame:
        """A plain table, whole."""
        return as_frame(self._data, copy=False)

    @property
    def columns(self) -> Collection[Hashable]:
        return self._data.columns

    def need_panel(self, what: str) -> Panel:
        if self.panel is None:
            raise InputError(
                f"{what} goes by calendar, and a plain table has none. Pass "
                "fk.Panel(frame, entity=..., time=...) instead."
            )
        return self.panel

    def facts(self) -> dict[str, object]:
        """The summary's lines on timing and universe."""
        if self.sample is not None:
            return self.sample.facts()
        return {"Universe": self.universe} if self.universe else {}

    def panel_arguments(self) -> dict[str, Any] | None:
        names = ("entity", "time", "freq", "missing_values")
        return None if self.panel is None else {name: getattr(self.panel, name) for name in names}

    def fills(self, rows: Ints | slice) -> dict[str, Bools]:
        """By label, the distinct ways in which fills to be allowed for divide these rows."""
        if (sample := self.sample) is None:
            return {}
        found: dict[bytes, tuple[str, Bools]] = {}
        for name in sample.filled_signals:
            cells = self.from_sorted(sample.filled(name))[rows]  # type: ignore[arg-type]
            if cells.any() and not cells.all():
                found.setdefault(np.packbits(cells).tobytes(), (fill_label(name), cells))
        return dict(found.values())

    def filled_cells(self) -> dict[Hashable, Bools]:
        """By label, the fills of the columns that were read, in the input's order and unlagged."""
        if (panel := self.panel) is None:
            return {}
        return {
            fill_label(name): panel.to_input_order(cells)
            for name in self.used
            if (cells := panel.filled_cells(name)) is not None
        }

    @cached_property
    def excluded(self) -> Bools | None:
        """The rows outside the universe, and those with a fill that is to be dropped."""
        outside = None if self.members is None else ~self.members
        if self.sample is None or self.sample.fills != "drop":
            return outside
        if (filled := self.sample.any_filled()) is None:
            return outside
        return self.from_sorted(filled) | (False if outside is None else outside)

    def has(self, name: Hashable) -> bool:
        keys = (self.panel.entity, self.panel.time) if self.panel is not None else ()
        return name in self.columns or name in keys or name in self.index.names

    def series(self, name: Hashable) -> pd.Series:
        if not isinstance(name, Hashable) or name not in self._fetched:
            self._fetched[name] = self._fetch(name)
        self.used[name] = None
        return self._fetched[name]

    def _fetch(self, name: Hashable) -> pd.Series:
        if self.panel is not None:
            return self.panel.series(name)
        if not self._is_polars:
            return get_column(self._data, name)
        if not (isinstance(name, str) and name in self.columns):
            return get_column(self.table, name)  # which says what is wrong
        if (column := self._data[name]).dtype.is_float():
            return pd.Series(column.to_numpy(), self.index, name=name, copy=False)
        return as_frame(column)[name]

    def stored(self, name: Hashable, role: Role = "value") -> np.ndarray:
        """A numeric column, usually without a copy: float32 stays float32."""
        column = self.series(name)
        codes = () if self.panel is None else self.panel.missing_codes(name)
        return stored_values(column, self.notes, role, codes)

    def numbers(self, name: Hashable, role: Role = "value") -> Floats:
        return self.stored(name, role).astype(np.float64, copy=False)

    def category(self, name: Hashable) -> Category:
        column, panel = self.series(name), self.panel
        if panel is not None and name in (panel.entity, panel.time):
            found = self.groups(name)
            if self.order is not None:
                found = found._replace(codes=panel.to_input_order(found.codes))
        else:
            found = Category(name, *category_codes(column if panel is None else panel.labels(name)))
        base = self.declared.get(name)
        return found if base is None else found.with_base(base)

    def variable(self, name: Hashable) -> np.ndarray | Category:
        """A regressor: groups if it is declared so or holds text, and otherwise numbers."""
        column = self.series(name)
        if name in self.declared or (column.dtype.kind != "f" and is_categorical(column)):
            return self.category(name)
        return self.stored(name)

    def from_sorted(self, values: np.ndarray) -> np.ndarray:
        """Values on a Panel's sorted rows, in the regression's order."""
        if self.panel is None or self.order is not None:
            return values
        if values.dtype != np.int32:
            return self.panel.to_input_order(values)
        kernels.spread_codes(values, self.panel.order, out := np.empty_like(values))
        return out

    @cached_property
    def _lagged_rows(self) -> Ints | None:
        if not self.lag:
            return self.order
        return self.from_sorted(self.need_panel("A lag").input_rows(self.lag))

    def input_rows(self, rows: Ints | slice = slice(None)) -> Ints | None:
        """Where these rows' regressors lie in the input, or -1. None for all rows, as they are."""
        if self._lagged_rows is not None:
            return self._lagged_rows[rows]
        return None if isinstance(rows, slice) else rows.astype(np.int32)

    @staticmethod
    def take(values: np.ndarray, rows: Ints | None) -> Floats:
        if rows is None:
            return values.astype(np.float64, copy=False)
        return take_columns([values], rows)[0]

    def arrange(self, values: Floats, *, lagged: bool = True) -> Floats:
        return self.take(values, self._lagged_rows if lagged else self.order)

    def arrange_category(self, category: Category) -> Category:
        if (rows := self._lagged_rows) is None:
            return category
        return category._replace(codes=take_codes(category.codes, rows))

    def groups(self, name: Hashable) -> Category:
        """A column of labels, such as clusters, in the regression's row order."""
        panel = self.panel
        if panel is None or name not in (panel.entity, panel.time):
            return self.arrange_category(self.category(name))
        if name not in self._keys:
            is_time = name == panel.time
            if self.order is None and panel.input_keys is not None:
                codes = panel.input_keys[is_time]
            else:
                codes = self.from_sorted(panel.period_codes() if is_time else panel.entity_codes)
            self._keys[name] = Category(name, codes, panel.periods if is_time else panel.entities)
        return self._keys[name]

    def within_periods(self, values: Floats, transform: Callable[[Floats], Any]) -> Floats:
        """Apply a transform of one cross-section (1 by stocks); a plain table is a single one."""
        panel = self.panel
        out = (values.copy() if panel is None else self.take(values, panel.order))[None]
        for start, stop in pairwise([0, len(values)] if panel is None else panel.offsets):
            if not np.isnan(out[:, start:stop]).all():
                out[:, start:stop] = transform(out[:, start:stop])
        return out[0] if panel is None else panel.to_input_order(out[0])


def fill_label(name: Hashable) -> str:
    return f"filled({name})"
