"""Cross-validated paths against glmnet and scikit-learn; benchmarks and trading against plain code.

The peers run at their default precision on our folds and grid, so the gap is theirs: it compares
the CV curves with our exact one.
"""

import warnings
from functools import partial

import numpy as np

import factorkit as fk
from benchmarks.contest import Contest, Peer, RPeer, largest_gap

FOLDS = 10


def regression_problem(rows: int, columns: int, correlation: float = 0.0):
    """Standardised columns with a common factor, 20 of which matter."""
    rng = np.random.default_rng(0)
    x = np.sqrt(1 - correlation) * rng.normal(size=(rows, columns))
    x += np.sqrt(correlation) * rng.normal(size=(rows, 1))
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    return x, x[:, :20] @ rng.normal(size=min(20, columns)) + 2 * rng.normal(size=rows)


def scikit_learn_curve(name: str, x, y, lambdas, folds):
    from sklearn import linear_model

    with warnings.catch_warnings(action="ignore"):
        if name == "LassoCV":
            return linear_model.LassoCV(alphas=lambdas, cv=folds).fit(x, y).mse_path_.mean(axis=1)
        fit = linear_model.LassoLarsCV(cv=folds).fit(x, y)
    return np.interp(lambdas, fit.cv_alphas_, fit.mse_path_.mean(axis=1))


def cross_validation(rows, columns, *, correlation=0.0, l1_ratio=1.0, target=None, rivals=()):
    x, y = regression_problem(rows, columns, correlation)
    lambdas = fk.lasso_path(x, y, l1_ratio=l1_ratio).lambdas

    def ours(threads=1):
        return fk.lasso_cv(x, y, l1_ratio=l1_ratio, folds=FOLDS, threads=threads).cv_errors

    # On its own grid glmnet may stop early, which is its quickest; its curve is then shorter.
    glmnet = RPeer(
        "glmnet",
        "glmnet",
        f"cv.glmnet(x, y, alpha = {l1_ratio}, foldid = folds)$cvm",
        {"x": x, "y": y, "folds": np.arange(rows) * FOLDS // rows + 1},
        target=target,
        gap=lambda mine, theirs: largest_gap(mine[: len(theirs)], theirs),
    )
    others = [
        Peer(name, partial(scikit_learn_curve, name, x, y, lambdas, FOLDS), target)
        for name in rivals
    ]
    return Contest(ours, [glmnet, *others])


def two_threads() -> Contest:
    x, y = regression_problem(500, 5000)

    def run(threads):
        return fk.lasso_cv(x, y, threads=threads).cv_errors

    return Contest(partial(run, 2), [Peer("one thread", partial(run, 1))])


def autoregressions() -> Contest:
    returns = fk.simulate.minute_returns(stocks=2200).returns
    share = 10

    def with_numpy():
        windows = np.lib.stride_tricks.sliding_window_view
        lagged = windows(windows(returns.to_numpy()[:-1, ::share], 4, axis=0), 30, axis=0)
        means = lagged.mean(axis=-1)
        centred = lagged - means[..., None]
        products = centred @ centred.swapaxes(-1, -2)
        slopes = np.linalg.solve(products[..., :3, :3], products[..., :3, 3:])[..., 0]
        return means[..., 3] + (slopes * (lagged[..., 1:, -1] - means[..., :3])).sum(axis=-1)

    def ours():
        return fk.benchmark_forecasts(returns, threads=1).forecasts.to_numpy()[33:, ::share]

    return Contest(ours, [Peer("batched NumPy", with_numpy, scale=share)])


def trading() -> Contest:
    returns, spread = fk.simulate.minute_returns(stocks=2200).returns, 2e-5
    forecasts = -0.05 * returns.shift()

    def with_pandas():
        held = (forecasts / forecasts.rolling(30).std().shift()).where(forecasts.abs() > spread)
        return ((held * returns).sum(axis=1) / held.abs().sum(axis=1) - spread).to_numpy()[31:]

    def ours():
        traded = fk.forecast_strategy(forecasts, returns=returns, spread=spread, threads=1)
        return traded.returns["net"].to_numpy()

    return Contest(ours, [Peer("pandas", with_pandas)])


BOTH = ("LassoCV", "LassoLarsCV")

CONTESTS = {
    "lasso_cv, 5,000 x 200": partial(cross_validation, 5000, 200, target=5, rivals=BOTH),
    "lasso_cv, 500 x 5,000": partial(cross_validation, 500, 5000, target=2, rivals=BOTH),
    "lasso_cv, 500 x 5,000, two threads": two_threads,
    "lasso_cv, 5,000 x 200, correlation 0.9": partial(cross_validation, 5000, 200, correlation=0.9),
    "lasso_cv, 500 x 5,000, correlation 0.9": partial(cross_validation, 500, 5000, correlation=0.9),
    "lasso_cv, 100 x 10": partial(cross_validation, 100, 10, rivals=BOTH),
    "lasso_cv, elastic net, 500 x 5,000": partial(cross_validation, 500, 5000, l1_ratio=0.5),
    "lasso_cv, l1_ratio 0.01, 500 x 5,000": partial(
        cross_validation, 500, 5000, l1_ratio=0.01, target=1.5
    ),
    "lasso_cv, ridge, 5,000 x 200": partial(cross_validation, 5000, 200, l1_ratio=0),
    "AR(3) benchmark forecasts, 390 x 2,200": autoregressions,
    "forecast_strategy, 390 x 2,200": trading,
}
