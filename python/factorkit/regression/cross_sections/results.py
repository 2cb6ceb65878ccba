"""What a Fama-MacBeth regression returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from factorkit._checks import check_names, check_number, check_option
from factorkit._display import Axes, plots
from factorkit._typing import Ints, Table
from factorkit.inference import Errors, RegressionResult, mean_covariance
from factorkit.inference.estimates import INTERCEPT
from factorkit.regression.design.terms import Recipe


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FamaMacBethResult(RegressionResult):
    """The means of the coefficients of one regression per period. `nobs` counts stock-periods.

    Attributes:
        method: "ls", or the robust loss.
        lag: how many periods the exposures precede the return.
        period_params: the fitted periods by terms, each dated when its return was earned; missing
            where a period does not identify a term.
        period_stats: each fitted period's `nobs`, `r_squared` and `adj_r_squared`, and for a
            robust fit its `scale` and the number `rejected`.
        periods_used: by term, how many periods its mean rests on.
        hac_lags: by term, the Newey-West lag or Andrews' bandwidth.
        skipped: the reason for each period that was left out.
        bases: the level of each category that its contrasts are measured against.
        universe: its description, or "" for all stocks.
        observed: where columns were filled, the same regression on the stocks that have no fill.
    """

    method: str
    lag: int
    period_params: pd.DataFrame
    period_stats: pd.DataFrame
    periods_used: pd.Series
    hac_lags: pd.Series
    skipped: pd.Series
    bases: Mapping[Any, Any]
    universe: str
    observed: "FamaMacBethResult | None"
    _sample_facts: Mapping[str, object]
    _recipe: Recipe
    _errors: Errors
    _ordinals: Ints

    @cached_property
    def covariance(self) -> pd.DataFrame:
        """Of the mean coefficients, from how their series move together."""
        matrix = mean_covariance(self.period_params.to_numpy(), self._errors, self._ordinals)
        return pd.DataFrame(matrix, self.params.index, self.params.index)

    def predict(self, data: Table) -> pd.Series:
        """Each row's expected return: the mean coefficients times its exposures.

        A Panel, or a table with its keys, is lagged as in the fit; the rows of any other table are
        taken as exposures. For forecasts that use only past slopes, see `combine_signals`.
        """
        source = self._recipe.source(data)
        return pd.Series(self._recipe.combine(self.params, source), source.index, name="predicted")

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """A row per term. With filled columns, `observed_estimate` and `observed_tstat` follow."""
        table = super().tidy(level)
        if self.observed is not None:
            table["observed_estimate"] = self.observed.params.to_numpy()
            table["observed_tstat"] = self.observed.tstats.to_numpy()
        return table

    @property
    def r_squared(self) -> float:
        """The mean over periods."""
        return float(self.period_stats["r_squared"].mean())

    @property
    def adj_r_squared(self) -> float:
        """The mean over periods."""
        return float(self.period_stats["adj_r_squared"].mean())

    @property
    def mean_nobs(self) -> float:
        """Stocks per period."""
        return self.nobs / len(self.period_stats)

    def facts(self) -> Mapping[str, object]:
        periods, kind = self.period_params.index, "" if self.method == "ls" else "robust "
        return {
            **self._sample_facts,
            "Periods": len(periods),
            "Sample": f"{periods[0]} to {periods[-1]}",
            "Observations": self.nobs,
            "Mean stocks per period": self.mean_nobs,
            **({"Mean stocks without a fill": self.observed.mean_nobs} if self.observed else {}),
            f"Mean {kind}R²": self.r_squared,
            f"Mean adjusted {kind}R²": self.adj_r_squared,
            **{f"Base of {name}": str(level) for name, level in self.bases.items()},
        }

    def _tables(self) -> Mapping[str, pd.DataFrame]:
        return {"": self.tidy().assign(periods=self.periods_used.to_numpy())}

    def plot(self, terms: Any = None, ax: Axes = None) -> Axes:  # type: ignore[override]
        """The cumulative slopes of these terms; by default of the numeric ones."""
        slopes = self._slopes(self._chosen(terms))
        return plots.lines(slopes.cumsum(), title=self.title, ylabel="cumulative slope", ax=ax)

    def _chosen(self, terms: Any) -> list[Any]:
        known = list(self.params.index)
        if terms is None:
            dummies = tuple(f"{name}[" for name in self.bases)
            return [t for t in known if t != INTERCEPT and not str(t).startswith(dummies)] or known
        chosen = check_names("terms", terms)
        for term in chosen:
            check_option("terms", term, known)
        return chosen

    def _slopes(self, terms: list[Any]) -> pd.DataFrame:
        return self.period_params[terms]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RobustFamaMacBethResult(FamaMacBethResult):
    """A robust Fama-MacBeth regression, which also tells what it rejected and what that changed.

    Attributes:
        period_std_errors: the standard errors of `period_params` within each period.
        least_squares_params: the least-squares coefficients of the same periods and stocks.
    """

    period_std_errors: pd.DataFrame
    least_squares_params: pd.DataFrame
    _index: pd.Index
    _entities: pd.Index
    _rejected_rows: Ints  # of the input, in the order of the periods
    _rejected_entities: Ints

    @property
    def rejected(self) -> pd.Series:
        """For each row of the panel, in the input's order: whether its return was rejected."""
        flags = np.zeros(len(self._index), bool)
        flags[self._rejected_rows] = True
        return pd.Series(flags, self._index, name="rejected")

    @property
    def outliers(self) -> pd.DataFrame:
        """The entity and the period of each rejected return, under the input's row labels."""
        periods = self.period_stats.index.repeat(self.period_stats["rejected"])
        keys = {self._entities.name: self._entities[self._rejected_entities], periods.name: periods}
        return pd.DataFrame(keys, self._index[self._rejected_rows])

    @property
    def rejected_share(self) -> pd.Series:
        """The share of each period's stocks that were rejected."""
        return (self.period_stats["rejected"] / self.period_stats["nobs"]).rename("rejected_share")

    def disagreements(self, threshold: float = 3.0) -> pd.DataFrame:
        """The periods and terms where least squares is over `threshold` standard errors away.

        The columns are both slopes, their `gap` in the robust fit's standard errors of that
        period, and whether they have `opposite_signs`. The widest gaps come first.
        """
        threshold = check_number("threshold", threshold, 0)
        plain, robust = self.least_squares_params.to_numpy(), self.period_params.to_numpy()
        with np.errstate(all="ignore"):
            gaps = (plain - robust) / self.period_std_errors.to_numpy()
        periods, terms = cells = np.nonzero(np.abs(gaps) > threshold)
        columns = {
            "least_squares": plain[cells],
            "robust": robust[cells],
            "gap": gaps[cells],
            "opposite_signs": np.sign(plain[cells]) * np.sign(robust[cells]) < 0,
        }
        keys = [self.period_params.index[periods], self.params.index[terms].rename("term")]
        table = pd.DataFrame(columns, pd.MultiIndex.from_arrays(keys))
        return table.sort_values("gap", key=np.abs, ascending=False, kind="stable")

    def facts(self) -> Mapping[str, object]:
        return {**super().facts(), "Rejected": f"{len(self._rejected_rows) / self.nobs:.1%}"}

    def _slopes(self, terms: list[Any]) -> pd.DataFrame:
        sources = {self.method: self.period_params, "least squares": self.least_squares_params}
        return pd.DataFrame(
            {f"{term}, {name}": frame[term] for term in terms for name, frame in sources.items()}
        )
