"""New slopes from a block of bars, in stages that can be spread over the bars of the next block.

The answer depends on the block alone, and not on when or in what slices the work is done.
"""

import math
from collections.abc import Callable

import numpy as np

from factorkit._kernels import Scheduler, kernels, spans
from factorkit._typing import Bools, Floats
from factorkit.lasso.intraday.online.state import BLOCK, FEATURES, FITTED, NEXT, Arrays
from factorkit.lasso.intraday.outcomes import over_horizon
from factorkit.lasso.intraday.settings import OnlineSettings

# Chosen on the early days of US, Binance and Xetra minutes; see benchmarks/studies/online.py.
CLIP = 4.0  # of an outcome, in its scale
POOLED_RIDGE, OWN_RIDGE = 5_000.0, 2_500.0  # in bars
PRIOR_STOCKS = 4  # the weight of OWN_RIDGE against what the stocks show of their differences
DOUBT = 30.0  # the weight of the first gain against the record, in squared forecasts
LARGEST_GAIN = 1.5
OWN, MARKET = 0, 16  # the features that hold a stock's last score and twice the market's
THRESHOLD_MARGIN = 0.5  # above sqrt(2 log P), which lets in a false predictor for one stock in four
PEER_THRESHOLD, LEAST_PEER_CORRELATION, PEER_RIDGE = 2.0, 0.03, 20.0

PEERS_PER_BLOCK, LONGEST_PEER_WAIT = 256, 8  # stocks, blocks: peers change slowly and cost much
CACHED_CELLS = 65_536  # the descent reads the products while they are still in the cache
THREAD_CELLS = 400_000  # a smaller slice of the products does not pay for waking a thread


class OnlineLesson:
    """The learning from the BLOCK forecasts whose outcomes were complete after `bars` bars."""

    def __init__(self, arrays: Arrays, settings: OnlineSettings, bars: int) -> None:
        self.arrays, self.settings, self.bars, self.ticks = arrays, settings, bars, 0
        self.stocks, self.series = arrays["cross"].shape
        self.decay = 0.5 ** (BLOCK / settings.half_life)
        self.span = np.arange(bars - BLOCK - settings.horizon + 1, bars) % len(arrays["scores"])
        self.rows = self.span[:BLOCK]
        self.scores = arrays["scores"][self.rows]
        self.errors = np.empty((BLOCK, self.stocks), np.float32)
        self.spreads = np.empty((self.stocks, FEATURES, FEATURES), np.float32)
        for name in FITTED:
            arrays[NEXT + name] = arrays[name].copy()

    def advance(self, ticks: int, scheduler: Scheduler) -> None:
        """Do the work that is due after `ticks` of the BLOCK bars."""
        start = 0
        for stage, length, size, before in self._stages():
            done, due = (min(max(each - start, 0), length) for each in (self.ticks, ticks))
            start += length
            if done < due:
                if done == 0 and before is not None:
                    before()
                self._run(stage, size * done // length, size * due // length, scheduler)
        self.ticks = max(self.ticks, ticks)

    def _stages(self) -> list[tuple[Callable[[slice], None], int, int, Callable[[], None] | None]]:
        """Each with its share of the ticks, its number of rows, and what must come before it."""
        return [
            (self._add_moments, 2, self.stocks, None),
            (self._fit_dense, 4, self.stocks, self._pool),
            (self._add_gram, 2, self.series, self._fit_prior),
            (self._fit_sparse, 5, self.stocks, self._count_series),
            (self._fit_peers, 3, self.stocks, None),
        ]

    def _run(self, stage: Callable[[slice], None], start: int, stop: int, pool: Scheduler) -> None:
        pieces = min(pool.threads, (stop - start) * self.series // THREAD_CELLS)
        if pieces < 2:
            stage(slice(start, stop))
            return
        cuts = spans(stop - start, -(-(stop - start) // pieces))
        tasks = [(slice(start + first, start + last),) for first, last in cuts]
        for _ in pool.map(stage, tasks, seconds_each=1.0, label="Learning"):
            pass

    def _outcomes(self, stocks: slice) -> Floats:
        """In units of the scale at the time of the forecast; NaN where there is none."""
        arrays, horizon = self.arrays, self.settings.horizon
        returns = arrays["returns"][self.span, :, stocks]
        outcomes = over_horizon(returns[:, 0], horizon, returns[:, 1], self.settings.log)[:BLOCK]
        sessions, scales = arrays["sessions"][self.span], arrays["parts"][self.rows, 0, stocks]
        known = (sessions[:BLOCK] == sessions[horizon - 1 :])[:, None] & (scales > 0)
        with np.errstate(over="ignore"):
            outcomes = outcomes / np.where(known, scales, np.nan)
        return np.ascontiguousarray(np.clip(outcomes, -CLIP, CLIP))

    def _add_moments(self, stocks: slice) -> None:
        arrays, outcomes = self.arrays, self._outcomes(stocks)
        fitted, dense = (arrays["parts"][self.rows, part, stocks] for part in (1, 2))
        moments = arrays["moments"][stocks]
        kernels.online_moments(
            arrays["features"], self.rows, stocks.start, outcomes, self.decay, moments
        )
        known = ~np.isnan(outcomes)
        outcomes = np.where(known, outcomes, 0.0)
        self.errors[:, stocks] = (outcomes - dense) * known
        products = np.stack([fitted * outcomes, fitted * fitted * known], axis=1)
        record = arrays["record"][:, stocks]
        record[:] = self.decay * record + products.sum(axis=0)

    def _pool(self) -> None:
        """The slopes that all stocks share, and by how much the dense forecasts have come true."""
        arrays, overlap = self.arrays, self.settings.horizon
        total = arrays["moments"].sum(axis=0, dtype=np.float64)
        ridge = overlap * POOLED_RIDGE * np.eye(FEATURES)
        arrays[NEXT + "shared"][:] = self.mean = np.linalg.solve(total[:-1] + ridge, total[-1])
        prior = (
            arrays["prior"] if arrays["prior"][0, 0] else np.eye(FEATURES) / (overlap * OWN_RIDGE)
        )
        self.precision: np.ndarray = np.linalg.inv(prior)
        # Running sums keep their order, so stocks without a return change no bit.
        hits, squares = arrays["record"].cumsum(axis=1)[:, -1] / overlap
        gain = (hits + DOUBT * self._first_gain(total)) / (squares + DOUBT)
        arrays[NEXT + "gain"][0] = min(max(gain, 0), LARGEST_GAIN)

    def _first_gain(self, total: Floats) -> float:
        """Stocks that move together repeat one piece of evidence, so their fit is trusted less."""
        if (stocks := np.count_nonzero(self.arrays["moments"][:, OWN, OWN])) < 2:
            return 1.0
        common = total[MARKET, MARKET] / (4 * total[OWN, OWN])
        correlation = (stocks * common - 1) / (stocks - 1)
        return (1 - min(max(correlation, 0), 1)) ** 2

    def _fit_dense(self, stocks: slice) -> None:
        moments, dense = self.arrays["moments"][stocks], self.arrays[NEXT + "dense"][stocks]
        kernels.online_posterior(moments, self.mean, self.precision, dense, self.spreads[stocks])

    def _fit_prior(self) -> None:
        """One EM step for the covariance of the stocks' slopes around the shared ones."""
        total = self.spreads.sum(axis=0, dtype=np.float64)
        total = (total + total.T) / 2
        total += PRIOR_STOCKS / (self.settings.horizon * OWN_RIDGE) * np.eye(FEATURES)
        stocks = np.count_nonzero(self.arrays["moments"][:, OWN, OWN])
        self.arrays["prior"][:] = total / (stocks + PRIOR_STOCKS)

    def _add_gram(self, series: slice) -> None:
        left = np.ascontiguousarray(self.scores[:, series])
        kernels.online_products(left, self.scores, self.decay, self.arrays["gram"][series])

    def _count_series(self) -> None:
        seen = self.arrays["gram"].diagonal() > 0
        usual = math.sqrt(2 * math.log(max(int(seen.sum()), 2))) + THRESHOLD_MARGIN
        self.arrays[NEXT + "threshold"][0] = self.settings.threshold or usual
        ranks = np.cumsum(seen[: self.stocks])
        wait = min(1 + ranks[-1] // PEERS_PER_BLOCK, LONGEST_PEER_WAIT)
        self.due: Bools = seen[: self.stocks] & ((ranks + self.bars // BLOCK) % wait == 0)

    def _fit_sparse(self, stocks: slice) -> None:
        arrays, squares = self.arrays, self.scores**2
        threshold = float(arrays[NEXT + "threshold"][0])
        for start, stop in spans(stocks.stop - stocks.start, max(CACHED_CELLS // self.series, 64)):
            rows = slice(stocks.start + start, stocks.start + stop)
            cross, variances = arrays["cross"][rows], arrays["variances"][rows]
            errors = np.ascontiguousarray(self.errors[:, rows])
            kernels.online_products(errors, self.scores, self.decay, cross)
            kernels.online_products(errors**2, squares, self.decay**2, variances)
            fitted = arrays[NEXT + "places"][rows], arrays[NEXT + "slopes"][rows]
            kernels.online_descend(arrays["gram"], cross, variances, threshold, 1, *fitted)

    def _fit_peers(self, stocks: slice) -> None:
        bars = BLOCK * (1 - self.decay ** (self.bars // BLOCK)) / (1 - self.decay)
        least = max(PEER_THRESHOLD / math.sqrt(bars), LEAST_PEER_CORRELATION)
        due = stocks.start + np.flatnonzero(self.due[stocks])
        fitted = self.arrays[NEXT + "peer_places"], self.arrays[NEXT + "peer_slopes"]
        kernels.online_peers(self.arrays["gram"], due, least, PEER_RIDGE, *fitted)
