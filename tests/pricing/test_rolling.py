import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import factorkit as fk
from factorkit._kernels import Scheduler
from factorkit.pricing.time_series import rolling
from factorkit.pricing.time_series.rolling import rolling_fits


def gappy(width, series=5, rows=120):
    rng = np.random.default_rng(width)
    x = rng.normal(size=(width, rows))
    y = rng.normal(size=(series, width)) @ x + rng.normal(size=(series, rows))
    x[rng.random(x.shape) < 0.02] = np.nan
    y[rng.random(y.shape) < 0.2] = np.nan
    y[0, :50] = np.nan
    return x, y


def moving(rows, window):
    stops = np.arange(rows) + 1
    return np.maximum(stops - window, 0), stops


@pytest.mark.parametrize("width", range(6))
def test_any_windows_equal_a_fit_of_each(width, backend):
    x, y = gappy(width)
    rng = np.random.default_rng(1)
    stops = np.sort(rng.integers(0, 121, 60))
    starts = np.maximum.accumulate(np.maximum(stops - rng.integers(0, 80, 60), 0))
    fits, fitted = rolling_fits(x, y, starts, stops, width + 3), 0
    for series, window in np.ndindex(fits.counts.shape):
        rows = np.vstack([np.ones(120), x, y[series]]).T[starts[window] : stops[window]]
        rows = rows[~np.isnan(rows).any(axis=1)]
        intercept, count, left, total = (each[series, window] for each in fits[1:])
        found = [intercept, *fits.slopes[:, series, window], left, total]
        assert count == len(rows)
        if count < width + 3:
            assert np.isnan(found).all()
            continue
        params, squares, *_ = np.linalg.lstsq(rows[:, :-1], rows[:, -1])
        assert_allclose(found, [*params, *squares, count * rows[:, -1].var()], 1e-8, 1e-10)
        fitted += 1
    assert fitted > 50


def test_levels_units_and_past_outliers_cost_no_digits(backend):
    (x, y), windows = gappy(2), moving(120, 20)
    expected = rolling_fits(x, y, *windows, 8).slopes
    moved = rolling_fits(1e-20 * (x + 1e5), 1e20 * (y - 1e5), *windows, 8).slopes
    assert_allclose(moved / 1e40, expected, atol=1e-9)
    x[:, 30], y[:, 33] = 1e12, -1e15
    assert_allclose(rolling_fits(x, y, *windows, 8).slopes[..., 53:], expected[..., 53:], 1e-10)


def test_a_window_with_a_flat_or_repeated_regressor_has_no_fit(backend):
    x, y = gappy(2)
    x[0, 20:50], x[1, 80:] = 0.1, 3 * x[0, 80:] + 1
    slopes = rolling_fits(x, y[1:], *moving(120, 20), 5).slopes
    assert np.isnan(slopes[..., 39:50]).all() and np.isnan(slopes[..., 99:]).all()
    assert np.isfinite(slopes[..., 60:90]).all()


def test_groups_of_series_give_the_same_bits(backend, monkeypatch):
    (x, y), windows = gappy(3, series=21), moving(120, 30)
    monkeypatch.setattr(rolling, "CELLS_PER_TASK", 1)
    slopes = rolling.rolling_slopes(x, y, *windows, 10, Scheduler(2))
    assert_array_equal(slopes, rolling_fits(x, y, *windows, 10).slopes)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("assets", [1, 21, 530])
def test_tables_of_any_width_and_order_equal_pandas(backend, order, assets):
    rng = np.random.default_rng(0)
    market = pd.Series(rng.normal(0, 0.01, 141), name="market")
    values = market.to_numpy()[:, None] + rng.normal(0, 0.01, (141, assets))
    values[rng.random(values.shape) < 0.1] = np.nan
    returns = pd.DataFrame(np.array(values, order=order), copy=False)
    model, x = fk.factor_model(returns, market), (0 * returns).add(market, axis=0)
    moves = x.rolling(30, 20)
    found = model.rolling_betas(30, min_periods=20)["market"]
    assert_allclose(found, (moves.cov(returns) / moves.var()).loc[found.index], 1e-9)
    returns.iloc[:] = 0.0  # the model has its own copy
    assert_allclose(model.nobs, (~np.isnan(values)).sum(axis=0))
    assert_allclose(
        model.betas["market"], ((x - x.mean()) * values).sum() / (x - x.mean()).pow(2).sum()
    )
    values[-1, -1] = -1e60
    with pytest.raises(fk.InputError, match="size 1e"):
        fk.factor_model(np.array(values, order=order), market)
