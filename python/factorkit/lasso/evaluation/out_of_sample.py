"""`evaluate_forecasts`: the verdict on a forecast, beside the paper's own regressions."""

import os
from collections.abc import Hashable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal, NamedTuple, Unpack, get_args

import numpy as np
import pandas as pd

from factorkit._checks import check_option
from factorkit._display import Axes, plots
from factorkit._kernels import Scheduler
from factorkit._typing import Bools, Floats, Notes, Table
from factorkit.errors import InputError, Note
from factorkit.inference import ErrorOptions, RegressionResult, read_errors, takes_error_options
from factorkit.lasso.evaluation import verdict
from factorkit.lasso.evaluation.benchmarks import BenchmarkForecasts, DayModel, read_model
from factorkit.lasso.evaluation.clock import DAY, trading_days
from factorkit.lasso.evaluation.days import (
    Day,
    ForecastSource,
    MinuteTable,
    as_source,
    chosen_bars,
    holds_forecasts,
    map_days,
    open_returns,
    pick,
)
from factorkit.lasso.evaluation.group_fits import (
    FITS,
    SLOPES,
    ForecastMoments,
    GroupFits,
    forecast_moments,
)
from factorkit.lasso.evaluation.long_memory import LongAutoregression, Volatility
from factorkit.lasso.intraday.bars import Bars
from factorkit.lasso.intraday.sessions import instants

Benchmark = Literal["long-ar", "ar", "bic"]
Period = Literal["day", "month", "all"]
BARS_PER_MONTH = 390 * 21


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ForecastEvaluation(RegressionResult):
    """Whether a forecast beats zero and a benchmark, out of sample.

    `params` holds the terms of `paper` and then those of `verdict`. Only the latter have standard
    errors. `nobs` counts the groups (stock-days or stock-months) of the paper's regressions.

    Attributes:
        oos_r_squared: 1 - sum((r - f)²) / sum(r²) over all bars, for "forecast" and "benchmark".
        error_reduction: by bar, how far the squared errors of the "forecast" and the "benchmark"
            fall below those of zero, as shares of zero's total. They add up to `oos_r_squared`.
        forecast_count: the bars, over all stocks, with both forecasts and a return.
        sign_flips: the paper's fits, on average, with the returns' signs flipped at random.
        omitted: groups left out, by reason.
        groups: each group's own figures, if they were kept.
    """

    benchmark: str
    covariance: pd.DataFrame
    oos_r_squared: pd.Series
    error_reduction: pd.DataFrame
    forecast_count: int
    by: Period
    sign_flips: pd.Series
    omitted: Mapping[str, int]
    groups: pd.DataFrame | None

    @property
    def verdict(self) -> pd.DataFrame:
        """The fall in squared error and the slope of the return on the forecast, with their t.

        Terms that start with `scaled_` divide each bar by the stock's volatility before it, and
        those with `open_` score the return from the bar's open.
        """
        return self.tidy().drop(SLOPES + FITS)

    @property
    def conclusion(self) -> str:
        """The verdict in words, at the 5% level."""
        return verdict.in_words(self.verdict, self.oos_r_squared)

    @property
    def paper(self) -> pd.DataFrame:
        """The means over groups of the paper's regressions, beside what sign flips give."""
        null = self.sign_flips.reindex(SLOPES + FITS)
        return pd.concat([self.params[SLOPES + FITS], null], axis=1).rename_axis("term")

    @property
    def gain(self) -> float:
        """What the forecast adds to the benchmark's adjusted R², fitted after the fact.

        It is positive on noise too: compare it with `sign_flips["gain"]`.
        """
        return float(self.params["gain"])

    @property
    def gain_tstat(self) -> float:
        """The t of the claim that the forecast knows something that the benchmark does not.

        It is that of `scaled_slope_beside_benchmark`. A forecast may pass, yet lose to zero.
        """
        return float(self.tstats["scaled_slope_beside_benchmark"])

    @property
    def frictionless_return(self) -> float:
        """What holding the standardised forecast earns in 21 days of 390 bars.

        It looks ahead, through each group's mean and standard deviation.
        """
        return float(self.params["forecast_alone"] * BARS_PER_MONTH)

    def facts(self) -> Mapping[str, object]:
        return {
            "Verdict": self.conclusion,
            "Benchmark": self.benchmark,
            "Forecasts": self.forecast_count,
            "Out-of-sample R² of the forecast": self.oos_r_squared["forecast"],
            "Out-of-sample R² of the benchmark": self.oos_r_squared["benchmark"],
        }

    def _tables(self) -> Mapping[str, pd.DataFrame]:
        group = "stocks" if self.by == "all" else f"stock-{self.by}s"
        caption = f"Fitted after the fact in {self.nobs:,} {group}, and so no test"
        return {"": self.verdict.iloc[:, :4], caption: self.paper.loc[FITS]}

    def plot(self, ax: Axes = None) -> Axes:
        """The cumulative fall in squared error. A line that rises beats a forecast of zero."""
        totals = 100 * self.error_reduction.cumsum().reset_index(drop=True)
        return plots.lines(
            totals.rename_axis("bars scored"),
            title="Cumulative squared error of zero, less that of the forecast",
            ylabel="% of zero's total",
            ax=ax,
        )


class _DayScores(NamedTuple):
    bars: pd.Index
    used: Bools  # for each bar, whether it has something to score
    sums: Floats  # of those
    unmatched: int  # forecasts that lack a return or a benchmark
    targets: pd.Index
    periods: list[tuple[Hashable, ForecastMoments]]


def _periods(day: Day, by: Period) -> Iterator[tuple[Hashable, Any]]:
    """The day's periods with their bars. A session that outlasts a day counts as several."""
    stamps = [day.session]
    rows: list[Any] = [slice(None)]
    if isinstance(day.bars, pd.DatetimeIndex) and np.ptp(instants(day.bars)) > DAY:
        (traded,) = np.nonzero(~day.skipped)
        codes, stamps = pd.factorize(trading_days(day.bars[traded]))
        rows = np.split(traded, np.flatnonzero(np.diff(codes)) + 1)
    for stamp, own in zip(stamps, rows, strict=True):
        if by != "month":
            yield stamp if by == "day" else "all", own
            continue
        stamp = stamp if isinstance(stamp, pd.Timestamp) else day.bars[0]
        if not isinstance(stamp, pd.Timestamp):
            raise InputError("by='month' needs times as the index. Use by='day' or by='all'.")
        yield pd.Period(year=stamp.year, month=stamp.month, freq="M"), own


def _scored(*series: Floats) -> tuple[Floats, np.ndarray]:
    """The series as one array with zeros where any has a gap, and the mask of the rest."""
    values = np.array(series)
    gaps = np.isnan(values).any(axis=0)
    np.copyto(values, 0, where=gaps)
    return values, np.asarray(~gaps)


def _score_day(
    day: Day, benchmark: Floats | DayModel, volatility: Floats, from_open: Floats | None, by: Period
) -> _DayScores:
    rival = benchmark.forecast(day.bar_returns) if isinstance(benchmark, DayModel) else benchmark
    values, scored = _scored(day.returns, day.forecasts, rival)
    with np.errstate(all="ignore"):
        sums = [verdict.bar_sums(values, scored, volatility)]
        if from_open is not None:
            sums.append(verdict.bar_sums(*_scored(from_open, day.forecasts, rival), volatility))
        periods = [
            (p, forecast_moments(values[:, own], scored[own])) for p, own in _periods(day, by)
        ]
    joined = np.concatenate(sums)
    used = joined[:, 0].sum(axis=0) > 0
    unmatched = np.count_nonzero(~np.isnan(day.forecasts)) - np.count_nonzero(scored)
    joined = joined.compress(used, axis=2)
    return _DayScores(day.bars, used, joined, int(unmatched), day.targets, periods)


def _beside(source: ForecastSource, other: ForecastSource) -> Iterator[tuple[Day, Floats]]:
    """Each day with the other source's forecasts for its bars and targets."""
    theirs, passed = other.days(), -1
    for day, place in zip(source.days(), other.sessions.get_indexer(source.sessions), strict=True):
        if place <= passed:
            yield day, np.full(day.returns.shape, np.nan)
            continue
        found, passed = next(islice(theirs, place - passed - 1, None)), place
        rows, columns = found.bars.get_indexer(day.bars), found.targets.get_indexer(day.targets)
        yield day, pick(found.forecasts, rows, columns)


def _with_benchmark(
    source: ForecastSource, benchmark: Any, notes: Notes
) -> tuple[str, Iterator[tuple[Day, Floats | DayModel | None]]]:
    """The benchmark's name, and each day with its forecasts; None for the default's."""
    names = get_args(Benchmark)
    if isinstance(benchmark, str) and (benchmark in names or not os.path.isdir(benchmark)):
        check_option("benchmark", benchmark, names)
        if benchmark == "long-ar":
            return LongAutoregression.name, ((day, None) for day in source.days())
        _check_horizons(source, 1)
        model = read_model(benchmark, source.window, source.missing)
        return model.name, ((day, model.for_day(day)) for day in source.days())
    if holds_forecasts(benchmark):
        other = as_source(benchmark)
        _check_horizons(source, other.horizon)
        notes += other.notes
        name = other.model if isinstance(other, BenchmarkForecasts) else "another LASSO run"
        return name, _beside(source, other)
    table = MinuteTable(benchmark, "benchmark", notes, source.rows)
    return "a given table", ((day, table.at(day.bars, day.targets)) for day in source.days())


def _check_horizons(source: ForecastSource, horizon: int) -> None:
    if source.horizon != horizon:
        raise InputError(
            f"The forecasts have a horizon of {source.horizon} bars and the benchmark one of "
            f"{horizon}. Leave the benchmark out, or give one with the same horizon."
        )


@takes_error_options
def evaluate_forecasts(
    forecasts: Any,
    benchmark: Benchmark | Table = "long-ar",
    *,
    by: Period = "day",
    returns: Table = None,
    bars: Bars | None = None,
    horizon: int | None = None,
    keep_groups: bool | None = None,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
    **errors: Unpack[ErrorOptions],
) -> ForecastEvaluation:
    """Test whether forecasts lower the squared error of zero and of a benchmark, out of sample.

    Args:
        forecasts: the result of `online_lasso`, `rolling_lasso` or `benchmark_forecasts`, the
            folder of a saved run, or a table of minutes by stocks together with `returns`, which is
            such a table too or the result of `read_bars`.
        benchmark: "long-ar", an AR(3) with days of memory; the paper's "ar" or "bic", on a rolling
            window; or other forecasts, in any of the forms above.
        by: the period of the paper's regressions, which are fitted for each stock.
        bars: from `read_bars`. If they have opens, the return from the open is scored too. A run
            in memory remembers the bars that it was made from.
        horizon: the bars that each forecast in a table covers, from its own; 1 by default.
        keep_groups: keep each stock and period's figures; by default unless the run is a saved one.
        **errors: by default clustered by day, or by blocks of bars with under 30 days. The others
            treat each bar's sum over stocks as one value, and `hac_lags` counts scored bars.

    Examples:
        >>> import factorkit as fk
        >>> returns = fk.simulate.minute_returns(stocks=20, minutes=120, days=3).returns
        >>> fit = fk.evaluate_forecasts(-returns.shift(), returns=returns)
        >>> fit.conclusion.startswith("The forecast loses to zero")
        True
    """
    check_option("by", by, get_args(Period))
    check_option("keep_groups", keep_groups, (True, False, None))
    choice = read_errors(errors, "clustered", clusters=True)
    if choice.cluster_names:
        raise InputError("The verdict finds its own clusters. Leave cluster= out.", kind="option")
    source = as_source(forecasts, returns, horizon)
    notes = list(source.notes)
    name, days = _with_benchmark(source, benchmark, notes)
    from_open = None if source.from_open else open_returns(source, bars, source.horizon)

    def tasks() -> Iterator[Any]:
        memory, autoregression = Volatility(), LongAutoregression()
        for day, rival in days:
            volatility = memory.before_each_bar(day)
            if rival is None:
                rival = autoregression.forecast(day, volatility, source.horizon)
            yield day, rival, volatility, from_open and from_open(day), by

    scheduler = Scheduler(threads, executor, progress)
    fits, scores = GroupFits(source.in_memory if keep_groups is None else keep_groups), []
    with np.errstate(all="ignore"):
        for day in map_days(scheduler, _score_day, tasks(), source.sessions):
            for period, moments in day.periods:
                fits.add(period, day.targets, moments)
            scores.append(day._replace(periods=[]))
        sums = np.concatenate([day.sums for day in scores], axis=2)
        index = chosen_bars([day.bars for day in scores], np.hstack([day.used for day in scores]))
        _check_scored(sums.sum(axis=2))
        if unmatched := sum(day.unmatched for day in scores):
            text = f"{unmatched:,} forecasts with no return or no benchmark were left out."
            notes.append(Note(text, "rows-dropped", unmatched))
        estimates, covariance, df, description = verdict.judge(
            sums, index, source.horizon, choice, notes
        )
        means, sign_flips, groups = fits.results(notes)
    params = pd.concat([means, estimates]).rename("estimate")
    covariance = covariance.reindex(index=params.index, columns=params.index)
    variances = pd.Series(np.diag(covariance), params.index, name="std_error")
    shares = np.transpose(verdict.falls(sums[0])) / sums[0, 1].sum()
    reduction = pd.DataFrame(shares, index, ["forecast", "benchmark"])
    return ForecastEvaluation(
        params=params,
        std_errors=variances.where(variances > 0) ** 0.5,
        covariance=covariance,
        nobs=fits.count,
        df=df,
        cov_type=description,
        title="Forecasts against zero and a benchmark",
        notes=tuple(notes),
        benchmark=name,
        oos_r_squared=reduction.sum(),
        error_reduction=reduction,
        forecast_count=int(sums[0, 0].sum()),
        by=by,
        sign_flips=sign_flips,
        omitted=dict(+fits.omitted),
        groups=groups,
    )


def _check_scored(totals: Floats) -> None:
    count, rr, _, _, ff, fb, bb = totals[0]
    if not count:
        raise InputError(
            "Nothing can be evaluated: no bar has both forecasts and a return. Check that sessions "
            "outlast the window and that the tables share times and stocks."
        )
    if not totals[::2, 0].all():
        raise InputError("bars has no open at any time that has a forecast. Pass the same bars.")
    if not rr:
        raise InputError("Every return that has a forecast is zero. Check the prices behind them.")
    if ff == fb == bb > 0:
        raise InputError(
            "The benchmark is collinear with the forecast, being a copy. Give another."
        )
