import contextlib
import warnings
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import factorkit as fk
from factorkit._kernels import use_backend
from factorkit._kernels.dispatch import runnable_variants

SCALES = st.sampled_from([1.0] * 8 + [0.0, 1e300, 1e-300, 1e49, 1e-49, np.nan, np.inf])


@st.composite
def tables(draw, rows, columns):
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    values = rng.normal(0, 0.1, (2 * rows, columns))
    values[:, draw(st.integers(0, columns - 1))] *= draw(SCALES)
    if draw(st.integers(0, 4)) == 0:
        values = (
            values.round(1)
            if np.isfinite(values).all() and abs(values).max(initial=0) < 9
            else values
        )
    values[rng.random(values.shape) < draw(st.sampled_from([0, 0, 0.1, 0.3, 1]))] = np.nan
    with np.errstate(all="ignore"):
        values = values.astype(draw(st.sampled_from([np.float64, np.float64, np.float32])))[::2]
    values.flags.writeable = False
    return values


def survives(answers, label, call, *follow_ups):
    answers[label] += 0
    with warnings.catch_warnings(), contextlib.suppress(fk.FactorkitError):
        warnings.simplefilter("ignore", fk.FactorkitWarning)
        result = call()
        assert result.summary().title
        answers[label] += 1
        for name, *arguments in follow_ups:
            with contextlib.suppress(fk.FactorkitError):
                getattr(result, name)(*arguments)


def extreme_panel(data, months, stocks, lag, answers):
    frame = pd.DataFrame(data.draw(tables(months * stocks, 4)), columns=list("rabw"), copy=False)
    frame = frame.assign(
        w=frame["w"].abs(),
        id=np.tile(np.arange(stocks), months),
        group=pd.Categorical(np.arange(len(frame)) % 3),
        date=pd.period_range("2000-01", periods=months, freq="M").repeat(stocks),
    )

    def check(function, *columns, then=(), **options):
        def call():
            panel = fk.Panel(frame, entity="id", time="date", freq="M")
            return function(panel, "r", *columns, lag=lag, **options)

        survives(answers, (function.__name__, *options), call, *then)

    both, sort = ["a", "b"], fk.portfolio_sort
    covariance = [("covariance",), ("solve_covariance", 1), ("mimicking_portfolios",)]
    check(sort, "a", bins=2, weights="w", cap=0.8, rebalance_month=2, then=[("membership",)])
    check(sort, "a", bins=2, control="b", control_bins=2, dependent=True)
    check(sort, "a", bins=3, control="group", hold=3, band=0.4, cost="w", describe="b")
    check(fk.sort_grid, "a", bins=[2, 3], weights=[None, "w"])
    check(fk.barra, both, industry="group", min_history=2, market_weights="w", then=covariance)
    check(fk.barra, both, weights="w", intercept=False, then=covariance)
    check(fk.ipca, both, factors=1, constant=True, max_iterations=300, then=[("tangency",)])
    check(fk.observability_returns, both, weights="w")
    check(fk.selection_bias_sorts, "a", both, bins=2, method="median")
    check(fk.selection_bias_ipca, both, method="median")
    check(fk.imputation_bias, both, methods="median", mask="random")


def test_extreme_panels(backend):
    answers = Counter()

    @settings(max_examples=20, derandomize=True)
    @given(
        st.data(),
        st.sampled_from([16, 16, 16, 3, 1, 0]),
        st.sampled_from([14, 14, 14, 3, 1]),
        st.integers(0, 2),
    )
    def fuzz(data, months, stocks, lag):
        extreme_panel(data, months, stocks, lag, answers)

    fuzz()
    assert min(answers.values()) >= 1 and answers.total() >= 30, answers


def test_extreme_tables(backend):
    answers = Counter()

    @settings(max_examples=60, derandomize=True)
    @given(
        st.data(),
        st.sampled_from([20, 20, 5, 1, 0]),
        st.sampled_from([6, 6, 30, 1]),
        st.integers(1, 3),
    )
    def fuzz(data, dates, assets, count):
        returns, factors = data.draw(tables(dates, assets)), data.draw(tables(dates, count))

        def check(function, *others, then=(), **options):
            label = (function.__name__, *options)
            survives(answers, label, lambda: function(returns, *others, **options), *then)

        covariance = [("covariance",), ("solve_covariance", 1), ("tidy",)]
        check(fk.factor_model, factors, then=[("rolling_betas", 6), ("wald_test",), *covariance])
        check(fk.factor_model, factors, cov="newey-west", surprises=1)
        check(fk.two_pass, factors, then=[("wald_test",)])
        check(fk.two_pass, factors, method="gls", residual_risk=True)
        check(fk.pca, components=1, then=[("fitted",), *covariance])
        check(fk.pca, standardize=True)

    fuzz()
    assert min(answers.values()) >= 1 and answers.total() >= 30, answers


@pytest.mark.skipif(not runnable_variants(), reason="there is no native core to compare with")
@pytest.mark.parametrize(
    "options",
    [
        {"rebalance_month": 3},
        {"rebalance_month": 3, "reweight": True},
        {"hold": 3, "reweight": False, "cost": "cost"},
    ],
)
def test_native_and_numba_agree(stocks, as_panel, options):
    panel, sorts = as_panel(stocks.assign(cost=0.01 / (1 + stocks["me"]))), []
    for choice in ("native", "numba"):
        with use_backend(choice):
            sorts.append(
                fk.portfolio_sort(panel, "ret", "priced_1", lag=2, weights="me", **options)
            )
    for name in ("returns", "counts", "missing", "turnover", "table"):
        assert_frame_equal(*(getattr(sort, name) for sort in sorts), rtol=1e-10, atol=1e-12)
