"""Selection among stock characteristics, by their Fama-MacBeth slopes."""

from collections.abc import Hashable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from factorkit._checks import check_names, check_option
from factorkit._kernels import DEFAULT_SEED, Scheduler
from factorkit._typing import Bools, Floats, Seed
from factorkit.errors import InputError, Note
from factorkit.panel import Panel, check_panel, is_categorical
from factorkit.regression.cross_sections.slopes import Method, Slopes, sample_slopes
from factorkit.regression.robust import MMStatus
from factorkit.sample import Fills, Sample, Universe
from factorkit.selection.bootstrap import FEWEST_DATES, Bootstrap, Untestable
from factorkit.selection.columns import ratio, rescaled
from factorkit.selection.results import Selection
from factorkit.selection.scores import Scores, resampled_test, score_test
from factorkit.selection.stepwise import Round, Trial, scheme_for, select_stepwise

TOO_FEW_SLOPES = (
    f"a slope on too few dates (a test needs {FEWEST_DATES}), being missing, spanned by the model, "
    "or the same for all stocks (for such factors see two_pass)"
)


def select_characteristics(
    panel: Panel,
    returns: Hashable,
    candidates: Any,
    *,
    lag: int,
    method: Method = "ls",
    preselected: Any = None,
    categorical: Any = (),
    universe: Universe | None = None,
    weights: Hashable | None = None,
    fills: Fills = "allow",
    recipe: Literal["default", "classic"] = "default",
    alternative: Literal["two-sided", "greater", "less"] = "two-sided",
    alpha: float = 0.05,
    draws: int = 9999,
    scheme: Literal["signs", "iid", "block", "stationary"] | None = None,
    block_length: int | None = None,
    max_steps: int | None = None,
    keep_draws: bool = False,
    allow_lookahead: bool = False,
    seed: Seed = DEFAULT_SEED,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Selection:
    """Add characteristics one at a time, while the best mean slope beats the best of luck.

    Each period's returns are regressed on a constant, what is in the model and one candidate, over
    the stocks that have all of those. A step's `estimate` is the mean of those slopes.

    Args:
        returns, candidates: columns of the panel.
        lag: 1 pairs last period's characteristics with this period's return; 0 says that the rows
            are aligned already.
        method: "ls" for least squares; "mopt", "bisquare" or "opt" for MM slopes.
        preselected: columns that are in the model from the start. Text becomes dummies.
        categorical: pre-selected columns of numbers that are codes, such as industries.
        universe, weights: the stocks that count and their regression weights, as in `fama_macbeth`.
        fills: "allow" gives each regression a dummy for the stocks whose values were filled in, and
            puts `observed_estimate` and `observed_tstat`, without those stocks, beside its figures.
            "drop" leaves the fills out, and "ignore" takes them for observations.
        recipe: "default", or Harvey and Liu's "classic" (least squares only).
        alternative: "two-sided", or slopes "greater" or "less" than zero.
        alpha: the chance, at each step, that some useless candidate passes.
        scheme: "signs" (the default), "iid" (the classic default), "block" or "stationary".
        block_length: dates per block; by default chosen from the autocorrelation.
        keep_draws: keep every candidate's statistic in every draw, as `steps[i].draws`.
        allow_lookahead: accept columns that were filled with later data, or copy the return.

    Examples:
        >>> import factorkit as fk
        >>> panel = fk.simulate.characteristics(months=120, stocks=500, priced=1, useless=2).panel
        >>> names = ["priced_1", "useless_1", "useless_2"]
        >>> fk.select_characteristics(panel, "ret", names, lag=1, method="mopt").selected
        ['priced_1']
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
    check_option("method", method, get_args(Method))
    if recipe == "classic" and method != "ls":
        raise InputError(f"The classic recipe has no method={method!r}. Use the default recipe.")
    held = [] if preselected is None else check_names("preselected", preselected)
    names = list(dict.fromkeys([*held, *check_names("candidates", candidates)]))
    check_panel(panel)
    declared = check_names("categorical", categorical)
    series = {name: panel.series(name) for name in names}
    groups = [*declared, *(name for name in names if is_categorical(series[name]))]
    if loose := [name for name in groups if name not in held]:
        raise InputError(
            f"Column {loose[0]!r} holds categories, which have no single slope to test. "
            "Name it in preselected= to control for it."
        )
    sample = Sample(
        panel,
        returns,
        [name for name in names if name not in groups],
        lag=lag,
        universe=universe,
        weights=weights,
        groups=list(dict.fromkeys(groups)),
        fills=fills,
        vet_later=not held,  # beside other columns, a candidate is read only where they are known
        allow_lookahead=allow_lookahead,
    )
    given, pairs = sample.count_returns()
    if lost := given - pairs:
        text = f"{lost:,} returns have no row {lag} period(s) earlier and were left out."
        sample.notes.append(Note(text, "no-signal", lost, [returns]))
    if universe is not None:
        pairs = int(np.count_nonzero(sample.y == sample.y))
    dates = sample.timeline(sample.return_periods >= 0)[0]
    design = _CrossSectionDesign(sample, method, recipe == "classic", bootstrap)
    return select_stepwise(
        design.test,
        names,
        range(len(held)),
        bootstrap,
        max_steps=max_steps,
        title=f"Characteristics that predict {returns}",
        recipe=recipe,
        facts={"Returns": pairs, "Lag": lag, "Slopes": method, **sample.facts(dates)},
        notes=sample.notes,
    )


@dataclass(frozen=True)
class _CrossSectionDesign:
    sample: Sample
    method: Method
    classic: bool
    bootstrap: Bootstrap

    def _slopes(self, sample: Sample, this: Round, among: Bools | slice = slice(None)) -> Slopes:
        controls = [this.names[j] for j in this.held if this.names[j] in sample.signals]
        candidates = [this.names[j] for j in this.candidates[among]]
        return sample_slopes(sample, candidates, controls, self.method, self.bootstrap.scheduler)

    def _observed(self, this: Round, estimates: Floats, tstats: Floats) -> dict[str, Floats]:
        """The same figures from the stocks that needed no fill."""
        filled = set(self.sample.filled_signals)
        if not filled:
            return {}
        figures = np.array([estimates, tstats])
        changes = np.array([this.names[j] in filled for j in this.candidates])
        changes |= any(this.names[j] in filled for j in this.held)
        if changes.any():
            slopes = self._slopes(self.sample.observed_only(), this, changes).slopes
            enough = np.isfinite(slopes).sum(axis=0) >= FEWEST_DATES
            figures[:, changes] = np.nan
            if enough.any():
                slopes = slopes[:, enough]
                values, present, sizes = rescaled(slopes[np.isfinite(slopes).any(axis=1)])
                scores = Scores(values, present)
                found = scores.totals / scores.dates * sizes, scores.tstats
                figures[:, np.flatnonzero(changes)[enough]] = found
        return {"observed_estimate": figures[0], "observed_tstat": figures[1]}

    def test(self, this: Round) -> Trial:
        fits = self.sample.vetted(lambda: self._slopes(self.sample, this))
        slopes = fits.slopes
        for status, kind, what in (
            (MMStatus.UNCONVERGED, "not-converged", "did not converge"),
            (MMStatus.EXACT_FIT, "exact-fit", "are exact"),
        ):
            if count := int(np.count_nonzero(fits.status == status)):
                text = f"{count:,} robust fits with {len(this.held)} in the model {what}."
                this.notes.append(Note(text, kind, count))
        known = np.isfinite(slopes)
        kept = this.keep({TOO_FEW_SLOPES: known.sum(axis=0) < FEWEST_DATES})
        used = known[:, kept].any(axis=1)
        if skipped := int(np.count_nonzero(fits.stocks.any(axis=1) & ~used)):
            text = f"{skipped:,} periods had too few stocks or no spread for a slope."
            this.notes.append(Note(text, "periods-skipped", skipped))
        known = known[used][:, kept]
        fits = Slopes(*(np.where(known, part[used][:, kept], np.nan) for part in fits))

        values, present, sizes = rescaled(fits.slopes)
        if not values.any():
            raise Untestable("Every slope is zero: the returns are constant or fitted exactly.")
        scores = Scores(values, present)
        resampling = scores.resampling(self.bootstrap, this.notes)
        if self.classic:
            observed, useless = _classic_slopes(fits)
            tstats = Scores(observed, present).resampled_tstats
            test = resampled_test(tstats, useless, scores.dates, resampling, self.bootstrap)
        else:
            test = score_test(scores, resampling, self.bootstrap)
        estimates = scores.totals / scores.dates * sizes
        columns = {"tstat": scores.tstats, "stocks": np.nanmean(fits.stocks, axis=0)}
        return Trial(
            estimates,
            scores.dates,
            test.run(self.bootstrap),
            resampling,
            "t-ratio of the mean slope",
            columns | self._observed(this, estimates, scores.tstats),
            lambda position: float(np.nanmean(fits.r_squared[:, position])),
        )


def _classic_slopes(fits: Slopes) -> tuple[Floats, Floats]:
    """Slopes of the candidates at unit variance, before and after their pooled covariance with the
    returns is taken out. Without the unit variance, a drifting spread would leave a mean behind."""
    stocks, returns = np.nan_to_num(fits.stocks), rescaled(fits.return_lengths)[0]
    correlations = np.nan_to_num(ratio(fits.slopes * fits.signal_lengths, fits.return_lengths))
    cross, squares = correlations * np.sqrt(stocks) * returns, returns**2
    share = ratio(cross.sum(axis=0), squares.sum(axis=0))
    useless = ratio(cross - share * squares, stocks - 2 * share * cross + share**2 * squares)
    return ratio(cross, stocks), useless
