"""Whether a spread is owed to a handful of returns, which are often bad prices."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd

from factorkit.panel import Panel
from factorkit.pricing import PortfolioSort
from factorkit.pricing.performance import SPREAD
from factorkit.report.journal import Wording
from factorkit.sample import Sample

TAIL = 0.001
LEAST_KEPT = 2 / 3  # of the spread; capping so few returns costs a real one a few percent


class Extremes(NamedTuple):
    """Of the returns that a study's stocks earned."""

    returns: Hashable
    limits: tuple[float, float]
    largest: float
    whose: str

    @classmethod
    def of(cls, sample: Sample) -> "Extremes":
        panel, earned = sample.panel, sample.y
        if np.isnan(earned).all():
            return cls(sample.returns, (-np.inf, np.inf), np.nan, "")
        row = int(np.nanargmax(np.abs(earned)))
        date = sample.dates[panel.period_codes()[sample.return_rows[row]]]
        whose = f"{panel.entities[panel.entity_codes[row]]} in {date}"
        low, high = np.nanquantile(earned, [TAIL, 1 - TAIL])
        return cls(sample.returns, (low, high), earned[row], whose)

    def capped(self, panel: Panel) -> Panel:
        name = self.returns
        values = panel.to_input_order(np.clip(panel.column(name, []), *self.limits))
        return panel.with_columns({name: values}, records={name: panel.record(name)})

    def sentence(self, consequence: str, words: Wording) -> str:
        return (
            f"A few extreme returns carry the result. With the outer {TAIL:.1%} at each end "
            f"capped, {consequence}. The largest is {words.scale * self.largest:,.0f}%, for "
            f"{self.whose}: check them for bad prices."
        )


def shrunken(spread: pd.Series, capped: Callable[[], PortfolioSort]) -> tuple[float, float] | None:
    """The capped mean and t in `spread`'s direction, if that was significant and shrinks."""
    if not spread["pvalue"] < 0.05:
        return None
    mean, tstat = capped().table.loc[SPREAD, ["mean", "tstat"]] * np.sign(spread["mean"])
    return (mean, tstat) if mean < LEAST_KEPT * abs(spread["mean"]) else None
