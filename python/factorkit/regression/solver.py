"""The one least-squares solver. Arrays are columns by rows, as `Panel.matrix` gives them."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from factorkit._checks import check_memory, some
from factorkit._kernels import kernels
from factorkit._kernels.interrupt import run_stoppable
from factorkit._typing import Bools, Floats, Ints, Notes
from factorkit.errors import InputError, Note, warn
from factorkit.regression.blocks import LazyMatrix, Regressors, condense, pieces, with_responses

ALIAS_TOLERANCE = 1e-7  # of a column's spread; the figure that R's lm uses
ROUNDING_NOISE = 1e-14  # of a column's size
LARGEST_UNIT = 1e60  # beyond this or its inverse, a covariance could leave the range of floats


class LeastSquares(NamedTuple):
    """Fits of m responses on k terms, of which the constant, if any, is the first.

    With `offsets`, every field has one more axis in front, for the periods. With a single
    response given as a vector, the axis of the responses is left out.
    """

    params: Floats  # (m, k), NaN where aliased
    root: Floats  # (k, k), upper triangular; root @ root.T inverts X'WX, with zeros where aliased
    kept: Bools  # (k,), False where aliased
    nobs: Ints  # rows used
    rank: Ints  # coefficients estimated, group effects included
    residual_norm: Floats  # (m,), the root of the weighted sum of squared residuals
    total_norm: Floats  # (m,), likewise around the mean (around zero without constant or groups)
    effects: Floats  # (m, groups), each group's own constant, NaN where it has no row
    r_squared: Floats  # (m,), NaN for a response that does not vary


def _for_kernel(values: np.ndarray, dtype: type) -> np.ndarray:
    """Always read-only, so that Numba compiles a twin once."""
    view = np.require(values, dtype, ["C", "A"]).view()
    view.flags.writeable = False
    return view


def least_squares(
    x: Floats | Sequence[Floats],
    y: Floats,
    *,
    intercept: bool = False,
    weights: Floats | None = None,
    offsets: Ints | None = None,
    groups: Ints | None = None,
    group_count: int | None = None,
) -> LeastSquares:
    """Regress each row of `y` on the rows of `x`, which may be a list of contiguous doubles.

    It is as accurate as Householder QR on centred, scaled columns, and uses that where it must.
    An observation is skipped if it has a NaN in any regressor or response, a weight that is not
    positive, or a negative group. Of collinear columns the later ones are dropped.

    Args:
        intercept: put a constant first; `x` itself holds none.
        offsets: fit each range offsets[t]:offsets[t + 1] by itself. They need not span all rows.
        groups: codes below `group_count`. Each group gets its own constant without any dummy
            column; these come back as `effects`, and `intercept` is ignored.
    """
    responses = np.atleast_2d(y)
    k, m = len(x), len(responses)
    ranges = np.array([0, responses.shape[1]]) if offsets is None else offsets
    fits = len(ranges) - 1
    if groups is None:
        group_count = int(intercept)
    else:
        group_count = max(group_count or 0, int(groups.max(initial=0)) + 1)
    check_memory(
        8.0 * ((fits + 1) * (k + m) * (2 * k + group_count) + 256 * (k + m)),
        f"Least squares on {k:,} regressors",
        "Use fewer regressors or categories.",
    )
    nobs, totals = np.empty(fits, np.int64), np.empty((fits, group_count))
    means, params = np.empty((fits, k + m, group_count)), np.empty((fits, m, k))
    root, norms = np.empty((fits, k, k)), np.empty((fits, 2, m))
    inputs = (
        list(_for_kernel(x, np.float64)) if isinstance(x, np.ndarray) else x,
        _for_kernel(responses, np.float64),
        _for_kernel(np.empty(0) if weights is None else weights, np.float64),
        _for_kernel(np.empty(0) if groups is None else groups, np.int32),
        _for_kernel(ranges, np.int64),
        ALIAS_TOLERANCE,
        ROUNDING_NOISE,
    )
    outputs = (nobs, totals, means, params, root, norms)
    seconds = float(ranges[-1] - ranges[0]) * (k + m) * (k + 10) * 1e-10
    run_stoppable(lambda stop: kernels.solve_least_squares(*inputs, stop, *outputs), seconds)
    with np.errstate(all="ignore"):
        kept = root.diagonal(axis1=1, axis2=2) != 0
        rank = kept.sum(axis=1) + (totals > 0).sum(axis=1)
        effects = means[:, k:] - np.where(kept[:, None], params, 0.0) @ means[:, :k]
        total_norm, residual_norm = norms[:, 0], norms[:, 1]
        if groups is not None:
            total_norm = np.hypot(total_norm, _between_norm(means[:, k:], totals))
        elif intercept:
            params = np.concatenate([effects, params], axis=2)
            kept = np.concatenate([totals > 0, kept], axis=1)
            root = _with_constant(root, means[:, :k, 0], totals[:, 0])
        r_squared = 1 - (residual_norm / total_norm) ** 2
    period = 0 if offsets is None else slice(None)
    each = (period, 0 if y.ndim == 1 else slice(None))
    return LeastSquares(
        params[each],
        root[period],
        kept[period],
        nobs[period],
        rank[period],
        residual_norm[each],
        total_norm[each],
        effects[each],
        r_squared[each],
    )


def solve_complete(
    x: Regressors, y: Floats, *, intercept: bool = False, weights: Floats | None = None
) -> LeastSquares:
    """`least_squares` on complete rows, of which `x` may be a `LazyMatrix`."""
    if not isinstance(x, LazyMatrix):
        return least_squares(x, y, intercept=intercept, weights=weights)
    weights = np.ones(x.shape[1]) if weights is None else np.where(weights > 0, weights, 0.0)
    with np.errstate(all="ignore"):
        total = weights.sum()
        few = condense(with_responses(x, y), weights / (total or 1), centre=intercept)
    equal = np.full(few.shape[1], total / few.shape[1])
    responses = few[-1] if y.ndim == 1 else few[len(x) :]
    fit = least_squares(few[: len(x)], responses, intercept=intercept, weights=equal)
    return fit._replace(nobs=np.array(np.count_nonzero(weights)))


def _between_norm(means: Floats, totals: Floats) -> Floats:
    weights = totals[:, None, :]
    shifted = np.where(weights > 0, means - np.fmin.reduce(means, axis=2, keepdims=True), 0.0)
    centre = (shifted * (weights / weights.sum(axis=2, keepdims=True))).sum(axis=2, keepdims=True)
    return np.hypot.reduce((shifted - centre) * np.sqrt(weights), axis=2)


def _with_constant(root: Floats, means: Floats, totals: Floats) -> Floats:
    full = np.zeros((len(root), root.shape[1] + 1, root.shape[2] + 1))
    full[:, 1:, 1:] = root
    full[:, 0, 0] = totals**-0.5
    full[:, :1, 1:] = -means[:, None] @ root
    full[totals == 0] = 0.0
    return full


def combine(coefficients: Floats, x: Regressors) -> Floats:
    """coefficients @ x, where one coefficient more than `x` has columns is the constant, first.

    An aliased (NaN) coefficient counts as zero.
    """
    if isinstance(x, LazyMatrix):
        return np.concatenate([combine(coefficients, block) for block, _ in pieces(x)], axis=-1)
    known = np.where(np.isnan(coefficients), 0.0, coefficients)
    if known.shape[-1] == len(x):
        return known @ x
    combined = known[..., 1:] @ x
    combined += known[..., :1]
    return combined


def check_fit(
    fit: LeastSquares, names: Sequence[Hashable], notes: Notes, absorbed: int = 0
) -> None:
    """Refuse a single fit that can have no standard errors, and warn of aliased terms."""
    if fit.nobs <= fit.rank + absorbed:
        raise InputError(
            f"There are {fit.nobs:,} complete rows for {len(names) + absorbed:,} coefficients. "
            "Use more rows or fewer regressors."
        )
    if not (fit.rank or absorbed):
        raise InputError("There is nothing to estimate. Name a regressor that is not all zero.")
    sizes = [*np.abs(fit.root.diagonal()), fit.total_norm]
    for label, size in zip([*map(repr, names), "The response"], sizes, strict=True):
        if size != 0 and not 1 / LARGEST_UNIT < size < LARGEST_UNIT:
            raise InputError(
                f"{label} or the weights hold numbers beyond 1e±60, whose variance cannot be "
                "represented. Change the units."
            )
    if aliased := [name for name, kept in zip(names, fit.kept, strict=True) if not kept]:
        listed = some(map(repr, aliased), 10)
        text = f"Constant or collinear with earlier terms, and so not estimated: {listed}."
        notes.append(Note(text, "collinear", len(aliased), aliased))
        warn(text)
