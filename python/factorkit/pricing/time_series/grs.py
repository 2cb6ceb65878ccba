"""The test of Gibbons, Ross and Shanken (1989)."""

from typing import NamedTuple

import numpy as np

from factorkit._typing import Floats
from factorkit.regression.solver import ALIAS_TOLERANCE, least_squares

# Of an asset's size. Whether so small a residual is rounding error, only the asset itself can tell.
NEARLY_SPANNED = 100 * ALIAS_TOLERANCE


class GRS(NamedTuple):
    """Gibbons, Ross and Shanken's F test that every alpha is zero."""

    statistic: float
    pvalue: float
    df: tuple[int, int]


def grs_test(factors: Floats, returns: Floats) -> GRS:
    """For complete series by dates. Assets that the factors and the others span do not count."""
    from scipy.special import fdtrc

    # GRS is the F test of adding the assets to a regression of ones on the factors.
    ones = np.ones(returns.shape[1])
    narrow = least_squares(factors, ones)
    # Assets that nearly span the factors need the slow QR. Their residuals add just the same.
    basis = narrow.root.T @ factors
    residuals = returns @ basis.T @ basis
    np.subtract(returns, residuals, out=residuals)
    wide = least_squares([*basis, *residuals], ones)
    sizes = np.sqrt(np.vecdot(returns, returns))
    if (sizes * np.abs(wide.root.diagonal()[len(factors) :]) > 1 / NEARLY_SPANNED).any():
        wide = least_squares(np.vstack([factors, returns]), ones)
    added, left = int(wide.rank - narrow.rank), int(wide.nobs - wide.rank)
    with np.errstate(all="ignore"):
        gain = (narrow.residual_norm / wide.residual_norm) ** 2 - 1
        statistic = float(np.maximum(gain, 0) * left / added) if added else np.nan
    return GRS(statistic, float(fdtrc(added, left, statistic)), (added, left))
