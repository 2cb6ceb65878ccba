"""`factorkit select`."""

from argparse import Namespace
from typing import Any

import factorkit as fk
from factorkit._checks import check_option
from factorkit.cli.arguments import (
    TABLE_HELP,
    Parser,
    Running,
    add_command,
    add_names,
    add_returns,
    add_sample,
    given,
    number_or_word,
    refuse,
    require,
)
from factorkit.cli.inputs import panel_from, wide_from, without_rate
from factorkit.cli.output import TABLE_ENDINGS, check_output, show
from factorkit.errors import InputError

OF_PANELS = "returns signals lag method universe weights leading entity market duplicates where"


def add_parser(commands: Any) -> Parser:
    parser = add_command(
        commands,
        "select",
        "(--return NAME --signals NAME ... --lag N | --factors FILE)",
        "tell real signals or factors from lucky ones",
        "panel.csv --entity permno --time date --return ret --signals ep bp mom --lag 1",
        "25_Portfolios_5x5.csv --factors F-F_Research_Data_5_Factors_2x3.csv --risk-free RF",
    )
    add = parser.add_argument
    add_returns(parser)
    add_sample(parser, "regression weights, such as market value")
    add("--method", help="the slopes: ls (default), mopt or bisquare")
    add("--factors", metavar="FILE", help="factor returns by date; FILE then holds assets' returns")
    add("--risk-free", metavar="NAME", help="the column of --factors to subtract from the assets")
    add(
        "--percent",
        choices=["assets", "factors", "both"],
        help="which of those files is in percent; Ken French's, as published, are known to be",
    )
    add("--block", type=number_or_word, help="a table of Ken French's FILE, by number or title")
    add_names(parser, "--preselected", "what is in the model from the start")
    add("--recipe", choices=["default", "classic"], help="of the bootstrap test")
    add("--alpha", type=float, metavar="LEVEL", help="by default 0.05")
    add("--draws", type=int, metavar="N", help="bootstrap draws")
    add("--max-steps", type=int, metavar="N", help="the most that may be selected")
    add("--seed", type=int, metavar="N", help="of the draws; fixed by default")
    add("-o", "--output", metavar="FILE", help=TABLE_HELP)
    return parser


def run(arguments: Namespace, running: Running) -> None:
    if arguments.output:
        check_output(arguments.output, [arguments.file, arguments.factors], TABLE_ENDINGS)
    options = given(arguments, "preselected recipe alpha draws max_steps seed") | running
    if arguments.factors is None:
        require(arguments, "returns signals lag")
        refuse(arguments, "risk_free percent block", "without --factors")
        named = [arguments.returns, *arguments.signals, *(arguments.preselected or ())]
        options |= given(arguments, "lag method universe weights")
        panel = panel_from(arguments, *named)
        chosen = fk.select_characteristics(panel, arguments.returns, arguments.signals, **options)
    else:
        refuse(arguments, OF_PANELS, "with --factors")
        assets = wide_from(arguments.file, arguments, "time layout freq origin block", "assets")
        factors = wide_from(arguments.factors, arguments, "freq origin", "factors")
        if arguments.risk_free is not None:
            check_option("risk_free", arguments.risk_free, list(factors.columns))
            options["risk_free"] = factors.pop(arguments.risk_free)
        elif (rate := without_rate(factors)[1]) is not None:
            raise InputError(f"The risk-free rate is no candidate. Pass --risk-free {rate.name}.")
        chosen = fk.select_factors(assets, factors, **options)
    show(chosen.summary(), chosen.tidy(), arguments)
