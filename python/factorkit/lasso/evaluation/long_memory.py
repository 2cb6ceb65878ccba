"""What is known of each stock before each bar: its volatility, and how it follows its own lags."""

import numpy as np

from factorkit._kernels import kernels, spans
from factorkit._typing import Floats
from factorkit.lasso.evaluation.days import Day, Labels, add_rows

VOLATILITY_DECAY = 0.5 ** (1 / 60)  # a bar
SLOPE_DECAY = 0.5 ** (1 / 4000)
LAGS, LARGEST_SCORE, BARS_PER_FIT = 3, 3.0, 30
# Ridge penalties, as so many bars that show nothing. Less follows noise through a first day.
POOLED_PRIOR, OWN_PRIOR = 100, 1000


class _Memory:
    """Running sums by stock, which outlast nights and changes of universe."""

    def __init__(self, *shape: int) -> None:
        self._labels, self._sums = Labels(), np.zeros((0, *shape))

    def recall(self, day: Day) -> Floats:
        self._codes = self._labels.codes(day.targets)
        self._sums = add_rows(self._sums, self._codes, np.zeros(1))
        return self._sums[self._codes]

    def keep(self, sums: Floats) -> None:
        self._sums[self._codes] = sums


class Volatility(_Memory):
    def __init__(self) -> None:
        super().__init__(2)

    def before_each_bar(self, day: Day) -> Floats:
        """NaN until some stock has moved."""
        sums = np.empty((len(day.bars) + 1, 2, len(day.targets)))
        sums[0] = self.recall(day).T
        kernels.sum_decayed_squares(np.ascontiguousarray(day.bar_returns), VOLATILITY_DECAY, sums)
        self.keep(sums[-1].T)
        squares, counts = sums[:-1, 0], sums[:-1, 1]
        # One bar of a typical stock is added, or a stale price would have no volatility at all.
        moved = squares > 0
        with np.errstate(all="ignore"):
            logs = np.log(squares / counts, out=np.zeros(squares.shape), where=moved)
            typical = np.exp(logs.sum(axis=1) / moved.sum(axis=1))
        return np.sqrt((squares + typical[:, None]) / (counts + 1))


class LongAutoregression(_Memory):
    """An AR(3) of returns over their volatility, with each stock's slopes shrunk towards all's."""

    name = f"AR({LAGS}) with days of memory"

    def __init__(self) -> None:
        super().__init__(LAGS, LAGS + 1)  # X'X beside X'y

    def forecast(self, day: Day, volatility: Floats, horizon: int) -> Floats:
        bars, stocks = day.returns.shape
        size = volatility * np.sqrt(horizon)
        scores = _scores(day.bar_returns / volatility)
        terms = np.zeros((stocks, LAGS + 1, bars))
        for lag in range(1, LAGS + 1):
            terms[:, lag - 1, lag:] = scores[:-lag].T
        terms[:, LAGS], scored = _scores(day.returns / size).T, ~np.isnan(day.returns.T)
        sums, learned, out = self.recall(day), 0, np.empty((bars, stocks))
        for start, stop in spans(bars, BARS_PER_FIT):
            out[start:stop] = (_slopes(sums)[:, None] @ terms[:, :LAGS, start:stop])[:, 0].T
            # Only returns that have run their whole horizon are known.
            known = slice(learned, bars if stop == bars else max(stop - horizon + 1, 0))
            block = terms[:, :, known] * scored[:, None, known]
            sums *= SLOPE_DECAY ** (known.stop - learned)
            sums += block[:, :LAGS] @ block.transpose(0, 2, 1) / horizon
            learned = known.stop
        self.keep(sums)
        return np.nan_to_num(out * size, copy=False)


def _scores(ratios: Floats) -> Floats:
    return np.nan_to_num(np.clip(ratios, -LARGEST_SCORE, LARGEST_SCORE), copy=False)


def _slopes(sums: Floats) -> Floats:
    gram, products, identity = sums[:, :, :LAGS], sums[:, :, LAGS], np.eye(LAGS)
    prior = POOLED_PRIOR * max(len(sums), 1) * identity
    pooled = np.linalg.solve(gram.sum(axis=0) + prior, products.sum(axis=0))
    own = np.linalg.solve(gram + OWN_PRIOR * identity, (products - gram @ pooled)[:, :, None])
    return pooled + own[:, :, 0]
