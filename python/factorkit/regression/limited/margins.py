"""Marginal effects of models that are not linear, with delta-method errors."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from factorkit._checks import check_number, check_option, some, suggest
from factorkit._typing import Floats
from factorkit.errors import InputError, Note
from factorkit.inference import RegressionResult
from factorkit.regression.blocks import Regressors, row_blocks
from factorkit.regression.design.design import Design
from factorkit.regression.limited.families import CDFS, logistic_cdf, normal_cdf, normal_density
from factorkit.regression.limited.likelihood import project
from factorkit.regression.model import ModelResult, term_index
from factorkit.regression.solver import combine


class MarginEstimates(NamedTuple):
    values: Floats
    covariance: Floats


@dataclass(frozen=True, eq=False)
class Margins:
    """What it takes to turn coefficients into effects on the expected response."""

    link: str  # "probit", "logit" or "tobit"
    params: Floats  # zero where aliased; tobit's end with sigma
    covariance: Floats
    intercept: bool
    switches: tuple[range, ...]  # sets of 0/1 columns of which at most one is 1 at a time
    full_set: range | None  # the one, in a model without a constant, that includes its base

    def effects(
        self, x: Regressors, shares: Floats, discrete: bool, limits: tuple[Any, Any] | None = None
    ) -> MarginEstimates:
        """The effect of each column of `x`, averaged over its rows with weights `shares`."""
        terms = len(x) + self.intercept
        slopes = self.params[self.intercept : terms]
        with np.errstate(all="ignore"):
            index = combine(self.params[:terms], x)
            rate, bend, by_sigma = self._rate(index, limits)
            average = shares @ rate
            gradient = project(x, shares * bend, self.intercept)
            if limits is not None:
                gradient = np.append(gradient, shares @ by_sigma)
            values = slopes * average
            jacobian = np.outer(slopes, gradient)
            jacobian[:, self.intercept : terms] += average * np.eye(len(x))
            found = self._probabilities(x, shares, index) if discrete else ()
            for block, levels, gradients in found:
                if block == self.full_set:  # no row is without a level, so the first is the base
                    levels[0], gradients[0] = levels[1], gradients[1]
                values[block] = levels[1:] - levels[0]
                jacobian[block] = gradients[1:] - gradients[0]
            return MarginEstimates(values, jacobian @ self.covariance @ jacobian.T)

    def _rate(self, index: Floats, limits: Any = None) -> tuple[Floats, Floats, Any]:
        """The expected response's slope in the index, and its derivatives by index and sigma."""
        if self.link == "probit":
            density = normal_density(index)
            return density, -index * density, None
        if self.link == "logit":
            above, below = logistic_cdf(index), logistic_cdf(-index)
            return above * below, above * below * (below - above), None
        sigma = self.params[-1]
        low, high = (np.clip((limit - index) / sigma, -40, 40) for limit in limits)
        at_low, at_high = normal_density(low) / sigma, normal_density(high) / sigma
        return normal_cdf(high) - normal_cdf(low), at_low - at_high, low * at_low - high * at_high

    def _probabilities(
        self, x: Regressors, shares: Floats, index: Floats
    ) -> Iterator[tuple[range, Floats, Floats]]:
        """By switch, mean probabilities and their gradients with none at 1, then each in turn."""
        slopes = self.params[self.intercept :]
        shifts = [np.append(0.0, slopes[switch]) for switch in self.switches]
        ends = np.cumsum([0, *map(len, shifts)])
        levels, rates = np.zeros((2, ends[-1]))
        gradients = np.zeros((ends[-1], len(x)))
        for rows in row_blocks(x):
            block = x[:, rows]
            indices = np.concatenate(
                [
                    index[rows] - shift[1:] @ block[switch.start : switch.stop] + shift[:, None]
                    for switch, shift in zip(self.switches, shifts, strict=True)
                ]
            )
            weighted = self._rate(indices)[0] * shares[rows]
            levels += CDFS[self.link](indices) @ shares[rows]
            rates += weighted.sum(axis=1)
            gradients += weighted @ block.T
        for switch, own in zip(self.switches, map(slice, ends, ends[1:]), strict=True):
            gradients[own, switch] = np.diag(rates[own])[:, 1:]
            constant = [rates[own]] * self.intercept
            yield switch, levels[own], np.column_stack([*constant, gradients[own]])


def find_switches(design: Design) -> tuple[range, ...]:
    """Each category's dummies, and each other column that holds only 0 and 1."""
    taken = {j for block in design.dummies for j in block}
    alone = [
        range(j, j + 1)
        for j, column in enumerate(design.x)
        if j not in taken and column[0] in (0, 1) and ((column == 0) | (column == 1)).all()
    ]
    return (*design.dummies, *alone)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MarginalEffects(RegressionResult):
    """Effects on the expected response, as the `params`, with delta-method errors."""

    covariance: pd.DataFrame


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ResultWithMargins(ModelResult):
    """A fit that can give marginal effects.

    Attributes:
        means: of the regressors in the rows used.
    """

    means: pd.Series
    _margins: Margins
    _averages: Mapping[bool, MarginEstimates]  # by `discrete`; kept so that the data need not be
    _limits: tuple[Any, Any] | None = None  # tobit's; NaN for one that varies by row

    def marginal_effects(
        self,
        at: Literal["average", "means"] | Mapping[Hashable, float] = "average",
        *,
        discrete: bool = True,
    ) -> MarginalEffects:
        """Each regressor's effect on the probability, or for `tobit` on the observed response.

        A square or an interaction counts as a column of its own.

        Args:
            at: "average" for the mean effect over the rows used, "means" for the effect at the
                regressors' means, or {term: value} for a point, with the other terms at their
                means.
            discrete: in a probit or logit, give a 0/1 column the change in probability instead of
                the derivative. A category's levels are each compared with its base.
        """
        check_option("discrete", discrete, (True, False))
        discrete = bool(discrete and self._margins.switches)
        if not isinstance(at, Mapping | pd.Series):
            check_option("at", at, ("average", "means"))
        if isinstance(at, str) and at == "average":
            found, where = self._averages[discrete], "Average marginal effects"
        else:
            if self._limits is not None and np.isnan(self._limits).any():
                raise InputError("The limits vary by row, so a point has none. Use at='average'.")
            point = self._point({} if isinstance(at, str) else dict(at))
            found = self._margins.effects(point[:, None], np.ones(1), discrete, self._limits)
            where = f"Marginal effects at {'the means' if isinstance(at, str) else 'a point'}"
        terms = self.means.index
        aliased = np.isnan(self.params.to_numpy()[self._margins.intercept :])
        switched = [terms[j] for block in self._margins.switches for j in block if discrete]
        text = f"Changes from 0 to 1, not derivatives: {some(switched, 10)}."
        notes = [Note(text, "discrete-changes", len(switched), switched)] if switched else []
        matrix = np.where(aliased | aliased[:, None], np.nan, found.covariance)
        return MarginalEffects(
            title=f"{where}. {self.title}",
            params=pd.Series(np.where(aliased, np.nan, found.values), terms, name="estimate"),
            std_errors=pd.Series(np.sqrt(np.abs(matrix.diagonal())), terms, name="std_error"),
            covariance=pd.DataFrame(matrix, terms, terms),
            nobs=self.nobs,
            cov_type=f"delta method, from {self.cov_type}",
            notes=(*self.notes, *notes),
        )

    def _point(self, given: Mapping[Hashable, float]) -> Floats:
        names, point = list(self.means.index), self.means.to_numpy(copy=True)
        for name in given:
            if name not in names:
                raise InputError(
                    f"at= names {name!r}, but the regressors are {some(names, 12)}."
                    f"{suggest(name, names)}"
                )
        for block in self._margins.switches:  # naming one level rules the others out
            if any(names[j] in given for j in block):
                point[block.start : block.stop] = 0.0
        for name, value in given.items():
            point[names.index(name)] = check_number(f"at[{name!r}]", value)
        return point


def margin_fields(
    design: Design,
    link: str,
    params: Floats,
    covariance: Floats,
    limits: tuple[Any, Any] | None = None,
) -> dict[str, Any]:
    """The fields that a ResultWithMargins adds."""
    shares = np.ones(len(design.y)) if design.weights is None else design.weights
    shares = shares / shares.sum()
    switches = find_switches(design) if limits is None else ()
    full_set = design.dummies[0] if design.dummies and not design.intercept else None
    margins = Margins(link, np.nan_to_num(params), covariance, design.intercept, switches, full_set)
    return {
        "means": pd.Series(design.x @ shares, term_index(design.names[design.intercept :])),
        "_margins": margins,
        "_averages": {
            discrete: margins.effects(design.x, shares, discrete, limits)
            for discrete in {False, bool(switches)}
        },
        "_limits": limits and tuple(np.nan if np.ndim(limit) else limit for limit in limits),
    }
