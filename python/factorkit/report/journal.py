"""Tables and phrases as a journal prints them: percent, two decimals, t beneath."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from factorkit._checks import check_option
from factorkit._display.markup import Figure
from factorkit.errors import InputError
from factorkit.inference.estimates import two_sided_pvalues
from factorkit.panel import Panel
from factorkit.pricing.performance import UNNAMED
from factorkit.pricing.sorts.holding import Cost, read_costs, returns_in_percent

STAR_LEVELS = (0.1, 0.05, 0.01)
PERIOD_WORDS = {"D": "day", "W": "week", "M": "month", "Q": "quarter", "Y": "year"}
LEAST_PERCENT_COST = 0.02
Labels = Mapping[Hashable, str]


def star_legend(levels: Sequence[float] = STAR_LEVELS) -> str:
    return ", ".join(f"{'*' * count} p < {level:g}" for count, level in enumerate(levels, 1))


T_NOTE = f"t-statistics are in parentheses; {star_legend()}."
TURNOVER_NOTE = "Turnover is the share of the long side that is replaced, plus that of the short."


def figure(
    value: float, style: str = "z.2f", pvalue: float = 1.0, stars: Sequence[float] = STAR_LEVELS
) -> Figure:
    if pd.isna(value):
        return Figure("")
    return Figure(f"{value:{style}}{'*' * sum(pvalue < level for level in stars)}")


def luck_pvalue(pvalue: float) -> Figure:
    """Random draws can show that a p-value is small, but never that it is 0."""
    return Figure("<0.001") if pvalue < 0.001 else figure(pvalue, ".3f")


def beneath(value: float, style: str = "z.2f") -> Figure:
    return Figure("" if pd.isna(value) else f"({value:{style}})")


def listed(words: Sequence[str], last: str = "and") -> str:
    return f" {last} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


class Wording(NamedTuple):
    """The user's names, and the units of a panel's returns."""

    labels: Labels
    scale: float  # turns a return into percent
    period: str

    @classmethod
    def of(cls, panel: Panel, percent: bool, labels: Labels | None) -> "Wording":
        return cls(
            dict(labels or {}), 1 if percent else 100, PERIOD_WORDS.get(panel.freq, "period")
        )

    @property
    def unit(self) -> str:
        return f"percent a {self.period}"

    def name(self, key: Hashable) -> str:
        return str(self.labels.get(key, key))

    def names(self, keys: Iterable[Hashable], most: int = 8) -> str:
        words = [self.name(key) for key in keys]
        if len(words) > most + 1:
            words[most:] = [f"{len(words) - most:,} more"]
        return listed(words)

    def alpha(self, model: Hashable, figures: str = "alpha", alone: str = "Alpha") -> str:
        """A model's figures by its name. A model that was not given in a dict has none."""
        return alone if model == UNNAMED else f"{self.name(model)} {figures}"

    def stocks(self, settings: Mapping[str, object]) -> str:
        """A sort's settings that a reader needs before any figure."""
        named = [name for name in ("Universe", "Weights", "Cost") if name in settings]
        return " ".join(f"{n}: {self.name(settings[n]).split(';')[0]}." for n in named)

    def earned(self, mean: float, tstat: float) -> str:
        text = f"{self.scale * mean:z.2f}% a {self.period}"
        return f"{text} (t = {tstat:z.2f})" if np.isfinite(tstat) else text


class JournalTable:
    """Built a row at a time."""

    def __init__(self, columns: Iterable[Any]) -> None:
        self.columns = [str(column) for column in columns]
        self.rows: list[tuple[str, list[Figure]]] = []

    def figures(self, label: str, values: Iterable[float], style: str = "z.2f") -> None:
        self.rows.append((label, [figure(value, style) for value in values]))

    def estimates(self, label: str, table: pd.DataFrame, scale: Any = 1.0) -> None:
        """`table` has a row for each column here, with the estimate first, `tstat` and `pvalue`."""
        pairs = zip(table.iloc[:, 0].to_numpy(float) * scale, table["pvalue"], strict=True)
        self.rows.append((label, [figure(value, pvalue=pvalue) for value, pvalue in pairs]))
        self.rows.append(("", [beneath(tstat) for tstat in table["tstat"]]))

    def frame(self) -> pd.DataFrame:
        labels, cells = zip(*self.rows, strict=True)
        return pd.DataFrame(list(cells), list(labels), self.columns, dtype=object)


def read_units(panel: Panel, returns: Hashable, percent: bool | None, cost: Cost | None) -> bool:
    """Whether the returns are in percent. A cost in decimals would vanish beside them."""
    check_option("percent", percent, (True, False, None))
    guessed = returns_in_percent(panel, returns, percent)
    if guessed and percent is None and cost is not None:
        typical = np.nanmean(read_costs(panel, cost, True, []))
        if 0 < typical < LEAST_PERCENT_COST:
            raise InputError(
                f"{returns!r} is in percent, so cost={cost!r} would be {typical:.2g}% a trade. "
                "Give the cost in percent too, or confirm it with percent=True.",
                kind="units",
            )
    return guessed


def alpha_rows(table: pd.DataFrame) -> dict[Hashable, tuple[pd.Series, pd.Series]]:
    """By model, the alphas and their t in a table of portfolios' performance."""
    return {
        name.removeprefix("alpha_tstat").removeprefix("_") or UNNAMED: (
            table[name.replace("_tstat", "", 1)],
            table[name],
        )
        for name in table.columns
        if name.startswith("alpha_tstat")
    }


def with_pvalues(estimates: Any, tstats: Any, periods: Any) -> pd.DataFrame:
    """As `JournalTable.estimates` takes them."""
    estimates, tstats = np.asarray(estimates, float), np.asarray(tstats, float)
    pvalues = two_sided_pvalues(tstats, np.asarray(periods, float) - 1)
    return pd.DataFrame({"estimate": estimates, "tstat": tstats, "pvalue": pvalues})


def returns_table(rows: pd.DataFrame, columns: Iterable[Any], words: Wording) -> JournalTable:
    """Mean returns and alphas, from rows of a sort's table."""
    table = JournalTable(columns)
    table.estimates("Mean return", rows[["mean", "tstat", "pvalue"]], words.scale)
    for model, pair in alpha_rows(rows).items():
        table.estimates(words.alpha(model), with_pvalues(*pair, rows["periods"]), words.scale)
    return table
