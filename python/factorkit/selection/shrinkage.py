"""How much of each factor's performance is left after its sample ends."""

from collections.abc import Hashable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from factorkit._checks import check_names, some
from factorkit._display import Axes, Result, Summary, plots
from factorkit._kernels import DEFAULT_SEED, Scheduler, single_threaded_blas, spans
from factorkit._typing import Bools, Floats, Notes, Seed, Table
from factorkit.errors import InputError, Note
from factorkit.inference import estimates_table
from factorkit.panel import WideTables, align_wide
from factorkit.sample.series import SeriesPairs, pair_series
from factorkit.selection.bootstrap import (
    FEWEST_DATES,
    FLOPS_PER_SECOND,
    Bootstrap,
    draws_per_task,
)
from factorkit.selection.columns import centred, dots, ratio, rescaled
from factorkit.selection.corrections import romano_wolf
from factorkit.selection.draws import Resampling
from factorkit.selection.intercepts import MIN_OBSERVATIONS, Assets, sample_gains
from factorkit.selection.periods import period_masks
from factorkit.selection.scores import Scores
from factorkit.selection.screening import MeanTest

T_BAR = 2.0


@dataclass(frozen=True, eq=False, repr=False)
class Shrinkage(Result):
    """Performance in and after the sample, with each factor's sign frozen in the sample.

    Attributes:
        table: by factor and period: `mean`, `tstat` and `dates` (and `si` if assets were given).
            For predictors `mean` is the slope, and `per_sd` that times the predictor's standard
            deviation in the sample. Units differ between predictors, so `per_sd` is what is pooled.
        pooled: by group ("all", "selected", "rejected") and period: the `factors` that have the
            period, their `mean`, the `shrinkage` 1 - sum(later) / sum(in sample) with its `lower`
            and `upper` bounds, the share of them with `t_below_2`, and the share of those that had
            a t of at least 2 in the sample which `fell_below_2`.
        signs: +1 or -1, by factor.
        selected: the factors that count as discoveries.
    """

    table: pd.DataFrame
    pooled: pd.DataFrame
    signs: pd.Series
    selected: list[Hashable]
    measure: str
    alpha: float
    notes: tuple[str, ...]

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """`table`, with its means as estimates."""
        means, table = self.table["mean"], self.table.drop(columns="tstat")
        errors = means / self.table["tstat"]
        return estimates_table(means, errors, table["dates"] - 1, table.index, level).join(table)

    def summary(self) -> Summary:
        facts = {
            "Factors": len(self.signs),
            "Selected": some(self.selected, 10) or "none",
            "Measure": f"{self.measure}, signed as in the sample",
            "Intervals": f"{100 * (1 - self.alpha):g}%, from resampled dates",
        }
        return Summary("Out-of-sample shrinkage", facts, {"": self.pooled}, self.notes)

    def plot(self, ax: Axes = None) -> Axes:
        """Each factor's mean in the last period against its mean in the sample."""
        first, *_, last = self.table.index.get_level_values("period").unique()
        measure = self.table.get("per_sd", self.table["mean"])
        before, after = (measure.xs(p, level="period").to_numpy() for p in (first, last))
        chosen = self.signs.index.isin(self.selected)
        points, ends = pd.Series(after, index=before), [0.0, before.max()]
        return plots.scatter(
            {"rejected": points[~chosen], "selected": points[chosen]},
            title="What is left after the sample",
            xlabel=f"{self.measure}, {first}",
            ylabel=f"{self.measure}, {last}",
            fits=pd.DataFrame({"no shrinkage": ends}, index=ends),
            ax=ax,
        )


def shrinkage_report(
    returns: Table,
    *,
    split: Any = None,
    sample_start: Any = None,
    sample_end: Any = None,
    publication: Any = None,
    selected: Any = None,
    predicts: Table | None = None,
    lag: int | None = None,
    assets: Table | None = None,
    alpha: float = 0.05,
    draws: int = 1999,
    scheme: Literal["stationary", "block", "iid"] = "stationary",
    block_length: int | None = None,
    risk_free: Table | float | None = None,
    seed: Seed = DEFAULT_SEED,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Shrinkage:
    """Compare factors in their sample with the same factors afterwards.

    Args:
        returns: dates by factors: returns, or Fama-MacBeth slopes per period.
        split: the last date of a sample that all factors share.
        sample_start, sample_end, publication: instead, a date or year for each factor, as Series
            indexed by factor. The named period itself still belongs to what it ends.
        selected: the names, or a result, of a selection made on the sample. By default, what
            Romano-Wolf keeps on the sample's dates.
        predicts, lag: a return series. The columns are then its predictors, and the measure is each
            one's slope on its own.
        assets: dates by assets' excess returns; adds each factor's SI in each period to the table.
        alpha: the level of the default selection, and 1 - the coverage of the intervals.
        scheme: "stationary", "block" or "iid", for the intervals.
        risk_free: a series or number to subtract from `returns`.

    Examples:
        >>> import numpy as np, pandas as pd, factorkit as fk
        >>> rng, months = np.random.default_rng(0), pd.period_range("2000", periods=240, freq="M")
        >>> strategies = pd.DataFrame(rng.normal(0.01, 0.01, (240, 10)), months)
        >>> strategies.loc["2010":] -= 0.005
        >>> report = fk.shrinkage_report(strategies, split="2009-12", draws=199)
        >>> print(report.pooled.loc[("selected", "out of sample"), "shrinkage"].round(1))
        0.5
    """
    if (split is None) == (sample_end is None):
        raise InputError("Say where the sample ends: pass either split= or sample_end=.")
    if (predicts is None) != (lag is None):
        raise InputError("predicts= and lag= go together: give both or none.")
    if predicts is not None and (assets is not None or risk_free is not None):
        raise InputError("assets= and risk_free= are for traded factors, not for predictors.")
    if scheme == "signs":
        raise InputError("Intervals need resampled dates: pass 'stationary', 'block' or 'iid'.")
    scheduler = Scheduler(threads, executor, progress)
    bootstrap = Bootstrap(scheduler, draws, alpha, scheme, block_length, seed)
    notes: Notes = []
    pairs = None
    if lag is not None:
        pairs = pair_series({"predicts": predicts, "returns": returns}, lag, None, False, notes)
        wide = pairs.wide
    else:
        tables = {"returns": returns} | ({} if assets is None else {"assets": assets})
        wide = align_wide(tables, notes, returns=list(tables), risk_free=risk_free, join="outer")
    end = split if sample_end is None else sample_end
    masks = period_masks(wide, sample_start, end, publication, notes)
    periods, sizes, comparable = _period_series(wide, masks, pairs)

    factors = wide.columns["returns"].to_flat_index().rename("factor")
    usable = periods[0][1].sum(axis=0) >= FEWEST_DATES
    if not any((present & usable).any() for _, present in periods[1:]):
        raise InputError(
            f"No factor has {FEWEST_DATES} dates in its sample and one after it. The table runs "
            f"from {wide.index[0]} to {wide.index[-1]}: end the sample within that."
        )
    if not usable.all():
        text = f"Left out, with under {FEWEST_DATES} dates in sample: {some(factors[~usable])}."
        notes.append(Note(text, "not-tested", np.count_nonzero(~usable), factors[~usable]))
    factors, sizes, comparable = factors[usable], sizes[usable], comparable[usable]
    signs = np.where(periods[0][0].sum(axis=0)[usable] < 0, -1.0, 1.0)
    values = np.array([series[:, usable] * signs for series, _ in periods])
    present = np.array([mask[:, usable] for _, mask in periods])

    with single_threaded_blas():
        chosen = _chosen(
            selected, factors, np.where(present[0], values[0], np.nan), bootstrap, notes
        )
        groups = {"all": np.ones(len(factors), bool), "selected": chosen, "rejected": ~chosen}
        groups = {name: members for name, members in groups.items() if members.any()}
        shrinkage = _pooled_shrinkage(
            values, present, comparable, [*groups.values()], bootstrap, notes
        )
    columns = _period_columns(values, present)
    means = columns["mean"]
    pooled = _pooled_table({**columns, "mean": means * comparable}, groups, list(masks), shrinkage)
    columns["mean"] = means * sizes
    if predicts is not None:
        columns["per_sd"] = means * comparable
    if assets is not None:
        columns["si"] = _scaled_intercepts(wide.values["assets"], values, present)
    index = pd.MultiIndex.from_product([factors, masks], names=["factor", "period"])
    return Shrinkage(
        pd.DataFrame({name: column.T.ravel() for name, column in columns.items()}, index=index),
        pooled,
        pd.Series(signs, index=factors, name="sign"),
        factors[chosen].tolist(),
        "mean" if predicts is None else "slope per standard deviation",
        float(alpha),
        tuple(dict.fromkeys(notes)),
    )


def _period_series(
    wide: WideTables, masks: dict[str, Bools], pairs: SeriesPairs | None
) -> tuple[list[tuple[Floats, Bools]], Floats, Floats]:
    """For each period, series whose means are the measure, with their masks.

    Also what restores their own units, and what gives all of them the same.
    """
    table = wide.values["returns"]
    if pairs is None:
        values, _, sizes = rescaled(table)
        presence = [mask & ~np.isnan(table) for mask in masks.values()]
        return [(values * present, present) for present in presence], sizes, sizes
    target = pairs.y[:, None]
    table = np.where(np.isnan(target), np.nan, pairs.lagged())
    (x, _, sizes), (y, _, target_size) = rescaled(table), rescaled(target)
    periods, deviations = [], []
    for mask in masks.values():
        present = mask & ~np.isnan(table)
        dx, dy = centred(x * present, present), centred(y * present, present)
        spread = dots(dx, dx)
        deviations.append(np.sqrt(ratio(spread, present.sum(axis=0))))
        slopes = ratio(dots(dx, dy), spread)
        # Each date's influence on the slope, so that the mean is the slope and its error White's.
        influence = dx * (dy - slopes * dx) * ratio(present.sum(axis=0), spread)
        present &= spread > 1e-24 * dots(x * present, x)
        periods.append(((slopes + influence) * present, present))
    with np.errstate(over="ignore"):
        return periods, np.clip(target_size / sizes, 1e-300, 1e300), target_size * deviations[0]


def _chosen(
    selected: Any, factors: pd.Index, sample: Floats, bootstrap: Bootstrap, notes: Notes
) -> Bools:
    if selected is not None:
        names = check_names("selected", getattr(selected, "selected", selected))
        if unknown := [name for name in names if name not in factors]:
            raise InputError(f"selected names {some(unknown)}, with no sample in the table.")
        return factors.isin(names)
    flips = replace(bootstrap, scheme="signs", block_length=None)
    means = MeanTest.prepare(sample, factors.tolist(), flips, notes)
    chosen = np.zeros(len(factors), bool)
    chosen[means.tested] = romano_wolf(means.test, flips)[0] <= flips.alpha
    return chosen


def _period_columns(values: Floats, present: Bools) -> dict[str, Floats]:
    """Each is periods by factors."""
    dates = present.sum(axis=1)
    means = ratio(values.sum(axis=1), dates, np.nan)
    squares = np.array([dots(d, d) for d in map(centred, values, present)])
    errors = np.sqrt(ratio(squares, dates * (dates - 1)))
    return {"mean": means, "tstat": ratio(means, errors, np.nan), "dates": dates}


def _scaled_intercepts(returns: Floats, values: Floats, present: Bools) -> Floats:
    returns, has_return = rescaled(returns)[0].T, ~np.isnan(returns).T
    out = np.full((len(values), values.shape[2]), np.nan)
    for period, factor in zip(*np.nonzero(present.any(axis=1)), strict=True):
        rows = present[period, :, factor]
        ones = np.ones(len(returns))
        assets = Assets.pack(returns[:, rows], has_return[:, rows], "mean", ones, MIN_OBSERVATIONS)
        series = values[period, rows, factor][:, None]
        gains, counted = sample_gains(assets, series[:, :0], series)
        out[period, factor] = -gains[0] if counted.any() else np.nan
    return out


def _shrinkage(counts: Floats, values: Floats, present: Floats, weights: Floats) -> Floats:
    """Later periods by draws by groups. A factor counts where both of its periods have a date."""
    dates = counts @ present
    means = ratio(counts @ values, dates)
    both = (dates[1:] > 0) & (dates[:1] > 0)
    return 1 - ratio((means[1:] * both) @ weights, (means[:1] * both) @ weights, np.nan)


def _resampled_shrinkage(resampling: Resampling, data: Any, start: int, stop: int) -> Floats:
    return _shrinkage(resampling.counts(start, stop), *data)


def _pooled_shrinkage(
    values: Floats,
    present: Bools,
    sizes: Floats,
    groups: list[Bools],
    bootstrap: Bootstrap,
    notes: Notes,
) -> Floats:
    """The estimate and its two bounds, by later periods and groups."""
    used = present.any(axis=(0, 2))
    values, present = values[:, used], present[:, used]
    deviations = Scores(np.sum([*map(centred, values, present)], axis=0), present.max(axis=0))
    resampling = deviations.resampling(bootstrap, notes)
    data = (values, present.astype(float), np.transpose(groups * (sizes / sizes.max())))
    per_task = draws_per_task(max(values.shape), 4 * values.size)
    answers = bootstrap.scheduler.map(
        _resampled_shrinkage,
        [(resampling, data, *span) for span in spans(bootstrap.draws, per_task)],
        seconds_each=per_task * 4 * values.size / FLOPS_PER_SECOND,
        label="Bootstrap draws",
    )
    draws = np.concatenate(list(answers), axis=1)
    estimate = _shrinkage(np.ones((1, values.shape[1])), *data)[:, 0]
    out = np.array([estimate, *np.full((2, *estimate.shape), np.nan)])
    for period, group in np.ndindex(estimate.shape):
        if len(known := draws[period, ~np.isnan(draws[period, :, group]), group]):
            out[1:, period, group] = np.quantile(
                known, [bootstrap.alpha / 2, 1 - bootstrap.alpha / 2]
            )
    return out


def _pooled_table(
    columns: dict[str, Floats], groups: dict[str, Bools], periods: list[str], shrinkage: Floats
) -> pd.DataFrame:
    def average(values: np.ndarray) -> float:
        return float(np.sum(values / len(values))) if len(values) else np.nan

    rows, tstats = {}, columns["tstat"]
    for number, (group, members) in enumerate(groups.items()):
        for step, period in enumerate(periods):
            counted = members & (columns["dates"][step] > 0)
            tested, below = members & ~np.isnan(tstats[step]), tstats[step] < T_BAR
            bounds = shrinkage[:, step - 1, number] if step else np.full(3, np.nan)
            rows[group, period] = {
                "factors": np.count_nonzero(counted),
                "mean": average(columns["mean"][step, counted]),
                **dict(zip(("shrinkage", "lower", "upper"), bounds, strict=True)),
                "t_below_2": average(below[tested]),
                "fell_below_2": average(below[tested & (tstats[0] >= T_BAR)]) if step else np.nan,
            }
    index = pd.MultiIndex.from_tuples(rows, names=["group", "period"])
    return pd.DataFrame(rows.values(), index=index)
