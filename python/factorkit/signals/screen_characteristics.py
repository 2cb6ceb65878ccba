"""Every signal's spread, information coefficient and slopes, judged against the number tried."""

import copy
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import Executor
from typing import Any, Unpack

import numpy as np
import pandas as pd

from factorkit._checks import check_integer, check_names, check_number, some
from factorkit._kernels import DEFAULT_SEED, JobProgress, Scheduler
from factorkit._typing import Floats, Notes, Seed
from factorkit.errors import InputError, Note
from factorkit.inference import ErrorOptions, Errors, mean_errors, read_errors, takes_error_options
from factorkit.panel import Panel, check_panel, is_categorical
from factorkit.pricing.performance import Models, excess_returns, mean_of_observed, performance
from factorkit.pricing.sorts.breakpoints import Bins, Ties
from factorkit.pricing.sorts.holding import (
    Cost,
    cost_columns,
    note_missing_returns,
    returns_in_percent,
)
from factorkit.pricing.sorts.sorter import Sorter
from factorkit.regression.cross_sections.slopes import Method, sample_slopes
from factorkit.sample import Fills, Sample, Universe
from factorkit.selection.bootstrap import FEWEST_DATES
from factorkit.selection.screening import Screening, screen_factors
from factorkit.signals.information import information
from factorkit.signals.screen_result import TYPICAL_STOCK, CharacteristicScreen, disagrees
from factorkit.signals.spreads import Spreads, long_short

FARTHEST = 100_000  # horizon
# A spread needs no risk-free rate, and its t here allows for autocorrelation.
IDLE_NOTES = ("no-risk-free", "autocorrelated")


def signal_index(names: Sequence[Hashable]) -> pd.Index:
    return pd.Index(names, name="signal", tupleize_cols=False)


def check_signals(panel: Panel, signals: Any) -> list[Hashable]:
    names = check_names("signals", signals)
    if not names:
        raise InputError("signals is empty. Name the columns that may predict returns.")
    if labels := [name for name in names if is_categorical(check_panel(panel).series(name))]:
        raise InputError(
            f"Column {labels[0]!r} holds categories, which have no order to sort on. Leave it out "
            "of the signals.",
            kind="categories",
            columns=labels,
        )
    return names


@takes_error_options
def screen_characteristics(
    panel: Panel,
    returns: Hashable,
    signals: Any,
    *,
    lag: int,
    bins: Bins = 10,
    weights: Hashable | None = None,
    cap: float | None = None,
    breakpoints: Universe | None = None,
    universe: Universe | None = None,
    ties: Ties = "low",
    cost: Cost | None = None,
    factors: Models | None = None,
    controls: Any = (),
    categorical: Any = (),
    robust: bool = True,
    horizons: Sequence[int] = (1, 3, 6, 12),
    alpha: float = 0.05,
    draws: int = 9999,
    percent: bool = False,
    fills: Fills = "allow",
    allow_lookahead: bool = False,
    seed: Seed = DEFAULT_SEED,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
    **errors: Unpack[ErrorOptions],
) -> CharacteristicScreen:
    """Sort on each signal, correlate it with returns and regress returns on it; then ask which
    spreads luck cannot explain.

    Each signal is studied alone, on the stocks that have it.

    Args:
        lag: 1 pairs last period's signals with this period's return; 0 says that the rows are
            aligned already.
        bins, weights, cap, breakpoints, universe, ties, cost, factors, percent, fills: as in
            `portfolio_sort`. Weights apply to the portfolios; slopes and ICs treat stocks alike.
        controls: columns that stand beside each signal in its regressions. Text becomes dummies.
        categorical: controls whose numbers are codes, such as industries.
        robust: also fit each slope by mOpt, which takes most of the time.
        horizons: for the IC's decay; 1 is the return that `lag` pairs, and 2 the one after it.
        alpha: the chance that any useless signal is selected.
        draws, seed: of the bootstrap in `screen_factors`.
        **errors: the standard errors, as in docs/inference.md; by default Newey-West.

    Examples:
        >>> import factorkit as fk
        >>> panel = fk.simulate.characteristics(priced=1, useless=0).panel
        >>> fk.screen_characteristics(panel, "ret", ["priced_1"], lag=1, robust=False).selected
        ['priced_1']
    """
    choice, scheduler = read_errors(errors, "newey-west"), Scheduler(threads, executor, progress)
    check_number("alpha", alpha, 0, 1, strict=True)
    names, codes = check_signals(panel, signals), check_names("categorical", categorical)
    held = list(dict.fromkeys([*check_names("controls", controls), *codes]))
    groups = [name for name in held if name in codes or is_categorical(panel.series(name))]
    numeric = [name for name in held if name not in groups]
    steps = {check_integer("horizons", h, 1, FARTHEST) for h in check_names("horizons", horizons)}
    later = sorted(steps - {1})
    sample = Sample(
        panel,
        returns,
        list(dict.fromkeys([*names, *numeric])),
        lag=lag,
        universe=universe,
        weights=weights,
        groups=groups,
        subsets={"breakpoints": breakpoints},
        others=cost_columns(cost),
        fills=fills,
        allow_lookahead=allow_lookahead,
    )
    setters = None if breakpoints is None else sample.subset("breakpoints")
    sorter = Sorter.of(
        sample, bins=bins, setters=setters, cap=cap, ties=ties, cost=cost, percent=percent
    )
    notes, timeline, paired = sample.notes, sorter.timeline, sample.return_periods >= 0
    labels, (dates, ordinals) = signal_index(names), sample.timeline(paired)
    stages: dict[Hashable, float] = {
        "ranks": 2,
        "sorts": 1,
        "luck": 0.1,
        "slopes": 0.2,
        "robust slopes": 20 * robust,
    }
    with JobProgress("Screening", stages, progress) as job:
        with job.stage("ranks"):
            ranked = information(sample, names, scheduler, later, sorter.cuts[[0, -1]])
            ranked.quantiles[ranked.covered <= len(sorter.cuts)] = np.nan  # fewer stocks than bins
        with job.stage("sorts"):
            limits = ranked.quantiles if breakpoints is None else None
            legs = long_short(sorter, sample, names, scheduler, limits)
            table = _spread_table(legs, labels, sample, sorter, factors, choice)
            table = table.assign(**_observed_only(table, sample, sorter, choice, scheduler))
        spreads = pd.DataFrame(legs.returns, timeline.index, labels)
        with job.stage("luck"):
            options = {"alpha": alpha, "draws": draws, "seed": seed, "threads": threads}
            luck = _luck(spreads, notes, **options, **errors)
        series = {"ic": ranked.ic}
        with job.stage("slopes"):
            series["slope"] = _slopes(sample, names, numeric, "ls", scheduler)
            if filled := [j for j, name in enumerate(names) if name in sample.filled_signals]:
                observed = sample.observed_only()
                series["observed_ic"] = ic = ranked.ic.copy()
                ic[:, filled] = information(observed, [names[j] for j in filled], scheduler).ic
                series["observed_slope"] = _slopes(observed, names, numeric, "ls", scheduler)
        if robust:
            with job.stage("robust slopes"):
                series["robust_slope"] = _slopes(sample, names, numeric, "mopt", scheduler)

    table["adjusted_pvalue"] = np.nan if luck is None else luck.table["romano_wolf"].to_numpy()
    table["coverage"] = ranked.covered[paired].sum(axis=0) / ranked.listed[paired].sum()
    frames = {key: pd.DataFrame(values[paired], dates, labels) for key, values in series.items()}
    for key, frame in frames.items():
        found = mean_errors(frame.to_numpy(), choice, ordinals)
        stem = "robust" if key == "robust_slope" else key
        table[key], table[f"{stem}_tstat"] = found.means, found.tstats
    settings = {"Weights": "equal"} | sample.facts(timeline.index) | timeline.conventions(table)
    settings["Portfolios"] = f"the last of {len(sorter.cuts) + 1} less the first"
    settings["Breakpoints"] = sample.describe("breakpoints")
    settings["Slopes"] = "each signal alone" + (f", beside {some(held, 10)}" if held else "")
    net = None
    if cost is not None:
        net = np.where(table["mean"] < 0, -1, 1) * spreads - legs.paid
        found = mean_errors(net.to_numpy(), choice, timeline.ordinals)
        table["net_mean"], table["net_tstat"] = found.means, found.tstats
        settings["Cost"] = f"{cost}, one way; each signal is traded in the direction that earned"
    notes += _findings(table, spreads, frames["ic"])
    decay = np.column_stack([table["ic"], mean_of_observed(ranked.later)])
    return CharacteristicScreen(
        table=table,
        selected=[] if luck is None else luck.selected,
        spreads=spreads,
        net_spreads=net,
        turnover=pd.DataFrame(legs.low_turnover + legs.high_turnover, timeline.index, labels),
        ic=frames["ic"],
        ic_decay=pd.DataFrame(decay, labels, pd.Index([1, *later], name="horizon")),
        slopes=frames["slope"],
        robust_slopes=frames.get("robust_slope"),
        luck=luck,
        percent=bool(percent) or returns_in_percent(panel, returns),
        settings=settings,
        notes=tuple(dict.fromkeys(n for n in notes if getattr(n, "kind", "") not in IDLE_NOTES)),
    )


def _spread_table(
    legs: Spreads,
    labels: pd.Index,
    sample: Sample,
    sorter: Sorter,
    factors: Models | None,
    choice: Errors,
) -> pd.DataFrame:
    if np.isnan(legs.returns).all():
        raise InputError(
            f"No signal has a spread at lag={sample.lag}. Check lag= and the panel's "
            f"freq={sample.panel.freq!r}, or ask for fewer bins than there are distinct values.",
            kind="too-few-rows",
            columns=labels,
        )
    note_missing_returns(legs.counts.astype(np.int64), legs.missing.astype(np.int64), sample.notes)
    _, models = excess_returns(legs.returns, sorter.timeline, factors, None, sample.notes)
    earned, traded = np.nansum([legs.returns, legs.traded + 0 * legs.returns], axis=1)
    more = {
        "turnover": mean_of_observed(legs.low_turnover) + mean_of_observed(legs.high_turnover),
        "break_even_cost": np.abs(earned) / np.where(traded > 0, traded, np.nan),
    }
    timeline = sorter.timeline
    return performance(legs.returns, labels, timeline, factors=models, errors=choice, more=more)


def _observed_only(
    table: pd.DataFrame, sample: Sample, sorter: Sorter, choice: Errors, scheduler: Scheduler
) -> dict[str, Floats]:
    """The spreads' means and t statistics with the fills missing again, if there are any."""
    filled = np.array([name in sample.filled_signals for name in table.index])
    if not filled.any():
        return {}
    legs = long_short(sorter, sample.observed_only(), table.index[filled].tolist(), scheduler)
    found = mean_errors(legs.returns, choice, sorter.timeline.ordinals)
    means, tstats = table[["mean", "tstat"]].to_numpy(copy=True).T
    means[filled], tstats[filled] = found.means, found.tstats
    return {"observed_mean": means, "observed_tstat": tstats}


def _slopes(
    sample: Sample,
    names: list[Hashable],
    controls: list[Hashable],
    method: Method,
    scheduler: Scheduler,
) -> Floats:
    """Formation periods by signals. A signal that is a control too stands beside the others."""
    unweighted = copy.copy(sample)
    unweighted.weights = None
    slopes = np.empty((len(sample.offsets) - 1, len(names)))
    apart = [j for j, name in enumerate(names) if name not in controls]
    for chosen in filter(None, [apart, *([j] for j in range(len(names)) if j not in apart)]):
        own = [names[j] for j in chosen]
        others = [name for name in controls if name not in own]
        slopes[:, chosen] = sample_slopes(unweighted, own, others, method, scheduler).slopes
    return slopes


def _luck(spreads: pd.DataFrame, notes: Notes, **options: Any) -> Screening | None:
    """None where no spread can be tested."""
    if not ((spreads.count() >= FEWEST_DATES) & (spreads.max() > spreads.min())).any():
        text = f"No signal was tested for luck, which needs spreads in {FEWEST_DATES} periods."
        notes.append(Note(text, "too-few-periods"))
        return None
    luck = screen_factors(spreads, **options)
    notes += luck.notes
    return luck


def _findings(table: pd.DataFrame, spreads: pd.DataFrame, ic: pd.DataFrame) -> Iterator[Note]:
    tied = spreads.count() < ic.count()
    if len(names := table.index[tied]):
        text = (
            f"{some(names)} had an empty end portfolio (tied values or few stocks) in some "
            "periods, and no spread there. Try fewer bins, or the other side for ties=."
        )
        yield Note(text, "empty-portfolios", len(names), names)
    if len(names := table.index[table["ic"].isna()]):
        text = f"{some(names)} are empty, or the same for all stocks, in every period."
        yield Note(text, "no-signal", len(names), names)
    robust = table.get("robust_tstat", np.nan)
    if len(names := table.index[disagrees(robust, table["tstat"])]):
        text = f"The robust slope and the portfolios disagree on {some(names)}. {TYPICAL_STOCK}"
        yield Note(text, "robust-disagrees", len(names), names)
