"""The online LASSO on arrays. The live and the batch calls both go through `observe`."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from factorkit._kernels import Scheduler, kernels
from factorkit._typing import Floats, Ints
from factorkit.lasso.intraday.online.learning import OnlineLesson
from factorkit.lasso.intraday.online.state import (
    BLOCK,
    FITTED,
    NEXT,
    Arrays,
    blank_arrays,
    rearranged,
)
from factorkit.lasso.intraday.results import Predictors, Status
from factorkit.lasso.intraday.settings import OnlineSettings

LONGEST_GAP = 5  # further skipped bars are passed over, so that an outage costs no time or memory
HALTED = 10  # bars without a return, as in the kernel
WEIGHT, SCALE, SILENCE = 3, 7, 8  # columns of the kernel's memory


class Outlook(NamedTuple):
    """The forecasts of a few bars under one set of slopes. Arrays are bars by stocks."""

    forecasts: Floats
    dense: Floats  # their dense part
    status: Ints
    threshold: float
    multipliers: Floats  # from a stock's score to its return
    units: Floats  # bars by series, from a value to its score; NaN where there was none
    places: Ints
    slopes: Floats

    def spelled_out(self, stocks: Ints) -> tuple[Ints, Predictors]:
        """How many predictors each forecast of `stocks` has, and all of them in turn."""
        owners, slots = np.nonzero(self.slopes[stocks])
        rows = stocks[owners]
        places = self.places[rows, slots]
        coefs = self.multipliers[:, rows] * self.slopes[rows, slots] * self.units[:, places]
        bars, links = np.nonzero(np.abs(coefs) > 0)
        shape = len(coefs), len(stocks)
        counts = np.bincount(bars * len(stocks) + owners[links], minlength=math.prod(shape))
        lags = np.ones(len(links), np.int16)
        return counts.reshape(shape), Predictors(places[links], lags, coefs[bars, links])


class OnlineModel:
    """Slopes change after every BLOCK bars, to those learnt from the block before."""

    def __init__(self, settings: OnlineSettings, arrays: Arrays, bars: int = 0) -> None:
        """Given `bars`, the arrays are those of a model that has finished its lesson."""
        self.settings, self.arrays, self.bars = settings, arrays, bars
        self._block = bars // BLOCK
        self._lesson: OnlineLesson | None = None

    @classmethod
    def blank(cls, settings: OnlineSettings, stocks: int, series: int) -> "OnlineModel":
        return cls(settings, blank_arrays(stocks, series, settings.horizon))

    def learn(self, scheduler: Scheduler, *, ahead: bool = False) -> None:
        """Do the learning that is due before the next bar; with `ahead`, all that can be done."""
        if self.bars // BLOCK > self._block:
            if self._lesson is not None:
                self._lesson.advance(BLOCK, scheduler)
            self.arrays |= {name: self.arrays[NEXT + name] for name in FITTED}
            self._lesson = OnlineLesson(self.arrays, self.settings, self.bars)
            self._block += 1
        if self._lesson is not None:
            self._lesson.advance(BLOCK if ahead else self.bars % BLOCK + 1, scheduler)

    def rearranged(self, stocks: int, sources: Ints, scheduler: Scheduler) -> "OnlineModel":
        """For other series, given where each one is now; -1 for a new one."""
        self.learn(scheduler, ahead=True)
        arrays = rearranged(self.arrays, stocks, sources, self.settings.horizon)
        return OnlineModel(self.settings, arrays, self.bars)

    def start_session(self) -> Outlook:
        """Forget the latest returns, and so forecast no move."""
        arrays, row = self.arrays, self.bars % len(self.arrays["scores"])
        arrays["recent"][:] = arrays["market"][:2] = 0
        arrays["features"][row] = arrays["scores"][row] = arrays["parts"][row, 1:] = 0
        arrays["sessions"][row] += 1
        return self.no_move()

    def no_move(self) -> Outlook:
        """The forecasts of a session's first bar."""
        arrays = self.arrays
        memory = arrays["memory"][: len(arrays["recent"])]
        status = np.select(
            [memory[:, WEIGHT] == 0, memory[:, SILENCE] >= HALTED, memory[:, SCALE] == 0],
            [Status.WARMING_UP, Status.MISSING, Status.CONSTANT],
        ).astype(np.int8)[None]
        zeros = np.where(status >= Status.WARMING_UP, np.nan, 0.0)
        units = np.full((1, len(arrays["memory"])), np.nan)
        return Outlook(
            zeros, zeros, status, np.nan, zeros, units, arrays["places"], arrays["slopes"]
        )

    def observe(self, values: Floats, entries: Floats, scheduler: Scheduler) -> Iterator[Outlook]:
        """Take bars of the series, and forecast the bar after each.

        `entries` are the stocks' returns from where the target starts: the last close or the open.
        """
        start = 0
        while start < len(values):
            bars = slice(start, start := min(start + BLOCK - self.bars % BLOCK, len(values)))
            self.learn(scheduler, ahead=bars.stop - bars.start > 1)
            yield self._forecast(np.ascontiguousarray(values[bars]), entries[bars])

    def _forecast(self, values: Floats, entries: Floats) -> Outlook:
        arrays, (bars, stocks) = self.arrays, entries.shape
        returns, sessions = arrays["returns"], arrays["sessions"]
        for bar in range(bars):  # for one live bar, far quicker than an array of rows
            row = (self.bars + bar) % len(sessions)
            returns[row, 0], returns[row, 1] = values[bar, :stocks], entries[bar]
            sessions[(row + 1) % len(sessions)] = sessions[row]
        shown, units = np.empty((bars, 3, stocks)), np.empty(values.shape)
        status = np.empty((bars, stocks), np.int8)
        kernels.online_observe(
            values,
            arrays["memory"],
            arrays["recent"],
            arrays["market"],
            arrays["dense"],
            float(arrays["gain"][0]),
            arrays["peer_places"],
            arrays["peer_slopes"],
            arrays["places"],
            arrays["slopes"],
            math.sqrt(self.settings.horizon),
            (self.bars + 1) % len(sessions),
            arrays["features"],
            arrays["scores"],
            arrays["parts"],
            shown,
            units,
            status,
        )
        self.bars += bars
        threshold, fitted = arrays["threshold"][0] or np.nan, (arrays["places"], arrays["slopes"])
        return Outlook(shown[:, 0], shown[:, 1], status, threshold, shown[:, 2], units, *fitted)
