"""One minute's forecasts for 2,200 stocks, against lars_path, glmnet and our last release."""

import os
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np

import factorkit as fk
from benchmarks.contest import Contest, Peer, ReleasePeer, RPeer
from factorkit._kernels import use_backend
from factorkit._kernels.dispatch import runnable_variants

STOCKS, WINDOW, LAGS, FOLDS = 2200, 30, 3, 10
FOLD_OF_ROW = np.arange(WINDOW) * FOLDS // WINDOW
GRID = np.geomspace(1, 0.01, 100)
PEER_TARGETS = 8  # the peers solve this many, and their time is scaled up
CV_TARGETS = {"v4": 250, "v3": 125, "numba": 20}


class Minute:
    def __init__(self) -> None:
        self.returns = fk.simulate.minute_returns(minutes=WINDOW + LAGS, stocks=STOCKS).returns
        self.values = values = self.returns.to_numpy()
        self.x = np.hstack([values[LAGS - lag : -lag] for lag in range(1, LAGS + 1)])
        self.latest = values[: -LAGS - 1 : -1].reshape(1, -1)
        self.y = values[LAGS:, :PEER_TARGETS]
        # The peer's designs are standardised outside its timing, as all targets share them.
        self.whole = standardised(self.x, self.latest)
        held = [fold == FOLD_OF_ROW for fold in range(FOLDS)]
        self.folds = [(out, *standardised(self.x[~out], self.x[out])) for out in held]

    def update(self, variant: str | None = None, threads: int = 1, **options):
        """A call that makes one full update, design included, and always from the same window."""
        live = fk.LassoForecaster(self.returns.columns, threads=threads, **options)

        def run():
            with use_backend(variant) if variant else nullcontext():
                live.reset()
                for row in self.values:  # all but the last only fill the window
                    forecasts = live.update(row)
            return forecasts.to_numpy()

        return run

    def top(self, y):
        return np.abs(self.whole[0].T @ (y - y.mean())).max() / WINDOW

    def lars_fixed(self, share):
        return [lars(*self.whole, y, [share * self.top(y)]).item() for y in self.y.T]

    def lars_cv(self):
        forecasts = []
        for y in self.y.T:
            grid = self.top(y) * GRID
            errors = sum(
                ((y[out, None] - lars(x, new, y[~out], grid)) ** 2).sum(axis=0)
                for out, x, new in self.folds
            )
            forecasts.append(lars(*self.whole, y, [grid[errors.argmin()]]).item())
        return forecasts

    def gap(self, ours, theirs):
        """In standard deviations of the target."""
        count = len(theirs) if len(theirs) < STOCKS else PEER_TARGETS
        return float(np.max(np.abs(ours[:count] - theirs[:count]) / self.y.std(axis=0)[:count]))


def standardised(x, new):
    mean, scale = x.mean(axis=0), x.std(axis=0)
    return np.asfortranarray((x - mean) / scale), (new - mean) / scale


def lars(x, new, y, penalties):
    """Predictions for the rows of `new` at each penalty."""
    from sklearn.linear_model import lars_path

    unit = y.std() / 1e4  # lars_path stops within 1e-7 of its last penalty
    penalties = np.asarray(penalties) / unit
    knots, _, slopes = lars_path(x, (y - y.mean()) / unit, method="lasso", alpha_min=penalties[-1])
    return y.mean() + unit * np.array([np.interp(-penalties, -knots, p) for p in new @ slopes])


GLMNET = """sapply(1:2, function(i) {
  top <- max(abs(crossprod(z, y[, i] - mean(y[, i])))) / nrow(x)
  fit <- cv.glmnet(x, y[, i], foldid = fold + 1, lambda = top * grid)
  predict(fit, latest, s = "lambda.min")
})"""


def cross_validated(variant: str | None = None) -> Contest:
    minute = Minute()
    target = CV_TARGETS.get(variant or ["numba", *runnable_variants()][-1])
    scale = STOCKS / PEER_TARGETS
    peers = [Peer("lars_path, 11 calls", minute.lars_cv, target, scale, minute.gap)]
    if variant is None:
        arrays = {"x": minute.x, "z": minute.whole[0], "y": minute.y, "latest": minute.latest}
        arrays |= {"fold": FOLD_OF_ROW, "grid": GRID}
        name = "cv.glmnet, default tolerance"
        peers.append(RPeer(name, "glmnet", GLMNET, arrays, scale=STOCKS / 2, gap=minute.gap))
    return Contest(minute.update(variant), peers)


def fixed_penalty(share: float) -> Contest:
    minute = Minute()
    peer = Peer(
        "lars_path", partial(minute.lars_fixed, share), 150, STOCKS / PEER_TARGETS, minute.gap
    )
    return Contest(minute.update(penalty=share, relative=True), [peer])


def two_threads() -> Contest:
    minute = Minute()
    return Contest(minute.update(threads=2), [Peer("one thread", minute.update(), 1.8)])


RELEASE_SETUP = """
live = fk.LassoForecaster(range(values.shape[1]), **options)
def run():
    live.reset()
    return [live.update(row) for row in values][-1]
"""


def simulated_bars(minutes: int) -> np.ndarray:
    return fk.simulate.minute_returns(minutes=minutes, stocks=500).returns.to_numpy()


def real_bars(minutes: int) -> np.ndarray:
    """From the middle of a day."""
    path = Path(os.environ["FACTORKIT_REFERENCE_DIR"], "data", "us_minutes_2018.parquet")
    return fk.read_bars(path).returns.to_numpy()[200 : 200 + minutes]


def against_release(bars, window: int, target: float) -> Contest:
    """Three updates. Longer windows forecast fewer of the stocks, to take about as long."""
    values = bars(window + LAGS + 2)
    targets = list(range(min(450_000 // window**2, values.shape[1])))
    options = {"window": window, "targets": targets, "threads": 1}
    live = fk.LassoForecaster(range(values.shape[1]), **options)

    def run():
        live.reset()
        return [live.update(row) for row in values][-1]

    given = {"values": values, "options": options}
    return Contest(run, [ReleasePeer("run()", given, RELEASE_SETUP, target)])


TITLE = "Intraday update, 2,200 x 6,600"
CONTESTS = {
    f"{TITLE}, 10-fold CV": cross_validated,
    f"{TITLE}, 10-fold CV, two threads": two_threads,
    f"{TITLE}, penalty 0.5 of the top": partial(fixed_penalty, 0.5),
    f"{TITLE}, penalty 0.1 of the top": partial(fixed_penalty, 0.1),
    f"{TITLE}, 10-fold CV, Numba": partial(cross_validated, "numba"),
}
BARS = {"500 simulated stocks": simulated_bars}
if os.environ.get("FACTORKIT_REFERENCE_DIR"):
    BARS["284 real stocks"] = real_bars
CONTESTS |= {
    f"Intraday updates, {name}, window {window}": partial(against_release, bars, window, target)
    for name, bars in BARS.items()
    for window, target in [(30, 1.3), (60, 2), (120, 4)]
}
if {"v3", "v4"} <= set(runnable_variants()):
    CONTESTS[f"{TITLE}, 10-fold CV, AVX2"] = partial(cross_validated, "v3")
