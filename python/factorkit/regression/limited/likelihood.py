"""The one solver for likelihoods: Newton's method with step halving, on the least-squares QR."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from factorkit._checks import some
from factorkit._typing import Bools, Floats
from factorkit.errors import ConvergenceError, InputError
from factorkit.regression.blocks import Regressors
from factorkit.regression.limited import families
from factorkit.regression.limited.families import Family, Rows
from factorkit.regression.solver import LeastSquares, combine, solve_complete

MOST_STEPS = 150
MOST_HALVINGS = 60
TOLERANCE = 1e-16  # per row, for the squared length of a step in standard errors
FLAT = 1e-9  # a gain in log-likelihood, or a row's curvature, that counts as none
SMALL_MOVE = 1e-3  # of the index; the quadratic model is then surer than the sum's last digits


class Maximum(NamedTuple):
    params: Floats  # the constant first, the precision (if any) last, NaN where aliased
    root: Floats  # root @ root.T inverts the observed information; zero where aliased
    loglik: float
    predictor: Floats  # each row's index
    rows: Rows
    steps: int
    loose: str = ""  # the terms, if any, on which the likelihood is all but flat

    @property
    def covariance(self) -> Floats:
        return self.root @ self.root.T


def project(x: Regressors, values: Floats, intercept: bool) -> Floats:
    """The sum of `values` times each term."""
    sums = x @ values
    return np.append(values.sum(), sums) if intercept else sums


class _Problem(NamedTuple):
    x: Regressors
    intercept: bool
    weights: Floats | None
    names: Sequence[Hashable]

    def weigh(self, values: Floats) -> Floats:
        return values if self.weights is None else values * self.weights

    def factor(self, weights: Floats) -> LeastSquares:
        no_response = np.empty((0, len(weights)))
        return solve_complete(self.x, no_response, intercept=self.intercept, weights=weights)

    def newton_terms(self, rows: Rows) -> tuple[Floats, Floats]:
        """The gradient, and a root of the inverse information."""
        fit = self.factor(self.weigh(rows.curvature))
        if not fit.kept.all():
            raise self.separation(fit.kept, rows)
        gradient = project(self.x, self.weigh(rows.slope), self.intercept)
        if rows.precision is None:
            return gradient, fit.root
        slope, cross, curvature = map(self.weigh, rows.precision)
        shared = fit.root.T @ project(self.x, cross, self.intercept)
        root = np.pad(fit.root, (0, 1))
        root[:, -1] = np.append(-fit.root @ shared, 1) / np.sqrt(curvature.sum() - shared @ shared)
        return np.append(gradient, slope.sum()), root

    def identified(self, rows: Rows) -> Bools:
        """The terms that the rows still in doubt can identify."""
        if (in_doubt := rows.curvature > 10 * FLAT).all():
            return np.ones(len(self.names), bool)
        return self.factor(in_doubt.astype(np.float64)).kept

    def others(self, kept: Bools) -> str:
        return some(repr(self.names[j]) for j in np.flatnonzero(~kept).tolist())

    def separation(self, kept: Bools, rows: Rows) -> ConvergenceError:
        certain = np.count_nonzero(~(rows.curvature > 10 * FLAT))
        cause = "the regressors together predict"
        if kept.sum() > self.intercept or len(kept) == 1 + self.intercept:
            cause = f"{self.others(kept)}, alone or with earlier terms, predicts"
        return ConvergenceError(
            f"Separation: {cause} the outcome of {certain:,} of {len(rows.loglik):,} rows "
            "perfectly, or to within rounding error, so the likelihood is flat and gives no "
            "estimate. Drop or merge the terms at fault, or drop those rows."
        )


def maximize(
    family: Family,
    x: Regressors,
    start: Floats,
    *,
    intercept: bool,
    precision: float | None = None,
    weights: Floats | None = None,
    names: Sequence[Hashable] | None = None,
) -> Maximum:
    """Maximise the family's log-likelihood over the index `combine(params, x)` and the precision.

    Terms that are NaN in `start` are left out. `weights` should have mean 1.
    """
    kept = ~np.isnan(start)
    labels = [name for name, used in zip(names or range(len(start)), kept, strict=True) if used]
    problem = _Problem(x if kept.all() else x[kept[intercept:]], intercept, weights, labels)
    with np.errstate(all="ignore"):
        found = _climb(problem, family, start[kept], precision)
    free = kept if precision is None else np.append(kept, True)
    params, root = np.full(len(free), np.nan), np.zeros((len(free), len(free)))
    params[free], root[np.ix_(free, free)] = found.params, found.root
    return found._replace(params=params, root=root)


def _climb(problem: _Problem, family: Family, start: Floats, precision: float | None) -> Maximum:
    params = start if precision is None else np.append(start, precision)
    index = combine(start, problem.x)
    rows = family(index, params[-1])
    loglik, previous = problem.weigh(rows.loglik).sum(), np.inf
    kept = np.ones(len(start), bool)
    for steps in range(1, MOST_STEPS + 1):
        gradient, root = problem.newton_terms(rows)
        whitened = root.T @ gradient
        gain, step = float(whitened @ whitened), root @ whitened
        if not np.isfinite(gain):
            break
        move = combine(step[: len(start)], problem.x)
        small = (np.abs(move) <= SMALL_MOVE * np.maximum(np.abs(index), 1)).all()
        if precision is not None:
            small &= abs(step[-1]) <= SMALL_MOVE * params[-1]
        stalled = previous / 2 < gain < FLAT * len(index)  # at the level of rounding error
        if gain < FLAT and np.abs(move).max() > SMALL_MOVE:
            # Coefficients still run while the likelihood is flat. They run for ever unless the
            # rows in doubt will stop them, or a row that the move makes less likely.
            kept = problem.identified(rows)
            opposed = (move * np.copysign(1, rows.slope) < -SMALL_MOVE).any()
            if not (kept.all() or (opposed and loglik < -FLAT * len(index))):
                raise problem.separation(kept, rows)
            small &= kept.all()
        if small and (gain <= TOLERANCE * len(index) or stalled):
            kept = problem.identified(rows)
            loose = "" if kept.all() else problem.others(kept)
            return Maximum(params + step, root, float(loglik), index + move, rows, steps, loose)
        for _ in range(MOST_HALVINGS):
            moved = index + move
            rows = family(moved, params[-1] + step[-1])
            reached = problem.weigh(rows.loglik).sum()
            if reached >= loglik - 1e-13 * abs(loglik) or (small and np.isfinite(reached)):
                break
            step, move = step / 2, move / 2
        else:
            break
        params, index, loglik, previous = params + step, moved, reached, gain if small else np.inf
    if not kept.all():
        raise problem.separation(kept, rows)
    raise ConvergenceError(
        f"The likelihood has no maximum that {steps} Newton steps could reach. The regressors may "
        "fit the outcome exactly, or the data may be far from the model's distribution; check the "
        "limits, or use fewer regressors."
    )


def fit_binary(
    x: Regressors,
    y: Floats,
    *,
    link: str = "logit",
    intercept: bool = True,
    weights: Floats | None = None,
    names: Sequence[Hashable] | None = None,
    linear: LeastSquares | None = None,
) -> Maximum:
    """A logit or probit of `y` (0 or 1) on `x` (columns by complete rows, without the constant).

    `linear` is the least-squares fit of the same model, if it is at hand.
    """
    from scipy.special import ndtri

    share = float(np.average(y, weights=weights)) if len(y) else 0.0
    if not 0 < share < 1:
        raise InputError(f"The response is {share:g} in every row used. It needs both 0 and 1.")
    if linear is None:
        linear = solve_complete(x, y, intercept=intercept, weights=weights)
    start = linear.params * 0
    if intercept:  # the linear fit, carried through the link's tangent at the mean
        centre = ndtri(share) if link == "probit" else np.log(share / (1 - share))
        density = families.normal_density(centre) if link == "probit" else share * (1 - share)
        start = linear.params / max(density, 0.15)
        start[0] += centre - share / max(density, 0.15)
    return maximize(
        families.binary(y, link), x, start, intercept=intercept, weights=weights, names=names
    )
