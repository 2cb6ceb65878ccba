import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import factorkit as fk
from factorkit._kernels import use_backend
from factorkit.lasso.conventions import choose_penalties, fold_codes
from factorkit.lasso.general import path as path_module
from factorkit.lasso.general import solvers

SHAPES = [(80, 12), (40, 60), (25, 300)]
shapes = pytest.mark.parametrize("shape", SHAPES)


@shapes
@pytest.mark.parametrize("correlation", [0, 0.999])
@pytest.mark.parametrize("l1_ratio", [1, 0.9999, 0.5, 0.01, 1e-5, 0])
def test_optimal(backend, problem, breach, shape, correlation, l1_ratio):
    x, y = problem(*shape, correlation)
    path = fk.lasso_path(x, y, l1_ratio=l1_ratio, lambda_min_ratio=1e-5)
    assert breach(x, y, path) < 1e-11
    assert not path.coefs.iloc[0].any() and not path.tied.any()
    explained = 1 - ((y[:, None] - path.predict(x)) ** 2).mean(axis=0) / y.var()
    assert_allclose(path.r_squared, explained, atol=1e-10)


@pytest.mark.parametrize("correlation", [0, 0.9])
def test_optimal_with_far_more_columns_in_the_model_than_rows(
    backend, problem, breach, correlation
):
    x, y = problem(61, 1003, correlation)
    path = fk.lasso_path(x, y, l1_ratio=0.01)
    assert np.count_nonzero(path.coefs.iloc[-1]) > 3 * len(x)
    assert breach(x, y, path) < 1e-11


@shapes
def test_equals_lars(backend, problem, shape):
    from sklearn.linear_model import lars_path

    x, y = problem(*shape, 0.5)
    knots, _, slopes = lars_path((x - x.mean(0)) / x.std(0), y - y.mean(), method="lasso")
    path = fk.lasso_path(x, y)
    expected = np.array([np.interp(-path.lambdas, -knots, each) for each in slopes]).T
    assert_allclose(path.coefs * x.std(0), expected, atol=1e-9)


@shapes
@pytest.mark.parametrize("l1_ratio", [1, 0.3, 0.01])
def test_back_ends_agree(problem, shape, l1_ratio):
    x, y = problem(*shape, 0.3)
    ours = fk.lasso_cv(x, y, l1_ratio=l1_ratio, folds=3)
    with use_backend("numba"):
        twin = fk.lasso_cv(x, y, l1_ratio=l1_ratio, folds=3)
    assert_allclose(ours.path.coefs, twin.path.coefs, atol=1e-10)
    assert_allclose(ours.cv_errors, twin.cv_errors, rtol=1e-10)


@shapes
@pytest.mark.parametrize("l1_ratio", [1, 0.5])
def test_the_way_to_a_penalty_does_not_matter(backend, problem, monkeypatch, shape, l1_ratio):
    x, y = problem(*shape)
    whole = fk.lasso_path(x, y, l1_ratio=l1_ratio)
    few = fk.lasso_path(x, y, l1_ratio=l1_ratio, lambdas=whole.lambdas[[99, 40, 40]])
    assert_allclose(few.coefs, whole.coefs.iloc[[40, 40, 99]], atol=1e-10)
    monkeypatch.setattr(solvers, "WORK_PER_CALL", 1)
    assert_allclose(fk.lasso_path(x, y, l1_ratio=l1_ratio).coefs, whole.coefs, atol=1e-10)


@pytest.mark.parametrize("l1_ratio", [1, 0.5, 0.01, 0])
def test_no_penalty_is_least_squares(backend, problem, l1_ratio):
    x, y = problem(80, 12, 0.9)
    path = fk.lasso_path(x, y, l1_ratio=l1_ratio, lambdas=0)
    expected = np.linalg.lstsq(np.c_[np.ones(80), x], y)[0]
    assert_allclose([*path.intercepts, *path.coefs.iloc[0]], expected, atol=1e-10)
    x, y = problem(25, 300)
    wide = fk.lasso_path(x, y, l1_ratio=l1_ratio, lambdas=0)
    assert_allclose(wide.predict(x)[:, 0], y, atol=1e-9)
    assert wide.tied.all()


@shapes
def test_units_and_column_order_do_not_matter(backend, problem, shape):
    x, y = problem(*shape)
    rng = np.random.default_rng(1)
    units, order = 10.0 ** rng.uniform(-40, 40, shape[1]), rng.permutation(shape[1])
    plain = fk.lasso_cv(x, y, l1_ratio=0.7, folds=4)
    scaled = fk.lasso_cv(((x + 1e4) * units)[:, order], y * 1e-4, l1_ratio=0.7, folds=4)
    assert scaled.lambda_min == pytest.approx(plain.lambda_min * 1e-4)
    assert_allclose(scaled.cv_errors, plain.cv_errors * 1e-8, rtol=1e-8)
    assert_allclose(scaled.coefs * units[order] * 1e4, plain.coefs[order], atol=1e-8)


def awkward(problem, shape):
    """Columns that are constant, copies or outliers in some training sets only."""
    x, y = problem(*shape)
    x[:, 6] = 0.1
    x[:, 7] = np.where(np.arange(len(x)) == 1, 5.0, 0.3)
    x[:, 8] = np.where(np.arange(len(x)) == len(x) - 1, 9.0, -2 * x[:, 0])
    x[10, 9] = 1e9
    return x, y


@shapes
@pytest.mark.parametrize("folds", ["blocks", "shuffled", "rows"])
@pytest.mark.parametrize("flat_target", [False, True])
def test_cv_refits_each_fold_from_scratch(backend, problem, shape, folds, flat_target):
    x, y = awkward(problem, shape)
    if flat_target:
        y[3:] = 0.7
    labels = fold_codes(len(y) if folds == "rows" else 6, len(y))
    if folds == "shuffled":
        labels = np.random.default_rng(0).permutation(labels)
    cv = fk.lasso_cv(x, y, folds=labels, n_lambdas=8, lambda_min_ratio=0.02)
    squares = np.empty((len(y), 8))
    for fold in set(labels):
        held = labels == fold
        path = fk.lasso_path(x[~held], y[~held], lambdas=cv.lambdas)
        squares[held] = (path.predict(x[held]) - y[held, None]) ** 2
    assert_allclose(cv.cv_errors, squares.mean(axis=0), rtol=1e-8)
    if folds == "rows":
        assert_allclose(cv.cv_std_errors, squares.std(axis=0, ddof=1) / len(y) ** 0.5, rtol=1e-8)


def test_many_folds_of_a_long_table(problem):
    x, y = problem(1100, 260)
    cv = fk.lasso_cv(x, y, folds=64, lambdas=[100.0])
    labels = fold_codes(64, 1100)
    means = np.array([y[labels != fold].mean() for fold in range(64)])
    assert cv.cv_errors[0] == pytest.approx(np.mean((y - means[labels]) ** 2))


@shapes
@pytest.mark.parametrize("l1_ratio", [1, 0.5, 0])
def test_copies_share_equally(backend, problem, breach, shape, l1_ratio):
    x, y = problem(*shape)
    y += 2 * x[:, 0]
    x[:, 7], x[:, 9], x[:, 10] = x[:, 0], 5 - 4 * x[:, 0], 0.1
    path = fk.lasso_path(x, y, l1_ratio=l1_ratio)
    assert breach(x, y, path) < 1e-11 and path.coefs[0].iloc[-1] > 0
    assert_allclose(path.coefs[7], path.coefs[0], atol=1e-9)
    assert_allclose(-4 * path.coefs[9], path.coefs[0], atol=1e-9)
    assert path.duplicates == ((0, 7, 9),)
    assert "(0, 7, 9)" in path.summary() and "1 constant columns" in path.summary()


@pytest.mark.parametrize("gap", [1e-3, 1e-6, 1e-8, 1e-10, 1e-13])
@pytest.mark.parametrize("shape", [(60, 20), (20, 200)])
def test_near_copies_and_dummy_traps(backend, problem, breach, shape, gap):
    x, y = problem(*shape)
    x[:, 5:10] = x[:, :5] + gap * x[:, 5:10]
    x[:, 10:14] = np.arange(len(x))[:, None] % 4 == np.arange(4)
    x[:, 14] = x[:, 0] - x[:, 1]
    assert breach(x, y, fk.lasso_path(x, y, lambda_min_ratio=1e-6)) < 1e-9


@pytest.mark.parametrize("shape", [(60, 20), (20, 200)])
def test_columns_collinear_in_single_precision(backend, problem, breach, shape):
    x, y = problem(*shape)
    x[:, 5:10] = 3 * x[:, :5] + x[:, 10:15]
    x = x.astype(np.float32)
    for l1_ratio in (1, 0.5, 0):
        assert breach(x, y, fk.lasso_path(x, y, l1_ratio=l1_ratio)) < 1e-11


def test_a_fit_within_rounding_of_optimality_is_kept_and_flagged(backend, problem, breach):
    x, y = problem(60, 4)
    x[:, 3] = (3 * x[:, 0]).astype(np.float32)
    with pytest.warns(fk.FactorkitWarning, match="see violations"):
        path = fk.lasso_path(x, y, l1_ratio=0.5, lambdas=[0.1, 0])
    assert 1e-9 < path.violations[1] < 1e-6 and breach(x, y, path) < 1e-6


@pytest.mark.parametrize("l1_ratio", [0.999, 0.999999])
def test_a_slight_ridge_on_hundreds_of_copies(backend, problem, breach, l1_ratio):
    x, y = problem(5, 400)
    x = np.sign(x - x.mean(axis=0))
    assert breach(x, y, fk.lasso_path(x, y, l1_ratio=l1_ratio, lambda_min_ratio=1e-7)) < 1e-9


def test_ties_are_flagged(backend, breach):
    x = np.zeros((8, 4))
    for column, rows in enumerate([(0, 1), (2, 3), (0, 2), (1, 3)]):
        x[rows, column] = 1
    y = np.array([1.0, 1, 1, 1, 0, 0.1, -0.1, 0])
    path = fk.lasso_path(x, y)
    assert breach(x, y, path) < 1e-12 and path.tied[1:].all()
    assert "may not be unique" in path.summary()


@pytest.mark.parametrize("l1_ratio", [1, 0.5])
def test_optimal_on_real_minutes(backend, reference_dir, breach, l1_ratio):
    prices = pd.read_csv(reference_dir / "data" / "xetra_2018-03-21_close_1min.csv", index_col=0)
    returns = prices.ffill().bfill().pct_change().fillna(0).to_numpy()
    for end in (60, 250, 480):
        x = np.hstack([returns[end - 30 - lag : end - lag] for lag in (1, 2, 3)])
        targets = returns[end - 30 : end]
        for y in targets.T[np.ptp(targets, axis=0) > 0][::40]:
            assert breach(x, y, fk.lasso_path(x, y, l1_ratio=l1_ratio)) < 1e-9


@shapes
@pytest.mark.parametrize("grid", ["common", "glmnet"])
def test_nothing_to_fit(backend, problem, shape, grid):
    x, y = problem(*shape)
    flat = fk.lasso_cv(x, np.full(len(y), 0.1), grid=grid)
    assert (flat.predict(x) == 0.1).all() and "y is constant" in flat.summary()
    assert flat.lambda_min == flat.lambdas[0]
    assert_allclose(fk.lasso_cv(np.full(shape, 0.1), y, grid=grid).predict(x), y.mean())
    assert not fk.lasso_path(x, y, lambdas=[1e300, 1e3]).coefs.any(axis=None)


def test_a_flat_curve_gives_the_largest_penalty():
    errors = np.array([[2, 1 + 1e-11, 1, 1.5], [1.2, 1.1, 1.05, 1]])
    best, sparse = choose_penalties(errors, np.full((2, 4), 0.11))
    assert best.tolist() == [1, 3] and sparse.tolist() == [1, 1]


def test_a_fit_short_of_optimality_is_never_passed_off(problem, monkeypatch):
    x, y = problem(80, 12)
    monkeypatch.setattr(path_module, "USABLE", 0.0)
    with pytest.warns(fk.FactorkitWarning):
        cv = fk.lasso_cv(x, y, lambdas=[100, 0.1], threads=1)
    assert cv.path.coefs.iloc[1].isna().all() and np.isnan(cv.cv_errors[1])
    assert cv.lambda_min == 100 and "did not reach optimality" in cv.summary()


@pytest.mark.parametrize("shape", [(1500, 150), (60, 900)])
def test_threads_and_executors_change_nothing(backend, problem, shape):
    x, y = problem(*shape)
    one = fk.lasso_cv(x, y, folds=4, threads=1)
    with ThreadPoolExecutor(2) as pool:
        others = [fk.lasso_cv(x, y, folds=4, **how) for how in ({"threads": 2}, {"executor": pool})]
    for other in others:
        assert_array_equal(one.cv_errors, other.cv_errors)
        assert_array_equal(one.path.coefs, other.path.coefs)


NAMES = ["B/M", "R&D_%", "ret.0.1.m", "<b>", "=1+1", "$x$"]


def test_tables_are_matched_by_label(problem):
    x, y = problem(50, 6)
    frame, target = pd.DataFrame(x, range(100, 150), NAMES), pd.Series(y, range(100, 150))
    labels = pd.Series(np.tile(["a", "b", "c", "d", "e"], 10), frame.index)
    expected = fk.lasso_cv(x, y, folds=labels.to_numpy())
    cv = fk.lasso_cv(frame.astype("Float64"), target[::-1], folds=labels.sort_values())
    assert_allclose(cv.cv_errors, expected.cv_errors)
    predicted = cv.predict(frame[NAMES[::-1]].assign(other="text"))
    assert predicted.index.equals(frame.index)
    assert_allclose(predicted, expected.predict(x))
    assert_allclose(predicted, cv.intercept + frame @ cv.coefs)
    assert_allclose(cv.predict(x, penalty="1se"), cv.path.predict(frame)[cv.lambda_1se])
    from_polars = fk.lasso_cv(pl.from_pandas(frame), pl.Series(y), folds=pl.Series(labels.tolist()))
    assert_allclose(from_polars.predict(pl.from_pandas(frame)), predicted)
    assert "&lt;b&gt;" in pickle.loads(pickle.dumps(cv))._repr_html_()


def test_incomplete_rows_are_dropped_and_counted(problem):
    x, y = problem(50, 6)
    labels = np.arange(50) % 5
    expected = fk.lasso_cv(x[3:], y[3:], folds=labels[3:])
    x[0, 1], x[1, 2], y[2] = np.nan, np.inf, np.nan
    before = x.copy()
    cv = fk.lasso_cv(x, y, folds=labels)
    assert_allclose(cv.cv_errors, expected.cv_errors)
    assert cv.nobs == 47 and "3 rows" in cv.summary() and "1 infinite" in cv.summary()
    assert_array_equal(x, before)
    assert_array_equal(np.isnan(cv.path.predict(x)[0]), cv.path.coefs[1] != 0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"l1_ratio": 1.5}, "l1_ratio"),
        ({"lambdas": [0.1, -1]}, "lambdas"),
        ({"lambdas": "auto"}, "lambdas"),
        ({"lambda_min_ratio": 2}, "lambda_min_ratio"),
        ({"grid": "glmnt"}, "Did you mean 'glmnet'"),
        ({"folds": 21}, "With 20 rows"),
        ({"folds": [0, 1]}, "one label per row"),
        ({"folds": [(range(15), range(15, 20))]}, "not splits"),
        ({"folds": [7] * 20}, "one fold"),
        ({"folds": [0, 1] * 9 + [None, 1]}, "row 18"),
        ({"y": np.r_[np.zeros(19), -99.99]}, "vendor's code"),
        ({"y": np.zeros(19)}, "one value of y per row"),
        ({"y": pd.Series(np.zeros(20), range(1, 21))}, "same index"),
        ({"y": np.arange(20) * 1e200}, "Rescale"),
        ({"X": np.arange(20) * 1e-200}, "Rescale"),
        ({"X": pd.DataFrame({"sector": ["tech", "oil"] * 10})}, "'sector'"),
        ({"X": pd.DataFrame({"a": np.arange(20), "b": np.nan})}, "'b' is missing in 20"),
    ],
)
def test_bad_input(problem, change, message):
    x, y = problem(20, 3)
    with pytest.raises(fk.InputError, match=message):
        fk.lasso_cv(**{"X": pd.DataFrame(x), "y": y, **change})


def test_bad_input_to_predict(problem):
    x, y = problem(50, 6)
    cv = fk.lasso_cv(pd.DataFrame(x, columns=NAMES), y)
    for table, message in ((x[0], "shape"), (pd.DataFrame(x[:, 1:], columns=NAMES[1:]), "B/M")):
        with pytest.raises(fk.InputError, match=message):
            cv.predict(table)
    with pytest.raises(fk.InputError, match="penalty"):
        cv.predict(x, penalty="best")


@settings(max_examples=150)
@given(
    rows=st.sampled_from([0, 1, 2, 3, 9, 33]),
    columns=st.sampled_from([0, 1, 5, 130]),
    kind=st.sampled_from(["normal", "coarse", "missing", "spike"]),
    size=st.sampled_from([1, 1, 1, 1e300, 1e-300, 1e90, 1e-90]),
    layout=st.sampled_from(["strided", "read-only", "float32", "fortran"]),
    l1_ratio=st.sampled_from([1, 0.5, 0.01, 0]),
    grid=st.sampled_from([{}, {"grid": "glmnet"}, {"lambdas": [1e300, 1e-300, 0]}]),
)
@pytest.mark.filterwarnings("ignore::factorkit.errors.FactorkitWarning")
def test_extreme_tables(backend, may_refuse, rows, columns, kind, size, layout, l1_ratio, grid):
    values = np.random.default_rng(rows).normal(size=(2 * rows, columns + 1))
    values = {"coarse": (values / 3).round(), "missing": values * np.nan}.get(kind, values)
    values[: 1 if kind == "spike" else None] *= size
    with np.errstate(over="ignore"):
        values = values.astype(np.float32) if layout == "float32" else values
    values = np.asfortranarray(values[::2]) if layout == "fortran" else values[::2]
    values.flags.writeable = layout != "read-only"
    x, y, options = values[:, 1:], values[:, 0], {"l1_ratio": l1_ratio, "n_lambdas": 12, **grid}
    with may_refuse("both fits", answers=15):
        assert fk.lasso_path(x, y, **options).summary().to_text()
        cv = fk.lasso_cv(x, y, folds=2, **options)
        assert np.isfinite(cv.coefs).all() and len(cv.predict(x)) == rows and repr(cv)


def test_plots(problem):
    from matplotlib.figure import Figure

    cv = fk.lasso_cv(*problem(60, 15))
    assert len(cv.path.plot(Figure().subplots()).lines) >= 15
    assert_array_equal(cv.plot(Figure().subplots()).lines[0].get_ydata(), cv.cv_errors)


@pytest.mark.parametrize("shape", [(40_000, 60), (40, 300)])
@pytest.mark.parametrize("table", [np.asarray, pd.DataFrame])
def test_float32_gives_the_answer_of_its_values_in_double(problem, shape, table, monkeypatch):
    x, y = problem(*shape)
    narrow = table(x.astype(np.float32))
    expected = fk.lasso_cv(narrow.astype(float), y, n_lambdas=5, threads=1)
    monkeypatch.setattr("factorkit._checks.memory_limit", lambda: 9.6e6)  # the tall table's size
    tracemalloc.start()
    ours = fk.lasso_cv(narrow, y, n_lambdas=5, threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 9.6e6
    assert_array_equal(ours.cv_errors, expected.cv_errors)
    assert_allclose(ours.predict(narrow), expected.predict(narrow.astype(float)), atol=1e-12)


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_a_vendors_code_among_a_frames_predictors_is_refused(problem, kind):
    x, y = problem(60, 5)
    x[:6, 1] = -9999
    with pytest.raises(fk.InputError, match="Column 1 holds -9999"):
        fk.lasso_cv(pd.DataFrame(x.astype(kind)), y)
