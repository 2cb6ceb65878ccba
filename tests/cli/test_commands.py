import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import factorkit as fk
from factorkit.cli import main

KEYS = "--entity permno --time date"
NAMES = {"priced_1": "B/M", "useless_1": "=1+1", "useless_2": "R&D_%", "ret": "ret.0.1.m"}
MODEL = f"{KEYS} --return ret.0.1.m --signals B/M =1+1 R&D_% --lag 1"
SIGNALS = ["B/M", "=1+1", "R&D_%"]


@pytest.fixture
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    market = fk.simulate.characteristics(months=36, stocks=120, priced=1, useless=2, premium=0.03)
    renamed = market.frame.rename(columns=NAMES)
    renamed.to_csv("panel.csv", index=False)
    return renamed


@pytest.fixture
def panel(frame):
    return fk.Panel(frame, entity="permno", time="date")


@pytest.fixture
def minutes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return fk.simulate.minute_returns(minutes=40, stocks=8, days=2).returns


def run(line):
    return main(line.split())


@pytest.mark.parametrize("output", ["filled.csv", "filled.parquet"])
def test_impute_writes_the_librarys_fills_and_every_other_column(frame, panel, output, monkeypatch):
    monkeypatch.setattr("factorkit.cli.writers.CSV_CELLS", 5000)
    monkeypatch.setattr("factorkit.cli.writers.PARQUET_ROWS", 1000)
    assert run(f"impute panel.csv {KEYS} --columns B/M,=1+1 --method b-xs --mark -o {output}") == 0
    written = fk.read_table(output)
    assert list(written) == [*frame, "B/M_filled", "=1+1_filled"]
    assert_allclose(written[SIGNALS[:2]], fk.impute(panel, SIGNALS[:2], method="b-xs").data)
    assert_allclose(written["R&D_%"], frame["R&D_%"])
    assert pd.to_datetime(written["date"]).tolist() == frame["date"].tolist()


CRSP = """\
PERMNO,date,SHRCD,TICKER,LAND,PRC,SHROUT,RET,DLRET,BM
1,19930129,10,NA,NA,-14.5,10,C,,0.5
2,19930129,11,A,us,20,10,-66,,0.7
3,19930129,73,B,US,30,10,0.1,,
1,19930226,10,NA,NA,-15.5,10,0.25,-0.5,B
1,19930226,10,NA,NA,-15.5,10,0.25,-0.5,
2,19930226,11,A,US,0,10,B,S,0.9
4,19930226,11,D,US,40,,-0.1,,-99
"""


def test_impute_changes_nothing_but_the_gaps(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "crsp.csv").write_text(CRSP)
    rows = "--where shrcd=10 --where shrcd=11 --duplicates first --missing-values -99"
    assert run(f"impute crsp.csv {rows} --columns bm --method median --mark -o out.csv") == 0
    given, written = (
        pd.read_csv(name, dtype=str, keep_default_na=False) for name in ("crsp.csv", "out.csv")
    )
    assert written.pop("BM").tolist() == ["0.5", "0.7", "", "0.9", "", "0.9", "0.9"]
    assert np.flatnonzero(written.pop("BM_filled") == "true").tolist() == [3, 6]
    assert_frame_equal(written, given.drop(columns="BM"))


@pytest.mark.parametrize("output", ["parts/a.parquet", "parts/year=1/new.parquet"])
def test_no_output_lands_in_a_folder_that_is_the_input(frame, tmp_path, capsys, output):
    (tmp_path / "parts" / "year=1").mkdir(parents=True)
    frame.to_parquet("parts/a.parquet")
    assert run(f"impute parts {KEYS} --columns B/M -o {output}") == 1
    assert "is the input" in capsys.readouterr().err


def test_no_text_in_a_csv_can_be_taken_for_a_formula(frame):
    frame.assign(sector="@SUM(A1)", code="-12").to_parquet("panel.parquet")
    run(f"impute panel.parquet {KEYS} --columns B/M -o filled.csv")
    written = pd.read_csv("filled.csv", dtype=str)
    assert "'=1+1" in written
    assert written.loc[0, ["sector", "code"]].tolist() == ["'@SUM(A1)", "-12"]


def test_fama_macbeth_gives_the_librarys_numbers(panel, capsys):
    assert run(f"fama-macbeth panel.csv {MODEL} --hac-lags 2 -o table.parquet") == 0
    expected = fk.fama_macbeth(panel, "ret.0.1.m", SIGNALS, lag=1, method="mopt", hac_lags=2)
    written = pd.read_parquet("table.parquet").query("method == 'mopt'")
    assert_allclose(written["tstat"], expected.tstats, rtol=1e-6)
    assert f"({expected.tstats['B/M']:.2f})" in capsys.readouterr().out


def test_a_formula_gives_a_latex_table(frame, tmp_path):
    formula = "`ret.0.1.m`~`R&D_%`+np.log(me)+C(sector)"
    assert run(f"fama-macbeth panel.csv {KEYS} --formula {formula} --lag 1 -o table.tex") == 0
    assert r"R\&D\_\%" in (tmp_path / "table.tex").read_text(encoding="utf-8")


def test_select_among_characteristics(frame, capsys):
    assert run(f"select panel.csv {MODEL} --method mopt --draws 499") == 0
    assert "Selected: B/M\n" in capsys.readouterr().out


def test_select_among_factors(minutes, capsys):
    random = np.random.default_rng(0)
    months = pd.period_range("1990-01", periods=240, freq="M", name="date")
    factors = pd.DataFrame(random.normal([0.02, 0], 0.04, (240, 2)), months, ["market", "noise"])
    assets = pd.DataFrame(random.normal(0.003, 0.02, (240, 10)), months).add_prefix("P")
    assets.add(factors["market"], axis=0).to_csv("assets.csv")
    factors.assign(RF=0.003).to_csv("factors.csv")
    assert run("select assets.csv --factors factors.csv --risk-free RF --draws 199") == 0
    decimals = capsys.readouterr().out
    assert "Selected: market\n" in decimals
    (100 * assets.add(factors["market"], axis=0)).to_csv("assets.csv")
    run("select assets.csv --factors factors.csv --risk-free RF --draws 199 --percent assets")
    assert capsys.readouterr().out.endswith(decimals)
    factors.assign(rf=0.003).to_csv("factors.csv")
    assert run("select assets.csv --factors factors.csv") == 1
    assert "Pass --risk-free rf." in capsys.readouterr().err


def test_forecast_from_a_table_of_prices(minutes):
    prices = 100 * (1 + minutes).cumprod()
    prices.to_csv("prices.csv")
    assert run("forecast prices.csv --prices --targets S00001 S00003 -o forecasts.csv") == 0
    expected = fk.online_lasso(fk.prices_to_returns(prices)).forecasts[["S00001", "S00003"]]
    assert expected.notna().any(axis=None)
    assert_allclose(fk.read_wide("forecasts.csv"), expected, atol=1e-10)


@pytest.mark.spawns
def test_forecast_a_data_set_on_a_cluster(minutes):
    from distributed import LocalCluster

    minutes.reset_index().to_parquet("minutes.parquet")
    with LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster:
        assert run(f"forecast minutes.parquet -o run --scheduler {cluster.scheduler_address}") == 0
    assert_allclose(fk.read_forecasts("run").forecasts, fk.online_lasso(minutes).forecasts, rtol=0)


def test_study_writes_a_report(frame, tmp_path):
    assert run(f"study panel.csv {MODEL} --weights me --bins 3 -o report.html") == 0
    assert "against luck: B/M" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"impute panel.csv {KEYS} --columns B/M -o ./panel.csv", "is the input"),
        (f"impute panel.csv {KEYS} --columns B/M -o absent/out.csv", "no folder"),
        (f"impute panel.csv {KEYS} --columns B/M -o out.xlsx", ".parquet"),
        (f"impute panel.csv {KEYS} --columns BM -o out.csv", "Did you mean 'B/M'"),
        (f"impute absent.csv {KEYS} --columns B/M -o out.csv", "absent.csv"),
        (f"impute panel.csv {KEYS} --columns B/M --freq Y -o out.csv", "--duplicates 'first'"),
        (f"fama-macbeth panel.csv {KEYS} --signals B/M", "needs --return, --lag"),
        ("forecast panel.csv -o out.xlsx", "ends in .csv"),
        (f"select panel.csv {MODEL} --risk-free RF", "without --factors"),
        (f"study panel.csv {MODEL} --signals ret.0.1.m -o out.html", "never help to fill"),
    ],
)
def test_an_error_is_one_line_and_leaves_the_files_alone(frame, tmp_path, capsys, line, message):
    before = (tmp_path / "panel.csv").read_bytes()
    assert run(line) == 1
    error = capsys.readouterr().err
    assert message in error
    assert error.count("\n") == 1
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


@pytest.mark.parametrize("command", ["impute", "fama-macbeth", "select", "forecast", "study"])
def test_help_has_examples(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        run(f"{command} --help")
    assert f"examples:\n  factorkit {command} " in capsys.readouterr().out


@pytest.mark.spawns
def test_a_usage_error_is_one_line_too():
    done = subprocess.run([sys.executable, "-m", "factorkit", "study"], capture_output=True)
    assert (done.returncode, done.stderr.count(b"\n")) == (2, 1)


@pytest.mark.spawns
def test_help_loads_no_heavy_library():
    code = "import sys, factorkit.cli as c; c.build_parser(); sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_impute_keeps_a_sheets_dates_as_dates(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dates = pd.to_datetime(["2020-01-31", "2020-02-29"]).repeat(3)
    sheet = pd.DataFrame({"permno": [1, 2, 3] * 2, "date": dates, "x": [np.nan, 1.5, 2.5] * 2})
    sheet.to_excel("in.xlsx", index=False)
    assert main(f"impute in.xlsx {KEYS} --columns x --method median -o out.parquet".split()) == 0
    assert pd.read_parquet("out.parquet")["date"].tolist() == dates.date.tolist()


@pytest.mark.parametrize("layout", ["wide", "long"])
def test_missing_codes_in_bars_are_gaps(minutes, layout):
    prices = (100 * (1 + minutes).cumprod()).rename_axis(index="time", columns="symbol")
    prices.iloc[50, 2] = -9999
    for name, table in {"coded": prices, "clean": prices.mask(prices < 0)}.items():
        (table.stack().rename("close") if layout == "long" else table).to_csv(f"{name}.csv")
    found = []
    for bars in ("coded.csv --missing-values -9999", "clean.csv"):
        assert run(f"forecast --prices {bars} -o forecasts.csv") == 0
        assert run(f"evaluate forecasts.csv --bars {bars} -o verdict.csv") == 0
        found.append((fk.read_wide("forecasts.csv"), pd.read_csv("verdict.csv")))
    for coded, clean in zip(*found, strict=True):
        assert_frame_equal(coded, clean)
