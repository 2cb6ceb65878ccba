import json
import os
import shutil
import signal
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import factorkit as fk
from factorkit.lasso.intraday import Status, as_run, read_forecasts, runs, source

SHORT = {"window": 9, "lags": 2, "folds": 3}
FIELDS = ["forecasts", "returns", "status", "penalties", "intercepts", "predictor_counts"]


def long_table(wide, value="ret"):
    table = wide.rename_axis(columns="symbol").stack().dropna().rename(value).reset_index()
    return table.assign(date=table["time"].dt.date).sample(frac=1, random_state=0)


def assert_same_run(saved, local):
    for field in FIELDS:
        np.testing.assert_array_equal(getattr(saved, field), getattr(local, field))
    assert saved.forecasts.index.equals(local.forecasts.index)
    assert saved.forecasts.columns.equals(local.forecasts.columns)
    for ours, theirs in zip(saved.days(), local.days(), strict=True):
        assert ours.coefficients(len(ours.index) - 1).equals(
            theirs.coefficients(len(ours.index) - 1)
        )


def stamps(folder):
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.glob("2*")}


def files_by_hour(wide, path):
    path.mkdir()
    (path / "README").write_text("not Parquet")
    (path / "_SUCCESS").touch()
    for number, (_, part) in enumerate(wide.groupby(wide.index.floor("h"))):
        part.iloc[:, :: 1 if number % 2 == 0 else -1].to_parquet(path / f"{number}.parquet")


def date_and_clock(wide, path):
    table = long_table(wide)
    table.assign(time=table["time"].dt.time).to_parquet(path, partition_cols=["date"])


LAYOUTS = {
    "wide file": lambda wide, path: wide.to_parquet(path),
    "row groups across days": lambda wide, path: wide.to_parquet(path, row_group_size=32),
    "polars": lambda wide, path: pl.from_pandas(wide.reset_index()).write_parquet(path),
    "text times": lambda wide, path: wide.set_axis(wide.index.astype(str)).to_parquet(path),
    "several files a day": files_by_hour,
    "wide hive": lambda wide, path: wide.assign(day=wide.index.day).to_parquet(
        path, partition_cols=["day"]
    ),
    "long file": lambda wide, path: long_table(wide).to_parquet(path, row_group_size=500),
    "long categories": lambda wide, path: (
        long_table(wide).astype({"symbol": "category"}).to_parquet(path)
    ),
    "long by date": lambda wide, path: long_table(wide).to_parquet(path, partition_cols=["date"]),
    "long by asset": lambda wide, path: long_table(wide).to_parquet(
        path, partition_cols=["symbol"]
    ),
    "date and time of day": date_and_clock,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_equals_the_table_in_memory(minutes, tmp_path, monkeypatch, layout):
    monkeypatch.setattr(source, "CELLS_PER_BATCH", 200)
    monkeypatch.setattr(source, "FEWEST_COLUMNS", 5)
    minutes.iloc[25, 3] = np.nan
    minutes = minutes.drop(minutes.index[60])
    minutes.columns = sorted(
        ["001004", "<b>", "=1+1", "B/M", "ID", "NA", "R&D_%", "ret.0.1.m", *"wxyz"]
    )
    LAYOUTS[layout](minutes, tmp_path / "in")
    saved = fk.rolling_lasso(tmp_path / "in", output=tmp_path / "out", **SHORT)
    local = fk.rolling_lasso(minutes, **SHORT)
    assert_same_run(saved, local)
    assert saved.sessions.equals(local.sessions)
    assert saved.summary().facts == local.summary().facts
    assert "2020-01-03: 1 skipped bars" in as_run(tmp_path / "out").summary()


def test_prices_with_named_columns_and_numbered_assets(minutes, tmp_path):
    prices = (100 * (1 + minutes).cumprod()).mask(minutes.abs() < 2e-4)
    prices.columns = range(95, 107)
    table = long_table(prices, "px").rename(columns={"symbol": "key", "time": "at"})
    table.assign(volume=1.0).to_parquet(tmp_path / "long")
    prices.to_parquet(tmp_path / "wide")
    options = {"prices": True, "log": True, "targets": [104, 99], **SHORT}
    local = fk.rolling_lasso(fk.prices_to_returns(prices, log=True), targets=[104, 99], **SHORT)
    names = {"time": "at", "asset": "key", "value": "px"}
    assert_same_run(
        fk.forecast_dataset(tmp_path / "long", tmp_path / "a", **names, **options), local
    )
    assert_same_run(fk.forecast_dataset(tmp_path / "wide", tmp_path / "b", **options), local)


def test_sessions_by_zone_or_by_column(minutes, tmp_path):
    sydney = minutes.shift(1, "h").tz_localize("Australia/Sydney")  # across midnight in UTC
    table = sydney.tz_convert("UTC")
    table.to_parquet(tmp_path / "utc")
    table.assign(part=np.repeat(["thu", "../fri"], 45)).to_parquet(tmp_path / "labelled")
    zoned = fk.forecast_dataset(
        tmp_path / "utc", tmp_path / "a", timezone="Australia/Sydney", **SHORT
    )
    assert_same_run(zoned, fk.rolling_lasso(sydney, **SHORT))
    labelled = fk.forecast_dataset(tmp_path / "labelled", tmp_path / "b", sessions="part", **SHORT)
    assert labelled.sessions.tolist() == ["thu", "../fri"]
    assert labelled.coefficients(table.index[70]).equals(zoned.coefficients(sydney.index[70]))


@pytest.mark.parametrize("targets", [None, ["S00000", "S00011"]])
def test_the_universe_may_change_from_day_to_day(minutes, tmp_path, targets):
    minutes.iloc[:45, 11] = minutes.iloc[45:, 0] = np.nan
    long_table(minutes).to_parquet(tmp_path / "in")
    options = {"targets": targets, "keep_predictors": False, **SHORT}
    saved = fk.forecast_dataset(tmp_path / "in", tmp_path / "out", **options)
    np.testing.assert_array_equal(saved.forecasts, fk.rolling_lasso(minutes, **options).forecasts)
    assert saved.status["S00000"].iloc[-1] == Status.MISSING
    assert next(saved.days()).predictors is None


def test_memory_does_not_grow_with_the_days(tmp_path):
    peaks = []
    for days in (1, 2, 8):
        path = tmp_path / str(len(peaks))
        fk.simulate.minute_returns(minutes=60, stocks=150, days=days).returns.to_parquet(path)
        tracemalloc.start()
        fk.forecast_dataset(path, f"{path}-out", window=55, penalty=1.0, threads=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


@pytest.fixture
def started(minutes, tmp_path):
    """A run whose second day is still to do."""
    minutes.to_parquet(tmp_path / "in")
    fk.forecast_dataset(tmp_path / "in", tmp_path / "out", **SHORT)
    (tmp_path / "out" / "2020-01-03.parquet").rename(
        tmp_path / "out" / ".partial-0-2020-01-03.parquet"
    )
    return tmp_path / "in", tmp_path / "out"


def test_an_unfinished_run_says_so_and_resumes_from_any_layout(minutes, started):
    path, output = started
    with pytest.warns(fk.FactorkitWarning, match="1 of 2 sessions are unfinished"):
        assert len(read_forecasts(output).forecasts) == 45
    before = stamps(output)
    long_table(minutes).to_parquet(path)
    assert_same_run(fk.forecast_dataset(path, output, **SHORT), fk.rolling_lasso(minutes, **SHORT))
    assert before.items() < stamps(output).items()
    assert sorted(os.listdir(output)) == [
        "2020-01-02.parquet",
        "2020-01-03.parquet",
        "_manifest.json",
    ]


@pytest.mark.parametrize(
    "change",
    [{"window": 12}, {"folds": 4}, {"penalty": "1se"}, {"targets": ["S00001"]}, {"bar": "30s"}],
)
def test_other_settings_are_refused(started, change):
    with pytest.raises(fk.InputError, match=f"was started with {next(iter(change))}="):
        fk.forecast_dataset(*started, **SHORT | change)


@pytest.mark.parametrize(("row", "day"), [(3, "2020-01-02"), (80, "2020-01-03")])
def test_changed_input_is_refused(minutes, started, row, day):
    minutes.iloc[row, 5] = np.nextafter(minutes.iloc[row, 5], 1)
    minutes.to_parquet(started[0])
    with pytest.raises(fk.InputError, match=f"input of {day} has changed"):
        fk.forecast_dataset(*started, extend=True, **SHORT)


def test_input_that_changes_during_a_run_is_refused(minutes, started, monkeypatch):
    monkeypatch.setattr(runs, "_check_same_input", lambda *_: (-minutes).to_parquet(started[0]))
    with pytest.raises(fk.InputError, match="changed during the run"):
        fk.forecast_dataset(*started, **SHORT)


def test_new_days_need_extend(minutes, started):
    longer = pd.concat([minutes, minutes.shift(7, "D")])
    longer.to_parquet(started[0])
    with pytest.raises(fk.InputError, match="gained 2020-01-09, 2020-01-10"):
        fk.forecast_dataset(*started, **SHORT)
    assert_same_run(
        fk.forecast_dataset(*started, extend=True, **SHORT), fk.rolling_lasso(longer, **SHORT)
    )


def test_damaged_foreign_and_newer_output_is_refused(started):
    output = started[1]
    shutil.copy(output / "2020-01-02.parquet", output / "2020-01-03.parquet")
    with pytest.raises(fk.InputError, match="not written by this run"):
        fk.forecast_dataset(*started, **SHORT)
    (output / "2020-01-03.parquet").write_bytes(b"PAR1")
    with pytest.raises(fk.InputError, match="Delete it"):
        fk.forecast_dataset(*started, **SHORT)
    manifest = json.loads((output / "_manifest.json").read_text())
    (output / "_manifest.json").write_text(json.dumps(manifest | {"version": 3}))
    with pytest.raises(fk.InputError, match="Upgrade"):
        read_forecasts(output)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda r: pd.concat([long_table(r)] * 2), {}, "two rows for 'S00000'"),
        (lambda r: long_table(r).rename(columns={"symbol": "key"}), {}, "asset= and value="),
        (lambda r: long_table(r, "close"), {}, "prices=True"),
        (lambda r: r.reset_index(drop=True), {}, "time="),
        (lambda r: r, {"time": "tme"}, "Did you mean 'time'"),
        (lambda r: r.assign(x=[0.0] * 89 + [np.inf]), {}, "'x' has a return of inf"),
        (lambda r: r.assign(x=np.inf), {"prices": True}, "'x' has a value of inf"),
        (lambda r: r.iloc[:0], {}, "no rows"),
        (lambda r: r, {"targets": ["S0001"]}, "not among the assets"),
        (lambda r: r, {"prices": True}, "must be positive"),
        (lambda r: r, {"log": True}, "prices=True"),
        (lambda r: r, {"timezone": "Mars"}, "is not known"),
        (lambda r: r.assign(s=[0, 1] * 45), {"sessions": "s"}, "overlap"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(
    minutes, tmp_path, change, options, message
):
    change(minutes).to_parquet(tmp_path / "in")
    with pytest.raises(fk.InputError, match=message):
        fk.forecast_dataset(tmp_path / "in", tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_bad_paths_are_refused(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.csv").write_text("time,a\n")
    for path, output, message in [
        ("in", "in/out", "inside the other"),
        ("in", "out", "no Parquet file"),
        ("in/a.csv", "out", "as Parquet"),
        ("other", "in", "holds other data"),
    ]:
        with pytest.raises(fk.InputError, match=message):
            fk.forecast_dataset(tmp_path / path, tmp_path / output)


@pytest.mark.parametrize("folder", ["forecasts_v1", "forecasts_v2"])
def test_each_version_of_the_format_opens_and_resumes(tmp_path, folder):
    """The saved folders must never be written again: they stand for those that users have."""
    data = Path(__file__).parent / "data"
    options = {"window": 6, "lags": 2, "folds": 3}
    local = fk.rolling_lasso(pd.read_parquet(data / "minutes.parquet"), **options)
    saved = read_forecasts(data / folder)
    assert saved.tidy().sum().equals(local.tidy().sum())
    assert saved.settings == local.settings
    for field in set(FIELDS) - {"status"}:
        np.testing.assert_allclose(getattr(saved, field), getattr(local, field), atol=1e-13)
    unflagged = local.status != Status.OUT_OF_RANGE  # which version 1 did not know
    assert (
        saved.status.where(unflagged)
        .reset_index(drop=True)
        .equals(local.status.where(unflagged).reset_index(drop=True))
    )
    slopes = saved.coefficients("2020-01-03 09:42")
    pd.testing.assert_frame_equal(slopes, local.coefficients("2020-01-03 09:42"))
    assert len(slopes) > 0

    output = shutil.copytree(data / folder, tmp_path / "out")
    (output / "2020-01-03.parquet").unlink()
    resumed = fk.forecast_dataset(data / "minutes.parquet", output, **options)
    np.testing.assert_allclose(resumed.forecasts, saved.forecasts, atol=1e-13)
    with (output / "2020-01-03.parquet").open("rb+") as file:  # what is written now is verified
        file.seek(100)
        file.write(b"other")
    with pytest.raises(fk.InputError, match="checksum"):
        list(resumed.days())


@pytest.fixture
def many_days(tmp_path):
    returns = fk.simulate.minute_returns(minutes=60, stocks=20, days=12).returns
    returns.to_parquet(tmp_path / "in", row_group_size=60)
    return tmp_path / "in", tmp_path / "out", fk.rolling_lasso(returns, **SHORT)


def wait_for_days(output, days, is_running):
    while len(stamps(output)) < days and is_running():
        time.sleep(0.005)


@pytest.mark.spawns
@pytest.mark.parametrize("options", [SHORT, {"method": "online"}], ids=["rolling", "online"])
def test_a_killed_run_resumes_with_nothing_lost_or_done_twice(many_days, options):
    path, output, local = many_days
    if "method" in options:
        local = fk.online_lasso(local.returns)
    program = f"import sys, factorkit; factorkit.forecast_dataset(*sys.argv[1:], **{options})"
    with subprocess.Popen([sys.executable, "-c", program, path, output]) as child:
        wait_for_days(output, 2, lambda: child.poll() is None)
        child.kill()
    before = stamps(output)
    assert 2 <= len(before) < 12
    assert_same_run(fk.forecast_dataset(path, output, **options), local)
    assert before.items() < stamps(output).items()


@pytest.mark.spawns
def test_a_cluster_that_loses_a_worker_gives_the_local_results(many_days):
    from concurrent.futures import ThreadPoolExecutor

    distributed = pytest.importorskip("distributed")
    path, output, local = many_days
    loopback = {"host": "127.0.0.1", "dashboard_address": None}
    loopback["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, processes=True, **loopback
        ) as cluster,
        distributed.Client(cluster) as client,
        ThreadPoolExecutor(1) as background,
    ):
        victim = next(iter(client.run(os.getpid).values()))
        run = background.submit(fk.forecast_dataset, path, output, executor=client, **SHORT)
        wait_for_days(output, 2, lambda: not run.done())
        os.kill(victim, getattr(signal, "SIGKILL", signal.SIGTERM))
        before = stamps(output)
        assert len(before) < 12
        assert_same_run(run.result(timeout=120), local)
        assert before.items() < stamps(output).items()
