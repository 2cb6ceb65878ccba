"""Risk premia by two passes: betas from time series, then returns on betas across assets."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from factorkit._checks import check_option, some
from factorkit._display import Axes
from factorkit._typing import Floats, Notes, Table
from factorkit.errors import InputError, Note
from factorkit.inference import (
    Errors,
    RegressionResult,
    mean_covariance,
    mean_errors,
    read_errors,
    takes_error_options,
)
from factorkit.inference.estimates import INTERCEPT
from factorkit.inference.options import Cov
from factorkit.panel import as_frame, numeric_matrix
from factorkit.pricing.performance import mean_of_observed
from factorkit.pricing.time_series.alignment import align_returns, fewest_returns, fit_betas
from factorkit.pricing.time_series.asset_fits import fit_assets
from factorkit.pricing.time_series.factor_model import plot_pricing
from factorkit.regression.solver import least_squares

RESIDUAL_RISK = "Residual volatility"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TwoPass(RegressionResult):
    """Risk premia in `params`, with the usual fields of a regression; `nobs` counts dates.

    Attributes:
        period_params: each date's cross-sectional estimate.
        betas: assets by factors, from the first pass.
        mean_returns, pricing_errors: by asset; the mean return, and what the premia leave of it.
        r_squared: one less the squared pricing errors over the spread of mean returns.
        restrictions: what the model says is zero, with Fama-MacBeth errors: the constant, the
            premium of residual volatility, and each traded factor's premium less its mean.
    """

    covariance: pd.DataFrame
    period_params: pd.DataFrame
    betas: pd.DataFrame
    mean_returns: pd.Series
    pricing_errors: pd.Series
    r_squared: float
    restrictions: pd.DataFrame

    def facts(self) -> Mapping[str, object]:
        return {"Dates": self.nobs, "Assets": len(self.betas), "Cross-sectional R²": self.r_squared}

    def _tables(self) -> Mapping[str, pd.DataFrame]:
        tests = {"Zero under the model (errors without Shanken's correction)": self.restrictions}
        return {"": self.tidy(), **(tests if len(self.restrictions) else {})}

    def predict(self, betas: Table | None = None) -> pd.Series:
        """The mean excess returns that the premia imply, for these assets by factors or its own."""
        if betas is None:
            return (self.mean_returns - self.pricing_errors).rename("implied_return")
        frame, premia = as_frame(betas, "betas"), self.params.drop(INTERCEPT, errors="ignore")
        if absent := [name for name in premia.index if name not in frame.columns]:
            raise InputError(
                f"betas lacks {some(absent)}. Give a column for each of {some(premia.index)}.",
                columns=absent,
            )
        implied = numeric_matrix(frame[premia.index], []) @ premia.to_numpy()
        return pd.Series(
            implied + self.params.get(INTERCEPT, 0.0), frame.index, name="implied_return"
        )

    def plot(self, ax: Axes = None) -> Axes:
        """Mean returns against those that the premia imply."""
        return plot_pricing(self.predict(), self.mean_returns, self.title, ax)


def _whitener(returns: Floats, factors: Floats, assets: pd.Index) -> Floats:
    """W with W'W proportional to the inverse of the residuals' covariance."""
    if np.isnan(returns).any() or returns.shape[1] <= len(returns) + len(factors):
        raise InputError(
            f"GLS needs every asset on every date, and more dates ({returns.shape[1]:,}) than "
            f"assets and factors ({len(returns) + len(factors):,}). Use portfolios or method='ols'."
        )
    fit = least_squares(np.vstack([factors, returns]), factors[0], intercept=True)
    own = slice(1 + len(factors), None)
    if not fit.kept[own].all():
        raise InputError(
            f"{some(assets[~fit.kept[own]])} are combinations of the factors and other assets, so "
            "GLS is undefined. Leave them out."
        )
    return fit.root[own, own].T


def _shanken_covariance(estimates: Floats, factors: Floats, columns: slice) -> Floats:
    """Estimates less the factors vary as A Σ A' does, so no assets-by-assets matrix is needed."""
    centred = factors - factors.mean(axis=0)
    spread = centred.std(axis=0)
    premia = estimates[:, columns].mean(axis=0) / spread
    correlations = (centred / spread).T @ (centred / spread) / len(factors)
    inflation = 1 + premia @ np.linalg.lstsq(correlations, premia)[0]
    sampling = estimates.copy()
    sampling[:, columns] -= factors
    sampling -= sampling.mean(axis=0)
    products = inflation * sampling.T @ sampling
    products[columns, columns] += centred.T @ centred
    return products / len(factors) ** 2


@takes_error_options
def two_pass(
    returns: Table,
    factors: Table,
    *,
    risk_free: Table | float | None = None,
    intercept: bool = True,
    method: Literal["ols", "gls"] = "ols",
    cov: Cov | Literal["shanken", "fama-macbeth"] | None = None,
    residual_risk: bool = False,
    traded: bool = True,
    min_periods: int | None = None,
    **errors: Any,
) -> TwoPass:
    """Estimate risk premia by regressing each date's excess returns on full-sample betas.

    Args:
        returns, factors: dates by assets and dates by factors, joined on their dates.
        risk_free: a series or a number to subtract from `returns` (never from the factors).
        intercept: allow a common pricing error in the second pass.
        method: "ols", or "gls" to weigh by the inverse of the residuals' covariance.
        cov: "shanken", which allows for estimated betas; "fama-macbeth"; or any other kind in
            docs/inference.md, whose further options it takes too.
            The default is "shanken", and with `residual_risk` "fama-macbeth".
        residual_risk: add each asset's residual volatility, which the CAPM says earns nothing.
        traded: False for factors that are not excess returns, whose premia are not their means.
        min_periods: the fewest returns to fit an asset on; by default the factors plus 2.

    Examples:
        >>> import numpy as np, pandas as pd, factorkit as fk
        >>> rng, months = np.random.default_rng(0), pd.period_range("2000", periods=240, freq="M")
        >>> factors = pd.DataFrame(rng.normal([0.02, 0], 0.04, (240, 2)), months, ["real", "idle"])
        >>> betas, noise = np.linspace(0.5, 1.5, 10), rng.normal(0, 0.01, (240, 10))
        >>> returns = pd.DataFrame(np.outer(factors["real"], betas) + noise, months)
        >>> print(fk.two_pass(returns, factors["real"]).params["real"].round(2))
        0.02
    """
    default = "fama-macbeth" if residual_risk else "shanken"
    choice = read_errors({**errors, "cov": cov}, default, also=("shanken", "fama-macbeth"))
    check_option("method", method, ("ols", "gls"))
    check_option("intercept", intercept, (True, False))
    notes: Notes = []
    data = align_returns(returns, factors, risk_free, traded, notes)
    first = fit_betas(data, fewest_returns(data, min_periods), notes)
    fitted = ~np.isnan(first.variances)
    y, betas, assets = data.returns[fitted], first.params[fitted, 1:], data.assets[fitted]

    columns = {INTERCEPT: np.ones(len(y))} if intercept else {}
    premium_columns = slice(len(columns), len(columns) + len(data.names))
    columns |= dict(zip(data.names, betas.T, strict=True))
    if residual_risk:
        if RESIDUAL_RISK in columns:
            raise InputError(f"A factor is called {RESIDUAL_RISK!r} already. Rename it.")
        columns[RESIDUAL_RISK] = np.sqrt(first.variances[fitted])
    terms, x = pd.Index(list(columns), tupleize_cols=False), np.array(list(columns.values()))
    if not (kept := least_squares(x, x[0]).kept).all():
        raise InputError(
            f"The {len(y):,} assets do not identify the premium of {terms[kept.argmin()]!r}. Add "
            "assets whose betas differ, or use fewer factors."
        )
    if method == "gls":
        whitener = _whitener(y, data.factors, assets)
        second = fit_assets(x @ whitener.T, y.T @ whitener.T, intercept=False, fewest=len(x))
    else:
        second = fit_assets(x, y.T, intercept=False, fewest=len(x))
    index, ordinals, *_ = data.timeline
    used = ~np.isnan(second.params[:, 0])
    if used.sum() < len(data.names) + 2:
        raise InputError(
            f"Only {used.sum()} dates have enough assets for {len(x)} premia. Add assets."
        )
    if not used.all():
        text = f"{np.sum(~used):,} dates had too few assets: {some(index[~used])}."
        notes.append(Note(text, "periods-skipped", np.sum(~used)))
    estimates, realised, ordinals = second.params[used], data.factors.T[used], ordinals[used]

    own_kind = {"shanken": "Shanken", "fama-macbeth": "Fama-MacBeth"}.get(choice.kind)
    plain = Errors(small_sample=choice.small_sample) if own_kind else choice
    premia = mean_errors(estimates, plain, ordinals)
    if choice.kind == "shanken":
        covariance = _shanken_covariance(estimates, realised, premium_columns)
    else:
        covariance = mean_covariance(estimates, plain, ordinals)
    gaps, labels = estimates.copy(), list(terms)
    gaps[:, premium_columns] -= realised
    labels[premium_columns] = [f"{name} less its mean" for name in data.names]
    tested = pd.Index(labels, name="term", tupleize_cols=False)
    restrictions = mean_errors(gaps, plain, ordinals).tidy(tested)
    if not traded:
        restrictions = restrictions.drop(labels[premium_columns])

    mean_returns = mean_of_observed(y[:, used].T)
    pricing_errors = mean_of_observed(y[:, used].T - estimates @ x)
    spread = np.nansum((mean_returns - np.nanmean(mean_returns)) ** 2)
    return TwoPass(
        params=pd.Series(premia.means, terms, name="premium"),
        std_errors=pd.Series(np.sqrt(covariance.diagonal()), terms, name="std_error"),
        covariance=pd.DataFrame(covariance, terms, terms),
        nobs=len(estimates),
        df=len(estimates) - 1,
        title=f"Two-pass risk premia ({method.upper()})",
        cov_type=own_kind or premia.description,
        notes=tuple(dict.fromkeys(notes)),
        period_params=pd.DataFrame(estimates, index[used], terms),
        betas=pd.DataFrame(betas, assets, data.names),
        mean_returns=pd.Series(mean_returns, assets, name="mean_return"),
        pricing_errors=pd.Series(pricing_errors, assets, name="pricing_error"),
        r_squared=float(1 - np.nansum(pricing_errors**2) / spread) if spread > 0 else np.nan,
        restrictions=restrictions,
    )
