"""MM regression of one table."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from factorkit._checks import check_names, check_option, some
from factorkit._display import Axes, plots
from factorkit._typing import Floats, Notes, Table
from factorkit.errors import InputError, Note, warn
from factorkit.inference import RegressionResult
from factorkit.regression.design.design import Design
from factorkit.regression.design.variables import read_variables
from factorkit.regression.model import term_index
from factorkit.regression.robust.fit import (
    RESCUE_NOTE,
    MMFits,
    MMStatus,
    Refinement,
    is_heavily_tied,
    mm_fit,
)
from factorkit.regression.robust.loss import Loss, LossName, make_loss
from factorkit.regression.solver import combine
from factorkit.sample import Fills, Universe


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RobustResult(RegressionResult):
    """An MM fit. Values per row come in the input's order, missing where a row was dropped.

    Attributes:
        loss: the weight function, with its `efficiency` and `cutoff`.
        scale: the robust standard deviation of the residuals.
        start_scale: the scale of the S-estimate, by which residuals were weighed.
        converged: whether the iterations settled.
        exact_fit: whether more than half of the rows lie exactly on the fit. The scale is then 0,
            and the standard errors and R² are missing.
    """

    def _label_std_errors(self) -> pd.Series:
        return self._by_term(self._fits.std_errors[0], "std_error")

    # On demand, since building a Series costs a tenth of a small fit.
    std_errors: pd.Series = field(init=False, default=cached_property(_label_std_errors))
    loss: Loss
    scale: float
    start_scale: float
    converged: bool
    exact_fit: bool
    _design: Design
    _fits: MMFits
    _observed: MMFits | None  # without the rows that have a fill

    @property
    def r_squared(self) -> float:
        """The robust R², which equals the usual one for normal data."""
        return float(self.loss.r_squared(self._fits.explained)[0])

    @property
    def adj_r_squared(self) -> float:
        """The robust R², adjusted for the number of terms."""
        return 1 - (1 - self.r_squared) * (self.nobs - self._design.intercept) / self.df

    @property
    def covariance(self) -> pd.DataFrame:
        """Of the coefficients."""
        root = self._fits.roots[0]
        return pd.DataFrame(root @ root.T, self.params.index, self.params.index)

    @property
    def weights(self) -> pd.Series:
        """Each row's robustness weight: about 1 for a typical row, and 0 for a rejected one."""
        return self._design.per_row(np.abs(self._fits.weights), "weight")

    @property
    def rejected(self) -> pd.Series:
        """True for each row that had no say in the fit because its residual is too large."""
        return self._design.per_row(self._fits.rejected.astype(float), "rejected") == 1

    @property
    def fitted(self) -> pd.Series:
        return self._design.per_row(self._fitted(), "fitted")

    @property
    def residuals(self) -> pd.Series:
        return self._design.per_row(self._design.y - self._fitted(), "residual")

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """A row per term. With filled columns, `observed_estimate` and `observed_tstat` follow."""
        table = super().tidy(level)
        if (fits := self._observed) is not None:
            terms = table.index[: fits.params.shape[1]]
            table["observed_estimate"] = estimates = pd.Series(fits.params[0], terms)
            table["observed_tstat"] = estimates / fits.std_errors[0]
        return table

    def predict(self, data: Table | None = None) -> pd.Series:
        """What `fitted` would be for other rows, which go through the same formula and lag."""
        if data is None:
            return self.fitted
        source = (recipe := self._design.recipe).source(data)
        return pd.Series(recipe.combine(self.params, source), source.index, name="predicted")

    def _fitted(self) -> Floats:
        return combine(self.params.to_numpy(), self._design.x)

    def facts(self) -> Mapping[str, object]:
        return {
            **self._design.facts,
            "Observations": self.nobs,
            "Rejected as outliers": int(np.count_nonzero(self._fits.rejected)),
            "Scale": self.scale,
            "Robust R²": self.r_squared,
            "Adjusted robust R²": self.adj_r_squared,
        }

    def plot(self, term: Hashable | None = None, ax: Axes = None) -> Axes:  # type: ignore[override]
        """The robust and least-squares lines for one term, with the rejected rows marked.

        With several regressors, what the others explain is first taken out of the response.
        """
        design = self._design
        names = design.names[design.intercept :]
        if not names:
            raise InputError("This fit has no regressor to plot against.")
        term = names[0] if term is None else term
        check_option("term", term, names)
        row = names.index(term)
        x, means = design.x[row], np.array([column.mean() for column in design.x])
        line = np.repeat(means[:, None], 2, axis=1)
        line[row] = x.min(), x.max()
        plain = design.solve(design.y)
        robust = combine(self.params.to_numpy(), line)
        fits = {self.loss.label: robust, "least squares": combine(plain.params, line)}
        points = pd.Series(design.y - self._fitted() + np.interp(x, line[row], robust), index=x)
        is_rejected = self._fits.rejected
        return plots.scatter(
            {"kept": points[~is_rejected], "rejected": points[is_rejected]},
            title=f"Least squares against {self.loss.label}",
            xlabel=term,
            ylabel=f"{design.response}{', other terms at their means' if len(names) > 1 else ''}",
            fits=pd.DataFrame(fits, index=line[row]),
            ax=ax,
        )

    def plot_weights(self, ax: Axes = None) -> Axes:
        """The weight functions at this fit's efficiency."""
        return plot_weight_functions(efficiency=self.loss.efficiency, ax=ax)


def plot_weight_functions(
    losses: Sequence[str] = ("bisquare", "opt", "mopt"),
    *,
    efficiency: float = 0.95,
    ax: Axes = None,
) -> Axes:
    """Each loss's weight against the size of the residual."""
    tuned = [make_loss(name, efficiency) for name in check_names("losses", losses)]
    reach = 1.1 * max((loss.cutoff for loss in tuned), default=1)
    t = np.linspace(-reach, reach, 801)
    curves = pd.DataFrame(
        {loss.label: loss.weight(t) for loss in tuned}, pd.Index(t, name="residual / scale")
    )
    title = f"Weight functions at {100 * efficiency:g}% efficiency"
    return plots.lines(curves, title=title, ylabel="weight", ax=ax)


def review_fit(fits: MMFits, response: Hashable) -> Notes:
    """Refuse a single fit that failed, and warn of one that needs a look."""
    status, rows = int(fits.status[0]), int(fits.nobs[0])
    if status == MMStatus.TOO_FEW_ROWS:
        if fits.rank[0] == 0:
            raise InputError("Every regressor is 0, and there is no intercept. Nothing can be fit.")
        raise InputError(
            "MM regression needs at least 3 rows, and twice as many rows as terms; there are "
            f"{rows:,} complete rows for {fits.params.shape[1]:,} terms. Use fewer regressors."
        )
    if any(map(math.isinf, fits.params[0].tolist())):
        raise InputError(f"A coefficient overflows. Rescale {response!r} or the regressors.")
    notes: Notes = []
    if status == MMStatus.EXACT_FIT:
        exact = int(np.count_nonzero(fits.weights))
        text = (
            f"Exact fit: {exact:,} of {rows:,} values of {response!r} lie "
            "on the fitted plane, so the scale is 0 and there are no standard errors."
        )
        notes.append(Note(text, "exact-fit", exact, [response]))
    elif is_heavily_tied(share := fits.tied_share[0], rows):
        text = (
            f"{share:.0%} of the values of {response!r} are equal, which shrinks the "
            "robust scale and pulls the slopes towards 0. Consider leaving out stale prices."
        )
        notes.append(Note(text, "tied-returns", round(share * rows), [response]))
    if status == MMStatus.UNCONVERGED:
        text = "The reweighting did not converge. Try loss='mopt' or 'bisquare'."
        notes.append(Note(text, "not-converged", 1))
    for note in notes:
        warn(note)
    if fits.rescued[0]:
        notes.append(Note(f"The fit {RESCUE_NOTE}", "rescued-start", 1))
    return notes


def robust_regression(
    data: Table,
    y: Hashable,
    x: Any = None,
    *,
    lag: int = 0,
    loss: LossName = "mopt",
    efficiency: float = 0.95,
    refinement: Refinement = "stock",
    categorical: Any = (),
    weights: Hashable | None = None,
    universe: Universe | None = None,
    fills: Fills = "allow",
    intercept: bool = True,
    allow_lookahead: bool = False,
) -> RobustResult:
    """MM regression, which withstands up to half of the rows being outliers.

    The defaults give the answer of `lmrobdetMM` in R's RobStatTM. Nothing is random.

    Args:
        data: a pandas, polars or Arrow table, or a Panel, whose rows are pooled.
        y, x: the response and the regressors by name, or `y` as a formula. Incomplete rows are
            dropped and counted.
        lag: for a Panel, take everything but the response from this many periods earlier.
        loss: "mopt", "bisquare" or "opt"; "mopt-exact" and "opt-exact" use the exact loss for the
            scale instead of its polynomial approximation.
        efficiency: relative to least squares under normal errors, from 0.5 to 0.9999.
        refinement: how far each starting candidate is followed: "stock" (ten steps), "converged"
            (to its limit), or "quick" (two steps, then four more for the best eleven).
        categorical: columns that name groups, as a list or as {column: base level}.
        weights: a column of prior weights, inversely proportional to each row's variance.
        universe: the rows to use, as in `fama_macbeth`.
        fills: "allow" adds a dummy for the rows of a Panel whose values were filled in; "drop"
            leaves them out, and "ignore" takes the fills for observations.
        allow_lookahead: accept columns of a Panel that were filled with later data, or that copy
            the return which they should predict.

    Examples:
        >>> import factorkit as fk
        >>> table = {"x": range(9), "y": [0.1, 0.9, 2.1, 2.9, 4.1, 4.9, 6.1, 6.9, 80]}
        >>> fit = fk.robust_regression(table, "y ~ x")
        >>> round(float(fit.params["x"]), 1), int(fit.rejected.sum())
        (1.0, 1)
    """
    tuned = make_loss(loss, efficiency)
    variables = read_variables(
        data,
        y,
        x,
        categorical=categorical,
        weights=weights,
        intercept=intercept,
        lag=lag,
        universe=universe,
        fills=fills,
        allow_lookahead=allow_lookahead,
    )
    design = variables.design()
    fit = partial(
        mm_fit, loss=tuned, prior=design.weights, intercept=design.intercept, refinement=refinement
    )
    fits, observed = fit(design.x, design.y), None
    if dummies := design.fill_dummies:
        unfilled = np.where(reduce(np.logical_or, design.x[-dummies:]), np.nan, design.y)
        observed = fit(design.x[:-dummies], unfilled)
    notes = [*design.notes, *review_fit(fits, design.response)]
    terms = term_index(design.names, object)
    params, status = fits.params[0], int(fits.status[0])
    if np.count_nonzero(missing := np.isnan(params)):
        text = (
            f"No coefficient for {some(terms[missing])}: earlier terms explain it, or only "
            "rejected rows bear on it."
        )
        notes.append(Note(text, "unidentified", missing.sum(), terms[missing]))
        warn(notes[-1])
    return RobustResult(
        params=pd.Series(params, terms, name="estimate", copy=False),
        nobs=len(design.y),
        df=len(design.y) - int(fits.rank[0]),
        title=f"MM regression of {design.response}: {tuned.label}, {100 * efficiency:g}% efficient",
        notes=tuple(notes),
        loss=tuned,
        scale=float(fits.scale[0]),
        start_scale=float(fits.start_scale[0]),
        converged=status != MMStatus.UNCONVERGED,
        exact_fit=status == MMStatus.EXACT_FIT,
        _design=design.detached(),  # only now that the kernel has freed its larger copy
        _fits=fits,
        _observed=observed,
    )
