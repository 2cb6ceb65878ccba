from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import factorkit as fk

BLLP = dict(np.load(Path(__file__).parent / "data" / "bllp.npz"))
RANKS, COLUMNS = BLLP["ranks"], list(range(10))


@pytest.mark.parametrize("key", [key for key in BLLP if key != "ranks"])
def test_equals_the_authors_code(backend, from_cube, key):
    scope, method = key.split("_", 1)
    options = {"method": method.replace("_", "-"), "scope": scope, "factors": 6, "ranked": True}
    imputed = fk.impute(from_cube(RANKS), COLUMNS, **options)
    fills = imputed.data.to_numpy()[np.isnan(RANKS).reshape(-1, 10)]
    np.testing.assert_allclose(fills, BLLP[key], atol=1e-9, rtol=0)


def test_without_a_ridge_the_fit_is_least_squares_on_the_loadings(backend, from_cube):
    imputed = fk.impute(from_cube(RANKS[:1]), COLUMNS, method="xs", factors=6, ridge=0, ranked=True)
    loadings = imputed.loadings.loc[0].to_numpy()
    np.testing.assert_allclose((loadings**2).sum(axis=0), imputed.eigenvalues.iloc[0, :6])
    for stock, ours in zip(RANKS[0], imputed.data.to_numpy(), strict=True):
        seen = ~np.isnan(stock)
        if np.linalg.svd(loadings[seen])[1].min() > 0.01:
            fit = loadings @ np.linalg.lstsq(loadings[seen], stock[seen])[0]
            np.testing.assert_allclose(ours[~seen], fit[~seen].clip(-0.5, 0.5), atol=1e-4)


@pytest.mark.parametrize("stocks", [100, 600])
def test_the_similarity_form_follows_its_definition(from_cube, stocks):
    ranks = RANKS[:2].reshape(600, 10)[:stocks]
    known, seen = np.nan_to_num(ranks), ~np.isnan(ranks)
    factors = np.linalg.eigh(known @ known.T / np.maximum(1.0 * seen @ seen.T, 1))[1][:, -6:]
    fits = [
        factors @ np.linalg.lstsq(factors[seen[:, k]], ranks[seen[:, k], k])[0] for k in COLUMNS
    ]
    imputed = fk.impute(from_cube(ranks[None]), COLUMNS, method="similarity", ranked=True)
    expected = np.where(seen, ranks, np.transpose(fits).clip(-0.5, 0.5))
    np.testing.assert_allclose(imputed.data, expected, atol=1e-9)


def test_baselines_equal_pandas(backend, awkward, names, monthly):
    sectors = awkward["sector"].mask(awkward["id"] < "s010").mask(awkward["id"] == "s020", "alone")
    panel = monthly(awkward.assign(sector=sectors))
    ranks = panel.rank(names).to_pandas().sort_values("date")
    median = ranks.groupby("date")[names].transform("median").fillna(0)
    first_choices = {
        "median": median,
        "previous": ranks.groupby("id")[names].ffill(),
        "industry-median": ranks.groupby(["date", "sector"])[names].transform("median"),
    }
    for method, choice in first_choices.items():
        expected = ranks[names].fillna(choice).fillna(median).loc[awkward.index]
        ours = fk.impute(panel, names, method=method, industry="sector").ranks
        np.testing.assert_allclose(ours, expected, atol=1e-15)


def test_industries_may_come_and_go(backend, awkward, names, monthly):
    sectors = np.random.default_rng(0).integers(0, 40, len(awkward)).astype(float)
    sectors[(sectors < 5) & (awkward["date"] == awkward["date"].max())] = np.nan
    panel = monthly(awkward.assign(sector=sectors))
    expected = ranks = panel.rank(names).to_pandas()
    for keys in (["date", "sector"], ["date"]):
        expected = expected[names].fillna(ranks.groupby(keys)[names].transform("median"))
    ours = fk.impute(panel, names, method="industry-median", industry="sector").ranks
    np.testing.assert_allclose(ours, expected.fillna(0), atol=1e-15)


def test_b_is_a_regression_on_the_previous_value(backend, from_cube):
    imputed = fk.impute(from_cube(RANKS[:2]), COLUMNS, method="b", ranked=True)
    before, now = RANKS[:2, :, 0]
    both = ~np.isnan(before + now)
    slope = before[both] @ now[both] / (before[both] @ before[both])
    assert imputed.coefficients.loc[(1, 0), "previous"] == pytest.approx(slope)
    assert imputed.past_weight.loc[1, 0] == 1


def test_each_cell_names_the_rule_that_filled_it(backend, from_cube):
    cube = np.random.default_rng(0).normal(size=(3, 80, 3))
    cube[1, 0, 0] = cube[1:, 1, 0] = cube[:2, 2, 0] = cube[:, 3, 0] = cube[:, 4] = np.nan
    imputed = fk.impute(from_cube(cube), [0, 1, 2], method="bf-xs")
    expected = ["bf-xs", "b-xs", "f-xs", "xs", "zero", "observed"]
    assert imputed.rules[0].iloc[80:86].tolist() == expected
    few = fk.impute(from_cube(cube[:, :25]), [0, 1, 2], method="b-xs")
    assert few.rules[0].iloc[25] == "xs"  # under ten rows for each regressor


def test_ranks_turn_back_into_each_periods_units(backend):
    gap = np.nan
    frame = pd.DataFrame(
        {
            "id": np.tile(range(5), 4),
            "t": np.repeat(range(4), 5),
            "x": [*[gap] * 5, 1, 2, 3, 4, 5, gap, 10, 10, 20, 60, *[gap] * 5],
            "y": [*[gap] * 5, 1, 3, 2, 4, 5, 10, gap, 10, 20, 60, *[gap] * 5],
        }
    )
    imputed = fk.impute(fk.Panel(frame, entity="id", time="t"), ["x", "y"], method="previous")
    assert imputed.data["x"][:5].isna().all() and "10 cells of x, y" in imputed.summary()
    assert imputed.data["x"][10] == 10  # flat below the lowest pair
    assert imputed.data["y"][11] == np.median([10, 10, 20, 60])
    np.testing.assert_allclose(imputed.data["x"][15:], [10, 10, 10, 20, 60])  # the earlier map
