"""Probit and logit."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from factorkit._typing import Floats, Table
from factorkit.regression.limited.families import CDFS
from factorkit.regression.limited.inputs import likelihood_covariance, likelihood_design
from factorkit.regression.limited.likelihood import fit_binary
from factorkit.regression.limited.margins import ResultWithMargins, margin_fields
from factorkit.regression.linear.ols import check_binary
from factorkit.regression.model import (
    ModelOptions,
    model_fields,
    takes_model_options,
)
from factorkit.regression.source import ColumnSource


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BinaryResult(ResultWithMargins):
    """A probit or logit.

    Attributes:
        loglik, null_loglik: the log-likelihood of the model and of the constant alone (without a
            constant, of even odds).
        pseudo_r_squared: McFadden's, 1 - loglik / null_loglik.
        lr_statistic, lr_pvalue: the likelihood-ratio test that all slopes are zero. It assumes
            independent rows of equal weight; otherwise use `wald_test`.
        fitted: the probability for each row of the input, missing for a row that was not used.
    """

    loglik: float
    null_loglik: float
    pseudo_r_squared: float
    lr_statistic: float
    lr_pvalue: float

    def _predicted(self, index: Floats, source: ColumnSource) -> Floats:
        return CDFS[self._margins.link](index)

    def facts(self) -> Mapping[str, object]:
        return {
            **super().facts(),
            "Log-likelihood": self.loglik,
            "McFadden R²": self.pseudo_r_squared,
            "Likelihood ratio": self.lr_statistic,
            "Likelihood-ratio p-value": self.lr_pvalue,
        }


def _fit(
    link: str, data: Table, y: Hashable, x: Any, intercept: bool, options: ModelOptions
) -> BinaryResult:
    from scipy.special import chdtrc

    model, design, linear = likelihood_design(data, y, x, intercept, options, check_binary)
    found = fit_binary(
        design.x,
        design.y,
        link=link,
        intercept=design.intercept,
        weights=design.weights,
        names=design.names,
        linear=linear,
    )
    covariance = likelihood_covariance(design, found, model.errors_of(design))
    has_constant = design.has_constant()
    share = float(np.average(design.y, weights=design.weights)) if has_constant else 0.5
    null = len(design.y) * (share * math.log(share) + (1 - share) * math.log1p(-share))
    ratio, slopes = max(2 * (found.loglik - null), 0.0), int(linear.rank) - has_constant
    with np.errstate(over="ignore"):
        fitted = CDFS[link](found.predictor)
    return BinaryResult(
        title=f"{link.capitalize()}: {design.response}",
        loglik=found.loglik,
        null_loglik=null,
        pseudo_r_squared=1 - found.loglik / null,
        lr_statistic=ratio,
        lr_pvalue=float(chdtrc(slopes, ratio)) if slopes else math.nan,
        **model_fields(design, found.params, covariance, fitted),
        **margin_fields(design, link, found.params, covariance.matrix),
    )


@takes_model_options
def probit(
    data: Table,
    y: Hashable,
    x: Any = None,
    *,
    intercept: bool = True,
    **options: Unpack[ModelOptions],
) -> BinaryResult:
    """P(y = 1) as the normal distribution function of a linear index, by maximum likelihood.

    Separation, where no finite estimate exists, raises ConvergenceError and names the term.
    Options not listed are those of `ols`.

    Args:
        cov: "classical" (the observed Hessian; the default), a sandwich ("hc0", or "hc1" with
            n / (n - k)), "clustered", "newey-west" or "andrews".
        weights: sampling weights, rescaled to mean 1; the default `cov` is then "hc1".

    Examples:
        >>> import numpy as np, factorkit as fk
        >>> x, noise = np.random.default_rng(0).normal(size=(2, 5000))
        >>> fit = fk.probit({"y": x + noise > 0, "x": x}, "y", ["x"])
        >>> print(fit.params["x"].round(1))
        1.0
    """
    return _fit("probit", data, y, x, intercept, options)


@takes_model_options
def logit(
    data: Table,
    y: Hashable,
    x: Any = None,
    *,
    intercept: bool = True,
    **options: Unpack[ModelOptions],
) -> BinaryResult:
    """The log odds of y = 1 as a linear index, by maximum likelihood. Options are `probit`'s.

    Examples:
        >>> import numpy as np, factorkit as fk
        >>> rng = np.random.default_rng(0)
        >>> x, noise = rng.normal(size=5000), rng.logistic(size=5000)
        >>> print(fk.logit({"y": x + noise > 0, "x": x}, "y ~ x").params["x"].round(1))
        1.0
    """
    return _fit("logit", data, y, x, intercept, options)
