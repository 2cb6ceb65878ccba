"""Time and peak memory of every call on the largest files that the field uses. It needs Linux.

python -m benchmarks.studies.full_size zoo|daily [word ...] [--share F] [--folder PATH]

"zoo" is 800 months of 5,000 stocks by 153 float32 signals, 30% missing. "daily" is 50 million rows.
The words choose calls by name. The peak is the whole process's, with the panel that it has read.
"""

import argparse
import contextlib
import gc
import io
import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import factorkit as fk
from factorkit.cli import main as command_line
from factorkit.imputation import draw_mask, hide_cells

STOCKS, SIGNALS, THEMES, BLOCKS = 5000, 153, 13, 17
NAMES = [f"x{number}" for number in range(SIGNALS)]
KEYS = {"entity": "id", "time": "date"}
Calls = dict[str, Callable[[], object]]


def zoo_months(months: int) -> Iterator[pa.Table]:
    """Persistent, correlated signals, of which a vendor's blocks and single values go missing."""
    rng, shape = np.random.default_rng(0), (SIGNALS + THEMES, STOCKS)
    loadings = rng.normal(0, 0.3, (SIGNALS, THEMES)).astype(np.float32)
    state, ids = rng.standard_normal(shape, np.float32), np.arange(STOCKS, dtype=np.int32)
    closed = rng.random((BLOCKS, STOCKS)) < 0.27
    size, signals = np.exp(rng.normal(6, 1.5, STOCKS)), np.zeros((SIGNALS, STOCKS), np.float32)
    for date in pd.date_range("1958-01-31", periods=months, freq="ME"):
        returns = 0.001 * signals[:10].sum(axis=0) + 0.08 * rng.standard_t(4, STOCKS)
        returns = np.maximum(returns + rng.normal(0.008, 0.04), -0.9)
        state = 0.95 * state + 0.31 * rng.standard_normal(shape, np.float32)
        signals = state[:SIGNALS] + loadings @ state[SIGNALS:]
        closed = rng.random(closed.shape) < np.where(closed, 0.946, 0.02)
        gaps = closed[np.arange(SIGNALS) % BLOCKS] | (rng.random(signals.shape, np.float32) < 0.04)
        ids = ids + STOCKS * (rng.random(STOCKS) < 0.006).astype(np.int32)
        columns = {"id": ids, "date": np.full(STOCKS, date.to_datetime64())}
        columns |= {"ret": returns.astype(np.float32), "me": size.astype(np.float32)}
        columns |= {"sector": (ids % 10).astype(np.int8)}
        yield pa.table(columns | dict(zip(NAMES, np.where(gaps, np.nan, signals), strict=True)))


def daily_bars(days: int) -> Iterator[pa.Table]:
    rng, close = np.random.default_rng(0), np.full(STOCKS, 50, np.float32)
    for date in pd.bdate_range("1986-01-01", periods=days):
        returns = 0.02 * rng.standard_normal(STOCKS, np.float32)
        close = close * (1 + returns)
        table = {
            "id": np.arange(STOCKS, dtype=np.int32),
            "date": np.full(STOCKS, date.to_datetime64()),
        }
        table |= {"ret": returns, "close": close, "volume": 1e6 * rng.random(STOCKS, np.float32)}
        yield pa.table(table).slice(
            0, 40 if date.day_of_year == 100 else None
        )  # a holiday's strays


def write(path: Path, periods: Iterator[pa.Table]) -> None:
    first = next(periods)
    with pq.ParquetWriter(path, first.schema, use_dictionary=False) as writer:
        group = [first]
        for period in periods:
            group.append(period)
            if len(group) == 50:
                writer.write_table(pa.concat_tables(group))
                group = [first.slice(0, 0)]
        writer.write_table(pa.concat_tables(group))


def panel_calls(panel: fk.Panel, names: list[str]) -> Calls:
    return {
        "Panel.lag": lambda: panel.lag(names),
        "Panel.rank": lambda: panel.rank(names),
        "Panel.winsorize": lambda: panel.winsorize(names),
        "Panel.standardize": lambda: panel.standardize(names),
        "Panel.resample": lambda: panel.resample("Q", dict.fromkeys(names, "mean")),
        "Panel.wide": lambda: panel.wide(names[0]),
        "Panel.to_pandas": panel.to_pandas,
        "rolling_statistics": lambda: fk.rolling_statistics(panel, names, window=12),
        "rolling_regression": lambda: fk.rolling_regression(panel, "ret", names[-1], window=36),
    }


def daily_calls(panel: fk.Panel, folder: Path) -> Calls:
    return panel_calls(panel, ["ret", "volume"]) | {
        "price_signals": lambda: fk.price_signals(panel, price="close", volume="volume"),
        "neutralize": lambda: fk.neutralize(panel, ["volume"], "close"),
        "impute, the median": lambda: fk.impute(panel, ["ret", "volume"], method="median").panel,
        "portfolio_sort": lambda: fk.portfolio_sort(panel, "ret", "volume", lag=1),
        "fama_macbeth": lambda: fk.fama_macbeth(panel, "ret", ["volume"], lag=1),
    }


def zoo_calls(panel: fk.Panel, folder: Path) -> Calls:
    """Hardly a row has all signals, so joint fits take ten."""
    few, study = NAMES[:10], {"lag": 1, "weights": "me"}
    return panel_calls(panel, NAMES) | {
        "neutralize": lambda: fk.neutralize(panel, NAMES, "me", categorical="sector"),
        "missingness": lambda: fk.missingness(panel, NAMES, size="me"),
        "masked_cov": lambda: fk.masked_cov(panel.to_pandas()[NAMES]),
        "impute, the filter": lambda: fk.impute(panel, NAMES).panel,
        "impute, the smoother": lambda: fk.impute(panel, NAMES, method="kalman-smoother").panel,
        "impute, BF-XS": lambda: fk.impute(panel, NAMES, method="bf-xs", scope="global").panel,
        "Imputer.update": lambda: fk.Imputer(NAMES).update(panel).panel,
        "hide_cells, of a drawn mask": lambda: hide_cells(panel, draw_mask(panel, NAMES)),
        "evaluate_imputation": lambda: fk.evaluate_imputation(panel, NAMES),
        "tune_imputation, on a sample": lambda: fk.tune_imputation(panel, NAMES, max_rows=100_000),
        "compare_fama_macbeth": lambda: fk.compare_fama_macbeth(panel, "ret", few, lag=1),
        "robust_regression": lambda: fk.robust_regression(panel, "ret", few, lag=1),
        "binned_means": lambda: fk.binned_means(panel, "ret", "x0"),
        "portfolio_sort": lambda: fk.portfolio_sort(panel, "ret", "x0", hold=6, **study),
        "sort_grid": lambda: fk.sort_grid(panel, "ret", "x0", lag=1, weights=[None, "me"]),
        "observability_returns": lambda: fk.observability_returns(panel, "ret", NAMES, lag=1),
        "selection_bias_sorts": lambda: fk.selection_bias_sorts(panel, "ret", "x0", few[1:], lag=1),
        "selection_bias_ipca": lambda: fk.selection_bias_ipca(panel, "ret", few, lag=1, factors=2),
        "imputation_bias": lambda: fk.imputation_bias(panel, "ret", few, lag=1),
        "select_characteristics": lambda: fk.select_characteristics(panel, "ret", NAMES, lag=1),
        "screen_characteristics": lambda: fk.screen_characteristics(
            panel, "ret", NAMES, robust=False, **study
        ),
        "combine_signals": lambda: fk.combine_signals(panel, "ret", NAMES, **study),
        "signal_study": lambda: fk.signal_study(
            panel, "ret", "x0", controls=few[1:4], **study
        ).save(folder / "paper.html"),
    }


def filled_panel(panel: fk.Panel) -> fk.Panel:
    late, frame = panel.periods[len(panel.periods) // 2], panel.to_pandas()
    flags = {"up": frame["ret"] > 0, "treated": frame["sector"] < 5, "after": frame["date"] > late}
    return fk.impute(panel, NAMES, method="median").panel.with_columns(flags)


JOINT_FITS: dict[str, Callable[[fk.Panel], object]] = {
    "fama_macbeth": lambda panel: fk.fama_macbeth(panel, "ret", NAMES, lag=1),
    "ols": lambda panel: fk.ols(panel, "ret", NAMES),
    "fixed_effects": lambda panel: fk.fixed_effects(panel, "ret", NAMES),
    "first_difference": lambda panel: fk.first_difference(panel, "ret", NAMES),
    "diff_in_diff": lambda panel: fk.diff_in_diff(
        panel, "ret", NAMES, treated="treated", after="after"
    ),
    "linear_probability": lambda panel: fk.linear_probability(panel, "up", NAMES),
    "logit": lambda panel: fk.logit(panel, "up", NAMES),
    "probit": lambda panel: fk.probit(panel, "up", NAMES),
    "tobit": lambda panel: fk.tobit(panel, "ret", NAMES, lower=np.float32(-0.9)),
    "truncated_regression": lambda panel: fk.truncated_regression(panel, "ret", NAMES, lower=-1),
    "barra": lambda panel: fk.barra(panel, "ret", NAMES, lag=1, industry="sector"),
    "ipca": lambda panel: fk.ipca(panel, "ret", NAMES, lag=1, factors=3),
}


def commands(path: Path, folder: Path) -> Calls:
    def command(name: str, options: str) -> Callable[[], None]:
        def run() -> None:
            with contextlib.redirect_stdout(io.StringIO()):
                status = command_line(f"{name} {path} --entity id --time date {options}".split())
            assert status == 0

        return run

    signals, model = " ".join(NAMES), "--return ret --lag 1"
    lines = {
        "impute": f"--columns {signals} --method b-xs -o {folder}/filled.parquet",
        "fama-macbeth": f"{model} --signals x0 x1 x2",
        "sort": f"{model} --signal x0 --weights me",
        "select": f"{model} --signals {signals} --max-steps 2",
        "combine": f"{model} --signals {signals} -o {folder}/forecasts.parquet",
        "study": f"{model} --signals {signals} --weights me -o {folder}/report.html",
    }
    return {f"factorkit {name}": command(name, options) for name, options in lines.items()}


def measure(name: str, call: Callable[[], object]) -> object:
    gc.collect()
    pa.default_memory_pool().release_unused()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    start, used = time.perf_counter(), time.process_time()
    answer = call()
    seconds, used = time.perf_counter() - start, time.process_time() - used
    kilobytes = re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]
    print(
        f"| {name} | {seconds:.0f} | {used:.0f} | {int(kilobytes) * 1024 / 1e9:.1f} |", flush=True
    )
    return answer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=["zoo", "daily"])
    parser.add_argument("words", nargs="*")
    parser.add_argument("--share", type=float, default=1.0, help="of the periods")
    parser.add_argument("--folder", type=Path, help="keeps the file, for later runs")
    arguments = parser.parse_intermixed_args()
    is_zoo = arguments.shape == "zoo"

    def is_chosen(name: str) -> bool:
        return not arguments.words or any(word in name for word in arguments.words)

    def run(calls: Calls) -> None:
        for name in filter(is_chosen, calls):
            # In a process of its own, since freed memory is not all handed back.
            fork = multiprocessing.get_context("fork")
            child = fork.Process(target=measure, args=(name, calls[name]))
            child.start()
            child.join()

    with tempfile.TemporaryDirectory() as temporary:
        folder, periods = Path(temporary), round((800 if is_zoo else 10_000) * arguments.share)
        path = (arguments.folder or folder) / f"{arguments.shape}-{periods}.parquet"
        if not path.exists():
            write(path, (zoo_months if is_zoo else daily_bars)(periods))
        print("| Call | Seconds | Of CPU | Peak, GB |\n|---|--:|--:|--:|")
        if is_zoo:
            run(commands(path, folder))
        panel = measure("read_panel", lambda: fk.read_panel(path, **KEYS))
        rows, schema = len(panel), pq.read_schema(path)
        run((zoo_calls if is_zoo else daily_calls)(panel, folder))
        fits = {f"{name}, all filled": fit for name, fit in JOINT_FITS.items()}
        if is_zoo and any(map(is_chosen, fits)):
            panel = measure("impute, the median", partial(filled_panel, panel))
            run({name: partial(fit, panel) for name, fit in fits.items()})
    print(f"\n{rows:,} rows hold {rows * sum(t.byte_width for t in schema.types) / 1e9:.2f} GB.")


if __name__ == "__main__":
    main()
