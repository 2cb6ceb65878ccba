"""`factorkit signals`."""

from argparse import Namespace
from typing import Any

import factorkit as fk
from factorkit.cli.arguments import Parser, Running, add_command, add_names, given, refuse
from factorkit.cli.inputs import panel_from, wide_from, without_rate
from factorkit.cli.output import FRAME_ENDINGS, check_output, write_frame

COLUMNS = "price returns volume high low open"


def add_parser(commands: Any) -> Parser:
    parser = add_command(
        commands,
        "signals",
        "(--price NAME | --return NAME) -o FILE",
        "turn daily prices into a monthly panel of returns and signals",
        "daily.parquet --entity ticker --time date --price close -o monthly.parquet",
        "daily.csv --entity id --time date --price close --volume volume --high high --low low "
        "-o monthly.csv",
    )
    add = parser.add_argument
    add("--price", metavar="NAME", help="closing prices, adjusted for splits")
    add("--return", "--returns", dest="returns", metavar="NAME", help="daily returns in decimals")
    add("--volume", metavar="NAME", help="shares traded, for dollar_volume and illiquidity")
    add("--high", metavar="NAME", help="with --low, for half_spread")
    add("--low", metavar="NAME", help="with --high")
    add("--open", metavar="NAME", help="for a better half_spread")
    add("--market-returns", metavar="FILE", help="by date; by default the stocks' mean")
    add("--factors", metavar="FILE", help="daily factor returns for ivol; RF is left out")
    add("--percent", action="store_true", default=None, help="those two files are in percent")
    add_names(parser, "--keep", "other columns to take from each month's last row")
    add("--min-days", type=int, metavar="N", help="for a month's statistic; by default 15")
    add("--min-days-year", type=int, metavar="N", help="for beta and high_52w; by default 200")
    add("--min-months", type=int, metavar="N", help="of the 11 in momentum; by default all")
    add("-o", "--output", required=True, metavar="FILE", help="the monthly panel: .csv or .parquet")
    return parser


def run(arguments: Namespace, running: Running) -> None:
    refuse(arguments, "scheduler", "here, since sending the prices would take longer than the work")
    files = {"market": arguments.market_returns, "factors": arguments.factors}
    check_output(arguments.output, [arguments.file, *files.values()], FRAME_ENDINGS)
    columns = given(arguments, COLUMNS)
    monthly = fk.price_signals(
        panel_from(arguments, *columns.values(), *(arguments.keep or ())),
        **columns,
        **{
            option: without_rate(wide_from(path, arguments, "", "factors"))[0]
            for option, path in files.items()
            if path
        },
        **given(arguments, "keep min_days min_days_year min_months threads progress"),
    )
    write_frame(monthly.to_pandas(), arguments)
    print(f"{monthly}\n\nThe monthly panel is in {arguments.output}. Study it with --lag 1.")
