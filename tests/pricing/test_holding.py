"""Cohorts, costs, bands, labels and models, against a slow account of every trade."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import factorkit as fk


@pytest.fixture(scope="module")
def frame():
    """Stocks come and go, and some lack a signal or a return."""
    rng, shape = np.random.default_rng(0), (16, 60)
    columns = {
        "ret": rng.normal(0.01, 0.1, shape),
        "signal": rng.normal(size=shape).cumsum(axis=0),
        "me": rng.lognormal(size=shape),
        "spread": rng.uniform(0, 0.02, shape),
    }
    frame = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
    frame[["ret", "signal"]] = frame[["ret", "signal"]].mask(rng.random((960, 2)) < 0.04)
    frame["permno"] = np.tile(np.arange(60), 16)
    frame["date"] = pd.period_range("2000-01", periods=16, freq="M").repeat(60)
    frame["country"] = np.array(["US", "JP", "DE"])[frame["permno"] % 3]
    return frame[rng.random(960) > 0.04]


def wide(frame, name):
    return frame.pivot(index="date", columns="permno", values=name)


def top_third(frame, band=None):
    signal = wide(frame, "signal")
    inside = signal.gt(signal.quantile(2 / 3, axis=1) + 1e-12, axis=0).to_numpy(copy=True)
    if band:
        stays = signal.gt(signal.quantile(1 - band, axis=1) + 1e-12, axis=0).to_numpy()
        for t in range(1, len(inside)):
            inside[t] |= inside[t - 1] & stays[t]
    return inside


def account(frame, hold=1, reweight=True, weights=None, band=None):
    """Each period's return, traded weight, cost and stocks, for the top third."""
    members, returns = top_third(frame, band), wide(frame, "ret").to_numpy()
    sizes = np.ones(returns.shape) if weights is None else wide(frame, weights).fillna(0).to_numpy()
    costs, cohorts, drifted, rows = wide(frame, "spread").ffill().to_numpy(), {}, 0.0, []
    for t in range(1, len(returns)):
        cohorts.pop(t - 1 - hold, None)
        cohorts[t - 1] = None
        starts = {}
        for formed, grown in cohorts.items():
            start = members[formed] * sizes[t - 1] if reweight or grown is None else grown
            starts[formed] = start = start / start.sum()
            known = ~np.isnan(returns[t])
            mean = np.average(returns[t][known], weights=start[known])
            cohorts[formed] = start * (1 + np.where(known, returns[t], mean))
        target, value = (np.mean(list(each.values()), axis=0) for each in (starts, cohorts))
        trades = np.abs(target - drifted)
        paid = np.nansum(trades * costs[t - 1])
        rows.append([value.sum() - 1, trades.sum(), paid, np.count_nonzero(target)])
        drifted = value / value.sum()
    return np.transpose(rows)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": "me", "band": 0.5},
        {"hold": 3},
        {"hold": 4, "weights": "me"},
        {"hold": 3, "reweight": False, "weights": "me"},
    ],
)
def test_returns_trades_and_costs_equal_an_account(frame, as_panel, backend, options):
    earned, traded, paid, stocks = account(frame, **options)

    def sort(cost):
        return fk.portfolio_sort(
            as_panel(frame), "ret", "signal", lag=1, bins=3, cost=cost, **options
        )

    by_stock, flat = sort("spread"), sort(0.002)
    assert_allclose(by_stock.returns[3], earned, atol=1e-14)
    assert_allclose(by_stock.net_returns[3], earned - paid, atol=1e-14)
    assert_allclose(flat.net_returns[3], earned - 0.002 * traded, atol=1e-14)
    for result in (by_stock, flat):
        assert_allclose(result.turnover[3].iloc[1:], traded[1:] / 2, atol=1e-14)
        assert_allclose(result.counts[3], stocks)
    assert_allclose(flat.net_spread, flat.spread - flat.costs[1] - flat.costs[3])
    even = sort(flat.break_even_cost).net_table.loc[["high-low", "low-high"], "mean"]
    assert even.max() == pytest.approx(0, abs=1e-15)


def test_equal_weighted_cohorts_are_the_mean_of_lagged_sorts(frame, as_panel):
    def sort(**options):
        return fk.portfolio_sort(as_panel(frame), "ret", "signal", bins=3, **options)

    lagged = pd.concat([sort(lag=lag).spread for lag in (2, 3, 4)], axis=1)
    assert_allclose(sort(lag=2, hold=3).spread, lagged.mean(axis=1), atol=1e-15)


@pytest.mark.parametrize(
    "options",
    [
        {"hold": 3, "cost": "spread", "band": 0.5, "weights": "me"},
        {"control": "country", "cost": "spread", "rebalance_month": 2, "band": 0.4},
    ],
)
def test_later_data_changes_no_earlier_portfolio(frame, as_panel, options):
    last, changed = pd.Period("2000-10"), frame.copy()
    later = frame["date"] > last
    changed.loc[later, ["ret", "signal", "me", "spread"]] *= 0.3
    whole, other = (
        fk.portfolio_sort(as_panel(data), "ret", "signal", lag=1, bins=3, **options)
        for data in (frame, changed[~later | (frame["permno"] % 2 == 0)])
    )
    for name in ("cells", "net_returns", "turnover", "counts"):
        assert_frame_equal(*(getattr(r, name).loc[:last] for r in (whole, other)), check_exact=True)


def test_labels_are_sorted_one_by_one_and_may_enter_late(frame, as_panel):
    frame = frame[(frame["country"] != "JP") | (frame["date"] >= "2000-06")]

    def sort(**options):
        return fk.portfolio_sort(as_panel(frame), "ret", "signal", lag=1, bins=3, **options)

    result = sort(control="country", describe=["me", "signal"])
    alone = {name: sort(universe={"country": name}) for name in ("DE", "JP", "US")}
    for name, each in alone.items():
        assert_allclose(result.cells[name], each.returns, atol=1e-15)
        assert result.cell_table.loc[(name, "high-low"), "tstat"] == pytest.approx(
            each.table.loc["high-low", "tstat"]
        )
    assert_allclose(
        result.spread, pd.concat([s.spread for s in alone.values()], axis=1).mean(axis=1)
    )
    members = result.membership().assign(date=frame["date"], me=frame["me"]).dropna()
    means = members.groupby(["country", "signal", "date"])["me"].mean().unstack().mean(axis=1)
    assert_allclose(result.cell_characteristics["me"], means)
    assert_allclose(result.characteristics["me"].iloc[:3], means.unstack().mean())
    assert "Mean characteristics" in result.summary()


def test_each_model_gives_what_factor_model_gives(stocks, as_panel, french):
    _, factors, rate = french
    models = {"CAPM": factors.iloc[:, 0], "FF3": factors}
    options = {"lag": 1, "bins": 3, "control": "me", "control_bins": 2, "risk_free": rate}
    sort = fk.portfolio_sort(as_panel(stocks), "ret", "priced_1", factors=models, **options)
    for name, model in models.items():
        spread = fk.factor_model(sort.spread, model, cov="newey-west")
        assert_allclose(sort.loadings.loc[(name, "high-low"), "tstat"], spread.tstats.iloc[0])
        assert sort.alphas.loc["high-low", name] == pytest.approx(spread.alphas.item())
        assert sort.table.loc["high-low", f"alpha_tstat_{name}"] == sort.alpha_tstats[name].iloc[-1]
        cells = fk.factor_model(sort.cells, model, cov="newey-west")
        assert_allclose(sort.cell_loadings.loc[(name, 2, 1), "estimate"], cells.params.loc[(2, 1)])
    assert "Alphas" in sort.summary() and "Loadings of high-low" in sort.summary()


def days(dates, first=0, stocks=10):
    rng, rows = np.random.default_rng(first), len(dates) * stocks
    keys = {"permno": np.tile(np.arange(stocks) + first, len(dates)), "date": dates.repeat(stocks)}
    return pd.DataFrame(keys | {"signal": rng.normal(size=rows), "ret": rng.normal(0, 0.02, rows)})


def test_daily_portfolios_are_formed_on_the_last_day_of_june(as_panel, backend):
    frame = days(pd.bdate_range("2018-06-01", "2019-08-30"))
    sort = fk.portfolio_sort(as_panel(frame), "ret", "signal", lag=1, bins=2, rebalance_month=6)
    assert list(sort.breakpoints.index.astype(str)) == ["2018-06-29", "2019-06-28"]
    june = wide(frame, "signal").loc["2018-06-29"]
    wealth = (1 + wide(frame, "ret").loc["2018-07":"2019-06"]).prod()
    grown = (1 + sort.returns[2].loc[:"2019-06-30"]).prod()
    assert grown == pytest.approx(wealth[june > june.median()].mean())


def test_a_spread_on_noise_is_rejected_at_its_level(as_panel):
    rng, tstats = np.random.default_rng(1), []
    frame = days(pd.period_range("2000-01", periods=120, freq="M"), stocks=30)
    panel = as_panel(frame.assign(signal=rng.normal(size=(120, 30)).cumsum(axis=0).ravel()))
    for _ in range(100):
        noise = panel.with_columns({"ret": rng.normal(0, 0.1, 3600)})
        sort = fk.portfolio_sort(noise, "ret", "signal", lag=1, bins=3, hold=6)
        tstats.append(sort.table["tstat"].iloc[-1])
    assert 0.85 < np.std(tstats) < 1.2


def test_each_specification_of_a_grid_equals_its_sort(stocks, as_panel, french):
    panel, large = as_panel(stocks), ("me", 1, 80)
    choices = {"bins": [3, [0.2, 0.8]], "weights": [None, "me"], "universe": [None, large]}
    grid = fk.sort_grid(panel, "ret", "priced_1", lag=1, breakpoints="nyse", **choices)
    assert len(grid.table) == 24 and grid.table["periods"].unique().tolist() == [39, 19, 20]
    sort = fk.portfolio_sort(
        panel,
        "ret",
        "priced_1",
        lag=1,
        bins=[0.2, 0.8],
        weights="me",
        universe=large,
        breakpoints="nyse",
    )
    assert_allclose(grid.spreads.iloc[:, -3], sort.spread, rtol=0)
    assert_allclose(grid.table.iloc[-3], sort.table.loc["high-low", grid.table.columns])
    assert grid.table["mean"].iloc[-1] == pytest.approx(sort.spread.iloc[19:].mean())
    assert len(grid.by_choice()) == 9 and "Specifications: 24" in grid.summary()
    some = fk.sort_grid(panel, "ret", "priced_1", lag=1, periods=(1991, 1991), factors=french[1])
    assert (some.table["periods"] == 12).all() and some.table["alpha"].notna().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hold": 0}, "hold must be"),
        ({"hold": 2, "rebalance_month": 6}, "Pass one"),
        ({"rebalance_month": 6, "lag": 12}, "rebalance_month=6"),
        ({"cost": -0.01}, "cost must be"),
        ({"cost": 10}, "basis points"),
        ({"cost": "signal"}, "no cost"),
        ({"cost": np.ones(3)}, "one number or a column"),
        ({"band": 0.05}, "narrower"),
        ({"factors": {}}, "empty"),
        ({"describe": ["mee"]}, "Did you mean 'me'"),
    ],
)
def test_bad_options_are_refused(frame, as_panel, options, message):
    with pytest.raises(fk.InputError, match=message):
        fk.portfolio_sort(as_panel(frame), "ret", "signal", **{"lag": 1, **options})


def test_markets_with_their_own_days_keep_their_lags(as_panel, backend):
    west = days(pd.bdate_range("2021-01-04", periods=60)).assign(market="west")
    sundays = pd.bdate_range("2021-01-03", periods=60, freq="C", weekmask="Sun Mon Tue Wed Thu")
    east = days(sundays, first=100).assign(market="east")
    both = pd.concat([west, east], ignore_index=True)

    def sort(frame, **options):
        return fk.portfolio_sort(as_panel(frame), "ret", "signal", lag=1, bins=2, **options)

    assert_frame_equal(
        sort(both, universe={"market": "west"}, hold=3).table, sort(west, hold=3).table
    )
    cells = sort(both, control="market").cells
    for name, frame in {"west": west, "east": east}.items():
        assert_allclose(cells[name].dropna(), sort(frame).returns)


@pytest.mark.parametrize("cost", [None, "cost"])
def test_a_wiped_out_portfolio_is_bought_afresh(backend, cost):
    """The stock without a return shares the fate of the rest."""
    frame = pd.DataFrame({"id": np.tile(range(4), 3), "t": np.repeat(range(3), 4), "cost": 0.001})
    frame["x"], frame["ret"] = frame["id"], 0.0
    frame.loc[4:5, "ret"] = -1.0, np.nan
    panel = fk.Panel(frame, entity="id", time="t", freq="index")
    turnover = fk.portfolio_sort(panel, "ret", "x", lag=0, bins=2, cost=cost).turnover
    assert turnover.iloc[-1, :2].tolist() == [1, 0]
