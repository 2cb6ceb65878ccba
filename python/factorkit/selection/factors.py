"""Selection among traded factors, by how far each shrinks the intercepts of many assets."""

from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from factorkit._checks import check_integer, check_option, some
from factorkit._kernels import DEFAULT_SEED, Scheduler
from factorkit._typing import Bools, Floats, Notes, Seed, Table
from factorkit.errors import InputError, Note
from factorkit.panel import align_wide, indexed_frame
from factorkit.selection.bootstrap import FEWEST_DATES, Bootstrap, Untestable
from factorkit.selection.columns import (
    dots,
    observed_dates,
    orthonormal_basis,
    r_squared,
    ratio,
    remainders,
    rescaled,
    residuals,
)
from factorkit.selection.corrections import romano_wolf
from factorkit.selection.draws import Scheme
from factorkit.selection.intercepts import MIN_OBSERVATIONS, Assets, intercept_test, sample_gains
from factorkit.selection.loadings import baseline_errors, loadings_test
from factorkit.selection.results import Selection
from factorkit.selection.scores import Scores, score_test
from factorkit.selection.stepwise import (
    SPANNED,
    Round,
    Trial,
    positions_of,
    scheme_for,
    select_stepwise,
)

STATISTICS = ("mean", "median", "value-weighted")
FEWEST_PREMIUM_DRAWS = 9999


def select_factors(
    returns: Table,
    candidates: Table,
    *,
    preselected: Any = None,
    recipe: Literal["default", "classic"] = "default",
    statistic: Literal["mean", "median", "value-weighted"] | None = None,
    weights: Table | None = None,
    min_observations: int = MIN_OBSERVATIONS,
    alpha: float = 0.05,
    draws: int = 999,
    scheme: Scheme | None = None,
    block_length: int | None = None,
    max_steps: int | None = None,
    keep_draws: bool = False,
    risk_free: Table | float | None = None,
    seed: Seed = DEFAULT_SEED,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Selection:
    """Add traded factors one at a time, while the best shrinks intercepts by more than luck.

    A step's `estimate` is Harvey and Liu's SI, the relative change in the assets' absolute
    intercepts, each over its standard error in the baseline; `statistic` is minus that, times the
    root of the share of dates that the candidate has.

    Args:
        returns: dates by assets, as excess returns unless `risk_free` is given. Gaps are allowed.
        candidates: dates by factors, as excess returns. Each is tested on its own dates.
        preselected: columns of `candidates` that are in the model from the start.
        recipe: "classic" tests SI alone. "default" also requires that the candidate has a premium
            beyond the baseline and that the assets load on it, and takes the largest p-value.
        statistic: "mean" (the default), "median", or "value-weighted" (the default with `weights`).
        weights: market values, dates by assets. An asset's weight is the sum of its shares.
        min_observations: the fewest with which an asset counts, in the sample or in a draw.
        alpha: the chance, at each step, that some useless candidate passes.
        scheme: "signs" (the default: iid dates for SI, and block signs for the two other tests),
            "iid" (the classic default), "block" or "stationary".
        block_length: dates per block; by default chosen from the autocorrelation.
        keep_draws: keep every candidate's statistic in every draw, as `steps[i].draws`.
        risk_free: a series or number to subtract from `returns`.

    Examples:
        >>> import numpy as np, pandas as pd, factorkit as fk
        >>> rng, months = np.random.default_rng(0), pd.period_range("2000", periods=240, freq="M")
        >>> factors = pd.DataFrame(rng.normal([0.02, 0], 0.04, (240, 2)), months, ["real", "idle"])
        >>> betas, noise = np.linspace(0.5, 1.5, 10), rng.normal(0, 0.01, (240, 10))
        >>> returns = pd.DataFrame(np.outer(factors["real"], betas) + noise, months)
        >>> fk.select_factors(returns, factors, draws=199).selected
        ['real']
    """
    bootstrap = Bootstrap(
        Scheduler(threads, executor, progress),
        draws,
        alpha,
        scheme_for(recipe, scheme),
        block_length,
        seed,
        keep_draws=keep_draws,
    )
    if statistic is None:
        statistic = "mean" if weights is None else "value-weighted"
    check_option("statistic", statistic, STATISTICS)
    if (statistic == "value-weighted") != (weights is not None):
        raise InputError("weights= and statistic='value-weighted' go together: give both or none.")
    min_observations = check_integer("min_observations", min_observations, FEWEST_DATES)

    notes: Notes = []
    tables = {"returns": returns, "candidates": candidates}
    if weights is not None:
        tables["weights"] = _by_asset(weights, returns)
    wide = align_wide(tables, notes, returns=["returns", "candidates"], risk_free=risk_free)
    names = wide.columns["candidates"].tolist()
    held = positions_of(preselected, names)
    rows = _dates_with_candidates(wide.values["candidates"], notes)

    values, present, _ = rescaled(wide.values["returns"][rows])
    mask = np.ones(values.shape, bool) if present is None else present
    shares = np.ones(values.shape[1])
    if weights is not None:
        shares = _summed_shares(wide.values["weights"][rows], mask, notes)
    assets = Assets.pack(values.T, mask.T, statistic, shares, min_observations)
    factors, known, _ = rescaled(wide.values["candidates"][rows])
    design = _PanelDesign(assets, values, present, factors, known, recipe == "classic", bootstrap)
    return select_stepwise(
        design.test,
        names,
        held,
        bootstrap,
        max_steps=max_steps,
        title="Factors that explain the assets' mean returns",
        recipe=recipe,
        facts={"Dates": len(values), "Assets": values.shape[1]},
        notes=notes,
    )


def _by_asset(weights: Table, returns: Table) -> Table:
    frame, assets = indexed_frame(weights, "weights"), indexed_frame(returns, "returns").columns
    if len(absent := assets.difference(frame.columns, sort=False)):
        raise InputError(f"weights has no column for {some(absent)}. Give one for every asset.")
    return frame[assets]


def _dates_with_candidates(candidates: Floats, notes: Notes) -> Bools | slice:
    used = np.count_nonzero(~np.isnan(candidates), axis=1) > 0
    if used.all() or not used.any():
        return slice(None)
    text = f"{np.count_nonzero(~used):,} dates have no candidate and were dropped."
    notes.append(Note(text, "periods-skipped", np.count_nonzero(~used)))
    return used


def _summed_shares(market_values: Floats, present: Bools, notes: Notes) -> Floats:
    if (negative := market_values < 0).any():
        raise InputError(
            f"weights holds negative values such as {market_values[negative][0]:g}. Take their "
            "absolute value (a negative CRSP price is a quote midpoint) or set them to missing."
        )
    unknown = np.isnan(market_values)
    if gaps := np.count_nonzero(unknown & present):
        text = f"{gaps:,} returns have no market value and add nothing to a weight."
        notes.append(Note(text, "no-weight", gaps))
    by_date = rescaled(np.where(present & ~unknown, market_values, 0.0).T)[0]
    if not by_date.any():
        raise InputError("weights has no positive value on a date with a return. Check its dates.")
    return by_date @ ratio(1.0, by_date.sum(axis=0))


@dataclass(frozen=True)
class _PanelDesign:
    assets: Assets
    returns: Floats  # dates by assets, with zeros for gaps
    present: Bools | None
    factors: Floats  # likewise
    known: Bools | None
    classic: bool
    bootstrap: Bootstrap

    def test(self, this: Round) -> Trial:
        if self.known is None or (rows := self.known[:, this.held].all(axis=1)).all():
            return self._test_on_all_dates(this)
        lost = np.count_nonzero(~rows)
        short = some(this.names[j] for j in this.held if not self.known[:, j].all())
        if len(self.returns) - lost < self.assets.min_observations:
            raise Untestable(
                f"There are too few dates to test: {rows.sum()} have {short}, and "
                f"min_observations={self.assets.min_observations}."
            )
        text = f"With {short} in the model, {lost:,} dates were dropped for its gaps."
        this.notes.append(Note(text, "periods-skipped", lost))
        returns = self.returns[rows]
        present = np.ones(returns.shape, bool) if self.present is None else self.present[rows]
        options = self.assets.statistic, self.assets.weights, self.assets.min_observations
        shorter = replace(
            self,
            assets=Assets.pack(returns.T, present.T, *options),
            returns=returns,
            present=present,
            factors=self.factors[rows],
            known=self.known[rows],
        )
        return shorter._test_on_all_dates(this)

    def _test_on_all_dates(self, this: Round) -> Trial:
        baseline = orthonormal_basis(self.factors[:, this.held])
        candidates, known = self.factors[:, this.candidates], None
        if self.known is not None and not self.known[:, this.candidates].all():
            known = self.known[:, this.candidates]
        partial, fewest = residuals(candidates, known, baseline), self.assets.min_observations
        short = observed_dates(candidates, known) < fewest
        kept = this.keep(
            {
                f"observed on too few dates (min_observations={fewest})": short,
                SPANNED: dots(partial, partial) <= 1e-10 * dots(candidates, candidates),
            }
        )
        candidates, partial = candidates[:, kept], partial[:, kept]
        known = None if known is None else known[:, kept]
        gains, counted = sample_gains(self.assets, baseline, candidates, known)
        self._report_unused(counted, this.notes)

        # Beyond the baseline, the constant's residual times a candidate's has its premium as mean.
        ones = np.ones((len(baseline), 1)) if known is None else known.astype(float)
        constant, beyond = (remainders(each, known, baseline) for each in (ones, candidates))
        premia = Scores(constant * beyond, known)
        resampling = premia.resampling(self.bootstrap, this.notes)
        of_dates = resampling
        if resampling.scheme == "signs":
            of_dates = replace(resampling, scheme="iid", length=1)
        pseudo_factors = candidates - ones * ratio(premia.totals, dots(constant, constant))
        luck = intercept_test(
            gains, self.assets, baseline, pseudo_factors, known, of_dates, self.bootstrap
        )
        columns = {}
        if not self.classic:
            lean = replace(self.bootstrap, keep_draws=False)
            # The premium often decides and its draws cost next to nothing, so it gets more.
            finer = replace(lean, draws=max(lean.draws, FEWEST_PREMIUM_DRAWS))
            flips = replace(resampling, scheme="signs")
            errors = baseline_errors(self.returns, self.present, counted, baseline, lean.scheduler)
            premium = score_test(premia, resampling, finer)
            tests = {
                "intercepts": luck,
                "premium": premium.run(finer),
                "loadings": loadings_test(errors, partial, flips, lean),
            }
            adjusted = {f"{name}_pvalue": test.adjusted_pvalues for name, test in tests.items()}
            # Rivals whose premia are beyond doubt are not luck, so they do not raise the bar.
            adjusted["premium_pvalue"] = romano_wolf(premium, finer)[0]
            single = [test.pvalues for test in tests.values()]
            columns = {
                "pvalue": np.where(gains > 0, np.max(single, axis=0), 1.0),
                "adjusted_pvalue": np.where(gains > 0, np.max([*adjusted.values()], axis=0), 1.0),
                **adjusted,
            }
            cleared = (gains > 0) & (luck.adjusted_pvalues <= lean.alpha)
            if refused := this.named(cleared & (columns["adjusted_pvalue"] > lean.alpha)):
                text = (
                    f"With {len(this.held)} in the model, {some(refused)} cleared the hurdle "
                    "but showed no premium or no loadings (columns `premium_pvalue`, "
                    "`loadings_pvalue`)."
                )
                this.notes.append(Note(text, "no-premium-or-loadings", len(refused), refused))
        name = f"fall in the {self.assets.statistic} scaled intercept"

        def mean_r_squared(position: int) -> float:
            rows: Bools | slice = slice(None) if known is None else known[:, position]
            model = np.column_stack([baseline, candidates[:, position]])
            return self._mean_r_squared(model[rows], rows)

        return Trial(-gains, premia.dates, luck, resampling, name, columns, mean_r_squared)

    def _mean_r_squared(self, model: Floats, rows: Bools | slice) -> float:
        returns, present = self.returns[rows], None if self.present is None else self.present[rows]
        fits = r_squared(returns, present, model)
        fits = fits[observed_dates(returns, present) >= self.assets.min_observations]
        return float(np.nanmean(fits)) if np.isfinite(fits).any() else np.nan

    def _report_unused(self, counted: Bools, notes: Notes) -> None:
        causes = (
            f"fewer than min_observations={self.assets.min_observations} returns, or an exact fit"
        )
        if not self.assets.weights[counted].any():
            raise Untestable(f"No asset can be used: each has {causes}, or no weight.")
        if not counted.all():
            text = f"{np.count_nonzero(~counted):,} assets do not count, for {causes}."
            notes.append(Note(text, "assets-dropped", np.count_nonzero(~counted)))
