"""Each row's log-likelihood and its derivatives, for the models of limited outcomes.

Every model is written in parameters in which its log-likelihood is concave.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from factorkit._typing import Floats

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
FAR_TAIL = -20.0


class Rows(NamedTuple):
    """Derivatives are with respect to a row's index and, if the model has one, the precision."""

    loglik: Floats
    slope: Floats
    curvature: Floats  # minus the second derivative
    precision: tuple[Floats, Floats, Floats] | None = None  # slope, cross curvature, curvature


Family = Callable[[Floats, float], Rows]


def normal_cdf(z: Floats) -> Floats:
    from scipy.special import ndtr

    return ndtr(z)


def normal_density(z: Floats) -> Floats:
    return np.exp(-0.5 * z * z - LOG_ROOT_TWO_PI)


def logistic_cdf(z: Floats) -> Floats:
    return 1 / (1 + np.exp(-z))


CDFS = {"probit": normal_cdf, "logit": logistic_cdf}


def _log_normal_cdf(z: Floats) -> Rows:
    cdf = normal_cdf(z)
    log_cdf, hazard = np.log(cdf), normal_density(z) / cdf
    curvature = hazard * (z + hazard)
    if len(far := np.flatnonzero(z < FAR_TAIL)):
        from scipy.special import erfcx, log_ndtr

        log_cdf[far] = log_ndtr(z[far])
        hazard[far] = math.sqrt(2 / math.pi) / erfcx(-z[far] / math.sqrt(2))
        inverse_square = z[far] ** -2.0  # z + hazard cancels, so take the asymptotic series
        curvature[far] = np.polyval([-6354, 518, -50, 6, -1, 1], inverse_square)
    return Rows(log_cdf, hazard, curvature)


def _log_logistic_cdf(z: Floats) -> Rows:
    odds = np.exp(-np.abs(z))
    likelier = 1 / (1 + odds)
    rarer = odds * likelier
    return Rows(np.minimum(z, 0) - np.log1p(odds), logistic_cdf(-z), rarer * likelier)


def binary(y: Floats, link: str) -> Family:
    signs = 2 * y - 1
    log_cdf = _log_normal_cdf if link == "probit" else _log_logistic_cdf

    def rows(index: Floats, _: float) -> Rows:
        loglik, slope, curvature, _unused = log_cdf(signs * index)
        slope *= signs
        return Rows(loglik, slope, curvature)

    return rows


def censored(y: Floats, side: Floats) -> Family:
    """In beta / sigma and 1 / sigma. `side` is -1 or 1 where `y` is a lower or upper limit."""
    outer = np.flatnonzero(side)
    inner, signs = (side == 0).astype(np.float64), side[outer]

    def rows(index: Floats, precision: float) -> Rows:
        slope = precision * y - index
        loglik = np.log(precision) - LOG_ROOT_TWO_PI - 0.5 * slope * slope
        curvature = np.ones(len(y))
        tail = _log_normal_cdf(-signs * slope[outer])
        loglik[outer], slope[outer], curvature[outer] = tail[0], signs * tail[1], tail[2]
        cross = -curvature * y
        extra = (inner / precision - slope * y, cross, inner / precision**2 - cross * y)
        return Rows(loglik, slope, curvature, extra)

    return rows


def truncated(y: Floats, lower: Floats, upper: Floats) -> Family:
    """In beta / sigma^2 and 1 / sigma^2, the natural parameters of an exponential family."""
    from scipy.special import log_ndtr

    def rows(index: Floats, precision: float) -> Rows:
        mean, sigma = index / precision, 1 / np.sqrt(precision)
        low, high, z = (lower - mean) / sigma, (upper - mean) / sigma, (y - mean) / sigma
        # The mass between the limits is taken in the lower tail, where it keeps its digits.
        log_mass = log_ndtr(np.minimum(high, -low))
        if np.isfinite(far := np.minimum(low, -high)).any():
            log_mass += np.log(-np.expm1(log_ndtr(far) - log_mass))
        edges = np.zeros((4, len(y)))  # z^j times the density, at the lower less the upper limit
        for sign, limit in ((1, low), (-1, high)):
            if (finite := np.isfinite(limit)).any():
                term = sign * np.exp(-0.5 * limit * limit - LOG_ROOT_TWO_PI - log_mass)
                factor = np.where(finite, limit, 0.0)
                for edge in edges:
                    edge += term
                    term *= factor
        first, second = edges[0], 1 + edges[1]
        third, fourth = 2 * first + edges[2], 3 * second + edges[3]
        slope, variance = sigma * (z - first), sigma**2 * (second - first**2)
        skew = 0.5 * sigma**3 * (third - first * second)
        extra = (
            -mean * slope - 0.5 * sigma**2 * (z * z - second),
            -mean * variance - skew,
            mean * (mean * variance + 2 * skew) + 0.25 * sigma**4 * (fourth - second**2),
        )
        loglik = -0.5 * z * z - log_mass - (LOG_ROOT_TWO_PI + np.log(sigma))
        return Rows(loglik, slope, variance, extra)

    return rows
