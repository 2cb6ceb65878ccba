"""One signal's spread under every combination of a sort's choices."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any, Unpack

import numpy as np
import pandas as pd

from factorkit._checks import check_memory
from factorkit._display import Axes, Result, Summary, plots
from factorkit._typing import Floats, Notes
from factorkit.errors import InputError, Note
from factorkit.inference import ErrorOptions, read_errors, takes_error_options
from factorkit.panel import Panel, check_panel
from factorkit.pricing.performance import (
    SPREAD,
    Models,
    Timeline,
    excess_returns,
    mean_of_observed,
    ordered_levels,
    performance,
    tidy_performance,
)
from factorkit.pricing.sorts.breakpoints import Bins, Ties, check_bins, check_signal
from factorkit.pricing.sorts.sorter import Sorter, sort_notes
from factorkit.sample import Fills, Sample, Universe, period_span

CHOICES: list[Hashable] = ["bins", "weights", "breakpoints", "universe", "period"]
LEVEL = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class SortGrid(Result):
    """The spread of one signal under many specifications.

    Attributes:
        table: a row per specification, labelled by bins, weights, breakpoints, universe and period,
            with the columns of a sort's "high-low" row.
        spreads: periods by specifications; missing outside a specification's sub-period.
    """

    table: pd.DataFrame
    spreads: pd.DataFrame
    signal: Hashable
    settings: dict[str, object]
    notes: tuple[str, ...]

    def _agrees(self) -> pd.Series:
        """Whether each spread is significant in the direction of the median one."""
        means = self.table["mean"]
        return (self.table["pvalue"] < LEVEL) & (means * means.median() > 0)

    def by_choice(self) -> pd.DataFrame:
        """For each option that was varied: the median spread and t, and the share significant."""
        table, rows = self.table.assign(significant=self._agrees()), {}
        for choice in CHOICES:
            options = table.index.get_level_values(choice)
            for option in options.unique() if options.nunique() > 1 else ():
                part = table[options == option]
                medians = part[["mean", "tstat"]].median()
                rows[choice, option] = [*medians, part["significant"].mean()]
        index = ordered_levels(list(rows), ["choice", "option"]) if rows else None
        return pd.DataFrame(list(rows.values()), index, ["mean", "tstat", "significant"])

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """`table`, with its means as estimates."""
        return tidy_performance(self.table, level)

    def summary(self) -> Summary:
        means = self.table["mean"]
        facts = self.settings | {
            "Specifications": len(means),
            "Lowest spread": means.min(),
            "Median spread": means.median(),
            "Highest spread": means.max(),
            "Significant at 5%, with the median's sign": f"{self._agrees().mean():.0%}",
        }
        tables = {"Medians by choice": self.by_choice()} if len(means) > 1 else {"": self.table}
        return Summary(f"Sorts on {self.signal} by specification", facts, tables, self.notes)

    def plot(self, ax: Axes = None) -> Axes:
        """The specification curve: the spreads in rising order, with their 95% intervals."""
        rows = self.tidy().assign(agrees=self._agrees()).dropna(subset="lower").sort_values("mean")
        rows.index = pd.RangeIndex(1, len(rows) + 1, name="specifications, from the lowest spread")
        return plots.lines(
            rows[["mean"]].set_axis([SPREAD], axis=1),
            band=(rows["lower"], rows["upper"], "95% interval"),
            points=rows["mean"][rows["agrees"]].rename("significant at 5%"),
            title=f"Sorts on {self.signal} by specification",
            ylabel="mean return",
            ax=ax,
        )


def _options(name: str, given: Any) -> list[Any]:
    """A list holds several options; anything else, or a list of quantiles, is one."""
    if not isinstance(given, list | range) or (given and isinstance(given[0], float)):
        return [given]
    if not given:
        raise InputError(f"{name}= is empty. List at least one option.", kind="option")
    return list(given)


def _sub_periods(timeline: Timeline, periods: Any) -> dict[str, slice]:
    index, whole = timeline.index, slice(None)
    if periods is None:
        halves = [slice(len(index) // 2), slice(len(index) // 2, None)] if len(index) > 3 else []
        spans = [whole, *halves]
    else:
        spans = [
            whole if p is None else period_span(index, p) for p in _options("periods", periods)
        ]
    return {f"{index[span][0]} to {index[span][-1]}": span for span in spans}


@takes_error_options
def sort_grid(
    panel: Panel,
    returns: Hashable,
    signal: Hashable,
    *,
    lag: int,
    bins: Bins | list[Bins] | None = None,
    weights: Hashable | list[Hashable | None] | None = None,
    breakpoints: Universe | list[Universe | None] | None = None,
    universe: Universe | list[Universe | None] | None = None,
    periods: tuple[Any, Any] | list[tuple[Any, Any] | None] | None = None,
    ties: Ties = "low",
    factors: Models | None = None,
    percent: bool = False,
    fills: Fills = "allow",
    allow_lookahead: bool = False,
    **errors: Unpack[ErrorOptions],
) -> SortGrid:
    """Test the spread on `signal` under every combination of the listed choices.

    Each of the five choices is a list of what `portfolio_sort` takes, or one such value. Each
    spread equals that call's. See there for the other options.

    Args:
        bins: by default [3, 5, 10].
        weights: such as [None, "me"], for equal and value weights.
        breakpoints: such as [None, "nyse"].
        universe: such as [None, ("me", 1, 1000)], for all stocks and for the largest.
        periods: such as [None, ("1990-01", "1999-12")]; by default the whole and each half.

    Examples:
        >>> import factorkit as fk
        >>> panel = fk.simulate.characteristics(months=36, stocks=300).panel
        >>> len(fk.sort_grid(panel, "ret", "priced_1", lag=1, weights=[None, "me"]).table)
        18
    """
    choice = read_errors(errors, "newey-west")
    check_signal(check_panel(panel), signal)
    splits = {
        ", ".join(f"{q:g}" for q in each) if np.ndim(each) else each: cuts
        for each in _options("bins", [3, 5, 10] if bins is None else bins)
        for cuts in [check_bins("bins", each)]
    }
    weightings, screens = _options("weights", weights), _options("universe", universe)
    setters = _options("breakpoints", breakpoints)
    count = len(splits) * len(weightings) * len(screens) * len(setters)
    check_memory(400.0 * count * len(panel.periods), "This grid", "List fewer options.")
    notes: Notes = []
    found: dict[tuple[Hashable, ...], tuple[Timeline, Floats, Floats]] = {}
    for screen, among in product(screens, setters):
        sorters = {}
        for weighting in weightings:
            sample = Sample(
                panel,
                returns,
                [signal],
                lag=lag,
                universe=screen,
                weights=weighting,
                subsets={"breakpoints": among},
                fills=fills,
                allow_lookahead=allow_lookahead,
            )
            inside = None if among is None else sample.subset("breakpoints")
            sorter = Sorter.of(sample, setters=inside, ties=ties, percent=percent)
            label = "equal" if weighting is None else str(weighting)
            sorters[label] = sorter.allowing_for_fills(sample, signal)
            notes += sample.notes
        described = sample.describe("breakpoints"), sample.describe("universe")
        for split, cuts in splits.items():
            # Every weighting shares them.
            codes = replace(sorter, cuts=cuts).assign(partial(sample.column, signal)).bins
            for label, each in sorters.items():
                legs = each.hold_legs(codes, len(cuts) + 1)
                spread, turnover = np.diff(legs.returns)[:, 0], legs.turnover.sum(axis=1)
                found[(split, label, *described)] = each.timeline, spread, turnover

    timeline = max((own for own, *_ in found.values()), key=lambda own: len(own.index))
    spans = _sub_periods(timeline, periods)
    series = np.full((2, len(timeline.index), len(found), len(spans)), np.nan)
    for number, (own, *both) in enumerate(found.values()):
        dated = np.array(both)
        if not own.index.equals(timeline.index):
            rows = own.index.get_indexer(timeline.index)
            dated = np.where(rows < 0, np.nan, dated[:, rows])
        for place, span in enumerate(spans.values()):
            series[:, span, number, place] = dated[:, span]
    spreads, turnover = series.reshape(2, len(timeline.index), -1)
    labels = ordered_levels([(*key, span) for key in found for span in spans], CHOICES)
    if (empty := np.isnan(spreads).all(axis=0)).all():
        raise InputError(
            f"No sort on {signal!r} has a spread at lag={lag}. Check lag=, or ask for fewer bins.",
            kind="too-few-rows",
            columns=[signal],
        )
    if empty.any():
        text = f"{empty.sum():,} specifications have no spread, for ties or too few stocks."
        notes.append(Note(text, "empty-portfolios", empty.sum()))
    _, models = excess_returns(spreads, timeline, factors, None, notes)
    more = {"turnover": mean_of_observed(turnover)}
    table = performance(spreads, labels, timeline, factors=models, errors=choice, more=more)
    return SortGrid(
        table=table,
        spreads=pd.DataFrame(spreads, timeline.index, labels),
        signal=signal,
        settings={
            "Timing": sample.facts(timeline.index)["Timing"],
            "Universe": "; ".join(labels.unique("universe")),
            **timeline.conventions(table),
        },
        notes=sort_notes(notes, "no-risk-free"),
    )
