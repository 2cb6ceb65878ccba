"""The options of every command that forms portfolios."""

from __future__ import annotations

from argparse import ArgumentTypeError, Namespace
from typing import Any

import factorkit as fk
from factorkit._checks import check_option
from factorkit.cli.arguments import (
    SEVERAL,
    Parser,
    add_sample,
    given,
    number_or_word,
    refuse,
    universe,
)
from factorkit.cli.inputs import rule_columns, without_rate
from factorkit.errors import InputError


def _model(text: str) -> tuple[str, list[str]]:
    name, _, factors = text.partition("=")
    if not (name and factors):
        raise ArgumentTypeError(f"{text!r} is not of the form NAME=FACTOR,FACTOR")
    return name, factors.split(",")


def add_trading(parser: Parser) -> None:
    add_sample(parser, "market value, for value-weighted portfolios")
    add = parser.add_argument_group("portfolios").add_argument
    add("--bins", type=int, metavar="N", help="portfolios in each sort; by default 10")
    add("--breakpoints", type=universe, metavar="RULE", help="the stocks that set them")
    add("--cost", type=number_or_word, help="one way, in the returns' units: a number or a column")
    add(
        "--percent",
        action="store_true",
        default=None,
        help="the returns and factors are in percent",
    )
    add("--factors", metavar="FILE", help="factor returns by date, for alphas; RF is no factor")
    add("--model", **SEVERAL, type=_model, metavar="NAME=A,B", help="models of those factors")


def trading_columns(arguments: Namespace) -> list[Any]:
    """The panel's columns that these options name."""
    cost = arguments.cost
    return [*rule_columns(arguments.breakpoints), cost if isinstance(cost, str) else None]


def returns_beside(panel: fk.Panel, path: str, arguments: Namespace) -> tuple[Any, Any]:
    """A file's factors and its risk-free rate, if any, in the units of the panel's returns."""
    from factorkit.pricing.sorts.holding import returns_in_percent

    in_percent = returns_in_percent(panel, arguments.returns, arguments.percent)
    table = fk.read_wide(path)
    for note in table.attrs["notes"]:
        if in_percent and getattr(note, "kind", "") == "percent":
            table = 100 * table  # back to the panel's units
        else:
            print(f"Note on {path}: {note}")
    factors, rate = without_rate(table)
    if factors.empty:
        raise InputError(f"{path} holds no factor. Give a column for each.")
    return factors, rate


def trading_options(
    arguments: Namespace, panel: fk.Panel, *, risk_free: bool = False
) -> dict[str, Any]:
    """As keywords. With `risk_free`, the factor file's RF is subtracted from the portfolios."""
    options = given(arguments, "universe weights bins breakpoints cost percent")
    if arguments.factors is None:
        refuse(arguments, "model", "without --factors")
        return options
    factors, rate = returns_beside(panel, arguments.factors, arguments)
    if risk_free and rate is not None:
        options["risk_free"] = rate
    for name in (name for _, names in arguments.model or () for name in names):
        check_option("model", name, list(factors.columns))
    models = {label: factors[names] for label, names in arguments.model or ()}
    return options | {"factors": models or factors}
