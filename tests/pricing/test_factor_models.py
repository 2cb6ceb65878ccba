import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import factorkit as fk


@pytest.fixture(scope="module")
def excess(french):
    returns, factors, rate = french
    return returns.sub(rate, axis=0), factors


@pytest.fixture(scope="module")
def ragged(excess):
    returns, factors = excess
    returns = returns.copy()
    returns.iloc[:100, 0] = returns.iloc[700:, 1] = returns.iloc[::7, 2] = np.nan
    return returns, factors


def test_published_figures(french, backend):
    returns, factors, rate = french
    model = fk.factor_model(returns, factors, risk_free=rate, hac_lags=6, small_sample=False)
    assert model.grs.statistic == pytest.approx(5.754112, abs=1e-6)
    assert model.grs.df == (9, 807)
    assert model.grs.pvalue == pytest.approx(9.02e-8, abs=1e-10)
    assert model.std_errors.loc["S1V1", "Intercept"] == pytest.approx(0.00104530, abs=1e-8)
    premia = fk.two_pass(returns, factors, risk_free=rate, intercept=False)
    assert_allclose(100 * premia.params, [0.636257, 0.020212, 0.418993], atol=1e-6)
    assert_allclose(100 * premia.std_errors, [0.149710, 0.105559, 0.099700], atol=1e-6)


@pytest.mark.parametrize("cov", ["classical", "hc0", "hc1", "hc3", "newey-west"])
def test_factor_model_equals_statsmodels_with_gaps(ragged, backend, cov):
    returns, factors = ragged
    model = fk.factor_model(returns, factors, cov=cov, hac_lags=6 if cov == "newey-west" else None)
    hac = {"cov_type": "HAC", "cov_kwds": {"maxlags": 6, "use_correction": True}}
    errors = {"classical": {}, "newey-west": hac}
    for asset in returns.columns.delete(2) if cov == "newey-west" else returns:
        fit = sm.OLS(returns[asset], sm.add_constant(factors), missing="drop").fit(
            **errors.get(cov, {"cov_type": cov.upper()}), use_t=True
        )
        assert_allclose(model.params.loc[asset], fit.params, rtol=1e-9)
        assert_allclose(model.std_errors.loc[asset], fit.bse, rtol=1e-9)
        assert_allclose(model.tidy().loc[asset, "pvalue"], fit.pvalues, rtol=1e-7)
        assert_allclose(model.regression(asset).covariance, fit.cov_params(), rtol=1e-8)
        assert model.wald_test(asset=asset).statistic == pytest.approx(fit.fvalue)
        assert_allclose(
            model.predict(factors.iloc[:5, ::-1])[asset], fit.predict(sm.add_constant(factors[:5]))
        )
        assert_allclose(model.conf_int(0.9).loc[asset], fit.conf_int(0.1), rtol=1e-7)
        assert_allclose(model.residuals[asset].dropna(), fit.resid, atol=1e-13)
        assert_allclose(
            [model.r_squared[asset], model.residual_variances[asset]], [fit.rsquared, fit.scale]
        )
    assert model.grs is None
    assert "every asset on every date" in model.summary()
    assert "3 assets have gaps" in model.summary()


def test_implied_moments(excess):
    returns, factors = excess
    model = fk.factor_model(returns, factors)
    expected = model.betas @ factors.cov() @ model.betas.T + np.diag(model.residual_variances)
    assert_frame_equal(model.covariance(), expected)
    assert_allclose(model.expected_returns, returns.mean())
    assert_allclose(model.factor_means, factors.mean())
    assert_frame_equal(model.factor_covariance, factors.cov())
    assert_allclose(fk.two_pass(returns, factors).mean_returns, returns.mean())
    assert_allclose(expected @ model.solve_covariance(1), 1)
    few = returns.mean().iloc[[5, 0, 2]]
    assert_allclose(expected.loc[few.index, few.index] @ model.solve_covariance(few), few)
    with pytest.raises(fk.InputError, match="not in the model"):
        model.solve_covariance(pd.Series({"other": 1.0}))


@pytest.mark.parametrize("noise", [0, 3e-8])
def test_grs_ignores_assets_that_are_spanned_but_for_rounding(excess, noise):
    returns, factors = excess
    spanned = returns.assign(market=factors.iloc[:, 0], blend=returns.mean(axis=1))
    spanned *= 1 + noise * np.random.default_rng(0).normal(size=spanned.shape)
    found = fk.factor_model(spanned, factors).grs
    assert found.df == (9, 807) and found.statistic == pytest.approx(5.754112, abs=1e-4)


def test_grs_ignores_redundant_assets_and_for_one_asset_is_t_squared(excess):
    returns, factors = excess
    model = fk.factor_model(returns.assign(both=returns["S1V1"] + factors["SMB"]), factors)
    assert model.grs.statistic == pytest.approx(5.754112, abs=1e-6)
    assert "GRS leaves out 1 assets" in model.summary()
    single = fk.factor_model(returns["S1V5"], factors["MktRF"])
    assert single.grs.statistic == pytest.approx(single.tstats.iloc[0, 0] ** 2)
    assert fk.factor_model(returns[:12], factors).grs is None


def test_rolling_betas_equal_statsmodels_and_never_look_ahead(ragged, backend):
    from statsmodels.regression.rolling import RollingOLS

    returns, factors = (each[:160] for each in ragged)
    model = fk.factor_model(returns, factors)
    betas = model.rolling_betas(36, min_periods=24, threads=1)
    for asset in returns.columns[[0, 2, 4]]:
        peer = RollingOLS(returns[asset], sm.add_constant(factors), 36, min_nobs=24, expanding=True)
        assert_allclose(
            betas["SMB"][asset][35:], peer.fit(params_only=True).params["SMB"][35:], rtol=1e-7
        )
    assert_frame_equal(model.rolling_betas(36, min_periods=24, threads=2), betas, check_exact=True)
    early = fk.factor_model(returns[:130], factors).rolling_betas(36, min_periods=24)
    assert_frame_equal(early, betas[:130], check_exact=True)
    gapped = fk.factor_model(returns.drop(returns.index[50]), factors).rolling_betas(36)
    assert gapped["SMB"]["S5V5"].notna().sum() == 160 - 35 - 36


def test_macroeconomic_surprises(excess):
    returns, factors = excess
    levels = 50 + 100 * factors[["SMB"]].ewm(alpha=0.1).mean()
    shocks = sm.tsa.AutoReg(levels["SMB"].to_numpy(), 2).fit().resid
    model = fk.factor_model(returns, levels, surprises=2)
    expected = sm.OLS(returns["S1V1"].to_numpy()[2:], sm.add_constant(shocks)).fit()
    assert_allclose(model.params.loc["S1V1"], expected.params, rtol=1e-8)
    assert model.grs is None
    assert "not pricing errors" in model.summary()


def test_tables_join_on_dates_through_any_interface(excess):
    import polars

    returns, factors = excess
    expected = fk.factor_model(returns[10:], factors[10:]).params
    model = fk.factor_model(returns[::-1], factors[10:].to_period("M").to_timestamp(how="end"))
    assert_frame_equal(model.params, expected)
    assert "10 dates of returns were dropped" in model.summary()
    tables = (polars.from_pandas(each.reset_index()) for each in (returns, factors[10:]))
    assert_frame_equal(fk.factor_model(*tables).params, expected)
    array = returns[10:].to_numpy().copy()
    model = fk.factor_model(array, factors[10:].to_numpy())
    array[:] = 0
    assert_allclose(model.params, expected)
    assert_allclose(model.residuals.mean(), 0, atol=1e-15)
    with pytest.warns(fk.FactorkitWarning, match="percent"):
        fk.factor_model(returns, 100 * factors)


@pytest.mark.parametrize("method", ["ols", "gls"])
@pytest.mark.parametrize("intercept", [True, False])
def test_two_pass_equals_linearmodels_and_the_matrix_formulas(excess, backend, method, intercept):
    from linearmodels.asset_pricing import LinearFactorModel

    returns, factors = excess
    count, first = len(returns), fk.factor_model(returns, factors)
    sigma = first.residuals.cov(ddof=0).to_numpy()
    options = {"method": method, "intercept": intercept}
    result = fk.two_pass(returns, factors, **options)
    weighting = sigma if method == "gls" else np.eye(9)
    peer = LinearFactorModel(returns, factors, risk_free=intercept, sigma=weighting).fit()
    assert_allclose(result.params, peer.risk_premia, rtol=1e-8)
    assert_allclose(result.pricing_errors, peer.alphas, atol=1e-12)

    x = sm.add_constant(first.betas.to_numpy()) if intercept else first.betas.to_numpy()
    projection = np.linalg.solve(
        x.T @ np.linalg.solve(weighting, x), np.linalg.solve(weighting, x).T
    )
    omega, premia = factors.cov(ddof=0).to_numpy(), result.params.to_numpy()[-3:]
    variance = (1 + premia @ np.linalg.solve(omega, premia)) * projection @ sigma @ projection.T
    variance[-3:, -3:] += omega
    assert_allclose(result.std_errors, np.sqrt(variance.diagonal() / count), rtol=1e-8)
    plain = fk.two_pass(returns, factors, cov="fama-macbeth", **options)
    assert_allclose(plain.std_errors, (returns @ projection.T).sem(), rtol=1e-8)


def test_two_pass_uses_the_assets_that_each_date_has(ragged):
    returns, factors = ragged
    returns = returns.copy()
    returns.iloc[5, 2:] = np.nan
    result = fk.two_pass(returns, factors, cov="newey-west", hac_lags=3)
    fit = sm.OLS(returns.iloc[7], sm.add_constant(result.betas), missing="drop").fit()
    assert_allclose(result.period_params.loc["1949-08"], fit.params)
    assert "1 dates had too few assets: 1949-06" in result.summary()
    assert "Newey-West, lag 3" in result.summary()


def test_the_capm_check(excess):
    returns, factors = excess
    market = factors["MktRF"]
    result = fk.two_pass(returns, market, residual_risk=True)
    first = fk.factor_model(returns, market)
    x = sm.add_constant(first.betas.assign(risk=first.residual_variances**0.5))
    series = pd.DataFrame(np.linalg.lstsq(x, returns.T)[0].T)
    assert_allclose(result.tstats, series.mean() / series.sem())
    series[1] -= market.to_numpy()
    assert_allclose(result.restrictions["tstat"], series.mean() / series.sem())
    assert list(result.restrictions.index) == [
        "Intercept",
        "MktRF less its mean",
        "Residual volatility",
    ]


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("shape", [(80, 9), (9, 80)])
@pytest.mark.parametrize("units", [1, 1e7])
def test_pca_equals_scikit_learn(standardize, shape, units):
    from sklearn.decomposition import PCA

    values = np.random.default_rng(1).normal(0.3, 1, shape)
    values[:, 0] *= units
    scaled = values / (values.std(axis=0, ddof=1) if standardize else 1)
    peer = PCA(4, svd_solver="full").fit(scaled)
    result = fk.pca(values, components=4, standardize=standardize)
    assert_allclose(result.loadings.T, peer.components_, atol=1e-8)
    assert_allclose(result.eigenvalues[:4], peer.explained_variance_)
    assert_allclose(result.shares[:4], peer.explained_variance_ratio_)
    assert_allclose(result.scores, peer.transform(scaled), atol=1e-7)
    rebuilt = peer.inverse_transform(peer.transform(scaled))
    assert_allclose(result.fitted() / result.scales, rebuilt, atol=1e-7)
    assert_allclose(np.diag(result.covariance()), values.var(axis=0, ddof=1))
    assert_allclose(fk.pca(values, standardize=standardize).fitted(), values, atol=1e-6)


@pytest.mark.parametrize("copies", [1, 2])
def test_a_large_pca_equals_the_svd_even_with_repeated_eigenvalues(copies, monkeypatch):
    monkeypatch.setattr("factorkit.pricing.time_series.eigen.LARGEST_BLOCKING_SIZE", 0)
    monkeypatch.setattr("factorkit.pricing.time_series.pca.MOST_SHOWN", 6)
    block = np.random.default_rng(2).normal(size=(300 // copies, 260 // copies))
    values = np.kron(np.eye(copies), block - block.mean(axis=0))
    result = fk.pca(values, components=4)
    left, singular, right = np.linalg.svd(values, full_matrices=False)
    assert_allclose(result.eigenvalues, singular[:6] ** 2 / 299, rtol=1e-12)
    assert_allclose(result.fitted(), left[:, :4] * singular[:4] @ right[:4], atol=1e-10)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("strengths", [[3, 2, 1], [2, 2, 2], [0, 0, 0], [1e5, 1, 0]])
def test_few_components_of_a_large_table_equal_the_svd(order, strengths):
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.normal(size=(size, 3)))[0] for size in (220, 260))
    values = 100 * left * strengths @ right.T + rng.normal(size=(220, 260))
    result = fk.pca(np.asarray(values, order=order), components=3)
    _, singular, rows = np.linalg.svd(values - values.mean(axis=0), full_matrices=False)
    assert_allclose(result.eigenvalues, singular[:20] ** 2 / 219, rtol=1e-9)
    assert_allclose(np.abs(rows[:3] @ result.loadings), np.eye(3), atol=1e-7)


def test_two_pass_has_a_covariance_and_predicts(excess):
    returns, factors = excess
    premia = fk.two_pass(returns, factors, cov="fama-macbeth")
    assert_allclose(premia.covariance, premia.period_params.cov() / len(returns))
    implied = premia.params.iloc[0] + premia.betas @ premia.params.iloc[1:]
    assert_allclose(premia.predict(), implied)
    assert_allclose(premia.predict(premia.betas.iloc[:2, ::-1]), implied.iloc[:2])


def test_results_pickle_and_keep_odd_names(excess):
    returns, factors = excess
    returns = returns.set_axis(["B/M", "<b>", "=1+1", *range(6)], axis=1)
    factors = factors.set_axis(["R&D_%", 3, ("a", "b")], axis=1)
    for result in (
        fk.factor_model(returns, factors),
        fk.two_pass(returns, factors),
        fk.pca(returns),
    ):
        assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
        assert "<b>" not in result.summary().to_html()
        assert len(result.tidy())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r, f: fk.factor_model(r, f.assign(twice=2 * f["SMB"])), "'twice' is constant or"),
        (lambda r, f: fk.factor_model(r, f.assign(RF=f["SMB"] ** 2)), "risk-free rate"),
        (lambda r, f: fk.factor_model(r[:4], f), "share 4 dates"),
        (lambda r, f: fk.factor_model(r.mask(r > 0.2, -99.99), f), "missing_values="),
        (lambda r, f: fk.factor_model(r, f, cov="hc1", hac_lags=3), "cov='newey-west'"),
        (lambda r, f: fk.factor_model(r, f, min_periods=900), "No asset has 900"),
        (lambda r, f: fk.two_pass(r.iloc[:, :3], f), "do not identify"),
        (lambda r, f: fk.two_pass(r[:10], f, method="gls"), "GLS needs"),
        (lambda r, f: fk.two_pass(r.assign(again=r["S1V1"]), f, method="gls"), "again are comb"),
        (lambda r, f: fk.pca(r.mask(r > 0.2)), "missing values, such as 'S1V"),
        (lambda r, f: fk.pca(r, components=10), "from 1 to 9"),
        (lambda r, f: fk.pca(r.assign(flat=0.1), standardize=True), "flat do not vary"),
    ],
)
def test_bad_input_is_refused(excess, call, message):
    with pytest.raises(fk.InputError, match=message):
        call(*excess)


def test_a_white_error_that_rests_on_one_date_is_withheld():
    rng, dates = np.random.default_rng(0), pd.date_range("1990", periods=200, freq="ME")
    events = pd.DataFrame({"event": (np.arange(200) % 20 == 0) * 1.0}, dates)
    returns = pd.DataFrame(rng.normal(0, 0.05, (200, 2)), dates, ["long", "short"])
    returns.loc[dates[:170], "short"] = np.nan
    errors = fk.factor_model(returns, events, traded=False, cov="hc1").std_errors["event"]
    assert errors.isna().to_dict() == {"long": False, "short": True}
