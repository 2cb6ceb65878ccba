"""The commands' input files, read as their options say."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import factorkit as fk
from factorkit.cli.arguments import given

if TYPE_CHECKING:
    import pandas as pd

TEXT_OPTIONS = "date_format missing_values decimal sep encoding sheet"


def conditions(arguments: Namespace) -> dict[Hashable, list[Any]]:
    where: dict[Hashable, list[Any]] = {}
    for name, values in arguments.where or ():
        where.setdefault(name, []).extend(values)
    return where


def rule_columns(rule: Any) -> list[Any]:
    """Those that a --universe or --breakpoints names."""
    return list(rule) if isinstance(rule, dict) else [rule[0] if isinstance(rule, tuple) else rule]


def without_rate(factors: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series | None]:
    """The factors, and the risk-free rate that published files carry beside them."""
    rates = [name for name in factors if str(name).strip().upper() == "RF"]
    return factors.drop(columns=rates), factors[rates[0]] if rates else None


def panel_from(arguments: Namespace, *columns: Any) -> fk.Panel:
    """With these columns, and those that --leading, --universe and --weights name."""
    options = f"entity time leading market layout freq duplicates origin threads {TEXT_OPTIONS}"
    universe, weights = (getattr(arguments, name, None) for name in ("universe", "weights"))
    names = (*columns, *rule_columns(universe), weights)
    return fk.read_panel(
        arguments.file,
        columns=list(dict.fromkeys(name for name in names if name is not None)),
        where=conditions(arguments),
        **given(arguments, options),
    )


def wide_from(path: str, arguments: Namespace, options: str, role: str) -> pd.DataFrame:
    percent = True if arguments.percent in (role, "both", True) else None
    chosen = given(arguments, f"{options} threads {TEXT_OPTIONS}")
    table = fk.read_wide(path, percent=percent, **chosen)
    for note in table.attrs.get("notes", ()):
        print(f"Note on {path}: {note}")
    return table
