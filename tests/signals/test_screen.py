import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import factorkit as fk
from factorkit.panel import ColumnRecord

NAMES = ["a", "b", "c", "tied"]
QUICK = {"robust": False, "draws": 499}


def as_panel(frame, **options):
    return fk.Panel(frame, entity="id", time="month", **options)


def with_later_return(frame, periods=1):
    later = frame[["id", "month", "ret"]].assign(month=frame["month"] - periods)
    return frame.merge(later.rename(columns={"ret": "later"}), "left", ["id", "month"])


@pytest.mark.parametrize(
    "options",
    [
        {"lag": 1},
        {"lag": 0, "bins": [0.3, 0.7], "ties": "high"},
        {"lag": 2, "weights": "me", "cap": 0.8, "breakpoints": "nyse", "cost": 0.002},
        {"lag": 1, "universe": ("me", 1, 100), "cost": "spread", "bins": 5},
    ],
)
@pytest.mark.parametrize("absent_month", [False, True])
def test_spreads_are_those_of_portfolio_sort(backend, world, options, absent_month):
    frame = world()
    panel = as_panel(frame[frame["month"] != "2001-05"] if absent_month else frame)
    market = frame.groupby("month")["ret"].mean()
    zoo = fk.screen_characteristics(panel, "ret", NAMES, factors=market, **options, **QUICK)
    for name in NAMES:
        sort = fk.portfolio_sort(panel, "ret", name, factors=market, **options)
        pd.testing.assert_series_equal(zoo.spreads[name], sort.spread, check_exact=True)
        shared = ["mean", "tstat", "alpha", "alpha_tstat", "turnover"]
        np.testing.assert_allclose(zoo.table.loc[name, shared], sort.table.loc["high-low", shared])
        assert zoo.table.loc[name, "break_even_cost"] == pytest.approx(sort.break_even_cost)
        if "cost" in options:
            expected = np.sign(sort.spread.mean()) * sort.spread - sort.costs["high-low"]
            np.testing.assert_allclose(zoo.net_spreads[name], expected, atol=1e-15)


@pytest.mark.parametrize("universe", [None, "nyse"])
def test_ic_is_spearmans_correlation(backend, world, universe):
    frame = world(months=14)
    zoo = fk.screen_characteristics(
        as_panel(frame), "ret", NAMES, lag=1, universe=universe, **QUICK
    )
    rows = with_later_return(frame if universe is None else frame[frame[universe]])
    expected = rows.groupby("month")[[*NAMES, "later"]].corr("spearman")["later"].unstack()
    expected = expected[NAMES].iloc[:-1]
    np.testing.assert_allclose(zoo.ic, expected, atol=1e-13)
    assert zoo.ic.index.equals(expected.index + 1)
    paired = rows[rows["month"] < rows["month"].max()]
    np.testing.assert_allclose(zoo.table["coverage"], paired[NAMES].notna().mean())


def test_decay_is_the_ic_at_longer_lags(backend, world):
    panel = as_panel(world(gaps=0))
    zoo = fk.screen_characteristics(panel, "ret", NAMES, lag=1, horizons=[1, 4], **QUICK)
    slower = fk.screen_characteristics(panel, "ret", NAMES, lag=4, **QUICK)
    np.testing.assert_allclose(zoo.ic_decay, np.c_[zoo.ic.mean(), slower.ic.mean()], atol=1e-14)


def test_slopes_are_fama_macbeths(world):
    panel = as_panel(world(months=20))
    controls = ["b", "industry"]
    zoo = fk.screen_characteristics(panel, "ret", NAMES, lag=1, controls=controls, weights="me")
    for name, terms in (("a", [*controls, "a"]), ("b", ["industry", "b"])):
        for method, column in (("ls", "slope_tstat"), ("mopt", "robust_tstat")):
            fit = fk.fama_macbeth(panel, "ret", terms, lag=1, method=method)
            assert zoo.table.loc[name, column] == pytest.approx(fit.tstats[name], rel=1e-3)
        assert zoo.robust_slopes[name].mean() == pytest.approx(fit.params[name], rel=1e-3)
    assert zoo.strongest(1).index[0] == zoo.table["adjusted_pvalue"].idxmin() == "a"


def test_selects_what_is_priced_and_reports_screen_factors(world):
    zoo = fk.screen_characteristics(as_panel(world(96)), "ret", NAMES, lag=1, robust=False)
    assert zoo.selected == ["a", "b"]
    expected = fk.screen_factors(zoo.spreads).table["romano_wolf"]
    np.testing.assert_array_equal(zoo.table["adjusted_pvalue"], expected)


def test_finds_little_in_shuffled_returns(world):
    frame, rng = world(months=40, stocks=60, gaps=0), np.random.default_rng(1)
    panel, found, tstats = as_panel(frame), 0, []
    for _ in range(60):
        shuffled = panel.with_columns({"ret": rng.permutation(frame["ret"])})
        zoo = fk.screen_characteristics(shuffled, "ret", NAMES, lag=1, horizons=(), **QUICK)
        found += bool(zoo.selected)
        tstats.append(zoo.table[["tstat", "ic_tstat", "slope_tstat"]])
    assert found <= 6
    assert (pd.concat(tstats).abs() > 2.02).mean().max() < 0.11


def test_a_leading_return_gives_the_same_screen(world):
    frame = with_later_return(world(months=20, gaps=0))
    lagged = fk.screen_characteristics(as_panel(frame), "ret", NAMES, lag=1, **QUICK)
    panel = as_panel(frame, leading=["later"])
    led = fk.screen_characteristics(panel, "later", NAMES, lag=0, **QUICK)
    pd.testing.assert_frame_equal(led.spreads.dropna(how="all"), lagged.spreads)
    pd.testing.assert_frame_equal(led.ic.dropna(how="all"), lagged.ic)
    pd.testing.assert_frame_equal(led.ic_decay, lagged.ic_decay)
    with pytest.raises(fk.InputError, match="look-ahead"):
        fk.screen_characteristics(panel, "ret", ["a", "later"], lag=1)


def test_being_filled_is_no_signal(world):
    """The stocks without data earn less, and their fills are all low."""
    frame = world(months=60, premium=0, gaps=0).sort_values(["month", "id"])
    lacking = (frame["id"] % 3 == 0).to_numpy()
    frame.loc[lacking, "c"] -= 3
    frame.loc[lacking, "ret"] -= 0.03
    record = ColumnRecord(method="median", cells=np.packbits(lacking))
    panel = as_panel(frame).with_records({"c": record})
    tstats = ["tstat", "ic_tstat", "slope_tstat"]
    naive = fk.screen_characteristics(panel, "ret", NAMES, lag=1, fills="ignore", **QUICK)
    assert naive.table.loc["c", tstats].min() > 5
    zoo = fk.screen_characteristics(panel, "ret", NAMES, lag=1, **QUICK)
    assert zoo.table.loc["c", tstats].abs().max() < 2.5
    sort = fk.portfolio_sort(panel, "ret", "c", lag=1)
    pd.testing.assert_series_equal(zoo.spreads["c"], sort.spread)
    observed = sort.table.loc["high-low", "observed_tstat"]
    assert zoo.table.loc["c", "observed_tstat"] == pytest.approx(observed)


def test_threads_executors_and_units_change_nothing(world):
    frame = world(months=12)
    one = fk.screen_characteristics(as_panel(frame), "ret", NAMES, lag=1, threads=1)
    with ThreadPoolExecutor(2) as pool:
        other = fk.screen_characteristics(as_panel(frame), "ret", NAMES, lag=1, executor=pool)
    pd.testing.assert_frame_equal(
        pickle.loads(pickle.dumps(other)).table, one.table, rtol=0, atol=0
    )
    scaled = as_panel(frame.assign(a=frame["a"] * 1e9, ret=frame["ret"] * 100))
    table = fk.screen_characteristics(scaled, "ret", NAMES, lag=1, percent=True).table
    pd.testing.assert_frame_equal(table.filter(like="tstat"), one.table.filter(like="tstat"))


def test_awkward_signals_are_named_and_cost_the_others_nothing(world):
    frame = world(months=12).assign(flag=lambda f: f["id"] % 2, empty=np.nan, flat=1.0)
    zoo = fk.screen_characteristics(as_panel(frame), "ret", ["a", "flag", "empty", "flat"], lag=1)
    assert zoo.table["mean"].notna().tolist() == [True, False, False, False]
    assert zoo.table["ic"].notna().tolist() == [True, True, False, False]
    assert ("flag",) in [note.columns for note in zoo.notes if note.kind == "empty-portfolios"]
    short = fk.screen_characteristics(as_panel(world(months=4)), "ret", NAMES, lag=1)
    assert short.selected == []
    assert "Selected: none" in short.summary()
    with pytest.raises(fk.InputError, match="categories"):
        fk.screen_characteristics(as_panel(frame), "ret", ["a", "industry"], lag=1)


@pytest.mark.parametrize("kind", ["tstats", "spreads", "cumulative", "decay"])
def test_plots_name_their_signals(world, kind):
    from matplotlib.figure import Figure

    zoo = fk.screen_characteristics(as_panel(world(20)), "ret", NAMES, lag=1, cost=0.001, **QUICK)
    ax = Figure().subplots()
    assert zoo.plot(ax, kind=kind) is ax
    texts = [*ax.get_yticklabels(), *ax.get_legend().get_texts()]
    assert set(NAMES) <= {text.get_text().split()[0] for text in texts}


def test_observed_only_figures_are_those_of_the_unfilled_panel():
    world = fk.simulate.characteristics(months=24, stocks=100, priced=1, useless=1)
    plain, filled = (
        fk.screen_characteristics(p, "ret", world.signals, lag=1, robust=False, draws=99).table
        for p in (world.panel, fk.impute(world.panel, world.signals, method="median").panel)
    )
    for name in ("mean", "ic", "ic_tstat", "slope", "slope_tstat"):
        assert filled[f"observed_{name}"].tolist() == pytest.approx(plain[name].tolist())
    assert filled["ic"].tolist() != pytest.approx(plain["ic"].tolist())
