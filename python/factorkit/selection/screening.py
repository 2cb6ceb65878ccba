"""Which of many factors or strategies have a mean that luck cannot explain?"""

from collections.abc import Hashable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from numbers import Real
from typing import Literal, Unpack

import numpy as np
import pandas as pd

from factorkit._checks import check_number, some
from factorkit._display import Axes, Result, Summary, tidy_table
from factorkit._kernels import DEFAULT_SEED, Scheduler, single_threaded_blas
from factorkit._typing import Floats, Notes, Seed, Table
from factorkit.errors import InputError, Note
from factorkit.inference import (
    ErrorOptions,
    estimates_table,
    mean_errors,
    read_errors,
    takes_error_options,
)
from factorkit.panel import align_wide
from factorkit.selection.bootstrap import FEWEST_DATES, Bootstrap, hurdle
from factorkit.selection.columns import centred, is_left, observed_dates, rescaled
from factorkit.selection.corrections import closed_form, last_hurdle, romano_wolf, superior_ability
from factorkit.selection.draws import Resampling, Scheme
from factorkit.selection.results import leading_rows, plot_luck
from factorkit.selection.scores import Allowance, Scores, ScoreTest, score_test
from factorkit.selection.stepwise import Round

NORMAL_FROM_DATES = 120  # shorter series take Student's t
NOTABLE_AUTOCORRELATION = 0.05
SKEWNESS_POINTS = 32  # quantiles that stand for the strategies, so the cost is linear in them


@dataclass(frozen=True, eq=False, repr=False)
class Screening(Result):
    """Every factor's mean, judged against the number that were tried.

    Attributes:
        table: by factor: `mean`, `tstat`, `dates`, the single-test `pvalue`, the adjusted p-values
            `bonferroni`, `holm`, `bhy` and `romano_wolf`, and the `statistic` behind the last.
        methods: by method: how many factors it has `kept`, and its t `hurdle`. Romano-Wolf's
            hurdle is for `statistic`, the others' for `tstat`.
        selected: what Romano-Wolf keeps, best first.
        reality_check: White's p-value for the null that no factor beats the benchmark.
        spa: Hansen's "lower", "consistent" and "upper" p-values for the same null.
        maxima: the statistic of the luckiest factor in each draw.
    """

    table: pd.DataFrame
    methods: pd.DataFrame
    selected: list[Hashable]
    reality_check: float
    spa: pd.Series
    maxima: Floats
    alpha: float
    alternative: str
    scheme: str
    block_length: int
    seed: int
    std_errors: pd.Series
    cov_type: str
    notes: tuple[str, ...]

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """`table`, after each mean's standard error and its interval as a single test."""
        table = self.table
        single = estimates_table(
            table["mean"], self.std_errors, table["dates"] - 1, table.index, level
        )
        return tidy_table(table.join(single.drop(columns=["tstat", "pvalue"])))

    def summary(self) -> Summary:
        claim = "trails" if self.alternative == "less" else "beats"
        facts = {
            "Factors": len(self.table),
            "Selected (Romano-Wolf)": some(self.selected, 10) or "none",
            "Test": f"{self.alternative} at level {self.alpha:g}",
            f"Reality Check p-value (none {claim} the benchmark)": self.reality_check,
            "SPA p-value": self.spa["consistent"],
            "Standard errors of tstat": self.cov_type,
            "Draws": (
                f"{len(self.maxima):,} {self.scheme}, block length {self.block_length}, "
                f"seed {self.seed}"
            ),
        }
        tables = {"": self.methods, **leading_rows(self.table, "romano_wolf")}
        return Summary("Screen of mean returns", facts, tables, self.notes)

    def plot(self, ax: Axes = None) -> Axes:
        """The best factor and the hurdle, over the distribution of the luckiest useless one."""
        statistics = self.table["statistic"]
        line = hurdle(self.maxima, self.alpha)
        return plot_luck(self.maxima, statistics.idxmax(), statistics.max(), line, "t-ratio", ax)


@takes_error_options
def screen_factors(
    returns: Table,
    *,
    benchmark: Table | float | None = None,
    alternative: Literal["two-sided", "greater", "less"] = "two-sided",
    alpha: float = 0.05,
    draws: int = 9999,
    scheme: Scheme = "signs",
    block_length: int | None = None,
    risk_free: Table | float | None = None,
    seed: Seed = DEFAULT_SEED,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
    **errors: Unpack[ErrorOptions],
) -> Screening:
    """Test every factor's mean by Romano-Wolf, Bonferroni, Holm and BHY, and the best one by the
    Reality Check and SPA.

    Args:
        returns: dates by factors or strategies. Each is tested on its own dates.
        benchmark: a series or number to beat, subtracted from every column; by default zero.
        alternative: "two-sided", "greater" or "less". The Reality Check and SPA have one side:
            "greater", unless this is "less".
        scheme: "signs", "iid", "block" or "stationary". Under "signs" the Reality Check and SPA
            take stationary draws of the same block length.
        block_length: dates per block; by default chosen from the autocorrelation.
        risk_free: a series or number to subtract from `returns`, but not from `benchmark`.
        **errors: the standard errors of `tstat` and the closed-form methods, as in
            docs/inference.md. By default they are plain, as papers report them; `hac_lags=None`
            asks for Newey-West's rule of thumb.

    Examples:
        >>> import numpy as np, pandas as pd, factorkit as fk
        >>> rng, months = np.random.default_rng(0), pd.period_range("2000", periods=240, freq="M")
        >>> strategies = pd.DataFrame(rng.normal(0, 0.03, (240, 20)), months)
        >>> strategies[7] += 0.015
        >>> fk.screen_factors(strategies, draws=999).selected
        [7]
    """
    choice = read_errors(errors, "newey-west" if "hac_lags" in errors else "classical")
    scheduler = Scheduler(threads, executor, progress)
    bootstrap = Bootstrap(scheduler, draws, alpha, scheme, block_length, seed, alternative)
    notes: Notes = []
    tables = {"returns": returns}
    if benchmark is not None and not isinstance(benchmark, Real):
        tables["benchmark"] = benchmark
    wide = align_wide(tables, notes, returns=list(tables), risk_free=risk_free)
    gains = wide.values["returns"]
    if benchmark is not None:
        level = wide.values.get("benchmark")
        if level is not None and level.shape[1] != 1:
            raise InputError(f"benchmark has {level.shape[1]} columns. Pass a series or a number.")
        gains = gains - (check_number("benchmark", benchmark) if level is None else level)

    factors = wide.columns["returns"].to_flat_index().rename("factor")
    with single_threaded_blas():
        means = MeanTest.prepare(gains, factors.tolist(), bootstrap, notes)
        scores, resampling = means.scores, means.resampling
        stepdown, maxima = romano_wolf(means.test, bootstrap)
        bar = last_hurdle(means.test, stepdown, maxima, bootstrap)
        of_dates = replace(resampling, scheme="stationary") if scheme == "signs" else resampling
        reality_check, *spa = superior_ability(scores, means.sizes, of_dates, bootstrap)

    estimates = mean_errors(gains[:, means.tested], choice, wide.ordinals)
    tstats = estimates.tstats
    if not choice.is_long_run and (rho := scores.autocorrelations.mean()) > NOTABLE_AUTOCORRELATION:
        text = (
            f"The mean autocorrelation is {rho:.2f}. Romano-Wolf, the Reality Check and SPA "
            "allow for it; tstat and the closed-form methods do so only with hac_lags=."
        )
        notes.append(Note(text, "autocorrelated"))
    sides = 2 if bootstrap.two_sided else 1
    pvalues = sides * _upper_tail(bootstrap.oriented(tstats), scores.dates)
    methods = {"pvalue": (pvalues, alpha), **closed_form(pvalues, alpha)}
    adjusted = {**{name: p for name, (p, _) in methods.items()}, "romano_wolf": stepdown}
    typical = float(np.median(scores.dates))
    hurdles = [*(_quantile(level / sides, typical) for _, level in methods.values()), bar]
    columns = {
        "mean": scores.totals / scores.dates * means.sizes,
        "tstat": tstats,
        "dates": scores.dates.astype(np.int64),
        **adjusted,
        "statistic": means.test.statistics,
    }
    table = pd.DataFrame(columns, index=factors[means.tested])
    ranked = np.argsort(-means.test.statistics, kind="stable")
    return Screening(
        table if len(table) == len(factors) else table.reindex(factors),
        pd.DataFrame(
            {"kept": [np.count_nonzero(p <= alpha) for p in adjusted.values()], "hurdle": hurdles},
            index=pd.Index(["single", *list(adjusted)[1:]], name="method"),
        ),
        table.index[ranked[stepdown[ranked] <= alpha]].tolist(),
        float(reality_check),
        pd.Series(spa, index=["lower", "consistent", "upper"], name="spa"),
        maxima,
        float(alpha),
        alternative,
        resampling.scheme,
        resampling.length,
        resampling.seed,
        pd.Series(estimates.std_errors, table.index, name="std_error").reindex(factors),
        estimates.description,
        tuple(dict.fromkeys(notes)),
    )


@dataclass(frozen=True)
class MeanTest:
    """The score test of the columns of a table that can be tested."""

    tested: np.ndarray
    scores: Scores
    sizes: Floats
    resampling: Resampling
    test: ScoreTest

    @classmethod
    def prepare(
        cls, table: Floats, names: list[Hashable], bootstrap: Bootstrap, notes: Notes
    ) -> "MeanTest":
        values, present, sizes = rescaled(table)
        this = Round(names, [], notes)
        few = observed_dates(values, present) < FEWEST_DATES
        kept = this.keep(
            {
                f"observed on too few dates (a test needs {FEWEST_DATES})": few,
                "constant": ~is_left(centred(values, present), values),
            }
        )
        values = values[:, kept]
        if present is not None:
            used = present[:, kept].any(axis=1)
            values, present = values[used], present[used][:, kept]
        scores = Scores(values, present)
        resampling = scores.resampling(bootstrap, notes)
        # Where some strategies have rare losses, the best is often one that has met none yet.
        shares = (np.arange(SKEWNESS_POINTS) + 0.5) / SKEWNESS_POINTS
        allowance = Allowance(skewness=np.quantile(scores.skewness, shares))
        test = score_test(scores, resampling, bootstrap, allowance)
        return cls(this.candidates, scores, sizes[kept], resampling, test)


def _upper_tail(tstats: Floats, dates: Floats) -> Floats:
    from scipy.special import ndtr, stdtr

    return np.where(dates < NORMAL_FROM_DATES, stdtr(dates - 1, -tstats), ndtr(-tstats))


def _quantile(tail: float, dates: float) -> float:
    from scipy.special import ndtri, stdtrit

    return -float(stdtrit(dates - 1, tail) if dates < NORMAL_FROM_DATES else ndtri(tail))
