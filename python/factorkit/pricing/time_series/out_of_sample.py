"""Would a predictor have beaten the historical mean, had one used it at the time?"""

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import pandas as pd

from factorkit._checks import check_integer, check_memory, check_option, some
from factorkit._display import Axes, Result, Summary, plots
from factorkit._kernels import spans
from factorkit._typing import Floats, Ints, Notes, Table
from factorkit.errors import InputError, Note
from factorkit.inference import (
    ErrorOptions,
    MeanErrors,
    mean_errors,
    read_errors,
    takes_error_options,
)
from factorkit.pricing.performance import mean_of_observed
from factorkit.pricing.time_series.rolling import rolling_fits
from factorkit.sample.series import pair_series
from factorkit.sample.universe import period_span
from factorkit.selection.corrections import closed_form

COMBINATION = "combination"
USUAL_FEWEST, FEWEST = 60, 6
MOST_LINES = 8
WORKING_COPIES = 10
CELLS_PER_BLOCK = 10_000  # the fits of a block of predictors stay in the cache


@dataclass(frozen=True, eq=False, repr=False)
class OutOfSample(Result):
    """Forecasts made with earlier dates only, against the historical mean.

    Attributes:
        table: by predictor, and for the "combination", which is the mean of their forecasts:
            `r_squared` against the historical mean, Clark and West's `tstat`, its
            `one_sided_pvalue`, Holm's `adjusted_pvalue` for the number of rows, and the `dates`.
        forecasts, historical_mean: dates by predictors. Each stands at the date that it predicts.
        error_reduction: the historical mean's squared error less the forecast's, on each date.
    """

    table: pd.DataFrame
    forecasts: pd.DataFrame
    historical_mean: pd.DataFrame
    error_reduction: pd.DataFrame
    facts: dict[str, object]
    notes: tuple[str, ...]
    _test: MeanErrors

    @property
    def r_squared(self) -> pd.Series:
        return self.table["r_squared"]

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """Clark and West's adjusted fall in squared error as the estimate, then `table`."""
        return self._test.tidy(self.table.index, level).join(self.table.drop(columns="tstat"))

    def summary(self) -> Summary:
        return Summary("Out-of-sample forecasts", self.facts, {"": self.table}, self.notes)

    def plot(self, ax: Axes = None) -> Axes:
        """The cumulative fall in squared error of the best few. A rising line beats the mean."""
        best = self.r_squared.nlargest(MOST_LINES).index
        shown = self.table.index.isin([*best, COMBINATION])
        return plots.lines(
            self.error_reduction.loc[:, shown].cumsum(),
            title="Cumulative squared error of the mean, less that of the forecast",
            ylabel="squared return",
            ax=ax,
        )


def _blocks(predictors: int, dates: int) -> list[slice]:
    size = 8 * (CELLS_PER_BLOCK // (8 * dates + 1) + 1)  # whole vectors of series
    return [slice(*span) for span in spans(predictors, size)]


def _forecasts(y: Floats, x: Floats, starts: Ints, stops: Ints, fewest: int) -> Floats:
    """Each predictor's, then the means of the same returns: 2 by predictors by dates."""
    made = np.empty((2, x.shape[1], len(stops)))
    for block in _blocks(x.shape[1], len(x)):
        series = np.ascontiguousarray(x[:, block].T)
        latest, paired = series.take(stops, axis=1), np.where(np.isnan(series), np.nan, y)
        level = rolling_fits(series[:0], paired, starts, stops, fewest)
        # Many series share one regressor in a single pass, so the predictors are regressed on the
        # return, and each line is then turned round. Both lines go through the means.
        back = rolling_fits(y[None], series, starts, stops, fewest)
        with np.errstate(all="ignore"):
            slopes = back.slopes[0] * level.total_squares / back.total_squares
            steps = slopes * (latest - back.intercepts - back.slopes[0] * level.intercepts)
        # A predictor that has not moved yet adds nothing to the mean.
        steps[~np.isfinite(steps)] = 0
        made[:, block] = level.intercepts + 0 * latest
        made[0, block] += steps
    return made


def _with_combination(made: Floats) -> Floats:
    return np.concatenate([made, mean_of_observed(made, axis=1)[:, None]], axis=1)


def _scores(
    realised: Floats, forecasts: Floats, means: Floats, floor: bool
) -> tuple[Floats, Floats, Floats]:
    """The falls in squared error and Clark and West's adjusted ones, by date, and each R²."""
    (falls, adjusted), r_squared = np.empty((2, *means.shape)), np.empty(len(means))
    for block in _blocks(*means.shape):
        base = (realised - means[block]) ** 2
        falls[block] = base - (realised - forecasts[block]) ** 2
        # The floor alone improves on a negative mean, which says nothing of the predictor.
        rival = np.maximum(means[block], 0) if floor else means[block]
        adjusted[block] = 2 * (realised - rival) * (forecasts[block] - rival)
        with np.errstate(all="ignore"):
            r_squared[block] = np.nansum(falls[block], axis=1) / np.nansum(base, axis=1)
    return falls, adjusted, r_squared


@takes_error_options
def predict_out_of_sample(
    y: Table,
    predictors: Table,
    *,
    lag: int,
    start: Any = None,
    window: int | None = None,
    min_periods: int | None = None,
    floor: bool = False,
    risk_free: Table | float | None = None,
    allow_lookahead: bool = False,
    **errors: Unpack[ErrorOptions],
) -> OutOfSample:
    """Forecast a return from each predictor in turn, refitting at every date (Goyal and Welch).

    Args:
        y: one-period returns, indexed by date.
        predictors: dates by predictors. One with gaps is fitted and scored on its own dates.
        lag: 1 pairs last period's predictors with this period's return; 0 says that the rows are
            aligned already. Every fit uses the returns before the one that it forecasts.
        start: the first date to forecast; by default as soon as there are `min_periods`.
        window: the periods in a rolling fit; by default all earlier ones.
        min_periods: the fewest in a fit: 60, or what `start` and `window` leave if that is less.
        floor: raise negative forecasts to zero (Campbell and Thompson).
        risk_free: a series or number to subtract from `y`.
        **errors: the standard errors, as in docs/inference.md; by default Newey-West.

    Examples:
        >>> import numpy as np, pandas as pd, factorkit as fk
        >>> rng, months = np.random.default_rng(0), pd.period_range("1950", periods=600, freq="M")
        >>> x = pd.DataFrame(rng.normal(size=(600, 2)), months, ["useful", "useless"])
        >>> y = 0.01 * x["useful"].shift(1) + rng.normal(0.005, 0.04, 600)
        >>> fk.predict_out_of_sample(y, x, lag=1, start="1965-01").r_squared.idxmax()
        'useful'
    """
    from scipy.special import stdtr

    choice = read_errors(errors, "newey-west")
    check_option("floor", floor, (False, True))
    notes: Notes = []
    pairs = pair_series({"y": y, "predictors": predictors}, lag, risk_free, allow_lookahead, notes)
    check_memory(WORKING_COPIES * pairs.x.nbytes, "These forecasts", "Give fewer predictors.")
    names, x = pairs.names.tolist(), pairs.lagged()
    index, ordinals = pairs.wide.index, pairs.wide.ordinals
    if COMBINATION in names:
        raise InputError(f"{COMBINATION!r} names the mean of the forecasts. Rename that predictor.")
    stops = np.arange(len(x))[period_span(index, (start, None))]
    starts, fewest = np.zeros_like(stops), USUAL_FEWEST
    if start is not None and len(stops):
        known = ~np.isnan(pairs.y) & ~np.isnan(x).all(axis=1)
        fewest = min(fewest, max(int(known[: stops[0]].sum()), FEWEST))
    if window is not None:
        window = check_integer("window", window, FEWEST, 2**31)
        starts = ordinals.searchsorted(ordinals[stops] - window)
        fewest = min(fewest, window)
    if min_periods is not None:
        fewest = check_integer("min_periods", min_periods, 3, window or 2**31)

    made = _forecasts(pairs.y, x, starts, stops, fewest)
    if floor:
        made[0] = np.maximum(made[0], 0)
    if len(names) > 1:
        made, names = _with_combination(made), [*names, COMBINATION]
    kept = ~np.isnan(made[0]).all(axis=0)
    (forecasts, means), stops = made.compress(kept, axis=2), stops[kept]
    reduction, gains, r_squared = _scores(pairs.y[stops], forecasts, means, floor)
    test = mean_errors(gains.T, choice, ordinals[stops])
    if not (test.counts > 1).any():
        raise InputError(
            f"No predictor has two returns to forecast after {fewest} periods to learn from. The "
            f"dates run from {index[0]} to {index[-1]}: check start= and min_periods=.",
            kind="too-few-periods",
        )
    labels = pd.Index(names, name="predictor", tupleize_cols=False)
    if (untested := np.isnan(test.tstats)).any():
        text = f"Not tested, being constant or too short: {some(labels[untested])}."
        notes.append(Note(text, "not-tested", int(untested.sum()), labels[untested]))
    pvalues, adjusted = stdtr(test.counts - 1.0, -test.tstats), np.full(len(names), np.nan)
    if not untested.all():
        adjusted[~untested] = closed_form(pvalues[~untested], 0.05)["holm"][0]
    columns = {"r_squared": r_squared, "tstat": test.tstats, "one_sided_pvalue": pvalues}
    dates = index[stops]
    facts: dict[str, object] = {
        "Forecasts": f"{dates[0]} to {dates[-1]}{', floored at zero' if floor else ''}",
        "Timing": pairs.timing,
        "Fits": f"{f'rolling over {window}' if window else 'expanding'}, from {fewest} periods",
        "Test": "Clark-West, one-sided",
        "Standard errors": test.description,
    }
    return OutOfSample(
        pd.DataFrame({**columns, "adjusted_pvalue": adjusted, "dates": test.counts}, labels),
        pd.DataFrame(forecasts.T, dates, labels, copy=False),
        pd.DataFrame(means.T, dates, labels, copy=False),
        pd.DataFrame(reduction.T, dates, labels, copy=False),
        facts,
        tuple(notes),
        test,
    )
