"""Normal regression for a response that is censored at limits, or never seen beyond them."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple, Unpack

import numpy as np

from factorkit._typing import Bools, Floats, Table
from factorkit.errors import ConvergenceError, InputError, Note, warn
from factorkit.inference import Errors
from factorkit.regression.design.design import Design
from factorkit.regression.limited import families
from factorkit.regression.limited.inputs import likelihood_covariance, likelihood_design
from factorkit.regression.limited.likelihood import maximize
from factorkit.regression.limited.margins import ResultWithMargins, margin_fields
from factorkit.regression.linear.ols import EXACT_FIT
from factorkit.regression.model import (
    ModelOptions,
    ModelResult,
    model_fields,
    takes_model_options,
)
from factorkit.regression.solver import ROUNDING_NOISE, LeastSquares, combine
from factorkit.regression.source import ColumnSource

PILED_UP = 0.05  # a larger share of rows at a limit suggests censoring


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LatentResult(ModelResult):
    """A normal regression of a response that is seen only in part; `params` describe all of it.

    Attributes:
        sigma, sigma_std_error: the standard deviation of the errors, and its own error.
        loglik: the log-likelihood.
        fitted: the latent mean for each row of the input, missing for a row that was not used.
    """

    sigma: float
    sigma_std_error: float
    loglik: float

    def facts(self) -> Mapping[str, object]:
        return {**super().facts(), "Log-likelihood": self.loglik, "Sigma": self.sigma}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TobitResult(LatentResult, ResultWithMargins):
    """A censored regression, with `censored_below` and `censored_above` rows at the limits."""

    censored_below: int
    censored_above: int

    def facts(self) -> Mapping[str, object]:
        counts = {"Censored below": self.censored_below, "Censored above": self.censored_above}
        return {**super().facts(), **counts}


def _limit(source: ColumnSource, design: Design, option: str, given: Any, none: float) -> Any:
    """A number, or one per row used."""
    if given is None:
        return none
    if isinstance(given, Real) and not isinstance(given, bool):
        if given != given:
            raise InputError(f"{option}= is NaN. Give a number or a column, or leave it out.")
        return float(given)
    if not isinstance(given, Hashable):
        raise InputError(
            f"{option}= takes a number or the name of a column, not a {type(given).__name__}. "
            "Add the limits to the table as a column."
        )
    values = design.select(source.arrange(source.numbers(given), lagged=False))
    if (unlimited := np.isnan(values)).any():
        text = f"{unlimited.sum():,} rows have no {option} limit in {given!r}."
        design.notes.append(Note(text, "no-limit", unlimited.sum(), [given]))
    return np.where(unlimited, none, values)


def _limits(source: ColumnSource, design: Design, lower: Any, upper: Any) -> tuple[Any, Any]:
    if lower is None and upper is None:
        raise InputError("Give lower=, upper= or both: each a number, or the name of a column.")
    low = _limit(source, design, "lower", lower, -np.inf)
    high = _limit(source, design, "upper", upper, np.inf)
    if np.any(low >= high):
        raise InputError(f"lower={lower!r} must lie below upper={upper!r} in every row.")
    return low, high


def _at(y: Floats, limit: Any) -> Bools:
    """To within rounding, be it of arithmetic or of a response stored in single precision."""
    with np.errstate(over="ignore"):
        near = np.abs(y - limit) < ROUNDING_NOISE * np.abs(limit)
        return near | (y == limit) | (y == np.float32(limit))


class _Standardizer(NamedTuple):
    """Measures the response from its least-squares fit, in units of the residuals' spread."""

    design: Design
    linear: LeastSquares
    centre: Floats
    spread: float

    @classmethod
    def of(cls, design: Design, linear: LeastSquares) -> "_Standardizer":
        if not linear.residual_norm > EXACT_FIT * linear.total_norm:
            raise ConvergenceError(
                f"The regressors fit {design.response!r} exactly, so sigma is zero and the "
                "likelihood has no maximum. Use ols, or leave out the regressor at fault."
            )
        spread = float(linear.residual_norm) / np.sqrt(len(design.y))
        return cls(design, linear, combine(linear.params, design.x), spread)

    def __call__(self, values: Any) -> Floats:
        with np.errstate(over="ignore"):
            return (values - self.centre) / self.spread

    def fit(
        self, family: families.Family, power: int, densities: Bools, errors: Errors
    ) -> tuple[dict[str, Any], Floats, Floats]:
        """A LatentResult's fields, and the coefficients and sigma with their covariance.

        The family's precision is sigma to the `-power`, and `densities` marks the rows whose
        likelihood depends on the response's units.
        """
        design = self.design
        found = maximize(
            family,
            design.x,
            self.linear.params * 0,
            intercept=design.intercept,
            precision=1.0,
            weights=design.weights,
            names=design.names,
        )
        inner = likelihood_covariance(design, found, errors)
        precision = found.params[-1]
        shifts = self.spread * found.params[:-1] / precision
        sigma = self.spread * precision ** (-1 / power)
        jacobian = np.eye(len(found.params)) * self.spread / precision
        jacobian[:, -1] = -np.append(np.nan_to_num(shifts), sigma / power) / precision
        lost = np.isnan(inner.matrix.diagonal())
        matrix = jacobian @ np.where(np.isnan(inner.matrix), 0.0, inner.matrix) @ jacobian.T
        matrix[lost] = matrix[:, lost] = np.nan
        params = self.linear.params + shifts
        count = densities.sum() if design.weights is None else design.weights @ densities
        covariance = inner._replace(matrix=matrix[:-1, :-1], variances=None)
        fields = model_fields(design, params, covariance, combine(params, design.x)) | {
            "sigma": float(sigma),
            "sigma_std_error": float(np.sqrt(matrix[-1, -1])),
            "loglik": found.loglik - float(count * np.log(self.spread)),
        }
        return fields, np.append(params, sigma), matrix


@takes_model_options
def tobit(
    data: Table,
    y: Hashable,
    x: Any = None,
    *,
    lower: Any = None,
    upper: Any = None,
    intercept: bool = True,
    **options: Unpack[ModelOptions],
) -> TobitResult:
    """Normal regression of a response that is recorded as the limit wherever it passes one.

    Options not listed are those of `probit`.

    Args:
        lower, upper: a number, or a column with each row's limit, missing where it has none. A
            response at or beyond a limit is censored there.

    Examples:
        >>> import numpy as np, factorkit as fk
        >>> x, noise = np.random.default_rng(0).normal(size=(2, 5000))
        >>> fit = fk.tobit({"y": np.maximum(x + noise, 0), "x": x}, "y ~ x", lower=0)
        >>> print(fit.params["x"].round(1))
        1.0
    """
    model, design, linear = likelihood_design(data, y, x, intercept, options)
    low, high = _limits(model.source, design, lower, upper)
    at_low, at_high = _at(design.y, low), _at(design.y, high)
    below, above = at_low | (design.y < low), at_high | (design.y > high)
    if (below | above).all():
        raise InputError(
            f"Every value of {design.response!r} is at or beyond a limit. Check lower= and "
            "upper=; for an outcome with two values, use probit."
        )
    if not (below | above).any():
        text = "No value reaches a limit, so the coefficients are those of ols."
        design.notes.append(Note(text, "not-censored", columns=[design.response]))
    recorded = np.clip(design.y, low, high)
    if beyond := int(np.sum((below | above) & ~(at_low | at_high))):
        text = f"{beyond:,} values beyond a limit were taken as censored at it."
        design.notes.append(Note(text, "beyond-limit", beyond, [design.response]))
        linear = design.solve(recorded)
    standardize = _Standardizer.of(design, linear)
    family = families.censored(standardize(recorded), 1.0 * above - below)
    fields, params, matrix = standardize.fit(family, 1, ~(below | above), model.errors_of(design))
    return TobitResult(
        title=f"Tobit: {design.response}",
        censored_below=int(below.sum()),
        censored_above=int(above.sum()),
        **fields,
        **margin_fields(design, "tobit", params, matrix, (low, high)),
    )


@takes_model_options
def truncated_regression(
    data: Table,
    y: Hashable,
    x: Any = None,
    *,
    lower: Any = None,
    upper: Any = None,
    intercept: bool = True,
    **options: Unpack[ModelOptions],
) -> LatentResult:
    """Normal regression on a sample that holds no row whose response lies beyond the limits.

    A response beyond a limit is refused. Options are those of `tobit`.

    Examples:
        >>> import numpy as np, factorkit as fk
        >>> x, noise = np.random.default_rng(0).normal(size=(2, 20_000))
        >>> kept = x + noise > 0
        >>> fit = fk.truncated_regression({"y": (x + noise)[kept], "x": x[kept]}, "y ~ x", lower=0)
        >>> print(fit.params["x"].round(1))
        1.0
    """
    model, design, linear = likelihood_design(data, y, x, intercept, options)
    low, high = _limits(model.source, design, lower, upper)
    at_limit = _at(design.y, low) | _at(design.y, high)
    if (outside := ((design.y < low) | (design.y > high)) & ~at_limit).any():
        raise InputError(
            f"{design.response!r} lies beyond the limits in {outside.sum():,} rows, such as "
            f"{design.y[outside][0]:g}, which a truncated sample cannot hold. Drop those rows or "
            "correct the limits."
        )
    if at_limit.any():
        text = (
            f"{at_limit.sum():,} values lie exactly at a limit and were kept. If they were "
            "censored there, drop them or use tobit."
        )
        design.notes.append(Note(text, "at-limit", at_limit.sum(), [design.response]))
        if at_limit.mean() > PILED_UP:
            warn(design.notes[-1])
    standardize = _Standardizer.of(design, linear)
    family = families.truncated(standardize(design.y), standardize(low), standardize(high))
    fields = standardize.fit(family, 2, np.ones(len(design.y), bool), model.errors_of(design))[0]
    return LatentResult(title=f"Truncated regression: {design.response}", **fields)
