import itertools

import numpy as np
import pandas as pd
import pytest

import factorkit as fk
from factorkit._kernels import Scheduler
from factorkit.selection.draws import Resampling
from factorkit.selection.intercepts import Assets, sample_gains
from factorkit.selection.loadings import _flipped, _moments, baseline_errors


def refit(returns, baseline, candidates, rows, summarise, fewest=36):
    """SI by one regression per asset and candidate, on the given rows with their repeats."""
    scaled = np.full((returns.shape[1], 1 + candidates.shape[1]), np.nan)
    for asset, series in enumerate(returns.T):
        own = rows[~np.isnan(series[rows])]
        z = np.column_stack([np.ones(len(own)), baseline[own]])
        if len(own) >= fewest and len(set(own)) > z.shape[1] + 2:
            params, squares = np.linalg.lstsq(z, series[own], rcond=None)[:2]
            error = np.sqrt(squares[0] / (len(own) - z.shape[1]) * np.linalg.inv(z.T @ z)[0, 0])
            larger = [np.column_stack([z, candidate[own]]) for candidate in candidates.T]
            after = [np.linalg.lstsq(design, series[own], rcond=None)[0][0] for design in larger]
            scaled[asset] = np.abs([params[0], *after]) / error
    levels = summarise(scaled)
    return levels[1:] / levels[0] - 1


@pytest.mark.parametrize("statistic", ["mean", "median", "value-weighted"])
@pytest.mark.parametrize("held", [0, 2])
def test_sample_and_draws_equal_a_refit(traded, backend, statistic, held):
    returns, factors = traded
    sizes = pd.DataFrame(np.random.default_rng(0).lognormal(size=returns.shape), returns.index)
    shares = sizes.where(returns.notna())
    shares = shares.div(shares.sum(axis=1), axis=0).sum().to_numpy()
    summarise = {
        "mean": lambda scaled: np.nanmean(scaled, axis=0),
        "median": lambda scaled: np.nanmedian(scaled, axis=0),
        "value-weighted": lambda scaled: shares @ np.nan_to_num(scaled),
    }[statistic]
    step = fk.select_factors(
        returns,
        factors,
        preselected=factors.columns[:held],
        statistic=statistic,
        weights=sizes.iloc[:, ::-1] if statistic == "value-weighted" else None,
        draws=21,
        keep_draws=True,
    ).steps[0]

    data, (baseline, candidates) = returns.to_numpy(), np.hsplit(factors.to_numpy(), [held])
    expected = refit(data, baseline, candidates, np.arange(150), summarise)
    np.testing.assert_allclose(step.table["estimate"], expected, atol=1e-10)
    design = np.column_stack([np.ones(150), baseline])
    pseudo = candidates - np.linalg.lstsq(design, candidates, rcond=None)[0][0]
    for draw in (0, 9, 20):
        counts = Resampling("iid", 1, 150, 0).counts(draw, draw + 1)[0].astype(int)
        expected = refit(data, baseline, pseudo, np.arange(150).repeat(counts), summarise)
        np.testing.assert_allclose(-step.draws.iloc[draw], expected, atol=1e-10)


def test_many_candidates_are_tested_as_if_alone(traded):
    returns, factors = traded
    many = pd.DataFrame(np.random.default_rng(0).normal(0, 0.03, (150, 50)), factors.index)
    options = {"recipe": "classic", "draws": 40, "keep_draws": True, "max_steps": 1}
    step, alone = (fk.select_factors(returns, g, **options).steps[0] for g in (many, many[[45]]))
    np.testing.assert_allclose(step.draws[45], alone.draws[45], atol=1e-12)
    assert step.table.loc[45, "pvalue"] == alone.table.loc[45, "pvalue"]
    np.testing.assert_array_equal(step.maxima, step.draws.max(axis=1))


def test_a_factor_without_a_premium_changes_nothing_in_a_balanced_panel(traded, backend):
    returns, factors = traded[0].fillna(0).to_numpy().T, traded[1].to_numpy()
    assets = Assets.pack(returns, np.ones(returns.shape, bool), "mean", np.ones(30), 36)
    gains, _ = sample_gains(assets, factors[:, :0], factors - factors.mean(axis=0))
    np.testing.assert_allclose(gains, 0, atol=1e-12)


def test_the_default_needs_a_premium_and_loadings(traded, backend):
    chosen = fk.select_factors(*traded, draws=199)
    assert chosen.selected == ["market", "value"]
    last = chosen.steps[-1].table
    assert last.loc["unpriced", "loadings_pvalue"] < 0.05 < last.loc["unpriced", "premium_pvalue"]
    assert last.loc["unloaded", "premium_pvalue"] < 0.05 < last.loc["unloaded", "loadings_pvalue"]
    parts = last[["intercepts_pvalue", "premium_pvalue", "loadings_pvalue"]].max(axis=1)
    assert last["adjusted_pvalue"].equals(parts.where(last["estimate"] < 0, 1.0))


@pytest.mark.parametrize("length", [1, 2])
@pytest.mark.parametrize("assets", [5, 600])
def test_loadings_statistic_and_its_moments_over_all_flips(length, assets, signs_of):
    rng = np.random.default_rng(0)
    returns, candidate = rng.standard_normal((10, assets)), rng.standard_normal(10)
    errors = returns - returns.mean(axis=0)
    errors /= np.linalg.norm(errors, axis=0)
    narrow = baseline_errors(returns, None, np.ones(assets, bool), returns[:, :0], Scheduler(1))
    resampling = Resampling("signs", length, 10, 0)

    def statistics(signs):
        return (((np.repeat(signs, length, axis=1) * candidate) @ errors) ** 2).sum(axis=1)

    every = statistics(list(itertools.product([1, -1], repeat=10 // length)))
    moments = _moments(resampling, narrow, candidate)
    np.testing.assert_allclose(moments, [every[0], every.mean(), every.var()], 1e-9)
    draws = _flipped(resampling, narrow, candidate[None], 0.0, 1.0, 0, 7)[:, 0]
    np.testing.assert_allclose(draws, statistics(signs_of(resampling, 0, 7)), 1e-9)


def test_what_is_unusable_is_counted(traded):
    returns, factors = traded
    returns = returns.assign(brief=returns[20].iloc[:20], none=np.nan, index=factors["market"])
    factors = factors.assign(twin=2 * factors["market"], flat=0.01)
    chosen = fk.select_factors(returns, factors, preselected="market", draws=199)
    assert chosen.selected == ["value"]
    for note in ("3 assets do not count", "twin, flat: constant"):
        assert note in chosen.summary()


@pytest.mark.parametrize("statistic", ["mean", "median"])
def test_each_candidate_is_tested_on_its_own_dates(traded, backend, statistic):
    returns, factors = traded
    options = {"preselected": "market", "statistic": statistic, "draws": 99, "max_steps": 1}
    short = factors.assign(unpriced=factors["unpriced"].iloc[60:], brief=factors["value"][:20])
    chosen = fk.select_factors(returns, short, **options)
    table = chosen.steps[0].table
    whole, late = (
        fk.select_factors(returns, f, **options).steps[0] for f in (factors, factors[60:])
    )
    assert table["dates"].tolist() == [150, 90, 150, 0]
    assert table["estimate"]["value"] == pytest.approx(whole.table["estimate"]["value"])
    assert table["estimate"]["unpriced"] == pytest.approx(late.table["estimate"]["unpriced"])
    assert table["statistic"]["unpriced"] == pytest.approx(
        -table["estimate"]["unpriced"] * 0.6**0.5
    )
    assert chosen.selected == ["value"]
    assert "brief: observed on too few dates" in chosen.summary()


def test_a_short_history_in_the_model_costs_the_others_its_gaps(traded):
    returns, factors = traded
    options = {"preselected": "market", "draws": 99}
    short = fk.select_factors(returns, factors.assign(market=factors["market"][50:]), **options)
    pd.testing.assert_frame_equal(
        short.tidy(), fk.select_factors(returns, factors[50:], **options).tidy()
    )
    assert "50 dates were dropped" in short.summary()


def test_an_entrant_shows_its_mean_r_squared_and_its_rivals(traded):
    import statsmodels.api as sm

    returns, factors = traded
    noise = np.random.default_rng(0).normal(0, 0.004, 150)
    factors = factors.assign(proxy=factors["value"] + noise - noise.mean())
    chosen = fk.select_factors(returns, factors, preselected="market", draws=199)
    (entrant,) = chosen.selected
    assert chosen.rivals == {entrant: [{"value": "proxy", "proxy": "value"}[entrant]]}
    design = sm.add_constant(factors[["market", entrant]])
    fits = [sm.OLS(returns[asset], design, missing="drop").fit().rsquared for asset in returns]
    assert chosen.tidy()["mean_r_squared"][1] == pytest.approx(np.mean(fits))


def test_units_and_the_risk_free_rate(traded):
    returns, factors = traded
    rate = pd.Series(np.linspace(0, 0.004, 150), returns.index)
    plain = fk.select_factors(returns, factors, draws=99).tidy()
    raw = fk.select_factors(returns.add(rate, axis=0), factors, risk_free=rate, draws=99)
    pd.testing.assert_frame_equal(raw.tidy(), plain)
    with pytest.warns(fk.FactorkitWarning, match="looks like percent"):
        mixed = fk.select_factors(returns * 100, factors.iloc[:, ::-1], draws=99)
    pd.testing.assert_frame_equal(mixed.tidy(), plain)


def test_bad_input(traded):
    returns, factors = traded
    for assets, options, message in [
        (returns[:20], {}, "too few dates"),
        (returns * np.nan, {}, "No asset can be used"),
        (returns, {"statistic": "value-weighted"}, "go together"),
        (returns, {"weights": -returns.abs()}, "negative values"),
        (returns, {"weights": returns.abs().iloc[:, 1:]}, "no column for 0"),
        (returns, {"weights": returns * 0}, "no positive value"),
    ]:
        with pytest.raises(fk.InputError, match=message):
            fk.select_factors(assets, factors, **options)


def test_says_why_a_candidate_that_cleared_the_hurdle_stays_out(traded):
    returns, factors = traded
    weak = factors[["market"]] - 0.017  # the assets load on it, but its premium has t near 1
    chosen = fk.select_factors(returns - 0.017, weak, draws=99, alpha=0.2)
    step = chosen.steps[0]
    assert step.best_row["statistic"] > step.hurdle
    assert not step.passed
    assert "market cleared the hurdle" in chosen.notes[-1]


def test_rivals_with_a_clear_premium_do_not_raise_the_bar(traded):
    returns, factors = traded
    factors = factors.assign(value=factors["value"] - 0.009)
    table = fk.select_factors(returns, factors, max_steps=1, draws=99).steps[0].table
    pair = fk.select_factors(returns, factors[["value", "unpriced"]], max_steps=1, draws=99)
    assert 0.01 < table.loc["value", "premium_pvalue"] < 0.2
    expected = pair.steps[0].table.loc["value", "premium_pvalue"]
    assert table.loc["value", "premium_pvalue"] == pytest.approx(expected, rel=0.25)


@pytest.mark.parametrize("recipe", ["default", "classic"])
def test_french_portfolios_need_the_market_and_then_value(reference_dir, recipe):
    def monthly(name):
        lines = (reference_dir / "data" / name).read_text("latin-1").splitlines()
        header = next(line for line in lines if line.startswith(","))
        rows = [line.split(",") for line in lines if line[:6].isdigit()]
        table = pd.DataFrame(rows, columns=[cell.strip() for cell in header.split(",")])
        return table.astype(float).astype({"": int}).set_index("").loc[196307:202412]

    factors = monthly("F-F_Research_Data_5_Factors_2x3.csv").join(
        monthly("F-F_Momentum_Factor.csv")
    )
    returns = pd.read_csv(reference_dir / "data" / "french_25_size_bm.csv", index_col=0)
    chosen = fk.select_factors(returns, factors, risk_free=factors.pop("RF"), recipe=recipe)
    assert chosen.selected == ["Mkt-RF", "HML"]
    np.testing.assert_allclose(chosen.tidy()["estimate"][:2], [-0.76, -0.41], atol=0.005)
    assert chosen.tidy().loc[2, "adjusted_pvalue"] < 0.03  # too far from alpha for a seed to matter


def test_a_candidate_that_was_not_tested_again_is_no_rival(traded):
    chosen = fk.select_factors(*traded, draws=199)
    cut_short = fk.select_factors(*traded, draws=199, max_steps=1)
    assert cut_short.steps[0].table.loc[chosen.selected[1], "adjusted_pvalue"] <= 0.05
    assert cut_short.rivals == {chosen.selected[0]: []}
