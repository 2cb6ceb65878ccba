"""IPCA's alternating least squares, on each period's cross-products instead of its stocks."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from factorkit._kernels import load_scipy_blas
from factorkit._typing import Floats
from factorkit.errors import ConvergenceError, InputError

TOLERANCE = 1e-10  # on the change in an orthonormal basis, so free of units
# Where Γ is not unique it never settles, so a fit that has stopped improving ends too.
STALL_ROUNDS, STALL_GAIN = 150, 1e-8  # the gain is a share of the explained squares
# Where characteristics coincide in some periods, many slopes fit alike, and rounding would decide
# whether a round can be solved. This share of each period's Z'Z picks the shortest.
RIDGE = 1e-14
COLLINEAR = 1e-11  # the share of a sum of squares that earlier columns leave unexplained


class PeriodMoments(NamedTuple):
    """With Z a period's characteristics and r its returns: Z'Z, Z'r and r'r, stacked by period."""

    zz: Floats
    zr: Floats
    rr: Floats

    def first(self, count: int) -> "PeriodMoments":
        return PeriodMoments(self.zz[:count], self.zr[:count], self.rr[:count])


class Alternation(NamedTuple):
    gamma: Floats
    rounds: int
    settled: bool  # False if the fit stopped improving while Γ still moved


def _projected(moments: PeriodMoments, gamma: Floats) -> tuple[Floats, Floats]:
    width, count = gamma.shape
    half = (moments.zz.reshape(-1, width) @ gamma).reshape(-1, width, count)
    return gamma.T @ half, moments.zr @ gamma


def factor_returns(moments: PeriodMoments, gamma: Floats) -> Floats:
    """Each period's regression of returns on Z Γ; NaN where those betas are collinear."""
    gram, cross = _projected(moments, gamma)
    scale = np.sqrt(np.maximum(np.diagonal(gram, axis1=1, axis2=2), 0))
    scale[scale == 0] = 1
    gram = gram / scale[:, :, None] / scale[:, None, :]
    known = np.linalg.eigvalsh(gram)[:, 0] > COLLINEAR
    factors = np.full_like(cross, np.nan)
    factors[known] = np.linalg.solve(gram[known], (cross / scale)[known, :, None])[..., 0]
    return factors / scale


def explained_squares(moments: PeriodMoments, gamma: Floats, factors: Floats) -> Floats:
    """By how much Z Γ f lowers each period's sum of squared returns."""
    slopes = factors @ gamma.T
    return (slopes * (2 * moments.zr - (moments.zz @ slopes[:, :, None])[..., 0])).sum(axis=1)


def _whitener(total: Floats, names: Sequence[Hashable]) -> Floats:
    """A with A' total A = I. Fitting Z A makes the start and the stopping rule free of units."""
    basis = np.eye(len(total))
    for column, name in enumerate(names):
        vector, earlier = basis[:, column], basis[:, :column]
        vector -= earlier @ (total[column] @ earlier)
        left = vector @ total @ vector
        if not left > COLLINEAR * total[column, column]:
            raise InputError(
                f"Characteristic {name!r} is zero or a combination of the ones before it in the "
                "rows being fitted. Leave it out."
            )
        vector /= np.sqrt(left)
    return basis


def _step(moments: PeriodMoments, gamma: Floats) -> tuple[Floats, float]:
    """One round of f given Γ and Γ given f; also the squares that the given Γ explains."""
    width, count = gamma.shape
    gram, cross = _projected(moments, gamma)
    factors = np.linalg.solve(gram, cross[..., None])[..., 0]
    outer = (factors[:, :, None] * factors[:, None, :]).reshape(len(factors), -1)
    system = (outer.T @ moments.zz.reshape(len(factors), -1)).reshape(count, count, width, width)
    solution = np.linalg.solve(
        system.transpose(0, 2, 1, 3).reshape(gamma.size, -1), (factors.T @ moments.zr).ravel()
    )
    # Only the span matters, so take the orthonormal basis of it that is nearest the old one.
    span = np.linalg.qr(solution.reshape(count, width).T)[0]
    left, _, right = np.linalg.svd(span.T @ gamma)
    return span @ left @ right, float(np.vdot(factors, cross))


def _alternate(moments: PeriodMoments, gamma: Floats, max_iterations: int) -> Alternation:
    """Plain rounds crawl when a factor is weak, so every two are extrapolated where that helps."""
    rounds, earlier = 0, 0.0
    while rounds < max_iterations:
        once, _ = _step(moments, gamma)
        if np.abs(once - gamma).max() < TOLERANCE:
            return Alternation(once, rounds + 1, True)
        twice, explained = _step(moments, once)
        change, bend = once - gamma, twice - 2 * once + gamma
        stride = max(float(np.linalg.norm(change) / (np.linalg.norm(bend) + 1e-16)), 1.0)
        leap, explained_after = _step(moments, gamma + 2 * stride * change + stride**2 * bend)
        gamma = leap if explained_after >= explained * (1 - 1e-13) else twice
        rounds += 3
        if rounds % STALL_ROUNDS == 0:
            if explained - earlier < STALL_GAIN * explained:
                return Alternation(gamma, rounds, False)
            earlier = explained
    raise ConvergenceError(
        f"IPCA did not converge in {max_iterations:,} rounds. The usual causes are nearly equal "
        "characteristics and periods with few stocks. Leave those out, ask for fewer factors, or "
        "raise max_iterations=."
    )


def fit_gamma(
    moments: PeriodMoments, count: int, names: Sequence[Hashable], max_iterations: int
) -> Alternation:
    """A Γ whose betas are orthonormal over all rows, so free of units."""
    basis = _whitener(moments.zz.sum(axis=0), names)
    zz, zr, rr = (each[moments.zz.any(axis=(1, 2))] for each in moments)
    zz = basis.T @ zz @ basis
    sizes = np.trace(zz, axis1=1, axis2=2)[:, None]
    white = PeriodMoments(zz + RIDGE * sizes[:, None] * np.eye(len(basis)), zr @ basis, rr)
    managed = white.zr / np.sqrt(sizes)
    _, singular, directions = np.linalg.svd(managed, full_matrices=False)
    too_many = InputError(
        f"The {len(managed):,} periods being fitted do not identify {count} factors. Ask for "
        "fewer, or give more periods."
    )
    if len(singular) < count or not singular[count - 1] > 1e-7 * singular[0]:
        raise too_many
    try:
        found = _alternate(white, directions[:count].T, max_iterations)
    except np.linalg.LinAlgError:
        raise too_many from None
    return found._replace(gamma=basis @ found.gamma)


def normalise(gamma: Floats, factors: Floats) -> tuple[Floats, Floats, Floats]:
    """Kelly, Pruitt and Su's Γ, with Γ'Γ = I and factors orthogonal, falling and positive in mean.

    Also gives the matrices that take rows of factors, and of weights on them, to that basis.
    """
    from scipy.linalg import qr, solve_triangular

    load_scipy_blas()
    # With rows sorted and columns pivoted, QR keeps the digits of rows in very different units.
    order = np.argsort(-np.abs(gamma).max(axis=1))
    basis, triangle, pivots = qr(gamma[order], mode="economic", pivoting=True)
    factors = np.nan_to_num(factors)[:, pivots] @ triangle.T
    rotation = np.linalg.svd(factors, full_matrices=False)[2].T
    rotation *= np.where(factors.mean(axis=0) @ rotation < 0, -1.0, 1.0)
    for_factors, for_weights = triangle.T @ rotation, solve_triangular(triangle, rotation)
    unpivot = pivots.argsort()
    return (basis @ rotation)[order.argsort()], for_factors[unpivot], for_weights[unpivot]
