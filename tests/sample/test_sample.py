import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import factorkit as fk
from factorkit.panel import ColumnRecord
from factorkit.regression.cross_sections import sample_slopes
from factorkit.sample import Sample, copied_series, without_gap_returns


class PicklingExecutor(ThreadPoolExecutor):
    def submit(self, *task):
        return super().submit(*pickle.loads(pickle.dumps(task)))


def make_frame(dates=None, stocks=80, seed=0):
    dates = pd.period_range("2000-01", periods=30, freq="M") if dates is None else dates
    rng, rows = np.random.default_rng(seed), len(dates) * stocks
    frame = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["a", "b", "c"])
    return frame.assign(
        id=np.tile(np.arange(stocks), len(dates)),
        date=dates.repeat(stocks),
        ret=rng.normal(0, 0.1, rows),
        me=rng.lognormal(size=rows),
    )


def as_panel(frame, **options):
    return fk.Panel(frame, entity="id", time="date", **options)


def with_fills(frame, **masks):
    panel = as_panel(frame)
    cells = {name: np.packbits(np.asarray(mask)[panel.order]) for name, mask in masks.items()}
    return panel.with_records({n: ColumnRecord(method="median", cells=c) for n, c in cells.items()})


def paired(frame, lag=1):
    """Each row beside its later return, by a plain merge."""
    later = frame[["id", "date", "ret"]].assign(date=frame["date"] - lag)
    joined = frame.drop(columns="ret").merge(later, how="left", on=["id", "date"])
    return joined.sort_values(["date", "id"], ignore_index=True)


@pytest.mark.parametrize("order", [["date", "id"], ["id", "date"], ["date", "me"], ["me"]])
def test_blocks_hold_what_a_merge_gives_in_any_row_order(backend, order):
    frame = (
        make_frame().sample(frac=0.8, random_state=1).sort_values(order).astype({"a": "float32"})
    )
    panel = with_fills(frame.assign(gap=frame["c"] > 1), a=frame["c"] > 1)
    sample, right = Sample(panel, "ret", ["a", "b"], lag=2, weights="me"), paired(frame, 2)
    for send in (lambda block: block, lambda block: pickle.loads(pickle.dumps(block))):
        blocks = [send(block) for block in sample.blocks(cells=700)]
        assert len(blocks) > 3
        assert_array_equal(np.hstack([b.matrix() for b in blocks]).T, right[["a", "b"]])
        assert_array_equal(np.hstack([b.y for b in blocks]), right["ret"])
        assert_array_equal(np.hstack([b.weights for b in blocks]), right["me"])
        assert_array_equal(np.hstack([b.filled(0) for b in blocks]), right["c"] > 1)
    assert_array_equal(sample.observed_only().column("a"), right["a"].mask(right["c"] > 1))
    assert len(pickle.dumps(sample.block(0, 10, ["a"]))) < 25 * sample.offsets[10] + 1000


@pytest.mark.parametrize("lag", [0, 1, 3])
def test_known_periods_have_earned_their_returns(lag):
    known = Sample(as_panel(make_frame()), "ret", lag=lag).known_periods()
    assert_array_equal(known, np.maximum(np.arange(30) + 1 - max(lag, 1), 0))


def test_a_lead_gives_the_slopes_and_dates_of_a_lag():
    frame = make_frame()
    lead = as_panel(paired(frame).dropna(), leading=["ret"])
    plain = fk.fama_macbeth(as_panel(frame), "ret", ["a"], lag=1)
    for model in (("ret", ["a"]), ("I(1 * ret) ~ a",)):
        slopes = fk.fama_macbeth(lead, *model, lag=0).period_params
        pd.testing.assert_frame_equal(slopes, plain.period_params)
    table = fk.compare_fama_macbeth(lead, "ret ~ a", lag=0, subperiods={"": ("2001", "2001")})
    assert_allclose(table.fits["all", "", "ls"].params, plain.period_params.loc["2001"].mean())


def test_each_market_keeps_its_own_days():
    west = make_frame(pd.bdate_range("2021-01-04", periods=60)).assign(west=True)
    days = pd.bdate_range("2021-01-03", periods=60, freq="C", weekmask="Sun Mon Tue Wed Thu")
    east = make_frame(days, seed=1).assign(west=False, id=west["id"] + 100)
    both = as_panel(pd.concat([west, east], ignore_index=True))
    alone = fk.fama_macbeth(as_panel(west), "ret", ["a"], lag=1)
    within = fk.fama_macbeth(both, "ret", ["a"], lag=1, universe="west")
    pd.testing.assert_frame_equal(within.period_params, alone.period_params)
    assert_allclose(within.std_errors, alone.std_errors)
    sample = Sample(both, "ret", ["a"], lag=1, universe="west")
    slopes = sample_slopes(sample, ["a"]).slopes[:, 0]
    assert sample.timeline(slopes == slopes)[0].equals(alone.period_params.index)
    assert_allclose(slopes[slopes == slopes], alone.period_params["a"])
    ahead = both.with_columns({"next": both.to_pandas().groupby("id")["ret"].shift(-1).to_numpy()})
    ahead = as_panel(ahead.to_pandas(), leading="next")
    lead = fk.fama_macbeth(ahead, "next", ["a"], lag=0, universe="west")
    pd.testing.assert_frame_equal(lead.period_params, alone.period_params)
    mixed = Sample(both, "ret", lag=1)
    assert mixed.timeline(mixed.return_periods >= 0)[0].is_unique
    assert "other-calendar" in [note.kind for note in mixed.notes]


@pytest.mark.parametrize("formula", ["ret ~ I(100 * target)", "I(ret - 0.001) ~ rank(target) + a"])
@pytest.mark.parametrize("call", [fk.fama_macbeth, fk.robust_regression])
def test_a_formula_hides_no_copy(call, formula):
    frame = make_frame()
    panel = as_panel(frame.assign(target=paired(frame)["ret"]))
    with pytest.raises(fk.InputError, match="copy of that return"):
        call(panel, formula, lag=1)


def test_bins_of_the_return_are_a_copy():
    frame = make_frame()
    panel = as_panel(frame.assign(decile=pd.qcut(paired(frame)["ret"], 10)))
    for call in (fk.fama_macbeth, fk.ols):
        with pytest.raises(fk.InputError, match="copy of that return"):
            call(panel, "ret ~ a + decile", lag=1)


def test_persistence_and_contemporaneous_regressions_work():
    frame = make_frame()
    frame["size"] = 20 * np.sin(frame["id"]) + frame.groupby("id")["ret"].cumsum()
    frame = frame.assign(value=np.exp(frame["size"] / 10), cost=frame["ret"] + 0.002 * frame["a"])
    panel = as_panel(frame.assign(percent=100 * frame["ret"]))
    for model in ("size ~ size", "value ~ size", "size ~ np.log(value)"):
        assert fk.fama_macbeth(panel, model, lag=1).r_squared > 0.7
    assert fk.fama_macbeth(panel, "ret ~ cost", lag=0).params["cost"] == pytest.approx(1, abs=0.01)
    assert fk.fama_macbeth(panel, "ret ~ lag(percent)", lag=0).r_squared < 0.05
    assert fk.ols(panel, "percent ~ ret").params["ret"] == pytest.approx(100)
    with pytest.raises(fk.InputError, match="copy"):
        fk.fama_macbeth(panel, "ret ~ percent", lag=0)
    allowed = fk.fama_macbeth(panel, "ret ~ percent", lag=0, allow_lookahead=True)
    assert [note.columns for note in allowed.notes if note.kind == "look-ahead"] == [("percent",)]


def test_noise_is_never_taken_for_a_copy():
    for seed in range(100):
        frame = make_frame(pd.RangeIndex(2 + seed % 5), stocks=10 + seed, seed=seed)
        panel = as_panel(frame.assign(b=frame["b"] > 1.5), freq="index")
        assert not Sample(panel, "ret", ["a", "b"], lag=seed % 2, weights="me").notes


def test_a_published_table_that_was_moved_back_takes_a_lag():
    frame = make_frame().rename(columns={"a": "mvel1"})
    assert fk.fama_macbeth(as_panel(frame), "ret", ["mvel1"], lag=0).nobs == len(frame)
    moved = as_panel(frame.assign(mom1m=frame["ret"]))
    assert fk.fama_macbeth(moved, "ret", ["mvel1"], lag=1).nobs == len(frame) - 80


def test_real_market_values_give_their_month_away(starmine):
    panel = as_panel(starmine, duplicates="first")
    with pytest.raises(fk.InputError, match="favours the winners"):
        Sample(panel, "ret.1.0.m", lag=0, weights="cap.usd")
    Sample(panel, "ret.0.1.m", ["smi", "ep", "ret.1.0.m"], lag=0, weights="cap.usd")


def test_a_vendors_code_is_refused_even_when_found_late():
    frame = make_frame()
    panel = as_panel(frame.assign(a=frame["a"].mask(frame.index % 500 == 499, -999.0)))
    for study in (fk.fama_macbeth, fk.select_characteristics):
        with pytest.raises(fk.InputError, match="vendor's code"):
            study(panel, "ret", ["a"], lag=1)


def test_copied_series():
    noise = np.random.default_rng(0).normal(size=(300, 2))
    predictors = np.column_stack([noise[:, 0], -np.exp(noise[:, 1]), noise[:, 1].round()])
    assert copied_series(predictors, noise[:, 1]).tolist() == [False, True, True]
    trend = np.arange(301.0) + 0.3 * np.append(noise[:, 0], 0)
    assert not copied_series(trend[:-1, None], trend[1:]).any()


@pytest.mark.parametrize("method", ["ls", "mopt"])
def test_infinite_signals_are_gaps_even_when_found_late(backend, method):
    frame = make_frame()
    spoiled, gapped = (
        as_panel(frame.assign(a=frame["a"].mask(frame.index == 2000, gap)))
        for gap in (np.inf, None)
    )
    for study in (
        lambda panel: fk.fama_macbeth(panel, "ret", ["a"], lag=1, method=method),
        lambda panel: fk.select_characteristics(
            panel, "ret", ["a"], lag=1, method=method, draws=99
        ),
    ):
        assert_allclose(study(spoiled).tidy()["estimate"], study(gapped).tidy()["estimate"])
        assert any("1 infinite values in 'a'" in note for note in study(spoiled).notes)


@pytest.mark.parametrize("weights", [None, "me"])
def test_single_slopes_equal_a_regression_with_dummies(backend, weights):
    frame = make_frame().assign(sector=lambda f: f["id"] % 3, me=lambda f: 1e9 * f["me"])
    frame = frame.assign(gap_a=frame["a"] + frame["c"] > 1, gap_c=frame["id"] < 20)
    frame["a"] = frame["a"].mask(frame["b"] > 1)
    panel = with_fills(frame, a=frame["gap_a"], c=frame["gap_c"])
    sample = Sample(panel, "ret", ["a", "b", "c"], lag=1, weights=weights, groups=["sector"])
    found = sample_slopes(sample, ["a", "b"], ["c"])
    for position, terms in enumerate(["a + gap_a", "b"]):
        model = f"ret ~ {terms} + c + gap_c + C(sector)"
        right = fk.fama_macbeth(as_panel(frame), model, lag=1, weights=weights)
        assert_allclose(found.slopes[:-1, position], right.period_params[terms[0]], rtol=1e-8)
        assert_allclose(found.r_squared[:-1, position], right.period_stats["r_squared"])
        assert_array_equal(found.stocks[:-1, position], right.period_stats["nobs"])


@pytest.mark.parametrize("method", ["ls", "mopt"])
@pytest.mark.parametrize("model", ["ret ~ a + b", "ret ~ I(1 * a) + b + C(id % 2)"])
def test_fama_macbeth_gives_fills_a_dummy_and_shows_the_observed_fit(model, method):
    frame = make_frame().assign(gap=lambda f: f["c"] > 0.5)
    panel = with_fills(frame, a=frame["gap"], b=frame["gap"])

    def fit(data, formula=model, **options):
        return fk.fama_macbeth(data, formula, lag=1, method=method, **options)

    allowed, observed = fit(panel), fit(as_panel(frame.assign(a=frame["a"].mask(frame["gap"]))))
    by_hand = fit(as_panel(frame), model.replace("~", "~ gap +"))
    assert_allclose(allowed.params, by_hand.params.drop("gap"), rtol=1e-6)
    assert_allclose(allowed.tidy()["observed_tstat"], observed.tstats, rtol=1e-6)
    assert_allclose(fit(panel, fills="drop").params, observed.params, rtol=1e-6)
    assert_allclose(fit(panel, fills="ignore").params, fit(as_panel(frame)).params)
    assert "observed_tstat" in str(allowed.summary()) and fit(as_panel(frame)).observed is None


def test_a_pooled_robust_fit_shows_the_observed_figure():
    frame = make_frame()
    panel = with_fills(frame, a=frame["c"] > 0.5)
    table = fk.robust_regression(panel, "ret ~ a + b", lag=1).tidy()
    right = fk.robust_regression(panel, "ret ~ a + b", lag=1, fills="drop").tstats
    assert_allclose(table["observed_tstat"].drop("filled(a)"), right)


def test_selection_shows_the_observed_figure():
    frame = make_frame().assign(gap=lambda f: f["c"] > 0.5)
    tables = [
        fk.select_characteristics(panel, "ret", ["a", "b"], lag=1, draws=99).steps[0].table
        for panel in (
            with_fills(frame, a=frame["gap"]),
            as_panel(frame.assign(a=frame["a"].mask(frame["gap"]))),
        )
    ]
    shown = tables[0][["observed_estimate", "observed_tstat"]]
    assert_allclose(shown, tables[1][["estimate", "tstat"]])


def test_fills_do_not_identify_shares_of_a_whole():
    frame = make_frame()
    gaps = frame["id"] < 25
    frame["c"] = (1 - frame["a"] - frame["b"]).mask(gaps, frame["c"])
    with pytest.warns(fk.FactorkitWarning, match="No period identifies"):
        fit = fk.fama_macbeth(with_fills(frame, a=gaps, b=gaps, c=gaps), "ret ~ a+b+c+me", lag=1)
    assert fit.params.isna().tolist() == [True, True, True, True, False]


def test_a_gap_in_returns_is_no_discovery():
    found = []
    for seed in range(60):
        frame = make_frame(seed=seed)
        gaps = frame["id"] < 30
        frame = frame.assign(a=np.exp(frame["a"]).mask(gaps, 0.5), ret=frame["ret"] - 0.03 * gaps)
        panel = with_fills(frame, a=gaps)
        found.append(
            [
                fk.fama_macbeth(panel, "ret", ["a"], lag=1, fills="ignore").pvalues["a"] < 0.05,
                fk.fama_macbeth(panel, "ret", ["a"], lag=1).pvalues["a"] < 0.05,
                bool(fk.select_characteristics(panel, "ret", ["a"], lag=1, draws=99).selected),
            ]
        )
    naive, *allowed = np.mean(found, axis=0)
    assert naive > 0.5 and max(allowed) < 0.15


@pytest.mark.parametrize("closeness", [1, 1e-1, 1e-2, 1e-5])
@pytest.mark.parametrize("weights", [None, "me"])
def test_slopes_keep_their_digits_on_either_side_of_the_quick_solver(backend, closeness, weights):
    frame = make_frame(stocks=300).assign(b=lambda f: f["a"] + closeness * f["b"])
    frame.loc[0, "c"] = 1e3  # the row that sums are measured from
    fit = fk.fama_macbeth(as_panel(frame), "ret ~ a + b + c", lag=0, weights=weights)
    for date, rows in frame.head(900).groupby("date"):
        roots = np.sqrt(rows[weights].to_numpy() if weights else np.ones(300))
        x = rows[["a", "b", "c"]].assign(one=1).to_numpy() * roots[:, None]
        right = np.linalg.lstsq(x, rows["ret"] * roots, rcond=None)[0]
        assert_allclose(fit.period_params.loc[date], np.roll(right, 1), rtol=1e-10 / closeness)


@pytest.mark.parametrize("method", ["ls", "mopt"])
def test_fills_go_to_an_executor_with_equal_results(method):
    frame = make_frame().sample(frac=1, random_state=0).astype({"a": "float32"})
    panel, options = with_fills(frame, a=frame["c"] > 0.5), {"lag": 1, "method": method}
    with PicklingExecutor(1) as executor:
        for study in (fk.fama_macbeth, partial(fk.select_characteristics, draws=99)):
            here = study(panel, "ret", ["a", "b"], threads=1, **options)
            there = study(panel, "ret", ["a", "b"], executor=executor, **options)
            assert here.tidy().equals(there.tidy())


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("method", ["ls", "mopt"])
def test_slopes_beside_a_control_that_is_mostly_missing(method):
    rng, rows = np.random.default_rng(0), 5 * 300
    frame = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["ret", "a", "c"])
    frame["t"], frame["id"] = np.divmod(rng.permutation(rows), 300)
    frame.loc[(rng.random(rows) < 0.7) | (frame["t"] == 2), "c"] = np.nan
    frame.loc[rng.random(rows) < 0.2, "a"] = np.nan
    panel = fk.impute(fk.Panel(frame, entity="id", time="t"), ["a"], method="median").panel
    found = sample_slopes(Sample(panel, "ret", ["a", "c"], lag=1), ["a"], ["c"], method).slopes
    fit = fk.fama_macbeth(panel, "ret", ["c", "a"], lag=1, method=method)
    assert_allclose(found[:, 0], fit.period_params["a"].reindex(range(1, 6)), rtol=1e-6)


def test_gap_returns():
    y, filled = np.array([1, 3, 8, np.nan, 5, 7]), np.array([0, 0, 1, 1, 0, 0], bool)
    offsets, weights = np.array([0, 4, 6]), np.array([3.0, 1, 4, 9, 1, 1])
    weighted = without_gap_returns(y, filled, offsets, weights)
    assert_allclose(weighted, [4.25, 6.25, 4.75, np.nan, 5, 7])  # both kinds average 4.75
    assert_allclose(without_gap_returns(y, filled, offsets), [3, 5, 4, np.nan, 5, 7])


@pytest.mark.parametrize("model", ["ret ~ a + sector", "ret ~ I(1 * a) + C(sector)"])
def test_fama_macbeth_predicts_and_tests_jointly(model):
    frame = make_frame().assign(sector=lambda f: np.where(f["id"] % 2, "odd", "even"))
    fit = fk.fama_macbeth(as_panel(frame), model, lag=1, hac_lags=0)
    constant, slope, odd = fit.params
    right = constant + slope * frame["a"] + odd * (frame["id"] % 2)
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(frame[["a", "sector"]]), right)
    assert_allclose(fit.predict(frame), right.shift(80))
    assert_allclose(fit.covariance, fit.period_params.cov() / 29)
    assert fit.wald_test(fit.params.index[1]).pvalue == pytest.approx(fit.pvalues.iloc[1])
    robust = fk.robust_regression(as_panel(frame), model, lag=1)
    assert_allclose(robust.predict(frame), robust.fitted)


@pytest.mark.parametrize("model", [("ret ~ a + C(sector)",), ("ret", ["a"])])
def test_a_category_without_any_level_is_named(model):
    panel = as_panel(make_frame().assign(sector=None))
    with pytest.raises(fk.InputError, match="sector.* is missing in every row"):
        fk.fama_macbeth(panel, *model, lag=1, categorical=["sector"])


def test_a_plain_table_takes_a_universe():
    frame = make_frame()
    right = fk.robust_regression(frame.nlargest(500, "me"), "ret ~ a")
    fit = fk.robust_regression(frame, "ret ~ a", universe=("me", 1, 500))
    assert_allclose(fit.params, right.params, rtol=1e-6)
    assert "me ranks 1 to 500" in str(fit.summary())
