"""Means, t statistics, Sharpe ratios and alphas of return series."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from factorkit._checks import some
from factorkit._display import tidy_table
from factorkit._typing import Bools, Floats, Ints, Notes, Table
from factorkit.errors import InputError, Note
from factorkit.inference import Errors, estimates_table, mean_errors
from factorkit.inference.estimates import INTERCEPT
from factorkit.panel import Panel, WideTables, align_wide
from factorkit.panel.calendar import Calendar
from factorkit.panel.frequencies import periods_per_year
from factorkit.pricing.ranges import check_range
from factorkit.pricing.time_series.asset_fits import (
    AssetFits,
    check_factors,
    fit_assets,
    refuse_rate_as_factor,
)
from factorkit.sample import Sample

Models: TypeAlias = Table | Mapping[Hashable, Table]  # one model's factors, or several by name

SPREAD = "high-low"
UNNAMED = "factors"  # the name of a model that was not given in a dict
DAYS_TO_JUDGE = 28  # which days of the week a market opens on
NEWEY_WEST = Errors("newey-west")


class Timeline(NamedTuple):
    """The periods of some return series."""

    index: pd.Index
    ordinals: Ints
    freq: str
    periods_per_year: float | None
    calendar: Calendar | None = None  # of the panel behind them

    @classmethod
    def of(cls, sample: Sample, formed: Bools | Ints) -> "Timeline":
        """When the returns of these formation periods were earned."""
        return cls.on(sample.panel, *sample.timeline(formed))

    @classmethod
    def on(cls, panel: Panel, index: pd.Index, ordinals: Ints) -> "Timeline":
        """Where markets differ in their days, a year has as many as these dates do."""
        per_year = panel.periods_per_year
        if panel.freq == "D" and len(index) >= DAYS_TO_JUDGE:
            per_year = periods_per_year(index, panel.freq)
        return cls(index, ordinals, panel.freq, per_year, panel.calendar)

    def during(self, periods: Bools | slice) -> "Timeline":
        return self._replace(index=self.index[periods], ordinals=self.ordinals[periods])

    def conventions(self, table: pd.DataFrame) -> dict[str, object]:
        """The lines of a summary that explain a table of `performance`."""
        return {
            "Standard errors": table.attrs["errors"],
            "Sharpe ratios": "annualised" if self.periods_per_year else "per period",
        }


class FactorReturns(NamedTuple):
    """One model's factors on the periods of a timeline."""

    values: Floats  # periods by factors, with gaps
    names: pd.Index

    def fit(self, returns: Floats, timeline: Timeline, errors: Errors) -> AssetFits:
        known = ~np.isnan(self.values).any(axis=1)
        return fit_assets(
            self.values[known].T, returns[known].T, errors=errors, ordinals=timeline.ordinals[known]
        )


def mean_of_observed(values: Floats, axis: int = 0) -> Floats:
    """Each column's mean; NaN for an empty one."""
    counts = np.count_nonzero(~np.isnan(values), axis=axis)
    return np.nansum(values, axis=axis) / np.where(counts > 0, counts, np.nan)


def named_models(factors: Models | None) -> dict[Hashable, Table]:
    """A dict of plain lists or vectors is one table, as pandas reads it."""
    if factors is None:
        return {}
    if not isinstance(factors, Mapping):
        return {UNNAMED: factors}
    if not factors:
        raise InputError("The dict of models is empty. Pass {name: dates by factors}.")
    plain = [
        isinstance(v, list | np.ndarray | pd.Index) and np.ndim(v) == 1 for v in factors.values()
    ]
    return {UNNAMED: factors} if any(plain) else dict(factors)


def _on_timeline(wide: WideTables, name: str, timeline: Timeline) -> Floats:
    if wide.freq != timeline.freq:
        raise InputError(
            f"The panel has freq={timeline.freq!r}, but its periods and those of factors= or "
            f"risk_free= are spaced like {wide.freq!r}. Build the panel at that frequency."
        )
    return wide.values[name][wide.index.get_indexer(timeline.index)]


def excess_returns(
    returns: Floats,
    timeline: Timeline,
    factors: Models | None,
    risk_free: Table | float | None,
    notes: Notes,
) -> tuple[Floats, dict[Hashable, FactorReturns]]:
    """The returns less the risk-free rate, and each model's factors on the returns' own periods."""
    if factors is None and risk_free is None:
        return returns, {}
    own = {"returns": pd.DataFrame(returns, timeline.index, copy=False)}
    freq = "index" if timeline.freq == "index" else None
    align = partial(align_wide, notes=notes, freq=freq, join="outer", calendar=timeline.calendar)
    excess, models = returns, {}
    if risk_free is not None:
        wide = align(own, risk_free=risk_free)
        excess = _on_timeline(wide, "returns", timeline)
    elif factors is not None:
        text = "No risk_free= was given, so the returns count as excess returns."
        notes.append(Note(text, "no-risk-free"))
    for name, table in named_models(factors).items():
        label = UNNAMED if name == UNNAMED else f"factors[{name!r}]"
        tables = own | {label: table}
        wide = align(tables, returns=list(tables), side=[label])
        models[name] = model = FactorReturns(
            _on_timeline(wide, label, timeline), wide.columns[label]
        )
        known = ~np.isnan(model.values).any(axis=1)
        refuse_rate_as_factor(model.names)
        check_factors(model.values[known], model.names)
        if len(lost := timeline.index[~known]):
            text = f"Alphas leave out {len(lost):,} periods without {label}: {some(lost)}."
            notes.append(Note(text, "periods-without-factors", len(lost)))
    return excess, models


def later_excess_returns(sample: Sample, risk_free: Table | float | None) -> Floats:
    """The sample's `y` less the rate of the period in which it was earned. Never write to it."""
    y, paired = sample.y, sample.return_periods >= 0
    check_range(y[:, None], [sample.returns])
    if risk_free is None or not paired.any():
        return y
    # One stock a period is enough to find the rate and to check its units.
    typical = np.nan_to_num(sample.later_returns[sample.offsets[:-1][paired], None])
    excess, _ = excess_returns(typical, Timeline.of(sample, paired), None, risk_free, sample.notes)
    rates = np.full(len(paired), np.nan)
    rates[paired] = (typical - excess)[:, 0]
    return y - rates.repeat(np.diff(sample.offsets))


def model_column(column: str, model: Hashable) -> str:
    """Such as "alpha" for the only model, and "alpha_CAPM" for one in a dict."""
    return column if model == UNNAMED else f"{column}_{model}"


def performance(
    returns: Floats,
    labels: pd.Index,
    timeline: Timeline,
    *,
    factors: Mapping[Hashable, FactorReturns] | None = None,
    errors: Errors = NEWEY_WEST,
    more: Mapping[str, Floats] | None = None,
) -> pd.DataFrame:
    """A row for each column of `returns`, which may have gaps, ending with the columns `more`."""
    found = mean_errors(returns, errors, timeline.ordinals)
    with np.errstate(all="ignore"):
        squares = np.nansum((returns - found.means) ** 2, axis=0)
        volatility = np.sqrt(squares / np.where(found.counts > 1, found.counts - 1, np.nan))
        columns = {
            "mean": found.means,
            "std_error": found.std_errors,
            "tstat": found.tstats,
            "pvalue": found.pvalues,
            "volatility": volatility,
            "sharpe": found.means / volatility * np.sqrt(timeline.periods_per_year or 1),
        }
        for name, model in (factors or {}).items():
            fits = model.fit(returns, timeline, errors)
            columns[model_column("alpha", name)] = fits.params[:, 0]
            columns[model_column("alpha_tstat", name)] = fits.params[:, 0] / fits.std_errors[:, 0]
    table = pd.DataFrame({**columns, "periods": found.counts, **(more or {})}, labels)
    table.attrs["errors"] = found.description
    return table


def tidy_performance(
    table: pd.DataFrame, level: float, *, label_columns: bool = False, mean: str = "mean"
) -> pd.DataFrame:
    """A table of `performance`, with its means as the estimates."""
    first = estimates_table(
        table[mean], table["std_error"], table["periods"] - 1, table.index, level
    )
    rest = {name: column.to_numpy() for name, column in table.items() if name not in first}
    return tidy_table(first.assign(**rest), label_columns=label_columns)


def loadings_table(
    returns: Floats,
    labels: pd.Index,
    timeline: Timeline,
    factors: Mapping[Hashable, FactorReturns],
    errors: Errors,
) -> pd.DataFrame:
    """A row per model, series and term, of which "Intercept" is the alpha."""
    tables = []
    for name, model in factors.items():
        fits, terms = model.fit(returns, timeline, errors), [INTERCEPT, *model.names]
        keys = labels.tolist() if labels.nlevels > 1 else [(label,) for label in labels]
        rows = [(name, *key, term) for key in keys for term in terms]
        degrees, fit = (
            each.repeat(len(terms)) for each in (fits.counts - len(terms), fits.r_squared)
        )
        table = estimates_table(
            fits.params.ravel(),
            fits.std_errors.ravel(),
            degrees,
            pd.Index(rows, tupleize_cols=False),
        )
        tables.append(table.assign(r_squared=fit))
    joined = pd.concat(tables)
    return joined.set_axis(ordered_levels(joined.index.tolist(), ["model", *labels.names, "term"]))


def ordered_levels(rows: Sequence[tuple[Hashable, ...]], names: list[Hashable]) -> pd.MultiIndex:
    """Levels keep the order in which they come, so labels need not be comparable."""
    levels = [pd.Index([row[at] for row in rows], tupleize_cols=False) for at in range(len(names))]
    codes, uniques = zip(*(level.factorize() for level in levels), strict=True)
    return pd.MultiIndex(uniques, codes, names=names)
