"""A signal's summary statistics. Each is a mean over periods of a figure across stocks."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from factorkit._typing import Floats
from factorkit.panel import ColumnRecord, Panel
from factorkit.panel.quantiles import period_quantiles
from factorkit.pricing.performance import mean_of_observed
from factorkit.sample import Sample

PERCENTILES = (5, 25, 50, 75, 95)
PERSISTENCE_LAGS = (1, 12)


def _in_universe(sample: Sample, name: Hashable) -> Floats:
    values = sample.column(name)
    return values if sample.members is None else np.where(sample.members, values, np.nan)


def _period_means(values: Floats, panel: Panel) -> Floats:
    starts, seen = panel.offsets[:-1], ~np.isnan(values)
    counts = np.add.reduceat(seen, starts, dtype=float)
    return np.add.reduceat(np.where(seen, values, 0), starts) / np.where(counts > 0, counts, np.nan)


def _standardised(values: Floats, panel: Panel) -> tuple[Floats, Floats]:
    """Within each period; and each period's standard deviation."""
    periods = panel.period_codes()
    centred = values - _period_means(values, panel)[periods]
    deviations = np.sqrt(_period_means(centred**2, panel))
    return centred / np.where(deviations > 0, deviations, np.nan)[periods], deviations


def typical_deviation(sample: Sample, name: Hashable) -> float:
    return float(np.nanmedian(_standardised(_in_universe(sample, name), sample.panel)[1]))


def describe_signal(sample: Sample, name: Hashable) -> pd.Series:
    panel, values = sample.panel, _in_universe(sample, name)
    scores, deviations = _standardised(values, panel)
    quantiles = period_quantiles(values, None, panel.offsets, np.divide(PERCENTILES, 100))
    known = ~np.isnan(values)
    observed = known if (filled := sample.filled(name)) is None else known & ~filled
    figures = {
        "Mean": mean_of_observed(_period_means(values, panel)),
        "Standard deviation": mean_of_observed(deviations),
        "Skewness": mean_of_observed(_period_means(scores**2 * scores, panel)),
        **{
            f"{p}th percentile": q
            for p, q in zip(PERCENTILES, mean_of_observed(quantiles), strict=True)
        },
        "Stocks": known.sum() / np.count_nonzero(~np.isnan(quantiles[:, 0])),
        "Coverage": observed.sum()
        / (len(panel) if sample.members is None else sample.members.sum()),
    }
    ranks = panel.rank([name]).column(name, [])
    for lag in PERSISTENCE_LAGS:
        rows = panel.lagged_rows(lag)
        before = np.where((rows >= 0) & known, ranks[rows], np.nan)
        now, then = (_standardised(v, panel)[0] for v in (ranks + 0 * before, before))
        figures[f"Persistence, lag {lag}"] = mean_of_observed(_period_means(now * then, panel))
    return pd.Series(figures, dtype=float, name=name)


def larger_half(sample: Sample, size: Hashable, flag: Hashable) -> Panel:
    """The panel with a column that marks the universe's larger stocks in each period."""
    panel = sample.panel
    sizes = panel.column(size, [])
    median = period_quantiles(sizes, sample.members, panel.offsets, [0.5])[panel.period_codes(), 0]
    larger = (sizes >= median) & (True if sample.members is None else sample.members)
    return panel.with_columns({flag: panel.to_input_order(larger)}, records={flag: ColumnRecord()})
