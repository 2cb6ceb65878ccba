"""What a stepwise selection found."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from itertools import pairwise

import pandas as pd

from factorkit._checks import check_integer, some
from factorkit._display import Axes, Result, Summary, plots
from factorkit._typing import Floats

MOST_ROWS_SHOWN = 20


def plot_luck(
    maxima: Floats, best: Hashable, statistic: float, hurdle: float, xlabel: str, ax: Axes
) -> Axes:
    return plots.histogram(
        maxima,
        title="The best candidate against the best of luck",
        xlabel=xlabel,
        label="luckiest useless candidate",
        marks={f"best: {best} ({statistic:.3g})": statistic, f"hurdle ({hurdle:.3g})": hurdle},
        ax=ax,
    )


def leading_rows(table: pd.DataFrame, pvalue: str) -> dict[str, pd.DataFrame]:
    """The best candidates first, under a caption that says how many are left out."""
    ranked = table.sort_values([pvalue, "statistic"], ascending=[True, False])
    if len(table) <= MOST_ROWS_SHOWN:
        return {"Candidates": ranked}
    return {f"The best {MOST_ROWS_SHOWN} of {len(table):,}": ranked.head(MOST_ROWS_SHOWN)}


@dataclass(frozen=True, eq=False, repr=False)
class Step(Result):
    """One round: every remaining candidate against the luckiest of as many useless ones.

    Attributes:
        table: by candidate: `estimate`, `statistic` (larger is better), `pvalue` (as if it alone
            had been tried), `adjusted_pvalue` (against the best of luck) and the `dates` used.
            A candidate that could not be tested has missing values.
        baseline: what was in the model already.
        best: the strongest candidate; `passed` says whether it entered.
        mean_r_squared: of the model with `best` in it: the mean over assets or periods, or the R²
            of the one return that is predicted.
        hurdle: the statistic that luck exceeds with probability alpha.
        maxima: the statistic of the luckiest candidate in each draw.
        draws: draws by candidates, if `keep_draws=True` was given.
    """

    table: pd.DataFrame
    baseline: list[Hashable]
    best: Hashable
    passed: bool
    mean_r_squared: float
    hurdle: float
    maxima: Floats
    draws: pd.DataFrame | None
    statistic_name: str
    scheme: str
    block_length: int
    seed: int
    notes: tuple[str, ...]

    @property
    def best_row(self) -> pd.Series:
        return self.table.iloc[self.table.index.tolist().index(self.best)]

    def tidy(self) -> pd.DataFrame:
        return self.table.copy()

    def summary(self) -> Summary:
        facts = {
            "In the model": some(self.baseline, 20) or "nothing",
            "Best": f"{self.best} ({'enters' if self.passed else 'does not enter'})",
            "Mean R² with it": self.mean_r_squared,
            "Statistic": self.statistic_name,
            "Hurdle": self.hurdle,
            "Draws": f"{len(self.maxima):,} {self.scheme}, block length {self.block_length}",
        }
        return Summary(
            "Selection step", facts, leading_rows(self.table, "adjusted_pvalue"), self.notes
        )

    def plot(self, ax: Axes = None) -> Axes:
        """The best candidate and the hurdle, over the distribution of the luckiest useless one."""
        statistic = self.best_row["statistic"]
        return plot_luck(self.maxima, self.best, statistic, self.hurdle, self.statistic_name, ax)


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Result):
    """The path of a stepwise selection.

    Attributes:
        selected: names in the order of entry, without the `preselected` ones.
        steps: every round, including a last one in which nothing passed.
        stopped: why the path ended.
        notes: whatever was dropped or skipped.
    """

    title: str
    selected: list[Hashable]
    preselected: list[Hashable]
    steps: tuple[Step, ...]
    stopped: str
    alpha: float
    recipe: str
    facts: Mapping[str, object]
    notes: tuple[str, ...]

    @property
    def rivals(self) -> dict[Hashable, list[Hashable]]:
        """For each entrant, those that could stand in for it, best first.

        They passed in the same step, and no longer pass once the entrant is in the model.
        """
        passing: list[list[Hashable]] = [
            ranked.index[ranked["adjusted_pvalue"] <= self.alpha].tolist()
            for ranked in (s.table.sort_values("statistic", ascending=False) for s in self.steps)
        ]
        passing.append(passing[-1])  # after the last step, none is known to stop passing
        return {
            step.best: [name for name in now if name not in (*self.selected, *later)]
            for step, (now, later) in zip(self.steps, pairwise(passing), strict=True)
            if step.passed
        }

    def tidy(self) -> pd.DataFrame:
        """One row per step, for its best candidate."""
        rivals = self.rivals
        rows = [
            {
                "best": step.best,
                "estimate": step.best_row["estimate"],
                "statistic": step.best_row["statistic"],
                "hurdle": step.hurdle,
                "pvalue": step.best_row["pvalue"],
                "adjusted_pvalue": step.best_row["adjusted_pvalue"],
                "block_length": step.block_length,
                "selected": step.passed,
                "mean_r_squared": step.mean_r_squared,
                "rivals": some(rivals.get(step.best, [])),
            }
            for step in self.steps
        ]
        return pd.DataFrame(rows, index=pd.RangeIndex(1, len(rows) + 1, name="step"))

    def summary(self) -> Summary:
        first = self.steps[0]
        facts = {
            "Selected": some(self.selected, 30) or "none",
            **({"Pre-selected": some(self.preselected, 30)} if self.preselected else {}),
            "Candidates": len(first.table),
            **self.facts,
            "Test": f"{self.recipe} recipe at level {self.alpha:g}, on the {first.statistic_name}",
            "Draws": f"{len(first.maxima):,} {first.scheme}, seed {first.seed}",
            "Stopped": self.stopped,
        }
        return Summary(self.title, facts, {"": self.tidy()}, self.notes)

    def plot(self, ax: Axes = None, *, step: int = 0) -> Axes:
        """The best candidate of `steps[step]` against the distribution of luck."""
        count = len(self.steps)
        return self.steps[check_integer("step", step, -count, count - 1)].plot(ax)
