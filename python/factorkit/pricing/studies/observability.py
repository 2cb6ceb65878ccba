"""Returns by whether a characteristic is observed."""

from collections.abc import Hashable, Sequence
from typing import Unpack

import numpy as np
import pandas as pd

from factorkit._checks import some
from factorkit._typing import Floats, Ints, Table
from factorkit.errors import InputError, Note
from factorkit.inference import ErrorOptions, read_errors, takes_error_options
from factorkit.panel import Panel
from factorkit.pricing.performance import excess_returns, mean_of_observed, performance
from factorkit.pricing.sorts.holding import note_missing_returns
from factorkit.pricing.sorts.sorter import Sorter, sort_notes
from factorkit.pricing.studies.common import BiasStudy, check_gaps, stacked
from factorkit.sample import Sample, Universe

GROUPS = ["observed", "missing", "difference"]


def _groups(sample: Sample, sorter: Sorter, name: Hashable) -> Ints:
    """0 for a member with a value, 1 for one that had a value earlier, and otherwise -1."""
    panel = sample.panel
    groups, debuts = np.empty(len(panel), np.int32), np.full(len(panel.entities), len(panel))
    for first, stop, rows in sorter.blocks():
        observed = ~np.isnan(sample.column(name, first, stop))
        stocks = panel.entity_codes[rows].astype(np.intp)
        numbers = np.arange(rows.start, rows.stop)
        np.minimum.at(debuts, stocks, numbers + len(panel) * ~observed)
        groups[rows] = (2 * (debuts.take(stocks) < numbers) - 1) * ~observed
    if sample.members is not None:
        groups[~sample.members] = -1
    return groups


@takes_error_options
def observability_returns(
    panel: Panel,
    returns: Hashable,
    characteristics: Sequence[Hashable],
    *,
    lag: int,
    weights: Hashable | None = None,
    universe: Universe | None = None,
    risk_free: Table | float | None = None,
    allow_lookahead: bool = False,
    **errors: Unpack[ErrorOptions],
) -> BiasStudy:
    """Compare stocks that have a characteristic with those that lack it now but had it before.

    `.table` has, by characteristic, the mean returns `observed` and `missing` over the periods
    with both groups, their `difference` with its Newey-West `tstat` and `pvalue`, `periods`, and
    the groups' average sizes. `weights` names market value; see `portfolio_sort` for the rest.

    Examples:
        >>> import factorkit as fk
        >>> market = fk.simulate.characteristics(months=60, stocks=300)
        >>> study = fk.observability_returns(market.panel, "ret", market.signals, lag=1)
        >>> print((study.table["pvalue"] < 0.01).sum())  # these gaps say nothing of returns
        0
    """
    choice = read_errors(errors, "newey-west")
    names, _ = check_gaps(panel, returns, characteristics, lag, allow_lookahead)
    sample = Sample(
        panel,
        returns,
        names,
        lag=lag,
        universe=universe,
        weights=weights,
        allow_lookahead=allow_lookahead,
    )
    sorter = Sorter.of(sample, percent=True)  # nothing drifts, so the units do not matter
    notes, timeline = sample.notes, sorter.timeline
    if sample.weights is not None and (unweighted := int(np.count_nonzero(~(sample.weights > 0)))):
        text = f"{unweighted:,} rows have a missing or zero weight and were not held."
        notes.append(Note(text, "no-weight", unweighted, [weights]))
    held = [sorter.hold(_groups(sample, sorter, name), 2)[:3] for name in names]
    series, counts, missing = (np.stack(each, axis=1) for each in zip(*held, strict=True))
    note_missing_returns(counts, missing, notes)
    differences = series[..., 0] - series[..., 1]
    labels = pd.Index(names, name="characteristic", tupleize_cols=False)
    if (gapless := np.isnan(differences).all(axis=0)).all():
        raise InputError(
            f"No stock loses {some(names)} and has a return at lag={lag}, so there is nothing to "
            "compare. Name characteristics with gaps."
        )
    if gapless.any():
        text = f"{some(labels[gapless])} never go missing after a first value."
        notes.append(Note(text, "no-gaps", gapless.sum(), labels[gapless]))
    flat, _ = excess_returns(series.reshape(len(series), -1), timeline, None, risk_free, notes)
    series = flat.reshape(series.shape)

    def where_both(values: np.ndarray) -> Floats:
        return mean_of_observed(np.where(np.isnan(differences), np.nan, values))

    tests = performance(differences, labels, timeline, errors=choice)
    table = pd.DataFrame(
        {
            "observed": where_both(series[..., 0]),
            "missing": where_both(series[..., 1]),
            "difference": tests["mean"],
            **tests[["std_error", "tstat", "pvalue", "periods"]],
            "stocks_observed": where_both(counts[..., 0]),
            "stocks_missing": where_both(counts[..., 1]),
        }
    )
    by_name = {
        name: pd.DataFrame(
            np.column_stack([series[:, k], differences[:, k]]), timeline.index, GROUPS
        )
        for k, name in enumerate(names)
    }
    return BiasStudy(
        title="Returns by whether a characteristic is observed",
        table=table,
        headline=table[["observed", "missing"]],
        headline_name="mean return",
        returns=stacked(by_name, ["characteristic", "group"], axis=1),
        settings={
            **sample.facts(timeline.index),
            "Weights": "equal" if weights is None else str(weights),
            "Standard errors": timeline.conventions(tests)["Standard errors"],
        },
        notes=sort_notes(notes),
    )
