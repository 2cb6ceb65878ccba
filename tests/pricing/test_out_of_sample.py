import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.signal import lfilter

import factorkit as fk

MONTHS = pd.period_range("1950-01", periods=240, freq="M")


@pytest.fixture
def series():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(240, 2)), MONTHS, ["useful", "late"])
    x.loc[:"1957-06", "late"] = np.nan
    return 0.02 * x["useful"].shift().fillna(0) + rng.normal(0.002, 0.04, 240), x


@pytest.mark.parametrize(("window", "floor"), [(None, False), (48, True)])
def test_forecasts_equal_a_refit_at_every_date(series, backend, window, floor):
    y, x = series
    found = fk.predict_out_of_sample(
        y, x, lag=1, start="1960-01", window=window, floor=floor, hac_lags=0
    )
    for name in x:
        pairs, rows = pd.DataFrame({"y": y, "x": x[name].shift()}), {}
        for place in range(120, 240):
            past = pairs.iloc[place - (window or place) : place].dropna()
            if len(past) >= (window or 60):
                made = np.polyval(np.polyfit(past.x, past.y, 1), pairs.x.iloc[place])
                rows[MONTHS[place]] = y.iloc[place], max(made, 0) if floor else made, past.y.mean()
        r, f, mean = np.transpose(list(rows.values()))
        assert_allclose(found.forecasts[name].dropna(), f, atol=1e-12)
        assert_allclose(found.historical_mean[name].dropna(), mean)
        assert found.r_squared[name] == pytest.approx(1 - sum((r - f) ** 2) / sum((r - mean) ** 2))
        if not floor:
            adjusted = (r - mean) ** 2 - ((r - f) ** 2 - (mean - f) ** 2)
            clark_west = sm.OLS(adjusted, np.ones(len(r))).fit()
            assert found.table["tstat"][name] == pytest.approx(clark_west.tvalues[0])
    assert_allclose(found.forecasts["combination"], found.forecasts[x.columns].mean(axis=1))
    assert found.table["adjusted_pvalue"]["useful"] < 0.1 < found.table["one_sided_pvalue"]["late"]


@pytest.mark.parametrize("window", [None, 24])
def test_flat_stretches_levels_and_neighbours_change_no_fit(series, backend, window):
    y, x = series
    y, step = y.mask(MONTHS < "1957-01", 0.01), 0.1 * (MONTHS >= "1962-01")
    many = pd.DataFrame(np.random.default_rng(1).normal(size=(240, 100)), MONTHS)
    options = {"lag": 1, "window": window}
    found = fk.predict_out_of_sample(y, many.assign(step=step, high=x["useful"] + 1e6), **options)
    alone = fk.predict_out_of_sample(y, x["useful"], **options)
    assert_allclose(found.forecasts["high"], alone.forecasts["useful"], atol=1e-9)
    assert_allclose(found.table.loc["high"][:2], alone.table.loc["useful"][:2], rtol=1e-6)
    assert (found.forecasts[:"1957-01"].iloc[:, :-1] == 0.01).all(axis=None)
    assert found.forecasts["step"][:"1962-02"].equals(found.historical_mean["step"][:"1962-02"])


def test_later_data_and_units_change_no_forecast(series):
    y, x = series
    whole = fk.predict_out_of_sample(y, x, lag=1)
    changed = fk.predict_out_of_sample(y.mask(MONTHS >= "1965-01", 0.5), x * [1e6, 1e-6], lag=1)
    assert_frame_equal(changed.forecasts[:"1965-01"], whole.forecasts[:"1965-01"])


def test_useless_persistent_predictors_are_not_found():
    rng, found = np.random.default_rng(1), 0
    for _ in range(100):
        shocks = rng.normal(size=(240, 4))
        x = lfilter([1], [1, -0.98], 0.3 * shocks[:, 1:] - shocks[:, :1], axis=0)
        y = pd.Series(0.04 * shocks[:, 0], MONTHS)
        table = fk.predict_out_of_sample(y, pd.DataFrame(x, MONTHS), lag=1, floor=True).table
        found += (table["adjusted_pvalue"] <= 0.05).any()
    assert found <= 7


@pytest.mark.parametrize("call", [fk.predict_out_of_sample, fk.select_predictors])
def test_a_copy_of_the_return_is_refused(series, call):
    y, x = series
    with pytest.raises(fk.InputError, match="'lead' rises and falls"):
        call(y, x.assign(lead=y.shift(-1).rank()), lag=1)
    assert call(y, x.assign(own=y), lag=1).summary()


def test_bad_input(series):
    y, x = series
    for options, message in [
        ({"start": "2050-01"}, "holds none"),
        ({"min_periods": 500}, "check start= and min_periods="),
        ({"window": 12, "min_periods": 24}, "min_periods"),
    ]:
        with pytest.raises(fk.InputError, match=message):
            fk.predict_out_of_sample(y, x, lag=1, **options)
    flat = fk.predict_out_of_sample(y, x.assign(flat=1.0), lag=1)
    assert flat.r_squared["flat"] == 0 and "constant or too short: flat" in flat.summary()
