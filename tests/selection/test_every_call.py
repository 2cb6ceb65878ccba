import multiprocessing
import pickle
import tracemalloc
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import factorkit as fk
from factorkit._kernels import use_backend

CALLS = ["predictors", "factors", "characteristics", "screen", "shrinkage"]
AWKWARD_NAMES = ["B/M", "R&D_%", "$x$ <b>", "=1+1", 7, ("a", 1)]


@pytest.mark.parametrize("name", CALLS)
def test_one_thread_equals_two_and_the_seed_matters(every_call, backend, name, monkeypatch):
    monkeypatch.setattr("factorkit._kernels.scheduler.INLINE_SECONDS", 0)
    call, draws = every_call[name], 299 if name == "factors" else 8000
    one = call(threads=1, draws=draws)
    np.testing.assert_array_equal(one, call(threads=2, draws=draws))
    assert not np.array_equal(one, call(seed=1, draws=draws), equal_nan=True)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("options", [{}, {"scheme": "block", "block_length": 3}])
def test_back_ends_agree(every_call, name, options):
    with use_backend("native"):
        native = every_call[name](draws=99, **options)
    with use_backend("numba"):
        np.testing.assert_allclose(every_call[name](draws=99, **options), native, 1e-8, 1e-10)


@pytest.mark.spawns
def test_an_executor_gives_the_local_answer(every_call):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for call in every_call.values():
            np.testing.assert_array_equal(call(draws=99, executor=pool), call(draws=99))
        robust = [every_call["characteristics"](method="mopt", executor=e) for e in (pool, None)]
        np.testing.assert_array_equal(*robust)


def test_memory_does_not_grow_with_the_draws_unless_they_are_kept(monkeypatch):
    rng = np.random.default_rng(0)
    y, x = rng.standard_normal(30), rng.standard_normal((30, 500))

    def peak(draws):
        tracemalloc.start()
        fk.select_predictors(y, x, lag=0, draws=draws, max_steps=1, threads=1)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(40_000) < peak(2000) + 40 * 40_000  # a few numbers a draw, not 500
    monkeypatch.setattr("factorkit._checks.memory_limit", lambda: 1e9)
    with pytest.raises(fk.InputError, match="Keeping all draws needs about 4.0 GB"):
        fk.select_predictors(y, x, lag=0, draws=10**6, keep_draws=True)


@pytest.mark.parametrize("first", range(2))
def test_results_print_plot_and_pickle_with_awkward_names(predictive, first):
    from matplotlib.figure import Figure

    y, x = predictive
    names = AWKWARD_NAMES[:: 1 - 2 * first]
    x = x.set_axis(pd.Index(names, tupleize_cols=False), axis=1)
    untouched = x.copy()
    chosen = fk.select_predictors(y, x, lag=1, draws=199, keep_draws=True)
    assert chosen.selected == names[:2]
    results = [
        chosen,
        chosen.steps[1],
        fk.screen_factors(x + np.eye(6)[0], draws=199),
        fk.shrinkage_report(x + np.eye(6)[0], split=1998, draws=199),
    ]
    for result in results:
        assert str(pickle.loads(pickle.dumps(result))) == str(result)
        assert str(names[0]) in result.summary()
        assert "<b>" not in result._repr_html_()
        figure = Figure()
        assert result.plot(figure.subplots()).has_data()
        figure.draw_without_rendering()
    pd.testing.assert_frame_equal(x, untouched)


def test_the_plot_marks_the_best_candidate_and_the_hurdle(predictive):
    from matplotlib.figure import Figure

    chosen = fk.select_predictors(*predictive, lag=1, draws=199)
    marks = [line.get_xdata()[0] for line in chosen.plot(Figure().subplots(), step=1).lines]
    assert marks == [chosen.steps[1].table.loc["b", "statistic"], chosen.steps[1].hurdle]


def test_a_step_names_its_statistic(predictive):
    from matplotlib.figure import Figure

    step = fk.select_predictors(*predictive, lag=1, draws=199).steps[0]
    assert step.statistic_name == "score t-ratio"
    assert step.statistic_name in step.summary()
    assert step.statistic_name in step.plot(Figure().subplots()).get_xlabel()


def test_polars_tables_join_on_their_dates(traded):
    import polars

    tables = [t.rename(columns=str).to_timestamp().reset_index(names="date") for t in traded]
    chosen = fk.select_factors(*map(polars.from_pandas, [tables[0][::-1], tables[1]]), draws=99)
    pd.testing.assert_frame_equal(chosen.tidy(), fk.select_factors(*traded, draws=99).tidy())


@st.composite
def extreme_tables(draw, rows):
    columns = draw(st.sampled_from([0, 1, 3, 3, 3, 50]))
    rng = np.random.default_rng(draw(st.integers(0, 100)))
    values = rng.normal(0.8, 1, (rows, 2 * columns))
    values[:, 1::2] += np.sin(np.arange(rows))[:, None] * 3
    values *= draw(st.sampled_from([1, 1, 1, 1e300, 1e-300]))
    fill = draw(st.sampled_from([np.nan, np.nan, np.inf, 1e300, -1e300, 1e-300, 0.0]))
    values[rng.random(values.shape) < draw(st.sampled_from([0, 0.01, 0.3, 0.9, 1]))] = fill
    if draw(st.booleans()):
        with np.errstate(over="ignore"):
            values = values.astype(np.float32)
    values.flags.writeable = False
    return values[:, 1::2]


@settings(max_examples=120)
@given(data=st.data(), rows=st.sampled_from([40, 40, 40, 7, 1, 0]), classic=st.booleans())
def test_extreme_input_gives_a_result_or_a_clear_error(backend, may_refuse, data, rows, classic):
    left, right = data.draw(extreme_tables(rows)), data.draw(extreme_tables(rows))
    options = {"draws": 19, "max_steps": 3, "recipe": "classic" if classic else "default"}
    horizon, statistic = data.draw(st.sampled_from([(1, "mean"), (3, "median")]))

    def characteristics():
        frame = pd.DataFrame(right).assign(
            ret=left[:, 0] if left.size else np.nan, t=np.arange(rows) // 5, i=np.arange(rows) % 5
        )
        panel = fk.Panel(frame, entity="i", time="t", freq="index")
        return fk.select_characteristics(panel, "ret", range(right.shape[1]), lag=1, **options)

    calls = [
        lambda: fk.select_predictors(left[:, :1], right, lag=0, horizon=horizon, **options),
        lambda: fk.select_factors(left, right, min_observations=6, statistic=statistic, **options),
        lambda: fk.select_factors(left, right, min_observations=6, weights=abs(left), **options),
        lambda: fk.screen_factors(right, draws=19, scheme="iid" if classic else "signs"),
        lambda: fk.shrinkage_report(right, split=20, assets=left, draws=19),
        lambda: fk.shrinkage_report(right, split=20, predicts=left[:, :1], lag=1, draws=19),
        characteristics,
    ]
    for number, call in enumerate(calls):
        with warnings.catch_warnings(), may_refuse(number):
            warnings.simplefilter("ignore", fk.FactorkitWarning)
            result = call()
            assert result.summary().title
            for step in getattr(result, "steps", ()):
                assert 0 < step.best_row["adjusted_pvalue"] <= 1
                assert np.isfinite(step.maxima).all()
