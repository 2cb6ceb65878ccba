"""`factorkit evaluate`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import factorkit as fk
from factorkit.cli.arguments import TABLE_HELP, Parser, Running, add_command, given, refuse
from factorkit.cli.inputs import TEXT_OPTIONS
from factorkit.cli.output import TABLE_ENDINGS, check_output, show
from factorkit.errors import InputError

PLOT_ENDINGS = (".png", ".pdf", ".svg")


def add_parser(commands: Any) -> Parser:
    parser = add_command(
        commands,
        "evaluate",
        "",
        "test whether intraday forecasts beat zero and a benchmark",
        "run/ --plot errors.png",
        "forecasts.csv --bars bars.csv --hours 09:30 16:00 --spread 0.0002",
        "mine.csv --returns returns.csv --benchmark theirs.csv",
        panel=False,
    )
    add = parser.add_argument
    add("--returns", metavar="FILE", help="minutes by stocks, for a FILE of forecasts")
    add("--percent", action="store_true", default=None, help="the files hold percent")
    add("--bars", "--prices", metavar="FILE", help="or prices, long or wide; opens are scored too")
    add("--hours", nargs=2, metavar=("OPEN", "CLOSE"), help="the bars' regular hours")
    add("--timezone", metavar="ZONE", help="the clock of those hours")
    add("--bar", metavar="LENGTH", help="such as 5min, if the forecasts are of coarser bars")
    add("--horizon", type=int, metavar="N", help="the bars that each forecast in a FILE covers")
    add("--benchmark", help="long-ar (default), ar, bic, or a file or folder of other forecasts")
    add("--by", choices=["day", "month", "all"], help="the period of the paper's regressions")
    add("--spread", type=float, help="also trade on the forecasts, paying this share of the price")
    add("--plot", metavar="PATH", help="draw the cumulative squared error: .png, .pdf or .svg")
    add("-o", "--output", metavar="PATH", help=TABLE_HELP)
    return parser


def _minutes(path: str, arguments: Namespace) -> Any:
    """A run's folder as it is, or else a table."""
    if Path(path).expanduser().is_dir():
        return Path(path).expanduser()
    return fk.read_wide(path, **given(arguments, f"time percent threads {TEXT_OPTIONS}"))


def run(arguments: Namespace, running: Running) -> None:
    inputs = [arguments.file, arguments.returns, arguments.bars, arguments.benchmark]
    for output, endings in ((arguments.output, TABLE_ENDINGS), (arguments.plot, PLOT_ENDINGS)):
        if output:
            check_output(output, inputs, endings)
    forecasts, data = _minutes(arguments.file, arguments), dict(running)
    if arguments.bars:
        reading = given(arguments, f"hours timezone bar threads {TEXT_OPTIONS}")
        data["bars"] = fk.read_bars(arguments.bars, **reading)
    else:
        refuse(arguments, "hours timezone bar", "without --bars")
    if arguments.returns:
        data["returns"] = _minutes(arguments.returns, arguments)
    elif not isinstance(forecasts, Path):
        if "bars" not in data:
            raise InputError("A table of forecasts needs what happened. Pass --returns or --bars.")
        data["returns"] = data.pop("bars")
    options = given(arguments, "benchmark by horizon")
    if Path(options.get("benchmark", "")).suffix:
        options["benchmark"] = _minutes(arguments.benchmark, arguments)
    fit = fk.evaluate_forecasts(forecasts, **options, **data)
    show(fit.summary(), fit.tidy(), arguments)
    if arguments.plot:
        from factorkit._files import atomic_path

        with atomic_path(arguments.plot) as partial:
            fit.plot().figure.savefig(partial, dpi=150)
    if arguments.spread is not None:
        print(f"\n{fk.forecast_strategy(forecasts, spread=arguments.spread, **data)}")
