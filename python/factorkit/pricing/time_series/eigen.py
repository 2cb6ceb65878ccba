"""The leading singular values and vectors of a table of dates by series."""

from contextlib import suppress

import numpy as np

from factorkit._kernels import load_scipy_blas, spans
from factorkit._typing import Floats

# Cross-products square the condition number; at this ratio of eigenvalues ten digits are left.
SMALLEST_SAFE_RATIO = 1e-6
LARGEST_BLOCKING_SIZE = 1200  # SciPy's eigh holds the GIL, so beyond this it would delay Ctrl-C
LANCZOS_TOLERANCE = 1e-11  # of a vector's residual, relative to its eigenvalue
MOST_LANCZOS_STEPS = 30
CACHED_CELLS = 60_000


def _times_products(table: Floats, vectors: Floats) -> Floats:
    """vectors @ table.T @ table, reading each row of the table from memory once."""
    total = np.zeros_like(vectors)
    for start, stop in spans(len(table), CACHED_CELLS // table.shape[1] + 8):
        rows = table[start:stop]
        total += (vectors @ rows.T) @ rows
    return total


def _lanczos(table: Floats, count: int) -> tuple[Floats, Floats] | None:
    """The leading eigenpairs of table.T @ table, or None if they do not stand out enough.

    Each step adds `count` vectors, so that a repeated eigenvalue is found as often as it counts.
    """
    size = table.shape[1]
    steps = min(MOST_LANCZOS_STEPS, min(table.shape) // (4 * count))
    basis, images = np.empty((2, steps * count, size))
    block = np.cos(np.arange(count * size) ** 2.0).reshape(count, size)
    for start, stop in spans(len(basis), count):
        for _ in range(2):  # once leaves rounding error along the earlier vectors
            block = np.linalg.qr((block - block @ basis[:start].T @ basis[:start]).T)[0].T
        basis[start:stop] = block
        images[start:stop] = block = _times_products(table, basis[start:stop])
        values, mix = np.linalg.eigh(basis[:stop] @ images[:stop].T)
        values, mix = values[::-1][:count], mix.T[::-1][:count]
        vectors = mix @ basis[:stop]
        if not values[-1] > 0:
            break
        misses = np.linalg.norm(mix @ images[:stop] / values[:, None] - vectors, axis=1)
        if misses.max() < LANCZOS_TOLERANCE:
            return values, vectors.T
        if (done := stop // count) > 3 and misses.max() > LANCZOS_TOLERANCE ** (done / steps / 2):
            break  # at twice this pace it would still not arrive
    return None


def _eigenpairs(products: Floats, count: int) -> tuple[Floats, Floats]:
    """At least the `count` largest, in rising order, each to full precision."""
    size = len(products)
    if 8 * count < size <= LARGEST_BLOCKING_SIZE:
        from scipy.linalg import eigh

        load_scipy_blas()
        return eigh(products.T, subset_by_index=(size - count, size - 1), overwrite_a=True)
    if 40 * count < size:
        from scipy.sparse.linalg import ArpackError, eigsh

        load_scipy_blas()
        with suppress(ArpackError):
            start = np.cos(np.arange(size) ** 2)
            return eigsh(products, count, which="LA", v0=start, ncv=3 * count + 20, maxiter=100)
    return np.linalg.eigh(products)


def leading_components(centred: Floats, count: int) -> tuple[Floats, Floats]:
    """The `count` largest squared singular values, and their loadings as series by components."""
    found = None
    if 60 * count < min(centred.shape):  # below this, forming the cross-products is as quick
        transposed = centred.flags.f_contiguous
        found = _lanczos(centred.T if transposed else centred, count)
    if found is None:
        transposed = centred.shape[0] < centred.shape[1]
        products = centred @ centred.T if transposed else centred.T @ centred
        squares, vectors = _eigenpairs(products, count)
        found = np.maximum(squares[::-1][:count], 0), vectors[:, ::-1][:, :count].copy()
    squares, vectors = found
    if not squares[-1] > SMALLEST_SAFE_RATIO * squares[0]:
        _, singular, rows = np.linalg.svd(centred, full_matrices=False)
        squares, vectors = singular[:count] ** 2, rows[:count].T.copy()
    elif transposed:
        vectors = centred.T @ vectors / np.sqrt(squares)
    return squares, vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(count)])
