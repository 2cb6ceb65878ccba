"""Signals with the part that industry, size and the like explain taken out."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from factorkit._checks import check_memory, check_names
from factorkit._kernels import Scheduler
from factorkit._typing import Floats, Ints, Notes
from factorkit.errors import InputError, Note
from factorkit.panel import Panel, check_panel, is_categorical
from factorkit.panel.blocks import put_column
from factorkit.regression.solver import least_squares
from factorkit.signals.histories import inherited_record

CELLS_PER_TASK = 250_000
ROUNDING = 1e-11  # of a value's size; left as it is, such dust would be ranked


def _residuals(
    targets: Floats, x: Floats, groups: Ints, count: int, weights: Floats | None, offsets: Ints
) -> Iterator[Floats]:
    """Of each target, period by period; missing where the fit is exact by construction."""
    spans = [slice(*ends) for ends in pairwise(offsets.tolist())]
    cells = np.where(
        groups < 0, -1, groups + count * np.arange(len(spans)).repeat(np.diff(offsets))
    )
    for y in targets:
        fit = least_squares(
            x, y, weights=weights, offsets=offsets, groups=groups, group_count=count
        )
        levels = np.where((fit.nobs > fit.rank)[:, None], fit.effects, np.nan)
        out = y - np.append(levels, np.nan).take(cells)
        if len(x):
            for slopes, rows in zip(np.nan_to_num(fit.params), spans, strict=True):
                out[rows] -= np.dot(slopes, x[:, rows])
        out[np.abs(out) <= ROUNDING * np.abs(y)] = 0.0
        yield out


def neutralize(
    panel: Panel,
    columns: Any,
    against: Any,
    *,
    categorical: Any = (),
    weights: Hashable | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Panel:
    """Replace columns by their residuals on a constant and `against`, fitted within each period.

    A row that lacks one of `against` gets no residual. Least squares follows outliers, so rank or
    winsorize first, and give size as a logarithm or a rank.

    Args:
        against: columns such as ["industry", "log_size"]. Text becomes a mean for each label.
        categorical: those of `against` whose numbers are codes, such as SIC industries.
        weights: a column of regression weights, such as market value.

    Examples:
        >>> import factorkit as fk
        >>> frame = fk.simulate.characteristics(months=12, stocks=200).frame
        >>> panel = fk.Panel(frame, entity="permno", time="date").rank(["priced_1", "me"])
        >>> neutral = fk.neutralize(panel, "priced_1", "me").to_pandas()
        >>> bool(abs(neutral["priced_1"].corr(neutral["me"])) < 1e-9)
        True
    """
    names, codes = check_names("columns", columns), check_names("categorical", categorical)
    others = list(dict.fromkeys([*check_names("against", against), *codes]))
    if both := [name for name in names if name in others]:
        raise InputError(f"{both[0]!r} is in both columns and against. Leave it out of one.")
    check_panel(panel)
    labelled = [name for name in others if name in codes or is_categorical(panel.series(name))]
    notes: Notes = []
    targets = panel.blocks(names, notes)
    controls = panel.blocks([name for name in others if name not in labelled], notes)
    masses = None if weights is None else panel.column(weights, notes, role="weight")
    # The category with most labels is handled by centring, and any others by dummies.
    categories = sorted(map(panel.categories, labelled), key=lambda each: len(each[1]))
    groups, levels = categories.pop() if categories else (np.zeros(len(panel), np.int32), [0])
    width = len(controls.columns) + sum(len(labels) for _, labels in categories)
    size = sum(column.nbytes for column in targets.columns)
    size += 24.0 * width * (np.diff(panel.offsets).max() + width)
    check_memory(size, "Neutralising", "Use fewer columns, or coarser categories.")
    out = [np.empty_like(column) for column in targets.columns]

    def fill(first: int, last: int) -> int:
        rows = slice(panel.offsets[first], panel.offsets[last])
        dummies = [
            np.where(each[rows] < 0, np.nan, np.arange(len(labels))[:, None] == each[rows])
            for each, labels in categories
        ]
        x = np.vstack([controls.read(first, last), *dummies])
        offsets = panel.offsets[first : last + 1] - rows.start
        mass, lost = None if masses is None else masses[rows], 0
        values = targets.read(first, last)
        found = _residuals(values, x, groups[rows], len(levels), mass, offsets)
        for column, y, residuals in zip(out, values, found, strict=True):
            put_column(residuals, panel.order[rows], column)
            lost += int(np.count_nonzero(np.isnan(residuals)) - np.count_nonzero(np.isnan(y)))
        return lost

    tasks = targets.spans(CELLS_PER_TASK * max(len(names), 1) // (width + 1))
    scheduler = Scheduler(threads, None, progress)
    if lost := sum(scheduler.map(fill, tasks, seconds_each=0.004 * len(names), label="Periods")):
        text = f"{lost:,} values became missing: their rows lack a control, or have too few peers."
        notes.append(Note(text, "values-dropped", lost, names))
    record = inherited_record(panel, [*others, *([] if weights is None else [weights])])
    for column in out:
        column.flags.writeable = False  # so that the panel need not copy it
    return panel.with_columns(
        dict(zip(names, out, strict=True)),
        records={name: replace(record, cells=panel.record(name).cells) for name in names},
        notes=notes,
    )
