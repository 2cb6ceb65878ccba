"""Chinco, Clark-Joseph and Ye's regressions of returns on forecasts, by stock and period."""

from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd

from factorkit._kernels import spans
from factorkit._typing import Floats, Ints, Notes
from factorkit.errors import Note
from factorkit.lasso.evaluation.days import FLAT, Labels

SLOPES = ["Intercept", "forecast_alone", "benchmark_alone", "forecast_joint", "benchmark_joint"]
FITS = ["adj_r2_forecast", "adj_r2_benchmark", "adj_r2_both", "gain"]
GROUPS_PER_FIT = 200  # a fit of fewer takes about as long
FEWEST_BARS = 4  # the adjusted R² of three coefficients needs one more


class ForecastMoments(NamedTuple):
    """Of the return, the forecast and the benchmark, on the bars that have all three.

    Arrays are stocks by 2: first with equal weights, then with the squared return as the weight.
    """

    counts: Floats
    means: Floats  # by 3
    products: Floats  # by 3 by 3, centred

    @classmethod
    def empty(cls, stocks: int) -> "ForecastMoments":
        return cls(np.zeros((stocks, 2)), np.zeros((stocks, 2, 3)), np.zeros((stocks, 2, 3, 3)))

    def spread_out(self, codes: Ints, stocks: int) -> "ForecastMoments":
        out = self.empty(stocks)
        for zeros, own in zip(out, self, strict=True):
            zeros[codes] = own
        return out

    def merged(self, later: "ForecastMoments") -> "ForecastMoments":
        earlier = self.spread_out(np.arange(len(self.counts)), len(later.counts))
        counts, step = earlier.counts + later.counts, later.means - earlier.means
        share = later.counts / np.where(counts > 0, counts, 1)
        between = (earlier.counts * share)[..., None, None] * step[..., None] * step[..., None, :]
        means = earlier.means + share[..., None] * step
        return ForecastMoments(counts, means, earlier.products + later.products + between)


def forecast_moments(values: Floats, scored: np.ndarray) -> ForecastMoments:
    """`values` is 3 by bars by stocks, with zeros where a bar is not `scored`."""
    out = ForecastMoments.empty(values.shape[2])
    for part in (slice(*span) for span in spans(values.shape[2], 64)):  # stays in the cache
        block = np.ascontiguousarray(values[:, :, part].transpose(2, 0, 1))
        for kind, weights in enumerate([scored[:, part].T.astype(float), block[:, 0] ** 2]):
            out.counts[part, kind] = counts = weights.sum(axis=1)
            means = block @ weights[:, :, None] / np.where(counts > 0, counts, 1)[:, None, None]
            out.means[part, kind], centred = means[:, :, 0], block - means
            out.products[part, kind] = (centred * weights[:, None]) @ centred.transpose(0, 2, 1)
    return out


def _adjusted(own: Floats, rival: Floats, both: Floats, n: Floats) -> list[Floats]:
    fits = [1 - (1 - r2) * (n - 1) / (n - terms) for r2, terms in ((own, 2), (rival, 2), (both, 3))]
    return [*fits, fits[2] - fits[1]]


def _regress(moments: ForecastMoments, omitted: Counter[str]) -> tuple[Ints, Floats, Floats]:
    """The groups whose regressions exist, their SLOPES and FITS, and the FITS of sign flips."""
    counts, means, products = (each[:, 0] for each in moments)
    spreads = np.sqrt(np.diagonal(products, 0, 1, 2) / np.maximum(counts, 1)[:, None])
    flat = spreads <= FLAT * np.abs(means)
    scaled = products / spreads[:, :, None] / spreads[:, None, :] / counts[:, None, None]
    kept = counts > 0
    for reason, fails in {
        f"under {FEWEST_BARS} forecasts": counts < FEWEST_BARS,
        "constant returns": flat[:, 0],
        "a constant forecast": flat[:, 1],
        "a constant benchmark": flat[:, 2],
        "a forecast collinear with the benchmark": np.abs(scaled[:, 1, 2]) > 1 - FLAT,
    }.items():
        omitted[reason] += int(np.count_nonzero(kept & fails))
        kept &= ~fails
    n, spreads, scaled = counts[kept], spreads[kept], scaled[kept]
    own, rival, mutual = scaled[:, 0, 1], scaled[:, 0, 2], scaled[:, 1, 2]
    own_joint = (own - mutual * rival) / (1 - mutual**2)
    rival_joint = (rival - mutual * own) / (1 - mutual**2)
    fits = _adjusted(own**2, rival**2, own * own_joint + rival * rival_joint, n)
    slopes = [spreads[:, 0] * slope for slope in (own, rival, own_joint, rival_joint)]

    # Over all flips, the product of two covariances with the return has the mean sum(r² f b).
    squares, weighted_means, weighted = (each[kept, 1] for each in moments)
    step = (weighted_means - means[kept]) / spreads
    flipped = weighted / spreads[:, :, None] / spreads[:, None, :] / squares[:, None, None]
    flipped += step[:, :, None] * step[:, None, :]
    own, rival, cross = (flipped[:, a, b] / (n - 1) for a, b in ((1, 1), (2, 2), (1, 2)))
    null = _adjusted(own, rival, (own + rival - 2 * mutual * cross) / (1 - mutual**2), n)
    table = np.column_stack([means[kept, 0], *slopes, *fits])
    return np.flatnonzero(kept), table, np.column_stack(null)


class GroupFits:
    """Takes each stretch of bars in turn, and keeps only sums unless told to keep the groups."""

    def __init__(self, keep: bool) -> None:
        self.count, self.omitted = 0, Counter[str]()
        self._keep, self._labels = keep, Labels()
        self._totals, self._null_totals = np.zeros(len(SLOPES + FITS)), np.zeros(len(FITS))
        self._groups: list[tuple[Ints, Ints, Floats, Floats]] = []
        self._periods: list[Hashable] = []
        self._waiting: list[ForecastMoments] = []  # of the latest periods

    def add(self, period: Hashable, targets: pd.Index, moments: ForecastMoments) -> None:
        moments = moments.spread_out(self._labels.codes(targets), len(self._labels.known))
        if self._waiting and self._periods[-1] == period:
            self._waiting[-1] = self._waiting[-1].merged(moments)
            return
        if len(self._waiting) * len(moments.counts) >= GROUPS_PER_FIT:
            self._fit_waiting()
        self._periods.append(period)
        self._waiting.append(moments)

    def _fit_waiting(self) -> None:
        waiting, self._waiting = self._waiting, []
        moments = ForecastMoments(*map(np.concatenate, zip(*waiting, strict=True)))
        kept, values, null = _regress(moments, self.omitted)
        self.count += len(kept)
        self._totals += values.sum(axis=0)
        self._null_totals += null.sum(axis=0)
        if self._keep:
            sizes = [len(each.counts) for each in waiting]
            periods = np.arange(len(self._periods) - len(sizes), len(self._periods)).repeat(sizes)
            stocks = np.concatenate([np.arange(size) for size in sizes])
            self._groups.append((periods[kept], stocks[kept], values, moments.counts[kept, 0]))

    def _table(self) -> pd.DataFrame:
        periods, stocks, values, counts = map(np.concatenate, zip(*self._groups, strict=True))
        keys = [pd.Index(self._periods, tupleize_cols=False)[periods], self._labels.known[stocks]]
        index = pd.MultiIndex.from_arrays(keys, names=["period", "stock"])
        return pd.DataFrame(values, index, SLOPES + FITS).assign(forecasts=counts.astype(int))

    def results(self, notes: Notes) -> tuple[pd.Series, pd.Series, pd.DataFrame | None]:
        """The means over groups, those of the fits under sign flips, and the groups."""
        self._fit_waiting()
        if omitted := +self.omitted:
            reasons = ", ".join(f"{count:,} with {reason}" for reason, count in omitted.items())
            text = f"Groups left out of the paper's regressions: {reasons}."
            notes.append(Note(text, "groups-dropped", omitted.total()))
        return (
            pd.Series(self._totals / (self.count or np.nan), SLOPES + FITS),
            pd.Series(self._null_totals / (self.count or np.nan), FITS, name="sign_flips"),
            self._table() if self._groups else None,
        )
