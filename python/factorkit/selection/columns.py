"""Column-wise arithmetic on dates by series, where a gap holds zero and a mask says so."""

import numpy as np

from factorkit._typing import Bools, Floats

NEGLIGIBLE = 1e-20  # share of a sum of squares that is only rounding


def dots(left: Floats, right: Floats) -> Floats:
    return np.einsum("tj,tj->j", left, right)


def ratio(top: Floats | float, bottom: Floats, otherwise: float = 0.0) -> Floats:
    """top / bottom where the bottom is positive."""
    out = np.full(np.broadcast(top, bottom).shape, otherwise)
    return np.divide(top, bottom, out=out, where=bottom > 0)


def rescaled(values: Floats) -> tuple[Floats, Bools | None, Floats]:
    """Columns of size about 1 with zeros for gaps, the mask (None if complete), and divisors."""
    largest = np.fmax(np.fmax.reduce(values, axis=0), -np.fmin.reduce(values, axis=0))
    sizes = np.ldexp(1.0, np.clip(np.frexp(np.nan_to_num(largest))[1], -1000, 1000))
    scaled, gaps = values * (1 / sizes), np.isnan(values)
    if not gaps.any():
        return scaled, None, sizes
    np.copyto(scaled, 0.0, where=gaps)
    return scaled, ~gaps, sizes


def observed_dates(values: Floats, present: Bools | None) -> Floats:
    if present is None:
        return np.full(values.shape[1], float(len(values)))
    return present.sum(axis=0, dtype=float)


def centred(values: Floats, present: Bools | None) -> Floats:
    out = values - ratio(values.sum(axis=0), observed_dates(values, present))
    if present is not None:
        out *= present
    return out


def orthonormal_basis(design: Floats) -> Floats:
    """Spans the columns of a complete design, whatever their units; repeats add nothing."""
    if not design.shape[1]:
        return design
    lengths = np.sqrt(dots(design, design))
    vectors, sizes, _ = np.linalg.svd(design * ratio(1.0, lengths), full_matrices=False)
    return vectors[:, sizes**2 > NEGLIGIBLE]


def _inverse_grams(present: Bools, basis: Floats) -> Floats:
    """Of the basis over each column's own dates."""
    terms = basis.shape[1]
    pairs = (basis[:, :, None] * basis[:, None, :]).reshape(len(basis), -1)
    grams = (present.T @ pairs).reshape(-1, terms, terms)
    return np.asarray(np.linalg.pinv(grams, 1e-13, hermitian=True), np.float64)


def remainders(values: Floats, present: Bools | None, basis: Floats) -> Floats:
    """Of each column on a complete orthonormal basis, over that column's own dates."""
    if present is None or not basis.shape[1]:
        return values - basis @ (basis.T @ values)
    inverses = _inverse_grams(present, basis)
    for _ in range(2):  # the second pass removes the rounding of the normal equations
        values = values - basis @ (inverses @ (values.T @ basis)[:, :, None])[:, :, 0].T
        values *= present
    return values


def _with_constant(design: Floats) -> Floats:
    constant = np.full(len(design), len(design) ** -0.5)
    return np.column_stack([constant, orthonormal_basis(centred(design, None))])


def residuals(values: Floats, present: Bools | None, design: Floats) -> Floats:
    """Of each column on a constant and the complete `design`, over that column's own dates."""
    out = centred(values, present)
    return remainders(out, present, _with_constant(design)) if design.shape[1] else out


def r_squared(values: Floats, present: Bools | None, design: Floats) -> Floats:
    """Of the same regressions, without forming their residuals; NaN for a constant column."""
    basis, dates = _with_constant(design), observed_dates(values, present)
    products, squares = values.T @ basis, dots(values, values)
    slopes = products
    if present is not None:
        slopes = (_inverse_grams(present, basis) @ products[:, :, None])[:, :, 0]
    level = ratio(values.sum(axis=0) ** 2, dates)
    total = np.where(squares - level > 1e-12 * squares, squares - level, 0.0)
    return ratio((slopes * products).sum(axis=1) - level, total, np.nan)


def is_left(remainder: Floats, original: Floats) -> Bools:
    """Whether each column's residual is more than rounding."""
    return dots(remainder, remainder) > 1e-4 * NEGLIGIBLE * dots(original, original)
