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
        scores = np.ascontiguousarray(_scores(day.bar_returns / volatility).T)
        terms = np.zeros((stocks, LAGS + 1, bars))
        for lag in range(1, LAGS + 1):
            terms[:, lag - 1, lag:] = scores[:, :-lag]
        terms[:, LAGS], scored = _scores(day.returns / size).T, ~np.isnan(day.returns.T)
        sums, learned, parts = self.recall(day), 0, spans(bars, BARS_PER_FIT)
        before = np.empty((len(parts), *sums.shape))
        for number, (_, stop) in enumerate(parts):
            before[number] = sums
            # Only returns that have run their whole horizon are known.
            known = slice(learned, bars if stop == bars else max(stop - horizon + 1, 0))
            block = terms[:, :, known] * scored[:, None, known]
            sums *= SLOPE_DECAY ** (known.stop - learned)
            sums += block[:, :LAGS] @ block.mT / horizon
            learned = known.stop
        out = np.empty((bars, stocks))
        for (start, stop), slopes in zip(parts, _slopes(before), strict=True):
            out[start:stop] = (slopes[:, None] @ terms[:, :LAGS, start:stop])[:, 0].T
        self.keep(sums)
        return _without_gaps(out * size)


def _without_gaps(values: Floats) -> Floats:
    """In place. `nan_to_num` would look for infinities too, at several times the cost."""
    values[np.isnan(values)] = 0
    return values


def _scores(ratios: Floats) -> Floats:
    return _without_gaps(ratios.clip(-LARGEST_SCORE, LARGEST_SCORE))


def _slopes(sums: Floats) -> Floats:
    """Fits by stocks by LAGS, from each fit's sums."""
    gram, products, identity = sums[..., :LAGS], sums[..., LAGS:], np.eye(LAGS)
    prior = POOLED_PRIOR * max(sums.shape[1], 1) * identity
    pooled = np.linalg.solve(gram.sum(axis=1) + prior, products.sum(axis=1))[:, None]
    own = np.linalg.solve(gram + OWN_PRIOR * identity, products - gram @ pooled)
    return (pooled + own)[..., 0]
