"""Users' data, checked and put in order: panels, calendars, columns and wide tables."""

from factorkit.panel.blocks import ColumnBlocks, period_spans, take_codes, take_columns
from factorkit.panel.calendar import earlier_periods
from factorkit.panel.columns import (
    as_frame,
    category_codes,
    column_kind,
    get_column,
    is_categorical,
    numeric_matrix,
    numeric_values,
)
from factorkit.panel.frequencies import PERIODS_PER_YEAR, periods_per_year
from factorkit.panel.panel import Panel, check_panel
from factorkit.panel.quantiles import period_quantiles
from factorkit.panel.records import RECORD_KEY, ColumnRecord
from factorkit.panel.wide import WideTables, align_wide, indexed_frame

__all__ = [
    "PERIODS_PER_YEAR",
    "RECORD_KEY",
    "ColumnBlocks",
    "ColumnRecord",
    "Panel",
    "WideTables",
    "align_wide",
    "as_frame",
    "category_codes",
    "check_panel",
    "column_kind",
    "earlier_periods",
    "get_column",
    "indexed_frame",
    "is_categorical",
    "numeric_matrix",
    "numeric_values",
    "period_quantiles",
    "period_spans",
    "periods_per_year",
    "take_codes",
    "take_columns",
]
