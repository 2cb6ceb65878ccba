"""What every method promises."""

import pickle
import sys
import warnings
from concurrent.futures import Executor, Future

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

import factorkit as fk
from factorkit._kernels import scheduler, use_backend
from factorkit.imputation import draw_mask
from factorkit.imputation.options import FALLBACKS
from factorkit.imputation.state_space import kalman

CAUSAL = [method for method in FALLBACKS if method not in ("kalman-smoother", "f-xs", "bf-xs")]


@pytest.mark.parametrize("method", FALLBACKS)
def test_observed_cells_stay_and_gaps_get_possible_values(backend, awkward, names, monthly, method):
    before = awkward.copy()
    imputed = fk.impute(monthly(awkward), names, method=method, industry="sector")
    pd.testing.assert_frame_equal(awkward, before)
    pd.testing.assert_frame_equal(imputed.filled, awkward[names].isna())
    pd.testing.assert_frame_equal(
        imputed.data.mask(imputed.filled), awkward[names], check_exact=True
    )
    assert (imputed.ranks.abs() <= 0.5).all(axis=None)
    assert imputed.data.drop(columns="late").notna().all(axis=None)
    assert imputed.data["late"].isna().equals(awkward["date"] < "2001-07")
    assert set(imputed.data["=1+1"]) == {0, 1} and set(imputed.data[7]) == {2.5}
    assert imputed.lookahead == (method not in CAUSAL)
    assert "<b>" not in imputed.summary().to_html() and "R&amp;D_%" in imputed.summary().to_html()


@pytest.mark.parametrize("method", CAUSAL)
def test_deleting_later_periods_changes_no_bit(backend, awkward, names, monthly, method):
    whole = fk.impute(monthly(awkward), names, method=method, industry="sector")
    for end in ("2001-02", "2001-09"):
        early = awkward[awkward["date"] < end]
        part = fk.impute(monthly(early), names, method=method, industry="sector")
        pairs = [(part.data, whole.data), (part.ranks, whole.ranks)]
        if method == "kalman":
            pairs += zip(part.interval(), whole.interval(), strict=True)
        for short, long in pairs:
            pd.testing.assert_frame_equal(short, long.loc[early.index], check_exact=True)


class Elsewhere(Executor):
    """Sends each task and its answer through pickle, as a cluster does."""

    def submit(self, function, *arguments):
        function, arguments = pickle.loads(pickle.dumps((function, arguments)))
        future = Future()
        future.set_result(pickle.loads(pickle.dumps(function(*arguments))))
        return future


@pytest.mark.parametrize("method", ["kalman", "kalman-smoother", "bf-xs"])
def test_threads_and_executors_change_no_bit(backend, awkward, names, monthly, method, monkeypatch):
    monkeypatch.setattr(kalman, "shard_slots", lambda width: 32)
    monkeypatch.setattr(scheduler, "INLINE_SECONDS", 0)
    alone = fk.impute(monthly(awkward), names, method=method, threads=1).data
    for how in ({"threads": 2}, {"executor": Elsewhere()}):
        other = fk.impute(monthly(awkward), names, method=method, **how).data
        pd.testing.assert_frame_equal(other, alone, check_exact=True)


@pytest.mark.parametrize("method", ["kalman", "kalman-smoother", "bf-xs"])
def test_back_ends_agree(awkward, names, monthly, method):
    answers = []
    for choice in ("native", "numba"):
        with use_backend(choice):
            imputed = fk.impute(monthly(awkward), names, method=method)
            more = [] if method == "bf-xs" else [*imputed.interval(), *imputed.draws(1, ranks=True)]
            answers.append([imputed.ranks, imputed.data, *more])
    np.testing.assert_allclose(*answers, atol=1e-8, rtol=1e-8)


def test_blas_threads_change_no_bit():
    simulated = fk.simulate.characteristics(months=2, stocks=400, useless=42)
    answers = []
    for count in (1, 2):
        with threadpool_limits(count):
            answers.append(fk.impute(simulated.panel, simulated.signals).ranks)
    pd.testing.assert_frame_equal(*answers, check_exact=True)


def test_row_order_units_and_table_type_do_not_matter(awkward, names, monthly):
    ranks = fk.impute(monthly(awkward), names[:5]).ranks
    other = awkward.drop(columns=7).sort_values(["id", "date"])
    other["B/M"] *= 1e9
    again = fk.impute(monthly(pl.from_pandas(other)), names[:5]).ranks
    np.testing.assert_array_equal(again, ranks.loc[other.index])


def test_the_filled_panel_remembers_how_it_was_filled(simulated):
    panel, signals = simulated.panel, simulated.signals[:3]
    causal = fk.impute(panel, signals)
    pd.testing.assert_frame_equal(causal.panel.to_pandas()[signals], causal.data)
    fk.fama_macbeth(causal.panel, "ret", signals, lag=0)
    for options in ({"method": "kalman-smoother"}, {"method": "b-xs", "scope": "global"}):
        with pytest.raises(fk.InputError, match="later periods"):
            fk.fama_macbeth(fk.impute(panel, signals, **options).panel, "ret", signals, lag=1)
    helped = fk.impute(panel, [*signals, "ret"], method="xs").panel
    assert "ret" in helped.record(signals[0]).inputs
    alone = fk.impute(panel, [*signals, "ret"], method="previous").panel
    assert alone.record(signals[0]).inputs == {signals[0]} and not alone.record("ret")
    filled = causal.filled[signals[0]].to_numpy()[panel.order]
    np.testing.assert_array_equal(causal.panel.filled_cells(signals[0]), filled)


def test_a_leading_column_helps_only_on_request(simulated):
    panel = fk.Panel(simulated.frame, entity="permno", time="date", leading=["ret"])
    signals = simulated.signals[:3]
    without = fk.impute(panel, signals)
    for imputed in (
        fk.impute(panel, ["ret", *signals]),
        fk.Imputer(["ret", *signals]).update(panel),
    ):
        assert imputed.data.equals(without.data) and not imputed.lookahead
        assert [note.kind for note in imputed.notes] == ["columns-dropped"]
    helped = fk.impute(panel, ["ret", *signals], allow_lookahead=True)
    assert helped.lookahead and helped.panel.record(signals[0]).lookahead


def test_results_are_picklable_and_keep_their_values(awkward, names, monthly):
    imputed = fk.impute(monthly(awkward), names)
    copy, data = pickle.loads(pickle.dumps(imputed)), imputed.data
    data.iloc[0, 0] = 99.0
    pd.testing.assert_frame_equal(copy.data, imputed.data)


def test_what_is_repaired_or_ignored_is_noted(awkward, monthly):
    frame = awkward.copy()
    frame.iloc[0, frame.columns.get_loc("B/M")] = np.inf
    imputed = fk.impute(monthly(frame), ["B/M", "R&D_%"], ridge=0.1)
    assert imputed.filled.iloc[0, 0] and np.isfinite(imputed.data.iloc[0, 0])
    assert "1 infinite values" in imputed.summary() and "ridge= plays no part" in imputed.summary()


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        (["b/m"], {}, "Did you mean 'B/M'"),
        ([], {}, "Name 1 to"),
        (["id"], {}, "key of the panel"),
        (["sector"], {}, "'sector'.*text"),
        (["B/M"], {"method": "kalmann"}, "Did you mean 'kalman'"),
        (["B/M"], {"method": "industry-median"}, "needs industry="),
        (["B/M"], {"ranked": True}, "'B/M' holds .* centred ranks"),
        (["B/M"], {"factors": 0}, "factors must be"),
        (["B/M"], {"ridge": -1}, "ridge must be"),
        (["B/M"], {"reported": ["late"]}, "not among the columns"),
        (["B/M"], {"reported": {"B/M": 1}}, "whole number from 2"),
        (["B/M"], {"reported": {"B/M": "late"}}, "should flag reports"),
        (["B/M"], {"method": "xs", "between_reports": "estimate"}, "needs method='kalman'"),
    ],
)
def test_bad_input_is_refused(awkward, monthly, columns, options, message):
    with pytest.raises(fk.InputError, match=message):
        fk.impute(monthly(awkward), columns, **options)


def test_a_result_refuses_what_its_method_lacks(awkward, names, monthly):
    with pytest.raises(fk.InputError, match="Expected a Panel"):
        fk.impute(awkward, names)
    median = fk.impute(monthly(awkward), names, method="median")
    for missing in (median.interval, median.draws, lambda: median.loadings):
        with pytest.raises(fk.InputError, match="'median' gives no"):
            missing()


@settings(max_examples=40)
@given(
    st.tuples(st.integers(0, 4), st.integers(1, 9), st.integers(1, 11)),
    st.sampled_from([0.0, 0.3, 0.9, 1.0]),
    st.sampled_from([1.0, 0.0, 1e300, -1e-300]),
    st.sampled_from(list(FALLBACKS)),
    st.sampled_from([np.float64, np.float32]),
)
def test_extreme_input_gives_a_result_or_our_error(
    backend, from_cube, shape, share, scale, method, dtype
):
    rng = np.random.default_rng(shape)
    cube = rng.normal(size=(*shape[:2], 2 * shape[2])) * scale
    with np.errstate(over="ignore"):
        cube = np.where(rng.random(cube.shape) < share, np.nan, cube).astype(dtype)[..., ::2]
    cube.flags.writeable = False
    columns, answers = list(range(shape[2])), 0

    def fill():
        imputed = fk.impute(from_cube(cube), columns, method=method, industry=0)
        assert np.isfinite(imputed.ranks).all(axis=None) and repr(imputed) and len(imputed.panel)
        assert not method.startswith("kalman") or all(
            np.isfinite(f).all(axis=None)
            for f in [*imputed.interval(ranks=True), *imputed.draws(1, ranks=True)]
        )

    for call in (
        fill,
        lambda: fk.masked_cov(cube.reshape(-1, shape[2])),
        lambda: repr(fk.missingness(from_cube(cube), columns, size=0)),
        lambda: repr(fk.evaluate_imputation(from_cube(cube), columns, methods=method, share=0.5)),
        lambda: draw_mask(from_cube(cube), columns, mask="logit"),
        lambda: fk.Imputer(columns, entity="id", time="t", freq="index").update(from_cube(cube)),
    ):
        with warnings.catch_warnings(action="ignore", category=fk.FactorkitWarning):
            try:
                call()
                answers += 1
            except fk.FactorkitError as error:
                assert str(error)
    assert answers >= (2 + (method != "industry-median") if shape[0] else 0)


@pytest.mark.parametrize("ranked", [False, True])
@pytest.mark.parametrize("method", FALLBACKS)
def test_a_rank_inside_a_run_of_ties_is_the_tied_value(backend, from_cube, method, ranked):
    rng, shape = np.random.default_rng(0), (3, 200, 2)
    cube = np.where(rng.random(shape) < 0.62, 0.1, rng.normal(size=shape))
    cube[:, :60, 0] = np.nan
    panel = from_cube(cube).with_columns({"sector": np.arange(600) % 2})
    panel = panel.rank([0, 1]) if ranked else panel
    imputed = fk.impute(panel, [0, 1], method=method, industry="sector", ranked=ranked)
    tied = panel.to_pandas().groupby("t")[0].transform("median")
    pairs = [(imputed.data, imputed.ranks)]
    if method.startswith("kalman"):
        pairs += zip(imputed.draws(1), imputed.draws(1, ranks=True), strict=True)
    for values, ranks in pairs:
        inside = imputed.filled[0] & (ranks[0].abs() < 0.2)
        assert inside.sum() > 50 and (values[0] == tied)[inside].all()


@pytest.mark.parametrize("method", ["kalman", "kalman-smoother", "bf-xs"])
def test_float32_columns_stay_float32(simulated, method, monkeypatch):
    names = simulated.signals[:3]
    single = simulated.frame.astype(dict.fromkeys(names, np.float32))
    double, mixed = (single.astype(dict.fromkeys(some, float)) for some in (names, names[:1]))
    panels = [fk.Panel(f, entity="permno", time="date") for f in (single, double, mixed)]
    ours, wider, some = (fk.impute(panel, names, method=method) for panel in panels)
    for frame, expected in ((ours.data, wider.data), (ours.ranks, wider.ranks)):
        assert (frame.dtypes == np.float32).all()
        np.testing.assert_allclose(frame, expected, atol=1e-4)
    assert some.data.dtypes.equals(mixed[names].dtypes)
    if method.startswith("kalman"):  # a large panel computes its intervals again
        monkeypatch.setattr(sys.modules[fk.impute.__module__], "MOST_DETAILED_CELLS", 0)
        lean = fk.impute(panels[0], names, method=method)
        np.testing.assert_allclose(lean.ranks, ours.ranks, atol=1e-6)
        assert lean.rules.equals(ours.rules)
        assert lean.interval()[1].equals(ours.interval()[1])


def test_every_frame_of_look_ahead_fills_is_refused_by_a_study(simulated):
    names, keys = simulated.signals[:2], simulated.frame[["permno", "date", "ret"]]
    imputed = fk.impute(simulated.panel, names, method="kalman-smoother")
    for frame in (imputed.data, imputed.ranks, *imputed.draws(1), *imputed.interval()):
        panel = fk.Panel(frame.assign(**keys), entity="permno", time="date")
        with pytest.raises(fk.InputError, match="later periods"):
            fk.fama_macbeth(panel, "ret", names, lag=1)
