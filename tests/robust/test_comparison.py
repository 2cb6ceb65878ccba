import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import factorkit as fk


def as_panel(frame):
    return fk.Panel(frame, entity="id", time="date")


def test_each_cell_is_a_fama_macbeth_regression(backend, stocks, study):
    stocks["listed"] = stocks["id"] % 4 > 0
    universes = {"listed": "listed", "next": ("me", 21, None)}
    table = fk.compare_fama_macbeth(
        as_panel(stocks),
        "ret",
        ["a", "b"],
        lag=1,
        universes=universes,
        hac_lags=1,
        subperiods=[(None, "2001-04"), ("2001-05", 2001)],
    )
    assert list(table.tstats.columns) == ["ls", "mopt", "bisquare"] and len(table.tstats) == 12
    for label, universe in universes.items():
        for method in table.tstats:
            late = study(
                stocks.query("date >= '2001-04'"),
                lag=1,
                universe=universe,
                method=method,
                hac_lags=1,
            )
            cells = table.tstats[method].xs(label).xs("2001-05 to 2001-08")
            assert_allclose(cells, late.tstats)
    assert table.fits["next", "2001-01 to 2001-04", "ls"].mean_nobs == 40
    assert "(2001-01 to 2001-04) Periods skipped" in table.summary()
    assert pickle.loads(pickle.dumps(table)).tidy().equals(table.tidy())


def test_observed_tstats_are_those_of_the_rows_that_had_values(stocks):
    stocks.loc[np.random.default_rng(0).random(len(stocks)) < 0.2, "a"] = np.nan
    holed = as_panel(stocks)
    plain = fk.compare_fama_macbeth(holed, "ret", ["a", "b"], lag=1)
    filled = fk.impute(holed, ["a"], method="median").panel
    table = fk.compare_fama_macbeth(filled, "ret", ["a", "b"], lag=1)
    assert_allclose(table.observed_tstats, plain.tstats, rtol=1e-6)
    assert not np.allclose(table.tstats, plain.tstats, rtol=1e-2)
    assert plain.observed_tstats.isna().all(axis=None)


def test_outliers_hide_a_premium_from_least_squares():
    data = fk.simulate.characteristics(
        months=120, stocks=500, priced=1, useless=1, premium=0.005, outliers=0.005
    )
    table = fk.compare_fama_macbeth(data.panel, "ret ~ priced_1 + useless_1", lag=1)
    t = table.tstats.droplevel([0, 1])
    assert t.loc["priced_1", "ls"] < 2 and (t.loc["priced_1", ["mopt", "bisquare"]] > 3).all()
    assert f"{t.loc['priced_1', 'mopt']:.2f}**" in table.summary()
    size = table.tstats.abs()
    assert (table.verdicts == np.select([size > 3, size >= 2], ["significant", "weak"], "")).all(
        axis=None
    )


def test_tied_sizes_stay_together(stocks, study):
    stocks["me"] = stocks["id"] // 10
    sizes = [study(stocks, universe=("me", *ranks)).mean_nobs for ranks in [(1, 15), (16, None)]]
    assert sizes == [20, 40]


def test_missing_flags_are_counted(stocks, study):
    stocks["listed"] = np.where(stocks["id"] < 10, np.nan, 1.0)
    fit = study(stocks, universe="listed")
    assert fit.mean_nobs == 50 and "80 rows without 'listed'" in fit.summary()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": []}, "methods is empty"),
        ({"methods": ["ls", "ls"]}, "twice"),
        ({"universes": []}, "universes takes"),
        ({"universes": ("me", 1, 10)}, "universes takes"),
        ({"subperiods": ["2001"]}, "A sub-period is"),
        ({"subperiods": [("spring", None)]}, "A sub-period is"),
        ({"subperiods": [("1990", "1991")]}, "holds none"),
    ],
)
def test_bad_options(stocks, options, message):
    with pytest.raises(fk.InputError, match=message):
        fk.compare_fama_macbeth(as_panel(stocks), "ret", ["a"], lag=0, **options)
