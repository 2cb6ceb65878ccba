import numpy as np
import pandas as pd
import pytest

import factorkit as fk
from factorkit.imputation import draw_mask, hide_cells


@pytest.mark.parametrize("mask", ["transplant", "random", "block", "joint-block", "logit"])
def test_scores_equal_hiding_and_filling_by_hand(simulated, mask):
    panel, names = simulated.panel, simulated.signals[:5]
    scores = fk.evaluate_imputation(
        panel, names, methods=["b-xs", "kalman"], mask=mask, seed=3, size="me", industry="sector"
    )
    hidden, ranked = draw_mask(panel, names, mask=mask, seed=3), panel.rank(names)
    truth, masked = ranked.to_pandas()[names], hide_cells(ranked, hidden)
    assert scores.cells == hidden.sum().sum() and not (hidden & truth.isna()).any(axis=None)
    squares = {
        method: (fk.impute(masked, names, method=method, ranked=True).ranks - truth)[hidden] ** 2
        for method in ("median", "b-xs", "kalman")
    }
    for method in ("b-xs", "kalman"):
        errors = squares[method]
        assert scores.rmse[method] == pytest.approx(np.sqrt(np.nanmean(errors)))
        assert scores.r2[method] == pytest.approx(
            1 - np.nansum(errors) / np.nansum(squares["median"])
        )
        np.testing.assert_allclose(scores.by("column")[method], np.sqrt(errors.mean()))
        by_sector = errors.groupby(simulated.frame["sector"], observed=True).apply(np.nanmean)
        np.testing.assert_allclose(scores.by("industry")[method], np.sqrt(by_sector))
    for breakdown in scores.breakdowns:
        assert scores.by(breakdown, "cells")["kalman"].sum() == scores.cells
    evenly = fk.evaluate_imputation(panel, names, methods="b-xs", mask=hidden, weighting="period")
    by_period = squares["b-xs"].groupby(simulated.frame["date"]).mean()
    assert evenly.rmse["b-xs"] == pytest.approx(np.sqrt(np.nanmean(by_period)))


def test_in_sample_fits_leave_the_cell_out(simulated):
    methods = ["previous", "xs", "b", "b-xs", "kalman"]
    table = fk.evaluate_imputation(
        simulated.panel, simulated.signals, methods=methods, mask="random"
    ).table
    np.testing.assert_allclose(table["in_sample_rmse"], table["rmse"], rtol=0.05)


def test_masks_have_their_shapes(from_cube):
    panel = from_cube(np.random.default_rng(0).normal(size=(36, 500, 3)))

    def cube(**options):
        return draw_mask(panel, range(3), **options).to_numpy().reshape(3, 12, 500, 3)

    assert cube(mask="random", share=0.2).mean() == pytest.approx(0.2, abs=0.01)
    blocks = cube(mask="block")
    assert (blocks == blocks[:, :1]).all() and blocks.mean() == pytest.approx(0.1, abs=0.015)
    joint = cube(mask="joint-block", group=[0, 2])
    assert (joint[..., 0] == joint[..., 2]).all() and joint.any() and not joint[..., 1].any()
    starts = cube(mask="block", start_share=1)
    assert not starts[1:].any() and starts.mean() == pytest.approx(0.1, abs=0.015)
    with pytest.raises(fk.InputError, match="have none"):
        cube(mask="logit")


def test_the_logit_mask_imitates_the_real_gaps(simulated):
    frame, names = simulated.frame, simulated.signals
    hidden = draw_mask(simulated.panel, names, mask="logit", predictors=["me"])
    share = hidden.where(frame[names].notna()).astype(float)
    small = frame["me"] < frame["me"].median()
    assert np.nanmean(share) == pytest.approx(frame[names].isna().mean(axis=None), abs=0.04)
    assert np.nanmean(share[small]) > 1.4 * np.nanmean(share[~small])
    assert np.nanmean(share[share.groupby(frame["permno"]).shift() == 1]) > 0.8


def test_a_report_is_hidden_with_its_copies_and_scored_once(from_cube):
    panel = from_cube(np.random.default_rng(0).normal(size=(8, 200, 2)).repeat(3, axis=0))
    hidden = draw_mask(panel, [0, 1], mask="random").to_numpy().reshape(8, 3, 200, 2)
    assert (hidden == hidden[:, :1]).all()
    scores = fk.evaluate_imputation(panel, [0, 1], methods=["previous", "kalman"], mask="random")
    assert scores.cells == hidden[:, 0].sum() and (scores.r2 < 0.02).all()
    assert scores.by("frequency").index.tolist() == ["at reports"]


def test_tuning_picks_the_best_of_its_grid(simulated):
    panel, names = simulated.panel, simulated.signals
    tuned = fk.tune_imputation(panel, names, method="xs", factors=[1, 3, 50], ridges=[0.05, 10])
    assert tuned.rmse.index.tolist() == [1, 3, 10] and tuned.factors > 1 and tuned.ridge == 0.05
    again = fk.evaluate_imputation(panel, names, methods="xs", factors=tuned.factors, ridge=0.05)
    assert again.rmse["xs"] == tuned.rmse.min(axis=None) and "Ridge: 0.05" in tuned.summary()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask": "blocks"}, "Did you mean 'block'"),
        ({"mask": pd.DataFrame({"priced_1": [True]})}, "A mask must hold"),
        ({"methods": []}, "is empty"),
        ({"methods": {"mine": {"depth": 3}}}, "methods= holds"),
        ({"mask": "block", "share": 1e-9}, "hid no observed cell"),
        ({"mask": "joint-block", "group": ["me"]}, "not among the columns"),
    ],
)
def test_bad_input_is_refused(simulated, options, message):
    with pytest.raises(fk.InputError, match=message):
        fk.evaluate_imputation(simulated.panel, ["priced_1"], **{"methods": "median", **options})


def test_kinds_and_lengths_of_gaps(from_cube):
    pattern = np.array([[0, 0, 1, 0, 1, 0], [0] * 6, [1] * 6, [1, 0, 0, 0, 0, 1]]).T
    values = np.where(pattern, np.random.default_rng(0).normal(size=(6, 4)), np.nan)
    found = fk.missingness(from_cube(values[..., None]), [0])
    np.testing.assert_allclose(found.by_column.loc[0], [*np.array([14, 2, 5, 1, 6]) / 24, 14 / 5])
    assert found.gap_lengths[0].tolist() == [2, 1, 2, 0, 0, 0]
    bars = [bar.get_width() for bar in found.plot_columns().patches]
    np.testing.assert_allclose(bars, np.array([2, 5, 1, 6]) / 24)


def test_diagnostics_equal_pandas(backend, simulated):
    names, panel = simulated.signals[:4], simulated.panel
    found = fk.missingness(panel, names, size="me")
    frame = panel.rank([*names, "me"]).to_pandas()
    gaps, months = frame[names].isna(), frame["date"]
    np.testing.assert_allclose(found.by_period, gaps.groupby(months).mean())
    np.testing.assert_allclose(
        found.by_size, gaps.groupby(((frame["me"] + 0.5) * 5).clip(0, 4) // 1).mean()
    )
    own = frame.groupby("permno")[names[0]].mean().rank()
    levels = frame["permno"].map(((own - 1) / (own.count() - 1) * 5).clip(0, 4) // 1)
    np.testing.assert_allclose(found.by_level[names[0]], gaps[names[0]].groupby(levels).mean())
    value, kept = simulated.frame["me"], gaps.sum(axis=1) <= 1
    shares = [
        kept.mean(),
        ((value * kept).groupby(months).sum() / value.groupby(months).sum()).mean(),
    ]
    np.testing.assert_allclose(found.coverage.loc[1], shares)
    for lag in (1, 12):
        expected = frame[names].corrwith(frame.groupby("permno")[names].shift(lag))
        np.testing.assert_allclose(found.autocorrelations[lag], expected)
    correlations = np.mean([month[names].corr() for _, month in frame.groupby("date")], axis=0)
    np.testing.assert_allclose(found.correlations, correlations)
    np.testing.assert_allclose(
        found.eigenvalue_shares, np.linalg.eigvalsh(correlations)[::-1] / 4, atol=0.01
    )


def test_reported_columns_are_counted_at_their_reports(from_cube):
    reports = np.random.default_rng(0).normal(size=(4, 100, 1))
    reports[2, :30] = np.nan
    found = fk.missingness(from_cube(reports.repeat(3, axis=0)), [0])
    assert found.reported == (0,)
    assert found.by_period[0].dropna().to_dict() == {0: 0, 3: 0, 6: 0.3, 9: 0}


def test_plots_show_the_results(awkward, names, monthly):
    from matplotlib import pyplot

    panel = monthly(awkward)
    imputed, found = fk.impute(panel, names), fk.missingness(panel, names)
    line = imputed.plot("s001", "B/M").lines[0].get_ydata()
    own = awkward[awkward["id"] == "s001"].sort_values("date").index
    np.testing.assert_array_equal(line[~np.isnan(line)], imputed.data.loc[own, "B/M"])
    assert found.plot().images[0].get_array().shape == (6, 14)
    scores = fk.evaluate_imputation(panel, names, methods=["median", "xs"])
    assert [bar.get_width() for bar in scores.plot().patches] == scores.rmse.tolist()
    with pytest.raises(fk.InputError, match="no entity 'nobody'"):
        imputed.plot("nobody")
    pyplot.close("all")


@pytest.mark.parametrize("phases", [[0.8, 0.1, 0.1], [1 / 12] * 12])
def test_stocks_that_never_report_are_missing_in_every_period(from_cube, phases):
    rng, months = np.random.default_rng(0), np.arange(30)[:, None]
    reports = (months + rng.choice(len(phases), 300, p=phases)) // len(phases)
    values = rng.normal(size=(30, 300))[reports, np.arange(300)]
    values[:, :90] = np.nan
    found = fk.missingness(from_cube(values[..., None]), [0])
    assert found.reported == (0,)
    np.testing.assert_allclose([*found.by_period[0], found.by_column.loc[0, "missing"]], 0.3)


def test_the_default_score_is_that_of_the_real_gaps(from_cube):
    """A vendor's three columns are missing together, always, for 30% of stocks."""
    rng, shape = np.random.default_rng(0), (12, 500)
    levels = rng.normal(size=(500, 1)) + 0.3 * rng.normal(size=(500, 4))
    levels[:, 3] = 0.5 * levels[:, 3] + rng.normal(size=500)
    whole = levels + 0.1 * rng.normal(size=(*shape, 4)).cumsum(axis=0)
    cube = whole.copy()
    cube[:, :150, :3] = np.nan
    scores = fk.evaluate_imputation(from_cube(cube), range(4), methods="kalman", repeats=3)
    truth = from_cube(whole).rank(range(4)).to_pandas()[[0, 1, 2, 3]]
    imputed = fk.impute(from_cube(cube), range(4))
    errors, spread = (np.nansum(e[imputed.filled] ** 2) for e in (imputed.ranks - truth, truth))
    assert scores.r2["kalman"] == pytest.approx(1 - errors / spread, abs=0.12)
    assert scores.mask == "transplant" and scores.by("gap").index.tolist() == ["never observed"]
    assert scores.by("column", "coverage")["kalman"].min() > 0.84


def test_transplanted_gaps_are_of_the_real_kinds(simulated):
    panel, names = simulated.panel, simulated.signals
    real = (
        fk.missingness(panel, names).by_column[["start", "middle", "end", "never observed"]].sum()
    )
    cells = fk.evaluate_imputation(panel, names, methods="median", repeats=3).by("gap", "cells")
    np.testing.assert_allclose(cells["median"] / cells["median"].sum(), real / real.sum(), atol=0.1)


def test_blocks_stand_in_where_there_are_no_gaps(from_cube):
    panel = from_cube(np.random.default_rng(0).normal(size=(6, 50, 2)))
    scores = fk.evaluate_imputation(panel, [0, 1], methods="xs")
    assert scores.mask == "block" and [note.kind for note in scores.notes] == ["mask-replaced"]


def test_a_sample_of_a_large_panel_gives_about_the_same_scores():
    simulated = fk.simulate.characteristics(months=48, stocks=1500)
    whole, part = (
        fk.evaluate_imputation(
            simulated.panel, simulated.signals, methods="b-xs", size="me", max_rows=rows
        )
        for rows in (None, 40_000)
    )
    assert part.notes[-1].kind == "sampled" and 36_000 < part.notes[-1].count <= 40_000
    assert part.rmse["b-xs"] == pytest.approx(whole.rmse["b-xs"], rel=0.08)
