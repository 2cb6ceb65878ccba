"""Which stocks and periods a study covers."""

from collections.abc import Hashable, Mapping
from itertools import pairwise
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from factorkit._checks import check_integer, check_names, some
from factorkit._typing import Bools, Notes
from factorkit.errors import InputError, Note
from factorkit.panel import Panel

# A true/false column, {column: values to keep}, or (size column, first rank, last rank).
Universe: TypeAlias = Hashable | Mapping[Hashable, Any] | list[Any]

ALL_STOCKS = "all stocks"


class SizeRanks(NamedTuple):
    column: Hashable
    first: int  # 1 is the largest
    last: int | None


def size_ranks(panel: Panel, option: str, subset: Universe | None) -> SizeRanks | None:
    """The range of ranks that `subset` spells, if it spells one."""
    if not isinstance(subset, list | tuple):
        return None
    if isinstance(subset, tuple) and subset in panel.columns:
        return None
    if len(subset) != 3:
        raise InputError(
            f"A universe is a flag column, {{column: values}}, or (size column, first rank, last "
            f"rank) such as ('me', 1, 1000), not {option}={subset!r}.",
            kind="option",
        )
    column, first, last = subset
    first = check_integer(f"The first rank in {option}=", first, 1)
    last = None if last is None else check_integer(f"The last rank in {option}=", last, first)
    return SizeRanks(column, first, last)


def subset_columns(panel: Panel, subset: Universe | None, option: str = "universe") -> list[Any]:
    """The columns that a universe reads."""
    if ranks := size_ranks(panel, option, subset):
        return [ranks.column]
    return [] if subset is None else list(subset) if isinstance(subset, Mapping) else [subset]


def describe_subset(panel: Panel, option: str, subset: Universe | None) -> str:
    if ranks := size_ranks(panel, option, subset):
        end = "onward" if ranks.last is None else f"to {ranks.last:,}"
        return f"{ranks.column} ranks {ranks.first:,} {end}"
    if isinstance(subset, Mapping):
        parts = [f"{name} = {some(check_names(option, kept))}" for name, kept in subset.items()]
        return "; ".join(parts) or ALL_STOCKS
    return ALL_STOCKS if subset is None else str(subset)


def subset_rows(panel: Panel, option: str, subset: Universe | None, notes: Notes) -> Bools:
    """Which sorted rows belong to the subset on their own date. A missing value does not."""
    if ranks := size_ranks(panel, option, subset):
        return _within_ranks(panel, option, ranks, notes)
    if subset is not None and not isinstance(subset, Mapping):
        return _flagged(panel, option, subset, notes)
    inside = np.ones(len(panel), bool)
    for name, wanted in (subset or {}).items():
        codes, levels = panel.categories(name)
        matches = levels.isin(check_names(option, wanted))
        if not matches.any():
            raise InputError(
                f"{option}= asks for {wanted!r}, but column {name!r} holds {some(levels)}. "
                "Name one of those.",
                kind="universe",
                columns=[name],
            )
        _note_unknown(codes < 0, name, option, notes)
        inside &= np.append(matches, False).take(codes)
    return inside


def _flagged(panel: Panel, option: str, name: Any, notes: Notes) -> Bools:
    column = panel.series(name)
    if column.dtype == bool:
        return column.to_numpy().take(panel.order)
    try:
        flags = panel.column(name, notes)
        other = flags[(flags != 0) & (flags != 1) & ~np.isnan(flags)]
        problem = f"holds {other[0]:g}" if len(other) else ""
    except InputError:
        problem = "is not true/false"
    if problem:
        raise InputError(
            f"Column {name!r} {problem}. Give {option}= a column of true and false, the values to "
            f"keep as {{{name!r}: ...}}, or size ranks such as ({name!r}, 1, 1000).",
            kind="universe",
            columns=[name],
        )
    _note_unknown(np.isnan(flags), name, option, notes)
    return flags == 1


def _within_ranks(panel: Panel, option: str, ranks: SizeRanks, notes: Notes) -> Bools:
    """Ranks count every stock with a size on that date, whether or not it survives. Ties share
    their best rank."""
    column, first, last = ranks
    values = panel.column(column, notes, role="weight")
    unknown, inside = np.isnan(values), np.zeros(len(values), bool)
    for start, stop in pairwise(panel.offsets.tolist()):
        sizes = values[start:stop]
        descending = np.sort(sizes[~unknown[start:stop]])[::-1]
        if len(descending):
            inside[start:stop] = sizes >= descending[:last][-1]
            if first > 1:
                inside[start:stop] &= sizes < descending[: first - 1][-1]
    _note_unknown(unknown, column, option, notes)
    return inside


def _note_unknown(unknown: Bools, name: Hashable, option: str, notes: Notes) -> None:
    if count := int(np.count_nonzero(unknown)):
        text = f"{count:,} rows without {name!r} count as outside the {option}."
        notes.append(Note(text, "outside-universe", count, [name]))


def table_members(table: pd.DataFrame, universe: Universe, notes: Notes) -> tuple[Bools, str]:
    """A universe's rows in a plain table, which is one cross-section, and its description."""
    entity, time = object(), object()
    keyed = table.copy(deep=False)
    keyed[entity], keyed[time] = np.arange(len(table)), 0
    panel = Panel(keyed, entity=entity, time=time, freq="index")
    members = subset_rows(panel, "universe", universe, notes)
    return members, describe_subset(panel, "universe", universe)


def period_span(periods: Any, bounds: Any) -> slice:
    """The positions of the periods from a first to a last, both included; None leaves one open."""
    numbered = periods.dtype.kind == "i"
    try:
        if not isinstance(bounds, list | tuple):
            raise TypeError
        first, last = (
            str(end) if isinstance(end, Integral) and not numbered else end for end in bounds
        )
        span = slice(*periods.slice_locs(first, last))
    except (KeyError, TypeError, ValueError):
        example = "(1, 60)" if numbered else "('1990-01', '1999-12')"
        raise InputError(
            f"A sub-period is a first and a last period, such as {example}, not {bounds!r}.",
            kind="option",
        ) from None
    if span.start >= span.stop:
        raise InputError(
            f"The sub-period {bounds!r} holds none of the panel's periods, which run from "
            f"{periods[0]} to {periods[-1]}.",
            kind="option",
        )
    return span
