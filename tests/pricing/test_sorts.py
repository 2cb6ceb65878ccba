import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import factorkit as fk


def cut(values, among, bins):
    limits = among.dropna().quantile(np.arange(1, bins) / bins if np.isscalar(bins) else bins)
    return pd.Series(np.searchsorted(limits + 1e-13, values) + 1, values.index).where(
        values.notna()
    )


def earn(held, frame, lag, keys):
    later = held.drop(columns="ret").assign(date=held["date"] + lag)
    rows = later.merge(frame[["permno", "date", "ret"]]).dropna(subset=["ret", "w"])
    sums = rows.assign(gain=rows["w"] * rows["ret"]).groupby(["date", *keys])[["gain", "w"]].sum()
    return (sums["gain"] / sums["w"]).unstack(keys).sort_index(axis=1)


def small(**columns):
    """Four stocks; each argument is months by stocks."""
    months = len(next(iter(columns.values())))
    keys = {
        "permno": list("abcd") * months,
        "date": pd.period_range("2000-06", periods=months, freq="M").repeat(4),
    }
    values = {name: np.ravel(each).astype(float) for name, each in columns.items()}
    return fk.Panel(pd.DataFrame(keys | values), entity="permno", time="date")


@pytest.mark.parametrize(
    "options",
    [
        {"lag": 1, "bins": 10},
        {"lag": 0, "bins": 5, "weights": "me"},
        {"lag": 4, "bins": [0.3, 0.7], "weights": "me", "breakpoints": "nyse"},
        {"lag": 1, "bins": 5, "weights": "me", "breakpoints": "nyse", "cap": 0.8},
        {"lag": 1, "bins": 3, "universe": {"sector": ["Energy", "Health"]}},
    ],
)
def test_one_way_sort_equals_pandas(stocks, as_panel, backend, options):
    pieces = []
    listed = (
        stocks[stocks["sector"].isin(["Energy", "Health"])] if "universe" in options else stocks
    )
    for _, month in listed.groupby("date"):
        setters = month[month["nyse"]] if "breakpoints" in options else month
        weights = month["me"] if "weights" in options else 1.0
        if "cap" in options:
            weights = weights.clip(upper=setters["me"].quantile(0.8))
        bins = cut(month["priced_1"], setters["priced_1"], options["bins"])
        pieces.append(month.assign(bin=bins, w=weights))
    held = pd.concat(pieces)
    result = fk.portfolio_sort(as_panel(stocks), "ret", "priced_1", **options)
    expected = earn(held, stocks, options["lag"], ["bin"])
    assert result.returns.index.equals(expected.index)
    assert_allclose(result.returns, expected, atol=1e-14)
    assert_allclose(result.spread, expected.iloc[:, -1] - expected.iloc[:, 0], atol=1e-14)

    formed = held[held["date"] <= stocks["date"].max() - options["lag"]]
    members = result.membership()["priced_1"]
    assert members.index.equals(stocks.index)
    assert_allclose(members.astype(float), formed["bin"].reindex(stocks.index))
    assert_allclose(result.counts, formed.groupby(["date", "bin"])["w"].count().unstack())


@pytest.mark.parametrize("dependent", [False, True])
def test_two_way_sort_equals_pandas(stocks, as_panel, backend, dependent):
    pieces = []
    for _, month in stocks.dropna(subset=["me", "priced_1"]).groupby("date"):
        month = month.assign(size=cut(month["me"], month["me"][month["nyse"]], 2), w=month["me"])
        for part in [part for _, part in month.groupby("size")] if dependent else [month]:
            pieces.append(part.assign(bin=cut(part["priced_1"], part["priced_1"][part["nyse"]], 3)))
    expected = earn(pd.concat(pieces), stocks, 1, ["size", "bin"])
    result = fk.portfolio_sort(
        as_panel(stocks),
        "ret",
        "priced_1",
        lag=1,
        bins=3,
        weights="me",
        breakpoints="nyse",
        control="me",
        control_bins=2,
        dependent=dependent,
    )
    assert_allclose(result.cells, expected, atol=1e-14)
    assert_allclose(result.returns, (expected[1] + expected[2]) / 2, atol=1e-14)
    assert result.control_table.loc[2, "mean"] == pytest.approx(
        (expected[2, 3] - expected[2, 1]).mean()
    )
    assert list(result.membership()) == ["me", "priced_1"]
    assert "Mean return of each cell" in result.summary()


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({}, {}),
        ({"rebalancing_month": 7}, {"rebalance_month": 7, "reweight": True}),
        ({"sorting_method": "bivariate-independent"}, {"control": "useless_1"}),
        ({"sorting_method": "bivariate-dependent"}, {"control": "useless_1", "dependent": True}),
    ],
)
def test_sorts_equal_tidyfinance(as_panel, theirs, ours):
    """Quartiles, since its fifths are rounded: 0.6000000000000001 passes a stock at 0.6."""
    import tidyfinance as tf

    frame = fk.simulate.characteristics(months=30, stocks=301, missing=0, turnover=0).frame
    data = frame.rename(columns={"ret": "ret_excess", "me": "mktcap_lag"})
    data["exchange"] = np.where(frame["nyse"], "NYSE", "NASDAQ")
    expected = tf.compute_portfolio_returns(
        data,
        ["priced_1", "useless_1"] if "control" in ours else "priced_1",
        breakpoint_options_main=tf.breakpoint_options(4, breakpoints_exchanges="NYSE"),
        breakpoint_options_secondary=tf.breakpoint_options(2, breakpoints_exchanges="NYSE"),
        quiet=True,
        **{"sorting_method": "univariate", **theirs},
    ).to_pandas()
    value = {"weights": "mktcap_lag"}
    for column, weights in {"ew": {}, "vw": value, "vw_capped": value | {"cap": 0.8}}.items():
        result = fk.portfolio_sort(
            as_panel(data),
            "ret_excess",
            "priced_1",
            lag=0,
            bins=4,
            control_bins=2,
            ties="high",
            breakpoints={"exchange": "NYSE"},
            **weights,
            **ours,
        )
        wide = expected.pivot(index="date", columns="portfolio", values=f"ret_excess_{column}")
        assert_allclose(result.returns, wide.dropna(how="all"), atol=1e-13)


def test_statistics_equal_statsmodels(stocks, as_panel, french):
    import statsmodels.api as sm

    _, factors, rate = french
    options = {"lag": 1, "bins": 3, "hac_lags": 4, "small_sample": False}
    raw = fk.portfolio_sort(as_panel(stocks), "ret", "priced_1", **options)
    result = fk.portfolio_sort(
        as_panel(stocks), "ret", "priced_1", factors=factors, risk_free=rate, **options
    )
    factors, rate = (each.to_period("M").loc[raw.returns.index] for each in (factors, rate))
    assert_allclose(result.returns, raw.returns.sub(rate, axis=0))
    for label, series in ((1, raw.returns[1] - rate), ("high-low", raw.spread)):
        errors = {"cov_type": "HAC", "cov_kwds": {"maxlags": 4}, "use_t": True}
        mean = sm.OLS(series.to_numpy(), np.ones(len(series))).fit(**errors)
        alpha = sm.OLS(series, sm.add_constant(factors)).fit(**errors)
        expected = {
            "mean": series.mean(),
            "tstat": mean.tvalues[0],
            "pvalue": mean.pvalues[0],
            "sharpe": series.mean() / series.std() * 12**0.5,
            "alpha": alpha.params["const"],
            "alpha_tstat": alpha.tvalues["const"],
        }
        assert_allclose(result.table.loc[label, list(expected)], list(expected.values()), rtol=1e-9)
    assert "Newey-West, lag 4" in result.summary()


@pytest.mark.parametrize(
    "options", [{}, {"rebalance_month": 6}, {"control": "me", "dependent": True}]
)
def test_nothing_depends_on_later_rows(stocks, as_panel, backend, options):
    def sort(frame):
        return fk.portfolio_sort(
            as_panel(frame), "ret", "priced_1", lag=1, bins=3, weights="me", cap=0.8, **options
        )

    last = pd.Period("1991-07")
    whole, early = sort(stocks), stocks[stocks["date"] <= last]
    assert_frame_equal(sort(early).cells, whole.cells.loc[:last], check_exact=True)
    thinned = sort(early[(early["date"] < last) | (early["permno"] % 2 == 0)])
    assert_frame_equal(thinned.counts, whole.counts.loc[:last])
    assert_frame_equal(thinned.turnover, whole.turnover.loc[:last], check_exact=True)
    assert_frame_equal(thinned.breakpoints, whole.breakpoints.loc[: last - 1], check_exact=True)
    assert thinned.missing.loc[last].sum() > whole.missing.loc[last].sum() + 40
    assert "holdings had no return" in thinned.summary()


def test_yearly_portfolios_are_bought_and_held(backend):
    returns = np.array([[9, 9, 9, 9], [1, 0, 0.5, np.nan], [0.3, 0, 0.1, 0.2]])
    signal, me = [[1, 2, 3, 4], [4, 3, 2, 1], [4, 3, 2, 1]], [[1, 1, 1, 3], [1, 9, 1, 1], [5] * 4]
    options = {"lag": 1, "bins": 2, "weights": "me", "rebalance_month": 6}
    held = fk.portfolio_sort(small(r=returns, s=signal, me=me), "r", "s", **options)
    assert_allclose(held.returns, [[0.5, 0.5], [0.2, 0.175]])
    assert_allclose(held.turnover.iloc[1], 0, atol=1e-15)
    reset = fk.portfolio_sort(small(r=returns, s=signal, me=me), "r", "s", reweight=True, **options)
    assert_allclose(reset.returns, [[0.5, 0.5], [0.03, 0.15]])

    returns[0, 0] = -0.1
    percent = small(r=100 * returns, s=signal, me=me)
    with pytest.raises(fk.InputError, match="percent=True"):
        fk.portfolio_sort(percent, "r", "s", **options)
    assert_allclose(
        fk.portfolio_sort(percent, "r", "s", percent=True, **options).returns, 100 * held.returns
    )
    assert "Turnover is not given" in fk.portfolio_sort(percent, "r", "s", lag=1, bins=2).summary()


def test_turnover_counts_replacement_and_drift(backend):
    panel = small(
        r=[[0] * 4, [1, 0, 0, 0], [0] * 4, [0] * 4],
        s=[[1, 2, 3, 4], [1, 2, 3, 4], [1, 3, 2, 4], [0] * 4],
    )
    result = fk.portfolio_sort(panel, "r", "s", lag=1, bins=2)
    assert_allclose(result.turnover, [[np.nan, np.nan], [1 / 6, 0], [0.5, 0.5]])


def test_ties_stay_together_and_legs_never_move(backend):
    panel = small(r=[[1, 2, 3, 4]] * 3, s=[[0, 0, 0, 1], [0, 1, 1, 1], [1, 2, np.nan, np.nan]])
    result = fk.portfolio_sort(panel, "r", "s", lag=0, bins=3)
    assert result.counts.to_numpy().tolist() == [[3, 0, 1], [4, 0, 0], [0, 0, 0]]
    assert_allclose(result.spread, [2, np.nan, np.nan])
    assert "Portfolios 2, 3 were empty" in result.summary()
    assert "1 periods have no portfolio return: 2000-08" in result.summary()


def test_lags_go_by_calendar(stocks, as_panel):
    gap = pd.Period("1991-03")
    whole = fk.portfolio_sort(as_panel(stocks), "ret", "priced_1", lag=1)
    result = fk.portfolio_sort(as_panel(stocks[stocks["date"] != gap]), "ret", "priced_1", lag=1)
    assert result.returns.loc[gap + 1].isna().all()
    assert result.turnover.loc[gap + 2].isna().all()
    assert_frame_equal(result.returns.loc[gap + 2 :], whole.returns.loc[gap + 2 :])


def test_a_leading_return_is_dated_when_it_was_earned(stocks, as_panel):
    plain = fk.portfolio_sort(as_panel(stocks), "ret", "priced_1", lag=0)
    result = fk.portfolio_sort(as_panel(stocks, leading=["ret"]), "ret", "priced_1", lag=0)
    assert result.returns.index.equals(plain.returns.index + 1)


@pytest.mark.parametrize("name", ["B/M", "<b>", "=1+1", 7])
def test_any_column_name_works_and_results_pickle(stocks, as_panel, name):
    frame = stocks.rename(columns={"priced_1": name})
    result = fk.portfolio_sort(as_panel(frame), "ret", name, lag=1, control="me", control_bins=2)
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    assert f"sorted on {name}" in result.summary()
    assert len(result.tidy()) == 11
    assert list(result.membership()) == ["me", name]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "priced_2"}, "negative weights"),
        ({"weights": "mee"}, "Did you mean 'me'"),
        ({"cap": 0.8}, "weights="),
        ({"bins": 1}, "bins must be"),
        ({"bins": [0.7, 0.3]}, "rising quantiles"),
        ({"bins": [30, 70]}, "quantile in bins"),
        ({"bins": 500}, "fewer bins"),
        ({"lag": 99}, "Check lag="),
        ({"lag": -1}, "lag must be"),
        ({"lag": 0, "control": "ret"}, "predict itself"),
        ({"breakpoints": "me"}, "true and false"),
        ({"breakpoints": "sector"}, "true and false"),
        ({"breakpoints": {"sector": "NYSE"}}, "holds Energy"),
        ({"dependent": True}, "control="),
        ({"rebalance_month": 13}, "from 1 to 12"),
        ({"hac_lags": -1}, "hac_lags"),
    ],
)
def test_bad_input_is_refused(stocks, as_panel, options, message):
    with pytest.raises(fk.InputError, match=message):
        fk.portfolio_sort(as_panel(stocks), "ret", "priced_1", **{"lag": 1, **options})


def test_quarterly_panels_and_factors_of_another_frequency(stocks, as_panel, french):
    quarters = stocks[stocks["date"].dt.month % 3 == 0]
    yearly = fk.portfolio_sort(
        as_panel(quarters, freq="Q"), "ret", "priced_1", lag=1, rebalance_month=6
    )
    assert list(yearly.breakpoints.index.astype(str)) == ["1990Q2", "1991Q2", "1992Q2"]
    assert str(yearly.returns.index[0]) == "1990Q3"
    with pytest.raises(fk.InputError, match="one frequency"):
        fk.portfolio_sort(as_panel(quarters, freq="Q"), "ret", "priced_1", lag=1, factors=french[1])
    monthly, rate = as_panel(quarters, freq="M"), french[2].to_period("M")
    raw = fk.portfolio_sort(monthly, "ret", "priced_1", lag=3).returns
    excess = fk.portfolio_sort(monthly, "ret", "priced_1", lag=3, risk_free=rate).returns
    assert_allclose(excess, raw.sub(rate[raw.index], axis=0))


@pytest.mark.parametrize("size", [1e308, 1e-320])
def test_weights_that_cannot_be_summed_are_refused(backend, size):
    panel = small(r=[[0.1, 0.2, 0.3, 0.4]], s=[[1, 2, 3, 4]], me=[[size] * 4])
    with pytest.raises(fk.InputError, match="too large or small"):
        fk.portfolio_sort(panel, "r", "s", lag=0, bins=2, weights="me")


@pytest.mark.parametrize(
    "options",
    [
        {"band": 0.3, "universe": ("me", 1, 150), "breakpoints": "nyse", "weights": "me"},
        {"control": "priced_2", "control_bins": 2, "dependent": True},
        {"control": "exchange"},
    ],
)
def test_blocks_of_periods_change_nothing(stocks, as_panel, monkeypatch, options):
    panel = as_panel(stocks.assign(exchange=stocks["nyse"].map({True: "NYSE", False: "other"})))

    def sort():
        return fk.portfolio_sort(panel, "ret", "priced_1", lag=1, bins=4, describe="me", **options)

    whole = sort()
    monkeypatch.setattr("factorkit.pricing.sorts.sorter.CACHED_ROWS", 500)
    pieces = sort()
    for name in ("cells", "breakpoints", "turnover", "cell_characteristics"):
        pd.testing.assert_frame_equal(getattr(pieces, name), getattr(whole, name), check_exact=True)
    assert pieces.notes == whole.notes
