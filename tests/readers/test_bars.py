"""Vendors' bars against pandas' own pivot and resampling."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import factorkit as fk
from factorkit.lasso.intraday.bars import read_bars

HOURS, NEW_YORK = ("09:30", "16:00"), "America/New_York"


@pytest.fixture(scope="module")
def long():
    """Three assets round the clock over the weekend on which New York's clocks change."""
    rng = np.random.default_rng(0)
    days = [pd.date_range(day, periods=288, freq="5min") for day in ("2024-03-08", "2024-03-11")]
    times = days[0].append(days[1]).as_unit("us")
    frame = pd.DataFrame({"ticker": np.tile(["A", "LOW", "NA"], 576), "time": times.repeat(3)})
    for name in ("open", "high", "low", "close", "volume"):
        frame[name] = rng.integers(9000, 9100, len(frame)) / 4
    return frame.sample(frac=0.97, random_state=0).reset_index(drop=True)


def pivot(long, field="close"):
    wide = long.pivot(index="time", columns="ticker", values=field)
    return wide.between_time(*HOURS, inclusive="left")


def same(got, wanted):
    assert got.index.tz_localize(None).tolist() == wanted.index.tolist()
    assert list(got.columns) == list(wanted.columns)
    np.testing.assert_array_equal(got, wanted)


def in_utc(long):
    return long["time"].dt.tz_localize(NEW_YORK).dt.tz_convert("UTC")


SHAPES = {
    "long": lambda d: d,
    "polars": pl.from_pandas,
    "indexed": lambda d: d.set_index(["ticker", "time"]),
    "capitals": lambda d: d.rename(columns=lambda name: f"<{name.upper()}>"),
    "date and clock": lambda d: d.assign(date=d["time"].dt.date, time=d["time"].dt.time),
    "numbers": lambda d: d.assign(
        date=d["time"].dt.strftime("%Y%m%d").astype(int),
        time=d["time"].dt.strftime("%H%M%S").astype(int),
    ),
    "offsets": lambda d: d.assign(time=d["time"].dt.tz_localize(NEW_YORK).astype(str)),
    "wide": lambda d: d.pivot(index="time", columns="ticker", values="close"),
    "field first": lambda d: d.pivot(index="time", columns="ticker"),
    "asset first": lambda d: d.pivot(index="time", columns="ticker").swaplevel(axis=1),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_the_pivot(long, shape):
    before = long.copy()
    bars = read_bars(SHAPES[shape](long), hours=HOURS)
    same(bars.close, pivot(long))
    same(bars.returns, fk.prices_to_returns(pivot(long)))
    if shape == "wide":
        assert bars.open is bars.volume is None
    else:
        same(bars.volume, pivot(long, "volume"))
    pd.testing.assert_frame_equal(long, before)


@pytest.mark.parametrize("shape", ["long", "wide", "date and clock", "numbers"])
@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_files(long, tmp_path, shape, ending):
    frame, path = SHAPES[shape](long), tmp_path / f"bars.{ending}"
    getattr(frame, f"to_{ending}")(path, index=shape == "wide")
    same(read_bars(path, hours=HOURS).close, pivot(long))


@pytest.mark.parametrize("spell", [lambda t: t, lambda t: t.astype("int64") // 1000])
def test_hours_follow_the_zone_across_a_change_of_clocks(long, spell):
    bars = read_bars(long.assign(time=spell(in_utc(long))), hours=HOURS, timezone=NEW_YORK)
    same(bars.close, pivot(long))
    assert str(bars.close.index.tz) == NEW_YORK


@pytest.mark.parametrize(("stamp", "side"), [("start", "left"), ("end", "right")])
def test_coarser_bars_count_from_the_open(long, stamp, side):
    bars = read_bars(long, hours=HOURS, bar="1h", stamp=stamp)
    for field, rule in {"open": "first", "high": "max", "low": "min", "close": "last"}.items():
        wide = long.pivot(index="time", columns="ticker", values=field)
        hourly = wide.between_time(*HOURS, side).resample(
            "1h", offset="30min", closed=side, label=side
        )
        same(getattr(bars, field), hourly.agg(rule).dropna(how="all"))
    if stamp == "start":
        assert bars.volume.sum().tolist() == pivot(long, "volume").sum().tolist()


def test_a_session_across_midnight_keeps_its_midnight_return():
    times = pd.date_range("2024-01-02 16:00", periods=30, freq="h")
    bars = read_bars(pd.DataFrame({"ES": np.arange(1.0, 31)}, times), hours=("18:00", "17:00"))
    assert bars.returns["ES"]["2024-01-03 00:00"] == 1 / 8
    assert bars.returns.index[bars.returns["ES"].isna()].hour.tolist() == [16, 18, 18]
    assert bars.sessions.dt.day.value_counts().to_dict() == {2: 1, 3: 23, 4: 4}


def test_repeated_keys_are_named(long):
    twice = pd.concat([long, long[:1].assign(close=1.0)])
    with pytest.raises(fk.InputError, match=f"{long['ticker'][0]}, {long['time'][0]}"):
        read_bars(twice)
    assert read_bars(twice, duplicates="last").close.min(axis=None) == 1
    same(read_bars(twice, duplicates="first", hours=HOURS).close, pivot(long))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bar": "1min"}, "cannot be made"),
        ({"bar": "7min"}, "cannot be made"),
        ({"hours": "09:30"}, "an open and a close"),
        ({"hours": ("09:31", "09:32")}, "No bar lies"),
        ({"hours": ("9h", "25:00")}, "no time of day"),
        ({"timezone": "Mars"}, "not known"),
        ({"time": ["time", "close", "open"]}, "one column, or a date and a time of day"),
        ({"close": "mid"}, "no column 'mid'"),
    ],
)
def test_refusals(long, options, message):
    with pytest.raises(fk.InputError, match=message):
        read_bars(long, **options)


def test_result(long):
    bars = pickle.loads(pickle.dumps(read_bars(long)))
    assert len(bars.tidy()) == len(long)
    assert "Assets: 3" in bars.summary()


def as_vendor(long, vendor):
    nanoseconds = in_utc(long).dt.as_unit("ns").astype("int64")
    if vendor == "nanoseconds":
        return long.drop(columns="time").assign(window_start=nanoseconds)
    if vendor == "initials":
        return long.assign(time=nanoseconds // 10**6).set_axis(list("Ttohlcv"), axis=1)
    if vendor == "brackets":
        return long.rename(columns=lambda name: f"<{name.upper()}>")
    return long.rename(columns={"time": "Zeit"})


@pytest.mark.parametrize("vendor", ["nanoseconds", "initials", "brackets", "unusual time"])
def test_vendors_spellings_in_a_csv_file(long, tmp_path, vendor):
    frame = as_vendor(long, vendor)
    if vendor == "initials":  # under the name T, NA would be a word for a gap
        frame, long = frame[frame["T"] != "NA"], long[long["ticker"] != "NA"]
    frame[::-1].to_csv(path := tmp_path / "bars.csv")
    same(read_bars(path, hours=HOURS, timezone=NEW_YORK).close, pivot(long))


def test_fields_with_no_header_are_not_taken_for_assets(write):
    path = write("2024-01-02 09:30,8,9,500\n2024-01-02 09:31,9,-9999,200\n")
    with pytest.raises(fk.InputError, match="close='column"):
        read_bars(path)
    bars = read_bars(path, close="column 3", missing_values=-9999)
    np.testing.assert_array_equal(bars.close, [[9], [np.nan]])
