"""Selection bias: complete cases against the filled panel."""

from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any, Unpack

import numpy as np
import pandas as pd

from factorkit._checks import check_integer, check_names, check_option, some
from factorkit._kernels import Scheduler
from factorkit._typing import Table
from factorkit.errors import ConvergenceError, InputError, Note
from factorkit.imputation import Method
from factorkit.inference import ErrorOptions, read_errors, takes_error_options
from factorkit.panel import ColumnRecord, Panel
from factorkit.pricing.characteristic.formulas import unused_name
from factorkit.pricing.characteristic.ipca import (
    MAX_ITERATIONS,
    WINDOWS,
    Window,
    instrument_labels,
    out_of_sample,
)
from factorkit.pricing.characteristic.managed import ManagedReturns, collect_moments
from factorkit.pricing.performance import SPREAD
from factorkit.pricing.sorts.breakpoints import Bins, check_bins
from factorkit.pricing.sorts.portfolio_sort import PortfolioSort, portfolio_sort
from factorkit.pricing.studies.common import (
    BiasStudy,
    Filler,
    check_gaps,
    stacked,
)
from factorkit.sample import Sample, Universe

LEGS = ["low", "high", SPREAD]
FIGURES = ["mean", "std_error", "tstat", "volatility", "sharpe", "periods", "stocks"]
FILLED, COMPLETE = "filled", "complete cases"


@takes_error_options
def selection_bias_sorts(
    panel: Panel,
    returns: Hashable,
    signal: Hashable,
    characteristics: Sequence[Hashable],
    *,
    lag: int,
    bins: Bins = 10,
    weights: Hashable | None = None,
    breakpoints: Universe | None = None,
    universe: Universe | None = None,
    method: Method = "kalman",
    impute_options: Mapping[str, Any] | None = None,
    risk_free: Table | float | None = None,
    allow_lookahead: bool = False,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
    **errors: Unpack[ErrorOptions],
) -> BiasStudy:
    """Sort on `signal` as the sample must have more and more characteristics, and after filling.

    The samples are "observed" (the signal alone), then "+ name" for each of `characteristics` in
    turn, and "filled": every listed stock, sorted on the signal as `method` fills it. `.table` has,
    for the low, high and high-low portfolios of each: mean, std_error, tstat, volatility, sharpe,
    periods, stocks, and `share_kept`, the share of listed stocks in the sample.

    `impute_options` go to `impute`; see `portfolio_sort` for the other options.

    Examples:
        >>> import factorkit as fk
        >>> market = fk.simulate.characteristics(months=60, stocks=300)
        >>> signal, *others = market.signals[:3]
        >>> study = fk.selection_bias_sorts(market.panel, "ret", signal, others, lag=1)
        >>> study.table.index.unique(0).tolist()
        ['observed', '+ priced_2', '+ priced_3', 'filled']
    """
    further = [name for name in check_names("characteristics", characteristics) if name != signal]
    names, notes = check_gaps(panel, returns, [signal, *further], lag, allow_lookahead)
    study: dict[str, Any] = {"lag": lag, "weights": weights, "universe": universe}
    members = Sample(panel, returns, names, allow_lookahead=allow_lookahead, **study).members
    read_errors(errors, "newey-west")
    check_bins("bins", bins)
    filler = Filler(returns, names, lag, allow_lookahead, Scheduler(threads, executor, progress))
    filled = filler.ranked(panel, method, impute_options or {}, notes).stored(signal, []).copy()
    column = unused_name(panel, str(signal))

    def sort(values: np.ndarray) -> PortfolioSort:
        return portfolio_sort(
            panel.with_columns({column: values}, records={column: ColumnRecord()}),
            returns,
            column,
            bins=bins,
            breakpoints=breakpoints,
            risk_free=risk_free,
            allow_lookahead=allow_lookahead,
            **study,
            **errors,
        )

    whole = sort(filled)
    notes += whole.notes
    formation = panel.periods.isin(whole.breakpoints.index).repeat(np.diff(panel.offsets))
    listed = np.count_nonzero(formation if members is None else formation & members)
    tables, series = {}, {}

    def record(label: str, result: PortfolioSort) -> None:
        legs = result.table.iloc[[0, -2, -1]].set_axis(LEGS)[FIGURES]
        tables[label] = legs.assign(share_kept=result.counts.to_numpy().sum() / listed)
        series[label] = pd.concat(
            [result.returns.iloc[:, [0, -1]], result.spread], axis=1
        ).set_axis(LEGS, axis=1)

    values = panel.source(signal, notes)
    for name in names:
        label = "observed" if name == signal else f"+ {name}"
        values = np.where(np.isnan(panel.stored(name, notes)), np.nan, values)
        try:
            record(label, sort(values))
        except InputError:  # the options passed above, so the sample has run out
            text = f"From {label!r} on, no period has enough stocks to sort."
            notes.append(Note(text, "too-few-rows", columns=[name]))
            break
    record(FILLED, whole)
    spreads = pd.DataFrame({label: table.loc[SPREAD] for label, table in tables.items()}).T
    if len(thin := spreads.index[spreads["periods"] < spreads["periods"].max()]):
        text = f"Samples {some(thin)} lack a spread in some periods; see the column 'periods'."
        notes.append(Note(text, "periods-skipped", len(thin)))
    return BiasStudy(
        title=f"Sorts on {signal} by what the sample must have",
        table=stacked(tables, ["sample", "portfolio"]),
        headline=spreads[["sharpe"]].rename_axis("sample"),
        headline_name=f"Sharpe ratio of {SPREAD}",
        returns=stacked(series, ["sample", "portfolio"], axis=1),
        settings={**whole.settings, "Filled by": method},
        notes=tuple(dict.fromkeys(notes)),
    )


@takes_error_options
def selection_bias_ipca(
    panel: Panel,
    returns: Hashable,
    characteristics: Sequence[Hashable],
    *,
    lag: int,
    factors: int | Sequence[int] | None = None,
    constant: bool = False,
    train: float = 0.5,
    window: Window = "fixed",
    universe: Universe | None = None,
    weights: Hashable | None = None,
    method: Method = "kalman",
    impute_options: Mapping[str, Any] | None = None,
    risk_free: Table | float | None = None,
    allow_lookahead: bool = False,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
    **errors: Unpack[ErrorOptions],
) -> BiasStudy:
    """Compare IPCA's tangency portfolio on complete cases and on the panel as `method` fills it.

    Characteristics enter as centred ranks, and both samples cover the same periods. `.table` has,
    by sample and number of factors: in_sample_sharpe, then out of sample sharpe, mean, std_error,
    tstat, periods and total_r2, and the average number of stocks.

    `factors` is one count or several; by default 3 to 9, as far as the characteristics allow.
    `impute_options` go to `impute`; see `ipca` and `IPCA.tangency` for the other options.
    """
    choice = read_errors(errors, "newey-west")
    names, notes = check_gaps(panel, returns, characteristics, lag, allow_lookahead)
    labels = instrument_labels(names, constant := bool(constant))
    if factors is None:
        factors = range(min(3, len(labels)), min(9, len(labels)) + 1)
    counts = [
        check_integer("factors", k, 1, len(labels)) for k in check_names("factors", factors) or [0]
    ]
    check_option("window", window, WINDOWS)
    scheduler = Scheduler(threads, executor, progress)
    filler = Filler(returns, names, lag, allow_lookahead, scheduler)

    def moments(label: str, ranked: Panel) -> ManagedReturns:
        study = Sample(
            ranked,
            returns,
            names,
            lag=lag,
            universe=universe,
            weights=weights,
            fills="ignore",
            allow_lookahead=allow_lookahead,
        )
        found = collect_moments(
            study, names, scheduler, fewest=max(counts) + 1, constant=constant, risk_free=risk_free
        )
        for note in study.notes:
            text = f"{label.capitalize()}: {note}"
            notes.append(note.reworded(text) if isinstance(note, Note) else text)
        return found

    samples = {COMPLETE: moments(COMPLETE, panel.rank(names))}
    samples[FILLED] = moments(FILLED, filler.ranked(panel, method, impute_options or {}, notes))
    samples[FILLED] = samples[FILLED].during(samples[COMPLETE].timeline)

    tables, series = {}, {}
    for label, sample in samples.items():
        fits = {}
        for k in counts:
            try:
                fits[k] = out_of_sample(
                    sample, labels, k, train, window, MAX_ITERATIONS, choice, notes
                )
            except ConvergenceError:
                if k == counts[-1] and not fits:
                    raise
                text = f"{label.capitalize()}: {k} factors did not converge, so are missing."
                notes.append(Note(text, "not-converged", 1))
        found = list(fits.values())
        figures = {
            "in_sample_sharpe": [fit.in_sample_sharpe for fit in found],
            "sharpe": [fit.sharpe for fit in found],
            **{
                name: [fit.table[name].iloc[1] for fit in found]
                for name in ("mean", "std_error", "tstat", "periods")
            },
            "total_r2": [fit.total_r2 for fit in found],
            "stocks": sample.counts.mean(),
        }
        tables[label] = pd.DataFrame(figures, list(fits)).reindex(pd.Index(counts, name="factors"))
        series[label] = pd.DataFrame({k: fit.returns for k, fit in fits.items()}, columns=counts)
    settings = {name: value for name, value in found[0].settings.items() if name != "Factors"}
    return BiasStudy(
        title="IPCA on complete cases and on the filled panel",
        table=stacked(tables, ["sample", "factors"]),
        headline=pd.DataFrame({label: table["sharpe"] for label, table in tables.items()}),
        headline_name="Sharpe ratio out of sample",
        returns=stacked(series, ["sample", "factors"], axis=1),
        settings={**settings, "Filled by": method},
        notes=tuple(dict.fromkeys(notes)),
    )
