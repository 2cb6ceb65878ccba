"""Records outside a panel: in a frame's `attrs`, in a file's metadata, and in this process.

pandas keeps `attrs` through selecting, sorting and arithmetic, but not through `frame[name] = ...`,
most merges, or polars. So the process also remembers the witnesses of its latest fills, which is
enough to refuse look-ahead. That memory never changes a number, since it holds no cells, and never
holds a guess: a column that was only judged to come from fills is not remembered.
"""

import base64
import json
import threading
from collections import OrderedDict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from factorkit._typing import Bools, Floats, Ints
from factorkit.errors import InputError
from factorkit.panel import witnesses
from factorkit.panel.derivation import Derivations
from factorkit.panel.records import RECORD_KEY, ColumnRecord, cells_at, combined
from factorkit.panel.rows import PanelRows
from factorkit.panel.witnesses import Witnesses

VERSION = 1
MOST_CELL_BYTES = 12_000_000  # Parquet readers refuse metadata over 100 MB, and it is stored thrice
REMEMBERED = 6  # of fills that looked ahead, and as many that did not
CLOSELY = 0.3  # the correlation at which a new column takes on a causal fill's record
NO_WITNESSES = Witnesses(
    np.empty(0, np.int32), np.empty((0, 3), np.int32), np.empty(0, np.uint16), np.empty(0, np.uint8)
)


@dataclass(frozen=True, eq=False)
class Ledger:
    """The records of a table's columns, keyed by labels as text so that any row order will do."""

    entities: pd.Index
    periods: pd.Index
    records: Mapping[str, ColumnRecord]  # plain columns too, to tell them from later additions
    witnesses: Mapping[str, Witnesses]
    offsets: Ints | None = None  # with the next, the rows that the records' cells refer to
    entity_codes: Ints | None = None

    @cached_property
    def probes(self) -> tuple[list[str], list[np.ndarray]]:
        """The columns that have witnesses, and a few of each one's, stacked part by part."""
        seen = {n: witnesses.probes(w) for n, w in self.witnesses.items() if len(w.marks)}
        return list(seen), [np.stack(part) for part in zip(*seen.values(), strict=True)]


def write_ledger(
    panel: PanelRows,
    columns: Mapping[Hashable, pd.Series],
    records: Mapping[Hashable, ColumnRecord],
) -> Ledger:
    """Of columns in the panel's input order. A fill's witnesses are among its filled cells."""
    periods, rows = witnesses.sample_rows(panel.offsets)
    inputs, entities = panel.to_input_rows(rows), panel.entity_codes[rows]
    chosen, named = {}, {}
    any_filled = any(record.filled for record in records.values())
    for name, column in columns.items():
        record = records.get(name, ColumnRecord())
        named[str(name)] = replace(record, inputs=frozenset(map(str, record.inputs)))
        if not (record or any_filled):  # nothing could be mistaken for it
            chosen[str(name)] = NO_WITNESSES
            continue
        filled = None if record.cells is None else cells_at(record.cells, rows)
        chosen[str(name)] = witnesses.choose(
            periods, entities, witnesses.comparable(column, inputs), filled
        )
    labels = panel.entity_texts.texts, panel.period_texts.texts
    return Ledger(*labels, named, chosen, panel.offsets, panel.entity_codes)


def _pack(array: np.ndarray) -> str:
    sink = pa.BufferOutputStream()
    with pa.CompressedOutputStream(sink, "zstd") as stream:
        stream.write(np.ascontiguousarray(array).ravel().view(np.uint8))
    return base64.b64encode(sink.getvalue()).decode()


def _unpack(text: str, dtype: Any, most: int) -> np.ndarray:
    stream = pa.CompressedInputStream(pa.BufferReader(base64.b64decode(text)), "zstd")
    return np.frombuffer(stream.read(most * np.dtype(dtype).itemsize), dtype)


def to_text(ledger: Ledger) -> str:
    columns, room = {}, MOST_CELL_BYTES
    for name, record in ledger.records.items():
        entry: dict[str, Any] = {"witnesses": [_pack(part) for part in ledger.witnesses[name]]}
        columns[name] = entry
        if record:
            entry |= {"lookahead": bool(record.lookahead), "leading": bool(record.leading)}
            entry |= {"method": record.method, "inputs": sorted(map(str, record.inputs))}
            entry["judged"] = record.judged
        if record.cells is not None and room > 0:
            entry["cells"] = _pack(record.cells)
            room -= len(entry["cells"])
    whole = {"version": VERSION, "columns": columns}
    whole |= {"entities": ledger.entities.tolist(), "periods": ledger.periods.tolist()}
    if room < MOST_CELL_BYTES and ledger.offsets is not None and ledger.entity_codes is not None:
        steps = np.diff(ledger.entity_codes, prepend=np.int32(0))
        whole |= {"offsets": ledger.offsets.tolist(), "rows": _pack(steps)}
    return json.dumps(whole)


def _parse(whole: dict[str, Any]) -> Ledger:
    if whole["version"] != VERSION:
        raise ValueError(f"version {whole['version']}")
    entities, periods = (pd.Index(whole[key], dtype=object) for key in ("entities", "periods"))
    offsets = codes = None
    if "rows" in whole:
        offsets = np.array(whole["offsets"], np.int64).reshape(len(periods) + 1)
        steps = _unpack(whole["rows"], np.int32, int(offsets[-1])).reshape(offsets[-1])
        codes = np.cumsum(steps, dtype=np.int32)
    records, chosen = {}, {}
    for name, entry in whole["columns"].items():
        size = 0 if codes is None else -(-len(codes) // 8)
        records[name] = ColumnRecord(
            entry.get("lookahead", False),
            frozenset(entry.get("inputs", ())),
            entry.get("method"),
            entry.get("leading", False),
            _unpack(entry["cells"], np.uint8, size).reshape(size) if "cells" in entry else None,
            entry.get("judged", False),
        )
        at, trios, marks, places = (
            _unpack(text, like.dtype, 4 * witnesses.PERIODS * witnesses.CELLS_EACH)
            for text, like in zip(entry["witnesses"], NO_WITNESSES, strict=True)
        )
        chosen[name] = Witnesses(at, trios.reshape(len(at), 3), marks, places)
    return Ledger(entities, periods, records, chosen, offsets, codes)


def from_text(text: str) -> Ledger:
    try:
        return _parse(json.loads(text))
    except (ValueError, TypeError, KeyError, AttributeError, OSError, MemoryError) as error:
        raise InputError(
            f"The table's record of fills and leads cannot be read ({error!r}). It is damaged, or "
            f"from a newer factorkit. To go on without it, delete frame.attrs[{RECORD_KEY!r}].",
            kind="damaged",
        ) from None


class Reader:
    """A ledger, read for the rows of one panel; `table` holds the columns that are at hand."""

    def __init__(self, ledger: Ledger, panel: PanelRows, table: pd.DataFrame | None = None) -> None:
        self.ledger, self.panel, self.table = ledger, panel, table
        self._rows: dict[str, Ints] = {}  # the input rows of each column's witnesses
        self._periods = panel.period_texts.find(ledger.periods)
        self._entities = np.full(len(self.ledger.entities) + 1, -1)
        if (self._periods >= 0).any():
            self._entities = panel.entity_texts.find(ledger.entities)

    def _input_rows(self, periods: Ints, entities: Ints) -> Ints:
        """Of witnesses, three for each."""
        (known,) = np.nonzero((self._entities >= 0).take(entities.ravel()))
        periods = self._periods.take(periods.take(known // 3))
        order = np.argsort(periods, kind="stable")
        found = self.panel.find_rows(periods[order], self._entities[entities.take(known[order])])
        rows = np.full(entities.size, -1, np.int32)
        rows[known[order]] = self.panel.to_input_rows(found)
        return rows.reshape(entities.shape)

    def _witness_rows(self, *names: str) -> list[Ints]:
        """Those of many columns are found together, since each period has a fixed cost."""
        if new := {n: self.ledger.witnesses[n][:2] for n in names if n not in self._rows}:
            rows = self._input_rows(*map(np.concatenate, zip(*new.values(), strict=True)))
            stops = np.cumsum([len(periods) for periods, _ in new.values()])
            self._rows.update(zip(new, np.split(rows, stops[:-1]), strict=True))
        return [self._rows[name] for name in names]

    def _values(self, name: str, column: pd.Series) -> Floats:
        return witnesses.comparable(column, *self._witness_rows(name))

    @cached_property
    def _probes(self) -> tuple[list[str], Ints, Ints, Bools]:
        """The columns that have witnesses here, the rows and marks of a few, and whether
        the panel lacks so many of those rows that they can rule nothing out.
        """
        if self._entities.max() < 0 or not self.ledger.probes[0]:
            return [], np.empty((0, 1, 3), np.int32), np.empty((0, 1)), np.empty(0, bool)
        names, (periods, entities, marks, _) = self.ledger.probes
        rows, marks = self._input_rows(periods, entities), marks.copy()
        unsure = _are_whole(rows, entities).sum(axis=1) < witnesses.PROBES // 2
        # A part of the table, such as one period, is probed where it does have witnesses. Otherwise
        # every column would be compared in full with every other.
        found = self._witness_rows(*compress(names, unsure))
        for place, at in zip(np.flatnonzero(unsure).tolist(), found, strict=True):
            own = self.ledger.witnesses[names[place]]
            (here,) = np.nonzero(_are_whole(at, own.entities))
            if len(here) >= witnesses.PROBES // 2:
                chosen = here[np.arange(witnesses.PROBES) * len(here) // witnesses.PROBES]
                rows[place], marks[place], unsure[place] = at[chosen], own.marks[chosen], False
            elif np.count_nonzero(at[:, 1] >= 0) < witnesses.FEWEST_EQUAL:
                unsure[place] = False
        return names, rows, marks, unsure

    def _likeness(self, name: str, column: pd.Series) -> witnesses.Likeness:
        return witnesses.compare(self.ledger.witnesses[name], self._values(name, column))

    def copy_of(self, column: pd.Series, *, plain: bool = False) -> str | None:
        """The name of the recorded column, or of the `plain` one, that this is a copy of."""
        names, rows, marks, unsure = self._probes
        for name in compress(
            names, unsure | witnesses.may_be_copy(marks, witnesses.comparable(column, rows))
        ):
            seen, is_plain = self.ledger.witnesses[name], not self.ledger.records[name]
            if is_plain == plain and witnesses.is_copy(seen, self._values(name, column)):
                return name
        return None

    @cached_property
    def _ledger_rows(self) -> Ints:
        """For each of the panel's sorted rows, the ledger's, or -1."""
        ledger, rows = self.ledger, np.full(len(self.panel) + 1, -1, np.int32)
        if ledger.offsets is not None:
            periods = np.repeat(self._periods[:-1], np.diff(ledger.offsets))
            found = self.panel.find_rows(periods, self._entities[ledger.entity_codes])
            rows[found] = np.arange(len(found))
        return rows[:-1]

    @cached_property
    def _has_same_rows(self) -> bool:
        offsets, rows = self.ledger.offsets, self._ledger_rows
        return offsets is not None and np.array_equal(rows, np.arange(offsets[-1]))

    def record(self, name: str) -> ColumnRecord:
        """With its cells moved to the panel's rows."""
        record = self.ledger.records[name]
        if record.cells is None or self._has_same_rows:
            return record
        if self._ledger_rows.max() < 0:
            return replace(record, cells=None)
        return replace(record, cells=np.packbits(cells_at(record.cells, self._ledger_rows)))

    @cached_property
    def _at_hand(self) -> dict[Hashable, pd.Series]:
        """The recorded columns that the table still holds, under their names."""
        columns = {} if self.table is None else {str(n): c for n, c in self.table.items()}
        return {
            name: columns[name]
            for name, seen in self.ledger.witnesses.items()
            if name in columns and witnesses.is_copy(seen, self._values(name, columns[name]))
        }

    @cached_property
    def _derivations(self) -> Derivations | None:
        records = {name: self.record(str(name)) for name in self._at_hand}
        filled = {name: record for name, record in records.items() if record.filled}
        return Derivations(self.panel, self._at_hand, filled) if filled else None

    def _inherited(self, column: pd.Series) -> ColumnRecord:
        """Of the filled columns that a new one was computed from.

        Where such a column has left the table, only a correlation with its witnesses can tell.
        """
        sources = []
        if self._derivations is not None:
            sources.append(self._derivations.record(column))
            if not sources[0]:
                self._derivations.add_plain(column)
        for name, record in self.ledger.records.items():
            if record.filled and name not in self._at_hand and self._has_witnesses(name):
                related = self._likeness(name, column).related(0 if record.lookahead else CLOSELY)
                if related or (
                    related is None and record.lookahead and self._may_hold(name, column)
                ):
                    sources.append(replace(self.record(name), leading=False))
        return replace(found, judged=True) if (found := combined(sources)) else found

    def _has_witnesses(self, name: str) -> bool:
        return len(self.ledger.witnesses[name].marks) > 0

    def _may_hold(self, name: str, column: pd.Series) -> bool:
        """A column with gaps where this one was filled holds none of its fills."""
        has_values = not np.isnan(self._values(name, column)[:, 1]).all()
        return has_values or bool(column.dtype.kind == "f" and (self._rows[name][:, 1] < 0).all())

    def _is_seen(self, name: str) -> bool:
        return int(np.count_nonzero(self._rows[name][:, 1] >= 0)) >= witnesses.FEWEST_RELATED

    def resolve(self, column: pd.Series) -> ColumnRecord:
        """The record of a column of the table that carried the ledger, whatever was done to it."""
        name = str(column.name)
        if (own := self.ledger.records.get(name)) is not None:
            likeness = self._likeness(name, column)
            if likeness.same or (not own and likeness.related(0.999) is None):
                return self.record(name)
            if own.cells is not None and not self._may_hold(name, column) and self._is_seen(name):
                own = ColumnRecord(leading=own.leading)  # the gaps were put back
            if own:  # changed under its old name; a lead that was moved back leads no longer
                leads = own.leading and likeness.related(0.5) is not False
                own = replace(self.record(name) if own.filled else own, leading=leads)
        if (source := self.copy_of(column)) is not None:
            return combined([own or ColumnRecord(), self.record(source)])
        if not own and self.copy_of(column, plain=True) is not None:
            return ColumnRecord()
        return combined([own or ColumnRecord(), self._inherited(column)])

    def resolve_all(self, columns: Mapping[Hashable, pd.Series]) -> dict[Hashable, ColumnRecord]:
        """Inputs go by the names that their columns have now."""
        records = {name: self.resolve(column) for name, column in columns.items()}
        now: dict[Hashable, set[Hashable]] = {}
        for name, column in columns.items():
            known = str(name) in self.ledger.records
            old = None if known else self.copy_of(column) or self.copy_of(column, plain=True)
            now.setdefault(old or str(name), set()).add(name)
        return {
            name: replace(r, inputs=frozenset().union(*(now.get(i, {i}) for i in r.inputs)))
            for name, r in records.items()
            if r
        }


def _are_whole(rows: Ints, entities: Ints) -> Bools:
    """Of witnesses: whether the panel has a row for each of the three cells that exist."""
    found = (rows >= 0) | (entities < 0)
    return found[..., 0] & found[..., 1] & found[..., 2]


_lock = threading.Lock()
_recent: dict[bool, OrderedDict[bytes, Ledger]] = {True: OrderedDict(), False: OrderedDict()}


def remember(ledger: Ledger) -> None:
    """Keep what it takes to recognise these fills in any table that this process sees later."""
    for ahead, kept in _recent.items():
        records = {
            name: replace(record, cells=None, leading=False)
            for name, record in ledger.records.items()
            if record.cells is not None and record.lookahead == ahead and not record.judged
        }
        seen = {name: ledger.witnesses[name] for name in records}
        key = b"".join(each.marks[:32].tobytes() for each in seen.values())
        if key:
            with _lock:
                kept.pop(key, None)
                kept[key] = Ledger(ledger.entities, ledger.periods, records, seen)
                if len(kept) > REMEMBERED:
                    kept.popitem(last=False)


def remembered() -> list[Ledger]:
    with _lock:
        return [ledger for kept in _recent.values() for ledger in reversed(kept.values())]
