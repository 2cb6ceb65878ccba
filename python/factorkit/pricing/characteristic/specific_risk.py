"""Each stock's residual variance, from residuals in a panel's sorted order with NaN for gaps.

A stock with fewer than `min_history` residuals gets the median variance of the others, and none
gets less than `floor` times that median.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from factorkit._typing import Floats, Ints, Notes
from factorkit.errors import Note
from factorkit.panel import Panel


class _History:
    """Running sums of each stock's residuals."""

    def __init__(self, stocks: int, min_history: int, floor: float) -> None:
        self.counts, self.sums, self.squares = np.zeros((3, stocks))
        self.min_history, self.floor = min_history, floor
        self.short = self.floored = 0  # how many of the variances given out were replaced

    def add(self, members: Ints, residuals: Floats) -> None:
        np.add.at(self.counts, members, 1.0)
        np.add.at(self.sums, members, residuals)
        np.add.at(self.squares, members, residuals**2)

    def variances(self, members: Ints) -> Floats | None:
        """None if the members have no typical variance yet."""
        counts = self.counts.take(members)
        known = counts >= self.min_history
        counts = np.maximum(counts, 2)
        own = (self.squares.take(members) - self.sums.take(members) ** 2 / counts) / (counts - 1)
        ranked = np.sort(own[known])
        middle = len(ranked) // 2
        median = (ranked[middle] + ranked[-middle - 1]) / 2 if len(ranked) else 0.0
        if median < 1e-200:  # no history, or an exact fit
            return None
        self.short += len(own) - len(ranked)
        self.floored += int(ranked.searchsorted(self.floor * median))
        return np.where(known, np.maximum(own, self.floor * median), median)

    def note(self, subject: str, notes: Notes) -> None:
        if self.short:
            text = (
                f"{self.short:,} {subject} have under {self.min_history} residuals and got the "
                "median variance."
            )
            notes.append(Note(text, "short-history", self.short))
        if self.floored:
            text = f"{self.floored:,} {subject} had their variance raised to the floor."
            notes.append(Note(text, "variance-floored", self.floored))


def _observed(panel: Panel, residuals: Floats) -> Iterator[tuple[Ints, Ints, Floats]]:
    """For each period that has residuals: their rows, their stocks and themselves."""
    for start, stop in pairwise(panel.offsets.tolist()):
        if len(rows := start + np.flatnonzero(~np.isnan(residuals[start:stop]))):
            yield rows, panel.entity_codes.take(rows).astype(np.intp), residuals.take(rows)


def _whole_history(panel: Panel, residuals: Floats, min_history: int, floor: float) -> _History:
    history = _History(len(panel.entities), min_history, floor)
    for _, members, values in _observed(panel, residuals):
        history.add(members, values)
    return history


def regression_weights(
    panel: Panel, residuals: Floats, full: bool, min_history: int, floor: float, notes: Notes
) -> Floats:
    """Inverse variances by sorted row, from earlier periods' residuals or the `full` sample's.

    A row with no residual gets no weight.
    """
    history = _History(len(panel.entities), min_history, floor)
    if full:
        history = _whole_history(panel, residuals, min_history, floor)
        text = "Weights use the full sample's residuals, so factor returns look ahead."
        notes.append(Note(text, "look-ahead"))
    weights, plain = np.full(len(panel), np.nan), 0
    for rows, members, values in _observed(panel, residuals):
        variances = history.variances(members)
        weights[rows] = 1.0 if variances is None else 1 / variances
        plain += variances is None
        if not full:
            history.add(members, values)
    if plain:
        text = f"{plain:,} periods had too little history for variances and use equal weights."
        notes.append(Note(text, "equal-weights", plain))
    history.note("rows", notes)
    return weights


def final_variances(
    panel: Panel, residuals: Floats, members: Ints, min_history: int, floor: float, notes: Notes
) -> Floats:
    """The variances of `members` over the whole sample."""
    history = _whole_history(panel, residuals, min_history, floor)
    longest = int(history.counts.take(members).max())
    if 2 <= longest < min_history:
        history.min_history = longest
        text = f"The latest stocks' variances rest on only {longest} residuals."
        notes.append(Note(text, "short-history", len(members)))
    variances = history.variances(members)
    history.note("of the latest stocks", notes)
    if variances is not None:
        return variances
    text = "The latest stocks have no residual variance, so their covariance has no diagonal."
    notes.append(Note(text, "no-residual-variance", len(members)))
    return np.full(len(members), np.nan)
