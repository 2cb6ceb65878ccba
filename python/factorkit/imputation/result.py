"""What an imputation gives back."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd

from factorkit._checks import check_integer, check_memory, check_number, check_option, some
from factorkit._display import Axes, Result, Summary, plots
from factorkit._kernels import DEFAULT_SEED, Scheduler, check_seed
from factorkit._typing import Seed
from factorkit.errors import InputError, Note
from factorkit.imputation import methods
from factorkit.imputation.cross_section.regressions import Estimates
from factorkit.imputation.options import RULES, STATE_SPACE, FillOptions
from factorkit.imputation.sections import FilledCells, RankedPanel
from factorkit.imputation.state_space.posterior import Posterior
from factorkit.imputation.tables import Fills, column_rules, write_values
from factorkit.panel import Panel
from factorkit.panel.columns import COPY_ON_WRITE
from factorkit.panel.records import ColumnRecord, combined


@dataclass(frozen=True, eq=False, repr=False)
class Imputation(Result):
    """Filled columns. Frames have the input's rows and index, and are built when first used."""

    options: FillOptions
    notes: tuple[str, ...]
    _source: RankedPanel
    _fills: Fills
    _estimates: Estimates
    _threads: int
    _continued: bool = False  # from an Imputer's earlier periods
    _saw_ahead: bool = False  # in those

    @property
    def method(self) -> str:
        return self.options.method

    @property
    def columns(self) -> list[Hashable]:
        return list(self.options.columns)

    @property
    def lookahead(self) -> bool:
        """Whether any fill used a later period, directly or through a column that did."""
        inputs = combined(self._source.panel.record(name) for name in self.columns)
        return self.options.lookahead or self._saw_ahead or inputs.lookahead or inputs.leading

    @property
    def reported(self) -> list[Hashable]:
        """The columns that the filter treated, in the last period, as changing only at reports."""
        return [self.columns[position] for position in self._estimates.reported]

    @property
    def _labels(self) -> pd.Index:
        return pd.Index(self.columns, tupleize_cols=False)

    def _frame(self, table: np.ndarray | list[Any]) -> pd.DataFrame:
        index = self._source.panel.index
        if isinstance(table, np.ndarray):
            return pd.DataFrame(table.T, index, self._labels, copy=False)
        frame = pd.DataFrame(dict(enumerate(table)), index, copy=False)
        frame.columns = self._labels
        return frame

    @cached_property
    def _recorded(self) -> Panel:
        """The input panel, with the record of these fills. A column without gaps gains none."""
        source, options, records = self._source, self.options, {}
        helpers = {*source.flags, *([] if options.industry is None else [options.industry])}
        for k, name in enumerate(self.columns):
            if (filled := self._fills.flags(k, len(source.panel))).any():
                records[name] = ColumnRecord(
                    lookahead=options.lookahead or self._saw_ahead,
                    inputs=frozenset([*helpers, *(self.columns if options.joint else [name])]),
                    method=self.method,
                    cells=np.packbits(filled),
                )
        return source.panel.with_records(records)

    def _values(self, fills: Fills, *, ranks: bool = False) -> pd.DataFrame:
        """Each column keeps its type. Those of one type share a block, which pandas prefers."""
        source, count = self._source, len(self._source.panel)
        size = sum(column.nbytes for column in source.columns)
        check_memory(size, "This table of fills", "Fill fewer columns at a time.")
        table: Any = np.empty((len(self.columns), count), source.dtype)
        if any(column.dtype != source.dtype for column in source.columns):
            table = [np.empty_like(column) for column in source.columns]
        write_values(source, fills, table, self._threads, ranks=ranks)
        return self._recorded.stamp(self._frame(table))

    @cached_property
    def _data(self) -> pd.DataFrame:
        return self._values(self._fills)

    @property
    def data(self) -> pd.DataFrame:
        """The columns in their own units. Gaps remain only before a column's first value."""
        return self._data.copy(deep=not COPY_ON_WRITE)

    @property
    def ranks(self) -> pd.DataFrame:
        """The columns as centred ranks among each period's observed values, from -0.5 to 0.5."""
        return self._values(self._fills, ranks=True)

    @property
    def filled(self) -> pd.DataFrame:
        """True where a cell was filled."""
        table = np.empty((len(self.columns), len(self._source.panel)), bool)
        for k, out in enumerate(table):
            out[:] = column_rules(self._source, self._fills, k)
        return self._frame(table)

    @property
    def rules(self) -> pd.DataFrame:
        """What gave each cell: "observed", "carried", a method or its fallback, or "zero"."""
        table = (column_rules(self._source, self._fills, k) for k in range(len(self.columns)))
        columns = [pd.Categorical.from_codes(codes, RULES, validate=False) for codes in table]
        return self._frame(columns)

    @cached_property
    def panel(self) -> Panel:
        """The panel with these columns filled. It remembers how, for studies of returns."""
        columns = {name: self._data.iloc[:, k] for k, name in enumerate(self.columns)}
        return self._recorded.with_columns(columns, notes=self.notes)

    def _require(self, what: str, available: object, remedy: str) -> None:
        if not available:
            raise InputError(f"method={self.method!r} gives no {what}. Use {remedy}.")

    def _require_state_space(self, what: str) -> None:
        self._require(what, self.method in STATE_SPACE, "'kalman' or 'kalman-smoother'")

    def interval(
        self, level: float = 0.9, *, ranks: bool = False
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Lower and upper ends, in the units of `.data` or as ranks. Observed cells are exact."""
        level = check_number("level", level, 0, 1, strict=True)
        self._require_state_space("intervals")
        parts: Iterable[FilledCells] = self._fills.parts
        if not isinstance(self._fills.parts[0], Posterior):  # they were too large to keep
            parts = methods.fill(self._source, self.options, Scheduler(self._threads))
        ends = list(zip(*(cast(Posterior, part).bounds(level) for part in parts), strict=True))
        lower, upper = (self._values(Fills(ends.pop(0)), ranks=ranks) for _ in range(2))
        return lower, upper

    def draws(
        self, count: int = 5, *, seed: Seed = DEFAULT_SEED, ranks: bool = False
    ) -> Iterator[pd.DataFrame]:
        """Frames like `.data` (or `.ranks`) with random fills, as dispersed as real values.

        They show how much a description of the columns depends on the gaps: a quantile, a
        correlation, who is in a decile. Do not regress returns on them. They are drawn without the
        return, so slopes shrink towards zero, however many are pooled. Use `.panel` for that.

        A stock's gaps in one period are drawn jointly. The smoother also draws whole paths; the
        filter, which may not look ahead, draws each period on its own.
        """
        self._require_state_space("draws")
        gaps = sum(len(part.ranks) for part in self._fills.parts)
        count, seed = check_integer("count", count, 1, 10_000), check_seed(seed)
        if self._continued:
            raise InputError("Draws need the whole history. Call impute on the whole panel.")
        size = self._source.dtype.itemsize * count * (gaps + 4096 * len(self.columns))
        check_memory(size, f"Making {count} draws", "Make fewer at a time, with different seeds.")
        drawn = methods.draw(self._source, self.options, Scheduler(self._threads), count, seed)
        return (self._values(Fills(parts), ranks=ranks) for parts in drawn)

    def _by_period_and_column(self, tables: Sequence[np.ndarray], names: Any) -> pd.DataFrame:
        periods = self._source.panel.periods
        index = pd.MultiIndex.from_arrays(
            [
                periods.repeat(len(self.columns)),
                self._labels.append([self._labels] * (len(periods) - 1)),
            ],
            names=[periods.name, "column"],
        )
        return pd.DataFrame(np.concatenate(tables), index, names)

    @property
    def eigenvalues(self) -> pd.DataFrame:
        """Periods by factors, largest first. The factor models give them all, used or not."""
        self._require("eigenvalues", self._estimates.spectra, "a factor method such as 'b-xs'")
        values = np.array([spectrum.eigenvalues for spectrum in self._estimates.spectra])
        factors = pd.RangeIndex(1, values.shape[1] + 1, name="factor")
        return pd.DataFrame(values, self._source.panel.periods, factors)

    @property
    def loadings(self) -> pd.DataFrame:
        """Periods and columns by factors; each factor's largest loading is positive."""
        self._require("loadings", self._estimates.spectra, "a factor method such as 'b-xs'")
        factors = pd.RangeIndex(1, self.options.factors + 1, name="factor")
        return self._by_period_and_column([s.loadings for s in self._estimates.spectra], factors)

    @property
    def coefficients(self) -> pd.DataFrame:
        """Periods and columns by regressors; missing where the method fell back."""
        self._require("coefficients", self._estimates.slopes, "a regression method such as 'b-xs'")
        return self._by_period_and_column(self._estimates.slopes, list(self._estimates.regressors))

    @property
    def past_weight(self) -> pd.DataFrame:
        """Periods by columns: the weight of the past against all other information, from 0 to 1.

        For a regression, the past's share of the absolute coefficients. For the filter, its share
        of the variance that is explained in a gap of one period.
        """
        weights = self._estimates.past_weights
        self._require("weights", weights, "'kalman' or a regression method such as 'b-xs'")
        return pd.DataFrame(np.array(weights), self._source.panel.periods, self._labels)

    def _without_units(self) -> list[str]:
        """A note on the gaps that come before their column's first value."""
        source, left = self._source, {}
        for k, (name, column) in enumerate(zip(self.columns, source.columns, strict=True)):
            if not (source.ranked or (source.earlier and len(source.earlier[k]))):
                for rows in map(source.rows, source.periods):
                    if not np.isnan(column[source.panel.order[rows]]).all():
                        break
                    left[name] = rows.stop
        note = (
            f"{sum(left.values()):,} cells of {some(left)} come before the column's first value: "
            "they have a rank, but stay missing in .data."
        )
        return [Note(note, "before-first-value", sum(left.values()), left)] if left else []

    def summary(self) -> Summary:
        panel = self._source.panel
        counts = np.array(
            [
                np.bincount(self._fills.rules(k), minlength=len(RULES))
                for k in range(len(self.columns))
            ]
        )
        for column, carried in self._source.carried.items():
            counts[column, RULES.index("carried")] = carried.sum()
        table = pd.DataFrame(counts, self._labels, RULES).loc[:, counts.any(axis=0)]
        table.insert(0, "share filled", counts.sum(axis=1) / len(panel))
        facts: dict[str, object] = {
            "Method": self.method + (", global" if self.options.pooled else ""),
            "Uses later periods": self.lookahead,
            "Rows": len(panel),
            "Periods": len(panel.periods),
            "Cells filled": counts.sum(),
        }
        if self.reported:
            facts["Changing only at reports"] = some(self.reported, 20)
        notes = [*panel.notes, *self.notes, *self._without_units()]
        return Summary("Imputation", facts, {"Cells by the rule that filled them": table}, notes)

    def plot(  # type: ignore[override]
        self,
        entity: Hashable | None = None,
        column: Hashable | None = None,
        *,
        level: float = 0.9,
        ax: Axes = None,
    ) -> Axes:
        """One filled series with its observed values and, if the method has one, its interval.

        By default, the column with the most gaps, for the stock that best shows both kinds of cell.
        """
        panel, filled = self._source.panel, self.filled.to_numpy().T
        if column is None:
            column = self.columns[(filled.sum(axis=1) * ~filled.all(axis=1)).argmax()]
        check_option("column", column, self.columns)
        position = self.columns.index(column)
        gaps = filled[position, panel.order]
        if entity is None:
            balance = np.minimum(*(np.bincount(panel.entity_codes, w) for w in (2 * gaps, ~gaps)))
            entity = panel.entities[balance.argmax()]
        if not isinstance(entity, Hashable) or entity not in panel.entities:
            raise InputError(f"There is no entity {entity!r}; they include {some(panel.entities)}.")
        rows = np.flatnonzero(panel.entity_codes == panel.entities.get_loc(entity))
        codes = panel.period_codes()[rows]

        def series(frame: pd.DataFrame, name: str) -> pd.Series:
            values = pd.Series(frame.iloc[panel.order[rows], position].to_numpy(), codes, name=name)
            span = np.arange(codes[0], codes[-1] + 1)
            return values.reindex(span).set_axis(panel.periods[span])

        line, band = series(self._data, "filled"), None
        if self.method in STATE_SPACE:
            lower, upper = (series(frame, "") for frame in self.interval(level))
            band = (lower, upper, f"{level:.0%} interval")
        points = line.iloc[(codes - codes[0])[~gaps[rows]]].rename("observed")
        title = f"{column} of {entity}, filled by {self.method}"
        return plots.lines(
            line.to_frame(), title=title, ylabel=str(column), band=band, points=points, ax=ax
        )
