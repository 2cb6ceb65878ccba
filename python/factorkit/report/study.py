"""The whole research job on one panel: fill, screen, blend, select."""

from collections.abc import Hashable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Unpack, get_args

import numpy as np
import pandas as pd

from factorkit._checks import check_integer, check_memory, check_names, check_option
from factorkit._display import Axes, Summary
from factorkit._kernels import DEFAULT_SEED, JobProgress, check_seed
from factorkit._typing import Notes, Seed
from factorkit.errors import InputError
from factorkit.imputation import Method, evaluate_imputation, impute, missingness
from factorkit.imputation.result import Imputation
from factorkit.inference import ErrorOptions, read_errors, takes_error_options
from factorkit.panel import Panel, check_panel, is_categorical
from factorkit.pricing import PortfolioSort, portfolio_sort
from factorkit.pricing.characteristic.formulas import unused_name
from factorkit.pricing.performance import SPREAD, Models, Timeline, excess_returns
from factorkit.pricing.sorts.breakpoints import Bins, check_bins
from factorkit.pricing.sorts.holding import Cost, cost_columns
from factorkit.regression.cross_sections import (
    FamaMacBethComparison,
    compare_fama_macbeth,
    fama_macbeth,
)
from factorkit.report import study_page
from factorkit.report.default_signals import study_signals
from factorkit.report.extremes import Extremes, shrunken
from factorkit.report.findings import Findings
from factorkit.report.journal import Labels, Wording, read_units
from factorkit.report.page import Page, Report
from factorkit.report.stages import Omissions, left_out
from factorkit.sample import Sample, Universe
from factorkit.sample.universe import subset_columns
from factorkit.selection import select_characteristics
from factorkit.signals import SignalBlend, combine_signals, screen_characteristics

SCORED_CELLS = 20_000_000  # of the accuracy check, which pins each error to about 1%
MOST_STEPS = 15  # each is a pass over the panel, and no reader wants a longer list
LEARNING_PERIODS = 36
SIGNAL_COPIES = 2  # held at once, at the least: the filled signals and their ranks
# Rough shares of the time on a wide panel, for the progress bar.
STAGES = {
    "filtering": 45,
    "accuracy": 5,
    "screen": 30,
    "joint fit": 5,
    "blend": 5,
    "selection": 10,
}


class SortsOnDemand(Mapping[Hashable, PortfolioSort]):
    """A sort holds a number for every row of the panel, so none is kept."""

    def __init__(self, sort: "partial[PortfolioSort]", names: list[Hashable]) -> None:
        self._sort, self._names = sort, names

    def __getitem__(self, name: Hashable) -> PortfolioSort:
        if name not in self._names:
            raise KeyError(name)
        return self._sort(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


@dataclass(frozen=True, eq=False, repr=False)
class Study(Findings, Report):
    """Every stage's full result. A stage that the data cannot support is None, with its reason.

    Attributes:
        screen: each filled signal alone: its spread, IC, slopes, and p-value adjusted for luck.
        blend: walk-forward forecasts from all signals, and their backtest.
        joint: least-squares Fama-MacBeth on all filled signals together.
        selection: stepwise bootstrap selection among the filled signals' ranks.
        sorts: by signal, its `portfolio_sort`, made when asked for.
        missing: the gaps in the signals.
        imputation, accuracy: the fills, and each method's error on cells that were hidden.
        capped: mean and t with the `extremes` capped, of the leading spreads that they carry.
        omitted: the reason for each stage that is None.
    """

    sorts: Mapping[Hashable, PortfolioSort]
    _comparison: "partial[FamaMacBethComparison]"

    @cached_property
    def regressions(self) -> FamaMacBethComparison | None:
        """`joint` beside mOpt and Bisquare. It is fitted on first use, slowly with many signals."""
        return Omissions().attempt("", self._comparison)

    @property
    def verdict(self) -> list[str]:
        """The answer with which the report opens, in plain sentences."""
        return study_page.verdict(self)

    def summary(self) -> Summary:
        lines = dict(zip(("Answer", "Earned", "Blend"), study_page.headlines(self), strict=True))
        facts = {name: line for name, line in lines.items() if line} | dict(self.facts)
        notes = [*study_page.caveats(self), *self.notes, *left_out(self.omitted)]
        return Summary(self.title, facts, study_page.summary_tables(self), notes)

    def plot(self, ax: Axes = None) -> Axes:
        """The strongest signals' t statistics, against the hurdle that luck sets."""
        return (self.screen or self.missing).plot(ax)

    def _page(self) -> Page:
        return study_page.page(self)


def _check_factors(sample: Sample, factors: Models | None) -> None:
    """Before the long work, not after it."""
    timeline = Timeline.of(sample, sample.return_periods >= 0)
    excess_returns(np.zeros((len(timeline.index), 1)), timeline, factors, None, [])


def _fill(panel: Panel, names: list[Any], method: Method, running: dict[str, Any]) -> Imputation:
    imputation = impute(panel, names, method=method, **running)
    if imputation.lookahead:
        raise InputError(
            f"With method={method!r} these signals are filled from later periods, which is "
            "look-ahead. Use a method such as 'kalman', on columns that were known in time.",
            kind="look-ahead",
            columns=names,
        )
    return imputation


def _capped(
    leaders: pd.DataFrame,
    blend: SignalBlend | None,
    extremes: Extremes,
    panel: Panel,
    words: Wording,
    trading: dict[str, Any],
) -> dict[str, tuple[float, float]]:
    """What is left of the spreads that the report opens with, where extreme returns carry them."""
    spreads = {name: (words.name(name), row) for name, row in leaders.iterrows()}
    if blend is not None and blend.sort is not None:
        panel = blend.panel
        spreads[blend.forecasts.name] = "the blend", blend.sort.table.loc[SPREAD]
    options: dict[str, Any] = trading | {"cost": None, "factors": None}
    sort: partial[PortfolioSort] = partial(
        portfolio_sort, extremes.capped(panel), extremes.returns, **options
    )
    left = {label: shrunken(row, partial(sort, name)) for name, (label, row) in spreads.items()}
    return {label: figures for label, figures in left.items() if figures is not None}


@takes_error_options
def study(
    panel: Panel,
    returns: Hashable,
    signals: Any = None,
    *,
    lag: int,
    method: Method = "kalman",
    weights: Hashable | None = None,
    bins: Bins = 10,
    universe: Universe | None = None,
    breakpoints: Universe | None = None,
    factors: Models | None = None,
    cost: Cost | None = None,
    controls: Any = (),
    percent: bool | None = None,
    draws: int = 9999,
    title: str = "Which signals predict returns?",
    labels: Labels | None = None,
    seed: Seed = DEFAULT_SEED,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
    **errors: Unpack[ErrorOptions],
) -> Study:
    """Fill the gaps, test every signal against luck, and blend them; `save(path)` gives a report.

    The return is never an input to the filling, and a method that looks ahead is refused.

    Args:
        returns: the column of the return.
        signals: columns to test. By default every numeric one that has no other role, except those
            whose names suggest a code or a return; the notes list them.
        lag: 1 pairs last period's signals with this period's return; 0 says that the rows are
            aligned already, as they are for a leading return.
        method: how to fill the gaps, as in `impute`.
        weights: market value, for value-weighted portfolios and for gaps by size.
        bins, universe, breakpoints, factors, cost: as in `portfolio_sort`.
        controls: columns that stand beside the signals in every regression.
        percent: whether the returns are in percent; by default, if many are below -1.
        draws: bootstrap draws in each test against luck.
        labels: {column: the name to print}.
        **errors: the standard errors, as in docs/inference.md; by default Newey-West.

    Examples:
        >>> import factorkit as fk
        >>> market = fk.simulate.characteristics(months=60, priced=1, useless=2, premium=0.02)
        >>> fk.study(market.panel, "ret", market.signals, lag=1).survivors
        ['priced_1']
    """
    check_bins("bins", bins)
    check_integer("draws", draws, 1)
    check_option("method", method, get_args(Method))

    read_errors(errors, "newey-west")
    check_panel(panel)
    held = check_names("controls", controls)
    roles = [*subset_columns(panel, universe), *subset_columns(panel, breakpoints, "breakpoints")]
    notes: Notes = []
    names = study_signals(
        panel, returns, signals, lag, [weights, *cost_columns(cost), *held, *roles], notes
    )
    size = SIGNAL_COPIES * sum(panel.stored(name, []).nbytes for name in names)
    check_memory(size, "This study", "Study fewer signals at a time.")
    groups = [name for name in held if is_categorical(panel.series(name))]
    held = [name for name in held if name not in names]
    stocks: dict[str, Any] = {"lag": lag, "universe": universe}
    sample = Sample(
        panel,
        returns,
        [*names, *(name for name in held if name not in groups)],
        weights=weights,
        groups=groups,
        subsets={"breakpoints": breakpoints},
        others=cost_columns(cost),
        fills="ignore",
        **stocks,
    )
    _check_factors(sample, factors)
    earning = np.logical_or.reduceat(~np.isnan(sample.y), panel.offsets[:-1])
    timing, extremes = sample.facts(sample.timeline(earning)[0]), Extremes.of(sample)
    notes = [*panel.notes, *notes]
    del sample
    percent = read_units(panel, returns, percent, cost)
    wording = Wording.of(panel, percent, labels)
    trading: dict[str, Any] = {
        "bins": bins,
        "weights": weights,
        "breakpoints": breakpoints,
        "cost": cost,
    }
    trading |= {"factors": factors, "percent": percent, **stocks, **errors}
    running: dict[str, Any] = {"threads": threads, "executor": executor, "progress": progress}
    drawing = {"draws": draws, "seed": check_seed(seed), **running}
    omitted, accuracy = Omissions(), None

    with JobProgress("Study", STAGES, progress) as job:
        with job.stage("filtering"):
            missing = missingness(panel, names, size=weights, threads=threads, progress=progress)
            has_gaps = bool(missing.by_column.iloc[:, 0].any())
            imputation = _fill(panel, names, method if has_gaps else "median", running)
            filled = imputation.panel
        with job.stage("accuracy"):
            if has_gaps:
                accuracy = omitted.attempt(
                    "The fills' accuracy",
                    evaluate_imputation,
                    panel,
                    names,
                    methods=list(dict.fromkeys(["median", "previous", "b-xs", method])),
                    max_rows=SCORED_CELLS // len(names),
                    seed=drawing["seed"],
                    **running,
                )
        data = filled, returns, names
        with job.stage("screen"):
            screen = omitted.attempt(
                "The screen", screen_characteristics, *data, controls=controls, **trading, **drawing
            )
        with job.stage("joint fit"):
            model = (filled, returns, [*names, *held])
            joint = omitted.attempt(
                "The joint regression", fama_macbeth, *model, **stocks, **running, **errors
            )
        with job.stage("blend"):
            blend = omitted.attempt(
                "The blend",
                combine_signals,
                *data,
                # Least squares needs far more stocks than signals; ridge does not.
                method="ls" if len(panel) > 10 * len(names) * len(panel.periods) else "ridge",
                min_periods=max(min(LEARNING_PERIODS, int(earning.sum()) // 2), 2),
                name=unused_name(panel, "forecast"),
                **trading,
                **running,
            )
        with job.stage("selection"):
            selection = omitted.attempt(
                "Selection",
                select_characteristics,
                filled.rank(names, threads=threads),
                returns,
                names,
                preselected=held,
                max_steps=MOST_STEPS,
                **stocks,
                **drawing,
            )

    facts = {name: fact for name, fact in panel.summary().facts.items() if name != "Columns"}
    facts |= timing | ({"Gaps filled by": method} if has_gaps else {})
    if screen is not None:
        facts["Standard errors"] = screen.settings["Standard errors"]
    sorted_names = (
        [] if screen is None else screen.table.index[screen.table["periods"] > 0].tolist()
    )
    survivors = [] if selection is None else selection.selected
    leaders = pd.DataFrame() if screen is None else study_page.leaders(screen, survivors)
    return Study(
        title=title,
        facts=facts,
        wording=wording,
        missing=missing,
        imputation=imputation,
        accuracy=accuracy,
        screen=screen,
        joint=joint,
        blend=blend,
        selection=selection,
        extremes=extremes,
        capped=_capped(leaders, blend, extremes, filled, wording, trading),
        omitted=dict(omitted),
        notes=tuple(dict.fromkeys([*notes, *(imputation.notes if has_gaps else ())])),
        sorts=SortsOnDemand(partial(portfolio_sort, filled, returns, **trading), sorted_names),
        _comparison=partial(compare_fama_macbeth, *model, **stocks, threads=threads, **errors),
    )
