import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal

import factorkit as fk

NAMES = ["B/M", "R&D_%", "<b>", "=1+1", 5]


@pytest.fixture(scope="module")
def frame():
    """Two true factors; rows are aligned, and a tenth of them are missing."""
    rng = np.random.default_rng(0)
    months, stocks = 60, 80
    z = rng.normal(size=(months, stocks, 5))
    slopes = rng.normal(0.01, 0.03, (months, 2)) @ rng.normal(size=(2, 5))
    returns = np.einsum("til,tl->ti", z, slopes) + rng.normal(0, 0.1, (months, stocks))
    rows = pd.DataFrame(z.reshape(-1, 5), columns=NAMES).assign(
        permno=np.tile(np.arange(stocks), months),
        date=pd.period_range("2000-01", periods=months, freq="M").repeat(stocks),
        ret=returns.ravel(),
    )
    return rows[rng.random(len(rows)) > 0.1]


@pytest.mark.parametrize("count", [1, 3])
def test_equals_the_ipca_package(frame, as_panel, backend, count, monkeypatch):
    import ipca

    # Its compiled helpers are one-line calls to NumPy that take seconds to compile.
    for name, helper in vars(ipca.ipca).copy().items():
        if name.startswith("_numba_"):
            monkeypatch.setattr(ipca.ipca, name, helper.py_func)
    keys = np.column_stack([frame["permno"], frame["date"].array.asi8])
    x, y = frame[NAMES].to_numpy(), frame["ret"].to_numpy()
    peer = ipca.InstrumentedPCA(n_factors=count, iter_tol=1e-11).fit(x, y, keys, quiet=True)
    fit = fk.ipca(as_panel(frame), "ret", NAMES, lag=0, factors=count)
    assert_allclose(fit.gamma, peer.Gamma, atol=1e-7)
    assert_allclose(fit.factors, peer.Factors.T, atol=1e-7)
    betas = x @ peer.Gamma
    errors = y - (betas * peer.Factors.T[keys[:, 1] - keys[0, 1]]).sum(axis=1)
    assert fit.total_r2 == pytest.approx(1 - errors @ errors / (y @ y))
    errors = y - betas @ peer.Factors.mean(axis=1)
    assert fit.predictive_r2 == pytest.approx(1 - errors @ errors / (y @ y))


def test_lag_rate_constant_and_units(frame, as_panel):
    rate = pd.Series(np.linspace(0, 0.004, 70), pd.period_range("1999-10", periods=70, freq="M"))
    earlier = frame.drop(columns="ret").assign(date=frame["date"] + 2, one=1.0)
    aligned = earlier.merge(frame[["permno", "date", "ret"]])
    aligned["ret"] -= rate[aligned["date"]].to_numpy()
    expected = fk.ipca(as_panel(aligned), "ret", [*NAMES, "one"], lag=0)
    fit = fk.ipca(as_panel(frame), "ret", NAMES, lag=2, constant=True, risk_free=rate)
    assert_frame_equal(fit.factors, expected.factors, atol=1e-9)
    assert fit.nobs == len(aligned)
    assert (
        f"{(frame['date'] < '2004-11').sum() - len(aligned)} rows have no return" in fit.summary()
    )
    aligned["B/M"] *= 1e9
    rescaled = fk.ipca(as_panel(aligned), "ret", [*NAMES, "one"], lag=0)
    assert rescaled.total_r2 == pytest.approx(expected.total_r2, rel=1e-9)
    assert rescaled.tangency().sharpe == pytest.approx(expected.tangency().sharpe, rel=1e-6)


@pytest.mark.parametrize("window", ["fixed", "rolling", "expanding"])
def test_tangency_uses_earlier_periods_only(frame, as_panel, window):
    def fit(last):
        return fk.ipca(as_panel(frame[frame["date"] <= last]), "ret", NAMES, lag=0, factors=2)

    whole = fit("2004-12").tangency(window=window)
    assert_frame_equal(whole.gamma, fit("2002-06").gamma, rtol=1e-12, atol=0)
    early = fit("2003-06").tangency(train=30, window=window)
    assert_series_equal(early.returns, whole.returns[:12], check_exact=True)

    month = frame[frame["date"] == "2003-06"]
    realised = np.linalg.lstsq(month[NAMES] @ whole.gamma, month["ret"])[0]
    past = whole.factors[
        {"fixed": slice(30), "rolling": slice(11, 41), "expanding": slice(41)}[window]
    ]
    assert whole.returns["2003-06"] == pytest.approx(
        realised @ np.linalg.solve(past.cov(), past.mean())
    )
    assert whole.sharpe == pytest.approx(whole.returns.mean() / whole.returns.std() * 12**0.5)
    trained = whole.factors[:30]
    best = trained.mean() @ np.linalg.solve(trained.cov(), trained.mean())
    assert whole.in_sample_sharpe == pytest.approx((12 * best) ** 0.5)
    assert repr(pickle.loads(pickle.dumps(whole))) == repr(whole)


def test_a_formula_equals_its_columns(frame, as_panel):
    panel = as_panel(frame)
    model = fk.ipca(panel, "ret ~ rank(`B/M`) + `<b>` + `=1+1`", lag=1, factors=2)
    names = ["B/M", "<b>", "=1+1"]
    expected = fk.ipca(panel.rank("B/M"), "ret", names, lag=1, factors=2, constant=True)
    assert_allclose(model.gamma, expected.gamma)
    assert_allclose(model.factors, expected.factors)


def test_iterations_counts_the_rounds_that_the_fit_needs(frame, as_panel):
    fit = partial(fk.ipca, as_panel(frame), "ret", NAMES, lag=0, factors=2)
    free = fit()
    assert_frame_equal(fit(max_iterations=free.iterations).gamma, free.gamma, check_exact=True)
    with pytest.raises(fk.ConvergenceError, match="max_iterations"):
        fit(max_iterations=free.iterations // 2)


def test_threads_do_not_matter(frame, as_panel, monkeypatch):
    monkeypatch.setattr("factorkit.pricing.characteristic.managed.CELLS_PER_TASK", 2000)
    one, two = (fk.ipca(as_panel(frame), "ret", NAMES, lag=1, threads=count) for count in (1, 2))
    assert_frame_equal(one.factors, two.factors, check_exact=True)


def test_a_period_without_spread_is_named(frame, as_panel):
    flat = frame.copy()
    flat.loc[flat["date"] == "2001-01", NAMES] = 1.0
    flat.loc[flat["date"] == "2004-01", NAMES] = 0.0
    fit = fk.ipca(as_panel(flat), "ret", NAMES, lag=0, factors=2)
    assert "no factors in 2 periods: 2001-01, 2004-01" in fit.summary()
    assert np.isfinite([fit.total_r2, fit.tangency(window="rolling").sharpe]).all()


def test_what_cannot_be_fitted_is_refused(frame, as_panel):
    panel = as_panel(frame.assign(again=frame["B/M"] - frame[5]))
    with pytest.raises(fk.InputError, match="'again' is zero or a combination"):
        fk.ipca(panel, "ret", [*NAMES, "again"], lag=0)
    with pytest.raises(fk.InputError, match="from 1 to 5"):
        fk.ipca(panel, "ret", NAMES, lag=0, factors=6)
    with pytest.raises(fk.InputError, match="do not identify 3 factors"):
        fk.ipca(panel, "ret", NAMES, lag=58)
    with pytest.raises(fk.ConvergenceError, match="max_iterations"):
        fk.ipca(panel, "ret", NAMES, lag=0, max_iterations=2)
    with pytest.raises(fk.InputError, match="train=3 leaves"):
        fk.ipca(panel, "ret", NAMES, lag=0).tangency(train=3)


@pytest.mark.parametrize("scale", [1e-30, 1e-16, 1e16, 1e30])
def test_units_do_not_matter(frame, as_panel, scale):
    plain, scaled = (
        fk.ipca(as_panel(frame.assign(**{"B/M": frame["B/M"] * unit})), "ret", NAMES, lag=0)
        for unit in (1, scale)
    )
    assert scaled.total_r2 == pytest.approx(plain.total_r2, rel=1e-9)
    assert scaled.predictive_r2 == pytest.approx(plain.predictive_r2, rel=1e-7)
    assert_allclose(scaled.gamma.T @ scaled.gamma, np.eye(3), atol=1e-12)
    slopes = (scaled.factors @ scaled.gamma.T).assign(**{"B/M": lambda d: d["B/M"] * scale})
    assert_allclose(slopes, plain.factors @ plain.gamma.T, atol=1e-7)
    tangency = scaled.tangency()
    assert_allclose(tangency.returns, plain.tangency().returns, rtol=1e-6)
    assert_allclose((tangency.weights * tangency.factors).dropna().sum(axis=1), tangency.returns)


@pytest.mark.parametrize("year", range(2000, 2005))
def test_characteristics_that_mostly_coincide_reach_the_best_fit(frame, as_panel, year):
    early = frame[frame["date"].dt.year == year]
    apart = early["date"].isin(early["date"].unique()[[1, 6]])
    noise = np.random.default_rng(0).normal(0, 0.01, len(early))
    panel = as_panel(early.assign(twin=early["B/M"] + noise * apart))
    without = fk.ipca(panel, "ret", NAMES, lag=0, factors=4)
    fit = fk.ipca(panel, "ret", [*NAMES, "twin"], lag=0, factors=4)
    assert without.total_r2 < fit.total_r2 < without.total_r2 + 0.01
    assert fit.factors.notna().all(axis=None)


def test_weights_equal_repeated_rows(frame, as_panel):
    frame = frame.groupby("date").head(60)
    twice = frame.groupby("date").cumcount() < 20
    repeated = pd.concat([frame, frame[twice].assign(permno=lambda d: -1 - d["permno"])])
    fit = fk.ipca(as_panel(frame.assign(w=1.0 + twice)), "ret", NAMES, lag=0, weights="w")
    assert_allclose(fit.gamma, fk.ipca(as_panel(repeated), "ret", NAMES, lag=0).gamma, atol=1e-8)


def test_starmine_converges_although_two_ranks_mostly_coincide(reference_dir):
    data = pd.read_csv(reference_dir / "data" / "starmine_1995.csv.gz", dtype={"id": str})
    names = list(data.select_dtypes(float).columns.drop("ret.0.1.m"))
    panel = fk.Panel(data, entity="id", time="date", duplicates="first").rank(names)
    fits = [fk.ipca(panel, "ret.0.1.m", names, lag=0, factors=count) for count in (4, 5, 6)]
    # What 1,500 plain rounds reach.
    assert fits[1].total_r2 == pytest.approx(0.20768735, abs=1e-7)
    assert fits[0].total_r2 < fits[1].total_r2 < fits[2].total_r2
    assert "not-unique" in [note.kind for note in fits[1].notes]
