"""Ordinary and weighted least squares, and the linear probability model."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import pandas as pd

from factorkit._typing import Table
from factorkit.errors import InputError, Note
from factorkit.inference import Errors
from factorkit.regression.covariance import linear_covariance
from factorkit.regression.design.design import Design
from factorkit.regression.model import (
    Model,
    ModelOptions,
    ModelResult,
    model_fields,
    takes_model_options,
)
from factorkit.regression.solver import check_fit, combine, least_squares

EXACT_FIT = 1e-12


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LinearResult(ModelResult):
    """A least-squares fit.

    Attributes:
        r_squared, adj_r_squared: around the mean, or around zero in a model without a constant.
        sigma: the standard deviation of the (weighted) residuals.
        df_resid: observations less coefficients.
        residuals: one per row of the input, missing for a row that was not used.
    """

    r_squared: float
    adj_r_squared: float
    sigma: float
    df_resid: int
    residuals: pd.Series

    def facts(self) -> Mapping[str, object]:
        return {**super().facts(), "R²": self.r_squared, "Adjusted R²": self.adj_r_squared}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LinearProbabilityResult(LinearResult):
    """A least-squares fit of a binary outcome; `share_outside` of the fits are not in [0, 1]."""

    share_outside: float

    def facts(self) -> Mapping[str, object]:
        return {**super().facts(), "Share of fits outside [0, 1]": self.share_outside}


def linear_fields(design: Design, errors: Errors) -> dict[str, Any]:
    """Fit the design, and give the fields of a LinearResult."""
    x, y, weights = design.x, design.y, design.weights
    fit = design.solve(y)
    check_fit(fit, design.names, design.notes)
    rank, df_resid = int(fit.rank), len(y) - int(fit.rank)
    if fit.residual_norm <= EXACT_FIT * fit.total_norm:
        text = "The fit is exact, so the standard errors are only rounding error."
        design.notes.append(Note(text, "exact-fit"))
    with np.errstate(all="ignore"):
        fitted = combine(fit.params, x)
        residuals = y - fitted
        covariance = linear_covariance(
            x, residuals, fit.root, errors, design.notes, rank=rank, weights=weights
        )
        total, centred = fit.total_norm, design.has_constant()
        if centred and not design.intercept:
            total = least_squares(
                np.empty((0, len(y))), y, intercept=True, weights=weights
            ).total_norm
        unexplained = float((fit.residual_norm / total) ** 2)
    return model_fields(design, fit.params, covariance, fitted) | {
        "r_squared": 1 - unexplained,
        "adj_r_squared": 1 - unexplained * (len(y) - centred) / df_resid,
        "sigma": float(fit.residual_norm) / math.sqrt(df_resid),
        "df_resid": df_resid,
        "residuals": design.per_row(residuals, "residual"),
    }


def check_binary(design: Design) -> None:
    if (other := (design.y != 0) & (design.y != 1)).any():
        raise InputError(
            f"The response {design.response!r} must be 0 or 1, but holds {design.y[other][0]:g}. "
            "Recode it, or write a condition in a formula, as in 'I(ret > 0) ~ x'."
        )


@takes_model_options
def ols(
    data: Table,
    y: Hashable,
    x: Any = None,
    *,
    intercept: bool = True,
    **options: Unpack[ModelOptions],
) -> LinearResult:
    """Least squares. Incomplete rows are dropped and counted; collinear terms are named.

    Args:
        data: a pandas, polars or Arrow table, or a Panel, whose periods are pooled.
        y, x: the response and a list of regressors, or a formula alone: "ret ~ bp + C(sector)".
        cov: "classical" (the default), "hc0" to "hc3", "robust" (HC1), "newey-west", "andrews" or
            "clustered".
        cluster: one or two columns to cluster the errors by.
        hac, hac_lags, prewhiten: ask for errors that allow for autocorrelation. The lag is a
            number, "auto", or by default floor(4 (T / 100)^(2/9)).
        small_sample: False leaves out the factor n / (n - k), and that of the clusters.
        time: for a plain table, the column of dates that those lags follow. By default it is the
            table's index or column of dates, or else the order of its rows.
        categorical: columns to turn into dummies, as a list or as {column: base level}. Text
            columns need no declaring.
        weights: a column of weights, such as inverse variances or market values.
        intercept: include a constant, named "Intercept".
        lag: for a Panel, take everything but the response from this many periods earlier.
        universe: the rows to use: a column of flags, {column: values}, or for a Panel a range of
            ranks such as ("me", 1, 1000). It is dated as the regressors are.
        fills: for regressors that `impute` filled, "allow" gives the filled rows a constant of
            their own, "drop" leaves them out and "ignore" takes them for observations.
        allow_lookahead: accept columns of a Panel that know the future.

    Examples:
        >>> import factorkit as fk
        >>> frame = fk.simulate.characteristics(months=24, stocks=200, priced=1).frame
        >>> panel = fk.Panel(frame, entity="permno", time="date")
        >>> fit = fk.ols(panel, "ret ~ priced_1", lag=1, cluster="date")
        >>> list(fit.tidy().index)
        ['Intercept', 'priced_1']
    """
    model = Model(data, y, x, options, "classical", intercept=intercept)
    design = model.design()
    title = f"{'Least' if design.weights is None else 'Weighted least'} squares: {design.response}"
    return LinearResult(title=title, **linear_fields(design, model.errors_of(design)))


@takes_model_options
def linear_probability(
    data: Table,
    y: Hashable,
    x: Any = None,
    *,
    intercept: bool = True,
    **options: Unpack[ModelOptions],
) -> LinearProbabilityResult:
    """Least squares on a response of 0 and 1, with HC1 errors by default. Options are `ols`'s."""
    model = Model(data, y, x, options, "hc1", intercept=intercept)
    design = model.design()
    check_binary(design)
    fields = linear_fields(design, model.errors_of(design))
    outside = np.count_nonzero(np.abs(fields["fitted"].to_numpy() - 0.5) > 0.5 + EXACT_FIT)
    return LinearProbabilityResult(
        title=f"Linear probability: {design.response}",
        share_outside=outside / len(design.y),
        **fields,
    )
