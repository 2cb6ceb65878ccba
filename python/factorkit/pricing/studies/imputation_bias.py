"""Imputation bias: how far filled values move pure-play factors and their premia."""

from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any, cast

import numpy as np
import pandas as pd

from factorkit._checks import check_names, check_number
from factorkit._kernels import DEFAULT_SEED, Scheduler
from factorkit._typing import Floats, Seed, Table
from factorkit.errors import InputError
from factorkit.imputation import Mask, Method, draw_mask, hide_cells
from factorkit.panel import ColumnRecord, Panel
from factorkit.pricing.characteristic.formulas import unused_name
from factorkit.pricing.characteristic.managed import ManagedReturns, collect_moments
from factorkit.pricing.studies.common import (
    BiasStudy,
    Filler,
    check_gaps,
    stacked,
)
from factorkit.sample import Sample, Universe

TRUTH = "truth"


def _compare(factors: Floats, truth: Floats, labels: pd.Index) -> pd.DataFrame:
    ours, theirs = factors - factors.mean(axis=0), truth - truth.mean(axis=0)
    scale = np.linalg.norm(ours, axis=0) * np.linalg.norm(theirs, axis=0)
    figures = {
        "true_premium": truth.mean(axis=0),
        "premium": factors.mean(axis=0),
        "premium_error": np.abs((factors - truth).mean(axis=0)),
        "rmse": np.sqrt(((factors - truth) ** 2).mean(axis=0)),
        "correlation": (ours * theirs).sum(axis=0) / np.where(scale > 0, scale, np.nan),
    }
    return pd.DataFrame(figures, labels)


def imputation_bias(
    panel: Panel,
    returns: Hashable,
    characteristics: Sequence[Hashable],
    *,
    lag: int,
    methods: Sequence[Method] | Mapping[Method, Mapping[str, Any]] = ("median", "b-xs", "kalman"),
    mask: Mask | Table = "logit",
    ridge: float = 0.1,
    universe: Universe | None = None,
    weights: Hashable | None = None,
    risk_free: Table | float | None = None,
    seed: Seed = DEFAULT_SEED,
    allow_lookahead: bool = False,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> BiasStudy:
    """Measure the error that each way of filling puts into factor returns and risk premia.

    The truth is f = (C'C + ridge I)^-1 C'r on each period's complete cases, with C their centred
    ranks. Cells are then hidden and filled, and f is computed again on the same stocks. `.table`
    has, by method and characteristic: true_premium, premium (the means of f), premium_error (the
    size of their difference), and the rmse and correlation of f against the truth.

    Args:
        methods: names of `impute` methods, or {method: its options}.
        mask: "logit", which imitates the panel's own gaps; "block", "joint-block" or "random"; or
            a frame with the panel's rows that is True where a cell is to be hidden.
        universe, weights: the stocks behind the factors and their weights, as for `ipca`. Ranks and
            fills use every stock.

    Examples:
        >>> import factorkit as fk
        >>> market = fk.simulate.characteristics(months=60, stocks=300)
        >>> study = fk.imputation_bias(market.panel, "ret", market.signals, lag=1)
        >>> study.table["rmse"].groupby("method").mean().idxmin()
        'kalman'
    """
    names, notes = check_gaps(panel, returns, characteristics, lag, allow_lookahead)
    ridge = check_number("ridge", ridge, 1e-8)
    if not isinstance(methods, Mapping):
        methods = {method: {} for method in check_names("methods", methods)}
    if not methods:
        raise InputError("methods is empty. Name at least one, such as 'median'.")
    scheduler = Scheduler(threads, executor, progress)
    study: dict[str, Any] = {"lag": lag, "weights": weights, "allow_lookahead": allow_lookahead}
    whole = Sample(panel, returns, names, universe=universe, **study)
    kind = mask if isinstance(mask, str) else "given"
    if isinstance(mask, str):
        mask = draw_mask(panel, names, mask=cast(Mask, mask), seed=seed, threads=threads)
    ranked, flag = panel.rank(names), unused_name(panel, "complete")
    complete = np.ones(len(panel), bool)
    if whole.members is not None:
        complete = panel.to_input_order(whole.members)
    for name in names:
        complete &= ~np.isnan(panel.stored(name, notes))
    ranked = ranked.with_columns({flag: complete}, records={flag: ColumnRecord()})
    notes += whole.notes

    def pure_play(data: Panel) -> tuple[np.ndarray, ManagedReturns]:
        cases = Sample(data, returns, names, universe=flag, fills="ignore", **study)
        sample = collect_moments(
            cases, names, scheduler, fewest=len(names) + 1, risk_free=risk_free
        )
        notes.extend(cases.notes)
        zz, zr, _ = sample.moments
        return np.linalg.solve(zz + ridge * np.eye(len(names)), zr[..., None])[..., 0], sample

    truth, sample = pure_play(ranked)
    # Ranks are not taken again after hiding, so only the hidden cells differ from the truth.
    hidden = hide_cells(ranked, mask)
    del ranked, mask  # each further copy of a wide panel counts
    share = np.mean([np.isnan(hidden.stored(name, []))[complete].mean() for name in names])
    if share == 0:
        raise InputError("The mask hides no cell of a complete case. Pass another mask=.")

    filler = Filler(returns, names, lag, allow_lookahead, scheduler)
    labels = pd.Index(names, name="characteristic", tupleize_cols=False)
    series: dict[str, Floats] = {TRUTH: truth}
    for method, options in methods.items():
        series[method], _ = pure_play(
            filler.ranked(hidden, method, {**options, "ranked": True}, notes)
        )
    tables = {method: _compare(series[method], truth, labels) for method in methods}
    frames = {
        key: pd.DataFrame(values, sample.timeline.index, labels) for key, values in series.items()
    }
    errors = pd.DataFrame({method: table["premium_error"] for method, table in tables.items()})
    return BiasStudy(
        title="Error in pure-play factors after filling",
        table=stacked(tables, ["method", "characteristic"]),
        headline=errors,
        headline_name="absolute error of the premium",
        returns=stacked(frames, ["method", "characteristic"], axis=1),
        settings={
            **whole.facts(sample.timeline.index),
            "Complete cases": sample.counts.sum(),
            "Mask": f"{kind}, hiding {share:.1%} of their cells",
            **{f"Mean premium error, {method}": error for method, error in errors.mean().items()},
        },
        notes=tuple(dict.fromkeys(notes)),
    )
