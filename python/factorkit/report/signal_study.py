"""One signal's whole protocol, after Novy-Marx and Velikov's "Assaying Anomalies"."""

from collections.abc import Hashable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

import numpy as np
import pandas as pd

from factorkit._checks import check_integer, check_names
from factorkit._display import Axes, Summary
from factorkit._kernels import JobProgress
from factorkit._typing import Notes, Table
from factorkit.errors import InputError
from factorkit.inference import ErrorOptions, read_errors, takes_error_options
from factorkit.panel import Panel, check_panel, is_categorical
from factorkit.pricing import portfolio_sort, sort_grid
from factorkit.pricing.characteristic.formulas import unused_name
from factorkit.pricing.performance import SPREAD, Models
from factorkit.pricing.sorts.breakpoints import Bins
from factorkit.pricing.sorts.holding import Cost
from factorkit.regression.cross_sections import fama_macbeth
from factorkit.report import signal_page
from factorkit.report.description import describe_signal, larger_half, typical_deviation
from factorkit.report.extremes import Extremes, shrunken
from factorkit.report.findings import SignalFindings
from factorkit.report.journal import Labels, Wording, read_units
from factorkit.report.page import Page, Report
from factorkit.report.rivals import rival_returns, span
from factorkit.report.stages import Omissions, left_out
from factorkit.sample import Fills, Sample, Universe

STOCKS_FOR_FIVE_GROUPS = 500  # 20 in each of the 25 cells
GRID_BINS = (3, 5, 10)
TWO_VALUES = (1e-9,)  # this quantile parts the lowest value from the rest, whatever their shares
STAGES = {"sorts": 4, "grid": 2, "regressions": 5, "rivals": 1}


@dataclass(frozen=True, eq=False, repr=False)
class SignalStudy(SignalFindings, Report):
    """Each part of one signal's paper. A part that was left out is None, with its reason.

    Attributes:
        description: the signal's distribution, coverage and persistence.
        sort: portfolios on the signal, with alphas, loadings, characteristics and costs.
        by_size: the same within size groups.
        holding: by holding period, the spread's row of that sort's table.
        grid: the spread under other choices of bins, weights, breakpoints, stocks and period.
        regressions: Fama-MacBeth, by (method, whether the controls are in it).
        spanning: the spread on each of the closest rivals, and last on all of those together.
        capped: the spread's mean and t with the `extremes` capped, if they carry it.
        omitted: the reason for each part that was left out.
    """

    @property
    def verdict(self) -> list[str]:
        """What the tables say, in plain sentences."""
        return list(signal_page.verdict(self).values())

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """The main sort's portfolios and their spread."""
        return self.sort.tidy(level)

    def summary(self) -> Summary:
        facts = {**signal_page.verdict(self), **self.sort.settings}
        notes = [*self.notes, *left_out(self.omitted)]
        table = signal_page.portfolios(self)
        return Summary(self.title, facts, {table.caption: table.table}, notes)

    def plot(self, ax: Axes = None) -> Axes:
        """The running sum of the spread and its legs."""
        return self.sort.plot(ax)

    def _page(self) -> Page:
        return signal_page.page(self)


def _bins_for(panel: Panel, name: Hashable, bins: Bins) -> Bins:
    """An indicator has two portfolios. Quantiles would leave one of the ends empty."""
    values = panel.stored(name, [], "value")
    between = (values > np.fmin.reduce(values)) & (values < np.fmax.reduce(values))
    return bins if between.any() else TWO_VALUES


@takes_error_options
def signal_study(
    panel: Panel,
    returns: Hashable,
    signal: Hashable,
    *,
    lag: int,
    weights: Hashable | None = None,
    size: Hashable | None = None,
    bins: Bins = 10,
    universe: Universe | None = None,
    breakpoints: Universe | None = None,
    factors: Models | None = None,
    risk_free: Table | float | None = None,
    controls: Any = (),
    cost: Cost | None = None,
    rivals: Any = None,
    hold: Sequence[int] = (1, 3, 6, 12),
    percent: bool | None = None,
    fills: Fills = "allow",
    title: str | None = None,
    labels: Labels | None = None,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
    **errors: Unpack[ErrorOptions],
) -> SignalStudy:
    """Put one signal through a referee's tests; `save(path)` gives the paper as HTML or LaTeX.

    Args:
        returns, signal: the columns of the return and of the signal to test.
        lag: 1 pairs last period's signal with this period's return; 0 says that the rows are
            aligned already, as they are for a leading return.
        weights, bins, universe, breakpoints, factors, risk_free, cost, fills: as in
            `portfolio_sort`. A signal of two values has two portfolios.
        size: the column that makes size groups and a size screen; by default `weights`.
        controls: columns that stand beside the signal in the regressions. The portfolios' means of
            the numeric ones are shown too.
        rivals: other signals' columns, or a table of long-short returns by date. The spread is
            regressed on the five that it resembles most.
        hold: the holding periods to compare.
        percent: whether the returns are in percent; by default, if many are below -1.
        labels: {column, model or factor: the name to print}.
        **errors: the standard errors, as in docs/inference.md; by default Newey-West.

    Examples:
        >>> import factorkit as fk
        >>> panel = fk.simulate.characteristics(months=60, stocks=300, premium=0.02).panel
        >>> paper = fk.signal_study(panel, "ret", "priced_1", lag=1, weights="me", cost=0.001)
        >>> paper.verdict[0]
        'priced_1 predicts returns in this sample.'
    """
    choice = read_errors(errors, "newey-west")
    horizons = sorted({check_integer("hold", each, 1) for each in check_names("hold", hold)})
    held = [name for name in check_names("controls", controls) if name != signal]
    numeric = [name for name in held if not is_categorical(check_panel(panel).series(name))]
    size = weights if size is None else size
    stocks: dict[str, Any] = {"lag": lag, "universe": universe, "fills": fills}
    groups = [name for name in held if name not in numeric]
    sample = Sample(panel, returns, [signal, *numeric], weights=size, groups=groups, **stocks)
    percent = read_units(panel, returns, percent, cost)
    shared: dict[str, Any] = {"percent": percent, **stocks, **errors}
    plain: partial[Any] = partial(
        portfolio_sort,
        panel,
        returns,
        bins=bins,
        weights=weights,
        breakpoints=breakpoints,
        **shared,
    )
    bins = _bins_for(panel, signal, bins)
    sort = partial(plain, signal, bins=bins, factors=factors, risk_free=risk_free, cost=cost)
    omitted, by_size, spanning = Omissions(), None, None
    notes: Notes = []

    def spread_of(name: Hashable) -> pd.Series:
        return plain(name, bins=_bins_for(panel, name, plain.keywords["bins"])).spread

    with JobProgress("Signal study", STAGES, progress) as job:
        with job.stage("sorts"):
            described = dict.fromkeys(n for n in (signal, size, *numeric) if n is not None)
            main = sort(describe=list(described))
            if main.spread.isna().all():
                raise InputError(
                    f"Tied values of {signal!r} leave an end portfolio empty in every period, so "
                    "there is no spread. Ask for fewer bins, or give their quantiles.",
                    kind="too-few-rows",
                    columns=[signal],
                )
            extremes = Extremes.of(sample)
            keywords: dict[str, Any] = plain.keywords | {"bins": bins}
            tamed = shrunken(
                main.table.loc[SPREAD],
                partial(portfolio_sort, extremes.capped(panel), returns, signal, **keywords),
            )
            if size is None or size == signal:
                omitted["Size groups"] = "It needs a size= or weights= other than the signal."
            else:
                count = 5 if main.counts.sum(axis=1).median() >= STOCKS_FOR_FIVE_GROUPS else 3
                grouped = {"control": size, "control_bins": count, "dependent": True}
                grouped["bins"] = bins if bins is TWO_VALUES else count
                by_size = omitted.attempt("Size groups", sort, **grouped)
            holding = {}
            for periods in horizons:
                longer = (
                    main
                    if periods == 1
                    else omitted.attempt(f"Holding {periods} periods", sort, hold=periods)
                )
                if longer is not None:
                    holding[periods] = longer.table.loc[SPREAD]
        with job.stage("grid"):
            screened, universes = panel, [universe]
            usual = [] if bins is TWO_VALUES else list(GRID_BINS)
            if size is not None:
                universes.append(flag := unused_name(panel, "larger half"))
                screened = larger_half(sample, size, flag)
            grid = omitted.attempt(
                "Other choices",
                sort_grid,
                screened,
                returns,
                signal,
                bins=[*usual, *([] if np.ndim(bins) == 0 and bins in usual else [bins])],
                weights=list(dict.fromkeys([None, size, weights])),
                breakpoints=[None] if breakpoints is None else [None, breakpoints],
                **shared | {"universe": universes},
            )
        with job.stage("regressions"):
            running: dict[str, Any] = {
                "threads": threads,
                "executor": executor,
                "progress": progress,
            }
            fit = partial(fama_macbeth, panel, returns, **stocks, **running, **errors)
            fits = {
                (method, controlled): omitted.attempt(
                    "A regression", fit, [signal, *held * controlled], method=method
                )
                for controlled in ((False, True) if held else (False,))
                for method in ("ls", "mopt")
            }
        with job.stage("rivals"):
            if rivals is None or not len(rivals):
                omitted["Spanning by rivals"] = "It needs rivals=."
            else:
                others = rival_returns(rivals, panel, main.spread, spread_of, notes)
                options = {"cov": choice.kind, **errors}
                spanning = omitted.attempt(
                    "Spanning by rivals", span, main.spread.dropna(), others, options
                )

    wording = Wording.of(panel, percent, labels)
    return SignalStudy(
        title=f"Does {wording.name(signal)} predict returns?" if title is None else title,
        signal=signal,
        wording=wording,
        description=describe_signal(sample, signal),
        sort=main,
        by_size=by_size,
        holding=pd.DataFrame(holding).T.rename_axis("hold"),
        grid=grid,
        regressions={key: fit for key, fit in fits.items() if fit is not None},
        deviations={name: typical_deviation(sample, name) for name in (signal, *numeric)},
        spanning=spanning,
        extremes=extremes,
        capped=tamed,
        omitted=dict(omitted),
        notes=(*main.notes, *notes),
    )
