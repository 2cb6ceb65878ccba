import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import factorkit as fk
from factorkit.panel import RECORD_KEY, ColumnRecord, carrying

MONTHS, STOCKS = 40, 150


def build(frame, **options):
    return fk.Panel(frame, entity="id", time="date", **options)


def forget():
    for kept in carrying._recent.values():
        kept.clear()


@pytest.fixture
def raw():
    random, size = np.random.default_rng(0), MONTHS * STOCKS
    dates = pd.period_range("2000-01", periods=MONTHS, freq="M").repeat(STOCKS)
    frame = pd.DataFrame({"id": np.tile(np.arange(STOCKS), MONTHS), "date": dates})
    frame = frame.assign(**{name: random.normal(size=size) for name in ("ret", "x", "z")})
    yield frame.assign(gap=random.random(size) < 0.3).sample(frac=1, random_state=0)
    forget()


def fill(raw, **facts):
    """As if `x` had been filled where `gap` says."""
    panel = build(raw)
    cells = np.packbits(raw["gap"].to_numpy()[panel.order])
    return panel.with_records({"x": ColumnRecord(method="test", cells=cells, **facts)})


def through_parquet(frame, folder, read):
    frame.to_parquet(folder / "panel.parquet")
    return read(folder / "panel.parquet")


CARRIED = {
    "as it is": lambda f, _: f,
    "sorted": lambda f, _: f.sort_values("z").reset_index(drop=True),
    "some rows": lambda f, _: f[(f["id"] % 3 == 0) & (f["date"] > "2001-06")],
    "some columns": lambda f, _: f[["date", "id", "x", "gap"]],
    "indexed": lambda f, _: f.set_index(["id", "date"]),
    "keys as text": lambda f, _: f.astype({"id": str, "date": str}),
    "changed in place": lambda f, _: f.assign(x=f["x"] ** 2),
    "renamed": lambda f, _: f.rename(columns={"x": "y"}),
    "names swapped": lambda f, _: f.rename(columns={"x": "z", "z": "x"}).assign(y=f["x"]),
    "monotone copy": lambda f, _: f.assign(y=np.exp(-f["x"])).drop(columns="x"),
    "ranked": lambda f, _: f.assign(y=f.groupby("date")["x"].rank()),
    "sum": lambda f, _: f.assign(y=f["x"] + f["z"]).drop(columns="x"),
    "product": lambda f, _: f.assign(y=f["x"] * f["z"]),
    "deciles": lambda f, _: f.assign(y=pd.qcut(f["x"], 10)),
    "pickled": lambda f, _: pickle.loads(pickle.dumps(f)),
    "Parquet": lambda f, folder: through_parquet(f, folder, pd.read_parquet),
    "Arrow": lambda f, folder: through_parquet(f, folder, pq.read_table),
}


@pytest.mark.parametrize("step", CARRIED)
@pytest.mark.parametrize("lookahead", [True, False])
def test_the_record_and_its_cells_travel_with_the_frame(raw, step, lookahead, tmp_path):
    frame = fill(raw, lookahead=lookahead).to_pandas()
    forget()
    panel = build(CARRIED[step](frame, tmp_path))
    name = "y" if "y" in panel.columns else "x"
    assert (panel.record(name).method, panel.record(name).lookahead) == ("test", lookahead)
    assert_array_equal(panel.filled_cells(name), panel.column("gap", []) == 1)
    assert not panel.record("ret")


@pytest.mark.parametrize(
    "step",
    [
        lambda raw, f: raw.assign(x=f["x"]),
        lambda raw, f: raw.assign(x=3 * f["x"].to_numpy().astype(np.float32)),
        lambda raw, f: raw[["id", "date", "z"]].merge(f.drop(columns="z")),
        lambda raw, f: pl.from_pandas(f.astype({"date": str})).sort("z").head(1000),
    ],
)
def test_look_ahead_is_recognised_where_no_record_came_along(raw, step):
    panel = build(step(raw, fill(raw, lookahead=True).to_pandas()))
    assert panel.record("x").lookahead and not panel.record("z")


def test_other_values_are_not_mistaken_for_the_fills(raw):
    frame, noise = (
        fill(raw, lookahead=True).to_pandas(),
        np.random.default_rng(1).normal(size=len(raw)),
    )
    near = raw.assign(x=raw["x"] + 0.01 * noise * raw["gap"], unfilled=raw["x"].mask(raw["gap"]))
    assert not build(near).record("x") and not build(near).record("unfilled")
    panel = build(frame.assign(noise=noise, size=np.exp(frame["z"]), unfilled=near["unfilled"]))
    assert [name for name in panel.columns if panel.record(name)] == ["x"]


def test_with_columns_takes_the_record_from_a_series(raw):
    filled = fill(raw, lookahead=True)
    frame, x = filled.to_pandas(), filled.series("x")
    forget()
    columns = {
        "copy": x,
        "sum": x + frame["z"],
        "lag": filled.lag("x")["x"],
        "other": frame["z"] * 2,
    }
    panel = (
        build(raw.drop(columns="x"))
        .with_columns(columns)
        .rank("copy")
        .winsorize("sum")
        .standardize("lag")
    )
    assert [name for name in panel.columns if panel.record(name).lookahead] == [
        "copy",
        "sum",
        "lag",
    ]
    assert_array_equal(panel.filled_cells("lag"), panel.column("gap", [], lag=1) == 1)


def test_an_array_added_beside_look_ahead_is_judged_by_its_values(raw):
    x, z = raw["x"].to_numpy(), raw["z"].to_numpy()
    panel = fill(raw, lookahead=True).with_columns({"sum": x + z, "other": pl.Series(z**3)})
    assert panel.record("sum").lookahead and not panel.record("other")


def test_a_smoother_is_refused_after_its_fills_are_assigned_to_the_frame(raw):
    gappy = raw.assign(x=raw["x"].mask(raw["gap"]))
    filled = fk.impute(build(gappy), ["x", "z"], method="kalman-smoother").panel
    again = build(gappy.assign(x=filled.series("x").to_numpy()))
    with pytest.raises(fk.InputError, match="later"):
        fk.fama_macbeth(again, "ret", ["x"], lag=1)
    causal = gappy.assign(x=fk.impute(build(gappy), ["x", "z"]).data["x"])
    assert "x" in fk.fama_macbeth(build(causal), "ret", ["x"], lag=1).params


def test_help_from_the_return_follows_its_new_name_and_ends_with_a_lag(raw):
    helped = fill(raw, inputs=frozenset({"ret"}))
    assert build(helped.to_pandas().rename(columns={"ret": "r"})).record("x").inputs == {"r"}
    assert build(raw.assign(x=helped.to_pandas()["x"])).record("x").inputs == {"ret"}
    assert not helped.with_columns({"y": helped.lag("x")["x"]}).record("y").inputs


def test_a_fill_inherits_the_look_ahead_of_its_inputs(raw):
    helped = {"z": ColumnRecord(method="test", inputs=frozenset({"x"}))}
    assert fill(raw, lookahead=True).with_records(helped).record("z").lookahead
    assert build(raw, leading="x").with_records(helped).record("z").lookahead


def test_a_lead_is_known_until_it_is_moved_back(raw):
    panel = build(raw, leading=["ret"])
    frame = panel.to_pandas().sort_values("date")
    assert build(frame.assign(percent=100 * frame["ret"])).leading == {"ret", "percent"}
    assert not build(frame.assign(ret=frame.groupby("id")["ret"].shift())).leading
    assert panel.with_columns({"now": panel.lag("ret")["ret"]}).leading == {"ret"}
    assert build(raw.rename(columns={"ret": "RET_EXC_LEAD1M"})).leading == {"RET_EXC_LEAD1M"}
    assert panel.wide("ret").index.equals(panel.periods + 1)
    with pytest.raises(fk.InputError, match="next period"):
        panel.resample("Q")
    with pytest.raises(fk.InputError, match="Did you mean 'ret'"):
        build(raw, leading="rets")


def test_a_plain_panel_leaves_no_record_and_a_damaged_one_is_refused(raw):
    assert not build(raw).to_pandas().attrs
    frame = fill(raw).to_pandas()
    frame.attrs[RECORD_KEY] = frame.attrs[RECORD_KEY][:-50]
    with pytest.raises(fk.InputError, match="damaged"):
        build(frame)


def by_stock(frame, name):
    return frame.sort_values("date").groupby("id")[name]


def outside(frame):
    return np.random.default_rng(2).normal(size=len(frame))


COMPUTED = {
    "change": lambda f: by_stock(f, "x").diff(),
    "yearly change": lambda f: by_stock(f, "x").diff(12),
    "moving average": lambda f: by_stock(f, "x").transform(lambda v: v.rolling(6).mean()),
    "small part": lambda f: 0.02 * f["x"] + f["z"],
    "ratio": lambda f: f["z"] / f["x"],
    "corner": lambda f: (f["x"] > 0) & (f["z"] > 0),
    "blend with outside data": lambda f: f["x"] + outside(f),
}
HONEST = {
    "correlated": lambda f: 0.5 * f["x"] + outside(f),
    "from a correlated plain column": lambda f: f["twin"] + by_stock(f, "twin").shift(),
    "lag of the unfilled": lambda f: by_stock(f.assign(x=f["x"].mask(f["gap"])), "x").shift(),
}


@pytest.mark.parametrize("step", COMPUTED | HONEST)
def test_a_new_column_holds_look_ahead_if_it_was_computed_from_it(raw, step):
    twin = raw["x"] + 0.3 * np.random.default_rng(1).normal(size=len(raw))
    filled = fill(raw.assign(twin=twin), lookahead=True)
    frame = filled.to_pandas()
    frame["new"] = (COMPUTED | HONEST)[step](frame)
    for panel in (build(frame), filled.with_columns({"new": frame["new"].to_numpy()})):
        assert panel.record("new").lookahead == (step in COMPUTED)


def test_a_judgement_of_one_table_does_not_reach_another(raw):
    frame = fill(raw, lookahead=True).to_pandas()
    close = raw["x"] + 0.1 * outside(raw)
    assert build(build(frame.assign(close=close)).to_pandas()).record("close").lookahead
    assert not build(raw.assign(close=close)).record("close")


def test_a_column_whose_gaps_were_put_back_is_plain(raw):
    frame = fill(raw, lookahead=True).to_pandas()
    assert not build(frame.assign(x=frame["x"].mask(frame["gap"]))).record("x")


def test_an_array_that_copies_a_lead_leads(raw):
    panel = build(raw, leading="ret").with_columns({"excess": raw["ret"].to_numpy() - 0.01})
    assert panel.leading == {"ret", "excess"}


def test_a_rolling_statistic_of_a_judged_column_is_judged_too(raw):
    panel = fill(raw, lookahead=True).with_columns({"sum": (raw["x"] + raw["z"]).to_numpy()})
    assert panel.record("sum").judged
    assert fk.rolling_statistics(panel, "sum", "mean", window=3).record("sum_mean_3").judged
