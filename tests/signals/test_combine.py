import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Lasso, Ridge

import factorkit as fk
from factorkit.cli import main
from factorkit.panel import ColumnRecord

NAMES = ["a", "b", "c", "tied"]
METHODS = ["ls", "mopt", "bisquare", "ridge", "lasso", "average"]


def combine(frame, returns="ret", lag=1, leading=(), **options):
    panel = fk.Panel(frame, entity="id", time="month", leading=leading)
    return fk.combine_signals(panel, returns, NAMES, lag=lag, **{"min_periods": 12} | options)


def later_return(frame, periods=1):
    keys = pd.MultiIndex.from_arrays([frame["id"], frame["month"] + periods])
    return frame.set_index(["id", "month"])["ret"].reindex(keys).to_numpy()


def ranked(frame, lag=1):
    groups = frame.groupby("month")[NAMES]
    ranks = ((groups.rank() - 1) / (groups.transform("count") - 1) - 0.5).fillna(0)
    return ranks.assign(month=frame["month"], later=later_return(frame, lag))


@pytest.mark.parametrize(("lag", "window"), [(1, None), (1, 15), (3, None)])
def test_least_squares_against_pandas(backend, world, lag, window):
    frame = world(30)
    rows = ranked(frame, lag)
    slopes = pd.DataFrame(
        {
            month + lag: np.linalg.lstsq(group[NAMES].assign(one=1), group["later"])[0][:-1]
            for month, group in rows.dropna().groupby("month")
        }
    ).T
    means = slopes.rolling(window or 99, min_periods=12).mean().dropna()
    expected = (rows[NAMES] * means.reindex(rows["month"]).to_numpy()).sum(axis=1, skipna=False)
    blend = combine(frame, lag=lag, window=window)
    np.testing.assert_allclose(blend.slopes, means, atol=1e-14)
    pd.testing.assert_series_equal(blend.forecasts, expected.rename("forecast"), atol=1e-14)
    last = frame.assign(forecast=expected)[frame["month"] == frame["month"].max()]
    assert blend.latest.index.tolist() == last.sort_values("forecast")["id"].tolist()[::-1]

    pairs = rows.assign(forecast=expected).dropna()
    both = pairs.groupby("month")[["forecast", "later"]]
    f, y = (pairs[["forecast", "later"]] - both.transform("mean")).to_numpy().T
    assert blend.r_squared == pytest.approx(1 - ((y - f) ** 2).sum() / (y**2).sum())
    np.testing.assert_allclose(blend.ic, both.corr("spearman").iloc[::2, 1], atol=1e-13)
    fitted = [np.polyfit(g["forecast"], g["later"], 1)[0] for _, g in both]
    np.testing.assert_allclose(blend.history["forecast_slope"], fitted)


def test_robust_slopes_are_fama_macbeths(world):
    frame = world(14)
    panel = fk.Panel(frame.assign(**ranked(frame)[NAMES]), entity="id", time="month")
    expected = fk.fama_macbeth(panel, "ret", NAMES, lag=1, method="mopt").params[NAMES]
    np.testing.assert_allclose(combine(frame, method="mopt").slopes.iloc[-1], expected)


@pytest.mark.parametrize("method", ["ridge", "lasso"])
@pytest.mark.parametrize("options", [{}, {"window": 14}, {"penalty": 0.002}])
def test_pooled_slopes_against_scikit_learn(backend, world, method, options):
    frame = world(24)
    blend = combine(frame, method=method, **options)
    rows = ranked(frame).dropna()
    rows = rows[rows["month"] >= frame["month"].max() - options.get("window", 99)]
    centred = rows[[*NAMES, "later"]] - rows.groupby("month").transform("mean")
    x, y, penalty = centred[NAMES], centred["later"], blend.penalties.iloc[-1]
    if method == "ridge":
        expected = Ridge(penalty).fit(x, y).coef_
    else:
        expected = Lasso(penalty, tol=1e-12).fit(x / x.std(ddof=0), y).coef_ / x.std(ddof=0)
    assert penalty == pytest.approx(options.get("penalty", penalty))
    np.testing.assert_allclose(blend.slopes.iloc[-1], expected, atol=1e-10)


@pytest.mark.parametrize("options", [*({"method": m} for m in METHODS), {"select": True}])
@pytest.mark.parametrize("leads", [False, True])
def test_later_data_change_no_earlier_forecast(world, options, leads):
    frame, cut = world(28, 80, premium=0.03), pd.Period("2001-08")
    changed = frame.copy()
    later = changed["month"] > cut
    changed.loc[later, ["ret", *NAMES]] *= -0.5
    changed = changed[~later | (changed["id"] % 7 > 0)]
    if leads:
        frame, changed = (each.assign(next=later_return(each)) for each in (frame, changed))
        options = options | {"returns": "next", "lag": 0, "leading": ["next"]}
    before, after = (combine(f, **options).forecasts[f["month"] <= cut] for f in (frame, changed))
    assert before.abs().max() > 0
    pd.testing.assert_series_equal(before, after, check_exact=True)


def test_a_leading_return_gives_the_same_forecasts(world):
    frame = world(20)
    led = combine(frame.assign(next=later_return(frame)), "next", 0, ["next"])
    pd.testing.assert_series_equal(led.forecasts, combine(frame).forecasts)


def test_selection_is_what_was_known_at_the_time(world):
    frame = world(40, premium=0.006)
    blend = combine(frame, select=True)
    assert blend.selected.index.astype(str).tolist() == ["2001-01", "2002-01", "2003-01"]
    for month, kept in blend.selected.iterrows():
        past = fk.Panel(frame[frame["month"] <= month], entity="id", time="month")
        chosen = sorted(fk.select_characteristics(past, "ret", NAMES, lag=1).selected)
        assert kept.index[kept].tolist() == chosen
    alone = fk.combine_signals(past, "ret", chosen, lag=1, min_periods=12).slopes.iloc[-1]
    np.testing.assert_allclose(blend.slopes.loc[month], alone.reindex(NAMES, fill_value=0))
    idle = combine(world(16, premium=0, seed=1), select=True)
    assert idle.sort is None
    assert (idle.latest == 0).all()
    assert "No signal was selected" in idle.summary()


@pytest.mark.parametrize("method", ["ls", "lasso", "ridge"])
def test_earns_nothing_on_noise(world, method):
    tables = [combine(world(50, 60, 0, seed), method=method, bins=5).tidy() for seed in range(20)]
    tstats = pd.concat([table["tstat"] for table in tables], axis=1)
    assert tstats.mean(axis=1).abs().max() < 0.7
    assert (tstats.abs() > 2.03).mean(axis=None) < 0.15


@pytest.mark.parametrize("method", METHODS)
def test_comes_near_the_true_slopes(world, method):
    frame = world(100, 200, premium=0.005, gaps=0)
    blend = combine(frame, method=method, min_periods=36)
    truth = fk.Panel(frame.eval("best = a - b / 2"), entity="id", time="month")
    best = fk.portfolio_sort(truth, "ret", "best", lag=1).spread[blend.history.index]
    ours = blend.history["spread"]
    assert (
        ours.mean() / ours.std() > (0.5 if method == "average" else 0.8) * best.mean() / best.std()
    )


def test_the_backtest_is_a_sort_of_the_forecasts_in_the_universe(world):
    frame = world(20)
    options = {"universe": "nyse", "weights": "me", "cost": "spread", "bins": 3}
    blend = combine(frame, **options)
    sort = fk.portfolio_sort(blend.panel, "ret", "forecast", lag=1, **options)
    np.testing.assert_array_equal(blend.history["net_spread"], sort.net_spread.dropna())
    inside = combine(frame[frame["nyse"]]).forecasts
    pd.testing.assert_series_equal(blend.forecasts, inside.reindex(frame.index))


def test_being_filled_is_not_learned(world):
    frame = world(60, premium=0, gaps=0).sort_values(["month", "id"])
    lacking = (frame["id"] % 3 == 0).to_numpy()
    frame.loc[lacking, ["c", "ret"]] -= [3, 0.03]
    record = ColumnRecord(method="median", cells=np.packbits(lacking))
    panel = fk.Panel(frame, entity="id", time="month").with_records({"c": record})
    allowed, naive = (
        fk.combine_signals(panel, "ret", NAMES, lag=1, min_periods=12, fills=fills).table["tstat"]
        for fills in ("allow", "ignore")
    )
    assert allowed["spread"] < 2.5 < 4 < naive["spread"]


def test_copies_absent_signals_executors_and_pickles(world):
    frame = world(20)
    plain = combine(frame, threads=1)
    with ThreadPoolExecutor(2) as pool:
        other = pickle.loads(pickle.dumps(combine(frame, executor=pool)))
    pd.testing.assert_series_equal(other.forecasts, plain.forecasts, check_exact=True)
    panel = fk.Panel(frame.assign(copy=3 * frame["a"], empty=np.nan), entity="id", time="month")
    for method in ("ls", "lasso"):
        names = [*NAMES, "copy", "empty"]
        more = fk.combine_signals(panel, "ret", names, lag=1, min_periods=12, method=method)
        np.testing.assert_allclose(
            more.forecasts, combine(frame, method=method).forecasts, atol=1e-9
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_periods": 36}, "Lower min_periods"),
        ({"window": 6}, "min_periods"),
        ({"method": "laso"}, "Did you mean 'lasso'"),
        ({"penalty": 1.0}, "'ridge' and 'lasso'"),
        ({"name": "a"}, "name="),
    ],
)
def test_refusals(world, options, message):
    with pytest.raises(fk.InputError, match=message):
        combine(world(20), **options)


@pytest.mark.parametrize("kind", ["cumulative", "slopes", "portfolios"])
def test_plots(world, kind):
    from matplotlib.figure import Figure

    ax = Figure().subplots()
    assert combine(world(20), cost=0.001).plot(ax, kind=kind) is ax
    assert ax.lines


def test_an_incomplete_last_period_is_named_and_no_empty_list_is_written(tmp_path, capsys):
    frame = fk.simulate.characteristics(months=12, stocks=60).frame
    frame.loc[frame["date"] == frame["date"].max(), ["me", "priced_2"]] = np.nan
    panel = fk.Panel(frame, entity="permno", time="date")
    blend = fk.combine_signals(panel, "ret", ["priced_1", "priced_2"], lag=1, min_periods=4)
    assert "goes without priced_2" in blend.summary()
    frame.to_parquet(source := tmp_path / "panel.parquet")
    line = "--entity permno --time date --return ret --signals priced_1 --lag 1 --min-periods 4"
    line += " --universe me:1:50 --latest -o"
    assert main(["combine", str(source), *line.split(), str(tmp_path / "trade.csv")]) == 1
    assert "no stock is in the universe" in capsys.readouterr().err
    assert not (tmp_path / "trade.csv").exists()


def test_the_plotted_intervals_are_those_of_the_sort(world, monkeypatch):
    monkeypatch.setattr("factorkit._display.plots.intervals", lambda *ends, **_: ends)
    blend = combine(world(20))
    expected = 100 * blend.sort.tidy()[["mean", "lower", "upper"]]
    np.testing.assert_allclose(np.transpose(blend.plot(kind="portfolios")), expected)
