"""Selection among the predictors of one return series."""

from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from factorkit._checks import check_integer, check_memory, check_option, some
from factorkit._kernels import DEFAULT_SEED, Scheduler
from factorkit._typing import Bools, Floats, Ints, Notes, Seed, Table
from factorkit.errors import InputError, Note
from factorkit.panel import earlier_periods
from factorkit.sample.series import pair_series
from factorkit.selection.allowances import persistence_bias, understatement
from factorkit.selection.bootstrap import (
    FEWEST_DATES,
    Bootstrap,
    Luck,
    Null,
    Untestable,
    draws_per_task,
)
from factorkit.selection.columns import (
    centred,
    dots,
    is_left,
    observed_dates,
    ratio,
    rescaled,
    residuals,
)
from factorkit.selection.draws import Resampling, Scheme
from factorkit.selection.results import Selection
from factorkit.selection.scores import Allowance, Scores, score_test
from factorkit.selection.stepwise import (
    SPANNED,
    TOO_FEW_DATES,
    Round,
    Trial,
    positions_of,
    scheme_for,
    select_stepwise,
)

LONGEST_HORIZON = 100_000
NOTABLE_BIAS = 0.5
WORKING_COPIES = 7  # of the candidates, at the least


def select_predictors(
    y: Table,
    candidates: Table,
    *,
    lag: int,
    horizon: int = 1,
    preselected: Any = None,
    recipe: Literal["default", "classic"] = "default",
    statistic: Literal["r2", "t"] | None = None,
    alternative: Literal["two-sided", "greater", "less"] = "two-sided",
    alpha: float = 0.05,
    draws: int = 9999,
    scheme: Scheme | None = None,
    block_length: int | None = None,
    max_steps: int | None = None,
    keep_draws: bool = False,
    risk_free: Table | float | None = None,
    allow_lookahead: bool = False,
    seed: Seed = DEFAULT_SEED,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Selection:
    """Add predictors of a return one at a time, while the best beats the best of luck.

    Args:
        y: one-period returns, indexed by date.
        candidates: dates by predictors. One with gaps is tested on its own dates.
        lag: 1 pairs last period's predictors with this period's return; 0 says that the rows are
            aligned already.
        horizon: tests prediction of the next `horizon` returns by summing each predictor over as
            many periods (Hodrick's rearrangement), so `y` stays the one-period return.
        preselected: columns of `candidates` that are in the model from the start.
        recipe: "default", or Harvey and Liu's "classic", which can reject too often.
        statistic: for the classic recipe, "r2" (its default) or "t".
        alternative: "two-sided", or slopes "greater" or "less" than zero.
        alpha: the chance, at each step, that some useless candidate passes.
        scheme: "signs" (the default), "iid" (the classic default), "block" or "stationary".
        block_length: dates per block; by default chosen from the autocorrelation.
        keep_draws: keep every candidate's statistic in every draw, as `steps[i].draws`.
        risk_free: a series or number to subtract from `y`.
        allow_lookahead: accept a candidate that is a copy of the return that it should predict.

    Examples:
        >>> import numpy as np, pandas as pd, factorkit as fk
        >>> rng, months = np.random.default_rng(0), pd.period_range("2000", periods=240, freq="M")
        >>> series = pd.DataFrame(rng.normal(size=(240, 2)), months, ["real", "idle"])
        >>> returns = 0.02 * series["real"].shift() + rng.normal(0, 0.04, 240)
        >>> fk.select_predictors(returns, series, lag=1, draws=999).selected
        ['real']
    """
    bootstrap = Bootstrap(
        Scheduler(threads, executor, progress),
        draws,
        alpha,
        scheme_for(recipe, scheme),
        block_length,
        seed,
        alternative,
        keep_draws,
    )
    if recipe == "classic":
        statistic = "r2" if statistic is None else statistic
        check_option("statistic", statistic, ("r2", "t"))
    elif statistic is not None:
        raise InputError(f"statistic={statistic!r} is a choice of recipe='classic' only.")
    horizon = check_integer("horizon", horizon, 1, LONGEST_HORIZON)

    notes: Notes = []
    pairs = pair_series({"y": y, "candidates": candidates}, lag, risk_free, allow_lookahead, notes)
    wide, names, rows = pairs.wide, pairs.names.tolist(), pairs.rows
    held = positions_of(preselected, names)
    size = WORKING_COPIES * wide.values["candidates"].nbytes
    check_memory(size, "Testing these predictors", "Give fewer candidates or dates.")
    values, present, sizes = rescaled(wide.values["candidates"])
    if present is not None:
        values[~present] = np.nan
    returns, has_return, return_size = rescaled(wide.values["y"])

    usable = rows >= 0 if has_return is None else (rows >= 0) & has_return[:, 0]
    summed = _trailing_sums(values, wide.ordinals, horizon)
    if present is not None or horizon > 1:
        usable &= ~np.isnan(np.fmax.reduce(summed, axis=1))[rows]
    if lost := len(rows) - np.count_nonzero(usable):
        text = f"{lost:,} dates lack the return or every lagged predictor and were dropped."
        notes.append(Note(text, "periods-skipped", lost))
    taken = _as_slice(rows[usable])
    with np.errstate(over="ignore"):
        units = return_size / sizes
    design = _PredictiveDesign(
        returns[usable],
        summed[taken],
        values[taken] if horizon > 1 else None,
        units,
        max(lag, 1),
        statistic,
        bootstrap,
    )
    return select_stepwise(
        design.test,
        names,
        held,
        bootstrap,
        max_steps=max_steps,
        title=f"Predictors of {wide.columns['y'][0] or 'the return'}",
        recipe=recipe,
        facts={"Dates": len(design.returns), "Timing": pairs.timing, "Horizon": horizon},
        notes=notes,
    )


def _trailing_sums(values: Floats, ordinals: Ints, horizon: int) -> Floats:
    """Each date's latest `horizon` values by calendar, missing unless all are there."""
    if horizon == 1:
        return values
    if horizon > len(values):
        raise InputError(f"horizon={horizon} is longer than the {len(values):,} dates given.")
    sums = np.full(values.shape, np.nan)
    sums[horizon - 1 :] = np.lib.stride_tricks.sliding_window_view(values, horizon, 0).sum(axis=2)
    sums[earlier_periods(ordinals, horizon - 1) != np.arange(len(values)) - horizon + 1] = np.nan
    return sums


def _as_slice(rows: Ints) -> Ints | slice:
    """Ascending rows, as a slice where that saves a copy."""
    return slice(rows[0], rows[-1] + 1) if len(rows) and np.ptp(rows) == len(rows) - 1 else rows


def _split(values: Floats, held: list[int], candidates: Ints) -> tuple[Floats, Floats]:
    return values[:, held], values.take(candidates, axis=1) if held else values


@dataclass(frozen=True)
class _PredictiveDesign:
    returns: Floats  # one column
    predictors: Floats  # on the returns' dates, with NaN for gaps
    unsummed: Floats | None  # the same before a horizon's sums
    units: Floats
    lead: int  # rows from a return to the predictors' shock of the same period
    classic_statistic: str | None
    bootstrap: Bootstrap

    def test(self, this: Round) -> Trial:
        offered = this.candidates
        model, raw = _split(self.predictors, this.held, offered)
        complete = ~np.isnan(model.sum(axis=1))
        rows = slice(None) if complete.all() else complete
        model, raw, returns = model[rows], raw[rows], self.returns[rows]
        if len(raw) < len(complete):
            lost = len(complete) - len(raw)
            text = f"{lost:,} dates were dropped for gaps in a selected predictor."
            this.notes.append(Note(text, "periods-skipped", lost))
        if len(raw) < FEWEST_DATES + len(this.held):
            raise Untestable(
                f"There are too few dates to test: {len(raw)} have the return and the lagged "
                f"predictors, and {FEWEST_DATES + len(this.held)} are needed."
            )
        errors = model_errors = residuals(returns, None, model)
        if not is_left(errors, returns)[0]:
            raise Untestable("y is constant or fitted exactly, so nothing is left to predict.")
        present = None
        if (gaps := np.isnan(raw)).any():
            present, raw = ~gaps, np.where(gaps, 0.0, raw)
            errors = residuals(errors * present, present, model)
        partial = residuals(raw, present, model)
        errors = np.broadcast_to(errors, raw.shape)
        dates = observed_dates(raw, present)
        spanned = ~is_left(partial, raw)
        if present is not None:
            spanned |= ~is_left(errors, returns * present)
        kept = this.keep({TOO_FEW_DATES: dates < FEWEST_DATES + len(this.held), SPANNED: spanned})
        raw, partial, errors, dates = raw[:, kept], partial[:, kept], errors[:, kept], dates[kept]
        present = None if present is None else present[:, kept]

        scores = Scores(partial * errors, present)
        resampling = scores.resampling(self.bootstrap, this.notes)
        spread, unexplained = dots(partial, partial), dots(errors, errors)
        if self.classic_statistic:
            luck = self._classic(centred(raw, present), errors, present, resampling)
            name = "R²" if self.classic_statistic == "r2" else "t-ratio"
        else:
            unsummed = partial
            if self.unsummed is not None:
                terms, raw = _split(self.unsummed[rows], this.held, offered)
                raw = raw[:, kept] if present is None else np.where(present, raw[:, kept], 0.0)
                unsummed = residuals(raw, present, terms)
            bias = persistence_bias(
                partial, unsummed, model_errors[:, 0], present, model, self.lead
            )
            if suspects := this.named(np.abs(bias) > NOTABLE_BIAS):
                text = (
                    f"{some(suspects)} may be persistent, with shocks that move with the "
                    "return. The test allows for the bias that this can cause (column `bias`)."
                )
                this.notes.append(Note(text, "persistent-predictor", len(suspects), suspects))
            variance = understatement(scores, partial, errors, model, resampling)
            test = score_test(scores, resampling, self.bootstrap, Allowance(variance, bias))
            luck, name = test.run(self.bootstrap), "score t-ratio"
        with np.errstate(over="ignore", invalid="ignore"):
            estimates = scores.totals / spread * self.units[this.candidates]
        explained = np.minimum(scores.totals**2 / (spread * unexplained), 1 - 1e-16)
        degrees = dates - len(this.held) - 2
        columns = {"tstat": np.sign(scores.totals) * np.sqrt(degrees * explained / (1 - explained))}
        if not self.classic_statistic:
            columns["bias"] = bias
        own = returns if present is None else returns * present
        deviations = centred(own, present)
        fits = 1 - (1 - explained) * unexplained / dots(deviations, deviations)
        return Trial(estimates, dates, luck, resampling, name, columns, fits.item)

    def _classic(
        self, candidates: Floats, errors: Floats, present: Bools | None, resampling: Resampling
    ) -> Luck:
        """Harvey and Liu's: make each candidate uncorrelated with the errors, and resample rows."""
        signed, two_sided = self.bootstrap.side * candidates, self.bootstrap.two_sided
        useless = signed - errors * (dots(errors, signed) / dots(errors, errors))
        own = errors[:, :1] if present is None else errors
        mask = np.ones_like(own) if present is None else present
        as_t = self.classic_statistic == "t"

        def products(x: Floats) -> Floats:
            return np.hstack([x, x * x, x * errors, mask, own, own * own])

        count = signed.shape[1]
        observed = _fit_statistics(products(signed).sum(axis=0, keepdims=True), count, as_t)[0]
        null = products(useless)
        return self.bootstrap.tally(
            np.abs(observed) if two_sided else observed,
            [Null(_resampled_fits, (resampling, null, count, as_t))],
            per_task=draws_per_task(max(null.shape), 2 * null.size),
            flops_per_draw=2 * null.size,
            two_sided=two_sided,
        )


def _fit_statistics(sums: Floats, count: int, as_t: bool) -> Floats:
    """The t-ratio, or R² with the slope's sign, of the errors on a constant and each candidate."""
    x, xx, xe = np.hsplit(sums[:, : 3 * count], 3)
    n, e, ee = np.hsplit(sums[:, 3 * count :], 3)
    share = ratio(1.0, n)
    covariance, spread, unexplained = xe - x * e * share, xx - x * x * share, ee - e * e * share
    varies = (spread > 1e-12 * xx) & (unexplained > 1e-12 * ee)
    explained = np.minimum(ratio(covariance**2, spread * unexplained * varies), 1 - 1e-16)
    if as_t:
        explained = np.sqrt(np.maximum(n - 2, 0) * explained / (1 - explained))
    return np.copysign(explained, covariance)


def _resampled_fits(
    resampling: Resampling, products: Floats, count: int, as_t: bool, start: int, stop: int
) -> Floats:
    return _fit_statistics(resampling.counts(start, stop) @ products, count, as_t)
