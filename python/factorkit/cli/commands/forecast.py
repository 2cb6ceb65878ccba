"""`factorkit forecast`."""

from argparse import BooleanOptionalAction, Namespace
from pathlib import Path
from typing import Any

import factorkit as fk
from factorkit.cli.arguments import (
    Parser,
    Running,
    add_command,
    add_names,
    given,
    number_or_word,
    refuse,
)
from factorkit.cli.inputs import TEXT_OPTIONS, wide_from
from factorkit.cli.output import FRAME_ENDINGS, check_output, write_frame

ROLLING_OPTIONS = "window lags folds penalty missing"
ONLINE_OPTIONS = "horizon target predictors half_life threshold"


def add_parser(commands: Any) -> Parser:
    parser = add_command(
        commands,
        "forecast",
        "-o PATH",
        "forecast every stock's next minute by LASSO",
        "bars.csv --prices --hours 09:30 16:00 -o forecasts.csv",
        "minutes/ --prices --target open-to-close --horizon 5 -o run/",
        "minutes/ -o run/ --method rolling --scheduler tcp://127.0.0.1:8786",
        panel=False,
    )
    add = parser.add_argument
    add(
        "-o",
        "--output",
        required=True,
        metavar="PATH",
        help="a .csv or .parquet file of forecasts; or a folder, which is written day by day and "
        "can be evaluated (the same command resumes it)",
    )
    add("--prices", action="store_true", help="the values are prices, in a long or a wide table")
    add("--percent", action="store_true", default=None, help="the returns are in percent")
    add(
        "--method",
        choices=["online", "rolling"],
        help="online (default) has a memory of days; rolling is the paper's 30-minute LASSO, and "
        "is implied by its options or by a folder that it began",
    )
    add_names(parser, "--targets", "the stocks to forecast; all by default")
    group = parser.add_argument_group("the online method")
    add = group.add_argument
    add("--horizon", type=int, metavar="N", help="bars that a forecast covers; by default 1")
    add("--target", choices=["close-to-close", "open-to-close"], help="where the return starts")
    add_names(group, "--predictors", "further columns of long bars, such as volume")
    add("--half-life", type=float, metavar="BARS", help="of the memory; by default 4000")
    add("--threshold", type=float, metavar="T", help="the t at which a predictor enters")
    add = parser.add_argument_group("the rolling method").add_argument
    add("--window", type=int, metavar="N", help="minutes in each fit; by default 30")
    add("--lags", type=int, metavar="N", help="by default 3")
    add("--folds", type=int, metavar="N", help="by default 10")
    add("--penalty", type=number_or_word, help="min (default), 1se, or a number")
    add("--missing", choices=["skip", "zero"], help="how to treat a missing return")
    add = parser.add_argument_group("for bars").add_argument
    add("--asset", metavar="NAME", help="a long table's column of stocks")
    add("--value", metavar="NAME", help="its column of returns or prices")
    add("--timezone", metavar="ZONE", help="of the hours, or whose calendar days are the sessions")
    add("--hours", nargs=2, metavar=("OPEN", "CLOSE"), help="such as 09:30 16:00, with --prices")
    add("--bar", metavar="LENGTH", help="make coarser bars, such as 5min, with --prices")
    add = parser.add_argument_group("for a folder").add_argument
    add("--sessions", metavar="NAME", help="a Parquet column of labels, in place of calendar days")
    add(
        "--keep-predictors",
        action=BooleanOptionalAction,
        help="store the slopes behind each forecast, which take most of the space; on by default",
    )
    add("--extend", action="store_true", default=None, help="accept days added since the run began")
    return parser


def _method(arguments: Namespace) -> str:
    from factorkit.lasso.intraday.manifest import MANIFEST, read_manifest

    method, folder = arguments.method, Path(arguments.output).expanduser()
    if method is None and given(arguments, ROLLING_OPTIONS):
        method = "rolling"
    elif method is None and (folder / MANIFEST).exists():
        method = read_manifest(folder)["options"].get("method", "rolling")
    if method == "rolling":
        refuse(arguments, ONLINE_OPTIONS, "with the rolling method")
    else:
        refuse(arguments, ROLLING_OPTIONS, "with the online method")
    return method or "online"


def _read(arguments: Namespace) -> Any:
    """`Bars`, or a wide table of returns."""
    refuse(arguments, "sessions", "unless a Parquet data set is forecast into a folder")
    if not arguments.prices:
        refuse(arguments, "asset value timezone hours bar", "here without --prices")
        try:
            return wide_from(arguments.file, arguments, "time", "returns")
        except fk.InputError as error:
            if error.kind not in ("long-table", "duplicate-rows"):
                raise
            raise fk.InputError(
                f"{arguments.file} has duplicate rows for a time. For bars with a row for each "
                "stock and time, pass --prices. A table of returns has one row for each time.",
                kind=error.kind,
            ) from None
    refuse(arguments, "percent", "with --prices")
    options = given(arguments, f"time asset timezone hours bar threads {TEXT_OPTIONS}")
    return fk.read_bars(arguments.file, close=arguments.value, **options)


def run(arguments: Namespace, running: Running) -> None:
    method = _method(arguments)
    options = given(arguments, f"{ROLLING_OPTIONS} {ONLINE_OPTIONS} targets") | running
    source, output = Path(arguments.file).expanduser(), Path(arguments.output).expanduser()
    is_parquet = not source.is_file() or source.suffix.lower() in (".parquet", ".pq")
    # A mistyped ending must not become a folder's name.
    is_folder = is_parquet or not output.suffix or output.is_dir() or arguments.output.endswith("/")
    if is_folder and output.suffix.lower() not in FRAME_ENDINGS:
        options |= given(arguments, "keep_predictors extend")
        if is_parquet and not given(arguments, "hours bar"):  # a day at a time
            refuse(arguments, f"percent {TEXT_OPTIONS}", "with a Parquet data set")
            options |= given(arguments, "time prices asset value timezone sessions")
            data = arguments.file
        else:
            data = _read(arguments)
        print(fk.forecast_dataset(data, output, method=method, **options))  # type: ignore[arg-type]
        return
    check_output(arguments.output, [arguments.file], FRAME_ENDINGS)
    refuse(arguments, "keep_predictors extend", "unless the output is a folder")
    forecast: Any = fk.online_lasso if method == "online" else fk.rolling_lasso
    run = forecast(_read(arguments), keep_predictors=False, **options)
    write_frame(run.forecasts.reset_index(), arguments)
    print(run)
