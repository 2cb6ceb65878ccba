"""The one study sample: which return meets which signal, for which stocks, and what is refused."""

from factorkit.sample.blocks import Block
from factorkit.sample.fills import Fills, without_gap_returns
from factorkit.sample.lookahead import check_lookahead, copied_series
from factorkit.sample.sample import Computed, Sample
from factorkit.sample.universe import Universe, period_span, subset_columns

__all__ = [
    "Block",
    "Computed",
    "Fills",
    "Sample",
    "Universe",
    "check_lookahead",
    "copied_series",
    "period_span",
    "subset_columns",
    "without_gap_returns",
]
