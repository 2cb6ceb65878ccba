"""A panel's rows: ordered once, by period and then entity, and paired across periods."""

from collections.abc import Hashable
from functools import cached_property
from itertools import pairwise
from typing import Literal, get_args

import numpy as np
import pandas as pd

from factorkit._checks import check_integer, check_memory, check_option, some
from factorkit._kernels import kernels
from factorkit._typing import Bools, Ints
from factorkit.errors import InputError, Note
from factorkit.panel.calendar import earlier_periods, to_periods
from factorkit.panel.columns import category_codes, get_column
from factorkit.panel.dates import day_numbers
from factorkit.panel.frequencies import is_intraday, periods_per_year
from factorkit.panel.markets import Markets, find_markets

Duplicates = Literal["raise", "first", "last"]

MOST_ROWS = 2**31 - 1
MOST_KEPT_KEYS = 5_000_000  # 40 MB
LONGEST_LAG = 1_000_000


class LabelTexts:
    """Labels as text, which stays the same in any file. A panel's copies share the work."""

    def __init__(self, index: pd.Index) -> None:
        self._index = index

    @cached_property
    def texts(self) -> pd.Index:
        labels = self._index.tolist()
        return pd.Index([str(label).removesuffix(".0") for label in labels], dtype=object)

    @cached_property
    def _firsts(self) -> tuple[pd.Index, Ints]:
        first = np.flatnonzero(~self.texts.duplicated())
        return self.texts[first], np.append(first, -1)

    def find(self, texts: pd.Index) -> Ints:
        """Where each is among the labels, or -1; a last entry serves the code -1."""
        distinct, places = self._firsts
        return np.append(places[distinct.get_indexer(texts)], -1)


class PanelRows:
    """The part of `Panel` that knows only the keys. Arrays are in sorted order unless they say so.

    Attributes:
        order: the input row of each sorted row.
        offsets: where each period's rows begin.
        entity_codes: positions in `entities`.
        input_keys: each input row's positions in `entities` and `periods`; None in a large panel.
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        entity: Hashable,
        time: Hashable,
        *,
        freq: str | None,
        duplicates: Duplicates,
        date_format: str | None,
        origin: str | None,
        market: Hashable,
    ) -> None:
        check_option("duplicates", duplicates, get_args(Duplicates))
        if not 0 < len(frame) <= MOST_ROWS:
            raise InputError(f"A panel needs 1 to {MOST_ROWS:,} rows; this has {len(frame):,}.")
        check_memory(24 * len(frame), "This panel's keys", "Take fewer rows.")
        ids, dates = get_column(frame, entity), get_column(frame, time)
        if entity == time:
            raise InputError(f"entity= and time= both name {time!r}. Name two columns.")
        self.entity, self.time, self._frame = entity, time, frame
        self.notes: tuple[str, ...] = ()

        entities, self.entities = category_codes(ids)
        periods, self.calendar = to_periods(
            dates, freq, date_format=date_format, origin=origin, entities=entities
        )
        self.freq, self.periods, self.ordinals, _ = self.calendar
        self.entity_texts, self.period_texts = LabelTexts(self.entities), LabelTexts(self.periods)
        if freq is None and self.freq == "index" and self.periods.dtype.kind == "M":
            raise InputError(
                f"The times in {time!r} ({some(self.periods, 3)}) keep no regular step. Pass "
                "freq=, such as '5min' or 'D', and duplicates='last' for each period's last row.",
                kind="dates",
                columns=[time],
            )
        if min(entities.min(), periods.min()) < 0:
            entities, periods = self._drop_empty_rows(entities, periods)
        if self._sort(entities, periods):
            self._sort(*self._drop_duplicates(entities, periods, duplicates))
        self._declared_markets = None if market is None else self._market_codes(market)

    def _sort(self, entities: Ints, periods: Ints) -> int:
        """Returns how many rows repeat a key."""
        self.order, self.entity_codes = (np.empty(len(entities), np.int32) for _ in range(2))
        self.offsets = np.empty(len(self.periods) + 1, np.int64)
        repeats = kernels.sort_rows(
            periods, entities, len(self.entities), self.order, self.offsets, self.entity_codes
        )
        self.input_keys = (entities, periods) if len(entities) <= MOST_KEPT_KEYS else None
        return repeats

    def _drop_empty_rows(self, entities: Ints, periods: Ints) -> tuple[Ints, Ints]:
        keyless = (entities < 0) | (periods < 0)
        rows = self._frame[keyless]
        cells = rows.drop(columns=[self.entity, self.time], errors="ignore")
        in_use = (cells.notna() & (cells.astype(str) != "")).any(axis=1).to_numpy()
        in_use = in_use | ((entities >= 0) | (periods >= 0))[keyless]
        if in_use.any():
            first = np.flatnonzero(keyless)[in_use.argmax()]
            name = self.entity if entities[first] < 0 else self.time
            raise InputError(
                f"Column {name!r} is missing in row {self._frame.index[first]} ({in_use.sum():,} "
                "rows lack a key). Fill the keys in or drop those rows.",
                kind="missing-keys",
                count=in_use.sum(),
                columns=[name],
            )
        self.notes += (Note(f"{len(rows):,} empty rows were dropped.", "empty-rows", len(rows)),)
        self._frame = self._frame[~keyless]
        return entities[~keyless], periods[~keyless]

    def _drop_duplicates(self, entities: Ints, periods: Ints, keep: str) -> tuple[Ints, Ints]:
        repeats = np.flatnonzero(
            (np.diff(self.entity_codes) == 0) & (np.diff(periods[self.order]) == 0)
        )
        if keep == "raise":
            keys = dict.fromkeys(
                f"({self.entities[entities[row]]}, {self.periods[periods[row]]})"
                for row in self.order[repeats[:5]]
            )
            raise InputError(
                f"There are duplicate rows: {len(repeats):,} repeat a key of ({self.entity}, "
                f"{self.time}) at freq={self.freq!r}, such as {some(keys)}. Remove them, check "
                "freq=, or keep one of each with duplicates='first' or 'last'.",
                kind="duplicate-rows",
                count=len(repeats),
                columns=[self.entity, self.time],
            )
        kept = np.ones(len(entities), bool)
        kept[self.order[repeats + (keep == "first")]] = False
        text = f"{len(repeats):,} duplicate rows were dropped, keeping the {keep}."
        self.notes += (Note(text, "duplicate-rows", len(repeats), [self.entity, self.time]),)
        self._frame = self._frame[kept]
        return entities[kept], periods[kept]

    def _market_codes(self, name: Hashable) -> Ints:
        """A stock that moved belongs to its last market."""
        codes = category_codes(get_column(self._frame, name))[0].take(self.order)
        markets = np.full(len(self.entities), -1)
        markets[self.entity_codes[codes >= 0]] = codes[codes >= 0]
        return markets

    def __len__(self) -> int:
        return len(self.order)

    @property
    def index(self) -> pd.Index:
        """The input's index, less any rows that were dropped."""
        return self._frame.index

    @cached_property
    def is_sorted(self) -> bool:
        """Whether the input's rows were in order already."""
        return bool((self.order[1:] > self.order[:-1]).all())

    @cached_property
    def markets(self) -> Markets | None:
        """Who trades when; None where every stock has the same days, or periods are longer."""
        if self.freq != "D" and not is_intraday(self.freq):
            return None
        if len(self) == len(self.periods) * len(self.entities):
            return None
        days = day_numbers(self.periods)
        return find_markets(
            days, self.offsets, self.entity_codes, len(self.entities), self._declared_markets
        )

    @property
    def stray_periods(self) -> Bools:
        """The holidays and weekend days on which only a few stocks have rows."""
        return np.zeros(len(self.periods), bool) if self.markets is None else self.markets.stray

    @property
    def periods_per_year(self) -> float | None:
        """By the calendar; None where the periods are only numbered."""
        return periods_per_year(self.periods[~self.stray_periods], self.freq)

    def later_periods(self, count: int = 1) -> pd.Index:
        """The label of the period `count` after each, also beyond the last."""
        return self.calendar.later(check_integer("lag", count, 0, LONGEST_LAG), self.stray_periods)

    def period_codes(self) -> Ints:
        """Each row's position in `.periods`."""
        return np.repeat(np.arange(len(self.periods), dtype=np.int32), np.diff(self.offsets))

    def entity_ordinals(self) -> Ints:
        """Each row's number on its own entity's calendar, where neighbours differ by 1."""
        if self.markets is None:
            return np.repeat(self.ordinals, np.diff(self.offsets))
        return self.markets.own_ordinals(self.ordinals, self.offsets, self.entity_codes)

    def lagged_rows(self, lag: int) -> Ints:
        """The sorted row of the same entity `lag` periods earlier (later if negative), or -1."""
        lag = check_integer("lag", lag, -LONGEST_LAG, LONGEST_LAG)
        rows = np.empty(len(self), np.int32)
        if self.markets is None or lag == 0:
            partners = earlier_periods(self.ordinals, lag)
            kernels.match_rows(self.offsets, self.entity_codes, partners, rows)
        else:
            ordinals = self.entity_ordinals()
            kernels.match_ordinals(ordinals, self.entity_codes, len(self.entities), lag, rows)
        return rows

    def input_rows(self, lag: int = 0) -> Ints:
        """For each sorted row, the input row that holds its values of `lag` periods ago, or -1."""
        if check_integer("lag", lag, 0, LONGEST_LAG) == 0:
            return self.order
        return self.to_input_rows(self.lagged_rows(lag))

    def to_input_rows(self, rows: Ints) -> Ints:
        """The input row of each of these sorted rows, with -1 for -1."""
        found = np.array(rows, np.int32, order="C")
        kernels.recode(self.order, found.reshape(-1))
        return found

    def to_input_order(self, values: np.ndarray) -> np.ndarray:
        """Undo the sort along the last axis."""
        out = np.empty_like(values)
        for position in np.ndindex(values.shape[:-1]):
            out[position][self.order] = values[position]
        return out

    def find_rows(self, periods: Ints, entities: Ints) -> Ints:
        """The sorted row of each pair of positions, or -1. Quick where equal periods adjoin."""
        rows = np.full(len(periods), -1, np.int32)
        edges = np.flatnonzero(np.diff(periods, prepend=-2, append=-2)).tolist()
        for start, stop in pairwise(edges):
            if (period := periods[start]) >= 0:
                first, wanted = self.offsets[period], entities[start:stop].astype(np.int32)
                present = self.entity_codes[first : self.offsets[period + 1]]
                at = present.searchsorted(wanted)
                rows[start:stop] = np.where(present.take(at, mode="clip") == wanted, first + at, -1)
        return rows
