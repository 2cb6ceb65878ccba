"""Least squares with one or two sets of effects taken out instead of estimated as dummies."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from factorkit._checks import some
from factorkit._kernels import kernels
from factorkit._typing import Floats, Ints, Notes
from factorkit.errors import InputError, Note
from factorkit.inference import Covariance, Errors, clustered_covariance
from factorkit.inference.clusters import level_table
from factorkit.regression.blocks import (
    WELL_CONDITIONED,
    Derived,
    LazyMatrix,
    Regressors,
    pieces,
    with_responses,
)
from factorkit.regression.covariance import linear_covariance, suspect_terms
from factorkit.regression.linear.effects import Effects
from factorkit.regression.solver import (
    ROUNDING_NOISE,
    LeastSquares,
    check_fit,
    combine,
    least_squares,
    solve_complete,
)

ABSORBED = 1e-9  # of a column's range, for what the effects leave of it


class AbsorbedFit(NamedTuple):
    params: Floats  # NaN where aliased
    covariance: Covariance
    residuals: Floats
    effects: list[Floats]  # by code, NaN for one without rows; a second set has mean zero
    r_squared: float  # within
    sigma: float
    df_resid: int


def absorbed_regression(
    x: Regressors | Sequence[np.ndarray],
    y: Floats,
    names: Sequence[Hashable],
    effects: Mapping[Hashable, Ints],
    errors: Errors,
    notes: Notes,
    weights: Floats | None = None,
    *,
    distinct: bool = False,
) -> AbsorbedFit:
    """Regress `y` on `x` (columns by complete rows) and one or two sets of effects.

    `effects` maps a label to each row's code. A regressor that they absorb is refused. The errors
    are those of the same fit without the rows that are alone in their group. An array `x` may be
    overwritten; a list of columns is only read. `distinct` is that of `Effects`.
    """
    if errors.kind in ("hc2", "hc3"):
        raise InputError(
            f"cov={errors.kind!r} is not available with absorbed effects. Pass cov='hc1', or "
            "cluster the errors.",
            kind="option",
        )
    if not len(y):
        raise InputError("There are no complete rows to fit.")
    with np.errstate(all="ignore"):
        both = with_responses(x, y) if isinstance(x, LazyMatrix) else [*x, y]
        groups, columns = Effects(both, list(effects.values()), weights, distinct=distinct), None
        if (fit := _from_products(groups)) is None:
            columns = _within(groups, x, names, effects)
            fit = solve_complete(*columns, weights=weights)
        check_fit(fit._replace(nobs=np.array(len(y))), names, notes, groups.rank)
        df_resid = len(y) - int(fit.rank) - groups.rank
        variance = float(fit.residual_norm) ** 2 / df_resid
        mix = np.append(-np.where(fit.kept, fit.params, 0.0), 1.0)

        alone, levels = groups.singletons()
        if len(alone):
            text = (
                f"{len(alone):,} rows are alone in their {' or '.join(map(repr, effects))}. They "
                "cannot affect the slopes, and the errors count them as neither rows nor clusters."
            )
            notes.append(Note(text, "singletons", len(alone), effects))
        # The small-sample factor counts a constant, and the effects that no cluster nests.
        nests = errors.clusters.values() if errors.ordinals is None else [errors.ordinals]
        free = [
            count
            for codes, count in zip(groups.codes, levels, strict=True)
            if not any(_is_nested(codes, clusters) for clusters in nests)
        ]
        absorbed = groups.rank - len(alone) if len(free) == len(levels) else max(free, default=1)
        rank, covariance = int(fit.rank) + absorbed, None
        if len(errors.clusters) == 1 and columns is None:
            residuals, covariance = _one_way(groups, fit, mix, errors, notes, alone, rank)
        if covariance is None or suspect_terms(covariance, fit.root, variance).any():
            left, response = columns or _within(groups, x, names, effects)
            residuals = response - combine(fit.params, left)
            covariance = linear_covariance(
                left,
                residuals,
                fit.root,
                _without(errors, alone),
                notes,
                rank=rank,
                weights=weights,
                count=len(y) - len(alone),
            )
        found = groups.of(mix)
    return AbsorbedFit(
        fit.params, covariance, residuals, found, float(fit.r_squared), variance**0.5, df_resid
    )


def _floors(groups: Effects) -> Floats:
    """For each column, the size below which what the effects leave of it is rounding error."""
    return np.maximum(ABSORBED * groups.ranges, ROUNDING_NOISE * np.abs(groups.origins))


def _from_products(groups: Effects) -> LeastSquares | None:
    """The fit without a copy of the data, if the columns' cross products are accurate enough."""
    if not len(groups.products):
        return None
    sizes = np.sqrt(groups.products.diagonal())
    lower = (groups.products - groups.explained) / sizes / sizes[:, None]
    if not np.isfinite(lower).all():
        return None
    floors = np.maximum(1e3 * _floors(groups) * groups.totals[0].sum() ** 0.5, 1e-100)
    if (sizes < floors).any() or np.linalg.eigvalsh(lower)[0] < WELL_CONDITIONED:
        return None
    factor = np.linalg.cholesky(lower) * sizes[:, None]  # a few rows with the same cross products
    return least_squares(factor[:-1], factor[-1])


def _within(
    groups: Effects, x: Any, names: Sequence[Hashable], labels: Mapping[Hashable, Ints]
) -> tuple[Regressors, Floats]:
    """What the effects leave of the regressors and of the response."""
    y = np.empty(len(groups.codes[0]))
    left: Regressors
    if isinstance(x, LazyMatrix):

        def read(rows: slice, out: Floats) -> None:
            x.read(rows, out)
            groups.remove(out, rows)

        left, sizes = Derived(x.shape, read), np.zeros(len(x) + 1)
        for block, rows in pieces(groups.columns):
            groups.remove(block, rows)
            y[rows], sizes = block[-1], np.maximum(sizes, np.abs(block).max(axis=1))
    else:
        left = x if isinstance(x, np.ndarray) else np.empty((len(x), len(y)))
        sizes = np.array([max(each.max(), -each.min()) for each in groups.within([*left, y])])
    if not np.isfinite(sizes).all():
        raise InputError("The sums over groups overflow. Change the units of the data or weights.")
    gone = sizes <= _floors(groups)
    if absorbed := [name for name, lost in zip(names, gone[:-1], strict=True) if lost]:
        raise InputError(
            f"The effects of {' and '.join(map(str, labels))} absorb {some(map(repr, absorbed))}: "
            "no variation is left to estimate a slope from. Leave it out, or absorb fewer effects.",
            kind="absorbed",
            columns=absorbed,
        )
    return left, y * (not gone[-1])


def _without(errors: Errors, alone: Ints) -> Errors:
    """Rows without scores join another's cluster and period, so that their own do not count."""

    def merged(codes: Ints) -> Ints:
        codes = codes.copy()
        codes[alone] = np.delete(codes, alone)[0]
        return codes

    if not len(alone):
        return errors
    clusters = {name: merged(codes) for name, codes in errors.clusters.items()}
    ordinals = None if errors.ordinals is None else merged(errors.ordinals)
    return replace(errors, clusters=clusters, ordinals=ordinals)


def _one_way(
    groups: Effects,
    fit: LeastSquares,
    mix: Floats,
    errors: Errors,
    notes: Notes,
    alone: Ints,
    rank: int,
) -> tuple[Floats, Covariance]:
    """The residuals and the errors clustered one way, again without a copy of the data."""
    ((name, codes),) = errors.clusters.items()
    known = [t > 0 for own, t in zip(groups.codes, groups.totals, strict=True) if own is codes]
    present = known[0] if known and not len(alone) else np.bincount(np.delete(codes, alone)) > 0
    sums, residuals = level_table(int(codes.max()) + 1, len(mix)), np.empty(len(codes))
    padded = np.pad(mix, (0, sums.shape[1] - len(mix)))
    clusters = codes.astype(np.int32, copy=False)
    for arguments, rows in groups.arguments():
        kernels.within_scores(*arguments, padded, clusters[rows], residuals[rows], sums)
    scores = fit.root.T @ sums[np.flatnonzero(present), : len(mix) - 1].T
    meat, df, words = clustered_covariance({name: scores}, notes, None, errors.small_sample)
    count = len(codes) - len(alone)
    factor = (count - 1) / (count - rank) if errors.small_sample else 1.0
    return residuals, Covariance(fit.root @ meat @ fit.root.T * factor, df, words)


def _is_nested(codes: Ints, clusters: Ints) -> bool:
    """Whether each level lies within one cluster. The first rows usually show that it does not."""
    if codes is clusters:
        return True
    home = np.empty(codes.max() + 1, clusters.dtype)
    for rows in (slice(len(codes) // 20), slice(None)):
        home[codes[rows]] = clusters[rows]
        if not np.array_equal(home.take(codes[rows]), clusters[rows]):
            return False
    return True
