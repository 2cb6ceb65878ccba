"""One forecast from many signals, made at each date with what was known then."""

from collections.abc import Hashable, Iterator
from concurrent.futures import Executor
from itertools import pairwise
from typing import Any, Unpack, get_args

import numpy as np
import pandas as pd

from factorkit._checks import check_integer, check_number, check_option, some
from factorkit._kernels import DEFAULT_SEED, JobProgress, Scheduler
from factorkit._typing import Floats, Notes, Seed
from factorkit.errors import InputError, Note
from factorkit.inference import ErrorOptions, mean_errors, read_errors, takes_error_options
from factorkit.panel import Panel
from factorkit.pricing.performance import Models
from factorkit.pricing.sorts.breakpoints import Bins, check_bins
from factorkit.pricing.sorts.holding import Cost, cost_columns, returns_in_percent
from factorkit.pricing.sorts.portfolio_sort import portfolio_sort
from factorkit.pricing.sorts.result import PortfolioSort
from factorkit.regression.cross_sections.slopes import single_slopes
from factorkit.sample import Fills, Sample, Universe
from factorkit.selection.bootstrap import FEWEST_DATES
from factorkit.signals.blend_result import SignalBlend
from factorkit.signals.histories import inherited_record
from factorkit.signals.information import information
from factorkit.signals.moments import POOLED, BlendMethod
from factorkit.signals.renewal import with_selection
from factorkit.signals.screen_characteristics import check_signals, signal_index
from factorkit.signals.walk_forward import BlendRecipe, Forecasts, walk_forward

DEFAULT_MIN_PERIODS = 36
# The sort's other notes count the early periods, which have no forecast by design.
BACKTEST_NOTES = ("no-return", "no-weight", "costs-filled", "empty-portfolios", "units", "dating")


@takes_error_options
def combine_signals(
    panel: Panel,
    returns: Hashable,
    signals: Any,
    *,
    lag: int,
    method: BlendMethod = "ls",
    window: int | None = None,
    min_periods: int | None = None,
    penalty: float | None = None,
    select: bool = False,
    universe: Universe | None = None,
    bins: Bins = 10,
    weights: Hashable | None = None,
    cap: float | None = None,
    breakpoints: Universe | None = None,
    band: float | None = None,
    cost: Cost | None = None,
    factors: Models | None = None,
    percent: bool = False,
    name: Hashable = "forecast",
    fills: Fills = "allow",
    allow_lookahead: bool = False,
    seed: Seed = DEFAULT_SEED,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
    **errors: Unpack[ErrorOptions],
) -> SignalBlend:
    """Forecast each stock's return from its signals' centred ranks, with slopes known at the time.

    The forecast on a row dated t is of the return `lag` periods later, less that period's mean. It
    uses returns earned up to t and no later. A missing rank counts as 0. The latest period gets
    forecasts too: they are the list to trade.

    Args:
        lag: 1 pairs last period's signals with this period's return; 0 says that the rows are
            aligned already.
        method: "ls", "mopt", "bisquare" or "opt" average the past periods' Fama-MacBeth slopes.
            "ridge" and "lasso" pool the past periods, with the penalty that has forecast best so
            far. "average" weighs the signals equally, with the signs of the "ls" slopes.
        window: learn from only this many of the latest periods; by default from all.
        min_periods: the periods to learn from before the first forecast; 36, or a shorter window.
        penalty: fixes the penalty, as scikit-learn's `alpha` in `Ridge` on the ranks or in `Lasso`
            on the standardised ranks.
        select: use only what `select_characteristics` would have chosen then, renewed yearly.
        universe: the stocks that are ranked, learned from and forecast.
        bins, weights, cap, breakpoints, band, cost, factors, percent: for the backtest, as in
            `portfolio_sort`. They do not change the forecasts.
        name: of the forecasts' column.
        fills: for a filled signal, "allow" gives filled and observed stocks one mean rank; "drop"
            makes the fills missing again; "ignore" takes them for observations.
        seed: of the bootstrap behind `select`.
        **errors: the standard errors, as in docs/inference.md; by default Newey-West.

    Examples:
        >>> import factorkit as fk
        >>> panel = fk.simulate.characteristics(months=60, stocks=500).panel
        >>> blend = fk.combine_signals(panel, "ret", ["priced_1", "priced_2", "useless_1"], lag=1)
        >>> len(blend.latest), len(blend.slopes)
        (500, 24)
    """
    choice, scheduler = read_errors(errors, "newey-west"), Scheduler(threads, executor, progress)
    recipe = _recipe(method, window, min_periods, penalty, select)
    names, cuts = check_signals(panel, signals), check_bins("bins", bins)
    if name in (*panel.columns, panel.entity, panel.time):
        raise InputError(
            f"The panel has a column {name!r} already. Give the forecasts another with name=.",
            columns=[name],
        )
    sample = Sample(
        panel,
        returns,
        names,
        lag=lag,
        universe=universe,
        weights=weights,
        subsets={"breakpoints": breakpoints},
        others=cost_columns(cost),
        fills=fills,
        allow_lookahead=allow_lookahead,
    )
    shared: dict[str, Any] = {"lag": lag, "allow_lookahead": allow_lookahead}
    stages = {"periods": 1, "selection": 4 * select, "ranks": 0.2}
    with JobProgress("Blending", stages, progress) as job:
        with job.stage("periods"):
            # Where signals are selected, this pass only finds when forecasts can begin.
            first = BlendRecipe("ridge", window, recipe.min_periods, 1.0) if select else recipe
            found = walk_forward(sample, names, first, scheduler)
        made, kept = ~np.isnan(found.slopes[:, 0]), None
        _check_history(sample, names, found, recipe)
        if select:
            with job.stage("selection"):
                options = shared | {"fills": fills, "seed": seed}
                kept = with_selection(sample, found, recipe, scheduler, options)

        tested = made & (sample.return_periods >= 0)
        dates, ordinals = sample.timeline(tested)
        notes, labels = sample.notes, signal_index(names)
        slopes = pd.DataFrame(found.slopes[made], panel.periods[made], labels)
        penalties = pd.Series(found.penalties[made], slopes.index, name="penalty")
        calibration = single_slopes(sample.y, [found.values], panel.offsets).slopes[tested, 0]
        r_squared, settings = _r_squared(sample, found.values), sample.facts(dates)
        forecasts = panel.to_input_order(found.values)
        del sample, found  # the studies below make their own copies of the returns

        forecasts.flags.writeable = False  # so that the panel need not copy it
        records = {name: inherited_record(panel, names)}
        extended = panel.with_columns({name: forecasts}, records=records)
        shared["universe"] = universe
        with job.stage("ranks"):
            ic = information(Sample(extended, returns, [name], **shared), [name], scheduler).ic
    history = pd.DataFrame({"ic": ic[tested, 0], "forecast_slope": calibration}, dates)
    shared |= {"bins": bins, "weights": weights, "cap": cap, "breakpoints": breakpoints}
    shared |= {"band": band, "cost": cost, "factors": factors, "percent": percent, **errors}
    if sort := _backtest(extended, returns, name, shared, notes):
        history.insert(0, "spread", sort.spread)
        if cost is not None:
            history.insert(1, "net_spread", sort.net_spread)
    means = mean_errors(history.to_numpy(), choice, ordinals)
    settings |= {
        "Method": _describe(recipe, select),
        "Signals": some(names, 10),
        "Portfolios": f"the last of {len(cuts) + 1} less the first",
        "Standard errors": means.description,
    }
    if cost is not None:
        settings["Cost"] = f"{cost}, one way"
    return SignalBlend(
        forecasts=pd.Series(forecasts, panel.index, name=name, copy=True),
        panel=extended,
        slopes=slopes,
        penalties=penalties if method in POOLED else None,
        selected=None if kept is None else kept.set_axis(labels, axis=1),
        history=history,
        r_squared=r_squared,
        sort=sort,
        percent=bool(percent) or returns_in_percent(panel, returns),
        settings=settings,
        notes=tuple(dict.fromkeys(notes)),
        _means=means,
    )


def _backtest(
    panel: Panel, returns: Hashable, name: Hashable, options: dict[str, Any], notes: Notes
) -> PortfolioSort | None:
    """The forecasts stand without it, so too few stocks to sort are no reason to refuse."""
    try:
        sort = portfolio_sort(panel, returns, name, **options)
        if sort.spread.notna().any():
            notes += [note for note in sort.notes if getattr(note, "kind", "") in BACKTEST_NOTES]
            return sort
    except InputError as error:
        if error.kind != "too-few-rows":
            raise
    text = "There is no backtest: no period has both forecasts to sort and later returns."
    notes.append(Note(text, "no-backtest"))
    return None


def _recipe(
    method: BlendMethod, window: int | None, fewest: int | None, penalty: float | None, select: bool
) -> BlendRecipe:
    check_option("method", method, get_args(BlendMethod))
    check_option("select", select, (True, False))
    least = FEWEST_DATES if select else 2 if method in POOLED and penalty is None else 1
    if window is not None:
        window = check_integer("window", window, least)
    if fewest is None:
        fewest = min(DEFAULT_MIN_PERIODS, window or DEFAULT_MIN_PERIODS)
    if penalty is not None:
        if method not in POOLED:
            raise InputError(f"penalty= is for 'ridge' and 'lasso', not {method!r}.", kind="option")
        penalty = check_number("penalty", penalty, 0, strict=True)
    return BlendRecipe(method, window, check_integer("min_periods", fewest, least, window), penalty)


def _describe(recipe: BlendRecipe, select: bool) -> str:
    past = "all earlier periods" if recipe.window is None else f"the last {recipe.window:,} periods"
    chosen = ", on signals selected yearly" if select else ""
    return f"{recipe.method}, from {past} (at least {recipe.min_periods:,}){chosen}"


def _check_history(
    sample: Sample, names: list[Hashable], found: Forecasts, recipe: BlendRecipe
) -> None:
    made = ~np.isnan(found.slopes[:, 0])
    if not made.any():
        usable = int(np.count_nonzero(found.taught[: sample.known_periods()[-1]]))
        raise InputError(
            f"The first forecast needs {recipe.min_periods:,} periods to learn from, and the panel "
            f"has {usable:,} with returns at lag={sample.lag} and enough stocks. Lower "
            "min_periods=, or with under two stocks for each signal use method='ridge'.",
            kind="too-few-periods",
            count=usable,
        )
    if len(skipped := sample.timeline((sample.return_periods >= 0) & (found.taught == 0))[0]):
        text = f"{len(skipped):,} periods had too few stocks to learn from: {some(skipped)}."
        sample.notes.append(Note(text, "periods-skipped", len(skipped)))
    if not made[-1]:
        text = "The latest period has no forecasts: its window holds too few periods to learn from."
        sample.notes.append(Note(text, "no-forecast"))
    else:
        sample.notes.extend(_about_latest(sample, names))


def _about_latest(sample: Sample, names: list[Hashable]) -> Iterator[Note]:
    """A last month that is cut short has too few days for most signals and size screens."""
    count, date = len(sample.offsets) - 1, sample.panel.periods[-1]
    block = sample.block(count - 1, count, names)
    members = slice(None) if block.members is None else block.members
    if not np.size(block.y[members]):
        text = f"There is no list to trade: no stock is in the universe in {date}."
        yield Note(f"{text} If that period is incomplete, leave it out.", "no-forecast")
    elif absent := [n for j, n in enumerate(names) if np.isnan(block.column(j)[members]).all()]:
        text = f"The list to trade goes without {some(absent)}, which no stock has in {date}."
        yield Note(text, "no-signal", len(absent), absent)


def _r_squared(sample: Sample, forecasts: Floats) -> float:
    """Against a forecast of no difference between stocks, with both centred in each period."""
    gain = total = 0.0
    for start, stop in pairwise(sample.offsets.tolist()):
        y, f = sample.y[start:stop], forecasts[start:stop]
        if (both := ~np.isnan(y + f)).any():
            y, f = (own - own.mean() for own in (y[both], f[both]))
            gain, total = gain + (f * (2 * y - f)).sum(), total + np.square(y).sum()
    return float(gain / total) if total > 0 else np.nan
