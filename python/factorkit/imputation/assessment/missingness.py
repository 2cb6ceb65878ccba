"""What is missing, where, and how much the rest of the data knows about it."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from factorkit._checks import some
from factorkit._display import Axes, Result, Summary, plots
from factorkit._kernels import Scheduler
from factorkit._typing import Bools, Floats, Ints, Notes
from factorkit.errors import Note
from factorkit.imputation.assessment import survey as surveys
from factorkit.imputation.assessment.survey import GAP_KINDS, GAP_LENGTHS, QUINTILES, Survey
from factorkit.imputation.cross_section.factor_model import spectrum
from factorkit.imputation.masked_cov import pairwise_moments
from factorkit.imputation.options import Reported, check_options
from factorkit.panel import Panel, check_panel
from factorkit.panel.transforms import centred_ranks


@dataclass(frozen=True, eq=False, repr=False)
class Missingness(Result):
    """Shares are of listed stocks. A period in which no stock reports a column is not counted."""

    by_column: pd.DataFrame  # the share missing, its parts by kind of gap, and the mean gap length
    by_period: pd.DataFrame  # periods by columns
    by_size: pd.DataFrame | None  # size quintiles by columns
    by_level: pd.DataFrame  # quintiles of the stock's own average rank, by columns
    gap_lengths: pd.DataFrame  # the number of gaps: lengths by columns
    coverage: pd.DataFrame  # the share of stocks, and of value, with at most k columns missing
    autocorrelations: pd.DataFrame  # of ranks: columns by lags of one period and one year
    correlations: pd.DataFrame  # of ranks, averaged over periods
    eigenvalue_shares: pd.Series  # of the ranks' average covariance
    reported: tuple[Hashable, ...]  # the columns that change only at reports
    notes: tuple[str, ...]

    def summary(self) -> Summary:
        facts: dict[str, object] = {"Periods": len(self.by_period)}
        facts |= {
            f"Share of {kind} with every column": v for kind, v in self.coverage.iloc[0].items()
        }
        facts["Variance in the first factor"] = self.eigenvalue_shares.iloc[0]
        if self.reported:
            facts["Changing only at reports"] = some(self.reported, 20)
        lags = self.autocorrelations.rename(columns=lambda lag: f"autocorr. {lag}")
        tables = {"Share missing, by kind of gap": pd.concat([self.by_column, lags], axis=1)}
        if self.by_size is not None:
            tables["Share missing by size quintile, from the smallest"] = self.by_size.T
        tables["Coverage"] = self.coverage.head(6)
        return Summary("Missing data", facts, tables, self.notes)

    def tidy(self) -> pd.DataFrame:
        """A row per column: its share missing, by kind of gap too, and the mean gap length."""
        return self.by_column.copy()

    def plot(self, ax: Axes = None) -> Axes:
        """The share missing by period and column; a reported column keeps its latest share."""
        shares = self.by_period.ffill()
        return plots.heat_map(
            shares, title="Missing data", scale_label="share missing", limits=(0, 1), ax=ax
        )

    def plot_columns(self, ax: Axes = None) -> Axes:
        """Each column's share missing, by kind of gap."""
        shares = self.by_column[list(GAP_KINDS)]
        return plots.bars(
            shares, title="Missing data by kind of gap", xlabel="share of cells", ax=ax
        )


def _ratio(top: Any, bottom: Any) -> Floats:
    return top / np.where(bottom > 0, bottom, np.nan)


def _zero_filled(ranks: np.ndarray) -> Floats:
    """As `nan_to_num`, without a branch for the gaps to defeat."""
    return np.add(np.fmax(ranks, 0), np.fmin(ranks, 0), dtype=np.float64)


def _shares(codes: Ints, count: int, missing: Bools, due: Bools) -> Floats:
    """The share missing in each group; code -1 is no group."""
    counts = np.bincount(3 * (codes + 1) + due + missing, minlength=3 * count + 3)
    _, present, absent = counts.reshape(-1, 3)[1:].T
    return _ratio(absent, present + absent)


def _dependence(ranks: np.ndarray) -> tuple[Floats, Floats]:
    """One period's covariances and correlations, each pair over the stocks that have both."""
    counts, sums, products, _ = pairwise_moments(ranks.T)
    squares = pairwise_moments(np.square(ranks.T, dtype=np.float64)).sums
    means, spreads = _ratio(sums, counts).diagonal(), squares - _ratio(sums**2, counts)
    spreads = np.where(spreads > 1e-12, spreads, np.nan)
    correlations = (products - _ratio(sums * sums.T, counts)) / np.sqrt(spreads * spreads.T)
    return _ratio(products, counts) - np.outer(means, means), correlations


def _autocorrelation(known: Floats, observed: Bools, earlier: Ints) -> float:
    """`known` is 0 in the gaps, and `earlier` is -1 where there is no such row."""
    both = observed & observed.take(earlier) & (earlier >= 0)
    now, before, count = known * both, known.take(earlier) * both, max(np.count_nonzero(both), 1)
    first, second = now.sum(), before.sum()
    spreads = now @ now - first**2 / count, before @ before - second**2 / count
    if min(spreads) <= 1e-12:
        return np.nan
    return (now @ before - first * second / count) / np.sqrt(spreads[0] * spreads[1])


def _describe_column(
    survey: Survey, column: int, sizes: Ints | None, lagged: list[Ints], out: np.ndarray
) -> dict[str, Any]:
    """Also writes the column's ranks to `out`."""
    panel, ids = survey.source.panel, survey.source.ids
    ranks, observed = survey.source.column_ranks(column), survey.observed[column]
    out[:] = ranks
    # A stock without data shows no report month, so all stocks count whenever any reports.
    due = survey.any_due[column].repeat(np.diff(panel.offsets))
    missing = due & ~observed
    kinds, lengths, counted = survey.gaps(observed, missing)
    gaps = np.bincount(surveys.length_classes(lengths), minlength=len(GAP_LENGTHS))
    parts = _ratio(np.bincount(kinds, counted, len(GAP_KINDS)), np.count_nonzero(due))
    known = _zero_filled(ranks)
    averages = _ratio(np.bincount(ids, known), np.bincount(ids, observed))
    levels = surveys.quintiles(centred_ranks(averages[None])[0]).take(ids)
    return {
        "by_column": [parts.sum(), *parts, _ratio(lengths.sum(), gaps.sum())],
        "by_period": _ratio(
            *(
                np.add.reduceat(cells, panel.offsets[:-1], dtype=np.int32)
                for cells in (missing, due)
            )
        ),
        "by_size": None if sizes is None else _shares(sizes, 5, missing, due),
        "by_level": _shares(levels, 5, missing, due),
        "gap_lengths": gaps.astype(np.int64),
        "autocorrelations": [_autocorrelation(known, observed, rows) for rows in lagged],
    }


def _coverage(survey: Survey, values: Floats | None) -> pd.DataFrame:
    """Each period's shares, averaged over periods."""
    lacking, width = survey.lacking, len(survey.observed)
    periods = survey.source.panel.period_codes()
    weights = {"stocks": np.ones(len(lacking))}
    if values is not None:
        weights["value"] = np.nan_to_num(values / max(np.fmax.reduce(values), 1e-300))
    shares = {}
    for name, weight in weights.items():
        within = np.nan_to_num(_ratio(weight, np.bincount(periods, weight)[periods]))
        shares[name] = _ratio(np.bincount(lacking, within, width + 1).cumsum(), within.sum())
    return pd.DataFrame(shares).rename_axis("at most missing")


def missingness(
    panel: Panel,
    columns: Any,
    *,
    size: Hashable | None = None,
    reported: Reported = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Missingness:
    """Describe the gaps in some columns. This uses hindsight, so it is no input to a backtest.

    Args:
        size: the column of market values, for shares by size and coverage of value.
        reported: as in `impute`.

    Examples:
        >>> import factorkit as fk
        >>> market = fk.simulate.characteristics(months=24, stocks=200, priced=1, useless=1)
        >>> gaps = fk.missingness(market.panel, market.signals)
        >>> gaps.by_column["missing"].round(1).to_dict()
        {'priced_1': 0.2, 'useless_1': 0.2}
    """
    notes: Notes = []
    options = check_options(columns, notes, reported=reported)
    scheduler = Scheduler(threads, progress=progress)
    survey = surveys.survey_panel(check_panel(panel), options, scheduler, notes)
    source, names = survey.source, pd.Index(options.columns, name="column", tupleize_cols=False)
    values = sizes = None
    if size is not None:
        values = panel.column(size, notes, role="weight")
        sizes = surveys.quintiles(surveys.period_ranks(panel, size, notes))
        if unknown := np.count_nonzero(sizes < 0):
            text = f"{unknown:,} rows lack {size!r} and are left out of the figures by size."
            notes.append(Note(text, "rows-dropped", unknown, [size]))
    lags = sorted({1, round(panel.periods_per_year or 12)})
    lagged = [panel.lagged_rows(lag) for lag in lags]
    ranks = np.empty(survey.observed.shape, source.dtype)
    tasks = [(survey, column, sizes, lagged, out) for column, out in enumerate(ranks)]
    described = list(
        scheduler.map(_describe_column, tasks, seconds_each=1e-7 * len(panel), label="Gaps")
    )

    def table(field: str, labels: Any, name: Hashable = None) -> pd.DataFrame:
        return pd.DataFrame(
            np.array([each[field] for each in described]), names, pd.Index(labels, name=name)
        )

    sections = [(ranks[:, source.rows(period)],) for period in source.periods]
    seconds = source.seconds_per_period(1e-8)
    sums, periods = np.zeros((2, 2, len(names), len(names)))
    for pair in scheduler.map(_dependence, sections, seconds_each=seconds, label="Correlations"):
        sums += np.nan_to_num(pair)
        periods += ~np.isnan(pair)
    covariances, correlations = _ratio(sums, periods)
    eigenvalues = np.maximum(spectrum(covariances, 1).eigenvalues, 0)
    factors = pd.RangeIndex(1, len(names) + 1, name="factor")
    return Missingness(
        table("by_column", ["missing", *GAP_KINDS, "mean gap length"]),
        table("by_period", panel.periods, panel.time).T,
        None if size is None else table("by_size", QUINTILES, "size quintile").T,
        table("by_level", QUINTILES, "own quintile").T,
        table("gap_lengths", GAP_LENGTHS, "gap length").T,
        _coverage(survey, values),
        table("autocorrelations", lags, "lag"),
        pd.DataFrame(correlations, names, names),
        pd.Series(_ratio(eigenvalues, eigenvalues.sum()), factors, name="share of variance"),
        tuple(names[survey.reported]),
        (*panel.notes, *dict.fromkeys(notes)),
    )
