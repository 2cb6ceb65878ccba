"""The mean of each of many series with gaps, its standard error and its t statistic."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from factorkit._kernels import spans
from factorkit._typing import Bools, Floats, Ints
from factorkit.inference.estimates import estimates_table, t_ratios, two_sided_pvalues
from factorkit.inference.long_run import long_run_covariance
from factorkit.inference.options import Errors

CELLS_PER_BLOCK = 40_000  # a block's few temporaries stay in the cache


class MeanErrors(NamedTuple):
    """One value per series. An error is NaN where fewer than two periods were observed."""

    means: Floats
    std_errors: Floats
    counts: Ints  # periods observed; t statistics have counts - 1 degrees of freedom
    lags: Floats  # the Newey-West lag, or Andrews' bandwidth
    description: str

    @property
    def tstats(self) -> Floats:
        return t_ratios(self.means, self.std_errors)

    @property
    def pvalues(self) -> Floats:
        return two_sided_pvalues(self.tstats, self.counts - 1)

    def tidy(self, labels: pd.Index, level: float = 0.95) -> pd.DataFrame:
        return estimates_table(self.means, self.std_errors, self.counts - 1, labels, level)


def _centred(series: Floats) -> tuple[Floats, Floats, Floats, Bools]:
    """Each row's mean and largest deviation, the deviations in that unit, and where they are."""
    seen = np.isfinite(series)
    first = series[np.arange(len(series)), seen.argmax(axis=1), None]
    deviations = np.where(seen, series - first, 0.0)  # exactly zero for a constant
    shift = deviations.sum(axis=1, keepdims=True) / np.count_nonzero(seen, axis=1, keepdims=True)
    deviations -= np.nan_to_num(shift)
    deviations *= seen
    scales = np.abs(deviations).max(axis=1, keepdims=True)
    deviations /= np.where(scales > 0, scales, 1.0)
    return (first + shift)[:, 0], scales[:, 0], np.nan_to_num(deviations, copy=False), seen


def factor_power(errors: Errors) -> int:
    """For a mean, each kind's small-sample factor is T / (T - 1) to this power."""
    return {"hc0": 0, "hc2": 1, "hc3": 2}.get(errors.kind, int(errors.small_sample))


def _for_means(errors: Errors) -> Errors:
    return errors if errors.is_long_run else Errors("newey-west", lags=0)


def mean_errors(values: Floats, errors: Errors, ordinals: Ints | None = None) -> MeanErrors:
    """For `values` of periods by series (a vector is one series), with NaN for gaps.

    `ordinals` numbers the periods by calendar, as `Panel.ordinals` does; by default the rows are
    consecutive. A lag always means a distance by calendar.
    """
    series = np.atleast_2d(np.asarray(values).T)
    means, std_errors, lags = np.full((3, len(series)), np.nan)
    counts = np.zeros(len(series), np.int64)
    blocks = spans(len(series), CELLS_PER_BLOCK // series.shape[1] + 1) if series.size else ()
    with np.errstate(all="ignore"):
        for rows in (slice(*block) for block in blocks):
            means[rows], scales, scores, seen = _centred(np.ascontiguousarray(series[rows], float))
            sums, lags[rows] = long_run_covariance(
                scores[:, None], seen, _for_means(errors), ordinals
            )
            counts[rows] = np.count_nonzero(seen, axis=1)
            std_errors[rows] = scales * (np.sqrt(np.maximum(sums[:, 0, 0], 0)) / counts[rows])
        std_errors *= (counts / (counts - 1)) ** (factor_power(errors) / 2)
    std_errors[counts < 2] = lags[counts < 2] = np.nan
    return MeanErrors(means, std_errors, counts, lags, errors.describe(lags))


def mean_covariance(values: Floats, errors: Errors, ordinals: Ints | None = None) -> Floats:
    """The covariance of those means, whose diagonal is the squares of `mean_errors`' errors.

    Each series may have its own lag, so the correlations are taken at one lag for all.
    """
    std_errors = mean_errors(values, errors, ordinals).std_errors
    with np.errstate(all="ignore"):
        _, _, scores, seen = _centred(np.atleast_2d(np.asarray(values, float).T))
        joint = replace(_for_means(errors), prewhiten=False)
        any_seen = np.atleast_2d(seen.any(axis=0))
        (sums,), _ = long_run_covariance(scores[None], any_seen, joint, ordinals)
        scales = std_errors / np.sqrt(np.where(sums.diagonal() > 0, sums.diagonal(), 1.0))
        return sums * scales * scales[:, None]
