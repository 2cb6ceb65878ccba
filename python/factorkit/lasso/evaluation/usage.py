"""Which stocks the LASSO uses as predictors, and for how long."""

from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from factorkit._display import Axes, Result, Summary, plots
from factorkit._kernels import Scheduler
from factorkit._typing import Ints
from factorkit.errors import InputError
from factorkit.lasso.evaluation.days import Labels, add_rows, map_days
from factorkit.lasso.intraday import DayForecasts, ForecastRun, as_run

MOST_USED_SHOWN = 5


def days_with_predictors(run: ForecastRun) -> Iterator[DayForecasts]:
    for day in run.days():
        if day.predictors is None:
            raise InputError("The predictors were not kept. Run again with keep_predictors=True.")
        yield day


def _uses(day: DayForecasts) -> Ints:
    """Each use, at any lag, as (target * assets + asset) * (bars + 1) + bar, in ascending order.

    So an unbroken run of bars is a run of consecutive numbers.
    """
    assert day.predictors is not None
    (bars, targets), assets = day.counts.shape, len(day.assets)
    kind: Any = np.uint32 if targets * assets * (bars + 1) < 2**32 else np.int64
    cells = np.arange(bars)[:, None] + np.arange(targets) * (assets * (bars + 1))
    keys = np.repeat(cells.astype(kind).ravel(), day.counts.ravel())
    keys += day.predictors.assets.astype(kind) * kind(bars + 1)
    keys.sort()
    return keys[_starts(keys, 0)]


def _starts(keys: Ints, step: int) -> Any:
    """Where a key is not the one before it plus `step`."""
    starts = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1] + step if step else keys[:-1], out=starts[1:])
    return starts


def count_users(day: DayForecasts) -> Ints:
    """Bars by assets: how many targets' forecasts for the bar use the asset."""
    bars, assets = len(day.index), len(day.assets)
    cells = assets * (bars + 1)
    counts = np.bincount(_uses(day) % cells, minlength=cells)
    return counts.reshape(assets, bars + 1)[:, :bars].T


class _DayUsage(NamedTuple):
    targets: pd.Index
    assets: pd.Index
    sizes: Ints  # forecasts, by their number of slopes
    lifetimes: Ints  # runs, by their length
    pairs: Ints  # target * assets + asset
    bars: Ints  # for each pair


def _day_usage(day: DayForecasts) -> _DayUsage:
    keys = _uses(day)
    (run_starts,) = np.nonzero(_starts(keys, 1))
    pairs = keys[run_starts] // (len(day.index) + 1)
    new_pair = _starts(pairs, 0)
    return _DayUsage(
        day.targets,
        day.assets,
        np.bincount(day.counts[~np.isnan(day.forecasts)]),
        np.bincount(np.diff(run_starts, append=len(keys))),
        pairs[new_pair],
        np.diff(run_starts[new_pair], append=len(keys)),
    )


def _mean(histogram: pd.Series) -> float:
    total = histogram.sum()
    return float(histogram.to_numpy() @ histogram.index.to_numpy() / total) if total else np.nan


@dataclass(frozen=True, eq=False, repr=False)
class PredictorUsage(Result):
    """How many predictors forecasts have, how long they last, and who uses whom.

    A stock predicts a target if any of its lags does, and it may predict itself. A lifetime is an
    unbroken run of bars; it ends at the close or at a missing forecast.
    """

    sizes: pd.Series  # the number of forecasts with each number of non-zero slopes
    lifetimes: pd.Series  # the number of runs of each length
    notes: tuple[str, ...]
    _pairs: Any  # sparse, targets by predictors
    _targets: pd.Index
    _assets: pd.Index
    _run: ForecastRun

    @property
    def mean_predictors(self) -> float:
        """Non-zero slopes per forecast."""
        return _mean(self.sizes)

    @property
    def mean_lifetime(self) -> float:
        return _mean(self.lifetimes)

    @property
    def survival(self) -> pd.Series:
        """The share of runs that last longer than each number of bars."""
        total = self.lifetimes.sum()
        return ((total - self.lifetimes.cumsum()) / total).rename("survival")

    @property
    def pairs(self) -> pd.DataFrame:
        """Who uses whom: the target, the predictor and the number of bars, most first."""
        cells = self._pairs.tocoo()
        order = np.argsort(-cells.data, kind="stable")
        columns = {
            "target": self._targets.take(cells.row[order]),
            "predictor": self._assets.take(cells.col[order]),
            "bars": cells.data[order],
        }
        return pd.DataFrame(columns)

    @property
    def uses(self) -> pd.Series:
        """For each stock, the number of forecasts that use it."""
        return pd.Series(self._pairs.sum(axis=0), self._assets, name="forecasts")

    def used_by_days(self) -> Iterator[pd.DataFrame]:
        """`used_by`, one session at a time."""
        for day in days_with_predictors(self._run):
            yield pd.DataFrame(count_users(day), day.index, day.assets)[~day.skipped]

    @property
    def used_by(self) -> pd.DataFrame:
        """Minutes by stocks: how many targets' forecasts for that minute use the stock."""
        return pd.concat(self.used_by_days())

    def summary(self) -> Summary:
        outlasting = self.survival[self.survival < 0.05]
        facts = {
            "Forecasts": self.sizes.sum(),
            "Predictors per forecast": self.mean_predictors,
            "Share with none": self.sizes.iloc[0] / self.sizes.sum(),
            "Runs": self.lifetimes.sum(),
            "Mean lifetime in bars": self.mean_lifetime,
            "Lifetime that under 5% exceed": outlasting.index[0] if len(outlasting) else np.nan,
        }
        tables = {"Most used": self.uses.nlargest(MOST_USED_SHOWN).to_frame()}
        return Summary("Predictors of the LASSO forecasts", facts, tables, self.notes)

    def plot(self, ax: Axes = None) -> Axes:
        """The share of runs that outlast each lifetime, on a log scale."""
        curve = self.survival[self.survival > 0].to_frame()
        ax = plots.lines(curve, title="Predictor lifetimes", ylabel="share lasting longer", ax=ax)
        if len(curve):
            ax.set_yscale("log")
        return ax


def predictor_usage(
    run: Any,
    *,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> PredictorUsage:
    """Describe the predictors behind a run of either LASSO, in memory or in its folder."""
    from scipy.sparse import csr_array

    run = as_run(run)
    scheduler, tasks = Scheduler(threads, executor, progress), zip(days_with_predictors(run))
    targets, assets, pairs = Labels(), Labels(), csr_array((1, 1), dtype=np.int64)
    sizes: Ints = np.zeros(1, np.int64)
    lifetimes: Ints = np.zeros(1, np.int64)
    for day in map_days(scheduler, _day_usage, tasks, run.sessions):
        sizes = add_rows(sizes, np.arange(len(day.sizes)), day.sizes)
        lifetimes = add_rows(lifetimes, np.arange(len(day.lifetimes)), day.lifetimes)
        rows, columns = np.divmod(day.pairs, len(day.assets))
        cells = targets.codes(day.targets)[rows], assets.codes(day.assets)[columns]
        pairs.resize(len(targets.known), len(assets.known))
        pairs += csr_array((day.bars, cells), shape=pairs.shape)
    if not sizes.any():
        raise InputError("This run has no forecasts. Its sessions must outlast window + lags bars.")
    return PredictorUsage(
        pd.Series(sizes, name="forecasts").rename_axis("predictors"),
        pd.Series(lifetimes, name="runs").rename_axis("bars"),
        tuple(run.notes),
        pairs,
        targets.known,
        assets.known,
        run,
    )
