"""The study sample: each row of a panel beside the return that it is to predict."""

import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import reduce
from itertools import chain
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from factorkit._checks import some
from factorkit._typing import Bools, Floats, Ints, Notes
from factorkit.errors import InputError, Note
from factorkit.panel import Panel, check_panel
from factorkit.panel.blocks import BLOCK_CELLS, period_spans, take_columns
from factorkit.sample.blocks import Block, UnvettedValues, bits_at
from factorkit.sample.fills import Fills, check_fills, fills_note
from factorkit.sample.lookahead import COPY, EXACT_COPY, CopyProbe, check_lookahead, settle
from factorkit.sample.pairing import Pairing
from factorkit.sample.universe import (
    Universe,
    describe_subset,
    size_ranks,
    subset_columns,
    subset_rows,
)
from factorkit.sample.vendors import LAST_RETURN, lagged_already

Answer = TypeVar("Answer")


class Computed(NamedTuple):
    """What a formula made of the panel's columns, in input order."""

    response: Floats
    sources: Sequence[Hashable]  # the columns that the response reads
    terms: Mapping[Hashable, np.ndarray]  # every numeric regressor


class Sample(Pairing):
    """Who is studied, when, with what weight, and against which return.

    Arrays run over the panel's sorted rows, so `panel.offsets` applies. Building one refuses
    look-ahead.

    Args:
        signals: numeric columns that predict, controls included. Blocks hold them in this order.
        groups: columns of labels, such as industries or countries.
        subsets: further options that are spelled like a universe, such as {"breakpoints": ...}.
        others: further columns that must be known at formation, such as costs.
        fills: "allow" hands out each signal's filled cells, for the study to allow for; "drop"
            makes them missing again; "ignore" takes them for observations.
        rows: what a row stands for. "formation": the period in which its signals are known, beside
            the later return, as portfolios and forecasts need. "return": the period of its return,
            beside the earlier signals, as a regression's residuals need.
        contemporaneous: at lag 0, a signal may rightly explain nearly all of the response, so that
            only an exact copy is refused; or with "exactly", not even that.
        computed: for a formula, whose response `returns` then only names.
        vet_later: spare a pass through memory, for a study that is little more than one. It must
            run inside `vetted` and read blocks by `Block.columns`.
    """

    def __init__(
        self,
        panel: Panel,
        returns: Hashable,
        signals: Sequence[Hashable] = (),
        *,
        lag: int,
        universe: Universe | None = None,
        weights: Hashable | None = None,
        groups: Sequence[Hashable] = (),
        subsets: Mapping[str, Universe | None] | None = None,
        others: Sequence[Hashable] = (),
        fills: Fills = "allow",
        rows: Literal["formation", "return"] = "formation",
        contemporaneous: bool | Literal["exactly"] = False,
        computed: Computed | None = None,
        vet_later: bool = False,
        allow_lookahead: bool = False,
    ) -> None:
        self._arguments = {name: value for name, value in locals().items() if name != "self"}
        self.panel, self.returns, self.signals = check_panel(panel), returns, list(signals)
        self.offsets, self.fills, self.weight_name = panel.offsets, check_fills(fills), weights
        self._subsets = {"universe": universe, **(subsets or {})}
        screens = [n for o, s in self._subsets.items() for n in subset_columns(panel, s, o)]
        sizes = [] if weights is None else [weights]
        sources = [returns] if computed is None else computed.sources
        # A formula may read a column on both sides, as in "I(ret - rf) ~ rf" or "ret ~ lag(ret)".
        exposures = [n for n in (*signals, *groups, *others) if not computed or n not in sources]
        named = [*exposures, *sizes, *screens]
        columns = set(panel.columns)
        for name in (*sources, *named):
            if not (isinstance(name, Hashable) and name in columns):
                panel.series(name)  # a key, or else it says what is wrong
        found = (check_lookahead(panel, name, named, lag, allow_lookahead) for name in sources)
        self.notes: Notes = list(dict.fromkeys(chain.from_iterable(found)))
        self.lag, self.leads = int(lag), any(panel.record(name).leading for name in sources)
        self._by_return = rows == "return" and self.lag > 0
        if self.leads:
            text = f"{returns!r} is the next period's return, so results are dated one period on."
            self.notes.append(Note(text, "leading-return", columns=[returns]))

        self._returns = (
            computed.response if computed else panel.stored(returns, self.notes, "return")
        )
        self._unvetted = {
            n: raw for n in signals if vet_later and (raw := _raw(panel, n)) is not None
        }
        self._stored = self._unvetted | {
            name: panel.stored(name, self.notes) for name in signals if name not in self._unvetted
        }
        self._filled = self._find_fills(signals)
        self.members = None if universe is None else self.subset("universe")
        self.weights = None
        if weights is not None:
            self.weights = take_columns(
                [panel.stored(weights, self.notes, "weight")], self._input_rows
            )[0]
        shift = self.lag * self._by_return
        self.groups = [panel.categories(name, lag=shift) for name in groups]  # (codes, levels)

        self._refuse_second_lag(exposures)
        predictive = self.lag or self.leads or not contemporaneous
        limit = COPY if predictive else None if contemporaneous == "exactly" else EXACT_COPY
        sizes += [r.column for o, s in self._subsets.items() if (r := size_ranks(panel, o, s))]
        suspects = {}
        if limit is not None:
            helpers = {each: None for name in named for each in panel.record(name).inputs}
            # Only a formula's terms count: "lag(percent)" is no copy, though "percent" is.
            direct = [
                n for n in named if not computed or n in (*sizes, *screens) or _is_coded(panel, n)
            ]
            suspects = self._orderable(
                [*direct, *filter(panel.columns.__contains__, helpers)], sources
            )
            suspects |= computed.terms if computed else {}
        if suspects or sizes:
            probe = CopyProbe(panel, returns, self._outcomes_at, self._input_rows)
            growing = probe.growing(self._orderable(sizes, sources))
            self.notes += settle(
                chain(probe.copies(suspects, limit or 0), growing), allow_lookahead
            )

    def within(self, universe: Universe) -> "Sample":
        """The same study in another universe."""
        arguments: dict[str, Any] = {**self._arguments, "universe": universe}
        return Sample(**arguments)

    def _orderable(
        self, names: Sequence[Hashable], but: Sequence[Hashable] = ()
    ) -> dict[Hashable, np.ndarray]:
        """In input order, those that hold numbers or categories with codes, as `pd.qcut` gives."""
        columns = {}
        for name in (name for name in dict.fromkeys(names) if name not in but):
            if name in self._stored:
                columns[name] = self._stored[name]
            elif _is_coded(self.panel, name):
                codes = self.panel.labels(name).cat.codes.to_numpy()
                columns[name] = np.where(codes < 0, np.float32(np.nan), codes)
            elif self.panel.series(name).dtype.kind in "fiub":
                columns[name] = self.panel.stored(name, [], "plain")
        return columns

    def _find_fills(self, names: Sequence[Hashable]) -> dict[Hashable, Ints]:
        records = {name: record for name in names if (record := self.panel.record(name)).filled}
        known = {n: r.cells for n, r in records.items() if r.cells is not None and r.cells.any()}
        if known:
            count = sum(int(np.count_nonzero(np.unpackbits(cells))) for cells in known.values())
            self.notes.append(fills_note(list(known), count, self.fills))
        if lost := [name for name, record in records.items() if record.cells is None]:
            text = f"Which values of {some(lost)} are fills is not known, so all count as observed."
            self.notes.append(Note(text, "fills-unknown", columns=lost))
        return known

    def _refuse_second_lag(self, names: Sequence[Hashable]) -> None:
        if not (self.lag and (lagged := lagged_already(self.panel, names))):
            return
        if LAST_RETURN in self.panel.columns:
            probe = CopyProbe(self.panel, self.returns, self.row_returns.take, self.panel.order)
            if any(probe.copies(self._orderable([LAST_RETURN]), COPY)):
                return  # the user has moved the table back to the dates on which it was known
        raise InputError(
            f"This is Gu, Kelly and Xiu's table, in which {some(lagged)} is lagged already, so "
            f"lag={self.lag} would lag it twice. Pass lag=0; for a longer gap, use panel.lag().",
            kind="lagged-twice",
            columns=lagged,
        )

    def subset(self, option: str) -> Bools:
        """The rows that are in the universe, or in one of `subsets`, at formation."""
        inside = subset_rows(self.panel, option, self._subsets[option], self.notes)
        return inside if (rows := self._signal_rows) is None else inside[rows] & (rows >= 0)

    def vet(self) -> None:
        """Look through the signals for infinities and vendors' codes, if that was put off."""
        self._stored |= {name: self.panel.stored(name, self.notes) for name in self._unvetted}
        self._unvetted.clear()

    def vetted(self, study: Callable[[], Answer]) -> Answer:
        """Run a study, and again after `vet` if it meets a value that needs a look."""
        try:
            return study()
        except UnvettedValues:
            self.vet()
        return study()

    def column(self, name: Hashable, first: int = 0, stop: int | None = None) -> Floats:
        """A fresh copy of one signal, for the periods from `first` up to `stop` or the end."""
        rows = slice(int(self.offsets[first]), int(self.offsets[-1 if stop is None else stop]))
        values = take_columns([self._stored[name]], self._input_rows[rows])[0]
        if self.fills == "drop" and name in self._filled:
            values[bits_at(self._filled[name], self._fill_places(rows))] = np.nan
        return values

    @property
    def filled_signals(self) -> list[Hashable]:
        """The signals whose fills the study must allow for."""
        return list(self._filled) if self.fills == "allow" else []

    def filled(self, name: Hashable) -> Bools | None:
        """The rows where a signal is a fill to be allowed for; None if there are none."""
        if name not in self.filled_signals:
            return None
        return bits_at(self._filled[name], self._fill_places(slice(0, len(self.panel))))

    def any_filled(self) -> Bools | None:
        """The rows with a fill in any signal, unless fills are ignored; None if there are none."""
        if self.fills == "ignore" or not self._filled:
            return None
        cells = reduce(np.bitwise_or, self._filled.values())
        return bits_at(cells, self._fill_places(slice(0, len(self.panel))))

    def _fill_places(self, rows: slice) -> Ints | slice:
        return rows if self._signal_rows is None else self._signal_rows[rows]

    def observed_only(self) -> "Sample":
        """The same sample with the fills missing again, for the figure beside the filled one."""
        twin = copy.copy(self)
        twin.fills, twin.notes = "drop", []
        return twin

    def block(self, first: int, stop: int, names: Sequence[Hashable] | None = None) -> Block:
        """The periods from `first` up to `stop`, with these signals or with all."""
        names = self.signals if names is None else names
        rows = slice(int(self.offsets[first]), int(self.offsets[stop]))
        return Block(
            slice(first, stop),
            rows,
            self.offsets[first : stop + 1] - rows.start,
            self.y[rows],
            None if self.members is None else self.members[rows],
            None if self.weights is None else self.weights[rows],
            self.panel.entity_codes[rows],
            [codes[rows] for codes, _ in self.groups],
            [self._stored[name] for name in names],
            rows if self.panel.is_sorted and not self._by_return else self._input_rows[rows],
            [None if self.fills == "ignore" else self._filled.get(name) for name in names],
            self._fill_places(rows),
            self.fills == "drop",
            not self._unvetted,
        )

    def spans(self, rows: float) -> list[tuple[int, int]]:
        """Ranges of whole periods with about this many rows each."""
        return period_spans(self.offsets, int(rows))

    def blocks(
        self, names: Sequence[Hashable] | None = None, *, cells: float = BLOCK_CELLS
    ) -> list[Block]:
        """Every period, the last included, in blocks of about `cells`. They hold no copies."""
        width = len(self.signals if names is None else names)
        return [self.block(*span, names) for span in self.spans(cells / (width + 1))]

    # What a result says

    def facts(self, dates: pd.Index | None = None) -> dict[str, object]:
        """The lines of a summary that state the timing, the universe and any weights."""
        span = "" if dates is None or not len(dates) else f", {dates[0]} to {dates[-1]}"
        facts: dict[str, object] = {
            "Timing": describe_timing(self.returns, self.lag, self.leads) + span,
            "Universe": self.describe("universe"),
        }
        return facts if self.weights is None else facts | {"Weights": str(self.weight_name)}

    def describe(self, option: str) -> str:
        return describe_subset(self.panel, option, self._subsets[option])

    def note_coverage(self, described: Ints, counts: Ints, enough: Bools) -> None:
        """Note what a study left out, or refuse if that is everything.

        By formation period, `described` rows have all but the return, `counts` have that too, and
        `enough` says which periods were fitted.
        """
        if not enough.any():
            raise InputError(
                f"No period has enough stocks with every column and {self.returns!r} at "
                f"lag={self.lag}: the most is {counts.max():,}. Fill the gaps with impute(), use "
                f"fewer columns, or check lag= and the panel's freq={self.panel.freq!r}.",
                kind="too-few-rows",
            )
        paired = self.return_periods >= 0
        if dropped := (np.diff(self.offsets) - described)[paired].sum():
            text = f"{dropped:,} rows lack a value, or are outside the sample, and were left out."
            self.notes.append(Note(text, "rows-dropped", dropped))
        if dropped := (described - counts)[paired].sum():
            text = f"{dropped:,} rows have no return at lag {self.lag} and were left out."
            self.notes.append(Note(text, "no-return", dropped, [self.returns]))
        if len(skipped := self.timeline(paired & ~enough)[0]):
            text = f"{len(skipped):,} periods had too few stocks: {some(skipped)}."
            self.notes.append(Note(text, "periods-skipped", len(skipped)))


def _is_coded(panel: Panel, name: Hashable) -> bool:
    return isinstance(panel.series(name).dtype, pd.CategoricalDtype)


def _raw(panel: Panel, name: Hashable) -> np.ndarray | None:
    """A column of plain floats where it lies, not yet looked at."""
    column = panel.series(name)
    if column.dtype not in (np.float64, np.float32) or panel.missing_codes(name):
        return None
    return np.require(column.to_numpy(), requirements=["C", "A"])


def describe_timing(returns: Hashable, lag: int, leads: bool) -> str:
    if leads:
        return f"{returns} is the next period's (lag 0), dated when earned"
    if lag == 0:
        return f"{returns} on the same row's signals (lag 0)"
    return f"{returns} on signals of {lag} period{'s' * (lag > 1)} before (lag {lag})"
