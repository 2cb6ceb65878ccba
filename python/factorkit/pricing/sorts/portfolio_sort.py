"""Portfolios sorted on one or two characteristics."""

from collections.abc import Hashable, Sequence
from typing import Unpack

import numpy as np
import pandas as pd

from factorkit._checks import check_option, some
from factorkit._typing import Bools, Floats, Notes, Table
from factorkit.errors import InputError, Note
from factorkit.inference import ErrorOptions, mean_errors, read_errors, takes_error_options
from factorkit.panel import Panel, check_panel, is_categorical
from factorkit.pricing.performance import (
    SPREAD,
    Models,
    excess_returns,
    mean_of_observed,
    performance,
)
from factorkit.pricing.sorts.breakpoints import Bins, Ties, check_bins, check_signal
from factorkit.pricing.sorts.cells import Control, SortedCells, form_cells, mean_characteristics
from factorkit.pricing.sorts.holding import (
    Cost,
    cost_columns,
    note_missing_returns,
    returns_in_percent,
)
from factorkit.pricing.sorts.result import PortfolioSort, with_spread
from factorkit.pricing.sorts.sorter import Sorter, sort_notes
from factorkit.sample import Fills, Sample, Universe


def _read_control(
    panel: Panel, signal: Hashable, name: Hashable | None, bins: Bins, dependent: bool | None
) -> Control | None:
    check_signal(check_panel(panel), signal)
    check_option("dependent", dependent, (None, True, False))
    cuts = check_bins("control_bins", bins)
    if name is None:
        if dependent:
            raise InputError(
                "dependent=True needs the characteristic to sort on first: pass control=."
            )
        return None
    labelled = is_categorical(panel.series(name))
    if signal == name:
        raise InputError(f"signal and control both name {signal!r}. Name two columns.")
    return Control(name, None if labelled else cuts, labelled if dependent is None else dependent)


def _over_groups(
    values: Floats, earned: Floats, cells: SortedCells, control: Control | None
) -> Floats:
    """Periods by portfolios: the plain mean over the control's bins.

    Countries and industries come and go, so labels count only while both of their legs earn.
    """
    if control is None or control.cuts is not None:
        return cells.by_group(values).mean(axis=1)
    lacking = np.isnan(cells.by_group(earned)[..., [0, -1]]).any(axis=2, keepdims=True)
    return mean_of_observed(np.where(lacking, np.nan, cells.by_group(values)), axis=1)


def _count_left_out(used: Bools, sorter: Sorter, cells: SortedCells, notes: Notes) -> None:
    """Each row counts under the first thing that it lacks."""
    needs = {
        "outside-universe": ("are outside the universe", sorter.members),
        "no-signal": ("have no value to sort on", cells.sortable),
        "too-few-rows": ("have too few stocks beside them to set breakpoints", cells.codes >= 0),
        "no-weight": (
            "have a missing or zero weight",
            None if sorter.weights is None else sorter.weights > 0,
        ),
    }
    for kind, (reason, has) in needs.items():
        if has is not None:
            before, used = np.count_nonzero(used), used & has
            if count := int(before - np.count_nonzero(used)):
                text = f"{count:,} rows in formation periods {reason} and were not held."
                notes.append(Note(text, kind, count))


def _note_empty(index: pd.Index, columns: pd.Index, returns: Floats, notes: Notes) -> None:
    empty = np.isnan(returns)
    skipped = np.count_nonzero(~empty, axis=1) == 0
    if count := int(np.count_nonzero(skipped)):
        text = f"{count:,} periods have no portfolio return: {some(index[skipped])}."
        notes.append(Note(text, "periods-skipped", count))
    if (partly := empty & ~skipped[:, None]).any():
        periods = partly.any(axis=1)
        text = (
            f"Portfolios {some(columns[partly.any(axis=0)].tolist())} were empty (tied values or "
            f"few stocks) in some of {periods.sum():,} periods: {some(index[periods])}. Their "
            "returns, and any spread that needs them, are missing there."
        )
        notes.append(Note(text, "empty-portfolios", periods.sum()))


def _break_even(spread: Floats, traded: Floats) -> float:
    known = ~np.isnan(spread)
    total = traded[known].sum()
    return float(abs(spread[known].sum()) / total) if total > 0 else np.nan


@takes_error_options
def portfolio_sort(
    panel: Panel,
    returns: Hashable,
    signal: Hashable,
    *,
    lag: int,
    bins: Bins = 10,
    weights: Hashable | None = None,
    cap: float | None = None,
    breakpoints: Universe | None = None,
    universe: Universe | None = None,
    control: Hashable | None = None,
    control_bins: Bins = 5,
    dependent: bool | None = None,
    ties: Ties = "low",
    hold: int = 1,
    rebalance_month: int | None = None,
    reweight: bool | None = None,
    band: float | None = None,
    cost: Cost | None = None,
    factors: Models | None = None,
    risk_free: Table | float | None = None,
    describe: Hashable | Sequence[Hashable] | None = None,
    percent: bool = False,
    fills: Fills = "allow",
    allow_lookahead: bool = False,
    **errors: Unpack[ErrorOptions],
) -> PortfolioSort:
    """Sort stocks into portfolios on `signal`, and test the spread between the last and the first.

    Breakpoints, membership and weights come from the formation period's cross-section alone. A
    member with no later return earns the average of the rest of its portfolio, and is counted.

    Args:
        lag: 1 holds last period's portfolios this period; 0 says that the rows are aligned already.
        bins: a count, or the quantiles between portfolios, such as [0.3, 0.7].
        weights: a column such as market value; equal weights by default.
        cap: limits weights to this quantile (such as 0.8) among the stocks that set breakpoints.
        breakpoints: the stocks that set them: a true/false column, {"exchange": "NYSE"}, or a
            range of size ranks such as ("me", 1, 1000).
        universe: the stocks that may be bought, given in the same way.
        control, control_bins: a second characteristic, for a two-way sort of stocks that have both;
            or a column of labels, such as countries, each of which is a bin.
        dependent: sort on `signal` within each bin of `control`; the default for labels only.
        ties: whether a value equal to a breakpoint goes to the "low" or the "high" side.
        hold: form a cohort each period and hold it this many periods; each portfolio is equal
            parts of its cohorts (Jegadeesh and Titman).
        rebalance_month: form portfolios once a year from this month's (last) rows; 6 with lag=1
            holds them from July to June.
        reweight: True resets the weights each period to those `lag` before, and False lets them
            drift with returns. By default they drift only with `rebalance_month`.
        band: a stock leaves an end portfolio only once it is outside this share of stocks; 0.2
            with deciles buys in the top 10% and sells outside the top 20%.
        cost: the one-way cost of trading, in the returns' units: a number or a column.
        factors: dates by factor returns, or a dict of such models, for alphas and loadings.
        risk_free: a series or a number to subtract; without it `returns` count as excess returns.
        describe: columns whose means to give for each portfolio.
        percent: the returns are in percent, which matters only for drifting weights and trading.
        fills: for a filled signal, "allow" takes out of the returns what filled stocks as a group
            earn above the others; "drop" leaves them out; "ignore" takes fills for observations.
        **errors: the standard errors, as in docs/inference.md; by default Newey-West.

    Examples:
        >>> import factorkit as fk
        >>> panel = fk.simulate.characteristics(months=36, stocks=300).panel
        >>> sort = fk.portfolio_sort(panel, "ret", "priced_1", lag=1, bins=5, hold=3, cost=0.001)
        >>> bool(sort.net_spread.mean() < sort.spread.mean())
        True
    """
    choice = read_errors(errors, "newey-west")
    second = _read_control(panel, signal, control, control_bins, dependent)
    labelled = second is not None and second.cuts is None
    sample = Sample(
        panel,
        returns,
        [signal] if second is None or labelled else [signal, control],
        lag=lag,
        universe=universe,
        weights=weights,
        groups=[control] * labelled,
        subsets={"breakpoints": breakpoints},
        others=cost_columns(cost),
        fills=fills,
        allow_lookahead=allow_lookahead,
    )
    sorter = Sorter.of(
        sample,
        bins=bins,
        setters=None if breakpoints is None else sample.subset("breakpoints"),
        cap=cap,
        ties=ties,
        band=band,
        hold=hold,
        rebalance_month=rebalance_month,
        reweight=reweight,
        cost=cost,
        percent=percent,
    )
    notes, timeline, index = sample.notes, sorter.timeline, sorter.timeline.index
    cells = form_cells(sample, sorter, signal, second)
    labels, rows = cells.labels, pd.Index([*cells.portfolios, SPREAD], name=signal)
    held = sorter.allowing_for_fills(sample, *sample.signals[::-1]).hold(cells.codes, len(labels))
    if np.isnan(held.returns).all():
        raise InputError(
            f"No portfolio on {signal!r} has a return at lag={lag}. Check lag= and the panel's "
            f"freq={panel.freq!r}, or ask for fewer bins than there are stocks in a period.",
            kind="too-few-rows",
            columns=[signal],
        )
    used = np.isin(np.arange(len(panel.periods)), sorter.formations).repeat(np.diff(panel.offsets))
    _count_left_out(used, sorter, cells, notes)
    cells.codes[~used] = -1
    note_missing_returns(held.counts, held.missing, notes)
    _note_empty(index, labels, held.returns, notes)
    if hold > 1:
        text = f"The first {hold - 1:,} periods hold fewer than {hold:,} cohorts."
        notes.append(Note(text, "fewer-cohorts", hold - 1))
    excess, models = excess_returns(held.returns, timeline, factors, risk_free, notes)
    if lag == 0 and not sample.leads and (models or risk_free is not None):
        text = (
            f"Factors and risk_free meet {returns!r} on its own row's date. If it is the next "
            f"period's return, build the panel with leading=[{returns!r}]."
        )
        notes.append(Note(text, "dating", columns=[returns]))

    def averaged(values: Floats, earned: Floats = held.returns) -> Floats:
        return _over_groups(values, earned, cells, second)

    spread = with_spread(averaged(held.returns))[:, -1]
    series = np.column_stack([averaged(excess), spread])
    stocks = cells.by_group(held.counts)[held.counts.any(axis=1)].mean(axis=0).sum(axis=0)
    turnover = mean_of_observed(held.turnover.reshape(-1, len(cells.portfolios)))
    more = {"stocks": with_spread(stocks, 1), "turnover": with_spread(turnover, 1)}
    paid = with_spread(averaged(held.paid), 1)
    if cost is not None:
        net = mean_errors(series - paid, choice, timeline.ordinals)
        more |= {"net_mean": net.means, "net_tstat": net.tstats}
    if sample.filled_signals:
        codes = form_cells(sample.observed_only(), sorter, signal, second).codes
        earned = sorter.hold(codes, len(labels)).returns
        beyond_rate, _ = excess_returns(earned, timeline, None, risk_free, [])
        own = [averaged(beyond_rate, earned), with_spread(averaged(earned, earned))[:, -1]]
        observed = mean_errors(np.column_stack(own), choice, timeline.ordinals)
        more |= {"observed_mean": observed.means, "observed_tstat": observed.tstats}
    table = performance(series, rows, timeline, factors=models, errors=choice, more=more)
    control_table = by_cell = by_portfolio = None
    if cells.groups is not None:
        spreads = with_spread(cells.by_group(held.returns))[..., -1]
        control_table = performance(spreads, cells.groups, timeline, factors=models, errors=choice)
    if describe is not None:
        by_cell = mean_characteristics(sample, sorter, cells, describe)
        means = mean_of_observed(cells.by_group(by_cell.to_numpy().T), axis=1)
        by_portfolio = pd.DataFrame(with_spread(means).T, rows, by_cell.columns)

    settings = {"Weights": "equal"} | sample.facts(index)
    settings |= {"Weights": settings.pop("Weights"), "Breakpoints": sample.describe("breakpoints")}
    if cap is not None:
        settings["Weights"] = f"{weights}, capped at quantile {cap:g}"
    style = "bought and held" if sorter.schedule.drifts else "reweighted each period"
    if rebalance_month is not None:
        settings["Formed"] = f"yearly in month {rebalance_month}, {style}"
    elif hold > 1:
        settings["Formed"] = f"each period and held for {hold:,}, {style}"
    if band is not None:
        settings["Band"] = f"stocks stay while in the outer {100 * band:g}%"
    if second is not None:
        settings["Control"] = f"{control}, {'dependent' if second.dependent else 'independent'}"
    if cost is not None:
        settings["Cost"] = f"{cost}, one way"

    return PortfolioSort(
        returns=pd.DataFrame(series[:, :-1], index, cells.portfolios),
        spread=pd.Series(spread, index, name=signal),
        table=table,
        cells=pd.DataFrame(excess, index, labels),
        counts=pd.DataFrame(held.counts, index, labels),
        missing=pd.DataFrame(held.missing, index, labels),
        turnover=pd.DataFrame(held.turnover, index, labels),
        breakpoints=cells.breakpoints,
        control_table=control_table,
        costs=None if cost is None else pd.DataFrame(paid, index, rows),
        break_even_cost=_break_even(spread, with_spread(averaged(held.traded), 1)[:, -1]),
        characteristics=by_portfolio,
        cell_characteristics=by_cell,
        percent=bool(percent) or (not sorter.compounds and returns_in_percent(panel, returns)),
        settings=settings | timeline.conventions(table),
        notes=sort_notes(notes),
        _timeline=timeline,
        _models=models,
        _errors=choice,
        _codes=cells.codes,
        _order=panel.order,
        _index=panel.index,
    )
