"""Covariances of least-squares coefficients.

Sums are taken in the basis where the regressors are orthonormal, so that their accuracy depends on
neither units nor collinearity.
"""

import numpy as np

from factorkit._checks import check_memory
from factorkit._typing import Bools, Floats, Ints, Notes
from factorkit.errors import InputError
from factorkit.inference import FEW_CLUSTERS, Covariance, Errors
from factorkit.inference.clusters import block_sums
from factorkit.inference.long_run import calendar_positions
from factorkit.inference.sandwich import sandwich
from factorkit.regression.blocks import Regressors, pieces, row_blocks
from factorkit.regression.solver import combine

SUSPECT = 0.5  # a variance below this share of the classical one has its support checked
# Residuals show 1/2 of a variance that rests on two clusters, and at most 1/6 if it rests on one.
LEAST_SHOWN = 0.2


def suspect_terms(covariance: Covariance, root: Floats, variance: float) -> Bools:
    """Those whose robust error is so small that it may rest on a single cluster."""
    share = np.inf if covariance.df < FEW_CLUSTERS else SUSPECT
    return covariance.matrix.diagonal() < share * variance * np.vecdot(root, root)


def row_covariance(
    x: Regressors,
    factors: Floats,
    root: Floats,
    errors: Errors,
    notes: Notes,
    rank: int,
    *,
    count: int | None = None,
    extra: Floats | None = None,
) -> Covariance:
    """The sandwich for scores that are each row's terms times its factor, without storing them.

    `extra` is the score of one more parameter, the last, which the terms do not multiply.
    """
    terms = root if extra is None else root[:-1]

    def sums(codes: Ints, groups: int) -> Floats:
        totals = _sums(x, factors, terms, codes, groups)
        if extra is not None:
            totals += np.outer(root[-1], np.bincount(codes, extra, groups))
        return totals

    def products() -> Floats:
        meat = np.zeros_like(root)
        for rows in row_blocks(x):
            scores = combine(terms.T, x[:, rows])
            scores *= factors[rows]
            if extra is not None:
                scores += np.outer(root[-1], extra[rows])
            meat += scores @ scores.T
        return meat

    return sandwich(sums, products, count or len(factors), root, errors, notes, rank)


def linear_covariance(
    x: Regressors,
    residuals: Floats,
    root: Floats,
    errors: Errors,
    notes: Notes,
    *,
    rank: int,
    weights: Floats | None = None,
    count: int | None = None,
) -> Covariance:
    """The covariance of least-squares coefficients; NaN for a term that the data cannot support.

    `x` (complete rows, without the constant) and `root` are those of `least_squares`. `rank` and
    `count` are the coefficients and rows that the small-sample factors count.
    """
    count, scale = count or len(residuals), 1.0 if weights is None else weights
    weighted = residuals if weights is None else residuals * weights
    variance = float(weighted @ residuals) / (count - rank)
    if errors.kind == "classical":
        variance *= 1 if errors.small_sample else (count - rank) / count
        return Covariance(variance * (root @ root.T), count - rank, errors.describe())
    if by_leverage := errors.kind in ("hc2", "hc3"):
        room = 1 - _leverages(x, root) * scale
        if room.min() < 1e-10:
            raise InputError(
                f"cov={errors.kind!r} is undefined, since a row is fitted exactly (such as the "
                "only member of a category). Drop that row or pass cov='hc1'."
            )
        weighted = weighted / (room if errors.kind == "hc3" else np.sqrt(room))
    covariance = row_covariance(x, weighted, root, errors, notes, rank, count=count)
    hidden = suspect_terms(covariance, root, variance) & (not by_leverage)
    if hidden.any():
        hidden[hidden] = _shown_shares(x, scale, root, errors, root[hidden]) < LEAST_SHOWN
    return covariance.supported(root, variance, hidden)


def _sums(x: Regressors, factors: Floats, root: Floats, codes: Ints, groups: int) -> Floats:
    job = f"The errors of {len(root):,} terms over {groups:,} clusters or periods"
    check_memory(32.0 * len(root) * groups, job, "Use coarser clusters or periods, or cov='hc1'.")
    return root.T @ block_sums(pieces(x), len(x), codes, groups, factors, len(root) > len(x))


def _leverages(x: Regressors, root: Floats) -> Floats:
    return np.concatenate([np.square(combine(root.T, x[:, r])).sum(axis=0) for r in row_blocks(x)])


def _shown_shares(
    x: Regressors, weights: Floats | float, root: Floats, errors: Errors, terms: Floats
) -> Floats:
    """For rows of `root`, the share of a variance that residuals show if errors are independent.

    The fit takes up the rest. This is the bias that Bell and McCaffrey (2002) correct.
    """
    groupings = list(errors.clusters.values())
    if errors.is_long_run and errors.ordinals is not None:
        groupings = [calendar_positions(errors.ordinals)]
    weights = np.broadcast_to(weights, x.shape[1])
    if groupings:
        taken = np.max([_taken_up(x, weights, root, codes, terms) for codes in groupings], axis=0)
    else:
        taken = np.zeros(len(terms))
        for rows in row_blocks(x):
            basis = combine(root.T, x[:, rows])
            taken += np.square(terms @ basis * weights[rows]) @ np.square(basis).sum(axis=0)
    return 1 - taken / np.vecdot(terms, terms)


def _taken_up(x: Regressors, weights: Floats, root: Floats, codes: Ints, terms: Floats) -> Floats:
    """For each term, the squares of the clusters' cross products times it, summed."""
    groups = int(codes.max()) + 1
    if groups > FEW_CLUSTERS or len(terms) < len(root) / 16:  # a pass through the rows for each
        influences = (combine(root @ term, x) * weights for term in terms)
        totals = (_sums(x, each, root, codes, groups) for each in influences)
        return np.array([np.square(each).sum() for each in totals])
    job = f"The errors of {len(root):,} terms"
    check_memory(16.0 * groups * terms.size, job, "Use fewer terms, or cov='hc1'.")
    sums = np.zeros((groups, len(terms), len(root)))
    for rows in row_blocks(x):
        basis = combine(root.T, x[:, rows])
        basis *= np.sqrt(weights[rows])
        for group, total in enumerate(sums):
            own = basis.take(np.flatnonzero(codes[rows] == group), axis=1)
            total += terms @ own @ own.T
    return np.square(sums).sum(axis=(0, 2))
