"""An MM fit of each cross-section, from the rows to the reported figures."""

import itertools
from collections.abc import Callable

import numpy as np

from factorkit._kernels.twins.robust import sweeps
from factorkit._kernels.twins.robust.coordinates import (
    ALIASED,
    LARGEST,
    lower_median,
    orthonormalize,
    standardize,
)
from factorkit._kernels.twins.robust.stages import (
    Candidate,
    Problem,
    m_step,
    refine,
    starting_candidates,
)
from factorkit._typing import Floats, Ints

FITTED, TOO_FEW_ROWS, EXACT_FIT, UNCONVERGED = range(4)


def mm_fit(
    x: Floats,
    load: Callable[[int], None] | None,
    y: Floats,
    prior: Floats,
    offsets: Ints,
    intercept: bool,
    loss: Floats,
    refinement: int,
    stop: Ints,
    params: Floats,
    roles: Ints,
    roots: Floats,
    weights: Floats,
    figures: Floats,
    status: Ints,
) -> None:
    """Fit the complete rows between each two offsets. `prior` may be empty.

    A term's role is 0 if it is identified, 1 if it is confounded with a later term, and 2 if it
    was dropped. The figures are the rows, the rank, the S scale, the final scale, the share of
    the loss explained, the share of the commonest response, and whether the start was rescued.
    Setting `stop` from another thread ends the work early. A root times its transpose is the
    covariance. Given `load`, `x` has a single row, which load(j) fills with regressor j.
    """
    if load is not None:
        loaded, x = x[0], np.empty((params.shape[1] - intercept, len(y)))
        for term, values in enumerate(x):
            load(term)
            values[:] = loaded
    params[:] = roots[:] = weights[:] = figures[:] = np.nan
    roles[:], status[:] = ALIASED, TOO_FEW_ROWS
    for t, (start, end) in enumerate(itertools.pairwise(offsets)):
        given = prior[start:end] if len(prior) else np.ones(end - start)
        usable = np.isfinite(x[:, start:end]).all(axis=0) & np.isfinite(y[start:end])
        usable &= np.isfinite(given) & (given > 0)
        rows = start + np.flatnonzero(usable)
        figures[t, 0] = len(rows)
        if len(rows) < 3 or stop[0]:
            continue
        with np.errstate(all="ignore"):
            section = _CrossSection(x[:, rows], y[rows], given[usable], intercept, stop)
            figures[t, 1] = rank = len(section.problem.x)
            if rank == 0 or len(rows) < 2 * rank:
                continue
            roles[t] = section.roles
            status[t], params[t], root, weights[rows], figures[t, 2:] = section.fit(
                loss, refinement
            )
        roots[t, :, :rank], roots[t, :, rank:] = root, 0
        roots[t, np.isnan(params[t])] = np.nan


def _estimate(
    problem: Problem, loss: Floats, starts: list[Candidate], refinement: int
) -> tuple[Candidate, Floats, float]:
    """The M-estimate with the scale of its start, its residuals, and their own scale."""
    # From here on coefficients count from the best start, so that a close fit loses no digits.
    origin = starts[0].beta
    problem = problem._replace(y=problem.residuals(origin))
    starts = [start._replace(beta=start.beta - origin) for start in starts]
    beta, start_scale, settled = (
        refine(problem, loss, starts, refinement) if starts[0].scale else starts[0]
    )
    scale, converged = 0.0, True
    if start_scale > problem.tolerance and not problem.fits_exactly(problem.residuals(beta)):
        beta, converged = m_step(problem, loss, beta, start_scale)
        scale = problem.scale(loss, beta, start_scale)
    fit = Candidate(origin + beta, start_scale, settled and converged)
    return fit, problem.residuals(beta), scale


class _CrossSection:
    def __init__(self, x: Floats, y: Floats, prior: Floats, intercept: bool, stop: Ints) -> None:
        self.intercept = intercept
        self.prior_unit = np.sqrt(lower_median(prior))
        self.roots = np.minimum(np.sqrt(prior) / self.prior_unit, LARGEST)
        self.y, self.centre, self.unit = standardize(y, intercept)
        columns = [(np.ones(len(y)), 0.0, 1.0)] * intercept
        columns += [standardize(column, intercept) for column in x]
        design, centres, self.units = map(np.array, zip(*columns, strict=True))
        basis, self.mixes, self.roles = orthonormalize(design * self.roots, centres / self.units)
        tolerance = 1e-12 * (1 + abs(self.centre / self.unit))
        self.problem = Problem(basis, self.y * self.roots, tolerance, stop)

    def fit(
        self, loss: Floats, refinement: int
    ) -> tuple[int, Floats, Floats | float, Floats, list[float]]:
        starts, is_rescued = [Candidate(np.zeros(len(self.problem.x)), 0.0)], False
        if not self.problem.fits_exactly(self.problem.y):
            starts, is_rescued = starting_candidates(self.problem)
        fit, r, scale = _estimate(self.problem, loss, starts, refinement)
        params = fit.beta @ self.mixes * self.unit / self.units
        params[0] += self.centre
        params[self.roles == ALIASED] = np.nan
        tied = np.unique(self.y, return_counts=True)[1].max() / len(r)
        if scale == 0:
            fitted = np.abs(r) <= self.problem.tolerance
            return EXACT_FIT, params, np.nan, fitted.astype(float), [0, 0, np.nan, tied, is_rescued]

        weights, bends = sweeps.weigh(loss, r, fit.scale)
        gram, moments = sweeps.cross_products(self.problem.x, r, weights)
        _, lower, is_regular = sweeps.solve(gram, moments, len(r), fit.beta)
        loadings = np.linalg.solve(lower, self.mixes).astype(float)
        if not is_regular:  # withdraw what only rejected rows determine
            params[len(r) * (loadings**2).sum(axis=0) > 1e4 * (self.mixes**2).sum(axis=0)] = np.nan
        rank, rows = self.problem.x.shape
        correction = 1 + rank / rows * bends.var() / bends.mean() ** 2
        factor = np.mean((weights * r) ** 2) / bends.mean() ** 2 * correction**2
        loadings *= np.sqrt(factor * rows / (rows - rank) * weights.mean()) * (
            self.unit / self.units
        )

        # Opt gives no weight to residuals near 0 either. Those rows are not rejected, and get -0.
        weights = np.where(weights > 0, weights, np.where(np.abs(r) < fit.scale, -0.0, 0.0))
        unit = self.unit * self.prior_unit
        figures = [fit.scale * unit, scale * unit, self._explained(loss, r, scale), tied]
        return (
            FITTED if fit.converged else UNCONVERGED,
            params,
            loadings.T,
            weights,
            [*figures, is_rescued],
        )

    def _explained(self, loss: Floats, r: Floats, scale: float) -> float:
        """The share of the loss about the best constant that the regressors remove."""
        location = self.problem._replace(x=self.roots[None])
        mean = np.zeros(1)
        if self.intercept:
            mean = m_step(location, loss, mean + np.median(self.y), scale)[0]
        left = sweeps.mean_loss(loss, r, scale)[0]
        total = sweeps.mean_loss(loss, location.residuals(mean), scale)[0]
        return np.divide(total - left, total * (1 - left))
